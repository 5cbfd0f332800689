package process

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	. "ottla.dev/e2e/harness"
)

// plan writes the file that moves partition 0 of a topic, and returns the flag that names it.
func (r rig) plan(topic, replicas string) string {
	path := filepath.Join(r.t.TempDir(), "plan.json")
	must(r.t, os.WriteFile(path, fmt.Appendf(nil, `{"version":1,"partitions":[{"topic":%q,"partition":0,"replicas":[%s]}]}`, topic, replicas), 0o644))
	return "--reassignment-json-file " + path
}

func TestReplicasAndLeadersMoveUnderLoad(t *testing.T) {
	r := start(t, Spec{
		Nodes:    slices.Concat(Nodes(subject, Controller, 1), Nodes(subject, Broker, 11, 12, 13, 14)),
		Settings: Settings{"auto.leader.rebalance.enable": "false"},
	})
	load := r.startLoad("orders", 1)

	move := r.plan("orders", "11,12")
	r.tool("", "reassign-partitions", "--execute --throttle 100000000 "+move)
	r.mustBeOn("orders", r.awaitMoved("orders"), 11, 12)
	mustMatch(t, r.tool("", "reassign-partitions", "--verify "+move), "is completed", "Clearing topic-level throttles")

	// A move to a broker that is down stays open.
	must(t, r.Node(14).Stop())
	move = r.plan("orders", "14,13")
	_, err := r.admin().AlterPartitionAssignments(patient(t), kadm.AlterPartitionAssignmentsReq{"orders": {0: {14, 13}}})
	must(t, err)
	mustMatch(t, r.controllerTool("reassign-partitions", "--list"), `orders-0: replicas: 14,13,11,12\. adding: 13,14\. removing: 11,12`)
	load.mustProgress()
	mustMatch(t, r.tool("", "reassign-partitions", "--cancel --preserve-throttles "+move), "Successfully cancelled")
	r.mustBeOn("orders", r.awaitMoved("orders"), 11, 12)

	must(t, r.Start())
	r.tool("", "reassign-partitions", "--execute "+move)
	r.mustBeOn("orders", 14, 14, 13)
	must(t, r.Await("the old replicas to be deleted", func(context.Context) error {
		if left := slices.Concat(files(t, r.Node(11), "orders-0", "*"), files(t, r.Node(12), "orders-0", "*")); len(left) > 0 {
			return fmt.Errorf("%v are left", left)
		}
		return nil
	}))
	must(t, r.Node(14).Stop())
	must(t, r.Start())
	r.inSync("orders")
	r.mustBeOn("orders", 13, 14, 13)
	r.tool("", "leader-election", "--election-type preferred --all-topic-partitions")
	r.mustBeOn("orders", 14, 14, 13)
	load.finish()
	r.mustHaveEqualReplicas("orders")

	r.tool("", "configs", "--alter --broker 11 --add-config cordoned.log.dirs=*")
	must(t, r.Await("the broker to be cordoned", func(ctx context.Context) error {
		if created, err := r.admin().ValidateCreateTopics(ctx, 1, 4, nil, "wide"); created["wide"].Err != kerr.InvalidReplicationFactor {
			return fmt.Errorf("four replicas are still possible: %v", err)
		}
		return nil
	}))
	must(t, r.Node(11).Stop())
	output, err := Run("", Kafka.Program(), "cluster", "unregister", "--bootstrap-server", r.Node(12).BrokerAddr, "--id", "11")
	must(t, err)
	mustMatch(t, output.Stdout, "no longer registered")
}

// awaitMoved waits until partition 0 is not being reassigned, and returns its leader.
func (r rig) awaitMoved(topic string) int32 {
	r.t.Helper()
	admin := r.admin()
	must(r.t, r.Await("the move to end", func(ctx context.Context) error {
		moving, err := admin.ListPartitionReassignments(ctx, kadm.TopicsSet{topic: {0: {}}})
		if len(moving[topic]) > 0 {
			return fmt.Errorf("%v", moving)
		}
		return err
	}))
	return r.inSync(topic)[0].Leader
}
