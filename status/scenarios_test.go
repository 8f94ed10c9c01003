package status

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

type (
	call   = sluice.Call
	limits = []sluice.Limit
	start  = func(context.Context, *scene)
)

var errDown = errors.New("down")

func app(quota int) sluice.Limit { return sluice.Limit{Name: "app", Quota: quota, Per: time.Second} }

func only(endpoint string, quota int) sluice.Limit {
	return sluice.Limit{Name: endpoint, Quota: quota, Per: time.Second, Endpoints: []string{endpoint}}
}

func shop(quota int, by sluice.By) sluice.Limit {
	return sluice.Limit{Name: "shop", Quota: quota, Per: time.Second, By: by}
}

func with(l ...sluice.Limit) sluice.Config { return sluice.Config{Limits: l} }

func flood(workers int, c call) start {
	return func(ctx context.Context, s *scene) { s.flood(ctx, workers, c) }
}

func steady(perSecond float64, c call) start {
	return func(ctx context.Context, s *scene) { s.steady(ctx, perSecond, c) }
}

// spread is a flood whose every worker has a name of its own.
func spread(workers int, named func(name string) call) start {
	return func(ctx context.Context, s *scene) {
		s.workers(ctx, workers, func(ctx context.Context, i int) error { return s.call(ctx, named(strconv.Itoa(i))) })
	}
}

func all(starts ...start) start {
	return func(ctx context.Context, s *scene) {
		for _, start := range starts {
			start(ctx, s)
		}
	}
}

func spendAtOnce(c call) start {
	return func(_ context.Context, s *scene) {
		ok, _ := s.guard.Allow(c)
		require.True(s.t, ok)
	}
}

func takes(d time.Duration) answer { return func(ctx context.Context) error { return pass(ctx, d) } }
func failsWith(err error) answer   { return func(context.Context) error { return err } }
func answersAgain(s *scene) bool   { return s.answered.Load() > 0 }

func playAll(t *testing.T, scenarios map[string]scenario) {
	for name, sc := range scenarios {
		t.Run(name, func(t *testing.T) { t.Parallel(); sc.play(t) })
	}
}

var (
	orders = call{Endpoint: "orders"}
	items  = call{Endpoint: "items"}
	bulk   = call{Endpoint: "sync", Priority: sluice.Background}
)

