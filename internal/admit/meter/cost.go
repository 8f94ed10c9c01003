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

// A Cost is what one call takes in each unit. A limit is charged only its own.
type Cost [units]int64
