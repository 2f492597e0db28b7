package bucket_test

import (
	"testing"

	"github.com/pacer/pacer/bucket"
)

// storm has every other call refused, six times so many seconds apart. It returns the time after that.
func storm(b *bucket.Brake, apart float64) (now float64) {
	for range 6 {
		now += apart
		end(b, now, send(b, now, 1), answered(nil))
		end(b, now, send(b, now, 1), refused(bucket.Refusal{First: true, Dry: 1, Explained: true}))
	}
	return now
}

func TestBrakeComesOffFourMinutesAfterAStorm(t *testing.T) {
	b := new(bucket.Brake)
	now := storm(b, 200)
	if wait := waitOf(b, now).For.Seconds(); wait < 100 || wait > 241 {
		t.Errorf("a call waits %.0f s, want the storm's pace but no more than four minutes", wait)
	}
	if wait := waitOf(b, now+241).For; wait > 0 {
		t.Errorf("a call still waits %v", wait)
	}
}

func TestRefusalsHoursApartAreNoStorm(t *testing.T) {
	b := new(bucket.Brake)
	now := storm(b, 3600)
	send(b, now, 1)
	if wait := waitOf(b, now).For; wait > 0 {
		t.Errorf("a call waits %v", wait)
	}
}
