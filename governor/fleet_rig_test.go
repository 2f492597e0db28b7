package governor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/governortest"
	"github.com/pacer/pacer/governor/store"
)

// fleetRig is many governors on one key, in simulated time.
type fleetRig struct {
	t     *testing.T
	api   *governortest.Server
	store *shakyStore
	start time.Time

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	serial  atomic.Int64
	lost    atomic.Int64

	mu   sync.Mutex
	sent map[string][]time.Duration // since the start, by model
}

func newFleetRig(t *testing.T, api governortest.Config) *fleetRig {
	f := &fleetRig{t: t, api: governortest.New(api), store: new(shakyStore), start: time.Now(), sent: make(map[string][]time.Duration)}
	f.store.restart()
	f.ctx, f.cancel = context.WithCancel(t.Context())
	return f
}

// RoundTrip notes when each call leaves.
func (f *fleetRig) RoundTrip(req *http.Request) (*http.Response, error) {
	model := req.Header.Get("Model")
	f.mu.Lock()
	f.sent[model] = append(f.sent[model], time.Since(f.start))
	f.mu.Unlock()
	return f.api.Transport().RoundTrip(req)
}

// process returns the transport of a new governor on the rig's store.
func (f *fleetRig) process(cfg governor.Config) http.RoundTripper {
	cfg.Store = f.store
	return f.loner(cfg)
}

func (f *fleetRig) loner(cfg governor.Config) http.RoundTripper {
	gov, err := governor.New(cfg)
	if err != nil {
		f.t.Fatal(err)
	}
	return gov.Transport(f)
}

func (f *fleetRig) call(ctx context.Context, process http.RoundTripper, model string) error {
	n := f.serial.Add(1)
	body := fmt.Sprintf(`{"model":%q,"max_tokens":200,"messages":[{"role":"user","content":"%d %s"}]}`, model, n, strings.Repeat("word ", 100+int(n*37%400)))
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://api.test/v1/chat/completions", strings.NewReader(body))
	req.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer SECRET"}, "Model": {model}}
	resp, err := process.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err = io.Copy(io.Discard, resp.Body); resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return err
}

// work keeps a process's workers calling until the rig stops.
func (f *fleetRig) work(process http.RoundTripper, model string, workers int) {
	for range workers {
		f.workers.Go(func() {
			for f.ctx.Err() == nil {
				if f.call(f.ctx, process, model) != nil && f.ctx.Err() == nil {
					f.lost.Add(1)
					time.Sleep(time.Second)
				}
			}
		})
	}
}

// launch starts busy processes on the store.
func (f *fleetRig) launch(processes int, cfg governor.Config) {
	for range processes {
		f.work(f.process(cfg), "m", 8)
	}
}

// launchInOrder is launch with the same result on every run, since no two workers take a step at one instant.
func (f *fleetRig) launchInOrder(processes int) {
	const each = 8
	for i := range processes {
		time.Sleep(time.Nanosecond) // a governor's jitter derives from the instant of its making
		process := f.process(governor.Config{})
		for worker := range each {
			own := turn{slot: int64(i*each + worker), slots: int64(processes * each)}
			f.workers.Go(func() {
				for own.await(); f.ctx.Err() == nil; own.await() {
					if f.call(f.ctx, own.through(process), "m") != nil && f.ctx.Err() == nil {
						f.lost.Add(1)
					}
				}
			})
		}
	}
}

// turn is one nanosecond in every so many.
type turn struct{ slot, slots int64 }

func (t turn) await() { time.Sleep(time.Duration(t.slots - (time.Now().UnixNano()-t.slot)%t.slots)) }

// through makes a waiting call take each step in its turn. It asks its context for an error before each.
func (t turn) through(process http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		ctx := &turnContext{Context: req.Context(), turn: t}
		defer ctx.answered.Store(true)
		return process.RoundTrip(req.WithContext(ctx))
	})
}

type turnContext struct {
	context.Context
	turn     turn
	answered atomic.Bool // from then on Err may be asked under a lock, where virtual time cannot pass
}

func (c *turnContext) Err() error {
	if !c.answered.Load() {
		c.turn.await()
	}
	return c.Context.Err()
}

func (f *fleetRig) until(at time.Duration) { time.Sleep(at - time.Since(f.start)) }

func (f *fleetRig) stopAt(at time.Duration) governortest.Stats {
	f.until(at)
	f.cancel()
	f.workers.Wait()
	return f.api.Stats()
}

// between counts the calls to the models that left from one time until another.
func (f *fleetRig) between(from, to time.Duration, models ...string) (n int) {
	for _, model := range models {
		first, _ := slices.BinarySearch(f.sent[model], from)
		last, _ := slices.BinarySearch(f.sent[model], to)
		n += last - first
	}
	return n
}

// wantCeiling checks that no minute held more than the limit and one call.
func (f *fleetRig) wantCeiling(limit int, models ...string) {
	f.t.Helper()
	for _, model := range models {
		for _, at := range f.sent[model] {
			if n := f.between(at, at+time.Minute, models...); n > limit+1 {
				f.t.Fatalf("%d calls to %v left in the minute from %v, over the limit of %d", n, models, at, limit)
			}
		}
	}
}

// wantUse checks that at least a share of a limit was used between two times.
func (f *fleetRig) wantUse(share float64, limit int, from, to time.Duration, models ...string) {
	f.t.Helper()
	if used := float64(f.between(from, to, models...)) / (to - from).Minutes() / float64(limit); used < share {
		f.t.Errorf("%v used %.1f%% of %d a minute from %v to %v, want %.0f%%", models, 100*used, limit, from, to, 100*share)
	}
}

// shakyStore is a Memory across a network that can fail.
type shakyStore struct {
	memory  atomic.Pointer[store.Memory]
	down    atomic.Bool
	latency atomic.Int64 // each way
	trips   atomic.Int64
}

func (s *shakyStore) restart() {
	s.memory.Store(new(store.Memory))
	s.down.Store(false)
	s.setRoundTrip(time.Millisecond)
}

func (s *shakyStore) setRoundTrip(d time.Duration) { s.latency.Store(int64(d / 2)) }

func (s *shakyStore) Book(ctx context.Context, b store.Booking) (store.Grant, error) {
	s.trips.Add(1)
	if s.down.Load() {
		return store.Grant{}, errors.New("connection refused")
	}
	if err := s.travel(ctx); err != nil {
		return store.Grant{}, err
	}
	grant, _ := s.memory.Load().Book(ctx, b)
	return grant, s.travel(ctx)
}

func (s *shakyStore) travel(ctx context.Context) error {
	select {
	case <-time.After(time.Duration(s.latency.Load())):
	case <-ctx.Done():
	}
	return ctx.Err()
}
