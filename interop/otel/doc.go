// Package otel tests that the spans of otelhttp and otelgrpc go under sluice's attempts. It is a
// module of its own, so that users of contrib/otel do not depend on those.
package otel
