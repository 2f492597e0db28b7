package governor_test

import (
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pacer/pacer/governor"
)

func TestBadConfigNamesTheField(t *testing.T) {
	for _, tc := range []struct {
		field string
		cfg   governor.Config
	}{
		{"Limits.RPM", governor.Config{Limits: governor.Limits{RPM: -1}}},
		{"Limits.InputTPM", governor.Config{Limits: governor.Limits{InputTPM: -1}}},
		{"Limits.OutputTPM", governor.Config{Limits: governor.Limits{OutputTPM: -1}}},
		{`ModelLimits["m"].TPM`, governor.Config{ModelLimits: map[string]governor.Limits{"m": {TPM: -1}}}},
		{"ModelLimits", governor.Config{ModelLimits: map[string]governor.Limits{"": {TPM: 1}}}},
		{"Reserve", governor.Config{Reserve: 1}},
		{"Reserve", governor.Config{Reserve: math.NaN()}},
		{"MaxQueue", governor.Config{MaxQueue: -1}},
		{"MaxInFlight", governor.Config{MaxInFlight: -1}},
		{"MaxWait", governor.Config{MaxWait: -1}},
		{"MaxPause", governor.Config{MaxPause: -1}},
		{"MaxRetries", governor.Config{MaxRetries: -2}},
	} {
		if gov, err := governor.New(tc.cfg); gov != nil || err == nil || !strings.Contains(err.Error(), "Config."+tc.field) {
			t.Errorf("a bad %s gave the error %v", tc.field, err)
		}
	}
}

func TestIdleGovernorOwnsNoGoroutine(t *testing.T) {
	simulate(t, oneASecond, inTurn(reply{status: 429}, reply{status: 500}, reply{}), func(r *rig) {
		r.job(20, 20, ask{ctx: r.Context()})
		synctest.Wait()
		stacks := make([]byte, 1<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
		if strings.Contains(string(stacks), "pacer/governor.") {
			r.Errorf("a goroutine is still in the package:\n%s", stacks)
		}
	})
}
