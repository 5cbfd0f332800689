// Package process tests Ottla as real processes, with real clients and with Apache Kafka as a peer.
package process

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "ottla.dev/e2e/harness"
	"ottla.dev/e2e/ledger"
)

// subject is the engine under test. With E2E_ENGINE=kafka, Apache Kafka shows whether a test expects the right thing.
var subject = Engine(cmp.Or(os.Getenv("E2E_ENGINE"), string(Ottla)))

// rig is a cluster whose failures end the test.
type rig struct {
	*Cluster
	t *testing.T
}

// separate is three controllers and three brokers.
func separate(settings Settings) Spec {
	return Spec{Nodes: append(Nodes(subject, Controller, 1, 2, 3), Nodes(subject, Broker, 11, 12, 13)...), Settings: settings}
}

// combined is nodes with both roles.
func combined(ids ...int32) Spec { return Spec{Nodes: Nodes(subject, Combined, ids...)} }

func format(t *testing.T, spec Spec) rig {
	t.Helper()
	cluster, err := New(t.TempDir(), spec)
	must(t, err)
	t.Cleanup(func() {
		if err := cluster.Crashed(); err != nil {
			t.Error(err)
		}
		cluster.Kill()
		if t.Failed() {
			for _, node := range cluster.Nodes {
				t.Logf("%s:\n%s", node, node.LogTail(40))
			}
		}
	})
	return rig{cluster, t}
}

func start(t *testing.T, spec Spec) rig {
	t.Helper()
	r := format(t, spec)
	must(t, r.Start())
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustBe(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func match(text string, patterns ...string) error {
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			return fmt.Errorf("no match for %q in:\n%s", pattern, text)
		}
	}
	return nil
}

func mustMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	must(t, match(text, patterns...))
}

