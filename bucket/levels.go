package bucket

import "math"

// squeeze watches for a process that holds a bucket low and steady, as one does that believes
// itself alone. Giving way to it would keep us too small ever to be noticed.
type squeeze struct {
	since float64 // when the level last moved
	on    bool
}

// note takes in a level and the one before, as shares of the bucket.
func (s *squeeze) note(at, level, before float64, refused bool) {
	const low, yielded = curveKnee / 4, curveKnee * 3 / 4
	if refused || level < baseMargin || level > low || math.Abs(level-before) > baseMargin {
		s.since = at
	}
	s.on = !refused && level < yielded && (s.on || at > s.since+minute)
}

// vacancy watches for room that others leave in a sliding window. Room also opens when a burst
// leaves it, which those who sent it need back. But then there was room a window before too.
type vacancy struct {
	roomAt float64 // when a reading last showed room
	until  float64 // when the trough will show it too
}

func (v *vacancy) note(at, share, length float64) {
	const clearlyLonger = 1.5 // windows
	if share <= roomy {
		return
	}
	if at > v.roomAt+clearlyLonger*length {
		v.until = at + length
	}
	v.roomAt = at
}

// trough is the least that readings have left in this period and the last.
type trough struct{ since, least, before float64 }

func (t *trough) note(at, remaining, period float64, first bool) {
	if first {
		*t = trough{at, remaining, remaining}
	} else if at > t.since+period {
		*t = trough{at, remaining, t.least}
	}
	t.least = min(t.least, remaining)
}

func (t *trough) level() float64 { return min(t.least, t.before) }
