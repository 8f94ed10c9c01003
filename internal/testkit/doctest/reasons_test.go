package doctest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTroubleshootingHasASectionForEachReason(t *testing.T) {
	page, err := fs.ReadFile(repo, "docs/troubleshooting.md")
	require.NoError(t, err)
	var sections []string
	for _, match := range regexp.MustCompile(`(?m)^### (Reason\w+)`).FindAllSubmatch(page, -1) {
		sections = append(sections, string(match[1]))
	}
	assert.ElementsMatch(t, reasons(t), sections)
}

// reasons returns the names that the root package declares with the type Reason.
func reasons(t *testing.T) (names []string) {
	files, err := fs.Glob(repo, "*.go")
	require.NoError(t, err)
	for _, name := range files {
		source, err := fs.ReadFile(repo, name)
		require.NoError(t, err)
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok {
				continue
			}
			if typ, ok := spec.Type.(*ast.Ident); ok && typ.Name == "Reason" && spec.Names[0].IsExported() {
				names = append(names, spec.Names[0].Name)
			}
		}
	}
	require.NotEmpty(t, names)
	return names
}
