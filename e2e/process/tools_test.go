package process

import (
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	. "ottla.dev/e2e/harness"
)

// tool runs one of Kafka's command-line tools against the cluster, and returns its standard output.
func (r rig) tool(stdin, name, args string) string {
	r.t.Helper()
	var running []string
	for _, node := range r.Brokers() {
		if node.Running() {
			running = append(running, node.BrokerAddr)
		}
	}
	if r.Security != "" {
		file, err := r.AdminFile()
		must(r.t, err)
		args = "--command-config " + file + " " + args
	}
	output, err := Run(stdin, Kafka.Program(),
		append([]string{name, "--bootstrap-server", strings.Join(running, ",")}, strings.Fields(args)...)...)
	must(r.t, err)
	return output.Stdout
}

func lines(values []string) string { return strings.Join(values, "\n") + "\n" }

func TestKafkaTools(t *testing.T) {
	cluster := start(t, separate(nil)).Cluster
	step := func(name string, test func(*testing.T, rig)) {
		t.Run(name, func(t *testing.T) { test(t, rig{cluster, t}) })
	}

	step("topics", func(t *testing.T, r rig) {
		created := r.tool("", "topics", "--create --topic orders --partitions 6 --replication-factor 3 --config retention.ms=7200000")
		mustMatch(t, created, "Created topic orders")
		r.inSync("orders")
		mustMatch(t, r.tool("", "topics", "--describe --topic orders"), `PartitionCount: 6\s+ReplicationFactor: 3`,
			"retention.ms=7200000", `Partition: 5\s+Leader: 1\d\s+Replicas: 1\d,1\d,1\d\s+Isr: 1\d,1\d,1\d`)
		r.createTopic("scrap", 1, nil)
		r.tool("", "topics", "--delete --topic scrap")
		mustEqual(t, strings.Fields(r.tool("", "topics", "--list")), []string{"orders"})
	})

	step("configs", func(t *testing.T, r rig) {
		r.tool("", "configs", "--alter --topic orders --add-config max.message.bytes=500000 --delete-config retention.ms")
		mustMatch(t, r.tool("", "configs", "--describe --topic orders --all"), "max.message.bytes=500000 ", " retention.ms=604800000 ")
		mustMatch(t, r.tool("", "configs", "--describe --broker 11 --all"), "node.id=11 ", "min.insync.replicas=2 ")
	})

	step("metadata-quorum", func(t *testing.T, r rig) {
		mustMatch(t, r.tool("", "metadata-quorum", "describe --status"), `ClusterId:\s+`+r.ID, `LeaderId:\s+[123]\n`,
			`CurrentVoters:.*"id": 3\b`, `CurrentObservers:.*"id": 13\b`)
	})

	step("console", func(t *testing.T, r rig) {
		r.createTopic("console", 1, nil)
		sent := numbered("line", 20)
		r.tool(lines(sent), "console-producer", "--topic console")
		// The second consumer starts from the offset that the first committed.
		for _, want := range [][]string{sent[:12], sent[12:]} {
			count := strconv.Itoa(len(want))
			got := r.tool("", "console-consumer", "--topic console --group g --from-beginning --max-messages "+count)
			mustEqual(t, regexp.MustCompile(`line\d+`).FindAllString(got, -1), want)
		}
		mustMatch(t, r.tool("", "consumer-groups", "--describe --group g"), `g\s+console\s+0\s+20\s+20\s+0\s`)
	})

	step("perf-test", func(t *testing.T, r rig) {
		mustMatch(t, r.tool("", "producer-perf-test", "--topic orders --num-records 20000 --record-size 200 --throughput -1"),
			"20000 records sent")
		mustMatch(t, r.tool("", "consumer-perf-test", "--topic orders --num-records 20000 --timeout 120000"), ", 20000, ")
	})

	step("unhealthy partitions", func(t *testing.T, r rig) {
		check := func(flag string, want int) {
			t.Helper()
			if got := r.tool("", "topics", "--describe --topic orders "+flag); strings.Count(got, "Partition:") != want {
				t.Fatalf("%s should list %d partitions:\n%s", flag, want, got)
			}
		}
		check("--under-replicated-partitions", 0)
		r.Node(13).Kill()
		r.inSync("orders")
		check("--under-replicated-partitions", 6)
		check("--under-min-isr-partitions", 0)
		r.Node(12).Kill()
		r.inSync("orders")
		check("--under-min-isr-partitions", 6)
	})
}

func TestKafkaDumpLogReadsOurFiles(t *testing.T) {
	r := start(t, combined(1))
	r.createTopic("orders", 1, Settings{"segment.bytes": "1048576"})
	r.write("orders", numbered(strings.Repeat("x", 8000), 300)...)
	must(t, r.Stop())

	dump := func(partition, pattern string, flags ...string) string {
		t.Helper()
		paths := files(t, r.Node(1), partition, pattern)
		if len(paths) == 0 {
			t.Fatalf("there is no %s", filepath.Join(partition, pattern))
		}
		return dumpLog(t, paths, flags...)
	}
	mustMatch(t, dump("orders-0", "*.log", "--deep-iteration"), `Log starting offset: [1-9]`, `\| offset: 299 `)
	mustMatch(t, dump("orders-0", "*index"), `offset: [1-9]\d* position: [1-9]`, `timestamp: \d{13} offset: [1-9]`)
	mustMatch(t, dump("orders-0", "*.snapshot"), `producerId: \d+ .*lastSequence: 299 `)
	mustMatch(t, dump("__cluster_metadata-0", "*.log", "--cluster-metadata-decoder"),
		"LeaderChange", "REGISTER_BROKER_RECORD", `"TOPIC_RECORD".*"name":"orders"`, "PARTITION_RECORD", "CONFIG_RECORD")
	mustMatch(t, dump("__cluster_metadata-0", "*.checkpoint", "--cluster-metadata-decoder"), "SnapshotHeader", "KRaftVoters")
}

// The tool says "-1 is followed by" of any segment but the first, Kafka's own too, so that is no complaint.
var complaint = regexp.MustCompile(`(?i)isvalid: false|mismatch|exception|error|invalid|  \d+ is followed by|out of order|not indexed|corrupt`)

// Nor is a gap in a compacted topic.
var compactedGaps = regexp.MustCompile(`Non-consecutive offsets in .*/(__consumer_offsets|__transaction_state)-.*\n(  .* is followed by .*\n)+`)

// dumpLog returns what kafka-dump-log makes of some files, unless it finds fault with them.
func dumpLog(t *testing.T, paths []string, flags ...string) string {
	t.Helper()
	output, err := Run("", Kafka.Program(), append([]string{"dump-log", "--files", strings.Join(paths, ",")}, flags...)...)
	must(t, err)
	said := compactedGaps.ReplaceAllString(output.String(), "")
	for _, at := range complaint.FindAllStringIndex(said, 5) {
		t.Errorf("kafka-dump-log says:\n%.700s", said[max(at[0]-300, 0):])
	}
	return output.Stdout
}
