package wire

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	jsonType = "application/json; charset=utf-8"
	sseType  = "text/event-stream"

	chatReply = `{"id":"chatcmpl-1","object":"chat.completion","created":1700000000,"model":"gpt-4o-mini",` +
		`"choices":[{"index":0,"message":{"role":"assistant","content":"A short answer of a few words."},"finish_reason":"stop"}],` +
		`"usage":{"prompt_tokens":1000,"completion_tokens":8,"total_tokens":1008}}`
	chatChunk = `{"id":"chatcmpl-1","choices":[{"index":0,"delta":{"content":"twelve bytes"}}],"usage":null}`
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func exact(input, cacheRead, output float64) Usage {
	return Usage{input, cacheRead, output, true, true}
}

// outcome is everything that a Meter reports.
type outcome struct {
	Usage    Usage
	Finished bool
	Fault    string // the first code, or "?" without one
}

func started(contentType string) *Meter {
	var m Meter
	m.Start(http.Header{"Content-Type": {contentType}})
	return &m
}

// feed writes a body in pieces, through a buffer that it then spoils.
func feed(m *Meter, body string, piece int) outcome {
	for p := range slices.Chunk([]byte(body), piece) {
		m.Write(p)
		clear(p)
	}
	o := outcome{Finished: m.Finished(), Usage: m.Usage()}
	if fault, ok := m.Fault(); ok {
		o.Fault = append(fault.Codes, "?")[0]
	}
	return o
}

