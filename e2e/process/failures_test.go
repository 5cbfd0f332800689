package process

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

func inBothModes(t *testing.T, story func(*testing.T, rig)) {
	for _, mode := range []string{"fsync", "replicated"} {
		t.Run(mode, func(t *testing.T) { story(t, start(t, separate(Settings{"ottla.durability": mode}))) })
	}
}

func TestOneBrokerKilledLosesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, r rig) {
		load := r.startLoad("orders", 6)
		for _, victim := range r.Brokers() {
			victim.Kill()
			r.inSync("orders")
			load.mustProgress()
			r.mustGauge(underReplicated, 6)
			must(t, r.Start())
			r.inSync("orders")
		}
		load.finish()
		r.mustGauge(underReplicated, 0)
		r.mustHaveEqualReplicas("orders")
	})
}

func TestTwoBrokersKilledStopWritesButNotReads(t *testing.T) {
	r := start(t, separate(nil))
	r.createTopic("orders", 1, nil)
	r.write("orders", "with three")
	first, _ := r.replicas("orders")
	first.Kill()
	r.write("orders", "with two")
	leader, followers := r.replicas("orders")
	for _, follower := range followers {
		follower.Kill()
	}
	r.inSync("orders")

	mustBe(t, r.produceOnce(leader, "orders", kgo.AllISRAcks(), batch("with one", nil)), kerr.NotEnoughReplicas)
	r.mustHold("orders", "with three", "with two")
	r.mustGauge(underMinISR, 1)

	must(t, r.Start())
	r.write("orders", "with three again")
	r.mustHold("orders", "with three", "with two", "with three again")
}

func TestStaleReplicaLeadsOnlyByUncleanElection(t *testing.T) {
	t.Run("by a setting", func(t *testing.T) {
		electUncleanly(t, func(r rig) {
			unclean := []kadm.AlterConfig{{Name: "unclean.leader.election.enable", Value: new("true")}}
			altered, err := r.admin().AlterTopicConfigs(patient(t), unclean, "orders")
			must(t, err)
			must(t, altered[0].Err)
		})
	})
	t.Run("by a command", func(t *testing.T) {
		electUncleanly(t, func(r rig) { r.cli().run("reassign elect --unclean orders --yes") })
	})
}

func electUncleanly(t *testing.T, elect func(rig)) {
	settings := Settings{}
	if subject == Kafka {
		settings["unclean.leader.election.interval.ms"] = "1000"
	}
	r := start(t, separate(settings))
	r.createTopic("orders", 1, nil)
	r.write("orders", "on all")
	leader, followers := r.replicas("orders")
	stale := followers[0]
	must(t, stale.Stop())
	r.inSync("orders")
	r.write("orders", "doomed 1", "doomed 2", "doomed 3")
	leader.Kill()
	followers[1].Kill()
	must(t, stale.Start())
	must(t, r.AwaitBrokers())

	isOffline := func(p Partition) bool { return p.Leader == -1 }
	for range 2 {
		_, err := r.AwaitPartitions("orders", "no leader", isOffline)
		must(t, err)
		r.mustGauge(offlinePartitions, 1)
		time.Sleep(2 * time.Second) // Time for a wrong election to happen.
	}

	elect(r)
	r.inSync("orders")
	must(t, r.Await("the stale replica to lead", func(context.Context) error {
		return r.produceOnce(stale, "orders", kgo.LeaderAck(), batch("after the election", nil))
	}))

	must(t, r.Start())
	r.mustHaveEqualReplicas("orders")
	r.mustHold("orders", "on all", "after the election")
}

func TestFollowerCutOffLeavesTheISRAndRejoins(t *testing.T) {
	for name, settings := range map[string]Settings{
		"fenced by the controller": nil,
		"dropped by the leader":    {"broker.session.timeout.ms": "600000", "replica.lag.time.max.ms": "4000"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, separate(settings))
			load := r.startLoad("orders", 1)
			_, followers := r.replicas("orders")
			followers[0].Freeze()
			r.inSync("orders")
			load.mustProgress()
			followers[0].Thaw()
			r.inSync("orders")
			load.finish()
			r.mustHaveEqualReplicas("orders")
		})
	}
}

func TestConsumersStopAtTheHighWatermark(t *testing.T) {
	// The frozen follower stays in the ISR, and so holds the high watermark back.
	r := start(t, separate(Settings{"broker.session.timeout.ms": "600000", "replica.lag.time.max.ms": "600000"}))
	r.createTopic("orders", 1, nil)
	r.write("orders", "committed")
	leader, followers := r.replicas("orders")
	followers[0].Freeze()
	must(t, r.produceOnce(leader, "orders", kgo.LeaderAck(), batch("uncommitted", nil)))
	time.Sleep(time.Second) // Time for the other follower to fetch it.

	if beyond := r.fetchOnce(leader, "orders", 1); beyond.ErrorCode != 0 || beyond.HighWatermark != 1 || len(beyond.RecordBatches) > 0 {
		t.Fatalf("a fetch at the high watermark gave %+v", beyond)
	}
	mustMatch(t, fmt.Sprintf("%q", r.fetchOnce(leader, "orders", 0).RecordBatches), `\\x12committed\\x00"$`)

	followers[0].Thaw()
	r.mustHold("orders", "committed", "uncommitted")
}

func TestActiveControllerKilledIsReplacedByExactlyOne(t *testing.T) {
	r := start(t, separate(nil))
	load := r.startLoad("orders", 3)
	for round := range 3 {
		r.activeController().Kill()
		r.activeController()
		r.mustGauge(activeControllers, 1)
		r.createTopic(fmt.Sprint("after-", round), 1, nil)
		load.mustProgress()
		must(t, r.Start())
	}
	r.activeController()
	r.mustGauge(activeControllers, 1)
	load.finish()
}

func TestAllNodesKilledKeepEverything(t *testing.T) {
	inBothModes(t, func(t *testing.T, r rig) {
		r.createTopic("kept", 1, Settings{"retention.ms": "86400123"})
		r.write("kept", "a", "b")
		var offsets kadm.Offsets
		offsets.AddOffset("kept", 0, 1, -1)
		must(t, r.admin().CommitAllOffsets(patient(t), "readers", offsets))
		load := r.startLoad("orders", 6)

		r.Kill()
		must(t, r.Start())

		load.finish()
		r.mustHaveEqualReplicas("orders")
		r.mustHold("kept", "a", "b")
		admin := r.admin()
		configs, err := admin.DescribeTopicConfigs(patient(t), "kept")
		must(t, err)
		if !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.MaybeValue() == "86400123" }) {
			t.Error("the topic lost its retention.ms")
		}
		must(t, r.Await("the committed offset", func(ctx context.Context) error {
			committed, err := admin.FetchOffsets(ctx, "readers")
			if offset, _ := committed.Lookup("kept", 0); err == nil && offset.At != 1 {
				t.Fatalf("the committed offset is %+v", offset)
			}
			return err
		}))
	})
}

func TestRollingRestartReturnsLeadership(t *testing.T) {
	spec := combined(1, 2, 3)
	if subject == Kafka {
		spec.Settings = Settings{"leader.imbalance.check.interval.seconds": "1"}
	}
	r := start(t, spec)
	load := r.startLoad("orders", 6)
	for _, node := range r.Nodes {
		must(t, node.Stop())
		load.mustProgress()
		must(t, r.Start())
		r.inSync("orders")
	}
	_, err := r.AwaitPartitions("orders", "preferred leaders", func(p Partition) bool { return p.Leader == p.Replicas[0] })
	must(t, err)
	load.finish()
}
