package kubernetes

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"ottla.dev/e2e/harness"
)

var (
	powerCut   = flag.Bool("power-cut", false, "also power off the operator's host, which takes minutes")
	ipFamilies = flag.String("ip-families", "", "also test each of these IP families, which the lab has: 6 or 4,6")
)

const (
	operatorNamespace = "ottla-system"
	// From the power cut of the operator's host until the status reports it.
	statusTimeout = 30 * time.Second
)

func (n namespace) getOperatorNamespace() namespace { return namespace{n.t, operatorNamespace} }

func (n namespace) getOperatorLeader() string {
	n.t.Helper()
	return n.getOperatorNamespace().get("lease/ottla-operator", "{.spec.holderIdentity}")
}

func (n namespace) runCommand(program string, args ...string) {
	n.t.Helper()
	_, err := harness.Run("", program, args...)
	n.must(err)
}

func testOperatorReplicas(n namespace) {
	operator := n.getOperatorNamespace()
	operator.await("the budget", "poddisruptionbudget/ottla-operator", "{.status.currentHealthy} {.status.disruptionsAllowed}", "^2 1$")
	hosts := strings.Fields(operator.kubectl("get", "pods", operatorPods, "-o", "jsonpath={.items[*].spec.nodeName}"))
	if len(slices.Compact(slices.Sorted(slices.Values(hosts)))) != 2 {
		n.t.Fatalf("the operator's pods are on %v, expected two hosts", hosts)
	}
	n.mustEqual(operator.get("deployment/ottla-operator", "{..livenessProbe.httpGet.path} {..readinessProbe.httpGet.path}"), "/livez /livez")
}

func testHandEdits(n namespace) {
	const set, container = "statefulset/demo-brokers", "/spec/template/spec/containers/0"
	pods := n.get("pods", "{.items[*].metadata.uid}")
	for _, edit := range []struct{ object, operation string }{
		{set, `"op":"replace","path":"` + container + `/resources/requests/cpu","value":"3"`},
		{set, `"op":"remove","path":"` + container + `/resources/limits"`},
		{set, `"op":"add","path":"` + container + `/resources/limits/cpu","value":"1"`},
		{set, `"op":"add","path":"` + container + `/env/-","value":{"name":"ADDED","value":"1"}`},
		{set, `"op":"add","path":"/spec/template/spec/nodeSelector","value":{"disk":"fast"}`},
		{"service/demo-quorum", `"op":"add","path":"/spec/selector/added","value":"1"`},
		{"networkpolicy/demo-nodes", `"op":"add","path":"/spec/ingress/2/from","value":[{"podSelector":{}}]`},
	} {
		expected := n.get(edit.object, "{.spec}")
		n.kubectl("patch", edit.object, "--type=json", "-p", "[{"+edit.operation+"}]")
		n.must(harness.Await("the revert of "+edit.operation, func(context.Context) error {
			if found := n.get(edit.object, "{.spec}"); found != expected {
				time.Sleep(pollPause)
				return fmt.Errorf("%s has the spec %s, expected %s", edit.object, found, expected)
			}
			return nil
		}))
	}
	n.mustEqual(n.get("pods", "{.items[*].metadata.uid}"), pods)
}

func TestClusterOnOneHost(t *testing.T) {
	needLab(t)
	t.Parallel()
	n := newNamespace(t)
	n.apply(object("KafkaCluster", "demo", "") + object("NodePool", "demo", threeNodes+", pod: {nodeSelector: {kubernetes.io/hostname: node-2}}"))
	n.awaitHealthy()
	n.awaitCondition(cluster, "FailureDomainShared", "True SharedHost: .*3 voters share a host: they are in node-2")
	n.await("the relaxed constraints", "events", `{.items[?(@.reason=="Restart")].message}`, "topology spread constraints")
}

