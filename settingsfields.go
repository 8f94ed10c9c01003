package sluice

import (
	"strings"
	"time"

	"github.com/sluice/sluice/internal/document"
)

// maxFileEndpoints bounds a list that YAML's aliases can repeat in every limit.
const maxFileEndpoints = 10_000

// readInto sets the fields of s that the file names. It replaces slices, and writes to none.
func (f SettingsFile) readInto(s *Settings) error {
	err := document.Read(f, func(v document.Value) {
		v.Fields([]document.Field{
			{Name: "limits", Read: func(v document.Value) { s.Limits = document.List(v, maxLimits, readLimit) }},
			{Name: "keys", Read: func(v document.Value) { s.Keys = document.List(v, maxKeys, readKey) }},
			{Name: "utilization", Read: func(v document.Value) { s.Utilization = readUtilization(v) }},
			{Name: "instances", Read: func(v document.Value) { s.Instances = v.Int(1) }},
			{Name: "rank", Read: func(v document.Value) { s.Rank = v.Int(0) }},
			{Name: "degraded", Read: func(v document.Value) { s.Degraded = v.Bool() }},
			{Name: "shed_below", Read: func(v document.Value) { s.ShedBelow = document.Enum(v, Background, Critical) }},
			{Name: "$schema", Read: func(v document.Value) { v.Text() }}, // for editors
		})
	})
	if err != nil {
		return badSettingsFile(err)
	}
	return nil
}

func readUtilization(v document.Value) float64 {
	if strings.EqualFold(v.Word(), "auto") {
		return Auto
	}
	return v.Number(minUtilization, 1, `a fraction from 0.001 to 1, or "auto"`)
}

func readKey(v document.Value) (k Key) {
	v.Fields([]document.Field{
		{Name: "name", Read: func(v document.Value) { k.Name = v.Text() }},
		{Name: "limits", Read: func(v document.Value) { k.Limits = document.List(v, maxLimits, readLimit) }},
		{Name: "background", Read: func(v document.Value) { k.Background = v.Bool() }},
	})
	return k
}

func readLimit(v document.Value) (l Limit) {
	var zone document.Value
	v.Fields([]document.Field{
		{Name: "name", Read: func(v document.Value) { l.Name = v.Text() }},
		{Name: "quota", Read: func(v document.Value) { l.Quota = v.Int(1) }},
		{Name: "unit", Read: func(v document.Value) { l.Unit = document.Enum(v, Requests, Points) }},
		{Name: "per", Read: func(v document.Value) { l.Per = v.Duration() }},
		{Name: "burst", Read: func(v document.Value) { l.Burst = v.Int(0) }},
		{Name: "kind", Read: func(v document.Value) { l.Kind = document.Enum(v, Sliding, Concurrent) }},
		{Name: "endpoints", Read: func(v document.Value) { l.Endpoints = document.List(v, maxFileEndpoints, document.Value.Text) }},
		{Name: "by", Read: func(v document.Value) { l.By = readBy(v) }},
		{Name: "location", Read: func(v document.Value) { zone, l.Location = v, v.Zone() }},
		{Name: "reserve", Read: func(v document.Value) { l.Reserve = v.Number(0, 1, "a fraction from 0 to below 1") }},
	})
	if l.Location != nil && l.Location != time.UTC && l.Kind != Fixed && !l.Kind.Calendar() { // the kind is likely forgotten
		zone.Refuse("left out, unless the kind is fixed, daily or monthly")
	}
	return l
}

func readBy(v document.Value) (by By) {
	for _, bit := range document.OneOrList(v, 2, func(v document.Value) int { return v.Choice("account", "endpoint") }) {
		by |= ByAccount << bit
	}
	return by
}
