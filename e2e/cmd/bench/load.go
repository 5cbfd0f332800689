package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/harness"
)

// A value begins with its time of sending and a random id.
const timeAt, idAt = 0, 8

var epoch = time.Now()

// tally counts records and sums their ids, so that two tallies agree only on the same records.
type tally struct{ count, ids atomic.Uint64 }

func (t *tally) add(record *kgo.Record) {
	t.ids.Add(binary.LittleEndian.Uint64(record.Value[idAt:]))
	t.count.Add(1)
}

// load is a workload's producers, and one consumer that reads everything as it comes.
type load struct {
	workload
	dataDir            string
	producers          []*producer
	consumer           *kgo.Client
	acknowledged, read tally
	failure            atomic.Pointer[error]

	mutex     sync.Mutex
	latencies []time.Duration
}

type producer struct {
	client *kgo.Client
	// idle holds the records that are not in flight. Reusing them keeps the client's share of the cores small.
	idle chan *kgo.Record
}

func newLoad(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	consumer, err := cluster.Client(slices.Concat(workload.client, []kgo.Opt{kgo.ConsumeTopics(topic), kgo.DisableClientMetrics()})...)
	if err != nil {
		return nil, err
	}
	l := &load{workload: workload, dataDir: cluster.Nodes[0].Dir, consumer: consumer}
	go l.consume()
	for index := range workload.producers {
		codec, fill := kgo.NoCompression(), func(value []byte) { rand.Read(value) }
		if workload.codecs != nil {
			codec, fill = workload.codecs[index%len(workload.codecs)], fillWithText
		}
		// acks=all and idempotence are franz-go's defaults.
		client, err := cluster.Client(slices.Concat(workload.client, []kgo.Opt{
			kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(workload.linger),
			kgo.ProducerBatchMaxBytes(batchBytesMax), kgo.ProducerBatchCompression(codec),
			kgo.DisableClientMetrics(),
		})...)
		if err != nil {
			l.close()
			return nil, err
		}
		p := &producer{client, make(chan *kgo.Record, workload.inFlight)}
		for range workload.inFlight {
			record := &kgo.Record{Value: make([]byte, workload.recordBytes)}
			fill(record.Value)
			if workload.keyed {
				record.Key = make([]byte, 8)
			}
			p.idle <- record
		}
		l.producers = append(l.producers, p)
	}
	return l, nil
}

func fillWithText(value []byte) {
	for len(value) > 0 {
		value = value[copy(value, fmt.Sprintf(`{"order":%d,"state":"paid"},`, mathrand.N(1_000_000))):]
	}
}

func (l *load) close() {
	for _, p := range l.producers {
		p.client.Close()
	}
	l.consumer.Close()
}

// run produces for a while, and returns when every acknowledged record has been read, with the latency of each.
func (l *load) run(ctx context.Context, length time.Duration) (work, error) {
	ctx, cancel := context.WithTimeout(ctx, length+harness.Patience)
	defer cancel()
	var stop atomic.Bool
	var producing sync.WaitGroup
	for index, p := range l.producers {
		producing.Go(func() { l.produce(ctx, p, index, &stop) })
	}
	for end := time.Now().Add(length); time.Now().Before(end) && l.err(ctx) == nil; {
		if freeBytes(l.dataDir) < diskReserve {
			log.Printf("the disk is nearly full: ending this run %.0f s early", time.Until(end).Seconds())
			break
		}
		time.Sleep(min(time.Until(end), 250*time.Millisecond))
	}
	stop.Store(true)
	producing.Wait()

	for l.read.count.Load() < l.acknowledged.count.Load() && l.err(ctx) == nil {
		time.Sleep(time.Millisecond)
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	latencies := l.latencies
	l.latencies = nil
	acknowledged, read := l.acknowledged.count.Load(), l.read.count.Load()
	if err := l.err(ctx); err != nil {
		return work{}, fmt.Errorf("after %d records acknowledged and %d read: %w", acknowledged, read, err)
	}
	if len(latencies) == 0 || read != acknowledged || l.read.ids.Load() != l.acknowledged.ids.Load() {
		return work{}, fmt.Errorf("the %d records read are not the %d acknowledged", read, acknowledged)
	}
	return timed(latencies), nil
}

func (l *load) produce(ctx context.Context, p *producer, index int, stop *atomic.Bool) {
	done := func(record *kgo.Record, err error) {
		if err != nil {
			l.fail(err)
		} else {
			l.acknowledged.add(record)
		}
		p.idle <- record
	}
	take := func() *kgo.Record {
		select {
		case record := <-p.idle:
			return record
		case <-ctx.Done():
			return nil
		}
	}
	start := time.Now()
	for turn := index; !stop.Load(); turn += len(l.producers) {
		if l.perSecond > 0 {
			time.Sleep(time.Until(start.Add(time.Duration(turn) * time.Second / time.Duration(l.perSecond))))
		}
		record := take()
		if record == nil {
			return
		}
		*record = kgo.Record{Key: record.Key, Value: record.Value}
		if l.keyed {
			binary.LittleEndian.PutUint64(record.Key, mathrand.Uint64())
		}
		binary.LittleEndian.PutUint64(record.Value[idAt:], mathrand.Uint64())
		binary.LittleEndian.PutUint64(record.Value[timeAt:], uint64(time.Since(epoch)))
		p.client.Produce(context.Background(), record, done)
	}
	if err := p.client.Flush(ctx); err != nil {
		l.fail(err)
	}
}

func (l *load) consume() {
	for {
		fetches := l.consumer.PollFetches(context.Background())
		if fetches.IsClientClosed() {
			return
		}
		if err := fetches.Err(); err != nil {
			l.fail(err)
		}
		now := time.Since(epoch)
		l.mutex.Lock()
		fetches.EachRecord(func(record *kgo.Record) {
			l.latencies = append(l.latencies, now-time.Duration(binary.LittleEndian.Uint64(record.Value[timeAt:])))
			l.read.add(record)
		})
		l.mutex.Unlock()
	}
}

func (l *load) fail(err error) { l.failure.CompareAndSwap(nil, &err) }

func (l *load) err(ctx context.Context) error {
	if failure := l.failure.Load(); failure != nil {
		return errors.Join(*failure, ctx.Err())
	}
	return ctx.Err()
}
