package governortest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const cacheLifetime = 5 * time.Minute

// An exchange is the server's side of one call. Timers and not goroutines move it
// on, so a stream that nobody reads still ends, and leaks nothing.
type exchange struct {
	server  *Server
	request *request
	back    time.Duration // the response's time on the network

	call       Call
	prefix     int // tokens that are marked for caching
	arrived    time.Time
	first, end time.Time // of generation
	done       chan struct{}

	// Guarded by Server.mu once generation has begun.
	header   http.Header
	readings readings
	timer    *time.Timer
	ended    bool
}

// respond returns when the response's header leaves the server.
func (x *exchange) respond(ctx context.Context) (*http.Response, error) {
	if x.request.invalid != nil {
		return x.fail(x.request.invalid)
	}
	x.arrive()
	if script := x.server.cfg.Script; script != nil {
		script(&x.call)
	}
	resp, refusal := x.admit(ctx)
	switch {
	case refusal != nil:
		return x.fail(refusal)
	case resp != nil:
		return resp, nil
	}
	select {
	case <-x.done:
		return x.jsonResponse(http.StatusOK, x.answer()), nil
	case <-ctx.Done():
		x.finish()
		return nil, ctx.Err()
	}
}

func (x *exchange) arrive() {
	s := x.server
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Calls++
	x.call.Number = s.stats.Calls
	x.prefix = s.measure(x.request, &x.call, time.Now().Before(s.cache[x.request.cacheKey]))
}

// admit refuses the call or begins it. A stream's response is ready at once.
func (x *exchange) admit(ctx context.Context) (*http.Response, *Fault) {
	s := x.server
	s.mu.Lock()
	defer s.mu.Unlock()
	x.arrived = time.Now()
	s.quota.advance(x.arrived)
	if refusal := x.refusalLocked(); refusal != nil {
		return nil, refusal
	}
	s.quota.requests.take(1)
	s.quota.takeTokens(x.call.Estimate, x.call.Reserved)
	x.readings = s.quota.read()
	s.stats.Admitted++
	s.stats.InFlight++
	s.stats.PeakInFlight = max(s.stats.PeakInFlight, s.stats.InFlight)

	x.first = x.arrived.Add(x.call.Delay + s.cfg.FirstToken + s.cfg.FirstToken*time.Duration(x.call.Input-x.call.Cached)/10_000)
	x.end = x.first.Add(s.cfg.PerToken * time.Duration(x.call.Output))
	s.quota.flowOutput(x.first, x.end, x.outputRate())
	x.done = make(chan struct{})
	x.timer = time.AfterFunc(x.first.Sub(x.arrived), x.firstToken)
	if !x.call.Stream {
		return nil, nil
	}
	resp := x.response(http.StatusOK, "text/event-stream", x.newStream(ctx))
	x.header = http.Header{} // the one that was sent is now the caller's
	return resp, nil
}

func (x *exchange) refusalLocked() *Fault {
	s := x.server
	if f := x.call.Fault; f != nil {
		s.stats.Faults++
		if !f.InStream || !x.call.Stream {
			return f
		}
		x.call.Output = 0
	}
	refusal, oversize := s.quota.check(&x.call)
	if refusal == nil && s.cfg.Limiter != nil {
		refusal = s.cfg.Limiter.Admit(x.arrived, &x.call, x.header)
	}
	switch {
	case refusal == nil:
		return nil
	case oversize:
		s.stats.Oversize++
	default:
		s.stats.Refused++
	}
	if s.cfg.Provider == OpenAI && s.quota.requests.level >= 1 {
		s.quota.requests.take(1) // OpenAI counts refused calls too
	}
	x.readings = s.quota.read()
	return refusal
}

// outputRate is the tokens a second that the call is charged while it generates.
func (x *exchange) outputRate() float64 {
	if x.server.cfg.FreeOutput || x.call.Reserved > 0 {
		return 0
	}
	return 1 / x.server.cfg.PerToken.Seconds()
}

// firstToken marks the moment when the prompt has been read and its true size is known.
func (x *exchange) firstToken() {
	s := x.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if x.ended {
		return
	}
	now := time.Now()
	if x.prefix > 0 {
		s.cache[x.request.cacheKey] = now.Add(cacheLifetime)
	}
	if s.cfg.Provider == Anthropic {
		s.quota.advance(now)
		s.quota.takeTokens(x.call.Input-x.call.Cached-x.call.Estimate, 0)
		x.readings.input = s.quota.input.read()
	}
	x.timer = time.AfterFunc(x.end.Sub(now), x.finish)
}

// finish ends the call: on time, or early because the caller has hung up.
func (x *exchange) finish() {
	s := x.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if x.ended {
		return
	}
	x.ended = true
	x.timer.Stop()
	now := time.Now()
	s.quota.advance(now)
	if now.Before(x.end) {
		generated := max(now.Sub(x.first), 0)
		s.quota.flowOutput(x.first.Add(generated), x.end, -x.outputRate())
		x.call.Output = int(generated / s.cfg.PerToken)
	}
	if x.call.Reserved > 0 {
		s.quota.takeTokens(0, x.call.Output-x.call.Reserved)
	}
	if s.cfg.Provider == Anthropic || x.request.endpoint == responses {
		x.readings.tokens, x.readings.output = s.quota.tokens.read(), s.quota.output.read()
	}
	if s.cfg.Limiter != nil {
		s.cfg.Limiter.Finish(now, &x.call, x.header)
	}
	s.stats.InFlight--
	s.stats.InputTokens += x.call.Input
	s.stats.OutputTokens += x.call.Output
	close(x.done)
}

func (x *exchange) fail(f *Fault) (*http.Response, error) {
	if f.Status == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	if f.RetryAfter > 0 {
		x.header.Set("Retry-After", strconv.Itoa(int((f.RetryAfter+time.Second-1)/time.Second)))
	}
	for name, values := range f.Header.Clone() {
		x.header[http.CanonicalHeaderKey(name)] = values
	}
	return x.jsonResponse(f.Status, x.errorBody(f)), nil
}

func (x *exchange) jsonResponse(status int, body string) *http.Response {
	resp := x.response(status, "application/json", io.NopCloser(strings.NewReader(body)))
	resp.ContentLength = int64(len(body))
	return resp
}

func (x *exchange) response(status int, contentType string, body io.ReadCloser) *http.Response {
	x.readings.write(x.server.cfg.Provider, x.header)
	x.header.Set("Content-Type", contentType)
	x.header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	return &http.Response{
		Status: fmt.Sprintf("%d %s", status, http.StatusText(status)), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: x.header, Body: body, ContentLength: -1,
	}
}
