package kubernetes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ottla.dev/e2e/harness"
)

const (
	cluster     = "kafkacluster/demo"
	brokers     = "nodepool/demo-brokers"
	controllers = "nodepool/demo-controllers"

	// The aim is 30 s. This leaves room for a busy machine.
	readyWithin = 90 * time.Second
)

func (n namespace) awaitHealthy() {
	n.t.Helper()
	n.awaitCondition(cluster, "Ready", "True")
	n.awaitCondition(cluster, "Degraded", "False")
}

// versions changes when any of the cluster's pods is replaced or crashes, or any of its objects is edited.
func (n namespace) versions() string {
	return n.kubectl("get", "pods", "--selector=ottla.dev/cluster", "-o", "jsonpath={.items[*].metadata.uid} {..restartCount}") +
		n.get("statefulsets", " {.items[*].metadata.generation} ") +
		n.get("services", "{.items[*].metadata.resourceVersion}")
}

func (n namespace) mustEqual(got, want string) {
	n.t.Helper()
	if got != want {
		n.t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func TestLifeOfACluster(t *testing.T) {
	n := newNamespace(t)
	manifest := n.file("examples/cluster.yaml")

	n.step("apply to Ready", func(n namespace) {
		applied := time.Now()
		n.apply(manifest)
		n.kubectl("wait", "--for=condition=Ready", "--timeout="+readyWithin.String(), cluster)
		n.t.Logf("Ready %.1f s after the apply", time.Since(applied).Seconds())
		n.mustEqual(n.get(cluster, "{.status.brokers.ready} {.status.quorum.voters} {.status.listeners[0].bootstrapServers}"),
			"3 [0,1,2] demo-bootstrap."+n.name+".svc:9093")
		n.awaitCondition(brokers, "Ready", "True")
		n.await("the budgets", "poddisruptionbudgets", "{.items[*].status.disruptionsAllowed}", "^1 1$")
		n.awaitCondition(cluster, "FailureDomainShared", "False Spread")
		n.awaitCondition(cluster, "DrainUnsafe", "False")
	})
	orders := n.startOrders("demo-admin")
	// Runs in the parent test, so that the client's failures end it.
	underLoad := func(name string, test func(namespace)) {
		n.step(name, test)
		orders.mustProgress()
	}

	leader := fmt.Sprint("demo-brokers-", orders.mustProgress())
	underLoad("the leader's pod is deleted", func(n namespace) {
		n.restart(leader)
		n.awaitHealthy()
	})
	leader = fmt.Sprint("demo-brokers-", orders.mustProgress())
	underLoad("the leader's pod is deleted by force", func(n namespace) {
		n.restart(leader, "--force", "--grace-period=0")
		n.awaitHealthy()
	})
	underLoad("the active controller's pod is deleted", func(n namespace) {
		n.restart("demo-controllers-" + n.get(cluster, "{.status.quorum.leader}"))
		n.awaitHealthy()
	})

	underLoad("unsafe edits stall and change nothing", func(n namespace) {
		before := n.versions()
		for _, edit := range []struct{ object, spec, undo, stall string }{
			{brokers, `{"replicas":2}`, `{"replicas":3}`, "ScaleDownBlocked"},
			{controllers, `{"replicas":0}`, `{"replicas":3}`, "ScaleDownBlocked"},
			{cluster, `{"config":{"log.retention.huors":"1"}}`, `{"config":null}`, "InvalidConfig.*log.retention.hours"},
			{cluster, `{"durability":{"minInSyncReplicas":3}}`, `{"durability":{"minInSyncReplicas":null}}`, "InvalidConfig"},
			{brokers, `{"resources":{"requests":{"cpu":2},"limits":{"cpu":1}}}`, `{"resources":null}`, "Rejected.*cpu"},
		} {
			n.patch(edit.object, edit.spec)
			n.awaitCondition(edit.object, "Stalled", "True "+edit.stall)
			n.awaitCondition(cluster, "Ready", "False "+edit.stall)
			n.patch(edit.object, edit.undo)
			n.awaitCondition(edit.object, "Ready", "True")
		}
		n.kubectl("delete", brokers)
		n.awaitCondition(cluster, "Stalled", "True ScaleDownBlocked")
		n.apply(manifest)
		n.awaitCondition(brokers, "Ready", "True")
		n.mustEqual(n.versions(), before)
	})

	underLoad("a new operator changes nothing", func(n namespace) {
		before := n.versions()
		n.kubectl("--namespace=ottla-system", "delete", "pod", operatorPods)
		// An edit with no effect, whose status shows that the new operator has made a pass.
		n.patch(cluster, `{"durability":{"replicationFactor":3}}`)
		n.awaitHealthy()
		n.mustEqual(n.versions(), before)
	})

	underLoad("a deleted Service comes back", func(n namespace) {
		n.kubectl("delete", "service/demo-bootstrap")
		n.await("the Service", "service/demo-bootstrap", "{.spec.ports[0].port}", "9093")
	})

	underLoad("hand edits are reverted", testHandEdits)
	underLoad("the operator has a standby on another host", testOperatorReplicas)

	underLoad("dynamic settings come and go with no restart", func(n namespace) {
		before := n.versions()
		n.patch(cluster, `{"config":{"log.retention.ms":"7200000"}}`)
		n.awaitSetting("orders", "retention.ms", "7200000")
		n.patch(brokers, `{"config":{"log.retention.ms":"3600000"}}`)
		n.awaitSetting("orders", "retention.ms", "3600000")
		n.patch(cluster, `{"config":null}`)
		n.patch(brokers, `{"config":null}`)
		n.awaitSetting("orders", "retention.ms", "")
		n.awaitHealthy()
		n.mustEqual(n.versions(), before)
	})

	underLoad("kubectl ottla", testPlugin)
	underLoad("the operator's metrics", testOperatorMetrics)
	underLoad("a KafkaTopic is kept as declared", testLifeOfATopic)

	underLoad("volumes grow with no restart", func(n namespace) {
		pods := n.get("pods", "{.items[*].metadata.uid}")
		class := "storageclass/" + n.get("pvc/data-demo-brokers-1000", "{.spec.storageClassName}")
		n.kubectl("patch", class, "-p", `{"allowVolumeExpansion":true}`)
		n.patch(brokers, `{"storage":{"size":"30Gi"}}`)
		n.awaitCondition(brokers, "Ready", "False GrowingVolumes")
		for id := 1000; id < 1003; id++ {
			// The test's volumes have no resizer, so it plays that part.
			claim := fmt.Sprint("pvc/data-demo-brokers-", id)
			n.await("the request", claim, "{.spec.resources.requests.storage}", "30Gi")
			n.kubectl("patch", claim, "--subresource=status", "-p", `{"status":{"capacity":{"storage":"30Gi"}}}`)
		}
		n.awaitCondition(brokers, "Ready", "True")
		n.await("the template", "statefulset/demo-brokers", "{..storage} {.status.readyReplicas}", "30Gi 3")
		n.mustEqual(n.get("pods", "{.items[*].metadata.uid}"), pods)
	})

	said := orders.finish()
	if !strings.Contains(said, "created orders with 6 partitions of 3 replicas") {
		t.Fatal(said)
	}
	t.Log(said[strings.LastIndex(said, "wrote"):])

	n.step("deleted and applied again, it has its data", func(n namespace) {
		id, roots := n.get(cluster, "{.status.clusterId}"), n.get("secret/demo-admin", `{.data.ca\.crt}`)
		n.kubectl("delete", "-f", "examples/cluster.yaml")
		n.kubectl("wait", "--for=delete", "--timeout=170s", "pods", "--selector=ottla.dev/cluster")
		n.apply(strings.Replace(manifest, "20Gi", "30Gi", 1))
		n.awaitHealthy()
		n.mustEqual(n.get(cluster, "{.status.clusterId} {.status.partitions.total}"), id+" 6")
		n.mustEqual(n.get("secret/demo-admin", `{.data.ca\.crt}`), roots)
	})

	n.step("the README's first record", testFirstRecord)
	n.step("many KafkaTopics at once", testManyTopics)
}

func TestSingleNodeExample(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.apply(n.file("examples/single-node.yaml"))
	n.awaitCondition("kafkacluster/dev", "Ready", "True")
	n.startOrders("dev-admin").finish()
	n.awaitCondition("okc/dev", "DrainUnsafe", "True SingleReplica: .*orders-0 on "+n.get("pod/dev-0", "{.spec.nodeName}"))
	n.await("the warning", "events", `{.items[?(@.reason=="DrainUnsafe")].type}`, "Warning")
	n.mustMatch(n.plugin("status"), "Warning: +DrainUnsafe: .*orders-0")
}

func TestClusterChart(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.installCRDs()
	install := []string{"install", "shop", "charts/kafka-cluster", "--namespace", n.name}
	if _, err := harness.Run("", "helm", append(install, "--set", "pools.brokers.replcas=5")...); err == nil || !strings.Contains(err.Error(), "replcas") {
		t.Fatalf("with a mistyped value: %v", err)
	}
	const values = `
listeners: [{name: apps, port: 9095, tls: false, authentication: None}]
authorization: {enabled: false}
monitoring: {podMonitor: {enabled: true}, alerts: {enabled: true}, dashboard: {enabled: true}}
durability: {mode: Replicated}
config: {metadata.max.retention.ms: 604800000, auto.create.topics.enable: true}
pools:
  controllers: null
  brokers: {roles: [controller, broker], storage: {size: 1Gi}}`
	notes, err := harness.Run(values, "helm", append(install, "--values", "-")...)
	n.must(err)
	n.mustMatch(notes.Stdout, "secret shop-admin")
	n.awaitCondition("kafkacluster/shop", "Ready", "True")
	n.await("the settings", "configmap/shop-brokers-properties", "{.data}", `max.retention.ms=604800000\\n.*durability=replicated`)
	monitored := "--selector=ottla.dev/cluster=" + n.get("podmonitor/shop", `{.spec.selector.matchLabels.ottla\.dev/cluster}`)
	n.mustMatch(n.kubectl("get", "pods", monitored, "-o", "jsonpath={..ports[*].name}"), n.get("podmonitor/shop", "{..port}"))
	n.startOrders("shop-admin").finish()
}
