package process

import (
	"fmt"
	"os/exec"
	"syscall"
)

// AtExit runs a shell script with args when this process ends, however it
// ends: a panic, a test's timeout and SIGKILL all skip Go's own cleanup.
func AtExit(script string, args ...string) (cancel func(), err error) {
	// The read returns when the kernel closes our end of the pipe.
	watcher := exec.Command("/bin/sh", append([]string{"-c", "read -r _; " + script, "at-exit"}, args...)...)
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := watcher.StdinPipe(); err != nil {
		return nil, fmt.Errorf("arrange the cleanup: %w", err)
	}
	if err := watcher.Start(); err != nil {
		return nil, fmt.Errorf("arrange the cleanup: %w", err)
	}
	ended := make(chan struct{})
	go func() {
		_ = watcher.Wait() // This also keeps the pipe from the garbage collector.
		close(ended)
	}()
	return func() {
		_ = watcher.Process.Kill()
		<-ended
	}, nil
}
