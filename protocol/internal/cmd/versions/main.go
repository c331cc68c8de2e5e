// Command versions is behind make bump-protocol, bump-release and
// wire-baseline. It runs at the root of the repository.
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/internal/lockstep"
	"github.com/appbahn/tunnel/protocol/internal/wire"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "versions:", err)
		os.Exit(1)
	}
}

func run(args []string) (err error) {
	next := lockstep.Versions{Protocol: protocol.Version, MinProtocol: protocol.MinVersion, Release: protocol.Release}
	switch {
	case len(args) == 1 && args[0] == "record":
		return record(next.Protocol)
	case len(args) == 1 && args[0] == "bump-protocol":
		next.Protocol++
	case len(args) == 2 && args[0] == "bump-protocol":
		next.Protocol++
		if next.MinProtocol, err = strconv.Atoi(args[1]); err != nil {
			return fmt.Errorf("the minimum must be a number, not %q", args[1])
		}
	case len(args) == 2 && args[0] == "bump-release":
		next.Release = args[1]
		return move(next)
	default:
		return errors.New("usage: make bump-protocol [MIN=n] | make bump-release TO=1.2.3 | make wire-baseline")
	}
	if err := move(next); err != nil {
		return err
	}
	return record(next.Protocol)
}

func move(next lockstep.Versions) error {
	changed, err := lockstep.Move(os.DirFS("."), next)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		if err := os.WriteFile(name, changed[name], 0o600); err != nil { // The file exists, and keeps its mode.
			return err
		}
		fmt.Println("moved", name)
	}
	fmt.Printf("Release %s speaks protocol versions %d to %d.\n", next.Release, next.MinProtocol, next.Protocol)
	return nil
}

// record reads the file and not the embedded copy, which is older than a bump.
func record(version int) error {
	openAPI, err := os.ReadFile("protocol/openapi/tunnel.yaml")
	if err != nil {
		return err
	}
	current, err := wire.Describe(openAPI)
	if err != nil {
		return err
	}
	return wire.Record("protocol/testdata/wire", version, current)
}
