package scenario

import (
	"fmt"
	"net/http"
	"time"

	"github.com/pacer/pacer/bench/internal/limiter"
	"github.com/pacer/pacer/bench/internal/workload"
	"github.com/pacer/pacer/governor/governortest"
)

const day = 24 * time.Hour

// ruled returns a job of w on a server with these rules alone. The first one binds.
func ruled(w workload.Workload, refusal limiter.Refusal, rules ...limiter.Rule) Scenario {
	return Scenario{
		Server: Server{Policy: limiter.Policy{Rules: rules, Refusal: refusal}, Billing: TrueInput},
		Job:    Job{Workload: w, Bound: rules[0].Unit},
	}
}

// rule allows so many of w's calls a minute.
func rule(w workload.Workload, unit limiter.Unit, calls float64, a limiter.Algorithm, d limiter.Dialect) limiter.Rule {
	r := perMinute(unit, limitFor(w, unit, calls))
	r.Algorithm, r.Dialect = a, d
	return r
}

func calls(limit float64, window time.Duration, a limiter.Algorithm, d limiter.Dialect) limiter.Rule {
	return limiter.Rule{Unit: limiter.Requests, Limit: limit, Window: window, Algorithm: a, Dialect: d}
}

type algorithm struct {
	name string
	limiter.Algorithm
}

var (
	bucket  = algorithm{"bucket", limiter.Bucket}
	fixed   = algorithm{"fixed", limiter.FixedWindow}
	sliding = algorithm{"sliding", limiter.SlidingLog}
)

func windows(w workload.Workload) []Scenario {
	l := list{prefix: "window", target: Windows}
	l.add("cerebras", ruled(w, limiter.RetryAfter,
		rule(w, limiter.Tokens, pace, limiter.FixedWindow, limiter.Cerebras),
		calls(1_000_000, day, limiter.FixedWindow, limiter.Cerebras)))
	l.add("github", ruled(w, limiter.Forbidden, calls(30, time.Minute, limiter.OpenedWindow, limiter.GitHub)))
	for _, units := range [][2]limiter.Unit{{limiter.Requests, limiter.Tokens}, {limiter.Tokens, limiter.Requests}} {
		l.add("azure/"+string(units[0]), ruled(w, limiter.RetryAfter,
			rule(w, units[0], pace, limiter.SlidingLog, limiter.OldAzure),
			rule(w, units[1], pace*headroom, limiter.SlidingLog, limiter.OldAzure)), billed(EstimateOnly))
	}
	for _, a := range []algorithm{fixed, sliding} {
		l.add("azure/per-10s/"+a.name, ruled(w, limiter.RetryAfter, calls(30, 10*time.Second, a.Algorithm, limiter.OldAzure)))
		l.add("azure/max-tokens/"+a.name, ruled(w, limiter.RetryAfter, rule(w, limiter.Tokens, 2*pace, a.Algorithm, limiter.OldAzure)),
			billed(PlusMaxTokens), func(s *Scenario) { s.MaxTokens = 1024 })
	}
	for _, a := range []algorithm{fixed, sliding} {
		tokens := rule(w, limiter.Tokens, pace, a.Algorithm, limiter.Mistral)
		tokens.AtCompletion = true
		l.add("mistral/"+a.name, ruled(w, limiter.Silent, tokens, rule(w, limiter.Requests, pace*headroom, a.Algorithm, limiter.Mistral)))
	}
	return l.all
}

// middleware is the limiters of ordinary web frameworks.
func middleware(w workload.Workload) []Scenario {
	l := list{prefix: "window", target: Windows}
	for _, a := range []algorithm{{"fixed", limiter.OpenedWindow}, {"sliding-counter", limiter.SlidingCounter}, {"sliding-log", limiter.SlidingLog}, {"gcra", limiter.Bucket}} {
		add := func(name string, d limiter.Dialect) {
			l.add(a.name+"/"+name, ruled(w, limiter.RetryAfter, calls(pace, time.Minute, a.Algorithm, d)))
		}
		add("x-epoch", limiter.Epoch)
		add("x-delta", limiter.Delta)
		add("draft6", limiter.Draft6)
		add("draft7", limiter.Draft7)
		add("draft8", limiter.Draft8)
		l.add(a.name+"/x-delta-10s", ruled(w, limiter.RetryAfter, calls(20, 10*time.Second, a.Algorithm, limiter.Delta)))
	}
	l.add("gcra/small-burst/x-delta", ruled(w, limiter.RetryAfter, calls(pace/5, time.Minute/5, limiter.Bucket, limiter.Stating(limiter.Delta))))
	l.add("gcra/small-burst/draft8", ruled(w, limiter.RetryAfter, calls(pace/5, time.Minute/5, limiter.Bucket, limiter.Stating(limiter.Draft8))))
	l.add("gcra/x-epoch-5s", ruled(w, limiter.RetryAfter, calls(5, 5*time.Second, limiter.Bucket, limiter.Epoch)))
	l.add("fixed/x-epoch-10s", ruled(w, limiter.RetryAfter, calls(30, 10*time.Second, limiter.OpenedWindow, limiter.Epoch)))
	l.add("fixed/x-delta-1s", ruled(w, limiter.RetryAfter, calls(3, time.Second, limiter.FixedWindow, limiter.Delta)))
	l.add("fixed/x-delta-15m", ruled(w, limiter.RetryAfter, calls(pace, 15*time.Minute, limiter.OpenedWindow, limiter.Delta)),
		func(s *Scenario) { s.Length = 20 * 15 * time.Minute })
	return l.all
}

