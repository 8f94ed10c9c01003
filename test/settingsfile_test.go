package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

const twoLimits = `{"limits":[{"quota":5,"per":"1m","kind":"Bucket","by":"account"},{"quota":9,"kind":"daily","location":"Asia/Shanghai"}]}`

const everyField = `{
	"$schema": "settings.schema.json", "utilization": "AUTO", "instances": 3, "rank": 2, "degraded": true, "shedBelow": "Critical",
	"limits": [{"name": "out", "quota": 8e4, "unit": "OutputTokens", "per": "1m30s", "burst": "600", "endpoints": ["chat"], "by": ["Endpoint", "account"]}],
	"Keys": [{"name": "sync", "background": true, "limits": [{"quota": 10, "kind": "monthly", "reserve": 0.1}]}]
}`

func decodeFile(t testing.TB, text string) (f sluice.SettingsFile) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &f))
	return f
}

func applyFile(t testing.TB, f sluice.SettingsFile, to sluice.Settings) sluice.Settings {
	t.Helper()
	s, err := f.Apply(to)
	require.NoError(t, err)
	return s
}

func reloadFile(g *sluice.Guard, text string) error {
	var f sluice.SettingsFile
	if err := json.Unmarshal([]byte(text), &f); err != nil {
		return err
	}
	s, err := f.Apply(g.Settings())
	if err != nil {
		return err
	}
	return g.Update(s)
}

func TestASettingsFileMeansWhatItSaysAfterARoundTrip(t *testing.T) {
	shanghai, err := time.LoadLocation("Asia/Shanghai")
	require.NoError(t, err)
	for text, want := range map[string]sluice.Settings{
		twoLimits: {Limits: []sluice.Limit{
			{Quota: 5, Per: time.Minute, Kind: sluice.Bucket, By: sluice.ByAccount}, {Quota: 9, Kind: sluice.Daily, Location: shanghai},
		}},
		everyField: {
			Utilization: sluice.Auto, Instances: 3, Rank: 2, Degraded: true, ShedBelow: sluice.Critical,
			Limits: []sluice.Limit{{
				Name: "out", Quota: 80_000, Unit: sluice.OutputTokens, Per: 90 * time.Second, Burst: 600,
				Endpoints: []string{"chat"}, By: sluice.ByAccount | sluice.ByEndpoint,
			}},
			Keys: []sluice.Key{{Name: "sync", Background: true, Limits: []sluice.Limit{{Quota: 10, Kind: sluice.Monthly, Reserve: 0.1}}}},
		},
	} {
		f := decodeFile(t, text)
		assert.Equal(t, want, applyFile(t, f, sluice.Settings{}))
		written, err := json.Marshal(f)
		require.NoError(t, err)
		assert.JSONEq(t, text, string(written))
		assert.Equal(t, f, decodeFile(t, string(written)))
	}
}

func fleetMember(t *testing.T) *sluice.Guard {
	return newGuard(t, sluice.Config{
		Limits:      []sluice.Limit{{Name: "app", Quota: 100, Per: time.Second, Burst: 20, Endpoints: []string{"orders"}}},
		Utilization: 0.9, Partition: sluice.Partition{Instances: 4, Rank: 3},
	})
}

func TestReloadingLimitsLeavesTheRestAndInheritsNothing(t *testing.T) {
	g := fleetMember(t)
	updateSettings(t, g, func(s *sluice.Settings) { s.Degraded = true })
	require.NoError(t, reloadFile(g, `{"limits": [{"name": "app", "quota": 200, "per": "1s"}]}`))
	assert.Equal(t, sluice.Settings{
		Limits:      []sluice.Limit{{Name: "app", Quota: 200, Per: time.Second, Burst: 1, Location: time.UTC}},
		Utilization: 0.9, Instances: 4, Rank: 3, Degraded: true,
	}, g.Settings())
	assert.EqualValues(t, 50, g.Stats().Limits[0].Share)

	want := g.Settings()
	want.Degraded, want.Rank = false, 0
	require.NoError(t, reloadFile(g, `{"degraded": false, "rank": 0}`))
	assert.Equal(t, want, g.Settings(), "a zero that the file names counts")
}

func TestApplyLeavesItsArgumentAlone(t *testing.T) {
	g := fleetMember(t)
	given := g.Settings()
	applyFile(t, decodeFile(t, twoLimits), given)
	assert.Equal(t, g.Settings(), given)
	assert.Equal(t, given, applyFile(t, nil, given))

	got, err := sluice.SettingsFile{"instances": 9, "rank": "first"}.Apply(given)
	assert.ErrorContains(t, err, `rank is "first"`)
	assert.Equal(t, g.Settings(), got, "whoever ignores the error changes nothing")
}

