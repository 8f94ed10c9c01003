package queue

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

// BenchmarkOneAccount lists and cancels an account's jobs, which are spread evenly through a
// file. It compares the cost of each among 1,000,000 jobs with that among 10,000.
func BenchmarkOneAccount(b *testing.B) {
	const own = 100
	withAccounts := func(accounts int) *Queue[parcel] {
		q := parcelQueue(b, openStore(b, tempPath(b)), 0, nil)
		fill(b, q, own*accounts, func(i int) Job[parcel] { return parcelJob(i, accounts) })
		return q
	}
	queues := [...]*Queue[parcel]{withAccounts(100), withAccounts(10_000)}
	var listing, canceling [len(queues)]time.Duration
	for n := 0; b.Loop(); n++ {
		if n == 50 {
			b.Skip("the small file has too few accounts; use -benchtime 20x")
		}
		account := parcelJob(n, 100).Call.Account
		for i, q := range queues {
			listing[i] += timed(func() {
				for _, err := range q.Jobs(account) {
					require.NoError(b, err)
				}
			})
			canceling[i] += timed(func() {
				canceled, err := q.CancelAccount(b.Context(), account)
				require.NoError(b, err)
				require.Equal(b, own, canceled)
			})
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(listing[1].Microseconds())/float64(b.N*own), "list-µs/job")
	b.ReportMetric(listing[1].Seconds()/listing[0].Seconds(), "list-1M/10k")
	b.ReportMetric(float64(canceling[1].Microseconds())/float64(b.N*own), "cancel-µs/job")
	b.ReportMetric(canceling[1].Seconds()/canceling[0].Seconds(), "cancel-1M/10k")
}

// BenchmarkUpgradeAndHandOver opens a file of format 1 that has 100,000 jobs, or with -all
// 1,000,000, and hands them over to another file.
func BenchmarkUpgradeAndHandOver(b *testing.B) {
	jobs := sized(100_000, 1_000_000)
	var upgrading, handing time.Duration
	for b.Loop() {
		store, peer := openStore(b, tempPath(b)), parcelQueue(b, openStore(b, tempPath(b)), 0, nil)
		q := parcelQueue(b, store, 0, nil)
		fill(b, q, jobs, func(i int) Job[parcel] { return parcelJob(i, 100) })
		downgrade(b, q)
		upgrading += timed(func() { q = parcelQueue(b, store, 0, nil) })
		handing += timed(func() {
			moved, err := q.HandOver(b.Context(), "peer", func(ctx context.Context, stream io.Reader) error {
				_, err := peer.Import(ctx, stream)
				return err
			})
			require.NoError(b, err)
			require.Equal(b, []int{jobs, jobs}, []int{moved, peer.Stats().Ready})
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(upgrading.Seconds()/float64(b.N), "upgrade-s")
	b.ReportMetric(handing.Seconds()/float64(b.N), "hand-over-s")
}
