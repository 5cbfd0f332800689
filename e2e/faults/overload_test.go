package faults

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "ottla.dev/e2e/harness"
	"ottla.dev/e2e/ledger"
)

const cgroupRoot = "/sys/fs/cgroup"

// createMemoryCgroup creates a cgroup with a memory limit and no swap, and returns a wrapper that runs a command in it.
func createMemoryCgroup(t *testing.T, limitBytes int) []string {
	membership, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	var parent, limitFile, swapFile string
	var swapLimitBytes int
	if v1 := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(membership); v1 != nil {
		parent = filepath.Join(cgroupRoot, "memory", string(v1[1]))
		limitFile, swapFile, swapLimitBytes = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", limitBytes
	} else if v2 := regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(membership); v2 != nil {
		parent = findCgroupV2Parent(t, filepath.Join(cgroupRoot, string(v2[1])))
		limitFile, swapFile = "memory.max", "memory.swap.max"
	} else {
		t.Fatalf("/proc/self/cgroup names no memory cgroup:\n%s", membership)
	}
	group := filepath.Join(parent, fmt.Sprint("ottla-", os.Getpid()))
	must(t, os.Mkdir(group, 0o755))
	t.Cleanup(func() { must(t, os.Remove(group)) })
	must(t, os.WriteFile(filepath.Join(group, limitFile), fmt.Append(nil, limitBytes), 0))
	// A kernel without swap accounting has no such file.
	if _, err := os.Stat(filepath.Join(group, swapFile)); err == nil {
		must(t, os.WriteFile(filepath.Join(group, swapFile), fmt.Append(nil, swapLimitBytes), 0))
	}
	t.Logf("%s is %d", filepath.Join(group, limitFile), limitBytes)
	return []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, group}
}

// findCgroupV2Parent returns the nearest cgroup, from own upwards, whose children have the memory controller. Under
// cgroup v2 only the root may have both that and processes, so it is rarely own.
func findCgroupV2Parent(t *testing.T, own string) string {
	for group := own; strings.HasPrefix(group, cgroupRoot); group = filepath.Dir(group) {
		controllers, err := os.ReadFile(filepath.Join(group, "cgroup.subtree_control"))
		must(t, err)
		if slices.Contains(strings.Fields(string(controllers)), "memory") {
			return group
		}
	}
	t.Skipf("neither %s nor an ancestor has memory in cgroup.subtree_control", own)
	return ""
}

func status(node *Node) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.Pid()))
	return string(text)
}

func frame(request kmsg.Request, version int16) []byte {
	request.SetVersion(version)
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
}