func TestScenariosOfLimits(t *testing.T) {
	playAll(t, map[string]scenario{
		"the demo's flood": {
			config: sluice.Config{Utilization: sluice.Auto, Limits: limits{app(100), only("orders", 20), shop(50, sluice.ByAccount)}},
			always: all(steady(10, call{Endpoint: "orders", Account: "0", Priority: sluice.Critical}), steady(12, call{Endpoint: "stock", Account: "1"})),
			cause: func(ctx context.Context, s *scene) {
				for i := range 3 {
					s.flood(ctx, 67, call{Endpoint: "sync", Account: strconv.Itoa(i), Priority: sluice.Background})
				}
			},
			want: []string{"amber limit slow_down app sync"},
		},
		"32 workers under 3,000 a minute": {
			config: with(sluice.Limit{Name: "app", Quota: 3000, Per: time.Minute}), cause: flood(32, items),
			want: []string{"amber limit buy_volume app items"},
		},
		"one account with 16 workers": {
			config: with(app(50), shop(25, sluice.ByAccount)), always: steady(8, call{Endpoint: "orders", Account: "small"}),
			cause: flood(16, call{Endpoint: "items", Account: "big"}), want: []string{"amber limit spread_accounts shop items big"},
		},
		"a new endpoint after a busy one": {
			always: func(ctx context.Context, s *scene) {
				ctx, cancel := context.WithTimeout(ctx, healthyFor)
				s.during(ctx, func() { s.steady(ctx, 22, orders) }, cancel)
			},
			cause: flood(100, items), want: []string{"amber limit buy_volume app items"},
		},
		"the full account is not the busiest": {
			config: with(app(500), sluice.Limit{Name: "shop", Quota: 5, Per: time.Second, By: sluice.ByAccount, Endpoints: []string{"orders"}}),
			always: steady(100, call{Endpoint: "items", Account: "innocent"}), cause: flood(8, call{Endpoint: "orders", Account: "guilty"}),
			want: []string{"amber limit spread_accounts shop orders guilty"},
		},
		"the full pair is not of the busiest account": {
			config: with(shop(10, sluice.ByAccount|sluice.ByEndpoint)),
			always: func(ctx context.Context, s *scene) {
				s.arrivals(ctx, 60, func(ctx context.Context, n int) error {
					return s.call(ctx, call{Endpoint: strconv.Itoa(n % 30), Account: "innocent"})
				})
			},
			cause: flood(8, call{Endpoint: "orders", Account: "guilty"}), want: []string{"amber limit spread_accounts shop orders guilty"},
		},
		"every account is full": {
			config: with(shop(2, sluice.ByAccount)), cause: all(spread(30, ofAccount), spread(30, ofAccount)),
			want: []string{"amber limit spread_accounts shop"}, says: []string{"No one account stands out"},
		},
		"a flood with no endpoint": {
			always: steady(3, orders), cause: flood(60, call{}), want: []string{"amber limit buy_volume app"}, says: []string{"Calls that name no endpoint have"},
		},
		"40 equal endpoints": {
			cause: spread(40, func(name string) call { return call{Endpoint: name} }),
			want:  []string{"amber limit buy_volume app"}, says: []string{"No one endpoint stands out"},
		},
		"one account floods a shared limit": {
			always: steady(5, call{Endpoint: "items", Account: "small"}), cause: flood(40, call{Endpoint: "items", Account: "big"}),
			want: []string{"amber limit buy_volume app items big"},
		},
		"one account floods a fair line": {
			config: sluice.Config{Fair: true}, always: all(steady(12, call{Account: "a"}), steady(13, call{Account: "b"})),
			cause: flood(60, call{Account: "big"}), want: []string{"amber limit buy_volume app big"},
		},
		"a few costly calls among many cheap ones": {
			config: with(sluice.Limit{Name: "app", Quota: 500, Per: time.Second}), always: steady(50, orders),
			cause: flood(2, call{Endpoint: "export", Cost: 200}), want: []string{"amber limit buy_volume app export"},
		},
		"the second of two full limits refuses critical calls": {
			config: with(only("sync", 20), only("orders", 10)),
			cause:  all(flood(200, bulk), steady(30, call{Endpoint: "orders", Priority: sluice.Critical})),
			want:   []string{"red limit buy_volume orders orders", "amber limit slow_down sync sync"}, says: []string{"critical)"},
		},
		"two full keys": {
			config: sluice.Config{Keys: []sluice.Key{{Name: "a", Limits: limits{app(20)}}, {Name: "b", Limits: limits{app(20)}}}},
			cause:  flood(60, items), want: []string{"amber limit buy_volume a/app items", "amber limit buy_volume b/app items"},
		},
		"the tighter of two limits that are nearly alike": {
			config: with(sluice.Limit{Name: "loose", Quota: 55, Per: time.Second}, app(50), sluice.Limit{Name: "looser", Quota: 56, Per: time.Second}),
			cause:  flood(30, items), want: []string{"amber limit buy_volume app items"},
		},
		"two workers under 3 a second": {config: with(app(3)), cause: flood(2, items), want: []string{"amber limit buy_volume app items"}},
		"one slow worker that still fills it": {
			config: with(app(3)), cause: all(providerAnswers(takes(300*time.Millisecond)), flood(1, items)), want: []string{"amber limit buy_volume app items"},
		},
		"a background flood gets what steady calls leave": {
			always: steady(26, orders), cause: flood(100, bulk), want: []string{"amber limit slow_down app sync"},
		},
		"20 accounts, each full with one worker": {
			config: with(app(500), shop(5, sluice.ByAccount)), cause: spread(20, ofAccount), want: []string{"amber limit spread_accounts shop"},
		},
		"one worker under 1 a second": {config: with(app(1)), cause: flood(1, items), want: []string{"amber limit buy_volume app items"}},
		"a few calls that come too close together, and will not wait": {
			cause: steady(7, call{Endpoint: "items", MaxWait: sluice.NoWait}), want: []string{"red limit check_setup app items"},
		},
		"calls that will not wait": {
			cause: steady(100, call{Endpoint: "items", MaxWait: sluice.NoWait}), want: []string{"red limit buy_volume app items"},
		},
		"deadlines pass in the line": {cause: steady(80, items), want: []string{"red limit buy_volume app items"}},
		"tokens, under a limit on requests that has room": {
			config: with(app(50), sluice.Limit{Name: "tokens", Quota: 600_000, Per: time.Minute, Kind: sluice.Bucket, Burst: 10_000, Unit: sluice.Tokens}),
			always: steady(10, call{Endpoint: "embed", Units: sluice.Units{InputTokens: 10}}),
			cause:  flood(10, call{Endpoint: "chat", Units: sluice.Units{InputTokens: 1000}}), want: []string{"amber limit buy_volume tokens chat"},
		},
		"streams": {
			config: with(app(50), sluice.Limit{Name: "streams", Quota: 3, Kind: sluice.Concurrent}),
			cause:  all(providerAnswers(takes(time.Second)), flood(20, call{Endpoint: "chat"})), want: []string{"amber limit buy_volume streams chat"},
		},
		"a cache that loads one key at a time": {
			cause: func(ctx context.Context, s *scene) {
				c := cacheOn(s, sluice.CacheConfig[int, struct{}]{})
				var key atomic.Int64
				s.workers(ctx, 60, func(ctx context.Context, _ int) error { _, err := c.Get(ctx, int(key.Add(1))); return err })
			},
			want: []string{"amber limit batch app items"},
		},
	})
}

