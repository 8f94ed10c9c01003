package queue

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestProgressOfABacklogThatWasStoredEarlier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, err := sluice.New(sluice.Config{Limits: []sluice.Limit{{Name: "app", Quota: 10, Per: time.Second}}, Utilization: 1})
		require.NoError(t, err)
		defer g.Close()
		config := Config[int]{Store: newMemoryStore(), Logger: slog.New(slog.DiscardHandler), Handle: func(context.Context, int) error { return nil }}
		q, err := New(g, config)
		require.NoError(t, err)
		add := func(n int) {
			for i := range n { // an account has about as many as all those after it
				account := strconv.Itoa(len(strconv.FormatInt(int64(n/(i+1)), 2)))
				_, err := q.Enqueue(t.Context(), Job[int]{Call: sluice.Call{Account: account}})
				require.NoError(t, err)
			}
		}
		add(2*largeBatch + 100)
		require.NoError(t, q.Pause("2"))

		q, err = New(g, config)
		require.NoError(t, err)
		assert.Empty(t, q.Progress().Accounts, "opening counts nothing")
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() { assert.NoError(t, q.Run(ctx)) }()
		add(300) // beside the census
		_, err = q.CancelAccount(ctx, "3")
		require.NoError(t, err)
		time.Sleep(20*time.Second + time.Millisecond)
		synctest.Wait()

		p := q.Progress()
		require.NotEmpty(t, p.Accounts)
		for _, got := range p.Accounts {
			want, err := q.Account(got.Account)
			require.NoError(t, err)
			assert.Equal(t, AccountJobs{want.Account, want.Ready + want.Delayed + want.Running, want.Paused}, got)
		}
		assert.Equal(t, []string{"1", "2"}, []string{p.Accounts[0].Account, p.Accounts[1].Account})
		assert.InDelta(t, 20, p.Behind.Seconds(), 0.01)
		assert.InDelta(t, 10, p.Outgoing, 0.2)
		assert.Equal(t, Progress{Behind: p.Behind, Outgoing: p.Outgoing, Reason: sluice.ReasonLimited, Limit: "app", Accounts: p.Accounts}, p)

		s := g.Stats()
		assert.NotEmpty(t, s.Errors)
		assert.Empty(t, s.Recent.Errors, "a job that waits its turn is not refused")
		assert.Zero(t, s.Limits[0].Pressure.Refusals)
	})
}
