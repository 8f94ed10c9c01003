package main

import (
	"log"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheSmallShopDoesNotWaitForTheBigOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(t.Context(), log.New(&out, "", 0)))
		assert.Regexp(t, `^small-shop: 3 orders by 0\.\d s\nbig-shop: 50 orders by 2\.\d s\n0 throttles\n$`, out.String())
	})
}
