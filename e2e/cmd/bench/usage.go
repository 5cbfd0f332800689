package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"ottla.dev/e2e/harness"
)

// tick is the unit of times in /proc.
const tick = 10 * time.Millisecond

// usage is a reading of CPU time and memory.
type usage struct {
	at                     time.Time
	machine, client, nodes time.Duration
	// peakKiB is the most that any node has had resident since it started, or since forgetPeaks.
	peakKiB int64
}

// readUsage leaves the processes of the resting clusters out of the machine's time.
func readUsage(cluster *harness.Cluster, resting ...*harness.Cluster) (usage, error) {
	// The children that have ended are clients in other languages.
	var self, children syscall.Rusage
	err := errors.Join(syscall.Getrusage(syscall.RUSAGE_SELF, &self), syscall.Getrusage(syscall.RUSAGE_CHILDREN, &children))
	u := usage{at: time.Now(), client: time.Duration(self.Utime.Nano() + self.Stime.Nano() + children.Utime.Nano() + children.Stime.Nano())}

	// The columns of user, nice, system, irq and softirq time.
	busy, statErr := sumFields("/proc/stat", "cpu ", 0, 1, 2, 5, 6)
	u.machine, err = time.Duration(busy)*tick, errors.Join(err, statErr)
	for _, node := range cluster.Nodes {
		cpu, statErr := cpuOf(node)
		peak, statusErr := sumFields(fmt.Sprintf("/proc/%d/status", node.Pid()), "VmHWM:", 0)
		u.nodes, u.peakKiB = u.nodes+cpu, max(u.peakKiB, peak)
		err = errors.Join(err, statErr, statusErr)
	}
	for _, other := range resting {
		for _, node := range other.Nodes {
			cpu, statErr := cpuOf(node)
			u.machine, err = u.machine-cpu, errors.Join(err, statErr)
		}
	}
	return u, err
}

func cpuOf(node *harness.Node) (time.Duration, error) {
	// The columns of utime and stime, counted from the end of the command's name.
	ticks, err := sumFields(fmt.Sprintf("/proc/%d/stat", node.Pid()), ") ", 11, 12)
	return time.Duration(ticks) * tick, err
}

func forgetPeaks(cluster *harness.Cluster) (err error) {
	for _, node := range cluster.Nodes {
		err = errors.Join(err, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", node.Pid()), []byte("5"), 0))
	}
	return err
}

// sumFields adds up the numbers at the given positions after a marker in a file.
func sumFields(path, marker string, positions ...int) (int64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), marker)
	fields := strings.Fields(rest)
	var sum int64
	for _, position := range positions {
		var number int64
		if position >= len(fields) {
			return 0, fmt.Errorf("%s has no field %d after %q", path, position, marker)
		}
		if _, err := fmt.Sscan(fields[position], &number); err != nil {
			return 0, fmt.Errorf("%s: %w", path, err)
		}
		sum += number
	}
	return sum, nil
}

func freeBytes(dir string) uint64 {
	var stat syscall.Statfs_t
	if syscall.Statfs(dir, &stat) != nil {
		return 0
	}
	return stat.Bavail * uint64(stat.Bsize)
}
