package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"ottla.dev/e2e/harness"
)

const compactedRecords, compactedKeys = 3_000_000, 300_000

// compaction is a topic that is filled beforehand, and then given the policy. So every engine has the same to do.
type compaction struct{ backlog }

func newCompaction(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	backlog, err := newBacklog(cluster, workload, topic)
	return &compaction{backlog}, err
}

func (c *compaction) prepare(ctx context.Context) error {
	return c.fill(ctx, compactedRecords, func() []byte { return binary.BigEndian.AppendUint64(nil, mathrand.Uint64N(compactedKeys)) })
}

func (c *compaction) run(ctx context.Context, _ time.Duration) (work, error) {
	policy := []kadm.AlterConfig{{Name: "cleanup.policy", Value: kadm.StringPtr("compact")}}
	altered, err := kadm.NewClient(c.client).AlterTopicConfigs(ctx, policy, c.topic)
	if err != nil {
		return work{}, err
	}
	return work{count: compactedRecords}, cmp.Or(altered[0].Err, c.cluster.Await("every replica to be compacted", c.check))
}

// check looks for the start of each replica's active segment in its cleaner's checkpoint.
func (c *compaction) check(context.Context) error {
	for _, node := range c.cluster.Nodes {
		checkpoint, err := os.ReadFile(filepath.Join(node.DataDir(), "cleaner-offset-checkpoint"))
		if err != nil {
			return err
		}
		for partition := range partitions {
			segments, _ := filepath.Glob(filepath.Join(node.DataDir(), fmt.Sprint(c.topic, "-", partition), "*.log"))
			active := strings.TrimLeft(strings.TrimSuffix(filepath.Base(slices.Max(segments)), ".log"), "0")
			if !strings.Contains(string(checkpoint), fmt.Sprintf("\n%s %d %s\n", c.topic, partition, active)) {
				return fmt.Errorf("partition %d on %s is not clean up to %s", partition, node, active)
			}
		}
	}
	return nil
}
