package input

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// source is UTF-8 text that can be read at any offset.
type source struct {
	*io.SectionReader
	spool *os.File // nil if the user's file is read in place
}

// newSource reads r in place if it can, and otherwise copies it to a temporary file.
func newSource(r io.Reader) (source, error) {
	if file, ok := r.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.IsDir() {
			return source{}, fmt.Errorf("%w: %s is a directory", ErrUnusable, file.Name())
		}
		if text, ok := inPlace(file); ok {
			return source{SectionReader: text}, nil
		}
	}
	spool, err := os.CreateTemp("", "pacer-input-*")
	if err != nil {
		return source{}, fmt.Errorf("making a copy of the input: %w", err)
	}
	// Where an open file can be removed, even a kill leaves no prompts behind.
	_ = os.Remove(spool.Name())
	s := source{spool: spool}
	size, err := io.Copy(spool, transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		s.close()
		return source{}, fmt.Errorf("making a copy of the input: %w", err)
	}
	s.SectionReader = io.NewSectionReader(spool, 0, size)
	return s, nil
}

// inPlace returns the unread part of a regular file that opens with a byte that
// UTF-8 has.
func inPlace(file *os.File) (*io.SectionReader, bool) {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, false
	}
	start, err := file.Seek(0, io.SeekCurrent)
	var first [1]byte
	_, _ = file.ReadAt(first[:], start) // an empty file leaves 0
	return io.NewSectionReader(file, start, info.Size()-start), err == nil && first[0] < 0xFE
}

// isArray reports whether the whole text stands between square brackets.
func (s source) isArray() bool {
	const padding = "\ufeff \t\r\n"
	edge := make([]byte, min(4096, s.Size()))
	n, _ := s.ReadAt(edge, 0) // the scan reports read errors
	if !bytes.HasPrefix(bytes.TrimLeft(edge[:n], padding), []byte("[")) {
		return false
	}
	n, _ = s.ReadAt(edge, s.Size()-int64(len(edge)))
	return bytes.HasSuffix(bytes.TrimRight(edge[:n], padding), []byte("]"))
}

// endsLine reports whether only white space stands between offset and the end of its line.
func (s source) endsLine(offset int64) bool {
	rest := bufio.NewReaderSize(io.NewSectionReader(s, offset, s.Size()-offset), 16)
	for {
		if c, err := rest.ReadByte(); c != ' ' && c != '\t' && c != '\r' {
			return c == '\n' || err != nil // the scan reports read errors
		}
	}
}

func (s source) close() {
	if s.spool != nil {
		_ = s.spool.Close()
		_ = os.Remove(s.spool.Name())
	}
}
