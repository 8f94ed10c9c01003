package queue

import (
	"cmp"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/minheap"
)

// A level is a priority counted from the most urgent.
type level int8

const levels = 3

func levelOf(p sluice.Priority) level { return level(sluice.Critical - p) }

type class struct {
	level   level
	offPeak bool
}

// A lane is the ready jobs that the guard treats alike.
type lane struct {
	class
	endpoint, account string
}

// A width says which lanes around a given one are meant.
type width int8

const (
	oneLane width = iota
	wholeAccount
	wholeEndpoint
	wholeClass
)

type branch struct {
	lane
	width width
}

func (l lane) widen(w width) branch {
	if w == wholeEndpoint || w == wholeClass {
		l.account = ""
	}
	if w == wholeAccount || w == wholeClass {
		l.endpoint = ""
	}
	return branch{l, w}
}

// spans reports whether b would include l, were they of one class.
func (b branch) spans(l lane) bool {
	l.class = b.class
	return l.widen(b.width) == b
}

// A schedule knows which lane has the next job: the one whose account's turn is
// first, and of those the oldest. Of each lane it keeps only the first position.
// It is not safe for concurrent use.
//
// It is a tree of classes, groups and lanes, in which any branch can be held at once,
// however many lanes it has. A lane belongs to two groups, its endpoint and its
// account, but hangs under one. It moves to the other only when it comes first and
// finds that the other is held, or that its account has since taken a turn. So neither
// a hold nor a turn has to visit the lanes that it concerns.
//
// A lane that has waited out a hold on its endpoint keeps the tag that it had. Otherwise the
// turns that its account takes at other endpoints would put it last each time that this one opens.
type schedule struct {
	nodes map[branch]*node
	held  minheap.Heap[time.Duration, *node] // by their release, counted from epoch
	epoch time.Time
	// These hold the lanes that have a head.
	byAge, offPeakByAge minheap.Heap[string, *node]
	// inHand is the job that the dispatcher is dealing with, whose lane is in neither meanwhile.
	inHand struct {
		position string
		offPeak  bool
	}
	turns [levels]turns
}

type node struct {
	branch         branch
	parent         *node
	children       int
	open           minheap.Heap[string, *node] // the children that have a job and are not held
	until          time.Time
	inHeld, inOpen minheap.Slot
	releases       int // the holds on it that have ended

	// For a lane with a job.
	head       string // the first position
	account    *account
	prev, next *node // among the account's lanes
	inByAge    minheap.Slot
	standing
	taggedAt int // the parent's releases when the tag was copied
}

// A standing is what the first job of a lane has earned by waiting.
type standing struct {
	waited bool    // as long as a limit said
	tag    float64 // a copy of the account's, which may have grown since
	kept   bool    // the tag holds even so
}

func (s *schedule) node(b branch) *node {
	n := s.nodes[b]
	if n == nil {
		n = &node{branch: b}
		switch b.width {
		case oneLane:
			s.attach(n, b.widen(wholeEndpoint))
		case wholeAccount, wholeEndpoint:
			s.attach(n, b.widen(wholeClass))
		}
		s.nodes[b] = n
	}
	return n
}

func (s *schedule) attach(n *node, parent branch) {
	n.parent = s.node(parent)
	n.parent.children++
}

func (s *schedule) detach(n *node) {
	n.parent.open.Remove(&n.inOpen)
	n.parent.children--
}

func (s *schedule) hasRoom(l lane) bool {
	if s.turns[l.level].hasRoom(l.account) {
		return true
	}
	n := s.nodes[l.widen(oneLane)]
	return n != nil && n.head != ""
}

// offer notes that l has a job at position.
func (s *schedule) offer(l lane, position string) *node {
	n := s.node(l.widen(oneLane))
	if n.head == "" {
		n.account = s.turns[l.level].addLane(l.account)
		n.account.link(n)
	}
	if n.head == "" || position < n.head {
		s.setHead(n, position)
	}
	return n
}

func (s *schedule) setHead(n *node, position string) {
	n.head = position
	s.agesOf(n).Put(&n.inByAge, n, position)
	s.retag(n)
}

// retag ranks a lane by its account's present tag.
func (s *schedule) retag(n *node) {
	n.tag, n.kept, n.taggedAt = n.account.tag, false, n.parent.releases
	s.reorder(n)
}

// keepTag gives a lane back the tag that it had kept for a job which then did not start.
func (s *schedule) keepTag(l lane, tag float64) {
	if n := s.nodes[l.widen(oneLane)]; n != nil && n.head != "" {
		s.move(n, l.widen(wholeEndpoint))
		n.tag, n.kept = min(tag, n.tag), true
		s.reorder(n)
	}
}

// restartTurns makes the accounts of a level even.
func (s *schedule) restartTurns(lv level) {
	t := &s.turns[lv]
	t.restart()
	for name := range t.accounts {
		s.setTag(lv, name, 0)
	}
}

// setTag moves an account at once, at a cost in proportion to its lanes.
func (s *schedule) setTag(lv level, name string, tag float64) {
	if a := s.turns[lv].accounts[name]; a != nil && a.tag != tag {
		a.tag = tag
		for n := a.firstLane; n != nil; n = n.next {
			s.retag(n)
		}
	}
}

// take forgets and returns the first position that is not held. The caller
// offers the one that follows it.
func (s *schedule) take(now time.Time) (l lane, position string, earned standing) {
	for n := s.firstHeld(); n != nil && !n.until.After(now); n = s.firstHeld() {
		s.release(n.branch)
	}
	n := s.firstLane()
	if n == nil {
		return lane{}, "", standing{}
	}
	l, position, earned = n.branch.lane, n.head, n.standing
	s.drop(n)
	return l, position, earned
}

