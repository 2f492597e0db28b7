package governor_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/pacer/pacer/governor"
)

const miniMaxRefusal = `{"choices":null,"base_resp":{"status_code":1002,"status_msg":"rate limit exceeded(RPM)"}}`

func TestRefusalInsideA200IsRetried(t *testing.T) {
	good := chatAnswer(`"content":"Hi"`, "stop")
	for name, refusal := range map[string]reply{
		"MiniMax":            {body: miniMaxRefusal},
		"OpenRouter":         {body: `{"error":{"code":429,"message":"Rate limit exceeded"}}`},
		"a shape of its own": {body: `{"code":"too_many_requests","message":"Wait"}`},
		"compressed":         {header: "Content-Encoding: br", body: compressed(t, "br", miniMaxRefusal)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, governor.Config{}, inTurn(refusal, refusal, reply{body: good}), func(r *rig) {
				wantEqual(r, "body", r.must(ask{}).body, good)
				wantEqual(r, "refusals", r.scope().Counts.RateLimited, 2)
				wantEqual(r, "resent", r.scope().Counts.Resent, 0)
			})
		})
	}
}

func TestRefusalInsideA200SlowsAJobDown(t *testing.T) {
	window := &slidingWindow{calls: 60, span: time.Minute}
	var mu sync.Mutex
	server := serve(func(int, *http.Request) reply {
		mu.Lock()
		defer mu.Unlock()
		if window.Admit(time.Now(), nil, nil) != nil {
			return reply{body: miniMaxRefusal}
		}
		return reply{body: usageBody(10, 10), after: time.Second}
	})
	simulate(t, governor.Config{}, server, func(r *rig) {
		for id := range 400 {
			r.running.Go(func() { wantEqual(r, "body", r.must(ask{id: id}).body, usageBody(10, 10)) })
		}
		r.running.Wait()
		wantWithin(r, "refusals", r.scope().Counts.RateLimited, 1, 100)
	})
}

func TestRefusalThatLastsIsHandedOverWhole(t *testing.T) {
	simulate(t, governor.Config{}, reply{body: miniMaxRefusal}, func(r *rig) {
		wantEqual(r, "body", r.must(ask{}).body, miniMaxRefusal)
		r.wantSent(6)
	})
}

func TestLookingForARefusalHoldsNothingBack(t *testing.T) {
	for name, tc := range map[string]struct{ header, start string }{
		"filler":               {"", "\n"},
		"a mislabelled stream": {"", `{"message":{"content":"Hi"}}` + "\n"},
		"a stream":             {eventStream, `data: {"choices":[`},
		"lines":                {"Content-Type: application/x-ndjson", `{"message":`},
	} {
		t.Run(name, func(t *testing.T) {
			server := serve(func(int, *http.Request) reply {
				body, writer := io.Pipe()
				go io.WriteString(writer, tc.start) //nolint:errcheck // The reader checks what arrives.
				return reply{header: tc.header, reader: body}
			})
			simulate(t, governor.Config{}, server, func(r *rig) {
				body := r.open(ask{})
				defer body.Close()
				got := make([]byte, len(tc.start))
				if _, err := io.ReadFull(body, got); err != nil || string(got) != tc.start {
					r.Errorf("read %q and %v", got, err)
				}
			})
		})
	}
}

func TestAnswersThatAreReadLateAndInPiecesStayApart(t *testing.T) {
	answerTo := func(call int) string { return chatAnswer(fmt.Sprintf(`"content":"Answer %d"`, call), "stop") }
	var calls int
	server := serve(func(int, *http.Request) reply {
		calls++
		// Only a body whose end comes with its last bytes gives its buffer back.
		return reply{reader: io.NopCloser(iotest.DataErrReader(strings.NewReader(answerTo(calls))))}
	})
	simulate(t, governor.Config{}, server, func(r *rig) {
		var bodies []io.Reader
		for i := range 20 {
			body := r.open(ask{})
			defer body.Close()
			start := make([]byte, i*len(answerTo(i+1))/19) // from none of it to all
			if _, err := io.ReadFull(body, start); err != nil {
				r.Fatal(err)
			}
			bodies = append(bodies, io.MultiReader(bytes.NewReader(start), body))
		}
		for i, body := range bodies {
			if got, err := io.ReadAll(body); err != nil || string(got) != answerTo(i+1) {
				r.Errorf("call %d read %q and %v", i+1, got, err)
			}
		}
	})
}

func TestBareErrorInAGeminiStreamIsAFailure(t *testing.T) {
	body := dataEvents(`{"candidates":[{"content":{"parts":[{"text":"Hi"}]}}]}`) + "{\n \"error\": {\n  \"code\": 503,\n  \"status\": \"UNAVAILABLE\"\n }\n}\n"
	simulate(t, governor.Config{}, reply{header: eventStream, body: body}, func(r *rig) {
		wantEqual(r, "body", r.must(ask{url: "https://api.test/v1beta/models/g:streamGenerateContent"}).body, body)
		wantEqual(r, "kind", r.lastAttempt().Failure.Kind, governor.KindOverloaded)
		wantEqual(r, "may be billed", r.lastAttempt().Failure.MayBeBilled, true)
	})
}
