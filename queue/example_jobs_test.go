package queue_test

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
)

// withBacklog returns a queue in memory that has three jobs of one shop.
func withBacklog(guard *sluice.Guard) *queue.Queue[Shipment] {
	shipments, err := queue.New(guard, queue.Config[Shipment]{Handle: func(context.Context, Shipment) error { return nil }})
	check(err)
	for order := 1041; order <= 1043; order++ {
		_, err := shipments.Enqueue(context.Background(), queue.Job[Shipment]{
			Payload: Shipment{Order: order}, Call: sluice.Call{Account: "shop-7"}, Key: fmt.Sprint("ship-", order),
		})
		check(err)
	}
	return shipments
}

func ExampleQueue_Jobs() {
	ctx := context.Background()
	guard, err := sluice.New(sluice.Config{})
	check(err)
	defer guard.Close()
	shipments := withBacklog(guard)

	job, err := shipments.JobByKey("ship-1042")
	check(err)
	check(shipments.Cancel(job.ID))

	check(shipments.Pause("shop-7"))
	for job, err := range shipments.Jobs("shop-7") {
		check(err)
		fmt.Println(job.Key, job.State, job.Paused)
	}
	canceled, err := shipments.CancelAccount(ctx, "shop-7")
	check(err)
	check(shipments.Resume("shop-7"))

	shop := "shop-7"
	requeued, err := shipments.RequeueAll(ctx, queue.DeadFilter{Cause: queue.CauseUnauthorized, Account: &shop})
	check(err)
	fmt.Println(canceled, "canceled,", requeued, "requeued")
	// Output:
	// ship-1041 ready true
	// ship-1043 ready true
	// 2 canceled, 0 requeued
}

func ExampleQueue_HandOver() {
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	guard, err := sluice.New(sluice.Config{})
	check(err)
	defer guard.Close()
	leaver, peer := withBacklog(guard), withBacklog(guard)

	moved, err := leaver.HandOver(ctx, "orders-0", func(ctx context.Context, stream io.Reader) error {
		_, err := peer.Import(ctx, stream) // in a fleet, at the far end of a request
		return err
	})
	check(err)
	fmt.Println(moved, "moved, and the peer has", peer.Stats().Ready)
	// Output: 3 moved, and the peer has 6
}
