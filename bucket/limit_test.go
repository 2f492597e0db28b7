package bucket_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

var one = bucket.Cost{Amount: 1}

func count(n float64) headers.Optional[float64] {
	return headers.Optional[float64]{Value: n, Known: true}
}

func reading(unit headers.Unit, limit, remaining float64, reset, step time.Duration) bucket.Reading {
	return bucket.Reading{Limit: headers.Limit{
		Unit: unit, Limit: count(limit), Remaining: count(remaining),
		Reset: headers.Optional[time.Duration]{Value: reset, Known: step > 0}, ResetStep: step,
	}}
}

// perMinute is a reading of a minute's bucket, as OpenAI gives it.
func perMinute(unit headers.Unit, limit, remaining float64) bucket.Reading {
	return reading(unit, limit, remaining, time.Duration((limit-remaining)/limit*float64(time.Minute)), time.Millisecond)
}

// follow starts a Limit from one call that is answered at once.
func follow(cost bucket.Cost, first bucket.Reading, reserve float64) *bucket.Limit {
	l := bucket.NewLimit(start, start, first.Limit, reserve)
	ticket := l.Charge(start, cost)
	l.Observe(start, &ticket, first)
	l.Settle(start, &ticket, cost.Amount-cost.Held, cost.Held)
	return l
}

func TestWindowComesFromTheReset(t *testing.T) {
	for reset, want := range map[time.Duration]time.Duration{
		6 * time.Millisecond:    time.Minute,
		360 * time.Millisecond:  time.Hour,
		8640 * time.Millisecond: 24 * time.Hour,
	} {
		l := follow(one, reading(headers.Requests, 10_000, 9999, reset, time.Millisecond), 0)
		if l.Kind() != bucket.Continuous || l.Window() != want {
			t.Errorf("a reset of %v gives a %s of %v, want a bucket of %v", reset, l.Kind(), l.Window(), want)
		}
	}
}

func TestFirstReadingIsBelieved(t *testing.T) {
	l := follow(one, perMinute(headers.Requests, 500, 5), 0)
	wantNear(t, "the level", l.Level(start), 5, 1e-3)
}

func TestCallsInFlightAreCountedOnce(t *testing.T) {
	l := follow(one, perMinute(headers.Requests, 60, 30), 0)
	a, b := l.Charge(start, one), l.Charge(start, one)
	for range 5 {
		l.Charge(start, one)
	}
	l.Observe(start, &b, perMinute(headers.Requests, 60, 28))
	wantNear(t, "the level after the later reading", l.Level(start), 23, 1e-3)
	l.Observe(start, &a, perMinute(headers.Requests, 60, 29))
	wantNear(t, "the level after the earlier one", l.Level(start), 23, 1e-3)
}

func TestOldReadingIsBroughtUpToDate(t *testing.T) {
	l := follow(one, perMinute(headers.Requests, 600, 300), 0)
	slow := l.Charge(start, one)
	for i := range 200 {
		l.Charge(at(float64(i)/10), one)
	}
	// Someone else had taken 50 before the slow call arrived.
	l.Observe(at(20), &slow, perMinute(headers.Requests, 600, 249))
	wantNear(t, "the level", l.Level(at(20)), 249+200-200, 1e-3)
}

func TestCallThatOvertakesABurstRaisesNothing(t *testing.T) {
	l := follow(one, perMinute(headers.Requests, 600, 599), 0)
	var last bucket.Ticket
	for i := range 300 {
		last = l.Charge(at(float64(i)/100), one)
	}
	before := l.Level(at(3))
	l.Observe(at(3), &last, perMinute(headers.Requests, 600, 599))
	wantNear(t, "the level", l.Level(at(3)), before, 1)
}

func TestRefundOutlastsAnOlderReading(t *testing.T) {
	small, huge := bucket.Cost{Amount: 1000}, bucket.Cost{Amount: 50_000}
	l := follow(small, perMinute(headers.Tokens, 30_000, 29_000), 0)
	served, refused := l.Charge(start, small), l.Charge(start, huge)
	l.Refund(start, &refused)
	l.Refund(start, &refused)
	l.Observe(start, &served, perMinute(headers.Tokens, 30_000, 28_000))
	wantNear(t, "the level", l.Level(start), 28_000, 1e-2)
}

func TestHeldOutputGivesWayToTheRealCount(t *testing.T) {
	l := follow(bucket.Cost{Amount: 100}, perMinute(headers.Tokens, 6000, 3000), 0)
	ticket := l.Charge(start, bucket.Cost{Amount: 300, Held: 200})
	wantNear(t, "the extra charge", l.Settle(start, &ticket, 100, 500), 300, 0)
	wantNear(t, "the level", l.Level(start), 2400, 1e-2)
	wantNear(t, "a second settlement", l.Settle(start, &ticket, 100, 500), 0, 0)
}

