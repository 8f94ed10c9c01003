package soak

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/queue"
)

// A jobLedger holds the jobs that were accepted and have not yet succeeded.
type jobLedger struct {
	last atomic.Uint64
	owed sync.Map
}

func (l *jobLedger) outstanding() (jobs []uint64) {
	for job := range l.owed.Range {
		jobs = append(jobs, job.(uint64))
	}
	return jobs
}

func (n *node) submitJob(ctx context.Context) {
	job := queue.Job[uint64]{Payload: n.jobs.last.Add(1), Call: n.anyCall()}
	if job.Call.Endpoint == "reports" { // it would wait for midnight
		job.Call.Endpoint = "sync"
	}
	if n.oneIn(4) {
		job.Sequence, job.NotBefore = fmt.Sprint(n.dice.IntN(3)), time.Now().Add(n.upTo(3*time.Second))
	}
	n.jobs.owed.Store(job.Payload, nil)
	if _, err := n.queue.Enqueue(ctx, job); err != nil {
		n.jobs.owed.Delete(job.Payload)
		n.tally.add("job refused")
	}
}

func (n *node) handleJob(ctx context.Context, job uint64) error {
	err := n.send(ctx, queue.DeliveryFrom(ctx).Call)
	if err == nil {
		n.jobs.owed.Delete(job)
		n.tally.add("job handled")
	}
	return err
}

func (n *node) requeueDead() {
	for dead, err := range n.queue.DeadLetters() {
		if assert.NoError(n.t, err) && assert.NoError(n.t, n.queue.Requeue(dead.ID)) {
			n.tally.add("job requeued")
		}
	}
}

// drainJobs stops the traffic, which outranks background jobs, and brings every
// slot's queue back. Each job that was ever accepted must then succeed.
func (w *world) drainJobs() {
	w.draining.Store(true)
	for slot, n := range w.nodes {
		if n == nil {
			w.join(slot)
		}
	}
	for end := time.Now().Add(5 * time.Minute); len(w.jobs.outstanding()) > 0 && time.Now().Before(end); {
		w.runFor(time.Second)
	}
	if !assert.Empty(w.t, w.jobs.outstanding(), "jobs were lost, or are stuck") {
		for slot, n := range w.nodes {
			w.t.Logf("slot %d: %+v", slot, n.queue.Stats())
		}
	}
}
