package status

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/queue"
)

type queueReport struct {
	Name        string        `json:"name"`
	Ready       int           `json:"ready"`
	Delayed     int           `json:"delayed"`
	Running     int           `json:"running"`
	OldestAge   seconds       `json:"oldest_age_seconds"`
	Handled     uint64        `json:"handled"`
	Retried     uint64        `json:"retried"`
	Dead        int           `json:"dead"`
	DeadByCause []causeReport `json:"dead_by_cause,omitempty"`
	Failing     bool          `json:"failing"`

	PausedAccounts int    `json:"paused_accounts"`
	Canceled       uint64 `json:"canceled"`
	Imported       uint64 `json:"imported"`
	HandedOver     uint64 `json:"handed_over"`

	Behind   seconds       `json:"behind_seconds"`
	Incoming float64       `json:"incoming_rate"`
	Outgoing float64       `json:"outgoing_rate"`
	Reason   sluice.Reason `json:"held_reason,omitempty"`
	Limit    string        `json:"held_limit,omitempty"`
	Accounts []jobsReport  `json:"accounts,omitempty"`
}

type causeReport struct {
	Cause queue.Cause `json:"cause"`
	Count int         `json:"count"`
}

type jobsReport struct {
	Account string `json:"account"`
	Jobs    int    `json:"jobs"`
	Paused  bool   `json:"paused"`
}

func newQueueReport(from Queue) queueReport {
	s := from.Stats()
	q := queueReport{
		Name: s.Name, Ready: s.Ready, Delayed: s.Delayed, Running: s.Running, OldestAge: inSeconds(s.OldestAge),
		Handled: s.Handled, Retried: s.Retried, Dead: s.Dead, Failing: s.Failing,
		PausedAccounts: s.PausedAccounts, Canceled: s.Canceled, Imported: s.Imported, HandedOver: s.HandedOver,
	}
	for _, c := range s.DeadByCause {
		q.DeadByCause = append(q.DeadByCause, causeReport(c))
	}
	if from, ok := from.(interface{ Progress() queue.Progress }); ok {
		p := from.Progress()
		q.Behind, q.Incoming, q.Outgoing, q.Reason, q.Limit = inSeconds(p.Behind), p.Incoming, p.Outgoing, p.Reason, p.Limit
		for _, a := range p.Accounts {
			q.Accounts = append(q.Accounts, jobsReport(a))
		}
	}
	return q
}

func (q *queueReport) backlogged() bool {
	// A job that is retried keeps its place, so it is far behind for the moment that it is ready.
	const farBehind, worthTelling = 5, 2 // seconds
	return !q.Failing && q.Behind >= farBehind && float64(q.Ready) > worthTelling*q.Outgoing
}

func (r *report) queueFindings() (found []finding) {
	for _, q := range r.Queues {
		if q.Failing {
			found = append(found, finding{
				Urgent: true, Kind: kindStore, Queue: q.Name, Problem: fmt.Sprintf("Queue %s cannot use its store.", quoted(q.Name)),
				Remedy: checkSetup, Advice: "Look at the disk's free space and the log.",
			})
		} else if q.backlogged() {
			found = append(found, r.explainBacklog(&q))
		}
		if q.Dead == 0 {
			continue
		}
		f := finding{
			Kind: kindDead, Queue: q.Name, Problem: fmt.Sprintf("Queue %s holds %s.", quoted(q.Name), counted(q.Dead, "dead letter")),
			Remedy: reviewJobs, Advice: "Remove the cause, then requeue or delete them.",
		}
		if len(q.DeadByCause) > 0 && q.DeadByCause[0].Cause == queue.CauseUnauthorized {
			f.Remedy, f.Advice = fixPermission, "Renew the token, then requeue them."
		}
		found = append(found, f)
	}
	return found
}

