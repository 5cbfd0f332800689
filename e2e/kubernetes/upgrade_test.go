package kubernetes

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var releaseDirectory = flag.String("release", "", "also upgrade from the release in this directory, as `e2e/kube build-release` leaves it")

// installOperator upgrades the operator's Helm release, and waits until a pod of `tag` holds the Lease.
func (n namespace) installOperator(chart, tag string) {
	n.t.Helper()
	n.runCommand("helm", "upgrade", "ottla-operator", chart, "--namespace", operatorNamespace, "--reset-values",
		"--set", "image.tag="+tag+",nodeImage.tag="+tag, "--wait", "--timeout=90s")
	operator := n.getOperatorNamespace()
	operator.await("the old pods to stop", "pods", `{range .items[*]}{.spec.containers[0].image} {end}`, `^(\S+:`+tag+` )+$`)
	pods := strings.Fields(operator.get("pods", "{.items[*].metadata.name}"))
	operator.await("a new leader", "lease/ottla-operator", "{.spec.holderIdentity}", strings.Join(pods, "|"))
}

func TestUpgradeFromRelease(t *testing.T) {
	if *releaseDirectory == "" {
		t.Skip("run with -release")
	}
	n := newNamespace(t)
	currentImage := os.Getenv("E2E_IMAGE")
	currentTag := currentImage[strings.LastIndex(currentImage, ":")+1:]
	n.runCommand("e2e/kube", "load-release", *releaseDirectory)
	n.installOperator(filepath.Join(*releaseDirectory, "charts/ottla-operator"), "release")
	for _, example := range []string{"cluster", "topic", "user"} {
		n.apply(n.file(filepath.Join(*releaseDirectory, "examples", example+".yaml")))
	}
	waitUntilReady := func(n namespace) {
		n.awaitHealthy()
		n.awaitCondition(payments, "Ready", "True")
		n.awaitCondition("oku/checkout", "Ready", "True")
	}
	waitUntilReady(n)
	orders := n.startOrders("demo-admin")
	n.awaitEven(3)
	getPodFields := func(n namespace, template string) string {
		return n.kubectl("get", "pods", "--selector=ottla.dev/cluster", "-o", "jsonpath="+template)
	}
	const memoryLimits = "{.items[*].spec.containers[0].resources.limits.memory}"

	n.step("the new operator restarts nothing and keeps the credentials", func(n namespace) {
		getState := func() string {
			return n.versions() + n.get("secret/demo-admin", "{.data}") + n.get("secret/checkout", "{.data}") + n.get(payments, "{.status.topicId}")
		}
		before := getState()
		n.installOperator("charts/ottla-operator", currentTag)
		n.await("a pass of the new operator", cluster, "{.status.operatorNamespace}", operatorNamespace)
		// Three more passes, in which a restart could still be planned.
		time.Sleep(15 * time.Second)
		waitUntilReady(n)
		if getState() != before {
			n.t.Fatalf("the pods, StatefulSets, Services, Secrets or topic id changed:\n%s", n.kubectl("events", "--for", cluster))
		}
	})
	orders.mustProgress()

	n.step("a deleted pod comes back with the release's defaults", func(n namespace) {
		n.restart("demo-brokers-1000")
		n.awaitHealthy()
		n.mustEqual(getPodFields(n, memoryLimits+"{..topologySpreadConstraints}"), "")
	})
	orders.mustProgress()

	n.step("a roll brings the new defaults to the release's image", func(n namespace) {
		n.patch(cluster, `{"restartToken":"1"}`)
		n.awaitHealthy()
		n.mustEqual(getPodFields(n, memoryLimits), "1Gi 1Gi 1Gi 512Mi 512Mi 512Mi")
		n.mustMatch(getPodFields(n, "{..topologySpreadConstraints[*].whenUnsatisfiable}"), "^(DoNotSchedule ?){6}$")
		n.mustMatch(getPodFields(n, "{.items[*].spec.containers[0].image}"), `^(\S+:release ?){6}$`)
		n.mustMatch(n.get("services", "{.items[*].spec.ipFamilyPolicy}"), "^(PreferDualStack ?){8}$")
	})
	orders.mustProgress()

	n.step("the new image rolls out", func(n namespace) {
		n.patch(cluster, `{"image":"`+currentImage+`"}`)
		waitUntilReady(n)
		n.mustMatch(getPodFields(n, "{.items[*].spec.containers[0].image}"), "^("+currentImage+" ?){6}$")
	})
	output := orders.finish()
	t.Log(output[strings.LastIndex(output, "wrote"):])
}
