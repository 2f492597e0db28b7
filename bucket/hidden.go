package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

// searchState is how far the search for a hidden limit has come.
type searchState uint8

const (
	open      searchState = iota // no limit is known, and nothing is held back
	gathering                    // a call was refused; those that left with it may be too
	keeping                      // calls keep to the servers that fit the refusals
	probing                      // calls go past them, to see whether the limit is still there
	checking                     // a few calls follow a refusal at once, to see whether it came at random
	ignoring                     // it did, so nothing is held back
)

const (
	// A limit is tested after it has held calls back for testEvery seconds, so that
	// full speed is back within five minutes of its going away. A test costs a refusal,
	// so a limit that was there from the start, and has stood one test, is also left alone
	// for testCalls calls.
	testEvery   = 220.0
	testCalls   = 200.0
	longestHold = 30 * minute
	testGap     = 0.7 // of the limit's gap between calls, at most

	// So many refusals that no server expected are enough for a test at once.
	surprises = 3

	// One call's way is seldom longer than another's by more than this share of a lag. Where no
	// burst is allowed, that much of every gap is lost.
	wayShare = 0.25

	hiddenLogLife = 2 * hour
)

// hiddenUnit is what a hidden limit counts.
type hiddenUnit uint8

const (
	inCalls hiddenUnit = iota
	inInput
	inTokens
	hiddenUnits
)

var unitNames = [hiddenUnits]headers.Unit{headers.Requests, headers.InputTokens, headers.Tokens}

func (u hiddenUnit) of(input, output float64) float64 {
	return [...]float64{1, input, input + output}[u]
}

// Hidden paces calls against a limit that no header shows.
//
// A refusal shows that the server's allowance was empty, and a call that got through
// that it was not. After each episode of refusals the log is replayed to many
// possible servers, and calls keep to those that would have answered as this one did.
// The zero Hidden is ready for use.
type Hidden struct {
	clock
	state searchState
	poll  poll

	spent    [hiddenUnits]spendLog // by calls that were not refused
	tried    spendLog              // all calls, once any was refused
	ended    spendLog              // calls that were not refused, as they ended
	lastSent float64
	unseen   float64 // output that is expected of the calls in flight
	latency  float64 // recent mean seconds of a call

	episodes   []episode
	gatheredAt float64 // when gathering ends
	held       float64 // seconds for which calls have waited since the last refusal
	excess     float64 // calls sent past the limit in this test
	tested     bool    // the limit in force has stood a test
	peak       float64 // the most calls a second that the server has sustained
	contended  float64 // calls a second that got through, if many were refused
	recalled   *server
	check      strayCheck
	ignored    strays
}

// RecallHidden keeps to the limit that an earlier run saw at the given time.
func RecallHidden(at time.Time, s State) *Hidden {
	h := &Hidden{}
	h.begin(at)
	known := recallServer(h.clock, s)
	for unit, name := range unitNames {
		if name == s.Unit {
			known.unit = hiddenUnit(unit)
		}
	}
	if known.kind == Concurrency {
		known.length = 1
	} else {
		h.spent[known.unit].add(-tick, s.Size-s.Level)
		h.ended.add(-tick, h.spent[inCalls].total)
	}
	h.poll.choose([]server{known})
	h.state, h.recalled = keeping, &known
	return h
}

func (h *Hidden) begin(now time.Time) {
	h.epoch, h.lastSent = now, -tick
	for i := range h.spent {
		h.spent[i].keep = hiddenLogLife
	}
	h.tried.keep, h.ended.keep = hiddenLogLife, hiddenLogLife
}

// Wait implements [Limiter].
func (h *Hidden) Wait(now time.Time, c *Cost) Delay {
	var until float64
	at := h.at(now)
	switch h.state {
	case open, ignoring:
		return Delay{}
	case checking:
		until = h.lastSent + h.poll.lag
	case gathering:
		return Delay{For: max(duration(h.gatheredAt-at), 1), Reason: ReasonHidden}
	case probing:
		// Past the limit, calls go one by one at first, so that the test costs one refusal.
		until = h.lastSent + min(testGap*(h.vote(at, c)-h.lastSent), lagMargin*h.poll.lag/max(1, h.excess/2))
	case keeping:
		if until = h.vote(at, c); h.drySince() == never {
			until = min(until, h.testAt())
		}
		until = max(until, h.poll.notBefore())
	}
	return Delay{For: duration(until - at), Reason: ReasonHidden}
}

// vote returns when the poll lets a call go.
func (h *Hidden) vote(at float64, c *Cost) float64 {
	var room [2 * maxServers]ballot
	ballots, p := room[:0], &h.poll
	for i := range p.servers {
		s := &p.servers[i]
		b := ballot{waste: s.waste, weight: s.weight, price: max(leastDryGap/2, p.lag)}
		if s.kind == "" {
			b.free = h.lastSent + h.blindGap()
		} else {
			b = p.ballot(s, h.freeAt(s, at, s.unit.of(c.Input, c.Output)), h.perCall(s.unit), 1)
		}
		ballots = append(ballots, b)
	}
	goAt, _ := decide(ballots)
	if h.drySince() <= h.lastSent {
		return min(goAt, h.lastSent+longestDryGap)
	}
	if h.poll.best().kind == Concurrency {
		return goAt
	}
	return min(goAt, h.lastSent+testEvery)
}

