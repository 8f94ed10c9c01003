package layered

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLifeAndValuesHaveTheirOwnSources(t *testing.T) {
	type key int
	life, end := context.WithCancel(t.Context())
	first := context.WithValue(context.Background(), key(1), "first")
	second := context.WithValue(context.WithValue(context.Background(), key(1), "hidden"), key(2), "second")
	ctx := Context(life, first, second)
	assert.Equal(t, "first", ctx.Value(key(1)))
	assert.Equal(t, "second", ctx.Value(key(2)))
	assert.NoError(t, ctx.Err())
	end()
	assert.ErrorIs(t, ctx.Err(), context.Canceled)
}
