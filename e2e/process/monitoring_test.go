package process

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "ottla.dev/e2e/harness"
)

const chartFiles = "../../charts/kafka-cluster/files/"

func readFile(t *testing.T, path string) string {
	t.Helper()
	bytes, err := os.ReadFile(path)
	must(t, err)
	return string(bytes)
}

// promTool finds prometheus or promtool: the machine's, or that which e2e/setup has unpacked.
func promTool(name string) string {
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	return filepath.Join("../../target/tools", name)
}

// background starts a program that is killed when the test ends.
func background(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended.
		_ = cmd.Wait()
	})
}

type prometheus struct {
	rig
	addr string
}

// prometheus scrapes every node with the labels of the chart's PodMonitor. Alerts fire after a second, not minutes.
func (r rig) prometheus() prometheus {
	rules := regexp.MustCompile(`for: \d+m`).ReplaceAllString(readFile(r.t, chartFiles+"alerts.yaml"), "for: 1s")
	config := fmt.Sprintf("global: {scrape_interval: 1s, evaluation_interval: 500ms}\nrule_files: [%q]\n", writeFile(r.t, rules))
	config += "scrape_configs:\n- job_name: ottla\n  static_configs:\n"
	for _, node := range r.Nodes {
		config += fmt.Sprintf("  - {targets: [%q], labels: {namespace: shop, kafka_cluster: main, pod: node-%d}}\n", node.HTTPAddr, node.ID)
	}
	p := prometheus{r, Loopback(FreePorts(1))}
	background(r.t, Command(r.t.Context(), promTool("prometheus"), "--web.listen-address", p.addr,
		"--config.file", writeFile(r.t, config), "--storage.tsdb.path", r.t.TempDir()))
	return p
}

type series struct {
	Metric map[string]string
	Value  [2]any
}

func (p prometheus) await(query string, check func([]series) error) {
	p.t.Helper()
	must(p.t, p.Await(query, func(context.Context) error {
		response, err := http.PostForm("http://"+p.addr+"/api/v1/query", url.Values{"query": {query}})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		var body struct {
			Error string
			Data  struct{ Result []series }
		}
		if err := json.NewDecoder(response.Body).Decode(&body); err != nil || body.Error != "" {
			return fmt.Errorf("%v %s", err, body.Error)
		}
		return check(body.Data.Result)
	}))
}

func (p prometheus) mustBe(query string, want any) {
	p.t.Helper()
	p.await(query, func(result []series) error {
		if len(result) != 1 || result[0].Value[1] != fmt.Sprint(want) {
			return fmt.Errorf("it is %v, not %v", result, want)
		}
		return nil
	})
}

func (p prometheus) mustHaveHealth(underReplicatedCount, underMinISRCount, offline, active int) {
	p.t.Helper()
	for name, want := range map[string]int{underReplicated: underReplicatedCount, underMinISR: underMinISRCount, offlinePartitions: offline, activeControllers: active} {
		p.mustBe("sum("+name+")", want)
	}
}

// mustFire leaves out the alerts on disks, which are those of the machine that runs the test.
func (p prometheus) mustFire(want ...string) {
	p.t.Helper()
	p.await(`count by (alertname) (ALERTS{alertstate="firing", alertname!~"OttlaDiskFilling|OttlaSlowSyncs"})`, func(result []series) error {
		var firing []string
		for _, alert := range result {
			firing = append(firing, strings.TrimPrefix(alert.Metric["alertname"], "Ottla"))
		}
		if slices.Sort(firing); !slices.Equal(firing, want) {
			return fmt.Errorf("%v fire, not %v", firing, want)
		}
		return nil
	})
}

