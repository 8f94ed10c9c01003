package callback

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// A Group counts goroutines, so that those that hang can be bounded and the rest
// awaited. Unlike a sync.WaitGroup it may gain members during a Wait, and a Wait
// that gives up leaves nothing behind. The zero Group is empty.
type Group struct {
	mu        sync.Mutex
	running   int
	abandoned int
	emptied   chan error // made by Wait, and closed when running falls to zero
}

// Do runs f on a goroutine of its own, and returns its result. If f is still running
// for that long after overdue is closed, it is abandoned with ErrSlow. With a nil
// overdue the patience runs from the start.
func (g *Group) Do(name string, f func() error, overdue <-chan struct{}, patience time.Duration) error {
	run := &watch{group: g}
	g.add(1)
	result := Start(name, func() error {
		defer g.add(-1)
		defer run.end()
		return f()
	})
	if overdue != nil {
		select {
		case err := <-result:
			return err
		case <-overdue:
		}
	}
	if err := Await(result, patience); err != ErrSlow || run.abandon() { //nolint:errorlint // f's own error may wrap one
		return err
	}
	return <-result
}

// Watch is Do without the second goroutine. It runs f on this one, which must be one
// of the group's, and returns if f does. If f crashes, or is still running for that long
// after ctx ends, heir is given the error or ErrSlow on a new goroutine, and this one
// exits as soon as it can.
func (g *Group) Watch(ctx context.Context, patience time.Duration, name string, f func(), heir func(error)) {
	run, ended := &watch{group: g}, make(chan error)
	defer context.AfterFunc(ctx, func() {
		if Await(ended, patience) != nil && run.abandon() {
			g.Go(func() { heir(ErrSlow) })
		}
	})()
	var crash error = exited(name)
	defer func() {
		close(ended)
		abandoned := run.end()
		if !abandoned && crash != nil {
			g.Go(func() { heir(crash) })
		}
		if abandoned || crash != nil {
			runtime.Goexit()
		}
	}()
	crash = Contain(name, func() error { f(); return nil })
}

// A watch decides whether a callback ended or was abandoned first. The group's lock guards it.
type watch struct {
	group            *Group
	ended, abandoned bool
}

// abandon reports whether the callback was still running.
func (w *watch) abandon() bool {
	w.group.mu.Lock()
	defer w.group.mu.Unlock()
	if w.abandoned = !w.ended; w.abandoned {
		w.group.abandoned++
	}
	return w.abandoned
}

func (w *watch) end() (abandoned bool) {
	w.group.mu.Lock()
	defer w.group.mu.Unlock()
	if w.ended = true; w.abandoned {
		w.group.abandoned--
	}
	return w.abandoned
}

// Go counts a goroutine of our own, whose panic is a bug and is not contained.
func (g *Group) Go(f func()) {
	g.add(1)
	go func() {
		defer g.add(-1)
		f()
	}()
}

func (g *Group) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running += n; g.running == 0 && g.emptied != nil {
		close(g.emptied)
		g.emptied = nil
	}
}

// Abandoned is the number of callbacks that were given up on, and that still run.
func (g *Group) Abandoned() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.abandoned
}

// Wait waits for at most Grace, and reports whether the group has emptied.
func (g *Group) Wait() bool {
	g.mu.Lock()
	if g.running > 0 && g.emptied == nil {
		g.emptied = make(chan error)
	}
	emptied := g.emptied
	g.mu.Unlock()
	return emptied == nil || Await(emptied, Grace) == nil
}
