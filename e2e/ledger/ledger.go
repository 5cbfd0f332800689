// Package ledger writes numbered records while faults happen, and then proves that none was lost, doubled or reordered.
package ledger

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// The pause between writes to all partitions: steady load that leaves a small machine room for the cluster.
const pause = 5 * time.Millisecond

// Ledger is an idempotent acks=all producer, with a consumer that follows it. Each partition gets 0, 1, 2 and so on.
type Ledger struct {
	seeds []string
	// access is how its clients get in.
	access []kgo.Opt
	topic  string
	// key tells this ledger's records from others in the topic.
	key                string
	producer, consumer *kgo.Client
	stop               context.CancelFunc
	writing            sync.WaitGroup
	// rounds is how many records each partition was sent.
	rounds       int64
	acknowledged []atomic.Int64
	followed     chan error
	target       atomic.Int64
	failure      atomic.Pointer[error]
}

// Start begins writing to a topic that exists.
func Start(seeds []string, topic string, partitions int, access ...kgo.Opt) (*Ledger, error) {
	l := &Ledger{seeds: seeds, access: access, topic: topic, key: rand.Text(), followed: make(chan error, 1)}
	l.acknowledged = make([]atomic.Int64, partitions)
	l.target.Store(-1)
	var err error
	if l.producer, err = l.client(kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner())); err != nil {
		return nil, err
	}
	if l.consumer, err = l.client(kgo.ConsumeTopics(topic)); err != nil {
		l.producer.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	l.writing.Go(func() { l.write(ctx) })
	go func() { l.followed <- l.read(context.Background(), l.consumer) }()
	return l, nil
}

func (l *Ledger) client(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(slices.Concat(l.access, options), kgo.SeedBrokers(l.seeds...), kgo.MetadataMinAge(250*time.Millisecond),
		kgo.FetchMaxWait(500*time.Millisecond),
		// By default the client papers over a broker that has lost its writes.
		kgo.StopProducerOnDataLossDetected())...)
}

// Progress is the number of records acknowledged in the partition that has fewest.
func (l *Ledger) Progress() (int64, error) {
	least := l.acknowledged[0].Load()
	for partition := range l.acknowledged {
		least = min(least, l.acknowledged[partition].Load())
	}
	if failure := l.failure.Load(); failure != nil {
		return least, *failure
	}
	return least, nil
}

// Finish stops writing, and checks that every write succeeded and the consumer saw each once and in order.
// It returns the number of records.
func (l *Ledger) Finish(ctx context.Context) (int64, error) {
	defer l.Close()
	l.stop()
	l.writing.Wait()
	flushErr := l.producer.Flush(ctx)
	if _, err := l.Progress(); err != nil || flushErr != nil {
		return 0, fmt.Errorf("writing: %w", errors.Join(err, flushErr))
	}
	l.target.Store(l.rounds)
	select {
	case err := <-l.followed:
		if err != nil {
			return 0, fmt.Errorf("following: %w", err)
		}
	case <-ctx.Done():
		l.consumer.Close()
		return 0, fmt.Errorf("following: %w", <-l.followed)
	}
	return l.rounds * int64(len(l.acknowledged)), l.Verify(ctx)
}

// Verify reads a finished ledger's topic from its start.
func (l *Ledger) Verify(ctx context.Context) error {
	consumer, err := l.client(kgo.ConsumeTopics(l.topic))
	if err != nil {
		return err
	}
	defer consumer.Close()
	if err := l.read(ctx, consumer); err != nil {
		return fmt.Errorf("reading again: %w", err)
	}
	return nil
}

// Close abandons the ledger.
func (l *Ledger) Close() {
	l.stop()
	l.producer.Close()
	l.consumer.Close()
}

func (l *Ledger) write(ctx context.Context) {
	done := func(record *kgo.Record, err error) {
		if err != nil {
			l.failure.CompareAndSwap(nil, &err)
			return
		}
		l.acknowledged[record.Partition].Add(1)
	}
	for ; ctx.Err() == nil; time.Sleep(pause) {
		// Skipping a turn during an outage keeps Produce from blocking on a full buffer.
		if l.producer.BufferedProduceRecords() > 5000 {
			continue
		}
		for partition := range l.acknowledged {
			value := strconv.AppendInt(nil, l.rounds, 10)
			l.producer.Produce(context.Background(), &kgo.Record{Partition: int32(partition), Key: []byte(l.key), Value: value}, done)
		}
		l.rounds++
	}
}

// read checks records until the ledger is finished, and all its records and the ends of the partitions are reached.
func (l *Ledger) read(ctx context.Context, consumer *kgo.Client) error {
	next, positions := make([]int64, len(l.acknowledged)), make([]int64, len(l.acknowledged))
	for !l.complete(ctx, consumer, next, positions) {
		poll, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		fetches := consumer.PollFetches(poll)
		cancel()
		if fetches.IsClientClosed() || ctx.Err() != nil {
			return fmt.Errorf("the partitions gave %v of %d records each", next, l.target.Load())
		}
		for _, failure := range fetches.Errors() {
			if _, lost := errors.AsType[*kgo.ErrDataLoss](failure.Err); lost {
				return failure.Err
			}
		}
		for record := range fetches.RecordsAll() {
			positions[record.Partition] = record.Offset + 1
			if string(record.Key) != l.key {
				continue
			}
			if want := strconv.FormatInt(next[record.Partition], 10); string(record.Value) != want {
				return fmt.Errorf("partition %d has record %s at offset %d, where %s belongs",
					record.Partition, record.Value, record.Offset, want)
			}
			next[record.Partition]++
		}
	}
	return nil
}

func (l *Ledger) complete(ctx context.Context, consumer *kgo.Client, next, positions []int64) bool {
	for _, count := range next {
		if count != l.target.Load() {
			return false
		}
	}
	// A double of the last records would lie beyond them.
	ends, err := kadm.NewClient(consumer).ListEndOffsets(ctx, l.topic)
	if err != nil || ends.Error() != nil {
		return false
	}
	for partition, position := range positions {
		if end, _ := ends.Lookup(l.topic, int32(partition)); end.Offset != position {
			return false
		}
	}
	return true
}
