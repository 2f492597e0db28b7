package bucket

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	maxSamples = 20

	// The servers are chosen afresh once those in the poll have found the readings
	// this unlikely. That costs time, so it waits longer after each try that changed nothing.
	refitBelow  = 0.05
	firstFitGap = 0.05 // seconds
	// From this on, they are in doubt.
	doubtBelow = 0.15

	// Only a bucket that allows hardly any burst fills in less than these seconds.
	shortestRefill = 0.5

	// agreement is the weight from which the poll counts as agreed.
	agreement = 0.9

	// How likely each kind of server is beforehand.
	bucketPrior     = 0.35
	slidingPrior    = 0.2
	openedPrior     = 0.15
	clockPrior      = 0.2
	counterPrior    = 0.05
	offClockShare   = 0.3  // of the last two, those whose windows do not follow our clock
	smallBurstShare = 0.1  // of buckets, those that hold less than the limit they state
	oddResetShare   = 0.02 // of those with a usual length, those whose reset we cannot read
	crowdedShare    = 0.02 // of all, those that others are spending on
	lateShare       = 0.15 // of all, those that take the count when they answer
	statedPrior     = 30.0 // for the length that the server states, or that an earlier run found
)

// fitSchedule says when the servers may next be chosen afresh.
type fitSchedule struct {
	at        float64 // of the last choice
	next, gap float64
	refusedAt float64 // when the last refused call was sent
	due       bool    // there is news that only a fresh choice takes in
	thorough  bool    // the last choice was among all lengths
}

func (l *Reported) sampleOf(e *Event, s *stamp) sample {
	r, t := e.Reading, e.Ticket
	m := sample{
		sent: t.at, answered: max(l.at(e.At), l.books.at), remaining: r.Remaining.Value, rounding: r.Rounding,
		own: t.cost.Amount, refusals: l.books.refused.since(t.at - l.books.log.keep/2), unfinished: t.held, flying: l.books.flying, overtaken: s.overtaken, refused: e.Kind == Refused, atEnd: e.AtEnd || r.Cost.Known,
		hasReset: r.Reset.Known, absolute: !r.ResetAt.IsZero(), reset: r.Reset.Value.Seconds(), step: r.ResetStep.Seconds(),
	}
	if m.refused {
		if m.own = 0; e.Refusal.Blamed {
			m.needed = t.cost.Amount
		}
		// An episode's hints are one piece of evidence, and the reset is weighed already.
		if why := &e.Refusal; why.Blamed && why.First && why.Binding && why.Hint != r.Reset.Value {
			m.hint = why.Hint.Seconds()
		}
	}
	return m
}

// noiseOf returns by how much a count may be off for no reason that we model.
func (l *Reported) noiseOf(size float64) float64 {
	const exactShare, estimatedShare = 0.0003, 0.02
	if l.exact() {
		return halfCall + exactShare*size
	}
	return l.books.typical/2 + estimatedShare*size
}