// freeAt returns from when s has room for a call of the given cost.
func (h *Hidden) freeAt(s *server, at, cost float64) float64 {
	slack, most := h.poll.slack(s, at), max(0, s.size-cost)
	if s.unit != inCalls { // our estimates may be low
		most = max(0, most-2*h.noiseOf(s, s.size))
	}
	if s.kind == Continuous && s.unit == inTokens { // answers under way are the long ones, and a bucket's margin is paid only once
		most -= min(h.unseen, most/4)
	}
	switch g := h.logOf(s); s.kind {
	case Continuous:
		return s.anchor.at + (s.anchor.used+g.total-s.anchor.total-most)/s.rate() + slack
	case Concurrency:
		if mustEnd := g.total - math.Floor(most); mustEnd > h.ended.dropped {
			return max(h.lastSent, h.ended.reached(mustEnd)+h.poll.latenessAt(at))
		}
		return h.lastSent
	default:
		return s.freeAt(h.lastSent, most, func(t float64) float64 { return s.count(g, g.total, t, slack) })
	}
}

// used returns s's count now.
func (h *Hidden) used(s *server, at float64) float64 {
	switch g := h.logOf(s); s.kind {
	case Continuous:
		return max(0, s.anchor.used+g.total-s.anchor.total-s.rate()*(at-s.anchor.at))
	case Concurrency:
		return g.total - h.ended.total
	default:
		return s.count(g, g.total, at, 0)
	}
}

func (h *Hidden) logOf(s *server) *spendLog {
	if s.countsRefused {
		return &h.tried
	}
	return &h.spent[s.unit]
}

// perCall returns the mean cost of a call.
func (h *Hidden) perCall(u hiddenUnit) float64 {
	return max(h.spent[u].total/max(h.spent[inCalls].total, 1), 1)
}

// drySince returns when the refusals began, if no call has got through since.
func (h *Hidden) drySince() float64 {
	if n := len(h.episodes); n > 0 && h.spent[inCalls].since(h.episodes[n-1].at+reorderSpan) < halfCall {
		return h.episodes[n-1].drySince
	}
	return never
}

// testAt returns when the limit in force is due to be tested, if it holds calls back until then.
func (h *Hidden) testAt() float64 { return h.lastSent + h.testAfter() - h.held }

func (h *Hidden) testAfter() float64 {
	if rate := h.Rate(); rate > 0 && h.peak < 2*rate && h.tested {
		windows := 2 * h.poll.best().length
		return clamp(max(testCalls/rate, windows), testEvery, max(longestHold, windows))
	}
	return testEvery
}

// Rate returns the calls a second that the limit in force allows, or 0 without one.
func (h *Hidden) Rate() float64 {
	if h.state == open || len(h.poll.servers) == 0 || h.poll.best().kind == "" {
		return 0
	}
	s := h.poll.best()
	return s.rate() / h.perCall(s.unit)
}

// Apply implements [Limiter].
func (h *Hidden) Apply(e *Event) {
	if h.epoch.IsZero() {
		h.begin(e.At)
	}
	switch t, at := e.Ticket, h.at(e.At); e.Kind {
	case Sent:
		h.send(e, max(at, h.lastSent+tick))
	case Withdrawn:
		h.takeBack(t)
	case Refused:
		if h.takeBack(t); !e.Refusal.Explained {
			h.refused(e, at)
		}
	case Woken:
		if h.state == gathering && at >= h.gatheredAt && !h.endCheck(at) {
			h.refit(at, &e.Outlook)
		}
	case Settled:
		if !t.settled {
			h.settle(e, at)
		}
	}
}

func (h *Hidden) send(e *Event, at float64) {
	c, t := &e.Cost, e.Ticket
	*t = Ticket{point: point{at: at}, cost: *c}
	if h.state == keeping && e.Waited {
		if h.held += at - h.lastSent; h.held >= h.testAfter()-tick && h.drySince() == never {
			h.state, h.excess, h.held, h.tested = probing, 0, 0, true
		}
		for i := range h.poll.servers {
			if s, cost := &h.poll.servers[i], h.poll.servers[i].unit.of(c.Input, c.Output); s.kind == "" {
				s.waste += at - h.lastSent
			} else if len(h.poll.servers) > 1 {
				s.lose(at, max(h.freeAt(s, at, cost), h.lastSent-s.length), cost)
			}
		}
	}
	switch {
	case e.Unheeded:
		t.risk = 1
	case h.state == probing:
		h.test(at, c, t)
	case h.state == checking:
		t.risk = 1
		if h.check.sent++; !h.check.goesOn() {
			h.state, h.gatheredAt = gathering, at+lagMargin*h.poll.lag
		}
	case h.state == ignoring:
		h.ignored.recent *= 1 - 1/ignoredMemory
	case h.state == keeping:
		t.risk = h.poll.sent(at, e, func(s *server) bool { return h.admits(s, at, s.unit.of(c.Input, c.Output)) })
	}
	for unit := range hiddenUnits {
		h.spent[unit].add(at, unit.of(c.Input, c.Output))
	}
	h.unseen += c.Output
	if h.lastSent = at; h.tried.total > 0 {
		h.tried.add(at, 1)
	}
	if h.state == keeping && h.poll.mass < refitBelow {
		h.refit(at, &e.Outlook)
	}
}

