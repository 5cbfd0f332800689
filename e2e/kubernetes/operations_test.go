package kubernetes

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"ottla.dev/e2e/harness"
)

const operatorPods = "--selector=app.kubernetes.io/name=ottla-operator"

// killOperator ends the operator's pod at random moments, until the function that it returns is called.
func (n namespace) killOperator() (stop func() int) {
	ctx, cancel := context.WithCancel(n.t.Context())
	var killer sync.WaitGroup
	kills := 0
	killer.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(4*time.Second + rand.N(20*time.Second)):
			}
			if _, err := n.try("", "--namespace=ottla-system", "delete", "pod", operatorPods, "--force", "--grace-period=0"); err == nil {
				kills++
			}
		}
	})
	return func() int {
		cancel()
		killer.Wait()
		return kills
	}
}

func (n namespace) scale(pool string, replicas int) {
	n.t.Helper()
	n.kubectl("scale", pool, fmt.Sprint("--replicas=", replicas))
	n.awaitCondition(pool, "Ready", "True")
}

// loseVolume deletes a node's claim and waits until the node runs on another.
func (n namespace) loseVolume(pod string, withPod bool) {
	n.t.Helper()
	claim := "pvc/data-" + pod
	old := n.get(claim, "{.metadata.uid}")
	n.kubectl("delete", claim, "--wait=false")
	if withPod {
		n.kubectl("delete", "pod/"+pod, "--ignore-not-found", "--force", "--grace-period=0")
	}
	n.must(harness.Await("a new "+claim, func(context.Context) error {
		output, err := n.try("", "get", claim, "-o", "jsonpath={.metadata.uid}")
		if output.Stdout == old {
			return fmt.Errorf("it is still %s", old)
		}
		return err
	}))
	n.await("the new pod", "pod/"+pod, `{.status.conditions[?(@.type=="Ready")].status}`, "True")
}

func TestOperationsUnderLoad(t *testing.T) {
	n := newNamespace(t)
	n.apply(n.file("examples/cluster.yaml") + "---\n" + n.file("examples/topic.yaml"))
	n.awaitHealthy()
	orders := n.startOrders("demo-admin")
	step := func(name string, size int, test func(namespace)) {
		n.step(name, func(n namespace) {
			test(n)
			n.awaitEven(size)
		})
		orders.mustProgress()
	}

	step("a new image rolls out", 3, func(n namespace) {
		image := n.get("pod/demo-brokers-1000", "{.spec.containers[0].image}") + "-next"
		started := time.Now()
		n.patch(cluster, fmt.Sprintf(`{"image":%q}`, image))
		n.awaitCondition(cluster, "Ready", "True")
		n.t.Logf("six nodes rolled in %.1f s", time.Since(started).Seconds())
		n.mustEqual(n.kubectl("get", "pods", "--selector=ottla.dev/cluster", "-o", "jsonpath={.items[*].spec.containers[0].image}"),
			strings.Join(slices.Repeat([]string{image}, 6), " "))
	})

	stopKilling := n.killOperator()
	defer stopKilling()
	step("a bad image costs one pod, and a revert cures it", 3, func(n namespace) {
		good := n.get(cluster, "{.spec.image}")
		n.patch(cluster, `{"image":"localhost/no-such-image:1"}`)
		n.awaitCondition(cluster, "Stalled", "True PodFailed")
		images := n.kubectl("get", "pods", "-o", "jsonpath={.items[*].spec.containers[0].image}")
		n.mustEqual(fmt.Sprint(strings.Count(images, "no-such-image")), "1")
		n.patch(cluster, fmt.Sprintf(`{"image":%q}`, good))
	})
	step("five brokers", 5, func(n namespace) { n.scale(brokers, 5) })
	step("three brokers", 3, func(n namespace) { n.scale(brokers, 3) })
	step("five controllers", 3, func(n namespace) {
		n.scale(controllers, 5)
		n.await("the voters", cluster, "{.status.quorum.voters}", `^\[0,1,2,3,4\]$`)
	})
	step("three controllers", 3, func(n namespace) {
		n.scale(controllers, 3)
		n.await("the voters", cluster, "{.status.quorum.voters}", `^\[0,1,2\]$`)
	})
	step("a host is drained", 3, func(n namespace) {
		hosts := strings.Fields(n.kubectl("get", "pods", "--selector=ottla.dev/broker=true", "-o", "jsonpath={.items[*].spec.nodeName}"))
		client := n.get("pod/orders", "{.spec.nodeName}")
		host := hosts[slices.IndexFunc(hosts, func(host string) bool { return host != client })]
		defer n.kubectl("uncordon", host)
		n.kubectl("drain", host, "--pod-selector=ottla.dev/cluster=demo", "--timeout=2m")
		// The volumes are local, so the evicted broker stays down, and no other may go.
		other := n.kubectl("get", "pods", "--selector=ottla.dev/broker=true", "--field-selector=status.phase=Running", "-o", "jsonpath={.items[0].metadata.name}")
		eviction := fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, other)
		if output, err := n.try(eviction, "create", "--raw", "/api/v1/namespaces/"+n.name+"/pods/"+other+"/eviction", "-f", "-"); err == nil || !strings.Contains(output.Stderr, "disruption budget") {
			n.t.Fatalf("a second broker was not protected: %s", output)
		}
	})
	step("a broker's volume is lost", 3, func(n namespace) { n.loseVolume("demo-brokers-1001", true) })
	step("the active controller's volume is replaced", 3, func(n namespace) {
		n.loseVolume("demo-controllers-"+n.get(cluster, "{.status.quorum.leader}"), false)
	})
	step("both pools are replaced by one", 3, func(n namespace) {
		n.apply(object("NodePool", "both", "cluster: demo, roles: [controller, broker], storage: {size: 1Gi}, "+
			"pod: {securityContext: {runAsUser: 12345, fsGroup: 777}}"))
		n.kubectl("delete", brokers, controllers)
		n.await("the voters", cluster, "{.status.quorum.voters}", `^\[2000,2001,2002\]$`)
		n.await("the old pools to go", "statefulsets", "{.items[*].metadata.name}", "^both$")
	})

	kills, said := stopKilling(), orders.finish()
	if strings.Contains(said, "offline") {
		t.Fatal(said)
	}
	t.Logf("with the operator killed %d times, the client %s", kills, said[strings.LastIndex(said, "wrote"):])
}
