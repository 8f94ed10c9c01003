package sluicetest

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/sluice/sluice"
)

// A Recorder keeps the latest 10,000 events of each kind, so a flood of one kind
// hides no other. The zero Recorder is ready for use.
type Recorder struct {
	mu     sync.Mutex
	count  uint64
	byKind map[sluice.EventKind][]numbered
}

const maxEvents = 10_000

type numbered struct {
	number uint64
	event  sluice.Event
}

// OnEvent records e. It is for [sluice.Config.OnEvent].
func (r *Recorder) OnEvent(_ context.Context, e sluice.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKind == nil {
		r.byKind = map[sluice.EventKind][]numbered{}
	}
	r.count++
	kept := r.byKind[e.Kind]
	r.byKind[e.Kind] = append(kept[max(0, len(kept)+1-maxEvents):], numbered{r.count, e})
}

// Events returns those of the given kinds, or of every kind if none is given, oldest first.
func (r *Recorder) Events(kinds ...sluice.EventKind) (events []sluice.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var found []numbered
	for kind, kept := range r.byKind {
		if len(kinds) == 0 || slices.Contains(kinds, kind) {
			found = append(found, kept...)
		}
	}
	slices.SortFunc(found, func(a, b numbered) int { return cmp.Compare(a.number, b.number) })
	for _, f := range found {
		events = append(events, f.event)
	}
	return events
}
