// Package sluiceotel reports a [sluice.Guard] to OpenTelemetry: its statistics as metrics, and the
// waits and attempts of each call on the caller's trace.
//
// The metrics are those of contrib/prometheus, and traffic cannot add series to them. No span or
// metric holds an account, a cache key or the text of an error.
package sluiceotel

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/queue"
)

const scopeName = "github.com/sluice/sluice/contrib/otel"

// A Queue is a [queue.Queue] of any payload type.
type Queue interface{ Stats() queue.Stats }

// RegisterMetrics reports g, its caches and the queues that run on it, until the registration is
// ended. It reads their statistics at each collection, and adds nothing to a call. A nil provider is the
// global one. Guards that share a provider need different names, which become the attribute "guard".
func RegisterMetrics(provider metric.MeterProvider, g *sluice.Guard, queues ...Queue) (metric.Registration, error) {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	meter, queues := provider.Meter(scopeName), slices.Clone(queues)
	instruments := map[*metrics.Metric]metric.Float64Observable{}
	var all []metric.Observable
	for _, m := range metrics.All {
		instrument, err := newInstrument(meter, m)
		if err != nil {
			return nil, fmt.Errorf("sluiceotel: metric %s: %w", m.Name, err)
		}
		instruments[m], all = instrument, append(all, instrument)
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats := g.Stats()
		for _, s := range metrics.Read(stats, queues) {
			attributes := []attribute.KeyValue{text("guard", stats.Name)}
			for i, label := range s.Labels {
				attributes = append(attributes, attribute.String(label, s.Values[i]))
			}
			o.ObserveFloat64(instruments[s.Metric], s.Value, metric.WithAttributes(attributes...))
		}
		return nil
	}, all...)
}

// newInstrument names m so that an export to Prometheus gives the name that contrib/prometheus does.
func newInstrument(meter metric.Meter, m *metrics.Metric) (metric.Float64Observable, error) {
	var unit string
	switch {
	case strings.HasSuffix(m.Name, "_seconds"):
		unit = "s"
	case strings.HasSuffix(m.Name, "_bytes"):
		unit = "By"
	}
	if m.Counter {
		return meter.Float64ObservableCounter("sluice."+m.Name, metric.WithDescription(m.Help), metric.WithUnit(unit))
	}
	return meter.Float64ObservableGauge("sluice."+m.Name, metric.WithDescription(m.Help), metric.WithUnit(unit))
}

// text is for a user's name, which would fail a whole export if it were not UTF-8.
func text(key, name string) attribute.KeyValue {
	return attribute.String(key, metrics.LabelValue(name))
}
