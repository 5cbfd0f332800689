package process

import (
	"cmp"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	. "ottla.dev/e2e/harness"
)

var everyMigration = flag.Bool("migrations", false, "run every test of moving between the engines, and not only the main ones")

func needsEveryMigration(t *testing.T) {
	if !*everyMigration {
		t.Skip("run with -migrations")
	}
}

// A cluster of Apache Kafka becomes all Ottla, one node at a time and under load, and then all Kafka again.
func TestRoundTrip(t *testing.T) {
	needsEveryMigration(t)
	for _, trip := range []struct {
		name, release string
		staticQuorum  bool
		// killsKafka ends each Kafka node with kill -9.
		killsKafka bool
		security   Security
		// levels are flags for format.
		levels string
	}{
		{name: "4.4 dynamic secured", release: "4.4.0", security: SCRAM},
		{name: "4.4 static killed", release: "4.4.0", staticQuorum: true, killsKafka: true},
		{name: "4.0 dynamic secured", release: "4.0.2", security: SCRAM},
		{name: "4.0 static killed at the levels of 3.9", release: "4.0.2", staticQuorum: true, killsKafka: true,
			levels: "--release-version 3.9 --feature group.version=1"},
	} {
		t.Run(trip.name, func(t *testing.T) {
			t.Setenv("KAFKA_PEER_VERSION", trip.release)
			// None of these JVMs lives long enough to repay the optimising compiler.
			t.Setenv("KAFKA_OPTS", "-XX:TieredStopAtLevel=1")
			nodes := slices.Concat(Nodes(Kafka, Broker, 11), withDirs(1, Nodes(Kafka, Broker, 12, 13)), Nodes(Kafka, Controller, 1, 2, 3))
			nodes[2].OwnMetadataDir, nodes[5].OwnMetadataDir = true, true
			settings := fewCoordinators(brisk)
			settings["offsets.topic.num.partitions"] = "3"
			// Each engine must read the other's segments, indexes and snapshots, and not only its newest records.
			settings["log.roll.ms"], settings["metadata.log.max.record.bytes.between.snapshots"] = "10000", "10000"
			r := format(t, Spec{Nodes: nodes, Settings: settings, StaticQuorum: trip.staticQuorum, Security: trip.security, FormatArgs: strings.Fields(trip.levels)})
			must(t, r.StartInOrder())
			r.clearObstacles()

			traffic := r.startTraffic(r.enrolApp()...)
			for _, engine := range []Engine{Ottla, Kafka} {
				topic := fmt.Sprint("into-", engine)
				r.createTopic(topic, 3, Settings{"retention.ms": "7654321"})
				open := r.transactor(topic, kgo.TransactionTimeout(15*time.Minute)).begin(topic, "a", "b", "c")
				for _, node := range nodes {
					began := time.Now()
					if trip.killsKafka && node.Engine == Kafka {
						node.Kill()
					} else {
						must(t, node.Stop())
					}
					node.Engine = engine
					must(t, r.Start())
					r.activeController()
					for _, topic := range []string{"orders", "payments", "__consumer_offsets", "__transaction_state"} {
						r.inSync(topic)
					}
					traffic.mustProgress()
					r.mustKeepAppOut(topic)
					t.Logf("%s after %v", node, time.Since(began).Round(time.Second))
				}
				open.end(kgo.TryCommit)
				r.mustRead(topic, 0, kgo.ReadCommitted(), "a", "b", "c")
				r.mustHaveSetting(topic, "retention.ms", "7654321")
			}
			traffic.finish()

			r.mustHaveEqualReplicas("orders")
			r.mustHaveEqualReplicas("payments")
			r.mustHaveEqualTables("__consumer_offsets")
			r.mustHaveEqualTables("__transaction_state")
			must(t, r.Stop())
			r.mustHaveEqualMetadata()
			r.mustHaveSoundFiles()
		})
	}
}

func (r rig) asApp() []kgo.Opt {
	return []kgo.Opt{kgo.DialTLSConfig(r.Authority.Config()), kgo.SASL(scram.Auth{User: "app", Pass: "app-secret"}.AsSha512Mechanism())}
}

// enrolApp makes a user who may do what the traffic needs and no more, if the cluster has users.
func (r rig) enrolApp() []kgo.Opt {
	r.t.Helper()
	if r.Security == "" {
		return nil
	}
	admin, ctx := r.admin(), patient(r.t)
	users, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "app", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "app-secret"}})
	must(r.t, cmp.Or(err, users.Error()))
	grants, err := admin.CreateACLs(ctx, kadm.NewACLs().Allow("User:app").ResourcePatternType(kadm.ACLPatternLiteral).
		Topics("orders", "payments").Groups("classic", "consumer").TransactionalIDs("payments").Operations(kadm.OpRead, kadm.OpWrite))
	must(r.t, err)
	for _, grant := range grants {
		must(r.t, grant.Err)
	}
	return r.asApp()
}