func ofAccount(name string) call { return call{Account: name} }

func cacheOn(s *scene, config sluice.CacheConfig[int, struct{}]) *sluice.Cache[int, struct{}] {
	config.Call, config.TTL = items, 5*time.Second
	config.Load = func(ctx context.Context, _ int) (struct{}, error) { return s.provider(ctx) }
	c, err := sluice.NewCache(s.guard, config)
	require.NoError(s.t, err)
	return c
}

func readsOf(keys int, perSecond float64, config sluice.CacheConfig[int, struct{}]) start {
	return func(ctx context.Context, s *scene) {
		c := cacheOn(s, config)
		s.arrivals(ctx, perSecond, func(ctx context.Context, n int) error { _, err := c.Get(ctx, n%keys); return err })
	}
}

func TestScenariosOfQuotas(t *testing.T) {
	day := sluice.Limit{Name: "day", Quota: 1000, Kind: sluice.Daily}
	each, vast := day, day
	each.By, vast.Quota, vast.Reserve = sluice.ByAccount, 2_000_000, 0.02
	playAll(t, map[string]scenario{
		"one account has spent 995 of 1,000": {
			config: with(app(5000), each), always: func(ctx context.Context, s *scene) {
				s.arrivals(ctx, 30, func(ctx context.Context, n int) error { return s.call(ctx, ofAccount(strconv.Itoa(n%50))) })
			},
			cause: func(ctx context.Context, s *scene) {
				for range 995 {
					require.NoError(s.t, s.guard.Wait(ctx, ofAccount("big")))
				}
			},
			want: []string{"amber quota spread_accounts day big"}, says: []string{"99.5% used by account “big”", "That leaves 5", "runs out in"}, lasts: true,
		},
		"a daily quota at 96% during a flood": {
			config: with(only("sync", 50), vast), always: spendAtOnce(call{Cost: 960_000}),
			cause: func(ctx context.Context, s *scene) {
				settings := s.guard.Settings()
				settings.Limits[1].Quota /= 2
				require.NoError(s.t, s.guard.Update(settings))
				s.flood(ctx, 100, bulk)
			},
			want: []string{"amber limit slow_down sync sync", "amber quota buy_volume day sync"}, says: []string{"96% used", "Reserve of 20,000", "runs out in"}, lasts: true,
		},
		"of two spent accounts, one is still calling": {
			config: with(each), cause: all(spendAtOnce(call{Account: "idle", Cost: 1000}), spendAtOnce(call{Account: "live", Cost: 1000}), steady(5, ofAccount("live"))),
			want: []string{"red quota spread_accounts day live"}, lasts: true,
		},
		"only the reserve is left": {
			config: with(app(50), sluice.Limit{Name: "day", Quota: 1000, Kind: sluice.Daily, Reserve: 0.99}), cause: steady(10, items),
			want: []string{"red quota buy_volume day items"}, says: []string{"Only 990 of its Reserve"}, lasts: true,
		},
		"the provider's own quota is spent": {
			always: steady(10, orders), cause: providerAnswers(failsWith(sluice.Mark(errDown, sluice.Verdict{Class: sluice.ClassExhausted, RetryAfter: 70 * time.Second}))),
			want: []string{"red quota buy_volume orders"}, over: answersAgain,
		},
	})
}

