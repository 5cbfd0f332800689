package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/harness"
)

// lanes are clients that each repeat an operation, with one under way at a time.
type lanes []*kgo.Client

func newLanes(cluster *harness.Cluster, count int, options func(lane int) []kgo.Opt) (lanes, error) {
	var all lanes
	for lane := range count {
		client, err := cluster.Client(append(options(lane), kgo.DisableClientMetrics())...)
		if err != nil {
			all.close()
			return nil, err
		}
		all = append(all, client)
	}
	return all, nil
}

func (all lanes) close() {
	for _, client := range all {
		client.Close()
	}
}

// each runs a step in every lane at once.
func (all lanes) each(step func(lane int) error) error {
	errs := make([]error, len(all))
	var running sync.WaitGroup
	for lane := range all {
		running.Go(func() { errs[lane] = step(lane) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// repeat keeps every lane busy for a while, and returns how long each operation took.
func (all lanes) repeat(ctx context.Context, length time.Duration, operation func(ctx context.Context, lane int) error) ([]time.Duration, error) {
	latencies := make([][]time.Duration, len(all))
	err := all.each(func(lane int) (err error) {
		latencies[lane], err = timeEach(ctx, length, func(ctx context.Context) error { return operation(ctx, lane) })
		return err
	})
	return slices.Concat(latencies...), err
}

// timeEach repeats an operation for a while, and at least once.
func timeEach(ctx context.Context, length time.Duration, operation func(context.Context) error) (latencies []time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, length+harness.Patience)
	defer cancel()
	for end := time.Now().Add(length); err == nil && (latencies == nil || time.Now().Before(end)); {
		began := time.Now()
		err = operation(ctx)
		latencies = append(latencies, time.Since(began))
	}
	return latencies, err
}
