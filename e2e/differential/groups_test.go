package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var groupScripts = []script{
	about(findCoordinator, kmsg.FindCoordinator),
	about(classicGroup, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.DescribeGroups, kmsg.ListGroups, kmsg.DeleteGroups),
	about(committedOffsets, kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.OffsetDelete),
	about(consumerGroup, kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe),
}

func findCoordinator(s *session) {
	for label, kind := range ordered(map[string]int{"a group": 0, "a transaction": 1, "an unknown kind": 9}) {
		s.askBroker(2, label, kmsg.FindCoordinator, M{"CoordinatorType": kind, "CoordinatorKey": s.name, "CoordinatorKeys": L{s.name, ""}})
	}
}

func joining(group string, t topic) M {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{t.name}}
	return M{
		"Group": group, "SessionTimeoutMillis": 600_000, "RebalanceTimeoutMillis": 600_000, "ProtocolType": "consumer",
		"Protocols": M{"Name": "range", "Metadata": subscription.AppendTo(nil)},
	}
}

// join makes the first member of a classic group, and returns the fields that name it.
func (s *session) join(t topic) M {
	joined := s.ask("a new member", kmsg.JoinGroup, joining(s.name, t)).(*kmsg.JoinGroupResponse)
	if joined.ErrorCode != 0 {
		joined = s.ask("with its id", kmsg.JoinGroup, joining(s.name, t).with(M{"MemberID": joined.MemberID})).(*kmsg.JoinGroupResponse)
	}
	// Kafka answers a first join before the group can be described.
	s.until("the group to show", func() bool {
		described := s.send(s.Node(1).BrokerAddr, kmsg.DescribeGroups, M{"Groups": s.name})
		return described.(*kmsg.DescribeGroupsResponse).Groups[0].State != "Dead"
	})
	return M{"Group": s.name, "MemberID": joined.MemberID, "Generation": joined.Generation}
}

func syncing(member M) M {
	return member.with(M{"ProtocolType": "consumer", "Protocol": "range", "GroupAssignment": M{"MemberID": member["MemberID"], "MemberAssignment": "share"}})
}

func leaving(group string, id any) M {
	return M{"Group": group, "MemberID": id, "Members": M{"MemberID": id}}
}

var impostors = map[string]M{
	"an unknown member": {"MemberID": "nobody"}, "a wrong generation": {"Generation": 9},
	"an unknown group": {"Group": "unknown"}, "no group": {"Group": ""},
}

func classicGroup(s *session) {
	t := topic{name: marker}
	describe := func(label string) {
		s.try(label, kmsg.DescribeGroups, M{"Groups": s.name, "IncludeAuthorizedOperations": true})
	}
	describe("an unknown group")
	member := s.join(t)
	describe("before the assignment")
	s.try("before the assignment", kmsg.Heartbeat, member)
	s.ask("the leader", kmsg.SyncGroup, syncing(member))
	s.try("again", kmsg.SyncGroup, syncing(member))
	s.try("another protocol", kmsg.SyncGroup, syncing(member).with(M{"Protocol": "other"}))
	s.try("a member", kmsg.Heartbeat, member)
	describe("a stable group")
	for label, change := range ordered(impostors) {
		s.try(label, kmsg.SyncGroup, syncing(member).with(change))
		s.try(label, kmsg.Heartbeat, member.with(change))
	}
	for label, change := range ordered(map[string]M{
		"an unknown member": {"MemberID": "nobody"}, "a member of an unknown group": {"MemberID": "nobody", "Group": "unknown"},
		"no group": {"Group": ""}, "a short session": {"SessionTimeoutMillis": 1}, "another type": {"ProtocolType": "connect"},
		"another protocol": {"Protocols": M{"Name": "other"}}, "no protocols": {"Protocols": L{}},
	}) {
		s.try(label, kmsg.JoinGroup, joining(s.name, t).with(change))
	}
	s.try("all", kmsg.ListGroups, M{})
	s.try("by state and type", kmsg.ListGroups, M{"StatesFilter": "stable", "TypesFilter": "Classic"})
	s.try("a group in use, and others", kmsg.DeleteGroups, M{"Groups": L{s.name, "unknown", ""}})
	for key, request := range map[kmsg.Key]M{
		kmsg.JoinGroup: joining(s.name, t), kmsg.SyncGroup: syncing(member), kmsg.Heartbeat: member, kmsg.LeaveGroup: leaving(s.name, "nobody"),
		kmsg.DescribeGroups: {"Groups": s.name}, kmsg.DeleteGroups: {"Groups": s.name}, kmsg.ListGroups: {},
	} {
		s.askBroker(2, "at another broker", key, request)
	}
	s.try("an unknown member", kmsg.LeaveGroup, leaving(s.name, "nobody"))
	s.try("an unknown group", kmsg.LeaveGroup, leaving("unknown", "nobody"))
	s.ask("a member", kmsg.LeaveGroup, leaving(s.name, member["MemberID"]))
	describe("an empty group")

	if s.in(kmsg.JoinGroup) >= 5 {
		static := joining(s.name, t).with(M{"InstanceID": "i"})
		first := s.ask("a static member", kmsg.JoinGroup, static).(*kmsg.JoinGroupResponse)
		old := M{"Group": s.name, "MemberID": first.MemberID, "InstanceID": "i", "Generation": first.Generation}
		s.ask("a static member", kmsg.SyncGroup, syncing(old))
		second := s.ask("its next process", kmsg.JoinGroup, static).(*kmsg.JoinGroupResponse)
		s.try("its old process", kmsg.JoinGroup, static.with(M{"MemberID": first.MemberID}))
		s.try("its old process", kmsg.Heartbeat, old)
		describe("a static member")
		s.ask("a static member", kmsg.LeaveGroup, M{"Group": s.name, "MemberID": second.MemberID, "Members": M{"InstanceID": "i"}})
	}
	s.ask("an empty group", kmsg.DeleteGroups, M{"Groups": s.name})
}

