package comingfrom

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
)

// This needs a Redis server, so it is compiled and not run.
func Example_redisRate() {
	ctx, shop := context.Background(), "shop-7"
	client := redis.NewClient(&redis.Options{})
	defer client.Close()

	limiter := redis_rate.NewLimiter(client)
	result, err := limiter.Allow(ctx, shop, redis_rate.PerSecond(30))
	if err != nil {
		log.Print(err)
		return
	}
	ok, retryAfter := result.Allowed > 0, result.RetryAfter
	fmt.Println(ok, retryAfter)
}

// One instance of three has a third of each shop's burst.
func Example_insteadOfRedisRate() {
	g, err := sluice.New(sluice.Config{
		Limits:      []sluice.Limit{{Kind: sluice.Bucket, Quota: 30, Per: time.Second, Burst: 30, By: sluice.ByAccount}},
		Utilization: 1,
		Partition:   sluice.Partition{Instances: 3},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	shop := "shop-7"
	room, _ := g.Remaining(sluice.Call{Account: shop})
	ok, retryAfter := g.Allow(sluice.Call{Account: shop})
	fmt.Println(room.Remaining, ok, retryAfter)
	// Output: 10 true 0s
}
