package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

const (
	// A wait that rests on one surprising reading is checked with a real call
	// after recheckSoon seconds, and any wait after recheckLate.
	recheckSoon = 2 * minute
	recheckLate = 3600.0

	baseMargin  = 0.02 // share of a bucket kept against jitter
	shiftMargin = 0.05 // at most this share is kept against a change of rules
)

// scoutTimes are the seconds after the first reading at which one kept-back call
// each is let go, to find out whether an unstated window is under a minute.
var scoutTimes = []float64{2, 11}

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
	unconfirmed := max(0, l.spentSince(l.last))
	wait := l.waitForTrust(at, c.Amount, unconfirmed)
	if l.kind == Continuous {
		wait = max(wait, l.waitForBucket(now, c, unconfirmed))
	} else {
		wait = max(wait, l.waitForWindow(now, c, unconfirmed))
	}
	if wait <= 0 {
		return 0
	}
	if l.Level(now) >= c.Amount+l.reserve*l.size { // only our own caution holds it back
		wait = min(wait, l.checkedAt+recheckSoon-at)
	}
	return duration(min(wait, l.recheckIn(at)))
}

// Soonest returns the least time in which calls that cost total can all be sent,
// the last of them costing last.
func (l *Limit) Soonest(now time.Time, total, last float64) time.Duration {
	at := l.clock(now)
	if last <= 0 || l.Stale(now) {
		return 0
	}
	kept := l.reserve * l.size
	total, last = total-last+min(last+kept, l.size), min(last+kept, l.size)
	short := total - l.Level(now)
	switch {
	case short <= 0:
		return 0
	case l.kind == Continuous:
		return duration(short / l.bucket.rate)
	}
	windows := math.Ceil(total/l.size) - 1
	wait := l.window.wait(l.size, at, l.size-min(total, l.size))
	if windows > 0 {
		wait = l.window.wait(l.size, at, l.size-min(last, l.size)) + math.Ceil(short/l.size-1)*l.length
	}
	return duration(wait)
}

// Stale reports whether what is known of the limit is due to be checked with a
// real call, whatever it says.
func (l *Limit) Stale(now time.Time) bool { return l.recheckIn(l.clock(now)) <= 0 }

func (l *Limit) recheckIn(at float64) float64 {
	after := recheckSoon
	if l.trusted {
		after = recheckLate
	}
	// A debt that we ran up ourselves needs no check.
	return max(l.readAt, l.checkedAt) + max(after, 2*min(l.length, minute)) - at
}

// waitForTrust holds a young limit near its refill rate, which wastes nothing,
// until readings confirm our costs and show whether we are alone.
func (l *Limit) waitForTrust(at, amount, unconfirmed float64) float64 {
	if unconfirmed == 0 || l.chargedLate {
		return 0
	}
	rate := l.size / min(l.length, minute)
	if company := l.crowd.company(); company > 1 {
		return (unconfirmed+amount)*(1+company)/(2*rate) - (at - l.born)
	}
	if l.unit == headers.OutputTokens {
		return 0 // holds start high, which is caution enough
	}
	return (unconfirmed+amount-l.size/100-3*l.last.spent)/rate - (at - l.born)
}

func (l *Limit) waitForBucket(now time.Time, c Cost, unconfirmed float64) float64 {
	b, at, span := l.bucket, l.clock(now), l.span()
	unseen := l.crowd.unseen(unconfirmed, at-l.last.at, b.rate)
	margin := baseMargin*span + min(0.7*unconfirmed, shiftMargin*span) + l.doubt(c, unconfirmed)
	if c.Error > 0 && c.Held == 0 {
		margin += c.Amount * (0.05 + min(c.Error, 0.2)/2) // the worst error so far is not the worst there is
	}
	if l.crowd.insists(at) {
		unseen = 0
	}
	unseen += l.ungenerated(at)
	kept := l.reserve*l.size + unseen
	need := c.Amount + margin + kept
	if c.Amount > l.size {
		need = l.size - l.rounding + unseen
	} else if need > l.size {
		need = max(l.size-l.rounding, c.Amount+baseMargin*span+unseen)
	}
	eased := l.crowd.wait(at, (b.Level(now)-kept)/(span*(1-l.reserve)), b.rate)
	return max(b.Wait(now, need).Seconds(), eased)
}

func (l *Limit) waitForWindow(now time.Time, c Cost, unconfirmed float64) float64 {
	at := l.clock(now)
	l.crowd.owed = 0 // easing off is for buckets
	if l.chargedLate {
		// The server admits against finished calls only. The bucket keeps our own
		// pace to the limit, and the margin covers calls that finish on the way.
		margin := min(l.held, baseMargin*l.size+2*l.typical) + l.caution + l.reserve*l.size
		paced := l.bucket.Wait(now, min(c.Amount, l.size)).Seconds()
		return max(paced, l.window.wait(l.size, at, max(0, l.size-c.Amount-margin)))
	}

	// Here a margin is lost in every window, so it covers only what is in doubt.
	margin := l.reserve*l.size + l.doubt(c, unconfirmed) + math.Floor(l.crowd.unseen(unconfirmed, 0, 0))
	wait := l.window.wait(l.size, at, max(0, l.size-c.Amount-margin))
	if wait > 0 {
		l.blockedAt = at + wait
	} else if at < l.blockedAt+l.length {
		// Returned quota is not taken all at once, so that a wrong guess costs few refusals.
		wait = l.checkedAt + min(0.05, l.length/20*c.Amount/l.size) - at
	}
	if l.window.stated == 0 && !l.window.boundary.known {
		for i, after := range scoutTimes {
			kept := float64(len(scoutTimes)-i) * c.Amount
			if left := l.born + after - at; left > 0 && 4*kept < l.size && l.Level(now) < c.Amount+margin+kept {
				wait = max(wait, left)
			}
		}
	}
	return wait
}

// ungenerated returns the part of the held output that the level does not allow
// for. A reading shows only what has been generated, and in a steady flow the rest
// is paid for by the refill while it is generated.
func (l *Limit) ungenerated(at float64) float64 {
	if l.chargedLate {
		return 0
	}
	crowd := 1 + l.crowd.company()
	generated := l.last.held * min(1, 1.5*(at-l.last.at)/max(l.latency, 1e-3))
	flowing := l.held*crowd - (l.heldEver - l.last.heldEver) // later holds are in the level
	return max(0, generated-(l.heldEver-l.last.heldEver), flowing-l.bucket.rate*l.latency)
}

// doubt is the margin against low estimates, whose errors partly cancel.
func (l *Limit) doubt(c Cost, unconfirmed float64) float64 {
	if l.unit == headers.Requests {
		return l.caution
	}
	if l.unit == headers.OutputTokens {
		unconfirmed = l.held
	}
	spread := c.Error * math.Sqrt(c.Amount*c.Amount+l.typical*unconfirmed)
	return l.caution + min(spread, max(c.Error*c.Amount, l.size/5))
}

// span is the size that margins are shares of: at most a minute's refill, so that
// a daily limit does not keep back an hour's worth.
func (l *Limit) span() float64 { return l.size * min(1, minute/l.length) }