// drop forgets the position of a lane that has one.
func (s *schedule) drop(n *node) {
	n.account.unlink(n)
	s.turns[n.branch.level].removeLane(n.account)
	s.agesOf(n).Remove(&n.inByAge)
	n.head, n.account, n.standing = "", nil, standing{}
	s.reorder(n)
}

// dropAccount drops an account's lanes, and tells of each.
func (s *schedule) dropAccount(name string, dropped func(l lane, position string)) {
	for lv := range s.turns {
		for a := s.turns[lv].accounts[name]; a != nil && a.firstLane != nil; {
			dropped(a.firstLane.branch.lane, a.firstLane.head)
			s.drop(a.firstLane)
		}
	}
}

func (s *schedule) dropAll() {
	for _, lanes := range s.ages() {
		for lanes.Len() > 0 {
			n, _ := lanes.Min()
			s.drop(n)
		}
	}
}

// advance notes that l has no job before first, or none at all if that is "".
func (s *schedule) advance(l lane, first string) {
	switch n := s.nodes[l.widen(oneLane)]; {
	case n == nil || n.head == "":
	case first == "":
		s.drop(n)
	case first > n.head:
		s.setHead(n, first)
	}
}

// firstLane returns nil if all are held. A rank in the tree may be out of date, but
// only by being too early, so the first lane whose rank is right is the first of all.
func (s *schedule) firstLane() *node {
	for {
		group, rank := s.firstGroup()
		if group == nil {
			return nil
		}
		n, _ := group.open.Min()
		other := n.branch.widen(wholeAccount)
		if group.branch.width == wholeAccount {
			other = n.branch.widen(wholeEndpoint)
		}
		switch o := s.nodes[other]; {
		case o != nil && o.inHeld.Queued():
			s.move(n, other)
		case group.branch.width == wholeEndpoint && (n.kept || n.taggedAt != group.releases):
			n.kept = n.account.tag > 0 // else accounts take no turns
			return n
		case rank == n.account.rank(n.head):
			return n
		case other.width == wholeAccount && n.account.lanes > 1:
			s.move(n, other)
		default:
			s.retag(n)
		}
	}
}

func (s *schedule) firstGroup() (first *node, rank string) {
	for lv := level(0); lv < levels && first == nil; lv++ {
		for _, offPeak := range [...]bool{false, true} {
			n := s.nodes[lane{class: class{lv, offPeak}}.widen(wholeClass)]
			if n == nil || n.inHeld.Queued() || n.open.Len() == 0 {
				continue
			}
			if group, r := n.open.Min(); first == nil || r < rank {
				first, rank = group, r
			}
		}
	}
	return first, rank
}

// move hangs a lane under its other group.
func (s *schedule) move(n *node, group branch) {
	if n.parent.branch != group {
		s.detach(n)
		s.reorder(n.parent)
		s.attach(n, group)
		s.retag(n)
	}
}

// hold keeps take away from b until the given time.
func (s *schedule) hold(b branch, until time.Time) {
	if s.held.Len() == 0 {
		s.epoch = until
	}
	if n := s.node(b); !n.inHeld.Queued() || until.After(n.until) {
		n.until = until
		s.held.Put(&n.inHeld, n, until.Sub(s.epoch))
		s.reorder(n)
	}
}

// release ends the hold on b, if it has one.
func (s *schedule) release(b branch) {
	if n := s.nodes[b]; n != nil && n.inHeld.Queued() {
		s.held.Remove(&n.inHeld)
		n.releases++
		s.reorder(n)
	}
}

// firstHeld returns the node whose hold ends first, or nil.
func (s *schedule) firstHeld() (n *node) {
	if s.held.Len() > 0 {
		n, _ = s.held.Min()
	}
	return n
}

// reorder carries a change in n up the tree, and drops the nodes left idle.
func (s *schedule) reorder(n *node) {
	for ; n.parent != nil; n = n.parent {
		switch held := n.inHeld.Queued(); {
		case !held && (n.head != "" || n.open.Len() > 0):
			n.parent.open.Put(&n.inOpen, n, n.rank())
		case !held && n.children == 0:
			s.detach(n)
			delete(s.nodes, n.branch)
		default:
			n.parent.open.Remove(&n.inOpen)
		}
	}
}

// rank orders n, which has a job, among its parent's children. The lanes under an account
// go by position alone, so that one change of rank moves them all.
func (n *node) rank() string {
	if n.branch.width == oneLane {
		if n.parent.branch.width == wholeAccount {
			return n.head
		}
		return rankOf(n.tag, n.head)
	}
	first, rank := n.open.Min()
	if n.branch.width == wholeAccount {
		return first.account.rank(rank)
	}
	return rank
}

func (s *schedule) agesOf(n *node) *minheap.Heap[string, *node] {
	if n.branch.offPeak {
		return &s.offPeakByAge
	}
	return &s.byAge
}

// oldest returns the first position of all, held or not.
func (s *schedule) oldest(offPeakToo bool) (oldest string) {
	consider := func(position string, offPeak bool) {
		if position != "" && (offPeakToo || !offPeak) {
			oldest = min(position, cmp.Or(oldest, position))
		}
	}
	for _, lanes := range s.ages() {
		if lanes.Len() > 0 {
			n, position := lanes.Min()
			consider(position, n.branch.offPeak)
		}
	}
	consider(s.inHand.position, s.inHand.offPeak)
	return oldest
}

func (s *schedule) ages() [2]*minheap.Heap[string, *node] {
	return [...]*minheap.Heap[string, *node]{&s.byAge, &s.offPeakByAge}
}
