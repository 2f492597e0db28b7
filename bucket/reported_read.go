package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

const (
	// A limit whose size changes by this factor is another limit, with other company.
	newLimitFactor = 4
	// A reading is dated to within these seconds, from the rounding of its reset and of Date.
	datingBlur = 3.0
)

// stamp is the point in our books at which the server took a reading, and how far
// the order of calls leaves that in doubt.
type stamp struct {
	point
	earlier, later float64 // cost of the calls just before and after
	overtaken      float64 // of all earlier calls that may not have arrived
}

// read recalibrates from the reading in an event, if it has one.
func (l *Reported) read(e *Event) {
	r, t, now := e.Reading, e.Ticket, e.At
	if r == nil {
		return
	}
	at, refused := l.at(now), e.Kind == Refused
	l.books.hear(t)
	if t.read = true; r.Cost.Known && !t.settled && !l.isBucket {
		l.restate(t, at, r.Cost.Value)
	}
	first, oldSize, before := l.last.call == 0, l.size, l.level(now)
	s := l.stampOf(e)
	stale := s.at < l.last.at || s.at == l.last.at && s.call < l.last.call
	if !stale || !l.stated {
		l.readShape(r, t.cost.Amount-t.cost.Held)
	}
	resized := l.size != oldSize
	if !r.Remaining.Known {
		l.keepToOwnCount(at)
		return
	}
	if l.born, l.most = min(l.born, at), max(l.most, r.Remaining.Value+t.cost.Amount); resized && l.stated {
		l.most = r.Remaining.Value + t.cost.Amount
	}
	l.weigh(e, l.sampleOf(e, &s), resized || first)
	l.lowest.note(at, r.Remaining.Value, min(l.poll.best().length, minute), first)
	l.vacancy.note(at, r.Remaining.Value/l.size-l.Reserve, l.poll.best().length)
	l.squeeze.note(at, r.Remaining.Value/l.span(), l.last.remaining/l.span(), refused || first)
	comparable := !first && !resized && !refused
	if t.at > l.newest.sent {
		l.countInWindow(t, r, comparable)
	}
	defer l.recountCompany()
	if stale {
		return
	}

	ours := l.books.spentBetween(&l.last.point, &s.point)
	var theirs float64
	if l.isBucket {
		ours -= s.held - l.generated(s.held, r.Remaining.Value) - (l.last.held - l.generated(l.last.held, l.last.remaining))
		theirs = l.correctBucket(now, &s, r, refused, ours)
		t.Counted = headers.Optional[float64]{Value: ours + theirs, Known: comparable}
	} else {
		l.bucket.set(now, l.level(now))
		theirs = l.theirsInWindow(ours, first)
	}

	switch noise := l.noise(at, &t.cost, &s, r, ours); {
	case first && l.recalled == nil && !e.Sampled:
		l.company.first(s.at, ours, theirs, noise)
	case first || e.Sampled || l.size > newLimitFactor*oldSize || l.size < oldSize/newLimitFactor:
		l.company = company{at: s.at}
	case !resized:
		l.company.lag += (at - s.at - l.company.lag) / 4
		if l.company.note(s.at, ours, theirs, noise, l.bucket.rate); t.at > l.born {
			l.company.reconsider(theirs > noise)
		}
	}

	// A success where we saw no room is a surprise too, whatever its headers say.
	agreed := l.last.agreed + 1
	if first || resized || math.Abs(l.level(now)-before) > l.size/4 || before < 0 && !refused && l.books.inFlight <= 1 {
		agreed = 0
	}
	l.last = lastReading{s.point, r.Remaining.Value, r.Rounding, at, never, agreed, e.AtEnd}
	if r.Reset.Known {
		l.last.reset, _ = resetSpan(t.at, at, r)
	}
}

// theirsInWindow returns what others spend on a window while we spend ours, going by
// their part of its count. What is there at first may be from the past.
func (l *Reported) theirsInWindow(ours float64, first bool) float64 {
	s := l.poll.best()
	switch a := &s.anchor; {
	case first && s.kind == Continuous:
		return a.used - ours
	case first:
		return a.other
	case !l.crowded():
		return 0
	case s.kind == Continuous:
		return max(0, l.last.remaining-(s.size-a.used)+s.rate()*(a.at-l.last.at)-ours)
	default:
		return ours * a.other / max(a.used-a.other, l.books.typical)
	}
}

// crowded reports whether the poll agrees that others are spending, and not that they did.
func (l *Reported) crowded() bool {
	s := l.poll.best()
	return l.poll.share(func(s *server) bool { return s.crowded }) >= 1-3*gamble &&
		(s.anchor.grown || s.anchor.at >= l.born+2*s.length || s.kind == Continuous && s.anchor.at >= l.born+s.length || l.witnessed(s.anchor.at))
}

