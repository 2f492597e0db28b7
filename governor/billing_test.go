package governor_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/pacer/pacer/governor"
)

func TestOnlyOneResendMayBeBilled(t *testing.T) {
	const lost = "upstream connect error or disconnect/reset before headers. reset reason: connection termination"
	cutBody := serve(func(int, *http.Request) reply {
		return reply{reader: io.NopCloser(io.MultiReader(strings.NewReader(`{"choices":[`), iotest.ErrReader(io.ErrUnexpectedEOF)))}
	})
	for name, tc := range map[string]struct {
		server       http.RoundTripper
		ask          ask
		sent, resent int
		billed       bool
	}{
		"504":                      {reply{status: 504}, ask{}, 2, 1, true},
		"524":                      {reply{status: 524}, ask{}, 2, 1, true},
		"a slow 502":               {reply{status: 502, after: time.Minute}, ask{}, 2, 1, true},
		"a quick 502":              {reply{status: 502}, ask{}, 6, 0, false},
		"a lost connection's 503":  {reply{status: 503, body: lost}, ask{}, 2, 1, true},
		"an error after the work":  {reply{body: `{"error":{"code":"server_error"}}`}, ask{}, 2, 1, true},
		"a body that is cut":       {cutBody, ask{}, 2, 1, true},
		"one failure of each kind": {inTurn(brokenConnection, reply{status: 429}, reply{status: 504}), ask{}, 3, 1, true},
		"an idempotency key":       {reply{status: 504}, ask{header: "Idempotency-Key: k"}, 2, 1, true},
		"no resend wanted":         {inTurn(reply{status: 429}, reply{status: 504}), ask{ctx: governor.WithoutResend(context.Background())}, 2, 0, true},
		"a GET":                    {reply{status: 504}, ask{method: http.MethodGet, url: "https://api.test/v1/models"}, 6, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, governor.Config{}, tc.server, func(r *rig) {
				res := r.do(tc.ask)
				if res.ok() {
					res.failure = governor.ClassifyBody(res.status, res.header, []byte(res.body))
				}
				r.wantSent(tc.sent)
				wantEqual(r, "may be billed", res.failure.MayBeBilled, tc.billed)
				wantEqual(r, "resent", r.scope().Counts.Resent, int64(tc.resent))
			})
		})
	}
}

func stainlessTry(n int) string { return fmt.Sprint("X-Stainless-Retry-Count: ", n) }
func awsTry(n int) string       { return fmt.Sprintf("Amz-Sdk-Request: attempt=%d; max=3", n+1) }

func TestRetriesOfAnSDKShareTheResend(t *testing.T) {
	for name, tc := range map[string]struct {
		server  reply
		try     func(int) string
		timeout time.Duration
	}{
		"broken connections":     {brokenConnection, stainlessTry, 0},
		"the SDK's own timeouts": {reply{after: time.Hour}, stainlessTry, time.Minute},
		"504s, on the AWS SDK":   {reply{status: 504}, awsTry, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, governor.Config{}, tc.server, func(r *rig) {
				var last result
				for n := range 3 {
					last = r.do(ask{header: tc.try(n), timeout: tc.timeout})
				}
				r.wantSent(2)
				r.wantRefusal(last.err, governor.ErrResent)
				wantEqual(r, "may be billed", last.failure.MayBeBilled, true)
				wantEqual(r, "resent", r.scope().Counts.Resent, 1)

				r.do(ask{header: tc.try(0), timeout: tc.timeout})
				wantWithin(r, "sent once the caller asks afresh", len(r.sent()), 3, 4)
			})
		})
	}
}

func TestRetriesOfTheAWSSDKDoNotMultiplyOurs(t *testing.T) {
	simulate(t, governor.Config{}, reply{status: 429}, func(r *rig) {
		for n := range 3 {
			r.do(ask{header: awsTry(n)})
		}
		r.wantSent(6 + 1 + 1)
	})
}

