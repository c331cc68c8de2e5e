package lockstep

import (
	"path"
	"regexp"
	"strings"
)

type subject string

const (
	protocolVersion subject = "protocol version"
	minVersion      subject = "oldest protocol version"
	release         subject = "release"
)

// place is one way in which files state a version.
type place struct {
	subject subject
	// files is a path, or a folder if it ends in a slash. Empty means all files.
	files string
	// pattern's only group is the version.
	pattern *regexp.Regexp
	// neededIn lists files and folders that must state it, so that rewording
	// one cannot switch the check off.
	neededIn []string
}

const (
	sourceFile = "protocol/version.go"
	openAPIDir = "protocol/openapi/"
	tunnelFile = openAPIDir + "tunnel.yaml"
	adminFile  = openAPIDir + "admin.yaml"
	versionDoc = "docs/versions.md"
	chartFile  = "Chart.yaml"

	semver = `(\d+\.\d+\.\d+(?:-[0-9A-Za-z]+(?:\.[0-9A-Za-z]+)*)?)`
)

func scannedPaths() []string {
	return []string{sourceFile, tunnelFile, adminFile, "deploy", "docs", "README.md"}
}

func places() []place {
	at := func(subject subject, files, pattern string, neededIn ...string) place {
		return place{subject: subject, files: files, pattern: regexp.MustCompile("(?m)" + pattern), neededIn: neededIn}
	}
	return []place{
		at(protocolVersion, sourceFile, `^\tVersion = (\d+)`, sourceFile),
		at(protocolVersion, openAPIDir, `^ +x-protocol-version: (\d+)`, tunnelFile, adminFile),
		at(protocolVersion, "", `\bprotocolVersion"?: (\d+)`),
		at(protocolVersion, "", `tunnel\.appbahn\.eu/protocol-version: "(\d+)"`),
		at(protocolVersion, "", `[Pp]rotocol\s+version\s+(\d+)`, versionDoc),

		at(minVersion, sourceFile, `^\tMinVersion = (\d+)`, sourceFile),
		at(minVersion, openAPIDir, `^ +x-min-protocol-version: (\d+)`, tunnelFile),
		at(minVersion, "", `\bminProtocolVersion"?: (\d+)`),
		at(minVersion, "docs/", `down\s+to\s+version\s+(\d+)`, versionDoc),

		at(release, sourceFile, `^\tRelease = "`+semver, sourceFile),
		at(release, openAPIDir, `^  version: `+semver, tunnelFile, adminFile),
		at(release, chartFile, `^version: "?`+semver),
		at(release, chartFile, `^appVersion: "?`+semver),
		at(release, "", `appbahn/(?:platform|operator):`+semver),
		at(release, "", `(?:newTag|app\.kubernetes\.io/version|operatorVersion"?): "?`+semver),
		at(release, "docs/", `\b[Rr]elease\s+`+semver, versionDoc),
	}
}

// covers reports whether name is that path, lies in that folder, or has that
// file name.
func covers(files, name string) bool {
	if files == "" || strings.HasSuffix(files, "/") {
		return strings.HasPrefix(name, files)
	}
	return name == files || path.Base(name) == files
}
