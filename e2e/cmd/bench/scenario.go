package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"ottla.dev/e2e/harness"
)

// scenario is a set of events that are timed once in each round, on clusters of their own.
type scenario struct {
	name       string
	contenders []system
	// measure gives each figure to report, under the same names for every contender.
	measure func(ctx context.Context, stage stage, report func(name string, value float64)) error
}

func (s scenario) String() string { return s.name }

var scenarios = []scenario{
	{"failover", []system{ottlaDefault, kafkaDefault, kafkaTuned}, measureFailover},
	{"partitions", []system{ottlaDefault, kafkaDefault}, measureManyPartitions},
	{"controller", []system{ottlaDefault}, measureController},
	{"acls", []system{ottlaDefault}, measureACLs},
}

var (
	ottlaDefault = system{"ottla", harness.Ottla, nil}
	kafkaDefault = system{"kafka", harness.Kafka, nil}
	kafkaTuned   = system{"kafka-tuned", harness.Kafka, harness.Settings{
		"broker.session.timeout.ms":             "3000",
		"broker.heartbeat.interval.ms":          "500",
		"controller.quorum.fetch.timeout.ms":    "1000",
		"controller.quorum.election.timeout.ms": "500",
		"controller.quorum.append.linger.ms":    "0",
	}}
)

// stage is where one contender plays a scenario.
type stage struct {
	system
	options
	security harness.Security
}

// withCluster lends a formatted cluster that has not been started.
func (s stage) withCluster(nodes []*harness.Node, use func(*harness.Cluster) error) error {
	dir, err := os.MkdirTemp(s.dir, "ottla-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	cluster, err := harness.New(dir, harness.Spec{Nodes: nodes, Settings: s.settings, Security: s.security})
	if err != nil {
		return err
	}
	defer cluster.Kill()
	// What the last contender left to write must not be charged to this one.
	syscall.Sync()
	return explain(cluster, use(cluster))
}

func timeStep(report func(string, float64), name string, step func() error) error {
	began := time.Now()
	err := step()
	if err == nil {
		report(name+", s", time.Since(began).Seconds())
	}
	return err
}

// among gives the contenders whose engine was asked for.
func (s scenario) among(asked []system) []system {
	return slices.DeleteFunc(slices.Clone(s.contenders), func(contender system) bool {
		return !slices.ContainsFunc(asked, func(a system) bool { return a.engine == contender.engine })
	})
}

// run has the contenders take turns at each round, and prints what it has even if one fails.
func (s scenario) run(ctx context.Context, options options) error {
	sheet := &sheet{title: s.name, columns: s.among(options.systems), values: map[[2]string][]float64{}}
	defer sheet.print(os.Stdout)
	for round := range options.rounds {
		for _, contender := range rotated(sheet.columns, round) {
			err := s.measure(ctx, stage{system: contender, options: options}, func(name string, value float64) {
				log.Printf("%s: %s: %.3f", contender, name, value)
				sheet.add(name, contender, value)
			})
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return fmt.Errorf("%s, %s: %w", s, contender, err)
			}
			options.progress.advance()
		}
	}
	return nil
}
