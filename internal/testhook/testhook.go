// Package testhook lets sluicetest reach what other packages keep private.
package testhook

// DeliveryKey is the context key of a queue.Delivery.
type DeliveryKey struct{}
