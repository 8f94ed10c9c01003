package sluicehttp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

const (
	// longestUnread is how long a body that holds a slot may lie unread.
	longestUnread = 5 * time.Minute
	// A body is checked on less often the longer it has lain, between these bounds.
	soonestCheck, latestCheck = 500 * time.Millisecond, 30 * time.Second
)

var errUnread = errors.New("sluicehttp: the body was closed, since it held a slot and was not read for 5 minutes")

// A heldBody is a body that keeps its permit until it ends. Only the caller refers to it,
// so the garbage collector can tell when it has been dropped.
type heldBody struct {
	*tap
	response, original *http.Response
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.tap.Read(p)
	if errors.Is(err, io.EOF) {
		b.response.Trailer = b.original.Trailer
	}
	return n, err
}

// A heldConn is the body of a reply that switched protocols.
type heldConn struct {
	*heldBody
	conn io.Writer
}

func (c heldConn) Write(p []byte) (int, error) {
	c.begun.Add(1)
	defer c.done.Add(1)
	return c.conn.Write(p)
}

// A tap copies a body to its watchers as it is read.
type tap struct {
	source   io.ReadCloser
	watchers io.Writer
	end      func(cut bool) // only its first call counts
	err      error          // kept, or a read after EOF would report the hang-up
	// begun and done count the uses, so they differ during one.
	begun, done atomic.Uint64
	cutBy       atomic.Pointer[error]
}

// hold makes a's body one that copies itself to watchers, and calls end once: when it is
// read out or closed, its context ends, or it has been abandoned.
func (a *answer) hold(watchers io.Writer, hasSlot bool, end func(cut bool)) {
	t, wire, hangUp := &tap{source: a.source, watchers: watchers}, a.wire, a.hangUp
	response := *a.Response // Base may keep its own, which would keep the body alive
	body := &heldBody{tap: t, response: &response, original: a.Response}
	a.Response, response.Body = &response, body

	w := &watchdog{tap: t, body: weak.Make(body), hasSlot: hasSlot, lastUsed: time.Now()}
	var ended atomic.Bool
	t.end = func(cut bool) {
		if !ended.Swap(true) {
			w.stop()
			hangUp(nil)
			end(cut)
		}
	}
	w.start()
	if conn, ok := t.source.(io.Writer); ok && response.StatusCode == http.StatusSwitchingProtocols {
		response.Body = heldConn{body, conn}
		return
	}
	context.AfterFunc(wire, func() {
		if !ended.Load() { // it is closed first, so that the next call does not meet it
			t.cut(context.Cause(wire))
		}
	})
}

func (t *tap) Read(p []byte) (n int, _ error) {
	if t.err != nil {
		return 0, t.err
	}
	t.begun.Add(1)
	more := false
	defer func() { // also after a panic in a watcher
		if t.done.Add(1); !more {
			t.end(!errors.Is(t.err, io.EOF))
		}
	}()
	n, t.err = t.source.Read(p)
	if cause := t.cutBy.Load(); cause != nil && t.err != nil { // even at EOF, which a closed body may give
		t.err = *cause
	}
	_, _ = t.watchers.Write(p[:n])
	more = t.err == nil
	return n, t.err
}

func (t *tap) Close() error {
	defer t.end(t.cutBy.Load() != nil)
	return t.source.Close()
}

// cut closes the body, so that reads fail with the cause.
func (t *tap) cut(cause error) {
	t.cutBy.Store(&cause)
	t.Close()
}

// A watchdog closes a body that its caller has abandoned. It polls, because a cleanup of
// the runtime's would run outside the synctest bubble of a user's test.
type watchdog struct {
	tap      *tap
	body     weak.Pointer[heldBody]
	hasSlot  bool
	uses     uint64 // as of lastUsed
	lastUsed time.Time

	mu    sync.Mutex
	timer *time.Timer // nil once stopped
}

func (w *watchdog) start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(soonestCheck, w.check)
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}

func (w *watchdog) check() {
	if w.abandoned() {
		w.tap.cut(errUnread)
	}
}

// abandoned sets the timer again if the body is not.
func (w *watchdog) abandoned() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return false
	}
	if done := w.tap.done.Load(); w.tap.begun.Load() != w.uses {
		w.uses, w.lastUsed = done, time.Now()
	} else if w.body.Value() == nil || w.hasSlot && time.Since(w.lastUsed) >= longestUnread {
		return true
	}
	w.timer.Reset(min(max(time.Since(w.lastUsed)/8, soonestCheck), latestCheck))
	return false
}
