package bucket

import (
	"math"
	"slices"
	"time"

	"github.com/pacer/pacer/headers"
)

// Reading is what one response says about a limit. Remaining must be known.
type Reading struct {
	headers.Limit
	Refused bool // the server did not take the call, which has been refunded
	AtEnd   bool // it shows the count when the call completed, not when it arrived
}

// Observe recalibrates from the reading in the response to t's call.
//
// It returns what the server counted between the previous reading and this one,
// if that can be told.
func (l *Limit) Observe(now time.Time, t *Ticket, reading Reading) (counted float64, ok bool) {
	at, r, refused := l.clock(now), reading.Limit, reading.Refused
	l.hear(t)
	t.read, t.drop, l.newest = true, l.newest-r.Remaining.Value, r.Remaining.Value
	seen := *t
	if ago, known := l.stampedAgo(at-t.at, r); known && !reading.AtEnd {
		seen = l.ticketAgo(now, *t, ago)
	} else if reading.AtEnd || l.chargedLate || l.stampedAtEnd(now, *t, r) {
		seen = l.stampNow(now, t, r)
	}
	if seen.at < l.last.at || seen.at == l.last.at && seen.call < l.last.call {
		if l.kind != Continuous {
			l.observeStraggler(at, seen, r)
		}
		return 0, false
	}

	first, oldSize := l.last.call == 0, l.size
	l.readShape(at, at-t.at, t.cost.Amount-t.cost.Held, r)
	l.bucket.Resize(now, l.size, l.size/l.length)
	before := l.Level(now)
	ours := l.spentBetween(l.last, seen)
	if l.kind == Continuous {
		ours -= (seen.held - l.last.held) / 2 // about half of what is held has been generated
	}

	earlier, later := l.neighbours(seen)
	var theirs float64
	counted, ok = l.remaining-r.Remaining.Value, !l.window.returned(l.size, seen.at)
	if !l.chargedLate || l.kind == Continuous {
		theirs = l.correctBucket(now, seen, r, ours)
	}
	if _, sure := l.refill.window(at, l.size); sure {
		l.window.latest = anchor{at: seen.at, spent: seen.logged, used: l.size - r.Remaining.Value}
		l.window.trial = l.window.latest
	} else if miss := l.correctWindow(at, seen, r, earlier, later, refused); l.kind != Continuous {
		theirs = miss
	}

	if l.kind == Continuous {
		counted, ok = ours+theirs, true
	}
	l.heldPeak = max(l.heldPeak*math.Exp(-(at-l.readAt)/minute), seen.held)
	noise := 2*r.Rounding + 1 + earlier + later + max(seen.held/3, (l.heldPeak-seen.held)/2) + t.cost.Amount*btof(t.cost.Taken)
	if l.unit != headers.Requests && l.unit != headers.OutputTokens {
		noise += t.cost.Error / 2 * math.Sqrt(l.typical*(l.crowd.ours+max(ours, 0)))
	}
	resized := l.sizeStated && l.size != oldSize
	switch {
	case first:
		l.crowd.first(seen.at, ours, theirs, noise)
	case l.size > 4*oldSize || l.size < oldSize/4:
		l.crowd, l.stamps, l.caution = crowd{at: seen.at, managed: l.crowd.managed}, stamps{}, 0
	case !resized:
		l.crowd.note(seen.at, ours, theirs, noise, r.Remaining.Value/l.span()-l.reserve)
	}
	l.caution *= math.Exp(-(at - l.readAt) / (3 * minute))
	hadRoom := l.remaining >= t.cost.Amount
	l.trusted = !first && !resized && math.Abs(l.Level(now)-before) <= l.size/4 && (hadRoom || refused)
	l.last, l.remaining, l.rounding, l.readAt = seen, r.Remaining.Value, r.Rounding, at
	l.refunds = slices.DeleteFunc(l.refunds, func(r refund) bool { return r.call <= seen.call })
	return counted, ok && !first && !resized && !refused && !l.chargedLate
}

// Exhausted records that this limit was the cause of a refusal of t's call, and
// widens the margin. Call it once for a burst of refusals.
func (l *Limit) Exhausted(t *Ticket) {
	l.crowd.quietUntil = t.at + 3*minute
	if l.kind == SlidingWindow || !l.window.boundary.known {
		l.window.boundary.cameTooSoon(l.length)
	}
	if t.logged > l.size { // it counted on quota having returned
		l.window.errors[l.window.best] += l.size / 20
	}
	if l.kind == Continuous || l.unit != headers.Requests {
		l.caution = min(l.caution+max(t.cost.Amount, l.typical)/2, l.span()/10)
	}
}

// Recost tells the Limit that calls are costed by another rule from now on, so
// that the old rule's errors are not taken for a crowd.
func (l *Limit) Recost() {
	l.crowd = crowd{at: l.crowd.at, hunch: l.crowd.ratio, managed: l.crowd.managed}
}

