package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

const (
	// A wait that rests on fewer than enoughAgreed readings is checked with a real
	// call after recheckSoon seconds, and any wait after recheckLate.
	enoughAgreed = 3
	recheckSoon  = 2 * minute
	recheckLate  = 60 * minute

	baseMargin  = 0.02 // share of a bucket kept against jitter
	shiftMargin = 0.06 // at most this share is kept against a change of rules

	estimateBias = 0.04 // by this share the estimates of many calls may all be low
)

// Wait returns how long a call should wait. It is zero when the call may go. A
// reading or a settlement changes the answer.
//
// A call is sent when the level covers it and a margin. The margin is paid once,
// not per minute: above it, calls leave at the full rate of refill. A call larger
// than the limit goes when the limit is full.
func (l *Limit) Wait(now time.Time, c Cost) time.Duration {
	if c.Amount <= 0 {
		return 0
	}
	at := l.clock(now)
	unconfirmed := max(0, l.account.spentSince(&l.last.point))
	wait := l.waitForTrust(at, c.Amount, unconfirmed)
	if l.kind != Continuous || l.brief() {
		l.crowd.owed = 0 // easing off is for buckets
	}
	switch {
	case l.brief():
		wait = max(wait, l.waitForOwnCalls(at, c.Amount))
	case l.kind == Continuous:
		wait = max(wait, l.waitForBucket(now, at, c, unconfirmed))
	case l.chargedLate:
		wait = max(wait, l.waitForFinished(now, at, c))
	default:
		wait = max(wait, l.waitForWindow(now, at, c, unconfirmed))
	}
	if wait <= 0 {
		return 0
	}
	if l.Level(now) >= c.Amount+l.reserve*l.size { // only our own caution holds it back
		wait = min(wait, l.account.sentAt+recheckSoon-at)
	}
	return duration(min(wait, l.recheckIn(at)))
}

// Soonest returns the least time in which calls that cost total can all be sent,
// the last of them costing last.
func (l *Limit) Soonest(now time.Time, total, last float64) time.Duration {
	if last <= 0 || l.Stale(now) {
		return 0
	}
	need := min(last+l.reserve*l.size, l.size)
	total += need - last
	short, at := total-l.Level(now), l.clock(now)
	if short <= 0 {
		return 0
	}
	var wait float64
	switch {
	case l.kind == Continuous:
		wait = short / l.bucket.rate
	case total <= l.size:
		wait = l.window.soonest(l.size, at, l.size-total)
	default:
		wait = l.window.soonest(l.size, at, l.size-need) + math.Ceil(short/l.size-1)*l.length
	}
	return duration(min(wait, math.Ceil(short/l.size)*l.shortestWindow(at)))
}

// shortestWindow returns the least time in which the whole limit may return, while
// its length is a cautious guess. One call's count and reset fit a window as well as
// a bucket that refills by one call in that time.
func (l *Limit) shortestWindow(at float64) float64 {
	switch w := &l.window; {
	case w.stated > 0 || w.boundary.crossed && l.kind != Continuous:
		return math.Inf(1)
	case l.kind == Continuous && l.refill.step >= 1:
		return l.refill.longest
	case w.boundary.known && l.kind != Continuous:
		return max(w.boundary.length, w.boundary.likely-at)
	case w.exact && l.kind != Continuous:
		shortest, _ := w.slice.untested(at)
		return shortest
	}
	return math.Inf(1)
}

// Stale reports whether what is known of the limit is due to be checked with a
// real call, whatever it says.
func (l *Limit) Stale(now time.Time) bool { return l.recheckIn(l.clock(now)) <= 0 }

func (l *Limit) recheckIn(at float64) float64 {
	after := recheckSoon
	if l.last.agreed >= enoughAgreed {
		after = recheckLate
	}
	return max(l.last.arrived, l.account.sentAt) + after - at
}

// waitForTrust holds a young limit near its refill rate, which wastes nothing,
// until readings confirm our costs and show whether we are alone.
func (l *Limit) waitForTrust(at, amount, unconfirmed float64) float64 {
	rate, age := l.size/min(l.length, minute), at-l.born
	switch company := l.crowd.company(); {
	case unconfirmed == 0 || l.chargedLate:
		return 0
	case company > 1:
		ahead := unconfirmed
		if l.kind == Continuous && age < minute { // a fleet that started together has yet to ease off
			ahead = max(ahead, l.account.spent-0.3*l.span()/(1+company))
		}
		return (ahead+amount)*(1+company)/(2*rate) - age
	case l.unit == headers.OutputTokens:
		return 0 // holds start high, which is caution enough
	}
	trusted := l.size/100 + 3*l.last.spent
	if l.kind == Continuous && l.unit != headers.Requests {
		trusted = min(trusted, l.last.remaining/2) // the server may charge twice our estimate
	}
	return (unconfirmed+amount-trusted)/rate - age
}

func (l *Limit) waitForBucket(now time.Time, at float64, c Cost, unconfirmed float64) float64 {
	b, span := l.bucket, l.span()
	margin := baseMargin*span + min(1.5*unconfirmed+min(c.Amount-c.Held, baseMargin*span), shiftMargin*span) + l.doubt(c, unconfirmed)
	if c.Error > 0 && c.Held == 0 {
		margin += c.Amount * (0.1 + min(c.Error, 0.2)/2) // the worst error so far is not the worst there is
	}
	unseen := l.ungenerated(at, c)
	if !l.crowd.insists(at) {
		unseen += l.crowd.unseen(unconfirmed, at-l.last.at, b.rate)
	}
	kept := l.reserve*l.size + unseen

	// A full bucket wastes its refill, so a large call does without most of the margin.
	need := c.Amount + margin + kept
	if need > l.size {
		need = max(l.size-l.last.rounding, min(c.Amount*(1+c.Error), l.size)+baseMargin*span/2+unseen)
	}
	if l.crowd.company() < 1 {
		need = min(need, l.size+baseMargin*span)
	}
	eased := l.crowd.wait(at, (b.Level(now)-kept)/(span*(1-l.reserve)), span, b.rate)
	wait := max(b.shortBy(need), eased)
	if l.streamed > 0 && !c.Taken {
		wait = max(wait, l.last.at+(l.streamed+c.Amount+baseMargin*span+l.last.rounding-l.last.remaining)/b.rate-at)
	}
	return wait
}

