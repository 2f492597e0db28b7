package redisstore

import (
	"flag"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/pacer/pacer/governor/redisstore/redistest"
	"github.com/pacer/pacer/governor/store"
	"github.com/pacer/pacer/governor/store/storetest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	_ = flag.Set("test.parallel", "16") // these tests wait on real clocks, and hardly compute
	os.Exit(m.Run())
}

func open(t *testing.T, url string) *Store {
	t.Helper()
	s, err := Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// stoppedClock returns a miniredis whose clock moves only when it is told to.
func stoppedClock(t *testing.T, now time.Time) storetest.Subject {
	mini := miniredis.RunT(t)
	mini.SetTime(now)
	return storetest.Subject{Store: open(t, "redis://"+mini.Addr()), Advance: func(d time.Duration) {
		now = now.Add(d)
		mini.SetTime(now)
		mini.FastForward(d)
	}}
}

func TestConformsOnMiniredis(t *testing.T) {
	storetest.Run(t, func(t *testing.T, run func(*testing.T, storetest.Subject)) {
		run(t, stoppedClock(t, time.Now().Truncate(time.Second)))
	})
}

func conformsInRealTime(t *testing.T, s *Store) {
	storetest.Run(t, func(t *testing.T, run func(*testing.T, storetest.Subject)) {
		t.Parallel()
		run(t, storetest.Subject{Store: s, Slack: time.Second, Advance: func(d time.Duration) {
			if d > store.Recovery {
				t.Skip("the rest takes too long on a real clock")
			}
			time.Sleep(d)
		}})
	})
}

func TestConformsOnRedis(t *testing.T) {
	t.Parallel()
	conformsInRealTime(t, open(t, redistest.StartReal(t).URL()))
}

// Each case has a random account, so the cases fall on both nodes.
func TestConformsOnACluster(t *testing.T) {
	t.Parallel()
	first, busPort := redistest.StartNode(t)
	second, _ := redistest.StartNode(t)
	host, port, _ := net.SplitHostPort(first.Addr)
	nodes := []*redis.Client{connect(t, first.Addr), connect(t, second.Addr)}
	for i, node := range nodes {
		must(t, node.ClusterAddSlotsRange(t.Context(), i*8192, i*8192+8191).Err())
	}
	must(t, nodes[1].Do(t.Context(), "cluster", "meet", host, port, busPort).Err())
	for _, node := range nodes {
		eventually(t, "the cluster forms", func() bool {
			return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	conformsInRealTime(t, open(t, first.URL()))
}

func TestScriptAgreesWithMemory(t *testing.T) {
	type step struct {
		after   time.Duration
		booking store.Booking
		grant   store.Grant
	}
	var start time.Time
	var steps []step
	synctest.Test(t, func(t *testing.T) {
		start = time.Now()
		random, memory := rand.New(rand.NewPCG(1, 2)), new(store.Memory)
		var seen store.Prediction
		for range 600 {
			s := step{after: time.Duration(random.IntN(3)*random.IntN(900)) * time.Millisecond, booking: randomBooking(random, seen)}
			time.Sleep(s.after)
			if s.grant, _ = memory.Book(t.Context(), s.booking); len(s.grant.Predictions) > 0 {
				seen = s.grant.Predictions[0]
			}
			steps = append(steps, s)
		}
	})

	subject := stoppedClock(t, start)
	near := cmp.Options{
		cmpopts.EquateApprox(2e-12, 0.1), // serials are microseconds since 1970
		cmp.Comparer(func(a, b time.Duration) bool { return (a - b).Abs() < 2*time.Millisecond }),
	}
	var seen store.Prediction
	for i, s := range steps {
		subject.Advance(s.after)
		if len(s.booking.Buckets) > 0 {
			s.booking.Buckets[0].Seen = seen
		}
		got, err := subject.Book(t.Context(), s.booking)
		must(t, err)
		if len(got.Predictions) > 0 {
			seen = got.Predictions[0]
		}
		if diff := cmp.Diff(s.grant, got, near); diff != "" {
			t.Fatalf("step %d, %+v (-memory +script):\n%s", i, s.booking, diff)
		}
	}
}

func randomBooking(r *rand.Rand, seen store.Prediction) store.Booking {
	rarely := func(n int) int {
		if r.IntN(n) == 0 {
			return 1
		}
		return 0
	}
	b := store.Booking{
		Account: "a", Input: 50 * r.Float64(), Scope: strconv.Itoa(r.IntN(2)), Process: strconv.Itoa(r.IntN(3)),
		Ask:      []store.Ask{"", store.Turn, store.Turn, store.Turn, store.AccountTurn}[r.IntN(5)],
		Patience: time.Duration(rarely(4)) * time.Second, Pause: time.Duration(rarely(30)) * time.Second,
		Away: time.Duration(rarely(100)) * time.Second, Unused: rarely(10),
		Pace: store.Pace{Version: r.IntN(40), Rest: time.Second, Rate: 1 + r.Float64(), Doubling: 5 * time.Second},
	}
	if rarely(8) == 1 {
		b.Cold = time.Second
		return b
	}
	cost := 100 * r.Float64()
	b.Buckets = []store.Bucket{
		{
			Name: "deep", Size: float64(500 - 100*rarely(10)), Rate: float64(40 - 25*rarely(5)), AtLeast: rarely(2) == 1,
			Need: 50 + cost, Cost: cost, PerInput: 1.2, Extra: 40*r.Float64() - 20,
			Level: 500 * r.Float64(), Lower: rarely(5) == 1, Seen: seen, Remaining: seen.Level + 40*r.Float64() - 20,
		},
		{Name: "paced", AccountWide: true, Size: 0.3, Rate: 3, Cost: float64(r.IntN(3))},
	}
	return b
}

func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { client.Close() })
	return client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}
