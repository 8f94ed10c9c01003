package queue

// Even a deletion needs room in a copy-on-write store, so a queue that had
// filled the disk could never empty itself. It therefore stores some padding,
// gives that up to move its jobs on, and takes no new job until it has it back.
const (
	reserveRecords = 64
	reserveEach    = 4000 // small enough to need no run of free pages
)

var padding = make([]byte, reserveEach)

func (tx *txn) setReserve(reserved bool) {
	if tx.summary.Reserved == reserved {
		return
	}
	tx.summary.Reserved = reserved
	for i := range int64(reserveRecords) {
		if reserved {
			tx.put(tx.b.spaces.reserve, sortable(i), padding)
		} else {
			tx.delete(tx.b.spaces.reserve, sortable(i))
		}
	}
}

// updateWithReserve is update for an operation that may use up the reserve.
func (b *backlog) updateWithReserve(apply func(*txn) error) error {
	reserved := b.committed().Reserved
	op := &operation{apply: apply}
	err := b.commits.Do(op)
	switch {
	case err == nil:
		return op.refusal
	case reserved && b.update(func(tx *txn) error { tx.setReserve(false); return nil }) == nil:
		return b.update(apply)
	}
	return err
}
