package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// compareThroughput returns the median, over the rounds, of pacer's rate divided
// by the bare proxy's. They take turns, so that a busy spell hurts both.
func compareThroughput(ctx context.Context, pacer, upstream string, opts options) (float64, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	bare, err := start(ctx, self, "-bare", upstream)
	if err != nil {
		return 0, err
	}
	defer bare.stop()
	governed, err := startPacer(ctx, pacer, upstream)
	if err != nil {
		return 0, err
	}
	defer governed.stop()

	transport := pooledTransport()
	defer transport.CloseIdleConnections()
	fmt.Printf("round  bare req/s  pacer req/s  share   (%d connections)\n", opts.workers)
	var shares []float64
	for round := range opts.rounds + 1 {
		bareRate, bareErr := measureRate(ctx, transport, bare.url, opts)
		pacerRate, pacerErr := measureRate(ctx, transport, governed.url, opts)
		if err := errors.Join(bareErr, pacerErr); err != nil {
			return 0, err
		}
		if round > 0 { // the first warms up
			shares = append(shares, pacerRate/bareRate)
			fmt.Printf("%5d  %10.0f  %11.0f  %4.0f%%\n", round, bareRate, pacerRate, 100*pacerRate/bareRate)
		}
	}
	slices.Sort(shares)
	return shares[(len(shares)-1)/2], nil
}

// measureRate returns the calls a second that proxy completes. Any failure is an error.
func measureRate(ctx context.Context, transport http.RoundTripper, proxy string, opts options) (float64, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var completed atomic.Int64
	var workers sync.WaitGroup
	began := time.Now()
	for range opts.workers {
		workers.Go(func() {
			for time.Since(began) < opts.duration {
				if err := call(ctx, transport, proxy); err != nil {
					fail(err)
					return
				}
				completed.Add(1)
			}
		})
	}
	workers.Wait()
	return float64(completed.Load()) / time.Since(began).Seconds(), context.Cause(ctx)
}

func call(ctx context.Context, transport http.RoundTripper, proxy string) error {
	req, err := newCall(ctx, proxy)
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", proxy, resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
