// Package sluiceprom exports the statistics of a [sluice.Guard] to Prometheus.
//
// Every label value comes from the configuration or from a fixed list. Accounts,
// endpoints and cache keys are never labels, so traffic cannot add series.
// The file alerts.yml holds sample alert rules.
package sluiceprom

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/queue"
)

// A Queue is a [queue.Queue] of any payload type.
type Queue interface{ Stats() queue.Stats }

// NewCollector returns a collector for g, its caches, and the queues that run
// on it. It reads their statistics at each scrape and adds nothing to a call.
// Guards that share a registry need different names, which become the label "guard".
func NewCollector(g *sluice.Guard, queues ...Queue) prometheus.Collector {
	c := &collector{guard: g, queues: slices.Clone(queues), descs: map[*metrics.Metric]*prometheus.Desc{}}
	name := prometheus.Labels{"guard": metrics.LabelValue(g.Stats().Name)}
	for _, m := range metrics.All {
		c.descs[m] = prometheus.NewDesc(nameOf(m), m.Help, m.Labels, name)
	}
	return c
}

type collector struct {
	guard  *sluice.Guard
	queues []Queue
	descs  map[*metrics.Metric]*prometheus.Desc
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, s := range metrics.Read(c.guard.Stats(), c.queues) {
		kind := prometheus.GaugeValue
		if s.Counter {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(c.descs[s.Metric], kind, s.Value, s.Values...)
	}
}

func nameOf(m *metrics.Metric) string {
	if m.Counter {
		return "sluice_" + m.Name + "_total"
	}
	return "sluice_" + m.Name
}
