package queue

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/sluice/sluice"
)

// This file holds all that reaches the Store. docs/queue.md describes it.

const formatVersion = 1

// spaces names a queue's spaces in the Store. A job lies in exactly one of
// ready, delayed, followers, running and dead.
type spaces struct {
	meta, ready, delayed, followers, running, dead, keys, sequences, reserve string
}

func spacesOf(name string) spaces {
	p := "queue/" + name + "/"
	return spaces{p + "meta", p + "ready", p + "delayed", p + "followers", p + "running", p + "dead", p + "keys", p + "sequences", p + "reserve"}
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
}

func (s summary) clone() summary {
	s.Dead, s.Unreported = maps.Clone(s.Dead), maps.Clone(s.Unreported)
	return s
}

func (s *summary) live() int { return s.Ready + s.Delayed + s.Running }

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

// A sequence exists while one of its jobs has the turn. Its followers are
// numbered from Next to below End.
type sequence struct {
	Next int64 `json:"next"`
	End  int64 `json:"end"`
}

func followerKey(name string, n int64) string { return sortable(n) + name }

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

	Attempts int `json:"attempts,omitempty"`
	Failures int `json:"failures,omitempty"`
	Crashes  int `json:"crashes,omitempty"`
	// Postponements counts the runs that were turned away, which are not Attempts.
	Postponements int `json:"postponements,omitempty"`

	Died  int64  `json:"died,omitempty"`
	Cause Cause  `json:"cause,omitempty"`
	Error string `json:"error,omitempty"`

	payload []byte
}

// encode gives two lines of JSON, so that the payload is not parsed to move a job.
func (r *record) encode() []byte { return append(append(mustJSON(r), '\n'), r.payload...) }

// mustJSON encodes this file's types, which cannot fail.
func mustJSON[V *record | *summary | sequence](v V) []byte {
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

func (r *record) readyKey() string { return r.lane().prefix() + r.position() }

func (r *record) delayedKey() string { return levelOf(r.Priority).prefix() + sortable(r.Due) + r.ID }

func (l level) prefix() string { return strconv.Itoa(int(l)) }

// prefix begins the keys of the lane's ready jobs. UTF-8 never holds the byte 0xff.
func (l lane) prefix() string {
	hours := "a"
	if l.offPeak {
		hours = "o"
	}
	return l.level.prefix() + hours + l.endpoint + "\xff" + l.account + "\xff"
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
