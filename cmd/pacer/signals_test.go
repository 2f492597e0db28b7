package main

import (
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyADeliberateSecondSignalCounts(t *testing.T) {
	for gap, want := range map[time.Duration]int{5 * time.Millisecond: 0, 100 * time.Millisecond: 1} {
		synctest.Test(t, func(t *testing.T) {
			signals := make(chan os.Signal, 1)
			time.AfterFunc(gap, func() { signals <- os.Interrupt })
			dropEchoes(signals)
			if time.Sleep(time.Second); len(signals) != want {
				t.Errorf("after a gap of %v, %d signals are left, want %d", gap, len(signals), want)
			}
		})
	}
}
