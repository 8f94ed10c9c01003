package queue

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// ties is what a job's Key and Sequence say of its place.
type ties struct {
	twin     string    // the ID of the live job with the same Key
	sequence *sequence // set if a job of the Sequence has the turn
}

func (r reader) ties(job *record) (t ties, err error) {
	if job.Key != "" {
		twin, err := r.get(r.spaces.keys, job.Key)
		if err != nil {
			return t, err
		}
		t.twin = string(twin)
	}
	t.sequence, err = r.sequence(job.Sequence)
	return t, err
}

func (r reader) sequence(name string) (s *sequence, err error) {
	if name == "" {
		return nil, nil
	}
	data, err := r.get(r.spaces.sequences, name)
	if err != nil || data == nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, fmt.Errorf("a stored sequence is damaged: %w", err)
	}
	return s, nil
}

// takeKey gives a job its Key, unless another has it.
func (tx *txn) takeKey(job record, t ties) {
	if job.Key != "" && t.twin == "" {
		tx.put(tx.spaces.keys, job.Key, []byte(job.ID))
	}
}

// takeTurn makes a job the head of its Sequence, if it has one.
func (tx *txn) takeTurn(job record, s sequence) {
	if job.Sequence != "" {
		s.Head, s.Last = job.ID, max(s.Last, job.rank())
		tx.put(tx.spaces.sequences, job.Sequence, mustJSON(&s))
	}
}

// joinLast puts a job that arrived at stamp at the back of its Sequence, or else in line.
func (tx *txn) joinLast(job record, t ties, stamp int64) {
	tx.takeKey(job, t)
	if job.Sequence != "" {
		job.Rank = stamp
	}
	switch s := t.sequence; {
	case s == nil:
		tx.takeTurn(job, sequence{})
		tx.place(job)
	case s.Next < s.End:
		tx.appendNumbered(job, *s)
	default:
		job.Rank = max(stamp, s.Last+1) // commits need not come in the order of their stamps
		tx.follow(job, s)
	}
}

// joinByRank puts an imported job among those of its Sequence, or else in line. It takes
// the turn from a later job, unless that is running.
func (tx *txn) joinByRank(job record) error {
	t, err := tx.ties(&job)
	if err != nil {
		return err
	}
	tx.takeKey(job, t)
	var s sequence
	if t.sequence != nil {
		s = *t.sequence
		head, err := tx.find(s.Head)
		if err != nil {
			return err
		}
		if head.place == inRunning || head.keyIn(inFollowers) < job.keyIn(inFollowers) {
			tx.follow(job, &s)
			return nil
		}
		tx.withdraw(head)
		tx.follow(head.record, &s)
	}
	tx.takeTurn(job, s)
	tx.place(job)
	return nil
}

// follow puts a job among the followers of s, by its rank.
func (tx *txn) follow(job record, s *sequence) {
	s.Last = max(s.Last, job.rank())
	tx.put(tx.spaces.sequences, job.Sequence, mustJSON(s))
	tx.file(job, inFollowers)
	c := tx.followerChanges(job.Sequence)
	c.added = append(c.added, job.keyIn(inFollowers))
}

// untie frees the Key of a finished job that had the turn, and passes its Sequence on.
func (tx *txn) untie(job record) error {
	t, err := tx.ties(&job)
	if err != nil {
		return err
	}
	tx.freeKey(job, t)
	if t.sequence == nil {
		return nil
	}
	data, err := tx.firstFollower(job.Sequence)
	if err == nil && data == nil && t.sequence.Next < t.sequence.End {
		if err = tx.rankNumbered(job.Sequence, t.sequence); err == nil {
			data, err = tx.firstFollower(job.Sequence)
		}
	}
	if err != nil {
		return err
	}
	if data == nil {
		tx.delete(tx.spaces.sequences, job.Sequence)
		return nil
	}
	follower, err := decodeRecord(data)
	if err != nil {
		return err
	}
	tx.lift(follower, inFollowers)
	tx.takeTurn(follower, *t.sequence)
	tx.place(follower)
	return nil
}

func (tx *txn) freeKey(job record, t ties) {
	if t.twin == job.ID {
		tx.delete(tx.spaces.keys, job.Key)
	}
}

// followerChanges is what a txn knows of one Sequence's followers that a Scan does not show.
type followerChanges struct {
	added []string // keys, some of which may have been deleted again
	from  string   // the txn has rewritten or deleted the stored keys before this
}

func (tx *txn) followerChanges(name string) *followerChanges {
	if tx.followers == nil {
		tx.followers = map[string]*followerChanges{}
	}
	if tx.followers[name] == nil {
		tx.followers[name] = &followerChanges{from: under(name)}
	}
	return tx.followers[name]
}

// firstFollower returns the follower of lowest rank, or nil.
func (tx *txn) firstFollower(name string) ([]byte, error) {
	c, first := tx.followerChanges(name), ""
	err := tx.b.store.Scan(tx.spaces.followers, c.from, func(key string, _ []byte) bool {
		if !strings.HasPrefix(key, under(name)) {
			return false
		}
		c.from = key
		_, changed := tx.written(tx.spaces.followers, key)
		if !changed {
			first = key
		}
		return changed
	})
	c.added = slices.DeleteFunc(c.added, func(key string) bool {
		value, _ := tx.written(tx.spaces.followers, key)
		return value == nil
	})
	for _, key := range c.added {
		if first == "" || key < first {
			first = key
		}
	}
	if err != nil || first == "" {
		return nil, err
	}
	return tx.get(tx.spaces.followers, first)
}
