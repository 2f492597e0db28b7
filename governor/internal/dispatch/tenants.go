package dispatch

import (
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/internal/account"
	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/governor/internal/fleet"
	"github.com/pacer/pacer/governor/internal/queue"
	"github.com/pacer/pacer/headers"
)

// reasonTenants is what a queue waits for when all of its tenants are at their ceilings.
const reasonTenants = "tenant limit"

type tenant = queue.Tenant[Call]

// Tenants returns the busiest tenants.
func (d *Dispatcher) Tenants() []queue.Standing {
	d.lock()
	defer d.unlock()
	return d.tenants.Busiest()
}

// tenantLocked returns c's tenant, which is kept until c ends.
func (d *Dispatcher) tenantLocked(c *Call) *tenant {
	if c.tenant == nil {
		c.tenant = d.tenants.Enter(c.Tenant)
	}
	return c.tenant
}

func (c *Call) entry() queue.Entry[Call] {
	e := queue.Entry[Call]{Place: &c.place, Tenant: c.tenant, Lane: c.Lane}
	if c.Committed {
		e.Committed = &c.Load
	}
	return e
}

// setAsideLocked parks or refuses the head of the queue if its tenant is at its ceiling,
// so that it holds up no other.
func (s *scope) setAsideLocked(now time.Time, c *Call) bool {
	delay := c.tenant.Wait(now, nil)
	if delay.For == 0 {
		return false
	}
	if refusal := c.tooLong(now, delay.AtLeast, delay.Reason); refusal != nil {
		s.refuseLocked(now, c, refusal)
	} else {
		c.cappedBy = delay.Reason
		s.queue.Park(c.entry())
		s.d.armTenantLocked(c.tenant, delay.For)
	}
	return true
}

// armTenantLocked gives a tenant's parked calls their turns once its ceiling has room.
func (d *Dispatcher) armTenantLocked(t *tenant, wait time.Duration) {
	d.after(&t.Timer, wait, func(now time.Time) {
		for t.Parked() {
			if wait := t.Wait(now, nil).For; wait > 0 {
				t.Timer.Reset(wait)
				return
			}
			t.Release().scope.pumpLocked(now, nil)
		}
	})
}

// takeTurnLocked charges c's tenant on every limit that it shares with others, at the
// prices of the scope that c is sent in.
func (s *scope) takeTurnLocked(c *Call, in *scope) {
	if !s.d.tenants.InUse() {
		return
	}
	ledgers := [len(c.gates) + 2]*queue.Ledger{s.queue.Ledger()}
	for i, at := range s.d.gatesOf(c) {
		if at != nil {
			ledgers[i+1] = at.line.Ledger()
		}
	}
	c.tenant.Take(&c.fare, c.Lane, in.account.Costs.Expect(&c.Load), ledgers[:]...)
}

// blameLocked tells the queue which limit holds its head back, and reports whether
// that has made another call the head.
func (s *scope) blameLocked(now time.Time, head *Call, reason string) bool {
	if !s.d.tenants.InUse() {
		return false
	}
	if s.gate != nil {
		s.queue.HeldBy(now, s.gate.line.Ledger())
	} else {
		s.queue.HeldBy(now, s.queue.Own(s.unitLocked(now, head, reason)))
	}
	return s.queue.Head() != head
}

// blameMemberLocked is blameLocked for a pool's queue that waits for a member.
func (s *scope) blameMemberLocked(now time.Time, head *Call, to verdict) bool {
	if !s.d.tenants.InUse() {
		return false
	}
	at := &s.seats.all[to.member]
	s.queue.HeldBy(now, s.queue.Own(at.scope.unitLocked(now, head, to.delay.Reason, at.gates[:]...)))
	return s.queue.Head() != head
}

// blameGateLocked tells a gate's line which of its limits keeps it shut.
func (d *Dispatcher) blameGateLocked(now time.Time, at *gate, delay bucket.Delay) {
	if d.tenants.InUse() && delay.For > 0 {
		at.line.HeldBy(now, at.line.Own(unitOf(now, delay.Reason, at.ceiling.Limits())))
	}
}

// unitLocked returns what is scarce while c waits for this reason, or "" if it is no limit.
func (s *scope) unitLocked(now time.Time, c *Call, reason string, more ...*gate) headers.Unit {
	limits := append(make([]*account.Limit, 0, 16), s.account.Limits()...)
	for _, gates := range [...][]*gate{c.gates[:], more} {
		for _, at := range gates {
			limits = append(limits, at.limits().Limits()...)
		}
	}
	if reason == fleet.Reason {
		return tightest(now, s.account.Costs.Expect(&c.Load), limits)
	}
	return unitOf(now, reason, limits)
}

func unitOf(now time.Time, reason string, limits []*account.Limit) headers.Unit {
	if reason == bucket.ReasonRamp || reason == bucket.ReasonBrake || reason == bucket.ReasonSlots || reason == reasonSlots {
		return headers.Requests
	}
	for _, l := range limits {
		if l.Name == reason && reason != "" {
			return l.Unit
		}
		if reason == bucket.ReasonHidden && l.Reported == nil {
			if state := l.State(now); state.Name == reason {
				return state.Unit
			}
		}
	}
	return ""
}

// tightest returns the unit of the limit that takes longest to pay for a call. A store
// does not say which one it waits for.
func tightest(now time.Time, expected cost.Tokens, limits []*account.Limit) (unit headers.Unit) {
	const shortWindow = 2 * time.Minute // a longer limit seldom sets the pace
	var longest float64
	for _, l := range limits {
		state := l.State(now)
		if state.Kind == "" || state.Size <= 0 || state.Window > shortWindow {
			continue
		}
		if takes := expected.In(state.Unit, 1) / state.Size * state.Window.Seconds(); takes > longest {
			unit, longest = state.Unit, takes
		}
	}
	return unit
}