func TestABrokerWith512MiBSurvivesOverload(t *testing.T) {
	spec := Spec{Nodes: Nodes(Ottla, Combined, 1)}
	node := spec.Nodes[0]
	node.Wrapper = createMemoryCgroup(t, 512<<20)
	cluster, err := New(t.TempDir(), spec)
	must(t, err)
	t.Cleanup(cluster.Kill)
	must(t, cluster.Start())
	for _, topic := range []string{"polite", "flood"} {
		_, err = cluster.CreateTopic(topic, 1, nil)
		must(t, err)
	}
	polite, err := ledger.Start(cluster.Bootstrap(), "polite", 1)
	must(t, err)
	defer polite.Close()

	// Each sends its bytes, as far as the broker takes them, and then neither reads nor closes.
	linger := func(t *testing.T, count int, bytes []byte) {
		var sending sync.WaitGroup
		for range count {
			connection, err := net.Dial("tcp", node.BrokerAddr)
			must(t, err)
			t.Cleanup(func() { connection.Close() })
			must(t, connection.SetWriteDeadline(time.Now().Add(10*time.Second)))
			sending.Go(func() { _, _ = connection.Write(bytes) })
		}
		sending.Wait()
	}
	goesOn := func(name string, load func(*testing.T)) {
		survived := t.Run(name, func(t *testing.T) {
			load(t)
			before, _ := polite.Progress()
			must(t, cluster.Await("the well-behaved client", func(context.Context) error {
				if now, err := polite.Progress(); err != nil || now < before+50 {
					return errors.Join(fmt.Errorf("it is at %d", now), err)
				}
				return nil
			}))
			t.Log(regexp.MustCompile(`VmHWM.*`).FindString(status(node)))
		})
		if !survived {
			t.FailNow()
		}
	}

	goesOn("10,000 connections", func(t *testing.T) { linger(t, 10_000, frame(kmsg.NewPtrApiVersionsRequest(), 0)) })
	goesOn("a producer faster than the disk", func(t *testing.T) {
		client, err := cluster.Client(kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite(),
			kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(100))
		must(t, err)
		defer client.Close()
		value := make([]byte, 900<<10)
		for range 2000 {
			client.Produce(t.Context(), &kgo.Record{Topic: "flood", Value: value}, nil)
		}
		must(t, client.Flush(patient(t)))
	})
	goesOn("consumers that never read", func(t *testing.T) {
		fetch, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		partition.PartitionMaxBytes = 8 << 20
		fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "flood", Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		linger(t, 200, bytes.Repeat(frame(fetch, 11), 10))
	})
	goesOn("requests that stall half sent", func(t *testing.T) {
		linger(t, 200, append(binary.BigEndian.AppendUint32(nil, 100<<20), make([]byte, 8<<20)...))
	})
	goesOn("oversized requests", func(t *testing.T) {
		linger(t, 100, binary.BigEndian.AppendUint32(nil, 1<<30))
		// Two bytes each on the wire, and far more in memory.
		metadata := kmsg.NewPtrMetadataRequest()
		metadata.Topics = make([]kmsg.MetadataRequestTopic, 4_000_000)
		for i := range metadata.Topics {
			metadata.Topics[i].Topic = new("")
		}
		linger(t, 5, frame(metadata, 1))
	})
	goesOn("over-compressed batches", func(t *testing.T) {
		client, err := cluster.Client(kgo.ProducerBatchCompression(kgo.ZstdCompression()),
			kgo.ProducerBatchMaxBytes(400<<20), kgo.BrokerMaxWriteBytes(500<<20))
		must(t, err)
		defer client.Close()
		err = client.ProduceSync(patient(t), &kgo.Record{Topic: "flood", Value: make([]byte, 300<<20)}).FirstErr()
		if !errors.Is(err, kerr.MessageTooLarge) {
			t.Fatalf("got %v", err)
		}
	})
	_, err = polite.Finish(patient(t))
	must(t, errors.Join(err, cluster.Crashed()))
}

func TestAFullVolumeRefusesWritesUntilATopicIsDeleted(t *testing.T) {
	cluster, _ := boot(t, Spec{Nodes: Nodes(Ottla, Combined, 1)}, 400<<20)
	client, err := cluster.Client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RecordRetries(1),
		kgo.DisableIdempotentWrite(), kgo.MetadataMinAge(100*time.Millisecond), kgo.ConsumeTopics("kept"))
	must(t, err)
	defer client.Close()
	write := func(topic string, bytes int) error {
		return client.ProduceSync(patient(t), &kgo.Record{Topic: topic, Value: make([]byte, bytes)}).FirstErr()
	}
	for _, topic := range []string{"kept", "large"} {
		_, err = cluster.CreateTopic(topic, 1, nil)
		must(t, err)
	}
	must(t, write("kept", 1))
	for err == nil {
		err = write("large", 900<<10)
	}
	if !errors.Is(err, kerr.KafkaStorageError) {
		t.Fatalf("got %v", err)
	}
	if fetches := client.PollFetches(patient(t)); fetches.NumRecords() != 1 {
		t.Fatalf("reading gave %d records: %v", fetches.NumRecords(), fetches.Err())
	}
	_, err = kadm.NewClient(client).DeleteTopic(patient(t), "large")
	must(t, err)
	must(t, cluster.Await("room", func(context.Context) error { return write("kept", 1) }))
}
