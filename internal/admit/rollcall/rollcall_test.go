package rollcall

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/admit/peer"
)

const quota, patience = 1000, 3 * time.Second

type member struct {
	*Call
	holds int64
}

// run returns what each member holds once the calls are over. They begin with the given
// holdings and bounds, and hear each other when reaches says so.
func run(fleet int, holds, free []int64, reaches func(from, to int) bool) []int64 {
	members := make([]*member, len(holds))
	for i := range members {
		members[i] = &member{New(peer.ID(i+1), quota, free[i], patience), holds[i]}
		members[i].Start(0)
	}
	for now := time.Duration(0); now < 4*patience; now += 5 * time.Millisecond {
		tell := func(from, to int, direct bool) (heard bool) {
			var id peer.ID
			if direct {
				id = peer.ID(to + 1)
			}
			roll := members[from].Word(id)
			roll.Holds = members[from].holds
			if heard = from != to && reaches(from, to); heard {
				members[to].holds += members[to].Hear(now, peer.ID(from+1), &roll, direct)
			}
			return heard
		}
		for i, m := range members {
			move := m.Step(now, fleet, m.holds)
			m.holds += move.Taken
			for _, id := range move.Backers {
				tell(i, int(id)-1, true)
			}
			for j := range members {
				if move.Speak && tell(i, j, false) {
					tell(j, i, true)
				}
			}
		}
	}
	result := make([]int64, len(members))
	for i, m := range members {
		result[i] = m.holds
	}
	return result
}

func TestWhoGetsTheFreeUnits(t *testing.T) {
	type units = []int64
	everyone := func(int, int) bool { return true }
	apart := func(from, to int) bool { return from < 2 == (to < 2) }
	for name, row := range map[string]struct {
		fleet             int
		holds, free, want units
		reaches           func(from, to int) bool
	}{
		"a fresh fleet":                  {3, units{0, 0, 0}, units{quota, quota, quota}, units{334, 333, 333}, everyone},
		"a fresh majority":               {3, units{0, 0}, units{quota, quota}, units{500, 500}, everyone},
		"a fresh half":                   {4, units{0, 0}, units{quota, quota}, units{0, 0}, everyone},
		"before discovery":               {0, units{0}, units{quota}, units{0}, everyone},
		"a split":                        {5, units{0, 0, 0, 0, 0}, units{quota, quota, quota, quota, quota}, units{0, 0, 334, 333, 333}, apart},
		"one who knows better":           {3, units{0, 0, 0}, units{quota, quota, 0}, units{0, 0, 0}, everyone},
		"unclaimed shares":               {2, units{500, 0}, units{500, quota}, units{750, 250}, everyone},
		"unclaimed, but not all answer":  {4, units{250, 250, 0}, units{500, 500, quota}, units{250, 250, 0}, everyone},
		"holders who had not met before": {2, units{500, 500}, units{500, 500}, units{500, 500}, everyone},
	} {
		assert.Equal(t, row.want, run(row.fleet, row.holds, row.free, row.reaches), name)
	}
}

func TestNoLossLetsUnitsBeTakenTwice(t *testing.T) {
	var all int64
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var deaf [5][5]bool
		for range random.IntN(8) {
			deaf[random.IntN(5)][random.IntN(5)] = true
		}
		var sum int64
		for _, holds := range run(5, make([]int64, 5), []int64{quota, quota, quota, quota, quota}, func(from, to int) bool {
			return !deaf[from][to] && random.IntN(2) == 0
		}) {
			sum += holds
		}
		assert.LessOrEqual(t, sum, int64(quota), "seed %d", seed)
		all += sum
	}
	assert.Greater(t, all, int64(80*quota))
}
