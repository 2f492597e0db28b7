package bucket

import "math"

// countAt returns s's count at the k-th check, as high as it may have been for a
// refusal, and as low for a call that got through.
func (f *fitting) countAt(s *server, k int) float64 {
	c, g := &f.checks[k], f.logOf(s)
	slack, upTo := -(f.poll.jitter(s.length)/2 + c.slack), c.at
	if c.refusal != nil {
		slack, upTo = f.poll.jitter(s.length)+c.slack, c.overtakenUntil()+c.slack
		if s.countsRefused {
			upTo = c.at - tick/2
		}
	}
	switch s.kind {
	case Continuous:
		return f.backlog[k] + math.Copysign(c.slack, slack)*s.rate()
	case Concurrency: // we hear of a call's end a lag after the server would have room for the next
		if c.refusal == nil {
			return g.upTo(c.at) - f.ended.upTo(c.at+min(f.poll.lag, reorderSpan)+c.slack)
		}
		// A slot that stayed taken for longer than its call would be a limit on the rate.
		return g.upTo(upTo) - f.ended.upTo(c.at-min(f.poll.lateness, f.latency)-c.slack)
	}
	return s.count(g, g.upTo(upTo), c.at, slack)
}

// noiseOf returns by how much a count near size may be off for no reason that we model.
func (h *Hidden) noiseOf(s *server, size float64) float64 {
	const (
		exact, fading = 0.002, 0.004 // shares of the size
		partOfCall    = 0.05
		estimateError = 0.1 // of one call's tokens; those of many partly cancel
	)
	switch one := h.perCall(s.unit); {
	case s.unit != inCalls:
		return one * (partOfCall + estimateError*math.Sqrt(size/one))
	case s.kind == SlidingCounter:
		return partOfCall + fading*size
	case s.kind == Continuous:
		return partOfCall + s.rate()*clamp(h.poll.lag/2, h.poll.jitter(0), jitter(minute))
	}
	return partOfCall + exact*size
}

// span is the sizes with which a server would have given the answers that we got, from
// low to just under high.
type span struct {
	low, high float64
	holding   int     // checks, from the latest back, before one shows that the limit has changed
	chance    float64 // of the answers that it does not explain
	excused   float64 // how much less likely that makes them than if all refusals came at random
	strays    uint64  // the checks, as bits, whose refusals those are
}

// sizes goes back through the checks. It may pass over the latest refusal as a stray one.
func (f *fitting) sizes(s *server, passOver bool) span {
	const tolerance = 2.5 // times the noise
	fit := span{high: never, holding: len(f.checks), chance: 1, excused: 1}
	for k := range f.checks {
		low, high, c := fit.low, fit.high, &f.checks[k]
		if c.refusal == nil {
			low = max(low, f.countAt(s, k))
		} else {
			high = min(high, f.countAt(s, k)+s.unit.of(c.refusal.cost.Input, c.refusal.cost.Output))
		}
		over := low - f.largest(s, high)
		switch holds := over <= 0 || over <= tolerance*f.noiseOf(s, low); {
		case holds && (!passOver || c.refusal != f.latest):
			fit.low, fit.high = low, high
		case c.refusal != nil:
			fit.chance, fit.strays = fit.chance*c.chance, fit.strays|1<<k
			fit.excused = max(fit.excused*f.excuse(s, c), changed) // or the limit was raised since
			if s.weight > 0 && s.weight*fit.chance < f.best*negligible/10 {
				return span{high: never}
			}
		default:
			// Any call may be the first under a new limit, and this one came between two checks.
			g, between := &f.spent[inCalls], 1.0
			if k > 0 {
				between = max(g.upTo(f.checks[k-1].at)-g.upTo(c.at), 1)
			}
			fit.holding, fit.chance = k, fit.chance*f.chanceFrom(k)*changed*between/max(g.total-g.dropped, 1)
			return fit
		}
	}
	return fit
}

// excuse returns how likely it is that a server like s gives a refusal that its count does not explain.
func (f *fitting) excuse(s *server, c *check) float64 {
	g := &f.spent[inCalls]
	if s.kind != Concurrency && c.at < g.timeOf(0)+s.length {
		return spentBefore // quota was gone before we began
	}
	return stray
}

// largest returns the largest size that is under high.
func (f *fitting) largest(s *server, high float64) float64 {
	if s.unit == inCalls && s.kind != Continuous && s.kind != SlidingCounter {
		return high - 1
	}
	return high
}

// weigh adds s to the servers that fit, with the sizes that do.
func (f *fitting) weigh(s server, sized bool) {
	fit := f.sizes(&s, false)
	if f.weighSizes(s, sized, fit); fit.holding < len(f.checks) && len(f.episodes) > 1 && f.latest.drySince == f.latest.at {
		f.weighSizes(s, sized, f.sizes(&s, true))
	}
}

