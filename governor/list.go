package governor

// link is the place of a T in a list. It lives inside the T, so that joining and
// leaving allocate nothing and take constant time.
type link[T any] struct {
	next, prev *link[T]
	owner      *T // nil when in no list
}

type list[T any] struct {
	front, back *link[T]
	len         int
}

func (l *list[T]) pushBack(e *link[T], owner *T) { l.insertBefore(nil, e, owner) }

// insertBefore puts e before next, or last if next is nil.
func (l *list[T]) insertBefore(next, e *link[T], owner *T) {
	e.owner, e.next = owner, next
	if next == nil {
		e.prev, l.back = l.back, e
	} else {
		e.prev, next.prev = next.prev, e
	}
	if e.prev == nil {
		l.front = e
	} else {
		e.prev.next = e
	}
	l.len++
}

func (l *list[T]) remove(e *link[T]) {
	if e.prev == nil {
		l.front = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.back = e.prev
	} else {
		e.next.prev = e.prev
	}
	*e = link[T]{}
	l.len--
}

// maxPassed is how often in a row a waiting lane may be passed over.
const maxPassed = 9

// lanes holds one list for each priority, highest first.
type lanes[T any] struct {
	lists  [3]list[T]
	passed [3]int
}

func (p Priority) lane() int { return int(High - p) }

// head returns the link whose turn it is, or nil.
func (l *lanes[T]) head() (head *link[T]) {
	for i := range l.lists {
		front := l.lists[i].front
		if front != nil && (head == nil || l.passed[i] >= maxPassed) {
			head = front
		}
	}
	return head
}

// served notes that a lane has had its turn.
func (l *lanes[T]) served(lane int) {
	for i := range l.lists {
		if i == lane || l.lists[i].len == 0 {
			l.passed[i] = 0
		} else if i > lane {
			l.passed[i]++
		}
	}
}

func (l *lanes[T]) len() int { return l.lists[0].len + l.lists[1].len + l.lists[2].len }
