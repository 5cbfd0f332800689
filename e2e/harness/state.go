package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Partition is a partition as one broker describes it.
type Partition = kmsg.MetadataResponseTopicPartition

// Await is the package's Await, but gives up as soon as a node crashes.
func (c *Cluster) Await(what string, attempt func(context.Context) error) error {
	return Await(what, func(ctx context.Context) error {
		if err := c.Crashed(); err != nil {
			return fatal{err}
		}
		return attempt(ctx)
	})
}

// awaitMetadata waits until check accepts what each running broker says, so that no later client sees an older view.
func (c *Cluster) awaitMetadata(what string, topics []string, check func(*kmsg.MetadataResponse) error) error {
	return c.Await(what, func(ctx context.Context) error {
		for _, node := range filter(c.Brokers(), (*Node).Running) {
			request := kmsg.NewPtrMetadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{}
			for _, topic := range topics {
				request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
			}
			response, err := c.Ask(ctx, node.BrokerAddr, request)
			if err == nil {
				err = check(response.(*kmsg.MetadataResponse))
			}
			if err != nil {
				return fmt.Errorf("%s: %w", node, err)
			}
		}
		return nil
	})
}

// AwaitBrokers waits until the brokers that are unfenced are exactly those that run.
func (c *Cluster) AwaitBrokers() error {
	running := filter(c.Brokers(), (*Node).Running)
	return c.awaitMetadata("the brokers", nil, func(metadata *kmsg.MetadataResponse) error {
		isDown := func(broker kmsg.MetadataResponseBroker) bool { return !c.Node(broker.NodeID).Running() }
		if len(metadata.Brokers) != len(running) || slices.ContainsFunc(metadata.Brokers, isDown) {
			return fmt.Errorf("%d brokers run, and it lists %v", len(running), metadata.Brokers)
		}
		return nil
	})
}

// AwaitPartitions waits until holds is true of each partition of a topic, and returns them in order.
func (c *Cluster) AwaitPartitions(topic, what string, holds func(Partition) bool) ([]Partition, error) {
	var partitions []Partition
	err := c.awaitMetadata(topic+" to have "+what, []string{topic}, func(metadata *kmsg.MetadataResponse) error {
		if err := kerr.ErrorForCode(metadata.Topics[0].ErrorCode); err != nil {
			return err
		}
		partitions = metadata.Topics[0].Partitions
		for _, p := range partitions {
			if !holds(p) {
				return fmt.Errorf("partition %d has leader %d, ISR %v of %v", p.Partition, p.Leader, p.ISR, p.Replicas)
			}
		}
		return nil
	})
	slices.SortFunc(partitions, func(a, b Partition) int { return int(a.Partition - b.Partition) })
	return partitions, err
}

// AwaitInSync waits until each partition has a leader, and its ISR is exactly its replicas that run.
func (c *Cluster) AwaitInSync(topic string) ([]Partition, error) {
	return c.AwaitPartitions(topic, "its running replicas in sync", func(p Partition) bool {
		isAmiss := func(id int32) bool { return c.Node(id).Running() != slices.Contains(p.ISR, id) }
		return p.Leader >= 0 && !slices.ContainsFunc(p.Replicas, isAmiss)
	})
}

// CreateTopic makes a topic with the default number of replicas, and waits until every broker knows it.
func (c *Cluster) CreateTopic(topic string, partitions int32, config Settings) ([]Partition, error) {
	values := map[string]*string{}
	for key, value := range config {
		values[key] = &value
	}
	err := c.Admin(func(ctx context.Context, admin *kadm.Client) error {
		_, err := admin.CreateTopic(ctx, partitions, -1, values, topic)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("creating %s: %w", topic, err)
	}
	return c.AwaitInSync(topic)
}

// Admin lends an admin client.
func (c *Cluster) Admin(use func(context.Context, *kadm.Client) error) error {
	client, err := c.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return use(ctx, kadm.NewClient(client))
}

// AwaitQuorum waits until exactly one running controller claims to lead and the others have its whole log.
func (c *Cluster) AwaitQuorum() (*Node, error) {
	var leaders []*Node
	err := c.Await("one active controller", func(ctx context.Context) error {
		leaders = nil
		var refusals []error
		for _, node := range filter(c.Controllers(), (*Node).Running) {
			quorum, err := c.describeQuorum(ctx, node)
			if err != nil {
				refusals = append(refusals, fmt.Errorf("%s: %w", node, err))
				continue
			}
			leaders = append(leaders, node)
			for _, voter := range quorum.CurrentVoters {
				if c.Node(voter.ReplicaID).Running() && voter.LogEndOffset < max(quorum.HighWatermark, 1) {
					return fmt.Errorf("voter %d is at %d of %d", voter.ReplicaID, voter.LogEndOffset, quorum.HighWatermark)
				}
			}
		}
		if len(leaders) != 1 {
			return errors.Join(fmt.Errorf("the leaders are %v", leaders), errors.Join(refusals...))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return leaders[0], nil
}

// describeQuorum succeeds only at the quorum's leader.
func (c *Cluster) describeQuorum(ctx context.Context, node *Node) (*kmsg.DescribeQuorumResponseTopicPartition, error) {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}
	answer, err := c.Ask(ctx, node.ControllerAddr, request)
	if err != nil {
		return nil, err
	}
	response := answer.(*kmsg.DescribeQuorumResponse)
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return nil, err
	}
	quorum := &response.Topics[0].Partitions[0]
	return quorum, kerr.ErrorForCode(quorum.ErrorCode)
}
