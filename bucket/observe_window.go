package bucket

import (
	"math"

	"github.com/pacer/pacer/headers"
)

// correctWindow anchors the window models at a reading, and returns by how much
// the server's count was above the prediction.
func (l *Limit) correctWindow(at float64, s *stamp, r *Reading) float64 {
	w := &l.window
	seen := anchor{at: s.at, spent: s.logged, used: l.size - r.Remaining.Value}
	seen.early, seen.end = l.windowEnd(at, s, r)

	tolerance := r.Rounding + s.earlier + s.later + w.expiring(s.at) + 1
	predicted := w.predict(l.size, seen.at, seen.spent)
	surprise := math.Abs(predicted-seen.used) > l.size/10+tolerance
	switch {
	case w.exact && w.stated == 0 && !w.boundary.known && w.noteSlice(l.size, &seen, predicted, r.Rounding+s.later):
		seen.early, seen.end = l.windowEnd(at, s, r)
		w.trial, w.latest = seen, seen
	case w.trial.end == 0: // the first reading under a window
		w.trial = seen
	case r.Refused || surprise || seen.at-w.trial.at >= l.length/20:
		var costError float64
		if l.unit != headers.Requests && !l.chargedLate {
			costError = 0.3
		}
		w.judge(l.size, seen, tolerance, costError, l.hasRivals())
	}
	l.pickKind()
	l.noteRivals(&seen, r.Rounding+w.expiring(s.at), r.Refused)

	// The prediction stands if the order of calls can explain the difference. A
	// window must be filled to the last call, so doubt is not rounded down.
	predicted = w.predict(l.size, seen.at, seen.spent)
	low, high := seen.used-s.later, seen.used+s.overtaken+r.Rounding+w.expiring(s.at)
	switch {
	case !l.chargedLate:
		high += s.held
	case r.Remaining.Value == 0:
		high = math.Inf(1) // the count may be past the limit
	}
	if r.Refused {
		low = seen.used
	}
	seen.used = clamp(predicted, low, high)
	w.latest = seen
	l.notePeak(s, r)
	return seen.used - predicted
}

// windowEnd returns bounds on the end of the window in which a reading was taken.
func (l *Limit) windowEnd(at float64, s *stamp, r *Reading) (early, end float64) {
	w := &l.window
	if !r.Reset.Known {
		// A fixed window that names no reset most likely follows the clock.
		length := w.length(shape{})
		early = s.at + length - math.Mod(float64(l.epoch.UnixMilli())/1e3+s.at, length)
		return early, early + 2*jitter(length) + w.boundary.lateness
	}

	w.boundary.note(at, s.at, r.Limit, true)
	if r.Refused && s.at >= w.latest.end && w.boundary.early <= w.latest.end {
		w.boundary.cameTooSoon(l.length)
	}
	early, end = w.boundary.early, max(w.boundary.end(), s.at+historyGrain)
	for _, a := range [...]*anchor{&w.latest, &w.trial} {
		if a.end > max(early, 0) { // in the same window
			a.early, a.end = early, end
		}
	}
	return early, end
}

// observeStraggler uses a reading older than the anchor. Within one burst the
// lowest remaining is the truth, whichever call it came with.
func (l *Limit) observeStraggler(at float64, s *stamp, r *Reading) {
	w := &l.window
	if r.Reset.Known {
		if !w.boundary.note(at, s.at, r.Limit, false) {
			return
		}
		w.latest.early, w.latest.end = w.boundary.early, w.boundary.end()
	}
	if s.at >= w.latest.at-reorderSpan {
		after := max(0, w.history.upTo(s.at+reorderSpan)-w.latest.spent)
		w.latest.used = max(w.latest.used, l.size-r.Remaining.Value-after)
	}
	l.notePeak(s, r)
}

// notePeak ends the doubt about the order of a burst: once all of it has been
// heard of, its highest count is exact.
func (l *Limit) notePeak(s *stamp, r *Reading) {
	w, used := &l.window, l.size-r.Remaining.Value+r.Rounding
	switch {
	case s.at > w.peak.at+overtakeSpan || s.unread == 0 && s.at > w.peak.at:
		w.peak = anchor{at: s.at, used: used}
	case s.at >= w.peak.at-overtakeSpan:
		w.peak = anchor{at: max(s.at, w.peak.at), used: max(used, w.peak.used)}
	}
	if l.account.unread == 0 && !l.chargedLate && w.latest.spent == w.history.total && w.latest.at == w.peak.at {
		w.latest.used = min(w.latest.used, w.peak.used+l.account.held+w.expiring(w.latest.at))
	}
}
