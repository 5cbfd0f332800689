package process

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	. "ottla.dev/e2e/harness"
)

// protocols hold a client to the transaction protocol from before KIP-890, or leave it the newest.
var protocols = map[string]kgo.Opt{"v1": kgo.MaxVersions(kversion.V3_6_0()), "v2": kgo.ClientID("v2")}

// fewCoordinators adds settings that make the internal topics quick to create and to load.
func fewCoordinators(settings Settings) Settings {
	all := Settings{"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3"}
	maps.Copy(all, settings)
	return all
}

func startWith(t *testing.T, spec Spec, settings Settings) rig {
	t.Helper()
	spec.Settings = fewCoordinators(settings)
	return start(t, spec)
}

// transactor is a transactional producer whose failures end the test.
type transactor struct {
	*kgo.Client
	r  rig
	id string
}

func (r rig) transactor(id string, options ...kgo.Opt) transactor {
	return transactor{r.client(append(options, kgo.TransactionalID(id), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))...), r, id}
}

// begin opens a transaction with a record for each KEY or KEY=VALUE.
func (p transactor) begin(topic string, entries ...string) transactor {
	p.r.t.Helper()
	must(p.r.t, p.BeginTransaction())
	must(p.r.t, p.ProduceSync(patient(p.r.t), keyed(topic, entries...)...).FirstErr())
	return p
}

func (p transactor) end(outcome kgo.TransactionEndTry) {
	p.r.t.Helper()
	must(p.r.t, p.EndTransaction(patient(p.r.t), outcome))
}

func (p transactor) identity() (int64, int16) {
	p.r.t.Helper()
	id, epoch, err := p.ProducerID(patient(p.r.t))
	must(p.r.t, err)
	return id, epoch
}

// commitOffset adds an offset of partition 0 to the open transaction.
func (p transactor) commitOffset(group, topic string, offset int64) {
	t := p.r.t
	t.Helper()
	id, epoch := p.identity()
	add := kmsg.AddOffsetsToTxnRequest{TransactionalID: p.id, ProducerID: id, ProducerEpoch: epoch, Group: group}
	added, err := add.RequestWith(patient(t), p)
	must(t, err)
	must(t, kerr.ErrorForCode(added.ErrorCode))
	commit := kmsg.NewTxnOffsetCommitRequest()
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch, commit.Group = p.id, id, epoch, group
	commit.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
		Topic: topic, TopicID: p.r.topicID(p.r.running()[0], topic),
		Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}},
	}}
	must(t, p.r.Await("the offset to be taken", func(ctx context.Context) error {
		committed, err := commit.RequestWith(ctx, p)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode)
	}))
}

func (r rig) running() []*Node {
	return slices.DeleteFunc(r.Brokers(), func(node *Node) bool { return !node.Running() })
}

// keyed makes a record of each KEY=VALUE, and a tombstone of each KEY.
func keyed(topic string, entries ...string) (records []*kgo.Record) {
	for _, entry := range entries {
		key, value, found := strings.Cut(entry, "=")
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(key)})
		if found {
			records[len(records)-1].Value = []byte(value)
		}
	}
	return records
}

// entries reads a topic from an offset up to the present end of each partition, in the form that keyed takes.
func (r rig) entries(ctx context.Context, topic string, from int64, level kgo.IsolationLevel) ([]string, error) {
	client, err := r.Client(kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(kgo.NewOffset().At(from)), kgo.KeepControlRecords(),
		kgo.FetchIsolationLevel(level), kgo.FetchMaxWait(100*time.Millisecond), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	list := kadm.NewClient(client).ListEndOffsets
	if level == kgo.ReadCommitted() {
		list = kadm.NewClient(client).ListCommittedOffsets
	}
	ends, err := list(ctx, topic)
	if err = cmp.Or(err, ends.Error()); err != nil {
		return nil, err
	}
	var entries []string
	unread := ends[topic]
	maps.DeleteFunc(unread, func(_ int32, end kadm.ListedOffset) bool { return end.Offset <= from })
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return entries, fmt.Errorf("after %.200q: %w", entries, err)
		}
		for record := range fetches.RecordsAll() {
			if record.Offset+1 >= unread[record.Partition].Offset {
				delete(unread, record.Partition)
			}
			if !record.Attrs.IsControl() {
				entries = append(entries, strings.TrimSuffix(string(record.Key)+"="+string(record.Value), "="))
			}
		}
	}
	return entries, nil
}

// mustRead waits until a consumer finds exactly these entries, in any order if the topic has several partitions.
func (r rig) mustRead(topic string, from int64, level kgo.IsolationLevel, want ...string) {
	r.t.Helper()
	must(r.t, r.Await("the records of "+topic, func(ctx context.Context) error {
		got, err := r.entries(ctx, topic, from, level)
		if err == nil && !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("got %.20q, want %.20q", got, want)
		}
		return err
	}))
}