func (f *fitting) weighSizes(s server, sized bool, fit span) {
	low, high := fit.low, fit.high
	one, rate, e := f.perCall(s.unit), s.rate(), f.latest
	if high == never || high <= one && s.unit == inCalls {
		return // it explains no refusal, or admits no call
	}
	if s.unit != inCalls && s.kind == Continuous && high < rate/2 {
		return // no limit on tokens holds less than about a second's worth
	}
	low = max(low, min(one, high))
	noise, top := f.noiseOf(&s, low), f.largest(&s, high)

	// The prior of the sizes that fit is what tells a guess that is right from one that was bent to fit.
	size, width := min(low, top), max(high-low, 0)+min(noise, one/2)
	fits := func(n float64) bool { return n >= low-2*noise && n <= top+2*noise }
	switch whole := s.unit == inCalls && (s.kind != Continuous || low < 3); {
	case sized:
		size, width = s.size, one
	case e.Size > 0 && fits(e.Size) && s.kind != Continuous:
		size = e.Size
	case whole:
		size = math.Ceil(low - 2*noise)
		if round := math.Ceil(size/10) * 10; fits(round) {
			size = round
		}
		width = max(1, math.Floor(top)-math.Ceil(low)+1)
	}
	if s.unit == inCalls && math.Mod(size, 10) == 0 {
		width += roundSize
	}
	sizes := min(width/max(size, high), 1) / sizeWidth
	if size == e.Size {
		sizes = 1
	}
	sizes *= math.Exp(-max(0, low-size, size-top) / noise)
	if s.size = max(size, min(one, 1)); s.kind == Continuous {
		s.length = s.size / rate
		s.anchor = anchor{at: f.now, total: f.logOf(&s).total, used: f.backlog[len(f.checks)]}
	}

	if max(s.size, s.rate()*minute) < fewestCalls*one && size != e.Size && s.kind != Concurrency {
		sizes *= tinyPrior
	}
	s.weight *= sizes * fit.chance * fit.excused
	if shown := f.shown[min(s.unit, 1)]; s.kind != Concurrency && math.Abs(s.rate()-shown) < sliceError[min(s.unit, 1)]*shown {
		s.weight *= slicedPrior
	}
	if s.weight > f.best*negligible/10 {
		s.weight *= f.hintLikelihood(&s, fit) * f.clarity(&s, fit) * f.memory(&s, fit)
		f.add(s)
	}
}

// clarity returns the chance of the refusals that s explains only within the noise, at a
// count at which calls have got through too. Among many of those it is as good as random.
func (f *fitting) clarity(s *server, fit span) float64 {
	chance, g, noise := 1.0, f.logOf(s), f.noiseOf(s, s.size)
	for k, c := range f.checks[:fit.holding] {
		if c.refusal == nil || fit.strays&(1<<k) != 0 || c.refusal == &f.episodes[0] {
			continue
		}
		if noise >= s.size { // such a server would fit any answer
			chance *= min(1, math.E*c.chance)
			continue
		}
		count, upTo := f.countAt(s, k), g.upTo(c.overtakenUntil()+c.slack)
		switch s.kind {
		case Concurrency:
			count = upTo - f.ended.upTo(c.at)
		case FixedWindow, SlidingWindow:
			count = min(count, s.count(g, upTo, c.at, c.slack))
		}
		if same := count + s.unit.of(c.refusal.cost.Input, c.refusal.cost.Output) - min(noise, max(noise, f.perCall(s.unit))/2); same < fit.low {
			chance *= min(1, max(math.E*c.chance, 1/(1+f.takenAbove(s, same, fit))))
		}
	}
	return chance
}

// memory returns the chance of the refusals that are too blurred in the log for s to be
// wrong about them. The shape in force is spared, since it explained them when they were sharp.
func (f *fitting) memory(s *server, fit span) float64 {
	const (
		vague       = 0.25 // of a window
		leastChance = 1e-4 // the shape in force may be wrong too
	)
	if len(f.poll.servers) > 0 {
		if was := f.poll.best(); was.kind == s.kind && was.unit == s.unit && (s.kind == Concurrency || math.Abs(s.length-was.length) < vague*was.length) {
			return 1
		}
	}
	chance := 1.0
	for k, c := range f.checks[:fit.holding] {
		if c.refusal != nil && fit.strays&(1<<k) == 0 && c.slack > vague*s.length {
			chance *= min(1, math.E*c.chance)
		}
	}
	return max(chance, leastChance)
}

// takenAbove estimates how many calls got through with s's count above the given one.
func (f *fitting) takenAbove(s *server, count float64, fit span) (calls float64) {
	for k, c := range f.checks[:fit.holding] {
		if c.refusal == nil && f.countAt(s, k) > count {
			calls += c.alike
		}
	}
	return calls
}

// hintLikelihood compares the waits that the server asked for with those that s would have.
func (f *fitting) hintLikelihood(s *server, fit span) float64 {
	var first *episode
	matches, steady := true, true
	for k, c := range f.checks {
		e := c.refusal
		if e == nil || e.Hint <= 0 {
			continue
		}
		if !e.Binding && first == nil { // the server has shown that it always asks for that wait
			return 1
		}
		if first == nil {
			first = e
		}
		steady = steady && e.Hint == first.Hint
		matches = matches && (k >= fit.holding || fit.strays&(1<<k) != 0 && e.drySince == f.episodes[0].drySince || fit.strays&(1<<k) == 0 && f.wouldAsk(s, k))
	}
	switch {
	case matches:
		return 1
	case steady:
		return idleHint(first.Hint.Seconds())
	}
	return wrongHint
}

// wouldAsk reports whether s has room for the k-th check's call after the wait that was
// asked for, and not well before. A wait may be rounded either way.
func (f *fitting) wouldAsk(s *server, k int) bool {
	c, g := &f.checks[k], f.logOf(s)
	hint, cost := c.refusal.Hint.Seconds(), s.unit.of(c.refusal.cost.Input, c.refusal.cost.Output)
	return hintFits(hint, reorderSpan+c.slack, func(wait float64) float64 {
		switch s.kind {
		case "", Concurrency:
			return -s.size - 1
		case Continuous:
			return f.backlog[k] - s.rate()*wait + cost - s.size
		}
		return s.count(g, g.upTo(c.at+reorderSpan), c.at+wait, 0) + cost - s.size
	}, f.noiseOf(s, s.size))
}
