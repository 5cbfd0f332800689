package process

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

func TestKcat(t *testing.T) {
	r := start(t, combined(1, 2, 3))
	kcat := func(stdin, args string) string {
		t.Helper()
		output, err := Run(stdin, "kcat", append([]string{"-b", r.Node(1).BrokerAddr}, strings.Fields(args)...)...)
		must(t, err)
		return output.Stdout
	}
	r.createTopic("orders", 1, nil)
	mustMatch(t, kcat("", "-L"), "3 brokers", `topic "orders" with 1 partitions`)

	var sent []string
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		values := numbered(strings.Repeat(codec, 20), 50)
		kcat(lines(values), "-P -t orders -X enable.idempotence=true -z "+codec)
		sent = append(sent, values...)
	}
	mustEqual(t, strings.Fields(kcat("", "-C -t orders -e -q")), sent)
	mustEqual(t, strings.Fields(kcat("", "-C -t orders -e -q -o -3")), sent[len(sent)-3:])
	mustEqual(t, strings.Fields(kcat("", "-G readers -X auto.offset.reset=earliest -e -q orders")), sent)
	kcat("later\n", "-P -t orders")
	mustEqual(t, strings.Fields(kcat("", "-G readers -X auto.offset.reset=earliest -e -q orders")), []string{"later"})
}

func TestRecordsComeBackAsSent(t *testing.T) {
	r := start(t, combined(1, 2, 3))
	describe := func(records []*kgo.Record) (all []string) {
		for _, record := range records {
			all = append(all, fmt.Sprintf("%d %#v %#v %q", record.Timestamp.UnixMilli(), record.Key, record.Value, record.Headers))
		}
		return all
	}
	r.createTopic("orders", 1, nil)
	epoch := time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	var sent []*kgo.Record
	for _, codec := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		records := []*kgo.Record{
			{Key: []byte("k"), Value: []byte(strings.Repeat("compressible ", 100))},
			{Key: []byte("tombstone")},
			{Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("1")}, {Key: "trace"}}},
		}
		for _, record := range records {
			record.Timestamp = epoch.Add(time.Duration(len(sent)) * time.Second)
			sent = append(sent, record)
		}
		producer := r.client(kgo.DefaultProduceTopic("orders"), kgo.ProducerBatchCompression(codec))
		must(t, producer.ProduceSync(patient(t), records...).FirstErr())
	}
	mustEqual(t, describe(r.read("orders", len(sent))), describe(sent))

	listed, err := r.admin().ListOffsetsAfterMilli(patient(t), epoch.UnixMilli()+6500, "orders")
	must(t, err)
	if found, _ := listed.Lookup("orders", 0); found.Offset != 7 {
		t.Errorf("a search by time gave %+v, not offset 7", found)
	}

	r.createTopic("stamped", 1, Settings{"message.timestamp.type": "LogAppendTime"})
	must(t, r.client().ProduceSync(patient(t), &kgo.Record{Topic: "stamped", Timestamp: epoch}).FirstErr())
	if stamp := r.read("stamped", 1)[0].Timestamp; stamp.Before(epoch.Add(time.Hour)) {
		t.Errorf("the broker stamped a record with %v", stamp)
	}
}

func TestEveryLevelOfAcks(t *testing.T) {
	r := start(t, combined(1, 2, 3))
	r.createTopic("orders", 1, nil)
	var sent []string
	for name, acks := range map[string]kgo.Acks{"none": kgo.NoAck(), "leader": kgo.LeaderAck(), "all": kgo.AllISRAcks()} {
		producer := r.client(kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite())
		must(t, producer.ProduceSync(patient(t), &kgo.Record{Topic: "orders", Value: []byte(name)}).FirstErr())
		sent = append(sent, name)
		r.mustHold("orders", sent...)
	}
}

func TestRetentionDropsOldSegments(t *testing.T) {
	spec := combined(1)
	spec.Settings = Settings{"log.retention.check.interval.ms": "200", "log.initial.task.delay.ms": "0"}
	r := start(t, spec)
	r.createTopic("orders", 1, Settings{"segment.bytes": "1048576", "retention.bytes": "1048576"})
	sent := numbered(strings.Repeat("x", 100_000), 40)
	r.write("orders", sent...)
	admin := r.admin()
	must(t, r.Await("the log to start later", func(ctx context.Context) error {
		starts, err := admin.ListStartOffsets(ctx, "orders")
		if first, _ := starts.Lookup("orders", 0); err == nil && first.Offset != 20 {
			return fmt.Errorf("it starts at %d", first.Offset)
		}
		return err
	}))
	r.mustHold("orders", sent[20:]...)
}

func TestGroupSharesPartitionsAndSurvivesItsCoordinator(t *testing.T) {
	r := start(t, combined(1, 2, 3))
	r.createTopic("orders", 4, nil)
	producer := r.client(kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	writeToAll := func(value string) {
		for partition := range int32(4) {
			must(t, producer.ProduceSync(patient(t), &kgo.Record{Partition: partition, Value: []byte(value)}).FirstErr())
		}
	}
	var mutex sync.Mutex
	owned := map[string]int{}
	join := func(name string) *kgo.Client {
		count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
			return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
				mutex.Lock()
				defer mutex.Unlock()
				owned[name] += sign * len(partitions["orders"])
			}
		}
		return r.client(kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(),
			kgo.HeartbeatInterval(200*time.Millisecond), kgo.FetchMaxWait(250*time.Millisecond),
			kgo.OnPartitionsAssigned(count(1)), kgo.OnPartitionsRevoked(count(-1)), kgo.OnPartitionsLost(count(-1)))
	}

	members := []*kgo.Client{join("a"), join("b")}
	must(t, r.Await("two partitions each", func(context.Context) error {
		mutex.Lock()
		defer mutex.Unlock()
		if owned["a"] != 2 || owned["b"] != 2 {
			return fmt.Errorf("they own %v", owned)
		}
		return nil
	}))
	writeToAll("before")
	for _, member := range members {
		must(t, member.CommitRecords(patient(t), poll(t, member, 2)...))
	}
	for _, member := range members {
		member.Close()
	}

	coordinator := r.admin().FindGroupCoordinators(patient(t), "readers")["readers"]
	must(t, coordinator.Err)
	r.inSync("__consumer_offsets")
	r.Node(coordinator.NodeID).Kill()
	writeToAll("after")
	mustEqual(t, values(poll(t, join("c"), 4)), slices.Repeat([]string{"after"}, 4))
}
