// Package trial runs one client through one scenario, and measures it.
package trial

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/bench/internal/client"
	"github.com/pacer/pacer/bench/internal/scenario"
)

// resubmitAfter is how long a worker rests before it tries again a call that failed
// in an episode.
const resubmitAfter = 30 * time.Second

// moment keeps apart what would happen at one instant, in an order that the Go
// scheduler would choose.
const moment = time.Microsecond

// Options ask for more than a trial's figures.
type Options struct {
	Series   bool      // fill in Result.Series
	Timeline io.Writer // receives a line for each attempt
	Log      io.Writer // receives the governors' logs
}

// An Endpoint is where calls are sent.
type Endpoint struct {
	URL, Key    string
	ModelPrefix string // goes before the name of each model
	Transport   http.RoundTripper
}

// Run runs a plan in real time, against a server whose limits the plan describes.
func Run(ctx context.Context, plan *scenario.Plan, c client.Client, endpoint Endpoint, opts Options) (Result, error) {
	return newTrial(plan, opts).run(ctx, c, endpoint)
}

type trial struct {
	plan      *scenario.Plan
	opts      Options
	endpoint  Endpoint
	server    server // nil if it is not ours to look into
	start     time.Time
	memoryDir string

	mu       sync.Mutex
	taken    int           // calls handed to workers
	dry      time.Duration // when the last one was
	outcomes []outcome     // of the plan's calls, then the neighbour's
	attempts []attempt
	informed time.Duration // when the first header about a limit arrived; negative until then
	notes    []note        // for the timeline
	samples  []float64     // of the binding limit's level, one for each step of the series
}

type outcome struct {
	began, sent, ended time.Duration // sent is of the last attempt
	attempts           int
	delivered          bool
	err                error
	levels             []float64 // as the last attempt arrived
}

type attempt struct {
	process, call  int
	number         int // 1 for a call's first
	member         int // of a pool
	sent, answered time.Duration
	status         int    // zero if there was no response
	informed       bool   // a header about a limit had arrived before it was sent
	headers        string // those about limits, for the timeline
	levels         []float64
}

// neighbour is the process number of the neighbour's calls.
const neighbour = -1

func newTrial(plan *scenario.Plan, opts Options) *trial {
	return &trial{plan: plan, opts: opts, start: time.Now(), informed: -1, outcomes: make([]outcome, len(plan.Calls)+len(plan.NeighbourCalls))}
}

func (t *trial) now() time.Duration { return time.Since(t.start) }

func (t *trial) call(id int) scenario.Call {
	if id < len(t.plan.Calls) {
		return t.plan.Calls[id]
	}
	return t.plan.NeighbourCalls[id-len(t.plan.Calls)]
}

func (t *trial) run(ctx context.Context, c client.Client, endpoint Endpoint) (Result, error) {
	t.endpoint = endpoint
	if t.plan.Restart {
		var err error
		if t.memoryDir, err = os.MkdirTemp("", "pacer-bench"); err != nil {
			return Result{}, err
		}
		defer os.RemoveAll(t.memoryDir)
	}
	processes, err := t.processes(c)
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", c.Name, err)
	}
	if t.plan.Idle > 0 {
		t.job(ctx, processes)
		if err := t.writeTimeline(c.Name + " warming up"); err != nil {
			return Result{}, err
		}
		sleep(ctx, t.plan.Idle)
		if t.plan.Restart {
			if processes, err = t.processes(c); err != nil {
				return Result{}, fmt.Errorf("%s: %w", c.Name, err)
			}
			defer flush(ctx, processes)
		}
		t.restart()
	}
	return t.measure(t.job(ctx, processes)), t.writeTimeline(c.Name)
}

// flush leaves the governors nothing to save once their folder is gone.
func flush(ctx context.Context, processes []http.RoundTripper) {
	for _, process := range processes {
		if governed, ok := process.(client.GovernedTransport); ok {
			_ = governed.Governor.Flush(ctx) // nobody will read it
		}
	}
}

// restart forgets all that was measured. The clients and the server keep their state.
func (t *trial) restart() {
	t.start, t.taken, t.informed = time.Now(), 0, min(t.informed, 0)
	t.attempts, t.notes, t.samples = nil, nil, nil
	clear(t.outcomes)
}

// job makes the plan's calls, and returns the time that they took.
func (t *trial) job(ctx context.Context, processes []http.RoundTripper) time.Duration {
	// A deadline would tell the clients when the run is cut off, so it is a cancellation.
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(t.horizon(), cancel).Stop()

	var job, background sync.WaitGroup
	background.Go(func() {
		t.arrive(ctx, &background, len(t.plan.Calls), len(t.outcomes), []http.RoundTripper{network{t, neighbour}})
	})
	if t.opts.Series && t.server != nil {
		background.Go(func() { t.sample(ctx) })
	}
	if t.opts.Timeline != nil {
		background.Go(func() { t.watch(ctx, processes[0]) })
	}
	if t.plan.Load > 0 {
		t.arrive(ctx, &job, 0, len(t.plan.Calls), processes)
	} else {
		for i, process := range processes {
			for worker := range min(t.plan.Workers, len(t.plan.Calls)) {
				job.Go(func() {
					sleep(ctx, t.plan.Stagger*time.Duration(i)+moment*time.Duration(worker*len(processes)+i))
					t.work(ctx, i, process, worker%t.plan.Models)
				})
			}
		}
	}
	job.Wait()
	took := t.now()
	cancel()
	background.Wait()
	return took
}

