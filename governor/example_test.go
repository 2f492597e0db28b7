package governor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/governortest"
)

// The governor learns the limits from the first answer. A fake provider stands
// in here for http.DefaultTransport.
func Example() {
	api := governortest.New(governortest.Config{Limits: governortest.Limits{RPM: 500, TPM: 30_000}, OutputTokens: 1})

	gov, err := governor.New(governor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: gov.Transport(api.Transport())}

	resp, err := client.Post("https://api.test/v1/chat/completions", "application/json",
		strings.NewReader(`{"model": "small", "messages": [{"role": "user", "content": "Hello"}]}`))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()

	fmt.Println(resp.Status)
	for _, limit := range gov.Snapshot().Scopes[0].Limits {
		fmt.Println(limit.Limit, limit.Unit, "in", limit.Window)
	}
	// Output:
	// 200 OK
	// 500 requests in 1m0s
	// 30000 tokens in 1m0s
}

func ExampleNew() {
	_, err := governor.New(governor.Config{
		Limits:      governor.Limits{RPM: 500},
		ModelLimits: map[string]governor.Limits{"large": {TPM: -1}},
	})
	fmt.Println(err)
	// Output: governor: Config.ModelLimits["large"].TPM is -1; it must not be negative
}

func ExampleGovernor_Acquire() {
	gov, err := governor.New(governor.Config{Limits: governor.Limits{TPM: 40_000}})
	if err != nil {
		log.Fatal(err)
	}
	scope := governor.Scope{Host: "speech.test", Account: "team"}

	permit, err := gov.Acquire(context.Background(), scope, governor.Cost{InputTokens: 500, OutputTokens: 100})
	if err != nil {
		log.Fatal(err)
	}
	// Make the call over a WebSocket or gRPC, and then report how it went.
	permit.Observe(http.StatusOK, nil)
	permit.Settle(governor.Cost{InputTokens: 480, OutputTokens: 70})

	counts := gov.Snapshot().Counts
	fmt.Println(counts.Succeeded, "call,", counts.InputTokens+counts.OutputTokens, "tokens")
	// Output: 1 call, 550 tokens
}

// A call that would wait too long fails at once, and says when to come back.
func ExampleError() {
	gov, err := governor.New(governor.Config{Limits: governor.Limits{RPM: 1}, MaxWait: 5 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		permit, err := gov.Acquire(context.Background(), governor.Scope{}, governor.Cost{})
		if refusal, ok := errors.AsType[*governor.Error](err); ok {
			fmt.Println(refusal.Reason)
			fmt.Println(refusal.Binding, "has room in", time.Until(refusal.RetryAt).Round(time.Minute))
			return
		}
		permit.Settle(governor.Cost{})
	}
	// Output:
	// the wait is longer than the maximum allowed
	// declared RPM has room in 1m0s
}

func ExampleWithCost() {
	gov, err := governor.New(governor.Config{Limits: governor.Limits{TPM: 30_000}})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: gov.Transport(governortest.New(governortest.Config{}).Transport())}

	ctx := governor.WithCost(context.Background(), governor.Cost{InputTokens: 45_000})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://api.test/v1/responses", nil)
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Do(req)
	if err == nil {
		resp.Body.Close()
	}
	fmt.Println(errors.Is(err, governor.ErrTooLarge))
	// Output: true
}

func ExampleClassify() {
	resp := &http.Response{
		StatusCode: http.StatusTooManyRequests,
		Body:       io.NopCloser(strings.NewReader(`{"error": {"code": "insufficient_quota"}}`)),
	}
	failure := governor.Classify(resp, nil)
	fmt.Println(failure.Kind, "temporary:", failure.Temporary)
	// Output: out_of_credit temporary: false
}

// A stream that began with a 200 can still end in an error.
func ExampleClassifyBody() {
	stream := "event: error\n" + `data: {"error": {"type": "overloaded_error"}}` + "\n\n"
	failure := governor.ClassifyBody(http.StatusOK, nil, []byte(stream))
	fmt.Println(failure.Kind, "temporary:", failure.Temporary)
	// Output: overloaded temporary: true
}

func ExampleFailure_Message() {
	failure := governor.Failure{Kind: governor.KindRateLimited, Temporary: true, RetryAfter: 150 * time.Second}
	fmt.Println(failure.Message("en"))
	fmt.Println(failure.Message("ja-JP,en;q=0.8"))
	// Output:
	// We're handling a lot of requests right now. Please try again in about 3 minutes.
	// ただいまご利用が集中しています。3分ほど待ってから、もう一度お試しください。
}

func ExamplePerAccount() {
	scope := governor.Scope{Host: "api.test", Account: "5f1d", Model: "small", Endpoint: "embeddings"}
	fmt.Printf("%+v\n", governor.PerAccount(scope))
	// Output: {Host:api.test Account:5f1d Model: Endpoint:}
}
