package process_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness/process"
)

const (
	roleVariable    = "PROCESS_TEST_ROLE"
	addressVariable = "PROCESS_TEST_ADDRESS"
)

// TestMain lets the test binary play a parent that starts a listening child.
func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVariable) {
	case "":
		os.Exit(m.Run())
	case "parent":
		var child *process.Process
		if child, err = process.Start(self("child"), os.DevNull); err == nil {
			fmt.Println("started")
			err = child.Wait()
		}
	case "child":
		var listener net.Listener
		for listener, err = net.Listen("tcp", os.Getenv(addressVariable)); err == nil; {
			_, err = listener.Accept()
		}
	}
	fmt.Println(err)
	os.Exit(1)
}

func self(role string) *exec.Cmd {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}

func start(t *testing.T, cmd *exec.Cmd) *process.Process {
	started, err := process.Start(cmd, filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(started.Kill)
	return started
}

func TestAChildDiesWithItsKilledParent(t *testing.T) {
	address, err := process.ReserveAddress()
	require.NoError(t, err)
	t.Setenv(addressVariable, address.String())
	listens := process.Listens(address.String())
	parent := start(t, self("parent"))
	require.Eventually(t, func() bool { return parent.Log() == "started\n" && listens(t.Context()) == nil }, time.Minute, 10*time.Millisecond)

	parent.Kill()
	require.Eventually(t, func() bool { return listens(t.Context()) != nil }, time.Minute, 10*time.Millisecond)
}

func TestAwaitQuotesTheLogOfAProgramThatEnded(t *testing.T) {
	failing := start(t, exec.Command("sh", "-c", "echo the disk is full; exit 3"))
	err := failing.Await(t.Context(), func(context.Context) error { return errors.New("not ready") })
	require.ErrorContains(t, err, "exit status 3")
	require.ErrorContains(t, err, "the disk is full")
}

func TestStopKillsAProgramThatIgnoresTheSignal(t *testing.T) {
	stubborn := start(t, exec.Command("sh", "-c", "trap '' TERM; echo ready; sleep 600"))
	require.Eventually(t, func() bool { return stubborn.Log() != "" }, time.Minute, 10*time.Millisecond)
	require.ErrorContains(t, stubborn.Stop(syscall.SIGTERM, 50*time.Millisecond), "did not exit")
	require.False(t, stubborn.Running())
}
