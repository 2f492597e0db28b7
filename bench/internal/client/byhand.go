package client

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/pacer/pacer/bench/internal/limiter"
)

// A handSet is one x/time/rate limiter for each true limit, hidden ones included,
// divided among the processes. It knows each call's input exactly, holds the mean
// output, and settles the difference when the answer ends.
type handSet struct {
	Brief
	next     http.RoundTripper
	limiters []*rate.Limiter
	slots    *semaphore.Weighted
	turn     chan struct{} // one waiter at a time, so that each sees what was settled
}

func byHand(b Brief, next http.RoundTripper) http.RoundTripper {
	h := &handSet{Brief: b, next: next, turn: make(chan struct{}, 1)}
	for _, r := range b.Rules {
		limit := r.Limit / float64(b.Processes)
		// A bucket can be followed at its full rate, above a margin. A window admits
		// the burst on top of the rate, so the two must share the limit.
		perWindow, burst := limit, limit*(0.9-b.Reserve)
		if r.Algorithm != limiter.Bucket {
			perWindow, burst = 0.98*limit, 0.02*limit
		} else if r.Limit < 2 { // with no burst to absorb jitter, the rate must leave room
			perWindow *= 0.95
		}
		h.limiters = append(h.limiters, rate.NewLimiter(rate.Limit(perWindow/r.Window.Seconds()), max(int(burst), 1)))
	}
	if b.Concurrency > 0 {
		h.slots = semaphore.NewWeighted(int64(max(b.Concurrency/b.Processes, 1)))
	}
	return retrying(h)
}

func (h *handSet) RoundTrip(r *http.Request) (*http.Response, error) {
	actual, _ := r.Context().Value(costKey{}).(limiter.Cost)
	held := limiter.Cost{Input: actual.Input, Output: h.MeanOutput}
	if err := h.admit(r.Context(), held); err != nil {
		return nil, err
	}
	resp, err := h.next.RoundTrip(r)
	if err != nil || resp.StatusCode != http.StatusOK {
		h.settle(0)
		return resp, err
	}
	resp.Body = closer{resp.Body, sync.OnceFunc(func() { h.settle(actual.Output - held.Output) })}
	return resp, nil
}

func (h *handSet) admit(ctx context.Context, cost limiter.Cost) error {
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	for i, l := range h.limiters {
		for n := int(cost.In(h.Rules[i].Unit)); n > 0; n -= l.Burst() {
			if err := l.WaitN(ctx, min(n, l.Burst())); err != nil {
				return err
			}
		}
	}
	if h.slots != nil {
		return h.slots.Acquire(ctx, 1)
	}
	return nil
}

// settle charges extra output, or refunds it if it is negative, and frees the slot.
func (h *handSet) settle(extra int) {
	for i, l := range h.limiters {
		if unit := h.Rules[i].Unit; unit == limiter.Output || unit == limiter.Tokens {
			for n := extra; n != 0; n -= min(n, l.Burst()) {
				l.ReserveN(time.Now(), min(n, l.Burst()))
			}
		}
	}
	if h.slots != nil {
		h.slots.Release(1)
	}
}

type closer struct {
	io.ReadCloser
	closed func()
}

func (c closer) Close() error {
	defer c.closed()
	return c.ReadCloser.Close()
}
