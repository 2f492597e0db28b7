package batch

import "github.com/pacer/pacer/governor"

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
		if !s.lanes[l] && l.left() > 0 {
			return false
		}
	}
	return true
}

// coversAll reports whether all the rows tried, and more than one, failed alike.
func (s *streak) coversAll() bool { return s.unproven() && !s.varied && s.length > 1 }
