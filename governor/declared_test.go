package governor_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/governortest"
)

// wantUnderCeiling checks that no 60 seconds of sends cost more than the limit
// and one call.
func (r *rig) wantUnderCeiling(limit int, costOf func(id int) int) {
	r.Helper()
	sends := r.sent()
	first, sum := 0, 0
	for _, s := range sends {
		for ; s.at-sends[first].at > time.Minute; first++ {
			sum -= costOf(sends[first].id)
		}
		if sum > limit {
			r.Errorf("the 60 s before the call at %v admitted %d, over the limit of %d", s.at, sum, limit)
			return
		}
		sum += costOf(s.id)
	}
}

func TestAnyMinuteAdmitsAtMostTheDeclaredLimitAndOneCall(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	costs := make([]governor.Cost, 600)
	for i := range costs {
		costs[i] = governor.Cost{InputTokens: 1 + random.IntN(2000), OutputTokens: 1 + random.IntN(400)}
	}
	for name, tc := range map[string]struct {
		limits governor.Limits
		costOf func(id int) int
	}{
		"RPM":       {governor.Limits{RPM: 100}, func(int) int { return 1 }},
		"InputTPM":  {governor.Limits{InputTPM: 50_000}, func(id int) int { return costs[id].InputTokens }},
		"OutputTPM": {governor.Limits{OutputTPM: 8000}, func(id int) int { return costs[id].OutputTokens }},
		"TPM":       {governor.Limits{TPM: 50_000}, func(id int) int { return costs[id].InputTokens + costs[id].OutputTokens }},
	} {
		t.Run(name, func(t *testing.T) {
			limit := tc.limits.RPM + tc.limits.InputTPM + tc.limits.OutputTPM + tc.limits.TPM
			// Calls use half of what they state, and the headers offer far more.
			server := serve(func(_ int, req *http.Request) reply {
				cost := costs[idOf(req.Header)]
				return reply{after: time.Second, header: bucketHeader("Requests", 1e6, 1e6-1), body: usageBody(cost.InputTokens/2, cost.OutputTokens/2)}
			})
			simulate(t, governor.Config{Limits: tc.limits}, server, func(r *rig) {
				time.Sleep(10 * time.Minute) // rest earns no burst
				total := 0
				for id, cost := range costs {
					r.begin(ask{id: id, cost: cost, model: []string{"a", "b", "c"}[id%3]})
					total += tc.costOf(id)
				}
				r.running.Wait()
				r.wantSent(len(costs))
				r.wantUnderCeiling(limit, tc.costOf)
				wantWithin(r, "minutes", r.now().Minutes()-10, 0, 1.05*float64(total)/float64(limit))
			})
		})
	}
}

// Small calls wait for the limit on requests, and large ones for that on tokens.
func TestTwoDeclaredLimitsLeaveTheTighterFullyUsed(t *testing.T) {
	const calls, tpm = 3000, 300_000
	random := rand.New(rand.NewPCG(3, 4))
	costs, total := make([]int, calls), 0
	for i := range costs {
		costs[i] = 1 + int(1000*random.ExpFloat64())
		total += costs[i]
	}
	server := serve(func(_ int, req *http.Request) reply {
		return reply{after: time.Second, header: bucketHeader("Requests", 1e6, 1e6-1), body: usageBody(costs[idOf(req.Header)], 0)}
	})
	for _, rpm := range []int{240, 300, 375} {
		for name, cfg := range map[string]governor.Config{
			"together": {Limits: governor.Limits{RPM: rpm, InputTPM: tpm}},
			"by model": {Limits: governor.Limits{RPM: rpm}, ModelLimits: map[string]governor.Limits{"a": {InputTPM: tpm}}},
		} {
			t.Run(fmt.Sprint(name, " at ", rpm), func(t *testing.T) {
				simulate(t, cfg, server, func(r *rig) {
					for id, cost := range costs {
						r.begin(ask{id: id, model: "a", cost: governor.Cost{InputTokens: cost}})
						synctest.Wait() // so that they queue in order
					}
					r.running.Wait()
					r.wantUnderCeiling(rpm, func(int) int { return 1 })
					r.wantUnderCeiling(tpm, func(id int) int { return costs[id] })
					wantWithin(r, "minutes", r.now().Minutes(), 0, 1.05*max(calls/float64(rpm), float64(total)/tpm))
				})
			})
		}
	}
}

func TestDeclaredLimitServesAProviderWithoutHeaders(t *testing.T) {
	provider := governortest.Config{Limiter: &slidingWindow{calls: 60, span: time.Minute}}
	simulateAPI(t, governor.Config{Limits: governor.Limits{RPM: 60}}, provider, func(r *rig, api *governortest.Server) {
		wantWithin(r, "time for ten minutes' calls", r.job(600, 100, ask{}), 0, 630*time.Second)
		wantEqual(r, "refusals", api.Stats().Refused, 0)
	})
}

func TestLowerReportedLimitWinsOverADeclaredOne(t *testing.T) {
	provider := governortest.Config{Limits: governortest.Limits{RPM: 60}}
	simulateAPI(t, governor.Config{Limits: governor.Limits{RPM: 600}}, provider, func(r *rig, api *governortest.Server) {
		r.job(300, 100, ask{})
		wantEqual(r, "refusals", api.Stats().Refused, 0)
	})
}

func TestModelLimitHoldsBackThatModelAlone(t *testing.T) {
	cfg := governor.Config{ModelLimits: map[string]governor.Limits{"large": {RPM: 6}}}
	simulate(t, cfg, reply{}, func(r *rig) {
		var last func() result
		for _, key := range []string{"one", "two", "three", "four"} {
			last = r.begin(ask{model: "large", header: "Authorization: Bearer " + key})
		}
		wantWithin(r, "time for another model", r.job(20, 1, ask{model: "small"}), 0, time.Second)
		wantWithin(r, "fourth call to the limited model", last().at, 30*time.Second, 31*time.Second)
	})
}

func TestCallsAboveTheLimitGoOneByOneAndLeaveDebt(t *testing.T) {
	simulate(t, governor.Config{Limits: governor.Limits{InputTPM: 100}}, reply{body: usageBody(130, 0)}, func(r *rig) {
		r.job(5, 5, ask{tokens: 125})
		sends := r.sent()
		for i := 1; i < len(sends); i++ {
			wantWithin(r, "gap", sends[i].at-sends[i-1].at, 72*time.Second, 84*time.Second)
		}
	})
}

func TestExcessFoundLaterIsDebt(t *testing.T) {
	simulate(t, governor.Config{Limits: governor.Limits{TPM: 1000}}, reply{body: usageBody(100, 2900)}, func(r *rig) {
		small := ask{cost: governor.Cost{InputTokens: 100}}
		r.must(small)
		wantWithin(r, "the call after 3,000 tokens", r.must(small).at, 2*time.Minute, 185*time.Second)
	})
}
