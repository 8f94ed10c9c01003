package sluiceotel

import (
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice"
)

// NewTracer returns a [sluice.Config.Tracer], which any number of guards may share. A nil provider is the global one.
//
// Under the caller's span it puts the spans "sluice.wait", "sluice.attempt" and "sluice.hedge". What the
// guarded function starts, as otelhttp and otelgrpc do, goes under its attempt. Throttles, retries,
// refusals, stale answers and changes of a breaker are events of the caller's span, such as
// "sluice.throttle". A call that is in no trace starts none.
func NewTracer(provider trace.TracerProvider) sluice.Tracer {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	return tracer{provider.Tracer(scopeName)}
}

type tracer struct{ trace.Tracer }

func (t tracer) Waited(ctx context.Context, step sluice.Step) {
	if trace.SpanContextFromContext(ctx).IsValid() {
		now := time.Now()
		_, span := t.Start(ctx, "sluice.wait", trace.WithTimestamp(now.Add(-step.Waited)), trace.WithAttributes(describe(&step)...))
		span.End(trace.WithTimestamp(now))
	}
}

func (t tracer) Attempt(ctx context.Context, step sluice.Step) (context.Context, func(sluice.Reason)) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ctx, func(sluice.Reason) {}
	}
	name := "sluice.attempt"
	if step.Hedge {
		name = "sluice.hedge"
	}
	ctx, span := t.Start(ctx, name, trace.WithAttributes(describe(&step)...))
	return ctx, func(reason sluice.Reason) {
		span.SetAttributes(named(nil, "sluice.reason", string(reason))...)
		// An absent object is an answer, and the loser of a hedge is canceled.
		if reason != "" && reason != sluice.ReasonNotFound && reason != sluice.ReasonCanceled {
			span.SetAttributes(attribute.String("error.type", string(reason)))
			span.SetStatus(codes.Error, string(reason))
		}
		span.End()
	}
}

func (tracer) Event(ctx context.Context, e sluice.Event) {
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	list := describe(&sluice.Step{Call: e.Call, Attempt: e.Attempt, Key: e.Key, Limit: e.Limit})
	list = named(named(named(list, "sluice.reason", string(e.Reason)), "sluice.breaker", string(e.Breaker)), "sluice.cache", e.Cache)
	if e.RetryAfter > 0 {
		list = append(list, attribute.Float64("sluice.retry_after_seconds", e.RetryAfter.Seconds()))
	}
	if e.Age > 0 {
		list = append(list, attribute.Float64("sluice.age_seconds", e.Age.Seconds()))
	}
	span.AddEvent("sluice."+string(e.Kind), trace.WithAttributes(list...))
}

func describe(step *sluice.Step) []attribute.KeyValue {
	list := append(make([]attribute.KeyValue, 0, 8), attribute.String("sluice.priority", step.Call.Priority.String()))
	list = named(named(list, "sluice.guard", step.Guard), "sluice.endpoint", step.Call.Endpoint)
	list = named(named(list, "sluice.key", step.Key), "sluice.limit", step.Limit)
	if step.Attempt > 0 {
		list = append(list, attribute.Int("sluice.attempt", step.Attempt))
	}
	return list
}

// named adds a name, unless it is empty.
func named(list []attribute.KeyValue, key, name string) []attribute.KeyValue {
	if name == "" {
		return list
	}
	return append(list, text(key, name))
}