func TestDecodingAgainForgetsTheEarlierFile(t *testing.T) {
	f := decodeFile(t, everyField)
	require.NoError(t, json.Unmarshal([]byte(twoLimits), &f))
	assert.Equal(t, decodeFile(t, twoLimits), f)
	require.Error(t, json.Unmarshal([]byte(`{"rank": 1, "limts": []}`), &f))
	assert.Equal(t, decodeFile(t, twoLimits), f)
}

var badFiles = map[string]string{
	`{"limts": []}`: `"limts" is not a field; use limits, keys, utilization, instances, rank, degraded, shed_below or $schema`,
	`{"instances": 2, "limits": [{"qota":1}]}`:                              `limits[0]."qota" is not a field; use name, quota, unit, per,`,
	`{"keys": [{"secret": "s3cr3t"}]}`:                                      `keys[0]."secret" is not a field; use name, limits or background`,
	`{"limits": [{"quota": 5, "per": 60}]}`:                                 `limits[0].per is 60; it must be a duration with a unit`,
	`{"limits": [{"quota": 5, "per": "60"}]}`:                               `limits[0].per is "60"; it must be a duration with a unit`,
	`{"limits": [{"quota": 5, "per": "1d"}]}`:                               `"24h"`,
	`{"limits": [{"quota": 5, "per": "1M"}]}`:                               `limits[0].per is "1M"`,
	`{"limits": [{"kind": "dayly"}]}`:                                       `limits[0].kind is "dayly"; it must be sliding, bucket, fixed, daily, monthly or concurrent`,
	`{"limits": [{"kind": 3}]}`:                                             `limits[0].kind is 3; it must be sliding,`,
	`{"limits": [{"unit": "words"}]}`:                                       `it must be requests, input_tokens, output_tokens, tokens or points`,
	`{"limits": [{"by": "shop"}]}`:                                          `limits[0].by is "shop"; it must be account or endpoint`,
	`{"limits": [{"location": "Beijing"}]}`:                                 `limits[0].location is "Beijing"; it must be a zone such as "Asia/Shanghai"`,
	`{"limits": [{"quota": 5, "per": "24h", "location": "Asia/Shanghai"}]}`: `it must be left out, unless the kind is fixed, daily or monthly`,
	`{"limits": [{"location": {}}]}`:                                        `limits[0].location is a set of fields`,
	`{"limits": [{"endpoints": "a, b"}]}`:                                   `limits[0].endpoints is "a, b"; it must be a list`,
	`{"limits": [{"quota": 1.5}]}`:                                          `limits[0].quota is 1.5; it must be a whole number from 1 up`,
	`{"limits": [{"quota": 5, "quota": 50}]}`:                               `"quota" is given twice`,
	`{"limits": [{"quota": 5, "Quota": 50}]}`:                               `limits[0].quota is given twice`,
	`{"limits": [{"per": "1s"}]}`:                                           `Limits[0].Quota is 0; it must be at least 1`,
	`{"limits": [{"quota": 5}]}`:                                            `Limits[0].Per is 0s`,
	`{"limits": [{"quota": 3, "kind": "daily"}]}`:                           `too little to split among 4 Instances`,
	`{"limits": [{"name": "app", "quota": 9, "kind": "daily"}]}`:            `limit "app" changes its Kind`,
	`{"limits": {"quota": 5}}`:                                              `limits is a set of fields; it must be a list`,
	`{"limits": [null]}`:                                                    `limits[0] has no value`,
	`{"limits": null}`:                                                      `limits has no value; it must be a list`,
	`{"limits": []}`:                                                        `it would remove every limit`,
	`{"instances": 0}`:                                                      `instances is 0; it must be a whole number from 1 up`,
	`{"instances": 2}`:                                                      `Rank is 3, but there are only 2 Instances`,
	`{"utilization": 0}`:                                                    `utilization is 0; it must be a fraction from 0.001 to 1, or "auto"`,
	`{"utilization": 80}`:                                                   `utilization is 80`,
	`{"utilization": -1024}`:                                                `utilization is -1024`,
	`{"shed_below": "high"}`:                                                `it must be background, normal or critical`,
	`{"degraded": 1}`:                                                       `degraded is 1; it must be true or false`,
	`[{"quota": 5}]`:                                                        `it must be one JSON object`,
}

func TestABadFileNamesItsCauseAndChangesNothing(t *testing.T) {
	g := fleetMember(t)
	before := g.Settings()
	for text, want := range badFiles {
		err := reloadFile(g, text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "s3cr3t")
	}
	for end := range len(everyField) {
		require.Error(t, reloadFile(g, everyField[:end]))
	}
	require.NoError(t, reloadFile(g, "{}"))
	require.NoError(t, reloadFile(g, "null"))
	assert.Equal(t, before, g.Settings())
}

