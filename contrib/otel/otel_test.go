package sluiceotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/queue"
)

const secret = "hunter2"

type rig struct {
	*sluice.Guard
	traces *sdktrace.TracerProvider
	spans  *tracetest.InMemoryExporter
	reader *sdkmetric.ManualReader
}

func newRig(t *testing.T, config sluice.Config) *rig {
	r := &rig{spans: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
	r.traces = sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.spans))
	config.Name, config.Tracer = "shop", NewTracer(r.traces)
	var err error
	r.Guard, err = sluice.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return r
}

func (r *rig) register(t *testing.T, queues ...Queue) {
	_, err := RegisterMetrics(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)), r.Guard, queues...)
	require.NoError(t, err)
}

func brief(attributes []attribute.KeyValue) (s string) {
	for _, a := range attributes {
		if key := strings.TrimPrefix(string(a.Key), "sluice."); key != "guard" && key != "priority" && key != "error.type" {
			s += fmt.Sprintf(" %s=%v", key, a.Value.AsInterface())
		}
	}
	return s
}

// trace runs work in a span, and lists by time all that came of it, each under its parent.
func (r *rig) trace(t *testing.T, work func(context.Context)) (lines []string) {
	r.spans.Reset()
	ctx, caller := r.traces.Tracer("test").Start(t.Context(), "caller")
	began := time.Now()
	work(ctx)
	synctest.Wait()
	caller.End()
	spans, names := r.spans.GetSpans(), map[string]string{}
	assert.NotContains(t, fmt.Sprintf("%+v", spans), secret)
	for _, s := range spans {
		names[s.SpanContext.SpanID().String()] = s.Name
	}
	slices.SortStableFunc(spans, func(a, b tracetest.SpanStub) int {
		return cmp.Or(a.StartTime.Compare(b.StartTime), cmp.Compare(b.Name, a.Name))
	})
	for _, s := range spans {
		if s.Name != "caller" {
			lines = append(lines, fmt.Sprintf("%s > %s %v-%v%s", names[s.Parent.SpanID().String()], s.Name, s.StartTime.Sub(began), s.EndTime.Sub(began), brief(s.Attributes)))
		}
		for _, e := range s.Events {
			lines = append(lines, fmt.Sprintf("%s: %s %v%s", s.Name, e.Name, e.Time.Sub(began), brief(e.Attributes)))
		}
	}
	return lines
}

// collect returns the values by name and attributes.
func (r *rig) collect(t *testing.T) map[string]float64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, r.reader.Collect(t.Context(), &data))
	values := map[string]float64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		var points []metricdata.DataPoint[float64]
		switch data := m.Data.(type) {
		case metricdata.Sum[float64]:
			require.True(t, data.IsMonotonic)
			points = data.DataPoints
		case metricdata.Gauge[float64]:
			points = data.DataPoints
		}
		for _, p := range points {
			guard, _ := p.Attributes.Value("guard")
			require.Equal(t, "shop", guard.AsString())
			values[m.Name+brief(p.Attributes.ToSlice())] += p.Value
		}
	}
	return values
}

func TestACallThatWaitsIsThrottledAndIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{Utilization: 1, Limits: []sluice.Limit{{Name: "loose", Quota: 100, Per: time.Second}, {Name: "app", Quota: 1, Per: time.Second}}})
		q, err := queue.New(r.Guard, queue.Config[int]{Name: "jobs", Handle: func(context.Context, int) error { return nil }})
		require.NoError(t, err)
		_, err = q.Enqueue(t.Context(), queue.Job[int]{})
		require.NoError(t, err)
		r.register(t, q)
		r.Allow(sluice.Call{})
		replies := []error{sluice.Mark(errors.New(secret), sluice.Verdict{Class: sluice.ClassThrottled, RetryAfter: 3 * time.Second, KeepRate: true}), nil}
		assert.Equal(t, []string{
			"caller > sluice.wait 0s-1s endpoint=orders limit=app attempt=1",
			"caller: sluice.throttle 1.1s endpoint=orders attempt=1 reason=throttled retry_after_seconds=3",
			"caller: sluice.retry 1.1s endpoint=orders attempt=1 reason=throttled",
			"caller > sluice.attempt 1s-1.1s endpoint=orders attempt=1 reason=throttled",
			"caller > sluice.wait 1.1s-4.1s endpoint=orders limit=provider attempt=2",
			"caller > sluice.attempt 4.1s-4.2s endpoint=orders attempt=2",
		}, r.trace(t, func(ctx context.Context) {
			_, err := sluice.Do(ctx, r.Guard, sluice.Call{Endpoint: "orders", Account: secret}, func(context.Context) (_ int, err error) {
				time.Sleep(100 * time.Millisecond)
				err, replies = replies[0], replies[1:]
				return 0, err
			})
			require.NoError(t, err)
		}))

		got, s := r.collect(t), r.Stats()
		for name, want := range map[string][2]float64{
			"sluice.calls": {2, float64(s.Calls)}, "sluice.admitted": {3, float64(s.Admitted)}, "sluice.retries": {1, float64(s.Retries)},
			"sluice.throttles": {1, float64(s.Throttles)}, "sluice.waits": {2, float64(s.Waits)}, "sluice.wait_seconds": {4, s.Waited.Seconds()},
			"sluice.limit_wait_seconds key= limit=app": {1, s.Limits[1].Waited.Seconds()}, "sluice.limit_spent key= limit=app": {3, float64(s.Limits[1].Spent)},
			"sluice.bound_wait_seconds bound=provider": {3, s.Bounds[0].Waited.Seconds()}, "sluice.queue_jobs queue=jobs state=ready": {1, float64(q.Stats().Ready)},
		} {
			assert.Equal(t, want, [2]float64{got[name], got[name]}, name)
		}
		names := map[string]bool{}
		for series := range got {
			names[strings.Fields(series)[0]] = true
		}
		for _, sample := range metrics.Read(s, []Queue{q}) {
			assert.True(t, names["sluice."+sample.Name], sample.Name)
		}
	})
}

func TestAHedge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{Hedge: &sluice.HedgeConfig{Delay: time.Second}})
		var runs atomic.Int32
		assert.Equal(t, []string{
			"caller > sluice.attempt 0s-1.5s attempt=1 reason=canceled",
			"sluice.attempt > sluice.hedge 1s-1.5s attempt=2",
			"sluice.hedge > request 1s-1.5s",
		}, r.trace(t, func(ctx context.Context) {
			_, err := sluice.Do(ctx, r.Guard, sluice.Call{}, sluice.Hedged(r.Guard, func(ctx context.Context) (int, error) {
				if runs.Add(1) == 1 {
					<-ctx.Done()
					return 0, ctx.Err()
				}
				_, span := r.traces.Tracer("test").Start(ctx, "request")
				defer span.End()
				time.Sleep(500 * time.Millisecond)
				return 1, nil
			}))
			require.NoError(t, err)
		}))
	})
}

func TestAStaleAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 1}})
		c, err := sluice.NewCache(r.Guard, sluice.CacheConfig[string, int]{
			Name: "stock", TTL: time.Second, StaleFor: time.Hour, Load: func(context.Context, string) (int, error) { return 0, errors.New(secret) },
		})
		require.NoError(t, err)
		c.Set(secret, 1)
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{
			"caller > sluice.attempt 0s-0s attempt=1 reason=failed",
			"caller: sluice.stale 0s reason=failed cache=stock age_seconds=5",
		}, r.trace(t, func(ctx context.Context) {
			result, err := c.Get(ctx, secret)
			require.NoError(t, err)
			require.True(t, result.Stale)
		}))
	})
}

func TestTrafficAddsNoSeriesAndNoTraces(t *testing.T) {
	r := newRig(t, sluice.Config{Limits: []sluice.Limit{{Name: "\xff", Quota: 10, Per: time.Second, By: sluice.ByAccount}}})
	r.register(t)
	series := func(from, to int) int {
		for i := from; i < to; i++ {
			call := sluice.Call{Endpoint: strconv.Itoa(i), Account: secret + strconv.Itoa(i), Attempts: 1}
			_, err := sluice.Do(t.Context(), r.Guard, call, func(context.Context) (int, error) { return 0, sluice.Throttled(nil, time.Hour) })
			require.Error(t, err)
		}
		values := r.collect(t)
		assert.NotContains(t, fmt.Sprint(values), secret)
		assert.Contains(t, values, `sluice.limit_quota key= limit="\xff"`)
		return len(values)
	}
	assert.Equal(t, series(0, 1), series(1, 1000))
	assert.Empty(t, r.spans.GetSpans())
}
