package sluicetest

import (
	"errors"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testhook"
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

// marked reads err as a guard with no Classify does.
func marked(err error) (v sluice.Verdict, ok bool) {
	verdictOn := testhook.VerdictOn.(func(error, func(error) sluice.Verdict) sluice.Verdict)
	ok = true
	v = verdictOn(err, func(error) sluice.Verdict { ok = false; return sluice.Verdict{} })
	return v, ok
}
