//go:build !unix

package child

import (
	"os"
	"syscall"
)

func caughtSignals() []os.Signal { return []os.Signal{os.Interrupt, syscall.SIGTERM} }

// A witness has nothing to watch on Windows, where the only signals are console
// events, and every process on the console gets them.
type witness struct{}

func newWitness() *witness { return nil }

func (*witness) dismiss() bool { return false }

func (*witness) reached(*os.Process, os.Signal) bool { return true }
