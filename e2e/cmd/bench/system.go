package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"time"

	"ottla.dev/e2e/harness"
)

// system is an engine in one durability mode.
type system struct {
	name     string
	engine   harness.Engine
	settings harness.Settings
}

func (s system) String() string { return s.name }

var systems = []system{
	{"ottla-replicated", harness.Ottla, harness.Settings{"ottla.durability": "replicated"}},
	{"kafka", harness.Kafka, nil},
	{"ottla-fsync", harness.Ottla, nil},
	{"kafka-synced", harness.Kafka, harness.Settings{"log.flush.interval.messages": "1"}},
}

// runWorkloads measures every workload, on one cluster for each system and kind of security.
func runWorkloads(ctx context.Context, options options, results results) error {
	run := func(systems []system, security harness.Security, atFixedRate bool) error {
		some := options
		some.systems, some.workloads = systems, slices.DeleteFunc(slices.Clone(options.workloads), func(w workload) bool {
			return w.security != security || (w.perSecond > 0) != atFixedRate
		})
		if len(some.workloads) == 0 {
			return nil
		}
		return runSideBySide(ctx, security, some, results)
	}
	for _, security := range []harness.Security{"", harness.MutualTLS} {
		if err := run(options.systems, security, false); err != nil {
			return err
		}
		// On two cores, even a resting cluster would show in the p99 of one that has time to spare.
		for alone := range slices.Chunk(options.systems, 1) {
			if err := run(alone, security, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// runSideBySide keeps all clusters up and has them take turns at each round, so that a slow minute of the machine
// falls on all of them.
func runSideBySide(ctx context.Context, security harness.Security, options options, results results) error {
	var benches []*bench
	for _, system := range options.systems {
		dir, err := os.MkdirTemp(options.dir, "ottla-bench-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		cluster, err := system.start(dir, security, options.workloads)
		if err != nil {
			return fmt.Errorf("%s: %w", system, err)
		}
		defer cluster.Kill()
		added := &bench{system: system, cluster: cluster}
		for _, other := range benches {
			added.resting, other.resting = append(added.resting, other.cluster), append(other.resting, cluster)
		}
		benches = append(benches, added)
	}
	inTurn := func(workload workload, step func(*bench) error) error {
		for _, bench := range benches {
			if err := step(bench); err != nil {
				return fmt.Errorf("%s %s: %w", bench.system, workload, explain(bench.cluster, err))
			}
		}
		return nil
	}
	warmUp := func(workload workload, length time.Duration) error {
		return inTurn(workload, func(b *bench) error { return b.warmUp(ctx, workload, length) })
	}
	for _, workload := range options.workloads {
		if err := warmUp(workload, options.jvmWarmup/time.Duration(len(options.workloads))); err != nil {
			return err
		}
	}
	for _, workload := range options.workloads {
		err := warmUp(workload, options.warmup)
		for round := 0; round < options.rounds && err == nil; round++ {
			err = inTurn(workload, func(b *bench) error {
				result, err := b.round(ctx, workload, options.measure)
				if err == nil {
					options.progress.advance()
					log.Printf("%s %s: %s", b.system, workload, result)
					results.add(workload, b.system, result)
				}
				return err
			})
			benches = rotated(benches, 1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rotated changes the order of turns, so that none always comes first.
func rotated[T any](all []T, by int) []T {
	by %= max(len(all), 1)
	return slices.Concat(all[by:], all[:by])
}

// start runs three nodes with both roles.
func (s system) start(dir string, security harness.Security, workloads []workload) (*harness.Cluster, error) {
	// So that the files of a deleted topic go soon. At zero, Kafka would look for them every millisecond.
	settings := harness.Settings{"log.segment.delete.delay.ms": "1000", "log.initial.task.delay.ms": "0"}
	maps.Copy(settings, s.settings)
	for _, workload := range workloads {
		maps.Copy(settings, workload.nodes)
	}
	cluster, err := harness.New(dir, harness.Spec{Nodes: harness.Nodes(s.engine, harness.Combined, 1, 2, 3), Settings: settings, Security: security})
	if err != nil {
		return nil, err
	}
	launched := time.Now()
	if err := cluster.Start(); err != nil {
		cluster.Kill()
		return nil, err
	}
	log.Printf("%s: serving after %.2f s; pids %d,%d,%d; files in %s", s, time.Since(launched).Seconds(),
		cluster.Nodes[0].Pid(), cluster.Nodes[1].Pid(), cluster.Nodes[2].Pid(), dir)
	return cluster, nil
}

// explain adds the nodes' last words, since their directories are about to go.
func explain(cluster *harness.Cluster, err error) error {
	if err != nil && !errors.Is(err, context.Canceled) {
		for _, node := range cluster.Nodes {
			err = fmt.Errorf("%w\n--- %s\n%s", err, node, node.LogTail(10))
		}
	}
	return err
}
