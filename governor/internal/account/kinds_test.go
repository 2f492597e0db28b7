package account_test

import (
	"slices"
	"testing"

	"github.com/pacer/pacer/bucket"
)

const (
	refill  = bucket.Continuous
	fixed   = bucket.FixedWindow
	sliding = bucket.SlidingWindow
	counter = bucket.SlidingCounter
	slots   = bucket.Concurrency
)

const seeds = 3

// wantPaced runs each job on every seed. It must reach a speed, in per cent of the best
// possible, with at most so many refusals for every 100 calls.
func wantPaced(t *testing.T, speed, refusals float64, jobs map[string]job) {
	for name, j := range jobs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(seeds) {
				got := j.run(seed)
				per100 := 100 * float64(got.refusals) / float64(j.calls)
				report := t.Logf
				if got.speed < speed || per100 > refusals {
					report = t.Errorf
				}
				report("seed %d: speed %.1f%% (want %v), %.1f refusals in 100 (want %v); found a %s of %.0f %s in %v",
					seed, got.speed, speed, per100, refusals, got.found.Kind, got.found.Size, got.found.Unit, got.found.Window)
			}
		})
	}
}

func TestServerThatShowsItsLimit(t *testing.T) {
	wantPaced(t, 95, 1, map[string]job{
		"bucket":                              {calls: 600, server: server{kind: refill, size: 60, shows: countAndReset}},
		"bucket with no reset":                {calls: 600, server: server{kind: refill, size: 60, shows: count}},
		"bucket of tokens":                    {calls: 600, server: server{kind: refill, size: 60_000, tokens: true, shows: countAndReset}},
		"bucket with slow answers":            {calls: 900, answer: 30, server: server{kind: refill, size: 60, shows: countAndReset}},
		"bucket smaller than it states":       {calls: 600, server: server{kind: refill, size: 10, window: 10, statedSize: 60, shows: countAndReset}},
		"bucket that is halved":               {calls: 600, server: server{kind: refill, size: 100, changeAt: 150, newSize: 50, shows: countAndReset}},
		"bucket that was nearly spent":        {calls: 600, server: server{kind: refill, size: 60, spent: 50, shows: countAndReset}},
		"window by the clock":                 {calls: 570, server: server{kind: fixed, size: 60, shows: countAndReset}},
		"window by the clock with no reset":   {calls: 570, server: server{kind: fixed, size: 60, shows: count}},
		"window that a call opens":            {calls: 570, server: server{kind: fixed, opened: true, size: 60, shows: countAndReset}},
		"window that opens and has no reset":  {calls: 570, server: server{kind: fixed, opened: true, size: 60, shows: count}},
		"window of an odd length":             {calls: 570, server: server{kind: fixed, opened: true, size: 60, window: 47, shows: countAndReset}},
		"window counted as the answer leaves": {calls: 570, answer: 4, server: server{kind: fixed, opened: true, size: 60, stampsLate: true, shows: countAndReset}},
		"window of tokens":                    {calls: 570, server: server{kind: fixed, size: 60_000, tokens: true, shows: countAndReset}},
		"sliding window":                      {calls: 570, server: server{kind: sliding, size: 60, shows: countAndReset}},
		"sliding window with no reset":        {calls: 570, server: server{kind: sliding, size: 60, shows: count}},
		"sliding counter":                     {calls: 570, server: server{kind: counter, size: 60, shows: countAndReset}},
	})
}

// Slowing down cures none of these refusals. A client that only retries has 25 and 43 for every 100 calls.
func TestServerThatRefusesAtRandom(t *testing.T) {
	far := server{kind: refill, size: 600}
	wantPaced(t, 40, 70, map[string]job{
		"one call in five":   {calls: 6000, stray: 0.2, server: far},
		"three calls in ten": {calls: 6000, stray: 0.3, server: far},
	})
}

