package governor

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/governor/internal/credential"
	"github.com/pacer/pacer/governor/internal/dispatch"
	"github.com/pacer/pacer/governor/internal/provider"
	"github.com/pacer/pacer/governor/internal/replay"
	"github.com/pacer/pacer/governor/internal/wire"
)

// MaxBufferedBody is the largest request body that the transport keeps, 32 MiB, to
// estimate its cost and to resend it. A larger one, like any upload, goes through
// unbuffered at the cost of one request, and is resent only if it has GetBody.
const MaxBufferedBody = replay.MaxBody

// Buffers reports whether the transport would keep req's body in memory, as it does
// with JSON of at most [MaxBufferedBody] bytes. A server can budget for it by this.
//
// A body that [http.NewRequest] made from bytes is not copied, so leave those alone for as
// long as net/http itself requires. Nor is one with a method ImmutableBytes() []byte, by
// which it promises that those bytes never change, even after Close.
func Buffers(req *http.Request) bool { return replay.Keeps(req) }

// Transport returns a RoundTripper that sends requests through next as their
// limits allow, and retries temporary failures. A nil next means
// [http.DefaultTransport].
//
// A request that is never sent fails with its context's error or an [*Error]. A
// failure that retries did not cure is returned as the server's last response,
// with "X-Should-Retry: false" added so that SDKs do not start over.
func (g *Governor) Transport(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return &transport{g: g, next: next}
}

type transport struct {
	g    *Governor
	next http.RoundTripper
}

// traffic is what all of a Governor's transports remember between requests.
type traffic struct {
	credentials credential.Reader
	tries       replay.Tries
	background  backgroundCalls

	mu    sync.Mutex
	pools []*pool
}

// exchange is one request on its way through the transport.
type exchange struct {
	g       *Governor
	call    dispatch.Call
	req     replay.Request
	pooled  *pooled // nil unless it is a call to a pool
	lease   *credential.Lease
	past    replay.Past
	failure Kind // of the latest attempt
	found   traits
	resend  bool // the current attempt is the one that may be billed a second time
	watched bool // the body of its answer will end it
}

// traits is what still matters of a [wire.Request] once its call is queued. Every waiter holds one.
type traits struct{ stateless, generates, cacheCounts, flex bool }

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (t *transport) CloseIdleConnections() { closeIdleConnections(t.next) }

func closeIdleConnections(rt http.RoundTripper) {
	(&http.Client{Transport: rt}).CloseIdleConnections()
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	x := exchanges.Get().(*exchange)
	x.g = t.g
	resp, err := t.carry(x, req)
	if !x.watched {
		*x = exchange{}
		exchanges.Put(x)
	}
	return resp, err
}

func (t *transport) carry(x *exchange, req *http.Request) (*http.Response, error) {
	if err := x.req.Take(req); err != nil {
		return nil, err
	}
	defer x.req.Release()
	who := t.g.traffic.credentials.Read(req)
	x.describe(who)
	if err := x.inheritPast(); err != nil {
		return nil, err
	}
	if _, signsLater := t.next.(*signer); signsLater || t.g.cfg.Observe {
		return x.run(req.Context(), t.next)
	}
	return x.runWhileValid(who, t.next)
}

// describe works out the call's scope and cost.
func (x *exchange) describe(who *credential.Credential) {
	req, g := &x.req, x.g
	found := wire.Inspect(cmp.Or(req.Method, http.MethodGet), req.URL.Path, x.plainRequest())
	key, settled := g.scopeOf(req.Request, Scope{Account: who.Account, Model: found.Model, Endpoint: found.Endpoint})
	x.initCall(key, &found)
	x.call.Request = req
	if !settled {
		if x.call.Route.Caller = who.Holder(req.Header); !x.inference() || key.Model == "" {
			x.call.Route.Path = wire.PathKind(req.Method, req.URL.Path)
		}
	}
}

// scopeOf completes a request's scope. It also reports whether the user or the provider
// has settled which calls share limits.
func (g *Governor) scopeOf(req *http.Request, found Scope) (key Scope, settled bool) {
	if found.Host = strings.ToLower(req.URL.Host); req.URL.Scheme == "https" {
		found.Host = strings.TrimSuffix(found.Host, ":443")
	}
	if key = found; g.cfg.Scope != nil {
		key, settled = g.cfg.Scope(key), true
	} else if provider.AccountWide(key.Host) {
		key, settled = PerAccount(key), true
	}
	if g.cfg.ScopeRequest != nil {
		key = g.cfg.ScopeRequest(req, key)
	}
	return key, settled || key != found
}

// initCall describes the call, in a scope, by what was found in its request.
func (x *exchange) initCall(scope Scope, found *wire.Request) {
	ctx, load := x.req.Context(), cost.Estimated(*found)
	if stated, ok := statedCost(ctx); ok {
		load = cost.Stated(stated.tokens())
	}
	x.g.initCall(ctx, &x.call, scope, found.Model, load)
	x.found = traits{stateless: found.Stateless, generates: found.Generates, cacheCounts: found.CacheCounts, flex: found.Endpoint == wire.Flex}
}

// plainRequest returns the request's body if it can be read, or nil.
func (x *exchange) plainRequest() []byte {
	if len(x.req.Header["Content-Encoding"]) > 0 {
		return nil
	}
	return x.req.Kept
}

// run makes attempts until one is the last. It gives up waiting when waiting ends,
// which may be sooner than the request's context does.
func (x *exchange) run(waiting context.Context, next http.RoundTripper) (*http.Response, error) {
	var last *http.Response // of the attempt before
	for {
		if err := x.g.admit(waiting, &x.call); err != nil {
			x.g.traffic.tries.Keep(&x.req, x.past)
			// The server's own words say more than ours about a retry that cannot be.
			if last != nil && waiting.Err() == nil {
				x.report(last, x.call.Queued(time.Now()))
				return last, nil
			}
			discard(last)
			return nil, err
		}
		discard(last)

		resp, delay, err := x.attempt(next)
		if delay < 0 {
			if resp != nil {
				x.report(resp, 0)
			}
			return resp, err
		}
		last = resp
		if delay >= dispatch.LongWait {
			x.g.dispatcher.Log(zerolog.InfoLevel, x.call.Key).Str("cause", "retry after "+string(x.failure)).Stringer("wait", delay).Msg("a call is waiting")
		}
		if delay > 0 {
			x.call.BackOff(delay)
			sleep(waiting, delay, nil)
		}
	}
}

func (x *exchange) send(next http.RoundTripper) (resp *http.Response, err error) {
	req, err := x.req.Next()
	if err != nil {
		return nil, err
	}
	returned := false
	defer func() {
		if !returned { // a panic below, which a server may well recover from
			x.finish(nil, dispatch.Outcome{Failure: Failure{Kind: KindUnknown}})
		}
	}()
	resp, err = next.RoundTrip(req)
	returned = true
	if resp == nil && err == nil {
		err = errors.New("governor: the transport returned neither a response nor an error")
	}
	return resp, err
}

func discard(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		resp.Body.Close()
	}
}