func hidden(w workload.Workload) []Scenario {
	l := list{prefix: "hidden", target: Hidden}
	for _, a := range []algorithm{bucket, fixed, sliding} {
		l.add("groq/"+a.name, ruled(w, limiter.RetryAfter,
			calls(pace, time.Minute, a.Algorithm, nil),
			calls(500_000, day, limiter.Bucket, limiter.Groq),
			rule(w, limiter.Tokens, pace*headroom, limiter.Bucket, limiter.Groq)))
		for _, unit := range []limiter.Unit{limiter.Requests, limiter.Input} {
			l.add("silent/"+string(unit)+"/"+a.name, ruled(w, limiter.Silent, rule(w, unit, pace, a.Algorithm, nil)))
		}
	}
	l.add("silent/per-15s/sliding", ruled(w, limiter.Silent, calls(30, 15*time.Second, limiter.SlidingLog, nil)))
	l.add("silent/per-30s/fixed", ruled(w, limiter.Silent, calls(60, 30*time.Second, limiter.FixedWindow, nil)))
	l.add("silent/sliding-counter", ruled(w, limiter.Silent, calls(pace, time.Minute, limiter.SlidingCounter, nil)))
	l.add("retry-after/per-10s", ruled(w, limiter.RetryAfter, calls(20, 10*time.Second, limiter.OpenedWindow, nil)))
	l.add("groq/free-tier", ruled(w, limiter.RetryAfter,
		calls(30, time.Minute, limiter.Bucket, nil),
		calls(500_000, day, limiter.Bucket, limiter.Groq),
		rule(w, limiter.Tokens, 30*headroom, limiter.Bucket, limiter.Groq)))
	l.add("shisa", ruled(w, limiter.WaitInText, calls(10, 5*time.Second, limiter.Bucket, nil)))
	l.add("gemini", ruled(w, limiter.WaitInDetails, calls(pace, time.Minute, limiter.FixedWindow, nil)))

	// The headers show the minute's limit, and the rule enforces it in slices.
	sliced := func(name string, p governortest.Provider, r limiter.Rule) {
		s := provider(p, w, limiter.Requests, r.PerMinute())
		s.Policy = limiter.Policy{Rules: []limiter.Rule{r}, Refusal: limiter.RetryAfter}
		l.add(name, s)
	}
	sliced("per-second/bucket", governortest.OpenAI, calls(3, time.Second, limiter.Bucket, nil))
	sliced("per-second/fixed", governortest.OpenAI, calls(3, time.Second, limiter.FixedWindow, nil))
	sliced("per-second/single", governortest.Anthropic, calls(1, time.Second, limiter.Bucket, nil))
	sliced("per-10s/sliding", governortest.OpenAI, calls(100, 10*time.Second, limiter.SlidingLog, nil))
	tokens := provider(governortest.OpenAI, w, limiter.Tokens, 3*pace)
	tokens.Policy = limiter.Policy{Refusal: limiter.RetryAfter, Rules: []limiter.Rule{
		{Unit: limiter.Tokens, Limit: float64(tokens.Limits.TPM / 6), Window: 10 * time.Second},
	}}
	l.add("per-10s/tokens", tokens)

	capped := Scenario{Server: Server{Policy: limiter.Policy{Concurrency: 10, Refusal: limiter.Silent}}, Job: Job{Workload: w}}
	l.add("concurrency", capped)
	l.add("concurrency/stream", capped, streamed)
	l.add("concurrency/slow", capped, func(s *Scenario) { s.Policy.Concurrency, s.Slow = 50, true })

	l.target = Strays
	for _, percent := range []float64{0.2, 2, 10} {
		l.add(fmt.Sprintf("stray/%v%%", percent), openAI(w, limiter.Requests), func(s *Scenario) { s.Stray = percent / 100 })
	}
	return l.all
}

func recovery(w workload.Workload) []Scenario {
	const from, until = 5 * time.Minute, 65 * time.Minute
	l := list{prefix: "recovery", target: Recovery}
	add := func(name string, s Scenario, e Episode) {
		e.From, e.Until = from, until
		s.Episode, s.Length = &e, 2*until // more than a client can finish
		l.add(name, s)
	}
	tenth := []limiter.Rule{calls(pace/10, time.Minute, limiter.Bucket, nil)}
	shown := openAI(w, limiter.Requests)
	add("limit-cut", shown, Episode{Scale: 0.1})
	add("hidden-limit", shown, Episode{Policy: &limiter.Policy{Rules: tenth, Refusal: limiter.RetryAfter}})
	add("concurrency", shown, Episode{Policy: &limiter.Policy{Concurrency: 1, Refusal: limiter.Silent}})
	add("all-refused", shown, Episode{Status: http.StatusTooManyRequests})
	add("outage", shown, Episode{Status: http.StatusServiceUnavailable})

	silent := ruled(w, limiter.Silent, calls(pace, time.Minute, limiter.Bucket, nil))
	add("silent/limit-cut", silent, Episode{Policy: &limiter.Policy{Rules: tenth, Refusal: limiter.Silent}})
	add("silent/all-refused", silent, Episode{Status: http.StatusTooManyRequests})

	shown.Neighbour = &Neighbour{Share: 0.9, Off: from, On: until, Until: until}
	add("neighbour", shown, Episode{})
	return l.all
}
