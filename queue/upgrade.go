package queue

import (
	"context"
	"fmt"
)

// Format 1 has no index, and numbers a Sequence's followers without gaps, so that none can
// leave or come between. The first write of open has already raised the format, which keeps
// out the programs that would leave the index stale.

// upgrade brings the jobs of format 1 up to date, going on from where a kill stopped it.
// If it fails, the queue runs without the index, since only running can empty a full disk.
func (b *backlog) upgrade() {
	at := b.summary.Upgrade
	if at == nil {
		return
	}
	b.log.Info("upgrading the stored jobs", "format", formatVersion, "jobs", b.summary.live()+b.summary.deadLetters())
	if err := b.upgradeFrom(*at); err != nil {
		b.log.Error("the upgrade failed; jobs run, but cannot be looked up, canceled or handed over until the queue is opened again", "error", describe(err))
		// Jobs are about to move, so the next try starts over. This is stored with the first move.
		b.summary.Upgrade = &upgradeCursor{}
	}
}

func (b *backlog) upgradeFrom(at upgradeCursor) error {
	// The heads of sequences come before their followers, which are ranked after them.
	steps := []place{inReady, inDelayed, inRunning, inDead, inFollowers}
	for step := max(at.Step, 0); step < len(steps); step, at.From = step+1, nil {
		keys := keyRange{space: b.spaces.of(steps[step]), from: string(at.From)}
		if steps[step] == inFollowers {
			keys.space = b.spaces.numbered
		}
		_, err := b.sweep(context.Background(), keys, largeBatch, func(tx *txn, key string) (bool, error) {
			tx.setReserve(true) // the index must not take the room that the jobs need to drain
			tx.summary.Upgrade = &upgradeCursor{step, []byte(key + "\x00")}
			return true, tx.upgrade(steps[step], key)
		})
		if err != nil {
			return err
		}
	}
	return b.updateWithReserve(func(tx *txn) error {
		tx.summary.Upgrade = nil
		return nil
	})
}

func (tx *txn) upgrade(p place, key string) error {
	if p == inFollowers {
		name := key[min(len(key), sortableLen):]
		s, err := tx.sequence(name)
		if err != nil {
			return err
		}
		if s == nil || key != numberedKey(name, s.Next) {
			return fmt.Errorf("the stored key %q is damaged", key)
		}
		return tx.rankNumbered(name, s)
	}
	data, err := tx.get(tx.spaces.of(p), key)
	if err != nil {
		return err
	}
	job, err := decodeRecord(data)
	if err != nil {
		return err
	}
	tx.register(&job, 0)
	tx.put(tx.spaces.accounts, under(job.Account)+job.ID, newLocation(p, key, job.ID))
	s, err := tx.sequence(job.Sequence)
	if s != nil && p != inDead {
		tx.takeTurn(job, *s)
	}
	return err
}

// rankNumbered moves the first numbered follower of s to the back of the ranked ones.
func (tx *txn) rankNumbered(name string, s *sequence) error {
	key := numberedKey(name, s.Next)
	data, err := tx.get(tx.spaces.numbered, key)
	if err != nil {
		return err
	}
	job, err := decodeRecord(data)
	if err != nil {
		return err
	}
	tx.delete(tx.spaces.numbered, key)
	tx.summary.Delayed--
	if s.Next++; s.Next == s.End {
		s.span = span{}
	}
	job.Rank = max(job.rank(), s.Last+1)
	tx.register(&job, 0)
	tx.follow(job, s)
	return nil
}

// appendNumbered keeps a new job behind the followers that a failed upgrade left numbered.
func (tx *txn) appendNumbered(job record, s sequence) {
	tx.put(tx.spaces.numbered, numberedKey(job.Sequence, s.End), job.encode())
	tx.summary.Delayed++
	s.End++
	tx.put(tx.spaces.sequences, job.Sequence, mustJSON(&s))
}
