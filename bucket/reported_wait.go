package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

const (
	// A wait that rests on fewer than enoughAgreed readings is checked with a real
	// call after recheckSoon, and any wait after recheckLate.
	enoughAgreed = 3
	recheckSoon  = 2 * minute
	recheckLate  = 25 * minute
	recheckGuess = 5.0 // seconds, for a long wait on output that the server may not count at all

	baseMargin  = 0.02 // share of a bucket kept against jitter
	shiftMargin = 0.06 // at most this share is kept against a change of the charging rule
	shiftFactor = 1.5  // by which such a change may raise what is unconfirmed

	marginRate = 0.02 // share of the refill that goes into those margins until they are full

	estimateBias = 0.04 // by this share the estimates of many calls may all be low
	freeBias     = 0.2  // and this share is allowed for where that costs nothing

	// While a window's shape is in doubt, this share of it, and at most mostLookouts
	// calls, are kept back to look with. A look is much cheaper than a refusal.
	lookoutShare = 0.08
	mostLookouts = 4
	lookPrice    = 0.3 // of a refusal's
	// A backlog takes returned quota over this share of the window, or these seconds.
	releaseShare   = 1.0 / 20
	longestRelease = 1.5
	// A window that is stated, or has a reset, is less often wrong than a hidden one.
	shownPrice = 3.0
)

// Wait implements [Limiter].
//
// A call is sent when the level covers it and a margin. A bucket's margin is paid
// once: above it, calls leave at the full rate of refill. A call larger than the
// limit goes when the limit is full.
func (l *Reported) Wait(now time.Time, c *Cost) Delay {
	if c.Amount <= 0 || l.ample(c) {
		return Delay{}
	}
	b, at := &l.books, l.at(now)
	unconfirmed := max(0, b.spentSince(&l.last.point))
	wait := max(0, l.waitForFleet(at, c.Amount, unconfirmed), l.waitForTrust(at, c.Amount, unconfirmed))
	if l.isBucket {
		wait = max(wait, l.waitForBucket(now, at, c, unconfirmed))
	} else {
		wait = max(wait, l.waitForWindow(at, c, unconfirmed))
	}
	if rate, _ := l.ourShare(now, at, c); rate > 0 {
		const lookAgain = 2.0 // seconds; the level may rise meanwhile, and our share with it
		wait = max(wait, min(l.pacer.wait(at, rate), lookAgain))
	}
	if wait <= 0 && c.SureAhead == 0 {
		return Delay{}
	}

	recheck := max(l.last.arrived, b.at) + recheckSoon - at
	if c.Unproven && wait > minute {
		recheck = min(recheck, b.at+max(recheckGuess, min(b.latency, b.at-l.last.at))-at)
	} else if l.last.agreed >= enoughAgreed && (l.last.reset < never || l.window > 0) && l.level(now) < c.Amount+l.Reserve*l.size { // more than our own caution holds it back
		recheck += recheckLate - recheckSoon
	}
	d := Delay{For: duration(min(wait, recheck)), Reason: l.name}
	if recheck > 0 {
		d.AtLeast = duration(l.certainWait(now, at, c))
	}
	return d
}

// ample reports whether a bucket is so nearly full that no margin could hold a call back.
func (l *Reported) ample(c *Cost) bool {
	const nearlyFull = 0.9
	return l.isBucket && l.Far() && l.bucket.level-l.books.flying-c.Amount-c.SureAhead > (nearlyFull+l.Reserve)*l.bucket.size
}

