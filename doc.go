// Package sluice guards calls to a rate-limited API, with no external store. The
// provider never sees more than its quota, urgent calls go first, and when the
// provider throttles or fails, callers get an older answer or a later one.
//
// # Guarding calls
//
// A [Guard] stands for one provider. Give [New] the provider's published limits,
// and make each call through [Do]:
//
//	breaker → waiting line → limits → provider → classify → back off
//
// A [Call] says which limits apply and how urgent it is. The guarded function
// says what its errors mean with [Throttled], [Permanent], [ErrNotFound] or
// [Mark]. Any other error is transient, and is retried. [Guard.Allow] and
// [Guard.Wait] apply the limits alone.
//
// # Tokens, points and streams
//
// A limit with a [Unit] is charged the estimate in [Call.Units], and [Correct] replaces
// that with the real cost. A [Concurrent] limit counts the calls that are open, and
// [Guard.Hold] keeps a call open while its stream is read.
//
// # Many accounts
//
// The failures of one [Call.Account] open a breaker for it alone. With [Config.Fair],
// accounts take turns. [Guard.SetAccount] gives one a bigger quota or weight, and
// [Guard.Pause] stops its calls.
//
// # The promise
//
// With N instances, a [Sliding] limit lets each start at most ⌊Quota/N⌋ calls in
// any span of Per/Utilization, retries included. Known ranks share out the
// remainder. So network jitter up to Per × (1/Utilization − 1) cannot cause a
// throttle: 250 ms for a limit per second, by default. [Auto] takes the headroom
// from the replies instead. [Partition] sets or discovers N. With [Partition.Borrow] a busy instance also uses the shares that the
// others leave, and the fleet as a whole keeps to the same bound.
//
// # Slow providers
//
// [Config.Adaptive] fits the calls in flight to a service that only gets slower
// under load. With [Config.Hedge], a slow call in [Hedged] gets a second attempt
// from spare quota.
//
// # Calling less
//
// A [Cache] shares one load among its readers, batches keys, refreshes them ahead
// of expiry, and answers with the last good value while the provider cannot.
//
// # Running it
//
// [Guard.Stats], [Config.OnEvent], [Config.Logger] and [Config.Tracer] show why calls wait.
// [Guard.Update] changes the limits while they do, and a [SettingsFile] holds them in
// JSON, YAML or TOML. A [Store] keeps what the limits have spent, and cached values,
// across restarts.
//
// # Other packages
//
//   - sluicehttp guards an http.Client, and limits inbound requests.
//   - queue keeps writes until they can be sent, through outages and crashes.
//   - boltstore is a Store in one local file.
//   - sluicedns discovers the fleet from DNS.
//   - status serves a page that says what holds calls up, and who is behind it.
//   - planner works out the quota that a workload needs.
//   - sluicetest has a provider, a store and a fleet for your tests.
//   - contrib/gossip, contrib/grpc, contrib/otel and contrib/prometheus are modules of their own.
package sluice
