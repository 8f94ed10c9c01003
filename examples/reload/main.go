// Reload starts a guard from a file, and reads the file again on each SIGHUP.
//
//	go run ./examples/reload examples/reload/limits.json
package main

import (
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // for "location", on a machine with no zone files

	"github.com/sluice/sluice"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: reload FILE")
	}
	if err := run(context.Background(), os.Args[1], slog.Default()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string, logger *slog.Logger) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	file, err := sluice.ReadSettingsFile(path, json.Unmarshal)
	if err != nil {
		return err
	}
	g, err := file.NewGuard(sluice.Config{Logger: logger, Partition: sluice.Partition{Instances: 4}})
	if err != nil {
		return err
	}
	logger.Info("edit the file, then send SIGHUP", "file", path, "pid", os.Getpid())

	for {
		select {
		case <-hangups:
			if err := reload(g, path); err != nil {
				logger.Error("the settings stay as they were", "error", err)
			}
		case <-ctx.Done():
			return g.Close()
		}
	}
}

func reload(g *sluice.Guard, path string) error {
	file, err := sluice.ReadSettingsFile(path, json.Unmarshal)
	if err != nil {
		return err
	}
	settings, err := file.Apply(g.Settings())
	if err != nil {
		return err
	}
	return g.Update(settings)
}
