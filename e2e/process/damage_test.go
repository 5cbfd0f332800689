package process

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	. "ottla.dev/e2e/harness"
)

var (
	damagesAllFiles = flag.Bool("all-damage", false, "apply every damage to every kind of file, and not only a seeded subset")
	damageSeed      = flag.Uint64("damage-seed", 1, "the seed that picks the cases, and the bytes that each one changes")
)

// nodeState is what the node is doing when its file is damaged.
type nodeState string

const (
	stateStopped nodeState = "stopped"
	stateKilled  nodeState = "killed"
	stateRunning nodeState = "running"
)

// damageRound is one cluster of combined nodes, of which one has files damaged once.
type damageRound struct {
	casePicker
	t         *testing.T
	nodeCount int
	state     nodeState
}

// TestDamageToAnyFile runs rounds until one finds no case left. Without -all-damage it runs only the first of each sweep,
// and sweeps the files that a whole node shares in only one state.
func TestDamageToAnyFile(t *testing.T) {
	if subject != Ottla {
		t.Skip("Apache Kafka does not repair its files")
	}
	// Each returns whether it found a case to apply.
	scopes := map[string]func(damageRound) bool{
		"partition":         damageRound.damagePartitions,
		"log-directory":     damageRound.damageLogDirectory,
		"metadata-leader":   func(d damageRound) bool { return d.damageMetadata(true) },
		"metadata-follower": func(d damageRound) bool { return d.damageMetadata(false) },
	}
	states, sweepCount := []nodeState{stateKilled, stateStopped, stateRunning}, *damageSeed
	for _, scope := range slices.Sorted(maps.Keys(scopes)) {
		for _, nodeCount := range []int{3, 1} {
			sweepCount++
			for index, state := range states {
				isSelected := *damagesAllFiles || scope == "partition" || sweepCount%3 == uint64(index)
				if !isSelected || scope == "metadata-follower" && nodeCount == 1 {
					continue
				}
				t.Run(fmt.Sprintf("%s_%d-nodes_%s", scope, nodeCount, state), func(t *testing.T) {
					t.Parallel()
					runSweep(t, scopes[scope], damageRound{nodeCount: nodeCount, state: state})
				})
			}
		}
	}
}

func runSweep(t *testing.T, runRound func(damageRound) bool, round damageRound) {
	nameHash := fnv.New64()
	nameHash.Write([]byte(t.Name()))
	round.casePicker = casePicker{rand.New(rand.NewPCG(*damageSeed, nameHash.Sum64())), map[string]bool{}}
	for index := 0; index == 0 || *damagesAllFiles; index++ {
		pickedCount := len(round.picked)
		t.Run(fmt.Sprint("round-", index), func(t *testing.T) {
			round.t = t
			if !runRound(round) && index == 0 {
				t.Error("there was no file to damage")
			}
		})
		if len(round.picked) == pickedCount {
			break
		}
	}
	t.Logf("%d cases with -damage-seed=%d", len(round.picked), *damageSeed)
}

func (d damageRound) startCluster() rig {
	spec := combined([]int32{1, 2, 3}[:d.nodeCount]...)
	for _, node := range spec.Nodes {
		node.OwnMetadataDir = true
	}
	settings := maps.Clone(eagerCleaner)
	settings["ottla.scrub.interval.ms"] = "500"
	// Several segments and two snapshots.
	settings["metadata.log.segment.bytes"], settings["metadata.log.max.record.bytes.between.snapshots"] = "1000", "2500"
	return startWith(d.t, spec, settings)
}

// enterState stops or kills node, if the round's state says so.
func (d damageRound) enterState(node *Node) {
	switch d.state {
	case stateStopped:
		must(d.t, node.Stop())
	case stateKilled:
		node.Kill()
	}
}

// damagePartitions damages one file in each partition of node 1.
func (d damageRound) damagePartitions() bool {
	partitionCount := int32(8)
	if *damagesAllFiles {
		partitionCount = 24
	}
	w := createDamageWorkload(d.startCluster(), partitionCount)
	d.enterState(w.Node(1))
	hasCase := false
	for _, p := range w.partitions {
		role := p.topic + " leader"
		if d.nodeCount > 1 && p.index%2 == 1 {
			role = p.topic + " follower"
		}
		dir, wasEmpty := filepath.Join(w.Node(1).DataDir(), p.String()), false
		kinds := classifyFiles(d.t, dir, func(string) bool { return false })
		var segmentOffsets offsetRange
		if d.state == stateStopped {
			_, err := Run("", Ottla.Program(), "log", "verify", dir)
			must(d.t, err)
		}
		picked, found := d.damageOneFile(d.t, role, kinds, func(c damageCase) {
			segmentOffsets = w.findSegmentOffsets(p, c.path)
			info, err := os.Stat(c.path)
			wasEmpty = err == nil && info.Size() == 0
		})
		// Nothing records which snapshots a log has, since it needs none of them.
		if isOptional := picked.damage == "deleted" && filepath.Ext(picked.path) == ".snapshot"; found && d.state == stateStopped && !wasEmpty && !isOptional {
			output, _ := Run("", Ottla.Program(), "log", "verify", dir)
			if err := match(output.Stdout, `STATE +damaged`, regexp.QuoteMeta(filepath.Base(picked.path))); err != nil {
				d.t.Errorf("log verify after %s: %v", picked, err)
			}
		}
		if p.damage = "undamaged"; found {
			p.damage, hasCase = picked.String(), true
		}
		if found && d.nodeCount == 1 {
			p.mayLose = segmentOffsets
		}
	}
	if hasCase {
		d.checkPartitions(w)
	}
	return hasCase
}

