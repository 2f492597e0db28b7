package governor

import (
	"math"
	"time"

	"github.com/pacer/pacer/governor/internal/wire"
)

const (
	costMemory    = 0.98    // weight that older calls keep at each new one
	longestAnswer = 200_000 // tokens; a report of more is not believed
	outputGuess   = 1024    // tokens held for an answer before any has been seen
)

// costs turns loads into tokens, by what the scope's calls have really used. Its
// ratios absorb language and tokenizer, so no tokenizer is needed.
type costs struct {
	whole, uncached [2]ratio // by kind of load.input
	answers         answers
	inFlight        int
	impliedCap      float64 // what the server reserves for a call with no cap on output
}

// ratio is real tokens per estimated one.
type ratio struct {
	real, estimated float64
	samples         int
	worst           float64 // recent peak of the share by which it predicted too few
}

func (r *ratio) value() float64 {
	if r.samples == 0 {
		return 1
	}
	return r.real / r.estimated
}

func (r *ratio) learn(estimated, actual float64) {
	// Tiny prompts are mostly overhead, and a search tool can add a hundredfold.
	const tiny, wildest = 200, 8
	actual = min(actual, wildest*estimated+tiny)
	if predicted := r.value() * estimated; r.samples > 0 {
		r.worst = max(r.worst*costMemory, (actual-predicted)/(predicted+tiny))
	}
	r.real = r.real*costMemory + actual
	r.estimated = r.estimated*costMemory + estimated
	r.samples++
}

func (r *ratio) doubt() float64 { return min(r.worst, 4) + 1/float64(1+r.samples*r.samples) }

// answers describes the lengths of recent answers.
type answers struct {
	seen                 int
	weight, sum, squares float64
	longest              float64
	biased               bool // those seen so far are likely to be the short ones
	pooled               bool // a fleet's errors cancel in its Store, where leaning high would add up
}

func (a *answers) learn(output float64) {
	// The more answers vary, the more of them it takes to know their mean.
	spread := a.doubt()
	keep := 1 - 1/min(30+25*spread*spread, 1000)
	a.seen++
	a.weight = a.weight*keep + 1
	a.sum = a.sum*keep + output
	a.squares = a.squares*keep + output*output
	a.longest = max(a.longest, output)
}

// noteTiming takes in how long a call took, and the age of the oldest in flight.
// The first answers are a fair sample only if all take about equally long.
func (a *answers) noteTiming(took, oldest time.Duration) {
	a.biased = a.seen < 100 && (took < 10*time.Second || oldest > took*5/4)
}

// hold is the output to expect of a call. Short answers end first, so it leans to
// a high guess while more calls are out than have ever ended.
func (a *answers) hold(inFlight int) float64 {
	if a.seen == 0 {
		return outputGuess
	}
	mean := a.sum / a.weight
	if a.pooled && inFlight <= 2*a.seen {
		return mean
	}
	lean, high := 1+1/float64(a.seen), min(3*a.longest, 5*mean, outputGuess)
	if a.biased {
		lean, high = lean+float64(max(0, inFlight-a.seen))/3, max(high, outputGuess/3)
	}
	if a.seen >= 20 {
		lean--
	}
	return (a.sum + lean*max(mean, high)) / (a.weight + lean)
}

// doubt is two standard deviations, as a share of the mean.
func (a *answers) doubt() float64 {
	if a.seen < 3 || a.sum == 0 {
		return 1
	}
	return 2 * math.Sqrt(max(0, a.squares*a.weight/(a.sum*a.sum)-1))
}

func (c *costs) learn(l *load, u wire.Usage, complete bool) {
	for kind, estimated := range l.input {
		if estimated > 0 && u.InputKnown {
			c.whole[kind].learn(estimated, u.Input)
			c.uncached[kind].learn(estimated, max(0, u.Input-u.CacheRead))
		}
	}
	if complete && l.capped+l.uncapped > 0 {
		c.answers.learn(min(u.Output, longestAnswer))
	}
}

func scaled(by *[2]ratio, l *load) float64 {
	return by[0].value()*l.input[0] + by[1].value()*l.input[1] + l.stated.input
}

func (c *costs) output(l *load) float64 {
	if l.capped+l.uncapped <= 0 {
		return l.stated.output
	}
	hold := c.answers.hold(c.inFlight)
	return min(l.capped*hold, l.maxOutput) + l.uncapped*hold + l.stated.output
}

// expect returns what counts against declared limits. Cache reads are left out
// where the caller asked for caching, as the providers that offer it do.
func (c *costs) expect(l *load) tokens {
	return tokens{c.whole[0].value()*l.input[0] + c.uncached[1].value()*l.input[1] + l.stated.input, c.output(l)}
}

// actual is the counterpart of expect, once a call has ended.
func actual(l *load, expected tokens, u wire.Usage) tokens {
	switch {
	case !u.InputKnown:
		return tokens{expected.input, u.Output}
	case l.input[1] > 0:
		return tokens{max(0, u.Input-u.CacheRead), u.Output}
	}
	return tokens{u.Input, u.Output}
}

// withoutGuesses returns costs that expect no more output than has been seen.
func (c *costs) withoutGuesses() costs {
	plain := *c
	plain.inFlight, plain.answers.longest, plain.answers.biased = 0, 0, false
	if plain.answers.seen == 0 {
		plain.answers.learn(0)
	}
	return plain
}
