package proxy

import (
	"runtime"
	"sync/atomic"
)

// largeBody is the size above which a body's garbage is worth collecting early.
const largeBody = 256 << 10

// budget counts the bytes of request bodies in memory.
type budget struct {
	size      int64
	used      atomic.Int64
	allocated atomic.Int64 // for large bodies, since the last collection
}

// take charges n bytes if they fit.
func (b *budget) take(n int64) bool {
	for {
		used := b.used.Load()
		if used+n > b.size {
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// makeRoom comes before n bytes are allocated for a body of the given size. Left to
// itself, the collector would let finished bodies pile up to a second budget.
func (b *budget) makeRoom(n, bodySize int64) {
	if bodySize > largeBody && b.allocated.Add(n) > b.size/4 {
		b.allocated.Store(0)
		runtime.GC()
	}
}
