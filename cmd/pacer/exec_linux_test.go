package main

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// openPseudoTerminal returns the keyboard's end of a new terminal, and the program's.
func openPseudoTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Skipf("needs a pseudo-terminal: %v", err)
	}
	t.Cleanup(func() { keyboard.Close() })
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { terminal.Close() })
	return keyboard, terminal
}

func TestExecPassesOnAKillInTheForeground(t *testing.T) {
	_, terminal := openPseudoTerminal(t)
	p := newPacerProcess(t, "exec", "sh", "-c",
		`trap 'echo interrupted' INT; trap 'exit 3' QUIT; echo ready; for i in $(seq 250); do sleep 0.02; done`)
	p.Stdin, p.SysProcAttr.Setctty = terminal, true
	p.start().after("ready")
	p.signal(syscall.SIGINT)
	p.after("interrupted")
	p.signal(syscall.SIGQUIT)
	p.wantExit(3)
}

func TestExecDoesNotRepeatCtrlC(t *testing.T) {
	keyboard, terminal := openPseudoTerminal(t)
	p := newPacerProcess(t, "exec", "sh", "-c",
		`n=0; trap 'n=$((n+1)); echo interrupted' INT; trap 'exit $n' TERM; echo ready; while :; do sleep 0.02; done`)
	p.Stdin, p.SysProcAttr.Setctty = terminal, true
	p.start().after("ready")

	// With pacer stopped, a repeat would come too late to merge with the original.
	p.signal(syscall.SIGSTOP)
	fmt.Fprint(keyboard, "\x03")
	p.after("interrupted")
	p.signal(syscall.SIGCONT)
	p.signal(syscall.SIGTERM)
	p.wantExit(1)
}