// weigh has the servers in the poll see a reading, and chooses them afresh if it
// surprises them.
func (l *Reported) weigh(e *Event, m sample, resized bool) {
	p := &l.poll
	near := m.remaining-l.books.log.since(m.sent) < l.size/2
	if l.isBucket && !resized && m.hasReset && len(p.servers) == 1 && (m.step < 1 || l.last.agreed > maxSamples) {
		if s := p.best(); !s.oddReset && !s.stampsLate && s.expectRefill(&m, max(0, s.size-m.remaining), l.exact(), false) >= 0 {
			p.mass = min(1, 2*p.mass)
			return // a bucket's reset bears it out, whoever else draws on it
		}
	}
	if l.exact() && !e.Sampled && !resized && l.showsOthers(&m) {
		l.fit.due, l.othersAt = l.fit.due || !l.witnessed(m.answered), m.answered
	}
	// Servers pass over a reading that is older than their last, and a refusal overtakes many.
	// Those are replayed once all have arrived.
	if m.refused {
		l.fit.refusedAt = m.sent
	} else if m.sent < l.fit.refusedAt && l.books.unread == 0 && !l.isBucket && l.company.certainty == 0 {
		l.fit.due = true
	}
	l.keep(m)
	var expected float64
	for i := range p.servers {
		s := &p.servers[i]
		fit, sharpness := s.see(&l.books.log, &m, l.noiseOf(s.size), l.exact(), false)
		expected += s.weight * fit
		s.weight *= fit * sharpness
	}
	mass := p.mass * expected
	p.rescale()
	p.mass = mass

	// No reading need ever surprise a wrong server whose rivals are gone, so a doubtful choice
	// is made again whenever there is twice the evidence. In company, surprises are usual.
	doubted := (p.mass < doubtBelow || p.best().oddReset) && m.answered > 2*l.fit.at && !l.company.present()
	surprised := p.mass < refitBelow || near && (doubted || !l.fit.thorough && !l.isBucket)
	if resized || (surprised && m.answered >= l.fit.next && (!m.refused || e.Refusal.First) || l.fit.due && !m.refused) {
		was := *p.best()
		l.refit((near || !l.isBucket && len(l.samples) > 2) && (!resized || !l.stated && l.last.call > 0))
		l.fit.gap = clamp(2*l.fit.gap, firstFitGap, p.best().length/8)
		if s := p.best(); s.kind != was.kind || math.Abs(s.length-was.length) > s.length/8 || resized {
			l.fit.gap = firstFitGap
		}
		l.fit.next = m.answered + l.fit.gap
	}
	// Calls that left with a refused one are still in the log, and may be refused too.
	l.fit.due = l.fit.due || m.refused && !l.isBucket
	l.adopt(e.At, near || !m.hasReset)
}

// showsOthers reports whether the count has risen by more than all that we have sent,
// which no server would show to a client that is alone.
func (l *Reported) showsOthers(m *sample) bool {
	return slices.ContainsFunc(l.samples, func(earlier sample) bool {
		if earlier.sent > m.sent-overtakeSpan/4 && earlier.answered > m.sent || earlier.remaining-m.remaining < faintCompany*l.size {
			return false
		}
		from := earlier.sent - overtakeSpan
		return earlier.remaining-m.remaining > l.books.log.since(from)+l.books.refused.since(from)+earlier.flying+2*m.rounding+1
	})
}

// witnessed reports whether a reading has lately shown others.
func (l *Reported) witnessed(at float64) bool { return l.othersAt > 0 && at < l.othersAt+certaintyFade }

// wake chooses the servers afresh once a run of refusals is over.
func (l *Reported) wake(now time.Time) {
	if l.fit.due && !l.isBucket {
		l.refit(true)
		l.adopt(now, true)
	}
}

// keep adds a sample. To make room it drops the one that lies closest to its
// neighbours for its age, so that the rest reach back over several windows.
func (l *Reported) keep(m sample) {
	if len(l.samples) > 0 && m.sent-l.samples[0].sent > l.books.log.keep/2 {
		l.samples = slices.Delete(l.samples, 0, 1)
	}
	if len(l.samples) == maxSamples {
		drop, least := 1, never
		for i := 1; i < maxSamples-1; i++ {
			before, after := &l.samples[i-1], &l.samples[i+1]
			apart := math.Abs(after.sent-before.sent)/(m.answered-before.sent+1) + math.Abs(after.remaining-before.remaining)/l.size/4
			if apart < least && !l.samples[i].refused {
				drop, least = i, apart
			}
		}
		l.samples = slices.Delete(l.samples, drop, drop+1)
	}
	l.samples = append(l.samples, m)
}

