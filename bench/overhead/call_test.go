package overhead

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/pacer/pacer/governor"
)

// ample is a limit that no benchmark reaches.
const ample = 1 << 40

const answer = `{"id":"chatcmpl-1","object":"chat.completion","model":"m","choices":[{"index":0,` +
	`"message":{"role":"assistant","content":"Yes."},"finish_reason":"stop"}],` +
	`"usage":{"prompt_tokens":1000,"completion_tokens":2,"total_tokens":1002}}`

var answerHeader = http.Header{
	"Content-Type":                   {"application/json"},
	"Date":                           {"Sat, 01 Jan 2000 00:00:00 GMT"},
	"X-Ratelimit-Limit-Requests":     {fmt.Sprint(ample)},
	"X-Ratelimit-Remaining-Requests": {fmt.Sprint(ample - 1)},
	"X-Ratelimit-Reset-Requests":     {"0s"},
	"X-Ratelimit-Limit-Tokens":       {fmt.Sprint(ample)},
	"X-Ratelimit-Remaining-Tokens":   {fmt.Sprint(ample - 1000)},
	"X-Ratelimit-Reset-Tokens":       {"0s"},
}

// instant reads a request and answers at once, as OpenAI would.
type instant struct{}

func (instant) RoundTrip(r *http.Request) (*http.Response, error) {
	defer r.Body.Close()
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: http.StatusOK, Header: answerHeader.Clone(), Request: r,
		Body: io.NopCloser(strings.NewReader(answer)), ContentLength: int64(len(answer)),
	}, nil
}

// limited waits on one limiter each for requests, input and output.
type limited [3]*rate.Limiter

func (l limited) RoundTrip(r *http.Request) (*http.Response, error) {
	for i, n := range [...]int{1, int(r.ContentLength / 4), 100} {
		if err := l[i].WaitN(r.Context(), n); err != nil {
			return nil, err
		}
	}
	return instant{}.RoundTrip(r)
}

func newLimiter() *rate.Limiter { return rate.NewLimiter(ample, 1<<30) }

func retryableOverLimiters() http.RoundTripper {
	c := retryablehttp.NewClient()
	c.Logger, c.HTTPClient = nil, &http.Client{Transport: limited{newLimiter(), newLimiter(), newLimiter()}}
	return &retryablehttp.RoundTripper{Client: c}
}

func newGovernor(b *testing.B, cfg governor.Config) *governor.Governor {
	gov, err := governor.New(cfg)
	if err != nil {
		b.Fatal(err)
	}
	return gov
}

// chatBody is a conversation of at least size bytes, in messages of about 1 KB.
func chatBody(size int) []byte {
	message := `{"role":"user","content":"` + strings.Repeat(`The quick brown fox said \"hello\" to a lazy dog, and went on.\n`, 16) + `"}`
	return []byte(`{"messages":[` + strings.Repeat(message+",", size/len(message)) + message + `],"model":"m","max_tokens":100}`)
}

func newRequest(ctx context.Context, body []byte) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "https://llm.example/v1/chat/completions", bytes.NewReader(body)) // the URL is valid
	r.Header.Set("Authorization", "Bearer key")
	r.Header.Set("Content-Type", "application/json")
	return r
}

func nanosPerOp(b *testing.B) float64 { return float64(b.Elapsed()) / float64(b.N) }

func timeCalls(b *testing.B, rt http.RoundTripper, body []byte) float64 {
	b.ReportAllocs()
	for b.Loop() {
		resp, err := rt.RoundTrip(newRequest(context.Background(), body))
		if err != nil {
			b.Fatal(err)
		}
		if _, err := io.Copy(io.Discard, resp.Body); err != nil {
			b.Fatal(err)
		}
		resp.Body.Close()
	}
	return nanosPerOp(b)
}

func reportRatio(b *testing.B, value, baseline float64, name string) {
	if baseline > 0 {
		b.ReportMetric(value/baseline, "x-"+name)
	}
}

// BenchmarkCall measures the time added to a chat call. The targets are 1.5 times the
// peer's at 4 KB, and no more for each byte at 1 MB than at 4 KB.
func BenchmarkCall(b *testing.B) {
	var smallPerByte float64
	for _, size := range []int{4 << 10, 1 << 20} {
		body := chatBody(size)
		var bare, peer float64
		name := fmt.Sprintf("%dKB/", size>>10)
		b.Run(name+"bare", func(b *testing.B) { bare = timeCalls(b, instant{}, body) })
		b.Run(name+"retryablehttp+rate", func(b *testing.B) {
			peer = timeCalls(b, retryableOverLimiters(), body) - bare
			b.ReportMetric(peer, "added-ns")
		})
		b.Run(name+"pacer", func(b *testing.B) {
			added := timeCalls(b, newGovernor(b, governor.Config{}).Transport(instant{}), body) - bare
			b.ReportMetric(added, "added-ns")
			if perByte := added / float64(len(body)); size == 4<<10 {
				smallPerByte = perByte
				reportRatio(b, added, peer, "peer")
			} else {
				reportRatio(b, perByte, smallPerByte, "4KB-per-byte")
			}
		})
	}
}

var (
	scope = governor.Scope{Host: "llm.example", Model: "m"}
	cost  = governor.Cost{InputTokens: 1000, OutputTokens: 2}
)

// BenchmarkAcquire measures an uncontended acquire and settle, in a scope whose
// limits are known. The target is 8 times one Wait.
func BenchmarkAcquire(b *testing.B) {
	ctx := context.Background()
	var wait float64
	b.Run("rate.Wait", func(b *testing.B) {
		limiter := newLimiter()
		for b.Loop() {
			if err := limiter.Wait(ctx); err != nil {
				b.Fatal(err)
			}
		}
		wait = nanosPerOp(b)
	})
	b.Run("pacer", func(b *testing.B) {
		gov := newGovernor(b, governor.Config{})
		acquire := func() *governor.Permit {
			permit, err := gov.Acquire(ctx, scope, cost)
			if err != nil {
				b.Fatal(err)
			}
			return permit
		}
		first := acquire()
		first.Observe(http.StatusOK, answerHeader)
		first.Settle(cost)
		b.ReportAllocs()
		for b.Loop() {
			acquire().Settle(cost)
		}
		reportRatio(b, nanosPerOp(b), wait, "Wait")
	})
}