// test takes in a call that may be past the limit. If enough are, the limit has gone.
func (h *Hidden) test(at float64, c *Cost, t *Ticket) {
	const past = 0.2 // of the limit, besides a few calls
	best := h.poll.best()
	for i := range h.poll.servers {
		s := &h.poll.servers[i]
		cost := s.unit.of(c.Input, c.Output)
		if early := s.kind != "" && h.freeAt(s, at, cost) > at; !h.admits(s, at, cost) || early && s.size < 2*cost {
			t.risk += s.weight
		}
	}
	if t.risk > 1-2*gamble {
		h.excess++
	}
	if t.risk = 1; best.kind == "" || h.excess > openingCalls/2+past*best.size/h.perCall(best.unit) {
		h.state, h.poll.servers, h.tested = open, nil, false
	}
}

// admits reports whether s would take a call now. A bucket is charged for it either way.
func (h *Hidden) admits(s *server, at, cost float64) bool {
	if s.kind == "" {
		return true
	}
	used := h.used(s, at)
	if s.kind == Continuous {
		s.anchor = anchor{at: at, total: h.logOf(s).total, used: used}
	}
	return used+min(cost, s.size) <= s.size+h.noiseOf(s, s.size)
}

// takeBack removes a call that the server did not take.
func (h *Hidden) takeBack(t *Ticket) {
	if t.settled {
		return
	}
	h.unseen -= t.cost.Output
	if t.settled = true; h.tried.total == 0 {
		h.tried = h.spent[inCalls]
		h.tried.entries = append([]entry(nil), h.tried.entries...)
	}
	for unit := range hiddenUnits {
		h.spent[unit].amend(t.at, -unit.of(t.cost.Input, t.cost.Output))
	}
}

// settle replaces the estimates of a call's tokens with their real number.
func (h *Hidden) settle(e *Event, at float64) {
	const young = 2000 // calls; past that, it is worth the time only on a server that has refused one
	t := e.Ticket
	h.ended.add(at, 1)
	h.unseen -= t.cost.Output
	h.latency += (at - t.at - h.latency) / min(h.ended.total, latencyCalls)
	if len(h.episodes) == 0 && h.state == open && h.ended.total > young {
		return
	}
	for unit := inInput; unit < hiddenUnits; unit++ {
		h.spent[unit].amend(t.at, unit.of(e.Input, e.Output)-unit.of(t.cost.Input, t.cost.Output))
	}
}

func (h *Hidden) refused(e *Event, at float64) {
	t, r, n := e.Ticket, &e.Refusal, len(h.episodes)
	if h.state == ignoring {
		if h.ignored.takes(at) {
			return
		}
		h.state = open
	} else if h.check.sent > 0 {
		h.check.note()
	}
	checks := h.state == checking
	if !r.First && n > 0 {
		if last := &h.episodes[n-1]; t.at < last.at && t.at > last.at-overtakeSpan {
			last.at, last.cost = t.at, t.cost
		}
		if h.state != gathering && !checks {
			return
		}
	} else {
		h.note(episode{at: t.at, heard: at, cost: t.cost, Refusal: *r})
		h.poll.wayDiffers = wayShare * e.Outlook.Lag.Seconds()
		h.poll.refused(at, t.risk, e.Outlook.Lag)
		// Refusals that no server expected bring the test forward, since they may be stray ones.
		if h.held += h.testAfter() / surprises; t.risk >= gamble || h.state == open {
			h.held = 0
		}
		checks = checks || h.check.sent == 0 && h.startsCheck(at, r)
	}
	if checks && h.check.goesOn() {
		h.state = checking
		return
	}
	// Calls that left after this one are refused by then, or were not.
	h.state, h.gatheredAt = gathering, max(at, h.lastSent+lagMargin*e.Outlook.Lag.Seconds())
}

// State implements [Limiter].
func (h *Hidden) State(now time.Time) State {
	if h.Rate() == 0 {
		return State{}
	}
	s := h.poll.best()
	state := State{Name: ReasonHidden, Unit: unitNames[s.unit], Kind: s.kind, Size: s.size, Level: s.size - h.used(s, h.at(now)), Window: windowOf(s.length)}
	if s.kind == Concurrency {
		state.Unit, state.Window = headers.Concurrency, 0
	} else if s.periodic() {
		state.Edge = h.time(s.end)
	}
	return state
}
