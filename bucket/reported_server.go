package bucket

import "math"

const (
	// lowEstimate is by what share of itself an estimate of tokens may be low.
	lowEstimate = 0.3
	// costliestRule is how many times our estimate a server may charge.
	costliestRule = 4.0

	// A reading that a server misses by one unit of noise costs it about a factor of
	// e^missCost. No single reading costs more than e^worstMiss, since any may be odd.
	missCost  = 1.5
	worstMiss = 4.0
	// Others only add to a count, so one above the prediction is less telling.
	worstExcess = 1.5

	// lateSharpness is how narrowly a server predicts a count that may lack the calls in flight.
	lateSharpness = 0.8

	crowdedSharpness = 0.6 // the same for one that allows for others

	usualRise = 0.1 // share of a limit that others spend between two readings

	spentBefore = 0.4 // chance that some quota was gone before our first call
)

// anchor is what a server had counted at its latest reading.
type anchor struct {
	at, total   float64 // when, and the log's total then
	used, least float64 // as we believe, and as the reading shows at least
	gained      float64 // of others' part, what has come since our first call
	grown       bool    // and that is more than noise
	scale       float64 // what it counts for each unit of ours that it held then
	other       float64 // the part of used that is not ours
	otherEnds   float64 // when that has left a sliding window, at the latest
}

// sample is a reading, and what is known of when it was taken.
type sample struct {
	sent, answered      float64
	remaining, rounding float64
	own                 float64 // the call's charge, which the reading includes
	unfinished          float64 // of other calls, what the server may not have counted yet
	flying              float64 // the charges of all calls in flight when it arrived
	refusals            float64 // of ours lately, which the count may include
	overtaken           float64 // of earlier calls that may not have arrived
	refused, atEnd      bool
	needed, hint        float64 // by the refused call, and the seconds that it was told to wait

	hasReset, absolute bool
	reset, step        float64 // seconds from the answer, and their resolution
}

// predict returns the server's count at an instant after its anchor, when the log's total is upTo.
func (s *server) predict(g *spendLog, upTo, at, slack float64) float64 {
	a := &s.anchor
	if s.kind == Continuous {
		since := upTo - a.total
		if since <= 0 {
			return max(0, a.used+since-s.rate()*(at-a.at))
		}
		// Refill before our next call is lost if the bucket was full by then.
		resumed := min(g.next(a.at), at)
		return max(0, max(0, a.used-s.rate()*(resumed-a.at))+since-s.rate()*(at-resumed))
	}
	used := s.count(g, upTo, at, slack)
	if a.scale > 1 { // our estimates are low, those of the calls since too
		used *= a.scale
	} else if a.scale < 1 && a.total > 0 {
		used += (a.scale - 1) * s.count(g, a.total, at, slack)
	}
	if a.other > 0 {
		used += a.other * s.stillCounts(at-slack)
	}
	return used
}

// stillCounts returns the most that is left of what others had spent by the anchor.
func (s *server) stillCounts(at float64) float64 {
	ends := s.anchor.otherEnds
	switch {
	case s.kind == SlidingWindow && s.spread > 0 && at < ends && s.anchor.at < ends:
		return min(1, (ends-at)/min(s.spread*s.length, ends-s.anchor.at))
	case at < ends:
		return 1
	case s.kind == SlidingCounter:
		return max(0, 1-(at-ends)/s.length)
	}
	return 0
}

// stampedAt returns when s would have taken the sample.
func (s *server) stampedAt(m *sample) float64 {
	if m.atEnd || s.stampsLate && !m.refused {
		return m.answered
	}
	return m.sent
}