func TestPowerCutOfTheOperatorsHost(t *testing.T) {
	if !*powerCut {
		t.Skip("run with -power-cut")
	}
	needLab(t)
	n := newNamespace(t)
	operator := n.getOperatorNamespace()
	n.apply(n.file("examples/cluster.yaml") + "---\n" + n.file("examples/topic.yaml"))
	n.awaitHealthy()
	n.awaitCondition(payments, "Ready", "True")
	testOperatorReplicas(n)

	// Three rounds with two replicas cut one host twice, and so containers that have restarted before.
	for range 3 {
		hostIndex := strings.TrimPrefix(operator.get("pod/"+n.getOperatorLeader(), "{.spec.nodeName}"), "node-")
		n.await("the partitions", cluster, "{.status.partitions.total}", "^[1-9]")
		partitionCount := n.get(cluster, "{.status.partitions.total}")
		cutTime := time.Now()
		n.runCommand("e2e/kube-lab/kube-lab", "node-stop", hostIndex)
		n.await("the status", cluster, `{.status.brokers.ready} {.status.partitions.underReplicated} {.status.conditions[?(@.type=="Ready")].status}`,
			"^2 "+partitionCount+" False$")
		delay := time.Since(cutTime)
		t.Logf("the status was right %.1f s after the power cut of node-%s", delay.Seconds(), hostIndex)
		if delay > statusTimeout {
			t.Errorf("that is more than %s", statusTimeout)
		}
		n.runCommand("e2e/kube-lab/kube-lab", "node-start", hostIndex)
		n.awaitHealthy()
		testOperatorReplicas(n)
	}
	n.mustEqual(n.get("events", `{.items[?(@.reason=="PodFailed")].message}`), "")

	n.step("with no operator the plugin calls the status stale", func(n namespace) {
		operator := n.getOperatorNamespace()
		operator.kubectl("scale", "deployment/ottla-operator", "--replicas=0")
		defer operator.kubectl("scale", "deployment/ottla-operator", "--replicas=2")
		operator.kubectl("wait", "--for=delete", "pods", operatorPods, "--timeout=2m")
		n.mustMatch(n.plugin("status"), "Status: +STALE: no operator")
	})
}

func TestIPFamilies(t *testing.T) {
	if *ipFamilies == "" {
		t.Skip("run with -ip-families, on a lab with the same KUBE_LAB_IP_FAMILIES")
	}
	needLab(t)
	n := newNamespace(t)
	n.apply(object("KafkaCluster", "demo", "listeners: [{name: tls, port: 9093}, {name: hosts, port: 9094, type: NodePort}]") +
		object("NodePool", "demo", threeNodes) + "---\n" + n.file("examples/topic.yaml"))
	n.awaitHealthy()
	n.awaitCondition(payments, "Ready", "True")
	n.startOrders("demo-admin").finish()
	n.awaitProduce(n.outside(n.addUser("hosts", "listener: hosts")), "payments")

	for _, target := range []struct {
		namespace
		object, addresses string
		ports             []string
	}{
		{n, "pod/demo-0", "{.status.podIPs[*].ip}", []string{"9090", "9091", "9093", "9094", "9404"}},
		{n, "service/demo-0", "{.spec.clusterIPs[*]}", []string{"9090", "9091", "9093"}},
		{n, "service/demo-bootstrap", "{.spec.clusterIPs[*]}", []string{"9093"}},
		{n, "service/demo-quorum", "{.spec.clusterIPs[*]}", []string{"9090"}},
		{n, "service/demo-hosts", "{.spec.clusterIPs[*]}", []string{"9094"}},
		{n.getOperatorNamespace(), "pod/" + n.getOperatorLeader(), "{.status.podIPs[*].ip}", []string{"9404"}},
	} {
		var families []string
		for _, address := range strings.Fields(target.get(target.object, target.addresses)) {
			families = append(families, map[bool]string{false: "4", true: "6"}[strings.Contains(address, ":")])
			for _, port := range target.ports {
				n.must(harness.Await(target.object, func(ctx context.Context) error { return probePort(ctx, address, port) }))
			}
		}
		n.mustEqual(target.object+" "+strings.Join(families, ","), target.object+" "+*ipFamilies)
	}
}

// probePort connects, and on the HTTP port also expects a successful /livez.
func probePort(ctx context.Context, host, port string) error {
	address := net.JoinHostPort(host, port)
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	connection.Close()
	if port != "9404" {
		return nil
	}
	response, err := http.Get("http://" + address + "/livez")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("/livez at %s returned %s", address, response.Status)
	}
	return nil
}
