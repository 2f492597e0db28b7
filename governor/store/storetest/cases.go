package storetest

import (
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/governor/store"
)

const minute = time.Minute

var cases = map[string]func(*fixture){
	"turns are atomic and evenly spaced":            evenTurns,
	"a bucket keeps its floor":                      keepsFloor,
	"a call larger than the bucket overdraws it":    overdraws,
	"a turn waits for every bucket":                 everyBucket,
	"a turn that is too late charges nothing":       tooLate,
	"extras and resizing move the level":            extras,
	"a header corrects its prediction once":         corrections,
	"good news takes time to be believed":           goodNews,
	"a repeated level or a wild rate stalls nobody": confusedProcesses,
	"scopes share only account-wide buckets":        scopes,
	"a slow scope holds up no other":                slowScope,
	"a pause stops its scope":                       pauses,
	"a pace grows, until the next replaces it":      paces,
	"cold calls go one at a time":                   coldCalls,
	"a killed process's turns lapse":                killedProcess,
	"processes and buckets are forgotten in time":   forgetting,
	"an outage starts one recovery":                 outage,
	"lost data starts a recovery":                   lostData,
}

func evenTurns(f *fixture) {
	waits := make([]time.Duration, 20)
	var wg sync.WaitGroup
	for i := range waits {
		wg.Go(func() { waits[i] = f.book(turn(paced("a", minute))).Wait })
	}
	wg.Wait()
	slices.Sort(waits)
	for i, wait := range waits {
		if !f.near(wait, time.Duration(i)*minute) {
			f.Fatalf("the waits are %v, want a minute between each two", waits)
		}
	}
}

func keepsFloor(f *fixture) {
	f.wantLevel(deep(60), 40)
	f.wantLevel(deep(29), 11)
	f.want(turn(deep(5)), store.Booked, 4*minute)
	f.want(turn(deep(1)), store.Booked, 5*minute)
	f.want(turn(deep(0)), store.Booked, 0)
	refunded := deep(4)
	refunded.Extra = -50
	f.want(turn(refunded), store.Booked, 7*minute) // no burst behind a queue
}

func overdraws(f *fixture) {
	f.wantLevel(deep(150), -50)
	f.want(turn(deep(150)), store.Booked, 150*minute)
}

func everyBucket(f *fixture) {
	slow, quick := paced("slow", 10*minute), paced("quick", minute)
	f.want(turn(slow, quick), store.Booked, 0)
	f.want(turn(slow, quick), store.Booked, 10*minute)
	f.want(turn(quick), store.Booked, 11*minute)
}

func tooLate(f *fixture) {
	b := turn(paced("a", minute))
	b.Patience = 30 * time.Second
	f.want(b, store.Booked, 0)
	f.want(b, store.TooLate, minute)
	f.want(turn(paced("a", minute)), store.Booked, minute)
}

func extras(f *fixture) {
	b := deep(1)
	b.Level, b.Extra = 80, 30
	f.wantLevel(b, 49)
	b.Extra = -1000
	f.wantLevel(b, 99)
	b.Extra, b.Size, b.AtLeast = 0, 50, true
	f.wantLevel(b, 98)
	b.AtLeast = false
	f.wantLevel(b, 49)
	b.Size, b.Lower = 200, true
	f.wantLevel(b, 48)
	b.Level = 30
	f.wantLevel(b, 29)
}

func confusedProcesses(f *fixture) {
	f.wantLevel(deep(90), 10)
	low := deep(20)
	low.Level, low.Lower = 5, true
	f.want(turn(low), store.Booked, 25*minute)
	f.want(turn(low), store.Booked, 45*minute)
	low.Rate /= 1000
	f.want(turn(low), store.Booked, 85*minute)
}

func corrections(f *fixture) {
	first, second, third := f.wantLevel(deep(10), 90), f.wantLevel(deep(10), 80), f.wantLevel(deep(10), 70)
	seen := func(p store.Prediction, remaining float64) store.Bucket {
		b := deep(0)
		b.Seen, b.Remaining = p, remaining
		return b
	}
	f.wantLevel(seen(second, 60), 50)
	f.wantLevel(seen(second, 60), 50)
	f.wantLevel(seen(first, 0), 50)
	f.wantLevel(seen(store.Prediction{Serial: third.Serial + 1e9}, 0), 50)
	f.wantLevel(seen(third, 48), 48) // the earlier correction is not made twice
}

func goodNews(f *fixture) {
	b := deep(10)
	b.Seen, b.Remaining = f.wantLevel(b, 90), 90.1
	f.wantLevel(b, 80)
	f.Advance(store.Belief)
	b.Seen = f.wantLevel(b, 70+store.Belief.Minutes())
	b.Remaining = 95
	f.wantLevel(b, 85)
}

func scopes(f *fixture) {
	own, wide := turn(paced("a", minute)), turn(accountWide(paced("a", minute)))
	f.want(own, store.Booked, 0)
	f.want(wide, store.Booked, 0)
	own.Scope, wide.Scope = "other", "other"
	f.want(own, store.Booked, 0)
	f.want(wide, store.Booked, minute)
	wide.Account = f.account + "other"
	f.want(wide, store.Booked, 0)
}