// stableOffset is what a consumer that takes over partition 0 is told.
func (r rig) stableOffset(ctx context.Context, client *kgo.Client, group, topic string) (int64, error) {
	request := kmsg.OffsetFetchRequest{Group: group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	response, err := request.RequestWith(ctx, client)
	if err != nil || response.ErrorCode != 0 {
		return 0, cmp.Or(err, fmt.Errorf("the group's error is %v", response))
	}
	partition := response.Topics[0].Partitions[0]
	return partition.Offset, kerr.ErrorForCode(partition.ErrorCode)
}

func (r rig) mustHaveOffset(group, topic string, want int64) {
	r.t.Helper()
	client := r.client(protocols["v1"])
	must(r.t, r.Await("the stable offset of "+group, func(ctx context.Context) error {
		got, err := r.stableOffset(ctx, client, group, topic)
		if err == nil && got != want {
			return fmt.Errorf("it is %d, not %d", got, want)
		}
		return err
	}))
}

func TestTransactions(t *testing.T) {
	cluster := startWith(t, combined(1, 2, 3), Settings{"transaction.abort.timed.out.transaction.cleanup.interval.ms": "200"}).Cluster
	for version, protocol := range protocols {
		step := func(name string, test func(t *testing.T, r rig, topic string)) {
			t.Run(version+"/"+name, func(t *testing.T) {
				r := rig{cluster, t}
				r.createTopic(version+name, 1, nil)
				test(t, r, version+name)
			})
		}

		step("isolation", func(t *testing.T, r rig, topic string) {
			first := r.transactor(topic, protocol)
			first.begin(topic, "a=committed").end(kgo.TryCommit)
			first.begin(topic, "b=aborted")
			must(t, first.ProduceSync(patient(t), keyed(topic, "c=aborted")...).FirstErr())
			first.end(kgo.TryAbort)
			first.begin(topic, "d=open")
			r.transactor(topic+"-other", protocol).begin(topic, "e=behind").end(kgo.TryCommit)
			r.mustRead(topic, 0, kgo.ReadUncommitted(), "a=committed", "b=aborted", "c=aborted", "d=open", "e=behind")
			r.mustRead(topic, 0, kgo.ReadCommitted(), "a=committed")
			first.end(kgo.TryCommit)
			r.mustRead(topic, 3, kgo.ReadCommitted(), "d=open", "e=behind")
		})

		step("fencing", func(t *testing.T, r rig, topic string) {
			zombie := r.transactor(topic, protocol).begin(topic, "a=zombie")
			r.transactor(topic, protocol).begin(topic, "b=heir").end(kgo.TryCommit)
			mustBe(t, zombie.EndTransaction(patient(t), kgo.TryCommit), kerr.ProducerFenced)
			r.mustRead(topic, 0, kgo.ReadCommitted(), "b=heir")
		})

		step("offsets", func(t *testing.T, r rig, topic string) {
			producer := r.transactor(topic, protocol).begin(topic, "a=1")
			producer.commitOffset(topic, topic, 1)
			_, err := r.stableOffset(patient(t), r.client(protocols["v1"]), topic, topic)
			mustBe(t, err, kerr.UnstableOffsetCommit)
			producer.end(kgo.TryCommit)
			r.mustHaveOffset(topic, topic, 1)

			abandoned := r.transactor(topic, protocol, kgo.TransactionTimeout(time.Second)).begin(topic, "b=abandoned")
			abandoned.commitOffset(topic, topic, 2)
			r.mustHaveOffset(topic, topic, 1)
			r.transactor(topic+"-other", protocol).begin(topic, "c=3").end(kgo.TryCommit)
			r.mustRead(topic, 0, kgo.ReadCommitted(), "a=1", "c=3")
		})

		step("late", func(t *testing.T, r rig, topic string) {
			producer := r.transactor(topic, protocol).begin(topic, "a=1")
			id, epoch := producer.identity()
			producer.end(kgo.TryAbort)
			r.mustRead(topic, 0, kgo.ReadCommitted())
			request := kmsg.ProduceRequest{TransactionID: &producer.id, Topics: []kmsg.ProduceRequestTopic{{
				Topic: topic, TopicID: r.topicID(r.Node(1), topic),
				Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch("late", func(b *kmsg.RecordBatch) {
					b.Attributes, b.ProducerID, b.ProducerEpoch, b.FirstSequence = 0x10, id, epoch, 1
				})}},
			}}}
			leader, _ := r.replicas(topic)
			want := map[string]error{"v1": kerr.InvalidTxnState, "v2": kerr.InvalidProducerEpoch}[version]
			must(t, r.Await("the write to be refused", func(ctx context.Context) error {
				response, err := request.RequestWith(ctx, producer.Broker(int(leader.ID)))
				must(t, err)
				if got := kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode); got != want {
					return fmt.Errorf("the answer was %v", got)
				}
				return nil
			}))
			r.mustRead(topic, 0, kgo.ReadUncommitted(), "a=1")
		})
	}

	t.Run("librdkafka", func(t *testing.T) {
		r := rig{cluster, t}
		r.createTopic("kcat", 1, nil)
		r.transactor("kcat").begin("kcat", "a=fenced")
		_, err := Run("committed\n", "kcat", "-b", r.Node(1).BrokerAddr, "-P", "-t", "kcat", "-X", "transactional.id=kcat")
		must(t, err)
		r.mustRead("kcat", 0, kgo.ReadCommitted(), "=committed")
		read, err := Run("", "kcat", "-b", r.Node(1).BrokerAddr, "-C", "-t", "kcat", "-e", "-q")
		must(t, err)
		mustMatch(t, read.Stdout, "^committed\n$")
	})
}

