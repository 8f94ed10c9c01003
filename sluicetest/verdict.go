package sluicetest

import (
	"context"
	"errors"

	"github.com/sluice/sluice"
)

// VerdictOf returns the verdict that err carries: that of a [sluice.Mark], of
// [sluice.ErrNotFound] or [sluice.ErrUnauthorized], or of the last attempt in a [sluice.Error].
// It reports false for nil, and for an error that a guard would leave to [sluice.Config.Classify].
func VerdictOf(err error) (v sluice.Verdict, ok bool) {
	v, ok = marked(err)
	// An Error also knows what Classify said. A mark around it has the last word.
	if e := (*sluice.Error)(nil); errors.As(err, &e) && e.Err != nil {
		if inner, innerOK := marked(e); inner == v && innerOK == ok {
			return e.Verdict, true
		}
	}
	return v, ok
}

// marked asks a guard of its own what it makes of err, so the two cannot disagree.
func marked(err error) (_ sluice.Verdict, ok bool) {
	ok = true
	g, _ := sluice.New(sluice.Config{Classify: func(error) sluice.Verdict { ok = false; return sluice.Verdict{} }}) // which is valid
	defer g.Close()
	_, err = sluice.Do(context.Background(), g, sluice.Call{Attempts: 1}, func(context.Context) (struct{}, error) { return struct{}{}, err })
	if e := (*sluice.Error)(nil); errors.As(err, &e) {
		return e.Verdict, ok
	}
	return sluice.Verdict{}, false
}
