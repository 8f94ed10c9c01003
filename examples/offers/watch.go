package main

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/planner"
	"github.com/sluice/sluice/sluicetest"
)

const (
	offers    = 500
	hotOffers = 80 // the first ones
	quota     = 10 // calls a second
)

// A strategy says how often to refresh the offers that sell, and the rest.
type strategy struct {
	name      string
	hot, cold time.Duration
	batch     int
}

var (
	naive   = strategy{"naive", 30 * time.Second, 30 * time.Second, 1}
	tiered  = strategy{"tiered", 30 * time.Second, 10 * time.Minute, 1}
	batched = strategy{"tiered, batches of 20", 30 * time.Second, 10 * time.Minute, 20}

	strategies = []strategy{naive, tiered, batched}
)

// An offer is the provider's answer for one ID.
type offer struct{ fetched time.Time }

// watch keeps every offer warm in a cache, which closes with the guard.
func (s scenario) watch(g *sluice.Guard, api *sluicetest.Provider, how strategy) (*sluice.Cache[int, offer], error) {
	cache, err := sluice.NewCache(g, sluice.CacheConfig[int, offer]{
		Call:     sluice.Call{Endpoint: "offers"},
		TTL:      s.real(time.Hour),
		MaxBatch: how.batch,
		LoadMany: func(ctx context.Context, ids []int) (map[int]offer, error) {
			if err := api.Call(ctx, sluice.Call{Endpoint: "offers"}); err != nil {
				return nil, err
			}
			found := make(map[int]offer, len(ids))
			for _, id := range ids {
				found[id] = offer{fetched: time.Now()}
			}
			return found, nil
		},
	})
	if err != nil {
		return nil, err
	}
	ids := offerIDs()
	return cache, errors.Join(
		cache.KeepWarm(s.real(how.hot), ids[:hotOffers]...),
		cache.KeepWarm(s.real(how.cold), ids[hotOffers:]...),
	)
}

func offerIDs() []int {
	ids := make([]int, offers)
	for i := range ids {
		ids[i] = i
	}
	return ids
}

func (how strategy) plan() (planner.Plan, error) {
	return planner.Estimate(planner.Workload{Groups: []planner.Group{
		{Objects: hotOffers, Every: how.hot, MaxBatch: how.batch},
		{Objects: offers - hotOffers, Every: how.cold, MaxBatch: how.batch},
	}})
}
