//go:build unix

package status

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// browse returns the document that Chromium makes of h's root.
func browse(t *testing.T, h http.HandlerFunc) string {
	chromium, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("chromium is not installed")
	}
	require.NoError(t, err)

	server := httptest.NewServer(h)
	defer server.Close()

	args := strings.Fields(`--headless --disable-gpu --disable-quic --no-first-run
		--disable-background-networking --disable-component-update --disable-sync --dump-dom`)
	args = append(args, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1") // keep the browser on loopback
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dom, err := exec.CommandContext(ctx, chromium, append(args, "--user-data-dir="+t.TempDir(), server.URL)...).Output()
	require.NoError(t, err)
	return string(dom)
}

// These serve the page without its security policy, so that the escaping alone is on trial and a frame can measure it.

func TestBrowserShowsMarkupAsText(t *testing.T) {
	h := troubled(t, markup)
	dom := browse(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = get(h, "/?paused").Body.WriteTo(w) })
	require.Contains(t, dom, `<td class="name">&lt;script&gt;document.title="ran"&lt;/script&gt;</td>`)
	require.NotContains(t, dom, "<script")
	require.NotContains(t, dom, "<title>ran")
}

func TestBrowserShowsTheRemedyOnAPhone(t *testing.T) {
	const phone = `<iframe src="/page" width="390" height="660" onload="
		const page = this.contentDocument, wide = e => e.scrollWidth > e.clientWidth;
		document.title = 'sideways ' + [page.documentElement, ...page.querySelectorAll('section')].filter(wide).length +
			', in sight ' + (page.querySelector('.finding').getBoundingClientRect().bottom < 660)"></iframe>`
	h := troubled(t, strings.Repeat("W", 1000))
	dom := browse(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/page" {
			_, _ = get(h, "/?paused").Body.WriteTo(w)
		} else {
			_, _ = io.WriteString(w, phone)
		}
	})
	require.Contains(t, dom, "<title>sideways 0, in sight true</title>")
}
