package governor_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/governortest"
)

func TestCostIsEstimatedFromTheRequest(t *testing.T) {
	fill := strings.NewReplacer("TEXT", strings.Repeat("the ", 1000), "PIXELS", strings.Repeat("QUJD", 250_000))
	for name, tc := range map[string]struct {
		path, body string
		low, high  int
	}{
		"chat":       {"/v1/chat/completions", `{"model":"m","messages":[{"role":"user","content":"TEXT"}]}`, 800, 1300},
		"responses":  {"/v1/responses", `{"model":"m","instructions":"TEXT","input":"TEXT"}`, 1600, 2600},
		"embeddings": {"/v1/embeddings", `{"model":"m","input":["TEXT","TEXT"]}`, 1600, 2600},
		"messages":   {"/v1/messages", `{"model":"m","system":"TEXT","messages":[{"role":"user","content":[{"type":"text","text":"TEXT"}]}]}`, 1600, 2600},
		"gemini":     {"/v1beta/models/m:generateContent", `{"contents":[{"parts":[{"text":"TEXT"}]}]}`, 800, 1300},
		"tools":      {"/v1/messages", `{"model":"m","tools":[{"name":"f","description":"TEXT"}],"messages":[]}`, 800, 2000},
		"an image costs by the piece": {
			"/v1/chat/completions",
			`{"model":"m","messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,PIXELS"}}]}]}`, 80, 3000,
		},
		"anything else": {"/v1/translate", `{"text":"TEXT"}`, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, governor.Config{}, reply{}, func(r *rig) {
				r.must(ask{url: "https://api.test" + tc.path, body: fill.Replace(tc.body)})
				wantWithin(r, "input tokens", r.lastAttempt().Estimate.InputTokens, tc.low, tc.high)
			})
		})
	}
}

func TestStatedCostReplacesTheEstimate(t *testing.T) {
	simulate(t, governor.Config{}, reply{}, func(r *rig) {
		cost := governor.Cost{InputTokens: 7, OutputTokens: 3}
		r.must(ask{tokens: 1000, cost: cost})
		wantEqual(r, "cost at admission", r.lastAttempt().Estimate, cost)
	})
}

func TestCostIsSettledFromUsage(t *testing.T) {
	for _, call := range []struct{ path, fields string }{
		{"chat/completions", `"messages":[{"role":"user","content":"Hello there"}]`},
		{"chat/completions", `"stream":true,"stream_options":{"include_usage":true},"messages":[{"role":"user","content":"Hello there"}]`},
		{"responses", `"input":"Hello there"`},
		{"responses", `"stream":true,"input":"Hello there"`},
		{"embeddings", `"input":["Hello there"]`},
		{"messages", `"messages":[{"role":"user","content":"Hello there"}]`},
		{"messages", `"stream":true,"messages":[{"role":"user","content":"Hello there"}]`},
	} {
		provider := governortest.Config{Script: func(c *governortest.Call) { c.Input = 777 }}
		simulateAPI(t, governor.Config{}, provider, func(r *rig, api *governortest.Server) {
			r.must(ask{url: "https://api.test/v1/" + call.path, body: `{"model":"m",` + call.fields + `}`})
			wantEqual(r, fmt.Sprint("used by ", call), r.lastAttempt().Used, governor.Cost{InputTokens: 777, OutputTokens: api.Stats().OutputTokens})
		})
	}
}

func TestStreamWithoutUsageIsCountedFromItsText(t *testing.T) {
	chunk := `data: {"choices":[{"delta":{"content":"` + strings.Repeat("the ", 10) + `"}}]}` + "\n\n"
	simulate(t, governor.Config{}, reply{header: eventStream, body: strings.Repeat(chunk, 30) + "data: [DONE]\n\n"}, func(r *rig) {
		r.must(ask{tokens: 500, stream: true})
		attempt := r.lastAttempt()
		wantEqual(r, "input", attempt.Used.InputTokens, attempt.Estimate.InputTokens)
		wantWithin(r, "input", attempt.Used.InputTokens, 400, 650)
		wantWithin(r, "output", attempt.Used.OutputTokens, 240, 400)
	})
}

func TestCacheReadsAreFreeAtAnthropic(t *testing.T) {
	provider := governortest.Config{Provider: governortest.Anthropic, Limits: governortest.Limits{InputTPM: 10_000}}
	provider.Script = func(c *governortest.Call) { c.Input, c.Cached, c.Estimate = 10_000, 8000, 2000 }
	body := fmt.Sprintf(`{"model":"m","system":[{"type":"text","text":"%s","cache_control":{"type":"ephemeral"}}],`+
		`"messages":[{"role":"user","content":"%s"}]}`, strings.Repeat("the ", 8000), strings.Repeat("the ", 2000))
	simulateAPI(t, governor.Config{}, provider, func(r *rig, api *governortest.Server) {
		took := r.job(100, 20, ask{url: messagesURL, body: body})
		wantWithin(r, "calls a minute", 100/took.Minutes(), 4.7, 5.5)
		wantEqual(r, "refusals", api.Stats().Refused, 0)
	})
}

