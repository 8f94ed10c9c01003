// Package sluicetest helps to test code that uses sluice, as httptest does for net/http.
// Nothing in it needs a network or a disk, so it works inside testing/synctest, where an
// hour's outage takes no time.
//
//   - A [Provider] is a rate-limited API, to call as a function, an http.RoundTripper or an http.Handler.
//   - A [Store] is a [sluice.Store] in memory that can fail, stall and crash. [TestStore] checks a store of your own.
//   - A [Fleet] gives guards their discovery and relay, with joins, leaves, loss and splits.
//   - A [Recorder] keeps a guard's events.
//   - [VerdictOf] reads the verdict on an error, and [WithDelivery] lets a test call a queue's handler.
//
// Every type is safe for concurrent use. Inside synctest, make each within the bubble that uses it.
// A bad argument is a mistake in the test, so it causes a panic that names it.
package sluicetest
