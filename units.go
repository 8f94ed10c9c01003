package sluice

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/admit/meter"
)

// A Unit is what a [Limit] counts.
type Unit int8

// The units. Requests are charged [Call.Cost], and the others [Call.Units].
const (
	Requests Unit = iota
	InputTokens
	OutputTokens
	Tokens // input and output together
	Points
)

func (u Unit) valid() bool { return Requests <= u && u <= Points }

// String returns the unit in lower case, such as "input_tokens".
func (u Unit) String() string {
	return nameOf(int(u), "requests", "input_tokens", "output_tokens", "tokens", "points")
}

// Units is what a call takes from the limits on tokens and points.
type Units struct {
	InputTokens, OutputTokens, Points int
}

func (u *Units) negative() bool { return u.InputTokens|u.OutputTokens|u.Points < 0 }

// describe sets all of c but its requests.
func (u *Units) describe(c *meter.Cost) {
	c[meter.InputTokens] = min(int64(u.InputTokens), meter.MostUnits)
	c[meter.OutputTokens] = min(int64(u.OutputTokens), meter.MostUnits)
	c[meter.Tokens] = c[meter.InputTokens] + c[meter.OutputTokens]
	c[meter.Points] = min(int64(u.Points), meter.MostUnits)
}

// Correct replaces the estimate of the current attempt with what it really cost, given
// the context passed to a guarded function. A field that is left out is zero. Of several
// corrections the last stands. Negative units leave the charge as it was, and are
// reported as an [EventFault].
//
// What was overestimated goes to waiting calls at once. What was underestimated may run
// a limit into debt, which later calls wait out. Without a correction, an attempt that the
// provider refused or that never left costs no units, and any other costs its estimate.
//
// Correct does nothing outside an attempt, or once the attempt's [Permit] has ended. Where
// attempts nest, it reaches the innermost whose guard has a limit on tokens or points, or a
// Concurrent one.
func Correct(ctx context.Context, actual Units) { correct(admit.TabIn(ctx), actual) }

func correct(tab *admit.Tab, actual Units) {
	switch {
	case tab == nil:
	case actual.negative():
		tab.Limiter().Fault(fmt.Errorf("a correction was ignored: its units %+v must not be negative", actual))
	default:
		var cost meter.Cost
		actual.describe(&cost)
		tab.Correct(&cost)
	}
}
