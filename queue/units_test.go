package queue

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

func TestAJobsUnitsSurviveARestartAndAreCorrected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, call := newTestStore(), sluice.Call{Units: sluice.Units{InputTokens: 100, OutputTokens: 800, Points: 3}}
		before := newRig(t, sluice.Config{}, Config[string]{Store: store})
		for _, payload := range []string{"first", "second", "panics"} {
			before.add(Job[string]{Payload: payload, Call: call})
		}
		r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 1000, Kind: sluice.Daily, Unit: sluice.Tokens}}}, Config[string]{
			Store: store.crash(),
			Handle: func(ctx context.Context, payload string) error {
				if time.Sleep(time.Second); payload == "panics" {
					panic("no")
				}
				sluice.Correct(ctx, sluice.Units{OutputTokens: 20})
				return nil
			},
		})
		r.start()
		pass(4 * time.Second)
		assert.Equal(t, []string{"first", "second", "panics"}, r.order(), "each needs the refund of the last")
		assert.Equal(t, call, r.seen()[0].Call)
		assert.Equal(t, 940, r.guard.Stats().Limits[0].Used)
	})
}

func TestJobsKeepTheSlotsOfAConcurrentLimitBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Quota: 2, Kind: sluice.Concurrent}}}, Config[string]{
			Handle: func(context.Context, string) error { time.Sleep(5 * time.Second); return nil },
		})
		for range 10 {
			r.add(Job[string]{Payload: "job"})
		}
		r.start()
		pass(26 * time.Second)
		assert.Len(t, r.seen(), 10)
		for i, at := range r.times("job") {
			assert.InDelta(t, i/2*5, at.Seconds(), 0.1)
		}
	})
}