// certainWait returns the seconds that the boldest reading of the facts leaves.
func (l *Reported) certainWait(now time.Time, at float64, c *Cost) float64 {
	if c.Sure <= 0 || !l.stated || l.last.call == 0 || l.last.reset == never && l.window == 0 {
		return 0
	}
	need := min(c.Sure+l.Reserve*l.size, l.size) + c.SureAhead
	level := l.last.remaining + l.last.rounding + l.last.reserved + l.books.reserved // our estimates of tokens may be too high
	if l.exact() {
		level = max(0, level-l.books.log.since(l.last.at+reorderSpan)) // any beyond the limit are being refused
	}
	if need <= level {
		return 0
	}
	soonest := never
	for i := range l.poll.servers {
		s := &l.poll.servers[i]
		free := l.last.at + (need-level)/s.rate()
		if s.kind != Continuous {
			free = l.last.reset
			if free == never {
				free = l.last.at
			}
			if l.window > 0 || l.last.agreed >= maxSamples {
				free += max(0, math.Ceil((need-level)/s.size)-2) * s.length
			}
		}
		soonest = min(soonest, free)
	}
	if l.isBucket && l.exact() && len(l.poll.servers) == 1 {
		return min(soonest-at+1/l.bucket.rate, l.bucket.secondsUntil(now, need))
	}
	return soonest - at
}

// waitForFleet keeps us to our part of a young limit, while others may have started with us.
func (l *Reported) waitForFleet(at, amount, unconfirmed float64) float64 {
	const (
		fleetsShare = 0.3 // of a minute's refill, which a fleet may take before it eases off
		fleetsPace  = 2.0 // times the refill meanwhile
	)
	age, others := at-l.born, l.others()
	if unconfirmed == 0 { // only a call brings news, but the calls of a whole fleet add up
		if others = min(others, l.company.suspected); !l.company.sighted || age > minute {
			return 0
		}
	}
	if others <= 1 || l.last.call == 0 {
		return 0
	}
	// Far from the limit, our part of what lies above the knee may go at once.
	credit := l.credit(min(l.last.remaining, l.lowest.level()) - curveKnee*l.size)
	waitFor := func(ahead float64) float64 { return (ahead-credit+amount)*(1+others)/(fleetsPace*l.youngRate()) - age }
	if !l.isBucket {
		return waitFor(unconfirmed)
	}
	// In its first minute, a fleet that started together has yet to ease off.
	spent := l.books.log.total + l.books.settled
	return max(waitFor(unconfirmed), min(waitFor(spent-fleetsShare*l.size/(1+others)), minute-age))
}

// youngRate is the refill of a limit whose length may still be unknown.
func (l *Reported) youngRate() float64 { return max(l.bucket.rate, l.size/minute) }

// waitForTrust holds a young limit near its rate, which wastes nothing, until readings confirm our costs.
func (l *Reported) waitForTrust(at, amount, unconfirmed float64) float64 {
	const (
		firstTrust  = 1.0 / 8 // of the limit
		trustGrowth = 3.0     // for each unit that readings have confirmed
	)
	if l.unit == headers.OutputTokens || unconfirmed == 0 || l.last.call == 0 {
		return 0 // holds start high, which is caution enough
	}
	trusted := firstTrust*l.size + trustGrowth*(l.books.log.total-unconfirmed)
	if !l.exact() || l.isBucket { // the server may charge twice our estimate, or a twin have started with us
		trusted = min(trusted, l.last.remaining/2)
	}
	if !l.Managed && l.isBucket {
		trusted /= 1 + l.company.apparent()
	}
	return (unconfirmed+amount-trusted)/l.youngRate() - (at - l.born)
}

