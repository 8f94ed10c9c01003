package test

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

var all = flag.Bool("all", false, "run the long simulations")

const briefWait = 500 * time.Millisecond

// inSharingFleet runs a test on five instances that share 100 a second.
func inSharingFleet(t *testing.T, test func(*testing.T, *sharingFleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 5, calm, sluice.Config{Limits: perSecond(100), MaxWait: briefWait}).startAll()
		test(t, f)
		f.assertNoThrottle()
	})
}

func (f *sharingFleet) flood(instance, callers int, call sluice.Call) (stop func()) {
	g := f.guards[instance]
	return flood(callers, func(ctx context.Context) error { return send(ctx, g, f.provider, call) })
}

func TestBorrowNeedsARelay(t *testing.T) {
	_, err := sluice.New(sluice.Config{Partition: sluice.Partition{Instances: 2, Borrow: true}})
	assert.ErrorContains(t, err, "no Partition.Relay")
}

func TestCallsWithinTheShareSendNothingAndWaitForNothing(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		for i := range 500 {
			began := time.Now()
			require.NoError(t, send(t.Context(), f.guards[i%5], f.provider, sluice.Call{}))
			require.Zero(t, time.Since(began))
			time.Sleep(11 * time.Millisecond)
		}
		time.Sleep(time.Hour)
		assert.Empty(t, f.network.messages())
	})
}

func TestAFleetFallsSilentAfterItsLoad(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		f.offer(200, 2*time.Second, onFirst(sluice.Call{}))
		time.Sleep(time.Second)
		assert.Zero(t, f.messagesDuring(func() { time.Sleep(time.Hour) }))
	})
}

func TestAFleetThatIsBusyEverywhereBacksOff(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		f.offer(200, 5*time.Second, f.evenly)
		for i := range f.guards {
			defer f.flood(i, 4, sluice.Call{})()
		}
		time.Sleep(5 * time.Second)
		assert.LessOrEqual(t, f.messagesDuring(func() { time.Sleep(4 * time.Second) }), 4*25)
	})
}

// A loan that is only hoped for is always about to come, so a queue that went by it would spin.
func TestRetryAfterDoesNotCountOnLoans(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		var waiters sync.WaitGroup
		defer waiters.Wait()
		for range 12 {
			waiters.Go(func() { _ = f.guards[0].Wait(t.Context(), sluice.Call{}) })
			synctest.Wait()
			ok, retryAfter := f.guards[0].Allow(sluice.Call{})
			require.False(t, ok)
			require.GreaterOrEqual(t, retryAfter, 50*time.Millisecond, "one interval of its own share")
		}
	})
}

// inHourlyFleet runs a test on five instances that may each spend an hour's 100 calls at once.
func inHourlyFleet(t *testing.T, maxInFlight int, test func(*testing.T, *sharingFleet)) {
	synctest.Test(t, func(t *testing.T) {
		limits := []sluice.Limit{{Name: "hour", Quota: 500, Burst: 500, Per: time.Hour}}
		f := newSharingFleet(t, 5, calm, sluice.Config{Limits: limits, MaxInFlight: maxInFlight, MaxWait: 10 * time.Minute}).startAll()
		test(t, f)
		f.assertNoThrottle()
	})
}

func TestRetryAfterIsLongWhenEveryShareIsSpent(t *testing.T) {
	inHourlyFleet(t, 0, func(t *testing.T, f *sharingFleet) {
		for _, g := range f.guards {
			f.spend(g, 100, sluice.Call{})
		}
		began := time.Now()
		assert.Greater(t, errorOf(t, f.guards[0].Wait(t.Context(), sluice.Call{})).RetryAfter, 59*time.Minute)
		assert.Less(t, time.Since(began), 100*time.Millisecond, "once the peers have answered")
	})
}

func TestALendersOwnCallsAreServedInTime(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		ok, _ := f.guards[1].Allow(sluice.Call{})
		require.True(t, ok)
		defer f.flood(0, 16, sluice.Call{})()
		for range 20 {
			time.Sleep(230 * time.Millisecond)
			ok, _ := f.guards[1].Allow(sluice.Call{})
			require.True(t, ok, "Allow cannot wait for a loan to end")
			began := time.Now()
			require.NoError(t, send(t.Context(), f.guards[2], f.provider, sluice.Call{}))
			require.Less(t, time.Since(began), 250*time.Millisecond)
		}
		assert.Zero(t, f.guards[1].Stats().Limits[0].Lent)
		assert.Greater(t, f.guards[2].Stats().Limits[0].Lent, uint64(40))
	})
}

func TestALenderMissesNoTurnOfAnotherLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		orders := sluice.Limit{Name: "orders", Quota: 2, Per: time.Second, Endpoints: []string{"orders"}}
		f := newSharingFleet(t, 3, calm, sluice.Config{Limits: append(perSecond(15), orders), MaxWait: time.Hour})
		f.startAll(func(c *sluice.Config) { c.Partition.Rank = len(f.guards) + 1 })
		defer f.flood(0, 8, sluice.Call{})()
		var waiters sync.WaitGroup
		began := time.Now()
		for range 20 {
			waiters.Go(func() { assert.NoError(t, send(t.Context(), f.guards[1], f.provider, sluice.Call{Endpoint: "orders"})) })
		}
		waiters.Wait()
		assert.Less(t, time.Since(began), 35*time.Second, "a turn comes every 1.6 s")
		f.assertNoThrottle()
	})
}

func TestOnlyAHigherPriorityBorrowsFromWaiters(t *testing.T) {
	for _, row := range []struct {
		priority    sluice.Priority
		least, most int
	}{{sluice.Background, 0, 20}, {sluice.Normal, 18, 20}, {sluice.Critical, 80, 100}} {
		inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
			for i := 1; i < 5; i++ {
				defer f.flood(i, 4, sluice.Call{MaxWait: time.Minute})()
			}
			time.Sleep(time.Second)
			defer f.flood(0, 16, sluice.Call{Priority: row.priority, MaxWait: time.Minute})()
			time.Sleep(3 * time.Second)
			before := f.guards[0].Stats().Admitted
			time.Sleep(2 * time.Second)
			perSecond := int(f.guards[0].Stats().Admitted-before) / 2
			assert.GreaterOrEqual(t, perSecond, row.least, row.priority)
			assert.LessOrEqual(t, perSecond, row.most, row.priority)
		})
	}
}

func TestOneCriticalCallDoesNotBorrowForThoseBehindIt(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		for i := range f.guards {
			defer f.flood(i, 16, sluice.Call{MaxWait: time.Minute})()
		}
		f.offer(5, 5*time.Second, onFirst(sluice.Call{Priority: sluice.Critical}))
		assert.LessOrEqual(t, f.guards[0].Stats().Limits[0].Borrowed, uint64(25))
	})
}

func TestWhatCannotBeLentKeepsItsShare(t *testing.T) {
	for name, l := range map[string]sluice.Limit{
		"a share below one call": {Name: "app", Quota: 3, Per: time.Second},
		"a burst below one call": {Name: "app", Quota: 100, Per: time.Second, Kind: sluice.Bucket, Burst: 2},
		"open calls":             {Name: "app", Quota: 5, Kind: sluice.Concurrent},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newSharingFleet(t, 5, calm, sluice.Config{Limits: []sluice.Limit{l}})
			f.startAll(func(c *sluice.Config) { c.Partition.Rank = len(f.guards) + 1 })
			stop := flood(4, func(ctx context.Context) error {
				return do(ctx, f.guards[0], sluice.Call{}, func(context.Context) error { time.Sleep(time.Millisecond); return nil })
			})
			time.Sleep(2 * time.Second)
			stop()
			assert.NotZero(t, f.guards[0].Stats().Admitted, name)
			assert.Empty(t, f.network.messages(), name)
		})
	}
}

func TestBorrowedTokensAreNotRefundedAndTopUpsArePaid(t *testing.T) {
	for name, row := range map[string]struct{ estimate, actual int }{"a refund": {400, 100}, "a top-up": {100, 400}, "no estimate": {0, 100}} {
		synctest.Test(t, func(t *testing.T) {
			limits := []sluice.Limit{{Name: "app", Quota: 20_000, Per: time.Second, Unit: sluice.Tokens, Burst: 2000}}
			f := newSharingFleet(t, 5, calm, sluice.Config{Limits: limits}).startAll()
			stop := flood(8, func(ctx context.Context) error {
				return do(ctx, f.guards[0], sluice.Call{Cost: row.actual, Units: sluice.Units{OutputTokens: row.estimate}}, func(ctx context.Context) error {
					sluice.Correct(ctx, sluice.Units{OutputTokens: row.actual})
					return nil
				})
			})
			time.Sleep(4 * time.Second)
			stop()
			l := f.guards[0].Stats().Limits[0]
			own := l.Spent - min(l.Spent, l.Borrowed-l.Wasted)
			assert.LessOrEqual(t, float64(own), 4*l.Rate+3000, "%s: the instance paid the rest from its own share", name)
			assert.GreaterOrEqual(t, float64(l.Spent), 4*l.Rate*0.95, name)
		})
	}
}

