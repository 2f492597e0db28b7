package governor_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/governortest"
)

var oneASecond = governor.Config{Limits: governor.Limits{RPM: 60}}

func TestCallsLeaveByPriorityAndThenInOrderOfArrival(t *testing.T) {
	simulate(t, oneASecond, reply{}, func(r *rig) {
		for id, priority := range []governor.Priority{governor.Normal, governor.Low, governor.Normal, governor.High, governor.Low, governor.High, governor.Normal} {
			r.begin(ask{id: id, priority: priority})
		}
		r.running.Wait()
		if diff := cmp.Diff([]int{0, 3, 5, 2, 6, 1, 4}, r.order()); diff != "" {
			r.Errorf("order (-want +got):\n%s", diff)
		}
	})
}

func TestLowPriorityDoesNotStarve(t *testing.T) {
	for name, model := range map[string]string{"in the same scope": "small", "in another scope": "other"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, oneASecond, reply{}, func(r *rig) {
				defer r.flood(20, ask{priority: governor.High})()
				defer r.flood(20, ask{priority: governor.Normal})()
				time.Sleep(time.Second)
				r.must(ask{model: model, priority: governor.Low, timeout: 30 * time.Second})
			})
		})
	}
}

func TestLargeCallDoesNotStarveAmongSmallOnes(t *testing.T) {
	provider := governortest.Config{Limits: governortest.Limits{TPM: 200_000}}
	simulateAPI(t, governor.Config{}, provider, func(r *rig, api *governortest.Server) {
		defer r.flood(32, ask{tokens: 500})()
		time.Sleep(3 * time.Minute)
		r.must(ask{tokens: 181_000, timeout: 2 * time.Minute})
		wantEqual(r, "refusals", api.Stats().Refused, 0)
	})
}

func TestThousandCallsAtOnceLeaveAsFastAsTheLimitAllows(t *testing.T) {
	simulateAPI(t, governor.Config{}, governortest.Config{Limits: governortest.Limits{RPM: 500}}, func(r *rig, api *governortest.Server) {
		wantWithin(r, "time", r.job(1000, 1000, ask{}), time.Minute, 66*time.Second)
		wantWithin(r, "sent in the first ten seconds", r.sentBetween(0, 10*time.Second), 500, 584)
		wantEqual(r, "refusals", api.Stats().Refused, 0)
	})
}

func TestFullQueueRefusesAtOnceAndRecovers(t *testing.T) {
	simulate(t, governor.Config{Limits: oneASecond.Limits, MaxQueue: 3}, reply{}, func(r *rig) {
		for range 1 + 3 {
			r.begin(ask{})
		}
		refusal := r.wantRefusal(r.do(ask{}).err, governor.ErrQueueFull)
		wantEqual(r, "refused at", r.now(), 0)
		wantWithin(r, "come back in", time.Until(refusal.RetryAt), time.Second, 5*time.Second)
		time.Sleep(time.Until(refusal.RetryAt))
		r.must(ask{})
	})
}

func TestCallsInFlightAreCapped(t *testing.T) {
	for want, cfg := range map[int]governor.Config{7: {MaxInFlight: 7}, 9: {MaxScopeInFlight: 9}, 300: {MaxInFlight: 300, MaxScopeInFlight: 300}} {
		provider := governortest.Config{FirstToken: 10 * time.Second}
		simulateAPI(t, cfg, provider, func(r *rig, api *governortest.Server) {
			r.job(8*want, 2*want, ask{})
			wantEqual(r, "most in flight", api.Stats().PeakInFlight, want)
		})
	}
}

func TestSlotIsHeldUntilTheBodyEndsAndFreedOnce(t *testing.T) {
	type stream struct {
		body   io.ReadCloser
		source *io.PipeWriter
		cancel func()
	}
	read := func(s stream, text string) {
		go func() { _, _ = io.WriteString(s.source, text) }()
		_, _ = io.ReadFull(s.body, make([]byte, len(text)))
	}
	for name, end := range map[string]func(stream){
		"end of the body":       func(s stream) { s.source.Close(); _, _ = io.ReadAll(s.body) },
		"read error":            func(s stream) { s.source.CloseWithError(io.ErrUnexpectedEOF); _, _ = io.ReadAll(s.body) },
		"closed halfway":        func(s stream) { s.body.Close() },
		"cancelled":             func(s stream) { s.cancel() },
		"OpenAI's last event":   func(s stream) { read(s, "data: [DONE]\n\n") },
		"Anthropic's last one":  func(s stream) { read(s, "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n") },
		"abandoned and no more": func(stream) { time.Sleep(3 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			var first io.ReadCloser
			server := serve(func(n int, _ *http.Request) reply {
				if n == 1 {
					return reply{header: eventStream, reader: first}
				}
				return reply{after: time.Hour}
			})
			simulate(t, governor.Config{MaxInFlight: 1}, server, func(r *rig) {
				ctx, cancel := context.WithCancel(r.Context())
				s := stream{cancel: cancel}
				first, s.source = io.Pipe()
				s.body = r.open(ask{ctx: ctx, stream: true})
				read(s, "data: {}\n\n")
				r.begin(ask{})
				r.begin(ask{})
				time.Sleep(10 * time.Second)
				r.wantSent(1)

				end(s)
				synctest.Wait()
				r.wantSent(2)

				s.body.Close()
				s.body.Close()
				cancel()
				time.Sleep(10 * time.Minute)
				r.wantSent(2)
			})
		})
	}
}

func TestSlowStreamKeepsItsSlotWhileItIsRead(t *testing.T) {
	provider := governortest.Config{FirstToken: 5 * time.Minute, PerToken: 10 * time.Second}
	simulateAPI(t, governor.Config{MaxInFlight: 1}, provider, func(r *rig, api *governortest.Server) {
		r.job(2, 2, ask{stream: true})
		wantEqual(r, "most in flight", api.Stats().PeakInFlight, 1)
	})
}

func TestPanicBelowTheTransportFreesTheSlot(t *testing.T) {
	server := serve(func(int, *http.Request) reply { panic(http.ErrAbortHandler) })
	simulate(t, governor.Config{}, server, func(r *rig) {
		defer func() { wantEqual(r, "panic", recover(), any(http.ErrAbortHandler)) }()
		r.do(ask{})
	})
}

func TestRetryAfterPausesTheScopeThenReleasesInOrder(t *testing.T) {
	server := inTurn(reply{after: 100 * time.Millisecond, status: 429, header: "Retry-After: 2"}, reply{after: 100 * time.Millisecond})
	simulate(t, governor.Config{}, server, func(r *rig) {
		for id := range 10 {
			if r.begin(ask{id: id}); id == 0 {
				time.Sleep(200 * time.Millisecond) // for the refusal to arrive
			}
		}
		r.running.Wait()
		r.wantSent(11)
		sends := r.sent()[1:]
		wantWithin(r, "first send after the refusal", sends[0].at, 2100*time.Millisecond, 3*time.Second)
		wantWithin(r, "sent at the instant of release", r.sentBetween(sends[0].at, sends[0].at+1), 1, 3)
		// Calls that are admitted at one instant reach the server in any order.
		slices.SortFunc(sends, func(a, b send) int { return a.id - b.id })
		if !slices.IsSortedFunc(sends, func(a, b send) int { return int(a.at - b.at) }) {
			r.Errorf("calls overtook each other: %v", sends)
		}
	})
}