func TestMarginIsPaidOnce(t *testing.T) {
	l := follow(one, perMinute(headers.Requests, 600, 599), 0)
	server, now, sent := bucket.New(start, 600, 10), start, 0
	for now.Before(at(1200)) {
		if wait := l.Wait(now, one); wait > 0 {
			now = now.Add(wait)
			continue
		}
		ticket := l.Charge(now, one)
		if server.Charge(now, 1); server.Level(now) < 0 {
			t.Fatalf("call %d would be refused", sent)
		}
		r := perMinute(headers.Requests, 600, server.Level(now))
		r.Remaining.Value = math.Floor(r.Remaining.Value)
		l.Observe(now, &ticket, r)
		sent++
	}
	wantNear(t, "the calls sent in twenty minutes", float64(sent), 600+12_000-15, 15)
}

func TestReserveIsLeftAlone(t *testing.T) {
	l := follow(one, perMinute(headers.Requests, 600, 100), 0.3)
	if wait := l.Wait(start, one); wait < 8*time.Second {
		t.Errorf("the wait is %v, want the 8 s until 30%% remains, or more", wait)
	}
}

func TestSurprisingReadingIsCheckedWithinMinutes(t *testing.T) {
	l := follow(one, reading(headers.Requests, 1, 0, 30*24*time.Hour, time.Second), 0)
	wantNear(t, "the wait", l.Wait(start, one).Seconds(), 120, 1)
	if soonest := l.Soonest(start, 1, 1); soonest < 29*24*time.Hour {
		t.Errorf("until then the reading stands, but the least wait is %v", soonest)
	}
}

func TestNoReadingsBreakTheArithmetic(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(from ...float64) float64 { return from[random.IntN(len(from))] }
		wild := func() bucket.Reading {
			r := reading(headers.Tokens, pick(0.1, 1, 60, 1e6, 1e15), pick(0, 1, 59, 1e6, 1e15),
				time.Duration(pick(-3e9, 0, 1e6, 59e9, 864e11)), time.Duration(pick(0, 1e6, 1e9)))
			r.Limit.Limit.Known, r.Cost.Known = random.IntN(4) > 0, random.IntN(20) == 0
			r.Window, r.Rounding = time.Duration(pick(0, 0, 1e9, 60e9)), pick(0, 0, 500)
			r.Refused, r.AtEnd = random.IntN(5) == 0, random.IntN(5) == 0
			return r
		}
		l, now := follow(one, wild(), 0), start
		for range 100 {
			cost := bucket.Cost{Amount: pick(1, 100, 1e6), Held: pick(0, 1), Error: pick(0, 0.2)}
			ticket := l.Charge(now, cost)
			now = now.Add(time.Duration(pick(0, 1e7, 5e9, 4e12)))
			l.Observe(now, &ticket, wild())
			l.Settle(now, &ticket, cost.Amount, pick(0, 50, 1e9))
			if level, wait := l.Level(now), l.Wait(now, cost); math.IsNaN(level) || math.IsInf(level, 0) || wait > time.Hour+time.Second {
				t.Fatalf("seed %d: level %v, wait %v", seed, level, wait)
			}
		}
	}
}

func TestStreamedOutputHoldsCallsBack(t *testing.T) {
	cost := bucket.Cost{Amount: 30, Held: 30}
	l := follow(cost, perMinute(headers.OutputTokens, 6000, 2000), 0)
	wantNear(t, "the wait", l.Wait(at(5), cost).Seconds(), 0, 0)
	l.Streamed(3000) // a debt of 500 by then, which takes 5 seconds to refill
	wantNear(t, "the wait during a long answer", l.Wait(at(5), cost).Seconds(), 6.5, 1)
}

func TestSmallCallThatOvertakesALargeOneRaisesNothing(t *testing.T) {
	l := follow(bucket.Cost{Amount: 100}, perMinute(headers.InputTokens, 30_000, 9900), 0)
	l.Charge(at(1), bucket.Cost{Amount: 8000})
	small := l.Charge(at(1.02), bucket.Cost{Amount: 100})
	before := l.Level(at(1.1))
	l.Observe(at(1.1), &small, perMinute(headers.InputTokens, 30_000, 10_300))
	wantNear(t, "the level", l.Level(at(1.1)), before, 100)
}

func TestRoundingOfAFullBucketIsNotCompany(t *testing.T) {
	full := reading(headers.OutputTokens, 9300, 9000, 0, time.Second)
	full.Rounding = 500
	cost := bucket.Cost{Amount: 10, Held: 10}
	l := follow(cost, full, 0)
	for i := 1.0; i < 1000; i++ {
		ticket := l.Charge(at(0.6*i), cost)
		l.Observe(at(0.6*i+0.05), &ticket, full)
		l.Settle(at(0.6*i+0.2), &ticket, 0, 10)
	}
	if company := l.Company(); company > 0 {
		t.Errorf("others seem to spend %.1f for each token of ours", company)
	}
}
