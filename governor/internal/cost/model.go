package cost

import (
	"math"
	"time"

	"github.com/pacer/pacer/governor/internal/wire"
)

const (
	ratioMemory   = 0.98    // weight that older calls keep at each new one
	longestAnswer = 200_000 // tokens; a report of more is not believed
	outputGuess   = 1024    // tokens held for an answer before any has been seen
)

// Model turns loads into tokens, by what a scope's calls have really used. Its
// ratios absorb language and tokenizer, so no tokenizer is needed. The zero Model
// is ready for use.
type Model struct {
	InFlight int  // calls
	Pooled   bool // a fleet's errors cancel in its store, where leaning high would add up

	whole, uncached [2]ratio // by kind of Load.input
	answers         answers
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
		r.worst = max(r.worst*ratioMemory, (actual-predicted)/(predicted+tiny))
	}
	r.real = r.real*ratioMemory + actual
	r.estimated = r.estimated*ratioMemory + estimated
	r.samples++
}

func (r *ratio) doubt() float64 {
	const most = 4
	return min(r.worst, most) + 1/float64(1+r.samples*r.samples)
}

// answers describes the lengths of recent answers.
type answers struct {
	seen                 int
	weight, sum, squares float64
	longest              float64
	biased               bool // those seen so far are likely to be the short ones
}

const (
	fewAnswers  = 20  // until so many have ended, one more is imagined that is long
	fairAnswers = 100 // from so many, those that have ended are a fair sample
)

func (a *answers) learn(output float64) {
	// The more answers vary, the more of them it takes to know their mean.
	const shortestMemory, perSpread, longestMemory = 30, 25, 1000 // answers
	spread := a.doubt()
	keep := 1 - 1/min(shortestMemory+perSpread*spread*spread, longestMemory)
	a.seen++
	a.weight = a.weight*keep + 1
	a.sum = a.sum*keep + output
	a.squares = a.squares*keep + output*output
	a.longest = max(a.longest, output)
}

// hold is the output to expect of a call. Short answers end first, so it leans to
// a high guess while more calls are out than have ever ended.
func (a *answers) hold(inFlight int, pooled bool) float64 {
	const timesLongest, timesMean, unseenPerLong = 3, 5, 3
	if a.seen == 0 {
		return outputGuess
	}
	mean := a.sum / a.weight
	if pooled && inFlight <= 2*a.seen {
		return mean
	}
	lean, high := 1+1/float64(a.seen), min(timesLongest*a.longest, timesMean*mean, outputGuess)
	if a.biased {
		lean, high = lean+float64(max(0, inFlight-a.seen))/unseenPerLong, max(high, outputGuess/timesLongest)
	}
	if a.seen >= fewAnswers {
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

// Ended is a call that the server has served.
type Ended struct {
	Usage        wire.Usage
	Complete     bool          // its whole answer was seen
	Took, Oldest time.Duration // its own time, and the age of the oldest call in flight
}

// Learn takes in what a call used.
func (m *Model) Learn(l *Load, e Ended) {
	// The first answers are a fair sample only if all take about equally long.
	const quick = 10 * time.Second
	m.answers.biased = m.answers.seen < fairAnswers && (e.Took < quick || e.Oldest > e.Took*5/4)
	for kind, estimated := range l.input {
		if u := &e.Usage; estimated > 0 && u.InputKnown {
			m.whole[kind].learn(estimated, u.Input)
			m.uncached[kind].learn(estimated, max(0, u.Input-u.CacheRead))
		}
	}
	if e.Complete && l.capped+l.uncapped > 0 {
		m.answers.learn(min(e.Usage.Output, longestAnswer))
	}
}

// HasSeenAnswers reports whether the output that is expected rests on any.
func (m *Model) HasSeenAnswers() bool { return m.answers.seen > 0 }

// Expect returns what counts against declared limits. Cache reads are left out
// where the caller asked for caching, as the providers that offer it do.
func (m *Model) Expect(l *Load) Tokens {
	return Tokens{m.whole[0].value()*l.input[0] + m.uncached[1].value()*l.input[1] + l.Stated.Input, m.output(l)}
}

func (m *Model) output(l *Load) float64 {
	if l.capped+l.uncapped <= 0 {
		return l.Stated.Output
	}
	hold := m.answers.hold(m.InFlight, m.Pooled)
	return min(l.capped*hold, l.MaxOutput) + l.uncapped*hold + l.Stated.Output
}

// Memory is what a Model has learnt, in a form that can be stored.
type Memory struct {
	// Real tokens for each estimated one: all input and uncached input, each without
	// and with prompt caching. Zero means unknown.
	Ratios     [4]float64 `json:"ratios"`
	Output     float64    `json:"output,omitempty"` // the mean answer
	ImpliedCap float64    `json:"implied_cap,omitempty"`
}

func (m *Model) ratios() [4]*ratio {
	return [...]*ratio{&m.whole[0], &m.whole[1], &m.uncached[0], &m.uncached[1]}
}

// Remember returns what m has learnt.
func (m *Model) Remember() Memory {
	memory := Memory{ImpliedCap: m.impliedCap}
	for i, r := range m.ratios() {
		if r.samples > 0 {
			memory.Ratios[i] = r.value()
		}
	}
	if m.answers.seen > 0 {
		memory.Output = m.answers.sum / m.answers.weight
	}
	return memory
}

// Recall starts from what an earlier Model learnt. That weighs as much as a few small
// calls, since the next job may be another.
func (m *Model) Recall(memory Memory) {
	const calls, tokens, highestRatio = 3, 300, 100
	m.impliedCap = memory.ImpliedCap
	for i, r := range m.ratios() {
		if memory.Ratios[i] > 0 {
			*r = ratio{real: tokens * min(memory.Ratios[i], highestRatio), estimated: tokens, samples: calls}
		}
	}
	for i := 0; i < calls && memory.Output > 0; i++ {
		m.answers.learn(min(memory.Output, longestAnswer))
	}
}
