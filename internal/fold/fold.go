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

// A Sort tells unlike events apart. Past the bound, only its Kind does.
type Sort struct {
	Kind    string
	Names   [3]string
	Numbers [2]int
}

// A Folder passes the first event of each sort, and writes the rest as a count.
// Its timer runs only while events keep coming. It is safe for concurrent use.
type Folder struct {
	mu      sync.Mutex
	repeats map[Sort]*repeats
	timer   *time.Timer
	closed  bool
}

type repeats struct {
	latest func(count int)
	count  int
}

// First reports whether an event is the first of its sort, which the caller then writes. If it
// turns out to be the latest of some repeats, write is given their count, with no lock held.
func (f *Folder) First(sort Sort, write func(count int)) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.repeats[sort] == nil && len(f.repeats) >= maxSorts {
		sort = Sort{Kind: sort.Kind}
	}
	if r := f.repeats[sort]; r != nil {
		r.latest, r.count = write, r.count+1
		return false
	}
	if f.repeats == nil {
		f.repeats = map[Sort]*repeats{}
	}
	f.repeats[sort] = &repeats{}
	if f.timer == nil && !f.closed {
		f.timer = time.AfterFunc(Every, f.flush)
	}
	return true
}

func (f *Folder) flush() {
	var due []repeats
	f.mu.Lock()
	for sort, r := range f.repeats {
		if r.count == 0 {
			delete(f.repeats, sort)
		} else {
			due, *r = append(due, *r), repeats{}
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
		r.latest(r.count)
	}
}

// Close writes the repeats that are left, and stops the timer for good.
func (f *Folder) Close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.flush()
}
