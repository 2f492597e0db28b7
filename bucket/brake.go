package bucket

import "time"

const (
	// A storm is stormEpisodes in a row, over which more than stormShare of calls are refused.
	stormEpisodes = 5
	stormShare    = 0.15
	// It takes more where no header explains them, since the search needs some.
	hiddenStormEpisodes = 16
	hiddenStormShare    = 0.25

	// Each episode cuts the pace by brakeCut. It takes brakeCalls calls, and at least a minute,
	// to win that back. Until a call is refused with the brake on, it grows brakeSearch times quicker.
	brakeCut    = 0.1
	brakeCalls  = 25.0
	brakeSearch = 8.0

	// brakeLife is how many seconds after the last episode the brake comes off, and all are forgotten.
	brakeLife = 4 * minute
)

// Brake is for when refusal follows refusal, because the model of a limit is wrong. It spaces
// calls evenly, which is within every kind of limit, at a pace that it finds by trial. The zero
// Brake is off.
type Brake struct {
	clock
	sent              float64
	explained, hidden run

	pacer pacer
	pace  float64 // calls a second; 0 while it is off
	until float64
	found bool // the pace is near the limit, so it grows slowly
}

// run is the latest episodes of one sort, each as it began.
type run struct {
	refused  float64
	episodes []tally
}

// tally is the calls so far.
type tally struct{ at, sent, refused float64 }

// storm adds an episode. If that makes so many, with more than the given share of calls
// refused, it returns the calls a second that got through meanwhile. Otherwise it returns 0.
func (r *run) storm(at, sent float64, episodes int, share float64) (pace float64) {
	if n := len(r.episodes); n > 0 && at >= r.episodes[n-1].at+brakeLife {
		r.episodes = nil
	}
	r.episodes = append(r.episodes[max(0, len(r.episodes)+1-episodes):], tally{at, sent, r.refused})
	if len(r.episodes) < episodes {
		return 0
	}
	first := r.episodes[1] // the one before may be a whole opening's
	if sent, refused := sent-first.sent, r.refused-first.refused; refused > share*sent && at > first.at {
		return max(sent-refused, 1) / (at - first.at)
	}
	return 0
}

// Wait implements [Limiter].
func (b *Brake) Wait(now time.Time, _ *Cost) Delay {
	if b.pace == 0 {
		return Delay{}
	}
	at := b.at(now)
	return Delay{For: duration(min(b.pacer.wait(at, b.pace), b.until-at)), Reason: ReasonBrake}
}

// Apply implements [Limiter].
func (b *Brake) Apply(e *Event) {
	switch r := &e.Refusal; {
	case e.Kind == Sent:
		if b.sent++; b.sent == 1 {
			b.epoch = e.At
		} else if b.pace > 0 {
			b.send(b.at(e.At))
		}
	case e.Kind != Refused || r.Dry == 0 || r.ByOthers:
	case r.Stray && !r.Explained:
		b.pace = 0
	case r.Explained:
		if r.First && r.Dry == 1 { // an outage is one episode
			b.noteExplained(b.at(e.At))
		}
		b.explained.refused++
	default:
		if r.First && r.Dry == 1 {
			b.noteHidden(b.at(e.At))
		}
		b.hidden.refused++
	}
}

func (b *Brake) send(at float64) {
	if at >= b.until {
		b.pace = 0
		return
	}
	held := b.pacer.owedAt(at, b.pace, never) > -halfCall
	b.pacer.spend(at, 1, b.pace, b.pace*lateTimer)
	if growth := brakeCut / max(brakeCalls, minute*b.pace); held && b.found {
		b.pace *= 1 + growth
	} else if held {
		b.pace *= 1 + brakeSearch*growth
	}
}

func (b *Brake) noteExplained(at float64) {
	switch pace := b.explained.storm(at, b.sent, stormEpisodes, stormShare); {
	case b.pace > 0 && at < b.until:
		b.pace, b.found, b.until = b.pace*(1-brakeCut), true, at+brakeLife
	case pace > 0: // episodes may bunch at the end of a window, where few calls get through
		b.engage(at, max(pace, (b.sent-b.explained.refused)/max(at, minute)), false)
	}
}

// noteHidden never cuts the pace for one episode, since such refusals may come at random.
func (b *Brake) noteHidden(at float64) {
	if pace := b.hidden.storm(at, b.sent, hiddenStormEpisodes, hiddenStormShare); pace > 0 {
		b.hidden.episodes = nil
		b.engage(at, pace*(1-brakeCut), true)
	}
}

func (b *Brake) engage(at, pace float64, found bool) {
	b.pace, b.found, b.until, b.pacer = pace, found, at+brakeLife, pacer{at: at}
}

// State implements [Limiter].
func (b *Brake) State(time.Time) State { return State{} }
