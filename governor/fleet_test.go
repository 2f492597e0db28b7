package governor_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/governortest"
)

func declaredRPM(limit int) governor.Config {
	return governor.Config{Limits: governor.Limits{RPM: limit}}
}

func TestFleetKeepsToADeclaredLimit(t *testing.T) {
	for name, tc := range map[string]struct {
		processes, limit int
		roundTrip        time.Duration
	}{
		"one process":  {1, 600, time.Millisecond},
		"eight":        {8, 600, time.Millisecond},
		"long turns":   {50, 60, time.Millisecond},
		"a far store":  {8, 300, 300 * time.Millisecond},
		"one, far off": {1, 1200, 80 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleetRig(t, governortest.Config{})
				f.store.setRoundTrip(tc.roundTrip)
				for range tc.processes {
					f.work(f.process(declaredRPM(tc.limit)), "m", 40)
				}
				f.stopAt(130 * time.Second)
				f.wantCeiling(tc.limit, "m")
				f.wantUse(0.97, tc.limit, 10*time.Second, 130*time.Second, "m")
			})
		})
	}
}

func TestFleetKeepsToADeclaredLimitThroughOutages(t *testing.T) {
	const from, to, end = 70 * time.Second, 170 * time.Second, 260 * time.Second
	refuse := func(f *fleetRig, _ governor.Config) { f.store.down.Store(true) }
	hang := func(f *fleetRig, _ governor.Config) { f.store.setRoundTrip(time.Hour) }
	restart := func(f *fleetRig, _ governor.Config) { f.store.restart() }
	answer := func(f *fleetRig, _ governor.Config) { f.store.setRoundTrip(time.Millisecond) }
	join := func(f *fleetRig, cfg governor.Config) { f.launch(1, cfg) }
	type steps []func(*fleetRig, governor.Config)
	for name, tc := range map[string]struct{ atFrom, atTo steps }{
		"down, then empty":        {steps{refuse}, steps{restart}},
		"slow, then as it was":    {steps{hang}, steps{answer}},
		"slow, then empty":        {steps{hang}, steps{restart}},
		"restarted unnoticed":     {steps{restart}, steps{restart}},
		"joined while down":       {steps{refuse, join}, steps{restart}},
		"joined as it comes back": {steps{hang}, steps{restart, join}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, limit := range []int{60, 600} {
				synctest.Test(t, func(t *testing.T) {
					f, cfg := newFleetRig(t, governortest.Config{}), declaredRPM(limit)
					f.launch(8, cfg)
					for i, at := range []time.Duration{from, to} {
						f.until(at)
						for _, step := range []steps{tc.atFrom, tc.atTo}[i] {
							step(f, cfg)
						}
					}
					f.stopAt(end)
					f.wantCeiling(limit, "m")
					f.wantUse(0.7, limit, from, to, "m")
					f.wantUse(0.95, limit, end-time.Minute, end, "m")
					if f.lost.Load() > 0 {
						t.Errorf("%d calls were lost", f.lost.Load())
					}
				})
			}
		})
	}
}

func TestFleetKeepsToReportedLimitsThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleetRig(t, governortest.Config{Limits: governortest.Limits{RPM: 300}})
		f.launch(20, governor.Config{})
		f.until(time.Minute)
		f.store.down.Store(true)
		f.until(3 * time.Minute)
		f.store.restart()
		if stats := f.stopAt(5 * time.Minute); stats.Refused > 0 {
			t.Errorf("%d calls were refused", stats.Refused)
		}
		f.wantUse(0.75, 300, time.Minute, 3*time.Minute, "m")
		f.wantUse(0.97, 300, 3*time.Minute, 5*time.Minute, "m")
	})
}

func TestFleetPutsOffBookedTurnsWhenALimitIsCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleetRig(t, governortest.Config{Limits: governortest.Limits{RPM: 300}})
		f.launch(100, governor.Config{})
		f.until(2 * time.Minute)
		f.api.SetLimits(governortest.Limits{RPM: 150})
		if stats := f.stopAt(7 * time.Minute); stats.Refused > 10 {
			t.Errorf("%d calls were refused", stats.Refused)
		}
		f.wantUse(0.95, 150, 3*time.Minute, 7*time.Minute, "m")
	})
}

