package overhead

import (
	"context"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/pacer/pacer/governor"
)

const perSecond = 1000

// virtually runs f in virtual time, with a function that reads the real clock.
func virtually(f func(realNow func() time.Time)) {
	ask, tell := make(chan struct{}), make(chan time.Time)
	defer close(ask)
	go func() {
		for range ask {
			tell <- time.Now()
		}
	}()
	synctest.Test(new(testing.T), func(*testing.T) {
		f(func() time.Time {
			ask <- struct{}{}
			return <-tell
		})
	})
}

// timeAdmissions keeps so many goroutines waiting, and reports the real time that
// each admission takes once all of them have been round the queue.
func timeAdmissions(b *testing.B, waiters int, newWait func() func(context.Context) error) float64 {
	const span = 200 * time.Second
	var took time.Duration
	var admissions int64
	for b.Loop() {
		virtually(func(realNow func() time.Time) {
			ctx, cancel := context.WithCancel(context.Background())
			wait := newWait()
			var admitted atomic.Int64
			var wg sync.WaitGroup
			for range waiters {
				wg.Go(func() {
					for wait(ctx) == nil {
						admitted.Add(1)
					}
				})
			}
			time.Sleep(time.Duration(waiters) * time.Second / perSecond)
			admitted.Store(0)
			start := realNow()
			time.Sleep(span)
			took += realNow().Sub(start)
			admissions += admitted.Load()
			cancel()
			wg.Wait()
		})
	}
	if want := int64(b.N) * perSecond * int64(span/time.Second); admissions < want*9/10 {
		b.Fatalf("%d admissions, want about %d", admissions, want)
	}
	each := float64(took) / float64(admissions)
	b.ReportMetric(each, "ns/op")
	return each
}

// BenchmarkAdmission measures one admission from a long queue, in virtual time so
// that only work counts. The target is twice the cost with 1,000 waiters. The plain
// limiter shows how much of the growth is the runtime's.
func BenchmarkAdmission(b *testing.B) {
	contestants := []struct {
		name    string
		newWait func() func(context.Context) error
	}{
		{"rate.Wait", func() func(context.Context) error { return rate.NewLimiter(perSecond, 1).Wait }},
		{"pacer", func() func(context.Context) error {
			gov := newGovernor(b, governor.Config{Limits: governor.Limits{RPM: 60 * perSecond}})
			return func(ctx context.Context) error {
				permit, err := gov.Acquire(ctx, scope, cost)
				if err == nil {
					permit.Settle(cost)
				}
				return err
			}
		}},
	}
	for _, c := range contestants {
		var few float64
		b.Run(c.name+"/1000", func(b *testing.B) { few = timeAdmissions(b, 1000, c.newWait) })
		b.Run(c.name+"/100000", func(b *testing.B) { reportRatio(b, timeAdmissions(b, 100_000, c.newWait), few, "1000") })
	}
}

// parked holds every request until its context ends.
type parked struct{}

func (parked) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

// heapPerWaiter returns the live heap for each request that rt holds. Stacks, and
// the requests themselves, are not in it.
func heapPerWaiter(rt func() http.RoundTripper, body []byte) (bytes float64) {
	const waiters = 50_000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	synctest.Test(new(testing.T), func(*testing.T) {
		ctx, cancel := context.WithCancel(context.Background())
		transport, start := rt(), make(chan struct{})
		var wg sync.WaitGroup
		for range waiters {
			r := newRequest(ctx, body)
			wg.Go(func() {
				<-start
				if resp, err := transport.RoundTrip(r); err == nil {
					resp.Body.Close()
				}
				runtime.KeepAlive(r)
			})
		}
		synctest.Wait()
		before := heap()
		close(start)
		synctest.Wait()
		bytes = (heap() - before) / waiters
		cancel()
		wg.Wait()
	})
	return bytes
}

// BenchmarkWaiter measures the memory of a call that waits in the transport. The
// target is under 1 KB beyond its goroutine and body; this counts any copy of the
// body too, which is under 50 bytes.
func BenchmarkWaiter(b *testing.B) {
	body := []byte(`{"model":"m","messages":[{"content":"Hi"}]}`)
	var bytes float64
	for b.Loop() {
		bytes = heapPerWaiter(func() http.RoundTripper {
			return newGovernor(b, governor.Config{Limits: governor.Limits{RPM: 1}}).Transport(parked{})
		}, body)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(bytes, "B/waiter")
}
