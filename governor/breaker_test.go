package governor_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pacer/pacer/governor"
)

// A switchable server gives the reply that was last stored in it.
type switchable struct{ atomic.Pointer[reply] }

func newSwitchable(first reply) *switchable {
	var s switchable
	s.Store(&first)
	return &s
}

func (s *switchable) RoundTrip(req *http.Request) (*http.Response, error) {
	return s.Load().RoundTrip(req)
}

// trip makes a call a second until the breaker refuses one, for up to five minutes.
func (r *rig) trip(a ask) (opened bool) {
	for end := r.now() + 5*time.Minute; r.now() < end; time.Sleep(time.Second) {
		if errors.Is(r.do(a).err, governor.ErrCircuitOpen) {
			return true
		}
	}
	return false
}

// awaitProbe waits until the open breaker will let a call through.
func (r *rig) awaitProbe() {
	r.Helper()
	time.Sleep(time.Until(r.wantRefusal(r.do(ask{}).err, governor.ErrCircuitOpen).RetryAt))
}

func TestWhatOpensTheBreaker(t *testing.T) {
	const overloaded = "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n"
	for name, tc := range map[string]struct {
		server http.RoundTripper
		ask    ask
		opens  bool
	}{
		"500":                  {reply{status: 500}, ask{}, true},
		"529":                  {reply{status: 529}, ask{}, true},
		"no connection":        {refusedConnection, ask{}, true},
		"broken connections":   {brokenConnection, ask{}, true},
		"overloaded in stream": {reply{header: eventStream, body: overloaded}, ask{stream: true}, true},
		"429":                  {reply{status: 429, header: "Retry-After: 1"}, ask{}, false},
		"400":                  {reply{status: 400}, ask{}, false},
		"callers who give up":  {reply{after: time.Hour}, ask{timeout: time.Second}, false},
		"two failures in three": {serve(func(n int, _ *http.Request) reply {
			return []reply{{}, {status: 500}, {status: 500}}[n%3]
		}), ask{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, governor.Config{}, tc.server, func(r *rig) { wantEqual(r, "opened", r.trip(tc.ask), tc.opens) })
		})
	}
}

func TestOpenBreakerFailsFastProbesAndClosesByItself(t *testing.T) {
	server := newSwitchable(reply{status: 503})
	simulate(t, governor.Config{}, server, func(r *rig) {
		r.trip(ask{})
		opened := r.now()
		res := r.do(ask{})
		wantEqual(r, "failed at", res.at, opened)
		wantEqual(r, "kind", res.failure.Kind, governor.KindUnavailable)
		wantWithin(r, "come back in", res.failure.RetryAfter, 1, time.Minute)
		wantEqual(r, "state", r.scope().Breaker, "open")

		defer r.flood(20, ask{})()
		time.Sleep(10 * time.Minute)
		wantWithin(r, "probes in ten minutes", r.sentBetween(opened, r.now()), 10, 60)

		server.Store(&reply{after: time.Second})
		time.Sleep(2 * time.Minute)
		wantEqual(r, "state", r.scope().Breaker, "closed")
		wantWithin(r, "sent in the second minute after", r.sentBetween(r.now()-time.Minute, r.now()), 1140, 1220)
	})
}

func TestOpenBreakerLeavesOtherHostsAlone(t *testing.T) {
	server := newSwitchable(reply{status: 500})
	simulate(t, governor.Config{}, server, func(r *rig) {
		wantEqual(r, "opened", r.trip(ask{}), true)
		server.Store(&reply{})
		r.must(ask{url: "https://other.test/v1/chat/completions"})
	})
}

func TestProbeThatNeverEndsIsFollowedByAnother(t *testing.T) {
	server := newSwitchable(reply{status: 500})
	simulate(t, governor.Config{}, server, func(r *rig) {
		r.trip(ask{})
		r.awaitProbe()
		server.Store(&reply{after: 1000 * time.Hour})
		r.begin(ask{})
		wantEqual(r, "state", r.scope().Breaker, "probing")

		server.Store(&reply{})
		r.awaitProbe()
		r.must(ask{timeout: time.Minute})
		wantEqual(r, "state", r.scope().Breaker, "closed")
	})
}

func TestCancelledProbeIsNeitherSuccessNorFailure(t *testing.T) {
	server := newSwitchable(reply{status: 500})
	simulate(t, governor.Config{}, server, func(r *rig) {
		r.trip(ask{})
		r.awaitProbe()
		server.Store(&reply{after: time.Hour})
		ctx, cancel := context.WithCancel(r.Context())
		time.AfterFunc(time.Second, cancel)
		wantEqual(r, "error", r.do(ask{ctx: ctx}).err, context.Canceled)
		wantEqual(r, "state", r.scope().Breaker, "open")

		server.Store(&reply{})
		r.must(ask{})
	})
}
