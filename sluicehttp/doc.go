// Package sluicehttp puts a [sluice.Guard] under an http.Client, or in front of
// an http.Handler.
//
// # Outbound
//
// A [Transport] gives each request the guard's limits, retries and breaker, so
// an SDK that takes an http.Client needs no other change:
//
//	transport, err := sluicehttp.NewTransport(guard, sluicehttp.Config{Provider: sluicehttp.GitHub()})
//	client := &http.Client{Transport: transport}
//
// A [Provider] tells it how one API says "slow down", which may be with a 403,
// or with a 200 whose body holds an error. The zero Provider follows the HTTP
// standards. One that knows what a request costs in tokens or points estimates that, and
// corrects it as the caller reads the reply. [Config.Sign] signs each attempt after its
// wait, and [CacheConfig] adds a response cache for the routes that you choose.
//
// # Inbound
//
// [Middleware] applies a guard's limits to a server's clients, by address, user
// or route, and answers 429 to those who exceed them.
package sluicehttp
