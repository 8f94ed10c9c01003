// Package peek looks at the start of a body without taking any byte from its
// eventual reader, and without waiting long for a body that is being streamed.
package peek

import (
	"errors"
	"io"
	"math"
	"slices"
	"time"
)

// Forever is the patience for a body that is known not to be a stream.
const Forever time.Duration = math.MaxInt64

// A Body reads like the one it wraps, whatever has been looked at. All looking
// must precede the first Read. Only Close may be called concurrently.
type Body struct {
	source   io.ReadCloser
	patience time.Duration // what is left of it
	held     []byte        // taken from source and not yet read
	err      error         // what source returned after held
	pending  chan result   // a read into held's spare capacity that outlasted patience
}

type result struct {
	n   int
	err error
}

// New wraps source. Looking waits for it at most patience in all.
func New(source io.ReadCloser, patience time.Duration) *Body {
	return &Body{source: source, patience: patience}
}

// Prefix returns a reader of the first limit bytes. It takes from the source
// only as it is read, and ends early when patience runs out.
func (b *Body) Prefix(limit int) io.Reader {
	return io.LimitReader(&cursor{body: b}, int64(limit))
}

type cursor struct {
	body *Body
	at   int
}

func (c *cursor) Read(p []byte) (int, error) {
	for c.at == len(c.body.held) {
		if !c.body.fill() {
			return 0, io.EOF
		}
	}
	n := copy(p, c.body.held[c.at:])
	c.at += n
	return n, nil
}

// Bytes returns up to limit bytes, and whether they are the whole body.
func (b *Body) Bytes(limit int) (data []byte, whole bool) {
	for more := true; more && len(b.held) <= limit; {
		more = b.fill()
	}
	return b.held[:min(limit, len(b.held))], len(b.held) <= limit && errors.Is(b.err, io.EOF)
}

// Whole returns the body if looking has already reached its end.
func (b *Body) Whole() ([]byte, bool) { return b.held, errors.Is(b.err, io.EOF) }

// Err returns the error that looking ran into, if any. Read returns it too.
func (b *Body) Err() error {
	if errors.Is(b.err, io.EOF) {
		return nil
	}
	return b.err
}

// fill reads from the source once, and reports whether it could.
func (b *Body) fill() bool {
	if b.err != nil || b.patience <= 0 {
		return false
	}
	b.held = slices.Grow(b.held, 512)
	spare := b.held[len(b.held):cap(b.held)]
	read := func() result {
		n, err := b.source.Read(spare)
		return result{n, err}
	}
	if b.patience == Forever {
		b.accept(read())
		return true
	}

	done := make(chan result, 1)
	go func() { done <- read() }()
	start, timer := time.Now(), time.NewTimer(b.patience)
	defer timer.Stop()
	select {
	case r := <-done:
		b.patience -= time.Since(start)
		b.accept(r)
		return true
	case <-timer.C:
		b.patience, b.pending = 0, done
		return false
	}
}

func (b *Body) accept(r result) {
	b.held, b.err = b.held[:len(b.held)+r.n], r.err
}

func (b *Body) Read(p []byte) (int, error) {
	if len(b.held) == 0 && b.pending != nil {
		b.accept(<-b.pending)
		b.pending = nil
	}
	if len(b.held) > 0 {
		n := copy(p, b.held)
		b.held = b.held[n:]
		return n, nil
	}
	b.held = nil
	if b.err != nil {
		return 0, b.err
	}
	return b.source.Read(p)
}

// Close closes the source, which ends a read that is still pending.
func (b *Body) Close() error { return b.source.Close() }
