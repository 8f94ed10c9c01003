package status

import (
	"fmt"

	"github.com/sluice/sluice"
)

// boundFindings covers the bounds that this program has set itself.
func (r *report) boundFindings() (found []finding) {
	for i := range r.Bounds {
		b := &r.Bounds[i]
		problem, remedy, advice := b.Name+" is reached", slowDown, "Start less work at once, or raise "+b.Name+"."
		switch b.Name {
		case "MaxWaiters", "MaxScopes", "MaxLoads":
		case "MaxInFlight":
			problem = fmt.Sprintf("MaxInFlight allows %s at once", counted(r.InFlightLimit, "call"))
		case "Adaptive":
			problem = fmt.Sprintf("The service is at its capacity, so Adaptive allows %s at once", counted(r.InFlightLimit, "call"))
			advice = "Start less work at once. More calls in flight would only make each slower."
		case "Pause":
			if r.Paused == nil {
				continue
			}
			problem, remedy, advice = "A pause is turning calls away", checkSetup, "They are refused until it ends, or Guard.Resume is called."
		default:
			continue
		}
		if b.busy(r.span) && !r.pacesBacklog(b.Name, &b.pressureReport) {
			f := b.finding(kindBound, b.Name, problem)
			f.Remedy, f.Advice = remedy, advice
			b.blameBoth(&f, r.span)
			found = append(found, f)
		}
	}
	return found
}

// ownFindings covers the rest of what lies with this program, and not with the provider.
func (r *report) ownFindings() (found []finding) {
	add := func(when, urgent bool, k kind, problem string, remedy remedy, advice string) {
		if when {
			found = append(found, finding{Urgent: urgent, Kind: k, Problem: problem, Remedy: remedy, Advice: advice})
		}
	}
	add(r.Degraded, true, kindSetup, "Degraded mode is on"+r.bound("Degraded").signs(),
		checkSetup, "Caches do not load and low priorities are shed until Update turns it off.")
	invalid := r.recent(sluice.ReasonInvalid)
	add(invalid > 0, false, kindSetup, counted(invalid, "call")+" could never have been served.",
		checkSetup, "A field of the Call is wrong, or it costs more than this instance's share. Its error says which.")

	settle := r.bound("Settle")
	add(r.Fleet.Failing, !r.Fleet.Ready, kindFleet, "Fleet discovery is failing"+settle.signs(),
		checkSetup, "The last known size stands, so new instances go uncounted.")
	add(!r.Fleet.Ready && !r.Fleet.Failing, settle.RecentRefusals.Total() > 0, kindFleet, "This instance is joining the fleet and sends nothing yet"+settle.signs(),
		wait, "It starts when the others have had time to make room.")
	add(r.Fleet.Weakened, false, kindFleet, "A share is below one call, and ranks are unknown or turns cannot make up for it, so a window may overflow.",
		checkSetup, "Give each instance a Rank, raise a Bucket's Burst, or run fewer.")

	store := r.bound("Store")
	add(r.StoreFailing || store.busy(r.span), store.RecentRefusals.Total() > 0, kindStore, "The store is failing or slow"+store.signs(),
		checkSetup, "Look at the disk's free space and the log. A long quota refuses the calls that it cannot record.")

	const noticeableSlip = 10
	for _, c := range r.Caches {
		remedy, advice := slowDown, "Lengthen the intervals of the keys that change least."
		if c.MaxBatch == 1 {
			remedy, advice = batch, "Give it LoadMany, or lengthen the intervals of the keys that change least."
		}
		add(c.Slip >= noticeableSlip, false, kindCache, fmt.Sprintf("Cache %s refreshes %v late.", quoted(c.Name), c.Slip), remedy, advice)
	}
	return found
}
