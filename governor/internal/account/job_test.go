package account_test

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/internal/account"
	"github.com/pacer/pacer/governor/internal/classify"
	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/governor/internal/wire"
	"github.com/pacer/pacer/headers"
)

// A job is a backlog of calls to one server, on a clock of its own. One seed gives one result.
type job struct {
	server
	calls     int
	answer    float64 // mean seconds; zero means 1
	way       float64 // the least seconds to the server; zero means 0.02
	stray     float64 // share of calls that are refused at random
	processes int     // that share the calls and know nothing of each other; zero means 1

	dice    *rand.Rand
	start   time.Time
	now     float64
	events  []event // the soonest first
	pending []call
	outcome
}

type event struct {
	at float64
	do func()
}

type call struct{ tokens, takes float64 }

type outcome struct {
	speed    float64 // beside a client that knows the limit, in per cent
	refusals int
	took     float64 // until the last call was admitted
	admitted []int   // by process
	found    bucket.State
}

type process struct {
	*job
	id      int
	account *account.Account
	timer   int // tells the timer in force from those that it replaced
}

func (j job) run(seed uint64) outcome {
	j.dice = rand.New(rand.NewPCG(seed, 0))
	phase := 3600 * j.dice.Float64()
	j.start = time.Date(2026, 1, 1, 0, 0, 0, int(phase*1e9), time.UTC)
	for range j.calls {
		j.pending = append(j.pending, call{float64(200 + j.dice.IntN(1600)), cmp.Or(j.answer, 1) * (0.5 + j.dice.Float64())})
	}
	ideal := j.server
	ideal.begin(phase)
	best := ideal.soonestEnd(j.pending)

	j.begin(phase)
	j.admitted = make([]int, cmp.Or(j.processes, 1))
	for id := range j.admitted {
		p := &process{job: &j, id: id, account: account.New(account.Options{})}
		j.after(0.01*float64(id), p.pump)
	}
	const patience = 20 // times the ideal, after which the job counts as stalled
	for len(j.events) > 0 && j.now < patience*(best+60) {
		next := j.events[0]
		j.now, j.events = next.at, j.events[1:]
		next.do()
	}
	if len(j.pending) == 0 {
		j.speed = 100 * best / j.took
	}
	return j.outcome
}

func (s *server) amountOf(c call) float64 {
	if s.tokens {
		return c.tokens
	}
	return 1
}

// soonestEnd returns when a client that knows the limit has the last of these calls admitted.
func (s *server) soonestEnd(calls []call) (at float64) {
	// Nobody who has to ask first gains from a window that ends at once.
	const firstAnswers = 3 // seconds
	at = firstAnswers
	for _, c := range calls {
		for amount := s.amountOf(c); s.usedAt(at)+amount > s.size || !s.admit(at, amount, c.takes); {
			if next := at + s.until(at, s.size-amount); s.changeAt > at && s.changeAt <= next {
				at, s.size = s.changeAt, s.newSize
			} else {
				at = next
			}
		}
	}
	return at
}

func (j *job) clock() time.Time { return j.start.Add(time.Duration(j.now * 1e9)) }

func (j *job) after(seconds float64, do func()) {
	at := j.now + seconds
	i, _ := slices.BinarySearchFunc(j.events, at, func(e event, at float64) int { return cmp.Or(cmp.Compare(e.at, at), -1) })
	j.events = slices.Insert(j.events, i, event{at, do})
}

// network returns the time of one way. It varies, so calls overtake each other.
func (j *job) network() float64 { return cmp.Or(j.way, 0.02) * (1 + j.dice.Float64()/2) }

// pump does what a scope's queue does: it sends calls until one has to wait, and sets a timer.
func (p *process) pump() {
	for p.timer++; len(p.pending) > 0; {
		c := p.pending[0]
		load := cost.Estimated(wire.Request{Input: c.tokens, Rough: c.tokens})
		asks := account.Call{Load: &load, Behind: len(p.pending) - 1, Waited: p.now > 0.01*float64(p.id)}
		if wait := p.account.Wait(p.clock(), asks).For; wait > 0 {
			timer := p.timer
			p.after(wait.Seconds()+1e-6, func() {
				if timer == p.timer {
					p.account.Wake(p.clock())
					p.pump()
				}
			})
			return
		}
		flight := new(account.Flight)
		p.pending = p.pending[1:]
		p.account.Send(p.clock(), flight, asks)
		p.after(p.network(), func() { p.arrive(c, flight) })
	}
}

func (p *process) arrive(c call, flight *account.Flight) {
	amount := p.amountOf(c)
	admitted := (p.stray == 0 || p.dice.Float64() >= p.stray) && p.admit(p.now, amount, c.takes)
	header := p.header(p.now, amount, !admitted)
	if !admitted {
		p.refusals++
		p.after(p.lag+p.network(), func() {
			p.pending = slices.Insert(p.pending, 0, c)
			p.hear(c, flight, http.StatusTooManyRequests, header)
		})
		return
	}
	p.took = p.now
	p.admitted[p.id]++
	p.after(c.takes, func() {
		if p.stampsLate {
			header = p.header(p.now, amount, false)
		}
		p.after(p.network(), func() { p.hear(c, flight, http.StatusOK, header) })
	})
}

func (p *process) hear(c call, flight *account.Flight, status int, header http.Header) {
	finish(p.account, p.clock(), flight, answer{status, header, "", c.tokens})
	if len(p.pending) > 0 {
		if limit := tightest(p.account, p.clock()); limit.Kind != "" {
			p.found = limit
		}
	}
	p.pump()
}

// answer is a whole response, to a call of so many input tokens.
type answer struct {
	status int
	header http.Header
	body   string
	tokens float64
}

// finish does with a response what the transport does.
func finish(a *account.Account, now time.Time, flight *account.Flight, got answer) {
	head := account.Response{Status: got.status, Report: headers.Parse(got.header, now), Whole: true}
	served := got.status == http.StatusOK
	if !served {
		head.Verdict = classify.Judge(classify.Evidence{Status: got.status, Header: got.header, Report: head.Report, Body: wire.ParseError([]byte(got.body))})
		head.Verdict.Took(now.Sub(flight.SentAt))
	}
	a.Answer(now, flight, &head, nil)
	a.Settle(now, flight, account.End{
		Served: served, Complete: served, Failed: !served,
		Usage: wire.Usage{Input: got.tokens, InputKnown: served, OutputKnown: served},
	})
}

// tightest returns the limit with the least share left, or the zero State.
func tightest(a *account.Account, now time.Time) (found bucket.State) {
	for _, l := range a.Limits() {
		if s := l.State(now); s.Kind != "" && (found.Kind == "" || s.Level/s.Size < found.Level/found.Size) {
			found = s
		}
	}
	return found
}
