package sluice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/admit/meter"
)

// Partition says how many instances share the quotas. Each keeps to its own
// share, so they need not talk to each other on a call.
type Partition struct {
	// Instances is the size of the fleet or, with Discover, the least size that
	// shares are worked out for. Default 1.
	Instances int
	// Rank is this instance's number, from 1, or zero if unknown. Instances with
	// ranks share out remainders, stagger their calls, and take turns when a
	// share is below one call per window. No two may have the same rank.
	Rank int

	// Discover, if set, reports the fleet, this instance included. When it fails,
	// hangs or reports nobody, the last count stands. Nothing is sent before its
	// first answer. Its context ends after Interval or a third of Settle,
	// whichever is longer.
	Discover func(context.Context) (Fleet, error)
	// Interval is the time between discoveries. Default 2 seconds, or a third of
	// Settle if that is less.
	Interval time.Duration
	// Settle is the longest that a change takes to reach every instance. One that
	// joins a fleet larger than Instances is silent for this long, and a share
	// grows only after this long plus the limit's window. Default 15 seconds, or
	// three Intervals if that is more.
	Settle time.Duration

	// Relay, if set, spreads cache invalidations and throttle pauses.
	Relay Relay
}

// Fleet is an answer from discovery.
type Fleet struct {
	Size int
	// Rank is this instance's, from 1. Zero means [Partition.Rank].
	Rank int
}

const (
	maxFleet          = 1_000_000
	firstAnswerWithin = 250 * time.Millisecond
	// maxHung bounds the discoveries that ignore their contexts.
	maxHung = 4
)

func (p *Partition) complete(f *fields) {
	orDefault(f, "Partition.Settle", &p.Settle, max(15*time.Second, 3*min(p.Interval, meter.Horizon)))
	orDefault(f, "Partition.Interval", &p.Interval, max(min(2*time.Second, p.Settle/3), 1))
	f.require(p.Settle >= p.Interval || p.Settle < 0, "Partition.Settle is %v, which is less than one Partition.Interval", p.Settle)
	p.Settle = min(p.Settle, meter.Horizon)
}

// timeout bounds one discovery.
func (p *Partition) timeout() time.Duration { return max(p.Interval, p.Settle/3) }

// Ready reports whether the guard may send. It is false before discovery has
// answered, while a joiner settles, and after Close.
func (g *Guard) Ready() bool { return g.limiter.Fleet().Ready }

func (g *Guard) startDiscovery() {
	if g.config.Partition.Discover == nil {
		return
	}
	answered := make(chan struct{})
	g.discovery.Go(func() { g.followFleet(answered) })
	timer := time.NewTimer(firstAnswerWithin)
	defer timer.Stop()
	select {
	case <-answered:
	case <-timer.C:
	}
}

func (g *Guard) followFleet(answered chan struct{}) {
	ticker := time.NewTicker(g.config.Partition.Interval)
	defer ticker.Stop()
	running := make(chan struct{}, maxHung)
	var known Fleet
	var ready bool
	for {
		g.limiter.Ask(g.config.Partition.timeout())
		fleet, err := g.discover(running)
		if g.life.Err() != nil {
			return
		}
		g.limiter.Report(int64(fleet.Size), int64(fleet.Rank))
		if answered != nil {
			close(answered)
			answered = nil
		}
		if err != nil {
			g.fault(fmt.Errorf("discovery: %w", err))
		}
		if fleet, now := cmp.Or(fleet, known), g.Ready(); fleet != known || now != ready {
			known, ready = fleet, now
			g.emit(context.Background(), Event{Kind: EventFleet, Fleet: fleet})
		}
		select {
		case <-ticker.C:
		case <-g.life.Done():
			return
		}
	}
}

// discover asks once, and returns the zero Fleet with any error.
func (g *Guard) discover(running chan struct{}) (Fleet, error) {
	select {
	case running <- struct{}{}:
	default:
		return Fleet{}, errors.New("earlier calls of Discover have not returned")
	}
	p := &g.config.Partition
	ctx, cancel := context.WithTimeout(g.life, p.timeout())
	defer cancel()
	var fleet Fleet
	done := make(chan error, 1)
	g.discovery.Go(func() {
		defer func() { <-running }()
		done <- contain("Discover", func() (err error) {
			fleet, err = p.Discover(ctx)
			return err
		})
	})
	select {
	case <-ctx.Done():
		return Fleet{}, ctx.Err()
	case err := <-done:
		if err == nil && (fleet.Size < 1 || fleet.Rank < 0 || max(fleet.Size, fleet.Rank) > maxFleet) {
			err = fmt.Errorf("got size %d and rank %d; the size must be from 1 to %d", fleet.Size, fleet.Rank, maxFleet)
		}
		if err != nil {
			return Fleet{}, err
		}
		return fleet, nil
	}
}
