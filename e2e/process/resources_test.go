package process

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestMoreActivePartitionsThanDescriptors(t *testing.T) {
	t.Parallel()
	const partitionCount, roundCount = 1200, 3
	spec := combined(1)
	node := spec.Nodes[0]
	node.Wrapper = []string{"prlimit", "--nofile=1024:1024"}
	r := start(t, spec)
	r.createTopic("wide", partitionCount, nil)
	client := r.client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for range roundCount {
		var records []*kgo.Record
		for partition := range int32(partitionCount) {
			records = append(records, &kgo.Record{Topic: "wide", Partition: partition, Value: []byte("value")})
		}
		// An idempotent producer ignores its context while a request is unanswered, so wait with a timeout of our own.
		result := make(chan error, 1)
		go func() { result <- client.ProduceSync(t.Context(), records...).FirstErr() }()
		must(t, r.Await("the records to be acknowledged", func(context.Context) error {
			if len(result) == 0 {
				return errors.New("the producer is still waiting")
			}
			return nil
		}))
		must(t, <-result)
	}
	r.read("wide", partitionCount*roundCount)

	node.Kill()
	must(t, r.Start())
	if recordCount := len(r.read("wide", partitionCount*roundCount)); recordCount != partitionCount*roundCount {
		t.Fatalf("read %d records after the restart, expected %d", recordCount, partitionCount*roundCount)
	}
}
