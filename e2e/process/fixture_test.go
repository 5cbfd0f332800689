package process

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

var newFixture = flag.String("write-fixture", "", "write testdata/releases/NAME.tar.gz with this build")

// The voter is in the settings and not in the log, so that the node can have other ports each time.
func fixtureSpec() Spec {
	settings := fewCoordinators(Settings{"log.retention.ms": "-1", "offsets.retention.minutes": "100000000"})
	settings["metadata.log.max.record.bytes.between.snapshots"] = "2000"
	return Spec{Nodes: withDirs(1, Nodes(Ottla, Combined, 1)), StaticQuorum: true, Security: SCRAM, Settings: settings}
}

// Each fixture is the directories of a node that lost its power. None may ever be rewritten.
func TestTheDirectoriesOfEveryReleaseOpen(t *testing.T) {
	if *newFixture != "" {
		writeFixture(t, filepath.Join("testdata", "releases", *newFixture+".tar.gz"))
	}
	fixtures, _ := filepath.Glob("testdata/releases/*.tar.gz") // The pattern is sound.
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			r := format(t, fixtureSpec())
			for _, dir := range r.Node(1).DataDirs() {
				must(t, os.RemoveAll(dir))
			}
			_, err := Run("", "tar", "-xzf", fixture, "-C", r.Node(1).Dir)
			must(t, err)
			must(t, r.Start())

			mustMatch(t, r.Node(1).LogTail(1000), `whole=true`)
			mustEqual(t, values(poll(t, r.patientClient(append(r.asApp(), kgo.ConsumeTopics("orders"))), 20)), numbered("order ", 20))
			r.mustKeepAppOut("journalled")
			r.mustHold("journalled", "only in the journal")
			r.mustHaveSetting("payments", "cleanup.policy", "compact")
			r.transactor("open").identity() // A successor aborts what was left open.
			r.mustRead("payments", 0, kgo.ReadCommitted(), "a=committed")
			r.mustRead("payments", 0, kgo.ReadUncommitted(), "a=committed", "a=aborted", "a=open")
			must(t, r.Await("the group's offset", func(ctx context.Context) error {
				offset, err := r.stableOffset(ctx, r.client(), "classic", "orders")
				if err == nil && offset != 7 {
					return fmt.Errorf("it is %d", offset)
				}
				return err
			}))
		})
	}
}

func writeFixture(t *testing.T, path string) {
	r := start(t, fixtureSpec())
	r.enrolApp()
	r.createTopic("orders", 1, nil)
	r.write("orders", numbered("order ", 20)...)
	var position kadm.Offsets
	position.AddOffset("orders", 0, 7, -1)
	must(t, r.admin().CommitAllOffsets(patient(t), "classic", position))
	// A clean stop writes indexes, snapshots and checkpoints.
	must(t, r.Stop())
	must(t, r.Start())

	r.createTopic("payments", 1, Settings{"cleanup.policy": "compact"})
	r.transactor("ended").begin("payments", "a=committed").end(kgo.TryCommit)
	r.transactor("ended").begin("payments", "a=aborted").end(kgo.TryAbort)
	r.transactor("open").begin("payments", "a=open")
	r.createTopic("journalled", 1, nil)
	r.write("journalled", "only in the journal")
	r.Kill()
	must(t, os.Truncate(files(t, r.Node(1), "journalled-0", "*.log")[0], 0))
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	_, err := Run("", "tar", "-czf", path, "--owner=0", "--group=0", "-C", r.Node(1).Dir, "data", "data-1")
	must(t, err)
}
