// Package workload supplies the token counts and arrival times of a job, from a
// trace file or from a generator that imitates one.
package workload

import (
	"iter"
	"math/rand/v2"
	"time"
)

// A Row is one request.
type Row struct {
	Gap           time.Duration // since the row before
	Input, Output int           // tokens
	Cached        int           // of Input, those that an earlier row began with too
}

// A Workload is a named trace of at least one row.
type Workload struct {
	Name string
	Rows []Row
}

// From yields rows without end. It starts at a place that depends on the seed,
// and goes round again after the last row.
func (w Workload) From(seed uint64) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		i := rand.New(rand.NewPCG(seed, 0)).IntN(len(w.Rows))
		for yield(w.Rows[i]) {
			i = (i + 1) % len(w.Rows)
		}
	}
}

// Mean returns the average input and output of a row.
func (w Workload) Mean() (input, output float64) {
	for _, row := range w.Rows {
		input += float64(row.Input)
		output += float64(row.Output)
	}
	return input / float64(len(w.Rows)), output / float64(len(w.Rows))
}
