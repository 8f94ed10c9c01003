package queue

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice"
)

// journalBytes is the size at which the journal is applied.
const journalBytes = 64 << 10

// A journal is a Store that puts off changes to the index. Those of one commit lie all over
// a file, and would cost a page each. So they are stored as one record at the journal's end,
// and reach their spaces together with some hundreds more. Scans see them at once.
//
// One write may be under way at a time, beside any number of Scans.
type journal struct {
	base    sluice.Store
	space   string
	indexes []string // the spaces whose changes are put off

	pending atomic.Pointer[[]*sluice.Change] // sorted; replaced, never changed
	records int64
	bytes   int
}

func newJournal(base sluice.Store, in *spaces) *journal {
	j := &journal{base: base, space: in.journal, indexes: []string{in.ids, in.accounts}}
	j.clear()
	return j
}

func (j *journal) clear() {
	j.pending.Store(new([]*sluice.Change))
	j.records, j.bytes = 0, 0
}

// load reads what the last process left.
func (j *journal) load() error {
	var damage error
	err := j.base.Scan(j.space, "", func(key string, record []byte) bool {
		var changes []sluice.Change
		if changes, damage = j.decode(record); damage == nil {
			j.records = turnAt(key)
			j.remember(changes, len(record))
		}
		return damage == nil
	})
	return cmp.Or(err, damage)
}

func byKey(a, b *sluice.Change) int {
	return cmp.Or(strings.Compare(a.Space, b.Space), strings.Compare(a.Key, b.Key))
}

func (j *journal) remember(changes []sluice.Change, size int) {
	old := *j.pending.Load()
	pending := append(make([]*sluice.Change, 0, len(old)+len(changes)), old...)
	for i := range changes {
		if at, found := slices.BinarySearchFunc(pending, &changes[i], byKey); found {
			pending[at] = &changes[i]
		} else {
			pending = slices.Insert(pending, at, &changes[i])
		}
	}
	j.pending.Store(&pending)
	j.records, j.bytes = j.records+1, j.bytes+size
}

func (j *journal) Scan(space, from string, visit func(string, []byte) bool) error {
	if !slices.Contains(j.indexes, space) {
		return j.base.Scan(space, from, visit)
	}
	pending := *j.pending.Load()
	next, _ := slices.BinarySearchFunc(pending, &sluice.Change{Space: space, Key: from}, byKey)
	more := true
	// catchUp visits the pending changes through key, and reports whether one has replaced it.
	catchUp := func(key string, toEnd bool) (replaced bool) {
		for ; more && next < len(pending) && pending[next].Space == space && (toEnd || pending[next].Key <= key); next++ {
			c := pending[next]
			replaced, more = c.Key == key, c.Value == nil || visit(c.Key, c.Value)
		}
		return replaced
	}
	err := j.base.Scan(space, from, func(key string, value []byte) bool {
		if !catchUp(key, false) && more {
			more = visit(key, value)
		}
		return more
	})
	if err == nil {
		catchUp("", true)
	}
	return err
}

// Write applies the journal along with the changes.
func (j *journal) Write(changes []sluice.Change) error {
	err := j.base.Write(append(j.arrears(len(changes)), changes...))
	if err == nil {
		j.clear()
	}
	return err
}

// write stores the changes, and puts off those of the index if it may and has room.
func (j *journal) write(changes []sluice.Change, mayPutOff bool) error {
	indexed, others := make([]sluice.Change, 0, len(changes)), make([]sluice.Change, 0, len(changes))
	for _, c := range changes {
		if slices.Contains(j.indexes, c.Space) {
			indexed = append(indexed, c)
		} else {
			others = append(others, c)
		}
	}
	if len(indexed) == 0 {
		return j.base.Write(changes)
	}
	record := j.encode(indexed)
	if !mayPutOff || j.bytes+len(record) > journalBytes {
		if err := j.Write(changes); err == nil || j.records == 0 {
			return err
		}
		// The disk may be full. If not even small steps fit, the journal grows until jobs have made room.
		if j.applyInSteps(); len(record) > journalBytes {
			return j.Write(changes)
		}
	}
	err := j.base.Write(append(others, sluice.Change{Space: j.space, Key: sortable(j.records), Value: record}))
	if err == nil {
		j.remember(indexed, len(record))
	}
	return err
}

// arrears is what empties the journal. Any first part of it may be written alone, or twice.
func (j *journal) arrears(spare int) []sluice.Change {
	pending := *j.pending.Load()
	changes := make([]sluice.Change, 0, len(pending)+int(j.records)+spare)
	for _, c := range pending {
		changes = append(changes, *c)
	}
	for n := range j.records {
		changes = append(changes, sluice.Change{Space: j.space, Key: sortable(n)})
	}
	return changes
}

func (j *journal) applyInSteps() {
	left := j.arrears(0)
	for step := len(left); len(left) > 0; {
		if step = min(step, len(left)); j.base.Write(left[:step]) == nil {
			left = left[step:]
		} else if step /= 4; step == 0 {
			return
		}
	}
	j.clear()
}

// encode gives, for each change, the number of its space and then its key and value, each
// after its length. The index has no empty values, so that stands for a deletion.
func (j *journal) encode(changes []sluice.Change) []byte {
	size := 0
	for _, c := range changes {
		size += 1 + 2 + len(c.Key) + 2 + len(c.Value)
	}
	record := make([]byte, 0, size)
	for _, c := range changes {
		record = append(record, byte(slices.Index(j.indexes, c.Space)))
		record = append(binary.BigEndian.AppendUint16(record, uint16(len(c.Key))), c.Key...)
		record = append(binary.BigEndian.AppendUint16(record, uint16(len(c.Value))), c.Value...)
	}
	return record
}

func (j *journal) decode(record []byte) (changes []sluice.Change, _ error) {
	for len(record) > 0 {
		key, rest, hasKey := cutField(record[1:])
		value, rest, hasValue := cutField(rest)
		if !hasKey || !hasValue || int(record[0]) >= len(j.indexes) {
			return nil, errBadIndex
		}
		changes = append(changes, sluice.Change{Space: j.indexes[record[0]], Key: string(key), Value: append([]byte(nil), value...)})
		record = rest
	}
	return changes, nil
}

func cutField(data []byte) (field, rest []byte, ok bool) {
	if len(data) < 2 {
		return nil, nil, false
	}
	n, data := int(binary.BigEndian.Uint16(data)), data[2:]
	if len(data) < n {
		return nil, nil, false
	}
	return data[:n], data[n:], true
}