type roundTrip func(*http.Request) (*http.Response, error)

func (f roundTrip) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// overHTTP makes steady requests, which get that status and Retry-After while the provider is in trouble.
func overHTTP(status int, retryAfter string) start {
	return func(ctx context.Context, s *scene) {
		transport, err := sluicehttp.NewTransport(s.guard, sluicehttp.Config{Base: roundTrip(func(r *http.Request) (*http.Response, error) {
			resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("")), Request: r}
			switch _, err := s.provider(r.Context()); {
			case r.Context().Err() != nil:
				return nil, r.Context().Err()
			case err != nil:
				resp.StatusCode, resp.Header["Retry-After"] = status, []string{retryAfter}
			}
			return resp, nil
		})})
		require.NoError(s.t, err)
		s.arrivals(ctx, 20, func(ctx context.Context, _ int) error {
			r, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.example/", nil)
			resp, err := transport.RoundTrip(r)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		})
	}
}

func outage(always start, how answer, endpoint string) scenario {
	return scenario{always: always, cause: providerAnswers(how), want: []string{"red outage wait " + endpoint}, says: []string{"The provider is failing"}, over: answersAgain}
}

func TestScenariosOfTheProvider(t *testing.T) {
	hangs := takes(time.Hour)
	behindSlots := outage(steady(20, orders), hangs, "orders")
	behindSlots.config.MaxInFlight = 30
	playAll(t, map[string]scenario{
		"it hangs, and callers time out": outage(steady(20, orders), hangs, "orders"),
		"it hangs behind MaxInFlight":    behindSlots,
		"it hangs, and calls are few":    outage(steady(1, orders), hangs, "orders"),
		"it fails at once":               outage(steady(20, orders), failsWith(errDown), "orders"),
		"503 with Retry-After: 0":        outage(overHTTP(503, "0"), failsWith(errDown), "api.example"),
		"503 with Retry-After: 1":        outage(overHTTP(503, "1"), failsWith(errDown), "api.example"),
		"503 with Retry-After: 30":       outage(overHTTP(503, "30"), failsWith(errDown), "api.example"),
		"a failure that asks for a wait": outage(steady(20, orders), failsWith(sluice.Mark(errDown, sluice.Verdict{RetryAfter: 5 * time.Second})), "orders"),
		"it fails behind a cache":        outage(readsOf(20, 50, sluice.CacheConfig[int, struct{}]{StaleFor: time.Hour}), failsWith(errDown), "items"),
		"it hangs, and nobody times out": {
			always: func(ctx context.Context, s *scene) {
				s.arrivals(ctx, 10, func(ctx context.Context, _ int) error { // another endpoint is well
					_, err := sluice.Do(ctx, s.guard, items, func(context.Context) (int, error) { return 0, nil })
					return err
				})
				s.workers(ctx, 4, func(ctx context.Context, _ int) error {
					return errors.Join(s.call(ctx, orders), pass(ctx, time.Second))
				})
			},
			cause: func(ctx context.Context, s *scene) {
				providerAnswers(func(context.Context) error { <-ctx.Done(); return nil })(ctx, s)
			},
			want: []string{"red outage wait orders"}, says: []string{"no reply for"},
		},
		"it fails for one account": {
			always: steady(20, call{Endpoint: "orders", Account: "well"}),
			cause: func(ctx context.Context, s *scene) {
				s.arrivals(s.life, 5, func(attempt context.Context, _ int) error {
					_, err := sluice.Do(attempt, s.guard, call{Endpoint: "orders", Account: "broken"}, func(context.Context) (int, error) {
						return 0, map[bool]error{true: errDown}[ctx.Err() == nil]
					})
					return err
				})
			},
			want: []string{"red outage wait orders broken"},
			over: func(s *scene) bool { return s.guard.Stats().Breakers[0].State == sluice.BreakerClosed },
		},
		"429 with Retry-After: 30": {
			always: overHTTP(429, "30"), cause: providerAnswers(failsWith(errDown)), want: []string{"red throttled slow_down api.example"}, over: answersAgain,
		},
		"the real quota is half the configured one": {
			cause: func(ctx context.Context, s *scene) {
				api := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: []sluice.Limit{{Quota: 20, Per: time.Second}}})
				providerAnswers(func(ctx context.Context) error {
					if err := api.Call(ctx, sluice.Call{}); err != nil {
						return sluice.Throttled(err, 0)
					}
					return nil
				})(ctx, s)
				s.flood(ctx, 20, items)
			},
			want: []string{"amber throttled slow_down app items"}, says: []string{"slowed from 40/s"},
		},
		"its replies say that little is left": {
			cause: func(ctx context.Context, s *scene) {
				providerAnswers(func(ctx context.Context) error {
					s.guard.Observe(ctx, items, sluice.Allowance{Quota: 1000, Remaining: 10, Reset: 5 * time.Second})
					return nil
				})(ctx, s)
				s.flood(ctx, 5, items)
			},
			want: []string{"amber throttled slow_down"}, says: []string{"little of its quota is left"},
		},
		"an expired token": {
			always: steady(10, call{Account: "shop"}), cause: providerAnswers(failsWith(sluice.ErrUnauthorized)), want: []string{"red permission fix_permission"},
		},
		"a revoked key": {
			config: sluice.Config{Keys: []sluice.Key{{Name: "a"}, {Name: "b"}}}, always: steady(10, orders),
			cause: providerAnswers(func(ctx context.Context) error {
				return map[string]error{"b": sluice.ErrUnauthorized}[sluice.KeyName(ctx)]
			}),
			want: []string{"amber permission fix_permission"}, says: []string{"key “b”"}, over: func(s *scene) bool { return !s.guard.Stats().Keys[1].Revoked },
		},
	})
}

