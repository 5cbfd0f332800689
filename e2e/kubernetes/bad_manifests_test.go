package kubernetes

import (
	"fmt"
	"strings"
	"testing"

	"ottla.dev/e2e/harness"
)

func object(kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: ottla.dev/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}\n", kind, name, spec)
}

func TestAPIServerRefusesBadManifests(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.apply(object("KafkaCluster", "old", "") + object("KafkaUser", "old", "clusterRef: {name: x}") +
		object("NodePool", "old", "cluster: x, roles: [broker], storage: {size: 2Gi}") +
		object("KafkaTopic", "old", "clusterRef: {name: x}, partitions: 3"))
	for _, test := range []struct{ kind, name, spec, says string }{
		{"KafkaCluster", "k", "listeners: [{name: a, port: 9090}]", "are taken"},
		{"KafkaCluster", "k", "listeners: [{name: controller, port: 9092}]", "are taken"},
		{"KafkaCluster", "k", "listeners: [{name: a, port: 9092}, {name: b, port: 9092}]", "ports must differ"},
		{"KafkaCluster", "k", "listeners: [{name: a, port: 9092, type: NodePort, tls: false}]", "allowInsecure"},
		{"KafkaCluster", "k", "listeners: [{name: a, port: 9092, type: LoadBalancer, authentication: None}]", "allowInsecure"},
		{"KafkaCluster", "k", "listeners: [{name: a, port: 9092, tls: false, authentication: MutualTLS}]", "need tls"},
		{"KafkaCluster", "k", "listeners: [{name: a, port: 9092, type: TLSPassthrough, bootstrapHost: a, brokerHost: b}]", "{nodeId} in it"},
		{"KafkaCluster", "k", "listeners: [{name: a, port: 9092, type: NodePort, brokerHost: 'a,B://b'}]", "brokerHost"},
		{"KafkaCluster", "k", "listeners: [{name: a, port: 9092, proxyPort: 443}]", "only for TLSPassthrough"},
		{"KafkaCluster", "k", "tls: {caLifetime: 1s}", "at least 20s"},
		{"KafkaCluster", "k", "zookeeper: {}", "unknown field"},
		{"KafkaCluster", "a.b", "", "the name must"},
		{"KafkaCluster", "old", "authorization: {enabled: false}", "cannot be changed"},
		{"KafkaUser", "shop.web", "clusterRef: {name: x}", "the name must"},
		{"KafkaUser", "u", "clusterRef: {name: x}, access: [{role: Producer}]", "either topic or topicPrefix"},
		{"KafkaUser", "u", "clusterRef: {name: x}, acls: [{resource: Cluster, operations: [All]}]", "act as a broker"},
		{"KafkaUser", "u", "clusterRef: {name: x}, acls: [{resource: Cluster, operations: [ClusterAction]}]", "Unsupported value"},
		{"KafkaUser", "old", "clusterRef: {name: x}, authentication: {type: MutualTLS}", "cannot be changed"},
		{"KafkaUser", "old", "clusterRef: {name: x}, secretName: other", "cannot be changed"},
		{"NodePool", "p", "cluster: k, roles: [broker]", "needs storage.size"},
		{"NodePool", "p", "cluster: k, roles: [janitor]", "Unsupported value"},
		{"NodePool", "p", "cluster: k, roles: [controller], replicas: -1", "replicas"},
		{"NodePool", "p", "cluster: k, roles: [broker], storage: {size: 10GB}", "storage.size"},
		{"NodePool", "p", "cluster: k, roles: [controller], config: {broker.rack: {a: b}}", "broker.rack"},
		{"NodePool", "old", "cluster: x, roles: [broker], storage: {size: 2Gi, storageClassName: fast}", "its class"},
		{"KafkaTopic", "t", "clusterRef: {name: x}, config: {cleanup.policy: [compact]}", "cleanup.policy"},
		{"KafkaTopic", "old", "clusterRef: {name: x}, partitions: 3, topicName: new", "cannot be renamed"},
		{"KafkaTopic", "t", "clusterRef: {name: x}, topicName: __consumer_offsets", "Kafka's own"},
		{"NodePool", "old", "cluster: x, roles: [controller], storage: {size: 2Gi}", "roles cannot be changed"},
		{"NodePool", "old", "cluster: z, roles: [broker], storage: {size: 2Gi}", "another cluster"},
	} {
		output, err := n.try(object(test.kind, test.name, test.spec), "apply", "-f", "-")
		if err == nil || !strings.Contains(output.Stderr, test.says) {
			t.Errorf("%s {%s} should be refused with %q, but: %s", test.kind, test.spec, test.says, output)
		}
	}
	// The operator checks a decrease against the volumes and the topic, so that a typo can be reverted.
	n.apply(object("NodePool", "old", "cluster: x, roles: [broker], storage: {size: 1Gi}, config: {num.partitions: 3}") +
		object("KafkaTopic", "old", "clusterRef: {name: x}, partitions: 2, config: {min.cleanable.dirty.ratio: 0.5}") +
		object("KafkaCluster", "old", "config: {auto.create.topics.enable: false}"))
}

func TestChartRefusesInvalidNamesBeforeInstalling(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	for release, expected := range map[string]string{strings.Repeat("a", 33): "at most 28 characters", "1st": "start with a letter"} {
		_, err := harness.Run("", "helm", "install", release, "charts/kafka-cluster", "--namespace", n.name)
		n.mustMatch(fmt.Sprint(err), expected)
	}
	n.mustEqual(n.kubectl("get", "ottla,secrets", "-o", "name"), "")
}

func TestOperatorExplainsBadManifests(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.kubectl("create", "service", "clusterip", "taken-bootstrap", "--tcp=80")
	n.apply(object("NodePool", "orphan", "cluster: nowhere, roles: [controller]") + object("KafkaCluster", "empty", "") +
		object("KafkaUser", "orphan", "clusterRef: {name: nowhere}"))
	tests := []struct{ name, cluster, pool, stall string }{
		{"wide", "durability: {replicationFactor: 3}", "replicas: 1", "InvalidConfig: .*replicationFactor is 3"},
		{"even", "", "replicas: 2", "InvalidConfig: .*2 controllers"},
		{"wordy", "config: {num.partitions: many}", "", "InvalidConfig: .*num.partitions"},
		{"super", "config: {super.users: User:me}", "", "InvalidConfig: .*super.users"},
		{"shared", "tenants: [{namespace: a}, {namespace: b, prefix: a}]", "", "InvalidConfig: .*share names"},
		{"taken", "", "", "NameConflict: Service taken-bootstrap"},
	}
	for _, test := range tests {
		n.apply(object("KafkaCluster", test.name, test.cluster) +
			object("NodePool", test.name, "cluster: "+test.name+", roles: [controller, broker], storage: {size: 1073741824}, "+test.pool))
	}
	for _, test := range tests {
		n.awaitCondition("kafkacluster/"+test.name, "Stalled", "True "+test.stall)
	}
	n.awaitCondition("nodepool/orphan", "Ready", "False WaitingForCluster")
	n.awaitCondition("kafkauser/orphan", "Ready", "False WaitingForCluster")
	n.awaitCondition("kafkacluster/empty", "Ready", "False WaitingForPools")
	n.mustEqual(n.kubectl("get", "statefulsets,services,configmaps", "--selector=ottla.dev/cluster", "-o", "name"), "")

	n.patch("kafkacluster/wide", `{"durability":null,"image":"localhost/Not An Image"}`)
	n.awaitCondition("kafkacluster/wide", "Stalled", "True PodFailed: pod wide-0: InvalidImageName")
}
