// Package fakeservice is a service with no quota, which only gets slower under load. It
// is for tests and benchmarks, and works inside testing/synctest.
package fakeservice

import (
	"context"
	"sync"
	"time"
)

// A Service has some workers, and a queue in front of them with no bound. It is safe for concurrent use.
type Service struct {
	mu      sync.Mutex
	workers int
	work    func() time.Duration
	busy    int
	queue   []chan struct{}
}

// New returns a service whose calls take as long as work says. Work is called by one goroutine at a time.
func New(workers int, work func() time.Duration) *Service {
	return &Service{workers: workers, work: work}
}

// Change replaces the workers and their work.
func (s *Service) Change(workers int, work func() time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workers, s.work = workers, work
	s.startLocked()
}

// Call returns when its work is done, or ctx ends. The work is done in any case.
func (s *Service) Call(ctx context.Context) error {
	done := make(chan struct{})
	s.mu.Lock()
	s.queue = append(s.queue, done)
	s.startLocked()
	s.mu.Unlock()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Service) startLocked() {
	for ; s.busy < s.workers && len(s.queue) > 0; s.queue = s.queue[1:] {
		done := s.queue[0]
		s.busy++
		time.AfterFunc(s.work(), func() {
			close(done)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.busy--
			s.startLocked()
		})
	}
}