// refit replays the samples to every server worth trying, and polls those that fit.
func (l *Reported) refit(thorough bool) {
	g := &l.books.log
	if was := l.poll.best(); l.stated && l.last.call > 0 && l.size != was.limit {
		// Readings of another size say nothing of this one, but a server seldom changes its shape too.
		l.samples = l.samples[len(l.samples)-1:]
		if l.poll.share(func(s *server) bool { return s.kind == was.kind && s.length == was.length }) > agreement {
			l.recalled = new(*was)
		}
	}
	bySending := slices.Clone(l.samples)
	slices.SortStableFunc(bySending, func(a, b sample) int { return cmp.Compare((&server{}).stampedAt(&a), (&server{}).stampedAt(&b)) })
	var fitting []server
	var best float64
	try := func(s server) {
		samples := bySending
		if s.stampsLate {
			samples = l.samples
		}
		for i := 0; i < len(samples) && s.weight > best*negligible; i++ {
			fit, sharpness := s.see(g, &samples[i], l.noiseOf(s.size), l.exact(), i == 0)
			s.weight *= fit * sharpness
		}
		if s.weight > best*negligible {
			fitting, best = append(fitting, s), max(best, s.weight)
		}
	}
	latest := &l.samples[len(l.samples)-1]
	slow := slices.ContainsFunc(l.samples, func(m sample) bool { return m.answered-m.sent > 2*reorderSpan && !m.atEnd })
	for _, length := range l.lengths(thorough) {
		for _, s := range l.shapes(length, latest.hasReset, thorough) {
			s.limit = l.size
			if try(s); slow && (!s.crowded || latest.hasReset) {
				s.stampsLate, s.weight = true, s.weight*lateShare
				if m := &l.samples[0]; !l.stated { // the first count may include later calls too
					s.size = max(s.size, m.remaining+m.own+g.upTo(m.answered-reorderSpan)-g.upTo(max(m.sent, m.answered-s.length)))
				}
				try(s)
			}
		}
	}
	if len(fitting) > 0 {
		l.poll.choose(fitting)
	}
	l.fit.due, l.fit.at = false, latest.answered
	l.fit.thorough = thorough
	g.keep = logLife(l.poll.best().length)
}

// lengths returns the lengths of window worth trying, the likeliest first.
func (l *Reported) lengths(thorough bool) []length {
	first, latest := &l.samples[0], &l.samples[len(l.samples)-1]
	lengths := slices.Clone(usualLengths)
	if thorough {
		lengths = lengthsFor(latest.answered - first.sent)
	}
	if latest.hasReset {
		longest := slices.MaxFunc(l.samples, func(a, b sample) int { return cmp.Compare(a.reset, b.reset) })
		for _, off := range [...]float64{0, 1, -1} {
			lengths = withLength(lengths, max(1, longest.reset+off), 1)
		}
		// A bucket's reset is the time that its deficit takes to refill.
		if deficit := l.size - latest.remaining; deficit > 0 {
			reset := latest.reset - latest.step/2
			if latest.absolute {
				reset += (latest.answered - latest.sent) / 2
			}
			for _, d := range [...]float64{deficit, deficit - halfCall} {
				if n := l.size * reset / d; n > shortestRefill || l.size <= openingCalls {
					lengths = withLength(lengths, n, max(l.size*(latest.step+reset/d)/d/4, tick))
				}
			}
		}
	}
	known := cmp.Or(l.window, l.named)
	if known == 0 && l.recalled != nil {
		known = l.recalled.length
	}
	if known > 0 {
		lengths = append(slices.DeleteFunc(lengths, func(k length) bool { return k.seconds == known }), length{known, statedPrior})
	}
	slices.SortStableFunc(lengths, func(a, b length) int { return cmp.Compare(b.prior, a.prior) })
	return lengths
}