func TestServerThatHidesItsLimit(t *testing.T) {
	wantPaced(t, 85, 3, map[string]job{
		"bucket":                                     {calls: 900, server: server{kind: refill, size: 60}},
		"bucket with hardly any burst":               {calls: 900, server: server{kind: refill, size: 5, window: 1}},
		"bucket of tokens":                           {calls: 900, server: server{kind: refill, size: 60_000, tokens: true}},
		"window by the clock":                        {calls: 870, server: server{kind: fixed, size: 60}},
		"window that a call opens":                   {calls: 870, server: server{kind: fixed, opened: true, size: 60}},
		"window that tells the wait":                 {calls: 870, server: server{kind: fixed, opened: true, size: 60, window: 47, tellsWait: true}},
		"window that always asks for 1 s":            {calls: 870, server: server{kind: sliding, size: 60, fixedWait: 1}},
		"short window that always asks for a minute": {calls: 3000, server: server{kind: sliding, size: 20, window: 10, fixedWait: 60}},
		"sliding window":                             {calls: 870, server: server{kind: sliding, size: 60}},
		"sliding window of tokens":                   {calls: 870, server: server{kind: sliding, size: 60_000, tokens: true}},
		"cap that frees a slot late":                 {calls: 900, answer: 4, server: server{kind: slots, size: 10, linger: 0.2}},
		"sliding counter":                            {calls: 870, server: server{kind: counter, size: 60}},
		"counter that counts refusals":               {calls: 870, server: server{kind: counter, size: 60, countsRefused: true}},
		"cap on calls in flight":                     {calls: 900, answer: 4, server: server{kind: slots, size: 10}},
	})
}

// Every gap must allow for the network's jitter, which is a tenth of it here.
func TestServerThatAllowsNoBurst(t *testing.T) {
	wantPaced(t, 75, 2, map[string]job{
		"ten calls a second": {calls: 1000, answer: 0.01, server: server{kind: refill, size: 1, window: 0.1}},
	})
}

// Beside the server, as behind one's own nginx, there is next to no jitter to allow for.
func TestServerOnTheSameNetwork(t *testing.T) {
	wantPaced(t, 92, 1.5, map[string]job{
		"no burst":                      {calls: 1000, answer: 0.05, way: 0.0005, server: server{kind: refill, size: 1, window: 0.1}},
		"no burst, and instant answers": {calls: 1000, answer: 0.002, way: 0.0005, server: server{kind: refill, size: 1, window: 0.1}},
		"some burst":                    {calls: 1000, answer: 0.05, way: 0.0005, server: server{kind: refill, size: 50, window: 5}},
	})
}

func TestServerThatStatesACapOnCallsInFlight(t *testing.T) {
	wantPaced(t, 85, 1, map[string]job{
		"frees a slot at once": {calls: 600, answer: 2, server: server{kind: slots, size: 5, shows: count}},
		"frees a slot late":    {calls: 900, answer: 2, server: server{kind: slots, size: 5, shows: count, linger: 0.1}},
	})
}

func TestServerThatLiftsAHiddenLimit(t *testing.T) {
	const lifted, fiveMinutes = 400, 300
	for _, kind := range []bucket.Kind{refill, fixed, sliding} {
		j := job{calls: 1500, server: server{kind: kind, size: 60, changeAt: lifted, newSize: 1e6}}
		for seed := range uint64(seeds) {
			if got := j.run(seed); got.speed == 0 || got.took > lifted+fiveMinutes {
				t.Errorf("%s, seed %d: the job ended %.0f s after the limit did", kind, seed, got.took-lifted)
			}
		}
	}
}

func TestServerWhoseWindowSeveralProcessesShare(t *testing.T) {
	j := job{calls: 2850, processes: 4, server: server{kind: fixed, size: 300, shows: countAndReset}}
	for seed := range uint64(seeds) {
		if got := j.run(seed); got.speed < 90 || got.refusals > j.calls/50 || slices.Min(got.admitted) < slices.Max(got.admitted)/2 {
			t.Errorf("seed %d: speed %.1f%%, %d refusals, shares %v", seed, got.speed, got.refusals, got.admitted)
		}
	}
}
