package differential

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "ottla.dev/e2e/harness"
)

// A grant is on the cluster, or on the resources whose names begin with the session's.
type grant struct {
	operation kmsg.ACLOperation
	on        kmsg.ACLResourceType
}

const (
	read, write, create, remove   = kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete
	alter, describe, act          = kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationClusterAction
	describeConfigs, alterConfigs = kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs

	aTopic, aGroup        = kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup
	aProducer, theCluster = kmsg.ACLResourceTypeTransactionalId, kmsg.ACLResourceTypeCluster
)

// privileges has the least that the scripts of each API need.
var privileges = []struct {
	grants []grant
	apis   []kmsg.Key
}{
	{nil, []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}},
	{[]grant{{write, aTopic}}, []kmsg.Key{kmsg.Produce}},
	{[]grant{{read, aTopic}, {act, theCluster}}, []kmsg.Key{kmsg.Fetch}},
	{[]grant{{read, aTopic}}, []kmsg.Key{kmsg.DescribeProducers}},
	{[]grant{{describe, aTopic}}, []kmsg.Key{kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.DescribeTopicPartitions}},
	{[]grant{{describe, aTopic}, {describe, theCluster}}, []kmsg.Key{kmsg.Metadata}},
	{[]grant{{create, aTopic}}, []kmsg.Key{kmsg.CreateTopics}},
	{[]grant{{remove, aTopic}}, []kmsg.Key{kmsg.DeleteTopics, kmsg.DeleteRecords}},
	{[]grant{{alter, aTopic}}, []kmsg.Key{kmsg.CreatePartitions}},
	{[]grant{{describeConfigs, aTopic}, {describeConfigs, aGroup}, {describeConfigs, theCluster}}, []kmsg.Key{kmsg.DescribeConfigs}},
	{[]grant{{alterConfigs, aTopic}, {alterConfigs, aGroup}, {alterConfigs, theCluster}}, []kmsg.Key{kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs}},

	{[]grant{{read, aGroup}}, []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup}},
	{[]grant{{describe, aGroup}}, []kmsg.Key{kmsg.DescribeGroups, kmsg.ListGroups}},
	{[]grant{{remove, aGroup}}, []kmsg.Key{kmsg.DeleteGroups}},
	{[]grant{{read, aGroup}, {read, aTopic}}, []kmsg.Key{kmsg.OffsetCommit}},
	{[]grant{{remove, aGroup}, {read, aTopic}}, []kmsg.Key{kmsg.OffsetDelete}},
	{[]grant{{read, aGroup}, {describe, aTopic}}, []kmsg.Key{kmsg.ConsumerGroupHeartbeat}},
	{[]grant{{describe, aGroup}, {describe, aTopic}}, []kmsg.Key{kmsg.OffsetFetch, kmsg.ConsumerGroupDescribe}},
	{[]grant{{describe, aGroup}, {describe, aProducer}}, []kmsg.Key{kmsg.FindCoordinator}},

	{[]grant{{write, aProducer}, {write, aTopic}}, []kmsg.Key{kmsg.InitProducerID}},
	{[]grant{{write, aProducer}, {write, aTopic}, {act, theCluster}}, []kmsg.Key{kmsg.AddPartitionsToTxn}},
	{[]grant{{write, aProducer}, {read, aGroup}}, []kmsg.Key{kmsg.AddOffsetsToTxn}},
	{[]grant{{write, aProducer}, {read, aGroup}, {read, aTopic}}, []kmsg.Key{kmsg.TxnOffsetCommit}},
	{[]grant{{write, aProducer}}, []kmsg.Key{kmsg.EndTxn}},
	{[]grant{{describe, aProducer}, {describe, aTopic}}, []kmsg.Key{kmsg.DescribeTransactions}},
	{[]grant{{describe, aProducer}}, []kmsg.Key{kmsg.ListTransactions}},

	{[]grant{{describe, theCluster}}, []kmsg.Key{
		kmsg.DescribeLogDirs, kmsg.DescribeQuorum, kmsg.ListPartitionReassignments, kmsg.DescribeACLs, kmsg.DescribeUserSCRAMCredentials,
	}},
	{[]grant{{alter, theCluster}}, []kmsg.Key{
		kmsg.DescribeCluster, kmsg.AlterPartitionAssignments, kmsg.ElectLeaders, kmsg.UpdateFeatures, kmsg.UnregisterBroker,
		kmsg.UnregisterController, kmsg.AddRaftVoter, kmsg.RemoveRaftVoter, kmsg.CreateACLs, kmsg.DeleteACLs,
		kmsg.AlterUserSCRAMCredentials, kmsg.AlterReplicaLogDirs,
	}},
	{[]grant{{describeConfigs, theCluster}}, []kmsg.Key{kmsg.ListConfigResources, kmsg.DescribeClientQuotas}},
	{[]grant{{alterConfigs, theCluster}}, []kmsg.Key{kmsg.AlterClientQuotas}},
	{[]grant{{act, theCluster}}, []kmsg.Key{
		kmsg.WriteTxnMarkers, kmsg.Vote, kmsg.BeginQuorumEpoch, kmsg.EndQuorumEpoch, kmsg.FetchSnapshot, kmsg.UpdateRaftVoter,
		kmsg.BrokerRegistration, kmsg.BrokerHeartbeat, kmsg.ControllerRegistration, kmsg.AlterPartition, kmsg.AllocateProducerIDs,
		kmsg.AssignReplicasToDirs, kmsg.Envelope,
	}},
}

// Each request of the API under test is sent by a client with no certificate, by one with no grant, by one for each
// grant that lacks just that one, and last by one that has them all.
func TestAuthorizationAgreesWithKafka(t *testing.T) {
	pair := launchBoth(t, MutualTLS)
	for _, key := range slices.Sorted(maps.Keys(pair.served)) {
		for _, version := range slices.Compact([]int16{pair.served[key].MinVersion, pair.served[key].MaxVersion}) {
			pair.run(t, key, version, func(s *session) { s.enlist(grantsFor(key)) })
		}
	}
	pair.conclude(t, intendedWithACLs)
}

func grantsFor(key kmsg.Key) []grant {
	for _, row := range privileges {
		if slices.Contains(row.apis, key) {
			return row.grants
		}
	}
	panic("this API is advertised, and has no privileges listed")
}

// enlist makes the users who send the API under test.
func (s *session) enlist(grants []grant) {
	s.users = []user{{role: "anonymous"}, {role: "a stranger", name: "stranger"}}
	var acls L
	add := func(role string, grants []grant) {
		name := fmt.Sprint(s.name, "-", len(s.users))
		s.users = append(s.users, user{role, name})
		for _, g := range grants {
			acl := allowing("User:CN="+name, g.operation, g.on, s.name).with(M{"ResourcePatternType": kmsg.ACLResourcePatternTypePrefixed})
			if g.on == theCluster {
				acl = allowing("User:CN="+name, g.operation, g.on, "kafka-cluster")
			}
			acls = append(acls, acl)
		}
	}
	for i, g := range grants {
		if len(grants) > 1 {
			add(fmt.Sprintf("without %s on a %s", g.operation, g.on), slices.Delete(slices.Clone(grants), i, i+1))
		}
	}
	add("entitled", grants)
	newest := s.newest()
	for _, result := range newest.ask("", kmsg.CreateACLs, M{"Creations": acls}).(*kmsg.CreateACLsResponse).Results {
		check(kerr.ErrorForCode(result.ErrorCode))
	}
	s.settle()
}
