package meter

import (
	"math"
	"time"
)

// An Estimate is a charge that may yet be corrected. It must not be copied while open.
//
// A refund may leave a bucket no fuller than if those units had never been taken, and
// then they would have overflowed whenever the bucket came near its brim. So a bucket
// lists its open estimates in order, and each notes the least room that the bucket had
// from then until the next. A refund takes time in proportion to the later ones.
type Estimate struct {
	room         float64
	older, newer *Estimate
	flight       flight // zero unless the charge was launched
}

// Open begins to follow the charge just made. Close must come after.
func (m *Meter) Open(e *Estimate) {
	b := &m.bucket
	if e.room, e.older = math.Inf(1), b.newest; e.older != nil {
		e.older.newer = e
	}
	b.newest = e
}

// Close says that e will be corrected no more.
func (m *Meter) Close(e *Estimate) {
	if e.older != nil {
		e.older.room, e.older.newer = min(e.older.room, e.room), e.newer
	}
	if e.newer != nil {
		e.newer.older = e.older
	} else {
		m.bucket.newest = e.older
	}
	e.older, e.newer = nil, nil
}

// refundEstimate gives back units of e, less what would have overflowed since.
func (b *Bucket) refundEstimate(now time.Duration, e *Estimate, units float64) {
	b.Take(now, 0)
	for ; e != nil && units > 0; e = e.newer {
		room := max(0, e.room)
		e.room, units = max(0, room-units), min(units, room)
	}
	b.level += units
}
