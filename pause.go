package sluice

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// A Target names the calls of an account, those to an endpoint or, if it has both, those of
// that account to that endpoint.
type Target struct {
	Account, Endpoint string
}

// Forever is the length of a pause that lasts until [Guard.Resume].
const Forever time.Duration = math.MaxInt64

// Pause refuses the target's calls with [ErrPaused] for that long, those now waiting
// included. Attempts under way run on, caches answer from what they hold, and queues keep
// their jobs. It replaces an earlier Pause of the same target, and MaxPause does not bound it.
//
// A pause holds on this instance only, and not past its Close. Up to [Config.MaxScopes]
// targets may be paused.
func (g *Guard) Pause(t Target, d time.Duration) error {
	switch {
	case g.life.Err() != nil:
		return ErrClosed
	case t == Target{} || max(len(t.Account), len(t.Endpoint)) > maxNameLen:
		return fmt.Errorf("sluice: a Target needs an Account or an Endpoint, of at most %d bytes", maxNameLen)
	case d <= 0:
		return errors.New("sluice: a pause needs a length above zero, or Forever")
	case !g.limiter.Halt(t.Endpoint, t.Account, d):
		return g.tooMany("targets are paused")
	}
	return nil
}

// Resume ends the [Guard.Pause] of exactly that target, and reports whether there was one.
// A pause that the provider asked for runs on. Queues and caches go on when they next ask.
func (g *Guard) Resume(t Target) bool { return g.limiter.Resume(t.Endpoint, t.Account) }
