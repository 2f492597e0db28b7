package governor

import "context"

// Priority orders the calls that wait. A lower priority still gets one
// admission in ten, so that it never starves.
type Priority int

// The priorities. Other values count as the nearest of these.
const (
	Low    Priority = -1
	Normal Priority = 0
	High   Priority = 1
)

type (
	priorityKey struct{}
	costKey     struct{}
)

// WithPriority sets the priority of calls made with the returned context.
func WithPriority(ctx context.Context, p Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, min(max(p, Low), High))
}

// WithCost states the cost of requests made with the returned context, in place
// of the Governor's estimate. A stated cost above a whole limit fails at once
// with [ErrTooLarge].
func WithCost(ctx context.Context, c Cost) context.Context {
	return context.WithValue(ctx, costKey{}, c)
}

func priorityOf(ctx context.Context) Priority {
	p, _ := ctx.Value(priorityKey{}).(Priority)
	return p
}

func statedCost(ctx context.Context) (Cost, bool) {
	c, ok := ctx.Value(costKey{}).(Cost)
	return c, ok
}
