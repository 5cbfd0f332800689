package faults

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "ottla.dev/e2e/harness"
	"ottla.dev/e2e/ledger"
)

var length = flag.Duration("length", 45*time.Second, "how long the faults go on")

func TestAPowerCutDropsWhatWasNotSynced(t *testing.T) {
	m := newMachine(t, t.TempDir(), &Node{}, 1<<30)
	path := filepath.Join(m.data, "unsynced")
	must(t, os.WriteFile(path, []byte("lost"), 0o644))
	cutPower(m)
	if found, _ := os.ReadFile(path); len(found) > 0 {
		t.Fatal("the write survived, so the other tests would prove nothing")
	}
}

func TestFaultsLoseAndDoubleNothing(t *testing.T) {
	const partitions = 4
	cluster, machines := boot(t, Spec{Nodes: Nodes(Ottla, Combined, 1, 2, 3), Settings: Settings{
		"transaction.state.log.num.partitions":   "3",
		"initial.broker.registration.timeout.ms": "600000",
	}}, 2<<30)
	for _, topic := range []string{"idempotent", "transactional"} {
		_, err := cluster.CreateTopic(topic, partitions, Settings{"segment.bytes": "1048576"})
		must(t, err)
	}
	records, err := ledger.Start(cluster.Bootstrap(), "idempotent", partitions)
	must(t, err)
	defer records.Close()
	transactional := &transactions{cluster: cluster, topic: "transactional", partitions: partitions, fates: []fate{aborted}}
	writing, stop := context.WithCancel(t.Context())
	defer stop()
	written := make(chan error, 1)
	go func() { written <- transactional.write(writing) }()

	faults := []struct {
		name   string
		strike func(victim, other *machine)
	}{
		{"a power cut of all", func(_, _ *machine) { cutPower(machines...) }},
		{"a power cut", func(victim, _ *machine) { cutPower(victim) }},
		{"kill -9", func(victim, _ *machine) { victim.Kill() }},
		{"SIGSTOP", func(victim, _ *machine) {
			if victim.Running() {
				victim.Freeze()
			}
		}},
		{"a cut link", func(victim, other *machine) { victim.cutOffFrom(other) }},
		{"isolation", func(victim, _ *machine) {
			for _, other := range machines {
				victim.cutOffFrom(other)
			}
		}},
	}
	struck := map[string]int{}
	// Each kind in turn, sometimes with another on top.
	for round, end := 0, time.Now().Add(*length); time.Now().Before(end); round++ {
		for _, kind := range []int{round % len(faults), rand.IntN(len(faults))}[:1+rand.IntN(2)] {
			order := rand.Perm(len(machines))
			faults[kind].strike(machines[order[0]], machines[order[1]])
			struck[faults[kind].name]++
			time.Sleep(rand.N(5 * time.Second))
		}
		for _, m := range machines {
			m.reconnect()
			if m.Frozen() {
				m.Thaw()
			}
		}
		must(t, cluster.Start())
		before, _ := records.Progress()
		must(t, cluster.Await("writes to go on", func(context.Context) error {
			now, err := records.Progress()
			must(t, err)
			if now < before+20 {
				return fmt.Errorf("a partition is at %d", now)
			}
			return nil
		}))
	}

	stop()
	must(t, <-written)
	count, err := records.Finish(patient(t))
	must(t, err)
	must(t, transactional.verify(patient(t)))
	t.Logf("%d records and %d transactions came through %v", count, len(transactional.fates), struck)
}
