package boltstore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/testkit/crashtest"
)

func TestFullDisk(t *testing.T) {
	path, child := crashtest.Child()
	if !child {
		out, err := crashtest.Run(t, newPath(t))
		require.NoError(t, err, out)
		return
	}

	lift := crashtest.LimitFiles(t, 6000)
	_, err := Open(path)
	require.ErrorContains(t, err, "file too large")
	require.NotErrorIs(t, err, ErrDamaged)
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Empty(t, entries, "half a file is left")
	lift()

	s := mustOpen(t, path)
	lift = crashtest.LimitFiles(t, 1<<20)
	accepted := 0
	for ; ; accepted++ {
		if err = s.Write(put("s", fmt.Sprint(accepted), strings.Repeat("v", 10_000))); err != nil {
			break
		}
	}
	require.ErrorContains(t, err, "file too large")
	require.Positive(t, accepted)
	assert.Len(t, mustRead(t, s, "s"), accepted)

	lift()
	require.NoError(t, s.Write(put("s", "later", "v")), "writing resumes once there is room")
	require.NoError(t, s.Close())
	assert.Len(t, mustRead(t, mustOpen(t, path), "s"), accepted+1)
}
