package process

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

type obstacle struct{ Obstacle, Remedy string }

// obstacles runs ottla migrate check, on a path or else on the running cluster.
func (r rig) obstacles(path ...string) []obstacle {
	r.t.Helper()
	access, err := r.AdminFile()
	must(r.t, err)
	args := append([]string{"migrate", "check", "-o", "json", "-b", r.Bootstrap()[0], "-c", access}, path...)
	output, err := Run("", Ottla.Program(), args...)
	var report struct{ Obstacles []obstacle }
	if json.Unmarshal([]byte(output.Stdout), &report) != nil {
		r.t.Fatal(err, output)
	}
	if exit, failed := errors.AsType[*exec.ExitError](err); failed != (len(report.Obstacles) > 0) || failed && exit.ExitCode() != 4 {
		r.t.Fatalf("it found %v, and ended with %v", report.Obstacles, err)
	}
	return report.Obstacles
}

// clearObstacles runs the commands that the check gives.
func (r rig) clearObstacles() {
	r.t.Helper()
	for _, found := range r.obstacles() {
		tool, args, isCommand := strings.Cut(strings.TrimPrefix(found.Remedy, "kafka-"), ".sh --bootstrap-server $BOOTSTRAP ")
		if !isCommand {
			r.t.Fatalf("no command clears %v", found)
		}
		r.t.Log(found.Obstacle, ": ", r.tool("", tool, args))
	}
	must(r.t, r.Await("a clear way", func(context.Context) error {
		if left := r.obstacles(); len(left) > 0 {
			return fmt.Errorf("%v", left)
		}
		return nil
	}))
}

// fingerprint tells whether anything below a directory has been written to.
func fingerprint(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // A directory has none.
		info, _ := entry.Info()
		all[path] = fmt.Sprint(info.ModTime(), sha256.Sum256(content))
		return err
	}))
	return all
}

// asStrimzi rewrites a node's settings in the manner of Strimzi's, whose secrets come through config providers.
func (r rig) asStrimzi(node *Node) {
	authority, secrets := NewAuthority(), r.t.TempDir()
	identity := authority.Issue("node")
	for name, content := range map[string]string{
		"node.crt": identity.CertPEM, "node.key": identity.KeyPEM, "ca.crt": authority.CertPEM, "rack.id": "zone-a",
		"custom.properties": "hours=100\n",
	} {
		must(r.t, os.WriteFile(filepath.Join(secrets, name), []byte(content), 0o600))
	}
	r.t.Setenv("STRIMZI_NODEPORT_DEFAULT_ADDRESS", "127.0.0.1")
	template, err := os.ReadFile("testdata/strimzi.properties")
	must(r.t, err)
	_, plainPort, _ := strings.Cut(node.BrokerAddr, ":")
	filled := strings.NewReplacer("/opt/kafka", secrets, "CONTROLPLANE_ADDRESS", node.ControllerAddr,
		"REPLICATION_ADDRESS", fmt.Sprint("127.0.0.1:", FreePorts(1)), "PLAIN_PORT", plainPort).Replace(string(template))
	own, err := os.ReadFile(node.ConfigFile())
	must(r.t, err)
	must(r.t, os.WriteFile(node.ConfigFile(), append(own, filled...), 0o644))
}

func TestWhatBlocksAMoveIsListedRefusedAndCleared(t *testing.T) {
	t.Setenv("KAFKA_OPTS", "-XX:TieredStopAtLevel=1")
	r := format(t, Spec{Nodes: Nodes(Kafka, Combined, 1), StaticQuorum: true, Settings: fewCoordinators(Settings{
		"share.coordinator.state.topic.replication.factor": "1", "share.coordinator.state.topic.min.isr": "1",
		"share.coordinator.state.topic.num.partitions": "1", "metadata.log.max.record.bytes.between.snapshots": "25000",
		"ottla.durability": "fsync", // Kafka hides the value of a setting that it does not know.
	})})
	node := r.Node(1)
	r.asStrimzi(node)
	must(t, r.Start())
	// A setting so long that Kafka takes a snapshot, with the features that are about to go in it.
	r.createTopic("orders", 1, Settings{"leader.replication.throttled.replicas": strings.Join(numbered("9:1", 3500), ",")})
	r.write("orders", "a")
	_, err := r.admin().AlterBrokerConfigs(patient(t), []kadm.AlterConfig{{Name: "num.replica.fetchers", Value: kadm.StringPtr("2")}})
	must(t, err)
	member := r.client(kgo.ShareGroup("queue"), kgo.ConsumeTopics("orders"))
	var live []obstacle
	must(t, r.Await("the share group", func(context.Context) error {
		if live = r.obstacles(); len(live) < 4 {
			return fmt.Errorf("%v", live)
		}
		return nil
	}))
	member.Close()
	mustMatch(t, fmt.Sprint(live), `"queue" is a share group`, "share.version 2", "streams.version 1", "all brokers: num.replica.fetchers")

	must(t, r.Stop())
	before := fingerprint(t, node.DataDir())
	for _, path := range []string{node.ConfigFile(), node.DataDir()} {
		if found := r.obstacles(path); !slices.Equal(found, live) {
			t.Fatalf("%s has %v, where the cluster had %v", path, found, live)
		}
	}
	output, err := Run("", Ottla.Program(), "serve", node.ConfigFile())
	for _, found := range live {
		if err == nil || !strings.Contains(output.Stderr, found.Remedy) {
			t.Fatalf("serve does not refuse %v:\n%s", found, output)
		}
	}
	if !maps.Equal(before, fingerprint(t, node.DataDir())) {
		t.Fatal("the directory has changed")
	}

	must(t, r.Start())
	r.clearObstacles()
	must(t, r.Stop())
	node.Engine = Ottla
	must(t, r.Start())
	r.mustHold("orders", "a")
	r.mustHaveSetting("orders", "retention.ms", "360000000")
	brokers, err := r.admin().ListBrokers(patient(t))
	must(t, err)
	mustMatch(t, *brokers[0].Rack, "^zone-a$")
}
