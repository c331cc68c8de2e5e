// Package lockstep finds every version that the repository's files state, to
// check that they agree or to move them together.
package lockstep

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
)

// Versions is what protocol/version.go declares.
type Versions struct {
	Protocol, MinProtocol int
	Release               string
}

func (v Versions) of(subject subject) string {
	switch subject {
	case protocolVersion:
		return strconv.Itoa(v.Protocol)
	case minVersion:
		return strconv.Itoa(v.MinProtocol)
	default:
		return v.Release
	}
}

func (v Versions) validate() error {
	if v.MinProtocol < 1 || v.MinProtocol > v.Protocol {
		return fmt.Errorf("the minimum must be from 1 to %d, not %d", v.Protocol, v.MinProtocol)
	}
	if !regexp.MustCompile("^" + semver + "$").MatchString(v.Release) {
		return fmt.Errorf("a release looks like 1.2.3 or 1.2.3-rc.1, not %q", v.Release)
	}
	return nil
}

// mention is a version at text[start:end] of a file.
type mention struct {
	subject    subject
	start, end int
}

type file struct {
	name     string
	text     []byte
	mentions []mention
}

// Check names each line of the repository that disagrees with want.
func Check(repository fs.FS, want Versions) error {
	files, err := scan(repository)
	if err != nil {
		return err
	}
	var problems []error
	for _, file := range files {
		for _, m := range file.mentions {
			if got := string(file.text[m.start:m.end]); got != want.of(m.subject) {
				line := 1 + bytes.Count(file.text[:m.start], []byte("\n"))
				problems = append(problems, fmt.Errorf("%s:%d: the %s is %s here, and %s in %s",
					file.name, line, m.subject, got, want.of(m.subject), sourceFile))
			}
		}
	}
	return errors.Join(problems...)
}

// Move returns the new text of each file that must change to state want.
func Move(repository fs.FS, want Versions) (map[string][]byte, error) {
	if err := want.validate(); err != nil {
		return nil, err
	}
	files, err := scan(repository)
	if err != nil {
		return nil, err
	}
	changed := map[string][]byte{}
	for _, file := range files {
		text := file.text
		for _, m := range slices.Backward(file.mentions) {
			text = slices.Concat(text[:m.start], []byte(want.of(m.subject)), text[m.end:])
		}
		if !bytes.Equal(text, file.text) {
			changed[file.name] = text
		}
	}
	return changed, nil
}

// scan returns the files with the versions that each states. It fails if a file that
// must state one does not.
func scan(repository fs.FS) ([]file, error) {
	files, err := readFiles(repository)
	if err != nil {
		return nil, fmt.Errorf("read the repository: %w", err)
	}
	var missing []error
	for _, place := range places() {
		statedIn := place.find(files)
		for _, needed := range place.neededIn {
			if !slices.ContainsFunc(statedIn, func(name string) bool { return covers(needed, name) }) {
				missing = append(missing, fmt.Errorf("%s does not state the %s as %s", needed, place.subject, place.pattern))
			}
		}
	}
	for _, file := range files {
		slices.SortFunc(file.mentions, func(a, b mention) int { return a.start - b.start })
	}
	return files, errors.Join(missing...)
}

// find adds the place's mentions to the files, and returns the names of those
// that have any.
func (p place) find(files []file) (names []string) {
	for i, file := range files {
		if !covers(p.files, file.name) {
			continue
		}
		for _, match := range p.pattern.FindAllSubmatchIndex(file.text, -1) {
			files[i].mentions = append(files[i].mentions, mention{subject: p.subject, start: match[2], end: match[3]})
			names = append(names, file.name)
		}
	}
	return names
}

// readFiles returns the text files in the scanned paths.
func readFiles(repository fs.FS) (files []file, err error) {
	visit := func(name string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil // A place that needs the file reports it.
		}
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		text, err := fs.ReadFile(repository, name)
		if isText := bytes.IndexByte(text, 0) < 0; isText {
			files = append(files, file{name: name, text: text})
		}
		return err
	}
	for _, root := range scannedPaths() {
		if err := fs.WalkDir(repository, root, visit); err != nil {
			return nil, err
		}
	}
	return files, nil
}