// holder returns what holds q back: a limit, or else the name of a bound, or neither.
func (r *report) holder(q *queueReport) (limit *limitReport, bound string) {
	for i := range r.Limits { // of the keys' limits of one name, the busiest
		if l := &r.Limits[i]; l.Name == q.Limit && (limit == nil || float64(l.facts.Spenders.Total) > 1.5*float64(limit.facts.Spenders.Total)) {
			limit = l
		}
	}
	if limit == nil {
		return nil, q.Limit
	}
	// A refusal names a rate before it does a slot, since only a rate can tell when to come back.
	if limit.Learned > 1 && !limit.Divided() && limit.Fullness < 0.8 && r.InFlightLimit > 0 {
		for _, b := range r.Bounds {
			if b.Name == "MaxInFlight" || b.Name == "Adaptive" {
				return nil, b.Name
			}
		}
	}
	return limit, ""
}

// pacesBacklog reports whether a limit or bound does no more than pace a queue, whose own finding says so.
func (r *report) pacesBacklog(name string, p *pressureReport) bool {
	return p.WaitingBy.Total() <= fewCalls && p.RecentRefusals.Total() == 0 && slices.ContainsFunc(r.Queues, func(q queueReport) bool {
		limit, bound := r.holder(&q)
		return q.backlogged() && (bound == name || limit != nil && limit.Name == name)
	})
}

func (r *report) explainBacklog(q *queueReport) finding {
	f := finding{
		Kind: kindBacklog, Queue: q.Name, Problem: fmt.Sprintf("Queue %s has a backlog of %s", quoted(q.Name), counted(q.Ready, "job")),
		Remedy: wait, Advice: "No job is lost by waiting.",
	}
	pace := q.Outgoing
	switch l, bound := r.holder(q); {
	case l != nil:
		f.Limit, f.Who = l.Label(), " Limit "+quoted(l.Label())+" holds it back."
		if pace == 0 && l.Unit == "" { // too slow to have been measured
			pace = l.Learned
		}
	case bound != "" && q.Reason == sluice.ReasonLimited:
		f.Who = fmt.Sprintf(" %s holds it back.", quoted(bound))
	case q.Reason != "":
		f.Who = fmt.Sprintf(" The guard holds it back: %s.", strings.TrimSpace(words(q.Reason)+" "+shown(q.Limit)))
	case q.Running == 0 && pace == 0:
		f.Remedy, f.Advice = checkSetup, "No job has been tried of late. Is Run running?"
	default:
		f.Advice += " More Workers would be faster."
	}
	// The jobs that began the backlog are recent for a while, and say nothing of those to come.
	const settled = 15 // seconds
	incoming := q.Incoming
	if q.Behind <= settled {
		incoming = 0
	}
	stopped := q.Reason != "" && q.Reason != sluice.ReasonLimited && q.Reason != sluice.ReasonThrottled
	switch done := seconds(float64(q.Ready) / (pace - incoming)); {
	case pace == 0, stopped && len(q.Accounts) <= 1:
		f.Problem += fmt.Sprintf(", the oldest due for %v, and none is getting done.", q.Behind)
	case stopped: // perhaps for some accounts only
		f.Problem += fmt.Sprintf(", the oldest due for %v.", q.Behind)
	case incoming > 0.9*pace:
		f.Problem += fmt.Sprintf(" that is not shrinking: %s come in a second, and %s are done.", number(incoming), number(pace))
		f.Remedy, f.Advice = slowDown, "Enqueue less, or raise what holds the jobs back."
	case q.PausedAccounts > 0:
		f.Problem += fmt.Sprintf(". Those that are not paused will be done within %v.", done)
	default:
		f.Problem += fmt.Sprintf(", which will be done in about %v.", done)
	}
	waiting := sluice.Breakdown{Total: uint64(q.Ready + q.Delayed + q.Running)}
	for _, a := range q.Accounts {
		if !a.Paused {
			waiting.Accounts, waiting.Total = append(waiting.Accounts, sluice.Usage{Name: a.Account, Units: uint64(a.Jobs)}), max(waiting.Total, uint64(a.Jobs))
		}
	}
	f.nameAll(waiting, "the jobs")
	return f
}