// brief reports whether the window is too short for its resets to show its shape.
func (l *Limit) brief() bool {
	return l.unit == headers.Requests && (max(l.length, l.window.stated) <= l.refill.step || l.window.slice.length == 1)
}

// waitForOwnCalls keeps to the limit as a sliding window, which is safe for every
// shape. Readings are of no help, since the window is over when they arrive.
func (l *Limit) waitForOwnCalls(at, amount float64) float64 {
	w, allowed := &l.window, max(1, math.Floor(l.size*(1-l.reserve)))
	excess := w.history.total + amount - allowed
	if w.boundary.lateness > 0.1 { // bursts are being refused, as by a sliding counter
		return l.account.sentAt + amount*w.span(l.length)/allowed - at
	}
	if excess <= w.history.dropped {
		return 0
	}
	oldest, _ := w.history.reached(excess)
	return oldest + w.span(l.length) - historyGrain - at
}

// waitForFinished is for a server that admits against finished calls only. The
// bucket keeps our own pace to the limit, and the margin covers calls that finish
// while this one is on its way.
func (l *Limit) waitForFinished(now time.Time, at float64, c Cost) float64 {
	margin := min(l.account.held, baseMargin*l.size+2*l.account.typical) + l.caution + l.reserve*l.size
	paced := l.bucket.Wait(now, min(c.Amount, l.size)).Seconds()
	return max(paced, l.waitForRoom(at, c, c.Amount+margin))
}

func (l *Limit) waitForWindow(now time.Time, at float64, c Cost, unconfirmed float64) float64 {
	// Here a margin is lost in every window, so it covers only what is in doubt.
	need := c.Amount + l.reserve*l.size + l.doubt(c, unconfirmed) + math.Floor(l.crowd.company()*unconfirmed)
	if c.Error > 0 {
		need += estimateBias * unconfirmed // it comes back with the readings
	}
	if l.hasRivals() && l.kind != FixedWindow {
		// Others send as often as we do. Without room for that, a call only replaces one of ours.
		need = max(need, min(need+l.crowd.company()*c.Amount, l.last.remaining+c.Amount))
	}
	wait := max(l.waitForRoom(at, c, need), l.waitForRivals(now, at, c.Amount, unconfirmed))
	if !l.window.exact || l.window.stated > 0 || l.window.boundary.known {
		return wait
	}
	// A window that is filled in one burst never shows that it is under a minute, so
	// a call is kept back to look after each length that it may have.
	shortest, n := l.window.slice.untested(at)
	if kept := float64(n) * c.Amount; n > 0 && 4*c.Amount < l.size && l.Level(now) < need+kept {
		wait = max(wait, l.account.sentAt+shortest+1-at)
	}
	return wait
}

// waitForRoom returns the seconds until a window has need left.
func (l *Limit) waitForRoom(at float64, c Cost, need float64) float64 {
	wait := l.window.wait(l.size, at, max(0, l.size-need))
	if b := &l.window.boundary; l.kind == SlidingWindow && l.window.exact && b.known && !b.crossed && need < 2 && l.account.sentAt < b.end() {
		wait = min(wait, b.end()-at) // the length is only a guess, so one call goes at the reset
	}
	if wait > 0 {
		l.blockedAt = at + wait
	} else if at < l.blockedAt+l.length {
		// Returned quota is not taken all at once, so that a wrong guess costs few refusals.
		wait = l.account.sentAt + min(0.05, l.length/20*c.Amount/l.size) - at
	}
	return wait
}

// ungenerated returns the part of the held output that the level does not allow
// for. A reading shows only what has been generated, and in a steady flow the rest
// is paid for by the refill while it is generated.
func (l *Limit) ungenerated(at float64, next Cost) float64 {
	a := &l.account
	if a.heldEver == 0 || l.chargedLate {
		return 0
	}
	charged := a.heldEver - l.last.heldEver // since the reading, and so in the level
	generated := l.last.held*min(1, (at-l.last.at)/max(a.latency, 1e-3)) - a.endedSince(&l.last.point)
	held := a.held
	if next.Held > 0 && a.ended < 100 {
		held = min(held, 1.5*next.Held*float64(a.holding)) // the first holds were wild guesses
	}
	// Calls sent in a burst end in one, so only those spread over time are a flow.
	flowing := min(a.latency, 2*(at-a.sentSum/float64(max(a.holding, 1))))
	beyondFlow := held*(1+l.crowd.company()) - l.bucket.rate*flowing
	return max(0, max(generated, beyondFlow)-charged)
}

// doubt is the margin against low estimates, whose errors partly cancel.
func (l *Limit) doubt(c Cost, unconfirmed float64) float64 {
	if c.Error == 0 {
		return l.caution
	}
	if l.unit == headers.OutputTokens {
		unconfirmed = l.account.held
	}
	most := l.size / 5
	if l.last.atEnd {
		most /= 2
	}
	spread := c.Error * math.Sqrt(c.Amount*c.Amount+l.account.typical*unconfirmed)
	return l.caution + min(spread, max(c.Error*c.Amount, most))
}
