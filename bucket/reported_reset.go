package bucket

import "math"

const (
	// wrongReset is the chance of a reset that means something else than any that we know.
	wrongReset = 0.02
	// Few sliding windows name a whole window from now: one in so many.
	wholeWindowRarity = 2
	// Slow answers that left together may cost a bucket this many times its size.
	deepestDebt = 8
)

// resetSpan returns the earliest and the latest instant that the sample's reset means to s.
func (s *server) resetSpan(m *sample) (early, late float64) {
	if m.absolute { // it was read against a Date in whole seconds
		return m.answered + m.reset - m.step - 1 - min(reorderSpan, m.answered-m.sent), m.answered + m.reset + m.step
	}
	at, way := s.stampedAt(m), min(reorderSpan, m.answered-m.sent)
	if at == m.answered {
		at -= way
	}
	return at + m.reset - m.step, at + m.reset + m.step + way
}

// seeReset moves s's window to a sample. It returns how well the sample's reset fits s,
// and how narrowly s had predicted it: a guess that fits anything proves little.
func (s *server) seeReset(g *spendLog, m *sample, exact, first bool) (fit, sharpness float64) {
	at, seen := s.stampedAt(m), max(0, s.size-m.remaining)
	if s.opened {
		s.open(g, at, seen, first)
	}
	if !m.hasReset {
		return 1, 1
	}
	early, late := s.resetSpan(m)
	blur := max(late-early, reorderSpan)
	anywhere := blur / (blur + max(m.reset, 1))
	if s.oddReset {
		return 1, anywhere
	}
	var spread float64 // seconds over which s expected the reset; negative if it lies elsewhere
	switch s.kind {
	case Continuous:
		spread = s.expectRefill(m, seen, exact, first)
	case SlidingWindow:
		spread = s.expectExpiry(g, at, seen, early, late)
	default:
		spread = s.narrowEdge(at, early, late, first)
	}
	if spread < 0 {
		return wrongReset, anywhere
	}
	return 1, max(blur/(blur+spread), wrongReset*anywhere)
}

// expectRefill takes a reset as the time until a bucket is full, whoever draws on it.
func (s *server) expectRefill(m *sample, seen float64, exact, first bool) (spread float64) {
	const rounded = 1.001
	shortest, longest := m.reset-m.step, m.reset+m.step
	if m.absolute { // it counts from whenever the reading was taken
		shortest, longest = shortest-1-reorderSpan, longest+m.answered-m.sent
	}
	least, most := max(0, seen-m.rounding-1), seen+m.rounding+halfCall
	if exact && seen >= 1 {
		least, most = max(least, m.own), seen
	}
	switch least, most = least/s.rate()/rounded, most/s.rate()*rounded; {
	case least <= longest && most >= shortest && first:
		return most - least
	case least <= longest && most >= shortest:
		return 0 // the last reset has told what rounding hides
	case m.remaining <= m.rounding && (!exact || m.refused) && least <= longest && deepestDebt*most >= shortest:
		return max(most, shortest) // an empty bucket may hide a debt
	case m.step >= 1 && shortest <= 1/s.rate():
		return 2*m.step + 1/s.rate() // a few servers name the time until one more call fits
	}
	return -1
}

// expectExpiry takes a reset as when the oldest call leaves a sliding window, or the newest.
func (s *server) expectExpiry(g *spendLog, at, seen, early, late float64) (spread float64) {
	means := func(from, to float64) bool { return from+s.length <= late && to+s.length >= early }
	oldest, newest := min(g.next(at-s.length-reorderSpan), at), min(g.reached(g.upTo(at)), at)
	switch {
	case means(oldest, min(g.next(at-s.length+reorderSpan), at)+reorderSpan+g.blur(s.length)):
		return 0
	case means(newest, at):
		return wholeWindowRarity*max(late-early, reorderSpan) + at - newest
	case seen > s.count(g, g.upTo(at), at, 0) && means(at-s.length, oldest): // the oldest call is someone else's
		if s.end >= early && s.early <= late {
			return 0 // as the last reading said
		}
		s.early, s.end = early, late
		return s.length
	}
	return -1
}

// open moves a window that calls open to the one that holds at.
func (s *server) open(g *spendLog, at, seen float64, first bool) {
	if first {
		s.end = min(g.reached(g.upTo(at)-seen+halfCall), at) + s.length
		if s.early = s.end; seen > g.upTo(at+reorderSpan)-g.upTo(at-s.length) { // someone else opened it
			s.early = at
		}
	}
	for s.end <= at {
		// A call that left just before the end may have arrived after it, and opened the next.
		opener := g.next(s.early - jitter(s.length)/2)
		if opener > at {
			break
		}
		s.early, s.end = opener+s.length, max(opener, min(g.next(s.end), at))+s.length
	}
}

// narrowEdge takes a reset that lies between early and late as the end of s's window.
func (s *server) narrowEdge(at, early, late float64, first bool) (spread float64) {
	if early > at+s.length+reorderSpan {
		if s.end == never {
			s.early, s.end, s.weight = at, at, 0
		}
		return -1 // longer than the whole window
	}
	spread = s.length
	if s.end != never {
		var shift float64
		if !s.opened {
			shift = math.Round(((early+late)-(s.early+s.end))/2/s.length) * s.length
		}
		// The edge is timed by other calls, which may have been slower on their way than this one.
		if spread = s.end - s.early; s.early+shift <= late && s.end+shift+jitter(s.length) >= early {
			s.end = min(s.end+shift, late)
			s.early = min(max(s.early+shift, early), s.end)
			return spread
		}
		if at < s.anchor.at && !first && s.opened && late < s.early {
			return 0 // it is from an earlier window
		}
		spread = -1
	}
	s.end = min(late, at+s.length+reorderSpan)
	s.early = min(max(early, at), s.end)
	return spread
}