// stampedAgo returns how many seconds ago a reading was taken, if that was well
// after its call was sent. A bucket's absolute reset, less the time to refill its
// deficit, gives the moment away.
func (l *Limit) stampedAgo(age float64, r headers.Limit) (ago float64, known bool) {
	if r.ResetAt.IsZero() || l.kind != Continuous || l.chargedLate || r.Remaining.Value <= r.Rounding {
		return 0, false
	}
	ago = max(0, (l.size-r.Remaining.Value)/l.bucket.rate-r.Reset.Value.Seconds())
	return ago, ago < age-3-r.Rounding/l.bucket.rate
}

// ticketAgo returns the ticket of a call sent so many seconds ago, but after t's.
func (l *Limit) ticketAgo(now time.Time, t Ticket, ago float64) Ticket {
	l.bucket.Level(now)
	h := &l.window.history
	t.at = l.clock(now) - ago
	t.logged = max(t.logged, h.upTo(t.at))
	t.spent, t.filling = l.spent-(h.total-t.logged), max(t.filling, l.bucket.filling-ago)
	t.cost, t.unread = Cost{}, l.unread
	return t
}

// stamps weighs the two moments at which a bucket's readings may have been taken.
// Under the right one, remaining plus what we had spent, less what had refilled,
// is the same in every reading.
type stamps struct {
	start, end stampFit
	readings   int
}

type stampFit struct{ last, scatter float64 }

func (f *stampFit) note(datum, rounding float64) {
	if f.scatter > 0 {
		f.scatter = f.scatter*0.95 + math.Abs(datum-f.last)
	}
	f.last, f.scatter = datum, f.scatter+rounding+1
}

// stampedAtEnd reports whether readings fit the end of their calls much better
// than the start.
func (l *Limit) stampedAtEnd(now time.Time, t Ticket, r headers.Limit) bool {
	b, s := l.bucket, &l.stamps
	if l.kind != Continuous || l.clock(now)-t.at < 1 || !r.ResetAt.IsZero() {
		return false
	}
	if b.Level(now); r.Remaining.Value > r.Rounding {
		s.readings++
		s.start.note(r.Remaining.Value+t.spent-b.rate*t.filling, r.Rounding)
		s.end.note(r.Remaining.Value+l.spent-b.rate*b.filling, r.Rounding)
	}
	return s.readings >= 20 && s.end.scatter < 0.5*s.start.scatter
}

// gainSince returns by how much a bucket has risen since t's call was charged.
func (l *Limit) gainSince(t Ticket) float64 {
	return l.bucket.rate*(l.bucket.filling-t.filling) - l.spentSince(t)
}

// stampNow returns the ticket of a call sent this instant, which is what a count
// taken at completion is compared with.
func (l *Limit) stampNow(now time.Time, t *Ticket, r headers.Limit) Ticket {
	at := l.clock(now)
	if l.chargedLate && t.cost.Held == t.cost.Amount && !t.settled {
		charge := t.cost.Amount
		if r.Cost.Known {
			charge = r.Cost.Value
		}
		l.record(at, charge)
	}
	l.bucket.Level(now)
	return Ticket{call: l.calls, at: at, spent: l.spent, logged: l.window.history.total, held: l.held, heldEver: l.heldEver, filling: l.bucket.filling, unread: l.unread}
}

// readShape updates the size, kind and window from a reading.
func (l *Limit) readShape(at, age, cost float64, r headers.Limit) {
	if l.unit != headers.Requests {
		cost /= 2 // an estimate, and a size too large would pass for quota to come
	}
	size := max(l.size, r.Remaining.Value+cost, 1)
	l.sizeStated = r.Limit.Known && r.Limit.Value > 0 && r.Limit.Value >= r.Remaining.Value-r.Rounding
	if l.sizeStated {
		size = max(r.Limit.Value, 1)
	}
	if size != l.size {
		l.refill.fits = 0
	}
	l.size = size
	l.window.stated = r.Window.Seconds()
	if l.sizeStated {
		l.refill.note(at, age, size, r)
	}
	l.pickKind(at)
}

func (l *Limit) pickKind(at float64) {
	if length, ok := l.refill.window(at, l.size); ok {
		l.kind, l.length = Continuous, length
		return
	}
	best := shapes[l.window.best]
	l.kind, l.length = best.kind, l.window.length(best)
}

// neighbours returns the cost of the calls sent just before and just after t's,
// which the server may have counted in either order.
func (l *Limit) neighbours(t Ticket) (earlier, later float64) {
	h := &l.window.history
	earlier = t.logged - t.cost.Amount - h.upTo(t.at-reorderSpan)
	return max(0, earlier), max(0, h.upTo(t.at+reorderSpan)-t.logged)
}

// overtaken returns the cost of the earlier calls that t's may have overtaken.
func (l *Limit) overtaken(t Ticket) float64 {
	if t.unread <= 0 {
		return 0
	}
	return clamp(t.logged-t.cost.Amount-l.window.history.upTo(t.at-overtakeSpan), 0, 2*float64(t.unread)*l.typical)
}

