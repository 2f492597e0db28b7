package jsonl

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

type seen struct {
	Number, Length int
	Ended, TooLong bool
}

// scanAll also checks that each line is found again at its offset.
func scanAll(t *testing.T, text string, limit int) (lines []seen) {
	t.Helper()
	parse := func(_ *Parser, l Line) string { return string(l.Text) }
	err := Scan(strings.NewReader(text), limit, parse, func(l Line, parsed string) error {
		if parsed != string(l.Text) || !l.TooLong && !strings.HasPrefix(text[l.Offset:], parsed) {
			t.Errorf("line %d is not at offset %d", l.Number, l.Offset)
		}
		lines = append(lines, seen{l.Number, len(l.Text), l.Ended, l.TooLong})
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return lines
}

func TestScan(t *testing.T) {
	const limit = 3 << 20
	text := "\ufeffone\r\n\r\n \t\n\ufeff  four \n" + strings.Repeat("a", limit) + "\r\n" + strings.Repeat("b", limit+1) + "\n" +
		strings.Repeat("c", 4*limit) + "\nlast"
	want := []seen{{1, 3, true, false}, {4, 4, true, false}, {5, limit, true, false}, {6, headSize, true, true}, {7, headSize, true, true}, {8, 4, false, false}}
	if diff := cmp.Diff(want, scanAll(t, text, limit)); diff != "" {
		t.Error(diff)
	}
}

func TestScanKeepsOrderAcrossBatches(t *testing.T) {
	lines := scanAll(t, strings.Repeat(strings.Repeat("x", 99)+"\n", 30_000), 100)
	for i, l := range lines {
		if l != (seen{i + 1, 99, true, false}) {
			t.Fatalf("line %d is %+v", i+1, l)
		}
	}
	if len(lines) != 30_000 {
		t.Errorf("%d lines", len(lines))
	}
}

func TestScanReportsReadErrors(t *testing.T) {
	broken := errors.New("broken disk")
	r := io.MultiReader(strings.NewReader("a\n"), iotest.ErrReader(broken))
	if err := Scan(r, 10, func(*Parser, Line) int { return 0 }, func(Line, int) error { return nil }); !errors.Is(err, broken) {
		t.Errorf("error %v", err)
	}
}

func FuzzScan(f *testing.F) {
	f.Add("\ufeffa\r\n\n long line\nb")
	f.Fuzz(func(t *testing.T, text string) {
		want := 0
		for line := range strings.Lines(text) {
			if strings.TrimSpace(strings.TrimPrefix(line, bom)) != "" {
				want++
			}
		}
		if got := len(scanAll(t, text, 5)); got != want {
			t.Errorf("%d lines, want %d", got, want)
		}
	})
}