// mustKeepAppOut checks that every broker lets that user in, and denies it a topic.
func (r rig) mustKeepAppOut(topic string) {
	r.t.Helper()
	if r.Security == "" {
		return
	}
	for _, node := range r.Brokers() {
		request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
		response, err := Ask(patient(r.t), node.BrokerAddr, request, r.asApp()...)
		must(r.t, err)
		mustBe(r.t, kerr.ErrorForCode(response.(*kmsg.MetadataResponse).Topics[0].ErrorCode), kerr.TopicAuthorizationFailed)
	}
}

func (r rig) mustHaveSetting(topic, key, want string) {
	r.t.Helper()
	described, err := r.admin().DescribeTopicConfigs(patient(r.t), topic)
	must(r.t, err)
	for _, setting := range described[0].Configs {
		if setting.Key == key && setting.MaybeValue() == want {
			return
		}
	}
	r.t.Fatalf("%s does not have %s=%s", topic, key, want)
}

// storedBatches returns the whole batches in a node's segments of a partition, by offset.
func storedBatches(t *testing.T, node *Node, partition string) map[int64]kmsg.RecordBatch {
	all := map[int64]kmsg.RecordBatch{}
	for rest := logBytes(t, node, partition); ; {
		var batch kmsg.RecordBatch
		if batch.ReadFrom(rest) != nil {
			return all
		}
		all[batch.FirstOffset], rest = batch, rest[12+batch.Length:]
	}
}

// mustHaveEqualTables compares the newest value of each key, since each replica is compacted in its own time.
func (r rig) mustHaveEqualTables(topic string) {
	r.t.Helper()
	table := func(node *Node, partition string) map[string]string {
		table, batches := map[string]string{}, storedBatches(r.t, node, partition)
		for _, offset := range slices.Sorted(maps.Keys(batches)) {
			for rest := batches[offset].Records; len(rest) > 0; {
				var record kmsg.Record
				must(r.t, record.ReadFrom(rest))
				length, lengthBytes := binary.Varint(rest)
				table[string(record.Key)] = fmt.Sprint(offset+int64(record.OffsetDelta), record.Value)
				rest = rest[lengthBytes+int(length):]
			}
		}
		return table
	}
	for _, partition := range r.inSync(topic) {
		name := fmt.Sprint(topic, "-", partition.Partition)
		must(r.t, r.Await("equal replicas of "+name, func(context.Context) error {
			leaders := table(r.Node(partition.Leader), name)
			for _, id := range partition.Replicas {
				if own := table(r.Node(id), name); !maps.Equal(own, leaders) {
					return fmt.Errorf("node %d has %q, and the leader %q", id, own, leaders)
				}
			}
			return nil
		}))
	}
}

// mustHaveEqualMetadata compares the metadata logs of the stopped nodes, as far as the brokers have followed them.
func (r rig) mustHaveEqualMetadata() {
	r.t.Helper()
	first := storedBatches(r.t, r.Brokers()[0], "__cluster_metadata-0")
	for _, node := range r.Nodes {
		shared := 0
		for offset, batch := range storedBatches(r.t, node, "__cluster_metadata-0") {
			if other, found := first[offset]; found && !reflect.DeepEqual(batch, other) {
				r.t.Fatalf("the metadata log of %s differs at offset %d", node, offset)
			} else if found {
				shared++
			}
		}
		if shared < len(first)/2 {
			r.t.Fatalf("%s has only %d of %d batches of metadata", node, shared, len(first))
		}
	}
}

// mustHaveSoundFiles has kafka-dump-log go through every log and index of the stopped nodes.
func (r rig) mustHaveSoundFiles() {
	r.t.Helper()
	var data, metadata []string
	for _, node := range r.Nodes {
		for _, path := range slices.Concat(files(r.t, node, "*", "*.log"), files(r.t, node, "*", "*index"), files(r.t, node, "*", "0*.checkpoint")) {
			if strings.Contains(path, "__cluster_metadata") && !strings.HasSuffix(path, "index") {
				metadata = append(metadata, path)
			} else if info, err := os.Stat(path); err == nil && info.Size() > 0 {
				data = append(data, path)
			}
		}
	}
	// One argument holds only so many paths.
	for paths := range slices.Chunk(data, 800) {
		dumpLog(r.t, paths, "--deep-iteration")
	}
	dumpLog(r.t, metadata, "--cluster-metadata-decoder")
	r.t.Logf("kafka-dump-log finds %d files sound", len(data)+len(metadata))
}

// traffic is an idempotent producer, a transactional one, and a consumer group of each protocol.
type traffic struct {
	load
	payments *payments
	groups   []*readers
}

func (r rig) startTraffic(access ...kgo.Opt) traffic {
	all := traffic{load: r.startLoad("orders", 3, access...), payments: r.startPayments(access)}
	all.groups = []*readers{r.startReaders("classic", access), r.startReaders("consumer", append(access, kgo.ServerSideBalancer()))}
	all.mustProgress()
	return all
}

