package kubernetes

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

var manyTopics = flag.Int("topics", 50, "how many KafkaTopics to apply at once")

const payments = "kafkatopic/payments"

func (n namespace) awaitShape(topic string, partitions, replicas int) {
	n.t.Helper()
	n.awaitLayout("the topic's shape", func(l layout) error {
		found, total := l.Topics[topic].Partitions, 0
		for _, partition := range found {
			total += len(partition.Replicas)
		}
		if len(found) != partitions || total != partitions*replicas {
			return fmt.Errorf("%s is %+v", topic, found)
		}
		return nil
	})
}

func testLifeOfATopic(n namespace) {
	n.apply(n.file("examples/topic.yaml"))
	n.awaitCondition(payments, "Ready", "True")
	n.awaitShape("payments", 12, 3)

	n.kubectl("exec", "orders", "--", "/orders", "set", "payments", "retention.ms", "1000")
	n.awaitSetting("payments", "retention.ms", "259200000")
	for _, factor := range []int{2, 3} {
		n.patch(payments, fmt.Sprintf(`{"partitions":15,"replicationFactor":%d}`, factor))
		n.awaitCondition(payments, "Ready", "True")
		n.awaitShape("payments", 15, factor)
	}

	n.apply(object("KafkaTopic", "rival", "clusterRef: {name: demo}, topicName: payments, deletionPolicy: Delete"))
	n.awaitCondition("kafkatopic/rival", "Stalled", "True NameConflict")
	n.kubectl("delete", "kafkatopic/rival")
	n.kubectl("delete", payments)

	n.apply(object("KafkaTopic", "payments", "clusterRef: {name: demo}, deletionPolicy: Delete"))
	n.awaitCondition(payments, "Stalled", "True ChangeBlocked: .*retention.ms")
	n.patch(payments, `{"config":{"retention.ms":"-1"}}`)
	n.awaitCondition(payments, "Ready", "True")
	n.awaitShape("payments", 15, 3)
	n.kubectl("delete", payments, "--timeout=1m")
	n.awaitShape("payments", 0, 0)
}

// testTopicMistakes needs the lab, and the cluster demo with the topic other.
func testTopicMistakes(n namespace) {
	const legacy, duplicate = "okt/legacy", "okt/duplicate"
	ctx, credentials := n.t.Context(), n.secret("demo-admin")
	admin := kadm.NewClient(n.client(credentials))
	_, err := admin.CreateTopic(ctx, 6, 3, map[string]*string{"retention.ms": kadm.StringPtr("-1")}, "legacy")
	n.must(err)
	n.awaitProduce(n.user(credentials), "legacy")
	getRetention := func() string {
		described, err := admin.DescribeTopicConfigs(ctx, "legacy")
		n.must(err)
		n.must(described[0].Err)
		index := slices.IndexFunc(described[0].Configs, func(config kadm.Config) bool { return config.Key == "retention.ms" })
		return described[0].Configs[index].MaybeValue()
	}
	const reference = "clusterRef: {name: demo}, topicName: legacy, "

	n.apply(object("KafkaTopic", "legacy", reference+"partitions: 3, config: {retention.ms: 3600000}, deletionPolicy: Delete"))
	n.awaitCondition(legacy, "Stalled", "True ChangeBlocked")
	n.kubectl("delete", legacy, "--timeout=1m")
	n.mustEqual(getRetention(), "-1")

	n.apply(object("KafkaTopic", "legacy", reference+"config: {retention.ms: -1}"))
	n.awaitCondition(legacy, "Ready", "True")
	n.apply(object("KafkaTopic", "duplicate", reference+"config: {retention.ms: 3600000}"))
	n.awaitCondition(duplicate, "Stalled", "True NameConflict: .*belongs to")
	n.kubectl("delete", legacy)
	n.awaitCondition(duplicate, "Stalled", "True NameConflict: .*belonged to")
	n.kubectl("delete", duplicate)

	n.apply(object("KafkaTopic", "legacy", reference+"config: {retention.ms: 168}"))
	n.awaitCondition(legacy, "Stalled", `True ConfirmationRequired: .* \d+ of the \d+ records .*ottla.dev/confirm-deletion=retention.ms=168$`)
	n.mustEqual(getRetention(), "-1")
	n.kubectl("annotate", legacy, "ottla.dev/confirm-deletion=retention.ms=168")
	n.awaitCondition(legacy, "Ready", "True")

	_, err = admin.DeleteTopic(ctx, "legacy")
	n.must(err)
	n.patch(legacy, `{"partitions":2}`) // An edit starts a pass at once.
	n.await("the warning", "events", `{.items[?(@.reason=="TopicRecreated")].type}`, "Warning")

	n.awaitProduce(n.user(credentials), "other")
	n.patch(cluster, `{"config":{"log.retention.ms":1}}`)
	n.awaitCondition(cluster, "Stalled", "True ConfirmationRequired: .* records of topic other")
	n.patch(cluster, `{"config":null}`)
	n.awaitHealthy()
}

func testManyTopics(n namespace) {
	var manifest strings.Builder
	for i := range *manyTopics {
		manifest.WriteString(object("KafkaTopic", fmt.Sprint("t", i), "clusterRef: {name: demo}, partitions: 1"))
	}
	started := time.Now()
	_, err := n.try(manifest.String(), "create", "-f", "-")
	n.must(err)
	created := time.Since(started)
	n.await("every topic", "kafkatopics", `{.items[*].status.conditions[?(@.type=="Ready")].status} {.items[*].status.observedGeneration}`, `^(True ?)+(1 ?)+$`)
	n.t.Logf("%d KafkaTopics were Ready after %.1f s, of which kubectl took %.1f s", *manyTopics, time.Since(started).Seconds(), created.Seconds())
}