func TestScenariosOfThisProgram(t *testing.T) {
	brokenStore := func(l sluice.Limit, always start, want string) scenario {
		store := new(sluicetest.Store)
		return scenario{
			config: sluice.Config{Store: store, Limits: limits{l}}, always: always, want: []string{want},
			cause: func(ctx context.Context, s *scene) {
				s.during(ctx, func() { store.OnWrite(func() error { return errDown }) }, func() { store.OnWrite(nil) })
			},
		}
	}
	backlog := func(always start) scenario {
		return scenario{
			always: always, want: []string{"amber backlog wait app shop"}, says: []string{"will be done in about"},
			cause: func(ctx context.Context, s *scene) {
				enqueue(ctx, s, s.runQueue(queue.Config[int]{}), 7000, queue.Job[int]{Call: ofAccount("shop")})
			},
			over: func(s *scene) bool { return s.queues[0].Stats().Ready == 0 },
		}
	}
	var size atomic.Int64
	size.Store(1)
	playAll(t, map[string]scenario{
		"MaxInFlight holds 98 callers": {
			config: sluice.Config{MaxInFlight: 2}, cause: all(providerAnswers(takes(220*time.Millisecond)), flood(100, items)),
			want: []string{"amber bound slow_down MaxInFlight items"}, says: []string{"98 calls waiting"},
		},
		"MaxInFlight is only a little tighter than the rate": {
			config: sluice.Config{MaxInFlight: 7}, cause: all(providerAnswers(takes(200*time.Millisecond)), flood(100, items)),
			want: []string{"amber bound slow_down MaxInFlight items"},
		},
		"MaxInFlight is only a little looser": {
			config: sluice.Config{MaxInFlight: 8}, cause: all(providerAnswers(takes(185*time.Millisecond)), flood(100, items)),
			want: []string{"amber limit buy_volume app items"},
		},
		"MaxInFlight makes deadlines pass": {
			config: sluice.Config{MaxInFlight: 2}, cause: func(ctx context.Context, s *scene) {
				providerAnswers(func(context.Context) error { time.Sleep(220 * time.Millisecond); return nil })(ctx, s)
				s.steady(ctx, 70, items)
			},
			want: []string{"red bound slow_down MaxInFlight items"},
		},
		"MaxWaiters": {
			config: sluice.Config{MaxWaiters: 20}, cause: flood(50, items),
			want: []string{"red bound slow_down MaxWaiters items", "amber limit buy_volume app items"},
		},
		"MaxLoads": {
			cause: all(providerAnswers(takes(time.Second)), readsOf(1e6, 20, sluice.CacheConfig[int, struct{}]{MaxLoads: 2})),
			want:  []string{"red bound slow_down MaxLoads items"},
		},
		"a pause": {
			always: steady(10, ofAccount("shop")), want: []string{"red bound check_setup Pause shop"},
			cause: func(ctx context.Context, s *scene) {
				target := sluice.Target{Account: "shop"}
				s.during(ctx, func() { require.NoError(s.t, s.guard.Pause(target, sluice.Forever)) }, func() { s.guard.Resume(target) })
			},
		},
		"degraded mode": {
			always: all(steady(10, orders), steady(9, bulk)), want: []string{"red setup check_setup"}, says: []string{"Degraded", "refused"},
			cause: func(ctx context.Context, s *scene) {
				settings := s.guard.Settings()
				toggle := func() { settings.Degraded = !settings.Degraded; _ = s.guard.Update(settings) }
				s.during(ctx, toggle, toggle)
			},
		},
		"the store fails under a daily quota": brokenStore(sluice.Limit{Name: "day", Quota: 5000, Kind: sluice.Daily}, steady(10, orders), "red store check_setup"),
		"the store fails under a rate":        brokenStore(app(50), steady(10, orders), "amber store check_setup"),
		"the store fails under a cache": brokenStore(sluice.Limit{Name: "streams", Quota: 50, Kind: sluice.Concurrent},
			readsOf(20, 10, sluice.CacheConfig[int, struct{}]{}), "amber store check_setup"),
		"discovery fails": {
			config: sluice.Config{Partition: sluice.Partition{Discover: func(context.Context) (sluice.Fleet, error) { return sluice.Fleet{Size: int(size.Load())}, nil }}},
			always: steady(10, orders), want: []string{"amber fleet check_setup"},
			cause: func(ctx context.Context, s *scene) { s.during(ctx, func() { size.Store(0) }, func() { size.Store(1) }) },
		},
		"a fleet grows, and the share is too small": {
			always: steady(20, orders), want: []string{"red limit buy_volume app orders"},
			cause: func(ctx context.Context, s *scene) {
				resize := func(n int) func() {
					return func() { _ = s.guard.Update(sluice.Settings{Limits: limits{app(50)}, Instances: n}) }
				}
				s.during(ctx, resize(5), resize(1))
			},
			over: func(s *scene) bool { return s.guard.Stats().Fleet.Divisor == 1 },
		},
		"slow jobs wait for workers": {
			cause: func(ctx context.Context, s *scene) {
				providerAnswers(takes(15*time.Second))(s.life, s)
				enqueue(ctx, s, s.runQueue(queue.Config[int]{Workers: 2}), 40, queue.Job[int]{})
			},
			want: []string{"amber backlog wait"}, lasts: true,
		},
		"jobs wait for MaxInFlight": {
			config: sluice.Config{MaxInFlight: 2}, cause: func(ctx context.Context, s *scene) {
				providerAnswers(takes(200*time.Millisecond))(s.life, s)
				enqueue(ctx, s, s.runQueue(queue.Config[int]{}), 2000, queue.Job[int]{})
			},
			want: []string{"amber backlog wait"}, says: []string{"“MaxInFlight” holds it back"}, lasts: true,
		},
		"a queue paces 7,000 jobs":                    backlog(nil),
		"a queue paces 7,000 jobs beside other calls": backlog(steady(15, orders)),
	})
}

