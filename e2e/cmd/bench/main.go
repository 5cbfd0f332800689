// Command bench runs the same workloads on Ottla and Apache Kafka, and compares what each record costs them.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	systems                    []system
	workloads                  []workload
	scenarios                  []scenario
	rounds                     int
	measure, warmup, jvmWarmup time.Duration
	dir, chart                 string
	progress                   *progress
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	options, err := parseFlags()
	if err != nil {
		return err
	}
	turns := len(options.systems) * len(options.workloads)
	for _, scenario := range options.scenarios {
		turns += len(scenario.among(options.systems))
	}
	options.progress = newProgress(turns * options.rounds)
	results := results{}
	err = runWorkloads(ctx, options, results)
	results.print(os.Stdout)
	if options.chart != "" && len(results) > 0 {
		err = errors.Join(err, os.WriteFile(options.chart, results.chart(), 0o644))
	}
	for _, scenario := range options.scenarios {
		if ctx.Err() == nil {
			err = errors.Join(err, scenario.run(ctx, options))
		}
	}
	return err
}

func parseFlags() (options, error) {
	var o options
	systemNames := flag.String("systems", "ottla-replicated,kafka,ottla-fsync", "what to measure, of "+names(systems))
	workloadNames := flag.String("workloads", "bulk,tls,small,wide,latency", "what to run, of "+names(workloads))
	scenarioNames := flag.String("scenarios", "failover,partitions", "what to time after the workloads, of "+names(scenarios))
	flag.IntVar(&o.rounds, "rounds", 3, "measurements of each workload and scenario; the median is reported")
	flag.DurationVar(&o.measure, "measure", 20*time.Second, "length of a measurement")
	flag.DurationVar(&o.jvmWarmup, "jvm-warmup", 3*time.Minute, "Kafka's warm-up after it starts, shared among the workloads")
	flag.DurationVar(&o.warmup, "warmup", 45*time.Second, "Kafka's further warm-up before each workload")
	flag.StringVar(&o.dir, "dir", "/var/tmp", "where the nodes keep their data; it must be on a real disk")
	flag.StringVar(&o.chart, "chart", "", "an SVG file to draw the CPU of each workload in, beside that of Kafka's default")
	flag.Parse()
	if o.rounds < 1 || o.measure <= 0 || flag.NArg() > 0 {
		return o, errors.New("-rounds and -measure must be positive, and there are no arguments but flags")
	}
	var systemsErr, workloadsErr, scenariosErr error
	o.systems, systemsErr = pick(systems, *systemNames)
	o.workloads, workloadsErr = pick(workloads, *workloadNames)
	o.scenarios, scenariosErr = pick(scenarios, *scenarioNames)
	return o, errors.Join(systemsErr, workloadsErr, scenariosErr)
}

func names[T fmt.Stringer](all []T) string {
	var names []string
	for _, item := range all {
		names = append(names, item.String())
	}
	return strings.Join(names, ",")
}

func pick[T fmt.Stringer](all []T, list string) ([]T, error) {
	var picked []T
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		index := slices.IndexFunc(all, func(item T) bool { return item.String() == name })
		if index < 0 {
			return nil, fmt.Errorf("%q is not one of %s", name, names(all))
		}
		picked = append(picked, all[index])
	}
	return picked, nil
}
