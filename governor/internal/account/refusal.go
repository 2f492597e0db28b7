package account

import (
	"cmp"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/internal/classify"
	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/headers"
)

const (
	// The time that a refusal takes to come back: until one has, and at the extremes.
	assumedLag  = 150 * time.Millisecond
	shortestLag = 10 * time.Millisecond
	longestLag  = 10 * time.Second

	// dailyRecheck is when to try again after a daily limit that names no end.
	dailyRecheck = 4 * time.Minute

	// A server that asks for the same wait in this many episodes, with calls getting
	// through in between, would ask for it whatever the truth.
	steadyEpisodes = 2
)

// refusals is what a scope's refusals have in common.
type refusals struct {
	lag    time.Duration
	timed  bool    // lag has been measured
	count  float64 // of refusals
	before episode // the one before the latest
	latest episode
	ever   bool // a call has been served
}

// episode is the refusals of calls that were on their way together.
type episode struct {
	lastCall float64 // sent before its first refusal arrived
	taken    float64 // calls up to that one that were not refused
	dry      int     // episodes in a row, up to it, with no call getting through in between
	hint     time.Duration
	steady   int // episodes in a row that asked for that wait, with calls getting through
}

func (r *refusals) served(f *Flight, now time.Time) {
	if r.ever = true; !r.timed { // no refusal takes longer than an answer
		r.lag = max(min(r.lag, 2*now.Sub(f.SentAt)), shortestLag)
	}
}

// note takes in a refusal, and reports whether it begins an episode.
func (r *refusals) note(now time.Time, f *Flight, sent float64, hint time.Duration) (first bool) {
	took := min(max(now.Sub(f.SentAt), shortestLag), longestLag)
	if r.lag -= r.lag / 8; took > r.lag || !r.timed {
		r.lag, r.timed = took, true
	}
	e := &r.latest
	if first = f.sentBefore.Calls > e.lastCall; first {
		r.before, *e = *e, episode{lastCall: sent, hint: hint}
	}
	// Only the last refusal of an episode shows how many calls got through.
	r.count++
	e.taken, e.dry, e.steady = e.lastCall-r.count, r.before.dry+1, r.before.steady
	if e.taken > r.before.taken {
		e.dry, e.steady = 1, e.steady+1
	}
	if hint != e.hint || hint != r.before.hint {
		e.steady = 1
	}
	return first
}

// Searching reports whether the server has served calls before, and the present
// refusals come from our own search for its limit.
func (a *Account) Searching() bool { return a.refusals.ever }

// Dry reports whether the server has lately refused everything.
func (a *Account) Dry() bool { return a.refusals.latest.dry > 1 }

// refuse works out what a refusal for the rate means.
func (a *Account) refuse(now time.Time, f *Flight, v *classify.Verdict, news *News, covered func(bucket.Refusal) bool) {
	culprit := a.culprit(now, f, v)
	r := bucket.Refusal{
		Explained: culprit != nil, Daily: v.Kind == classify.KindDailyLimit && !v.Temporary,
		Hint: min(v.RetryAfter, bucket.LongestPause), Unit: v.Unit, Size: v.Limit, Window: v.Window,
	}
	if v.WaitIsWindow && r.Window == 0 {
		r.Window = r.Hint
	}
	if v.OneOfSeveral {
		r.Size, r.Window = 0, 0
	}
	if news.Refused, news.Cause = true, bucket.ReasonHidden; culprit != nil {
		const manyOthers = 2 // times our own spending; a wrong model may pass for fewer
		news.Cause, r.ByOthers = culprit.Limit.Name, culprit.Limit.State(now).Company > manyOthers
	}
	if culprit != nil && culprit.Limit.Reported != nil && !cost.Countable(culprit.Limit.Unit) {
		news.Refusal = bucket.Refusal{Explained: true} // only calls like this one need to wait
		return
	}

	if culprit != nil && culprit.fillsIn(r.Hint) {
		v.WaitIsWindow = true // a bucket has room for a call long before it is full
	}
	r.First = a.refusals.note(now, f, a.sent.Calls, r.Hint)
	r.Dry = a.refusals.latest.dry
	r.Binding = r.Hint > 0 && !v.WaitIsWindow && (a.refusals.latest.steady < steadyEpisodes || r.Hint > classify.ShortWait)
	if r.Daily {
		if news.Cause, r.Explained, r.Binding = bucket.ReasonDailyLimit, true, true; r.Hint <= classify.ShortWait {
			r.Hint = dailyRecheck
		}
	}
	if covered != nil && covered(r) {
		r.Explained = true
	}
	if r.First && culprit != nil && culprit.Limit.Unit == headers.OutputTokens {
		a.checkForReservation(now, f, culprit, v.RetryAfter)
	}
	news.Refusal, news.Tightened = r, news.Tightened || r.First || r.Hint > a.refusals.latest.hint+time.Second
}

