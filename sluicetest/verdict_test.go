package sluicetest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

func TestVerdictOf(t *testing.T) {
	expired := sluice.Verdict{Class: sluice.ClassUnauthorized, Scope: sluice.ScopeAccount}
	spent := sluice.Verdict{Class: sluice.ClassExhausted, Scope: sluice.ScopeApp, RetryAfter: 48 * time.Hour}
	g := newGuard(t, sluice.Config{Classify: func(error) sluice.Verdict { return expired }})
	classified := do(t.Context(), g, func(context.Context) error { return errDisk })
	_ = g.Close()
	refused := g.Wait(t.Context(), sluice.Call{})

	for err, want := range map[error]sluice.Verdict{
		sluice.Mark(errDisk, sluice.Verdict{}):               {},
		fmt.Errorf("%w", sluice.Throttled(nil, time.Second)): {Class: sluice.ClassThrottled, RetryAfter: time.Second},
		fmt.Errorf("order 7: %w", sluice.ErrNotFound):        {Class: sluice.ClassNotFound},
		sluice.NotSent(errDisk):                              {Class: sluice.ClassPermanent},
		sluice.Mark(errDisk, spent):                          spent,
		sluice.Mark(context.Canceled, expired):               expired,
		classified:                                           expired,
		sluice.Permanent(classified):                         {Class: sluice.ClassPermanent},
	} {
		assert.Equal(t, want, verdict(t, err), "%v", err)
	}
	for _, err := range []error{nil, errDisk, context.DeadlineExceeded, refused} {
		v, ok := VerdictOf(err)
		assert.False(t, ok, "%v", err)
		assert.Zero(t, v)
	}
}
