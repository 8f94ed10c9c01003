// Command example runs five gossiping processes against one provider on
// loopback, all calling as fast as their guards allow. It kills one, pauses one
// and adds one, and fails if the provider throttles any call or an invalidation
// takes over a second to reach every cache.
package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicetest"
)

// The times are short to keep the run short. Production wants the defaults.
const (
	quota  = 100 // a second, for the whole fleet
	probe  = 100 * time.Millisecond
	settle = time.Second
	hold   = 5 * time.Second
	pause  = 3 * time.Second // enough to be found silent, and within hold
)

func main() {
	log.SetFlags(0)
	var err error
	if os.Getenv(envProvider) != "" {
		err = runMember()
	} else {
		err = runFleet(os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runFleet(out io.Writer) error {
	provider := sluicetest.NewProvider(sluicetest.ProviderConfig{
		Limits: []sluice.Limit{{Name: "app", Quota: quota, Per: time.Second}},
	})
	server := httptest.NewServer(provider)
	defer server.Close()
	f := &fleet{env: []string{envProvider + "=" + server.URL, envKey + "=" + rand.Text()[:24]}}
	defer f.stop()

	var slowest time.Duration
	changePrice := func() error {
		took, err := f.invalidate()
		slowest = max(slowest, took)
		return err
	}
	fmt.Fprintf(out, "%-44s %6s %8s %10s\n", "step", "took", "calls/s", "throttles")
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"five processes join", func() error { return errors.Join(f.add(5), f.awaitSize(5)) }},
		{"all call at full rate", func() error { time.Sleep(2 * time.Second); return nil }},
		{"a price changes", changePrice},
		{"one is killed, and a new one added", func() error { return errors.Join(f.kill(), f.add(1)) }},
		{"the killed one keeps its share: 6 shares", func() error { return f.awaitSize(6) }},
		{"one is paused, and then resumes", func() error { return f.pause(pause) }},
		{"the killed one's share is freed: 5 shares", func() error { return f.awaitSize(5) }},
		{"all call at full rate", func() error { time.Sleep(2 * time.Second); return nil }},
		{"a price changes", changePrice},
	} {
		began, before := time.Now(), provider.Stats()
		if err := step.run(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		took, after := time.Since(began), provider.Stats()
		rate := "-"
		if took >= time.Second {
			rate = fmt.Sprintf("%.0f", float64(after.Served-before.Served)/took.Seconds())
		}
		fmt.Fprintf(out, "%-44s %5.1fs %8s %10d\n", step.name, took.Seconds(), rate, after.Throttled-before.Throttled)
	}

	stats := provider.Stats()
	fmt.Fprintf(out, "\n%d calls, %d throttles, at most %d of %d in any second\n", stats.Calls(), stats.Throttled, stats.Peak["app"], quota)
	fmt.Fprintf(out, "an invalidation reached every cache within %v\n", slowest.Round(time.Millisecond))
	if stats.Throttled > 0 || slowest > time.Second {
		return errors.New("the fleet was throttled, or an invalidation took over a second")
	}
	return nil
}
