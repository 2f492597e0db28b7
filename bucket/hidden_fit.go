package bucket

import (
	"cmp"
	"math"
	"slices"

	"github.com/pacer/pacer/headers"
)

// How likely each thing is beforehand.
const (
	noLimitPrior     = 0.01 // that refusals come whatever we send
	stillDown        = 0.7  // and that the next call is then refused too
	shownHidesLess   = 10.0 // times likelier is that on a server that shows its limits
	concurrencyPrior = 0.12
	inputShare       = 0.2  // of limits, those on input tokens
	tokensShare      = 0.1  // and on all tokens
	countedShare     = 0.15 // of sliding limits on calls, those that count refused ones
	sizeWidth        = 8.0  // of the sizes that limits have, on a logarithmic scale
	roundSize        = 3.0  // times likelier than its neighbours is a multiple of ten
	fewestCalls      = 3    // a minute, that the smallest tiers allow
	tinyPrior        = 0.1  // for a limit that holds and allows fewer
	slicedPrior      = 10.0 // times likelier is a limit in the headers, enforced over less time

	changed     = 0.005 // that the limit has changed, or others have used it, since a given answer
	stray       = 0.1   // that a server with a limit also refuses a call at random
	wrongName   = 0.01  // that a refusal names another limit than the one that ran out
	offClockTry = 4     // edges that are tried for a window that does not follow the clock
)

// sliceError is by what share a slice may seem to differ from its limit, in calls and in tokens.
var sliceError = [2]float64{0.01, 0.15}

// fitting replays the evidence to the servers that may be behind a hidden limit.
type fitting struct {
	*Hidden
	now     float64
	shown   [2]float64 // calls and tokens a second in the headers
	checks  []check
	latest  *episode
	backlog []float64 // a bucket's count at each check
	fit     []server
	best    float64
}

// refit chooses the servers to keep to afresh.
func (h *Hidden) refit(now float64, o *Outlook) {
	if len(h.episodes) == 0 { // what was remembered has proved too strict
		h.state, h.poll = open, poll{}
		return
	}
	f := fitting{Hidden: h, now: now, shown: o.Shown, checks: h.checks(now), latest: &h.episodes[len(h.episodes)-1]}
	h.contended = h.contendedPace()
	none := server{weight: noLimitPrior * f.chanceFrom(0), length: 1}
	if o.Shown != [2]float64{} {
		none.weight *= shownHidesLess
	}
	none.weight *= f.hintLikelihood(&none, span{holding: len(f.checks)})
	f.add(none)
	f.try(server{kind: Concurrency, length: max(h.latency, reorderSpan), weight: concurrencyPrior * f.namePrior(headers.Concurrency)})
	lengths := f.lengths()
	for unit, share := range [hiddenUnits]float64{1, inputShare, tokensShare} {
		u := hiddenUnit(unit)
		if share *= f.namePrior(unitNames[u]); u != inCalls && h.perCall(u) <= 1 {
			continue
		}
		f.tryBuckets(u, share, lengths)
		for _, l := range lengths {
			f.tryWindows(server{unit: u, length: l.seconds, weight: share * l.prior})
		}
	}
	h.poll.choose(slices.DeleteFunc(f.fit, func(s server) bool { return s.weight < f.best*negligible/10 }))
	h.state = keeping
}

func (f *fitting) add(s server) {
	f.fit, f.best = append(f.fit, s), max(f.best, s.weight)
}

// namePrior returns how well a unit goes with what the latest refusal named.
func (f *fitting) namePrior(unit headers.Unit) float64 {
	switch named := f.latest.Unit; {
	case named == "":
		return 1
	case named == unit || named == headers.Tokens && unit == headers.InputTokens:
		return 1 / concurrencyPrior
	}
	return wrongName * wrongName
}

// chanceFrom returns the chance of the refusals from the i-th check back, if they came at random.
func (f *fitting) chanceFrom(i int) float64 {
	chance := 1.0
	for _, c := range f.checks[i:] {
		if c.refusal != nil {
			chance *= c.chance
		}
	}
	return chance
}

func (f *fitting) lengths() []length {
	g, e := &f.spent[inCalls], f.latest
	lengths := lengthsFor(f.now - g.timeOf(0))
	if e.Hint > 0 { // the window may have opened with the first call since the last wait
		opened := g.timeOf(0)
		for _, earlier := range f.episodes {
			if earlier.at < e.drySince {
				opened = g.next(earlier.heard + reorderSpan)
			}
		}
		for _, off := range [...]float64{-1, 0, 1} {
			lengths = withLength(lengths, max(1, e.at+e.Hint.Seconds()-opened+off), 1)
		}
	}
	known := e.Window.Seconds()
	if known == 0 && f.recalled != nil {
		known = f.recalled.length
	}
	if known > 0 {
		lengths = append(slices.DeleteFunc(lengths, func(k length) bool { return k.seconds == known }), length{known, statedPrior})
	}
	slices.SortStableFunc(lengths, func(a, b length) int { return cmp.Compare(b.prior, a.prior) })
	return lengths
}

