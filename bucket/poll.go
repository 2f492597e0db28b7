package bucket

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	maxServers = 40   // in a poll
	negligible = 2e-3 // weight, as a share of all, below which a server is dropped
	majority   = 0.5
	ignored    = 0.02 // chance of a refusal that is not worth any wait

	// overruled is what is left of a server's weight when a call that it would have
	// refused is sent. A refusal brings it back, since all are then weighed afresh.
	overruled = 0.01

	// gamble is the chance of a refusal from which the calls that follow go slowly.
	gamble = 0.05

	// lagMargin is how many times longer than the last one a refusal may take.
	lagMargin = 1.5
	// A window is proven once calls have counted on its return for this many of its lengths.
	provenAfter = 1.5

	// A refusal is worth as much as leaving leastPrice calls unsent, and priceGrowth
	// times the root of the limit in calls. Among many calls it counts for less.
	leastPrice  = 2.0
	priceGrowth = 1.0
	mostPrice   = 2.0 // windows, for a limit of very few calls

	// A refusal that no server expected was likely down to the network, so calls keep
	// more distance from then on: at first firstLateness seconds, and at most
	// mostLateness.
	firstLateness = 0.01
	mostLateness  = 1.0
	latenessLife  = 10 * minute
)

// poll holds the servers that fit the evidence so far, and lets them vote on when a
// call should go. It is the window finder of reported and hidden limits alike.
//
// A call goes when all agree. Before that it goes as a test, once the quota that the
// bolder servers see going to waste outweighs the refusal that the others expect.
type poll struct {
	servers []server // the likeliest first; their weights add up to 1
	mass    float64  // what they would add up to without that scaling, since they were chosen

	refusedAt  float64
	lateness   float64 // as of then
	lag        float64 // seconds that a refusal takes
	wayDiffers float64 // the most seconds between one call's way and another's; 0 if unknown
	sentAt     float64
	provenAt   float64 // when the likeliest server will be; 0 until calls have waited for it
	gambledAt  float64
	afterwards float64 // calls since then, that one included; 0 if there was none
}

// choose keeps the likeliest of the given servers, and a fair sample of the rest.
func (p *poll) choose(servers []server) {
	var total float64
	for i := range servers {
		total += servers[i].weight
	}
	slices.SortStableFunc(servers, func(a, b server) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.length, b.length))
	})
	// A light server stands in for its light neighbours, with the weight of them all. They fall
	// with it, and no refusal may ever bring those of a reported limit back, so there their
	// lengths must be alike.
	const alike = 3 // times
	share := total / maxServers
	var was server
	if len(p.servers) > 0 {
		was = *p.best()
	}
	p.servers = p.servers[:0]
	var group float64
	best := -1
	flush := func() {
		if best >= 0 {
			p.servers = append(p.servers, servers[best])
			p.servers[len(p.servers)-1].weight = group
		}
		best, group = -1, 0
	}
	for i := range servers {
		s := &servers[i]
		if s.weight >= share {
			p.servers = append(p.servers, *s)
			continue
		}
		if best >= 0 && (servers[best].kind != s.kind || group >= 2*share || s.limit > 0 && s.length > alike*servers[best].length) {
			flush()
		}
		if group += s.weight; best < 0 || s.weight > servers[best].weight {
			best = i
		}
	}
	flush()
	p.rescale()
	if p.mass = 1; p.best().kind != was.kind || p.best().length != was.length {
		p.provenAt = 0
	}
}

// rescale follows a change of weights.
func (p *poll) rescale() {
	var total float64
	for i := range p.servers {
		total += p.servers[i].weight
	}
	if p.mass *= total; len(p.servers) == 1 || !(total > 0) {
		p.servers[0].weight, p.servers = 1, p.servers[:1]
		return
	}
	for i := range p.servers {
		p.servers[i].weight /= total
	}
	p.servers = slices.DeleteFunc(p.servers, func(s server) bool { return s.weight < negligible })
	slices.SortStableFunc(p.servers, func(a, b server) int { return cmp.Compare(b.weight, a.weight) })
}

// best returns the likeliest server.
func (p *poll) best() *server { return &p.servers[0] }

// likeliest returns the likeliest server of some sort, of which there must be one.
func (p *poll) likeliest(of func(*server) bool) *server {
	i := 0
	for !of(&p.servers[i]) {
		i++
	}
	return &p.servers[i]
}

// share returns the weight of the servers that are of some sort.
func (p *poll) share(of func(*server) bool) (weight float64) {
	for i := range p.servers {
		if of(&p.servers[i]) {
			weight += p.servers[i].weight
		}
	}
	return weight
}

// slack returns the seconds by which calls keep clear of s's edges.
func (p *poll) slack(s *server, at float64) float64 {
	const (
		mostLost  = 0.08 // of a very short window, until refusals ask for more
		lateLost  = 0.15 // of any window, since a wrong model draws such refusals too
		usualLate = 0.05 // seconds that are allowed for all the same
	)
	slack := min(p.jitter(s.length), mostLost*s.length)
	if p.lateness == 0 {
		return slack
	}
	return slack + min(p.latenessAt(at), max(lateLost*s.length, usualLate))
}

// jitter is less than usual where the server is known to be near.
func (p *poll) jitter(length float64) float64 {
	if p.wayDiffers == 0 {
		return jitter(length)
	}
	return jitter(length) - max(0, jitter(0)-p.wayDiffers)
}

func (p *poll) latenessAt(at float64) float64 {
	return p.lateness * math.Exp(-max(0, at-p.refusedAt)/latenessLife)
}

