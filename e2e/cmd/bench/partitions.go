package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/harness"
)

const manyTopics, partitionsEach = 20, 500

// measureManyPartitions takes three nodes through a life with 10,000 partitions of three replicas.
func measureManyPartitions(ctx context.Context, stage stage, report func(string, float64)) error {
	var topics []string
	for index := range manyTopics {
		topics = append(topics, fmt.Sprint("many-", index))
	}
	return stage.withCluster(harness.Nodes(stage.engine, harness.Combined, 1, 2, 3), func(cluster *harness.Cluster) error {
		if err := timeStep(report, "From launch to serving, empty", cluster.Start); err != nil {
			return err
		}
		if err := timeStep(report, "Create 10,000 partitions and write to each", func() error { return fill(ctx, cluster, topics) }); err != nil {
			return err
		}
		time.Sleep(25 * time.Second) // For the work that follows the writes.
		before, beforeErr := readUsage(cluster)
		time.Sleep(10 * time.Second)
		after, err := readUsage(cluster)
		if err = errors.Join(beforeErr, err); err != nil {
			return err
		}
		report("Idle CPU of the three nodes, cores", (after.nodes-before.nodes).Seconds()/after.at.Sub(before.at).Seconds())
		report("Peak resident memory of a node, MiB", float64(after.peakKiB)/1024)
		cluster.Kill()
		return timeStep(report, "From kill -9 of all until every replica is in sync", func() error {
			err := cluster.Start()
			// Kafka's recovery can outlast the harness's patience.
			for more := 0; more < 2 && err != nil && cluster.Crashed() == nil; more++ {
				err = cluster.AwaitBrokers()
			}
			for _, topic := range topics {
				if err == nil {
					_, err = cluster.AwaitInSync(topic)
				}
			}
			return err
		})
	})
}

func fill(ctx context.Context, cluster *harness.Cluster, topics []string) error {
	client, err := cluster.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1),
		kgo.MetadataMinAge(250*time.Millisecond), kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	defer client.Close()
	var records []*kgo.Record
	for _, topic := range topics {
		if _, err := kadm.NewClient(client).CreateTopic(ctx, partitionsEach, -1, nil, topic); err != nil {
			return err
		}
		for partition := range int32(partitionsEach) {
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte("x")})
		}
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}