// culprit returns f's entry on the limit in the headers that explains its refusal, or
// nil if none does.
func (a *Account) culprit(now time.Time, f *Flight, v *classify.Verdict) *Entry {
	const nearlyOut = 0.1 // of a limit that the refusal does not show
	for i := range f.Entries {
		t := &f.Entries[i]
		l := t.Limit
		if !l.shown || l.dropped || v.Unit != "" && family(v.Unit) != family(l.Unit) {
			continue
		}
		state, needed := l.State(now), t.Ticket.Amount()
		if l.Reported == nil {
			needed = 1
		}
		var out bool
		switch r := t.Reading; {
		case r == nil || !r.Remaining.Known:
			out = needed > 0 && state.Level < needed+nearlyOut*state.Size || v.Limit > 0 && v.Limit == state.Size
		case cost.Countable(l.Unit) && l.Unit != headers.Requests:
			// The server may charge more than we think, max_tokens included.
			out = r.Remaining.Value-r.Rounding < min(2*needed+f.Load.MaxOutput, needed+state.Size/2)+1
		default:
			out = r.Remaining.Value < max(needed, 1) && (needed > 0 || v.Unit == l.Unit)
		}
		if out {
			return t
		}
	}
	return nil
}

// onlyInRefusals reports whether a new limit in a refusal is one that successes do not show,
// as some servers' streams do not. There is no count to follow, so it is left to the search.
func (a *Account) onlyInRefusals(r *headers.Limit) bool {
	return cost.Countable(r.Unit) && (a.lapsed || a.refusals.ever && !r.Limit.Known)
}

// nameIfSpent tells the search of such a limit, if it had no room for f.
func nameIfSpent(v *classify.Verdict, r *headers.Limit, f *Flight) {
	if v.Limit == 0 && r.Remaining.Known && r.Remaining.Value < max(1, f.Expected.In(r.Unit, 1)) {
		v.Unit, v.Limit, v.Window = r.Unit, r.Limit.Value, cmp.Or(v.Window, r.Window)
	}
}

// fillsIn reports whether the limit is a bucket, and the wait only its reset.
func (t *Entry) fillsIn(wait time.Duration) bool {
	return t.Reading != nil && !t.Reading.ResetAt.IsZero() && t.Reading.Reset.Value == wait && t.Limit.Reported != nil && t.Limit.Reported.IsBucket()
}

// family is the unit that a refusal and a header may each mean by theirs.
func family(unit headers.Unit) headers.Unit {
	if unit == headers.Requests || unit == headers.Concurrency {
		return unit
	}
	return headers.Tokens
}

// oversized recognises a call above a whole limit, which some servers refuse in
// the same words as any other.
func (a *Account) oversized(f *Flight) bool {
	const full = 0.99
	for i := range f.Entries {
		t := &f.Entries[i]
		if t.Limit.Reported == nil {
			continue
		}
		if a.Price(&a.price, t.Limit, f.Load); !t.Limit.exceededBy(&a.price, 0) {
			continue
		}
		size, _ := t.Limit.Reported.Size()
		if r := t.Reading; r == nil || !r.Remaining.Known || r.Remaining.Value >= full*size-r.Rounding {
			return true
		}
	}
	return false
}

// checkForReservation learns from a refusal by a limit on output. Only a server that
// reserves max_tokens refuses with room for some, or asks us to wait for that much.
func (a *Account) checkForReservation(now time.Time, f *Flight, t *Entry, hint time.Duration) {
	rate, _ := t.Limit.Reported.Rate()
	awaited, most := (hint-time.Second).Seconds()*rate, f.Load.MaxOutput
	if r := t.Reading; r != nil { // a debt, which the reset shows, is waited for too
		awaited -= max(0, r.Reset.Value.Seconds()*rate-r.Limit.Value)
	}
	if r := t.Reading; r != nil && r.Remaining.Value > r.Rounding || awaited > most/3 && awaited < most {
		t.Limit.reprice(now, cost.Rule{Output: cost.CapAdded})
	}
}
