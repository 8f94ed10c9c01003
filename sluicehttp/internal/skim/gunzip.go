package skim

import (
	"compress/gzip"
	"io"
	"sync"
)

// A Gunzip is a writer that undoes gzip. Package gzip can only read, so it does that on a
// goroutine, in step with Write: all that a Write yields is passed on before it returns,
// on the writer's own goroutine. Only Close may be called concurrently.
type Gunzip struct {
	to io.Writer
	// The goroutine sends what it has inflated, or nil when it needs input, and then
	// waits to be resumed: with that input, or with nil once its buffer is free.
	yielded, resume chan []byte
	closed, done    chan struct{}
	close           func()
	input           []byte // the goroutine's
}

// NewGunzip returns a Gunzip, which must be closed.
func NewGunzip(to io.Writer) *Gunzip {
	z := &Gunzip{to: to, yielded: make(chan []byte), resume: make(chan []byte), closed: make(chan struct{}), done: make(chan struct{})}
	z.close = sync.OnceFunc(func() { close(z.closed) })
	go z.inflate()
	<-z.yielded
	return z
}

// Write ignores whatever follows damage.
func (z *Gunzip) Write(p []byte) (int, error) {
	for next := p; len(p) > 0; next = nil {
		select {
		case z.resume <- next:
		case <-z.done:
			return len(p), nil
		}
		var plain []byte
		select {
		case plain = <-z.yielded:
		case <-z.done:
		}
		if plain == nil {
			break
		}
		_, _ = z.to.Write(plain)
	}
	return len(p), nil
}

// Close ends the goroutine.
func (z *Gunzip) Close() {
	z.close()
	<-z.done
}

func (z *Gunzip) inflate() {
	defer close(z.done)
	plain, err := gzip.NewReader(readerFunc(z.read))
	if err != nil {
		return
	}
	plain.Multistream(false) // or it would hold back the end, to look for more
	for buffer, open := make([]byte, 16<<10), true; err == nil && open; {
		var n int
		if n, err = plain.Read(buffer); n > 0 {
			_, open = z.yield(buffer[:n])
		}
	}
}

func (z *Gunzip) read(p []byte) (n int, _ error) {
	if len(z.input) == 0 {
		var open bool
		if z.input, open = z.yield(nil); !open {
			return 0, io.ErrClosedPipe
		}
	}
	n = copy(p, z.input)
	z.input = z.input[n:]
	return n, nil
}

func (z *Gunzip) yield(plain []byte) (input []byte, open bool) {
	select {
	case z.yielded <- plain:
	case <-z.closed:
		return nil, false
	}
	select {
	case input = <-z.resume:
		return input, true
	case <-z.closed:
		return nil, false
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