func TestLargeOutputCapDoesNotIdleTheLimit(t *testing.T) {
	provider := governortest.Config{Provider: governortest.Anthropic, Limits: governortest.Limits{OutputTPM: 8000}, OutputTokens: 200}
	simulateAPI(t, governor.Config{}, provider, func(r *rig, api *governortest.Server) {
		took := r.job(800, 64, ask{url: messagesURL, body: `{"model":"m","max_tokens":8000,"messages":[{"role":"user","content":"Hi"}]}`})
		wantWithin(r, "speed", float64(idealTime(provider.Limits, api.Stats()))/float64(took), 0.95, 1.05)
		wantEqual(r, "refusals", api.Stats().Refused, 0)
	})
}

func TestNothingIsRefundedThatTheHeadersShowAsSpent(t *testing.T) {
	server := reply{
		header: "X-Ratelimit-Limit-Tokens-Minute: 30000 | X-Ratelimit-Remaining-Tokens-Minute: 13616",
		body:   usageBody(10, 1),
	}
	simulate(t, governor.Config{}, server, func(r *rig) {
		r.must(ask{url: "https://api.cerebras.ai/v1/chat/completions", tokens: 5})
		wantWithin(r, "tokens left", r.limit("tokens").Level, 13_000, 13_617)
	})
}

func TestBodiesPassUnchanged(t *testing.T) {
	const request, answer = "\ufeff { \"model\" : \"m\", \"input\": \"\\u00e9\xff\" }\r\n", "{ \"usage\": {\"input_tokens\": 3} } trailing \xff"
	var received []string
	server := serve(func(n int, req *http.Request) reply {
		body, _ := io.ReadAll(req.Body)
		received = append(received, string(body))
		return []reply{{status: 500}, {body: answer}}[n-1]
	})
	simulate(t, governor.Config{}, server, func(r *rig) {
		req := r.request(ask{url: "https://api.test/v1/responses", body: request})
		req.GetBody = nil
		wantEqual(r, "answer", r.roundTrip(req).body, answer)
		wantEqual(r, "requests", strings.Join(received, "+"), request+"+"+request)
	})
}

func TestStreamIsNotDelayed(t *testing.T) {
	var stream *io.PipeReader
	server := serve(func(int, *http.Request) reply { return reply{header: eventStream, reader: stream} })
	simulate(t, governor.Config{}, server, func(r *rig) {
		var source *io.PipeWriter
		stream, source = io.Pipe()
		body := r.open(ask{stream: true})
		defer body.Close()
		for _, piece := range []string{"da", "ta: {}\n", "\n: comment"} {
			go func() { _, _ = io.WriteString(source, piece) }()
			buffer := make([]byte, 100)
			n, _ := body.Read(buffer)
			wantEqual(r, "read", string(buffer[:n]), piece)
		}
		wantEqual(r, "delay", r.now(), 0)
	})
}

func TestUploadIsSentBeforeItIsRead(t *testing.T) {
	simulate(t, governor.Config{}, reply{status: 503}, func(r *rig) {
		upload, source := io.Pipe()
		req := r.request(ask{url: "https://api.test/v1/audio/transcriptions", header: "Content-Type: multipart/form-data; boundary=x"})
		req.Body, req.GetBody, req.ContentLength = upload, nil, -1
		time.AfterFunc(time.Minute, func() { source.Close() })
		wantEqual(r, "status", r.roundTrip(req).status, 503)
		r.wantSent(1) // it cannot be read twice
		wantEqual(r, "sent at", r.sent()[0].at, 0)
	})
}

func TestStoredObjectsAreNotChargedAgain(t *testing.T) {
	stored := reply{body: `{"status":"failed","error":{"code":"rate_limit_exceeded"},"usage":{"input_tokens":5000000,"output_tokens":900000}}`}
	simulate(t, governor.Config{Limits: governor.Limits{TPM: 10_000}}, stored, func(r *rig) {
		for _, a := range []ask{
			{method: http.MethodGet, url: "https://api.test/v1/batches/b"},
			{url: "https://api.test/v1/batches/b/cancel", body: "{}"},
		} {
			r.must(a)
			wantEqual(r, "the cost", r.lastAttempt().Used, governor.Cost{})
			wantEqual(r, "the failure", r.lastAttempt().Failure.Kind, governor.KindNone)
		}
	})
}
