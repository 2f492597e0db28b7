package store

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
)

// spare is disk space that a run claims before it sends anything. When the disk
// fills, the answers still in flight are written over it, and the next run moves
// them to the output.
type spare struct {
	path string
	w    *os.File
	used int64
}

func (s *spare) claim(size int) error {
	w, err := os.OpenFile(s.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	s.w = w
	if n, err := w.Write(bytes.Repeat([]byte(" "), size)); err != nil {
		return w.Truncate(int64(n / 2)) // share what room there is with the output
	}
	return nil
}

// write adds a line, or blanks what it could write of it.
func (s *spare) write(line []byte) error {
	if s.w == nil {
		return fs.ErrClosed
	}
	if _, err := s.w.WriteAt(line, s.used); err != nil {
		_, _ = s.w.WriteAt(bytes.Repeat([]byte(" "), len(line)), s.used)
		return err
	}
	s.used += int64(len(line))
	return nil
}

// release gives the space back, unless it holds answers.
func (s *spare) release() error {
	if s.w == nil {
		return nil
	}
	if s.used > 0 {
		return errors.Join(s.w.Truncate(s.used), s.w.Sync(), s.w.Close())
	}
	return errors.Join(s.w.Close(), os.Remove(s.path))
}

// moveTo appends the answers that an earlier run left, and removes the file. A
// kill in between leaves an answer in the output twice, and the next run sets the
// second aside as it would any other.
func (s *spare) moveTo(output *file) error {
	left := &file{path: s.path}
	var spans []Span
	if err := left.scan(func(r Stored) error { spans = append(spans, r.Span); return nil }); err != nil {
		return err
	}
	if err := output.copyFrom(left, spans); err != nil {
		return writeError(err)
	}
	return removeIfPresent(s.path)
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
