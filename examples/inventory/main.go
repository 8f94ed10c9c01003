// Inventory runs a shop's order and stock sync against a fake provider, once
// with plain retries and once with sluice, through a flood of background work
// and an outage. It prints what it measured.
//
// With -status PORT it also serves the status page on loopback, and keeps the
// sluice run going until it is interrupted.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/sluice/sluice/status"
)

func main() {
	port := flag.Int("status", 0, "serve the status page on this loopback `port`, and keep running")
	flag.Parse()
	if err := demo(os.Stdout, *port); err != nil {
		log.Fatal(err)
	}
}

func demo(out io.Writer, statusPort int) error {
	plainAPI, guardedAPI := newProvider(), newProvider()
	plainServer, guardedServer := listen(plainAPI), listen(guardedAPI)
	defer plainServer.Close()
	defer guardedServer.Close()

	guarded, err := newGuardedClient(guardedServer.send)
	if err != nil {
		return err
	}
	defer guarded.guard.Close()

	if statusPort != 0 {
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", statusPort))
		if err != nil {
			return fmt.Errorf("serving the status page: %w", err)
		}
		page := &http.Server{Handler: status.Handler(guarded.guard), ReadHeaderTimeout: 5 * time.Second}
		go page.Serve(listener) //nolint:errcheck // it serves until the program ends
		fmt.Fprintf(out, "Status page: http://%s/\n", listener.Addr())
	}

	fmt.Fprintf(out, "The provider allows %d calls a second: %d for orders, %d for each shop.\n", appQuota, orderQuota, shopQuota)
	fmt.Fprintln(out, "\nWith plain retries:")
	before := run(out, plainAPI, plainClient{plainServer.send})
	fmt.Fprintln(out, "\nWith sluice:")
	after := run(out, guardedAPI, guarded)
	if err := printTable(out, before, after); err != nil || statusPort == 0 {
		return err
	}

	fmt.Fprintln(out, "\nRepeating the sluice run for the status page. Press Ctrl-C to stop.")
	for {
		run(io.Discard, guardedAPI, guarded)
	}
}
