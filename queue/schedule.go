package queue

import (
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

// A width says how many lanes around a given one are meant.
type width int8

const (
	oneLane width = iota
	wholeEndpoint
	wholeClass
)

type branch struct {
	lane
	width width
}

func (l lane) widen(w width) branch {
	if w >= wholeEndpoint {
		l.account = ""
	}
	if w >= wholeClass {
		l.endpoint = ""
	}
	return branch{l, w}
}

// maxLanes bounds the lanes of one priority. The jobs of further lanes wait
// among the delayed ones, which take no memory.
const maxLanes = 30_000

// A schedule knows which lane has the next job. It is a tree of classes, their
// endpoints and their accounts, in which any branch can be held at once,
// however many lanes it has. Of each lane it keeps only the first position.
// It is not safe for concurrent use.
type schedule struct {
	nodes map[branch]*node
	held  minheap.Heap[time.Duration, *node] // by their release, counted from epoch
	epoch time.Time
	lanes [levels]int // those with a head
}

type node struct {
	branch         branch
	parent         *node
	children       int
	open           minheap.Heap[string, *node] // the children that have a head and are not held
	head           string                      // the first position here or in open, or ""
	until          time.Time
	inHeld, inOpen minheap.Slot
	waited         bool // the lane's first job has already waited as long as a limit said
}

func (s *schedule) node(b branch) *node {
	n := s.nodes[b]
	if n == nil {
		n = &node{branch: b}
		if b.width < wholeClass {
			n.parent = s.node(b.widen(b.width + 1))
			n.parent.children++
		}
		s.nodes[b] = n
	}
	return n
}

func (s *schedule) hasRoom(l lane) bool {
	if s.lanes[l.level] < maxLanes {
		return true
	}
	n := s.nodes[l.widen(oneLane)]
	return n != nil && n.head != ""
}

// offer notes that l has a job at position.
func (s *schedule) offer(l lane, position string) *node {
	n := s.node(l.widen(oneLane))
	if n.head == "" {
		s.lanes[l.level]++
	}
	if n.head == "" || position < n.head {
		n.head = position
		s.reorder(n)
	}
	return n
}

// take forgets and returns the first position that is not held. The caller
// offers the one that follows it.
func (s *schedule) take(now time.Time) (l lane, position string, waited bool) {
	for n := s.firstHeld(); n != nil && !n.until.After(now); n = s.firstHeld() {
		s.held.Remove(&n.inHeld)
		s.reorder(n)
	}
	var best *node
	for lv := level(0); lv < levels && best == nil; lv++ {
		for _, offPeak := range [...]bool{false, true} {
			n := s.nodes[lane{class: class{lv, offPeak}}.widen(wholeClass)]
			if n != nil && !n.inHeld.Queued() && n.head != "" && (best == nil || n.head < best.head) {
				best = n
			}
		}
	}
	if best == nil {
		return lane{}, "", false
	}
	endpoint, _ := best.open.Min()
	n, _ := endpoint.open.Min()
	l, position, waited = n.branch.lane, n.head, n.waited
	n.head, n.waited = "", false
	s.lanes[l.level]--
	s.reorder(n)
	return l, position, waited
}

// hold keeps take away from b until the given time.
func (s *schedule) hold(b branch, until time.Time) {
	if s.held.Len() == 0 {
		s.epoch = until
	}
	if n := s.node(b); !n.inHeld.Queued() || until.After(n.until) {
		n.until = until
		s.held.Set(&n.inHeld, n, until.Sub(s.epoch))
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
	for ; n != nil; n = n.parent {
		if n.branch.width > oneLane {
			if n.head = ""; n.open.Len() > 0 {
				_, n.head = n.open.Min()
			}
		}
		if n.parent == nil {
			continue
		}
		held := n.inHeld.Queued()
		if n.head != "" && !held {
			n.parent.open.Set(&n.inOpen, n, n.head)
			continue
		}
		if n.parent.open.Remove(&n.inOpen); !held && n.children == 0 {
			delete(s.nodes, n.branch)
			n.parent.children--
		}
	}
}

// oldest returns the first position of all, held or not.
func (s *schedule) oldest() (position string) {
	consider := func(n *node) {
		if n != nil && n.head != "" && (position == "" || n.head < position) {
			position = n.head
		}
	}
	for n := range s.held.All {
		consider(n)
	}
	for lv := range level(levels) {
		consider(s.nodes[lane{class: class{lv, false}}.widen(wholeClass)])
		consider(s.nodes[lane{class: class{lv, true}}.widen(wholeClass)])
	}
	return position
}