func TestACallThatWasNotSentDoesNotRefundALoanToTheBorrower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 5, calm, sluice.Config{Limits: []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second, Burst: 100}}}).startAll()
		var calls atomic.Int64
		stop := flood(8, func(ctx context.Context) error {
			return do(ctx, f.guards[0], sluice.Call{}, func(context.Context) error {
				if calls.Add(1)%2 == 0 {
					return sluice.NotSent(errDown)
				}
				return nil
			})
		})
		time.Sleep(3 * time.Second)
		stop()
		l := f.guards[0].Stats().Limits[0]
		assert.LessOrEqual(t, uint64(calls.Load())-(l.Borrowed-l.Wasted), uint64(2*(3*19+20)), "half of the calls that it paid for itself are refunded")
	})
}

func TestAThrottledInstanceStopsBorrowing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 5, calm, sluice.Config{Limits: perSecond(100)}).startAll()
		f.provider.SetQuota("app", 50)
		defer f.flood(0, 8, sluice.Call{})()
		time.Sleep(3 * time.Second)
		borrowed, throttled := f.guards[0].Stats().Limits[0].Borrowed, f.provider.Stats().Throttled
		require.NotZero(t, throttled)
		time.Sleep(5 * time.Second)
		assert.Equal(t, borrowed, f.guards[0].Stats().Limits[0].Borrowed)
		assert.Equal(t, throttled, f.provider.Stats().Throttled)
	})
}

func TestLoansAreCounted(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		f.offer(60, 5*time.Second, onFirst(sluice.Call{}))
		time.Sleep(5 * time.Second)
		lent, borrowed, wasted := f.traded()
		assert.Equal(t, lent, borrowed, "no message was lost")
		assert.NotZero(t, wasted)
		own := uint64(f.provider.Stats().Served) - (borrowed - wasted)
		assert.InDelta(t, 60, own, 40, "the rest came from its own share")
		assert.Zero(t, f.guards[1].Stats().Limits[0].Spent)
		assert.Zero(t, f.guards[0].Stats().Fleet.Dropped)
	})
}

func TestAFleetInMidUpgradeKeepsItsQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 5, calm, sluice.Config{Limits: perSecond(100)})
		f.startAll(func(c *sluice.Config) { c.Partition.Borrow = len(f.guards) < 3 })
		for _, busy := range []int{0, 3, 4} {
			defer f.flood(busy, 8, sluice.Call{})()
		}
		time.Sleep(5 * time.Second)
		assert.InDelta(t, 5*19, f.guards[3].Stats().Admitted, 2)
		assert.Greater(t, f.guards[0].Stats().Admitted, uint64(5*50))
		f.assertNoThrottle()
	})
}

func TestAnInstanceThatIsNoLongerCountedLendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 1, calm, sluice.Config{Limits: perSecond(100), MaxWait: briefWait})
		leftAt := time.Now().Add(time.Minute)
		for range 2 {
			f.start(discovering(func() int {
				if time.Now().Before(leftAt) {
					return 3
				}
				return 2
			}))
		}
		f.start(discovering(func() int { return 3 }))
		time.Sleep(80 * time.Second)
		assert.InDelta(t, 93, f.offer(200, 5*time.Second, onFirst(sluice.Call{})), 3)
		assert.Zero(t, f.guards[2].Stats().Limits[0].Lent)
		f.assertNoThrottle()
	})
}

func TestAPeerWithOtherLimitsLendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSharingFleet(t, 2, calm, sluice.Config{Limits: perSecond(100)})
		f.start()
		other := f.start(func(c *sluice.Config) { c.Limits = perSecond(1000) })
		time.Sleep(2 * time.Second)
		assert.InDelta(t, 47.5, f.offer(200, 3*time.Second, onFirst(sluice.Call{MaxWait: briefWait})), 1)
		assert.InDelta(t, 10, other.Stats().Fleet.Dropped, 9, "counted, and not asked for ever")
	})
}

