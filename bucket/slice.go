package bucket

import (
	"math"
	"slices"
)

// sliceLengths are the windows under a minute that a server may leave unstated,
// in seconds and longest first. Azure counts requests so.
var sliceLengths = [...]float64{10, 1}

// slice finds the length of a window that shows neither its length nor its reset.
//
// Whatever the window's shape, its count holds no call older than its length. So a
// count too high for our recent calls rules a length out, and one that has lost the
// older calls speaks for it.
type slice struct {
	length   float64 // or 0 for a minute
	notUntil [len(sliceLengths)]float64
}

// untested returns how many lengths under the one in force no recent count has ruled
// out, and the shortest of them.
func (s *slice) untested(at float64) (shortest float64, n int) {
	shortest = math.Inf(1)
	for i, length := range sliceLengths {
		if at >= s.notUntil[i] && (s.length == 0 || length < s.length) {
			shortest, n = length, n+1
		}
	}
	return shortest, n
}

// noteSlice takes in a count of requests that may be off by tolerance, and what was
// predicted for it. It reports whether the length has changed.
func (w *window) noteSlice(size float64, seen *anchor, predicted, tolerance float64) bool {
	s := &w.slice
	for i, length := range sliceLengths {
		recent := w.takenIn(w.span(length)+reorderSpan, seen.at)
		older := w.takenIn(w.length(shape{}), seen.at) - recent
		if seen.used-tolerance > w.takenIn(w.span(length)+reorderSpan+1, seen.at) { // a counter holds the second before too
			s.notUntil[i] = seen.at + 3*minute
		}
		switch {
		case s.length == length && seen.used-tolerance > w.takenIn(2*w.span(length), seen.at): // as a sliding counter may
			w.lengthenSlice()
			return true
		case seen.at >= s.notUntil[i] && min(older, predicted-seen.used) > size/4 && seen.used < recent+older/2:
			w.setSlice(length)
			return true
		}
	}
	return false
}

// lengthenSlice moves to the next longer window.
func (w *window) lengthenSlice() {
	if i := slices.Index(sliceLengths[:], w.slice.length); i > 0 {
		w.setSlice(sliceLengths[i-1])
	} else {
		w.setSlice(0)
	}
}

func (w *window) setSlice(length float64) {
	w.slice.length, w.best, w.errors = length, cautious, [len(shapes)]float64{}
}