var partitionDirPattern = regexp.MustCompile(`-\d+$`)

// damageLogDirectory damages one file that the partitions of node 1 share. Of three nodes, it leads half of them.
func (d damageRound) damageLogDirectory() bool {
	w := createDamageWorkload(d.startCluster(), 2)
	d.enterState(w.Node(1))
	kinds := classifyFiles(d.t, w.Node(1).DataDir(), partitionDirPattern.MatchString)
	picked, found := d.damageOneFile(d.t, "broker", kinds, func(damageCase) {})
	if found {
		d.t.Log(picked)
		for _, p := range w.partitions {
			p.damage = picked.String()
		}
		d.checkPartitions(w)
	}
	return found
}

// checkPartitions reads all records with node 1 as it returns, with it as the leader, and after it has led and restarted.
func (d damageRound) checkPartitions(w *damageWorkload) {
	if d.state == stateRunning {
		// A few passes of the scrubber. The checks that follow also wait for a repair that takes longer.
		time.Sleep(2 * time.Second)
	}
	must(d.t, w.Start())
	w.waitForFullISR(nil)
	w.checkRecords("after the damage")
	if d.nodeCount > 1 {
		w.moveLeaders(func(*trackedPartition) int32 { return 1 })
		w.checkRecords("with the damaged replica as the leader")
	}
	must(d.t, w.Node(1).Stop())
	must(d.t, w.Start())
	w.waitForFullISR(nil)
	w.checkRecords("after another restart")
	w.waitForEqualReplicas()
}

// damageMetadata damages one file in the metadata directory of the quorum's leader, or of another voter.
func (d damageRound) damageMetadata(isLeader bool) bool {
	r, topics := d.startCluster(), numbered("topic-", 12)
	for index, topic := range topics {
		if index == len(topics)/2 { // Another leader epoch.
			must(d.t, r.activeController().Stop())
			must(d.t, r.Start())
		}
		r.createTopic(topic, 2, nil)
	}
	r.write(topics[0], "acknowledged")
	victim, role := r.activeController(), "quorum leader"
	if !isLeader {
		victim, role = r.Node(victim.ID%3+1), "voter"
	}
	d.enterState(victim)
	kinds := classifyFiles(d.t, victim.DataDir()+"-metadata", func(string) bool { return false })
	if !*damagesAllFiles {
		// The one case of a quick run goes to the file that has the latest records.
		segments := files(d.t, victim, "__cluster_metadata-0", "*.log")
		segments = slices.DeleteFunc(segments, func(path string) bool {
			info, err := os.Stat(path)
			return err != nil || info.Size() == 0
		})
		kinds = map[string]string{"last written segment": segments[len(segments)-1]}
	}
	picked, found := d.damageOneFile(d.t, role, kinds, func(damageCase) {})
	if !found {
		return false
	}
	d.t.Log(picked)
	if d.state == stateRunning {
		topics = append(topics, "while-damaged")
		r.createTopic("while-damaged", 1, nil)
		must(d.t, victim.Stop())
	}
	// As the operator does before every start.
	_, err := Run("", Ottla.Program(), "format", "-t", r.ID, "-c", victim.ConfigFile(), "--ignore-formatted", "--no-initial-controllers")
	must(d.t, err)

	err = r.Start()
	if err != nil && d.nodeCount == 1 && d.state == stateKilled && filepath.Ext(picked.path) == ".log" {
		recoverSoleVoter(r, victim)
		return true
	}
	must(d.t, err)
	if d.nodeCount > 1 {
		forceQuorumLeader(r, victim)
	}
	for _, topic := range topics {
		r.inSync(topic)
	}
	r.mustHold(topics[0], "acknowledged")
	must(d.t, r.Await("`ottla log verify` to pass", func(context.Context) error {
		_, err := Run("", Ottla.Program(), "log", "verify", victim.DataDir()+"-metadata")
		return err
	}))
	return true
}

// forceQuorumLeader leaves node as the only running voter with the whole log, so that nothing works unless it can lead.
func forceQuorumLeader(r rig, node *Node) {
	leader := r.activeController()
	if leader == node {
		return
	}
	lagging := r.Node(1 + 2 + 3 - leader.ID - node.ID)
	must(r.t, lagging.Stop())
	must(r.t, r.Await("a commit without the stopped voter", func(ctx context.Context) error {
		_, err := r.admin().CreateTopic(ctx, 1, 1, nil, "on-two-voters")
		if errors.Is(err, kerr.TopicAlreadyExists) {
			return nil
		}
		return err
	}))
	leader.Kill()
	must(r.t, lagging.Start())
	r.activeController()
	must(r.t, r.Start())
	r.inSync("on-two-voters")
}

// recoverSoleVoter checks the message with which node has refused to start, and runs the command that it names.
func recoverSoleVoter(r rig, node *Node) {
	node.Kill()
	output, err := os.ReadFile(node.LogFile())
	must(r.t, err)
	mustMatch(r.t, string(output), `__cluster_metadata-0/\d+\.log at byte \d+`, `at offsets \d+\.\.\d+`, `--log-end \d+:\d+`)
	logEnd := regexp.MustCompile(`ottla quorum recover FILE --log-end (\d+:\d+)`).FindSubmatch(output)[1]
	_, err = Run("", Ottla.Program(), "quorum", "recover", node.ConfigFile(), "--log-end", string(logEnd))
	must(r.t, err)
	must(r.t, r.Start())
	r.createTopic("after-recovery", 1, nil)
}
