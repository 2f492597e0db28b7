package batch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/batch/input"
	"github.com/pacer/pacer/cmd/pacer/internal/batch/route"
	"github.com/pacer/pacer/cmd/pacer/internal/batch/store"
	"github.com/pacer/pacer/governor"
)

// dailyRecheck is how long a daily limit parks a job if its end is not stated.
const dailyRecheck = 15 * time.Minute

// newTransport sets no time limit of its own; [recorder] bounds each attempt as a whole.
func newTransport(concurrency int) *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 0, concurrency
	t.WriteBufferSize = 16 << 10 // most rows leave in one write
	return t
}

// call is one turn of a row through the governor, retries included.
type call struct {
	*task
	input.Row
	route   *route.Route
	endTurn context.CancelFunc // stops the governor from retrying

	answer *store.Response
	fault  *fault // of the latest attempt
}

type callKey struct{}

// memoryBody has a Bytes method, which spares the governor a copy.
type memoryBody struct{ *bytes.Buffer }

func (memoryBody) Close() error { return nil }

// send gives a row one turn, and stores its outcome if it has one.
func (j *Job) send(t *task) result {
	row, err := j.plan.file.Load(int(t.row))
	if err != nil {
		j.halt(err)
		return result{}
	}
	turn, endTurn := context.WithCancel(j.admit)
	defer endTurn()
	c := &call{task: t, Row: row, endTurn: endTurn, route: j.plan.routes[j.plan.file.Entries[t.row].Target]}
	hold, err := j.budget.reserve(t.lane.target.Endpoint, row.Body)
	if err != nil {
		j.halt(err)
		return result{}
	}
	// The transport is called directly: an http.Client would follow redirects.
	resp, err := j.client.RoundTrip(c.request(turn))
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body) // from memory, for the governor to count
		_ = resp.Body.Close()
	}
	j.budget.settle(hold, c.answer)
	if c.answer != nil {
		return result{answered: true}
	}
	return j.conclude(c, err)
}

func (c *call) request(ctx context.Context) *http.Request {
	req := http.Request{
		Method: http.MethodPost, URL: c.route.URL, Header: c.route.Header,
		Body: memoryBody{bytes.NewBuffer(c.Body)}, ContentLength: int64(len(c.Body)),
	}
	return req.WithContext(context.WithValue(ctx, callKey{}, c))
}

// conclude decides what becomes of a row whose turn brought no answer.
func (j *Job) conclude(c *call, err error) result {
	var refusal *governor.Error
	refused := errors.As(err, &refusal)
	switch {
	case c.fault != nil && c.fault.fatal() != nil:
		return result{}
	case c.fault != nil && !c.fault.passes():
		return j.fail(c, c.fault)
	case j.admit.Err() != nil:
		return result{}
	case errors.Is(err, governor.ErrTooLarge) || c.fault == nil && !refused:
		return j.fail(c, transportFault(c.route, err))
	}

	now := time.Now()
	j.mu.Lock()
	guilty := c.toBlame(j.plan.state[c.row] == failedBefore, errors.Is(err, governor.ErrCircuitOpen), now)
	j.mu.Unlock()
	switch {
	case guilty:
		return j.fail(c, c.latest)
	case refused:
		return result{again: true, notBefore: refusal.RetryAt}
	case c.fault.RetryAfter > 0:
		return result{again: true, notBefore: now.Add(c.fault.RetryAfter)}
	case c.fault.Kind == governor.KindDailyLimit:
		return result{again: true, notBefore: now.Add(dailyRecheck)}
	}
	return result{again: true}
}

func (j *Job) fail(c *call, f *fault) result {
	j.save(c, f.record())
	return result{failed: f}
}

// save stores an outcome for the call's row and for the rows that follow it.
func (j *Job) save(c *call, outcome store.Record) {
	err := j.write(c.row, c.Row, outcome)
	if err == nil {
		err = j.share(j.plan.followers(c.row), outcome)
	}
	if err != nil {
		j.halt(err)
	}
}

// share gives rows the outcome of an identical request.
func (j *Job) share(rows []int32, outcome store.Record) error {
	outcome.Shared = true
	for _, i := range rows {
		row, err := j.plan.file.Load(int(i))
		if err == nil {
			err = j.write(i, row, outcome)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) write(i int32, row input.Row, r store.Record) error {
	entry := &j.plan.file.Entries[i]
	r.ID, r.Metadata, r.Line, r.Hash = row.ID, row.Metadata, int(entry.Line), entry.Hash
	if err := j.store.Write(r); err != nil {
		return err
	}
	j.count(func(t *Tally) {
		if r.Error != nil {
			t.Failed++
			return
		}
		j.plan.state[i] = answered
		if t.Answered++; r.Shared {
			t.Shared++
		}
	})
	return nil
}

// recorder is the transport under the governor. It stores an answer before the
// governor sees it, so the governor's cap on calls in flight is also a cap on the
// answers that a kill can lose. It also detaches a call from the context that the
// governor watches, so that stopping the job ends only the rows that wait.
type recorder struct {
	job  *Job
	next http.RoundTripper
}

func (r recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	j, c := r.job, req.Context().Value(callKey{}).(*call)
	if j.admit.Err() != nil || c.answer != nil {
		_ = req.Body.Close()
		return nil, context.Canceled
	}
	j.mu.Lock()
	j.schedule.attempts++
	number := j.schedule.attempts
	if j.tally.Sent++; c.mayBeBilled {
		j.tally.Resent++
	}
	j.mu.Unlock()

	resp, body, err := r.exchange(req)
	var reply *store.Response
	switch {
	case err != nil && j.flight.Err() != nil:
		j.Stop()
		return nil, err
	case err != nil:
		c.fault = transportFault(c.route, err)
	default:
		reply, c.fault = judge(c.route, resp, body)
	}
	if c.fault == nil {
		c.answer = reply
		j.save(c, store.Record{Response: reply})
	} else if reason := c.fault.fatal(); reason != nil {
		j.halt(reason)
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if c.fault == nil {
		c.lane.latestAnswer, c.lane.trial = max(c.lane.latestAnswer, number), trial{passed: true}
	} else if c.fault.passes() {
		c.mayBeBilled = !c.fault.unreached && c.fault.Status < http.StatusBadRequest
		j.schedule.stumble(c.task, c.fault, time.Now())
		if c.givesWay() {
			c.endTurn()
		}
		j.launchLocked()
	}
	return resp, err
}

// exchange sends req and reads the whole reply, which resp.Body then repeats.
func (r recorder) exchange(req *http.Request) (resp *http.Response, body []byte, err error) {
	ctx, cancel := context.WithTimeout(r.job.flight, r.job.cfg.Timeout)
	defer cancel()
	if resp, err = r.next.RoundTrip(req.WithContext(ctx)); err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), 1<<20)+bytes.MinRead))
	if _, err := buffer.ReadFrom(io.LimitReader(resp.Body, store.MaxBody+1)); err != nil {
		return nil, nil, fmt.Errorf("reading the reply: %w", err)
	}
	resp.Body = io.NopCloser(bytes.NewReader(buffer.Bytes()))
	return resp, buffer.Bytes(), nil
}
