package bucket_test

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

const lag = 100 * time.Millisecond

// send tells l of a call, and returns its ticket.
func send(l bucket.Limiter, seconds, amount float64) *bucket.Ticket {
	ticket := new(bucket.Ticket)
	l.Apply(&bucket.Event{Kind: bucket.Sent, At: at(seconds), Ticket: ticket, Cost: bucket.Cost{Amount: amount}, Outlook: bucket.Outlook{Lag: lag}})
	return ticket
}

// end tells l how a call has ended.
func end(l bucket.Limiter, seconds float64, ticket *bucket.Ticket, e bucket.Event) {
	e.At, e.Ticket, e.Outlook.Lag = at(seconds), ticket, lag
	l.Apply(&e)
	l.Apply(&bucket.Event{Kind: bucket.Settled, At: e.At, Ticket: ticket, Cost: bucket.Cost{Amount: ticket.Amount()}})
}

func answered(r *headers.Limit) bucket.Event { return bucket.Event{Kind: bucket.Answered, Reading: r} }

func refused(r bucket.Refusal) bucket.Event { return bucket.Event{Kind: bucket.Refused, Refusal: r} }

func waitOf(l bucket.Limiter, seconds float64) bucket.Delay {
	return l.Wait(at(seconds), &bucket.Cost{Amount: 1, Sure: 1})
}

func known[T float64 | time.Duration](value T) headers.Optional[T] {
	return headers.Optional[T]{Value: value, Known: true}
}

// reading is from a bucket of requests that refills in a minute.
func reading(size, remaining float64) *headers.Limit {
	return &headers.Limit{
		Name: "requests", Unit: headers.Requests, Limit: known(size), Remaining: known(remaining),
		Reset: known(time.Duration((size - remaining) / size * float64(time.Minute))), ResetStep: time.Millisecond,
	}
}

// history is a seeded run of calls to a server that takes so many in each half minute. It
// goes faster than that, whatever the limiters say, and is told to each of them alike.
type history struct {
	*rand.Rand
	limiters []bucket.Limiter
	explains bool // its refusals, by its headers
	now      float64
	admitted []float64
	flying   []flight
}

type flight struct {
	tickets []*bucket.Ticket
	outcome bucket.Event
}

const historyLimit = 20

func (h *history) step() {
	h.now += h.ExpFloat64() / 2
	switch n := h.IntN(5); {
	case n < 2 && len(h.flying) < historyLimit/4:
		h.send()
	case n < 4 && len(h.flying) > 0:
		i := h.IntN(len(h.flying))
		for k, l := range h.limiters {
			end(l, h.now, h.flying[i].tickets[k], h.flying[i].outcome)
		}
		h.flying = slices.Delete(h.flying, i, i+1)
	default:
		for _, l := range h.limiters {
			l.Apply(&bucket.Event{Kind: bucket.Woken, At: at(h.now), Outlook: bucket.Outlook{Lag: lag}})
		}
	}
}

func (h *history) send() {
	const window = 30
	h.admitted = slices.DeleteFunc(h.admitted, func(sent float64) bool { return sent <= h.now-window })
	f := flight{outcome: refused(bucket.Refusal{First: true, Dry: 1, Blamed: true, Explained: h.explains, Binding: h.IntN(2) == 0})}
	if len(h.admitted) < historyLimit {
		h.admitted, f.outcome = append(h.admitted, h.now), answered(nil)
	}
	reset := time.Duration(math.Ceil(h.admitted[0]+window-h.now)) * time.Second
	f.outcome.Refusal.Hint, f.outcome.Reading = reset, reading(historyLimit, float64(historyLimit-len(h.admitted)))
	f.outcome.Reading.Reset, f.outcome.Reading.ResetStep = known(reset), time.Second
	for _, l := range h.limiters {
		f.tickets = append(f.tickets, send(l, h.now, 1))
	}
	h.flying = append(h.flying, f)
}

// Twins hear of the same events, and only one is asked questions, about the future too.
func TestAskingChangesNothing(t *testing.T) {
	remembered := bucket.State{Name: "requests", Unit: headers.Requests, Kind: bucket.Continuous, Size: historyLimit, Stated: true, Level: 5, Window: time.Minute}
	for name, create := range map[string]func() bucket.Limiter{
		"reported":          func() bucket.Limiter { return bucket.NewReported(start, *reading(historyLimit, 19), bucket.Sharing{}) },
		"reported recalled": func() bucket.Limiter { return bucket.RecallReported(start, remembered, bucket.Sharing{Reserve: 0.1}) },
		"hidden":            func() bucket.Limiter { return new(bucket.Hidden) },
		"hidden recalled":   func() bucket.Limiter { return bucket.RecallHidden(start, remembered) },
		"declared":          func() bucket.Limiter { return bucket.NewDeclared(start, "RPM", headers.Requests, 40) },
		"slots":             func() bucket.Limiter { return slotsOf{bucket.NewSlots(start, 2)} },
		"pause":             func() bucket.Limiter { return new(bucket.Pause) },
		"brake":             func() bucket.Limiter { return new(bucket.Brake) },
		"ramp":              func() bucket.Limiter { return new(bucket.Ramp) },
	} {
		t.Run(name, func(t *testing.T) {
			waits := 0
			for seed := range uint64(3) {
				asked, twin := create(), create()
				h := history{Rand: rand.New(rand.NewPCG(seed, 0)), limiters: []bucket.Limiter{asked, twin}, explains: name == "brake"}
				for step := range 300 {
					h.step()
					for _, ahead := range []float64{0, h.Float64(), 3600 * h.Float64()} {
						cost := bucket.Cost{Amount: 1, Sure: 1, SureAhead: float64(h.IntN(3)), Behind: h.IntN(10), Input: 2 * bucket.OpeningTokens * h.Float64()}
						given := cost
						if asked.State(at(h.now + ahead)); asked.Wait(at(h.now+ahead), &cost).For > 0 {
							waits++
						}
						if cost != given || !reflect.DeepEqual(asked, twin) {
							t.Fatalf("seed %d, step %d: a question about %.1f s ahead has changed something", seed, step, ahead)
						}
					}
				}
			}
			if waits == 0 {
				t.Error("no call ever had to wait, so the questions show nothing")
			}
		})
	}
}

// slotsOf keeps its size, since the readings are of another limit.
type slotsOf struct{ *bucket.Slots }

func (s slotsOf) Apply(e *bucket.Event) {
	bare := *e
	bare.Reading = nil
	s.Slots.Apply(&bare)
}