// tryWindows tries every kind of window with the unit, length and weight of base.
func (f *fitting) tryWindows(base server) {
	try := func(kind Kind, prior, edge float64) {
		s := base
		s.kind, s.weight, s.early, s.end = kind, base.weight*prior, edge, edge
		if f.try(s); s.unit == inCalls && kind != FixedWindow {
			s.countsRefused, s.weight = true, s.weight*countedShare
			f.try(s)
		}
	}
	// Calls that keep to a sliding window keep to one that they open, too.
	try(SlidingWindow, slidingPrior+openedPrior, 0)
	edge := f.edgeAfter(f.now, base.length)
	try(FixedWindow, clockPrior*(1-offClockShare), edge)
	try(SlidingCounter, counterPrior*(1-offClockShare), edge)

	// Otherwise a window may have ended when calls got through again, or end when the server says.
	g, e := &f.spent[inCalls], f.latest
	try(SlidingCounter, counterPrior*offClockShare, g.timeOf(0))
	prior := clockPrior * offClockShare / offClockTry
	if e.Hint > 0 {
		try(FixedWindow, prior*min(1, offClockTry/base.length), e.heard+e.Hint.Seconds())
	}
	tried := 0
	for i := len(f.episodes) - 1; i >= 0 && tried < offClockTry-1; i-- {
		refused := f.episodes[i].at
		if resumed := g.reached(g.upTo(refused+reorderSpan) + halfCall); resumed < never && (i+1 == len(f.episodes) || f.episodes[i+1].at > resumed) {
			try(FixedWindow, prior*min(1, offClockTry*(resumed-refused)/base.length), resumed)
			tried++
		}
	}
	if tried == 0 && e.Hint == 0 {
		try(FixedWindow, prior*offClockTry/2, f.now+base.length/2)
	}
}

// tryBuckets tries buckets of many rates. What a bucket takes between two refusals is
// its refill, so the rates near those are tried closely.
func (f *fitting) tryBuckets(u hiddenUnit, share float64, lengths []length) {
	const (
		coarse, fine = 1.25, 1.025 // from one rate to the next
		quickest     = 100         // calls a second; a bucket with no burst refuses long before its rate shows
		nearby       = 2.0         // factor around the recent pace within which they are fine
	)
	g, e, one := &f.spent[u], f.latest, f.perCall(u)
	var rates []float64
	fastest := max(g.since(e.at-1), quickest*one, 2*g.total/max(f.now, 1))
	for r := one / hour; r < fastest; r *= coarse {
		rates = append(rates, r)
	}
	refusedAt := func(e *episode) float64 { return g.upTo(e.at + reorderSpan) }
	for i := len(f.episodes) - 2; i >= 0; i-- {
		earlier := &f.episodes[i]
		taken, elapsed := refusedAt(e)-refusedAt(earlier), e.at-earlier.at
		if taken <= 0 || elapsed <= 0 {
			continue
		}
		for off := -1.0; off <= 1; off += halfCall {
			rates = append(rates, max(taken+off*one, one/2)/elapsed)
		}
		if i >= len(f.episodes)-3 {
			for r := taken / elapsed / coarse; r < nearby*taken/elapsed; r *= fine {
				rates = append(rates, r)
			}
		}
	}
	slices.Sort(rates)
	rates = slices.Compact(rates)
	for i, r := range rates {
		width := math.Log(rates[min(i+1, len(rates)-1)]/rates[max(i-1, 0)]) / 2
		f.tryBucket(u, r, func(l float64) float64 { return share * bucketPrior * oddPrior(l, width*l) })
	}

	// The usual lengths, whose rate follows from their size.
	for _, l := range lengths[:3] {
		size := max(g.upTo(e.at+reorderSpan)-g.upTo(e.at-l.seconds), one)
		for range 6 {
			f.replay(g, size/l.seconds)
			size = (size + max(f.backlog[slices.IndexFunc(f.checks, func(c check) bool { return c.refusal != nil })], one)) / 2
		}
		if u == inCalls {
			size = math.Round(size)
		}
		for _, s := range [...]float64{size, size + one, e.Size} {
			if s > 0 {
				f.try(server{kind: Continuous, unit: u, size: s, length: l.seconds, weight: share * bucketPrior * l.prior})
			}
		}
	}
	if shown := f.shown[min(u, 1)]; shown > 0 {
		f.tryBucket(u, shown, func(float64) float64 { return share * bucketPrior / slicedPrior })
	}
}

func (f *fitting) tryBucket(u hiddenUnit, rate float64, prior func(length float64) float64) {
	if prior(1) > f.best*negligible/10 {
		f.replay(&f.spent[u], rate)
		s := server{kind: Continuous, unit: u, size: rate, length: 1}
		s.weight = prior(max(f.sizes(&s, false).low/rate, 1))
		f.weigh(s, false)
	}
}

// replay works out a bucket's count at every check, and leaves it as of the last call in f.backlog.
func (f *fitting) replay(g *spendLog, rate float64) {
	f.backlog = slices.Grow(f.backlog[:0], len(f.checks)+1)[:len(f.checks)+1]
	var used float64
	at, i := g.timeOf(0), 0
	advance := func(to float64) {
		for ; i < len(g.entries) && g.entries[i].at <= to; i++ {
			used, at = max(0, used-rate*(g.entries[i].at-at))+g.entries[i].total-g.before(i), g.entries[i].at
		}
	}
	for k := len(f.checks) - 1; k >= 0; k-- {
		c := &f.checks[k]
		advance(c.at)
		if f.backlog[k] = max(0, used-rate*max(0, c.at-at)); c.refusal != nil {
			// Calls that left just after it may have overtaken it.
			f.backlog[k] += max(0, g.upTo(c.overtakenUntil())-g.upTo(c.at)-rate*f.poll.jitter(1))
		}
	}
	advance(never)
	f.backlog[len(f.checks)] = max(0, used-rate*max(0, f.now-at))
}

// try weighs a server. Its size is found here, unless it is a bucket.
func (f *fitting) try(s server) {
	if s.weight <= f.best*negligible/10 {
		return
	}
	if s.kind == Continuous {
		f.replay(f.logOf(&s), s.rate())
	}
	f.weigh(s, s.kind == Continuous)
}
