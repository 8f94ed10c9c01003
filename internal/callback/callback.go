// Package callback runs the user's code where no caller of theirs could deal with
// its misbehaviour. That code may panic, call runtime.Goexit or hang, and each of
// these must become an error while our own work goes on.
package callback

import (
	"errors"
	"fmt"
	"time"
)

// Grace is how long closing waits for one callback, which may be hung, or may be
// the one that is calling Close.
const Grace = 5 * time.Second

// ErrSlow is the result of a callback that was not waited for to its end.
var ErrSlow = errors.New("it has not returned")

// Contain runs f on this goroutine, and turns a panic into an error that begins
// with name. It cannot stop a Goexit.
func Contain(name string, f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%s panicked: %v", name, p)
		}
	}()
	return f()
}

// exited is the error of the named callback if it calls runtime.Goexit.
type exited string

func (e exited) Error() string { return string(e) + " ended its goroutine" }

// Start runs f on a goroutine of its own. The channel receives one result however
// f ends, and need not be read.
func Start(name string, f func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		var err error = exited(name)
		defer func() { result <- err }()
		err = Contain(name, f)
	}()
	return result
}

// Await returns the result of a started callback, or ErrSlow once patience has
// run out. In that case the result can still be awaited.
func Await(result <-chan error, patience time.Duration) error {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case err := <-result:
		return err
	case <-timer.C:
		return ErrSlow
	}
}
