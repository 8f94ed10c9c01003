// Package queue keeps jobs until a [sluice.Guard] lets them through, so that a
// throttle or an outage delays a write and never loses it.
//
// With a [sluice.Store], a job is on disk when [Queue.Enqueue] returns.
// [Queue.Run] hands jobs to the handler by priority and then age, passing over
// the accounts and endpoints that the guard refuses. Delivery is at least once:
// send the job's ID, from [DeliveryFrom], as the provider's idempotency key.
// The handler may use the guard or its HTTP client: a call on the same guard,
// with the handler's context, runs on the job's permit.
//
// A throttle, an open breaker or a spent quota postpones a job at no cost to its
// attempts. Other failures are retried with backoff. A job that cannot succeed
// becomes a [DeadLetter], which is kept, and reported in each [Digest], until
// someone requeues or deletes it.
//
// Waiting jobs can be found with [Queue.Job] and [Queue.Jobs], removed with
// [Queue.Cancel], and held with [Queue.Pause]. Before a disk goes away,
// [Queue.Drain] waits for its jobs, or [Queue.HandOver] moves them to a peer.
package queue
