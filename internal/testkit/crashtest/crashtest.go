// Package crashtest runs part of a test in a process of its own, to kill it or
// to fill its disk.
package crashtest

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

const (
	argVariable = "SLUICE_TEST_CHILD"
	ready       = "ready"
)

// Child reports whether this process was started by Run or Kill, and with what.
func Child() (arg string, ok bool) { return os.LookupEnv(argVariable) }

// Ready tells Kill to start counting.
func Ready() { fmt.Println(ready) }

func command(t *testing.T, arg string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), argVariable+"="+arg, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	return cmd
}

// Run runs the current test in a child, and returns its output and how it ended.
func Run(t *testing.T, arg string) (string, error) {
	out, err := command(t, arg).CombinedOutput()
	return string(out), err
}

// Kill runs the current test in a child, kills it the given time after it calls
// Ready, and returns the other lines that it printed.
func Kill(t *testing.T, arg string, after time.Duration) []string {
	t.Helper()
	cmd := command(t, arg)
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var lines []string
	var killer *time.Timer
	for scanner := bufio.NewScanner(out); scanner.Scan(); {
		if scanner.Text() == ready {
			killer = time.AfterFunc(after, func() { _ = cmd.Process.Kill() })
		} else {
			lines = append(lines, scanner.Text())
		}
	}
	if err := cmd.Wait(); killer == nil || killer.Stop() || stderr.Len() > 0 {
		t.Fatalf("the child ended by itself (%v):\n%s\n%s", err, strings.Join(lines, "\n"), &stderr)
	}
	return lines
}
