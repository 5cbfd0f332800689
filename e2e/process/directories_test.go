package process

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	. "ottla.dev/e2e/harness"
)

// withDirs gives each node of a list further data directories.
func withDirs(more int, nodes []*Node) []*Node {
	for _, node := range nodes {
		node.MoreDirs = more
	}
	return nodes
}

// layout is a broker's replicas of a topic by directory, as in "0,2 1,2-future offline".
func (r rig) layout(ctx context.Context, node *Node, topic string) (layout string, err error) {
	err = r.Admin(func(_ context.Context, admin *kadm.Client) error {
		described, err := admin.DescribeBrokerLogDirs(ctx, node.ID, nil)
		var dirs []string
		for _, dir := range described.Sorted() {
			var replicas []string
			for _, index := range slices.Sorted(maps.Keys(dir.Topics[topic])) {
				replicas = append(replicas, fmt.Sprint(index, map[bool]string{true: "-future"}[dir.Topics[topic][index].IsFuture]))
			}
			if dir.Err != nil {
				replicas = []string{"offline"}
			}
			dirs = append(dirs, "["+strings.Join(replicas, ",")+"]")
		}
		layout = strings.Join(dirs, " ")
		return err
	})
	return layout, err
}

func (r rig) mustLayOut(node *Node, topic, want string) {
	r.t.Helper()
	must(r.t, r.Await(fmt.Sprint(node, " to have ", want), func(ctx context.Context) error {
		got, err := r.layout(ctx, node, topic)
		if err == nil && got != want {
			return fmt.Errorf("it has %s", got)
		}
		return err
	}))
}

func (r rig) moveTo(node *Node, dir int, topic string, partitions ...int32) {
	r.t.Helper()
	var set kadm.TopicsSet
	set.Add(topic, partitions...)
	answers, err := r.admin().AlterBrokerReplicaLogDirs(patient(r.t), node.ID, kadm.AlterReplicaLogDirsReq{node.DataDirs()[dir]: set})
	must(r.t, err)
	answers.Each(func(answer kadm.AlterReplicaLogDirsResponse) { must(r.t, answer.Err) })
}

func TestReplicasMoveBetweenDirectoriesAndOneFails(t *testing.T) {
	for _, controller := range []Engine{subject, Kafka} {
		t.Run(fmt.Sprint("controller is ", controller), func(t *testing.T) {
			if controller != subject {
				needsEveryMigration(t)
			}
			r := start(t, mixed(false, 1, Nodes(controller, Controller, 1), withDirs(2, Nodes(subject, Broker, 11, 12, 13))))
			load, broker := r.startLoad("orders", 6), r.Node(11)
			layout, err := r.layout(patient(t), broker, "orders")
			must(t, err)
			mustMatch(t, layout, `^(\[\d,\d\] ?){3}$`)

			// Leaders and followers alike, and now and then with a kill in the midst of it.
			layouts := []string{"[0,1,2,3,4,5] [] []", "[] [0,1,2,3,4,5] []", "[] [] [0,1,2,3,4,5]"}
			for round := range 12 {
				for _, node := range r.Brokers() {
					r.moveTo(node, round%3, "orders", 0, 1, 2, 3, 4, 5)
				}
				if round%4 == 3 {
					r.Node(13).Kill()
					must(t, r.Start())
					r.inSync("orders")
				}
				for _, node := range r.Brokers() {
					r.mustLayOut(node, "orders", layouts[round%3])
				}
			}
			r.moveTo(broker, 0, "orders", 0, 1)
			r.moveTo(broker, 1, "orders", 2, 3, 4)
			r.moveTo(broker, 2, "orders", 5)
			r.mustLayOut(broker, "orders", "[0,1] [2,3,4] [5]")
			load.mustProgress()

			// Nothing can be made below a file, not even by root.
			failing := broker.DataDirs()[1]
			must(t, os.Rename(failing, failing+".away"))
			must(t, os.WriteFile(failing, nil, 0o644))
			isOutOfFailed := func(p Partition) bool {
				isLost := 2 <= p.Partition && p.Partition <= 4
				return p.Leader >= 0 && slices.Contains(p.ISR, broker.ID) != isLost && slices.Contains(p.OfflineReplicas, broker.ID) == isLost
			}
			for range 2 {
				r.mustLayOut(broker, "orders", "[0,1] [offline] [5]")
				_, err = r.AwaitPartitions("orders", "only the failed replicas out of sync", isOutOfFailed)
				must(t, err)
				load.mustProgress()
				must(t, broker.Stop())
				must(t, r.Start())
			}

			// A new disk in its place is filled from the other brokers.
			must(t, broker.Stop())
			must(t, os.Remove(failing))
			must(t, os.RemoveAll(failing+".away"))
			_, err = Run("", subject.Program(), "format", "-t", r.ID, "-c", broker.ConfigFile(), "--ignore-formatted", "--no-initial-controllers")
			must(t, err)
			must(t, r.Start())
			r.inSync("orders")
			load.finish()
			r.mustHaveEqualReplicas("orders")
		})
	}
}

func TestEitherEngineFinishesTheOthersMove(t *testing.T) {
	needsEveryMigration(t)
	r := start(t, mixed(false, 1, withDirs(1, Nodes(subject, Combined, 1))))
	node, sent := r.Node(1), numbered(strings.Repeat("x", 100_000), 300)
	r.createTopic("orders", 1, Settings{"segment.bytes": "4000000"})
	r.write("orders", sent...)
	r.moveTo(node, 0, "orders", 0)
	r.mustLayOut(node, "orders", "[0] []")
	for _, step := range []struct {
		finisher       Engine
		dir            int
		during, finish string
	}{{Kafka, 1, "[0] [0-future]", "[] [0]"}, {subject, 0, "[0-future] [0]", "[0] []"}} {
		plan := filepath.Join(t.TempDir(), "plan.json")
		text := `{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[1],"log_dirs":[%q]}]}`
		must(t, os.WriteFile(plan, fmt.Appendf(nil, text, node.DataDirs()[step.dir]), 0o644))
		r.tool("", "reassign-partitions", "--execute --replica-alter-log-dirs-throttle 100000 --reassignment-json-file "+plan)
		r.mustLayOut(node, "orders", step.during)
		must(t, r.Stop())
		node.Engine = step.finisher
		must(t, r.Start())
		r.tool("", "configs", "--alter --broker 1 --add-config replica.alter.log.dirs.io.max.bytes.per.second=1000000000")
		r.mustLayOut(node, "orders", step.finish)
		mustMatch(t, r.tool("", "reassign-partitions", "--verify --reassignment-json-file "+plan), "orders-0-1 completed successfully")
		r.mustHold("orders", sent...)
	}
}
