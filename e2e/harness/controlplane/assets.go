package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/appbahn/tunnel/e2e/harness/internal/cache"
)

// AssetsVariable names a folder that holds kube-apiserver, etcd and kubectl.
const AssetsVariable = "KUBEBUILDER_ASSETS"

const (
	kubernetesMinor   = "1.34"
	kubernetesVersion = kubernetesMinor + ".3"
	etcdVersion       = "3.4.16"
	setupEnvtest      = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"
)

// Assets returns the folder of the control plane's programs: the one in
// KUBEBUILDER_ASSETS, else conda-forge's where micromamba is installed, else
// setup-envtest's.
func Assets(ctx context.Context) (string, error) {
	if dir := os.Getenv(AssetsVariable); dir != "" {
		return checkAssets(dir)
	}
	root, err := cache.UserDir()
	if err != nil {
		return "", err
	}
	var condaErr error
	if cache.HasMicromamba() {
		dir, err := cache.Conda(ctx, filepath.Join(root, "kubernetes-"+kubernetesVersion), "kube-apiserver and etcd",
			"kubernetes-server="+kubernetesVersion, "kubernetes-client="+kubernetesVersion, "etcd="+etcdVersion)
		if err == nil {
			return dir, nil
		}
		condaErr = err // conda-forge lacks these packages on some platforms.
	}
	dir, err := fromSetupEnvtest(ctx, filepath.Join(root, "envtest-"+kubernetesMinor))
	if err != nil {
		return "", fmt.Errorf("no control plane; set %s to a folder with kube-apiserver, etcd and kubectl: %w",
			AssetsVariable, errors.Join(condaErr, err))
	}
	return dir, nil
}

func checkAssets(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	for _, program := range []string{"kube-apiserver", "etcd"} {
		if _, err := exec.LookPath(filepath.Join(dir, program)); err != nil {
			return "", fmt.Errorf("%s is %s, which has no usable %s: %w", AssetsVariable, dir, program, err)
		}
	}
	return dir, nil
}

func fromSetupEnvtest(ctx context.Context, dir string) (string, error) {
	link := filepath.Join(dir, "bin")
	return link, cache.Fill(ctx, dir, "kube-apiserver and etcd with setup-envtest", func() error {
		var complaints strings.Builder
		cmd := exec.CommandContext(ctx, "go", "run", setupEnvtest, "use", kubernetesMinor+".x", "--bin-dir", dir, "--print", "path")
		cmd.Stderr = &complaints
		output, err := cmd.Output()
		if err != nil {
			return fmt.Errorf("%w\n%s", err, complaints.String())
		}
		return os.Symlink(strings.TrimSpace(string(output)), link)
	})
}
