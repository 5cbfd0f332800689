package process

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

// brisk has members of the consumer protocol report often, so that they soon hear of a change.
var brisk = Settings{
	"group.consumer.heartbeat.interval.ms": "200", "group.consumer.min.heartbeat.interval.ms": "100",
	"group.consumer.assignment.interval.ms": "100", "offsets.topic.num.partitions": "1",
}

// audience follows the members of the group g, and fails the test if two of them ever own one partition.
type audience struct {
	r      rig
	mutex  sync.Mutex
	owners map[string]string
	// commits counts each member's successful ones.
	commits map[string]int
}

func (r rig) audience() *audience {
	return &audience{r: r, owners: map[string]string{}, commits: map[string]int{}}
}

func (a *audience) note(member, event, topic string, partition int32) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	name := fmt.Sprint(topic, "-", partition)
	switch owner, isOwned := a.owners[name]; {
	case event == "assigned" && isOwned && owner != member:
		a.r.t.Errorf("%s got %s, which %s owns", member, name, owner)
	case event == "assigned":
		a.owners[name] = member
	case event == "lost":
		a.r.t.Errorf("%s lost %s", member, name)
	case owner == member:
		delete(a.owners, name)
	}
}

// franz starts a franz-go member, and returns what stops it.
func (a *audience) franz(name string, options ...kgo.Opt) func() {
	on := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			for topic, partitions := range topics {
				for _, partition := range partitions {
					a.note(name, event, topic, partition)
				}
			}
		}
	}
	return a.r.client(append(options, kgo.ConsumerGroup("g"), kgo.HeartbeatInterval(200*time.Millisecond),
		kgo.OnPartitionsAssigned(on("assigned")), kgo.OnPartitionsRevoked(on("revoked")), kgo.OnPartitionsLost(on("lost")))...).Close
}

// java starts a Java member that reads and commits orders, and returns what stops it.
func (a *audience) java(name, args string) func() {
	process := Command(context.Background(), Kafka.Program(), append([]string{
		"verifiable-consumer", "--bootstrap-server", strings.Join(a.r.Bootstrap(), ","), "--group-id", "g", "--topic", "orders",
	}, strings.Fields(args)...)...)
	stdout, err := process.StdoutPipe()
	must(a.r.t, err)
	must(a.r.t, process.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			var event struct {
				Name       string
				Success    bool
				Partitions []struct {
					Topic     string
					Partition int32
				}
			}
			_ = json.Unmarshal(lines.Bytes(), &event) // Other lines are its log.
			if change, found := strings.CutPrefix(event.Name, "partitions_"); found {
				for _, at := range event.Partitions {
					a.note(name, change, at.Topic, at.Partition)
				}
			} else if event.Name == "offsets_committed" && event.Success {
				a.mutex.Lock()
				a.commits[name]++
				a.mutex.Unlock()
			}
		}
	}()
	stop := sync.OnceFunc(func() {
		_ = process.Process.Signal(syscall.SIGTERM) // It fails only if the process has ended.
		<-done
		_ = process.Wait() // A JVM reports the signal in its exit code.
	})
	a.r.t.Cleanup(stop)
	return stop
}

// mustShare waits until the members own these numbers of partitions.
func (a *audience) mustShare(want map[string]int) {
	a.r.t.Helper()
	must(a.r.t, a.r.Await(fmt.Sprint("the shares ", want), func(context.Context) error {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		shares := map[string]int{}
		for _, owner := range a.owners {
			shares[owner]++
		}
		if !maps.Equal(shares, want) {
			return fmt.Errorf("the owners are %v", a.owners)
		}
		return nil
	}))
}

func (a *audience) mustCommit(member string) {
	a.r.t.Helper()
	a.mutex.Lock()
	before := a.commits[member]
	a.mutex.Unlock()
	must(a.r.t, a.r.Await(member+" to commit", func(context.Context) error {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		if a.commits[member] == before {
			return fmt.Errorf("it has made %d commits", before)
		}
		return nil
	}))
}

func (r rig) mustListGroup(kind string) {
	r.t.Helper()
	admin := r.admin()
	must(r.t, r.Await("a stable "+kind+" group", func(ctx context.Context) error {
		groups, err := admin.ListGroupsByType(ctx, []string{kind}, "Stable")
		if err == nil && len(groups) != 1 {
			err = fmt.Errorf("they are %v", groups)
		}
		return err
	}))
}

