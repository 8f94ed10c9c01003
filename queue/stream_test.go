package queue

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func smallStream(t testing.TB) []byte {
	r := plainRig(t, nil)
	r.add(Job[string]{Payload: "first", Key: "k", Sequence: "s"})
	r.add(inSequence("s", "second"))
	r.bury(jobOf("shop", "dead"))
	require.NoError(t, r.Pause("shop"))
	return r.stream()
}

func TestStreamCutOrDamagedAnywhereImportsNothing(t *testing.T) {
	stream, store := smallStream(t), newTestStore()
	r := plainRig(t, store)
	refused := func(stream io.Reader, want string) {
		_, err := r.Import(t.Context(), stream)
		require.ErrorIs(t, err, ErrNotImported)
		require.ErrorContains(t, err, want)
		require.True(t, errors.Is(err, ErrBadStream) || strings.Contains(err.Error(), "newer version"), err)
	}
	for i := range stream {
		if i > 0 {
			refused(bytes.NewReader(stream[:i]), "cut short")
		}
		for _, bit := range []byte{0x01, 0x20, 0x80, 0x02, 0x04, 0x08, 0x10, 0x40}[:sized(2, 8)] {
			damaged := bytes.Clone(stream)
			damaged[i] ^= bit
			refused(bytes.NewReader(damaged), "")
		}
	}
	lines := bytes.SplitAfter(stream, []byte("\n"))
	for i := 1; i < len(lines)-2; i++ {
		refused(bytes.NewReader(bytes.Join(slices.Concat(lines[:i], lines[i+1:]), nil)), "fails its checksum")
		refused(bytes.NewReader(bytes.Join(slices.Concat(lines[:i+1], lines[i:]), nil)), "fails its checksum")
	}
	refused(bytes.NewReader(slices.Concat(stream, stream)), "more follows")
	refused(io.MultiReader(bytes.NewReader(stream[:100]), iotest.ErrReader(errBoom)), "cut short in line 3: boom")
	assert.Len(t, store.records(), 2)
}

func TestLongStreamCutAtItsEndLeavesNothingBehind(t *testing.T) {
	a, store := plainRig(t, nil), newTestStore()
	fill(t, a.Queue, pageJobs+10, func(int) Job[string] { return Job[string]{} })
	stream := a.stream()
	_, err := plainRig(t, store).Import(t.Context(), bytes.NewReader(stream[:len(stream)-1]))
	assert.ErrorIs(t, err, ErrBadStream)
	assert.Len(t, store.records(), 2)
}

func TestOtherInputIsNamed(t *testing.T) {
	r := plainRig(t, nil)
	var none, some strings.Builder
	require.NoError(t, r.Export(&none))
	r.bury(jobOf("", "dead "+strings.Repeat("long ", 2000)))
	require.NoError(t, r.Export(&some))
	for input, want := range map[string]string{
		none.String():             "it is empty",
		some.String():             "the output of Export",
		"<html>":                  `its first line is not "sluice queue stream 1"`,
		"sluice queue stream 2\n": "format 2 by a newer version",
		strings.ReplaceAll(string(smallStream(t)), "\n", "\r\n"): "line endings",
	} {
		_, err := r.Import(t.Context(), strings.NewReader(input))
		assert.ErrorContains(t, err, want)
	}
	_, err := r.Import(t.Context(), nil)
	assert.ErrorContains(t, err, "nil")
}

func TestInvalidEntriesAreRefusedDespiteTheirChecksums(t *testing.T) {
	id, payload := strings.Repeat("0", 32), []byte("1")
	for _, e := range []entry{
		{},
		{Queue: "again"},
		{Pause: &pausedEntry{Account: "no ID"}},
		{Job: &record{ID: "short", payload: payload}},
		{Job: &record{ID: id}},
		{Job: &record{ID: id, payload: payload}, Generation: -1},
		{Job: &record{ID: id, payload: payload, Priority: sluice.Critical + 1}},
		{Job: &record{ID: id, payload: payload, Cost: -1}},
		{Job: &record{ID: id, payload: payload, Failures: -1}},
		{Job: &record{ID: id, payload: payload, Key: strings.Repeat("k", maxNameLen+1)}},
	} {
		var stream bytes.Buffer
		out := newStreamWriter(&stream)
		require.NoError(t, errors.Join(out.add(entry{Queue: "default"}), out.add(e), out.add(entry{End: true}), out.Flush()))
		_, err := plainRig(t, nil).Import(t.Context(), &stream)
		assert.ErrorContains(t, err, "line 3 is no valid job or pause")
	}
}

func TestImportsStream1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream, err := os.ReadFile("testdata/stream1.bin")
		require.NoError(t, err)
		r := plainRig(t, nil)
		require.NoError(t, r.importing(t.Context(), bytes.NewReader(stream)))
		assert.Equal(t, []string{"shop"}, r.PausedAccounts())
		assert.Equal(t, "boom", letters(t, r.Queue)[0].Error)
		assert.Equal(t, []string{"first", "second"}, r.runAll())
	})
}

func FuzzImport(f *testing.F) {
	f.Add([]byte(`{"job":{"id":"00000000000000000000000000000001","sequence":"s","key":"k"}}` + "\t1\n" +
		`{"job":{"id":"00000000000000000000000000000000","sequence":"s","due":1},"generation":2}` + "\t2\n" +
		`{"pause":{"id":"00000000000000000000000000000002","account":"a"}}`))
	f.Fuzz(func(t *testing.T, entries []byte) {
		var stream bytes.Buffer
		out := newStreamWriter(&stream)
		require.NoError(t, out.add(entry{Queue: "default"}))
		for line := range bytes.SplitSeq(entries, []byte("\n")) {
			_, _ = out.WriteString(out.sum.add(line) + string(line) + "\n")
		}
		require.NoError(t, errors.Join(out.add(entry{End: true}), out.Flush()))
		r := plainRig(t, nil)
		if _, err := r.Import(t.Context(), &stream); err != nil {
			require.ErrorIs(t, err, ErrNotImported)
		}
		audit(t, r.Queue)
	})
}
