package governorprom

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pacer/pacer/governor"
)

// gauges is the state at one scrape. It is made anew each time, so that scopes
// which the Governor has dropped disappear.
type gauges struct {
	queued, inFlight, paused, breakerOpen, size, level *prometheus.GaugeVec
}

func newGauges() gauges {
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, scopeLabelsAnd(labels...))
	}
	return gauges{
		queued:      gauge("pacer_queued_calls", "Calls that wait to be sent."),
		inFlight:    gauge("pacer_in_flight_calls", "Calls that are sent and have not ended."),
		paused:      gauge("pacer_paused", "1 while the server has asked for a pause."),
		breakerOpen: gauge("pacer_breaker_open", "1 while the circuit breaker is open or probing."),
		size:        gauge("pacer_limit_size", "What a limit allows in its window.", "limit", "source"),
		level:       gauge("pacer_limit_level", "What is left of a limit now; negative in debt.", "limit", "source"),
	}
}

// add adds rather than sets, because several scopes can share their labels.
func (g gauges) add(labels *labeler, state governor.ScopeSnapshot) {
	s := labels.scope(state.Scope)
	values := []string{s.Host, s.Account, s.Model, s.Endpoint}
	g.queued.WithLabelValues(values...).Add(float64(state.Queued))
	g.inFlight.WithLabelValues(values...).Add(float64(state.InFlight))
	g.paused.WithLabelValues(values...).Add(oneIf(state.PausedUntil.After(time.Now())))
	g.breakerOpen.WithLabelValues(values...).Add(oneIf(state.Breaker != "closed"))
	for _, limit := range state.Limits {
		values := append(values, labels.limit(limit.Name), limit.Source)
		g.size.WithLabelValues(values...).Add(limit.Limit)
		g.level.WithLabelValues(values...).Add(limit.Level)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