func mustEqual(t *testing.T, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %.40q, want %.40q", got, want)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

func (r rig) client(options ...kgo.Opt) *kgo.Client {
	r.t.Helper()
	client, err := r.Client(append(options, kgo.MetadataMinAge(100*time.Millisecond))...)
	must(r.t, err)
	r.t.Cleanup(client.Close)
	return client
}

func (r rig) admin() *kadm.Client { return kadm.NewClient(r.client()) }

func (r rig) createTopic(topic string, partitions int32, config Settings) []Partition {
	r.t.Helper()
	created, err := r.CreateTopic(topic, partitions, config)
	must(r.t, err)
	return created
}

func (r rig) inSync(topic string) []Partition {
	r.t.Helper()
	partitions, err := r.AwaitInSync(topic)
	must(r.t, err)
	return partitions
}

// replicas waits for partition 0 to be in sync, and returns its nodes.
func (r rig) replicas(topic string) (leader *Node, followers []*Node) {
	r.t.Helper()
	partition := r.inSync(topic)[0]
	for _, id := range partition.Replicas {
		if id != partition.Leader {
			followers = append(followers, r.Node(id))
		}
	}
	return r.Node(partition.Leader), followers
}

func (r rig) activeController() *Node {
	r.t.Helper()
	leader, err := r.AwaitQuorum()
	must(r.t, err)
	return leader
}

// write produces to partition 0 through a client, which retries.
func (r rig) write(topic string, values ...string) {
	r.t.Helper()
	client := r.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	for _, value := range values {
		must(r.t, client.ProduceSync(patient(r.t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

// read returns the first count records that a new consumer gets, and any that come with them.
func (r rig) read(topic string, count int) []*kgo.Record {
	r.t.Helper()
	client := r.client(kgo.ConsumeTopics(topic), kgo.FetchMaxWait(250*time.Millisecond))
	defer client.Close()
	return poll(r.t, client, count)
}

func poll(t *testing.T, client *kgo.Client, count int) []*kgo.Record {
	t.Helper()
	var records []*kgo.Record
	for ctx := patient(t); len(records) < count; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", len(records), count, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

// mustHold checks that a topic of one partition has exactly these values.
func (r rig) mustHold(topic string, want ...string) {
	r.t.Helper()
	mustEqual(r.t, values(r.read(topic, len(want))), want)
}

func values(records []*kgo.Record) []string {
	var values []string
	for _, record := range records {
		values = append(values, string(record.Value))
	}
	return values
}

func numbered(prefix string, count int) []string {
	var values []string
	for i := range count {
		values = append(values, fmt.Sprintf("%s%04d", prefix, i))
	}
	return values
}

// load is a ledger whose failures end the test.
type load struct {
	*ledger.Ledger
	r rig
}

func (r rig) startLoad(topic string, partitions int32, access ...kgo.Opt) load {
	r.t.Helper()
	r.createTopic(topic, partitions, nil)
	started, err := ledger.Start(r.Bootstrap(), topic, int(partitions), access...)
	must(r.t, err)
	r.t.Cleanup(started.Close)
	l := load{started, r}
	l.mustProgress()
	return l
}

// mustProgress waits until every partition has taken further writes.
func (l load) mustProgress() {
	l.r.t.Helper()
	before, _ := l.Progress()
	must(l.r.t, l.r.Await("writes to go on", func(context.Context) error {
		now, err := l.Progress()
		must(l.r.t, err)
		if now < before+50 {
			return fmt.Errorf("a partition went from %d records to %d", before, now)
		}
		return nil
	}))
}

func (l load) finish() {
	l.r.t.Helper()
	l.mustProgress()
	_, err := l.Finish(patient(l.r.t))
	must(l.r.t, err)
}

// batch encodes one record. edit may spoil the batch before its checksum is taken.
func batch(value string, edit func(*kmsg.RecordBatch)) []byte {
	record := kmsg.Record{Value: []byte(value)}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	now := time.Now().UnixMilli()
	b := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: record.AppendTo(nil),
	}
	if edit != nil {
		edit(&b)
	}
	const lengthAt, lengthEnd, crcAt, crcEnd = 8, 12, 17, 21
	bytes := b.AppendTo(nil)
	binary.BigEndian.PutUint32(bytes[lengthAt:], uint32(len(bytes)-lengthEnd))
	binary.BigEndian.PutUint32(bytes[crcAt:], crc32.Checksum(bytes[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return bytes
}

// produceOnce sends one Produce for partition 0 to one node, and returns its error code.
func (r rig) produceOnce(node *Node, topic string, acks kgo.Acks, records []byte) error {
	r.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(node.BrokerAddr), kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite())
	must(r.t, err)
	defer client.Close()
	request := kmsg.NewPtrProduceRequest()
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: r.topicID(node, topic), Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}},
	}}
	response, err := request.RequestWith(patient(r.t), client.SeedBrokers()[0])
	must(r.t, err)
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

// fetchOnce sends one consumer's Fetch for partition 0 to one node.
func (r rig) fetchOnce(node *Node, topic string, offset int64) kmsg.FetchResponseTopicPartition {
	r.t.Helper()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{
		Topic: topic, TopicID: r.topicID(node, topic), Partitions: []kmsg.FetchRequestTopicPartition{partition},
	}}
	response, err := Ask(patient(r.t), node.BrokerAddr, request)
	must(r.t, err)
	return response.(*kmsg.FetchResponse).Topics[0].Partitions[0]
}

func (r rig) topicID(node *Node, topic string) [16]byte {
	r.t.Helper()
	response, err := Ask(patient(r.t), node.BrokerAddr, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
	must(r.t, err)
	return response.(*kmsg.MetadataResponse).Topics[0].TopicID
}

// mustHaveEqualReplicas waits until the brokers' segment files of each partition hold the same bytes.
func (r rig) mustHaveEqualReplicas(topic string) {
	r.t.Helper()
	for _, partition := range r.inSync(topic) {
		name := fmt.Sprintf("%s-%d", topic, partition.Partition)
		must(r.t, r.Await("equal replicas of "+name, func(context.Context) error {
			leaders := logBytes(r.t, r.Node(partition.Leader), name)
			for _, id := range partition.Replicas {
				if own := logBytes(r.t, r.Node(id), name); len(own) == 0 || !slices.Equal(own, leaders) {
					return fmt.Errorf("the %d bytes on node %d are not the leader's %d", len(own), id, len(leaders))
				}
			}
			return nil
		}))
	}
}

func logBytes(t *testing.T, node *Node, partition string) (all []byte) {
	for _, path := range files(t, node, partition, "*.log") {
		segment, _ := os.ReadFile(path) // A truncation may remove it meanwhile.
		all = append(all, segment...)
	}
	return all
}

func files(t *testing.T, node *Node, partition, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(node.DataDir()+"*", partition, pattern))
	must(t, err)
	return paths
}

// mustGauge waits until a metric, summed over the running nodes, has a value. Apache Kafka has no such listener.
func (r rig) mustGauge(name string, want float64) {
	r.t.Helper()
	if subject != Ottla {
		return
	}
	nodes := r.Brokers()
	if regexp.MustCompile("^kafka_controller").MatchString(name) {
		nodes = r.Controllers()
	}
	must(r.t, r.Await(name, func(ctx context.Context) error {
		var sum float64
		for _, node := range nodes {
			if node.Running() {
				value, err := node.Gauge(ctx, name)
				if err != nil {
					return err
				}
				sum += value
			}
		}
		if sum != want {
			return fmt.Errorf("it is %v, not %v", sum, want)
		}
		return nil
	}))
}

const (
	underReplicated   = "kafka_server_replicamanager_underreplicatedpartitions"
	underMinISR       = "kafka_server_replicamanager_underminisrpartitioncount"
	offlinePartitions = "kafka_controller_kafkacontroller_offlinepartitionscount"
	activeControllers = "kafka_controller_kafkacontroller_activecontrollercount"
)
