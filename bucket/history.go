package bucket

import (
	"slices"
	"sort"
)

const (
	historyGrain = 0.01 // seconds; closer charges share an entry
	historyCap   = 1024 // entries
)

// history records when charges were made, in bounded memory. Where it blurs a
// time it makes the charge later, so that nothing seems to expire early.
type history struct {
	entries []entry
	dropped float64 // total before the first entry
	total   float64
}

// entry holds the running total at an instant, in seconds.
type entry struct{ at, total float64 }

// add records a charge. The last two windows stay on record.
func (h *history) add(at, amount, window float64) {
	h.total += amount
	if n := len(h.entries); n > 0 && at <= h.entries[n-1].at {
		h.entries[n-1].total = h.total
		return
	}
	if len(h.entries) > 0 && len(h.entries) == cap(h.entries) {
		h.compact(at, window)
	}
	h.entries = append(h.entries, entry{at + historyGrain, h.total})
}

// remove takes back a charge made at the given instant.
func (h *history) remove(at, amount float64) {
	h.total -= amount
	if len(h.entries) == 0 {
		h.dropped = h.total
	}
	for i := h.after(at); i < len(h.entries); i++ {
		h.entries[i].total -= amount
	}
}

// upTo returns the total charged by the given instant.
func (h *history) upTo(at float64) float64 {
	if n := len(h.entries); n > 0 && at >= h.entries[n-1].at {
		return h.total
	}
	if i := h.after(at); i > 0 {
		return h.entries[i-1].total
	}
	return h.dropped
}

// reached returns the first instant at which the total was at least the given one.
func (h *history) reached(total float64) (at float64, ok bool) {
	i := sort.Search(len(h.entries), func(i int) bool { return h.entries[i].total >= total })
	if i == len(h.entries) {
		return 0, false
	}
	return h.entries[i].at, true
}

func (h *history) after(at float64) int {
	return sort.Search(len(h.entries), func(i int) bool { return h.entries[i].at > at })
}

func (h *history) compact(now, window float64) {
	if old := h.after(now - 2*window); old > 0 {
		h.dropped = h.entries[old-1].total
		h.entries = slices.Delete(h.entries, 0, old)
	}
	if len(h.entries) < historyCap {
		return
	}
	kept, opened := h.entries[:1], h.entries[0].at
	for _, e := range h.entries[1:] {
		if e.at < now-1 && e.at-opened < window/256 {
			kept[len(kept)-1] = e
		} else {
			kept, opened = append(kept, e), e.at
		}
	}
	h.entries = kept
}
