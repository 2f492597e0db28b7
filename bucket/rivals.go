package bucket

import (
	"math"
	"time"
)

// rivals is company under a window. A window has no level to share by, and others
// are seen only while it has quota, so they are remembered from one to the next.
type rivals struct {
	ratio float64 // their spending per unit of ours, at its recent peak
	part  float64 // our share of the count
	at    float64
}

// hasRivals allows for low estimates, which look like a small rival.
func (l *Limit) hasRivals() bool {
	return l.rivals.ratio > 0.5 || l.window.exact && l.rivals.ratio > 0.01
}

// noteRivals takes in a count that may include up to tolerance of our other calls.
// It may be left from an earlier run, so rivals need a second sign: a refusal, or a
// count that rises faster than our calls do.
func (l *Limit) noteRivals(seen *anchor, tolerance float64, refused bool) {
	w, r := &l.window, &l.rivals
	ours := w.takenIn(l.reach(seen), seen.at)
	excess := max(0, seen.used-tolerance-w.most(ours)) / max(ours, l.account.typical, 1)

	// Memory fades by time, not by readings, of which the greediest process has the most.
	windows := max(0, seen.at-r.at) / l.length
	r.ratio, r.at = r.ratio*math.Exp(-windows/5), seen.at
	switch {
	case excess > r.ratio && refused:
		r.ratio = clamp(excess, 0.05, max(2*l.crowd.ratio, 1))
	case excess > r.ratio:
		r.ratio = max(r.ratio, min(excess, 2*l.crowd.ratio))
	case seen.used > 0.9*l.size || excess == 0 && (seen.used > l.size/2 || l.kind != FixedWindow):
		r.ratio += (excess - r.ratio) * min(5*windows, 0.8)
	}

	if seen.used > 0 {
		full := seen.used / l.size
		weight := clamp(full*full*full, 0.25, 1) * min(3*windows, 1) // a full window says the most
		if seen.at < l.length && w.history.total < l.size {
			weight = 1
		}
		r.part += (clamp(w.takenIn(l.length, seen.at)/seen.used, 0, 1) - r.part) * weight
	}
}

// reach returns for how many seconds back a count may include our calls.
func (l *Limit) reach(seen *anchor) float64 {
	w := &l.window
	switch span := w.span(l.length); {
	case w.boundary.known && l.kind == FixedWindow:
		return span - max(0, seen.early-seen.at-reorderSpan)
	case w.boundary.known:
		return 2 * span // as a sliding counter does
	case w.stated == 0:
		return max(span, w.span(minute))
	default:
		return span
	}
}

// waitForRivals keeps processes from racing for what is left of a window.
func (l *Limit) waitForRivals(now time.Time, at, amount, unconfirmed float64) float64 {
	switch {
	case l.crowd.managed:
		return 0
	case l.hasRivals() && l.kind == FixedWindow:
		return l.waitToSpread(now, at, amount, unconfirmed)
	case l.hasRivals():
		return l.waitForOwnPart(at, amount)
	case l.crowd.suspected() && l.account.spent < l.size:
		return l.account.sentAt + amount/(crowdRush*l.Rate()) - at
	}
	return 0
}

// waitToSpread spends what is left of a fixed window over the time that is left, so
// that few calls are on their way when it runs out.
func (l *Limit) waitToSpread(now time.Time, at, amount, unconfirmed float64) float64 {
	rivals := l.rivals.ratio
	left := l.Level(now) - l.reserve*l.size - rivals*(unconfirmed+l.account.typical*min(1, 0.4+rivals/20))
	horizon := l.length - math.Mod(math.Mod(at-l.window.latest.end, l.length)+l.length, l.length)
	// The root of the fleet's size lets unequal shares converge.
	gap := horizon * math.Sqrt(1+rivals) * amount / max(left, 1e-9)
	return min(l.account.sentAt+gap-at, horizon)
}

// waitForOwnPart shares a sliding window, in which a burst would come round again
// every window. Each process sends evenly, at its part of the count, so the parts
// add up to the limit. All give up a little, and take back some of what is free.
func (l *Limit) waitForOwnPart(at, amount float64) float64 {
	const slack = 0.04 // of the limit, against calls that bunch
	part := max(l.rivals.part, 0.01)
	free := clamp(l.last.remaining/l.size-l.reserve, 0, slack)
	part = part*(1-l.reserve)*(1-slack) + free*math.Sqrt(part)/5
	return l.account.sentAt + min(amount/(part*l.Rate()), l.length) - at
}
