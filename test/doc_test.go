// Package test holds the tests of sluice's public API, one file for each behaviour.
package test