func TestMalformedAndReplayedMessagesAreDroppedAndCounted(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		f.offer(200, time.Second, onFirst(sluice.Call{}))
		time.Sleep(time.Second)
		lent, borrowed, _ := f.traded()
		outsider, heard := f.network.port(), f.network.messages()
		for _, message := range append(heard, "", "{", `{"v":2,"from":1,"seq":1}`, `{"v":1,"from":1,"seq":1,"ask":{}}`) {
			outsider.Publish(`sluice/1/"default"/quota`, []byte(message))
		}
		time.Sleep(time.Second)
		lentAfter, borrowedAfter, _ := f.traded()
		assert.Equal(t, [2]uint64{lent, borrowed}, [2]uint64{lentAfter, borrowedAfter})
		var dropped int
		for _, g := range f.guards {
			dropped += int(g.Stats().Fleet.Dropped)
		}
		assert.GreaterOrEqual(t, dropped, len(heard)+4*5)
	})
}

func TestMessagesNameNoAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := []sluice.Limit{{Name: "shop", Quota: 100, Per: time.Second, By: sluice.ByAccount}}
		f := newSharingFleet(t, 2, calm, sluice.Config{Limits: limits}).startAll()
		assert.Greater(t, f.offer(200, time.Second, onFirst(sluice.Call{Account: "secret"})), 80.0)
		assert.NotContains(t, fmt.Sprint(f.network.messages()), "secret")
	})
}

func TestARelayThatMisbehavesLeavesTheStaticShare(t *testing.T) {
	for name, trouble := range map[string]func(hung chan struct{}){
		"panics": func(chan struct{}) { panic("relay") },
		"exits":  func(chan struct{}) { runtime.Goexit() },
		"hangs":  func(hung chan struct{}) { <-hung },
	} {
		inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
			hung := make(chan struct{})
			defer close(hung)
			portOf(f.guards[0]).trouble = func() { trouble(hung) }
			assert.InDelta(t, 19, f.offer(200, 3*time.Second, onFirst(sluice.Call{})), 1, name)
			assert.Error(t, f.guards[0].Close(), name)
		})
	}
}

func TestCloseWaitsForTheLoansToEnd(t *testing.T) {
	inSharingFleet(t, func(t *testing.T, f *sharingFleet) {
		defer f.flood(0, 16, sluice.Call{})()
		time.Sleep(2 * time.Second)
		var restarts sync.WaitGroup
		for i := 1; i < 5; i++ {
			restarts.Go(func() { assert.NoError(t, f.guards[i].Close()) })
		}
		restarts.Wait()
		for range 4 {
			f.start()
		}
		for i := 5; i < 9; i++ {
			defer flood(2, func(ctx context.Context) error { return send(ctx, f.guards[i], f.provider, sluice.Call{}) })()
		}
		time.Sleep(2 * time.Second)
	})
}

// A directPort is a sluice.DirectRelay that notes whom it sends to.
type directPort struct {
	*port
	addr string
	to   *sync.Map
}

func (p directPort) Addr() string { return p.addr }

func (p directPort) SendTo(addr, topic string, message []byte) {
	p.to.Store(addr, true)
	p.Publish(topic, message)
}

func TestADirectRelayIsToldWhomEachMessageIsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var to sync.Map
		f := newSharingFleet(t, 2, calm, sluice.Config{Limits: perSecond(100)})
		f.startAll(func(c *sluice.Config) {
			c.Partition.Relay = directPort{f.network.port(), fmt.Sprint("host ", len(f.guards)), &to}
		})
		assert.Greater(t, f.offer(200, time.Second, onFirst(sluice.Call{})), 80.0)
		var addrs []string
		to.Range(func(addr, _ any) bool { addrs = append(addrs, addr.(string)); return true })
		assert.ElementsMatch(t, []string{"", "host 0", "host 1"}, addrs)

		long := directPort{f.network.port(), string(make([]byte, 257)), &to}
		_, err := sluice.New(sluice.Config{Partition: sluice.Partition{Relay: long, Borrow: true}})
		assert.ErrorContains(t, err, "Addr has 257 bytes")
	})
}
