// Package differential sends the same requests, valid and invalid, to Ottla and to Apache Kafka, in every version of
// every API that Ottla advertises, and compares the replies field by field.
package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	. "ottla.dev/e2e/harness"
)

// A script talks to one cluster. It is played once for each version of each API that it is about.
type script struct {
	about []kmsg.Key
	play  func(*session)
}

func about(play func(*session), keys ...kmsg.Key) script { return script{keys, play} }

var scripts = slices.Concat(recordScripts, topicScripts, clusterScripts, groupScripts, transactionScripts, controllerScripts, securityScripts)

// subject is a cluster of one engine. Node 1 is the controller, and leads all that a script does not place elsewhere.
type subject struct {
	*Cluster
	// broker and controller are what the listeners advertise.
	broker, controller versions
}

type versions map[kmsg.Key]kmsg.ApiVersionsResponseApiKey

func launch(t *testing.T, engine Engine, security Security) *subject {
	cluster, err := New(t.TempDir(), Spec{
		Security:   security,
		Nodes:      slices.Concat(Nodes(engine, Combined, 1), Nodes(engine, Broker, 2, 3)),
		FormatArgs: []string{"--feature", "share.version=0", "--feature", "streams.version=0"},
		Settings: Settings{
			"auto.create.topics.enable": "true", "auto.leader.rebalance.enable": "false",
			"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "2",
			// Kafka would spend most of the test in these waits.
			"controller.quorum.append.linger.ms": "0", "group.coordinator.append.linger.ms": "0",
			"replica.fetch.wait.max.ms": "50", "replica.fetch.backoff.ms": "20",
			"group.consumer.assignment.interval.ms": "0", "group.consumer.assignor.offload.enable": "false",
		},
	})
	must(t, err)
	t.Cleanup(func() {
		cluster.Kill()
		if t.Failed() {
			t.Logf("%s:\n%s", cluster.Node(1), cluster.Node(1).LogTail(40))
		}
	})
	must(t, cluster.Start())
	node := cluster.Node(1)
	return &subject{cluster, advertised(t, cluster, node.BrokerAddr), advertised(t, cluster, node.ControllerAddr)}
}

func advertised(t *testing.T, cluster *Cluster, addr string) versions {
	response, err := cluster.Ask(t.Context(), addr, &kmsg.ApiVersionsRequest{ClientSoftwareName: "test", ClientSoftwareVersion: "1", NodeID: -1})
	must(t, err)
	apis := versions{}
	for _, api := range response.(*kmsg.ApiVersionsResponse).ApiKeys {
		if api.ApiKey == kmsg.Produce.Int16() {
			api.MinVersion = 3 // Both list the older ones only for librdkafka's sake, and refuse them.
		}
		apis[kmsg.Key(api.ApiKey)] = api
	}
	return apis
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRepliesAgreeWithKafka(t *testing.T) {
	pair := launchBoth(t, "")
	for _, key := range slices.Sorted(maps.Keys(pair.served)) {
		for version := pair.served[key].MinVersion; version <= pair.served[key].MaxVersion; version++ {
			pair.run(t, key, version, func(*session) {})
		}
	}
	if pair.conclude(t, intended) {
		checkPage(t, pair.ours, pair.theirs)
	}
}

// pair is a cluster of each engine, and what comparing them has found so far.
type pair struct {
	ours, theirs    *subject
	served          versions
	used            map[*difference]bool
	replies, fields int
	// isPartial is set if -run has left out some versions.
	isPartial bool
}

func launchBoth(t *testing.T, security Security) *pair {
	p := &pair{ours: launch(t, Ottla, security), theirs: launch(t, Kafka, security), used: map[*difference]bool{}}
	p.served = maps.Clone(p.ours.controller)
	maps.Copy(p.served, p.ours.broker)
	p.play(t, "setup", -1, 0, placeCoordinators)
	return p
}

// run plays the script of one version of an API, after prepare.
func (p *pair) run(t *testing.T, key kmsg.Key, version int16, prepare func(*session)) {
	name, ran := fmt.Sprintf("%s-v%d", key.Name(), version), false
	t.Run(name, func(t *testing.T) {
		index := slices.IndexFunc(scripts, func(s script) bool { return slices.Contains(s.about, key) })
		if ran = true; index < 0 {
			t.Fatal("this API is advertised, and no script is about it")
		}
		if p.play(t, name, key, version, func(s *session) { prepare(s); scripts[index].play(s) }) == 0 {
			t.Error("the script has no request of this API")
		}
	})
	p.isPartial = p.isPartial || !ran
}

// play returns how many replies it has compared.
func (p *pair) play(t *testing.T, name string, key kmsg.Key, version int16, play func(*session)) int {
	var sessions [2]*session
	var playing sync.WaitGroup
	for i, cluster := range []*subject{p.ours, p.theirs} {
		sessions[i] = &session{subject: cluster, served: p.served, name: name, key: key, version: version}
		playing.Go(func() { sessions[i].play(play) })
	}
	playing.Wait()
	for _, s := range sessions {
		if s.failure != nil {
			t.Fatalf("on %s: %v", s.Node(1).Engine, s.failure)
		}
	}
	for i, reply := range sessions[0].transcript {
		p.replies, p.fields = p.replies+1, p.fields+len(reply.fields)
		compare(t, reply, sessions[1].transcript[i], p.used)
	}
	return len(sessions[0].transcript)
}

// conclude reports whether everything was played, in which case each of the expected differences must have shown.
func (p *pair) conclude(t *testing.T, expected []*difference) bool {
	must(t, p.ours.Crashed())
	t.Logf("compared %d fields of %d replies", p.fields, p.replies)
	for _, difference := range expected {
		if !p.isPartial && !p.used[difference] {
			t.Errorf("this difference is gone: %s", difference.what)
		}
	}
	return !p.isPartial
}

func compare(t *testing.T, ours, theirs reply, used map[*difference]bool) {
	paths := maps.Clone(ours.fields)
	maps.Copy(paths, theirs.fields)
	var absent []string
	intended := slices.Concat(intended, intendedWithACLs)
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		our, their := ours.fields[path], theirs.fields[path]
		if our == their || slices.ContainsFunc(absent, func(parent string) bool { return strings.HasPrefix(path, parent+".") }) {
			continue
		}
		if our == "" || their == "" {
			absent = append(absent, path)
		}
		line := fmt.Sprintf("%s: %s: ours %s, Kafka's %s (%s)", ours.label, path, orAbsent(our), orAbsent(their), ours.role)
		if index := slices.IndexFunc(intended, func(d *difference) bool { return d.lines.MatchString(line) }); index >= 0 {
			used[intended[index]] = true
		} else {
			t.Error(line)
		}
	}
}

func orAbsent(value string) string {
	if value == "" {
		return "absent"
	}
	return value
}