var replies = []struct {
	name, contentType, body string
	want                    outcome
}{
	{"chat", jsonType, chatReply, outcome{Usage: exact(1000, 0, 8)}},
	{"cached and reasoning tokens are already included", jsonType,
		`{"usage": {"input_tokens": 90, "input_tokens_details": {"cached_tokens": 64}, "output_tokens": 30,
		"output_tokens_details": {"reasoning_tokens": 20}, "total_tokens": 120}, "error": null, "output": [{"content": [{"text": "hello"}]}]}`,
		outcome{Usage: exact(90, 64, 30)}},
	{"xAI leaves reasoning out of the completion", jsonType,
		`{"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":75}}`, outcome{Usage: exact(10, 0, 65)}},
	{"Anthropic leaves the cache out of the input", jsonType,
		`{"content":[{"type":"tool_use","input":{"usage":{"input_tokens":999},"error":"x"}}],` +
			`"usage":{"input_tokens":5,"cache_creation_input_tokens":20,"cache_read_input_tokens":100,"output_tokens":7}}`,
		outcome{Usage: exact(125, 100, 7)}},
	{"a gateway that sends both dialects", jsonType,
		`{"usage":{"prompt_tokens":125,"cache_read_input_tokens":100,"completion_tokens":7}}`, outcome{Usage: exact(125, 100, 7)}},
	{"embeddings", jsonType, `{"data":[{"embedding":[0.1,-2e-3]}],"usage":{"prompt_tokens":8,"total_tokens":8}}`, outcome{Usage: exact(8, 0, 0)}},
	{"Bedrock", jsonType, `{"usage":{"inputTokens":4,"cacheReadInputTokens":6,"outputTokens":2,"totalTokens":12}}`, outcome{Usage: exact(10, 6, 2)}},
	{"Nova's own names for the cache", jsonType,
		`{"usage":{"inputTokens":4,"cacheReadInputTokenCount":60,"cacheWriteInputTokenCount":30,"outputTokens":2,"totalTokens":96}}`,
		outcome{Usage: exact(94, 60, 2)}},
	{"Cohere", jsonType, `{"usage":{"billed_units":{"input_tokens":3},"tokens":{"input_tokens":200.0,"output_tokens":9}}}`, outcome{Usage: exact(200, 0, 9)}},
	{"Gemini's array stream", jsonType,
		`[{"candidates":[{"content":{"parts":[{"text":"a"}]}}],"usageMetadata":{"promptTokenCount":9,"totalTokenCount":9}}` + "\r\n," +
			`{"usageMetadata":{"promptTokenCount":9,"cachedContentTokenCount":4,"candidatesTokenCount":3,"thoughtsTokenCount":20}}]`,
		outcome{Usage: exact(9, 4, 23)}},
	{"Gemini's stream cut off before any output count", jsonType,
		`[{"candidates":[{"content":{"parts":[{"text":"twelve bytes"}]}}],"usageMetadata":{"promptTokenCount":9,"totalTokenCount":9}}`,
		outcome{Usage: Usage{Input: 9, Output: 3, InputKnown: true}}},
	{"usage quoted in the text is only text", jsonType,
		`{"id":"\\","choices":[{"text":"\"usage\":{\"prompt_tokens\":5}"}]}`, outcome{Usage: Usage{Output: 7}}},
	{"junk counts", jsonType, `{"usage":{"prompt_tokens":-5,"input_tokens":1e30,"completion_tokens":"7","total_tokens":99999999999999999999}}`, outcome{}},
	{"a type that is not metered", "audio/mpeg", chatReply, outcome{}},

	{"chat stream", sseType,
		": hello\n\n" + events(chatChunk, `{"choices":[],"usage":{"prompt_tokens":11,"completion_tokens":2}}`, "[DONE]"),
		outcome{Usage: exact(11, 0, 2), Finished: true}},
	{"a stream with no usage is counted from its text", sseType,
		events(chatChunk, `{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"\u65e5\u672c\n!"}}]}}]}`, "[DONE]"),
		outcome{Usage: Usage{Output: 5}, Finished: true}},
	{"each piece of text is at least a token", sseType,
		strings.Repeat(events(`{"choices":[{"delta":{"content":"a"}}]}`), 8), outcome{Usage: Usage{Output: 8}}},
	{"Anthropic stream", sseType, "\uFEFF" + anthropicStart +
		events(`{"type":"message_delta","usage":{"input_tokens":0,"output_tokens":15}}`, `{"type":"message_stop"}`),
		outcome{Usage: exact(30, 20, 15), Finished: true}},
	{"Anthropic stream cut off", sseType, anthropicStart, outcome{Usage: Usage{Input: 30, CacheRead: 20, Output: 4, InputKnown: true}}},
	{"Responses stream", sseType,
		events(`{"type":"response.created","response":{"error":null,"usage":null}}`, `{"type":"response.output_text.delta","delta":"hi"}`,
			`{"response":{"usage":{"input_tokens":6,"output_tokens":40}},"type":"response.completed"}`),
		outcome{Usage: exact(6, 0, 40), Finished: true}},
	{"Gemini's Interactions stream", sseType,
		events(`{"event_type":"step.delta","delta":{"type":"text","text":"hi"}}`,
			`{"interaction":{"usage":{"total_input_tokens":7,"total_output_tokens":2,"total_tokens":19}},"event_type":"interaction.completed"}`),
		outcome{Usage: exact(7, 0, 12), Finished: true}},
	{"audio and repeated text are not counted", sseType,
		events(`{"type":"response.output_text.delta","delta":"12345678"}`, `{"type":"response.audio.delta","delta":"QUJDQUJD"}`,
			`{"type":"response.output_text.done","text":"12345678"}`), outcome{Usage: Usage{Output: 2}}},
	{"data over several lines, after a broken event", sseType,
		"data: {\"choices\":[{\"x\n\ndata:{\"usage\":\ndata: {\"prompt_tokens\":3,\"completion_tokens\":4}}\n\n", outcome{Usage: exact(3, 0, 4)}},

	{"overload as the first event", sseType,
		"event: error\n" + events(`{"type":"error","error":{"type":"overloaded_error","message":"a \"}\" b"}}`),
		outcome{Finished: true, Fault: "overloaded_error"}},
	{"an error with its fields at the top", sseType,
		events(`{"code":"rate_limit_exceeded","message":"slow","type":"error"}`), outcome{Finished: true, Fault: "rate_limit_exceeded"}},
	{"a failed response", sseType,
		events(`{"type":"response.failed","response":{"error":{"code":"server_error"}}}`), outcome{Finished: true, Fault: "server_error"}},
	{"a failure whose reason comes next", sseType,
		events(`{"type":"response.failed","response":{"error":null}}`, `{"type":"error","error":{"code":"rate_limit_exceeded"}}`),
		outcome{Finished: true, Fault: "rate_limit_exceeded"}},
	{"an error event in plain text", sseType, "event: error\ndata: it broke\n\n", outcome{Finished: true, Fault: "?"}},
	{"an error in JSON", jsonType, `{"error":{"code":"capacity_exhausted"}}`, outcome{Fault: "capacity_exhausted"}},
	{"an error beside the part of a choice that was generated", jsonType,
		`{"choices":[{"message":{"content":"Half"},"error":{"code":502,"metadata":{"error_type":"provider_unavailable"}}}],` +
			`"usage":{"prompt_tokens":9,"completion_tokens":1}}`, outcome{Usage: exact(9, 0, 1), Fault: "provider_unavailable"}},
	{"a tool's error is not the call's", jsonType, `{"output":[{"type":"mcp_call","error":{"code":500}}],"choices":[{"error":null}]}`, outcome{}},
	{"empty errors are none", jsonType, `[{"error":{}},{"error":""},{"error":false},{"code":"ok","message":"fine"}]`, outcome{}},
}

