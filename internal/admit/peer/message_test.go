package peer

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/admit/meter"
)

// largest returns a message of each sort, with every field as long as it may be.
func largest() []Message {
	const most = math.MaxUint64
	period := Period{Limit: most, Quota: meter.MostHeld, End: math.MaxInt64}
	ask := &Ask{Nonce: most, Calls: [3]int64{MaxCalls, MaxCalls, MaxCalls}, Hold: MaxHold}
	for i := range uint64(MaxParts) {
		ask.Parts = append(ask.Parts, Part{Limit: most - i, Subject: most, Cost: meter.MostUnits})
	}
	messages := []Message{
		{}, {Hello: true}, {Left: true}, {Ask: ask}, {Offer: &period}, {Accept: &Accept{most, most, math.MaxInt32}},
		{Plea: &Plea{Nonce: most, Period: period, Subject: most, Has: -meter.MostHeld, Needs: meter.MostHeld, Priority: 2}},
		{Answer: &Answer{Nonce: most, Slots: slices.Repeat([]Slot{{Reach, Reach, MaxCalls}}, MaxSlots), Gift: meter.MostHeld, Again: meter.Horizon, Busy: true}},
		{Roll: &Roll{Period: period, Holds: period.Quota, Free: period.Quota, Taker: most, Award: period.Quota}},
		{Page: &Page{Nonce: most, Number: math.MaxInt32, Last: true, Base: meter.MostHeld, Entries: slices.Repeat([]Entry{{most, -meter.MostHeld}}, MaxEntries)}},
	}
	for i := range messages {
		m := &messages[i]
		m.Version, m.From, m.To, m.Seq, m.Addr = version, most, most, most, strings.Repeat("<", MaxAddr) // which JSON escapes
	}
	return messages
}

func TestTheLargestMessagesFitAndComeBackWhole(t *testing.T) {
	for _, m := range largest() {
		decoded, err := Decode(m.Encode())
		require.NoError(t, err)
		assert.Equal(t, m, *decoded)
	}
}

func TestDecodeRefusesWhatIsOutOfBounds(t *testing.T) {
	const head = `{"v":1,"from":1,"to":2,"seq":1,`
	for text, cause := range map[string]string{
		``:                                     "unexpected end",
		`null`:                                 "version 0",
		`{"v":2,"from":1,"seq":1}`:             "version 2",
		strings.Repeat(" ", MaxBytes+1):        "8193 bytes",
		`{"v":1,"seq":1}`:                      "out of range",
		`{"v":1,"from":1}`:                     "out of range",
		`{"v":1,"from":1,"seq":1,"answer":{}}`: "out of range",
		head + `"hello":true,"left":true}`:     "out of range",
		head + `"ask":{"parts":[{"cost":1}],"hold":250000001}}`:               "out of range",
		head + `"ask":{"parts":[{"cost":0}],"hold":1}}`:                       "out of range",
		head + `"ask":{"parts":[{"cost":1},{"cost":1}],"hold":1}}`:            "out of range",
		head + `"ask":{"parts":[{"cost":1}],"hold":1,"calls":[4097]}}`:        "out of range",
		head + `"answer":{"slots":[{"from":0,"until":300000001,"calls":1}]}}`: "out of range",
		head + `"answer":{"slots":[{"from":-1,"until":1,"calls":1}]}}`:        "out of range",
		head + `"answer":{"gift":-1}}`:                                        "out of range",
		head + `"plea":{"quota":1,"priority":3}}`:                             "out of range",
		head + `"roll":{"quota":10,"award":11}}`:                              "out of range",
		head + `"offer":{"quota":0}}`:                                         "out of range",
		head + `"page":{"entries":[{"s":1,"u":-9223372036854775808}]}}`:       "out of range",
	} {
		_, err := Decode([]byte(text))
		assert.ErrorContains(t, err, cause, text)
	}
}

func FuzzDecode(f *testing.F) {
	for _, m := range largest() {
		f.Add(m.Encode())
	}
	f.Add(Message{From: 1, To: 2, Seq: 3, Answer: &Answer{Slots: []Slot{{0, time.Millisecond, 1}}}}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Decode(data)
		if err != nil {
			require.Nil(t, m)
			return
		}
		again, err := Decode(m.Encode())
		require.NoError(t, err, "whatever is within the bounds fits in a message")
		require.Equal(t, m.Encode(), again.Encode())
	})
}