func TestGroupChangesProtocolWhileConsuming(t *testing.T) {
	r := start(t, Spec{Nodes: Nodes(subject, Combined, 1, 2, 3), Settings: brisk})
	load, group := r.startLoad("orders", 6), r.audience()
	group.java("old", "--group-protocol classic --assignment-strategy org.apache.kafka.clients.consumer.CooperativeStickyAssignor")
	group.mustShare(map[string]int{"old": 6})

	stopNew := group.java("new", "--group-protocol consumer")
	stopFranz := group.franz("franz", kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer())
	shares := map[string]int{"old": 2, "new": 2, "franz": 2}
	group.mustShare(shares)
	r.mustListGroup("consumer")

	coordinator, _ := r.replicas("__consumer_offsets")
	coordinator.Kill()
	r.inSync("__consumer_offsets")
	group.mustCommit("old")
	group.mustCommit("new")
	group.mustShare(shares)
	mustMatch(t, r.tool("", "consumer-groups", "--describe --group g --state"), `uniform\s+Stable\s+3`)

	stopNew()
	stopFranz()
	group.mustShare(map[string]int{"old": 6})
	r.mustListGroup("classic")
	load.finish()
}

func TestPatternAndRangesFollowTheTopics(t *testing.T) {
	r := start(t, Spec{Nodes: Nodes(subject, Combined, 1), Settings: brisk})
	r.createTopic("orders", 2, nil)
	r.createTopic("other", 2, nil)
	group := r.audience()
	var stops []func()
	for _, name := range []string{"a", "b"} {
		stops = append(stops, group.franz(name, kgo.ConsumeTopics("^orders.*"), kgo.ConsumeRegex(), kgo.Balancers(kgo.RangeBalancer()), kgo.ServerSideBalancer()))
	}
	group.mustShare(map[string]int{"a": 1, "b": 1})
	r.createTopic("orders-eu", 2, nil)
	_, err := r.admin().CreatePartitions(patient(t), 2, "orders")
	must(t, err)
	group.mustShare(map[string]int{"a": 3, "b": 3})

	r.tool("", "configs", "--alter --group g --add-config consumer.session.timeout.ms=50000")
	mustMatch(t, r.tool("", "configs", "--describe --group g"), "DYNAMIC_GROUP_CONFIG:consumer.session.timeout.ms=50000")
	mustMatch(t, r.tool("", "groups", "--list"), `g\s+Consumer\s+consumer`)
	for _, stop := range stops {
		stop()
	}
	mustMatch(t, r.tool("", "consumer-groups", "--reset-offsets --group g --topic orders --to-earliest --execute"), `g\s+orders\s+3\s+0`)
	mustMatch(t, r.tool("", "consumer-groups", "--delete --group g"), "was successful")
}

func TestGroupMovesBetweenCoordinatorsOfBothEngines(t *testing.T) {
	spec := mixed(false, 1, Nodes(subject, Controller, 1), Nodes(Kafka, Broker, 11), Nodes(subject, Broker, 12))
	spec.Settings = brisk
	r := start(t, spec)
	r.createTopic("orders", 6, nil)
	group := r.audience()
	group.franz("a", kgo.ConsumeTopics("^ord.*"), kgo.ConsumeRegex(), kgo.ServerSideBalancer())
	group.franz("classic", kgo.ConsumeTopics("orders"))
	group.mustShare(map[string]int{"a": 3, "classic": 3})

	// Each coordinator goes on from the other's records, and has one more member come and go.
	for _, replicas := range [][]int32{{11, 12}, {12, 11}, {11, 12}} {
		admin := r.admin()
		_, err := admin.AlterPartitionAssignments(patient(t), kadm.AlterPartitionAssignmentsReq{"__consumer_offsets": {0: replicas}})
		must(t, err)
		r.mustBeOn("__consumer_offsets", replicas[0], replicas...)
		stop := group.franz("b", kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer())
		group.mustShare(map[string]int{"a": 2, "b": 2, "classic": 2})
		stop()
		group.mustShare(map[string]int{"a": 3, "classic": 3})
	}
}
