package queue

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func newSchedule() *schedule { return &schedule{nodes: map[branch]*node{}} }

// TestScheduleAgreesWithASearchOfEveryLane checks the lazy moves between groups.
func TestScheduleAgreesWithASearchOfEveryLane(t *testing.T) {
	for seed := range uint64(10) {
		source := rand.New(rand.NewPCG(seed, 0))
		s, now, fair := newSchedule(), time.Unix(0, 0), float64(seed%2)
		heads, holds := map[lane]string{}, map[branch]time.Time{}
		rank := func(l lane) string { return l.level.prefix() + s.turns[l.level].accounts[l.account].rank(heads[l]) }
		held := func(l lane) (held bool) {
			for w := range wholeClass + 1 {
				held = held || holds[l.widen(w)].After(now)
			}
			return held
		}
		for i := range 2000 {
			l := lane{class{level(source.IntN(2)), source.IntN(4) == 0}, strconv.Itoa(source.IntN(4)), strconv.Itoa(source.IntN(5))}
			switch now = now.Add(1); source.IntN(8) {
			case 0:
				b, until := l.widen(width(source.IntN(4))), now.Add(time.Duration(source.IntN(50)))
				if s.hold(b, until); until.After(holds[b]) {
					holds[b] = until
				}
			case 1, 2, 3:
				var want lane
				for l := range heads {
					if !held(l) && (want == lane{} || rank(l) < rank(want)) {
						want = l
					}
				}
				got, position, earned := s.take(now)
				if earned.kept { // it may go early, but never late or while it is held
					require.False(t, held(got))
					require.LessOrEqual(t, got.level.prefix()+rankOf(earned.tag, position), rank(want))
					want = got
				}
				require.Equal(t, want, got, "seed %d, step %d", seed, i)
				require.Equal(t, heads[want], position)
				if delete(heads, got); position != "" {
					s.turns[got.level].charge(sluice.Call{Account: got.account}, fair*source.Float64(), earned)
				}
			default:
				position := sortable(source.Int64())
				if s.offer(l, position); heads[l] == "" || position < heads[l] {
					heads[l] = position
				}
			}
		}
		for position := "-"; position != ""; {
			_, position, _ = s.take(now.Add(time.Hour))
		}
		assert.LessOrEqual(t, len(s.nodes), 2*levels)
		assert.Empty(t, s.oldest(true))
	}
}

// serve gives the next turn, at the given cost. Only the account "busy" has more jobs.
func serve(s *schedule, cost float64) string {
	l, position, _ := s.take(time.Time{})
	if l.account == "busy" {
		s.offer(l, position)
	}
	s.turns[l.level].charge(sluice.Call{Account: l.account}, cost, standing{})
	return l.account
}

func TestAStreamOfNewAccountsStarvesNoBusyOne(t *testing.T) {
	s, served := newSchedule(), 0
	s.offer(lane{account: "busy"}, sortable(1e9))
	for i := range 1009 {
		if s.offer(lane{account: strconv.Itoa(i)}, sortable(int64(i))); i < 9 {
			continue
		}
		for serve(s, 1e-9) == "busy" {
			served++
		}
	}
	assert.InDelta(t, 100, served, 15, "one turn in each round of ten others")
	assert.Less(t, len(s.turns[0].accounts), 50, "those that have left are forgotten")
}

func TestAnAccountCannotShedACostByLeaving(t *testing.T) {
	s := newSchedule()
	s.offer(lane{account: "busy"}, sortable(1))
	serve(s, 1)
	s.offer(lane{account: "costly"}, sortable(0))
	require.Equal(t, "costly", serve(s, 100))
	for range 50 {
		serve(s, 1)
	}
	s.offer(lane{account: "costly"}, sortable(0))
	for range 50 {
		require.Equal(t, "busy", serve(s, 1))
	}
	assert.Equal(t, "costly", serve(s, 100))
}

func TestOneAccountsLanesLockNoOtherOut(t *testing.T) {
	var all turns
	fill := func(name string) (lanes int) {
		for ; all.hasRoom(name); lanes++ {
			all.addLane(name)
		}
		return lanes
	}
	assert.Equal(t, maxLanes, fill("first"))
	assert.GreaterOrEqual(t, fill("second"), maxLanes/3)
	assert.True(t, all.hasRoom("quiet"))
	for i := range 100 {
		fill(strconv.Itoa(i))
	}
	assert.LessOrEqual(t, all.lanes, 2*maxLanes)
}

// BenchmarkTurn is a turn that ends in a hold on the endpoint. Its cost should hardly grow with the lanes.
func BenchmarkTurn(b *testing.B) {
	for _, c := range []struct{ accounts, endpoints int }{{100, 1}, {30_000, 1}, {1, 30_000}, {600, 50}, {173, 173}} {
		b.Run("accounts="+strconv.Itoa(c.accounts)+"/endpoints="+strconv.Itoa(c.endpoints), func(b *testing.B) {
			s, now := newSchedule(), time.Unix(0, 0)
			for i := range c.accounts * c.endpoints {
				s.offer(lane{account: strconv.Itoa(i % c.accounts), endpoint: strconv.Itoa(i / c.accounts)}, sortable(int64(i)))
			}
			for b.Loop() {
				now = now.Add(time.Second)
				l, _, _ := s.take(now)
				s.offer(l, sortable(now.UnixNano()))
				s.turns[0].charge(sluice.Call{Account: l.account}, 1, standing{})
				s.hold(l.widen(wholeEndpoint), now.Add(time.Duration(c.endpoints)*time.Second/2))
			}
		})
	}
}
