package record

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type item struct {
	Name  string
	Price int
}

type hidden struct{ id int }

var loaded = time.Date(2025, 3, 1, 12, 0, 0, 0, time.UTC)

func TestRoundTrip(t *testing.T) {
	for _, text := range []string{"", "茶 <&>", "\ufffd", `\ufffd`, `\\ufffd`} {
		key, value := item{text, 1}, &item{text, 2}
		name, err := Name(key)
		require.NoError(t, err)
		encoded, err := Encode(key, value, loaded.In(time.FixedZone("", 3600)))
		require.NoError(t, err)
		record, err := Decode[item, *item](name, encoded)
		require.NoError(t, err)
		require.Equal(t, Record[item, *item]{1, key, value, loaded}, record)
	}
}

func TestWhatWouldComeBackChangedIsRefused(t *testing.T) {
	for _, key := range []any{hidden{1}, "\xff", math.Inf(1), 1, new(int)} {
		_, err := Name(key)
		require.Error(t, err, "key %#v", key)
	}
	for _, value := range []any{hidden{1}, &hidden{1}, item{Name: "\xff"}, "\\\xff", math.NaN()} {
		_, err := Encode(1, value, loaded)
		require.Error(t, err, "value %#v", value)
	}
	for _, value := range []any{struct{}{}, map[int]int{}, nil, []byte("\xff")} {
		_, err := Encode(1, value, loaded)
		require.NoError(t, err, "value %#v", value)
	}
}

func TestDecodeRefuses(t *testing.T) {
	name, err := Name(1)
	require.NoError(t, err)
	for encoded, want := range map[string]string{
		`{"v":1,`:                           "unexpected end",
		`{"key":1}`:                         "no format version",
		`{"v":2,"other":true}`:              ErrNewer.Error(),
		`{"v":1,"key":1,"value":{"Old":1}}`: "unknown field",
		`{"v":1,"key":1,"value":3}`:         "cannot unmarshal",
		`{"v":1,"key":2,"value":{}}`:        "key's type",
	} {
		_, err := Decode[int, item](name, []byte(encoded))
		require.ErrorContains(t, err, want)
	}
}

func TestAge(t *testing.T) {
	epoch := time.Unix(0, 0)
	for _, step := range []struct {
		loaded, now time.Time
		age         time.Duration
		known       bool
	}{
		{loaded, loaded.Add(time.Hour), time.Hour, true},
		{loaded, loaded.Add(-time.Millisecond), 0, true},
		{loaded, epoch, 0, false},
		{epoch, epoch.Add(time.Hour), time.Hour, false},
		{loaded, loaded.AddDate(500, 0, 0), 100 * 365 * 24 * time.Hour, true},
	} {
		age, known := (&Record[int, int]{Loaded: step.loaded}).Age(step.now)
		require.Equal(t, []any{step.age, step.known}, []any{age, known})
	}
}
