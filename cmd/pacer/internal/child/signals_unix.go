//go:build unix

package child

import (
	"io"
	"os"
	"os/exec"
	"os/signal"

	"golang.org/x/sys/unix"
)

func caughtSignals() []os.Signal {
	signals := []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2}
	if signal.Ignored(unix.SIGHUP) {
		return signals // under nohup; catching it would end the child's immunity
	}
	return append(signals, unix.SIGHUP)
}

// A witness tells Ctrl-C and Ctrl-\, which go to our whole process group, from a
// kill that names us alone. The child shares the group, so that it can read the
// terminal and be suspended with us, and must not get them twice. Go does not say
// who sent a signal, so an idle shell in the group shows whether it got one too.
type witness struct {
	shell *exec.Cmd
	input io.Closer // nil if there is no shell, and then every signal is passed on
}

const witnessScript = `trap 'exit 1' INT QUIT; trap '' TERM HUP USR1 USR2; read line; exit 0`

func newWitness() *witness {
	shell := exec.Command("/bin/sh", "-c", witnessScript)
	shell.Env = []string{}
	input, err := shell.StdinPipe()
	if err != nil || shell.Start() != nil {
		return &witness{}
	}
	return &witness{shell, input}
}

// dismiss ends the shell, and reports whether it was interrupted.
func (w *witness) dismiss() (interrupted bool) {
	if w.input == nil {
		return false
	}
	w.input.Close()
	return w.shell.Wait() != nil
}

// reached reports whether the child has had sig already.
func (w *witness) reached(child *os.Process, sig os.Signal) bool {
	if sig != unix.SIGINT && sig != unix.SIGQUIT {
		return false
	}
	last := *w
	*w = *newWitness()
	ours, _ := unix.Getpgid(0)
	theirs, _ := unix.Getpgid(child.Pid)
	return last.dismiss() && ours == theirs
}
