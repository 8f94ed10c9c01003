// Package doctest checks the repository's Markdown: every Go block is an excerpt
// of a Go file, and every relative link leads somewhere.
package doctest

import (
	"io/fs"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repo = os.DirFS("../../..")

// readAll returns files by path. Like the go command, it leaves out testdata and
// names that start with "." or "_", so the Go files that it finds are compiled.
func readAll(t *testing.T, ext string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(repo, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		ignored := entry.Name() == "testdata" || strings.ContainsAny(entry.Name()[:1], "._")
		if ignored && entry.IsDir() {
			return fs.SkipDir
		}
		if ignored || entry.IsDir() || path.Ext(name) != ext {
			return nil
		}
		text, err := fs.ReadFile(repo, name)
		files[name] = string(text)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func TestGoBlocksAreExcerpts(t *testing.T) {
	var sources [][]string
	for _, text := range readAll(t, ".go") {
		sources = append(sources, trimmedLines(text))
	}
	for name, text := range readAll(t, ".md") {
		for _, block := range parse(text).goBlocks {
			lines, most := trimmedLines(block.text), 0
			for _, source := range sources {
				most = max(most, linesFound(lines, source))
			}
			if most < len(lines) {
				t.Errorf("%s:%d: no Go file goes on with %q", name, block.line+most, lines[most])
			}
		}
	}
}

func TestRelativeLinksResolve(t *testing.T) {
	for name, text := range readAll(t, ".md") {
		for _, link := range parse(text).links {
			if !resolves(repo, name, link.text) {
				t.Errorf("%s:%d: broken link %s", name, link.line, link.text)
			}
		}
	}
}

const skippedLines = "// ..."

func trimmedLines(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		lines = append(lines, strings.TrimSpace(line))
	}
	return lines
}

// linesFound returns how many of the excerpt's lines, from its first, source holds.
// They must be adjacent, except across skippedLines.
func linesFound(excerpt, source []string) int {
	end := slices.Index(excerpt, skippedLines)
	if end < 0 {
		end = len(excerpt)
	}
	most := 0
	for start := 0; start <= len(source); start++ {
		n := 0
		for n < end && start+n < len(source) && source[start+n] == excerpt[n] {
			n++
		}
		if n == end && end < len(excerpt) {
			return end + 1 + linesFound(excerpt[end+1:], source[start+n:])
		}
		most = max(most, n)
	}
	return most
}

func resolves(files fs.FS, from, link string) bool {
	u, err := url.Parse(link)
	if err != nil || u.IsAbs() {
		return err == nil
	}
	target := from
	if u.Path != "" {
		target = path.Join(path.Dir(from), u.Path)
	}
	if u.Fragment == "" || path.Ext(target) != ".md" {
		_, err := fs.Stat(files, target)
		return err == nil
	}
	text, err := fs.ReadFile(files, target)
	return err == nil && slices.Contains(parse(string(text)).anchors, u.Fragment)
}

func TestLinesFound(t *testing.T) {
	source := trimmedLines("a\n\tb\nc\na\nd\n")
	for excerpt, want := range map[string]int{
		"a\nb\nc":           3,
		"  a\nd":            2,
		"a\nc":              1,
		"b\n// ...\nd":      3,
		"d\n// ...\nb":      2,
		"// ...\nd\n// ...": 3,
		"x":                 0,
	} {
		assert.Equal(t, want, linesFound(trimmedLines(excerpt), source), "%q", excerpt)
	}
}

func TestResolves(t *testing.T) {
	files := fstest.MapFS{"docs/a.md": {Data: []byte("## Here")}, "b.md": {Data: []byte("# The `Do` call, again")}}
	for link, want := range map[string]bool{
		"../b.md": true, "../b.md#the-do-call-again": true, "#here": true, "../docs/": true, "https://example.com/x": true,
		"b.md": false, "../b.md#here": false, "#there": false, "../../b.md": false,
	} {
		assert.Equal(t, want, resolves(files, "docs/a.md", link), link)
	}
}
