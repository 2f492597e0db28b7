package bucket

import (
	"cmp"
	"math"
	"slices"
)

// Kind is the algorithm behind a limit.
type Kind string

// The kinds of limit that can be told apart.
const (
	Continuous     Kind = "bucket"          // refills steadily; GCRA is the same
	FixedWindow    Kind = "fixed window"    // all quota returns at the reset
	SlidingWindow  Kind = "sliding window"  // each charge returns one window later
	SlidingCounter Kind = "sliding counter" // the last window's count fades over this one
	Concurrency    Kind = "concurrency"     // a slot returns when its call ends
)

// shape is one guess at how quota returns. A zero length means the window that
// the headers state or suggest.
type shape struct {
	kind   Kind
	length float64
}

// The first two are the cautious choices for limits without and with a reset.
// Those with a length of their own compete only when no window is stated.
var shapes = [...]shape{
	{SlidingWindow, 0}, {SlidingCounter, 0}, {FixedWindow, 0}, {Continuous, 0},
	{SlidingWindow, minute}, {Continuous, minute},
}

const cautious, cautiousWithReset, fixed = 0, 1, 2

// anchor is what the server had counted at one point in our history.
type anchor struct {
	at, spent  float64 // when, and our running total then
	used       float64
	early, end float64 // bounds on the end of its window
}

// window predicts a limit that is not known to be a bucket. Every shape predicts
// each reading from an earlier one, and the shape that errs least is in force.
type window struct {
	history  history
	refused  history // the part of it that the server did not take
	exact    bool    // our charges are not estimates
	boundary boundary
	stated   float64 // seconds, or 0
	slice    slice

	latest anchor // predictions start here
	trial  anchor // the shapes' next test starts here
	peak   anchor // the highest count in the latest burst of readings
	errors [len(shapes)]float64
	best   int
}

// length returns the seconds over which s returns quota.
func (w *window) length(s shape) float64 {
	seen := w.boundary.length
	if !w.boundary.crossed {
		seen = max(seen, minute) // we may have joined the first window near its end
	}
	return cmp.Or(s.length, w.stated, w.slice.length, seen)
}

// predict is used, by the shape in force and from the latest anchor.
func (w *window) predict(size, at, spent float64) float64 {
	return w.used(shapes[w.best], size, w.latest, at, spent)
}

// used predicts the server's count at a time when our running total is spent.
func (w *window) used(s shape, size float64, from anchor, at, spent float64) float64 {
	length := w.length(s)
	since := spent - from.spent
	switch s.kind {
	case Continuous:
		return max(0, from.used+since-size*(at-from.at)/length)
	case FixedWindow:
		if at < from.end {
			return from.used + since
		}
		return spent - min(spent, max(from.spent, w.history.upTo(max(from.early, at-length))))
	case SlidingCounter:
		return w.counted(size, length, from, at) + since
	}

	span := w.span(length)
	expired := min(spent, w.history.upTo(at-span))
	if expired >= from.spent && at-span >= from.at {
		return spent - expired
	}
	// What the server counted beyond our own calls, allowing for low estimates, is
	// someone else's, and may not return for a whole window.
	counted := from.spent - w.refused.upTo(from.at+historyGrain)
	ours := counted - w.takenBy(from.at-span)
	if ours <= 0 {
		return from.used + since
	}
	return from.used - min(from.used, w.most(ours))*(1-clamp((counted-w.takenBy(at-span))/ours, 0, 1)) + since
}

// takenBy returns the total of our charges that the server took up to an instant.
func (w *window) takenBy(at float64) float64 { return w.history.upTo(at) - w.refused.upTo(at) }

// takenIn returns our charges that the server took in the seconds up to a call sent at the given time.
func (w *window) takenIn(seconds, at float64) float64 {
	return w.takenBy(at+historyGrain) - w.takenBy(at-seconds)
}

