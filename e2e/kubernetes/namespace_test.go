// Package kubernetes tests the operator and the images on a real Kubernetes. It runs from the repository's root,
// under `e2e/kube exec`.
package kubernetes

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"ottla.dev/e2e/harness"
)

var ordersImage = os.Getenv("E2E_ORDERS_IMAGE")

// Each look starts a kubectl, whose CPU the cluster then lacks.
const pollPause = 400 * time.Millisecond

// namespace is a test's own, at the restricted Pod Security level.
type namespace struct {
	t    *testing.T
	name string
}

func newNamespace(t *testing.T) namespace {
	if ordersImage == "" {
		t.Skip("run this through `make test-kubernetes`, so that it cannot touch the current context")
	}
	n := namespace{t, "ottla-test-" + strings.ToLower(rand.Text()[:6])}
	n.kubectl("create", "namespace", n.name)
	t.Cleanup(func() {
		if t.Failed() {
			n.dump()
		}
		n.kubectl("delete", "namespace", n.name, "--wait=false")
	})
	n.kubectl("label", "namespace", n.name, "pod-security.kubernetes.io/enforce=restricted")
	n.await("the service account", "serviceaccount/default", "{.metadata.name}", "default")
	return n
}

// Only on the lab can the test itself reach Services and hosts, from outside the pods' network.
func needLab(t *testing.T) {
	if os.Getenv("E2E_PROVIDER") != "lab" {
		t.Skip("this needs kube-lab")
	}
}

// installCRDs adds those of the other projects that we write objects for. Nothing acts on such objects.
func (n namespace) installCRDs() {
	n.t.Helper()
	n.must(crds())
}

var crds = sync.OnceValue(func() error {
	_, err := harness.Run("", "kubectl", "apply", "--server-side", "-f", "target/crds")
	if err == nil {
		_, err = harness.Run("", "kubectl", "wait", "--for=condition=Established", "-f", "target/crds")
	}
	return err
})

func (n namespace) mustMatch(text, pattern string) {
	n.t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		n.t.Fatalf("%q does not match:\n%s", pattern, text)
	}
}

func (n namespace) step(name string, test func(namespace)) {
	if !n.t.Run(name, func(t *testing.T) { test(namespace{t, n.name}) }) {
		n.t.FailNow()
	}
}

func (n namespace) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n namespace) try(stdin string, args ...string) (harness.Output, error) {
	return harness.Run(stdin, "kubectl", append([]string{"--namespace", n.name}, args...)...)
}

func (n namespace) kubectl(args ...string) string {
	n.t.Helper()
	output, err := n.try("", args...)
	n.must(err)
	return output.Stdout
}

func (n namespace) apply(manifest string, flags ...string) {
	n.t.Helper()
	_, err := n.try(manifest, append([]string{"apply", "-f", "-"}, flags...)...)
	n.must(err)
}

func (n namespace) patch(object, spec string) {
	n.t.Helper()
	n.kubectl("patch", object, "--type=merge", "-p", `{"spec":`+spec+`}`)
}

func (n namespace) get(object, template string) string {
	n.t.Helper()
	return n.kubectl("get", object, "-o", "jsonpath="+template)
}

func (n namespace) await(what, object, template, pattern string) {
	n.t.Helper()
	n.must(harness.Await(what, func(context.Context) error {
		output, err := n.try("", "get", object, "-o", "jsonpath="+template)
		if err == nil && !regexp.MustCompile(pattern).MatchString(output.Stdout) {
			time.Sleep(pollPause)
			return fmt.Errorf("%s has %q, which does not match %q", object, output.Stdout, pattern)
		}
		return err
	}))
}

// awaitCondition matches "STATUS REASON: MESSAGE" of a condition that describes the object's latest generation.
func (n namespace) awaitCondition(object, condition, pattern string) {
	n.t.Helper()
	template := fmt.Sprintf(`{range .status.conditions[?(@.type==%q)]}{.observedGeneration} {.status} {.reason}: {.message}{end}`, condition)
	n.await(condition, object, template, "^"+n.get(object, "{.metadata.generation}")+" "+pattern)
}

