package batch

import (
	"net/http"
	"time"

	"github.com/pacer/pacer/governor"
)

// history is the evidence on whether a row's server errors are its own doing. An
// outage must not fail rows, but a row that breaks the server must not park the
// job for ever.
type history struct {
	failures   int       // attempts that reached the server and failed there
	since      time.Time // the first of them
	latest     *fault
	attempts   uint64 // how many attempts, for any row, had been sent at the latest failure
	singledOut bool   // between two of its failures, another row was sent and answered
	overtaken  bool   // that happened in the current turn
}

func (h *history) note(f *fault, latestAnswer, attempts uint64, now time.Time) {
	if f.unreached || f.Kind == governor.KindRateLimited || f.Kind == governor.KindDailyLimit {
		h.latest = nil // says nothing about the row
		return
	}
	if h.failures++; h.failures == 1 {
		h.since = now
	} else if latestAnswer > h.attempts {
		h.singledOut, h.overtaken = true, true
	}
	h.latest, h.attempts = f, attempts
}

const (
	// fewRows is how many rows that keep failing at the end of a job are likelier
	// to be bad rows than an outage.
	fewRows = 8
	// enoughFailures makes it negligible that a server which fails at random fails
	// a row: under one in a million where 30% of calls fail.
	enoughFailures = 12
)

// toBlame reports whether to fail a row that the governor has given up on. shutOut
// says that the governor's breaker stopped it, so that further tries would be slow.
func (t *task) toBlame(failedBefore, shutOut bool, now time.Time) bool {
	if t.latest == nil {
		return false
	}
	if failedBefore {
		return true
	}
	l := t.lane
	nothingElse := len(l.rows) == 0
	if t.singledOut {
		return t.failures >= enoughFailures || shutOut && nothingElse
	}
	if !nothingElse || t.failures < 3 {
		return false
	}
	// No other row is left to show whether the server works. A 500 is what a bad
	// row causes; the other errors usually mean an outage.
	few, plain := l.out+l.waiting() <= fewRows, t.latest.Status == http.StatusInternalServerError
	switch lasted := now.Sub(t.since); {
	case few && plain:
		return true
	case few:
		return lasted >= 10*time.Minute
	default:
		return plain && lasted >= time.Hour
	}
}

const (
	suspiciousStreak = 8
	// conclusiveStreak leaves room for at least 16 rows that were drawn at random.
	conclusiveStreak = suspiciousStreak + trialWindow + 16
)

// streak follows the latest run of rows that failed alike. A nil streak counts nothing.
type streak struct {
	length int
	last   *fault
	lanes  map[*lane]bool // that the failures came from
	proven bool           // some row was answered
	varied bool           // rows failed in more than one way
}

func (s *streak) reset() {
	if s != nil {
		*s = streak{proven: true}
	}
}

func (s *streak) add(l *lane, f *fault) {
	if s == nil {
		return
	}
	if s.last == nil || s.last.Status != f.Status || s.last.code() != f.code() {
		s.length, s.lanes, s.varied = 0, map[*lane]bool{}, s.varied || s.last != nil
	}
	s.length++
	s.last, s.lanes[l] = f, true
}

func (s *streak) unproven() bool { return s != nil && !s.proven }

// suspicious needs a run without answers, except that a key can lose its rights at any time.
func (s *streak) suspicious() bool {
	return s != nil && s.length >= suspiciousStreak && (!s.proven || s.last.Kind == governor.KindAuth)
}

// conclusive reports whether the rows that are left would fail as well.
func (s *streak) conclusive(lanes []*lane) bool {
	if !s.suspicious() || s.length < conclusiveStreak {
		return false
	}
	for _, l := range lanes {
		if !s.lanes[l] && l.out+l.waiting() > 0 {
			return false
		}
	}
	return true
}

// coversAll reports whether all the rows tried, and more than one, failed alike.
func (s *streak) coversAll() bool { return s.unproven() && !s.varied && s.length > 1 }
