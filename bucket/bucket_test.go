package bucket_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/pacer/pacer/bucket"
)

var start = time.Date(2026, 1, 1, 0, 0, 20, 0, time.UTC)

func at(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }

func wantNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %v, want %v ± %v", what, got, want, tolerance)
	}
}

func TestBucketTimelines(t *testing.T) {
	type step struct{ at, charge, level float64 }
	for name, steps := range map[string][]step{
		"refills up to its size":          {{0, 60, 40}, {1, 0, 50}, {100, 0, 100}},
		"carries debt":                    {{0, 130, -30}, {3, 0, 0}},
		"takes many times its size":       {{0, 1000, -900}, {200, 0, 100}},
		"refunds in debt":                 {{0, 200, -100}, {0, -30, -70}},
		"refunds no higher than its size": {{0, 10, 90}, {0, -50, 100}, {0, 100, 0}},
		"keeps fractions":                 {{0, 0.25, 99.75}, {0, 0.5, 99.25}},
		"mints nothing when time runs back": {
			{10, 100, 0}, {5, 0, 0}, {5, 10, -10}, {10, 0, -10}, {11, 0, 0},
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := bucket.New(start, 100, 10)
			for _, s := range steps {
				b.Charge(at(s.at), s.charge)
				wantNear(t, "the level", b.Level(at(s.at)), s.level, 1e-3)
			}
		})
	}
}

func TestResizeAddsNothing(t *testing.T) {
	b := bucket.New(start, 100, 10)
	b.Resize(start, 300, 30)
	wantNear(t, "the level after growing", b.Level(start), 100, 1e-3)
	wantNear(t, "the level a second on", b.Level(at(1)), 130, 1e-3)
	b.Resize(at(1), 50, 5)
	wantNear(t, "the level after shrinking", b.Level(at(1)), 50, 1e-3)

	b.Charge(at(1), 80)
	b.Resize(at(1), 10, 1)
	wantNear(t, "the debt after shrinking", b.Level(at(1)), -30, 1e-3)
}

func TestWaitIsOverWhenItEnds(t *testing.T) {
	for need := 1.0; need < 100; need += 0.37 {
		b := bucket.New(start, 100, 7.0/3)
		b.Charge(start, 100)
		wait := b.Wait(start, need)
		wantNear(t, "the wait", wait.Seconds(), need*3/7, 1e-4)
		if again := b.Wait(start.Add(wait), need); again != 0 {
			t.Fatalf("after waiting %v for %v, another %v", wait, need, again)
		}
	}
}

func TestNeedAboveTheSizeIsMetByStandingFull(t *testing.T) {
	b := bucket.New(start, 100, 10)
	b.Charge(start, 50)
	wantNear(t, "the wait", b.Wait(start, 120).Seconds(), 7, 1e-3)
	wantNear(t, "the wait once full", b.Wait(at(6), 120).Seconds(), 1, 1e-3)
}

func TestExtremeSizes(t *testing.T) {
	for _, size := range []float64{0.01, 1, 1e15} {
		b := bucket.New(start, size, size/60)
		b.Charge(start, size/2)
		wantNear(t, "the share left", b.Level(start)/size, 0.5, 1e-2)
	}
	b := bucket.New(start, 1, 1e-9)
	b.Charge(start, 1e12)
	if got := b.Wait(start, 1); got != bucket.Forever {
		t.Errorf("a hopeless wait is %v, want Forever", got)
	}
}

func TestLevelFollowsAnyRunOfChargesAndRefunds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	b := bucket.New(start, 100, 10)
	for now, level, i := 0.0, 100.0, 0; i < 5000; i++ {
		gap, charge := float64(random.IntN(4)*random.IntN(8)), float64(random.IntN(130)-30)
		now, level = now+gap, min(100, min(100, level+10*gap)-charge)
		if b.Charge(at(now), charge); random.IntN(3) == 0 {
			wantNear(t, "the level a second on", b.Level(at(now+1)), min(100, level+10), 1e-3)
		}
		wantNear(t, "the level", b.Level(at(now)), level, 1e-3)
	}
}
