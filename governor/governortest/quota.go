package governortest

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"
)

// A quota is the buckets of Limits, with a provider's way of reporting them.
type quota struct {
	provider                        Provider
	requests, tokens, input, output bucket
}

func (q *quota) advance(now time.Time) {
	for _, b := range []*bucket{&q.requests, &q.tokens, &q.input, &q.output} {
		b.advance(now)
	}
}

func (q *quota) resize(now time.Time, limits Limits) {
	q.advance(now)
	q.requests.resize(limits.RPM)
	q.tokens.resize(limits.TPM)
	q.input.resize(limits.InputTPM)
	q.output.resize(limits.OutputTPM)
}

func (q *quota) takeTokens(input, output int) {
	q.input.take(float64(input))
	q.output.take(float64(output))
	q.tokens.take(float64(input + output))
}

func (q *quota) flowOutput(from, to time.Time, perSecond float64) {
	q.output.flow(from, to, perSecond)
	q.tokens.flow(from, to, perSecond)
}

// A need is what a call must find in one bucket.
type need struct {
	*bucket
	name, unit string
	amount     int
}

// check returns the call's refusal, if any, and whether it could never fit.
func (q *quota) check(call *Call) (refusal *Fault, oversize bool) {
	var worst need
	var wait time.Duration
	for _, n := range []need{
		{&q.requests, "requests", "RPM", 1},
		{&q.tokens, "tokens", "TPM", call.Estimate + call.Reserved},
		{&q.input, "input tokens", "ITPM", call.Estimate},
		{&q.output, "output tokens", "OTPM", max(call.Reserved, 1)},
	} {
		if n.limited() && float64(n.amount) > n.size {
			return q.tooLarge(call, n), true
		}
		if d := n.until(float64(n.amount)); d > wait {
			worst, wait = n, d
		}
	}
	if wait < time.Microsecond { // short only by rounding
		return nil, false
	}
	return q.exhausted(call, worst, wait), false
}

func (q *quota) tooLarge(call *Call, n need) *Fault {
	f := &Fault{Status: http.StatusTooManyRequests}
	if q.provider == Anthropic {
		f.Message = overAnthropicLimit(n)
		f.Header = http.Header{"X-Should-Retry": {"false"}}
		return f
	}
	f.Message = fmt.Sprintf("Request too large for %s on %s per min (%s): Limit %.0f, Requested %d.",
		call.Model, n.name, n.unit, n.size, n.amount)
	return f
}

func (q *quota) exhausted(call *Call, n need, wait time.Duration) *Fault {
	f := &Fault{Status: http.StatusTooManyRequests, RetryAfter: wait}
	if q.provider == Anthropic {
		f.Message = overAnthropicLimit(n)
		f.Header = http.Header{"X-Should-Retry": {"true"}}
		return f
	}
	wait = wait.Truncate(time.Millisecond) + time.Millisecond
	f.Message = fmt.Sprintf("Rate limit reached for %s on %s per min (%s): Limit %.0f, Used %.0f, Requested %d. Please try again in %s.",
		call.Model, n.name, n.unit, n.size, n.size-n.level, n.amount, wait)
	f.Header = http.Header{"Retry-After-Ms": {strconv.FormatInt(wait.Milliseconds(), 10)}}
	return f
}

func overAnthropicLimit(n need) string {
	return fmt.Sprintf("This request would exceed your organization's rate limit of %.0f %s per minute.", n.size, n.name)
}

// A reading is one bucket at the moment it was stamped for a response.
type reading struct {
	size, level float64
	at          time.Time
	untilFull   time.Duration
}

func (b *bucket) read() reading {
	return reading{b.size, max(b.level, 0), b.at, b.until(b.size)}
}

// readings are what one response reports. They need not be of the same moment.
type readings struct{ requests, tokens, input, output reading }

func (q *quota) read() readings {
	return readings{q.requests.read(), q.tokens.read(), q.input.read(), q.output.read()}
}

func (r readings) write(provider Provider, h http.Header) {
	write := reading.writeOpenAI
	if provider == Anthropic {
		write = reading.writeAnthropic
		r.tokens, r.input, r.output = r.tokens.rounded(), r.input.rounded(), r.output.rounded()
		if r.tokens.size == 0 && r.input.size > 0 && r.output.size > 0 {
			r.tokens = sum(r.input, r.output)
		}
	}
	write(r.requests, h, "Requests")
	write(r.tokens, h, "Tokens")
	write(r.input, h, "Input-Tokens")
	write(r.output, h, "Output-Tokens")
}

func (r reading) rounded() reading {
	r.level = math.Round(r.level/1000) * 1000
	return r
}

// sum is Anthropic's "tokens", which is no bucket: it adds up two, with the earlier reset.
func sum(a, b reading) reading {
	if b.at.Add(b.untilFull).Before(a.at.Add(a.untilFull)) {
		a, b = b, a
	}
	a.size += b.size
	a.level += b.level
	return a
}

func (r reading) writeOpenAI(h http.Header, name string) {
	if r.size > 0 {
		h.Set("X-Ratelimit-Limit-"+name, whole(r.size))
		h.Set("X-Ratelimit-Remaining-"+name, whole(r.level))
		h.Set("X-Ratelimit-Reset-"+name, r.untilFull.Truncate(time.Millisecond).String())
	}
}

func (r reading) writeAnthropic(h http.Header, name string) {
	if r.size > 0 {
		h.Set("Anthropic-Ratelimit-"+name+"-Limit", whole(r.size))
		h.Set("Anthropic-Ratelimit-"+name+"-Remaining", whole(r.level))
		h.Set("Anthropic-Ratelimit-"+name+"-Reset", r.at.Add(r.untilFull).UTC().Format(time.RFC3339))
	}
}

func whole(n float64) string { return strconv.Itoa(int(n)) }
