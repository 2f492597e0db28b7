package governor

import (
	"net/http"

	"github.com/pacer/pacer/governor/internal/wire"
)

// Cost is what a call uses, besides one request.
type Cost struct {
	InputTokens  int `json:"input_tokens"`
	OutputTokens int `json:"output_tokens"`
}

// Estimate returns the input tokens that a POST of body to path probably has, and
// its cap on output, or 0 without one. It is the first guess, which a Governor
// goes on to correct from the usage in responses.
func Estimate(path string, body []byte) Cost {
	r := wire.Inspect(http.MethodPost, path, body)
	return Cost{InputTokens: int(r.Input + 0.5), OutputTokens: int(r.MaxOutput)}
}

// load is what is known of calls before they are sent. Every field adds up over
// calls, so one load can describe a call, a queue or all that was ever sent.
type load struct {
	calls, images float64
	input         [2]float64 // estimated, without and with prompt caching
	rough         float64    // as OpenAI's limiter estimates it
	larger        float64    // of rough and the cap on output
	capped        float64    // calls that generate, with a cap on output
	uncapped      float64    // and without
	maxOutput     float64
	stated        tokens  // by the caller, in place of all estimates
	generated     float64 // real output; only in a running total
}

type tokens struct{ input, output float64 }

func estimatedLoad(r wire.Request) load {
	l := load{calls: 1, images: r.Images, rough: r.Rough, larger: max(r.Rough, r.MaxOutput)}
	if r.Cached {
		l.input[1] = r.Input
	} else {
		l.input[0] = r.Input
	}
	switch {
	case r.Generates && r.MaxOutput > 0:
		l.capped, l.maxOutput = 1, r.MaxOutput
	case r.Generates:
		l.uncapped = 1
	}
	return l
}

func statedLoad(c Cost) load { return load{calls: 1, stated: c.tokens()} }

func (c Cost) tokens() tokens {
	const most = 1e12 // keeps running totals exact
	return tokens{min(max(float64(c.InputTokens), 0), most), min(max(float64(c.OutputTokens), 0), most)}
}

func (t tokens) cost() Cost { return Cost{int(t.input + 0.5), int(t.output + 0.5)} }

func (l *load) add(other *load, times float64) {
	l.calls += times * other.calls
	l.images += times * other.images
	l.input[0] += times * other.input[0]
	l.input[1] += times * other.input[1]
	l.rough += times * other.rough
	l.larger += times * other.larger
	l.capped += times * other.capped
	l.uncapped += times * other.uncapped
	l.maxOutput += times * other.maxOutput
	l.generated += times * other.generated
	l.stated.input += times * other.stated.input
	l.stated.output += times * other.stated.output
}

func (l *load) roughInput() float64 { return l.input[0] + l.input[1] + l.stated.input }
