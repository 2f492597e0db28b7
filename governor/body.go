package governor

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/pacer/pacer/governor/internal/account"
	"github.com/pacer/pacer/governor/internal/classify"
	"github.com/pacer/pacer/governor/internal/wire"
	"github.com/pacer/pacer/headers"
)

const (
	// A body that nobody reads for this long gives up its slot. It stays readable.
	abandonedAfter = time.Minute

	// Reading past a stream's final event to its end saves the connection.
	drainTime  = 50 * time.Millisecond
	drainBytes = 4 << 10
)

// watchedBody reads usage from a response as it passes, and ends the call at the
// first of: the end of the body, an error, Close, the stream's final event, the
// end of the context, and being left unread. SDKs do not all close their streams.
type watchedBody struct {
	body io.ReadCloser

	mu      sync.Mutex
	answer          // its exchange is nil once the call has ended
	failure Failure // what the body showed as it was read
	reading bool    // inside Read
	touched bool    // read since the idle timer was set
	drain   bool
	idle    *time.Timer
	unwatch func() bool
}

func (b *watchedBody) failed() Failure {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failure
}

// watch leaves the end of a call to the body of its answer.
func watch(a *answer) {
	a.x.req.Detach()
	a.x.watched = true
	b := &watchedBody{body: a.resp.Body, answer: *a}
	a.resp.Body = b
	b.mu.Lock()
	defer b.mu.Unlock()
	check := b.check
	b.idle = time.AfterFunc(abandonedAfter, check)
	if ctx := b.x.req.Context(); ctx.Done() != nil {
		b.unwatch = context.AfterFunc(ctx, check)
	}
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	if len(b.peeked) > 0 {
		n := copy(p, b.peeked)
		b.peeked, b.touched = b.peeked[n:], true
		b.mu.Unlock()
		return n, nil
	}
	b.reading = true
	b.mu.Unlock()
	n, err := b.body.Read(p)

	b.mu.Lock()
	b.reading, b.touched = false, true
	b.drain = b.drain && err == nil
	if b.x == nil {
		b.mu.Unlock()
		return n, err
	}
	b.meter.Write(p[:n])
	switch {
	case err == io.EOF:
		b.endAndUnlock(true, nil)
	case err != nil:
		b.endAndUnlock(false, err)
	case b.meter.Finished():
		b.drain = true
		b.endAndUnlock(true, nil)
	default:
		b.mu.Unlock()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	b.mu.Lock()
	drain := b.drain && !b.reading
	b.drain = false
	b.endAndUnlock(false, nil)
	if drain {
		timer := time.AfterFunc(drainTime, func() { b.body.Close() })
		_, _ = io.CopyN(io.Discard, b.body, drainBytes) // at worst the connection is lost
		if !timer.Stop() {
			return nil
		}
	}
	return b.body.Close()
}

// check ends the call if its context has ended or its reader has gone.
func (b *watchedBody) check() {
	b.mu.Lock()
	if b.x == nil {
		b.mu.Unlock()
		return
	}
	err := b.x.req.Context().Err()
	if err == nil && (b.reading || b.touched) {
		b.touched = false
		b.idle.Reset(abandonedAfter)
		b.mu.Unlock()
		return
	}
	b.endAndUnlock(false, err)
}

func (b *watchedBody) endAndUnlock(complete bool, err error) {
	x := b.x
	if b.x == nil {
		b.mu.Unlock()
		return
	}
	b.idle.Stop()
	if b.unwatch != nil {
		b.unwatch()
	}
	o, pending := b.outcome(complete)
	fault, faulty := b.meter.Fault()
	b.x = nil // the request's body must not live as long as the response's

	var head *account.Response
	switch {
	case faulty && !x.req.Recalls():
		head = &account.Response{Status: b.resp.StatusCode, Verdict: x.judge(b.resp, headers.Parse(b.resp.Header, time.Now()), fault)}
		head.Verdict.MayBeBilled = head.Verdict.MayBeBilled || o.Usage.Output > 0
		b.failure = head.Verdict.Failure
	case err != nil && (x.req.Context().Err() != nil || errors.Is(err, context.Canceled)):
		o.Failure = Failure{Kind: KindCanceled}
	case err != nil:
		o.Failure = Failure{Kind: KindUnavailable, Temporary: true, MayBeBilled: true}
		b.failure = o.Failure
	case complete && x.inference() && b.meter.Cut():
		b.failure = classify.NoAnswer(b.resp.StatusCode, wire.Malformed)
	}
	b.mu.Unlock()

	if err != nil {
		x.noteBilled(err)
	}
	x.ended(head, o, pending)
}
