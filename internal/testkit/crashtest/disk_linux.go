package crashtest

import (
	"syscall"
	"testing"
)

// LimitFiles makes writes fail beyond size bytes of any file, as on a full disk,
// until lift is called. It affects the whole process, so only a child calls it.
func LimitFiles(t *testing.T, size uint64) (lift func()) {
	var old syscall.Rlimit
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	check(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old))
	check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: old.Max}))
	return func() { check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old)) }
}