func enqueue(ctx context.Context, s *scene, q *queue.Queue[int], n int, job queue.Job[int]) {
	for range n {
		_, err := q.Enqueue(ctx, job)
		require.NoError(s.t, err)
	}
}

// borrowing makes the guard one of five, whose others are idle.
func borrowing(load start) scenario {
	network := sluicetest.NewFleet(sluicetest.FleetConfig{Network: sluicetest.Network{Latency: time.Millisecond, Jitter: 2 * time.Millisecond}, Seed: 1})
	config := func(rank int) sluice.Config {
		return sluice.Config{Limits: limits{app(100)}, Partition: sluice.Partition{Instances: 5, Rank: rank, Relay: network.Join(), Borrow: true}}
	}
	return scenario{config: config(1), cause: load, always: func(ctx context.Context, s *scene) {
		for rank := 2; rank <= 5; rank++ {
			peer, err := sluice.New(config(rank))
			require.NoError(s.t, err)
			s.during(ctx, func() {}, func() { _ = peer.Close() })
		}
	}}
}

func TestScenariosOfBorrowing(t *testing.T) {
	full := borrowing(flood(100, items))
	full.want = []string{"amber limit buy_volume app items"}
	playAll(t, map[string]scenario{"peers lend enough": borrowing(steady(35, items)), "the whole fleet's quota is in use": full})
}

