package ledger

import (
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/admit/meter"
)

func over(space map[string]string) *Ledger {
	return &Ledger{
		Scan: func(from string, visit func(string, []byte) bool) error {
			for _, key := range slices.Sorted(maps.Keys(space)) {
				if key >= from && !visit(key, []byte(space[key])) {
					break
				}
			}
			return nil
		},
		Write: func(keys []string, values [][]byte) error {
			for i, key := range keys {
				if space[key] = string(values[i]); values[i] == nil {
					delete(space, key)
				}
			}
			return nil
		},
	}
}

func TestRecordsComeBackUnderTheirOwnLimit(t *testing.T) {
	space := map[string]string{}
	l, name := over(space), Name{Key: "k", Limit: "a"}
	timed := Record{Lease: meter.Lease{Units: 3, Pace: 0.5, Until: 9}, State: meter.State{At: 7}}
	require.NoError(t, <-l.Save([]Entry{
		{name, 1, &Record{}}, {name, Blanket, &timed}, {name, 1, nil}, {Name{Key: "k", Limit: "ab"}, 2, &Record{}}, {Name{Limit: `k""a`}, 3, &Record{}},
	}))
	assert.Equal(t, `{"v":1,"lease":3,"pace":0.5,"until":9,"at":7}`, space[`"k""a"ffffffffffffffff`])
	records, err := l.Load(name)
	require.NoError(t, err)
	assert.Equal(t, map[uint64]Record{Blanket: timed}, records)
}

func TestABadRecordIsNamed(t *testing.T) {
	for value, want := range map[string]string{
		`{"v":2,"lease":[]}`: "format version 2", `{"v":1,`: "damaged", `{"v":1,"pace":-1}`: "damaged", `{"v":1,"until":-1}`: "damaged",
	} {
		_, err := over(map[string]string{`"""a"01`: value}).Load(Name{Limit: "a"})
		assert.ErrorContains(t, err, want, value)
	}
}

func TestAStoreThatExitsHasFailed(t *testing.T) {
	l := &Ledger{Write: func([]string, [][]byte) error { runtime.Goexit(); return nil }}
	assert.EqualError(t, <-l.Save(nil), "the store ended its goroutine")
}

func TestASubjectMeansTheSameInEveryRelease(t *testing.T) {
	assert.Equal(t, uint64(0xb90a57d51e8937e0), Subject("", "alice"))
	assert.NotEqual(t, Subject("a", "b"), Subject("ab", ""))
}
