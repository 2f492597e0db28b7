package bucket_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

func TestFixedWindowIsFilledAndThenAwaited(t *testing.T) {
	untilReset := func(seconds, left float64) bucket.Reading {
		return reading(headers.Requests, 20, left, time.Duration(math.Ceil(40-seconds))*time.Second, time.Second)
	}
	l := follow(one, untilReset(0, 19), 0)
	for i := 1.0; i < 20; i++ {
		if wait := l.Wait(at(i), one); wait > 0 {
			t.Fatalf("call %v of 20 waits %v", i+1, wait)
		}
		ticket := l.Charge(at(i), one)
		l.Observe(at(i), &ticket, untilReset(i, 19-i))
	}
	if l.Kind() == bucket.Continuous {
		t.Error("a reset that stands still was taken for a bucket's")
	}
	wantNear(t, "the wait", l.Wait(at(20), one).Seconds(), 22, 2)
}

func remaining(n float64) bucket.Reading {
	return bucket.Reading{Limit: headers.Limit{Unit: headers.Requests, Remaining: count(n)}}
}

func TestRemainingAloneIsASlidingMinute(t *testing.T) {
	l := follow(one, remaining(4), 0)
	for i := 1.0; i <= 4; i++ {
		ticket := l.Charge(at(i), one)
		l.Observe(at(i), &ticket, remaining(4-i))
	}
	if size, stated := l.Size(); size != 5 || stated {
		t.Errorf("the size is %v, stated %v; want an inferred 5", size, stated)
	}
	wantNear(t, "the wait", l.Wait(at(5), one).Seconds(), 55.3, 0.3)
}

// refuse sends a call that is refused at once with the given reading and hint.
func refuse(l *bucket.Limit, now time.Time, r bucket.Reading, hint time.Duration) {
	ticket := l.Charge(now, one)
	l.Refund(now, &ticket)
	r.Refused = true
	l.Observe(now, &ticket, r)
	l.Exhausted(now, &ticket, hint)
}

func TestUnstatedLimitThatIsCutShrinks(t *testing.T) {
	l := follow(one, remaining(19), 0)
	for i := 1.0; i <= 10; i++ {
		ticket := l.Charge(at(100+i), one)
		l.Observe(at(100+i), &ticket, remaining(10-i))
	}
	refuse(l, at(111), remaining(0), 0)
	if size, _ := l.Size(); size != 10 {
		t.Errorf("the size is %v, want the 10 that were accepted", size)
	}
}

func TestRefusalSetsASlowServerClock(t *testing.T) {
	// The window ends at 60 s, but with no Date its reset reads as 53 s.
	early := func(seconds, left float64) bucket.Reading {
		r := reading(headers.Requests, 20, left, max(0, at(53).Sub(at(seconds))), time.Second)
		r.ResetAt = at(53)
		return r
	}
	l := follow(one, early(0, 19), 0)
	for i := 1.0; i < 20; i++ {
		ticket := l.Charge(at(i), one)
		l.Observe(at(i), &ticket, early(i, 19-i))
	}
	refuse(l, at(54), early(54, 0), 6*time.Second)

	for i := range 20 {
		next := reading(headers.Requests, 20, float64(19-i), time.Duration(52-i)*time.Second, time.Second)
		next.ResetAt = at(113)
		ticket := l.Charge(at(float64(61+i)), one)
		l.Observe(at(float64(61+i)), &ticket, next)
	}
	wantNear(t, "the end of the next window", 81+l.Soonest(at(81), 1, 1).Seconds(), 120, 1)
}

func TestOneReadingDoesNotForeseeALongWait(t *testing.T) {
	// This fits a window of a minute as well as a bucket that takes 100 minutes to fill.
	l := follow(one, reading(headers.Requests, 100, 99, time.Minute, time.Second), 0)
	wantNear(t, "the least wait for 250 calls", l.Soonest(start, 250, 1).Seconds(), 120, 1)
}

func TestShortWindowIsLookedForInEveryBurst(t *testing.T) {
	// Thirty calls in any ten seconds, and the first burst comes long after the first call.
	l := follow(one, remaining(29), 0)
	var sent []float64
	for now := 500.0; now < 600; now += 0.05 + l.Wait(at(now+0.05), one).Seconds() {
		sent = append(sent, now)
		oldest, _ := slices.BinarySearch(sent, now-10)
		left := 30 - len(sent[oldest:])
		if left < 0 {
			t.Fatalf("call %d would be refused at %.1f s", len(sent), now)
		}
		ticket := l.Charge(at(now), one)
		l.Observe(at(now), &ticket, remaining(float64(left)))
	}
	if l.Window() != 10*time.Second || len(sent) < 250 {
		t.Errorf("sent %d calls in 100 s with a window of %v; want about 300, and 10s", len(sent), l.Window())
	}
}

func TestSlowFirstCallShowsTheLengthOfASlidingWindow(t *testing.T) {
	reset := func(left float64, seconds time.Duration) bucket.Reading {
		return reading(headers.Requests, 20, left, seconds*time.Second, time.Second)
	}
	l := bucket.NewLimit(at(0), at(3), reset(18, 7).Limit, 0)
	slow := l.Charge(at(0), one)
	for i, r := range []bucket.Reading{reset(18, 7), reset(17, 6), reset(16, 5), reset(15, 4), reset(14, 3), reset(13, 2), reset(12, 1), reset(12, 3), reset(11, 2)} {
		now := at(3 + float64(i))
		ticket := l.Charge(now, one)
		if l.Observe(now, &ticket, r); i == 6 {
			l.Observe(now, &slow, reset(19, 10))
		}
	}
	if l.Window() != 10*time.Second {
		t.Errorf("the window is %v, want 10s", l.Window())
	}
}
