package bucket

import (
	"math"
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
func (l *Limit) Observe(now time.Time, t *Ticket, r Reading) (counted float64, ok bool) {
	at, remaining := l.clock(now), r.Remaining.Value
	l.account.hear(t)
	t.read, t.drop, l.stamps.arrivedLast = true, l.stamps.arrivedLast-remaining, remaining
	r.Limit = l.burst.restate(at-t.at, r.Limit)
	s := l.stampOf(now, t, &r)
	if s.at < l.last.at || s.at == l.last.at && s.call < l.last.call {
		if l.kind != Continuous {
			if size := remaining + t.cost.Amount; !l.sizeStated && l.window.exact && size > l.size && !r.Refused {
				l.guessSize(now, size)
			}
			l.observeStraggler(at, &s, &r)
		}
		return 0, false
	}

	first, oldSize := l.last.call == 0, l.size
	l.readShape(at, at-t.at, t.cost.Amount-t.cost.Held, &r)
	l.bucket.Resize(now, l.size, l.Rate())
	resized := l.sizeStated && l.size != oldSize
	before := l.Level(now)
	if l.kind == Continuous && l.window.stated == 0 {
		l.refill.explore(l.size, l.Rate(), before, remaining)
	}
	ours, theirs, counted, ok := l.correct(now, &s, &r)

	switch noise := l.noise(at, t.cost, &s, &r, ours); {
	case first:
		l.crowd.first(s.at, ours, theirs, noise)
	case l.size > 4*oldSize || l.size < oldSize/4:
		l.crowd.forget(0)
		l.rivals = rivals{}
		l.stamps.readings, l.stamps.start, l.stamps.end, l.caution = 0, stampFit{}, stampFit{}, 0
	case !resized:
		l.crowd.lag += (at - s.at - l.crowd.lag) / 4
		l.crowd.note(s.at, ours, theirs, noise, (remaining-r.Rounding)/l.span()-l.reserve, l.Rate())
		if l.account.spent < l.size {
			l.crowd.beWary() // the first bucketful goes before the evidence is in
		}
	}
	if l.caution > 0 {
		l.caution *= math.Exp(-(at - l.last.arrived) / (3 * minute))
	}
	// A success where we saw no room is a surprise too, whatever its headers say.
	expected := math.Abs(l.Level(now)-before) <= l.size/4 && (l.last.remaining >= t.cost.Amount || r.Refused)
	agreed := l.last.agreed + 1
	if !expected || first || resized {
		agreed = 0
	}
	l.last = lastReading{s.point, remaining, r.Rounding, at, agreed, r.AtEnd}
	l.account.dropRefundsUpTo(s.call)
	return counted, ok && !first && !resized && !r.Refused && !l.chargedLate
}

// Exhausted records that this limit was the cause of a refusal of t's call, and
// widens the margin. The server asked for a wait of hint, or 0. Call it once for a
// burst of refusals.
func (l *Limit) Exhausted(now time.Time, t *Ticket, hint time.Duration) {
	w := &l.window
	l.crowd.quietUntil = t.at + 3*minute
	if l.kind == SlidingWindow || !w.boundary.known || l.brief() {
		w.boundary.cameTooSoon(l.length)
	}
	if l.kind != Continuous && hint > 0 {
		w.boundary.setClock(t.at, t.at+hint.Seconds())
	}
	// An unstated limit that runs out early has been cut. Much earlier, it is company.
	if !l.sizeStated && l.kind == SlidingWindow {
		if used := w.takenIn(w.span(l.length), t.at); w.most(used)+1 < 0.9*l.size && used >= max(l.size/3, 1) {
			l.guessSize(now, used)
		}
	}
	if w.slice.length > 0 && hint.Seconds() > w.slice.length+1 && l.last.remaining == 0 {
		w.lengthenSlice()
		l.pickKind()
	}
	if t.logged > l.size { // it counted on quota having returned
		if w.errors[w.best] += l.size / 20; w.exact && !l.hasRivals() {
			w.errors[w.best] += l.size / 3 // nothing else can be to blame
		}
	}
	if l.kind == Continuous || l.unit != headers.Requests {
		l.caution = min(l.caution+max(t.cost.Amount, l.account.typical)/2, l.span()/10)
	}
}

// correct brings both models into line with a reading. It returns what we and
// others spent since the last one, and what the server counted, if it can tell.
func (l *Limit) correct(now time.Time, s *stamp, r *Reading) (ours, theirs, counted float64, ok bool) {
	ours = l.account.spentBetween(&l.last.point, &s.point)
	if l.kind == Continuous {
		ours -= s.held - l.generated(s.held, r.Remaining.Value) - (l.last.held - l.generated(l.last.held, l.last.remaining))
	}
	if !l.chargedLate || l.kind == Continuous {
		theirs = l.correctBucket(now, s, r, ours)
	}

	w, at := &l.window, l.clock(now)
	if _, sure := l.refill.window(l.size); sure {
		w.latest = anchor{at: s.at, spent: s.logged, used: l.size - r.Remaining.Value}
		if w.trial = w.latest; l.refill.fits < 8 && r.Reset.Known {
			w.boundary.noteLength(at, s.at, r.Limit) // it may yet prove a window
		}
		return ours, theirs, ours + theirs, true
	}
	returned := w.returned(l.size, s.at)
	if miss := l.correctWindow(at, s, r); l.kind != Continuous {
		counted = l.last.remaining - r.Remaining.Value
		return ours, miss, counted, !returned && counted > -l.size/20 // or else a window ended unforeseen
	}
	return ours, theirs, ours + theirs, true
}

// generated guesses how much of the output held for calls in flight a reading
// includes: about half, but no more than it shows as spent.
func (l *Limit) generated(held, remaining float64) float64 {
	return clamp(l.size-remaining, 0, held/2)
}

// correctBucket moves the bucket to what the reading implies for now, and returns
// what others seem to have spent since the last reading.
func (l *Limit) correctBucket(now time.Time, s *stamp, r *Reading, ours float64) (theirs float64) {
	a, b := &l.account, l.bucket
	level, then := b.Level(now), r.Remaining.Value-r.Rounding
	since := b.rate*(b.filling-s.filling) - a.spentSince(&s.point) - a.endedSince(&s.point)

	// Bad news is taken whole. Good news may only mean that the server had not yet
	// counted something, or that it stamped the reading later than we think.
	high := then + since
	low := min(high, then)
	if s.call == a.call && a.unread == 0 && !r.ResetAt.IsZero() {
		low = max(low, high-2*b.rate) // nothing else is in doubt, and the reset dates the reading
	}
	if s.taken > 0 { // a refund that has reached us since may be in the reading already
		low = min(low, then-(l.window.history.total-s.logged))
		if !r.Refused {
			high += s.later // and so may a later reservation, which is too large to count twice
		}
	}
	if l.unit != headers.OutputTokens || s.taken > 0 {
		low -= s.overtaken
	}
	if then <= 0 {
		low = math.Inf(-1) // an empty bucket may hide a debt, which only its reset shows
		if shortest, _ := timeToFull(0, r.Limit); r.Reset.Known && l.refill.misfits == 0 && shortest < 2*l.length {
			high = min(high, l.size-b.rate*shortest+since)
		}
	}
	switch shown := (s.taken-s.earlier)/2 - b.rate*max(a.latency, min(s.at, 5)); {
	case l.size-then < shown: // too much is left for a server that reserves
		l.crowd.misfits, l.unreserved = enoughMisfits, l.unreserved+1
	case shown > 0:
		l.unreserved = 0
	}
	b.set(now, clamp(level, low, high))

	// Refill that a full bucket could not take is nobody's spending, even if rounding shows it short.
	counted := l.last.remaining - r.Remaining.Value + b.rate*(s.filling-l.last.filling)
	return min(counted-ours, max(0, l.size-r.Remaining.Value-r.Rounding))
}

// noise returns by how much a reading can differ from our books with nobody else
// on the limit.
func (l *Limit) noise(at float64, c Cost, s *stamp, r *Reading, ours float64) float64 {
	a := &l.account
	noise := 2*r.Rounding + 1 + s.earlier + s.later
	if generated := l.generated(s.held, r.Remaining.Value); a.generatedPeak > 0 || generated > 0 {
		a.generatedPeak = max(a.generatedPeak*max(math.Exp(-(at-l.last.arrived)/minute), 0.9), generated)
		noise += max(generated*2/3, a.generatedPeak-generated)
	}
	switch {
	case c.Taken:
		noise += c.Amount // its refund falls on one side of the reading or the other
	case l.unit != headers.OutputTokens:
		noise += c.Error / 2 * math.Sqrt(a.typical*(l.crowd.ours+max(ours, 0)))
	}
	return noise
}
