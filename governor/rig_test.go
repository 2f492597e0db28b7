package governor_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/governor"
)

// A rig is a Governor in front of a server, with a record of what passed between
// them. It lives in a synctest bubble, which fails a test that leaks a goroutine.
type rig struct {
	*testing.T
	gov       *governor.Governor
	transport http.RoundTripper
	start     time.Time
	running   sync.WaitGroup

	mu       sync.Mutex
	sends    []send
	attempts []governor.Attempt

	heard   bool   // a response has arrived
	refused [2]int // attempts that left before that, and after
}

// A send is one request as it left the Governor.
type send struct {
	id int
	at time.Duration
}

// simulate runs test in simulated time, and then checks that no call is left.
func simulate(t *testing.T, cfg governor.Config, server http.RoundTripper, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { newRig(t, cfg, server).run(test) })
}

func newRig(t *testing.T, cfg governor.Config, server http.RoundTripper) *rig {
	r := &rig{T: t, start: time.Now()}
	cfg.OnAttempt = func(a governor.Attempt) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.attempts = append(r.attempts, a)
	}
	var err error
	if r.gov, err = governor.New(cfg); err != nil {
		t.Fatal(err)
	}
	r.transport = r.gov.Transport(roundTripFunc(func(req *http.Request) (*http.Response, error) {
		r.mu.Lock()
		r.sends = append(r.sends, send{idOf(req.Header), r.now()})
		when := 0
		if r.heard {
			when = 1
		}
		r.mu.Unlock()
		resp, err := server.RoundTrip(req)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.heard = r.heard || err == nil; err == nil && resp.StatusCode == http.StatusTooManyRequests {
			r.refused[when]++
		}
		return resp, err
	}))
	return r
}

func (r *rig) run(test func(*rig)) {
	defer r.running.Wait()
	test(r)
	r.running.Wait()
	r.wantIdle()
}

func (r *rig) wantIdle() {
	r.Helper()
	synctest.Wait()
	for _, s := range r.gov.Snapshot().Scopes {
		if s.Queued != 0 || s.Retrying != 0 || s.InFlight != 0 {
			r.Errorf("at %v, %d calls wait and %d are in flight, want none", r.now(), s.Queued+s.Retrying, s.InFlight)
		}
	}
}

func (r *rig) now() time.Duration { return time.Since(r.start) }

func (r *rig) sent() []send {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sends)
}

// sentBetween counts the sends from one instant to just before another.
func (r *rig) sentBetween(from, to time.Duration) int {
	return len(slices.DeleteFunc(r.sent(), func(s send) bool { return s.at < from || s.at >= to }))
}

func (r *rig) order() (ids []int) {
	for _, s := range r.sent() {
		ids = append(ids, s.id)
	}
	return ids
}

func (r *rig) lastAttempt() governor.Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.attempts[len(r.attempts)-1]
}

// scope returns the state of the only scope.
func (r *rig) scope() governor.ScopeSnapshot {
	r.Helper()
	scopes := r.gov.Snapshot().Scopes
	if len(scopes) != 1 {
		r.Fatalf("%d scopes, want one: %+v", len(scopes), scopes)
	}
	return scopes[0]
}

// limit returns the state of the only scope's limit on a unit.
func (r *rig) limit(unit string) governor.LimitSnapshot {
	r.Helper()
	limits := r.scope().Limits
	i := slices.IndexFunc(limits, func(l governor.LimitSnapshot) bool { return l.Unit == unit })
	if i < 0 {
		r.Fatalf("no limit on %s in %+v", unit, limits)
	}
	return limits[i]
}

const (
	chatURL     = "https://api.test/v1/chat/completions"
	messagesURL = "https://api.test/v1/messages"
)

// An ask describes a request. The zero value is a short chat call.
type ask struct {
	id          int
	method, url string
	header      string // "Name: value | Name: value"
	model       string
	tokens      int // of text, at four bytes each
	stream      bool
	body        string // replaces the one made from the fields above

	ctx      context.Context
	timeout  time.Duration
	priority governor.Priority
	cost     governor.Cost // stated, if not zero
}

func (a ask) text() string {
	if a.body != "" || a.method == http.MethodGet {
		return a.body
	}
	return fmt.Sprintf(`{"model":%q,"stream":%t,"user":"%d","messages":[{"role":"user","content":"%s"}]}`,
		cmp.Or(a.model, "small"), a.stream, a.id, strings.Repeat("the ", a.tokens))
}

