package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"
)

// result is one measurement. CPU is in µs a record and latency, from send to receipt, in ms.
type result struct {
	// cpu is the machine's busy time less the client's, which counts the kernel's writeback.
	cpu float64
	// nodesCPU counts the nodes' processes alone. Far below cpu, it betrays a machine that was not quiet.
	nodesCPU, clientCPU float64
	perSecond           float64
	p50, p99            float64
	peakMiB             float64
}

func newResult(before, after usage, done work) result {
	slices.Sort(done.latencies)
	records := float64(done.count)
	each := func(cpu time.Duration) float64 { return cpu.Seconds() * 1e6 / records }
	percentile := func(p int) float64 {
		if len(done.latencies) == 0 {
			return math.NaN()
		}
		return done.latencies[len(done.latencies)*p/100].Seconds() * 1e3
	}
	client := after.client - before.client
	return result{
		cpu:       each(after.machine - before.machine - client),
		nodesCPU:  each(after.nodes - before.nodes),
		clientCPU: each(client),
		perSecond: records / after.at.Sub(before.at).Seconds(),
		p50:       percentile(50),
		p99:       percentile(99),
		peakMiB:   float64(after.peakKiB) / 1024,
	}
}

func (r result) String() string {
	return fmt.Sprintf("%.2f µs a record (nodes %.2f, client %.2f), %.0f/s, p50 %.2f ms, p99 %.2f ms, %.0f MiB",
		r.cpu, r.nodesCPU, r.clientCPU, r.perSecond, r.p50, r.p99, r.peakMiB)
}

// results holds the rounds, by workload and system name.
type results map[[2]string][]result

func (rs results) add(workload workload, system system, r result) {
	key := [2]string{workload.name, system.name}
	rs[key] = append(rs[key], r)
}

func median(rounds []result, figure func(result) float64) float64 {
	var values []float64
	for _, round := range rounds {
		values = append(values, figure(round))
	}
	return middle(values)
}

func middle(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// summary is the median of each figure, but the highest memory.
func (rs results) summary(workload workload, system string) (result, bool) {
	rounds := rs[[2]string{workload.name, system}]
	if len(rounds) == 0 {
		return result{}, false
	}
	median := func(figure func(result) float64) float64 { return median(rounds, figure) }
	return result{
		cpu:       median(func(r result) float64 { return r.cpu }),
		nodesCPU:  median(func(r result) float64 { return r.nodesCPU }),
		perSecond: median(func(r result) float64 { return r.perSecond }),
		p50:       median(func(r result) float64 { return r.p50 }),
		p99:       median(func(r result) float64 { return r.p99 }),
		peakMiB:   slices.MaxFunc(rounds, func(a, b result) int { return cmp.Compare(a.peakMiB, b.peakMiB) }).peakMiB,
	}, true
}

// comparisons are like for like in both modes, and then each engine's default.
var comparisons = [][2]string{{"ottla-replicated", "kafka"}, {"ottla-fsync", "kafka-synced"}, {"ottla-fsync", "kafka"}}

// print writes Markdown tables.
func (rs results) print(out io.Writer) {
	var figures, ratios string
	for _, workload := range workloads {
		for _, system := range systems {
			if r, found := rs.summary(workload, system.name); found {
				figures += fmt.Sprintf("| %-10s | %-16s | %15.2f | %11.2f | %9.0f | %7.2f | %7.2f | %12.0f |\n",
					workload, system, r.cpu, r.nodesCPU, r.perSecond, r.p50, r.p99, r.peakMiB)
			}
		}
		for _, pair := range comparisons {
			ours, haveOurs := rs.summary(workload, pair[0])
			theirs, haveTheirs := rs.summary(workload, pair[1])
			if haveOurs && haveTheirs {
				ratios += fmt.Sprintf("| %-10s | %-26s | %4.2f | %9.2f | %4.2f | %6.2f |\n", workload, pair[0]+" / "+pair[1],
					ours.cpu/theirs.cpu, ours.perSecond/theirs.perSecond, ours.p99/theirs.p99, ours.peakMiB/theirs.peakMiB)
			}
		}
	}
	// Some workloads have no latency, and some no CPU.
	figures, ratios = strings.ReplaceAll(figures, "NaN", "   "), strings.ReplaceAll(ratios, "NaN", "   ")
	if figures != "" {
		fmt.Fprint(out, "\n| Workload   | System           | CPU µs a record | Nodes alone | Records/s |  p50 ms |  p99 ms | Peak RSS MiB |\n",
			"|------------|------------------|----------------:|------------:|----------:|--------:|--------:|-------------:|\n", figures)
	}
	if ratios != "" {
		fmt.Fprint(out, "\n| Workload   | Ratio                      |  CPU | Records/s |  p99 | Memory |\n",
			"|------------|----------------------------|-----:|----------:|-----:|-------:|\n", ratios)
	}
}
