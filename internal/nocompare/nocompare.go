// Package nocompare keeps code for == out of the binary. The compiler makes that for every struct
// which could be compared, and for each that holds it, whether or not any is.
package nocompare

// A Marker forbids == on a struct. As the first field it takes no room.
type Marker [0]func()