// see moves s to a sample. It returns how well the sample fits s, and how narrowly s
// had predicted it. A miss of noise is no surprise.
func (s *server) see(g *spendLog, m *sample, noise float64, exact, first bool) (fit, sharpness float64) {
	at, a := s.stampedAt(m), &s.anchor
	seen, total := max(0, s.size-m.remaining), g.upTo(at)
	fit, sharpness = s.seeReset(g, m, exact, first)
	if at < a.at && !first {
		return fit, sharpness
	}

	// The order of calls leaves the count in doubt. A window must be filled to the
	// last call, so the prediction stands if that doubt can explain the difference.
	slack := reorderSpan + g.blur(g.entries[len(g.entries)-1].at-at)
	low := seen - m.rounding - (g.upTo(at+slack) - total)
	high := seen + m.rounding + m.unfinished + max(m.overtaken+m.own, total-g.upTo(at-slack)) // some leave the call itself out
	if m.remaining <= m.rounding && !exact {
		high = never // the count may be past the limit
	}
	if first {
		*a = anchor{at: -never, scale: 1}
		if s.kind == Continuous {
			a.at, a.total = g.entries[0].at-tick, g.dropped
		}
	}
	predicted := s.predict(g, total, at, 0)
	if a.scale > 1 && predicted > seen { // the count bears out no more than it shows
		a.scale = max(1, a.scale*seen/predicted)
		predicted = s.predict(g, total, at, 0)
	}
	if s.opened && !m.hasReset && s.early < at && at < s.end && predicted > high+noise {
		// Only a fall in the count shows when a window that someone else opened has ended.
		s.early, s.end = max(s.early, a.at), at
		s.open(g, at, seen, false)
		predicted = s.predict(g, total, at, 0)
	}
	var least, most float64
	if s.kind == Continuous || s.kind == SlidingCounter {
		low-- // the count was rounded
	}
	if s.kind == Continuous {
		least, most = predicted-s.rate()*slack, predicted+s.rate()*slack
	} else {
		least, most = s.predict(g, total, at, -slack-(s.end-s.early)), s.predict(g, total, at, slack)
		least, most = min(least, most, predicted), max(least, most, predicted)
	}
	if !exact {
		noise += lowEstimate * (total - a.total)
	}
	if at == m.answered && !m.refused && predicted > high { // some count a call only when it has finished
		if high += m.flying; !m.atEnd { // as those do that give its cost
			sharpness *= lateSharpness
		}
	}
	if s.kind == Continuous && s.stampsLate && !m.atEnd && !m.refused {
		// A count that has fallen by more than the refill is from earlier, unless it is of tokens that were refunded.
		blur := s.size / 2
		if exact {
			blur = noise + 1 + total - g.upTo(at-jitter(s.length)/2)
		}
		if fall := a.least - s.rate()*(at-a.at) - seen; fall > blur {
			fit *= missLikelihood(fall/blur, worstMiss)
		}
	}
	if m.remaining > s.size+noise+m.rounding {
		fit *= missLikelihood(m.remaining-s.size, worstMiss)
	}
	if s.crowded {
		sharpness *= crowdedSharpness
	} else if a.grown {
		sharpness *= crowdedSharpness / 2 // it explains no more than one that does
	}
	// What others have spent may leave a sliding window at any time until it must.
	if left := a.other * s.stillCounts(at); s.kind == SlidingWindow && at < a.otherEnds && (least > high || most < low) {
		if least > high && s.spread == 0 {
			s.spread = (a.otherEnds - a.at) / s.length
		}
		if least, most = least-left, most-left+a.other; !s.crowded {
			sharpness *= lateSharpness
		}
	}
	switch {
	case s.crowded && most < low: // the less that others must have spent, the likelier
		var replaced float64 // others keep up their part of a sliding window, and take up what we leave
		if s.kind == SlidingWindow {
			replaced = a.other * min(1, (at-a.at)/s.length)
		}
		sharpness /= 1 + max(0, low-most-replaced)/(usualRise*s.size+noise)
	case most < low && low-most <= m.refusals && !first:
		sharpness *= lateSharpness
	case least > high:
		fit *= missLikelihood((least-high)/noise, worstMiss)
	case most < low && first:
		const briefest = 0.2 // in a window of seconds, earlier spending must be from just now
		fit *= spentBefore * clamp(s.length/minute, briefest, 1)
		fit *= clamp((high-low+noise)/min(s.size, (low-most)*math.Log1p(s.size)/2), gamble, 1) // and that it was just so much: mostly little
	case most < low:
		fit *= missLikelihood((low-most)/noise, worstExcess)
	}

	used := clamp(predicted, low, high)
	if most < low {
		used = max(used, seen)
	} else if predicted < low && a.other == 0 {
		used = predicted // calls at an edge were still counted
	}
	gained := a.gained
	if most < low && !first {
		gained += low - most
	}
	s.moor(g, at, total, max(used, 0), exact, most < low)
	a.least, a.gained = min(low, a.used), min(gained, a.other)
	a.grown = a.gained > noise+m.refusals+faintCompany*s.size
	if m.hint > 0 && !s.wouldAsk(g, m, slack, noise, exact) {
		fit *= idleHint(m.hint)
	}
	return fit, sharpness
}

// wouldAsk reports whether s, anchored at a refusal, would have asked for the wait that came with it.
func (s *server) wouldAsk(g *spendLog, m *sample, slack, noise float64, exact bool) bool {
	if s.crowded && s.kind == SlidingWindow { // others' calls may leave it at any time
		return m.hint <= s.length+1
	}
	total, size := g.upTo(m.sent+slack), s.size
	if exact || m.remaining > m.rounding { // what we charged beyond the count was refused too, or never charged
		size = max(size, s.predict(g, total, m.sent, 0)+m.remaining)
	}
	short := func(wait float64) float64 { return s.predict(g, total, m.sent+wait, 0) + m.needed - size }
	return hintFits(m.hint, slack, short, noise/2)
}

func missLikelihood(miss, worst float64) float64 {
	return math.Exp(-min(missCost*math.Log1p(miss*miss), worst))
}

// moor anchors s at a count, and splits that into ours and others'.
func (s *server) moor(g *spendLog, at, total, used float64, exact, grew bool) {
	ends, others := s.anchor.otherEnds, s.anchor.other*s.stillCounts(at)
	if s.crowded || s.anchor.at == -never {
		others = never
	}
	s.anchor = anchor{at: at, total: total, used: used, scale: 1}
	if s.kind == Continuous {
		return
	}
	a, ours := &s.anchor, s.count(g, total, at, 0)
	if a.other = max(0, used-ours); !exact {
		// With nobody else there, a count that grows past ours shows a costlier charging rule.
		a.other = max(min(others, used-ours*(1+lowEstimate)), used-ours*costliestRule, 0)
	}
	if ours > 0 {
		a.scale = (used - a.other) / ours
	}
	switch {
	case s.kind != SlidingWindow:
		a.otherEnds = min(s.start(at)+s.length, at+s.length)
	case grew || ends <= at || s.crowded:
		a.otherEnds = at + s.length
	default:
		a.otherEnds = ends
	}
}
