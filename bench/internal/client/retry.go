package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

// retries is what every peer is allowed, as the governor is by default.
const retries = 5

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// refused reports a rate limit's refusal, which at GitHub is a 403.
func refused(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests ||
		resp.StatusCode == http.StatusForbidden && resp.Header.Get("X-Ratelimit-Remaining") == "0"
}

// openAIRetries sends each request through the official SDK's retry loop.
func openAIRetries(_ Brief, next http.RoundTripper) http.RoundTripper {
	sdk := openai.Client{Options: []option.RequestOption{
		option.WithHTTPClient(&http.Client{Transport: next}), option.WithMaxRetries(retries),
	}}
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		body, err := io.ReadAll(r.Body)
		if err = errors.Join(err, r.Body.Close()); err != nil {
			return nil, err
		}
		options := []option.RequestOption{option.WithBaseURL(r.URL.Scheme + "://" + r.URL.Host)}
		for name := range r.Header {
			options = append(options, option.WithHeader(name, r.Header.Get(name)))
		}
		var resp *http.Response
		if err := sdk.Post(r.Context(), r.URL.Path, body, &resp, options...); err != nil {
			return nil, err
		}
		return resp, nil
	})
}

// retrying is go-retryablehttp, which obeys Retry-After and else waits 1, 2, 4 s and so on.
func retrying(next http.RoundTripper) http.RoundTripper {
	c := retryablehttp.NewClient()
	c.HTTPClient, c.RetryMax, c.Logger = &http.Client{Transport: next}, retries, nil
	c.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if err == nil && ctx.Err() == nil && refused(resp) {
			return resp.Header.Get("X-Should-Retry") != "false", nil
		}
		return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
	}
	return &retryablehttp.RoundTripper{Client: c}
}

var errThrottled = errors.New("throttled")

// awsAdaptive puts every attempt through the AWS SDK's adaptive rate limiter. Its
// retry quota, which would give up on calls early, is switched off.
func awsAdaptive(_ Brief, next http.RoundTripper) http.RoundTripper {
	mode := retry.NewAdaptiveMode(func(o *retry.AdaptiveModeOptions) {
		o.Throttles = []retry.IsErrorThrottle{retry.IsErrorThrottleFunc(func(err error) aws.Ternary {
			return aws.BoolTernary(errors.Is(err, errThrottled))
		})}
		o.StandardOptions = append(o.StandardOptions, func(o *retry.StandardOptions) { o.RateLimiter = ratelimit.None })
	})
	// The limiter's waiters all poll, which is dear to simulate, so they take turns.
	turn := make(chan struct{}, 1)
	return retrying(roundTripper(func(r *http.Request) (*http.Response, error) {
		turn <- struct{}{}
		release, err := mode.GetAttemptToken(ticking{r.Context()})
		<-turn
		if err != nil {
			return nil, err
		}
		resp, err := next.RoundTrip(r)
		outcome := err
		if err == nil && refused(resp) {
			outcome = errThrottled
		}
		_ = release(outcome) // it only records the outcome, and cannot fail
		return resp, err
	}))
}

// A ticking context takes a microsecond to consult. When the AWS limiter is short of
// a token by a rounding error it spins until the clock moves, which a virtual clock
// would otherwise never do.
type ticking struct{ context.Context }

func (c ticking) Done() <-chan struct{} {
	time.Sleep(time.Microsecond)
	return c.Context.Done()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
