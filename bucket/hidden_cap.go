package bucket

import "math"

// capSearch is the state of the search for a cap on calls in flight.
type capSearch struct {
	sames    int     // episodes in a row at one number in flight
	fallback finding // the rate to return to if the cap proves wrong
	penalty  float64 // seconds without a search after the next wrong cap
	notUntil float64
}

// findCap explains refusals that come at one number of calls in flight. A rate
// limit often looks so twice, so a cap is soon tested again before it is believed.
func (h *Hidden) findCap(now float64) bool {
	const secondLook = 15.0 // seconds
	was, c := &h.before, &h.cap
	limit, hold := float64(h.inFlight), secondLook
	same := math.Abs(limit-float64(was.inFlight)) <= was.blur()
	unproven := was.found.hold < longestHold
	switch {
	case limit == 0 || h.dry > 1 || now < c.notUntil:
		return false
	case was.found.kind != Concurrency:
		if c.sames++; !same {
			c.sames = 0
		}
		// Once a rate has been measured, it takes more to overturn it.
		if was.found.kind != Continuous || !same || (h.rate.pooledFor > 0 || h.rate.shown > 0) && (c.sames < 2 || h.dry > 0) {
			return false
		}
		if limit == 1 && h.rate.settled && (c.sames < 4 || h.at >= was.found.since+was.found.hold) {
			return false // any slow pace has one call in flight
		}
		if h.dry == 0 {
			h.measureRate()
		}
		// Free slots are refilled in a rush, which a cap allows and a rate does not.
		c.fallback, h.ramp = h.found, max(4*h.opener.pace, openingRate)
	case same:
		hold = longestHold
	case limit < was.found.start || unproven && h.raised:
		c.sames, c.notUntil, c.penalty = 0, now+c.penalty, min(4*c.penalty+30, 10*minute)
		h.found, h.raised = c.fallback, false
		return h.dry == 0
	}
	h.raised = was.found.kind == Concurrency && !same
	h.found = finding{kind: Concurrency, start: limit, top: limit, hold: hold, step: 1 / limit, doubling: 3}
	return true
}

// blur returns by how much two counts of one cap may differ: ours includes calls
// that the server has ended, or has yet to see.
func (b *belief) blur() float64 {
	switch n, tested := float64(b.inFlight), b.found.kind == Concurrency; {
	case tested && n >= 20:
		return n / 10 // a rush has more of them on their way
	case !tested && n >= 10:
		return max(n/20, 1)
	default:
		return n / 20
	}
}
