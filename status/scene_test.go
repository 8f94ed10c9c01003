package status

import (
	"cmp"
	"context"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
)

// A scenario has one known cause of trouble, which begins after a healthy spell and then ends.
type scenario struct {
	config sluice.Config // with no Limits or Keys, it gets "app", of 50 a second
	// always starts what runs throughout, and cause what runs until its context ends.
	always, cause func(context.Context, *scene)
	// want has each finding as "colour kind remedy limit endpoint account", less the parts that are empty.
	want []string
	says []string // in the findings' text
	// over reports whether the guard has had a sign of the end. Default at once.
	over func(*scene) bool
	// lasts says that the trouble has no end within the test.
	lasts bool
}

const (
	healthyFor, troubledFor, afterwards = 21 * time.Second, 60 * time.Second, 50 * time.Second
	lookEvery, rightWithin, goneWithin  = 2 * time.Second, 10 * time.Second, 15 * time.Second
)

type answer = func(context.Context) error

type scene struct {
	t       *testing.T
	guard   *sluice.Guard
	queues  []Queue
	life    context.Context
	running sync.WaitGroup
	// trouble is how the provider answers while the cause lasts, if not as usual.
	trouble  atomic.Pointer[answer]
	answered atomic.Int64 // calls served since the end of the cause
}

func pass(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *scene) provider(ctx context.Context) (struct{}, error) {
	if trouble := s.trouble.Load(); trouble != nil {
		return struct{}{}, (*trouble)(ctx)
	}
	defer s.answered.Add(1)
	return struct{}{}, pass(ctx, 20*time.Millisecond)
}

// during runs begin now, and end when ctx does.
func (s *scene) during(ctx context.Context, begin, end func()) {
	begin()
	s.running.Go(func() { <-ctx.Done(); end() })
}

func providerAnswers(how answer) func(context.Context, *scene) {
	return func(ctx context.Context, s *scene) {
		s.during(ctx, func() { s.trouble.Store(&how) }, func() { s.trouble.Store(nil) })
	}
}

func (s *scene) call(ctx context.Context, call sluice.Call) error {
	_, err := sluice.Do(ctx, s.guard, call, s.provider)
	return err
}

// workers repeat something as fast as they are let.
func (s *scene) workers(ctx context.Context, n int, work func(ctx context.Context, worker int) error) {
	for i := range n {
		s.running.Go(func() {
			for ctx.Err() == nil {
				if work(ctx, i) != nil {
					_ = pass(ctx, 100*time.Millisecond)
				}
			}
		})
	}
}

func (s *scene) flood(ctx context.Context, workers int, call sluice.Call) {
	s.workers(ctx, workers, func(ctx context.Context, _ int) error { return s.call(ctx, call) })
}

// arrivals start something at random moments, whatever has become of the last, each with 2 s to finish.
func (s *scene) arrivals(ctx context.Context, perSecond float64, work func(ctx context.Context, nth int) error) {
	random := rand.New(rand.NewPCG(uint64(perSecond), 1))
	s.running.Go(func() {
		for n := 0; pass(ctx, time.Duration(random.ExpFloat64()/perSecond*1e9)) == nil; n++ {
			s.running.Go(func() {
				ctx, cancel := context.WithTimeout(s.life, 2*time.Second)
				defer cancel()
				_ = work(ctx, n)
			})
		}
	})
}

func (s *scene) steady(ctx context.Context, perSecond float64, call sluice.Call) {
	s.arrivals(ctx, perSecond, func(ctx context.Context, _ int) error { return s.call(ctx, call) })
}

func (s *scene) runQueue(config queue.Config[int]) *queue.Queue[int] {
	config.Handle = func(ctx context.Context, _ int) error { _, err := s.provider(ctx); return err }
	config.Logger = quietLogger
	q, err := queue.New(s.guard, config)
	require.NoError(s.t, err)
	s.queues = append(s.queues, q)
	s.running.Go(func() { assert.NoError(s.t, q.Run(s.life)) })
	return q
}

// look reads the JSON, from a handler that nobody has used before.
func (s *scene) look() (found []string, text string) {
	var page struct {
		Findings []struct {
			Urgent                                          bool
			Kind, Remedy, Limit, Endpoint, Account, Problem string
		}
	}
	require.NoError(s.t, json.NewDecoder(get(Handler(s.guard, s.queues...), "/?format=json").Body).Decode(&page))
	for _, f := range page.Findings {
		parts := []string{map[bool]string{true: "red", false: "amber"}[f.Urgent], f.Kind, f.Remedy, f.Limit, f.Endpoint, f.Account}
		found, text = append(found, strings.Join(strings.Fields(strings.Join(parts, " ")), " ")), text+f.Problem+"\n"
	}
	return found, text
}

func (sc scenario) play(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if sc.config.Limits == nil && sc.config.Keys == nil {
			sc.config.Limits = []sluice.Limit{app(50)}
		}
		g, err := sluice.New(sc.config)
		require.NoError(t, err)
		life, stop := context.WithCancel(t.Context())
		s := &scene{t: t, guard: g, life: life}
		defer func() { stop(); s.running.Wait(); _ = g.Close() }() // a failing store may fail Close
		if sc.always != nil {
			sc.always(life, s)
		}
		for began := time.Now(); time.Since(began) < healthyFor; {
			time.Sleep(lookEvery - 90*time.Millisecond) // out of step with the guard's seconds
			found, text := s.look()
			require.Empty(t, found, "healthy for %v: %s", time.Since(began), text)
		}

		ctx, end := context.WithCancel(life)
		defer end()
		sc.cause(ctx, s)
		rightAfter, steady := sc.watchTrouble(s)
		s.answered.Store(0)
		end()
		var goneAfter time.Duration
		if !sc.lasts {
			goneAfter = sc.watchRecovery(s)
		}
		t.Logf("right after %v, in %.0f%% of later looks, gone after %v", rightAfter, 100*steady, goneAfter)
	})
}

func (sc scenario) watchTrouble(s *scene) (rightAfter time.Duration, steady float64) {
	looks, right, wrong := 0, 0, ""
	for began := time.Now(); time.Since(began) < troubledFor; {
		time.Sleep(lookEvery)
		found, text := s.look()
		isRight := assert.ObjectsAreEqual(sc.want, found)
		for _, phrase := range sc.says {
			isRight = isRight && strings.Contains(text, phrase)
		}
		if isRight {
			rightAfter = cmp.Or(rightAfter, time.Since(began))
		} else if len(wrong) < 2000 {
			wrong += time.Since(began).String() + " " + strings.Join(found, "; ") + ": " + text
		}
		if time.Since(began) >= rightWithin || sc.want == nil {
			if looks++; isRight {
				right++
			}
		}
	}
	steady = float64(right) / float64(looks)
	if rightAfter == 0 || rightAfter > rightWithin || steady < 0.95 || sc.want == nil && steady < 1 {
		s.t.Fatalf("wanted %q, saying %q, but saw:\n%s", sc.want, sc.says, wrong)
	}
	return rightAfter, steady
}

func (sc scenario) watchRecovery(s *scene) (goneAfter time.Duration) {
	for began := time.Now(); sc.over != nil && !sc.over(s); time.Sleep(100 * time.Millisecond) {
		require.Less(s.t, time.Since(began), 5*time.Minute, "the trouble has no end")
	}
	for began := time.Now(); time.Since(began) < afterwards; {
		time.Sleep(lookEvery)
		if found, text := s.look(); found != nil {
			goneAfter = time.Since(began) + lookEvery
			require.LessOrEqual(s.t, goneAfter, goneWithin, text)
		}
	}
	return goneAfter
}
