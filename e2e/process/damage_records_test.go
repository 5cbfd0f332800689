package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "ottla.dev/e2e/harness"
)

const (
	plainTopic     = "plain"
	compactedTopic = "compacted"
	// repairTimeout bounds each check. It is shorter than Patience because a sweep goes on after a failed case.
	repairTimeout = 45 * time.Second
)

// offsetRange excludes its end.
type offsetRange struct{ start, end int64 }

func (r offsetRange) overlaps(other offsetRange) bool {
	return r.start < other.end && other.start < r.end
}

// committedRecord is a record that read_committed may return.
type committedRecord struct {
	key, value string
	// dependsOn is its own offset, up to its transaction's marker if it has one.
	dependsOn offsetRange
}

// trackedPartition is a partition with all that was acknowledged in it.
type trackedPartition struct {
	topic     string
	index     int32
	committed map[int64]committedRecord
	endOffset int64
	// damage names the case that was applied, and mayLose the offsets that had their only copy in the damaged file.
	damage    string
	mayLose   offsetRange
	hasFailed bool
}

func (p *trackedPartition) String() string { return fmt.Sprintf("%s-%d", p.topic, p.index) }

// damageWorkload writes and checks a plain and a compacted topic. A partition that fails a check is left out from then on.
type damageWorkload struct {
	rig
	partitions  []*trackedPartition
	producer    *kgo.Client
	recordCount int
}

// createDamageWorkload fills the topics over three leader epochs, with several segments in each partition.
func createDamageWorkload(r rig, partitionCount int32) *damageWorkload {
	options := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression())}
	w := &damageWorkload{rig: r, producer: r.client(options...)}
	for _, topic := range []string{plainTopic, compactedTopic} {
		config := Settings{"internal.segment.bytes": "2500", "index.interval.bytes": "300"}
		if topic == compactedTopic {
			config["cleanup.policy"], config["min.cleanable.dirty.ratio"] = "compact", "0"
		}
		r.createTopic(topic, partitionCount, config)
		for index := range partitionCount {
			w.partitions = append(w.partitions, &trackedPartition{topic: topic, index: index, committed: map[int64]committedRecord{}})
		}
	}
	for epoch := range 3 {
		if epoch > 0 && len(r.Nodes) == 1 {
			must(r.t, r.Stop())
			must(r.t, r.Start())
		} else if len(r.Nodes) > 1 {
			// Node 1 ends as the leader of the even partitions, and a follower of the odd ones.
			w.moveLeaders(func(p *trackedPartition) int32 { return 1 + (int32(epoch)+1+p.index%2)%3 })
		}
		transactional := r.client(append(options, kgo.TransactionalID(fmt.Sprint("damage-", epoch)))...)
		for _, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
			w.produceRecords(w.producer, 2, true)
			must(r.t, transactional.BeginTransaction())
			w.produceRecords(transactional, 3, outcome == kgo.TryCommit)
			must(r.t, transactional.EndTransaction(patient(r.t), outcome))
			w.waitForMarkers()
		}
	}
	w.checkRecords("before the damage")
	if r.t.Failed() {
		r.t.FailNow()
	}
	return w
}

func (w *damageWorkload) listHealthyPartitions() []*trackedPartition {
	return slices.DeleteFunc(slices.Clone(w.partitions), func(p *trackedPartition) bool { return p.hasFailed })
}

func (w *damageWorkload) failPartition(p *trackedPartition, err error) {
	w.t.Errorf("FAILED CASE %s (%s): %v", p.damage, p, err)
	p.hasFailed = true
}

// waitForPartitions repeats attempt until the check that it returns accepts every partition, and fails those it never does.
func (w *damageWorkload) waitForPartitions(what string, attempt func(context.Context) func(*trackedPartition) error) {
	for deadline := time.Now().Add(repairTimeout); ; time.Sleep(50 * time.Millisecond) {
		must(w.t, w.Crashed())
		ctx, cancel := context.WithTimeout(w.t.Context(), 5*time.Second)
		check, isDone, isExpired := attempt(ctx), true, time.Now().After(deadline)
		cancel()
		for _, p := range w.listHealthyPartitions() {
			if err := check(p); err != nil && isExpired {
				w.failPartition(p, fmt.Errorf("waiting for %s: %w", what, err))
			} else if err != nil {
				isDone = false
			}
		}
		if isDone {
			return
		}
	}
}

// waitForMarkers waits until no partition has an open transaction.
func (w *damageWorkload) waitForMarkers() {
	admin := kadm.NewClient(w.producer)
	w.waitForPartitions("the transaction's marker", func(ctx context.Context) func(*trackedPartition) error {
		offsets, err := admin.ListCommittedOffsets(ctx, plainTopic, compactedTopic)
		return func(p *trackedPartition) error {
			if stable, _ := offsets.Lookup(p.topic, p.index); stable.Offset <= p.endOffset {
				return errors.Join(err, fmt.Errorf("the last stable offset is %d", stable.Offset))
			}
			return nil
		}
	})
}