// restart deletes a pod and waits until its successor is ready.
func (n namespace) restart(pod string, flags ...string) {
	n.t.Helper()
	old := n.get("pod/"+pod, "{.metadata.uid}")
	n.kubectl(append([]string{"delete", "pod", pod, "--wait=false"}, flags...)...)
	n.must(harness.Await("a new "+pod, func(context.Context) error {
		output, err := n.try("", "get", "pod", pod, "-o", `jsonpath={.metadata.uid} {.status.conditions[?(@.type=="Ready")].status}`)
		if uid, ready, _ := strings.Cut(output.Stdout, " "); err == nil && (uid == old || ready != "True") {
			return fmt.Errorf("it is %s", output)
		}
		return err
	}))
}

func (n namespace) dump() {
	for _, command := range []string{
		"get ottla -o yaml", "get pods,pvc -o wide", "events --types=Warning",
		"logs --selector=ottla.dev/cluster --all-containers --prefix --tail=25",
		"logs --namespace=ottla-system " + operatorPods + " --tail=40",
	} {
		output, _ := n.try("", strings.Fields(command)...)
		n.t.Logf("kubectl %s\n%s", command, output)
	}
}

func (n namespace) file(path string) string {
	n.t.Helper()
	text, err := os.ReadFile(path)
	n.must(err)
	return string(text)
}

// orders is the client of cmd/orders, writing from a pod.
type orders struct {
	n       namespace
	process *exec.Cmd
	stdin   io.Closer
	ended   chan struct{}

	mutex           sync.Mutex
	output          strings.Builder
	records, leader int
}

// startPod runs cmd/orders, idle and with a volume of this source.
func (n namespace) startPod(name, volume string) {
	n.t.Helper()
	n.apply(strings.NewReplacer("NAME", name, "IMAGE", ordersImage, "VOLUME", volume).Replace(n.file("e2e/cmd/orders/pod.yaml")))
	n.kubectl("wait", "--for=condition=Ready", "--timeout=2m", "pod/"+name)
}

func (n namespace) startOrders(secret string) *orders {
	n.t.Helper()
	n.startPod("orders", "secret: {secretName: "+secret+"}")
	process := harness.Command(n.t.Context(), "kubectl", "--namespace", n.name, "exec", "-i", "orders", "--", "/orders", "write")
	stdin, err := process.StdinPipe()
	n.must(err)
	stdout, err := process.StdoutPipe()
	n.must(err)
	process.Stderr = process.Stdout
	n.must(process.Start())

	o := &orders{n: n, process: process, stdin: stdin, ended: make(chan struct{})}
	go func() {
		defer close(o.ended)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			o.mutex.Lock()
			fmt.Fprintln(&o.output, lines.Text())
			_, _ = fmt.Sscanf(lines.Text(), "%d records in each partition; broker %d", &o.records, &o.leader) // Or another line.
			o.mutex.Unlock()
		}
	}()
	o.mustProgress()
	return o
}

// mustProgress waits for further writes to every partition, and returns the leader of partition 0.
func (o *orders) mustProgress() (leader int) {
	o.n.t.Helper()
	o.mutex.Lock()
	before := o.records
	o.mutex.Unlock()
	o.n.must(harness.Await("writes to go on", func(context.Context) error {
		o.mutex.Lock()
		defer o.mutex.Unlock()
		if leader = o.leader; o.records < before+200 || leader < 0 {
			return fmt.Errorf("the client says:\n%s", &o.output)
		}
		return nil
	}))
	return leader
}

// finish has the client check that nothing was lost or doubled, and returns all that it said.
func (o *orders) finish() string {
	o.n.t.Helper()
	o.mustProgress()
	o.n.must(o.stdin.Close())
	<-o.ended
	if err := o.process.Wait(); err != nil {
		o.n.t.Fatalf("the client failed: %v\n%s", err, &o.output)
	}
	return o.output.String()
}
