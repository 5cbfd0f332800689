package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ottla.dev/e2e/harness"
)

func noOptions(int) []kgo.Opt { return nil }

// commits is groups that each commit an offset for every partition, one commit after another.
type commits struct {
	lanes
	topic   string
	topicID [16]byte
	last    []int64
}

func newCommits(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	c := &commits{topic: topic, last: make([]int64, workload.producers)}
	err := cluster.Admin(func(ctx context.Context, admin *kadm.Client) error {
		topics, err := admin.ListTopics(ctx, topic)
		c.topicID = topics[topic].ID
		return err
	})
	if err == nil {
		c.lanes, err = newLanes(cluster, workload.producers, noOptions)
	}
	return c, err
}

func (c *commits) group(lane int) string { return fmt.Sprint(c.topic, "-", lane) }

func (c *commits) run(ctx context.Context, length time.Duration) (work, error) {
	latencies, err := c.repeat(ctx, length, c.commit)
	return timed(latencies), cmp.Or(err, c.each(func(lane int) error {
		offsets, err := kadm.NewClient(c.lanes[lane]).FetchOffsets(ctx, c.group(lane))
		if found, _ := offsets.Lookup(c.topic, partitions-1); err == nil && found.At != c.last[lane] {
			return fmt.Errorf("offset %d was committed, and %d is fetched", c.last[lane], found.At)
		}
		return err
	}))
}

func (c *commits) commit(ctx context.Context, lane int) error {
	c.last[lane]++
	topic := kmsg.OffsetCommitRequestTopic{Topic: c.topic, TopicID: c.topicID}
	for partition := range int32(partitions) {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: c.last[lane], LeaderEpoch: -1})
	}
	request := kmsg.NewOffsetCommitRequest()
	request.Group, request.Topics = c.group(lane), []kmsg.OffsetCommitRequestTopic{topic}
	response, err := request.RequestWith(ctx, c.lanes[lane])
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

// rebalances is one classic group whose members all join again as soon as all have their assignments. They speak the
// protocol themselves, since a consumer would spend most of the time waiting for its next heartbeat.
type rebalances struct {
	lanes
	group string
	ids   []string
	round int32
}

func newRebalances(cluster *harness.Cluster, workload workload, topic string) (driver, error) {
	members, err := newLanes(cluster, workload.producers, noOptions)
	if err != nil {
		return nil, err
	}
	r := &rebalances{lanes: members, group: topic, ids: make([]string, len(members))}
	invite := func(lane int) error {
		return cluster.Await("a member id", func(ctx context.Context) error {
			if r.ids[lane] != "" {
				return nil
			}
			joined, err := r.join(ctx, lane)
			if !errors.Is(err, kerr.MemberIDRequired) {
				return fmt.Errorf("the answer was %v", err)
			}
			r.ids[lane] = joined.MemberID
			return nil
		})
	}
	// Kafka's first rebalance waits for nobody. Later ones wait for each member that has been given an id.
	if err = invite(0); err == nil {
		err = cluster.Await("a group of one", func(ctx context.Context) error { return r.rejoin(ctx, 0) })
	}
	if err == nil {
		err = r.each(invite)
	}
	if err != nil {
		r.close()
	}
	return r, err
}

func (r *rebalances) run(ctx context.Context, length time.Duration) (work, error) {
	latencies, err := timeEach(ctx, length, func(ctx context.Context) error {
		r.round++
		return r.each(func(lane int) error { return r.rejoin(ctx, lane) })
	})
	return timed(latencies), err
}

func (r *rebalances) join(ctx context.Context, lane int) (*kmsg.JoinGroupResponse, error) {
	// Only a changed subscription starts a rebalance.
	subscription := kmsg.ConsumerMemberMetadata{Version: 2, Topics: []string{r.group}, Generation: r.round}
	request := kmsg.JoinGroupRequest{
		Group: r.group, MemberID: r.ids[lane], SessionTimeoutMillis: 45_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
	joined, err := request.RequestWith(ctx, r.lanes[lane])
	if err != nil {
		return nil, err
	}
	return joined, kerr.ErrorForCode(joined.ErrorCode)
}

func (r *rebalances) rejoin(ctx context.Context, lane int) error {
	joined, err := r.join(ctx, lane)
	if err != nil {
		return err
	}
	assignmentOf := func(member string) []byte {
		return (&kmsg.ConsumerMemberAssignment{UserData: fmt.Append(nil, member, r.round)}).AppendTo(nil)
	}
	request := kmsg.SyncGroupRequest{
		Group: r.group, MemberID: r.ids[lane], Generation: joined.Generation, ProtocolType: joined.ProtocolType, Protocol: joined.Protocol,
	}
	for _, member := range joined.Members {
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: member.MemberID, MemberAssignment: assignmentOf(member.MemberID)})
	}
	synced, err := request.RequestWith(ctx, r.lanes[lane])
	if err == nil && !bytes.Equal(synced.MemberAssignment, assignmentOf(r.ids[lane])) {
		return fmt.Errorf("a member did not get its assignment: %v", kerr.ErrorForCode(synced.ErrorCode))
	}
	return err
}
