package governor

import (
	"time"

	"github.com/pacer/pacer/bucket"
)

// gate is something that several scopes draw on: declared limits, or the slots
// for calls in flight. Scopes that find it shut take turns when it opens.
type gate struct {
	ceilings []*ceiling // none for the slots
	line     lanes[scope]
	timer    *time.Timer
}

// waitAtLocked returns how long a gate stays shut, and why.
func (g *Governor) waitAtLocked(now time.Time, at *gate) (wait time.Duration, binding string) {
	if at == &g.slots {
		if g.inFlight >= g.cfg.MaxInFlight {
			wait = bucket.Forever
		}
		return wait, bindingSlots
	}
	binding = at.ceilings[0].name
	for _, c := range at.ceilings {
		if w := c.soonest(now, 0); w > wait {
			wait, binding = w, c.name
		}
	}
	return wait, binding
}

// passGatesLocked reports whether c may pass all of its gates. If not, its scope
// waits in line at the first that stops it. The scope has its turn at opened.
func (s *scope) passGatesLocked(now time.Time, c *call, opened *gate) (wait time.Duration, passed bool) {
	for _, at := range s.g.gatesOf(c) {
		if at == nil {
			continue
		}
		wait, binding := s.g.waitAtLocked(now, at)
		if wait == 0 && (at == opened || at.line.len() == 0) {
			continue
		}
		s.binding = binding
		if lane := c.priority.lane(); s.gate != at || s.turnLane != lane {
			s.leaveGateLocked()
			s.gate, s.turnLane = at, lane
			at.line.lists[lane].pushBack(&s.turn, s)
			s.g.armGateLocked(at, wait)
		}
		return wait, false
	}
	return 0, true
}

// gatesOpenLocked reports whether c could pass all of its gates with nobody in line.
func (g *Governor) gatesOpenLocked(now time.Time, c *call) bool {
	for _, at := range g.gatesOf(c) {
		if at == nil {
			continue
		}
		if wait, _ := g.waitAtLocked(now, at); wait > 0 || at.line.len() > 0 {
			return false
		}
	}
	return true
}

func (g *Governor) gatesOf(c *call) [3]*gate { return [...]*gate{c.gates[0], c.gates[1], &g.slots} }

func (s *scope) leaveGateLocked() {
	at := s.gate
	if at == nil {
		return
	}
	at.line.lists[s.turnLane].remove(&s.turn)
	s.gate = nil
	if at.timer != nil && at.line.len() == 0 {
		at.timer.Stop()
	}
}

// openLocked gives the waiting scopes their turns for as long as there is room.
func (g *Governor) openLocked(now time.Time, at *gate) {
	for head := at.line.head(); head != nil; head = at.line.head() {
		if wait, _ := g.waitAtLocked(now, at); wait > 0 {
			g.armGateLocked(at, wait)
			return
		}
		s := head.owner
		s.leaveGateLocked()
		at.line.served(s.turnLane)
		s.pumpLocked(now, at)
	}
}

func (g *Governor) armGateLocked(at *gate, wait time.Duration) {
	switch {
	case at == &g.slots: // opened by the calls that end
	case at.timer != nil:
		at.timer.Reset(wait)
	default:
		at.timer = time.AfterFunc(wait, func() {
			now := g.lock()
			defer g.unlock()
			g.openLocked(now, at)
		})
	}
}
