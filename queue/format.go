package queue

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/sluice/sluice"
)

// This file holds all that reaches the Store. docs/formats.md describes it.

const formatVersion = 2

// spaces names a queue's spaces in the Store.
type spaces struct {
	ready, delayed, followers, running, dead string // a job lies in exactly one of these
	numbered                                 string // or, until the upgrade is done, among format 1's followers
	keys, sequences, paused                  string
	ids, accounts, journal                   string // the index
	inbox, imported, arrivals                string
	meta, reserve                            string
}

func spacesOf(name string) spaces {
	p := "queue/" + name + "/"
	return spaces{
		ready: p + "ready", delayed: p + "delayed", followers: p + "following", running: p + "running", dead: p + "dead",
		numbered: p + "followers",
		keys:     p + "keys", sequences: p + "sequences", paused: p + "paused",
		ids: p + "ids", accounts: p + "accounts", journal: p + "journal",
		inbox: p + "inbox", imported: p + "imported", arrivals: p + "arrivals",
		meta: p + "meta", reserve: p + "reserve",
	}
}

// A place is one of the spaces that hold jobs, as the index writes it.
type place byte

const (
	inReady     place = 'r'
	inDelayed   place = 'd'
	inFollowers place = 'f'
	inRunning   place = 'u'
	inDead      place = 'x'
)

func (s *spaces) of(p place) string {
	switch p {
	case inReady:
		return s.ready
	case inDelayed:
		return s.delayed
	case inFollowers:
		return s.followers
	case inRunning:
		return s.running
	}
	return s.dead
}

// The keys of the meta space.
const (
	summaryKey = "summary"
	ownerKey   = "owner"
)

// A summary is rewritten in every commit, so that opening counts nothing.
type summary struct {
	Format     int           `json:"format"`
	Stamp      int64         `json:"stamp"` // the latest put in an ID
	Reserved   bool          `json:"reserved"`
	Ready      int           `json:"ready"`
	Delayed    int           `json:"delayed"` // followers included
	Running    int           `json:"running"`
	Bytes      int64         `json:"bytes"`
	Dead       map[Cause]int `json:"dead,omitempty"`
	Unreported map[Cause]int `json:"unreported,omitempty"` // deaths since Digested
	Digested   int64         `json:"digested"`
	Enqueued   uint64        `json:"enqueued"`
	Merged     uint64        `json:"merged"`
	Handled    uint64        `json:"handled"`
	Died       uint64        `json:"died"`
	Retried    uint64        `json:"retried"`
	Postponed  uint64        `json:"postponed"`

	Paused     int    `json:"paused,omitempty"` // accounts
	Canceled   uint64 `json:"canceled,omitempty"`
	Imported   uint64 `json:"imported,omitempty"`
	HandedOver uint64 `json:"handed_over,omitempty"`

	Upgrade    *upgradeCursor `json:"upgrade,omitempty"` // set until the index is whole
	Offer      offer          `json:"offer,omitzero"`
	Forgetting bool           `json:"forgetting,omitempty"` // the stored jobs are a peer's, and are being deleted
	Arrivals   span           `json:"arrivals,omitzero"`
}

// An upgradeCursor says how far the upgrade from format 1 has come. It is replaced, never changed.
type upgradeCursor struct {
	Step int    `json:"step"`
	From []byte `json:"from,omitempty"` // not text, since keys are not UTF-8
}

// An offer is the latest stream that left whole and was not confirmed.
type offer struct {
	Number int    `json:"number"`
	Peer   string `json:"peer,omitempty"` // empty if several peers may have the jobs
}

// A span numbers records from Next to below End.
type span struct {
	Next int64 `json:"next,omitempty"`
	End  int64 `json:"end,omitempty"`
}

func (s summary) clone() summary {
	s.Dead, s.Unreported = maps.Clone(s.Dead), maps.Clone(s.Unreported)
	return s
}

func (s *summary) live() int { return s.Ready + s.Delayed + s.Running }

// count notes that n jobs have come to p, or left it.
func (s *summary) count(p place, job *record, n int) {
	switch p {
	case inReady:
		s.Ready += n
	case inDelayed, inFollowers:
		s.Delayed += n
	case inRunning:
		s.Running += n
	case inDead:
		tally(&s.Dead, job.Cause, n)
	}
}

func (s *summary) deadLetters() (n int) {
	for _, count := range s.Dead {
		n += count
	}
	return n
}

// tally adds n to a count, and keeps no zeros.
func tally(counts *map[Cause]int, cause Cause, n int) {
	if *counts == nil {
		*counts = map[Cause]int{}
	}
	if (*counts)[cause] += n; (*counts)[cause] <= 0 {
		delete(*counts, cause)
	}
}

// A sequence exists while one of its jobs has the turn.
type sequence struct {
	Head string `json:"head,omitempty"` // the ID of that job
	Last int64  `json:"last,omitempty"` // the highest rank so far
	span        // the followers that are still numbered, which come after the others
}

func numberedKey(name string, n int64) string { return sortable(n) + name }

// under begins the keys that belong to a name. UTF-8 never holds the byte 0xff.
func under(name string) string { return name + "\xff" }

