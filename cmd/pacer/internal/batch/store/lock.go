package store

import (
	"fmt"
	"os"

	"github.com/gofrs/flock"
)

// lock is held on a file of its own, because the output is sometimes replaced.
// The system frees it when the process dies.
type lock struct{ file *flock.Flock }

func acquire(path, output string) (lock, error) {
	for {
		file := flock.New(path)
		held, err := file.TryLock()
		if err != nil {
			return lock{}, fmt.Errorf("%w beside %s: %w", ErrWrite, output, err)
		}
		if !held {
			return lock{}, fmt.Errorf("%s: %w", output, ErrLocked)
		}
		// The last holder may have removed the file between our opening and locking it.
		locked, err := file.Stat()
		if err != nil {
			_ = file.Unlock()
			return lock{}, err
		}
		if named, err := os.Stat(path); err == nil && os.SameFile(locked, named) {
			return lock{file}, nil
		}
		_ = file.Unlock()
	}
}

func (l lock) release() error {
	if l.file == nil {
		return nil
	}
	_ = os.Remove(l.file.Path()) // Windows keeps an open file, which does no harm
	return l.file.Unlock()
}
