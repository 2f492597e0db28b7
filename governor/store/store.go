// Package store is how governors in several processes share their limits.
//
// A [Store] holds plain token buckets and pauses, and learns nothing: each
// governor works out sizes, rates, costs and corrections for itself, as it does
// alone, and passes them in. Package redisstore has the Store for production.
package store

import (
	"context"
	"time"
)

// Store books calls against shared buckets.
type Store interface {
	// Book applies a Booking atomically, on the store's own clock.
	Book(ctx context.Context, b Booking) (Grant, error)
}

// Booking passes on a process's news about one scope, and may book one call. None
// of its strings holds a credential or users' text.
type Booking struct {
	Account string // what several scopes may share buckets in
	Scope   string
	Process string // identifies the caller, to count the fleet

	// Call books the earliest instant, after all calls booked before it, at which
	// every bucket of the scope holds its Floor and the call's cost.
	Call bool
	// Costs is the call's cost by unit, for buckets that only others have defined.
	Costs map[string]float64
	// Cold is set by a process that knows nothing of the scope's limits. Until
	// another has booked without it, one such call is booked every [ColdGap].
	Cold bool

	Buckets []Bucket
	Pause   time.Duration // stops the scope for at least this long
	Refused bool          // adds one to the scope's count of unexplained refusals
}

// Bucket defines or updates a shared bucket.
type Bucket struct {
	Name       string
	Unit       string
	Size, Rate float64 // Rate is per second; both are positive
	Floor      float64 // left untouched
	Level      float64 // to start from, if the bucket is new
	Cost       float64 // of the call
	Extra      float64 // charged besides; negative for a refund

	// Paced admits a call whenever nothing is owed, whatever its cost.
	Paced bool
	// AccountWide shares the bucket between the account's scopes. It applies only
	// to bookings that name it.
	AccountWide bool

	// A header showed Remaining after the call that got Seen. The level is moved
	// by what that prediction missed, unless a later call's header came first.
	Seen      Prediction
	Remaining float64
}

// Prediction is a bucket's state just after one call was charged.
type Prediction struct {
	Serial    float64 // grows with each call; zero for no prediction
	Level     float64
	Corrected float64 // total of all corrections until then
}

// Grant answers a Booking.
type Grant struct {
	// Booked is false if no call was booked: none was asked for, or the scope is
	// paused or cold. Wait is then when to ask again.
	Booked bool
	Wait   time.Duration

	Predictions []Prediction  // for each of Booking.Buckets, if Booked
	Pause       time.Duration // left of the scope's pause
	Refusals    int
	Processes   int // that have lately booked in the account
}

// The times that every Store keeps to.
const (
	ColdGap = time.Second
	// Presence is how long after its last call a process counts as one of the fleet.
	Presence = 30 * time.Second
	// Lifetime is how long a bucket or a scope is kept after its last use.
	Lifetime = 3 * time.Minute
)
