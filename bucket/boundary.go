package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

// boundary works out when the server's current window ends, from resets that are
// rounded and stale. All times are seconds on the Limit's clock.
type boundary struct {
	known    bool
	early    float64 // not before this
	likely   float64 // if resets are stamped at admission, as they usually are
	sure     float64 // even if they are stamped with the response
	furthest float64 // of all resets
	step     float64 // resolution of the reset
	jumps    int     // windows in a row that ended a whole window after the last
	crossed  bool    // a second window has been seen

	length   float64 // of a window: the longest recent reset
	lengthAt float64

	origin     time.Time // on the server's clock, at the latest
	behind     float64   // seconds by which that clock has proved slow
	lateness   float64   // learnt from calls that came back too soon
	openedByUs float64   // the end if our first call opened the window, or 0
}

// note takes in the reset of a call sent at the given time, and reports whether
// it belongs to the window now followed. Only the newest call can start another.
func (b *boundary) note(now, sent float64, r headers.Limit, newest bool) (current bool) {
	reset, step := r.Reset.Value.Seconds(), r.ResetStep.Seconds()
	early, likely, sure := sent+reset-step, sent+reset, now+reset
	if !r.ResetAt.IsZero() {
		sure = b.onOurClock(now, r)
		early, likely = sure-step-1, sure
	}
	length := b.noteLength(now, sent, r)
	b.furthest = max(b.furthest, sure)
	if b.known && early <= b.sure+reorderSpan/4 && sure >= b.early-reorderSpan/4 {
		b.early, b.likely, b.sure = max(b.early, early), min(b.likely, likely), min(b.sure, sure)
		b.noteOpening(sent)
		return true
	}
	if !newest {
		return false
	}

	if b.jumps++; !b.known || sure-b.sure < 0.8*max(reset, r.Window.Seconds(), b.length) {
		b.jumps = 0
	}
	b.crossed, b.known, b.lateness = b.known, true, b.lateness*0.97
	b.early, b.likely, b.sure, b.step, b.openedByUs = early, likely, sure, step, 0
	// A sliding window that is in use has a short reset, whatever its length.
	whole := r.Remaining.Value >= 0.99*r.Limit.Value-1 ||
		b.jumps >= 4 && r.Remaining.Value >= r.Limit.Value/2 && length >= b.length-2*step
	if whole && now-b.lengthAt > 4*min(b.length, minute) {
		b.length, b.lengthAt = max(length, 1), now
	}
	b.noteOpening(sent)
	return true
}

// noteLength returns the least length of window that a reset shows, and keeps the
// longest. Any reading may show it, since the call that opened a window can be the
// last to be answered.
func (b *boundary) noteLength(now, sent float64, r headers.Limit) float64 {
	length := math.Ceil(r.Reset.Value.Seconds() - 0.01)
	if !r.ResetAt.IsZero() {
		// A window that opens with a call ends between two whole seconds, and its reset is rounded up.
		if now-sent >= reorderSpan {
			length = math.Floor(b.onOurClock(now, r) - sent + 0.1)
		} else if length = math.Round(r.Reset.Value.Seconds()); math.Mod(length, 10) != 0 {
			length--
		}
		if length >= 4 { // with the clocks' offset, that may be two seconds out
			length = math.Round(length/5) * 5
		}
	}
	if length = roundWindow(length); length >= b.length {
		b.length, b.lengthAt = max(length, 1), now
	}
	return length
}

// roundWindow returns the round length that a rounded reset most likely stands for.
func roundWindow(length float64) float64 {
	if minutes := math.Round(length/minute) * minute; math.Abs(length-minutes) <= 3 && minutes > 0 {
		return minutes
	}
	if fives := math.Round(length/5) * 5; math.Abs(length-fives) <= 1 && fives >= 10 {
		return fives
	}
	return length
}

// noteOpening bounds the end by a call in the window, which was open by then.
// Waiting for a reset that is rounded up would lose a second every window.
func (b *boundary) noteOpening(sent float64) {
	sure := b.crossed && !b.origin.IsZero() && b.behind == 0 && (b.length < 10 || math.Mod(b.length, 5) == 0)
	if end := sent + b.length; sure && end >= b.early && (b.openedByUs == 0 || end < b.openedByUs) {
		b.openedByUs = end
	}
}

// onOurClock converts an absolute reset. Date is cut to whole seconds, so each
// response bounds the clocks' offset from one side, and the tightest bound wins.
func (b *boundary) onOurClock(now float64, r headers.Limit) float64 {
	origin := r.ResetAt.Add(-r.Reset.Value - duration(now))
	if gap := b.origin.Sub(origin); gap < 0 || gap > 1500*time.Millisecond {
		b.origin = origin
	}
	return r.ResetAt.Sub(b.origin).Seconds() + b.behind
}

// setClock takes in a refusal of a call sent at the given time, which says when to
// come back. With no Date, nothing else shows that an absolute reset is early.
func (b *boundary) setClock(sent, comeBack float64) {
	if late := comeBack - b.furthest; !b.origin.IsZero() && sent > b.early && late > 2 && late < b.length {
		b.behind += late
		b.early, b.likely, b.sure, b.furthest = b.early+late, b.likely+late, b.sure+late, comeBack
	}
}

// standsStill reports whether the reset keeps to one instant for a whole window.
func (b *boundary) standsStill() bool { return b.jumps >= 1 }

// end returns the earliest time at which a call is safe to send in the next window.
func (b *boundary) end() float64 {
	likely := b.likely
	if b.early > likely+reorderSpan {
		likely = b.sure // the resets disagree by their latency, so they were stamped late
	}
	if b.openedByUs > 0 {
		likely = min(likely, b.openedByUs)
	}
	return min(likely+b.lateness, b.sure+min(b.lateness, b.step)) + jitter(b.length)
}

// cameTooSoon notes a refusal of a call that counted on quota having returned.
func (b *boundary) cameTooSoon(window float64) {
	b.lateness = min(max(3*b.lateness, min(0.05, window/50)), max(1, window/20))
}

// jitter allows for one call reaching the server faster than another did.
func jitter(window float64) float64 { return min(0.01+window/200, 0.05+window/750, 0.25) }
