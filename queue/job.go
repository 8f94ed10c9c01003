package queue

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testhook"
)

// A Job is a piece of work for a [Queue]. Only Payload is needed.
type Job[T any] struct {
	// Payload is kept as JSON, so T must survive encoding/json.
	Payload T
	// Call describes the job to the guard, and its Priority orders the queue.
	// Its Attempts, if set, replaces [Config.Attempts]. Its MaxWait is not used.
	//
	// A NonIdempotent job is never sent again after an attempt that may have
	// taken effect. It becomes a dead letter instead.
	Call sluice.Call
	// NotBefore, if set, is the earliest time at which the job may start.
	NotBefore time.Time
	// OffPeak makes the job start only within [Config.OffPeak].
	OffPeak bool
	// Key, if set, merges duplicates. Until the job is handled, dead or canceled,
	// another with the same Key is not added, and gets this one's ID.
	Key string
	// Sequence, if set, makes the job wait until those enqueued before it with
	// the same Sequence are handled, dead or canceled.
	Sequence string
}

const maxNameLen = 1024

func checkName(what, text string) error {
	if len(text) > maxNameLen || !utf8.ValidString(text) {
		return fmt.Errorf("%s must be UTF-8 of at most %d bytes", what, maxNameLen)
	}
	return nil
}

func (j *Job[T]) check(offPeak Window) error {
	for _, f := range [...]struct{ name, text string }{
		{"Job.Call.Endpoint", j.Call.Endpoint}, {"Job.Call.Account", j.Call.Account}, {"Job.Key", j.Key}, {"Job.Sequence", j.Sequence},
	} {
		if err := checkName(f.name, f.text); err != nil {
			return err
		}
	}
	switch err := j.Call.Validate(); {
	case err != nil:
		return fmt.Errorf("Job.%w", err)
	case j.NotBefore.Year() > 2200:
		return errors.New("Job.NotBefore is after the year 2200")
	case j.OffPeak && !offPeak.set():
		return errors.New("Job.OffPeak is set, but Config.OffPeak is not")
	}
	return nil
}

// A Delivery tells the handler which job it has.
type Delivery struct {
	// ID is the same in every attempt, restarts and requeues included, and
	// differs from that of any other job on any machine.
	ID string
	// Attempt counts from 1. An attempt that was throttled is not counted, so
	// above 1 an earlier attempt may have taken effect.
	Attempt  int
	Call     sluice.Call
	Enqueued time.Time
}

// DeliveryFrom returns the Delivery in the context given to [Config.Handle], or
// the zero Delivery for any other context.
func DeliveryFrom(ctx context.Context) Delivery {
	d, _ := ctx.Value(testhook.DeliveryKey{}).(Delivery)
	return d
}
