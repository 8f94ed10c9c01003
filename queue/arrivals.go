package queue

import "strings"

// The queue remembers what it has imported, so that a repeat adds nothing. The imported space
// has each ID's generation and the number of its arrival. The arrivals space has the IDs by
// that number, so that the oldest can be forgotten.

// arrivalsFor bounds the memory by the most that one stream can bring.
func arrivalsFor(maxJobs int) int64 { return min(int64(maxJobs), never-maxPaused) + maxPaused }

// hasImported reports whether a job has arrived before, in this generation or a later one.
func (r reader) hasImported(id string, generation int64) (bool, error) {
	seen, err := r.get(r.spaces.imported, id)
	return string(seen) >= sortable(generation), err
}

// noteImport remembers an arrival, unless it is a repeat.
func (tx *txn) noteImport(id string, generation int64) (first bool, _ error) {
	if seen, err := tx.hasImported(id, generation); err != nil || seen {
		return false, err
	}
	a := &tx.summary.Arrivals
	tx.put(tx.spaces.imported, id, []byte(sortable(generation)+sortable(a.End)))
	tx.put(tx.spaces.arrivals, sortable(a.End), []byte(id))
	a.End++
	// Two for one, so that the memory follows a MaxJobs that has been lowered.
	for i := 0; i < 2 && a.End-a.Next > tx.b.maxArrivals; i++ {
		if err := tx.forgetArrival(sortable(a.Next)); err != nil {
			return false, err
		}
		a.Next++
	}
	return true, nil
}

func (tx *txn) forgetArrival(number string) error {
	id, err := tx.get(tx.spaces.arrivals, number)
	if err != nil {
		return err
	}
	tx.delete(tx.spaces.arrivals, number)
	seen, err := tx.get(tx.spaces.imported, string(id))
	if strings.HasSuffix(string(seen), number) { // or else it has arrived again since
		tx.delete(tx.spaces.imported, string(id))
	}
	return err
}
