package scenario

import (
	"fmt"
	"time"

	"github.com/pacer/pacer/bench/internal/limiter"
	"github.com/pacer/pacer/bench/internal/workload"
	"github.com/pacer/pacer/governor/governortest"
)

func fleets(w workload.Workload) []Scenario {
	const fleetPace = 2 * pace
	l := list{prefix: "fleet", target: Fleets}
	for _, s := range []Scenario{
		provider(governortest.OpenAI, w, limiter.Requests, fleetPace),
		provider(governortest.OpenAI, w, limiter.Tokens, fleetPace),
		provider(governortest.Anthropic, w, limiter.Output, fleetPace),
	} {
		l.addFleet(s, 4, 64)
		l.addFleet(s, 20, 16)

		bound := string(s.Bound)
		l.add("neighbour/"+bound, s, func(s *Scenario) {
			s.Neighbour, s.Length = &Neighbour{Share: 0.6, On: 2 * time.Minute, Off: 2 * time.Minute}, 15*time.Minute
		})
		l.add("two-models/"+bound, s, func(s *Scenario) { s.Models = 2 })
		l.add("half-load/"+bound, s, func(s *Scenario) {
			s.Processes, s.Load, s.Length = 20, 0.5, 10*time.Minute
			s.Target.WarmWait = 50 * time.Millisecond
		})
		l.add("reserve/"+bound, s, func(s *Scenario) {
			// Production comes in bursts of about a sixth of the bucket.
			s.Neighbour, s.Length = &Neighbour{Share: 2, On: 5 * time.Second, Off: 35 * time.Second}, 15*time.Minute
			s.Reserve, s.Target.SparesNeighbour = 0.3, true
		})
	}
	l.add("4/slow", provider(governortest.OpenAI, w, limiter.Tokens, fleetPace), func(s *Scenario) {
		s.Processes, s.Workers, s.Slow, s.Target.Fairness = 4, 64, true, 0.95
	})
	l.add("4/free-output/one-by-one", provider(governortest.OpenAI, w, limiter.Tokens, fleetPace), billed(EstimateOnly), func(s *Scenario) {
		s.Processes, s.Workers, s.Stagger, s.Target.Fairness = 4, 64, 5*time.Second, 0.95
	})
	l.target = Rivals
	for _, processes := range []int{4, 20} {
		add := func(name string, a limiter.Algorithm, d limiter.Dialect) {
			l.add(fmt.Sprintf("%d/window/%s", processes, name), ruled(w, limiter.RetryAfter, calls(3*pace, time.Minute, a, d)),
				func(s *Scenario) { s.Processes, s.Workers, s.Target.Fairness = processes, 256/processes, 0.95 })
		}
		add("fixed", limiter.FixedWindow, limiter.Epoch)
		add("sliding", limiter.SlidingLog, limiter.OldAzure)
	}
	l.target = Crowds
	l.addFleet(provider(governortest.OpenAI, w, limiter.Tokens, 5*fleetPace), 100, 16)
	l.add("100/small-quota", provider(governortest.OpenAI, w, limiter.Tokens, fleetPace), func(s *Scenario) {
		s.Processes, s.Workers, s.Target.Fairness = 100, 4, 0.95
	})
	l.addStored(w)
	return l.all
}

// addStored adds fleets that book their calls in one store.
func (l *list) addStored(w workload.Workload) {
	const largePace = 10 * pace
	fleet := func(processes, workers int, shared bool) func(*Scenario) {
		return func(s *Scenario) { s.Processes, s.Workers, s.Shared = processes, workers, shared }
	}
	l.target = Stored
	l.add("store/200/requests", provider(governortest.OpenAI, w, limiter.Requests, largePace), fleet(200, 4, true))
	l.add("store/200/tokens", provider(governortest.OpenAI, w, limiter.Tokens, largePace), fleet(200, 4, true))
	l.add("store/200/output", provider(governortest.Anthropic, w, limiter.Output, largePace), fleet(200, 4, true))

	l.target = Blind
	for _, a := range []algorithm{bucket, fixed, sliding} {
		silent := ruled(w, limiter.Silent, calls(pace, time.Minute, a.Algorithm, nil))
		l.add("silent/"+a.name+"/apart", silent, fleet(20, 12, false))
		l.add("silent/"+a.name+"/store", silent, fleet(20, 12, true))
	}
}

func (l *list) addFleet(s Scenario, processes, workers int) {
	s.Processes, s.Workers = processes, workers
	name := fmt.Sprintf("%d/%s/", processes, s.Bound)
	fair := func(s *Scenario) { s.Target.Fairness = 0.95 }
	l.add(name+"together", s, fair)
	l.add(name+"one-by-one", s, fair, func(s *Scenario) { s.Stagger = 4 * time.Minute / time.Duration(processes) })
	l.add(name+"half-stop", s, fair, func(s *Scenario) { s.HalfStop = 10 * time.Minute })
}
