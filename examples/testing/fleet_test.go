package shop

import (
	"context"
	"flag"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

var instances = flag.Int("instances", 3, "the size of the fleet, as each instance is told it")

func TestThreeInstancesNeverDrawAThrottle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := []sluice.Limit{{Quota: 30, Per: time.Second}}
		api := sluicetest.NewProvider(sluicetest.ProviderConfig{Limits: limits, Jitter: 20 * time.Millisecond})
		run := func(life time.Duration) { // one process, calling flat out
			g, err := sluice.New(sluice.Config{Limits: limits, Partition: sluice.Partition{Instances: *instances}})
			if err != nil {
				panic(err)
			}
			defer g.Close()
			for began := time.Now(); time.Since(began) < life; time.Sleep(10 * time.Millisecond) {
				_, _ = sluice.Do(t.Context(), g, sluice.Call{}, func(ctx context.Context) (any, error) {
					return nil, api.Call(ctx, sluice.Call{})
				})
			}
		}
		var fleet sync.WaitGroup
		fleet.Go(func() { run(time.Minute) })
		fleet.Go(func() { run(time.Minute) })
		fleet.Go(func() { run(45 * time.Second); run(15 * time.Second) }) // restarts
		time.AfterFunc(10*time.Second, func() { api.SetDown(true) })
		time.AfterFunc(20*time.Second, func() { api.SetDown(false) })
		fleet.Wait()
		if seen := api.Stats(); seen.Throttled > 0 || seen.Failed == 0 || seen.Served < 900 {
			t.Errorf("want no throttle, an outage and 900 calls served; got %+v", seen)
		}
	})
}
