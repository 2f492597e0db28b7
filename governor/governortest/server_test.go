package governortest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
)

func prompt(textBytes int, fields string) string {
	return fmt.Sprintf(`{"model":"m"%s,"messages":[{"role":"user","content":"%s"}]}`, fields, strings.Repeat("a", textBytes))
}

func send(ctx context.Context, s *Server, path endpoint, body string) (*http.Response, error) {
	return s.Transport().RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodPost, "/v1"+string(path), strings.NewReader(body)))
}

type reply struct {
	status int
	header http.Header
	body   string
}

func post(t *testing.T, s *Server, path endpoint, body string) reply {
	t.Helper()
	resp, err := send(t.Context(), s, path, body)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply{resp.StatusCode, resp.Header, string(got)}
}

func (r reply) want(t *testing.T, status int, headers map[string]string) {
	t.Helper()
	got := map[string]string{}
	for name := range headers {
		got[name] = r.header.Get(name)
	}
	if diff := cmp.Diff(headers, got); diff != "" || r.status != status {
		t.Errorf("status %d, want %d; headers (-want +got):\n%s", r.status, status, diff)
	}
}

func sized(input, output int) func(*Call) {
	return func(c *Call) { c.Input, c.Estimate, c.Output = input, input, output }
}

func TestOpenAIStampsItsEstimateOnArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Limits: Limits{RPM: 60, TPM: 6000}, OutputTokens: 2000})
		post(t, s, chat, prompt(396, `,"max_tokens":4000`)).want(t, 200, map[string]string{
			"x-ratelimit-remaining-requests": "59", "x-ratelimit-reset-requests": "1s",
			"x-ratelimit-remaining-tokens": "5900", "x-ratelimit-reset-tokens": "1s",
		})
	})
}

func TestAnthropicStampsEachLimitAtItsOwnMoment(t *testing.T) {
	cfg := Config{
		Provider: Anthropic, Limits: Limits{RPM: 60, InputTPM: 60_000, OutputTPM: 3000},
		FirstToken: time.Second, PerToken: 10 * time.Millisecond,
		Script: func(c *Call) { c.Estimate, c.Input, c.Output = 5000, 10_000, 2000 },
	}
	// The first token comes at 2 s and the last at 22 s.
	for fields, want := range map[string][5]string{
		"":               {"52000", "2000-01-01T00:00:10Z", "2000", "2000-01-01T00:00:42Z", "54000"},
		`,"stream":true`: {"55000", "2000-01-01T00:00:05Z", "3000", "2000-01-01T00:00:00Z", "58000"},
	} {
		synctest.Test(t, func(t *testing.T) {
			post(t, New(cfg), messages, prompt(10, fields)).want(t, 200, map[string]string{
				"anthropic-ratelimit-requests-reset":          "2000-01-01T00:00:01Z",
				"anthropic-ratelimit-input-tokens-remaining":  want[0],
				"anthropic-ratelimit-input-tokens-reset":      want[1],
				"anthropic-ratelimit-output-tokens-remaining": want[2],
				"anthropic-ratelimit-output-tokens-reset":     want[3],
				"anthropic-ratelimit-tokens-remaining":        want[4],
			})
		})
	}
}

func TestRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Limits: Limits{RPM: 10, TPM: 600}, FreeOutput: true})
		post(t, s, chat, prompt(4000, "")).want(t, 429, map[string]string{
			"retry-after": "", "x-ratelimit-remaining-tokens": "600", "x-ratelimit-remaining-requests": "9",
		})
		post(t, s, chat, prompt(2396, `,"max_tokens":1`)).want(t, 200, map[string]string{"x-ratelimit-remaining-tokens": "0"})
		start := time.Now()
		post(t, s, chat, prompt(396, "")).want(t, 429, map[string]string{"retry-after": "10"})
		if took := time.Since(start); took < 40*time.Millisecond {
			t.Errorf("a refusal took %v, less than a round trip", took)
		}
		time.Sleep(10 * time.Second)
		post(t, s, chat, prompt(396, "")).want(t, 200, map[string]string{"retry-after": ""})
		if got := s.Stats(); got.Admitted != 2 || got.Refused != 1 || got.Oversize != 1 {
			t.Errorf("stats %+v", got)
		}
	})
}

func TestOutputIsChargedUntilTheCallerHangsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Limits: Limits{OutputTPM: 600}, Latency: 1, FirstToken: 1, PerToken: 10 * time.Millisecond, Script: sized(1, 5000)})
		resp, err := send(t.Context(), s, chat, prompt(1, `,"stream":true`))
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Second)
		resp.Body.Close()
		time.Sleep(10 * time.Second)
		// 600, less 1,000 generated, plus 20 s at 10 a second.
		if got := s.Stats(); math.Round(got.Levels.Output) != -200 || got.InFlight != 0 {
			t.Errorf("stats %+v, want an output level of -200 and nothing in flight", got)
		}
		post(t, s, chat, prompt(1, "")).want(t, 429, map[string]string{"retry-after": "21"})
	})
}

func TestReservedOutputIsSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Provider: Anthropic, Limits: Limits{OutputTPM: 8000}, Script: func(c *Call) { c.Reserved = c.MaxTokens }})
		const name = "anthropic-ratelimit-output-tokens-remaining"
		post(t, s, messages, prompt(1, `,"max_tokens":4096,"stream":true`)).want(t, 200, map[string]string{name: "4000"})
		post(t, s, messages, prompt(1, `,"max_tokens":4096`)).want(t, 200, map[string]string{name: "8000"})
	})
}

func TestSetLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Limits: Limits{RPM: 100, TPM: 100}})
		s.SetLimits(Limits{RPM: 50, TPM: 300})
		time.Sleep(10 * time.Second)
		if diff := cmp.Diff(Levels{Requests: 50, Tokens: 150}, s.Stats().Levels); diff != "" {
			t.Error(diff)
		}
	})
}

func TestEveryAnswerIsJSONWithUsage(t *testing.T) {
	const stream = `,"stream":true`
	for _, tt := range []struct {
		path          endpoint
		fields, usage string
	}{
		{chat, "", "usage.completion_tokens"},
		{chat, stream + `,"stream_options":{"include_usage":true}`, "usage.completion_tokens"},
		{responses, "", "usage.output_tokens"},
		{responses, stream, "response.usage.output_tokens"},
		{messages, "", "usage.output_tokens"},
		{messages, stream, "usage.output_tokens"},
		{embeddings, "", "usage.prompt_tokens"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var tokens int64
			for line := range strings.Lines(post(t, New(Config{Script: sized(7, 7)}), tt.path, prompt(9, tt.fields)).body) {
				if line = strings.TrimPrefix(line, "data: "); line[0] == '{' {
					if !gjson.Valid(line) {
						t.Errorf("not JSON: %s", line)
					}
					tokens += gjson.Get(line, tt.usage).Int()
				}
			}
			if tokens != 7 {
				t.Errorf("%s%s: %s is %d, want 7", tt.path, tt.fields, tt.usage, tokens)
			}
		})
	}
}

func TestCacheReadsAreFreeAtAnthropic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Provider: Anthropic, Limits: Limits{InputTPM: 10_000}})
		system := `,"system":[{"type":"text","text":"` + strings.Repeat("s", 32_000) + `","cache_control":{"type":"ephemeral"}}]`
		written := gjson.Get(post(t, s, messages, prompt(40, system)).body, "usage.cache_creation_input_tokens").Int()
		read := gjson.Get(post(t, s, messages, prompt(44, system)).body, "usage.cache_read_input_tokens").Int()
		if written < 6000 || read != written {
			t.Errorf("wrote %d tokens to the cache and read %d", written, read)
		}
	})
}

func TestTokensFollowTheBodyWhileCallsOvertake(t *testing.T) {
	run := func(seed uint64) (tokens [20]int, order []int) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			s := New(Config{Seed: seed, BytesPerToken: 2, Script: func(c *Call) {
				mu.Lock()
				defer mu.Unlock()
				tokens[c.MaxTokens], order = c.Input, append(order, c.MaxTokens)
			}})
			var wg sync.WaitGroup
			for i := range tokens {
				wg.Go(func() { post(t, s, chat, prompt(2000, fmt.Sprintf(`,"max_tokens":%d`, i))) })
				time.Sleep(time.Millisecond)
			}
			wg.Wait()
		})
		return tokens, order
	}
	tokens, order := run(1)
	if again, _ := run(1); again != tokens {
		t.Errorf("one seed gave %v and %v", tokens, again)
	}
	if other, _ := run(2); other == tokens {
		t.Error("two seeds gave the same counts")
	}
	if low, high := slices.Min(tokens[:]), slices.Max(tokens[:]); low < 870 || high > 1180 || high-low < 100 {
		t.Errorf("counts run from %d to %d, want a spread around 1,000", low, high)
	}
	if slices.IsSorted(order) {
		t.Error("no call overtook another")
	}
}

func TestFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		faults := []*Fault{{Status: 429, Code: "insufficient_quota", RetryAfter: time.Second}, {Status: 529, InStream: true}, {}}
		s := New(Config{Script: func(c *Call) { c.Fault = faults[c.Number-1] }})
		if r := post(t, s, chat, prompt(1, "")); gjson.Get(r.body, "error.code").Str != "insufficient_quota" || r.header.Get("Retry-After") != "1" {
			t.Errorf("got %+v", r)
		}
		if r := post(t, s, messages, prompt(1, `,"stream":true`)); r.status != 200 || !strings.Contains(r.body, "overloaded_error") {
			t.Errorf("got %+v", r)
		}
		if _, err := send(t.Context(), s, chat, prompt(1, "")); !errors.Is(err, io.ErrUnexpectedEOF) { //nolint:bodyclose // there is none
			t.Errorf("got %v, want a broken connection", err)
		}
	})
}

func TestBadRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{})
		for status, r := range map[int]reply{
			404: post(t, s, "/images", prompt(1, "")),
			400: post(t, s, chat, `{"model":"m"`),
			413: post(t, s, chat, prompt(maxBody+1-len(prompt(0, "")), "")),
		} {
			if r.status != status {
				t.Errorf("got %+v, want %d", r, status)
			}
		}
	})
}

func TestHandlerStreams(t *testing.T) {
	api := httptest.NewServer(New(Config{Limits: Limits{RPM: 5}, Latency: 1, FirstToken: 1, PerToken: 1}))
	defer api.Close()
	resp, err := api.Client().Post(api.URL+"/v1/chat/completions", "application/json", strings.NewReader(prompt(1, `,"stream":true`)))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || !strings.HasSuffix(string(body), "data: [DONE]\n\n") || resp.Header.Get("X-Ratelimit-Remaining-Requests") != "4" {
		t.Errorf("got %v, %q, %v", resp.Header, body, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(prompt(5, `,"system":[{"text":"s","cache_control":{}}],"max_tokens":1e30`))
	f.Fuzz(func(t *testing.T, body string) {
		if req := parse(http.MethodPost, string(chat), body); req.maxTokens < 0 || req.cacheBytes > req.textBytes {
			t.Errorf("parsed %+v", req)
		}
	})
}
