package trial

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"
)

// ordered fixes the order in which calls that wake together reach a store. A waiting
// call asks its context for an error before each step, and this one answers only at a
// nanosecond that is the call's own.
type ordered struct {
	context.Context
	call, calls int64
	answered    atomic.Bool // from then on Err may be asked under a lock, where virtual time cannot pass
}

func (o *ordered) Err() error {
	if !o.answered.Load() {
		time.Sleep(time.Duration(o.calls - (time.Now().UnixNano()-o.call)%o.calls))
	}
	return o.Context.Err()
}

// roundTrip makes a call, in its order if the processes share a store.
func (t *trial) roundTrip(rt http.RoundTripper, r *http.Request, id int) (*http.Response, error) {
	if !t.plan.Shared {
		return rt.RoundTrip(r)
	}
	o := &ordered{Context: r.Context(), call: int64(id), calls: int64(len(t.outcomes))}
	defer o.answered.Store(true)
	return rt.RoundTrip(r.WithContext(o))
}
