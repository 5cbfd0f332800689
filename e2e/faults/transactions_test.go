package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	. "ottla.dev/e2e/harness"
)

type fate int

const (
	unknown fate = iota
	committed
	aborted
)

// transactions writes each transaction's number to every partition of a topic, and remembers what it was told.
type transactions struct {
	cluster    *Cluster
	topic      string
	partitions int32
	fates      []fate
}

// write goes on until stop is done, and ends with a transaction that is committed.
func (x *transactions) write(stop context.Context) error {
	var client *kgo.Client
	for stop.Err() == nil || x.fates[len(x.fates)-1] != committed {
		if client == nil {
			var err error
			client, err = x.cluster.Client(kgo.TransactionalID(x.topic), kgo.DefaultProduceTopic(x.topic),
				kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(250*time.Millisecond))
			if err != nil {
				return err
			}
		}
		x.fates = append(x.fates, x.one(client))
		if x.fates[len(x.fates)-1] == unknown {
			client.Close()
			client = nil
		}
		time.Sleep(20 * time.Millisecond)
	}
	client.Close()
	return nil
}

func (x *transactions) one(client *kgo.Client) fate {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	var records []*kgo.Record
	for partition := range x.partitions {
		records = append(records, &kgo.Record{Partition: partition, Value: []byte(strconv.Itoa(len(x.fates)))})
	}
	commits := rand.IntN(4) > 0
	if client.BeginTransaction() != nil || client.ProduceSync(ctx, records...).FirstErr() != nil ||
		client.EndTransaction(ctx, kgo.TransactionEndTry(commits)) != nil {
		return unknown
	}
	if commits {
		return committed
	}
	return aborted
}

// verify checks that every partition shows the same transactions, once each: all that committed, and none that aborted.
func (x *transactions) verify(ctx context.Context) error {
	consumer, err := x.cluster.Client(kgo.ConsumeTopics(x.topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer consumer.Close()
	seen := make([][]int, x.partitions)
	for slices.ContainsFunc(seen, func(numbers []int) bool { return !slices.Contains(numbers, len(x.fates)-1) }) {
		fetches := consumer.PollFetches(ctx)
		if ctx.Err() != nil {
			return fmt.Errorf("transaction %d never showed: %w", len(x.fates)-1, fetches.Err())
		}
		for record := range fetches.RecordsAll() {
			number, _ := strconv.Atoi(string(record.Value))
			seen[record.Partition] = append(seen[record.Partition], number)
		}
	}
	var want []int
	for number, fate := range x.fates {
		if _, found := slices.BinarySearch(seen[0], number); fate == committed || fate == unknown && found {
			want = append(want, number)
		}
	}
	for partition, numbers := range seen {
		if !slices.Equal(numbers, want) {
			return fmt.Errorf("partition %d shows transactions %v, and should show %v", partition, numbers, want)
		}
	}
	return nil
}
