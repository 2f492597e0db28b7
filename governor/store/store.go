// Package store is how governors in several processes share their limits.
//
// A [Store] holds plain token buckets and pauses, and learns nothing: each
// governor works out sizes, rates and costs for itself, as it does alone, and
// passes them in. Package redisstore has the Store for production, and package
// storetest the suite that every Store must pass.
package store

import (
	"context"
	"math"
	"time"
)

// Store books calls against shared buckets. It is safe for concurrent use.
type Store interface {
	// Book applies a Booking atomically, on the store's own clock, and at most
	// once. It returns by the context's deadline.
	Book(ctx context.Context, b Booking) (Grant, error)
}

// The times that every Store keeps to.
const (
	// Presence is how long after its last turn a process counts as one of the fleet.
	Presence = time.Minute
	// Lifetime is how long a scope or an account is kept after its last turn or pause.
	Lifetime = 3 * time.Minute
	// Recovery is how long a Store books nothing once it has heard of an outage.
	// Every process tries the Store again within that time, so all of them leave
	// their own shares together.
	Recovery = 3 * time.Second
	// Belief is how long it takes to believe headers that show more than predicted.
	// The server may only have yet to count the calls in flight.
	Belief = 10 * time.Second
)

// Booking passes on a process's news about one scope, and may ask for one call's
// turn. None of its strings holds a credential or users' text.
type Booking struct {
	Account string // what several scopes may share buckets in
	Scope   string
	Process string // identifies the caller, to count the fleet

	Ask      Ask
	Patience time.Duration // a turn further off is not booked; zero means any

	// Cold is set by a process that knows nothing of the scope's limits. Until
	// another has booked without it, the next cold call must wait this long. After
	// that, a cold call pays each bucket that it does not name for its Input, and
	// what other calls have paid besides.
	Cold  time.Duration
	Input float64 // the call's tokens, roughly

	Buckets []Bucket      `json:",omitempty"`
	Pause   time.Duration // stops the scope for at least this long
	Unused  int           // turns that were refused by the server, or not taken
	Pace    Pace          `json:",omitzero"` // replaces the scope's, if its version is the next

	// Fleet is the count of processes that the caller last heard, if it should
	// still be among them. A Store that does not know the caller has lost its data.
	Fleet int
	// Away is the time since the caller failed to reach the Store, if its last try failed.
	Away time.Duration
}

// Pace spaces all of a scope's turns, against a limit that no header shows. A new
// Pace voids the turns booked before it.
type Pace struct {
	Version  int
	Rest     time.Duration // before it starts to grow
	Rate     float64       // turns a second until then
	Doubling time.Duration // in which that doubles: slowly at first, then ever faster
}

// At returns the turns a second at an age, or zero once the Pace holds no more.
func (p Pace) At(age time.Duration) float64 {
	if age -= p.Rest; age >= 4*p.Doubling || p.Rate == 0 {
		return 0
	}
	growth := max(0, age.Seconds()) / p.Doubling.Seconds()
	return p.Rate * math.Exp2(growth*growth)
}

// Ask is what a Booking wants booked.
type Ask string

// The zero Ask books nothing.
const (
	// Turn is the earliest instant, after all turns booked before it, at which
	// every bucket has room for the call.
	Turn Ask = "turn"
	// AccountTurn follows [BookedInScope], and books the account-wide buckets.
	AccountTurn Ask = "account turn"
)

// Bucket defines or updates a shared bucket.
type Bucket struct {
	Name        string
	AccountWide bool    // shared between the account's scopes
	Size, Rate  float64 // Rate is per second; both are positive
	AtLeast     bool    // they are only the most that the caller has seen, and lower nothing

	// A call waits until the bucket holds Need, at most Size, and then takes Cost,
	// into debt if need be. A Need of zero spaces calls evenly.
	Need, Cost float64
	PerInput   float64 // what a cold call pays for each token of Input
	Extra      float64 // charged besides; negative for a refund

	Level float64 // to start from, if the bucket is new
	Lower bool    // Level has just been read from the server, and caps an old bucket too

	// A header showed Remaining after the call that got Seen. The level is moved
	// by what that prediction missed, unless a later call's header came first.
	Seen      Prediction `json:",omitzero"`
	Remaining float64
}

// Prediction is a bucket's state just after one call was charged.
type Prediction struct {
	Serial    float64 // the turn, in microseconds and unique; zero for no prediction
	Level     float64
	Corrected float64 // total of all extras and corrections until then
}

// Outcome is what became of a Booking's Ask.
type Outcome string

// The zero Outcome answers the zero Ask.
const (
	// Booked means that the call may leave after Wait.
	Booked Outcome = "booked"
	// BookedInScope means that only the scope's own buckets are booked: ask for an
	// [AccountTurn] after Wait. Booking the rest now would hold up other scopes.
	BookedInScope Outcome = "booked in scope"
	// TooLate means that the turn would come after Wait, which is past Patience.
	TooLate Outcome = "too late"
	// Paused means that the scope is paused.
	Paused Outcome = "paused"
	// StillCold means that another cold call has gone ahead.
	StillCold Outcome = "still cold"
	// Recovering answers every Booking during a [Recovery].
	Recovering Outcome = "recovering"
)

// Grant answers a Booking.
type Grant struct {
	Outcome     Outcome
	Wait        time.Duration
	Predictions []Prediction // for each of Booking.Buckets, as this Booking left it
	// Prices is what a cold call paid each bucket that it did not name.
	Prices map[string]float64

	Pause   time.Duration // left of the scope's pause
	Pace    Pace
	PaceAge time.Duration // or the scope's age, until it has a Pace
	Calls   int           // turns booked in that time, less the unused

	Processes int   // that have lately booked in the account
	Epoch     int64 // changes with each Recovery, which voids the turns booked before it
}
