package admit

import (
	"slices"
	"time"
)

// trimBatch is the number of scopes trimmed in one hold of the lock.
const trimBatch = 256

// trimLater frees the logs of m's scopes once they have fallen idle. It takes a
// timer, since no call may come to do it.
func (l *Limiter) trimLater(m *limit) {
	m.trimmer = time.AfterFunc(max(keepIdle, m.quota.Span()), func() {
		for batch := range slices.Chunk(l.beginTrim(m), trimBatch) {
			l.trim(m, batch)
		}
	})
}

func (l *Limiter) beginTrim(m *limit) []*quotaGate {
	l.mu.Lock()
	defer l.mu.Unlock()
	m.trimmer = nil
	return m.gates()
}

func (l *Limiter) trim(m *limit, gates []*quotaGate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.clock()
	for _, g := range gates {
		if g.Trim(now); g.Bulky() && m.trimmer == nil && !l.closed {
			l.trimLater(m)
		}
	}
}

func (l *Limiter) stopTrimming() {
	for _, m := range l.limits {
		if m.trimmer != nil {
			m.trimmer.Stop()
		}
	}
}