func TestFleetAllowsForSpendingThatItDidNotBook(t *testing.T) {
	tokens := governortest.Limits{RPM: 5000, TPM: 130_000}
	for name, tc := range map[string]struct {
		api       governortest.Config
		neighbour bool
		surcharge int // times the usual charge, from the fourth minute
		refusals  int // at most, the neighbour's included
	}{
		"a neighbour's requests": {governortest.Config{Limits: governortest.Limits{RPM: 300}}, true, 1, 3},
		"a neighbour's tokens":   {governortest.Config{Limits: tokens}, true, 1, 3},
		"with slow answers":      {governortest.Config{Limits: tokens, FirstToken: 8 * time.Second}, true, 1, 15},
		"a doubled charge":       {governortest.Config{Limits: tokens}, false, 2, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				change := time.Now().Add(4 * time.Minute)
				tc.api.Script = func(c *governortest.Call) {
					if time.Now().After(change) {
						c.Estimate *= tc.surcharge
					}
				}
				f := newFleetRig(t, tc.api)
				f.launch(20, governor.Config{})
				// The neighbour takes 60% of the limit, two minutes off and two on.
				for at := time.Duration(0); tc.neighbour && at < 10*time.Minute; at += time.Second / 3 {
					if f.until(at); at/(2*time.Minute)%2 == 1 {
						f.workers.Go(func() { _ = f.call(f.ctx, f.api.Transport(), "m") })
					}
				}
				if stats := f.stopAt(10 * time.Minute); stats.Refused > tc.refusals || stats.Admitted < 2300 {
					t.Errorf("%d calls were admitted and %d refused", stats.Admitted, stats.Refused)
				}
			})
		})
	}
}

func TestFleetSlowModelHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, cfg := newFleetRig(t, governortest.Config{}), declaredRPM(600)
		cfg.ModelLimits = map[string]governor.Limits{"slow": {RPM: 20}}
		for range 4 {
			process := f.process(cfg)
			f.work(process, "slow", 2)
			f.work(process, "m", 8)
		}
		f.stopAt(130 * time.Second)
		f.wantCeiling(20, "slow")
		f.wantCeiling(600, "slow", "m")
		f.wantUse(0.9, 20, 10*time.Second, 130*time.Second, "slow")
		f.wantUse(0.97, 600, 10*time.Second, 130*time.Second, "slow", "m")
	})
}

func TestFleetOf200StartsCold(t *testing.T) {
	for name, api := range map[string]governortest.Config{
		"requests":     {Limits: governortest.Limits{RPM: 500}},
		"few requests": {Limits: governortest.Limits{RPM: 50}},
		"tokens":       {Limits: governortest.Limits{RPM: 5000, TPM: 200_000}},
		"slow answers": {Limits: governortest.Limits{RPM: 5000, TPM: 200_000}, FirstToken: 20 * time.Second},
		"input":        {Provider: governortest.Anthropic, Limits: governortest.Limits{RPM: 5000, InputTPM: 200_000, OutputTPM: 400_000}},
		"output":       {Provider: governortest.Anthropic, Limits: governortest.Limits{RPM: 5000, InputTPM: 2_000_000, OutputTPM: 40_000}, OutputTokens: 120},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleetRig(t, api)
				f.launchInOrder(200)
				stats := f.stopAt(6 * time.Minute)
				if stats.Refused*1000 > stats.Admitted || f.lost.Load() > 0 {
					t.Errorf("%d calls were admitted, %d refused and %d lost", stats.Admitted, stats.Refused, f.lost.Load())
				}
				limits := api.Limits
				used := max(minutesOf(stats.Admitted, limits.RPM), minutesOf(stats.InputTokens+stats.OutputTokens, limits.TPM),
					minutesOf(stats.InputTokens, limits.InputTPM), minutesOf(stats.OutputTokens, limits.OutputTPM))
				if used < 5.4 {
					t.Errorf("six minutes used the quota of %.1f", used)
				}
			})
		})
	}
}

// minutesOf returns how many minutes of a limit, if there is one, an amount is.
func minutesOf(amount, limit int) float64 {
	if limit == 0 {
		return 0
	}
	return float64(amount) / float64(limit)
}

// silentBucket is a limit on requests that shows in no header.
type silentBucket struct {
	perSecond, size, used float64
	at                    time.Time
}

func (b *silentBucket) Admit(now time.Time, _ *governortest.Call, _ http.Header) *governortest.Fault {
	b.used, b.at = max(0, b.used-b.perSecond*now.Sub(b.at).Seconds()), now
	if b.used+1 > b.size {
		return &governortest.Fault{Status: http.StatusTooManyRequests}
	}
	b.used++
	return nil
}

func (*silentBucket) Finish(time.Time, *governortest.Call, http.Header) {}