// mustProgress also replaces the member of each group, so that the group's position has to come from its coordinator.
func (all traffic) mustProgress() {
	all.r.t.Helper()
	all.load.mustProgress()
	all.r.mustCount("transactions", &all.payments.ended)
	for _, group := range all.groups {
		all.r.mustCount("commits of "+group.name, &group.commits)
		group.leave()
		group.join()
	}
	for _, group := range all.groups {
		all.r.mustCount("commits of "+group.name, &group.commits)
	}
}

func (all traffic) finish() {
	all.r.t.Helper()
	all.mustProgress()
	for _, group := range all.groups {
		group.leave()
		all.r.t.Logf("the %s group read %v records in %d commits", group.name, group.next, group.commits.Load())
	}
	all.payments.stop()
	all.r.mustRead("payments", 0, kgo.ReadCommitted(), all.payments.committed...)
	all.r.t.Logf("%d transactions", all.payments.ended.Load())
	all.load.finish()
}

// mustCount waits until a counter has gone up by a few.
func (r rig) mustCount(what string, counter *atomic.Int64) {
	r.t.Helper()
	before := counter.Load()
	must(r.t, r.Await(what, func(context.Context) error {
		if r.t.Failed() {
			r.t.FailNow()
		}
		if counter.Load() < before+3 {
			return fmt.Errorf("they went from %d to %d", before, counter.Load())
		}
		return nil
	}))
}

// patientClient outwaits an election as Java's clients do. It gets in only as its options say.
func (r rig) patientClient(options []kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(r.Bootstrap()...), kgo.MetadataMinAge(250*time.Millisecond),
		kgo.RetryTimeout(Patience), kgo.RequestRetries(1000))...)
	must(r.t, err)
	r.t.Cleanup(client.Close)
	return client
}

// repeat runs step until it fails the test, or until the function that this returns is called.
func (r rig) repeat(what string, step func(context.Context) error) (stop func()) {
	var isStopping atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for ; !isStopping.Load(); time.Sleep(50 * time.Millisecond) {
			ctx, cancel := context.WithTimeout(r.t.Context(), Patience)
			err := step(ctx)
			cancel()
			if err != nil {
				r.t.Errorf("%s: %v", what, err)
				return
			}
		}
	})
	stop = func() {
		isStopping.Store(true)
		running.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

// payments writes transactions to three partitions, and aborts every fourth. None may fail.
type payments struct {
	ended     atomic.Int64
	committed []string
	stop      func()
}

func (r rig) startPayments(access []kgo.Opt) *payments {
	r.createTopic("payments", 3, nil)
	p, client := &payments{}, r.patientClient(append(access, kgo.TransactionalID("payments"), kgo.TransactionTimeout(Patience),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner())))
	p.stop = r.repeat("a transaction", func(ctx context.Context) error {
		number := p.ended.Load()
		entries, commits := numbered(fmt.Sprint(number, "."), 3), number%4 > 0
		err := client.BeginTransaction()
		if err == nil {
			err = client.ProduceSync(ctx, keyed("payments", entries...)...).FirstErr()
		}
		if err == nil {
			err = client.EndTransaction(ctx, kgo.TransactionEndTry(commits))
		}
		if commits {
			p.committed = append(p.committed, entries...)
		}
		p.ended.Add(1)
		return err
	})
	return p
}

// readers is a group whose members, one after another, must between them see each record of the ledger once.
type readers struct {
	r       rig
	name    string
	options []kgo.Opt
	next    [3]int
	commits atomic.Int64
	leave   func()
}

func (r rig) startReaders(name string, options []kgo.Opt) *readers {
	group := &readers{r: r, name: name, options: options}
	group.join()
	return group
}

func (g *readers) join() {
	client := g.r.patientClient(append(g.options, kgo.ConsumerGroup(g.name), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(500*time.Millisecond), kgo.FetchMaxWait(250*time.Millisecond)))
	stop := g.r.repeat("the "+g.name+" group", func(ctx context.Context) error {
		fetches := client.PollFetches(ctx)
		for record := range fetches.RecordsAll() {
			if want := strconv.Itoa(g.next[record.Partition]); string(record.Value) != want {
				return fmt.Errorf("partition %d gave record %s, where %s was next", record.Partition, record.Value, want)
			}
			g.next[record.Partition]++
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		defer g.commits.Add(1)
		return client.CommitRecords(ctx, fetches.Records()...)
	})
	g.leave = func() {
		stop()
		client.Close()
	}
}

func TestKafkaRefusesTheDirectoriesOfAKilledOttla(t *testing.T) {
	r := start(t, mixed(false, 1, withDirs(1, Nodes(Ottla, Combined, 1))))
	r.createTopic("orders", 1, nil)
	r.write("orders", "a")
	r.Kill()
	output, err := Run("", Kafka.Program(), "serve", r.Node(1).ConfigFile())
	if err == nil {
		t.Fatalf("Kafka ran:\n%s", output)
	}
	mustMatch(t, output.String(), filepath.Join("data(-1)?", "ottla.journal"))
	must(t, r.Start())
	r.mustHold("orders", "a")
}
