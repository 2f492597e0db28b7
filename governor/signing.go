package governor

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/pacer/pacer/governor/internal/credential"
)

const (
	// renewalsCover is the further wait that an SDK's usual two retries can sit out,
	// each with a new credential.
	renewalsCover = 2 * credential.SignatureLife
	// shortestLife is the least that an SDK leaves a token when it attaches it.
	shortestLife = 30 * time.Second

	bindingCredential = "credential's expiry"
)

// Signing returns a RoundTripper that lets sign add a signature or a token to a copy
// of each request, and sends that through next. Given straight to
// [Governor.Transport], it signs every attempt after its wait, so that no credential
// expires in the queue:
//
//	gov.Transport(governor.Signing(sign, http.DefaultTransport))
//
// sign may read the body through the request's GetBody. A credential that the request
// already has still names its account. A nil next means [http.DefaultTransport].
func Signing(sign func(*http.Request) error, next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return &signer{sign, next}
}

type signer struct {
	sign func(*http.Request) error
	next http.RoundTripper
}

// signingError marks a request that was never sent.
type signingError struct{ error }

func (e signingError) Unwrap() error { return e.error }

func isSigningError(err error) bool {
	_, ok := errors.AsType[signingError](err)
	return ok
}

func (s *signer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if err := s.sign(req); err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, signingError{err}
	}
	return s.next.RoundTrip(req)
}

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (s *signer) CloseIdleConnections() { closeIdleConnections(s.next) }

// runWhileValid is run for a request that carries its credential through the wait.
//
// The call is handed back only when the credential is about to expire, and keeps its
// place when it returns: any sooner, an SDK would use up its retries at once, on the
// same token. It fails at once only if even those retries cannot outlast the wait.
func (x *exchange) runWhileValid(who *credential.Credential, next http.RoundTripper) (*http.Response, error) {
	ctx, c, sendBy := x.req.Context(), &x.call, who.SendBy(time.Now, x.req.Request)
	if sendBy.IsZero() && who.Lease == nil {
		return x.run(ctx, next)
	}
	if c.Committed = false; !x.past.Arrival.IsZero() {
		c.Since = x.past.Arrival
	}
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	scope, left := Scope(c.Key), time.Until(sendBy)
	expire := func() {
		stop(&Error{Reason: ErrCredential, Scope: scope, Binding: bindingCredential, RetryAt: time.Now()})
	}
	if x.lease = who.Lease; x.lease != nil {
		defer x.lease.OnEnd(expire)()
	}
	bounded := false
	if !sendBy.IsZero() {
		defer time.AfterFunc(left, expire).Stop()
		longest := left + renewalsCover
		if bounded = c.MaxWait <= 0 || longest < c.MaxWait; bounded {
			c.MaxWait = longest
		}
	}

	resp, err := x.run(waiting, next)
	if refusal, ok := errors.AsType[*Error](err); ok && bounded && errors.Is(refusal, ErrMaxWait) {
		refusal.Reason = ErrCredential
	}
	if errors.Is(err, ErrCredential) {
		x.past.Arrival = c.Since
		x.g.traffic.tries.Keep(&x.req, x.past)
	}
	return resp, err
}

// tokenExpired takes in a 401, and reports whether the call's wait explains it. If so,
// the calls that wait with the same token are handed back.
func (x *exchange) tokenExpired() bool {
	if x.call.Waited() < shortestLife || !x.lease.Refused() {
		return false
	}
	x.past.Arrival = x.call.Since
	return true
}