// recountCompany takes others' part from a window that is full enough to show it.
func (l *Reported) recountCompany() {
	s := l.poll.best()
	a := &s.anchor
	if l.isBucket || s.kind == Continuous || a.used <= s.size/2 {
		return
	}
	if ours := max(a.used-a.other-l.books.typical/4, l.books.typical); a.other < faintCompany*ours && l.company.certainty > 0 && l.exact() {
		l.company.forget(0)
	} else if l.crowded() {
		l.company.recount(l.last.arrived, ours, a.other, s.length)
	}
}

// restate replaces a call's charge with what the server says that it cost. Such a server
// counts a call from when it has finished.
func (l *Reported) restate(t *Ticket, at, cost float64) {
	b := &l.books
	l.amend(t.at, -t.cost.Amount)
	b.log.add(max(at, b.at), min(cost, l.size))
	b.end(t)
	t.Extra = min(cost, l.size) - t.cost.Amount
}

// readShape takes the size and the window from the reading of a call of the given cost.
func (l *Reported) readShape(r *headers.Limit, cost float64) {
	if !l.exact() {
		cost /= 2 // an estimate, and a size too large would pass for quota to come
	}
	l.stated = r.Limit.Known && r.Limit.Value > 0 && r.Limit.Value >= r.Remaining.Value-r.Rounding
	if l.window = r.Window.Seconds(); l.stated {
		l.size = max(r.Limit.Value, 1)
	} else {
		l.size = max(l.size, r.Remaining.Value+cost, 1)
	}
}

// keepToOwnCount follows a limit whose headers give its size and window, but no count.
func (l *Reported) keepToOwnCount(at float64) {
	if s := l.poll.best(); l.last.call == 0 && l.window > 0 && (s.size != l.size || s.length != l.window) {
		l.poll.choose([]server{{kind: SlidingWindow, size: l.size, length: l.window, weight: 1}})
	}
	l.last.arrived, l.last.agreed = at, l.last.agreed+1
}

// stampOf works out when a reading was taken: when its call arrived, when it ended,
// or in between.
func (l *Reported) stampOf(e *Event) stamp {
	t, b := e.Ticket, &l.books
	s, own := stamp{point: t.point}, t.cost.Amount
	if e.Kind == Refused {
		own = 0
	}
	switch ago, dated := l.stampedAgo(l.at(e.At)-t.at, e.Reading); {
	case e.AtEnd || l.stampsLate && e.Kind != Refused && ago < datingBlur:
		s.point, own = l.present(e.At), 0
	case dated:
		s.at, s.filled = l.at(e.At)-ago, max(s.filled, l.bucket.filled(e.At)-ago)
		s.settled, s.unread, own = b.settled, b.unread, 0
	}

	logged := b.log.upTo(s.at)
	s.earlier = max(0, logged-own-b.log.upTo(s.at-reorderSpan))
	s.later = max(0, b.log.upTo(s.at+reorderSpan)-logged)
	if s.unread > 0 {
		s.overtaken = clamp(logged-own-b.log.upTo(s.at-overtakeSpan), 0, max(s.earlier, 2*float64(s.unread)*b.typical))
	}
	return s
}

// stampedAgo returns how many seconds ago a reading was taken, if that was well
// after its call was sent. A bucket's absolute reset, less the time to refill its
// deficit, gives the moment away, once its rate is known.
func (l *Reported) stampedAgo(age float64, r *headers.Limit) (ago float64, dated bool) {
	const alike = 0.05 // share by which a rate may differ
	sameRate := func(s *server) bool { return math.Abs(s.rate()-l.bucket.rate) < alike*l.bucket.rate }
	if r.ResetAt.IsZero() || !l.isBucket || r.Remaining.Value <= r.Rounding || l.poll.share(sameRate) < agreement {
		return 0, false
	}
	ago = max(0, (l.bucket.size-r.Remaining.Value)/l.bucket.rate-r.Reset.Value.Seconds())
	return ago, ago < age-datingBlur-r.Rounding/l.bucket.rate
}

// resetSpan returns the earliest and the latest instant that a reset may mean.
func resetSpan(sent, answered float64, r *headers.Limit) (early, late float64) {
	reset, step := r.Reset.Value.Seconds(), r.ResetStep.Seconds()
	if r.ResetAt.IsZero() {
		return sent + reset - step, answered + reset + step
	}
	// It was read against a Date in whole seconds.
	return answered + reset - step - 1 - reorderSpan, answered + reset + step
}

