// Package steptest runs the steps of docs/getting-started.md on a simulated clock, for their tests.
package steptest

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// Output returns what program prints, while shop answers the requests of the default
// transport in memory. It swaps global variables, so the test must not be parallel.
func Output(t *testing.T, shop http.Handler, program func() error) string {
	out, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	defer out.Close()
	stdout, transport := os.Stdout, http.DefaultTransport
	defer func() { os.Stdout, http.DefaultTransport = stdout, transport }()
	os.Stdout, http.DefaultTransport = out, inMemory{shop}

	synctest.Test(t, func(t *testing.T) { require.NoError(t, program()) })
	printed, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	return string(printed)
}

type inMemory struct{ http.Handler }

func (m inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	m.ServeHTTP(w, r)
	return w.Result(), nil
}