// most returns what the server may have counted for charges of ours.
func (w *window) most(ours float64) float64 {
	if w.exact {
		return ours
	}
	return 1.3 * ours
}

// counted returns how much of from.used a sliding counter still holds.
func (w *window) counted(size, length float64, from anchor, at float64) float64 {
	current := clamp(from.spent-w.history.upTo(max(from.early, from.end-0.5)-length), 0, from.used)
	left := max(from.end-from.at, 1e-3)
	fading := min(from.used-current, size*left/length)
	if at < from.end {
		return from.used - fading*(at-from.at)/left
	}
	// Calls made between the anchor and the boundary fade with the rest.
	later := max(0, w.history.upTo(from.end)-from.spent)
	return (from.used-fading+later)*max(0, 1-(at-from.end)/length) - later
}

// judge scores every shape against a reading that may be off by tolerance, plus
// the given share of what we spent.
func (w *window) judge(size float64, seen anchor, tolerance, costError float64, crowded bool) {
	from := w.trial
	w.trial = seen
	tolerance += costError * (seen.spent - from.spent)
	keep := math.Exp(-(seen.at - from.at) / (3 * w.length(shape{})))
	var misses [len(shapes)]float64
	for i, s := range shapes {
		misses[i] = min(size, math.Abs(w.used(s, size, from, seen.at, seen.spent)-seen.used))
	}
	if crowded {
		tolerance += slices.Min(misses[:]) // what others spent, which no shape can know
	}
	for i, miss := range misses {
		w.errors[i] = w.errors[i]*max(keep, 0.3) + max(0, miss-tolerance)
	}
	if !w.eligible(shapes[w.best]) {
		w.best = cautiousWithReset
	}
	for i, s := range shapes {
		if w.eligible(s) && w.errors[i] < 0.6*w.errors[w.best]-size/100 {
			w.best = i
		}
	}
}

func (w *window) eligible(s shape) bool {
	switch {
	case w.boundary.standsStill():
		// A sliding window that is filled in one burst looks so too, but needs proof.
		proven := w.errors[cautious] < 0.9*min(w.errors[cautiousWithReset], w.errors[fixed])
		return s.kind == FixedWindow || s.kind == SlidingCounter || s == shapes[cautious] && proven
	case s.kind == SlidingCounter:
		return w.boundary.known
	}
	return s.length == 0 || w.stated == 0 && w.slice.length == 0
}

// returned reports whether any quota may have returned since the latest anchor.
func (w *window) returned(size, at float64) bool {
	return w.predict(size, at+reorderSpan+1, w.latest.spent) < w.latest.used
}

// expiring returns our charges that a sliding window may or may not still count
// at the given time.
func (w *window) expiring(at float64) float64 {
	s := shapes[w.best]
	if s.kind != SlidingWindow {
		return 0
	}
	length := w.length(s)
	return w.history.upTo(at-length+reorderSpan) - w.history.upTo(at-w.span(length))
}

// span returns how long after sending a charge is sure to have left a sliding window.
func (w *window) span(length float64) float64 { return length + 2*jitter(length) + w.boundary.lateness }

// soonest is wait, but no longer than to the server's own reset.
func (w *window) soonest(size, now, most float64) float64 {
	if w.boundary.known && w.boundary.likely > now {
		return min(w.wait(size, now, most), w.boundary.likely-now)
	}
	return w.wait(size, now, most)
}

// wait returns the seconds until the count falls to at most the given one.
func (w *window) wait(size, now, most float64) float64 {
	fits := func(at float64) bool {
		return w.predict(size, at, w.history.total) <= most+1e-6
	}
	if fits(now) {
		return 0
	}
	early, late := now, max(now, w.latest.end)+1.2*w.length(shapes[w.best])+2
	for late-early > 1e-3 {
		if middle := (early + late) / 2; fits(middle) {
			late = middle
		} else {
			early = middle
		}
	}
	return late - now
}