// ballot is one server's vote.
type ballot struct {
	free   float64 // from when it has room for the call
	waste  float64
	weight float64
	price  float64 // seconds of waiting beyond that which are as bad as a refusal
}

// ballot returns s's vote on a call that it has room for from the given instant. A
// call costs perCall, and a refusal is worth dear times the usual.
func (p *poll) ballot(s *server, free, perCall, dear float64) ballot {
	calls := max(s.size/perCall, 1)
	price := s.length * (leastPrice + priceGrowth*math.Sqrt(calls)) / calls
	return ballot{free, s.waste, s.weight, max(min(dear*price, mostPrice*s.length), dear*p.lag)}
}

// lose notes that a call which waited is leaving now, though s had room for it from
// free. A bucket loses nothing until it is full.
func (s *server) lose(at, free, cost float64) {
	if s.kind == Continuous {
		free += max(0, s.size-cost) / s.rate()
	}
	s.waste += max(0, at-free)
}

// decide returns when the call should go, and when it could go with no risk.
func decide(ballots []ballot) (goAt, safeAt float64) {
	slices.SortFunc(ballots, func(a, b ballot) int { return cmp.Compare(a.free, b.free) })
	var risk, slope, offset float64 // the waste at t is slope*t - offset
	for _, b := range ballots {
		risk += b.weight
	}
	goAt = never
	for _, b := range ballots {
		if slope > 0 {
			if worthIt := (risk + offset) / slope; worthIt < b.free {
				goAt = min(goAt, max(worthIt, safeAt))
			}
		}
		if safeAt, risk = b.free, risk-b.weight; risk < ignored || b.free == never {
			break
		}
		slope, offset = slope+b.weight/b.price, offset+b.weight*(b.free-b.waste)/b.price
	}
	return min(postpone(ballots, goAt), safeAt), safeAt
}

// postpone moves a test to when more servers have room, if the refusal that this may
// save clearly outweighs the quota that it may waste. The ballots are in the order of their room.
func postpone(ballots []ballot, goAt float64) float64 {
	const clearly = 5 // times; a test that is put off also teaches later
	var slope, wasted, saved, best float64
	later := goAt
	for _, b := range ballots {
		if b.free <= goAt {
			slope, wasted = slope+clearly*b.weight/b.price, wasted+b.weight*b.waste/b.price
			continue
		}
		// Waste beyond a refusal's worth counts too, or a test would be put off call after call.
		saved += b.weight
		if gain := saved - slope*(b.free-goAt) - max(0, wasted-1); gain > best {
			best, later = gain, b.free
		}
	}
	return later
}

// sent takes in a call that is leaving, and returns the chance that it is refused.
func (p *poll) sent(at float64, e *Event, admits func(*server) bool) (risk float64) {
	for i := range p.servers {
		if s := &p.servers[i]; !admits(s) {
			risk += s.weight
			s.weight *= overruled
		}
	}
	if p.lag = e.Outlook.Lag.Seconds(); risk > 0 {
		p.rescale()
	}
	s := p.best()
	resumed := e.Waited && at-p.sentAt > max(2*lagMargin*p.lag, s.length/10) && s.kind != Continuous && s.kind != Concurrency && s.kind != ""
	if p.sentAt = at; resumed && p.provenAt == 0 {
		p.provenAt = at + provenAfter*s.length
	}
	switch {
	case resumed && at < p.provenAt: // the poll may lack the true server
		p.gambledAt, p.afterwards = at, 1
	case risk >= gamble:
		for i := range p.servers {
			p.servers[i].waste /= 2 // the test that it paid for is made
		}
		p.gambledAt, p.afterwards = at, 1
	case p.afterwards > 0:
		p.afterwards++
	}
	return risk
}

// notBefore returns when the next call may follow a gamble. Calls only double in the
// time that a refusal takes, so a lost gamble costs about one.
func (p *poll) notBefore() float64 {
	if p.afterwards == 0 {
		return -never
	}
	return p.gambledAt + lagMargin*p.lag*math.Log2(p.afterwards+1)
}

// refused takes in the first refusal of an episode, of a call sent at the given risk.
func (p *poll) refused(at, risk float64, lag time.Duration) {
	p.lateness = p.latenessAt(at)
	if risk < gamble && len(p.servers) > 0 {
		p.lateness = min(max(2*p.lateness, min(firstLateness, p.jitter(0))), mostLateness)
	}
	p.refusedAt, p.lag, p.afterwards = at, lag.Seconds(), 0
}

// The chance that a server asks for a wait that has nothing to do with its count.
const (
	steadyHint = 0.1 // if that is a round number, and always the same
	wrongHint  = 0.002
)

// idleHint returns the chance of a hint from a server that always gives the same.
func idleHint(seconds float64) float64 {
	if slices.Contains([]float64{1, 2, 3, 5, 10, 15, 20, 30, minute, 2 * minute, 5 * minute, hour}, seconds) {
		return steadyHint
	}
	return wrongHint
}

// hintFits reports whether a refused call would have had room after the wait that it was
// told, and not well before. short says how much room is missing after a wait.
func hintFits(hint, blur float64, short func(wait float64) float64, noise float64) bool {
	if hint == math.Floor(hint) {
		blur++ // it may be rounded either way
	}
	after := short(hint + blur)
	if hint <= blur {
		return after <= noise
	}
	return after <= noise && after < short(0)-min(noise, 1)/2 && short(hint-blur) > -noise
}
