// Package jsonl reads JSON Lines about as fast as the disk delivers them.
//
// Resuming a job means checking and hashing its whole input, so this sets the
// time that a resume takes. encoding/json is several times too slow for it.
package jsonl

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"unicode"
)

const (
	blockSize  = 1 << 20
	batchLines = 4096
	headSize   = 4 << 10
	bom        = "\ufeff"
)

// Line is a line that is not blank.
type Line struct {
	Number int   // from 1, blank lines included
	Offset int64 // of Text in the file
	// Text leaves out a byte-order mark and surrounding white space. It is valid
	// until the line's visit returns.
	Text    []byte
	Ended   bool // a newline follows
	TooLong bool // Text is only the line's beginning
}

// Scan calls parse for the lines of r, from several goroutines that each have a
// Parser of their own, and then visit with each result, in the file's order.
// It keeps little more than limit bytes of any line in memory.
func Scan[T any](r io.Reader, limit int, parse func(*Parser, Line) T, visit func(Line, T) error) error {
	in := splitter{r: r, limit: limit, buf: make([]byte, 0, blockSize)}
	parsers := make([]Parser, min(runtime.GOMAXPROCS(0), 8))
	var results []T
	for {
		lines, err := in.next()
		if len(lines) == 0 {
			return err
		}
		results = slices.Grow(results[:0], len(lines))[:len(lines)]
		var wg sync.WaitGroup
		for w := range parsers {
			wg.Go(func() {
				parser := parsers[w] // a copy, so that neighbours share no cache line
				for i := w * len(lines) / len(parsers); i < (w+1)*len(lines)/len(parsers); i++ {
					results[i] = parse(&parser, lines[i])
				}
				parsers[w] = parser
			})
		}
		wg.Wait()
		for i, line := range lines {
			if err := visit(line, results[i]); err != nil {
				return err
			}
		}
	}
}

// splitter cuts a stream into batches of lines that share one buffer.
type splitter struct {
	r     io.Reader
	limit int

	buf      []byte
	used     int   // bytes of buf already handed out
	offset   int64 // of buf[used] in the stream
	dropped  int64 // bytes cut from the middle of the unfinished line
	number   int
	finished bool
	lines    []Line
}

// next returns more lines, or none at the end of the stream.
func (s *splitter) next() ([]Line, error) {
	s.lines = s.lines[:0]
	for {
		for len(s.lines) < batchLines {
			n := bytes.IndexByte(s.buf[s.used:], '\n')
			if n < 0 {
				break
			}
			s.take(n+1, true)
		}
		switch {
		case len(s.lines) > 0:
			return s.lines, nil
		case s.finished:
			s.take(len(s.buf)-s.used, false)
			return s.lines, nil
		}
		if err := s.fill(); err != nil {
			return nil, err
		}
	}
}

func (s *splitter) take(n int, ended bool) {
	s.number++
	text := bytes.TrimLeftFunc(bytes.TrimPrefix(s.buf[s.used:s.used+n], []byte(bom)), unicode.IsSpace)
	line := Line{Number: s.number, Offset: s.offset + int64(n-len(text)), Text: bytes.TrimSpace(text), Ended: ended}
	if line.TooLong = s.dropped > 0 || len(line.Text) > s.limit; line.TooLong {
		line.Text = line.Text[:min(len(line.Text), headSize)]
	}
	if len(line.Text) > 0 || line.TooLong {
		s.lines = append(s.lines, line)
	}
	s.used += n
	s.offset += int64(n) + s.dropped
	s.dropped = 0
}

// fill moves the unfinished line to the front of the buffer and reads on.
func (s *splitter) fill() error {
	s.buf = s.buf[:copy(s.buf, s.buf[s.used:])]
	s.used = 0
	if len(s.buf) > s.limit+headSize {
		s.dropped += int64(len(s.buf) - headSize)
		s.buf = s.buf[:headSize]
	}
	if len(s.buf) > cap(s.buf)/2 {
		s.buf = slices.Grow(s.buf, min(len(s.buf), s.limit-len(s.buf)+blockSize))
	}
	n, err := io.ReadFull(s.r, s.buf[len(s.buf):cap(s.buf)])
	s.buf = s.buf[:len(s.buf)+n]
	if s.finished = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); s.finished {
		return nil
	}
	return err
}
