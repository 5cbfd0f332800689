package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"ottla.dev/e2e/harness"
)

const foreignRecords = 1_000_000

// foreign is a producer and a consumer of another library, side by side, with their own defaults for batching.
type foreign struct {
	produce func() error
	// consume returns how many records it has read.
	consume func() (int, error)
}

func (foreign) prepare(context.Context) error { return nil }
func (foreign) close()                        {}

func (f foreign) run(context.Context, time.Duration) (work, error) {
	produced := make(chan error)
	go func() { produced <- f.produce() }()
	read, err := f.consume()
	if err = errors.Join(err, <-produced); err == nil && read != foreignRecords {
		err = fmt.Errorf("%d records were written and %d read", foreignRecords, read)
	}
	return work{count: read}, err
}

func newJava(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	tool := func(name string, args ...string) (harness.Output, error) {
		common := []string{name, "--bootstrap-server", cluster.Bootstrap()[0], "--topic", topic, "--num-records", fmt.Sprint(foreignRecords)}
		return harness.Run("", harness.Kafka.Program(), append(common, args...)...)
	}
	return foreign{
		produce: func() error {
			_, err := tool("producer-perf-test", "--record-size", fmt.Sprint(workload.recordBytes), "--throughput", "-1")
			return err
		},
		consume: func() (read int, err error) {
			output, err := tool("consumer-perf-test", "--hide-header", "--timeout", "60000")
			if columns := strings.Split(output.Stdout, ","); err == nil && len(columns) > 4 {
				_, err = fmt.Sscan(columns[4], &read)
			}
			return read, err
		},
	}, nil
}

func newLibrdkafka(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	kcat := func(input string, args ...string) (harness.Output, error) {
		return harness.Run(input, "kcat", append([]string{"-q", "-b", cluster.Bootstrap()[0], "-t", topic}, args...)...)
	}
	lines := strings.Repeat(strings.Repeat("x", workload.recordBytes)+"\n", foreignRecords)
	return foreign{
		produce: func() error {
			_, err := kcat(lines, "-P", "-X", "enable.idempotence=true")
			return err
		},
		consume: func() (int, error) {
			// By default it rests for a second whenever its queue is full, which is all that would be measured.
			output, err := kcat("", "-C", "-o", "beginning", "-c", fmt.Sprint(foreignRecords), "-f", ".", "-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=1000000")
			return len(output.Stdout), err
		},
	}, nil
}
