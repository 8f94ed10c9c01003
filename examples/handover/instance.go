package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/boltstore"
	"github.com/sluice/sluice/queue"
)

// An instance stands for one pod, with a disk of its own.
type instance struct {
	url, token string
	steps      *queue.Queue[step]
	server     *http.Server
	stopRun    func() error // returns once Run has
	cleanups   []func() error
}

func startInstance(token string, handle func(context.Context, step) error) (_ *instance, err error) {
	in := &instance{token: token}
	defer func() {
		if err != nil {
			err = errors.Join(err, in.destroy())
		}
	}()
	disk, err := os.MkdirTemp("", "handover")
	if err != nil {
		return nil, err
	}
	in.cleanups = append(in.cleanups, func() error { return os.RemoveAll(disk) })
	store, err := boltstore.Open(filepath.Join(disk, "sluice.db"))
	if err != nil {
		return nil, err
	}
	in.cleanups = append(in.cleanups, store.Close)
	guard, err := sluice.New(sluice.Config{
		Limits:    []sluice.Limit{{Name: "app", Quota: 450, Per: time.Second}},
		Partition: sluice.Partition{Instances: instances},
	})
	if err != nil {
		return nil, err
	}
	in.cleanups = append(in.cleanups, guard.Close)
	in.steps, err = queue.New(guard, queue.Config[step]{Name: "steps", Store: store, Handle: handle, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}

	// In a cluster, this is a port that only the other pods can reach.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /jobs", importHandler(in.steps, token))
	in.url = "http://" + listener.Addr().String() + "/jobs"
	in.server = &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: transferTimeout}
	go func() { _ = in.server.Serve(listener) }()

	ctx, cancel := context.WithCancel(context.Background())
	ran := make(chan error, 1)
	go func() { ran <- in.steps.Run(ctx) }()
	in.stopRun = sync.OnceValue(func() error { cancel(); return <-ran })
	in.cleanups = append(in.cleanups, in.stopRun, in.server.Close)
	return in, nil
}

// leave is what a pod does on SIGTERM, once it has stopped enqueueing.
func (in *instance) leave(ctx context.Context, peers []string) (moved int, err error) {
	stopped := errors.Join(in.server.Shutdown(ctx), in.stopRun())
	moved, err = handOver(ctx, in.steps, peers, in.token)
	return moved, errors.Join(stopped, err)
}

// destroy stops the instance, and deletes its disk.
func (in *instance) destroy() (err error) {
	for i := len(in.cleanups) - 1; i >= 0; i-- {
		err = errors.Join(err, in.cleanups[i]())
	}
	in.cleanups = nil
	return err
}
