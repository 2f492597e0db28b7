package bucket

import "time"

const (
	// A storm is stormEpisodes in a row, over which more than stormShare of calls are refused.
	stormEpisodes = 5
	stormShare    = 0.15

	// Each episode cuts the pace by brakeCut. It takes brakeCalls calls, and at least a minute,
	// to win that back. Until a call is refused with the brake on, it grows brakeSearch times quicker.
	brakeCut    = 0.1
	brakeCalls  = 25.0
	brakeSearch = 8.0

	// brakeLife is how many seconds after the last episode the brake comes off, and all are forgotten.
	brakeLife = 4 * minute
)

// Brake is for when headers explain refusal after refusal, but the model of their limit is
// wrong. It spaces calls evenly, which is within every kind of limit, at a pace that it finds
// by trial. The zero Brake is off.
type Brake struct {
	clock
	sent, refused float64
	episodes      []tally // the latest, each as it began

	pacer pacer
	pace  float64 // calls a second; 0 while it is off
	found bool    // a call has been refused at that pace
}

// tally is the calls so far.
type tally struct{ at, sent, refused float64 }

// left returns for how many more seconds the latest episode counts.
func (b *Brake) left(at float64) float64 { return b.episodes[len(b.episodes)-1].at + brakeLife - at }

// Wait implements [Limiter].
func (b *Brake) Wait(now time.Time, _ *Cost) Delay {
	if b.pace == 0 {
		return Delay{}
	}
	at := b.at(now)
	return Delay{For: duration(min(b.pacer.wait(at, b.pace), b.left(at))), Reason: ReasonBrake}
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
	case e.Kind == Refused && r.Explained && r.Dry > 0 && !r.ByOthers:
		if r.First && r.Dry == 1 { // an outage is one episode
			b.note(b.at(e.At))
		}
		b.refused++
	}
}

func (b *Brake) send(at float64) {
	if b.left(at) <= 0 {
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

func (b *Brake) note(at float64) {
	if len(b.episodes) > 0 && b.left(at) <= 0 {
		b.episodes, b.pace = b.episodes[:0], 0
	}
	b.episodes = append(b.episodes[max(0, len(b.episodes)+1-stormEpisodes):], tally{at, b.sent, b.refused})
	if b.pace > 0 {
		b.pace, b.found = b.pace*(1-brakeCut), true
		return
	}
	if len(b.episodes) < stormEpisodes {
		return
	}
	// The first episode may be a whole opening's.
	first := b.episodes[1]
	if sent, refused := b.sent-first.sent, b.refused-first.refused; refused > stormShare*sent && at > first.at {
		// Episodes may bunch at the end of a window, where few calls get through.
		b.pace = max(max(sent-refused, 1)/(at-first.at), (b.sent-b.refused)/max(at, minute))
		b.found, b.pacer = false, pacer{at: at}
	}
}

// State implements [Limiter].
func (b *Brake) State(time.Time) State { return State{} }