// countInWindow works out what the server counted between t's call and the latest before
// it that brought a reading. That cannot be told if much quota may have returned meanwhile.
func (l *Reported) countInWindow(t *Ticket, r *headers.Limit, comparable bool) {
	const much = 0.1 // of what we spent
	s, g, before := l.poll.best(), &l.books.log, l.newest
	if l.newest.sent, l.newest.remaining = t.at, r.Remaining.Value; l.isBucket || l.exact() {
		return
	}
	total, counted := g.upTo(before.sent), before.remaining-r.Remaining.Value
	returned := s.rate() * (t.at - before.sent)
	if s.kind != Continuous {
		returned = s.count(g, total, before.sent, reorderSpan) - s.count(g, total, t.at+1, -reorderSpan)
	}
	comparable = comparable && returned <= much*max(g.upTo(t.at)-total, counted) && counted > -much*l.size && !r.Cost.Known
	t.Counted = headers.Optional[float64]{Value: counted, Known: comparable}
}

// generated guesses how much of the output held for calls in flight a reading
// includes: about half, but no more than it shows as spent.
func (l *Reported) generated(held, remaining float64) float64 {
	return clamp(l.size-remaining, 0, held/2)
}

// correctBucket moves the bucket to what a reading implies for now, and returns what
// others seem to have spent since the last one.
func (l *Reported) correctBucket(now time.Time, s *stamp, r *headers.Limit, refused bool, ours float64) (theirs float64) {
	a, b := &l.books, l.bucket
	level, then := b.Level(now), r.Remaining.Value-r.Rounding
	level += clamp(s.heldEver-l.last.heldEver, 0, a.held) // from here on, these holds are kept beside the level
	since := b.rate*(b.filled(now)-s.filled) - a.spentSince(&s.point) - a.endedSince(&s.point)

	// Bad news is taken whole. Good news may only mean that the server had not yet
	// counted something, or that it stamped the reading later than we think.
	high := then + since
	low := min(high, then)
	if s.call == a.call && a.unread == 0 && !r.ResetAt.IsZero() {
		low = max(low, high-2*b.rate) // nothing else is in doubt, and the reset dates the reading
	}
	if s.reserved > 0 { // a refund that has reached us since may be in the reading already
		low = min(low, then-a.log.since(s.at))
		if !refused {
			high += s.later // and so may a later reservation, which is too large to count twice
		}
	}
	if l.unit != headers.OutputTokens || s.reserved > 0 {
		low = min(low, max(low-s.overtaken, 0)) // a server would have refused them before it ran into debt
	}
	if l.exact() && !refused && level < high+1 { // the count was rounded down, so it bears us out
		high = max(high, level)
	}
	if then <= 0 {
		low = -never // an empty bucket may hide a debt, which only its reset shows
		blur := r.ResetStep.Seconds() + 1
		if shortest := r.Reset.Value.Seconds() - blur; r.Reset.Known && shortest < deepestDebt*b.size/b.rate {
			if high = min(high, b.size-b.rate*shortest+since); shortest > b.size/b.rate {
				low = high - max(since, 0) - 2*b.rate*blur - s.overtaken
			}
		}
	}
	const settling = 5.0 // seconds that calls take, until that is known
	switch shown := (s.reserved-s.earlier)/2 - b.rate*max(a.latency, min(s.at, settling)); {
	case b.size-then < shown: // too much is left for a server that reserves
		l.company.misfits, l.unreserved = enoughMisfits, l.unreserved+1
	case shown > 0:
		l.unreserved = 0
	}
	b.set(now, clamp(level, low, high))

	// Refill that a full bucket could not take is nobody's spending, even if rounding shows it short.
	counted := min(l.last.remaining, b.size) - r.Remaining.Value + b.rate*(s.filled-l.last.filled)
	return min(counted-ours, max(0, b.size-r.Remaining.Value-r.Rounding))
}

// noise returns by how much a reading can differ from our books with nobody else
// on the limit.
func (l *Reported) noise(at float64, c *Cost, s *stamp, r *headers.Limit, ours float64) float64 {
	const leastPeakKept = 0.9 // from one reading to the next
	b := &l.books
	noise := 2*r.Rounding + 1 + s.earlier + s.later
	if generated := l.generated(s.held, r.Remaining.Value); b.generatedPeak > 0 || generated > 0 {
		b.generatedPeak = max(b.generatedPeak*max(math.Exp(-(at-l.last.arrived)/minute), leastPeakKept), generated)
		noise += max(generated*2/3, b.generatedPeak-generated)
	}
	switch {
	case c.Reserved:
		noise += c.Amount // its refund falls on one side of the reading or the other
	case l.unit != headers.OutputTokens:
		noise += c.Error / 2 * math.Sqrt(b.typical*(l.company.ours+max(ours, 0)))
	}
	return noise
}
