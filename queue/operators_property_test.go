package queue

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// TestSeededOperators cancels, pauses, requeues and imports beside a queue at work, on a
// Store that is slow and sometimes fails.
func TestSeededOperators(t *testing.T) {
	for seed := range uint64(sized(6, 1000)) {
		bubble(t, strconv.FormatUint(seed, 10), func(t *testing.T) {
			var mu sync.Mutex
			source := rand.New(rand.NewPCG(seed, 0))
			pick := func(n int) int { mu.Lock(); defer mu.Unlock(); return source.IntN(n) }
			name := func() string { return []string{"", "a", "b", "c"}[pick(4)] }
			var accepted []string
			succeeded, canceled, busy := map[string]int{}, map[string]bool{}, map[string]bool{}
			locked := func(f func()) { mu.Lock(); defer mu.Unlock(); f() }

			store := newTestStore()
			guard := sluice.Config{Fair: seed%2 == 0, Limits: []sluice.Limit{{Quota: 30, Per: time.Second}}}
			r := newRig(t, guard, Config[string]{Store: store, Workers: 1 + pick(4), Attempts: 2, Handle: func(ctx context.Context, sequence string) error {
				id := DeliveryFrom(ctx).ID
				locked(func() {
					assert.False(t, canceled[id], "a canceled job runs")
					assert.False(t, busy[sequence], "two jobs of a sequence run")
					busy[sequence] = sequence != ""
				})
				time.Sleep(time.Duration(pick(50)) * time.Millisecond)
				err := []error{nil, nil, nil, errBoom, sluice.Permanent(errBoom)}[pick(5)]
				locked(func() {
					if busy[sequence] = false; err == nil {
						succeeded[id]++
					}
				})
				return err
			}})
			newJob := func() Job[string] {
				sequence := name()
				return Job[string]{
					Payload: sequence, Sequence: sequence, NotBefore: time.Now().Add(time.Duration(pick(400)-300) * time.Millisecond),
					Call: sluice.Call{Account: name(), Endpoint: name(), Priority: sluice.Priority(pick(3) - 1)},
				}
			}
			stop := r.start()
			var actors sync.WaitGroup
			var canceledInBulk int
			for range 3 {
				actors.Go(func() {
					peer := plainRig(t, nil)
					var own []string
					for range 40 {
						store.broken.Store(pick(40) == 0)
						store.writeTime.Store(int64(pick(3)) * int64(5*time.Millisecond))
						switch pick(12) {
						case 0:
							_ = r.Pause(name())
						case 1, 2:
							_ = r.Resume(name())
						case 3:
							account := name()
							_, _ = r.RequeueAll(t.Context(), DeadFilter{Account: &account})
						case 4:
							n, _ := r.CancelAccount(t.Context(), "c")
							locked(func() { canceledInBulk += n })
						case 5, 6:
							if len(own) > 0 && r.Cancel(own[len(own)-1]) == nil {
								locked(func() { canceled[own[len(own)-1]] = true })
							}
						case 7:
							own = append(own, peer.add(newJob()))
							time.Sleep(100 * time.Millisecond) // so that it is older than some of its sequence
							_, _ = peer.HandOver(t.Context(), "r", r.importing)
							assert.NoError(t, peer.backlog.stay())
						default:
							if id, err := r.Enqueue(t.Context(), newJob()); err == nil {
								own = append(own, id)
							}
						}
						for _, err := range r.Jobs(name()) {
							assert.NoError(t, err)
						}
						time.Sleep(time.Duration(pick(40)) * time.Millisecond)
					}
					store.broken.Store(false)
					for peer.Stats().Ready+peer.Stats().Delayed > 0 {
						_, _ = peer.HandOver(t.Context(), "r", r.importing)
					}
					locked(func() { accepted = append(accepted, own...) })
				})
			}
			actors.Wait()
			store.broken.Store(false)
			for _, account := range r.PausedAccounts() {
				require.NoError(t, r.Resume(account))
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			require.NoError(t, r.Drain(ctx))
			stop()

			r = plainRig(t, store)
			audit(t, r.Queue)
			unaccounted := slices.DeleteFunc(accepted, func(id string) bool {
				assert.LessOrEqual(t, succeeded[id], 1)
				_, err := r.DeadLetter(id)
				return succeeded[id] == 1 || canceled[id] || !errors.Is(err, ErrNotFound)
			})
			assert.Len(t, unaccounted, canceledInBulk)
		})
	}
}