func TestAFileStartsAGuard(t *testing.T) {
	g, err := decodeFile(t, everyField).NewGuard(sluice.Config{Limits: perSecond(1), Partition: sluice.Partition{Instances: 9}})
	require.NoError(t, err)
	defer g.Close()
	updated := newGuard(t, sluice.Config{})
	require.NoError(t, reloadFile(updated, everyField))
	assert.Equal(t, updated.Settings(), g.Settings())
	assert.Equal(t, sluice.ReasonShed, errorOf(t, g.Wait(t.Context(), sluice.Call{})).Reason)

	member, err := decodeFile(t, twoLimits).NewGuard(sluice.Config{Partition: sluice.Partition{Instances: 4}})
	require.NoError(t, err)
	defer member.Close()
	assert.Equal(t, 4, member.Settings().Instances)

	for _, text := range []string{"null", "{}", `{"utilization": "auto"}`, `{"limits": []}`} {
		_, err = decodeFile(t, text).NewGuard(sluice.Config{})
		assert.ErrorContains(t, err, "it names no limit")
	}
	_, err = decodeFile(t, twoLimits).NewGuard(sluice.Config{MaxWait: -1})
	assert.ErrorContains(t, err, "MaxWait")
}

func TestReadSettingsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.json")
	_, err := sluice.ReadSettingsFile(path, json.Unmarshal)
	require.ErrorIs(t, err, os.ErrNotExist)
	read := func(text string, unmarshal func([]byte, any) error) (sluice.SettingsFile, error) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return sluice.ReadSettingsFile(path, unmarshal)
	}

	largest := twoLimits + strings.Repeat(" ", 1<<20-len(twoLimits))
	for _, text := range []string{"\uFEFF" + twoLimits + "\r\n", largest} {
		f, err := read(text, json.Unmarshal)
		require.NoError(t, err)
		assert.Equal(t, decodeFile(t, twoLimits), f)
	}
	for text, want := range map[string]string{
		"": "it is empty", "\uFEFF\r\n": "it is empty", "{}": "it is empty",
		"{\x00}\x00": "not UTF-8", `{"limits": [{"name": "caf` + "\xe9" + `"}]}`: "not UTF-8",
		"{\n\"rank\": 1,\n}": "line 3: invalid character '}'",
	} {
		_, err := read(text, json.Unmarshal)
		assert.ErrorContains(t, err, want, "%q", text)
		assert.ErrorContains(t, err, path)
	}
	_, err = read(largest+" ", func([]byte, any) error { panic("the file was parsed") })
	assert.ErrorContains(t, err, "larger than 1 MiB")
	assert.ErrorContains(t, json.Unmarshal([]byte("{"+strings.Repeat(" ", 1<<20)+"}"), new(sluice.SettingsFile)), "larger than 1 MiB")
}

func TestTheJSONOfReleasedTypesIsAsItWas(t *testing.T) {
	written, err := json.Marshal(struct {
		sluice.Settings
		Own int
	}{sluice.Settings{Limits: []sluice.Limit{{Quota: 5, Per: time.Second, Kind: sluice.Bucket, By: sluice.ByAccount}}}, 7})
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"Limits": [{"Name": "", "Quota": 5, "Per": 1000000000, "Burst": 0, "Kind": 1, "Endpoints": null, "By": 1, "Location": null, "Reserve": 0}],
		"Keys": null, "Utilization": 0, "Instances": 0, "Rank": 0, "Degraded": false, "ShedBelow": 0, "Own": 7
	}`, string(written))
}

// Whatever decodes and applies must start a guard, and mean the same when it is written out again.
func FuzzSettingsFile(f *testing.F) {
	f.Add(twoLimits)
	f.Add(everyField)
	for text := range badFiles {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var file sluice.SettingsFile
		if file.UnmarshalJSON([]byte(text)) != nil {
			require.Nil(t, file)
			return
		}
		before := sluice.Settings{Limits: perSecond(10)}
		after, err := file.Apply(before)
		if err != nil {
			require.Equal(t, before, after)
			return
		}
		written, err := json.Marshal(file)
		require.NoError(t, err)
		require.Equal(t, after, applyFile(t, decodeFile(t, string(written)), before))

		g, err := file.NewGuard(sluice.Config{Limits: before.Limits})
		if after.Rank > max(after.Instances, 1) {
			require.ErrorContains(t, err, "Rank")
			return
		}
		require.NoError(t, err)
		require.NotEmpty(t, g.Stats().Limits)
		require.NoError(t, g.Close())
	})
}
