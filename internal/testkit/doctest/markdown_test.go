package doctest

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

type page struct {
	goBlocks, links []passage
	anchors         []string
}

type passage struct {
	line int // of its start
	text string
}

var (
	codeSpan    = regexp.MustCompile("`[^`]*`")
	linkTarget  = regexp.MustCompile(`(?:\]\(|^\[[^\]^]+\]: +|\b(?:src|href)=")([^\s)"]+)`)
	heading     = regexp.MustCompile(`^#+ +(.*)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func parse(markdown string) page {
	var p page
	var fenced, isGo bool
	for i, line := range trimmedLines(markdown) {
		language, isFence := strings.CutPrefix(line, "```")
		switch {
		case isFence:
			fenced = !fenced
			if isGo = fenced && strings.TrimSpace(language) == "go"; isGo {
				p.goBlocks = append(p.goBlocks, passage{line: i + 2})
			}
		case isGo:
			p.goBlocks[len(p.goBlocks)-1].text += line + "\n"
		case !fenced:
			for _, match := range linkTarget.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, ""), -1) {
				p.links = append(p.links, passage{i + 1, match[1]})
			}
			if match := heading.FindStringSubmatch(line); match != nil {
				words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
				p.anchors = append(p.anchors, strings.ReplaceAll(words, " ", "-"))
			}
		}
	}
	return p
}

func TestParse(t *testing.T) {
	assert.Equal(t, page{
		goBlocks: []passage{{4, "f[T](x)\n"}},
		links:    []passage{{2, "a.md"}, {2, "b.png"}, {9, "c.md"}},
		anchors:  []string{"a-title"},
	}, parse("# A title?\n[`a`](a.md) `Do[T](ctx)` ![b](b.png)\n```go\n\tf[T](x)\n```\n```sh\n# [no](link)\n```\n[c]: c.md\n"))
}