// shapes returns the servers that a window of this length may be.
func (l *Reported) shapes(n length, hasReset, thorough bool) []server {
	const kinds = 5
	edge := l.edgeAfter(l.samples[0].sent, n.seconds)
	shapes := append(make([]server, 0, 24),
		server{kind: Continuous, weight: bucketPrior},
		server{kind: SlidingWindow, weight: slidingPrior},
		server{kind: FixedWindow, weight: openedPrior, opened: true},
		server{kind: FixedWindow, weight: clockPrior, early: edge, end: edge},
		server{kind: SlidingCounter, weight: counterPrior, early: edge, end: edge},
	)
	for i := 0; hasReset && thorough && n.prior > oddResetShare && n.seconds >= 1 && i < kinds; i++ {
		shapes = append(shapes, shapes[i])
		shapes[kinds+i].oddReset, shapes[kinds+i].weight = true, shapes[i].weight*oddResetShare
	}
	if n.seconds != math.Floor(n.seconds) { // no window has such a length
		shapes = shapes[:1]
	} else if hasReset {
		shapes = append(shapes,
			server{kind: FixedWindow, weight: clockPrior * offClockShare, end: never},
			server{kind: SlidingCounter, weight: counterPrior * offClockShare, end: never})
	}
	crowded := crowdedShare
	if l.witnessed(l.books.at) {
		crowded = 1 / (crowdedShare * crowdedShare)
	}
	for i, alone := 0, len(shapes); (thorough && hasReset || crowded > 1 || n.prior > smallBurstShare) && i < alone; i++ {
		if s := shapes[i]; !s.oddReset {
			s.crowded, s.spread, s.weight = true, 1, s.weight*crowded
			shapes = append(shapes, s)
		}
	}
	for i := range shapes {
		s := &shapes[i]
		s.size, s.length, s.weight = l.size, n.seconds, s.weight*n.prior
		if r := l.recalled; r != nil && r.kind == s.kind && r.length == s.length {
			s.weight *= statedPrior
		}
	}

	// What was spent before our first call leaves a sliding window as it came.
	if m := &l.samples[0]; len(shapes) > 1 && l.stated && l.size-m.remaining > (1+lowEstimate)*l.books.log.upTo(m.answered) {
		shapes[1].weight /= 2
		shapes = append(shapes, shapes[1])
		shapes[len(shapes)-1].spread = 1
	}

	// GCRA middleware states its rate, and holds only its burst.
	if hasReset && l.exact() && l.stated && l.most < agreement*l.size && n.prior > smallBurstShare {
		rate, m := l.size/n.seconds, &l.samples[len(l.samples)-1]
		if size := max(l.most, 1, math.Ceil(m.remaining+rate*(m.reset-m.step))); size < l.size {
			shapes = append(shapes, server{kind: Continuous, size: size, length: size / rate, weight: bucketPrior * smallBurstShare * gamble * n.prior})
		}
	}
	return shapes
}

// adopt puts the bucket in force if the poll agrees on one. Among buckets it takes a
// slow one, since the readings correct the level upwards too.
func (l *Reported) adopt(now time.Time, sure bool) {
	const unlikely = 0.15 // weight, beside the likeliest
	p, was := &l.poll, l.isBucket
	s := p.best()
	switch share := p.share(func(s *server) bool { return s.kind == Continuous }); {
	case l.Managed && len(l.samples) > 0 && l.samples[len(l.samples)-1].hasReset:
		// A store has a ledger for each kind, so a fleet must agree. An empty bucket's reset
		// fits a window too, but a window's seldom fits a bucket.
		l.isBucket = share > unlikely
	case sure && (!was || !l.Managed):
		l.isBucket = share >= agreement
	default: // far from the limit, the likelier kind will do
		l.isBucket = share > majority
	}
	if l.isBucket {
		for i := range p.servers {
			if o := &p.servers[i]; o.kind == Continuous && o.rate() < s.rate() && o.weight > unlikely*p.best().weight || s.kind != Continuous {
				s = o
			}
		}
	}
	late := p.share(func(s *server) bool { return s.stampsLate })
	if agreed := late >= agreement || l.stampsLate && late > 1-agreement; agreed != l.stampsLate {
		l.stampsLate = agreed
		l.company.forget(l.company.size()) // our own later calls may have been taken for others'
	}
	if was && !l.isBucket && l.exact() && !l.witnessed(l.at(now)) {
		l.company.forget(0) // it was refill that never came
	}
	l.bucket.Resize(now, s.size, s.rate())
	if l.isBucket && !was && l.last.call > 0 {
		l.bucket.set(now, s.size-s.predict(&l.books.log, l.books.log.total, l.at(now), 0))
	}
}