func (t *trial) horizon() time.Duration {
	switch {
	case t.plan.Episode != nil:
		return t.plan.Episode.Until + 2*scenario.Grace
	case t.server == nil: // real time is dear
		return t.plan.Length*3/2 + scenario.Grace
	case t.plan.Plain != nil: // a job of seconds that is late by minutes is slow, not lost
		return t.plan.Length*scenario.Horizon + 4*scenario.Grace
	default:
		return t.plan.Length * scenario.Horizon
	}
}

func (t *trial) processes(c client.Client) ([]http.RoundTripper, error) {
	p := t.plan
	brief := client.Brief{Rules: p.Rules(), Concurrency: p.Policy.Concurrency, Processes: p.Processes, Reserve: p.Reserve, Declared: p.Declared, Shared: p.Shared, MemoryDir: t.memoryDir}
	for _, call := range p.Calls {
		brief.MeanOutput += call.Cost.Output
	}
	brief.MeanOutput /= len(p.Calls)
	brief.Members = poolMembers(p)
	start := c.Fleet(brief)
	processes := make([]http.RoundTripper, p.Processes)
	for i := range processes {
		time.Sleep(moment) // a governor's jitter may derive from the instant of its making
		var err error
		if processes[i], err = start(network{t, i}, t.logger(i)); err != nil {
			return nil, err
		}
	}
	return processes, nil
}

func (t *trial) logger(process int) zerolog.Logger {
	if t.opts.Log == nil {
		return zerolog.Logger{}
	}
	stamp := func(e *zerolog.Event, _ zerolog.Level, _ string) { e.Float64("t", t.now().Seconds()) }
	return zerolog.New(t.opts.Log).With().Int("process", process).Logger().Hook(zerolog.HookFunc(stamp))
}

// work sends one call after another until none is left.
func (t *trial) work(ctx context.Context, process int, rt http.RoundTripper, model int) {
	p := t.plan
	stops := p.HalfStop > 0 && process%2 == 1
	for ctx.Err() == nil && (!stops || t.now() < p.HalfStop) {
		id, ok := t.take()
		if !ok {
			return
		}
		for !t.send(ctx, rt, id, model) && p.Episode != nil && t.now() < p.Episode.Until+scenario.Grace {
			sleep(ctx, resubmitAfter+time.Duration(id))
		}
		// Whatever the end of this call set going comes first, and calls that failed
		// together are followed in a fixed order.
		sleep(ctx, moment+time.Duration(id))
	}
}

func (t *trial) take() (id int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.taken == len(t.plan.Calls) {
		return 0, false
	}
	t.taken++
	t.dry = t.now()
	return t.taken - 1, true
}

// arrive starts each call in a range at its own time, on the processes in turn.
func (t *trial) arrive(ctx context.Context, wg *sync.WaitGroup, from, to int, processes []http.RoundTripper) {
	var gap time.Duration // a trace may give several calls one time
	for id := from; id < to && sleep(ctx, max(t.call(id).Ready-t.now(), gap)); id++ {
		gap = time.Nanosecond
		wg.Go(func() { t.send(ctx, processes[id%len(processes)], id, id%t.plan.Models) })
	}
}

// send makes a call, notes how it went and reports whether it was delivered.
func (t *trial) send(ctx context.Context, rt http.RoundTripper, id, model int) bool {
	began := t.now()
	err := t.exchange(ctx, rt, id, model)
	t.mu.Lock()
	defer t.mu.Unlock()
	o := &t.outcomes[id]
	o.began, o.ended, o.delivered, o.err = began, t.now(), err == nil, err
	return o.delivered
}

func (t *trial) exchange(ctx context.Context, rt http.RoundTripper, id, model int) error {
	r, err := t.request(ctx, id, model)
	if err != nil {
		return err
	}
	resp, err := t.roundTrip(rt, r, id)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d", resp.StatusCode)
	}
	return nil
}

// A network is what lies beneath a client. It notes every attempt.
type network struct {
	trial   *trial
	process int
}

func (n network) RoundTrip(r *http.Request) (*http.Response, error) {
	t := n.trial
	a := attempt{process: n.process, call: callID(r.Header), sent: t.now()}
	if t.plan.Pool != nil {
		a.member = memberOf(r)
	}
	resp, err := t.endpoint.Transport.RoundTrip(r)
	if err == nil {
		a.status = resp.StatusCode
		if t.opts.Timeline != nil {
			if a.headers = limitHeaders(resp.Header); t.plan.Pool != nil {
				a.headers = fmt.Sprintf("member=%d %s", a.member, a.headers)
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	a.informed = t.informed >= 0 && a.sent >= t.informed
	if err == nil && t.informed < 0 && showsLimit(resp.Header) {
		t.informed = t.now()
	}
	o := &t.outcomes[a.call]
	o.sent = a.sent
	o.attempts++
	a.answered, a.number, a.levels = t.now(), o.attempts, o.levels
	t.attempts = append(t.attempts, a)
	return resp, err
}

func (t *trial) noteLevels(id int, levels []float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.outcomes[id].levels = levels
}

// sleep reports whether d passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	// Timers that are due at once crash the race detector in virtual time.
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
