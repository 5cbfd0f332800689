package process

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

var eagerCleaner = Settings{"log.cleaner.backoff.ms": "100", "log.retention.check.interval.ms": "200", "log.initial.task.delay.ms": "0"}

// compacted is a topic whose segments hold a batch or two, and are compacted as soon as they are closed.
func compacted(policy string, more Settings) Settings {
	more["cleanup.policy"], more["internal.segment.bytes"], more["min.cleanable.dirty.ratio"] = policy, "150", "0"
	return more
}

func TestCompactionKeepsTheNewestCommittedValues(t *testing.T) {
	r := startWith(t, combined(1, 2, 3), eagerCleaner)
	r.createTopic("table", 1, compacted("compact", Settings{}))
	leader, followers := r.replicas("table")
	write := func(codec kgo.CompressionCodec, entries ...string) {
		must(t, r.client(kgo.ProducerBatchCompression(codec)).ProduceSync(patient(t), keyed("table", entries...)...).FirstErr())
	}
	long := strings.Repeat("x", 200)
	write(kgo.GzipCompression(), "a="+long, "b=1", "c=1")
	write(kgo.SnappyCompression(), "a="+long, "d=1")
	write(kgo.ZstdCompression(), "a="+long, "e=1", "c")
	must(t, followers[0].Stop())
	must(t, os.RemoveAll(filepath.Join(followers[0].DataDir(), "table-0")))
	producer := r.transactor("writer")
	producer.begin("table", "a=committed").end(kgo.TryCommit)
	producer.begin("table", "a=aborted", "b").end(kgo.TryAbort)
	producer.begin("table", "d=open")
	write(kgo.NoCompression(), "e=behind")
	r.mustRead("table", 0, kgo.ReadUncommitted(), "b=1", "d=1", "e=1", "c", "a=committed", "d=open", "e=behind")

	// A replica that is made from the compacted log lets the producer go on, and decides its transaction.
	must(t, r.Start())
	r.inSync("table")
	must(t, leader.Stop())
	must(t, producer.ProduceSync(patient(t), keyed("table", "f=open")...).FirstErr())
	producer.end(kgo.TryCommit)
	write(kgo.NoCompression(), "end=1")
	want := []string{"b=1", "c", "a=committed", "d=open", "e=behind", "f=open", "end=1"}
	r.mustRead("table", 0, kgo.ReadUncommitted(), want...)
	r.Kill()
	must(t, r.Start())
	r.mustRead("table", 0, kgo.ReadCommitted(), want...)

	output, err := Run("", "kcat", "-b", leader.BrokerAddr, "-C", "-t", "table", "-e", "-q", "-f", "%k")
	must(t, err)
	mustMatch(t, output.Stdout, "^bcadefend$")
	must(t, r.Await("node 1 to compact in its own time", func(context.Context) error {
		if left := storedBatches(t, r.Node(1), "table-0")[3].NumRecords; left > 0 {
			return fmt.Errorf("the second batch has %d records", left)
		}
		return nil
	}))
	must(t, r.Node(1).Stop())
	mustMatch(t, r.dumpLog("table-0", "--deep-iteration"), `deleteHorizonMs: OptionalLong\[\d+\]`, "count: 0 .*isTransactional: false")
}

func TestTombstonesAndOldSegmentsGo(t *testing.T) {
	r := startWith(t, combined(1), eagerCleaner)
	r.createTopic("table", 1, compacted("compact", Settings{"delete.retention.ms": "100"}))
	r.createTopic("window", 1, compacted("compact,delete", Settings{"retention.bytes": "200"}))
	r.createTopic("recent", 1, compacted("compact", Settings{"min.compaction.lag.ms": "3600000"}))
	producer := r.client(kgo.DisableIdempotentWrite())
	each := func(topic string, entries ...string) {
		for _, entry := range entries {
			must(t, producer.ProduceSync(patient(t), keyed(topic, entry)...).FirstErr())
		}
	}
	each("recent", "a=1", "a=2", "a=3", "a=4", "a=5")
	each("window", "a=1", "b=1", "c=1", "d=1", "e=1", "f=1", "g=1")
	each("table", "a=1", "b=1", "a", "c=1")
	must(t, r.Await("the tombstone to go", func(ctx context.Context) error {
		// Kafka looks at tombstones only when there is something new to compact.
		each("table", "end=1")
		entries, err := r.entries(ctx, "table", 0, kgo.ReadUncommitted())
		if err == nil && strings.Join(entries[:2], " ") != "b=1 c=1" {
			return fmt.Errorf("the log has %q", entries)
		}
		return err
	}))
	r.mustRead("window", 0, kgo.ReadUncommitted(), "e=1", "f=1", "g=1")
	r.mustRead("recent", 0, kgo.ReadUncommitted(), "a=1", "a=2", "a=3", "a=4", "a=5")
}

func TestCommittedOffsetsAreCompacted(t *testing.T) {
	r := startWith(t, combined(1), Settings{"log.cleaner.backoff.ms": "100", "offsets.topic.segment.bytes": "1048576"})
	r.createTopic("orders", 1, nil)
	admin, commits := r.admin(), int64(700)
	for offset := range commits + 1 {
		var offsets kadm.Offsets
		offsets.Add(kadm.Offset{Topic: "orders", At: offset, LeaderEpoch: -1, Metadata: strings.Repeat("x", 4000)})
		must(t, admin.CommitAllOffsets(patient(t), "readers", offsets))
	}
	must(t, r.Await("the offsets topic to shrink", func(context.Context) error {
		if size := len(logBytes(t, r.Node(1), "__consumer_offsets-*")); size > 1<<20 {
			return fmt.Errorf("it has %d bytes", size)
		}
		return nil
	}))
	r.Kill()
	must(t, r.Start())
	r.mustHaveOffset("readers", "orders", commits)
}

func TestEitherEngineGoesOnWithTheOthersCompactedLog(t *testing.T) {
	r := startWith(t, mixed(false, 1, Nodes(subject, Combined, 1)), eagerCleaner)
	r.createTopic("table", 1, compacted("compact", Settings{}))
	producer := r.transactor("writer", kgo.TransactionTimeout(10*time.Minute))
	for _, next := range []Engine{Kafka, subject} {
		newest := "a=before-" + string(next)
		producer.begin("table", newest).end(kgo.TryCommit)
		producer.begin("table", "a=aborted").end(kgo.TryAbort)
		producer.begin("table", "a=open")
		producer.commitOffset("readers", "table", 7)
		r.mustRead("table", 0, kgo.ReadUncommitted(), newest, "a=open")
		must(t, r.Stop())
		r.Node(1).Engine = next
		must(t, r.Start())
		r.mustRead("table", 0, kgo.ReadCommitted(), newest)
		producer.end(kgo.TryAbort)
		r.mustHaveOffset("readers", "table", -1)
		r.mustRead("table", 0, kgo.ReadCommitted(), newest)
	}
}
