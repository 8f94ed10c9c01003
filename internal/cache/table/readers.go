package table

import (
	"runtime"
	"sync/atomic"
	"unsafe"
)

const (
	stripeBits  = 6
	goldenRatio = 0x9E3779B97F4A7C15
)

// readers counts the hits, and the lookups that are inside ristretto, so that Close
// can wait for those.
type readers [1 << stripeBits]stripe

type stripe struct {
	hits   atomic.Uint64
	inside atomic.Int64
	_      [48]byte // a cache line each
}

// stripe chooses by the address of the caller's stack, so that a goroutine keeps
// to one cache line and CPUs do not pass it around. Any stripe would be correct.
func (r *readers) stripe() *stripe {
	var onStack byte
	return &r[uint64(uintptr(unsafe.Pointer(&onStack)))*goldenRatio>>(64-stripeBits)]
}

func (r *readers) hits() (n uint64) {
	for i := range r {
		n += r[i].hits.Load()
	}
	return n
}

// await returns once the lookups that have entered have left.
func (r *readers) await() {
	for i := range r {
		for r[i].inside.Load() != 0 {
			runtime.Gosched()
		}
	}
}
