package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/harness"
)

type workload struct {
	name        string
	recordBytes int
	keyed       bool
	// codecs are dealt out among the producers, whose values are then text that compresses.
	codecs []kgo.CompressionCodec
	// partitions is 12 if not set.
	partitions int32
	producers  int
	// inFlight is how many records each producer keeps unacknowledged.
	inFlight int
	linger   time.Duration
	// perSecond fixes the total rate. Zero is as fast as possible.
	perSecond int
	// recent leaves as much of a backlog in the page cache as the engine keeps there.
	recent bool
	// open makes the clients of a workload that is not plain producing and consuming.
	open func(cluster *harness.Cluster, workload workload, topic string) (driver, error)
	// topic is the config of its topic, and nodes are settings that the cluster needs for it.
	topic, nodes harness.Settings
	// security is that of the cluster, and client what its producers and its consumer have besides.
	security harness.Security
	client   []kgo.Opt
}

func (w workload) String() string { return w.name }

// driver is a workload's clients.
type driver interface {
	// run works for a while, and checks the outcome.
	run(ctx context.Context, length time.Duration) (work, error)
	close()
}

// job is a driver that does a fixed amount once, however long that takes.
type job interface {
	driver
	prepare(ctx context.Context) error
}

// work is how many records or other operations were done, and the latencies of those that have one.
type work struct {
	count     int
	latencies []time.Duration
}

func timed(latencies []time.Duration) work { return work{len(latencies), latencies} }

const (
	partitions    = 12
	batchBytesMax = 256 << 10
	linger        = 5 * time.Millisecond
	// diskReserve ends a run early rather than fill the disk.
	diskReserve = 4 << 30
)

var (
	small   = workload{name: "small", recordBytes: 100, keyed: true, producers: 64, inFlight: 1}
	latency = workload{name: "latency", recordBytes: 1024, keyed: true, producers: 4, inFlight: 1024, perSecond: 1000}
	codecs  = []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
)

var workloads = []workload{
	{name: "bulk", recordBytes: 1024, producers: 2, inFlight: 8192, linger: linger},
	{name: "tls", security: harness.MutualTLS, recordBytes: 1024, producers: 2, inFlight: 8192, linger: linger},
	small,
	{name: "wide", recordBytes: 200, keyed: true, partitions: 1000, producers: 8, inFlight: 128, linger: linger},
	latency,

	{name: "txn", open: newTransactions, recordBytes: 100, producers: 16, inFlight: 4},
	{name: "commit", open: newCommits, producers: 64},
	{name: "rejoin", open: newRebalances, producers: 200},
	{
		name: "compact", open: newCompaction, recordBytes: 100,
		topic: harness.Settings{"segment.bytes": "4194304"}, nodes: harness.Settings{"log.cleaner.backoff.ms": "500"},
	},

	{name: "java", open: newJava, recordBytes: 500, partitions: 6},
	{name: "librdkafka", open: newLibrdkafka, recordBytes: 500, partitions: 6},
	{name: "codecs", codecs: codecs, recordBytes: 400, partitions: 48, producers: 4, inFlight: 2048, linger: linger},
	{name: "admin", open: newAdmin, producers: 4},
	{name: "behind", open: newCatchUp, recordBytes: 1024, recent: true},
	{name: "catchup", open: newCatchUp, recordBytes: 1024},
	{name: "rebuild", open: newRebuild, recordBytes: 1024},

	// Ten times the bytes, the connections and the partitions of the first ones.
	{name: "bulk-x10", recordBytes: 10240, producers: 2, inFlight: 819, linger: linger},
	{name: "small-x10", recordBytes: 100, keyed: true, producers: 640, inFlight: 1},
	{name: "wide-x10", recordBytes: 200, keyed: true, partitions: 10_000, producers: 8, inFlight: 128, linger: linger},
	// As many records in flight for each partition as wide has.
	{name: "wide-x10-full", recordBytes: 200, keyed: true, partitions: 10_000, producers: 8, inFlight: 1280, linger: linger},
}
