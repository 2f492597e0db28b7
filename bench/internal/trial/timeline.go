package trial

import (
	"bufio"
	"context"
	"fmt"
	"math"
	"strings"
	"time"
)

// A Point is one instant of a trial, for plotting.
type Point struct {
	At float64 `json:"at"` // seconds
	// Used is the job's spending in the last minute (less, in a short job), as a percentage
	// of the binding limit's rate at the start.
	Used float64 `json:"used"`
	// Level is what is left of that limit, in percent, where it is known.
	Level    *float64 `json:"level,omitempty"`
	Refusals int      `json:"refusals"` // so far
}

const (
	step      = 5 * time.Second
	smoothing = 20 // parts of a job's length
)

func (t *trial) sample(ctx context.Context) {
	binding := t.plan.Binding()
	if binding < 0 {
		return
	}
	limit := t.plan.Rules()[binding].Limit
	for ok := true; ok; ok = sleep(ctx, step) {
		t.samples = append(t.samples, math.Round(100*t.server.levels()[binding]/limit))
	}
}

func (t *trial) series(took time.Duration) []Point {
	span := min(t.plan.Length/smoothing, time.Minute)
	var points []Point
	next, refusals := 0, 0
	for at := time.Duration(0); at <= took; at += step {
		for ; next < len(t.attempts) && t.attempts[next].sent < at; next++ {
			if a := t.attempts[next]; a.refused() && a.process != neighbour {
				refusals++
			}
		}
		point := Point{At: at.Seconds(), Used: math.Round(100 * t.used(at-span, at)), Refusals: refusals}
		if len(points) < len(t.samples) {
			point.Level = &t.samples[len(points)]
		}
		points = append(points, point)
	}
	return points
}

// writeTimeline lists the attempts in the order they were sent, with what each call
// truly costs and the true levels that it found, and then the calls that failed.
func (t *trial) writeTimeline(client string) error {
	if t.opts.Timeline == nil {
		return nil
	}
	w := bufio.NewWriter(t.opts.Timeline)
	fmt.Fprintf(w, "# %s, %s, seed %d, from %s\n", t.plan.Name, client, t.plan.Seed, t.start.UTC().Format("15:04:05.000"))
	columns := []string{"sent", "answered", "process", "call", "try", "status", "input", "output"}
	for _, r := range t.plan.Rules() {
		columns = append(columns, fmt.Sprintf("%s(%.0f/%v)", r.Unit, r.Limit, r.Window))
	}
	fmt.Fprintln(w, strings.Join(columns, "\t"))
	for _, a := range t.attempts {
		cost := t.call(a.call).Cost
		fmt.Fprintf(w, "%.3f\t%.3f\t%d\t%d\t%d\t%d\t%d\t%d",
			a.sent.Seconds(), a.answered.Seconds(), a.process, a.call, a.number, a.status, cost.Input, cost.Output)
		for _, level := range a.levels {
			fmt.Fprintf(w, "\t%.1f", level)
		}
		fmt.Fprintln(w)
	}
	for id, o := range t.outcomes[:len(t.plan.Calls)] {
		if o.err != nil {
			fmt.Fprintf(w, "# call %d failed at %.3f: %q\n", id, o.ended.Seconds(), o.err)
		}
	}
	return w.Flush()
}
