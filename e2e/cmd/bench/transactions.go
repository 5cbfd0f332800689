package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/harness"
)

// transactions is producers that each commit one small transaction after another, and one read_committed consumer.
type transactions struct {
	workload
	lanes
	cluster         *harness.Cluster
	consumer        *kgo.Client
	committed, read atomic.Int64
}

func newTransactions(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	producers, err := newLanes(cluster, workload.producers, func(lane int) []kgo.Opt {
		return []kgo.Opt{
			kgo.TransactionalID(fmt.Sprint(topic, "-", lane)), kgo.DefaultProduceTopic(topic),
			kgo.ProducerBatchCompression(kgo.NoCompression()),
			// Kafka often asks for a retry while the last transaction ends. By default the client would then rest for seconds.
			kgo.MetadataMinAge(retryAfter), kgo.RetryBackoffFn(func(int) time.Duration { return retryAfter }),
		}
	})
	if err != nil {
		return nil, err
	}
	consumer, err := cluster.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DisableClientMetrics())
	if err != nil {
		producers.close()
		return nil, err
	}
	t := &transactions{workload: workload, lanes: producers, cluster: cluster, consumer: consumer}
	go func() {
		for fetches := (kgo.Fetches{}); !fetches.IsClientClosed(); fetches = consumer.PollFetches(context.Background()) {
			t.read.Add(int64(fetches.NumRecords()))
		}
	}()
	return t, nil
}

func (t *transactions) close() {
	t.lanes.close()
	t.consumer.Close()
}

func (t *transactions) run(ctx context.Context, length time.Duration) (work, error) {
	latencies, err := t.repeat(ctx, length, t.transact)
	if err != nil {
		return work{}, err
	}
	return timed(latencies), t.cluster.Await("the committed records to be read", func(context.Context) error {
		if read, committed := t.read.Load(), t.committed.Load(); read != committed {
			return fmt.Errorf("%d are read of %d", read, committed)
		}
		return nil
	})
}

func (t *transactions) transact(ctx context.Context, lane int) error {
	producer := t.lanes[lane]
	records := make([]*kgo.Record, t.inFlight)
	for i := range records {
		bytes := make([]byte, 8+t.recordBytes)
		rand.Read(bytes)
		records[i] = kgo.KeySliceRecord(bytes[:8], bytes[8:])
	}
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	if err := producer.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	t.committed.Add(int64(len(records)))
	return producer.EndTransaction(ctx, kgo.TryCommit)
}