func fetchingOffsets(group string, topics ...topic) M {
	single, batched := M{"Group": group}, M{"Group": group}
	var named, withIDs L
	for _, t := range topics {
		named, withIDs = append(named, t.named(0, 1, 9)), append(withIDs, t.and(0, 1, 9))
		single["Topics"], batched["Topics"] = named, withIDs
	}
	return single.with(M{"Groups": batched})
}

func committedOffsets(s *session) {
	t, other := s.create(s.name), topic{marker, s.topicID(marker)}
	offset := M{"Offset": 5, "LeaderEpoch": 0, "Metadata": "note"}
	commit := M{"Group": s.name, "Topics": L{t.and(offset), other.and(offset)}}
	s.try("an unknown group", kmsg.OffsetFetch, fetchingOffsets(s.name, t))
	s.try("an unknown group", kmsg.OffsetDelete, M{"Group": s.name, "Topics": t.named(M{})})
	s.ask("from outside a group", kmsg.OffsetCommit, commit)
	s.try("what is not there", kmsg.OffsetCommit, commit.with(M{"Topics": L{unknown.and(offset), t.and(M{"Partition": 9})}}))
	s.try("long metadata", kmsg.OffsetCommit, commit.with(M{"Topics": t.and(M{"Metadata": strings.Repeat("x", 4097)})}))
	s.askBroker(2, "at another broker", kmsg.OffsetCommit, commit)
	s.askBroker(2, "at another broker", kmsg.OffsetFetch, fetchingOffsets(s.name, t))
	s.try("some topics", kmsg.OffsetFetch, fetchingOffsets(s.name, t, unknown))
	if s.in(kmsg.OffsetFetch) >= 2 {
		s.try("all topics", kmsg.OffsetFetch, fetchingOffsets(s.name))
	}

	member := s.join(t)
	s.try("before the assignment", kmsg.OffsetCommit, commit.with(member))
	s.ask("", kmsg.SyncGroup, syncing(member))
	s.try("a member", kmsg.OffsetCommit, commit.with(member))
	s.try("from outside a group in use", kmsg.OffsetCommit, commit)
	for label, change := range ordered(impostors) {
		s.try(label, kmsg.OffsetCommit, commit.with(member).with(change))
	}
	s.try("topics in use and not", kmsg.OffsetDelete, M{"Group": s.name, "Topics": L{t.named(M{}), other.named(M{}, M{"Partition": 9}), unknown.named(M{})}})
	s.try("no group", kmsg.OffsetDelete, M{"Group": "", "Topics": t.named(M{})})
	s.ask("", kmsg.LeaveGroup, leaving(s.name, member["MemberID"]))

	epoch := s.ask("", kmsg.ConsumerGroupHeartbeat, subscribing(s.name, "a", t)).(*kmsg.ConsumerGroupHeartbeatResponse).MemberEpoch
	for label, generation := range ordered(map[string]int32{"a member epoch": epoch, "a future member epoch": epoch + 1, "an epoch before the assignment": 0}) {
		s.try(label, kmsg.OffsetCommit, commit.with(M{"MemberID": "a", "Generation": generation}))
		if s.in(kmsg.OffsetFetch) >= 9 {
			s.try(label, kmsg.OffsetFetch, M{"Groups": M{"Group": s.name, "MemberID": "a", "MemberEpoch": generation}})
		}
	}
	s.ask("", kmsg.LeaveGroup, leaving(s.name, "a"))
	s.ask("", kmsg.DeleteGroups, M{"Groups": s.name})
}