var anthropicStart = events(
	`{"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":20,"output_tokens":1}}}`,
	`{"type":"content_block_delta","delta":{"type":"text_delta","text":"twelve bytes"}}`)

func TestRepliesHoweverTheyAreSplit(t *testing.T) {
	for _, tt := range replies {
		t.Run(tt.name, func(t *testing.T) {
			for _, newline := range []string{"\n", "\r\n", "\r"} {
				body := strings.ReplaceAll(tt.body, "\n", newline)
				for _, piece := range []int{1, 2, 3, 7, 64, len(body)} {
					if diff := cmp.Diff(tt.want, feed(started(tt.contentType), body, piece)); diff != "" {
						t.Fatalf("in pieces of %d with %q (-want +got):\n%s", piece, newline, diff)
					}
				}
			}
		})
	}
}

func gzipped(level int, text string) string {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, level)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

func feedGzip(contentType, body string) outcome {
	var m Meter
	m.Start(http.Header{"Content-Type": {contentType}, "Content-Encoding": {"gzip"}})
	return feed(&m, body, 1<<10)
}

func TestGzipRepliesAreDecodedAtTheEnd(t *testing.T) {
	for _, tt := range replies {
		want := tt.want
		want.Finished = false
		if diff := cmp.Diff(want, feedGzip(tt.contentType, gzipped(gzip.BestSpeed, tt.body))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", tt.name, diff)
		}
	}
}

func TestUsageIsFoundAfterFiftyMegabytesWithoutAllocating(t *testing.T) {
	for _, tt := range []struct{ contentType, start, filler, end string }{
		{jsonType, `{"data":[`, "0.0123456,", `0],"usage":{"prompt_tokens":8,"total_tokens":8}}`},
		{sseType, `data: {"type":"response.completed","response":{"output":[{"text":"`, `some text `,
			`"}],"usage":{"input_tokens":8,"output_tokens":0}}}` + "\n\n"},
	} {
		m := started(tt.contentType)
		m.Write([]byte(tt.start))
		megabyte := bytes.Repeat([]byte(tt.filler), 100_000)
		if allocs := testing.AllocsPerRun(50, func() { m.Write(megabyte) }); allocs != 0 {
			t.Errorf("%s: %v allocations a megabyte", tt.contentType, allocs)
		}
		if got := feed(m, tt.end, 5).Usage; got != exact(8, 0, 0) {
			t.Errorf("%s: %+v", tt.contentType, got)
		}
	}
}

func TestAnOversizedErrorIsCut(t *testing.T) {
	m := started(jsonType)
	got := feed(m, `{"error":{"code":"server_error","message":"`+strings.Repeat("x", 4*MaxErrorBody)+`"}}`, 1000)
	if kept := cap(m.scanner.kept); got.Fault != "server_error" || kept > 2*MaxErrorBody {
		t.Errorf("got %+v, keeping %d bytes", got, kept)
	}
}

func FuzzMeter(f *testing.F) {
	for _, tt := range replies {
		f.Add(tt.contentType, tt.body, uint8(2))
	}
	f.Fuzz(func(t *testing.T, contentType, body string, piece uint8) {
		whole := feed(started(contentType), body, len(body)+1)
		if u := whole.Usage; !sane(u.Input, u.CacheRead, u.Output) || u.CacheRead > u.Input {
			t.Fatalf("%+v", u)
		}
		if split := feed(started(contentType), body, int(piece)+1); split != whole {
			t.Fatalf("whole: %+v\nsplit: %+v", whole, split)
		}
	})
}

func BenchmarkMeter(b *testing.B) {
	for _, bb := range []struct{ name, contentType, body string }{
		{"reply", jsonType, chatReply},
		{"100-events", sseType, strings.Repeat(events(chatChunk), 100)},
		{"1MB-embeddings", jsonType, `{"data":[` + strings.Repeat("0.0123456,", 100_000) + `0],"usage":{"prompt_tokens":8}}`},
	} {
		b.Run(bb.name, func(b *testing.B) {
			h, body := http.Header{"Content-Type": {bb.contentType}}, []byte(bb.body)
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			var m Meter
			for b.Loop() {
				m.Start(h)
				m.Write(body)
				m.Usage()
			}
		})
	}
}
