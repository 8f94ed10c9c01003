package table

import (
	"runtime"
	"sync/atomic"
	"unsafe"
)

const stripeBits = 6

// readers counts lookups in and out, so that Close can wait for them.
type readers [1 << stripeBits]stripe

type stripe struct {
	entered, hits, others atomic.Uint64
	_                     [40]byte // a cache line each
}

// stripe chooses by the address of the caller's stack, so that a goroutine keeps
// to one cache line and CPUs do not pass it around. Any stripe would be correct.
func (r *readers) stripe() *stripe {
	var onStack byte
	const goldenRatio = 0x9E3779B97F4A7C15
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
		// Those who have left are read first, so equality means that none was inside.
		for s := &r[i]; s.hits.Load()+s.others.Load() != s.entered.Load(); {
			runtime.Gosched()
		}
	}
}
