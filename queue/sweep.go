package queue

import (
	"context"
	"iter"
	"strings"
)

// The most records that a sweep changes in one commit, which is what others may wait for.
const (
	smallBatch = 128  // beside Enqueue and Run
	largeBatch = 2048 // while the queue is not at work
)

// A keyRange is the keys of a space that have a prefix.
type keyRange struct {
	space, prefix string
	from, through string                  // if set, the first and the last key
	keep          func(value []byte) bool // if set, chooses among them
}

// scan visits the range in short Scans, and calls pause after each, until that returns false.
func (b *backlog) scan(r keyRange, limit int, visit func(key string, value []byte), pause func() bool) error {
	for from := max(r.prefix, r.from); ; {
		seen, size, next := 0, 0, ""
		err := b.store.Scan(r.space, from, func(key string, value []byte) bool {
			switch {
			case !strings.HasPrefix(key, r.prefix), r.through != "" && key > r.through:
				return false
			case seen == limit, size >= pageBytes:
				next = key
				return false
			}
			if seen, size = seen+1, size+len(value); r.keep == nil || r.keep(value) {
				visit(key, value)
			}
			return true
		})
		if from = next; err != nil || !pause() || next == "" {
			return err
		}
	}
}

// keys yields the range's keys, at most limit at a time and at times none. An error ends it.
func (b *backlog) keys(r keyRange, limit int) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		var keys []string
		err := b.scan(r, limit, func(key string, _ []byte) { keys = append(keys, key) }, func() bool {
			page := keys
			keys = nil
			return yield(page, nil)
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// sweep calls change for each key of the range, in order and a batch to a commit, and
// counts the calls that report true. A key's record may have gone by then. A batch that
// the Store refuses is halved, since a full disk may still have room for a smaller one.
func (b *backlog) sweep(ctx context.Context, r keyRange, batch int, change func(tx *txn, key string) (bool, error)) (total int, _ error) {
	size := batch
	for keys, err := range b.keys(r, batch) {
		if err != nil {
			return total, err
		}
		for ctx.Err() == nil && len(keys) > 0 {
			var done, changed int
			var refusal error
			err := b.updateWithReserve(func(tx *txn) error {
				done, changed, refusal = tx.changeEach(keys[:min(size, len(keys))], change)
				return refusal
			})
			switch {
			case err == nil:
				keys, total, size = keys[done:], total+changed, min(2*size, batch)
			case refusal != nil, min(size, len(keys)) == 1:
				return total, err
			default:
				size = min(size, len(keys)) / 2
			}
		}
		if err := ctx.Err(); err != nil {
			return total, err
		}
	}
	return total, nil
}

// changeEach stops early once it has read a page's worth of bytes.
func (tx *txn) changeEach(keys []string, change func(*txn, string) (bool, error)) (done, changed int, _ error) {
	for limit := tx.weight + pageBytes; done < len(keys) && tx.weight < limit; done++ {
		did, err := change(tx, keys[done])
		if err != nil {
			return 0, 0, err
		}
		if did {
			changed++
		}
	}
	return done, changed, nil
}

// erase deletes the keys of a space that have a prefix.
func (b *backlog) erase(ctx context.Context, space, prefix string) error {
	_, err := b.sweep(ctx, keyRange{space: space, prefix: prefix}, largeBatch, func(tx *txn, key string) (bool, error) {
		tx.delete(space, key)
		return true, nil
	})
	return err
}
