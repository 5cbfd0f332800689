package faults

import (
	"flag"
	"os"
	"regexp"
	"runtime"
	"testing"
	"time"

	. "ottla.dev/e2e/harness"
	"ottla.dev/e2e/ledger"
)

var (
	saturated = flag.Duration("saturated", 10*time.Second, "how long the cores are kept busy")
	burners   = flag.Int("burners", runtime.NumCPU(), "threads that only burn CPU")
)

func TestBusyCoresCauseNoFailover(t *testing.T) {
	cluster, _ := boot(t, Spec{Nodes: Nodes(Ottla, Combined, 1, 2, 3)}, 2<<30)
	_, err := cluster.CreateTopic("busy", 6, nil)
	must(t, err)
	failovers := func() (count int) {
		for _, node := range cluster.Nodes {
			log, err := os.ReadFile(node.LogFile())
			must(t, err)
			count += len(regexp.MustCompile(` fenced |now the active controller|elected new leaders`).FindAll(log, -1))
		}
		return count
	}
	before := failovers()
	records, err := ledger.Start(cluster.Bootstrap(), "busy", 6)
	must(t, err)
	defer records.Close()
	end := time.Now().Add(*saturated)
	for range *burners {
		go func() {
			for time.Now().Before(end) {
			}
		}()
	}
	time.Sleep(time.Until(end))
	_, err = records.Finish(patient(t))
	must(t, err)
	if after := failovers(); before == 0 || after != before {
		t.Fatalf("the logs had %d elections and fencings at the start, and have %d now", before, after)
	}
}
