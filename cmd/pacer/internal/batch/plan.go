package batch

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/batch/input"
	"github.com/pacer/pacer/cmd/pacer/internal/batch/route"
	"github.com/pacer/pacer/cmd/pacer/internal/batch/store"
)

type rowState uint8

const (
	untried rowState = iota
	failedBefore
	answered
)

// plan matches the rows of the input with their stored results. Making it changes no file.
type plan struct {
	file   *input.File
	routes []*route.Route // by target
	state  []rowState     // by row

	moves store.Moves
	kept  int // results whose rows are not in the input

	// byRequest lists the rows that lacked an answer at the start, with identical
	// requests side by side. It is empty unless the job deduplicates.
	byRequest []int32
}

// newPlan reads the input, and the results if there is a store.
func newPlan(cfg Config, results *store.Store) (*plan, error) {
	file, err := input.Read(cfg.Input, cfg.Endpoint)
	if err != nil {
		return nil, err
	}
	p := &plan{file: file, state: make([]rowState, len(file.Entries))}
	if p.routes, err = cfg.Route.Resolve(file.Targets); err == nil && results != nil {
		err = p.match(results)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	if cfg.Dedupe {
		for i, state := range p.state {
			if state != answered {
				p.byRequest = append(p.byRequest, int32(i))
			}
		}
		slices.SortFunc(p.byRequest, func(a, b int32) int {
			return cmp.Or(p.compareRequest(a, file.Entries[b].Hash), cmp.Compare(a, b))
		})
	}
	return p, nil
}

func (p *plan) compareRequest(row int32, h input.Hash) int {
	return bytes.Compare(p.file.Entries[row].Hash[:], h[:])
}

// twins returns the rows that are to share one answer to a request. The first is sent.
func (p *plan) twins(h input.Hash) []int32 {
	start := sort.Search(len(p.byRequest), func(i int) bool { return p.compareRequest(p.byRequest[i], h) >= 0 })
	rest := p.byRequest[start:]
	return rest[:sort.Search(len(rest), func(i int) bool { return p.compareRequest(rest[i], h) > 0 })]
}

// rowOf returns the row that has a record's id and content.
func (p *plan) rowOf(r store.Stored) (int, bool) {
	i, found := p.file.Find(r.ID)
	return i, found && p.file.Entries[i].Hash == r.Hash
}

// claim makes a record its row's answer, unless the row has one.
func (p *plan) claim(r store.Stored) bool {
	i, ok := p.rowOf(r)
	if !ok || p.state[i] == answered {
		return false
	}
	p.state[i] = answered
	return true
}

// orphan is the answer to a row without an id, which no row of the input claims.
type orphan struct {
	span  store.Span
	hash  input.Hash
	label input.Label
}

func (p *plan) match(results *store.Store) error {
	var orphans []orphan
	err := results.Scan(store.Answers, func(r store.Stored) error {
		if p.claim(r) {
			return nil
		}
		switch _, idInUse := p.file.Find(r.ID); {
		case idInUse:
			p.moves.Stale = append(p.moves.Stale, r.Span)
		case strings.HasPrefix(string(r.ID), input.ContentOf(r.Hash, r.Label).Prefix()):
			orphans = append(orphans, orphan{r.Span, r.Hash, r.Label})
		default:
			p.kept++
		}
		return nil
	})
	if err != nil {
		return err
	}
	p.settle(p.adopt(orphans))

	err = results.Scan(store.Superseded, func(r store.Stored) error {
		if p.claim(r) {
			p.moves.Restored = append(p.moves.Restored, r.Span)
		} else if _, current := p.rowOf(r); current {
			p.moves.Doubles = append(p.moves.Doubles, r.Span)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return results.Scan(store.Failures, func(r store.Stored) error {
		if i, ok := p.rowOf(r); ok && p.state[i] == untried {
			p.state[i] = failedBefore
		}
		return nil
	})
}

// adopt gives orphans to identical rows that lack an answer, and returns the rest.
// If only the third of three identical rows was answered and one is then deleted,
// one answer is still owed, not two.
func (p *plan) adopt(orphans []orphan) []orphan {
	tried := map[input.Content]uint32{}
	return slices.DeleteFunc(orphans, func(o orphan) bool {
		content := input.ContentOf(o.hash, o.label)
		for n := tried[content] + 1; ; n++ {
			if _, found := p.file.Find(content.ID(n)); !found {
				return false
			}
			tried[content] = n
			if p.claim(store.Stored{ID: content.ID(n), Hash: o.hash}) {
				return true
			}
		}
	})
}

// settle tells edited rows from deleted ones, which look the same without an id.
// A row counts as edited if one with the same metadata has come to take its place.
func (p *plan) settle(orphans []orphan) {
	if len(orphans) == 0 {
		return
	}
	newcomers := map[input.Label]bool{}
	for i, e := range p.file.Entries {
		if e.Copy > 0 && p.state[i] != answered {
			newcomers[e.Label] = true
		}
	}
	for _, o := range orphans {
		if newcomers[o.label] {
			p.moves.Stale = append(p.moves.Stale, o.span)
		} else {
			p.kept++
		}
	}
	slices.SortFunc(p.moves.Stale, store.Span.Compare)
}

// reuse hands over each stored answer that identical rows still lack. use must
// mark them as answered.
func (p *plan) reuse(results *store.Store, use func(twins []int32, answer store.Stored) error) error {
	if len(p.byRequest) == 0 {
		return nil
	}
	return results.Scan(store.Answers, func(r store.Stored) error {
		if twins := p.twins(r.Hash); len(twins) > 0 && p.state[twins[0]] != answered {
			return use(twins, r)
		}
		return nil
	})
}

// followers returns the other rows that share the outcome of row i.
func (p *plan) followers(i int32) []int32 {
	if twins := p.twins(p.file.Entries[i].Hash); len(twins) > 1 {
		return twins[1:]
	}
	return nil
}

// queue returns the rows to send first and those that failed before, at most
// limit of them together, and how many more there are.
func (p *plan) queue(limit int) (fresh, again []int32, held int) {
	for i, state := range p.state {
		switch {
		case state == answered:
		case len(p.byRequest) > 0 && p.twins(p.file.Entries[i].Hash)[0] != int32(i):
		case state == untried:
			fresh = append(fresh, int32(i))
		default:
			again = append(again, int32(i))
		}
	}
	all := len(fresh) + len(again)
	limit = min(cmp.Or(limit, all), all)
	fresh = fresh[:min(limit, len(fresh))]
	return fresh, again[:limit-len(fresh)], all - limit
}

// answeredTargets reports, by target, whether any of its rows has an answer.
func (p *plan) answeredTargets() []bool {
	found := make([]bool, len(p.file.Targets))
	for i, state := range p.state {
		if state == answered {
			found[p.file.Entries[i].Target] = true
		}
	}
	return found
}

// keyError reports a missing key, if a row needs it.
func (p *plan) keyError() error {
	for i, e := range p.file.Entries {
		if err := p.routes[e.Target].KeyErr; err != nil && p.state[i] != answered {
			return err
		}
	}
	return nil
}

// pruneFailures leaves only the latest failure of each row that still lacks an
// answer. Unreadable rows have no identity, so each run lists them anew.
func (p *plan) pruneFailures(results *store.Store, keepUnreadable bool) error {
	var obsolete []store.Span
	latest := map[int]store.Span{}
	err := results.Scan(store.Failures, func(r store.Stored) error {
		switch i, ok := p.rowOf(r); {
		case ok && p.state[i] != answered:
			if earlier, ok := latest[i]; ok {
				obsolete = append(obsolete, earlier)
			}
			latest[i] = r.Span
		case !keepUnreadable || r.Hash != input.Hash{}:
			obsolete = append(obsolete, r.Span)
		}
		return nil
	})
	if err != nil {
		return err
	}
	slices.SortFunc(obsolete, store.Span.Compare)
	return results.DropFailures(obsolete)
}

func (p *plan) tally() Tally {
	t := Tally{Rows: len(p.state) + len(p.file.Problems), Failed: len(p.file.Problems), Kept: p.kept}
	for _, state := range p.state {
		if state == answered {
			t.Answered++
		}
	}
	t.Earlier = t.Answered
	return t
}