// A record is a stored job. Its times are Unix nanoseconds.
type record struct {
	ID       string `json:"id"`
	Enqueued int64  `json:"enqueued"`
	Turn     int64  `json:"turn"`          // orders ready jobs of one priority
	Due      int64  `json:"due,omitempty"` // the job may not start before

	Endpoint      string          `json:"endpoint,omitempty"`
	Account       string          `json:"account,omitempty"`
	Cost          int             `json:"cost,omitempty"`
	InputTokens   int             `json:"input_tokens,omitempty"`
	OutputTokens  int             `json:"output_tokens,omitempty"`
	Points        int             `json:"points,omitempty"`
	Priority      sluice.Priority `json:"priority,omitempty"`
	NonIdempotent bool            `json:"non_idempotent,omitempty"`
	MaxAttempts   int             `json:"max_attempts,omitempty"`
	OffPeak       bool            `json:"off_peak,omitempty"`
	Key           string          `json:"key,omitempty"`
	Sequence      string          `json:"sequence,omitempty"`
	Rank          int64           `json:"rank,omitempty"` // orders the Sequence; zero for the stamp in the ID

	Attempts int `json:"attempts,omitempty"`
	Failures int `json:"failures,omitempty"`
	Crashes  int `json:"crashes,omitempty"`
	// Postponements counts the runs that were turned away, which are not Attempts.
	Postponements int `json:"postponements,omitempty"`
	// Offer is the number of the latest offer that the job was not in.
	Offer int `json:"offer,omitempty"`

	Died  int64  `json:"died,omitempty"`
	Cause Cause  `json:"cause,omitempty"`
	Error string `json:"error,omitempty"`

	payload []byte
}

// encode gives two lines of JSON, so that the payload is not parsed to move a job.
func (r *record) encode() []byte { return append(append(mustJSON(r), '\n'), r.payload...) }

// mustJSON encodes this file's types, which cannot fail.
func mustJSON[V *record | *summary | *sequence | *entry](v V) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

func decodeRecord(value []byte) (r record, err error) {
	header, payload, _ := bytes.Cut(value, []byte{'\n'})
	if err := json.Unmarshal(header, &r); err != nil {
		return r, fmt.Errorf("a stored job is damaged: %w", err)
	}
	if r.ID == "" || r.Priority < sluice.Background || r.Priority > sluice.Critical {
		return r, fmt.Errorf("stored job %q is damaged", r.ID)
	}
	r.payload = bytes.Clone(payload)
	return r, nil
}

func (r *record) size() int64 {
	return int64(len(r.payload) + len(r.Endpoint) + len(r.Account) + len(r.Key) + len(r.Sequence))
}

func (r *record) call() sluice.Call {
	return sluice.Call{
		Endpoint: r.Endpoint, Account: r.Account, Cost: r.Cost, Priority: r.Priority,
		Units:         sluice.Units{InputTokens: r.InputTokens, OutputTokens: r.OutputTokens, Points: r.Points},
		NonIdempotent: r.NonIdempotent, Attempts: r.MaxAttempts,
	}
}

func (r *record) lane() lane {
	return lane{class{levelOf(r.Priority), r.OffPeak}, r.Endpoint, r.Account}
}

// position orders the jobs of a lane, and the lanes of a priority.
func (r *record) position() string { return sortable(r.Turn) + r.ID }

func turnAt(position string) int64 {
	turn, _ := strconv.ParseInt(position[:min(len(position), sortableLen)], 16, 64)
	return turn
}

func (r *record) rank() int64 { return cmp.Or(r.Rank, turnAt(r.ID)) }

// keyIn gives the job's key in a place. Each ends in the ID.
func (r *record) keyIn(p place) string {
	switch p {
	case inReady:
		return r.lane().prefix() + r.position()
	case inDelayed:
		return levelOf(r.Priority).prefix() + sortable(r.Due) + r.ID
	case inFollowers:
		return under(r.Sequence) + sortable(r.rank()) + r.ID
	}
	return r.ID
}

// A location is the value of a job in the accounts space: its place, and its key there
// without the ID. Starting a ready job leaves that as it is, which saves a write.
type location []byte

func newLocation(p place, key, id string) location {
	return append([]byte{byte(p)}, strings.TrimSuffix(key, id)...)
}

func (l location) place() place {
	if len(l) == 0 {
		return 0
	}
	return place(l[0])
}

func (l location) key(id string) string { return string(l[min(len(l), 1):]) + id }

// A registration is the value of a job in the ids space.
type registration struct {
	account string
	// generation grows when the job is imported or requeued. It tells a job that has come
	// back from a copy that is sent again.
	generation int64
}

func (r registration) encode() []byte {
	return strconv.AppendInt([]byte(under(r.account)), r.generation, 10)
}

func decodeRegistration(value []byte) (r registration, err error) {
	account, generation, _ := strings.Cut(string(value), "\xff")
	r.account = account
	if r.generation, err = strconv.ParseInt(generation, 10, 64); err != nil {
		return r, errBadIndex
	}
	return r, nil
}

func (l level) prefix() string { return strconv.Itoa(int(l)) }

// prefix begins the keys of the lane's ready jobs.
func (l lane) prefix() string {
	hours := "a"
	if l.offPeak {
		hours = "o"
	}
	return l.level.prefix() + hours + under(l.endpoint) + under(l.account)
}

func parseReadyKey(key string) (l lane, position string, err error) {
	parts := strings.Split(key, "\xff")
	if len(parts) != 3 || len(parts[0]) < 2 || key[0] < '0' || key[0] >= '0'+levels {
		return l, "", fmt.Errorf("the stored key %q is damaged", key)
	}
	return lane{class{level(key[0] - '0'), key[1] == 'o'}, parts[0][2:], parts[1]}, parts[2], nil
}

const sortableLen = 16

// sortable writes n so that text order is numeric order.
func sortable(n int64) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(max(n, 0))))
}
