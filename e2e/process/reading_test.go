package process

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "ottla.dev/e2e/harness"
)

type batchSources chan int32

func (sources batchSources) OnFetchBatchRead(from kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	sources <- from.NodeID
}

func TestConsumerReadsFromItsOwnRack(t *testing.T) {
	spec := combined(1, 2, 3)
	spec.Settings = Settings{"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}
	r := format(t, spec)
	for _, node := range r.Nodes {
		properties, err := os.ReadFile(node.ConfigFile())
		must(t, err)
		must(t, os.WriteFile(node.ConfigFile(), fmt.Appendf(properties, "broker.rack=zone-%d\n", node.ID), 0))
	}
	must(t, r.Start())
	r.createTopic("orders", 1, nil)
	r.write("orders", "first")
	_, followers := r.replicas("orders")
	sources := make(batchSources, 2)
	consumer := r.client(kgo.ConsumeTopics("orders"), kgo.Rack(fmt.Sprint("zone-", followers[0].ID)), kgo.WithHooks(sources))
	poll(t, consumer, 1)
	r.write("orders", "second")
	mustEqual(t, values(poll(t, consumer, 1)), []string{"second"})
	if first, second := <-sources, <-sources; first != followers[0].ID || second != first {
		t.Fatalf("the batches came from brokers %d and %d, not from %s", first, second, followers[0])
	}
}

func TestFollowerNamesTheLeaderToAProducer(t *testing.T) {
	r := start(t, combined(1, 2, 3))
	r.createTopic("orders", 1, nil)
	leader, followers := r.replicas("orders")
	request := kmsg.NewPtrProduceRequest()
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: "orders", TopicID: r.topicID(leader, "orders"), Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch("x", nil)}},
	}}
	answer, err := Ask(patient(t), followers[0].BrokerAddr, request)
	must(t, err)
	response := answer.(*kmsg.ProduceResponse)
	partition := response.Topics[0].Partitions[0]
	mustBe(t, kerr.ErrorForCode(partition.ErrorCode), kerr.NotLeaderForPartition)
	if partition.CurrentLeader.LeaderID != leader.ID || Loopback(int(response.Brokers[0].Port)) != leader.BrokerAddr {
		t.Fatalf("the hint is %+v at %+v, and the leader is %s", partition.CurrentLeader, response.Brokers, leader)
	}
}

func TestDeletedRecordsStayDeletedOnAReplicaThatWasAway(t *testing.T) {
	r := start(t, separate(nil))
	r.createTopic("orders", 1, nil)
	leader, followers := r.replicas("orders")
	followers[0].Kill()
	r.inSync("orders")
	// One batch, so that the new start falls inside it.
	producer := r.client(kgo.DefaultProduceTopic("orders"), kgo.ManualFlushing())
	for _, value := range []string{"deleted", "kept"} {
		producer.Produce(t.Context(), kgo.StringRecord(value), nil)
	}
	must(t, producer.Flush(patient(t)))
	var below kadm.Offsets
	below.AddOffset("orders", 0, 1, -1)
	deleted, err := r.admin().DeleteRecords(patient(t), below)
	must(t, err)
	must(t, deleted.Error())

	must(t, r.Start())
	r.mustHaveEqualReplicas("orders")
	leader.Kill()
	r.inSync("orders")
	followers[1].Kill()
	r.inSync("orders")
	must(t, r.Await("the start offset", func(context.Context) error {
		if fetched := r.fetchOnce(followers[0], "orders", 1); fetched.LogStartOffset != 1 {
			return fmt.Errorf("it is %d", fetched.LogStartOffset)
		}
		return nil
	}))
	r.mustHold("orders", "kept")
}

func TestKafkaToolsDeleteRecordsAndShowOffsetsAndSizes(t *testing.T) {
	r := start(t, combined(1, 2, 3))
	r.createTopic("orders", 1, nil)
	r.write("orders", "a", "b", "c")
	file := filepath.Join(t.TempDir(), "offsets.json")
	must(t, os.WriteFile(file, []byte(`{"version": 1, "partitions": [{"topic": "orders", "partition": 0, "offset": 2}]}`), 0o644))
	mustMatch(t, r.tool("", "delete-records", "--offset-json-file "+file), `orders-0\s+low_watermark: 2`)
	mustMatch(t, r.tool("", "get-offsets", "--topic orders --time earliest"), "orders:0:2")
	size := len(logBytes(t, r.Node(1), "orders-0"))
	mustMatch(t, r.tool("", "log-dirs", "--describe --broker-list 1"), fmt.Sprintf(`"partition":"orders-0","size":%d,`, size))
}
