package child

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// The exit codes that shells use.
const (
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignal    = 128 // plus the signal's number
)

// Run runs cmd to its end, passing this process's signals on to it, and returns
// the exit code that a shell would report. The error says why it could not run.
func Run(cmd *exec.Cmd) (code int, err error) {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, caughtSignals()...)
	defer signal.Stop(signals)
	group := newWitness()
	defer group.dismiss()

	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound, err
	} else if err != nil {
		return exitCannotRun, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case sig := <-signals:
			if !group.reached(cmd.Process, sig) {
				_ = cmd.Process.Signal(sig) // fails only if the child has just ended
			}
		case err := <-ended:
			if cmd.ProcessState == nil {
				return exitCannotRun, err
			}
			return exitCode(cmd.ProcessState), nil
		}
	}
}

func exitCode(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitSignal + int(status.Signal())
	}
	return state.ExitCode()
}
