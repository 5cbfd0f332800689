package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"

	"ottla.dev/e2e/harness"
)

const backlogRecords = 2_000_000

// backlog is a topic that is filled before the measurement.
type backlog struct {
	workload
	cluster *harness.Cluster
	client  *kgo.Client
	topic   string
}

func newBacklog(cluster *harness.Cluster, workload workload, topic string) (backlog, error) {
	client, err := cluster.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(linger), kgo.MaxBufferedRecords(65536),
		kgo.ProducerBatchMaxBytes(batchBytesMax), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DisableClientMetrics())
	return backlog{workload, cluster, client, topic}, err
}

func (b *backlog) close() { b.client.Close() }

func noKey() []byte { return nil }

func (b *backlog) fill(ctx context.Context, records int, key func() []byte) error {
	value, written := make([]byte, b.recordBytes), kgo.AbortingFirstErrPromise(b.client)
	rand.Read(value)
	for range records {
		b.client.Produce(ctx, kgo.KeySliceRecord(key(), value), written.Promise())
	}
	return written.Err()
}

// age leaves the records on the disk alone, as if they had been written yesterday, unless they are to be recent.
func (b *backlog) age() error {
	if b.recent {
		return nil
	}
	syscall.Sync()
	for _, node := range b.cluster.Nodes {
		segments, _ := filepath.Glob(filepath.Join(node.DataDir(), b.topic+"-*", "*.log"))
		for _, segment := range segments {
			file, err := os.Open(segment)
			if err == nil {
				err = errors.Join(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// catchUp is a consumer that reads a backlog. The latencies are those of another topic meanwhile.
type catchUp struct {
	backlog
	live driver
}

func newCatchUp(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	backlog, err := newBacklog(cluster, workload, topic)
	return &catchUp{backlog: backlog}, err
}

func (c *catchUp) prepare(ctx context.Context) (err error) {
	if _, err := c.cluster.CreateTopic(c.liveTopic(), partitions, nil); err != nil {
		return err
	}
	if c.live, err = newLoad(c.cluster, latency, c.liveTopic()); err != nil {
		return err
	}
	if err := errors.Join(c.fill(ctx, backlogRecords, noKey), c.age()); err != nil {
		return err
	}
	_, err = c.live.run(ctx, leadIn)
	return err
}

func (c *catchUp) liveTopic() string { return "beside-" + c.topic }

func (c *catchUp) close() {
	if c.live != nil {
		c.live.close()
		_, _ = kadm.NewClient(c.client).DeleteTopic(context.Background(), c.liveTopic()) // At worst it stays, idle.
	}
	c.backlog.close()
}

func (c *catchUp) run(ctx context.Context, _ time.Duration) (work, error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	read := make(chan error, 1)
	go func() { read <- c.read(ctx) }()
	done := work{count: backlogRecords}
	for len(read) == 0 {
		live, err := c.live.run(ctx, 100*time.Millisecond)
		if err != nil {
			return done, err
		}
		done.latencies = append(done.latencies, live.latencies...)
	}
	return done, <-read
}

func (c *catchUp) read(ctx context.Context) error {
	c.client.AddConsumeTopics(c.topic)
	for left := backlogRecords; left != 0; {
		fetches := c.client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("with %d records left: %w", left, err)
		}
		left -= fetches.NumRecords()
	}
	return nil
}

// rebuild is a backlog on two replicas, which is given its third.
type rebuild struct {
	backlog
	described []harness.Partition
}

func newRebuild(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	backlog, err := newBacklog(cluster, workload, topic)
	return &rebuild{backlog: backlog}, err
}

func (r *rebuild) prepare(ctx context.Context) (err error) {
	if r.described, err = r.cluster.AwaitInSync(r.topic); err != nil {
		return err
	}
	return errors.Join(r.keep(ctx, 2), r.fill(ctx, backlogRecords, noKey), r.age())
}

func (r *rebuild) run(ctx context.Context, _ time.Duration) (work, error) {
	return work{count: backlogRecords}, r.keep(ctx, 3)
}

// keep gives each partition so many of its first replicas, and waits until they are in sync.
func (r *rebuild) keep(ctx context.Context, replicas int) error {
	var moves kadm.AlterPartitionAssignmentsReq
	for _, p := range r.described {
		moves.Assign(r.topic, p.Partition, p.Replicas[:replicas])
	}
	answers, err := kadm.NewClient(r.client).AlterPartitionAssignments(ctx, moves)
	if err = cmp.Or(err, answers.Error()); err != nil {
		return err
	}
	_, err = r.cluster.AwaitPartitions(r.topic, "its replicas moved", func(p harness.Partition) bool {
		return len(p.Replicas) == replicas && len(p.ISR) == replicas
	})
	return err
}
