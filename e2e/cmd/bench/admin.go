package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"ottla.dev/e2e/harness"
)

// admin is clients that each make a topic, change it, look around and delete it, over and over.
type admin struct {
	lanes
	topic string
}

func newAdmin(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	lanes, err := newLanes(cluster, workload.producers, noOptions)
	return &admin{lanes, topic}, err
}

func (a *admin) run(ctx context.Context, length time.Duration) (work, error) {
	latencies, err := a.repeat(ctx, length, a.administer)
	return timed(latencies), err
}

func (a *admin) administer(ctx context.Context, lane int) error {
	client, brief := kadm.NewClient(a.lanes[lane]), fmt.Sprint(a.topic, "-", lane, "-", time.Since(epoch).Nanoseconds())
	if _, err := client.CreateTopic(ctx, 3, -1, nil, brief); err != nil {
		return err
	}
	// The rest of the reads and changes go to the topic that stays, since a broker may not know the new one yet.
	setting := []kadm.AlterConfig{{Name: "retention.bytes", Value: new(fmt.Sprint(time.Now().UnixMicro()))}}
	altered, err := client.AlterTopicConfigs(ctx, setting, a.topic)
	if err != nil {
		return err
	}
	described, err := client.DescribeTopicConfigs(ctx, a.topic)
	if err != nil {
		return err
	}
	offsets, offsetsErr := client.ListEndOffsets(ctx, a.topic)
	_, groupsErr := client.ListGroups(ctx)
	_, err = client.DeleteTopic(ctx, brief)
	return cmp.Or(altered[0].Err, described[0].Err, offsetsErr, offsets.Error(), groupsErr, err)
}