// waitForFullISR waits until every running broker reports that. A nil getLeader accepts any leader.
func (w *damageWorkload) waitForFullISR(getLeader func(*trackedPartition) int32) {
	admin := w.admin()
	w.waitForPartitions("a leader and a full ISR", func(ctx context.Context) func(*trackedPartition) error {
		if getLeader != nil {
			_, _ = admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil) // The metadata shows whether it worked.
		}
		partitions, err := w.fetchPartitionStates(ctx)
		return func(p *trackedPartition) error {
			for _, state := range partitions[p.String()] {
				if state.Leader < 0 || len(state.ISR) < len(w.Nodes) || getLeader != nil && state.Leader != getLeader(p) {
					return fmt.Errorf("the leader is %d and the ISR is %v", state.Leader, state.ISR)
				}
			}
			return err
		}
	})
}

// fetchPartitionStates returns each broker's view of each partition, by the partition's name.
func (w *damageWorkload) fetchPartitionStates(ctx context.Context) (map[string][]Partition, error) {
	states := map[string][]Partition{}
	for _, node := range w.running() {
		response, err := Ask(ctx, node.BrokerAddr, kmsg.NewPtrMetadataRequest())
		if err != nil {
			return nil, err
		}
		for _, topic := range response.(*kmsg.MetadataResponse).Topics {
			for _, partition := range topic.Partitions {
				name := fmt.Sprintf("%s-%d", *topic.Topic, partition.Partition)
				states[name] = append(states[name], partition)
			}
		}
	}
	for _, p := range w.partitions {
		if len(states[p.String()]) != len(w.running()) {
			return nil, fmt.Errorf("only %d brokers know %s", len(states[p.String()]), p)
		}
	}
	return states, nil
}

// moveLeaders makes getLeader's node the preferred replica of each partition, and waits until it leads.
func (w *damageWorkload) moveLeaders(getLeader func(*trackedPartition) int32) {
	var assignments kadm.AlterPartitionAssignmentsReq
	for _, p := range w.listHealthyPartitions() {
		leader := getLeader(p)
		assignments.Assign(p.topic, p.index, []int32{leader, leader%3 + 1, (leader+1)%3 + 1})
	}
	admin := w.admin()
	must(w.t, w.Await("the reassignment", func(ctx context.Context) error {
		responses, err := admin.AlterPartitionAssignments(ctx, assignments)
		return errors.Join(err, responses.Error())
	}))
	w.waitForFullISR(getLeader)
}

// produceRecords writes count records to each partition, and fails one that gives out an offset again without a report.
func (w *damageWorkload) produceRecords(client *kgo.Client, count int, isCommitted bool) {
	pending := map[*trackedPartition][]*kgo.Record{}
	results := make(chan kgo.ProduceResult, count*len(w.partitions))
	for range count {
		w.recordCount++
		// Every third key is never overwritten, so each segment keeps a record through compaction.
		key := fmt.Sprint("shared-", w.recordCount%2)
		if w.recordCount%3 == 0 {
			key = fmt.Sprint("unique-", w.recordCount)
		}
		for _, p := range w.listHealthyPartitions() {
			value := fmt.Sprintf("%s #%d committed=%t %s", p, w.recordCount, isCommitted, strings.Repeat(".", 250))
			record := &kgo.Record{Topic: p.topic, Partition: p.index, Key: []byte(key), Value: []byte(value)}
			pending[p] = append(pending[p], record)
			client.Produce(w.t.Context(), record, func(record *kgo.Record, err error) {
				results <- kgo.ProduceResult{Record: record, Err: err}
			})
		}
	}
	outcomes, timeout := map[*kgo.Record]error{}, time.After(repairTimeout)
	for isExpired := false; !isExpired && len(outcomes) < count*len(pending); {
		select {
		case result := <-results:
			outcomes[result.Record] = result.Err
		case <-timeout:
			isExpired = true
		}
	}
	isTransactional := client != w.producer
	for p, records := range pending {
		for _, record := range records {
			if err, isAnswered := outcomes[record]; !p.hasFailed && (err != nil || !isAnswered) {
				w.failPartition(p, errors.Join(errors.New("a produce was not acknowledged"), err))
			}
		}
		if p.hasFailed {
			continue
		}
		if reused := (offsetRange{records[0].Offset, p.endOffset}); reused.start < reused.end {
			if !w.isLossReported(p, offsetRange{reused.start, reused.start + 1}) {
				w.failPartition(p, fmt.Errorf("offset %d was reused with no report; the end offset was %d", reused.start, reused.end))
			}
			maps.DeleteFunc(p.committed, func(offset int64, _ committedRecord) bool { return offset >= reused.start })
		}
		p.endOffset = records[count-1].Offset + 1
		for _, record := range records {
			dependsOn := offsetRange{record.Offset, record.Offset + 1}
			if isTransactional {
				dependsOn.end = p.endOffset + 1
			}
			if isCommitted {
				p.committed[record.Offset] = committedRecord{string(record.Key), string(record.Value), dependsOn}
			}
		}
	}
}

