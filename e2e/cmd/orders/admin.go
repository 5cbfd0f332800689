package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// printLayout shows the tests the cluster as a client sees it, so that they need not take the operator's word.
func printLayout(admin *kadm.Client) error {
	metadata, err := admin.Metadata(context.Background())
	if err != nil {
		return err
	}
	type topic struct {
		Partitions []kadm.PartitionDetail
		Settings   map[string]string
	}
	racks, topics := map[int32]*string{}, map[string]topic{}
	for _, broker := range metadata.Brokers {
		racks[broker.NodeID] = broker.Rack
	}
	described, err := admin.DescribeTopicConfigs(context.Background(), metadata.Topics.Names()...)
	if err != nil {
		return err
	}
	for _, resource := range described {
		settings := map[string]string{}
		for _, setting := range resource.Configs {
			if setting.Source != kmsg.ConfigSourceDefaultConfig {
				settings[setting.Key] = setting.MaybeValue()
			}
		}
		partitions := metadata.Topics[resource.Name].Partitions.Sorted()
		for i := range partitions {
			partitions[i].Err = nil
		}
		topics[resource.Name] = topic{partitions, settings}
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]any{"Racks": racks, "Topics": topics})
}

func setTopicSetting(admin *kadm.Client, topic, key, value string) error {
	results, err := admin.AlterTopicConfigs(context.Background(), []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
	if err != nil {
		return err
	}
	return results[0].Err
}

// skew makes the broker with the lowest id the preferred leader of every partition.
func skew(admin *kadm.Client) error {
	topics, err := admin.ListTopics(context.Background(), topic)
	if err != nil {
		return err
	}
	var request kadm.AlterPartitionAssignmentsReq
	for index, partition := range topics[topic].Partitions {
		request.Assign(topic, index, slices.Sorted(slices.Values(partition.Replicas)))
	}
	results, err := admin.AlterPartitionAssignments(context.Background(), request)
	return errors.Join(err, results.Error())
}

// printCount reads the topic to its end.
func printCount(client *kgo.Client) error {
	client.AddConsumeTopics(topic)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	for errors.Join(err, ends.Error()) != nil {
		if ctx.Err() != nil {
			return errors.Join(err, ends.Error())
		}
		time.Sleep(100 * time.Millisecond)
		ends, err = kadm.NewClient(client).ListEndOffsets(ctx, topic)
	}
	var total, read int64
	ends.Each(func(end kadm.ListedOffset) { total += end.Offset })
	for read < total && ctx.Err() == nil {
		read += int64(client.PollFetches(ctx).NumRecords())
	}
	fmt.Println(read)
	return ctx.Err()
}
