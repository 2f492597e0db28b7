package governor_test

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/pacer/pacer/governor"
)

// FuzzOneReply shows that, whatever one reply says, the calls after it are soon
// served or told when to come back, and that the scope is at speed in the end.
func FuzzOneReply(f *testing.F) {
	for _, seed := range []reply{
		{status: 429, header: "Retry-After: 900"},
		{status: 429, header: "Retry-After: 99999999999999999999"},
		{status: 503, header: "Retry-After: Fri, 31 Dec 9999 23:59:59 GMT"},
		{status: 200, header: "X-Ratelimit-Limit-Requests: 0 | X-Ratelimit-Remaining-Requests: 0"},
		{status: 200, header: "X-Ratelimit-Limit-Tokens: 1 | X-Ratelimit-Remaining-Tokens: 0 | X-Ratelimit-Reset-Tokens: 87600h"},
		{status: 200, header: "X-Ratelimit-Limit-Requests-Month: 1 | X-Ratelimit-Remaining-Requests-Month: 0"},
		{status: 200, header: "X-Ratelimit-Remaining-Tokens: 0"},
		{status: 200, header: "X-Ratelimit-Limit-Concurrent: 1 | X-Ratelimit-Remaining-Concurrent: 0"},
		{status: 200, header: `RateLimit-Policy: "a";q=1;w=999999999 | RateLimit: "a";r=0;t=999999999`},
		{status: 200, header: bucketHeader("Tokens", 1000, 1), body: usageBody(2e9, 2e9)},
		{status: 429, body: `{"error":{"message":"Rate limit reached on requests per day (RPD): Limit 1, Used 1, Requested 1."}}`},
		{status: 200, header: eventStream, body: "data: {\"error\":{\"type\":\"rate_limit_error\",\"message\":\"Retry after 1e300s\"}}\n\n"},
		geminiRefusal("PerDay", "99999999999s"),
	} {
		for _, setting := range []uint8{0, 1, 2, 3} {
			f.Add(uint16(seed.status-200), seed.header, seed.body, setting)
		}
	}
	f.Fuzz(func(t *testing.T, status uint16, header, body string, setting uint8) {
		odd := reply{status: 200 + int(status%400), header: header, body: body}
		usual := reply{after: time.Second, body: usageBody(20, 20)}
		if setting&1 != 0 {
			usual.header = bucketHeader("Requests", 10_000, 9999) + bucketHeader("Tokens", 1e6, 1e6-50)
		}
		var cfg governor.Config
		if setting&2 != 0 {
			cfg.Limits.TPM = 1e6
		}
		simulate(t, cfg, inTurn(odd, usual), func(r *rig) {
			for range 4 {
				r.wantProgress()
			}
			time.Sleep(time.Hour)
			if _, err := json.Marshal(r.gov.Snapshot()); err != nil { // as it would on NaN
				r.Error(err)
			}
			for began := r.now(); r.now()-began < time.Hour && !r.Failed(); {
				if r.job(20, 10, ask{timeout: 20 * time.Minute}) < 10*time.Second {
					return
				}
			}
			r.Errorf("the scope never came back to speed: %+v", r.scope())
		})
	})
}

// wantProgress comes back when it is told to, or after an hour, until a call
// reaches the server.
func (r *rig) wantProgress() {
	const longestSilence, longestStall = 31 * time.Minute, 26 * time.Hour
	for sent := len(r.sent()); len(r.sent()) == sent; {
		began := r.now()
		res := r.do(ask{timeout: 2 * longestStall})
		if res.at-began > longestSilence {
			r.Fatalf("a call waited for %v: %+v", res.at-began, r.scope())
		}
		if refusal, ok := errors.AsType[*governor.Error](res.err); ok {
			wait := time.Until(refusal.RetryAt)
			if wait <= 0 || r.now() > longestStall {
				r.Fatalf("at %v a call was told to come back in %v: %v", r.now(), wait, refusal)
			}
			time.Sleep(min(wait, time.Hour))
		}
	}
}
