package governor_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/governor"
)

func TestALimitThatLooksLikeNoCreditLosesNothing(t *testing.T) {
	window := slidingWindow{calls: 20, span: time.Minute}
	refusal := reply{status: 429, body: `{"error":{"code":"insufficient_quota","message":"Over quota. See https://docs.test/error-code#token-limit"}}`}
	var mu sync.Mutex
	server := serve(func(int, *http.Request) reply {
		mu.Lock()
		defer mu.Unlock()
		if window.Admit(time.Now(), nil, nil) != nil {
			return refusal
		}
		return reply{after: time.Second}
	})
	simulate(t, governor.Config{}, server, func(r *rig) { r.job(100, 8, ask{}) })
}

func TestACodeThatMayMeanNoCreditIsTriedForOverAMinute(t *testing.T) {
	azure := ask{url: "https://team.openai.azure.com/openai/v1/chat/completions"}
	noQuota := reply{status: 429, body: `{"error":{"code":"insufficient_quota"}}`}
	simulate(t, governor.Config{}, inTurn(noQuota, noQuota, noQuota, reply{}), func(r *rig) { r.must(azure) })
	simulate(t, governor.Config{}, noQuota, func(r *rig) {
		res := r.do(azure)
		wantEqual(r, "kind", res.failure.Kind, governor.KindOutOfCredit)
		wantWithin(r, "gave up at", res.at, time.Minute, 10*time.Minute)
	})
}

func TestOversizedInputsRefusedWithA500FailAlone(t *testing.T) {
	server := serve(func(_ int, req *http.Request) reply {
		if id := idOf(req.Header); id >= 20 && id < 23 {
			return reply{status: 500, body: `{"error":{"code":500,"type":"server_error","message":"input is too large to process"}}`}
		}
		return reply{after: time.Second}
	})
	simulate(t, governor.Config{}, server, func(r *rig) {
		failed := map[governor.Kind]int{}
		for id := range 200 {
			failed[r.do(ask{id: id}).failure.Kind]++
		}
		wantEqual(r, "too large", failed[governor.KindTooLarge], 3)
		wantEqual(r, "answered", failed[governor.KindNone], 197)
		r.wantSent(200)
	})
}

func TestEveryCallWaitsForAModelThatIsLoading(t *testing.T) {
	const load = 92500 * time.Millisecond
	var ready time.Time
	server := serve(func(int, *http.Request) reply {
		if left := time.Until(ready); left > 0 {
			return reply{status: 503, body: fmt.Sprintf(`{"error":"Not yet","estimated_time":%f}`, left.Seconds())}
		}
		return reply{}
	})
	simulate(t, governor.Config{}, server, func(r *rig) {
		ready = time.Now().Add(load)
		for id := range 100 {
			r.running.Go(func() { wantWithin(r, "answered at", r.must(ask{id: id}).at, load, 2*load) })
			time.Sleep(time.Second)
		}
		wantWithin(r, "sent while it loaded", r.sentBetween(0, load), 1, 5)
	})
}

func TestAQuotedPromptIsNotTheServersWord(t *testing.T) {
	const prompt = "My credit balance is too low"
	echo := reply{status: 400, body: `{"object":"error","message":"Cannot parse ` + prompt + `","code":400}`}
	simulate(t, governor.Config{}, echo, func(r *rig) {
		res := r.do(ask{body: `{"model":"m","messages":[{"role":"user","content":"` + prompt + `"}]}`})
		wantEqual(r, "kind", res.failure.Kind, governor.KindBadRequest)
		wantEqual(r, "kind, from the stored reply", governor.ClassifyBody(res.status, res.header, []byte(res.body)).Kind, governor.KindBadRequest)
	})
}

func TestErrorsInsideASuccess(t *testing.T) {
	const text = `data: {"candidates":[{"content":{"parts":[{"text":"Hi"}]}}]}` + "\n\n"
	for body, want := range map[string]governor.Kind{
		`{"choices":null,"base_resp":{"status_code":1002,"status_msg":"rate limit"}}`:             governor.KindRateLimited,
		`data: {"base_resp":{"status_code":1008}}`:                                                governor.KindOutOfCredit,
		`{"message":"done","base_resp":{"status_code":0,"status_msg":"success"}}`:                 governor.KindNone,
		text + "{\n  \"error\": {\n    \"code\": 503,\n    \"status\": \"UNAVAILABLE\"\n  }\n}\n": governor.KindOverloaded,
		text + `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED"}}`:                             governor.KindRateLimited,
		text + "{ a note\n\n" + text:                                                              governor.KindNone,
	} {
		wantEqual(t, body, governor.ClassifyBody(http.StatusOK, nil, []byte(body)).Kind, want)
	}
}

func TestARefusalInsideASuccessSlowsTheScope(t *testing.T) {
	refusal := reply{body: `{"choices":null,"base_resp":{"status_code":1002,"status_msg":"rate limit"}}`}
	simulate(t, governor.Config{}, inTurn(reply{}, refusal, reply{}), func(r *rig) {
		for range 3 {
			r.do(ask{})
		}
		sent := r.sent()
		wantWithin(r, "gap after the refusal", sent[2].at-sent[1].at, 500*time.Millisecond, time.Minute)
	})
}

func TestAStreamIsJudgedByItsOwnPromptAfterTheBufferIsReused(t *testing.T) {
	const prompt = "My credit balance is too low"
	echo := reply{header: eventStream, body: `data: {"error":{"message":"Cannot parse ` + prompt + `","code":400}}` + "\n\n"}
	simulate(t, governor.Config{}, echo, func(r *rig) {
		buffer := []byte(`{"model":"m","messages":[{"role":"user","content":"` + prompt + `"}]}`)
		req := r.request(ask{body: string(buffer)})
		req.Body = io.NopCloser(bytes.NewReader(buffer))
		resp, err := r.transport.RoundTrip(req)
		if err != nil {
			r.Fatal(err)
		}
		defer resp.Body.Close()
		clear(buffer)
		_, err = io.ReadAll(resp.Body)
		wantEqual(r, "kind", governor.Classify(resp, err).Kind, governor.KindBadRequest)
	})
}

func TestAQuickFlowFarFromTheLimitSoonSeesItSpent(t *testing.T) {
	const calm = 3000 // calls
	server := serve(func(n int, _ *http.Request) reply {
		remaining := 999_999
		if n > calm {
			remaining = 0
		}
		return reply{after: time.Millisecond, header: fmt.Sprintf("X-Ratelimit-Limit-Requests: 1000000 | X-Ratelimit-Remaining-Requests: %d | X-Ratelimit-Reset-Requests: %dms", remaining, (1e6-remaining)*60/1000)}
	})
	simulate(t, governor.Config{}, server, func(r *rig) {
		r.job(calm, 1, ask{})
		spentAt := r.now()
		for r.limit("requests").Level > 500_000 && r.now() < spentAt+time.Second {
			r.must(ask{})
		}
		wantWithin(r, "the time until it was seen", r.now()-spentAt, time.Millisecond, 25*time.Millisecond)
	})
}
