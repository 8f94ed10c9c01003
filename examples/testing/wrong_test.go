package shop

import (
	"os"
	"os/exec"
	"regexp"
	"testing"
)

// A test that cannot fail proves nothing. Too few instances draw throttles, and too many waste the quota.
func TestTheFleetsTestFailsWithTheWrongInstances(t *testing.T) {
	for wrong, want := range map[string]string{"1": `Throttled:[1-9]`, "2": `Throttled:[1-9]`, "4": `Throttled:0`} {
		out, err := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestThreeInstances", "-instances="+wrong).CombinedOutput()
		if err == nil || !regexp.MustCompile(want).Match(out) {
			t.Errorf("with -instances=%s, want a failure with %s; got %v:\n%s", wrong, want, err, out)
		}
	}
}
