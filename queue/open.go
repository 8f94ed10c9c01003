package queue

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sluice/sluice"
)

// open takes the queue over from whoever had it last. Its work grows with the
// lanes and the jobs that were running, and not with the backlog, unless there is
// an upgrade or a hand-over to finish.
func (b *backlog) open(store sluice.Store, p policy) error {
	b.store = newJournal(store, &b.spaces)
	_, b.inMemory = store.(*memoryStore)
	b.changed = make(chan struct{}, 1)
	b.schedule.nodes = map[branch]*node{}
	b.stopped = map[string]*stop{}
	b.commits.Commit = b.commit
	if err := b.readSummary(); err != nil {
		return err
	}
	b.progress = progress{opened: time.Now(), censusDone: b.summary.live() == 0}
	if err := cmp.Or(b.store.load(), b.readPauses()); err != nil {
		return err
	}
	if err := b.findLanes(); err != nil {
		return err
	}
	b.owner = []byte(rand.Text())
	err := store.Write([]sluice.Change{
		{Space: b.spaces.meta, Key: ownerKey, Value: b.owner},
		{Space: b.spaces.meta, Key: summaryKey, Value: mustJSON(&b.summary)},
	})
	if err != nil {
		return err
	}
	b.upgrade()
	if err := b.finishForgetting(context.Background()); err != nil {
		return err
	}
	if err := b.erase(context.Background(), b.spaces.inbox, ""); err != nil {
		return err
	}
	return b.recoverRunning(p)
}

func (b *backlog) readSummary() error {
	data, err := b.read(b.spaces.meta, summaryKey)
	if err != nil {
		return err
	}
	if data == nil {
		b.summary = summary{Format: formatVersion, Digested: time.Now().UnixNano()}
		return nil
	}
	// Unmarshal fills Format even if a later format has changed other fields' types.
	err = json.Unmarshal(data, &b.summary)
	switch {
	case b.summary.Format > formatVersion:
		return fmt.Errorf("it was stored in format %d by a newer version of sluice; this program reads format %d", b.summary.Format, formatVersion)
	case err != nil:
		return fmt.Errorf("its summary is damaged: %w", err)
	}
	if b.summary.Format < formatVersion {
		b.summary.Format, b.summary.Upgrade = formatVersion, &upgradeCursor{}
	}
	if b.summary.live() == 0 {
		b.summary.Stamp = 0 // forget a clock that was once far ahead
	}
	b.stamp = b.summary.Stamp
	return nil
}

// findLanes reads the first key of each lane, and leaps over the rest.
func (b *backlog) findLanes() error {
	if b.summary.Forgetting {
		return nil
	}
	for from := ""; ; {
		key := ""
		err := b.store.Scan(b.spaces.ready, from, func(k string, _ []byte) bool { key = k; return false })
		if err != nil || key == "" {
			return err
		}
		l, position, err := parseReadyKey(key)
		if err != nil {
			return err
		}
		b.offerLocked(l, position)
		from = key[:len(key)-len(position)] + "\xff"
	}
}

// recoverRunning resolves the jobs that were running when the process died.
func (b *backlog) recoverRunning(p policy) error {
	for job, err := range b.jobs(b.spaces.running, "") {
		if err != nil {
			return err
		}
		outcome := p.afterCrash(&job)
		if err := b.resolve(resolution{job, outcome}); err != nil {
			return err
		}
	}
	return nil
}
