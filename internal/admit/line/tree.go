package line

import (
	"time"

	"github.com/sluice/sluice/internal/minheap"
)

// A node is a group, an endpoint within it, or an account's lane within that. A
// waitlist is a node too: it hangs under a group, or under the root if it lists
// groups, and its followers are in its heap while they are out of their parents'.
type node struct {
	parent   *node
	name     string
	group    Signature
	children map[string]*node
	awake    minheap.Heap[int64, *node]   // the children that have a first waiter, unless asleep
	waiters  minheap.Heap[int64, *Waiter] // a lane's
	backlog  *backlog                     // a lane's
	first    *Waiter                      // the best ranked in either heap
	inParent minheap.Slot

	// A node sleeps on behalf of its first waiter, and wakes when that changes.
	// Meanwhile it has either claims and a time due, or a waitlist to follow.
	asleep     bool
	claimed    []*queue
	due        time.Duration
	inSleepers minheap.Slot
	follows    *node
	inWaitlist minheap.Slot

	listAt *queue // a waitlist's gate
}

// follower returns the nearest node, from n upwards, that is on a waitlist, or nil.
func (n *node) follower() *node {
	for n != nil && n.follows == nil {
		n = n.parent
	}
	return n
}

// at returns the node of the given level above a lane.
func (n *node) at(level Level) *node {
	for range level {
		n = n.parent
	}
	return n
}

func (n *node) child(name string) *node {
	if n == nil {
		return nil
	}
	return n.children[name]
}

func (n *node) ensureChild(name string) *node {
	c := n.children[name]
	if c == nil {
		if n.children == nil {
			n.children = map[string]*node{}
		}
		c = &node{parent: n, name: name}
		n.children[name] = c
	}
	return c
}

func (l *Line) laneFor(p Path) *node {
	group := l.groups[p.Group]
	if group == nil {
		if l.groups == nil {
			l.groups = map[Signature]*node{}
		}
		group = &node{parent: &l.root, group: p.Group}
		l.groups[p.Group] = group
	}
	lane := group.ensureChild(p.Endpoint).ensureChild(p.Account)
	if lane.backlog == nil {
		lane.backlog = new(backlog)
	}
	return lane
}

// prune removes n and its ancestors for as long as they are empty.
func (l *Line) prune(n *node) {
	for ; n != &l.root && n.waiters.Len() == 0 && len(n.children) == 0; n = n.parent {
		if n.parent == &l.root {
			delete(l.groups, n.group)
		} else {
			delete(n.parent.children, n.name)
		}
	}
}

// refresh works out n's first waiter again, and passes a change upwards.
func (l *Line) refresh(n *node) {
	var first *Waiter
	if n.waiters.Len() > 0 {
		if first, _ = n.waiters.Min(); first.account != nil && first.turn == 0 {
			l.rotas[first.Priority].book(first)
		}
	} else if n.awake.Len() > 0 {
		child, _ := n.awake.Min()
		first = child.first
	}
	changed := first != n.first
	switch n.first = first; {
	case n.listAt != nil: // only the end of a claim opens it
		l.offer(n)
	case changed:
		l.wake(n)
	}
}

// offer brings n's parent up to date.
func (l *Line) offer(n *node) {
	if n.parent == nil {
		return
	}
	if n.first == nil || n.asleep {
		n.parent.awake.Remove(&n.inParent)
	} else {
		n.parent.awake.Put(&n.inParent, n, n.first.Rank())
	}
	l.refresh(n.parent)
}
