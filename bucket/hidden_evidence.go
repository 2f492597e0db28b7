package bucket

import (
	"cmp"
	"math"
	"slices"
)

const (
	maxEpisodes = 16
	maxAccepted = 40 // calls that got through, among the checks
	heftyChecks = 4  // parts of the log, each of which adds its largest call and its closest
)

// episode is the refusals of calls that were on their way together.
type episode struct {
	at, heard float64 // when the first of them was sent, and came back
	cost      Cost
	drySince  float64 // when the last episode with calls getting through before it began
	Refusal
}

// note adds an episode. Of a run with nothing getting through, the first and the last say it all.
func (h *Hidden) note(e episode) {
	n := len(h.episodes)
	if e.drySince = min(h.drySince(), e.at); n >= 2 && h.episodes[n-2].drySince == e.drySince {
		n--
	}
	if e.drySince == e.at {
		g := &h.spent[inCalls]
		h.peak = max(h.peak, (g.upTo(e.at-minute)-g.upTo(e.at-3*minute))/(2*minute))
	}
	h.episodes = append(h.episodes[max(0, n+1-maxEpisodes):n], e)
}

// check is one of the server's answers, which a guess at that server must give too.
type check struct {
	at      float64
	refusal *episode // nil for a call that got through
	chance  float64  // of this refusal, if refusals come at random
	slack   float64  // seconds by which the instant is in doubt
	alike   float64  // calls that got through, for which this one stands
}

// overtakenUntil returns when the last call left that may have overtaken a refused one.
func (c *check) overtakenUntil() float64 { return min(c.at+jitter(minute), c.refusal.heard) }

// checks returns the refusals, and the calls that got through when the server's count
// was likely at its highest. The latest comes first.
func (h *Hidden) checks(now float64) []check {
	g := &h.spent[inCalls]
	checks := make([]check, 0, 2*maxEpisodes+maxAccepted)
	total := g.dropped
	for i := range h.episodes {
		e := &h.episodes[i]
		calls := g.upTo(e.at+reorderSpan) - total
		chance := 1 / (math.E * (calls + 1))
		if e.drySince < e.at {
			chance = stillDown
		}
		checks = append(checks, check{at: e.at, refusal: e, chance: chance})
		total += calls
	}

	// A count peaks where a lull follows a call, and before a refusal.
	type peak struct{ at, lull, alike, gap float64 }
	var peaks []peak
	next, refusals := now+1, len(h.episodes)
	for i := len(g.entries) - 1; i >= 0; i-- {
		if g.entries[i].total-g.before(i) < halfCall {
			continue // it was refused
		}
		at := g.entries[i].at
		if h.state == gathering && at > now-h.poll.lag {
			continue // an observer holds nothing back, so it may yet be refused
		}
		lull := (next - at) / (now - at + minute)
		for ; refusals > 0 && h.episodes[refusals-1].at+reorderSpan > at; refusals-- {
			lull = never
		}
		if len(peaks) == 0 {
			lull = never
		} else {
			peaks[len(peaks)-1].gap = next - at
		}
		peaks, next = append(peaks, peak{at, lull, 1, never}), at
	}
	if len(peaks) > maxAccepted {
		// A quarter are spread evenly, since an even pace has no lulls.
		stride := len(peaks)/(maxAccepted/4) + 1
		for i := stride / 2; i < len(peaks); i += stride {
			peaks[i].lull, peaks[i].alike = never, float64(stride)
		}
		// A count over a short time peaks with the largest calls, and with the closest.
		heft := func(p peak) float64 { return h.spent[inTokens].upTo(p.at) - h.spent[inTokens].upTo(p.at-1) }
		for from, n := 0, 1; n <= heftyChecks; n++ { // the later parts are shorter, since the log is sharper there
			to := max(len(peaks)>>(2*(heftyChecks-n)), from+1)
			part := peaks[from:to]
			from = to
			most := slices.MaxFunc(part, func(a, b peak) int { return cmp.Compare(heft(a), heft(b)) })
			closest := slices.MinFunc(part, func(a, b peak) int { return cmp.Compare(a.gap, b.gap) })
			part[slices.Index(part, most)].lull, part[slices.Index(part, closest)].lull = never, never
		}
		slices.SortStableFunc(peaks, func(a, b peak) int { return cmp.Compare(b.lull, a.lull) })
		peaks = peaks[:maxAccepted]
	}
	for _, p := range peaks {
		checks = append(checks, check{at: p.at, alike: p.alike})
	}
	for i := range checks {
		checks[i].slack = g.blur(now - checks[i].at)
	}
	slices.SortStableFunc(checks, func(a, b check) int { return cmp.Compare(b.at, a.at) })
	return checks
}
