package governor

import (
	"net/http"
	"strconv"
	"time"

	"github.com/pacer/pacer/governor/internal/account"
	"github.com/pacer/pacer/governor/internal/classify"
	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/governor/internal/dispatch"
	"github.com/pacer/pacer/governor/internal/wire"
	"github.com/pacer/pacer/headers"
)

// errorBodyTimeout bounds the wait for the body of a failed response.
const errorBodyTimeout = 30 * time.Second

// attempt sends the admitted call once. It returns the delay before the next
// attempt, which is negative if there is to be none.
func (x *exchange) attempt(next http.RoundTripper) (*http.Response, time.Duration, error) {
	x.resend = x.past.Billed > 0 && !x.past.Resent
	x.past.Resent = x.past.Billed > 0
	resp, err := x.send(next)
	if err != nil {
		return nil, x.broke(err), err
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	head := account.Response{Status: resp.StatusCode, Unread: resp.StatusCode < http.StatusBadRequest && !x.call.NeedsReading()}
	if !head.Unread {
		head.Report = headers.Parse(resp.Header, time.Now())
	}
	if resp.StatusCode >= http.StatusBadRequest {
		head.Verdict = x.judge(resp, head.Report, wire.ParseError(wire.PlainError(resp.Header, takeErrorBody(resp))))
		head.Verdict.Took(time.Since(x.call.SentAt()))
		return resp, x.failed(resp, &head, wire.Usage{}), nil
	}
	x.lease.Accepted()
	// After an upgrade the body is the connection, and must stay writable.
	if resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		head.Whole = true
		x.finish(&head, dispatch.Outcome{})
		return resp, noRetry, nil
	}
	return x.receive(resp, &head)
}

// receive takes a successful response, which may still turn out to be a refusal.
func (x *exchange) receive(resp *http.Response, head *account.Response) (*http.Response, time.Duration, error) {
	var body answer
	body.start(x, resp)
	head.Whole = !body.meter.Streams()
	ended, err := body.peek()
	if err != nil {
		resp.Body.Close()
		return nil, x.broke(err), err
	}
	if fault, failed := body.refusal(ended); failed {
		usage := x.usageIn(&body.meter)
		if head.Unread {
			head.Report, head.Unread = headers.Parse(resp.Header, time.Now()), false
		}
		head.Verdict = x.judge(resp, head.Report, fault)
		head.Verdict.MayBeBilled = head.Verdict.MayBeBilled || usage.Output > 0
		head.Status = statusFor(&head.Verdict)
		body.putBack()
		return resp, x.failed(resp, head, usage), nil
	}
	if ended {
		o, pending := body.outcome(true)
		x.ended(head, o, pending)
		body.putBack()
		return resp, noRetry, nil
	}
	x.g.dispatcher.Answer(&x.call, head)
	watch(&body)
	return resp, noRetry, nil
}

// statusFor returns a status that says as much of the server's health as an error in a 200 does.
func statusFor(v *classify.Verdict) int {
	switch {
	case v.Throttled():
		return http.StatusTooManyRequests
	case v.Temporary:
		return http.StatusInternalServerError
	}
	return http.StatusBadRequest
}

// failed ends an attempt that the server answered with an error.
func (x *exchange) failed(resp *http.Response, head *account.Response, usage wire.Usage) time.Duration {
	v := &head.Verdict
	expired := v.Status == http.StatusUnauthorized && x.tokenExpired()
	delay, moves := x.delayAfter(v)
	if o := (dispatch.Outcome{Usage: usage, Refused: !v.MayBeBilled, Retry: delay >= 0, Moves: moves}); x.flexIsFull(v) && v.Throttled() && v.RetryAfter == 0 {
		// It says nothing of our rate, and a slower queue would only keep callers from their fallback.
		o.Failure, o.Unsent = v.Failure, true
		x.finish(nil, o)
	} else {
		x.finish(head, o)
	}

	x.failure = v.Kind
	switch {
	case x.g.cfg.Observe: // the SDK retries as it would without us
	case expired:
		resp.Header.Set("X-Should-Retry", "true") // with a fresh one
	case v.Temporary || v.Status == http.StatusTooManyRequests || v.Status >= http.StatusInternalServerError || x.call.Attempts() > 1:
		resp.Header.Set("X-Should-Retry", "false")
		resp.Header.Set(classify.AttemptsHeader, strconv.Itoa(x.call.Attempts()))
	}
	v.Mark(resp.Header)
	if !v.Temporary && !moves {
		return noRetry
	}
	if head.Holds && delay > 0 {
		// The pause holds it for as long, and in the queue it keeps its place.
		x.call.Rest(-delay)
		return 0
	}
	return delay
}

// ended ends an attempt that the server answered, once its body has gone as far as it will.
func (x *exchange) ended(head *account.Response, o dispatch.Outcome, pending string) {
	if x.req.Recalls() {
		x.collect(o.Usage)
		o.Usage = wire.Usage{}
	}
	charged := x.finish(head, o)
	if pending != "" {
		x.g.traffic.background.add(pending, x.call.Unsettled(charged))
	}
}

// finish ends the current attempt, and returns what it was charged.
func (x *exchange) finish(head *account.Response, o dispatch.Outcome) cost.Tokens {
	o.Resend = x.resend
	if !o.Retry {
		x.g.traffic.tries.Keep(&x.req, x.past)
	}
	return x.g.finish(x.req.Context(), &x.call, head, &o)
}

func (x *exchange) judge(resp *http.Response, report headers.Report, body wire.ErrorBody) classify.Verdict {
	host := x.req.URL.Host
	if x.pooled != nil {
		host = x.pooled.host
	}
	return classify.Judge(classify.Evidence{
		Host: host, Status: resp.StatusCode, Header: resp.Header, Report: report, Body: body, Request: x.req.Kept,
	})
}

func (x *exchange) usageIn(meter *wire.Meter) wire.Usage {
	usage := meter.Usage()
	if x.found.cacheCounts {
		usage.CacheRead = 0
	}
	return usage
}

// takeErrorBody returns the start of a body and leaves the body whole. It frees
// the connection if that start is all there is.
func takeErrorBody(resp *http.Response) []byte {
	body := resp.Body
	if body == nil {
		return nil
	}
	timer := time.AfterFunc(errorBodyTimeout, func() { body.Close() })
	defer timer.Stop()
	start := previewBody(resp)
	if preview, ok := resp.Body.(*previewedBody); ok && len(start) < wire.MaxErrorBody {
		body.Close()
		preview.ReadCloser = http.NoBody
	}
	return start
}
