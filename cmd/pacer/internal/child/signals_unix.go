//go:build unix

package child

import (
	"os"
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

// sentByTerminal reports whether the child has had sig already. It shares our
// process group, so that it can read the terminal and be suspended with us, and
// Ctrl-C and Ctrl-\ go to the whole group in the foreground.
func sentByTerminal(sig os.Signal) bool {
	if sig != unix.SIGINT && sig != unix.SIGQUIT {
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	ours, _ := unix.Getpgid(0)
	return err == nil && foreground == ours
}
