// Package fold keeps a flood of like events from flooding a log.
package fold

import (
	"sync"
	"time"
)

const (
	// Every is how often the repeats are written.
	Every = 30 * time.Second
	// maxSorts bounds the sorts of event folded at once.
	maxSorts = 256
)

// A Folder passes the first event of each sort S, and writes the rest as a count.
// Its timer runs only while events keep coming. It is safe for concurrent use.
type Folder[S comparable, E any] struct {
	// Write is given the latest of count repeats, with no lock held.
	Write func(latest *E, count int)
	// Coarsen maps a sort to one of a few, which are used past the bound.
	Coarsen func(S) S

	mu      sync.Mutex
	repeats map[S]*repeats[E]
	timer   *time.Timer
	closed  bool
}

type repeats[E any] struct {
	latest E
	count  int
}

// First reports whether e is the first of its sort, which the caller then writes.
func (f *Folder[S, E]) First(sort S, e *E) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.repeats[sort] == nil && len(f.repeats) >= maxSorts {
		sort = f.Coarsen(sort)
	}
	if r := f.repeats[sort]; r != nil {
		r.latest, r.count = *e, r.count+1
		return false
	}
	if f.repeats == nil {
		f.repeats = map[S]*repeats[E]{}
	}
	f.repeats[sort] = &repeats[E]{}
	if f.timer == nil && !f.closed {
		f.timer = time.AfterFunc(Every, f.flush)
	}
	return true
}

func (f *Folder[S, E]) flush() {
	var due []repeats[E]
	f.mu.Lock()
	for sort, r := range f.repeats {
		if r.count == 0 {
			delete(f.repeats, sort)
		} else {
			due, *r = append(due, *r), repeats[E]{}
		}
	}
	if f.timer != nil {
		f.timer.Stop()
		f.timer = nil
	}
	if len(f.repeats) > 0 && !f.closed {
		f.timer = time.AfterFunc(Every, f.flush)
	}
	f.mu.Unlock()
	for _, r := range due {
		f.Write(&r.latest, r.count)
	}
}

// Close writes the repeats that are left, and stops the timer for good.
func (f *Folder[S, E]) Close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.flush()
}
