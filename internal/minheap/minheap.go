// Package minheap is a priority queue whose items can be moved and removed.
// Keys lie beside the items, so sifting a large heap touches little memory.
package minheap

import "cmp"

// A Slot records where an item is in one heap. The zero Slot is in none.
type Slot struct{ position int }

// Queued reports whether the slot's item is in its heap.
func (s *Slot) Queued() bool { return s.position != 0 }

const arity = 4

// A Heap orders items by key, least first. The zero Heap is empty.
type Heap[K cmp.Ordered, T any] struct{ entries []entry[K, T] }

type entry[K cmp.Ordered, T any] struct {
	key  K
	slot *Slot
	item T
}

// Len is the number of items.
func (h *Heap[K, T]) Len() int { return len(h.entries) }

// Min returns the first item and its key. The heap must not be empty.
func (h *Heap[K, T]) Min() (T, K) { return h.entries[0].item, h.entries[0].key }

// All yields the items in no order. The heap must not change meanwhile.
func (h *Heap[K, T]) All(yield func(T) bool) {
	for _, e := range h.entries {
		if !yield(e.item) {
			return
		}
	}
}

// Put adds item, or moves it if its slot is already queued.
func (h *Heap[K, T]) Put(slot *Slot, item T, key K) {
	if !slot.Queued() {
		h.entries = append(h.entries, entry[K, T]{})
		slot.position = len(h.entries)
	}
	h.sift(slot.position-1, entry[K, T]{key, slot, item})
}

// Remove takes out the slot's item, if it is queued.
func (h *Heap[K, T]) Remove(slot *Slot) {
	if !slot.Queued() {
		return
	}
	i, end := slot.position-1, len(h.entries)-1
	last := h.entries[end]
	h.entries[end], slot.position = entry[K, T]{}, 0
	h.entries = h.entries[:end]
	if i < end {
		h.sift(i, last)
	}
}

// sift puts e into the hole at i, or wherever above or below it belongs.
func (h *Heap[K, T]) sift(i int, e entry[K, T]) {
	for i > 0 && e.key < h.entries[(i-1)/arity].key {
		i = h.fill(i, (i-1)/arity)
	}
	for first := i*arity + 1; first < len(h.entries); first = i*arity + 1 {
		least := first
		for c := first + 1; c < min(first+arity, len(h.entries)); c++ {
			if h.entries[c].key < h.entries[least].key {
				least = c
			}
		}
		if e.key <= h.entries[least].key {
			break
		}
		i = h.fill(i, least)
	}
	h.entries[i], e.slot.position = e, i+1
}

func (h *Heap[K, T]) fill(hole, from int) int {
	h.entries[hole] = h.entries[from]
	h.entries[hole].slot.position = hole + 1
	return from
}