// checkRecords appends a record to each partition, and reads all up to it with read_committed.
func (w *damageWorkload) checkRecords(when string) {
	w.produceRecords(w.producer, 1, true)
	pending, starts := map[string]*trackedPartition{}, map[string]map[int32]kgo.Offset{plainTopic: {}, compactedTopic: {}}
	for _, p := range w.listHealthyPartitions() {
		pending[p.String()], starts[p.topic][p.index] = p, kgo.NewOffset().AtStart()
	}
	consumer := w.client(kgo.ConsumePartitions(starts), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond))
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(w.t.Context(), repairTimeout)
	defer cancel()
	served, lastErrors := map[string][]*kgo.Record{}, map[string]error{}
	for len(pending) > 0 && ctx.Err() == nil {
		consumer.PollFetches(ctx).EachPartition(func(fetched kgo.FetchTopicPartition) {
			name := fmt.Sprintf("%s-%d", fetched.Topic, fetched.Partition)
			served[name] = append(served[name], fetched.Records...)
			if fetched.Err != nil {
				lastErrors[name] = fetched.Err
			}
			if p := pending[name]; p != nil && len(served[name]) > 0 && served[name][len(served[name])-1].Offset+1 >= p.endOffset {
				delete(pending, name)
			}
		})
	}
	for _, p := range w.listHealthyPartitions() {
		if err := w.compareRecords(p, served[p.String()]); err != nil {
			w.failPartition(p, fmt.Errorf("%s: %w", when, errors.Join(err, lastErrors[p.String()])))
		}
	}
}

func (w *damageWorkload) compareRecords(p *trackedPartition, served []*kgo.Record) error {
	isServed := map[int64]bool{}
	for _, record := range served {
		if expected, found := p.committed[record.Offset]; !found || isServed[record.Offset] || expected.value != string(record.Value) {
			return fmt.Errorf("offset %d has %.40q, expected %.40q", record.Offset, record.Value, expected.value)
		}
		isServed[record.Offset] = true
	}
	hasLaterValue := map[string]bool{}
	for _, offset := range slices.Backward(slices.Sorted(maps.Keys(p.committed))) {
		record := p.committed[offset]
		switch {
		case isServed[offset] || p.topic == compactedTopic && hasLaterValue[record.key]:
		case !p.mayLose.overlaps(record.dependsOn):
			return fmt.Errorf("offset %d was not served, though a copy of it is intact; %d records were", offset, len(served))
		case !w.isLossReported(p, record.dependsOn):
			return fmt.Errorf("offset %d is lost, and no ERROR line names its partition and offset", offset)
		}
		hasLaterValue[record.key] = true
	}
	return nil
}

var lostOffsetsPattern = regexp.MustCompile(`offsets="?(\d+)\.\.(\d+)`)

// isLossReported tells whether node 1 has logged the loss of any of offsets.
func (w *damageWorkload) isLossReported(p *trackedPartition, offsets offsetRange) bool {
	output, err := os.ReadFile(w.Node(1).LogFile())
	must(w.t, err)
	partitionPattern := regexp.MustCompile(`ERROR.*partition="?` + p.String() + `\b`)
	for line := range strings.Lines(string(output)) {
		if found := lostOffsetsPattern.FindStringSubmatch(line); found != nil && partitionPattern.MatchString(line) {
			start, _ := strconv.ParseInt(found[1], 10, 64) // The pattern admits only digits.
			end, _ := strconv.ParseInt(found[2], 10, 64)
			if offsets.overlaps(offsetRange{start, end}) {
				return true
			}
		}
	}
	return false
}

// findSegmentOffsets returns the offsets that the segment at path can hold, or none if it is another kind of file.
func (w *damageWorkload) findSegmentOffsets(p *trackedPartition, path string) (offsets offsetRange) {
	parseBaseOffset := func(path string) int64 {
		offset, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(path), ".log"), 10, 64)
		must(w.t, err)
		return offset
	}
	segments := files(w.t, w.Node(1), p.String(), "*.log")
	if index := slices.Index(segments, path); index >= 0 {
		offsets = offsetRange{parseBaseOffset(path), p.endOffset}
		if index+1 < len(segments) {
			offsets.end = parseBaseOffset(segments[index+1])
		}
	}
	return offsets
}

// waitForEqualReplicas compares the segments of the plain topic. Each replica compacts in its own time.
func (w *damageWorkload) waitForEqualReplicas() {
	w.waitForPartitions("equal replicas", func(context.Context) func(*trackedPartition) error {
		return func(p *trackedPartition) error {
			for _, node := range w.Nodes[1:] {
				if p.topic == plainTopic && !bytes.Equal(logBytes(w.t, node, p.String()), logBytes(w.t, w.Node(1), p.String())) {
					return fmt.Errorf("the segments of nodes 1 and %d differ", node.ID)
				}
			}
			return nil
		}
	})
}
