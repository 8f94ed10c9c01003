// Package shop is a small client of a payment API, with the tests that its author might
// write. They use sluicetest, and most run on the simulated clock of testing/synctest.
//
//	go test ./examples/testing
//	go test ./examples/testing -run ThreeInstances -instances 2   # fails, as it should
package shop