func (l *Reported) waitForBucket(now time.Time, at float64, c *Cost, unconfirmed float64) float64 {
	const (
		leastError = 0.1 // of an estimate: the worst error so far is not the worst there is
		mostError  = 0.2
	)
	b, span := l.bucket, l.span()
	margin := baseMargin*span + min(shiftFactor*unconfirmed+min(c.Amount-c.Held, baseMargin*span), shiftMargin*span)
	if !l.company.met() { // it is saved up bit by bit, so that a short job does not pay for it
		saved := marginRate*b.rate*(at-max(l.born, 0)) + estimateBias*min(l.errorInFlight(c), 1)*unconfirmed
		if l.unit == headers.Tokens && c.Held == 0 { // output that seems free may be charged when calls end
			saved += estimateBias * l.books.flying
		}
		margin = min(margin, saved)
	}
	margin += l.doubt(c, unconfirmed)
	if c.Error > 0 && c.Held == 0 {
		margin += c.Amount * (leastError + min(c.Error, mostError)/2)
	}
	jitter := b.rate * l.poll.slack(l.poll.best(), at)
	margin = max(margin, jitter)
	unseen := l.unseen(at, c, unconfirmed)

	// A full bucket wastes its refill, so a large call does without most of the margin.
	need := c.Amount + margin + l.Reserve*b.size + unseen
	if need > b.size {
		need = max(b.size-l.last.rounding, min(c.Amount*(1+c.Error), b.size)+max(baseMargin*span/2, jitter)+unseen)
	}
	if l.others() < 1 {
		need = min(need, b.size+max(baseMargin*span, jitter))
	}
	return b.secondsUntil(now, need)
}

// unseen returns what has left the server's bucket that our level does not show.
func (l *Reported) unseen(at float64, c *Cost, unconfirmed float64) float64 {
	unseen := l.ungenerated(at, c)
	if !l.Managed {
		unseen += l.company.unseen(unconfirmed, at-l.last.at, min(l.last.remaining, curveKnee*l.size), l.bucket.rate)
	}
	return unseen
}

// ungenerated returns the part of the held output that the level does not allow
// for. A reading shows only what has been generated, and in a steady flow the rest
// is paid for by the refill while it is generated.
func (l *Reported) ungenerated(at float64, next *Cost) float64 {
	const (
		youngCalls = 100 // until so many have ended, the first holds may be wild guesses
		wildHold   = 1.5 // times the present one
	)
	b := &l.books
	if b.heldEver == 0 {
		return 0
	}
	charged := b.heldEver - l.last.heldEver // since the reading, and so in the level
	generated := l.last.held*min(1, (at-l.last.at)/max(b.latency, tick)) - b.endedSince(&l.last.point)
	held := b.held
	if next.Held > 0 && b.ended < youngCalls {
		held = min(held, wildHold*next.Held*float64(b.inFlight))
	}
	// Calls sent in a burst end in one, so only those spread over time are a flow.
	flowing := min(b.latency, 2*(at-b.sentSum/float64(max(b.inFlight, 1))))
	beyondFlow := held*(1+l.others()) - l.bucket.rate*flowing
	return max(0, max(generated, beyondFlow)-charged)
}

// doubt is the margin against low estimates, whose errors partly cancel.
func (l *Reported) doubt(c *Cost, unconfirmed float64) float64 {
	const mostDoubt = 0.2 // of the limit
	if c.Error == 0 {
		return 0
	}
	if l.unit == headers.OutputTokens {
		unconfirmed = l.books.held
	}
	most := mostDoubt * l.size
	if l.last.atEnd {
		most /= 2
	}
	spread := math.Hypot(c.Error*c.Amount, l.errorInFlight(c)*math.Sqrt(l.books.typical*unconfirmed))
	return min(spread, max(c.Error*c.Amount, most))
}

// errorInFlight returns by what share the estimates of the calls before c may be low. Their
// input may have been priced when less was known.
func (l *Reported) errorInFlight(c *Cost) float64 {
	if l.unit == headers.OutputTokens {
		return c.Error
	}
	return max(c.Error, l.books.doubted/max(l.books.flying, 1))
}

