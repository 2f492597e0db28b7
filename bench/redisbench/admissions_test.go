package redisbench

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/redisstore"
	"github.com/pacer/pacer/governor/redisstore/redistest"
)

const perMinute = 1_000_000_000

// An admitter sets up a limiter on a server, and returns a function that admits one call.
type admitter func(*testing.B, *redistest.Server) func() error

func BenchmarkAdmissions(b *testing.B) {
	for _, limiter := range []struct {
		name  string
		setUp admitter
	}{
		{"pacer/1-limit", pacer(governor.Limits{RPM: perMinute})},
		{"redis_rate/1-limit", redisRate("requests")},
		{"pacer/3-limits", pacer(governor.Limits{RPM: perMinute, InputTPM: perMinute, OutputTPM: perMinute})},
		{"redis_rate/3-limits", redisRate("requests", "input", "output")},
	} {
		for _, callers := range []int{1, 32} {
			b.Run(fmt.Sprintf("%s/%d-callers", limiter.name, callers), func(b *testing.B) {
				measure(b, callers, limiter.setUp(b, redistest.StartReal(b)))
			})
		}
	}
}

func measure(b *testing.B, callers int, admit func() error) {
	const warmUp = 2000 // a governor opens gradually
	admitMany(b, warmUp, callers, admit)
	b.ResetTimer()
	admitMany(b, b.N, callers, admit)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "admissions/s")
}

func admitMany(b *testing.B, n, callers int, admit func() error) {
	var taken atomic.Int64
	var group errgroup.Group
	for range callers {
		group.Go(func() (err error) {
			for err == nil && taken.Add(1) <= int64(n) {
				err = admit()
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
}

func pacer(limits governor.Limits) admitter {
	return func(b *testing.B, server *redistest.Server) func() error {
		shared, err := redisstore.Open(b.Context(), server.URL())
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { shared.Close() })
		gov, err := governor.New(governor.Config{Store: shared, Limits: limits})
		if err != nil {
			b.Fatal(err)
		}
		cost := governor.Cost{InputTokens: 1, OutputTokens: 1}
		return func() error {
			permit, err := gov.Acquire(b.Context(), governor.Scope{Host: "api.test"}, cost)
			if err == nil {
				permit.Observe(http.StatusOK, nil)
				permit.Settle(cost)
			}
			return err
		}
	}
}

// redisRate takes each limit in a script of its own, as it has no way to join them.
func redisRate(keys ...string) admitter {
	return func(b *testing.B, server *redistest.Server) func() error {
		client := redis.NewClient(&redis.Options{Addr: server.Addr})
		b.Cleanup(func() { client.Close() })
		limiter := redis_rate.NewLimiter(client)
		return func() error {
			for _, key := range keys {
				result, err := limiter.Allow(b.Context(), key, redis_rate.PerMinute(perMinute/1000))
				if err != nil {
					return err
				}
				if result.Allowed == 0 {
					return errors.New("redis_rate reached its limit")
				}
			}
			return nil
		}
	}
}
