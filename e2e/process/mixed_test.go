package process

import (
	"fmt"
	"slices"
	"testing"

	. "ottla.dev/e2e/harness"
)

// mixed is a cluster of both engines, formatted at the feature levels that Ottla supports.
func mixed(staticQuorum bool, eligibleLeaders int, nodes ...[]*Node) Spec {
	return Spec{
		Nodes:        slices.Concat(nodes...),
		StaticQuorum: staticQuorum,
		FormatArgs: []string{
			"--release-version", "4.4-IV2",
			"--feature", "share.version=0", "--feature", "streams.version=0",
			"--feature", fmt.Sprint("eligible.leader.replicas.version=", eligibleLeaders),
		},
	}
}

func TestBrokersOfBothEnginesReplicate(t *testing.T) {
	for _, controller := range []Engine{Kafka, Ottla} {
		t.Run(fmt.Sprint("controller is ", controller), func(t *testing.T) {
			r := start(t, mixed(false, 1, Nodes(controller, Controller, 1), Nodes(Kafka, Broker, 11, 12), Nodes(subject, Broker, 13)))
			load := r.startLoad("orders", 6)
			if !slices.ContainsFunc(r.inSync("orders"), func(p Partition) bool { return p.Leader == 13 }) {
				t.Fatal("the Ottla broker leads nothing")
			}
			for _, id := range []int32{13, 11} {
				must(t, r.Node(id).Stop())
				load.mustProgress()
				must(t, r.Start())
				r.inSync("orders")
			}
			load.finish()
			r.mustHaveEqualReplicas("orders")
		})
	}
}

func TestVoterFollowsAndLeadsKafkaVoters(t *testing.T) {
	for name, level := range map[string]int{"static": 0, "dynamic": 1} {
		t.Run(name, func(t *testing.T) {
			r := format(t, mixed(level == 0, level, Nodes(Kafka, Controller, 1, 2), Nodes(subject, Controller, 3), Nodes(subject, Broker, 11)))
			ours := r.Node(3)

			// Started late, it can only follow.
			for _, id := range []int32{1, 2, 11} {
				must(t, r.Node(id).Start())
			}
			leader := r.activeController()
			must(t, r.Start())
			if r.activeController() == ours {
				t.Fatal("the late voter unseated the leader")
			}

			// With the other Kafka voter gone, every commit needs ours, and ours alone has the log to succeed the leader.
			other := r.Node(3 - leader.ID)
			other.Kill()
			r.createTopic("followed", 1, nil)
			leader.Kill()
			must(t, other.Start())
			if elected := r.activeController(); elected != ours {
				t.Fatalf("%s leads with a log that is short", elected)
			}
			r.createTopic("led", 1, nil)
			must(t, r.Start())
			r.activeController()

			// Kafka carries on from what ours wrote.
			ours.Kill()
			r.activeController()
			r.createTopic("after", 1, nil)
			mustMatch(t, r.tool("", "configs", "--alter --topic led --add-config retention.ms=7200000"), "Completed")
			r.write("led", "a")
			r.mustHold("led", "a")
		})
	}
}

func TestEitherEngineLoadsTheOthersDirectory(t *testing.T) {
	r := start(t, mixed(false, 1, Nodes(subject, Combined, 1)))
	r.createTopic("orders", 1, nil)
	var sent []string
	for _, next := range []Engine{Kafka, subject} {
		sent = append(sent, fmt.Sprint("before ", next))
		r.write("orders", sent[len(sent)-1])
		must(t, r.Stop())
		r.Node(1).Engine = next
		must(t, r.Start())
		r.mustHold("orders", sent...)
	}
}
