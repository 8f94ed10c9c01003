package line

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func fairRig() (*rig, *pacedGate) {
	r := &rig{}
	r.BeFair()
	return r, &pacedGate{level: Group, interval: time.Second, freeAt: time.Second}
}

func (r *rig) addFor(account string, endpoint int, cost int64, gate *pacedGate) *call {
	return r.add(account, 1, Path{Account: account, Endpoint: fmt.Sprint(endpoint)}, steps(cost, gate))
}

func (r *rig) step() { r.now = r.next; r.dispatch() }

func initials(left []string) (s string) {
	for _, name := range left {
		s += name[:1]
	}
	return s
}

func TestAccountsTakeTurnsByCost(t *testing.T) {
	r, app := fairRig()
	for i := range 6 {
		r.addFor("a", i, 1, app)
	}
	for range 2 {
		r.addFor("b", 0, 3, app)
	}
	assert.Equal(t, "a", r.Last().Client.(*call).name)
	assert.Equal(t, "abaaabaa", initials(r.drain()))
}

func TestATurnThatIsGivenUpPassesToTheSameAccount(t *testing.T) {
	r, app := fairRig()
	var a []*call
	for i := range 3 {
		a = append(a, r.addFor("a", i, 1, app))
		r.addFor("b", 0, 1, app)
	}
	for i := range 30 {
		r.Remove(&a[i].Waiter)
		a = append(a, r.addFor("a", 3+i, 1, app))
	}
	assert.Equal(t, "ababab", initials(r.drain()))
}

func TestAStreamOfNewAccountsStarvesNobody(t *testing.T) {
	r, app := fairRig()
	for range 50 {
		r.addFor("old", 0, 1, app)
	}
	for i := range 200 {
		for r.addFor(fmt.Sprint("new", 100+i), 0, 1, app); i >= 4 && len(r.left) <= i-4; {
			r.step()
		}
	}
	assert.Greater(t, strings.Count(initials(r.left), "o"), 10)
	assert.True(t, slices.IsSorted(slices.DeleteFunc(r.left, func(s string) bool { return s[0] == 'o' })), "new accounts keep their order")
}

func TestAccountsWithoutWaitersAreBounded(t *testing.T) {
	r, app := fairRig()
	r.add("stuck", 0, group(1), steps(1, &pacedGate{level: Group, freeAt: time.Hour << 10}))
	for i := range maxResting + 100 {
		r.addFor(fmt.Sprint(i), 0, 1, app)
		r.addFor(fmt.Sprint(i, "b"), 0, 1<<10, app)
		app.interval = 1
		r.step()
		r.step()
	}
	assert.LessOrEqual(t, len(r.rotas[1].accounts), maxResting)
	r.drain()
	assert.Empty(t, r.rotas[1].accounts)
}