func TestScenariosWithNothingWrong(t *testing.T) {
	playAll(t, map[string]scenario{
		"100 calls in a burst, of 5,000 an hour": {
			config: with(sluice.Limit{Name: "hour", Quota: 5000, Per: time.Hour, Burst: 5000}), cause: func(ctx context.Context, s *scene) {
				for range 100 {
					require.NoError(s.t, s.guard.Wait(ctx, items))
				}
			},
		},
		"70% of the rate, at random": {cause: steady(28, items)},
		"ten at once each second": {cause: func(ctx context.Context, s *scene) {
			s.workers(ctx, 10, func(ctx context.Context, _ int) error {
				next := time.Now().Add(time.Second)
				return errors.Join(s.call(ctx, items), pass(ctx, time.Until(next)))
			})
		}},
		"many accounts that each wait now and then": {
			config: with(shop(2, sluice.ByAccount)), cause: func(ctx context.Context, s *scene) {
				s.arrivals(ctx, 30, func(ctx context.Context, n int) error { return s.call(ctx, ofAccount(strconv.Itoa(n/2%200))) })
			},
		},
		"one attempt in 50 fails, and is retried": {always: steady(20, items), cause: func(ctx context.Context, s *scene) {
			var n atomic.Int64
			providerAnswers(func(context.Context) error { return map[int64]error{0: errDown}[n.Add(1)%50] })(ctx, s)
		}},
		"replies that always take half a minute": {cause: all(providerAnswers(takes(30*time.Second)), flood(5, items))},
		"two long downloads after a quick call": {cause: func(ctx context.Context, s *scene) {
			require.NoError(s.t, s.call(ctx, items))
			for range 2 {
				s.running.Go(func() {
					_, _ = sluice.Do(ctx, s.guard, items, func(ctx context.Context) (int, error) { return 0, pass(ctx, 40*time.Second) })
				})
			}
		}},
		"a cache that mostly hits": {cause: readsOf(20, 100, sluice.CacheConfig[int, struct{}]{})},
		"jobs that wait for the night, or a paused account": {cause: func(ctx context.Context, s *scene) {
			q := s.runQueue(queue.Config[int]{OffPeak: queue.Window{From: 2 * time.Hour, To: 3 * time.Hour}})
			require.NoError(s.t, q.Pause("closed"))
			enqueue(ctx, s, q, 100, queue.Job[int]{OffPeak: true})
			enqueue(ctx, s, q, 100, queue.Job[int]{Call: ofAccount("closed")})
			s.arrivals(ctx, 10, func(ctx context.Context, _ int) error { _, err := q.Enqueue(ctx, queue.Job[int]{}); return err })
		}},
	})
}