func subscribing(group, member string, t topic) M {
	return M{"Group": group, "MemberID": member, "RebalanceTimeoutMillis": 60_000, "SubscribedTopicNames": t.name, "ServerAssignor": "range", "Topics": L{}}
}

func consumerGroup(s *session) {
	t := s.create(s.name)
	describe := func(label string) {
		s.try(label, kmsg.ConsumerGroupDescribe, M{"Groups": s.name, "IncludeAuthorizedOperations": true})
	}
	beat := func(label string, request M) int32 {
		return s.ask(label, kmsg.ConsumerGroupHeartbeat, M{"Group": s.name}.with(request)).(*kmsg.ConsumerGroupHeartbeatResponse).MemberEpoch
	}
	owning := func(partitions ...any) M { return M{"TopicID": t.id, "Partitions": L(partitions)} }
	describe("an unknown group")
	beat("an unknown group", M{"MemberID": "a", "MemberEpoch": 1})
	for label, change := range ordered(map[string]M{
		"no group": {"Group": ""}, "no timeout": {"RebalanceTimeoutMillis": -1}, "no topics": {"SubscribedTopicNames": nil},
		"joining with partitions": {"Topics": owning(0)}, "an unknown assignor": {"ServerAssignor": "other"},
		"an empty instance id": {"InstanceID": ""}, "away without an instance id": {"MemberEpoch": -2}, "a bad epoch": {"MemberEpoch": -3},
	}) {
		beat(label, subscribing(s.name, "a", t).with(change))
	}
	if s.in(kmsg.ConsumerGroupHeartbeat) >= 1 {
		beat("no member id", subscribing(s.name, "", t))
		beat("a bad pattern", subscribing(s.name, "a", t).with(M{"SubscribedTopicRegex": "("}))
	}

	static := M{"InstanceID": "i", "RackID": "r"}
	a := M{"MemberID": "a", "MemberEpoch": beat("the first member", subscribing(s.name, "a", t).with(static))}
	beat("no news", a)
	describe("a stable group")
	b := M{"MemberID": "b", "MemberEpoch": beat("the second member", subscribing(s.name, "b", t))}
	beat("told to give up", a)
	describe("a group that is reconciling")
	next := a.with(M{"MemberEpoch": beat("having given up", a.with(M{"Topics": owning(0)}))})
	beat("after a lost reply", a.with(M{"Topics": owning(0)}))
	beat("an old epoch with too much", a.with(M{"Topics": owning(0, 1)}))
	beat("taking up", b)
	beat("a future epoch", a.with(M{"MemberEpoch": 99}))
	beat("an unknown member", a.with(M{"MemberID": "nobody"}))
	beat("an instance id in use", subscribing(s.name, "c", t).with(static))
	beat("away", next.with(static).with(M{"MemberEpoch": -2}))
	describe("a member that is away")
	beat("back", subscribing(s.name, "c", t).with(static))
	beat("its old process", next.with(static))
	s.askBroker(2, "at another broker", s.key, map[kmsg.Key]M{kmsg.ConsumerGroupHeartbeat: b.with(M{"Group": s.name}), kmsg.ConsumerGroupDescribe: {"Groups": s.name}}[s.key])
	beat("leaving", M{"MemberID": "b", "MemberEpoch": -1})
	beat("leaving for good", M{"MemberID": "c", "MemberEpoch": -1, "InstanceID": "i"})
	s.try("no group", kmsg.ConsumerGroupDescribe, M{"Groups": ""})
	s.ask("", kmsg.DeleteGroups, M{"Groups": s.name})
}