func slowScope(f *fixture) {
	wide := accountWide(paced("wide", minute))
	slow, other := turn(paced("slow", time.Hour), wide), turn(wide)
	other.Scope = "other"
	f.want(slow, store.Booked, 0)
	f.want(slow, store.BookedInScope, time.Hour)
	f.want(other, store.Booked, minute)
	slow.Ask = store.AccountTurn
	f.want(slow, store.Booked, 2*minute)
}

func pauses(f *fixture) {
	f.book(store.Booking{Pause: 2 * time.Second})
	f.book(store.Booking{Pause: time.Millisecond})
	if g := f.want(turn(deep(50)), store.Paused, 0); !f.near(g.Pause, 2*time.Second) {
		f.Fatalf("got %+v, want a pause of 2s", g)
	}
	f.want(store.Booking{Scope: "other", Ask: store.Turn}, store.Booked, 0)
	f.Advance(2 * time.Second)
	f.wantLevel(deep(50), 50)
}

func paces(f *fixture) {
	pace := store.Pace{Version: 1, Rest: minute, Rate: 1.0 / 120, Doubling: minute}
	f.want(store.Booking{Ask: store.Turn, Pace: pace}, store.Booked, 0)
	f.want(store.Booking{Ask: store.Turn, Pace: store.Pace{Version: 1, Rate: 100, Doubling: minute}}, store.Booked, 2*minute)
	if g := f.want(store.Booking{Ask: store.Turn, Unused: 1}, store.Booked, 3*minute); g.Pace != pace || g.Calls != 2 {
		f.Fatalf("got %+v, want the first pace and 2 calls", g)
	}
	pace.Version++
	f.want(store.Booking{Ask: store.Turn, Pace: pace}, store.Booked, 0)
	f.Advance(2 * time.Second)
	if g := f.book(store.Booking{}); g.Calls != 1 || !f.near(g.PaceAge, 2*time.Second) {
		f.Fatalf("got %+v, want 1 call in 2s", g)
	}
}

func coldCalls(f *fixture) {
	cold := store.Booking{Ask: store.Turn, Cold: 2 * time.Second}
	f.want(cold, store.Booked, 0)
	f.want(cold, store.StillCold, 0)
	f.Advance(2 * time.Second)
	f.want(cold, store.Booked, 0)
	f.want(cold, store.StillCold, 0)

	warm := turn(deep(40))
	warm.Input, warm.Buckets[0].PerInput = 15, 2
	f.want(warm, store.Booked, 0)
	f.want(cold, store.Booked, 0)
	cold.Input = 30
	if prices := f.want(cold, store.Booked, 30*minute).Prices; len(prices) != 1 || prices["deep"] != 70 {
		f.Fatalf("the prices are %v, want 70 for deep", prices)
	}
}

func killedProcess(f *fixture) {
	killed := turn(paced("a", time.Second))
	killed.Process = "killed"
	f.want(killed, store.Booked, 0)
	f.want(killed, store.Booked, time.Second)
	f.Advance(2*time.Second + time.Millisecond)
	f.want(turn(paced("a", time.Second)), store.Booked, 0)
}

func forgetting(f *fixture) {
	waiter := turn(paced("a", minute))
	waiter.Process = "waiter"
	f.wantProcesses(store.Booking{Process: "idle"}, 1)
	f.wantProcesses(waiter, 2)
	f.wantProcesses(waiter, 2)
	f.wantLevel(deep(80), 20)
	f.Advance(store.Presence + time.Second)
	f.wantProcesses(store.Booking{}, 2)
	f.Advance(minute)
	f.wantProcesses(store.Booking{}, 1)
	f.Advance(store.Lifetime + time.Second)
	f.wantLevel(deep(80), 20)
}

func outage(f *fixture) {
	before := f.want(turn(), store.Booked, 0)
	f.want(store.Booking{Away: time.Second, Fleet: 1}, store.Recovering, 0)
	f.want(turn(deep(50)), store.Recovering, 0)
	f.Advance(store.Recovery)
	f.want(store.Booking{Ask: store.Turn, Process: "late", Away: 2 * store.Recovery}, store.Booked, 0)
	f.wantLevel(deep(50), 50)
	if after := f.book(turn()); after.Epoch == before.Epoch {
		f.Fatalf("the epoch is still %d", after.Epoch)
	}
}

func lostData(f *fixture) {
	f.want(store.Booking{Ask: store.Turn, Process: "new"}, store.Booked, 0)
	f.want(store.Booking{Ask: store.Turn, Fleet: 8}, store.Recovering, 0)
	f.Advance(store.Recovery)
	f.want(store.Booking{Ask: store.Turn, Process: "late", Fleet: 8}, store.Booked, 0)
	f.wantProcesses(store.Booking{Process: "new"}, 8)
	f.Advance(store.Presence)
	f.wantProcesses(store.Booking{}, 1)
}
