package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
)

// login is the content of the config file. All of it belongs to the platform at URL.
type login struct {
	URL     string `yaml:"url"`
	Token   string `yaml:"token"`
	CAFile  string `yaml:"caFile,omitempty"`
	Cluster string `yaml:"cluster,omitempty"`
}

// loginPath is empty for a user with no home folder.
func (a *app) loginPath() string {
	if a.settings.configPath != "" || a.process.UserDir == "" {
		return a.settings.configPath
	}
	return filepath.Join(a.process.UserDir, "appbahnctl.yaml")
}

func (a *app) readLogin() (saved login, err error) {
	file, err := manifest.ReadFile(a.loginPath(), a.process.Stdin)
	if errors.Is(err, fs.ErrNotExist) {
		return saved, nil
	}
	if err != nil {
		return saved, err
	}
	err = manifest.ParseStrings(file, map[string]*string{
		"url": &saved.URL, "token": &saved.Token, "caFile": &saved.CAFile, "cluster": &saved.Cluster,
	})
	saved.URL = strings.TrimRight(saved.URL, "/")
	if saved.CAFile != "" && !filepath.IsAbs(saved.CAFile) {
		saved.CAFile = filepath.Join(filepath.Dir(file.Name), saved.CAFile)
	}
	return saved, err
}

// write replaces the file in one step, with one that only its owner can read.
func (l login) write(path string) error {
	content, err := yaml.Marshal(l)
	if err != nil {
		return fmt.Errorf("encode the config file: %w", err)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), ".appbahnctl-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(temporary.Name()) }()
	_, err = temporary.Write(content)
	if err := errors.Join(err, temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), path)
}
