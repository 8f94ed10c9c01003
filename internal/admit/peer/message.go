// Package peer is what instances say to each other about quota, and what one of them
// remembers of the others. Nothing in it locks.
package peer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit/line"
	"github.com/sluice/sluice/internal/admit/meter"
)

const version = 1

// The bounds of a message.
const (
	MaxBytes = 8 << 10
	MaxAddr  = 256
	// MaxParts is the most limits that one call can meet.
	MaxParts = 64
	// MaxCalls is the most calls that one Ask is for, and MaxSlots the most groups that they are lent in.
	MaxCalls = 4096
	MaxSlots = 64
	// MaxEntries fills a Page.
	MaxEntries = 120
	// Reach is the furthest ahead that a loan may end, and MaxHold the longest that it may last.
	Reach   = 300 * time.Millisecond
	MaxHold = 250 * time.Millisecond
)

// An ID names one life of one instance. It is random, and never zero.
type ID uint64

// A Message has at most one body. With none it only shows that its sender is there.
type Message struct {
	Version int `json:"v"`
	From    ID  `json:"from"`
	// To is zero for everyone.
	To ID `json:"to,omitempty"`
	// Seq rises with each message of its sender, from 1.
	Seq uint64 `json:"seq"`
	// Addr is where a direct relay reaches the sender.
	Addr string `json:"addr,omitempty"`

	// Hello asks everyone for a reply, and Left says that the sender has closed.
	Hello bool `json:"hello,omitempty"`
	Left  bool `json:"left,omitempty"`

	Ask    *Ask    `json:"ask,omitempty"`
	Plea   *Plea   `json:"plea,omitempty"`
	Answer *Answer `json:"answer,omitempty"`
	Roll   *Roll   `json:"roll,omitempty"`
	Offer  *Period `json:"offer,omitempty"`
	Accept *Accept `json:"accept,omitempty"`
	Page   *Page   `json:"page,omitempty"`
}

// An Ask is for loans of paced limits.
type Ask struct {
	Nonce uint64 `json:"nonce"`
	// Parts is what each call costs. A call is lent at all of them or at none.
	Parts []Part `json:"parts"`
	// Calls is the number wanted, for each priority and those above it.
	Calls [line.Priorities]int64 `json:"calls"`
	// Sure is how many of them are waiting to leave. The rest are only expected.
	Sure int64 `json:"sure,omitempty"`
	// Hold is how long each loan must last.
	Hold time.Duration `json:"hold"`
	// Fleet is the number of instances that the sender counts.
	Fleet int64 `json:"fleet"`
}

// A Part is a cost at one limit, which is named by a hash of its terms, for one subject.
type Part struct {
	Limit   uint64 `json:"limit"`
	Subject uint64 `json:"subject,omitempty"`
	Cost    int64  `json:"cost"`
}

// A Period is one day or month of one limit. End is the wall time at which it closes.
type Period struct {
	Limit uint64 `json:"limit"`
	Quota int64  `json:"quota"`
	End   int64  `json:"end"`
}

// A Plea is for a gift of units of a period.
type Plea struct {
	Nonce uint64 `json:"nonce"`
	Period
	Subject uint64 `json:"subject,omitempty"`
	// Has is what the sender has left, and Needs what its calls of that Priority lack.
	Has      int64 `json:"has"`
	Needs    int64 `json:"needs,omitempty"`
	Priority int   `json:"priority,omitempty"`
}

// An Answer is to the Ask or Plea with its Nonce.
type Answer struct {
	Nonce uint64 `json:"nonce"`
	Slots []Slot `json:"slots,omitempty"`
	Gift  int64  `json:"gift,omitempty"`
	// Again is how soon there may be more to lend, and Busy says that the sender has quota but cannot part with it.
	Again time.Duration `json:"again,omitempty"`
	Busy  bool          `json:"busy,omitempty"`
	// Surplus is how soon there may be something for calls that are not sure.
	Surplus time.Duration `json:"surplus,omitempty"`
}

// A Slot lends calls that may leave from From to Until after the instant of lending.
type Slot struct {
	From  time.Duration `json:"from"`
	Until time.Duration `json:"until"`
	Calls int64         `json:"calls"`
}

// A Roll is the sender's word on who holds a period: see package rollcall.
type Roll struct {
	Period
	Holds int64 `json:"holds,omitempty"`
	Free  int64 `json:"free,omitempty"`
	Taker ID    `json:"taker,omitempty"`
	Award int64 `json:"award,omitempty"`
}

