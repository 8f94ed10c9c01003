package status_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/status"
)

func ExampleHandler() {
	g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Name: "month", Quota: 1000, Kind: sluice.Monthly}}})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	admin := http.NewServeMux()
	admin.Handle("/debug/sluice", status.Handler(g))

	g.Allow(sluice.Call{Endpoint: "export", Cost: 950})
	reply := httptest.NewRecorder()
	admin.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/debug/sluice?format=json", nil))

	var page struct {
		Findings []struct{ Limit, Endpoint, Remedy string }
	}
	if err := json.NewDecoder(reply.Body).Decode(&page); err != nil {
		fmt.Println(err)
		return
	}
	for _, f := range page.Findings {
		fmt.Println(f.Limit, f.Endpoint, f.Remedy)
	}
	// Output:
	// month export buy_volume
}