func (r *rig) request(a ask) *http.Request {
	ctx := governor.WithPriority(cmp.Or(a.ctx, context.Background()), a.priority)
	if a.cost != (governor.Cost{}) {
		ctx = governor.WithCost(ctx, a.cost)
	}
	if a.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.timeout)
		r.Cleanup(cancel)
	}
	req, err := http.NewRequestWithContext(ctx, cmp.Or(a.method, http.MethodPost), cmp.Or(a.url, chatURL), bytes.NewReader([]byte(a.text())))
	if err != nil {
		panic(err)
	}
	req.Header = parseHeader("Content-Type: application/json | X-Id: " + strconv.Itoa(a.id) + " | " + a.header)
	return req
}

func idOf(h http.Header) int {
	id, _ := strconv.Atoi(h.Get("X-Id"))
	return id
}

func parseHeader(text string) http.Header {
	h := http.Header{}
	for field := range strings.SplitSeq(text, "|") {
		if name, value, ok := strings.Cut(field, ":"); ok {
			h.Set(strings.TrimSpace(name), strings.TrimSpace(value))
		}
	}
	return h
}

// A result is how a call ended, with its body read.
type result struct {
	status  int
	header  http.Header
	body    string
	err     error
	failure governor.Failure
	at      time.Duration
}

func (res result) ok() bool { return res.err == nil && res.status == http.StatusOK }

func (r *rig) do(a ask) result { return r.roundTrip(r.request(a)) }

func (r *rig) roundTrip(req *http.Request) result {
	resp, err := r.transport.RoundTrip(req)
	res := result{err: err, failure: governor.Classify(resp, err)}
	if err == nil {
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		res.status, res.header, res.body, res.err = resp.StatusCode, resp.Header, string(body), err
	}
	res.at = r.now()
	return res
}

// must makes a call that has to succeed.
func (r *rig) must(a ask) result {
	r.Helper()
	res := r.do(a)
	if !res.ok() {
		r.Errorf("call %d at %v: status %d, error %v", a.id, res.at, res.status, res.err)
	}
	return res
}

// open makes a call and leaves its body to the test.
func (r *rig) open(a ask) io.ReadCloser {
	r.Helper()
	resp, err := r.transport.RoundTrip(r.request(a))
	if err != nil {
		r.Fatal(err)
	}
	return resp.Body
}

// begin starts a call and lets it go as far as it can. The function that it
// returns waits for the end.
func (r *rig) begin(a ask) func() result {
	done := make(chan result, 1)
	r.running.Go(func() { done <- r.do(a) })
	synctest.Wait()
	return sync.OnceValue(func() result { return <-done })
}

// job makes calls like a, numbered from 1, which all have to succeed. It returns
// how long they took.
func (r *rig) job(calls, workers int, a ask) time.Duration {
	r.Helper()
	began := r.now()
	var next, lost atomic.Int64
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for a := a; ; {
				if a.id = int(next.Add(1)); a.id > calls {
					return
				}
				if !r.do(a).ok() {
					lost.Add(1)
				}
			}
		})
	}
	group.Wait()
	if lost.Load() > 0 {
		r.Errorf("%d of %d calls were lost", lost.Load(), calls)
	}
	return r.now() - began
}

// flood keeps workers calling until the function that it returns is called.
func (r *rig) flood(workers int, a ask) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	r.Cleanup(cancel)
	a.ctx = ctx
	var next atomic.Int64
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for a := a; ctx.Err() == nil; {
				if a.id = -int(next.Add(1)); !r.do(a).ok() {
					_ = pause(ctx, time.Second) // the loop checks the context
				}
			}
		})
	}
	return func() { cancel(); group.Wait() }
}

// wantRefusal checks that the Governor itself failed a call, for the given reason.
func (r *rig) wantRefusal(err, reason error) governor.Error {
	r.Helper()
	refusal, ok := errors.AsType[*governor.Error](err)
	if !ok || !errors.Is(err, reason) {
		r.Fatalf("at %v the error is %v, want an *Error for %q", r.now(), err, reason)
	}
	return *refusal
}

// wantRefusalsOnlyAtFirst checks that the server refused at most so many attempts, and none
// that left once it had been heard from.
func (r *rig) wantRefusalsOnlyAtFirst(most int) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	wantWithin(r, "refusals before the first response", r.refused[0], 0, most)
	wantEqual(r, "refusals after it", r.refused[1], 0)
}

func (r *rig) wantSent(want int) {
	r.Helper()
	if got := r.sent(); len(got) != want {
		r.Errorf("%d requests were sent, want %d: %v", len(got), want, got[:min(len(got), 20)])
	}
}

func wantWithin[T cmp.Ordered](t testing.TB, what string, got, low, high T) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %v, want %v to %v", what, got, low, high)
	}
}

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
