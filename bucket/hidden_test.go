package bucket_test

import (
	"slices"
	"testing"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

// flood sends calls of two seconds each as fast as h allows, from one time to
// another, to a server that sees the times of those that it has accepted.
func flood(h *bucket.Hidden, from, to float64, admits func(now time.Time, accepted []time.Time) bool) (accepted []time.Time, refused int) {
	const latency = 2 * time.Second
	h.Answered(bucket.Mark{}, latency, 0)
	for now := at(from); now.Before(at(to)); {
		inFlight := since(accepted, now.Add(-latency))
		if wait := h.Wait(now, 0, inFlight); wait > 0 {
			now = now.Add(min(wait, 20*time.Millisecond)) // a call may end meanwhile
			continue
		}
		mark := h.Sent(now, 0, inFlight, true)
		if admits(now, accepted) {
			accepted = append(accepted, now)
			continue
		}
		refused++
		pause, _ := h.Refused(now, mark, bucket.Refusal{})
		now = now.Add(pause)
	}
	return accepted, refused
}

func since(times []time.Time, from time.Time) int {
	i, _ := slices.BinarySearchFunc(times, from, time.Time.Compare)
	return len(times) - i
}

func refilling(size, perSecond float64) func(time.Time, []time.Time) bool {
	b := bucket.New(start, size, perSecond)
	return func(now time.Time, _ []time.Time) bool {
		if b.Level(now) < 1 {
			return false
		}
		b.Charge(now, 1)
		return true
	}
}

func atMost(n int, window time.Duration) func(time.Time, []time.Time) bool {
	return func(now time.Time, accepted []time.Time) bool { return since(accepted, now.Add(-window)) < n }
}

func TestHiddenLimitsAreToldApart(t *testing.T) {
	for name, c := range map[string]struct {
		admits func(time.Time, []time.Time) bool
		kind   bucket.Kind
		limit  float64
		most   float64 // calls in twenty minutes
	}{
		"a minute's bucket": {refilling(120, 2), bucket.Continuous, 120, 2520},
		"no burst":          {refilling(1, 5), bucket.Continuous, 300, 6000},
		"a sliding minute":  {atMost(100, time.Minute), bucket.SlidingWindow, 100, 2000},
		"ten seconds":       {atMost(50, 10*time.Second), bucket.SlidingWindow, 50, 6000},
		"fifteen seconds":   {atMost(40, 15*time.Second), bucket.SlidingWindow, 40, 3200},
		"half a minute":     {atMost(60, 30*time.Second), bucket.SlidingWindow, 60, 2400},
		"calls in flight":   {atMost(12, 2*time.Second), bucket.Concurrency, 12, 7200},
	} {
		t.Run(name, func(t *testing.T) {
			var h bucket.Hidden
			accepted, refused := flood(&h, 0, 1200, c.admits)
			if got := float64(len(accepted)); got < 0.95*c.most || float64(refused) > got/100 {
				t.Errorf("%v of %v calls accepted and %d refused; want 95%%, and 1 in 100", got, c.most, refused)
			}
			found, _ := h.Found(at(1200), 0)
			if found.Kind != c.kind {
				t.Errorf("found a %q, want a %q", found.Kind, c.kind)
			}
			wantNear(t, "the limit", found.Limit, c.limit, c.limit/20)
		})
	}
}

func TestHiddenLimitIsShedWithinFiveMinutes(t *testing.T) {
	for _, admits := range []func(time.Time, []time.Time) bool{refilling(30, 0.5), atMost(30, time.Minute), atMost(2, 2*time.Second)} {
		var h bucket.Hidden
		flood(&h, 0, 900, admits)
		accepted, _ := flood(&h, 900, 1260, refilling(1200, 20))
		if got := since(accepted, at(1200)); got < 1100 {
			t.Errorf("%d calls in the sixth minute after the limit rose to 1,200", got)
		}
	}
}

func TestOneBurstOfRefusalsIsOneEpisode(t *testing.T) {
	var h bucket.Hidden
	var marks []bucket.Mark
	for i := range 80 {
		marks = append(marks, h.Sent(start, 0, i, false))
	}
	episodes := 0
	for _, mark := range marks[60:] {
		if _, first := h.Refused(at(0.1), mark, bucket.Refusal{}); first {
			episodes++
		}
	}
	found, _ := h.Found(at(0.1), 60)
	if episodes != 1 || found.Limit != 60 {
		t.Errorf("%d episodes, and a limit of %v; want one, and the 60 calls that got through", episodes, found.Limit)
	}
}

func TestEveryRefusalOfAnEpisodeCountsTheSameCalls(t *testing.T) {
	const quota = 40
	for _, refusals := range []int{1, 2, 3} {
		var h bucket.Hidden
		var marks []bucket.Mark
		for i := range quota + refusals {
			marks = append(marks, h.Sent(at(0.04*float64(i)), 0, i, true))
		}
		for _, mark := range marks[quota:] {
			h.Refused(at(1.75), mark, bucket.Refusal{})
		}
		h.Refused(at(3.1), h.Sent(at(3), 0, 0, true), bucket.Refusal{})
		if found, _ := h.Found(at(3.1), 0); found.Kind != bucket.SlidingWindow || found.Limit != quota {
			t.Errorf("after %d refusals together: %+v, want a window of %d calls", refusals, found, quota)
		}
	}
}

func TestShortWindowIsFoundAtItsSecondRefusal(t *testing.T) {
	var h bucket.Hidden
	fill := func(from, gap float64, hint time.Duration) {
		for i := range 20 {
			h.Sent(at(from+gap*float64(i)), 0, i%7, true)
		}
		h.Refused(at(from+20*gap+0.05), h.Sent(at(from+20*gap), 0, 0, true), bucket.Refusal{Hint: hint})
	}
	fill(0, 0.125, 8*time.Second)
	fill(10.5, 0.48, time.Second)
	if found, _ := h.Found(at(21), 0); found.Kind != bucket.SlidingWindow || found.Limit != 20 || found.Window != 10*time.Second {
		t.Errorf("found %+v, want a window of 20 calls in 10 s", found)
	}
}

func TestNamedQuotaIsTaken(t *testing.T) {
	var h bucket.Hidden
	h.Sent(start, 500, 0, false)
	h.Refused(start, h.Sent(start, 500, 1, false), bucket.Refusal{Unit: headers.InputTokens, Quota: 250_000})
	found, _ := h.Found(start, 0)
	if found.Unit != headers.InputTokens {
		t.Errorf("the unit is %q, want input tokens", found.Unit)
	}
	wantNear(t, "the limit", found.Limit, 250_000, 2500)
}

func TestSendingSlowsButGoesOnWhileEverythingIsRefused(t *testing.T) {
	var h bucket.Hidden
	never := func(time.Time, []time.Time) bool { return false }
	flood(&h, 0, 120, never)
	if _, refused := flood(&h, 120, 720, never); refused < 10 || refused >= 60 {
		t.Errorf("%d calls in ten minutes, want fewer than one in 10 s, and one a minute at least", refused)
	}
}

// With answers of one length, a rate also refuses at a steady number in flight.
func TestHiddenLimitsOfManySizes(t *testing.T) {
	for _, perSecond := range []float64{1, 2, 3, 5, 10, 25} {
		for name, c := range map[string]struct {
			admits func(time.Time, []time.Time) bool
			most   float64 // seconds' worth in twenty minutes
		}{
			"no burst":        {refilling(1, perSecond), 1200},
			"a second's":      {refilling(perSecond, perSecond), 1200},
			"five seconds'":   {refilling(5*perSecond, perSecond), 1205},
			"a minute's":      {refilling(60*perSecond, perSecond), 1260},
			"a sliding one":   {atMost(int(perSecond), time.Second), 1200},
			"calls in flight": {atMost(int(2*perSecond), 2*time.Second), 1200},
		} {
			var h bucket.Hidden
			accepted, refused := flood(&h, 0, 1200, c.admits)
			// The search takes a dozen refusals or so, however slow the limit.
			if got := float64(len(accepted)); got < 0.94*c.most*perSecond || float64(refused) > max(got/100, 18) {
				t.Errorf("%v a second, %s: %.1f%% of the most, with %d refusals in %v", perSecond, name, 100*got/c.most/perSecond, refused, got)
			}
		}
	}
}
