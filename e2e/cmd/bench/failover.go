package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/harness"
)

const (
	writeEvery   = 5 * time.Millisecond
	retryAfter   = 10 * time.Millisecond
	requestLimit = 600 * time.Millisecond
)

// measureFailover reports the longest wait of any write, in seconds, around each kind of failure.
func measureFailover(ctx context.Context, stage stage, report func(string, float64)) error {
	// The fault strikes the node that the writes depend on. The cluster is whole again before the next.
	play := func(cluster *harness.Cluster, name string, writes writes, fault func(*harness.Node)) error {
		if err := cluster.StartInOrder(); err != nil {
			return err
		}
		client, err := cluster.Client(kgo.RetryBackoffFn(func(int) time.Duration { return retryAfter }),
			kgo.MetadataMinAge(retryAfter), kgo.DialTimeout(requestLimit), kgo.ProducerLinger(0),
			kgo.ProduceRequestTimeout(requestLimit/2), kgo.RequestTimeoutOverhead(requestLimit/2), kgo.DisableClientMetrics())
		if err != nil {
			return err
		}
		defer client.Close()
		victim, write, err := writes(cluster, client)
		if err != nil {
			return err
		}
		wait, err := longestWait(ctx, write, func() { fault(victim) })
		victim.Kill()
		if err == nil {
			report(name+", s", wait.Seconds())
		}
		return err
	}
	separate := append(harness.Nodes(stage.engine, harness.Controller, 1, 2, 3), harness.Nodes(stage.engine, harness.Broker, 11, 12, 13)...)
	err := stage.withCluster(separate, func(cluster *harness.Cluster) error {
		for _, each := range []struct {
			name   string
			writes writes
			fault  func(*harness.Node)
		}{
			{"kill -9 of a partition's leader", records, (*harness.Node).Kill},
			{"SIGSTOP of a partition's leader", records, (*harness.Node).Freeze},
			{"kill -9 of the active controller", settings, (*harness.Node).Kill},
			{"SIGTERM of the active controller", settings, func(node *harness.Node) { _ = node.Stop() }},
		} {
			if err := play(cluster, each.name, each.writes, each.fault); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return stage.withCluster(harness.Nodes(stage.engine, harness.Combined, 1, 2, 3), func(cluster *harness.Cluster) error {
		return play(cluster, "kill -9 of a leader that also leads the quorum", records, (*harness.Node).Kill)
	})
}

// writes prepares a kind of write, and names the node that it depends on.
type writes func(*harness.Cluster, *kgo.Client) (*harness.Node, func(context.Context) error, error)

// records go to the quorum's leader, if that is a broker.
func records(cluster *harness.Cluster, client *kgo.Client) (*harness.Node, func(context.Context) error, error) {
	victim, err := cluster.AwaitQuorum()
	if err != nil {
		return nil, nil, err
	}
	if !victim.IsBroker() {
		victim = cluster.Brokers()[0]
	}
	for {
		topic := fmt.Sprint("failover-", time.Now().UnixNano())
		created, err := cluster.CreateTopic(topic, 1, nil)
		if err != nil || created[0].Leader == victim.ID {
			return victim, func(ctx context.Context) error {
				return client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("x")}).FirstErr()
			}, err
		}
	}
}

func settings(cluster *harness.Cluster, client *kgo.Client) (*harness.Node, func(context.Context) error, error) {
	topic := fmt.Sprint("failover-", time.Now().UnixNano())
	if _, err := cluster.CreateTopic(topic, 1, nil); err != nil {
		return nil, nil, err
	}
	victim, err := cluster.AwaitQuorum()
	return victim, func(ctx context.Context) error {
		setting := []kadm.AlterConfig{{Name: "retention.ms", Value: new(fmt.Sprint(time.Now().UnixMicro()))}}
		for ; ctx.Err() == nil; time.Sleep(retryAfter) {
			attempt, cancel := context.WithTimeout(ctx, requestLimit)
			altered, err := kadm.NewClient(client).AlterTopicConfigs(attempt, setting, topic)
			cancel()
			if err == nil && altered[0].Err == nil {
				return nil
			}
		}
		return ctx.Err()
	}, err
}

// longestWait writes one after another, from before the fault until 200 more writes have succeeded.
func longestWait(ctx context.Context, write func(context.Context) error, fault func()) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	var striking sync.WaitGroup
	defer striking.Wait()
	var longest time.Duration
	for count := -100; count < 200; count++ {
		if count == 0 {
			longest = 0
			striking.Go(fault)
		}
		began := time.Now()
		if err := write(ctx); err != nil {
			return 0, err
		}
		longest = max(longest, time.Since(began))
		time.Sleep(time.Until(began.Add(writeEvery)))
	}
	return longest, nil
}
