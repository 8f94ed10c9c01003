// Command benchmarks compares sluice with its peers and prints Markdown tables.
//
//	go run .                 # everything
//	go run . -run cost       # cost per call, in real time: use an idle machine
//	go run . -run outcome    # behaviour against a provider, in virtual time
//	go run . -run fleet      # real processes over gossip and over Redis: needs redis-server
//	go run . -run cost/do    # one table
//	go run . -quick          # checks that it all runs; the figures are rough
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"
)

// effort says how much to measure.
type effort struct {
	rounds int           // samples of each side's cost
	sample time.Duration // the length of each
	seeds  int           // runs of each scenario
	fleet  fleetEffort
}

var (
	full  = effort{rounds: 31, sample: 50 * time.Millisecond, seeds: 21, fleet: fullFleet}
	quick = effort{rounds: 1, sample: time.Millisecond, seeds: 1, fleet: quickFleet}
)

// A part is one table of the report.
type part struct {
	name    string
	measure func(*testing.T, effort) table
}

func parts(prefix string) []part {
	return slices.DeleteFunc(slices.Concat(costParts(), outcomeParts(), fleetParts()), func(p part) bool {
		return !strings.HasPrefix(p.name, prefix)
	})
}

func main() {
	log.SetFlags(0)
	becomeMemberIfAsked()
	var names []string
	for _, p := range parts("") {
		names = append(names, p.name)
	}
	prefix := flag.String("run", "", "measure only the parts whose names start with this: "+strings.Join(names, ", "))
	rough := flag.Bool("quick", false, "take one short sample of everything")
	flag.Parse()
	if len(parts(*prefix)) == 0 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	e := full
	if *rough {
		e = quick
	}

	// Virtual time comes from testing/synctest, which needs a *testing.T.
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{{
		Name: "benchmarks",
		F: func(t *testing.T) {
			report(t, os.Stdout, parts(*prefix), e)
			if !t.Failed() {
				os.Exit(0) // before the runner adds PASS to the Markdown
			}
		},
	}}, nil, nil)
}

func report(t *testing.T, out io.Writer, parts []part, e effort) {
	fmt.Fprintf(out, "%s on %s/%s with %d CPUs. %s\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), peerVersions())
	for _, p := range parts {
		fmt.Fprintf(out, "\n%v", p.measure(t, e))
	}
}

func peerVersions() string {
	var versions []string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			for _, peer := range []string{"x/time", "ratelimit", "failsafe-go", "gobreaker", "backoff", "sturdyc", "otter", "redis_rate", "go-redis/v9", "memberlist"} {
				if strings.Contains(dep.Path, peer) {
					versions = append(versions, peer+" "+dep.Version)
				}
			}
		}
	}
	return strings.Join(versions, ", ")
}

// must is for set-up that is fixed in this program.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
