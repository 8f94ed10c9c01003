package gossip

import (
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

var addrA, addrB = netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("127.0.0.1:2")

// rosterOfB is that of member b, with a hold of one minute.
func rosterOfB(knowsA bool) *roster {
	r := newRoster(time.Minute)
	r.markAlive("b", addrB)
	if knowsA {
		r.markAlive("a", addrA)
	}
	return r
}

func countsA(t *testing.T, r *roster) bool {
	t.Helper()
	fleet, err := r.fleet(addrB)
	require.NoError(t, err)
	require.Contains(t, []sluice.Fleet{{Size: 1, Rank: 1}, {Size: 2, Rank: 2}}, fleet)
	return fleet.Size == 2
}

func TestHoldEndsOnTimeHoweverOftenItIsPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		witness, newcomer := rosterOfB(true), rosterOfB(false)
		witness.markSilent("a")
		for range 60 {
			newcomer.merge(witness.share())
			witness.merge(newcomer.share())
			require.True(t, countsA(t, witness) && countsA(t, newcomer))
			time.Sleep(time.Second)
		}
		assert.False(t, countsA(t, witness) || countsA(t, newcomer))
	})
}

func TestEachHoldEndsAtItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoster(time.Minute)
		r.merge(map[string]sharedRecord{"a": {addrA, silent, time.Minute}})
		r.merge(map[string]sharedRecord{"b": {addrB, silent, time.Second}})
		assert.Equal(t, []netip.AddrPort{addrA, addrB}, r.holders())
		time.Sleep(time.Second)
		assert.Equal(t, []netip.AddrPort{addrA}, r.holders())
		time.Sleep(time.Minute)
		assert.Empty(t, r.holders())
	})
}

func TestSilentMemberThatReturnsIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rosterOfB(true)
		r.markSilent("a")
		r.markAlive("a", addrA)
		time.Sleep(time.Hour)
		assert.True(t, countsA(t, r))
	})
}

func TestLeavingIsFinalAndSpreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		told, missed := rosterOfB(true), rosterOfB(true)
		told.markLeft("a")
		told.markAlive("a", addrA)
		told.markSilent("a")
		told.merge(missed.share())
		assert.False(t, countsA(t, told))

		missed.merge(told.share())
		assert.False(t, countsA(t, missed))
		time.Sleep(2 * time.Minute)
		assert.Len(t, missed.share(), 1, "the record is forgotten in the end")
	})
}

func TestFullRosterIsAnErrorAndNotASmallerFleet(t *testing.T) {
	crowd := map[string]sharedRecord{}
	for i := range 2 * maxRecords {
		crowd[fmt.Sprint(i)] = sharedRecord{Status: left, TTL: time.Hour}
	}
	r := rosterOfB(false)
	r.merge(crowd)
	assert.Len(t, r.share(), maxRecords)
	_, err := r.fleet(addrB)
	assert.ErrorContains(t, err, "cannot count past")
}

func TestStuckMemberHasABoundedBacklogAndDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unstick := make(chan struct{})
		var toA, toB []note
		o := outbox{send: func(to netip.AddrPort, notes []note) {
			if to == addrB {
				toB = append(toB, notes...)
				return
			}
			<-unstick
			toA = append(toA, notes...)
		}}
		const size, sent = 32 << 10, 100
		var filled []netip.AddrPort
		for range sent {
			filled = append(filled, o.add([]netip.AddrPort{addrA, addrB}, note{Message: make([]byte, size-noteOverhead)})...)
			time.Sleep(batchGap)
		}
		o.add([]netip.AddrPort{addrA}, note{Left: "b"})
		close(unstick)
		o.close()

		assert.Len(t, toB, sent)
		assert.Equal(t, []netip.AddrPort{addrA}, filled)
		require.Len(t, toA, 1+maxBacklog/size+1, "the one being sent, a full queue and the farewell")
		assert.Equal(t, "b", toA[len(toA)-1].Left)
		assert.Empty(t, o.queues)
	})
}
