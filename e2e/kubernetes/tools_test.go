package kubernetes

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ottla.dev/e2e/harness"
)

// plugin goes through kubectl, which wants a plugin's name before any flag.
func (n namespace) plugin(args ...string) string {
	n.t.Helper()
	output, err := harness.Run("", "kubectl", append([]string{"ottla", "--namespace", n.name}, args...)...)
	n.must(err)
	return output.Stdout
}

func testPlugin(n namespace) {
	n.awaitEven(3)
	n.mustMatch(n.plugin("status"), `(?s)^[^\n]*\nOperator: +Ready.*voters \[0, 1, 2\].*6, of which 0 offline.*demo-brokers-1000 +Serving +- +[abc] +6 +2 .*Serving +leader`)
	n.mustMatch(n.kubectl("exec", "demo-controllers-0", "--", "/ottla", "topic", "list"), "orders")

	uids := func() []string { return strings.Fields(n.get("pods", "{.items[*].metadata.uid}")) }
	before := uids()
	n.plugin("restart", "1001", "--wait")
	for i, uid := range uids() {
		if (uid != before[i]) != (i == 1) {
			n.t.Fatalf("the pods were %v and are %v", before, uids())
		}
	}

	n.awaitEven(3)
	n.patch(cluster, `{"rebalance":{"mode":"Plan"}}`)
	n.awaitHealthy()
	n.kubectl("exec", "orders", "--", "/orders", "skew")
	n.awaitCondition(cluster, "Balanced", "False Uneven")
	n.mustMatch(n.plugin("rebalance", "--plan"), `(?s)partitions would .* orders-\d from 1000, 1001, 1002 to`)
	n.plugin("rebalance", "--wait")
	n.awaitEven(3)

	n.patch(cluster, `{"rebalance":null,"config":{"ssl.key.password":"hunter2"}}`)
	n.awaitCondition(cluster, "Stalled", "True InvalidConfig")
	n.mustMatch(n.plugin("status"), "STALLED, InvalidConfig")
	path := filepath.Join(n.t.TempDir(), "report.tar.gz")
	n.mustEqual(n.plugin("report", "--output", path), "Wrote "+path+"\n")
	n.patch(cluster, `{"config":null}`)
	report, err := harness.Run("", "tar", "-xvzOf", path)
	n.must(err)
	n.mustMatch(report.Stderr, `(?s)kafkaclusters.json.*logs/demo-brokers-1000.ottla.log.*logs/ottla-operator-`)
	for _, secret := range []string{"hunter2", "PRIVATE KEY", string(n.secret("demo-admin")["password"]), n.get("secret/demo-admin", "{.data.password}")} {
		n.mustEqual(fmt.Sprint(strings.Count(report.Stdout, secret)), "0")
	}
	n.awaitHealthy()
}

func testOperatorMetrics(n namespace) {
	pod := n.getOperatorLeader()
	metrics := n.kubectl("get", "--raw", "/api/v1/namespaces/ottla-system/pods/"+pod+":9404/proxy/metrics")
	labels := `\{namespace="` + n.name + `",kafka_cluster="demo",`
	n.mustMatch(metrics, "ottla_cluster_condition"+labels+`condition="Available"\} 1`)
	n.mustMatch(metrics, "ottla_certificate_expiration_timestamp_seconds"+labels+`certificate="node"\} \d{10}`)
	n.mustMatch(metrics, `ottla_operator_actions_total\{action="Restart"\} [1-9]`)
}

// testFirstRecord runs the README's commands, against the cluster of examples/cluster.yaml.
func testFirstRecord(n namespace) {
	commands := regexp.MustCompile("(?s)```sh\n(kubectl apply -f examples/cluster.yaml.*?)```").FindStringSubmatch(n.file("README.md"))[1]
	// The cluster's volumes have grown since, and its images may be elsewhere.
	directory := n.t.TempDir()
	n.must(os.CopyFS(filepath.Join(directory, "examples"), os.DirFS("examples")))
	script := fmt.Sprintf("cd %q; sed -i 's/20Gi/30Gi/; s|image: .*|image: %s|' examples/*.yaml\nkubectl() { command kubectl -n %s \"$@\"; }\n%s",
		directory, os.Getenv("E2E_IMAGE"), n.name, commands)
	output, err := harness.Run("", "bash", "-ec", script)
	n.must(err)
	n.mustMatch(output.Stdout, "\nhello\n$")
	n.kubectl("delete", payments, "pod/client")
}

// TestExamples has the API server check every example. The other tests run all but those for Flux and Argo CD.
func TestExamples(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.installCRDs()
	paths, err := filepath.Glob("examples/*.yaml")
	n.must(err)
	for _, path := range paths {
		if path == "examples/argocd-health.yaml" {
			n.kubectl("create", "configmap", "argocd-cm")
			n.kubectl("patch", "configmap", "argocd-cm", "--patch-file", path)
		} else {
			n.apply(strings.NewReplacer("NODE", "pool-0", "POOL", "pool").Replace(n.file(path)), "--dry-run=server")
		}
	}

	// What Flux and Argo CD would install.
	n.kubectl("apply", "-f", "examples/flux.yaml", "-f", "examples/argocd.yaml")
	releases := n.get("helmreleases", `{range .items[*]}{.spec.chart.spec.chart} {.spec.values}{"\n"}{end}`) +
		n.get("applications", `{range .items[*]}{.spec.source.path} {.spec.source.helm.valuesObject}{"\n"}{end}`)
	n.mustEqual(fmt.Sprint(strings.Count(releases, "\n")), "4")
	for release := range strings.Lines(releases) {
		chart, values, _ := strings.Cut(release, " ")
		manifest, err := harness.Run(values, "helm", "template", "events", chart, "--namespace", n.name, "--kube-version=1.34.0",
			"--values=-", "--set=monitoring.podMonitor.enabled=true")
		n.must(err)
		n.apply(manifest.Stdout, "--dry-run=server")
	}

	n.kubectl("apply", "-k", "examples/kustomize/staging")
	n.awaitCondition("kafkatopic/staging-clicks", "Ready", "True")
}
