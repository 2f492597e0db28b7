package governor_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/governortest"
)

// quota is a window of calls that ends at a fixed time.
type quota struct {
	mu         sync.Mutex
	size, used int
	ends       time.Time
}

func (q *quota) Admit(_ time.Time, _ *governortest.Call, h http.Header) *governortest.Fault {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used++; q.used > q.size {
		return &governortest.Fault{Status: http.StatusTooManyRequests}
	}
	h.Set("X-Ratelimit-Limit", strconv.Itoa(q.size))
	h.Set("X-Ratelimit-Remaining", strconv.Itoa(q.size-q.used))
	h.Set("X-Ratelimit-Reset", strconv.FormatInt(q.ends.Unix(), 10))
	return nil
}

func (*quota) Finish(time.Time, *governortest.Call, http.Header) {}

func TestQuotaSpentEarlierDoesNotSlowAJobThatFits(t *testing.T) {
	for _, tc := range []struct {
		size, used, calls int
		left              time.Duration
	}{{1000, 100, 200, 20 * time.Hour}, {1000, 450, 500, 5 * time.Hour}, {5000, 100, 500, 50 * time.Minute}, {5000, 4400, 500, 30 * time.Minute}} {
		t.Run(fmt.Sprint(tc.used, " of ", tc.size), func(t *testing.T) {
			const workers, answer = 10, time.Second
			q := &quota{size: tc.size, used: tc.used}
			provider := governortest.Config{Limiter: q, FirstToken: answer, OutputTokens: 1}
			simulateAPI(t, governor.Config{}, provider, func(r *rig, _ *governortest.Server) {
				q.ends = time.Now().Add(tc.left)
				ungoverned := time.Duration(tc.calls/workers) * (answer + 100*time.Millisecond)
				wantWithin(r, "time", r.job(tc.calls, workers, ask{}), 0, ungoverned*11/10)
				r.wantRefusalsOnlyAtFirst(0)
			})
		})
	}
}

func TestSlowAnswersOnALargeAccountAreHardlyDelayed(t *testing.T) {
	large := governortest.Limits{RPM: 10_000, TPM: 10_000_000}
	for name, tc := range map[string]struct {
		declared     governor.Limits
		median, last time.Duration
	}{
		"first start": {governor.Limits{}, 2 * time.Second, 2200 * time.Millisecond},
		"declared":    {governor.Limits{RPM: large.RPM, TPM: large.TPM}, 200 * time.Millisecond, 400 * time.Millisecond}, // 6 ms apart, and 300 ms in all
	} {
		t.Run(name, func(t *testing.T) {
			provider := governortest.Config{Limits: large, FirstToken: 20 * time.Second}
			simulateAPI(t, governor.Config{Limits: tc.declared}, provider, func(r *rig, _ *governortest.Server) {
				r.job(50, 50, ask{tokens: 500})
				sends := r.sent()
				wantWithin(r, "wait of the median call", sends[25].at, 0, tc.median)
				wantWithin(r, "wait of the last", sends[49].at, 0, tc.last)
			})
		})
	}
}

func TestSlowAnswersToUnevenPromptsDrawNoRefusalOnceAHeaderIsSeen(t *testing.T) {
	sizes := slices.Concat(slices.Repeat([]int{100, 400, 1100, 1000, 350}, 3), []int{4000, 7000, 20})
	for seed := range uint64(4) {
		provider := governortest.Config{
			Limits: governortest.Limits{RPM: 5000, TPM: 200_000}, FreeOutput: true, Seed: seed,
			OutputTokens: 200, FirstToken: 2400 * time.Millisecond, PerToken: 120 * time.Millisecond,
			Script: func(c *governortest.Call) { c.Input = c.Estimate * (6 + c.Number%9) / 10 }, // it charges by bytes, not by these
		}
		simulateAPI(t, governor.Config{}, provider, func(r *rig, _ *governortest.Server) {
			var group sync.WaitGroup
			for worker := range 256 {
				group.Go(func() {
					for i := range 6 {
						r.must(ask{id: worker*6 + i, tokens: sizes[(worker*7+i*5)%len(sizes)]})
					}
				})
			}
			group.Wait()
			r.wantRefusalsOnlyAtFirst(30)
		})
	}
}

func TestALoneCallerIsNotRampedUnderVastLimits(t *testing.T) {
	vast := reply{header: "X-Ratelimit-Limit-Requests: 1000000000 | X-Ratelimit-Remaining-Requests: 999999999 | X-Ratelimit-Reset-Requests: 0s"}
	simulate(t, governor.Config{}, vast, func(r *rig) {
		wantEqual(r, "the time of 5,000 calls", r.job(5000, 1, ask{}), 0)
	})
}