func TestStatelessEndpointsAreRetried(t *testing.T) {
	for _, tc := range []struct {
		path, body string
		sent       int
	}{
		{"/api/chat", "", 2},
		{"/api/generate", `{"model":"m","prompt":"Hi"}`, 2},
		{"/api/chat", `{"messages":[{"content":"an application's own route"}]}`, 1},
		{"/v1/chat", `{"message":"Hi"}`, 2},
		{"/v1/chat", `{"message":"Hi","conversation_id":"c"}`, 1},
		{"/v1/projects/p/locations/l/publishers/google/models/m:predict", `{"instances":[]}`, 2},
		{"/v1/projects/p/locations/l/publishers/google/models/m:predictLongRunning", `{"instances":[]}`, 1},
	} {
		simulate(t, governor.Config{}, inTurn(reply{status: 503}, reply{}), func(r *rig) {
			r.do(ask{url: "https://api.test" + tc.path, body: tc.body})
			wantEqual(r, "sent to "+tc.path, len(r.sent()), tc.sent)
		})
	}
}

// pooledBody hands its buffer to another request when it is closed.
type pooledBody struct{ *bytes.Buffer }

func (b pooledBody) Close() error {
	b.Reset()
	b.WriteString(`{"input":"theirs"}`)
	return nil
}

func TestBodyThatGoesBackToAPoolIsCopied(t *testing.T) {
	const own = `{"input":"my own"}`
	server := serve(func(_ int, req *http.Request) reply {
		echo, err := io.ReadAll(req.Body)
		return reply{body: string(echo), err: err}
	})
	simulate(t, governor.Config{}, server, func(r *rig) {
		req := r.request(ask{body: own})
		req.Body = pooledBody{bytes.NewBufferString(own)}
		wantEqual(r, "sent", r.roundTrip(req).body, own)
	})
}

func TestBodyInMemoryIsSentWholeOnEveryAttempt(t *testing.T) {
	const own = `{"input":"my own"}`
	partlyRead := bytes.NewReader([]byte("read" + own))
	if _, err := partlyRead.Seek(int64(len("read")), io.SeekStart); err != nil {
		t.Fatal(err)
	}
	for _, body := range []io.Reader{bytes.NewBufferString(own), bytes.NewReader([]byte(own)), partlyRead, strings.NewReader(own)} {
		var sent []string
		server := serve(func(_ int, req *http.Request) reply {
			got, err := io.ReadAll(req.Body)
			if sent = append(sent, string(got)); len(sent) < 3 {
				return reply{status: http.StatusTooManyRequests, err: err}
			}
			return reply{err: err}
		})
		simulate(t, governor.Config{}, server, func(r *rig) {
			req := r.request(ask{body: own})
			req.Body = io.NopCloser(body)
			r.roundTrip(req)
			wantEqual(r, "sent", strings.Join(sent, ""), own+own+own)
		})
	}
}

func TestBadRequestsCannotHoldTheBreakerOpen(t *testing.T) {
	for _, tc := range []struct {
		callers int
		stamped bool
	}{{1, false}, {2, false}, {10, false}, {1, true}} {
		server := serve(func(_ int, req *http.Request) reply {
			if idOf(req.Header) < 0 {
				return reply{status: 500}
			}
			return reply{}
		})
		simulate(t, governor.Config{}, server, func(r *rig) {
			ctx, stop := context.WithCancel(r.Context())
			defer stop()
			for id := range tc.callers {
				r.running.Go(func() {
					for pause(ctx, 250*time.Millisecond) == nil {
						bad := ask{id: -1 - id, ctx: ctx}
						if tc.stamped {
							bad.id = -1e9 - int(r.now().Milliseconds())
						}
						r.do(bad)
					}
				})
			}
			refused := 0
			for id := range 10 {
				time.Sleep(time.Minute)
				if errors.Is(r.do(ask{id: id}).err, governor.ErrCircuitOpen) {
					refused++
				}
			}
			wantEqual(r, fmt.Sprintf("good calls refused beside %+v", tc), refused, 0)
		})
	}
}
