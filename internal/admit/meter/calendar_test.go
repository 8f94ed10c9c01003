package meter

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPeriodEndsAtTheFirstInstantOfALaterDate(t *testing.T) {
	// These skip a midnight, repeat one, skip a whole day, or change by half an hour.
	for _, name := range []string{
		"America/Sao_Paulo", "America/Havana", "Atlantic/Azores", "Asia/Amman", "Asia/Gaza", "Pacific/Apia", "Australia/Lord_Howe",
	} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		for kind, layout := range map[Kind]string{Daily: time.DateOnly, Monthly: "2006-01"} {
			r := NewRule(Quota{Kind: kind, Location: zone}, Member{Size: 1})
			date := func(wall int64) string { return time.Unix(0, wall).In(zone).Format(layout) }
			for wall := time.Date(2011, 1, 1, 0, 0, 0, 0, zone).UnixNano(); date(wall) < "2017"; {
				end := r.periodEnd(wall)
				if date(end-1) != date(wall) || date(end) <= date(wall) {
					t.Fatalf("%s: %s ends at %v", name, date(wall), time.Unix(0, end).In(zone))
				}
				wall = end
			}
		}
	}
}

// A dayBox is a machine with a daily quota of 10 and a wall clock that can jump.
type dayBox struct {
	now Now
	Meter
}

var boxMidnight = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func bootDayBox(wall time.Time) *dayBox {
	b := &dayBox{now: Now{Wall: wall.UnixNano()}}
	b.Follow(b.now, NewRule(Quota{Kind: Daily, Units: 10, Location: time.UTC}, Member{Size: 1}))
	return b
}

func (b *dayBox) reboot(wall time.Time) *dayBox {
	next := bootDayBox(wall)
	next.Restore(next.now, b.Save(b.now), Lease{})
	return next
}

func (b *dayBox) pass(d time.Duration) { b.now.Mono, b.now.Wall = b.now.Mono+d, b.now.Wall+int64(d) }
func (b *dayBox) jump(to time.Time)    { b.now.Wall = to.UnixNano() }

// spend returns the number of calls allowed, and the wait until the reset.
func (b *dayBox) spend() (calls int, wait time.Duration) {
	for ; ; calls++ {
		if reset, spent := b.Exhausted(b.now, 1, false); spent {
			return calls, reset - b.now.Mono
		}
		b.Charge(b.now, 1)
	}
}

func (b *dayBox) assertResetsIn(t *testing.T, want time.Duration) {
	t.Helper()
	calls, wait := b.spend()
	assert.Zero(t, calls)
	assert.Equal(t, want, wait)
	for b.pass(want % time.Hour); want >= time.Hour; want -= time.Hour {
		assert.EqualValues(t, 10, b.Used(b.now), "%v early", want)
		b.pass(time.Hour)
	}
	calls, _ = b.spend()
	assert.Equal(t, 10, calls)
}

func TestClockThatJumpsResetsNothing(t *testing.T) {
	spentAt := boxMidnight.Add(-time.Hour)
	for name, c := range map[string]struct {
		to                 time.Time
		running, rebooting time.Duration
	}{
		"nowhere":        {spentAt, time.Hour, time.Hour},
		"a second back":  {spentAt.Add(-time.Second), time.Hour + time.Second, time.Hour + time.Second},
		"two hours back": {spentAt.Add(-2 * time.Hour), 3 * time.Hour, 3 * time.Hour},
		"a year back":    {spentAt.AddDate(-1, 0, 0), 26 * time.Hour, 25 * time.Hour},
		"to 1970":        {time.Unix(0, 0), time.Hour, 25 * time.Hour},
		"a year on":      {spentAt.AddDate(1, 0, 0), time.Hour, 0},
	} {
		t.Run(name, func(t *testing.T) {
			b := bootDayBox(spentAt)
			b.spend()
			if c.rebooting > 0 { // a forward jump while down looks like time passing
				b.reboot(c.to).assertResetsIn(t, c.rebooting)
			}
			b.jump(c.to)
			b.assertResetsIn(t, c.running)
		})
	}
}

func TestCallsMadeIn1970CountOnceTheClockIsSet(t *testing.T) {
	b := bootDayBox(time.Unix(0, 0))
	b.spend()
	b = b.reboot(time.Unix(0, 0))
	b.pass(time.Hour)
	b.jump(boxMidnight.Add(-5 * time.Hour))
	b.assertResetsIn(t, 5*time.Hour)
}

func TestRestoreBoundsTheDebtOfALargerQuota(t *testing.T) {
	var m Meter
	now := Now{Wall: boxMidnight.UnixNano()}
	m.Follow(now, NewRule(Quota{Kind: Bucketed, Units: 10, Burst: 1, Per: time.Hour, Utilization: 1}, Member{Size: 1}))
	m.Restore(now, State{At: now.Wall, Level: -1e300}, Lease{Units: 1 << 60})
	assert.InDelta(t, 2.1, m.ReadyAt(now, 1, 0).Hours(), 0.01)
}
