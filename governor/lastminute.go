package governor

import "time"

const (
	minuteGrain  = 50 * time.Millisecond              // amounts this close together share an entry
	minuteLength = time.Minute + 200*time.Millisecond // from an entry's first amount; the excess covers the grain and jitter
)

// lastMinute is a log of what the last minute has spent, oldest first.
type lastMinute struct {
	entries []spending
	sum     float64
}

type spending struct {
	at     time.Time
	amount float64
}

func (m *lastMinute) add(now time.Time, amount float64) {
	for len(m.entries) > 0 && now.Sub(m.entries[0].at) >= minuteLength {
		m.sum, m.entries = m.sum-m.entries[0].amount, m.entries[1:]
	}
	if n := len(m.entries); n == 0 || now.Sub(m.entries[n-1].at) >= minuteGrain {
		m.entries = append(m.entries, spending{at: now})
	}
	m.entries[len(m.entries)-1].amount += amount
	m.sum += amount
}

// fallsTo returns how long it takes until the minute holds no more than limit.
func (m *lastMinute) fallsTo(now time.Time, limit float64) (wait time.Duration) {
	sum := m.sum
	for _, e := range m.entries {
		if sum <= limit {
			break
		}
		sum, wait = sum-e.amount, e.at.Add(minuteLength).Sub(now)
	}
	return max(wait, 0)
}