func TestFleetWithoutHeadersDoesBetterWithAStore(t *testing.T) {
	if testing.Short() {
		t.Skip("a long simulation")
	}
	for _, size := range []float64{10, 600} {
		run := func(process func(*fleetRig, governor.Config) http.RoundTripper) (stats governortest.Stats) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleetRig(t, governortest.Config{Limiter: &silentBucket{perSecond: 10, size: size}})
				for range 20 {
					f.work(process(f, governor.Config{}), "m", 8)
				}
				stats = f.stopAt(10 * time.Minute)
			})
			return stats
		}
		alone, shared := run((*fleetRig).loner), run((*fleetRig).process)
		t.Logf("a bucket of %v: %d admitted and %d refused alone, %d and %d with a store", size, alone.Admitted, alone.Refused, shared.Admitted, shared.Refused)
		if shared.Refused*3 > alone.Refused || shared.Admitted*10 < alone.Admitted*9 {
			t.Error("want a third of the refusals, at nine tenths of the pace")
		}
	}
}

func TestFleetSharesPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refuseOne atomic.Bool
		f := newFleetRig(t, governortest.Config{Script: func(c *governortest.Call) {
			if refuseOne.Swap(false) {
				c.Fault = &governortest.Fault{Status: http.StatusTooManyRequests, RetryAfter: 30 * time.Second}
			}
		}})
		f.launch(20, declaredRPM(120))
		f.until(time.Minute)
		refuseOne.Store(true)
		f.stopAt(2 * time.Minute)
		if n := f.between(61*time.Second, 90*time.Second, "m"); n > 0 {
			t.Errorf("%d calls left during the pause", n)
		}
		f.wantUse(0.5, 120, 92*time.Second, 2*time.Minute, "m")
	})
}

func TestFleetRoundTrips(t *testing.T) {
	t.Run("one for a call that need not wait", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := newFleetRig(t, governortest.Config{Limits: governortest.Limits{RPM: 1000, TPM: 1_000_000}})
			process := f.process(declaredRPM(1000))
			for i := range 21 {
				if i == 1 {
					f.store.trips.Store(0) // the first answer is announced, too
				}
				if err := f.call(t.Context(), process, "m"); err != nil {
					t.Fatal(err)
				}
			}
			if trips := f.store.trips.Load(); trips != 20 {
				t.Errorf("20 calls took %d round trips", trips)
			}
		})
	})
	t.Run("two for one that waits, however long", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := newFleetRig(t, governortest.Config{})
			f.launch(20, declaredRPM(10))
			f.until(10 * time.Minute) // all have had their first answer
			f.store.trips.Store(0)
			f.stopAt(20 * time.Minute)
			if trips, calls := int(f.store.trips.Load()), f.between(10*time.Minute, time.Hour, "m"); calls < 95 || trips > 2*calls+2 {
				t.Errorf("%d calls took %d round trips", calls, trips)
			}
		})
	})
}

func TestFleetBooksNoTurnPastADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleetRig(t, governortest.Config{})
		first, second := f.process(declaredRPM(2)), f.process(declaredRPM(2))
		hurried, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if err := f.call(hurried, first, "m"); err != nil {
			t.Fatal(err)
		}
		if err := f.call(hurried, second, "m"); !errors.Is(err, governor.ErrDeadline) || hurried.Err() != nil {
			t.Errorf("got %v, want ErrDeadline at once", err)
		}
		if err := f.call(t.Context(), second, "m"); err != nil || f.between(0, 31*time.Second, "m") != 2 {
			t.Errorf("calls left at %v with the error %v, want the second at 30s", f.sent["m"], err)
		}
	})
}

func TestFleetReserveGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleetRig(t, governortest.Config{Limits: governortest.Limits{RPM: 600}})
		everyModel := governor.Config{Scope: governor.PerAccount}
		background := everyModel
		background.Reserve = 0.5
		for range 10 {
			f.work(f.process(background), "background", 8)
		}
		f.until(time.Minute)
		f.store.trips.Store(0)
		f.until(3 * time.Minute)
		trips := int(f.store.trips.Load())
		f.work(f.process(everyModel), "production", 64)
		stats := f.stopAt(3*time.Minute + 30*time.Second)

		f.wantUse(0.97, 600, time.Minute, 3*time.Minute, "background")
		if calls := f.between(time.Minute, 3*time.Minute, "background"); trips > 4*calls {
			t.Errorf("%d calls took %d round trips", calls, trips)
		}
		// Production gets the refill of 300 calls, and most of the reserve.
		production, others := f.between(0, time.Hour, "production"), f.between(3*time.Minute, time.Hour, "background")
		if production < 450 || others > 50 || stats.Refused > 0 {
			t.Errorf("production made %d calls and the background %d; %d were refused", production, others, stats.Refused)
		}
	})
}
