package storetest

import (
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/governor/store"
)

const minute = time.Minute

var cases = map[string]func(*fixture){
	"turns are atomic and evenly spaced":          evenTurns,
	"a bucket keeps its floor":                    keepsFloor,
	"a call larger than the bucket overdraws it":  overdraws,
	"a turn waits for every bucket":               everyBucket,
	"a turn that is too late charges nothing":     tooLate,
	"extras and resizing move the level":          extras,
	"a header corrects its prediction once":       corrections,
	"scopes share only account-wide buckets":      scopes,
	"a slow scope holds up no other":              slowScope,
	"a pause stops its scope":                     pauses,
	"cold calls go one at a time":                 coldCalls,
	"a killed process's turns lapse":              killedProcess,
	"processes and buckets are forgotten in time": forgetting,
	"an outage starts one recovery":               outage,
	"lost data starts a recovery":                 lostData,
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
	b.Extra, b.Size = 0, 50
	f.wantLevel(b, 49)
	b.Size, b.Lower = 200, true
	f.wantLevel(b, 48)
	b.Level = 30
	f.wantLevel(b, 29)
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
	f.wantLevel(seen(third, 58), 52) // a quarter of the good news, the earlier correction aside
	f.wantLevel(seen(store.Prediction{Serial: third.Serial + 1}, 0), 52)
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
	f.book(store.Booking{Pause: 2 * time.Second, Refused: true})
	f.book(store.Booking{Pause: time.Millisecond, Refused: true})
	if g := f.want(turn(deep(50)), store.Paused, 0); !f.near(g.Pause, 2*time.Second) || g.Refusals != 2 {
		f.Fatalf("got %+v, want a pause of 2s and 2 refusals", g)
	}
	f.want(store.Booking{Scope: "other", Ask: store.Turn}, store.Booked, 0)
	f.Advance(2 * time.Second)
	f.wantLevel(deep(50), 50)
}

func coldCalls(f *fixture) {
	cold := store.Booking{Ask: store.Turn, Cold: 2 * time.Second}
	f.want(cold, store.Booked, 0)
	f.want(cold, store.StillCold, 0)
	f.Advance(2 * time.Second)
	f.want(cold, store.Booked, 0)
	f.want(cold, store.StillCold, 0)

	f.wantLevel(deep(40), 60)
	f.want(cold, store.Booked, 0)
	f.want(cold, store.Booked, 30*minute)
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
