package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"path/filepath"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"ottla.dev/e2e/harness"
)

const (
	// leadIn opens connections and first segments before a measurement.
	leadIn            = time.Second
	leadInRecordsEach = 30
	// warmupSlice bounds what a warm-up writes before its topic is deleted.
	warmupSlice = 15 * time.Second
)

// bench is a system's running cluster.
type bench struct {
	system  system
	cluster *harness.Cluster
	// resting are the other systems' clusters, whose little CPU is not charged to this one.
	resting []*harness.Cluster
	topics  int
}

func (b *bench) warmUp(ctx context.Context, workload workload, length time.Duration) error {
	if length == 0 || b.system.engine != harness.Kafka {
		return nil
	}
	log.Printf("%s: warming up on %s for %.0f s", b.system, workload, length.Seconds())
	for end := time.Now().Add(length); time.Now().Before(end); {
		if _, err := b.round(ctx, workload, min(time.Until(end), warmupSlice)); err != nil {
			return err
		}
	}
	return nil
}

// round runs a workload on a topic of its own, checks what was written, and deletes it.
func (b *bench) round(ctx context.Context, workload workload, length time.Duration) (result, error) {
	b.topics++
	topic := fmt.Sprintf("%s%d", workload, b.topics)
	if _, err := b.cluster.CreateTopic(topic, cmp.Or(workload.partitions, partitions), workload.topic); err != nil {
		return result{}, err
	}
	result, err := b.measure(ctx, workload, topic, length)
	if err != nil {
		return result, err
	}
	if _, err := b.cluster.AwaitInSync(topic); err != nil {
		return result, err
	}
	return result, b.deleteTopic(topic)
}

func (b *bench) measure(ctx context.Context, workload workload, topic string, length time.Duration) (result, error) {
	open := workload.open
	if open == nil {
		open = newLoad
	}
	load, err := open(b.cluster, workload, topic)
	if err != nil {
		return result{}, err
	}
	defer load.close()
	// Earlier writeback must not be charged to this round.
	syscall.Sync()
	if job, once := load.(job); once {
		err = job.prepare(ctx)
		syscall.Sync()
	} else {
		err = leadInto(ctx, load, workload)
	}
	if err != nil {
		return result{}, err
	}
	before, err := readUsage(b.cluster, b.resting...)
	if err = errors.Join(err, forgetPeaks(b.cluster)); err != nil {
		return result{}, err
	}
	done, err := load.run(ctx, length)
	if err != nil {
		return result{}, err
	}
	// The writeback that this round has left to do is part of its cost, though nobody waits for it.
	ended := time.Now()
	syscall.Sync()
	after, err := readUsage(b.cluster, b.resting...)
	after.at = ended
	result := newResult(before, after, done)
	if workload.perSecond > 0 {
		// The kernel samples the machine's busy time, too coarsely for one that is mostly idle.
		result.cpu = math.NaN()
	}
	return result, err
}

// leadInto gives each of many partitions some records, since its first ones cost far more than the rest.
func leadInto(ctx context.Context, load driver, workload workload) error {
	for left := leadInRecordsEach * int(workload.partitions); ; {
		done, err := load.run(ctx, leadIn)
		if left -= done.count; err != nil || left <= 0 {
			return err
		}
	}
}

func (b *bench) deleteTopic(topic string) error {
	err := b.cluster.Admin(func(ctx context.Context, admin *kadm.Client) error {
		_, err := admin.DeleteTopic(ctx, topic)
		return err
	})
	if err != nil {
		return err
	}
	return b.cluster.Await("the files of "+topic+" to go", func(context.Context) error {
		for _, node := range b.cluster.Nodes {
			if left, _ := filepath.Glob(filepath.Join(node.DataDir(), topic+"-*")); len(left) > 0 {
				return fmt.Errorf("%s is still there", left[0])
			}
		}
		return nil
	})
}
