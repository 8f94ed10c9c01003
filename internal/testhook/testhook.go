// Package testhook lets sluicetest reach what other packages keep private.
package testhook

// VerdictOn is the root package's func(error, func(error) Verdict) Verdict, whose
// types cannot be named here.
var VerdictOn any

// DeliveryKey is the context key of a queue.Delivery.
type DeliveryKey struct{}
