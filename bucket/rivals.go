package bucket

import (
	"math"
	"time"
)

// rivals is company under a window. A window has no level to share by, and others
// are seen only while it has quota, so they are remembered from one to the next.
type rivals struct {
	ratio float64 // their spending per unit of ours
	at    float64
}

// hasRivals allows for low estimates, which look like a small rival.
func (l *Limit) hasRivals() bool {
	return l.rivals.ratio > 0.5 || l.window.exact && l.rivals.ratio > 0.01
}

// noteRivals takes in a count that may be off by tolerance. Rivals need two signs:
// a count that our calls cannot make up, and one that rises faster than they do.
func (l *Limit) noteRivals(seen *anchor, tolerance float64) {
	w, r := &l.window, &l.rivals
	reach := w.span(l.length)
	switch {
	case w.boundary.known && l.kind != FixedWindow:
		reach *= 2 // a sliding counter remembers that long
	case w.stated == 0 && !w.boundary.known:
		reach = max(reach, w.span(minute))
	}
	ours := w.takenBy(seen.at+historyGrain) - w.takenBy(seen.at-reach)
	excess := max(0, seen.used-tolerance-w.most(ours)) / max(ours, l.account.typical, 1)

	r.ratio *= math.Exp(-(seen.at - r.at) / (5 * l.length))
	r.at = seen.at
	if excess > r.ratio {
		r.ratio = max(r.ratio, min(excess, 2*l.crowd.ratio))
	} else if seen.used > 0.9*l.size || seen.used > l.size/2 && excess == 0 {
		r.ratio += (excess - r.ratio) / 8
	}
}

// waitForRivals spreads what is left of a window over time, so that processes do
// not race for it, and few calls are on their way when it runs out.
func (l *Limit) waitForRivals(now time.Time, at float64, c Cost, unconfirmed float64) float64 {
	rivals := l.rivals.ratio
	if !l.hasRivals() || l.crowd.managed {
		return 0
	}
	// The root of the fleet's size lets unequal shares converge.
	ease := math.Sqrt(1 + rivals)
	left := l.Level(now) - l.reserve*l.size - rivals*(unconfirmed+l.account.typical*min(1, 0.4+rivals/20))
	gapOver := func(horizon float64) float64 { return horizon * ease * c.Amount / max(left, 1e-9) }
	if l.kind == FixedWindow {
		horizon := l.length - math.Mod(math.Mod(at-l.window.latest.end, l.length)+l.length, l.length)
		return min(l.account.sentAt+gapOver(horizon)-at, horizon)
	}
	even := c.Amount / l.Rate()
	return l.account.sentAt + clamp(gapOver(l.length/5), even*ease/1.3, 2*(1+rivals)*even) - at
}
