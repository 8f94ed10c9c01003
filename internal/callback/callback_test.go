package callback

import (
	"context"
	"errors"
	"maps"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

var crashes = map[string]func(){"f panicked: oops": func() { panic("oops") }, "f ended its goroutine": runtime.Goexit}

func TestStartGivesAResultHoweverItEnds(t *testing.T) {
	for want, crash := range crashes {
		assert.EqualError(t, <-Start("f", func() error { crash(); return nil }), want)
	}
	own := errors.New("its own")
	assert.Same(t, own, <-Start("f", func() error { return own }))
}

func TestDoAbandonsWhatIsOverdueAndCountsItUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Group
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began, slow := time.Now(), func() error { time.Sleep(10 * time.Second); return nil }
		assert.ErrorIs(t, g.Do("f", slow, ctx.Done(), time.Second), ErrSlow)
		assert.Equal(t, 2*time.Second, time.Since(began))
		assert.NoError(t, g.Do("f", func() error { return nil }, nil, time.Second))
		assert.Equal(t, 1, g.Abandoned())
		assert.False(t, g.Wait())
		assert.True(t, g.Wait())
		assert.Zero(t, g.Abandoned())
	})
}

func TestWatchHasExactlyOneGoroutineGoOn(t *testing.T) {
	cases := map[string]func(){
		"returned":      func() { time.Sleep(time.Second + time.Millisecond) },
		ErrSlow.Error(): func() { time.Sleep(3 * time.Second); panic("too late to matter") },
	}
	maps.Copy(cases, crashes)
	for want, f := range cases {
		synctest.Test(t, func(t *testing.T) {
			var g Group
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			wentOn := make(chan string, 2)
			g.Go(func() {
				g.Watch(ctx, time.Second, "f", f, func(err error) { wentOn <- err.Error() })
				wentOn <- "returned"
			})
			assert.True(t, g.Wait())
			assert.Equal(t, want, <-wentOn)
			assert.Empty(t, wentOn)
			assert.Zero(t, g.Abandoned())
		})
	}
}
