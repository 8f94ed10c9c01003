//go:build unix

package main

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestAHangupReloadsAGoodFileAndNoOther(t *testing.T) {
	sample, err := os.ReadFile("limits.json")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "limits.json")
	require.NoError(t, os.WriteFile(path, sample, 0o600))

	ctx, cancel := context.WithCancel(t.Context())
	logged, ended := make(lines, 10), make(chan error, 1)
	go func() {
		ended <- run(ctx, path, slog.New(slog.NewTextHandler(logged, nil)))
		close(logged)
	}()
	require.Contains(t, <-logged, "send SIGHUP")
	reloadWith := func(text string) string {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGHUP))
		return <-logged
	}

	assert.Contains(t, reloadWith(""), "it is empty")
	assert.Contains(t, reloadWith(string(sample[:100])), "unexpected end of JSON")
	assert.Contains(t, reloadWith(strings.Replace(string(sample), "50", "20", 1)), `changes="limit \"app\" Quota 50 -> 20"`)
	cancel()
	assert.NoError(t, <-ended)
}
