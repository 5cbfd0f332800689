package process

import (
	"os"
	"strings"
	"testing"

	. "ottla.dev/e2e/harness"
)

func TestBlankLastMemberOfTheISRLosesNothingWithoutAnELR(t *testing.T) {
	if subject != Ottla {
		t.Skip("Apache Kafka elects the blank replica")
	}
	t.Parallel()
	spec := separate(nil)
	spec.FormatArgs = []string{"--feature", "eligible.leader.replicas.version=0"}
	r, expected := start(t, spec), numbered("record-", 20)
	r.createTopic("orders", 1, nil)
	r.write("orders", expected[:10]...)
	last, followers := r.replicas("orders")
	must(t, followers[0].Stop())
	r.write("orders", expected[10:]...)
	must(t, followers[1].Stop())
	must(t, last.Stop())

	must(t, os.RemoveAll(last.DataDir()))
	_, err := Run("", Ottla.Program(), "format", "-t", r.ID, "-c", last.ConfigFile(), "--no-initial-controllers")
	must(t, err)
	must(t, r.Start())
	r.inSync("orders")
	r.mustHold("orders", expected...)
	r.mustHaveEqualReplicas("orders")
}

func TestWrongLeaderEpochCheckpointTruncatesNoReplica(t *testing.T) {
	t.Parallel()
	r, expected := start(t, separate(nil)), numbered("record-", 20)
	r.createTopic("orders", 1, nil)
	r.write("orders", expected...)
	leader, _ := r.replicas("orders")
	must(t, leader.Stop())
	path := files(t, leader, "orders-0", "leader-epoch-checkpoint")[0]
	must(t, os.WriteFile(path, []byte(strings.Replace(readFile(t, path), "0 0", "1 0", 1)), 0o644))

	for range 2 {
		must(t, r.Start())
		_, err := r.AwaitPartitions("orders", "the damaged replica to lead", func(p Partition) bool { return p.Leader == leader.ID })
		must(t, err)
		must(t, leader.Stop())
	}
	must(t, r.Start())
	r.inSync("orders")
	r.mustHold("orders", expected...)
}
