//go:build !unix

package child

import (
	"os"
	"syscall"
)

func caughtSignals() []os.Signal { return []os.Signal{os.Interrupt, syscall.SIGTERM} }

// sentByTerminal is always true on Windows, where the only signals are console
// events, and every process on the console gets them.
func sentByTerminal(os.Signal) bool { return true }
