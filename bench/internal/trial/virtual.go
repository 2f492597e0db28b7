package trial

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/bench/internal/client"
	"github.com/pacer/pacer/bench/internal/scenario"
)

// Simulate runs a plan against the fake provider in virtual time.
func Simulate(plan *scenario.Plan, c client.Client, opts Options) (result Result, err error) {
	// Virtual time is offered only to tests. A blank T serves, since nothing logs to it.
	synctest.Test(new(testing.T), func(*testing.T) {
		// The seed decides where in the clock's minute, and second, the job begins.
		time.Sleep(time.Duration(rand.New(rand.NewPCG(plan.Seed, 2)).Int64N(int64(time.Minute))))
		t := newTrial(plan, opts)
		t.server = newServer(t)
		result, err = t.run(context.Background(), c, Endpoint{URL: "https://llm.example", Key: "key", Transport: t.server.api.Transport()})
		time.Sleep(time.Hour) // lets the server and the clients wind down
	})
	return result, err
}