// An Accept answers a leaver's Offer, and each Page, with the number of the next page.
type Accept struct {
	Limit uint64 `json:"limit"`
	Nonce uint64 `json:"nonce"`
	Next  int    `json:"next,omitempty"`
}

// A Page is part of what a leaver hands over: Base for every subject, plus its entry's Units.
type Page struct {
	Nonce   uint64  `json:"nonce"`
	Number  int     `json:"number,omitempty"`
	Last    bool    `json:"last,omitempty"`
	Base    int64   `json:"base,omitempty"`
	Entries []Entry `json:"entries,omitempty"`
}

// An Entry has short names, since a Page holds many.
type Entry struct {
	Subject uint64 `json:"s"`
	Units   int64  `json:"u"`
}

// Encode returns m in the current version.
func (m Message) Encode() []byte {
	m.Version = version
	data, _ := json.Marshal(m) // no field can fail
	return data
}

var errBounds = errors.New("a field is missing or out of range")

// Decode returns a message whose every field is within its bounds.
func Decode(data []byte) (*Message, error) {
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("it has %d bytes; at most %d are allowed", len(data), MaxBytes)
	}
	m := new(Message)
	switch err := json.Unmarshal(data, m); {
	case err != nil:
		return nil, err
	case m.Version != version:
		return nil, fmt.Errorf("it has version %d, and this release reads %d", m.Version, version)
	case !m.sound():
		return nil, errBounds
	}
	return m, nil
}

func within[N ~int | ~int64](n, least, most N) bool { return least <= n && n <= most }

func units(n int64) bool       { return within(n, 0, meter.MostHeld) }
func signedUnits(n int64) bool { return within(n, -meter.MostHeld, meter.MostHeld) }

func (m *Message) sound() bool {
	bodies, sound := 0, m.From != 0 && m.Seq != 0 && len(m.Addr) <= MaxAddr
	for _, body := range [...]struct{ present, sound bool }{
		{m.Hello, true},
		{m.Left, true},
		{m.Ask != nil, m.Ask != nil && m.To != 0 && m.Ask.sound()},
		{m.Plea != nil, m.Plea != nil && m.To != 0 && m.Plea.sound()},
		{m.Answer != nil, m.Answer != nil && m.To != 0 && m.Answer.sound()},
		{m.Roll != nil, m.Roll != nil && m.Roll.sound()},
		{m.Offer != nil, m.Offer != nil && m.Offer.sound()},
		{m.Accept != nil, m.Accept != nil && m.To != 0 && m.Accept.Next >= 0},
		{m.Page != nil, m.Page != nil && m.To != 0 && m.Page.sound()},
	} {
		if body.present {
			bodies, sound = bodies+1, sound && body.sound
		}
	}
	return sound && bodies <= 1
}

func (a *Ask) sound() bool {
	for i, p := range a.Parts {
		twice := slices.ContainsFunc(a.Parts[:i], func(q Part) bool { return q.Limit == p.Limit })
		if i == MaxParts || twice || !within(p.Cost, 1, meter.MostUnits) {
			return false
		}
	}
	return len(a.Parts) > 0 && within(a.Hold, 1, MaxHold) && within(a.Sure, 0, MaxCalls) &&
		!slices.ContainsFunc(a.Calls[:], func(n int64) bool { return !within(n, 0, MaxCalls) })
}

func (p *Period) sound() bool { return within(p.Quota, 1, meter.MostHeld) }

func (p *Plea) sound() bool {
	return p.Period.sound() && signedUnits(p.Has) && units(p.Needs) && within(p.Priority, 0, line.Priorities-1)
}

func (a *Answer) sound() bool {
	return len(a.Slots) <= MaxSlots && units(a.Gift) && within(a.Again, 0, meter.Horizon) && within(a.Surplus, 0, meter.Horizon) &&
		!slices.ContainsFunc(a.Slots, func(s Slot) bool {
			return !within(s.Until, 0, Reach) || !within(s.From, 0, s.Until) || !within(s.Calls, 1, MaxCalls)
		})
}

func (r *Roll) sound() bool {
	return r.Period.sound() && within(r.Holds, 0, r.Quota) && within(r.Free, 0, r.Quota) && within(r.Award, 0, r.Quota)
}

func (p *Page) sound() bool {
	return p.Number >= 0 && units(p.Base) && len(p.Entries) <= MaxEntries &&
		!slices.ContainsFunc(p.Entries, func(e Entry) bool { return !signedUnits(e.Units) })
}
