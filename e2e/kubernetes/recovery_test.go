package kubernetes

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// onVolume runs the ottla binary in a pod that has a stopped node's volume and settings, and returns what it printed.
func (n namespace) onVolume(pool string, id int, args ...string) string {
	n.t.Helper()
	image := n.get("statefulset/"+pool, "{.spec.template.spec.containers[0].image}")
	quoted := strings.Join(strings.Fields(fmt.Sprintf("%q", args)), ", ")
	fill := strings.NewReplacer("IMAGE", image, "POOL", pool, "NODE", fmt.Sprint(pool, "-", id))
	manifest := regexp.MustCompile(`args: .*`).ReplaceAllLiteralString(n.file("examples/recovery-pod.yaml"), "args: "+quoted)
	n.apply(fill.Replace(manifest))
	n.await("the command", "pod/recovery", "{.status.phase}", "Succeeded|Failed")
	said := n.kubectl("logs", "recovery")
	if n.get("pod/recovery", "{.status.phase}") == "Failed" {
		n.t.Fatal(said)
	}
	n.kubectl("delete", "pod/recovery")
	return strings.TrimSpace(said)
}

func (n namespace) hibernate() {
	n.t.Helper()
	n.patch(cluster, `{"hibernate":true}`)
	n.awaitCondition(cluster, "Ready", "True Hibernated")
}

// TestRecovery follows docs/kubernetes-recovery.md. It also takes the quorum from one voter to three.
func TestRecovery(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	const nodes = "nodepool/demo"
	manifest := object("KafkaCluster", "demo", `metadataVersion: "4.3"`) +
		object("NodePool", "demo", "cluster: demo, roles: [controller, broker], replicas: 1, storage: {size: 1Gi}")
	n.apply(manifest)
	n.awaitHealthy()
	n.startOrders("demo-admin").finish()
	records := n.kubectl("exec", "orders", "--", "/orders", "count")
	hasItsRecords := func(n namespace) {
		n.awaitHealthy()
		n.mustEqual(n.kubectl("exec", "orders", "--", "/orders", "count"), records)
	}

	n.step("from copies of the volumes", func(n namespace) {
		n.hibernate()
		identity := n.kubectl("get", "configmap/demo-identity", "-o", "yaml")
		var archive string
		n.withClaim("data-demo-0", func() { archive = n.kubectl("exec", "copier", "--", "/orders", "pack") })
		n.kubectl("delete", cluster, nodes, "configmap/demo-identity", "secret/demo-authorities", "pod/orders", "pvc/data-demo-0")

		_, err := n.try(identity, "create", "-f", "-")
		n.must(err)
		n.apply(manifest)
		n.awaitCondition(cluster, "Stalled", "True VolumeLost: .*none of its claims")
		n.kubectl("delete", cluster)
		n.apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-demo-0},
			spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
		n.withClaim("data-demo-0", func() {
			_, err := n.try(archive, "exec", "-i", "copier", "--", "/orders", "unpack")
			n.must(err)
		})
		n.apply(manifest)
		// The administrator has a new password, and the authorities were not copied.
		n.awaitHealthy()
		n.startPod("orders", "secret: {secretName: demo-admin}")
		hasItsRecords(n)
	})

	n.step("metadata.version rises on request", func(n namespace) {
		n.mustEqual(n.get(cluster, "{.status.metadataVersion}"), "4.3-IV0")
		n.patch(cluster, `{"metadataVersion":"4.4"}`)
		n.await("the version", cluster, "{.status.metadataVersion}", "^4.4")
	})

	n.step("from a lost majority of controllers", func(n namespace) {
		n.apply(object("NodePool", "more", "cluster: demo, roles: [controller], replicas: 2"))
		n.await("the voters", cluster, "{.status.quorum.voters}", `^\[0,1000,1001\]$`)
		n.hibernate()
		n.kubectl("delete", "pvc/data-more-1000", "pvc/data-more-1001")
		const file = "/etc/ottla/NODE.properties"
		n.onVolume("demo", 0, "quorum", "recover", file, "--log-end", n.onVolume("demo", 0, "quorum", "log-end", file))
		n.patch(cluster, `{"hibernate":false}`)
		hasItsRecords(n)
		n.await("the voters", cluster, "{.status.quorum.voters}", `^\[0,1000,1001\]$`)
	})
}

// withClaim runs do while the pod copier has the claim at /files.
func (n namespace) withClaim(claim string, do func()) {
	n.t.Helper()
	n.startPod("copier", "persistentVolumeClaim: {claimName: "+claim+"}")
	do()
	n.kubectl("delete", "pod/copier")
}
