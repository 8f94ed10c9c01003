// Package ledger is the stored form of what limits have spent.
package ledger

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/admit/meter"
	"github.com/sluice/sluice/internal/callback"
)

const version = 1

// A Record is the spending of one subject of one limit, and a bound on what may
// have been spent since it was written.
type Record struct {
	Version  int        `json:"v"`
	Calendar bool       `json:"calendar,omitempty"`
	Unit     meter.Unit `json:"unit,omitempty"`
	meter.Lease
	meter.State
	// Own is the quota of the subject's account, if it has one.
	Own meter.Own `json:"own,omitzero"`
	// Holding is in the Blanket record of a day or month that is held and given.
	Holding *Holding `json:"holding,omitempty"`
}

// A Holding is what an instance holds of every subject, in the period of its record.
type Holding struct {
	Units int64 `json:"units"`
	// Free is the most that may be unclaimed, and Quota what both are parts of.
	Free  int64 `json:"free,omitempty"`
	Quota int64 `json:"quota"`
}

func (h *Holding) sound() bool {
	return h == nil || h.Quota > 0 && min(h.Units, h.Free) >= 0 && max(h.Units, h.Free) <= h.Quota
}

// A Name identifies a limit: that of its app key, if any, and its own.
type Name struct{ Key, Limit string }

// An Entry puts a record in the ledger, or deletes it if Record is nil.
type Entry struct {
	Name    Name
	Subject uint64
	Record  *Record
}

// A Ledger reads and writes one space of a store.
type Ledger struct {
	Scan func(from string, visit func(key string, value []byte) bool) error
	// Write applies all the values, in order, or none. A nil value deletes.
	Write func(keys []string, values [][]byte) error
}

// Blanket is the subject of the record whose lease holds for every subject of its limit.
const Blanket = math.MaxUint64

// Subject identifies an endpoint and account without revealing them.
func Subject(endpoint, account string) uint64 {
	text := binary.BigEndian.AppendUint32(make([]byte, 0, 128), uint32(len(endpoint)))
	sum := sha256.Sum256(append(append(text, endpoint...), account...))
	return binary.BigEndian.Uint64(sum[:])
}

func (n Name) prefix() string { return strconv.QuoteToASCII(n.Key) + strconv.QuoteToASCII(n.Limit) }

// Load returns the records of a limit by subject.
func (l *Ledger) Load(name Name) (map[uint64]Record, error) {
	records := map[uint64]Record{}
	var bad error
	err := l.Scan(name.prefix(), func(key string, value []byte) bool {
		subject, ours := strings.CutPrefix(key, name.prefix())
		if ours {
			bad = decode(records, subject, value)
		}
		return ours && bad == nil
	})
	if err == nil {
		err = bad
	}
	if err != nil {
		return nil, fmt.Errorf("reading what limit %q has spent: %w", name.Limit, err)
	}
	return records, nil
}

func decode(into map[uint64]Record, subject string, value []byte) error {
	id, err := strconv.ParseUint(subject, 16, 64)
	if err != nil {
		return fmt.Errorf("damaged record: %w", err)
	}
	// A later format may give the other fields new types, so the version is judged first.
	var r Record
	err = json.Unmarshal(value, &r)
	switch {
	case r.Version > version:
		return fmt.Errorf("the record has format version %d, and this release reads %d", r.Version, version)
	case err != nil:
		return fmt.Errorf("damaged record: %w", err)
	case r.Version != version || !r.Sound(r.Lease) || !r.Holding.sound():
		return errors.New("damaged record: its version or a count is out of range")
	}
	into[id] = r
	return nil
}

// Save begins to write the entries durably. The channel receives the result, however
// the store ends the write, unless it hangs. Writes must not overlap, or an older
// record could replace a newer.
func (l *Ledger) Save(entries []Entry) <-chan error {
	return callback.Start("the store", func() error { return l.save(entries) })
}

func (l *Ledger) save(entries []Entry) (err error) {
	keys, values := make([]string, len(entries)), make([][]byte, len(entries))
	for i, e := range entries {
		keys[i] = fmt.Sprintf("%s%016x", e.Name.prefix(), e.Subject)
		if e.Record != nil {
			e.Record.Version = version
			if values[i], err = json.Marshal(e.Record); err != nil {
				return err
			}
		}
	}
	return l.Write(keys, values)
}
