package meter

// A Unit is what a limit counts.
type Unit int8

// The units.
const (
	Requests Unit = iota
	InputTokens
	OutputTokens
	Tokens
	Points
	units
)

func (u Unit) String() string {
	return [...]string{"requests", "input tokens", "output tokens", "tokens", "points"}[u]
}

// MostUnits is where estimates and their corrections saturate, so that sums cannot overflow.
const MostUnits = 1 << 46

// A Cost is what one call takes in each unit. A limit is charged only its own.
type Cost [units]int64

// AddEstimate adds all of other but its requests. Other may be nil.
func (c *Cost) AddEstimate(other *Cost) {
	for u := InputTokens; other != nil && u < units; u++ {
		c[u] = min(c[u]+other[u], MostUnits)
	}
}