// spanRestarts holds transactions open while each broker in turn goes down, and so while every coordinator and leader
// moves, and then decides them.
func spanRestarts(r rig, takeDown func(*Node)) {
	r.createTopic("orders", 3, nil)
	var committed []string
	for round, node := range r.Brokers() {
		var open []transactor
		for version, protocol := range protocols {
			for _, outcome := range []string{"commit", "abort"} {
				id := version + "-" + outcome
				entries := numbered(fmt.Sprintf("%s=%d-", id, round), 3)
				producer := r.transactor(id, protocol).begin("orders", entries...)
				if outcome == "commit" {
					committed = append(committed, entries...)
					producer.commitOffset(version, "orders", int64(round))
				} else {
					producer.commitOffset(version, "orders", 99)
				}
				open = append(open, producer)
			}
		}
		takeDown(node)
		for _, producer := range open {
			producer.end(kgo.TransactionEndTry(strings.HasSuffix(producer.id, "commit")))
		}
		for version := range protocols {
			r.mustHaveOffset(version, "orders", int64(round))
		}
		must(r.t, r.Start())
		for _, topic := range []string{"orders", "__consumer_offsets", "__transaction_state"} {
			r.inSync(topic)
		}
		r.mustRead("orders", 0, kgo.ReadCommitted(), committed...)
	}
	r.mustHaveEqualReplicas("orders")
}

func TestTransactionsOutliveBrokers(t *testing.T) {
	spanRestarts(startWith(t, combined(1, 2, 3), nil), (*Node).Kill)
}

func TestTransactionsSpanBothEngines(t *testing.T) {
	spec := mixed(false, 1, Nodes(subject, Controller, 1), Nodes(subject, Broker, 11), Nodes(Kafka, Broker, 12))
	spanRestarts(startWith(t, spec, nil), func(node *Node) { must(t, node.Stop()) })
}

func TestTransactionTools(t *testing.T) {
	r := startWith(t, combined(1), nil)
	r.createTopic("orders", 1, nil)
	producer := r.transactor("copier")
	producer.begin("orders", "a=1").end(kgo.TryCommit)
	producer.begin("orders", "b=2")
	id, _ := producer.identity()

	mustMatch(t, r.tool("", "transactions", "list --transactional-id-pattern cop.*"), fmt.Sprintf(`copier\s+1\s+%d\s+Ongoing`, id))
	mustMatch(t, r.tool("", "transactions", "describe --transactional-id copier"), `Ongoing\s+40000\s+\d+\s+\d+\s+orders-0`)
	mustMatch(t, r.tool("", "transactions", "describe-producers --topic orders --partition 0"), fmt.Sprintf(`\n%d\s+1\s+0\s+0\s+\d+\s+2\s`, id))
	mustMatch(t, r.tool("", "transactions", "find-hanging --broker-id 1 --max-transaction-timeout 0"), `^Topic.*\n$`)
	r.tool("", "transactions", "abort --topic orders --partition 0 --start-offset 2")
	r.transactor("other").begin("orders", "c=3").end(kgo.TryCommit)
	r.mustRead("orders", 0, kgo.ReadCommitted(), "a=1", "c=3")
	r.tool("", "transactions", "forceTerminateTransaction --transactionalId copier")
	mustBe(t, producer.EndTransaction(patient(t), kgo.TryCommit), kerr.ProducerFenced)

	must(t, r.Stop())
	mustMatch(t, r.dumpLog("orders-0", "--deep-iteration"), "endTxnMarker: COMMIT coordinatorEpoch: 0", "endTxnMarker: ABORT",
		fmt.Sprintf("producerId: %d firstOffset: 2 lastOffset: 3 lastStableOffset: 4", id), "currentTxnFirstOffset: OptionalLong.empty")
	mustMatch(t, r.dumpLog("__transaction_state-*", "--transaction-log-decoder"), `"transactionalId":"copier"`,
		`"transactionStatus":"Ongoing","transactionPartitions":\[{"topic":"orders","partitionIds":\[0\]}\]`, `"transactionStatus":"CompleteAbort"`)
}

// dumpLog is what kafka-dump-log makes of the first broker's files of some partitions.
func (r rig) dumpLog(partitions string, flag string) string {
	r.t.Helper()
	paths := files(r.t, r.Brokers()[0], partitions, "0*")
	output, err := Run("", Kafka.Program(), "dump-log", flag, "--files", strings.Join(paths, ","))
	must(r.t, err)
	if text := output.String(); strings.Contains(text, "isvalid: false") || strings.Contains(text, "Mismatches") || strings.Contains(text, "Error decoding") {
		r.t.Fatal(text)
	}
	return output.Stdout
}
