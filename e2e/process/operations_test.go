package process

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

// controllerTool runs one of Kafka's tools against the controllers, and returns all that it says.
func (r rig) controllerTool(name, args string) string {
	r.t.Helper()
	output, err := Run("", Kafka.Program(),
		append([]string{name, "--bootstrap-controller", r.activeController().ControllerAddr}, strings.Fields(args)...)...)
	must(r.t, err)
	return output.String()
}

func (r rig) mustBeOn(topic string, leader int32, replicas ...int32) {
	r.t.Helper()
	_, err := r.AwaitPartitions(topic, fmt.Sprint("leader ", leader, " of ", replicas), func(p Partition) bool {
		return p.Leader == leader && slices.Equal(p.Replicas, replicas)
	})
	must(r.t, err)
}

// replaceDisk gives a stopped controller a blank directory.
func (r rig) replaceDisk(node *Node) {
	r.t.Helper()
	must(r.t, os.RemoveAll(node.DataDir()))
	_, err := Run("", node.Engine.Program(), "format", "-t", r.ID, "-c", node.ConfigFile(), "--no-initial-controllers")
	must(r.t, err)
}

func directoryID(t *testing.T, node *Node) string {
	properties, err := os.ReadFile(filepath.Join(node.DataDir(), "meta.properties"))
	must(t, err)
	return string(regexp.MustCompile(`directory.id=(\S+)`).FindSubmatch(properties)[1])
}

func TestFeaturesSettingsAndVotersChangeWhileServing(t *testing.T) {
	r := start(t, Spec{
		Nodes:        slices.Concat(Nodes(subject, Controller, 1, 2, 3), Nodes(subject, Broker, 11)),
		StaticQuorum: true,
		FormatArgs:   []string{"--release-version", "3.9-IV0"},
	})
	load := r.startLoad("orders", 1)

	r.activeController()
	r.controllerTool("features", "upgrade --feature metadata.version=33 --feature eligible.leader.replicas.version=1")
	r.tool("", "features", "upgrade --feature kraft.version=1")
	mustMatch(t, r.tool("", "features", "describe"), `metadata.version\s.*FinalizedVersionLevel: 4.4-IV2`,
		`kraft.version\s.*FinalizedVersionLevel: 1`, `eligible.leader.replicas.version\s.*FinalizedVersionLevel: 1`)

	r.createTopic("large", 1, nil)
	large := batch(strings.Repeat("x", 200_000), nil)
	must(t, r.produceOnce(r.Node(11), "large", kgo.AllISRAcks(), large))
	r.controllerTool("configs", "--alter --broker-defaults --add-config message.max.bytes=100000")
	mustMatch(t, r.tool("", "configs", "--describe --topic large --all"), "DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes=100000")
	mustBe(t, r.produceOnce(r.Node(11), "large", kgo.AllISRAcks(), large), kerr.MessageTooLarge)
	r.tool("", "configs", "--alter --broker 11 --add-config message.max.bytes=300000")
	must(t, r.produceOnce(r.Node(11), "large", kgo.AllISRAcks(), large))

	// The leader goes, and comes back on a new disk.
	leader := r.activeController()
	r.tool("", "metadata-quorum", fmt.Sprint("remove-controller -i ", leader.ID, " -d ", directoryID(t, leader)))
	must(t, leader.Stop())
	output, err := Run("", Kafka.Program(), "cluster", "unregister-controller", "--bootstrap-server", r.Node(11).BrokerAddr, "--id", fmt.Sprint(leader.ID))
	must(t, err)
	mustMatch(t, output.Stdout, "no longer registered")
	r.replaceDisk(leader)
	must(t, leader.Start())
	r.controllerTool("metadata-quorum", "--command-config "+leader.ConfigFile()+" add-controller")
	mustMatch(t, r.controllerTool("metadata-quorum", "describe --status"), `CurrentVoters:.*`+directoryID(t, leader))

	// Now no commit is possible without it.
	r.Node(leader.ID%3 + 1).Kill()
	r.activeController()
	r.createTopic("after", 1, nil)
	load.finish()
}

func TestClusterOutlivesAllItsControllers(t *testing.T) {
	if subject != Ottla {
		t.Skip("Apache Kafka has no such command")
	}
	r := start(t, separate(nil))
	load := r.startLoad("orders", 3)
	for _, node := range r.Controllers() {
		node.Kill()
	}
	for _, node := range r.Controllers() {
		r.replaceDisk(node)
	}
	load.mustProgress()

	var donor *Node
	var longest [2]int
	for _, node := range r.Brokers() {
		output, err := Run("", Ottla.Program(), "quorum", "log-end", node.ConfigFile())
		must(t, err)
		var end [2]int
		_, err = fmt.Sscanf(output.Stdout, "%d:%d", &end[0], &end[1])
		must(t, err)
		if slices.Compare(end[:], longest[:]) > 0 {
			donor, longest = node, end
		}
	}
	const log = "__cluster_metadata-0"
	heir := r.Node(1)
	must(t, os.CopyFS(filepath.Join(heir.DataDir(), log), os.DirFS(filepath.Join(donor.DataDir(), log))))
	_, err := Run("", Ottla.Program(), "quorum", "recover", heir.ConfigFile(), "--log-end", fmt.Sprintf("%d:%d", longest[0], longest[1]))
	must(t, err)

	must(t, r.Start())
	for _, node := range r.Controllers()[1:] {
		r.tool("", "metadata-quorum", "--command-config "+node.ConfigFile()+" add-controller")
	}
	heir.Kill()
	r.activeController()
	r.Node(11).Kill()
	r.inSync("orders")
	load.finish()
}
