package status

import (
	"slices"
	"time"

	"github.com/sluice/sluice"
)

type limitReport struct {
	Name       string      `json:"name"`
	Key        string      `json:"key,omitempty"`
	Kind       string      `json:"kind"`
	Quota      int         `json:"quota"`
	Unit       string      `json:"unit,omitempty"` // left out for requests
	Per        seconds     `json:"per_seconds,omitempty"`
	Endpoints  []string    `json:"endpoints,omitempty"`
	ByAccount  bool        `json:"by_account"`
	ByEndpoint bool        `json:"by_endpoint"`
	Scopes     int         `json:"scopes"`
	Share      float64     `json:"share"`
	Rate       float64     `json:"rate"`
	Learned    float64     `json:"learned_rate"`
	Spent      uint64      `json:"spent"`
	Open       int         `json:"open,omitempty"`
	Recent     []int       `json:"recent"`
	Used       int         `json:"used"`
	InWindow   int         `json:"in_window,omitempty"`
	Reset      seconds     `json:"reset_seconds"`
	Waiting    int         `json:"waiting"`
	Waited     seconds     `json:"waited_seconds"`
	Headroom   float64     `json:"headroom,omitempty"`
	Lent       uint64      `json:"lent,omitempty"`
	Borrowed   uint64      `json:"borrowed,omitempty"`
	Wasted     uint64      `json:"wasted,omitempty"`
	Reserve    float64     `json:"reserve,omitempty"`
	Fullest    []useReport `json:"fullest,omitempty"`
	pressureReport
	// Binds says that a finding is about the limit.
	Binds bool `json:"binds"`
	// RecentRate is the units per second charged of late, over all scopes.
	RecentRate float64 `json:"recent_rate"`
	// Fullness is the fraction in use of the rate, or of the share of a limit that has none.
	// It is zero for a limit with By, whose scopes are not reported one by one.
	Fullness float64 `json:"fullness"`

	kind sluice.Kind
}

// A useReport is what one scope has spent of a day or month.
type useReport struct {
	scope
	Used  int     `json:"used"`
	Share int     `json:"share"`
	Reset seconds `json:"reset_seconds"`
}

// Who names the scope, which for a limit with By is never the whole app.
func (u useReport) Who() string {
	if u.scope == (scope{}) {
		return "calls with no name"
	}
	return u.String()
}

// Fullness is the fraction that is gone.
func (u useReport) Fullness() float64 { return min(float64(u.Used)/float64(max(u.Share, 1)), 1) }

func newLimitReport(s sluice.LimitStats) limitReport {
	l := limitReport{
		Name: s.Limit.Name, Key: s.Key, Kind: s.Limit.Kind.String(), Quota: s.Limit.Quota, Per: inSeconds(s.Limit.Per),
		Endpoints: s.Limit.Endpoints, ByAccount: s.Limit.By&sluice.ByAccount != 0, ByEndpoint: s.Limit.By&sluice.ByEndpoint != 0,
		Scopes: s.Scopes, Share: s.Share, Rate: s.Rate, Learned: s.Learned, Spent: s.Spent, Recent: s.Recent,
		Open: s.Open, Used: s.Used, InWindow: s.InWindow, Reset: inSeconds(s.Reset), Waiting: s.Waiting, Waited: inSeconds(s.Waited), kind: s.Limit.Kind,
		Headroom: s.Headroom, Lent: s.Lent, Borrowed: s.Borrowed, Wasted: s.Wasted, Reserve: s.Limit.Reserve, pressureReport: newPressureReport(s.Pressure),
	}
	for _, u := range s.Fullest {
		l.Fullest = append(l.Fullest, useReport{scope{Endpoint: u.Endpoint, Account: u.Account}, u.Used, u.Share, inSeconds(u.Reset)})
	}
	if s.Limit.Unit != sluice.Requests {
		l.Unit = s.Limit.Unit.String()
	}
	// Over less than a window, a burst would read as a rate that cannot be kept up. While calls
	// wait, it is the rate that they wait for.
	window := s.Limit.Per
	if s.Pressure.Streak >= longStreak {
		window = min(window, s.Pressure.Streak-time.Second)
	}
	span := min(max(int(window/time.Second), 2), len(s.Recent))
	for _, units := range s.Recent[len(s.Recent)-span:] {
		l.RecentRate += float64(units) / float64(span)
	}
	switch {
	case l.Divided():
	case l.Calendar() && s.Share > 0:
		l.Fullness = min(float64(s.Used)/s.Share, 1)
	case l.Concurrent():
		l.Fullness = min(float64(s.Open)/s.Share, 1)
	case s.Learned > 0:
		l.Fullness = min(l.RecentRate/s.Learned, 1)
	}
	return l
}

// InUse is Fullness, except that a long window goes by all that it holds, where a burst would read as a full rate.
func (l limitReport) InUse() float64 {
	if l.Per > 60 && l.Share > 0 {
		return min(float64(l.InWindow)/l.Share, 1)
	}
	return l.Fullness
}

// Calendar reports whether the limit is Daily or Monthly.
func (l limitReport) Calendar() bool { return l.kind.Calendar() }

// Concurrent reports whether the limit counts open calls.
func (l limitReport) Concurrent() bool { return l.kind == sluice.Concurrent }

// Counts names the unit for people, unless it is requests.
func (l limitReport) Counts() string { return words(l.Unit) }

// Divided reports whether each account or endpoint has a quota of its own.
func (l limitReport) Divided() bool { return l.ByAccount || l.ByEndpoint }

// Slowed reports whether throttles have lowered the rate.
func (l limitReport) Slowed() bool { return l.Learned < 0.99*l.Rate }

func (l limitReport) draws(endpoint string) bool {
	return len(l.Endpoints) == 0 || slices.Contains(l.Endpoints, endpoint)
}

// Label tells the limit from those of the same name on other keys.
func (l limitReport) Label() string {
	if l.Key == "" {
		return l.Name
	}
	return l.Key + "/" + l.Name
}
