package bucket

import (
	"math"
	"slices"
	"sort"
)

// evidence is the calls that a server accepted and refused, in one unit.
type evidence struct {
	log      *history
	unit     int
	from     float64
	episodes []refusing
	blur     float64 // seconds by which a call's arrival is in doubt
}

func (e *evidence) between(start, end float64) float64 {
	return max(0, e.log.upTo(end)-e.log.upTo(max(start, e.from)))
}

func (e *evidence) fitSliding(length float64) float64 {
	most := 0.0
	for _, call := range e.log.entries {
		most = max(most, e.between(call.at-length+e.blur, call.at))
	}
	return e.fit(most, func(at float64) float64 { return at - length })
}

// fitAligned tries windows that follow one another from the given time.
func (e *evidence) fitAligned(first, length float64) float64 {
	var starts []float64
	for start := first; start <= e.episodes[0].until+1; start += length {
		starts = append(starts, start)
	}
	return e.fitFixed(starts, length)
}

// fitCounter is fitAligned for a count that also holds a fading share of the window before.
func (e *evidence) fitCounter(first, length float64) float64 {
	count := func(at, sent float64) float64 {
		start := at - math.Mod(at-first, length)
		last := e.log.upTo(start) - e.log.upTo(start-length)
		return e.log.upTo(sent) - e.log.upTo(start) + last*(1-(at-start)/length)
	}
	lowest := math.Inf(1)
	for _, r := range e.episodes {
		lowest = min(lowest, count(r.until, r.lastSent))
	}
	most := lowest + 1 + 2*e.blur*lowest/length
	calls := e.log.entries[e.log.after(e.from):]
	for i := len(calls) - 1; i >= 0; i -= 1 + len(calls)/128 {
		if count(calls[i].at, calls[i].at) > most {
			return 0
		}
	}
	return max(lowest, 0)
}

// fitFixed tries windows that begin at the given times.
func (e *evidence) fitFixed(starts []float64, length float64) float64 {
	most := 0.0
	for _, start := range starts {
		most = max(most, e.between(start+e.blur, start+length-e.blur))
	}
	return e.fit(most, func(at float64) float64 {
		if i := sort.SearchFloat64s(starts, at); i > 0 && at < starts[i-1]+length {
			return starts[i-1]
		}
		return at
	})
}

// fitOpened tries windows that each begin with the first call after the last has ended.
func (e *evidence) fitOpened(length float64) float64 {
	var starts []float64
	for _, call := range e.log.entries[e.log.after(e.from):] {
		if len(starts) == 0 || call.at > starts[len(starts)-1]+length {
			starts = append(starts, call.at-2*historyGrain)
		}
	}
	return e.fitFixed(starts, length)
}

// fit takes the most that one window has accepted, and when the window in force at a
// time began. It returns the quota, or 0 if a call was refused short of that.
func (e *evidence) fit(most float64, began func(at float64) float64) float64 {
	lowest := math.Inf(1)
	for _, r := range e.episodes {
		start := began(r.until - e.blur)
		count := e.between(start-e.blur, r.lastSent)
		if e.unit == inTokens {
			count = 1.06 * (count + r.cost[inTokens]) // both are estimates
		}
		if count < most || most == 0 {
			return 0
		}
		lowest = min(lowest, e.between(start, r.lastSent))
	}
	return max(lowest, most)
}

// fitsBucket reports whether some bucket would have been empty at every refusal.
func (e *evidence) fitsBucket() bool {
	const steps = 32
	mean := max(1, e.between(e.from, math.Inf(1))) / (e.episodes[0].from - e.from + 1)
	low, high := math.Log(mean/8), math.Log(32*mean)
	for range 3 { // each round looks closer around the best rate of the last
		best, least, step := low, math.Inf(1), (high-low)/steps
		for i := range steps {
			rate := low + step*float64(i)
			if left := e.leftAtRefusals(math.Exp(rate)); left < least {
				best, least = rate, left
			}
		}
		if least <= 0 {
			return true
		}
		low, high = best-step, best+step
	}
	return false
}

// leftAtRefusals returns the most that a bucket of the given rate can have had to
// spare when it refused a call.
func (e *evidence) leftAtRefusals(rate float64) float64 {
	var drawn, depth float64
	at, total, least := e.from, e.log.upTo(e.from), math.Inf(1)
	calls := e.log.entries[e.log.after(e.from):]
	for _, r := range slices.Backward(e.episodes) {
		for ; len(calls) > 0 && calls[0].at <= r.lastSent; calls = calls[1:] {
			drawn = max(0, drawn-rate*(calls[0].at-at)) + calls[0].total - total
			at, total, depth = calls[0].at, calls[0].total, max(depth, drawn)
		}
		then := drawn - rate*max(0, r.until-at)
		if then < r.cost[e.unit]/4 {
			return math.Inf(1) // it stood full
		}
		least = min(least, then+r.cost[e.unit])
	}
	if depth > 1.25*minute*rate {
		return math.Inf(1) // one that hardly refills fits anything
	}
	if e.unit == inTokens {
		least *= 1.03 // the latest counts are estimates
	}
	return depth - least - rate*e.blur
}
