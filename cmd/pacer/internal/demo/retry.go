package demo

import (
	"net/http"
	"time"

	"github.com/pacer/pacer/headers"
)

// retrier does what the official SDKs do about a 429: it waits as long as the
// server asks, and sends the request again.
type retrier struct{ next http.RoundTripper }

func retryAlone(next http.RoundTripper) http.RoundTripper { return retrier{next} }

func (r retrier) RoundTrip(req *http.Request) (*http.Response, error) {
	for retry := 0; ; retry++ {
		resp, err := r.next.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests || retry == retries {
			return resp, err
		}
		resp.Body.Close()
		select {
		case <-time.After(headers.Parse(resp.Header, time.Now()).RetryAfter.Value):
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
		req = req.Clone(req.Context())
		if req.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
}