func TestPrometheusSeesWhatIsWrong(t *testing.T) {
	spec := separate(nil)
	spec.Security = MutualTLS
	r := startWith(t, spec, nil)
	c, p := r.cli(), r.prometheus()
	c.run("topic create orders --partitions 6")
	c.run("topic create frail --partitions 3 --replicas 1")
	var keyedLines []string
	for _, key := range numbered("key", 600) {
		keyedLines = append(keyedLines, key+":value")
	}
	c.exits(0, lines(keyedLines), "produce orders -K :")
	c.run("group reset --topic orders --to -10 --yes", hostile)

	p.mustHaveHealth(0, 0, 0, 1)
	p.mustFire("CertificateExpiring") // The harness's last a day.
	p.mustBe(`sum(kafka_server_brokertopicmetrics_messagesin_total{topic="orders"})`, 600)
	p.mustBe(fmt.Sprintf(`sum(kafka_consumergroup_lag{consumergroup=%q})`, hostile), 60)
	c.run("consume orders")
	// Each byte that came in went to one consumer and two followers, and lies on three disks.
	for name, factor := range map[string]int{
		"kafka_server_brokertopicmetrics_bytesout_total": 1, "kafka_server_brokertopicmetrics_replicationbytesout_total": 2, "kafka_log_log_size": 3,
	} {
		p.mustBe(`sum(`+name+`{topic="orders"}) / sum(kafka_server_brokertopicmetrics_bytesin_total{topic="orders"})`, factor)
	}

	c.trickle("orders")
	variables := strings.NewReplacer("$namespace", "shop", "$cluster", "main", "$__rate_interval", "10s")
	type dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	queries := 0
	for _, panel := range decode[dashboard](t, readFile(t, chartFiles+"dashboard.json")).Panels {
		for _, target := range panel.Targets {
			queries++
			p.await(variables.Replace(target.Expr), func(result []series) error {
				if len(result) == 0 || slices.ContainsFunc(result, func(s series) bool { return s.Value[1] == "NaN" }) {
					return fmt.Errorf("it gives %v", result)
				}
				return nil
			})
		}
	}
	if queries < 20 {
		t.Fatalf("the dashboard has only %d queries", queries)
	}

	// Nine partitions have three replicas, with those of the offsets, and each broker has one of frail.
	must(t, r.Node(11).Stop())
	p.mustHaveHealth(9, 0, 1, 1)
	p.mustFire("BrokerFenced", "CertificateExpiring", "NodeDown", "OfflinePartitions", "UnderReplicated")
	r.Node(12).Kill()
	p.mustHaveHealth(9, 9, 2, 1)
	p.mustFire("BrokerFenced", "CertificateExpiring", "NodeDown", "OfflinePartitions", "UnderMinIsr", "UnderReplicated")
	r.Node(1).Kill()
	r.Node(2).Kill()
	p.mustHaveHealth(9, 9, 0, 0)
	p.mustFire("CertificateExpiring", "NoActiveController", "NodeDown", "UnderMinIsr", "UnderReplicated")
	must(t, r.Start())
	p.mustHaveHealth(0, 0, 0, 1)
	p.mustFire("CertificateExpiring")
}

// The alerts that take hours or a failing disk, on made-up series and with their real durations.
func TestAlertRules(t *testing.T) {
	_, err := Run("", promTool("promtool"), "test", "rules", "testdata/alerts_test.yaml")
	must(t, err)
	rules, runbook := readFile(t, chartFiles+"alerts.yaml"), readFile(t, "../../docs/runbook.md")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		mustMatch(t, rules, "docs/runbook.md#"+strings.ToLower(alert[1])+"\n")
		mustMatch(t, runbook, "\n## "+alert[1]+"\n")
	}
}

func TestMetricsAreSoundAndDocumented(t *testing.T) {
	r := startWith(t, Spec{Nodes: Nodes(Ottla, Combined, 1), Security: MutualTLS}, nil)
	c := r.cli()
	c.run("topic create orders")
	c.exits(0, "hello", "produce orders")
	c.run("consume orders --group", strings.Repeat("long", 100))
	metrics, err := r.Node(1).Get(patient(t), "/metrics")
	must(t, err)
	mustMatch(t, metrics, `ottla_metrics_left_out{kind="lag"} 1\n`, `requests_total{listener="BROKER",request="Produce"} 1\n`)
	manual := readFile(t, "../../docs/monitoring.md")
	for _, family := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(metrics, -1) {
		mustMatch(t, manual, "`"+family[1]+"(_total)?`")
	}
	response, err := http.Post("http://"+r.Node(1).HTTPAddr+"/metrics", "", nil)
	must(t, err)
	defer response.Body.Close()
	mustMatch(t, response.Status, "^405")
}

func TestLogIsQuietStructuredAndAdjustable(t *testing.T) {
	t.Setenv("OTTLA_LOG_FORMAT", "json")
	r := startWith(t, Spec{Nodes: Nodes(Ottla, Combined, 1)}, nil)
	c, node := r.cli(), r.Node(1)
	c.run("topic create orders")
	c.run("consume orders -g warm")
	logged := func(commands ...string) string {
		before := len(readFile(t, node.LogFile()))
		for _, command := range commands {
			c.exits(0, "hello", command)
		}
		return readFile(t, node.LogFile())[before:]
	}
	if log := logged("produce orders", "consume orders -g readers", "cluster health", "group list"); log != "" {
		t.Fatalf("with all well, it logged:\n%s", log)
	}
	mustMatch(t, logged("config set logger/1 root=DEBUG", "topic list"), `"by":"User:ANONYMOUS"`, `"api":"Metadata".*"client_id":"ottla-cli".*"level":"DEBUG"`)
	// A controller is reached at its own address.
	c.run("config set logger/1 root=ERROR -b " + node.ControllerAddr)
	if log := logged("topic create more"); log != "" {
		t.Fatalf("at the level ERROR, it logged:\n%s", log)
	}
	for line := range strings.Lines(readFile(t, node.LogFile())) {
		if event := decode[struct{ Time, Level, Message string }](t, line); event.Time == "" || event.Level == "" || event.Message == "" {
			t.Fatalf("an incomplete line: %s", line)
		}
	}
}