// correctBucket moves the bucket to what the reading implies for now, and returns
// what others seem to have spent since the last reading.
func (l *Limit) correctBucket(now time.Time, t Ticket, r headers.Limit, ours float64) (theirs float64) {
	b := l.bucket
	level, then := b.Level(now), r.Remaining.Value-r.Rounding
	since := l.gainSince(t)

	// Bad news is taken whole. Good news may only mean that the server had not yet
	// counted something, or that it stamped the reading later than we think.
	high := then + since
	low := min(high, then)
	if t.call == l.calls && l.unread == 0 && !r.ResetAt.IsZero() {
		low = max(low, high-2*b.rate) // nothing else is in doubt, and the reset dates the reading
	}
	low -= l.overtaken(t)
	if then <= 0 {
		low = math.Inf(-1) // an empty bucket may hide a debt
		if shortest, _ := timeToFull(0, r); r.Reset.Known && l.refill.misfits == 0 && shortest < 2*l.length {
			high = min(high, l.size-b.rate*shortest+since)
		}
	}
	if l.taken > 0 && high-level > 0.6*l.taken+r.Rounding {
		l.crowd.misfits = enoughMisfits // too much is left for a server that reserves
	}
	b.set(now, clamp(level, low, high))
	// Refill that a full bucket could not take is nobody's spending.
	return min(l.remaining-r.Remaining.Value+b.rate*(t.filling-l.last.filling)-ours, l.size-r.Remaining.Value)
}

// correctWindow anchors the window models at the reading, and returns by how much
// the server's count was above the prediction.
func (l *Limit) correctWindow(at float64, t Ticket, r headers.Limit, earlier, later float64, refused bool) float64 {
	w := &l.window
	seen := anchor{at: t.at, spent: t.logged, used: l.size - r.Remaining.Value}
	if r.Reset.Known {
		w.boundary.note(at, t.at, r, true)
		if refused && t.at >= w.latest.end && w.boundary.early <= w.latest.end {
			w.boundary.cameTooSoon(l.length)
		}
		seen.early, seen.end = w.boundary.early, max(w.boundary.end(), t.at+historyGrain)
		for _, a := range []*anchor{&w.latest, &w.trial} {
			if a.end > 0 && a.end > seen.early {
				a.early, a.end = seen.early, seen.end
			}
		}
	} else if !w.boundary.known {
		// A fixed window that names no reset most likely follows the clock.
		length := w.length(shape{})
		seen.early = t.at + length - math.Mod(float64(l.epoch.UnixMilli())/1e3+t.at, length)
		seen.end = seen.early + 2*jitter(length) + w.boundary.lateness
	}

	predict := func() float64 { return w.used(shapes[w.best], l.size, w.latest, seen.at, seen.spent) }
	tolerance := r.Rounding + earlier + later + w.expiring(t.at) + 1
	costError := 0.3 * btof(l.unit != headers.Requests && !l.chargedLate)
	if w.trial.end == 0 { // the first reading under a window
		w.trial = seen
	} else if refused || seen.at-w.trial.at >= l.length/20 || math.Abs(predict()-seen.used) > l.size/10+tolerance {
		w.judge(l.size, seen, tolerance, costError)
	}
	l.pickKind(at)

	predicted := predict()
	low, high := seen.used-later, seen.used+l.overtaken(t)+r.Rounding+w.expiring(t.at)
	if !l.chargedLate {
		high += t.held
	}
	if refused {
		low = seen.used
	}
	if r.Remaining.Value == 0 && l.chargedLate {
		high = math.Inf(1) // the count may be past the limit
	}
	seen.used = clamp(predicted, low, high)
	w.latest = seen
	l.notePeak(t, r)
	return seen.used - predicted
}

// observeStraggler uses a reading older than the anchor. Within one burst the
// lowest remaining is the truth, whichever call it came with.
func (l *Limit) observeStraggler(at float64, t Ticket, r headers.Limit) {
	w := &l.window
	if r.Reset.Known {
		if !w.boundary.note(at, t.at, r, false) {
			return
		}
		w.latest.early, w.latest.end = w.boundary.early, w.boundary.end()
	}
	if t.at >= w.latest.at-reorderSpan {
		after := max(0, w.history.upTo(t.at+reorderSpan)-w.latest.spent)
		w.latest.used = max(w.latest.used, l.size-r.Remaining.Value-after)
	}
	l.notePeak(t, r)
}

// notePeak ends the doubt about the order of a burst: once all of it has been
// heard of, its highest count is exact.
func (l *Limit) notePeak(t Ticket, r headers.Limit) {
	w, used := &l.window, l.size-r.Remaining.Value+r.Rounding
	switch {
	case t.at > w.peak.at+overtakeSpan || t.unread == 0 && t.at > w.peak.at:
		w.peak = anchor{at: t.at, used: used}
	case t.at >= w.peak.at-overtakeSpan:
		w.peak = anchor{at: max(t.at, w.peak.at), used: max(used, w.peak.used)}
	}
	if l.unread == 0 && !l.chargedLate && w.latest.spent == w.history.total && w.latest.at == w.peak.at {
		w.latest.used = min(w.latest.used, w.peak.used+l.held+w.expiring(w.latest.at))
	}
}

func btof(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
