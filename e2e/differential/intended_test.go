package differential

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var update = flag.Bool("update", false, "rewrite the generated part of docs/compatibility.md")

// A difference is meant. It covers the lines of a comparison that match, and is listed in the docs.
type difference struct {
	what  string
	lines *regexp.Regexp
}

func differs(what string, lines ...string) *difference {
	return &difference{what, regexp.MustCompile(strings.Join(lines, "|"))}
}

var intended = []*difference{
	differs("ApiVersions lists only the APIs and feature levels that Ottla has. `metadata.version` starts at 3.9-IV0.",
		`^ApiVersions .*(ApiKeys|SupportedFeatures)\[[^]]*\]: ours absent`, `^ApiVersions .*metadata.version\].MinVersion`),
	differs("Metadata waits up to a second for a topic that it creates, where Kafka reports it as unknown at first.",
		`^Metadata .*a topic to be created: Reply.Topics`),
	differs("A refused Produce, or Fetch of the metadata log, carries no log start offset.",
		`^(Produce|Fetch v\d+, metadata) .*LogStartOffset: ours -1, Kafka's 0`),
	differs("The reply to a retried batch has an append time only if the topic uses `LogAppendTime`.",
		`^Produce .*its retry: .*LogAppendTime: ours -1`),
	differs("A batch that cannot be decompressed gets INVALID_RECORD, not UNKNOWN_SERVER_ERROR.",
		`^Produce .*not gzip: .*ours INVALID_RECORD`),
	differs("A FetchSnapshot that is refused gets its own error, where Kafka 4.4.0 fails with UNKNOWN_SERVER_ERROR.",
		`^FetchSnapshot v\d, (too late|another log): `),
	differs("ListOffsets refuses a partition that is named twice once for each mention.", `^ListOffsets .*a partition twice: .*': ours present`),
	differs("DescribeConfigs leaves out the settings of what Ottla lacks, and adds its own and the throttles. "+
		"[Some defaults differ](configuration.md#where-defaults-differ-from-kafkas).",
		`^DescribeConfigs .*(a group|every setting of a broker): .*Configs\[[^]]*\]: ours absent`,
		`^DescribeConfigs .*\[(ottla\..*|unstable\..*|.*throttled.rate|replica.alter.log.dirs.io.*)\]`,
		`^DescribeConfigs .*(min.insync.replicas\]''|\[(broker.heartbeat.interval.ms|broker.session.timeout.ms|leader.imbalance.*)\]).Value`,
		`^DescribeConfigs .*\[(group.coordinator.rebalance.protocols|max.connections|queued.max.request.bytes|listener.security.protocol.map|num.network.threads)\].Value`),
	differs("Listeners, connection limits, `num.network.threads`, `num.replica.fetchers` and `group.consumer.assignment.interval.ms` "+
		"are read-only: a change needs a restart.",
		`^DescribeConfigs .*\[(listener.*|max.connection.*|num.network.threads|num.replica.fetchers|group.consumer.assignment.interval.ms)\].ReadOnly`),
	differs("The security settings are read-only: a store is replaced on disk, and not by an admin call. No SASL mechanism is on by default.",
		`^DescribeConfigs .*\[(ssl|sasl|principal)\..*\]\.(ReadOnly|ConfigType)`, `^DescribeConfigs .*\[sasl\..*\].Value: ours null`,
		`^DescribeConfigs .*\[(super.users|allow.everyone.if.no.acl.found)\](:|.ConfigType)`),
	differs("An unknown broker setting is refused, where Kafka stores it. Any broker passes on a change of another's settings, "+
		"so an unknown broker gets BROKER_ID_NOT_REGISTERED.",
		`AlterConfigs .*a broker's unknown setting: .*ours INVALID_REQUEST`, `AlterConfigs .*an unknown broker: .*ours BROKER_ID_NOT_REGISTERED`),
	differs("A member of a consumer group that waits for partitions is given a heartbeat interval of 250 ms. One that has missed a "+
		"reply is sent its assignment again.",
		`^ConsumerGroupHeartbeat .*second member: .*IntervalMillis: ours 250`, `^ConsumerGroupHeartbeat .*after a lost reply: Reply.Assignment`,
		`^ConsumerGroupHeartbeat .*having given up: Reply.Assignment.*\(entitled\)$`),
}

var intendedWithACLs = []*difference{
	differs("A part of a request that is both malformed and unauthorized is refused as unauthorized.",
		`^(Create|Delete|Alter|IncrementalAlter)\w+ .*ErrorCode: ours \w+_AUTHORIZATION_FAILED, Kafka's INVALID_REQUEST`),
	differs("A fetch session belongs to the principal that opened it. Kafka lets anyone who has its id use it.",
		`^Fetch v\d+, (no news in a session|news in a session|a forgotten partition|a wrong session epoch): `),
}

// checkPage holds the tables of the docs to what the two clusters advertise, and to the list above.
func checkPage(t *testing.T, ours, theirs *subject) {
	const path, begin, end = "../../docs/compatibility.md", "<!-- Generated: make test-differential ARGS=-update -->\n", "\n<!-- The rest"
	var tables, lacking strings.Builder
	all := maps.Clone(theirs.controller)
	maps.Copy(all, theirs.broker)
	show := func(apis versions, key kmsg.Key) string {
		switch api, found := apis[key]; {
		case !found:
			return ""
		case api.MinVersion == api.MaxVersion:
			return fmt.Sprint(api.MinVersion)
		default:
			return fmt.Sprintf("%d-%d", api.MinVersion, api.MaxVersion)
		}
	}
	tables.WriteString("\n## APIs\n\n| Key | API | Broker | Controller | Kafka 4.4 |\n|---|---|---|---|---|\n")
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if broker, controller := show(ours.broker, key), show(ours.controller, key); broker+controller != "" {
			fmt.Fprintf(&tables, "| %d | %s | %s | %s | %s |\n", key, key.Name(), broker, controller, show(all, key))
		} else {
			fmt.Fprintf(&lacking, ", %s", key.Name())
		}
	}
	fmt.Fprintf(&tables, "\nNot served, and not advertised: %s.\n\n## Intended differences\n\n", lacking.String()[2:])
	for _, difference := range slices.Concat(intended, intendedWithACLs) {
		fmt.Fprintf(&tables, "- %s\n", difference.what)
	}

	page, err := os.ReadFile(path)
	must(t, err)
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, _ := strings.Cut(rest, end)
	if current := before + begin + tables.String() + end + after; *update {
		must(t, os.WriteFile(path, []byte(current), 0o644))
	} else if current != string(page) {
		t.Errorf("%s is stale: run this test with -update", path)
	}
}
