package status

import (
	"fmt"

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

func (r *report) explainBacklog(q *queueReport) finding {
	f := finding{
		Kind: kindBacklog, Queue: q.Name, Problem: fmt.Sprintf("Queue %s has a backlog of %s", quoted(q.Name), counted(q.Ready, "job")),
		Remedy: wait, Advice: "No job is lost by waiting.",
	}
	pace, held := q.Outgoing, ""
	for _, l := range r.Limits {
		if l.Name == q.Limit && f.Limit == "" {
			f.Limit, held = l.Label(), " Limit "+quoted(l.Name)+" holds it back."
			if pace == 0 && q.Reason == sluice.ReasonLimited && l.Unit == "" { // too slow to measure
				pace = l.Learned
			}
		}
	}
	switch {
	case held != "":
	case q.Reason != "":
		held = fmt.Sprintf(" The guard holds it back: %s.", words(q.Reason))
		if q.Limit != "" {
			held = fmt.Sprintf(" The guard holds it back: %s (%s).", words(q.Reason), shown(q.Limit))
		}
	case q.Running == 0 && pace == 0:
		f.Remedy, f.Advice = checkSetup, "No job has been tried of late. Is Run running?"
	default:
		f.Advice += " More Workers would be faster."
	}
	const settled = 15 // seconds, by when the jobs that began the backlog are no longer recent
	switch {
	case pace == 0:
		f.Problem += fmt.Sprintf(", the oldest due for %v, and none is getting done.", q.Behind)
	case q.Behind > settled && q.Incoming > 1.1*pace:
		f.Problem += fmt.Sprintf(", and it grows: %s come in a second, and %s are done.", number(q.Incoming), number(pace))
		f.Remedy, f.Advice = slowDown, "Enqueue less, or raise what holds the jobs back."
	case q.PausedAccounts > 0:
		f.Problem += fmt.Sprintf(". Those that are not paused will be done within %v.", seconds(float64(q.Ready)/pace))
	default:
		f.Problem += fmt.Sprintf(", which will be done in about %v.", seconds(float64(q.Ready)/pace))
	}
	f.Who = held
	waiting := sluice.Breakdown{Total: uint64(q.Ready + q.Delayed + q.Running)}
	for _, a := range q.Accounts {
		if !a.Paused {
			waiting.Accounts, waiting.Total = append(waiting.Accounts, sluice.Usage{Name: a.Account, Units: uint64(a.Jobs)}), max(waiting.Total, uint64(a.Jobs))
		}
	}
	f.nameAll(waiting, "the jobs")
	return f
}