// waitForWindow lets the poll decide. Here a margin is lost in every window, so it
// covers only what is in doubt.
func (l *Reported) waitForWindow(at float64, c *Cost, unconfirmed float64) float64 {
	s := l.poll.best()
	need := c.Amount*max(1, s.anchor.scale) + l.Reserve*l.size + l.doubt(c, unconfirmed)
	if l.company.certainty > 0 && !l.Managed && s.kind != SlidingWindow { // there, what others spend replaces what they had
		var blind float64
		if s.kind == FixedWindow {
			blind = at - max(l.last.at, s.start(at))
		}
		need += math.Floor(l.company.unseen(unconfirmed+c.Amount/2, blind, 0, s.rate()))
	}
	if c.Error > 0 { // this comes back with the readings, so it is free if they come early in the window
		need += max(estimateBias, freeBias*(1-2*l.books.latency/s.length)) * unconfirmed
	}
	var room [2 * maxServers]ballot
	ballots := l.ballots(room[:0], at, need, shownPrice)
	likeliest := ballots[0].free
	goAt, safeAt := decide(ballots)
	if l.exact() && l.books.call == l.last.call && l.last.remaining < 1 && l.company.certainty == 0 { // the server has said when there is room
		goAt = min(goAt, max(likeliest, l.last.reset))
	}
	if lookouts := min(math.Floor(lookoutShare*l.size/c.Amount), mostLookouts); safeAt <= at && lookouts > 0 && c.Behind >= int(lookouts) {
		goAt = min(l.nextLook(at, need, lookouts*c.Amount), l.lastLook(at, need, c.Amount))
	}
	if l.poll.provenAt > 0 && c.Behind > 0 { // returned quota is not taken all at once, in case the model is wrong
		goAt = max(goAt, l.books.at+min(releaseShare*s.length, longestRelease)*c.Amount/l.size)
	}
	return max(goAt, l.poll.notBefore()) - at
}

// ballots adds each server's vote on a call that needs so much room.
func (l *Reported) ballots(ballots []ballot, at, need, price float64) []ballot {
	p, g := &l.poll, &l.books.log
	sent := min(max(l.books.at, l.last.at), at)
	for i := range p.servers {
		s := &p.servers[i]
		slack, most := p.slack(s, at), max(0, s.size-need)
		free := s.freeAt(sent, most, func(t float64) float64 {
			if s.kind == Continuous {
				return s.predict(g, g.total, t-slack, 0)
			}
			return s.predict(g, g.total, t, slack)
		})
		if s.kind == SlidingWindow && s.anchor.other > 0 && l.last.reset < free && l.books.call == l.last.call {
			free = min(free, max(l.last.reset+2*l.samples[len(l.samples)-1].step+slack, sent)) // the oldest call of theirs leaves then
		}
		ballots = append(ballots, p.ballot(s, free, max(l.books.typical, 1), price*(1+l.others()*l.company.certainty)))
	}
	return ballots
}

// lastLook spreads the calls that are kept for looking over the time until the likeliest
// server's quota returns, since any that are left then are lost.
func (l *Reported) lastLook(at, need, perCall float64) float64 {
	s, g, sent := l.poll.best(), &l.books.log, l.books.at
	used := s.predict(g, g.total, at, 0)
	if s.kind == Continuous || used < perCall {
		return never
	}
	returns := s.freeAt(at, used-perCall, func(t float64) float64 { return s.predict(g, g.total, t, 0) })
	return sent + (returns-sent)/(2+max(0, math.Floor((s.size-used-need)/perCall)))
}

// nextLook returns when a call may dip into the room that is kept for looking. That is
// at once if the servers agree on when more will return.
func (l *Reported) nextLook(at, need, kept float64) float64 {
	if len(l.poll.servers) == 1 || l.company.certainty > 0 {
		return at
	}
	var room [2 * maxServers]ballot
	ballots := l.ballots(room[:0], at, need+kept, lookPrice)
	goAt, safeAt := decide(ballots)
	if safeAt <= at {
		return at
	}
	// Those that saw room when the last call left have been asked, and its reading will tell.
	var open, asked float64
	for i := range ballots {
		switch b := &ballots[i]; {
		case b.free <= l.books.at && l.books.unread > 0:
			asked, b.free = asked+b.weight, safeAt
		case b.free < safeAt-max(1, (safeAt-at)/20):
			open += b.weight
		}
	}
	if open+asked < 2*ignored || asked > majority {
		return at
	}
	if asked > 0 {
		goAt, _ = decide(ballots)
	}
	return goAt
}
