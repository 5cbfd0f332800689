package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var topicScripts = []script{
	about(metadata, kmsg.Metadata, kmsg.DescribeTopicPartitions),
	about(createTopics, kmsg.CreateTopics),
	about(deleteTopics, kmsg.DeleteTopics),
	about(createPartitions, kmsg.CreatePartitions),
	about(moves, kmsg.AlterPartitionAssignments, kmsg.ListPartitionReassignments, kmsg.ElectLeaders),
	about(configs, kmsg.DescribeConfigs, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs, kmsg.ListConfigResources),
}

var clusterScripts = []script{
	about(cluster, kmsg.ApiVersions, kmsg.DescribeCluster, kmsg.DescribeQuorum, kmsg.UnregisterBroker, kmsg.UnregisterController),
	about(features, kmsg.UpdateFeatures),
	about(voters, kmsg.AddRaftVoter, kmsg.RemoveRaftVoter),
}

func metadata(s *session) {
	t := s.create(s.name)
	names := func(names ...string) M {
		var topics L
		for _, name := range names {
			topics = append(topics, M{"Topic": name})
		}
		return M{"Topics": topics}
	}
	s.try("topics", kmsg.Metadata, names(t.name, "__consumer_offsets").with(M{"IncludeClusterAuthorizedOperations": true, "IncludeTopicAuthorizedOperations": true}))
	s.try("a topic twice", kmsg.Metadata, names(t.name, t.name))
	s.try("a bad name", kmsg.Metadata, names("a b").with(M{"AllowAutoTopicCreation": true}))
	s.try("a topic to be created", kmsg.Metadata, names(s.name+"-auto").with(M{"AllowAutoTopicCreation": true}))
	if s.in(kmsg.Metadata) >= 1 {
		s.try("no topics", kmsg.Metadata, M{"Topics": L{}})
	}
	if s.in(kmsg.Metadata) >= 4 {
		s.try("an unknown topic", kmsg.Metadata, names(unknown.name))
	}
	if s.in(kmsg.Metadata) >= 12 {
		s.try("ids", kmsg.Metadata, M{"Topics": L{M{"TopicID": t.id}, M{"TopicID": unknown.id}}})
	}

	both := names(t.name, marker)
	s.try("topics", kmsg.DescribeTopicPartitions, names(t.name, unknown.name, "a b"))
	s.try("a first page", kmsg.DescribeTopicPartitions, both.with(M{"ResponsePartitionLimit": 1}))
	s.try("a page to a topic's end", kmsg.DescribeTopicPartitions, both.with(M{"ResponsePartitionLimit": 2}))
	s.try("a later page", kmsg.DescribeTopicPartitions, both.with(M{"Cursor": M{"Topic": t.name, "Partition": 1}}))
	s.try("a cursor elsewhere", kmsg.DescribeTopicPartitions, both.with(M{"Cursor": M{"Topic": "other"}}))
}

func createTopics(s *session) {
	plain := M{"Topic": s.name, "NumPartitions": 2, "ReplicationFactor": 3}
	placed := func(partitions ...any) M {
		return M{"NumPartitions": -1, "ReplicationFactor": -1, "ReplicaAssignment": L(partitions)}
	}
	setting := func(name string, value any) M { return M{"Configs": M{"Name": name, "Value": value}} }
	for label, change := range ordered(map[string]M{
		"settings": setting("retention.ms", "1000"), "defaults": {"NumPartitions": -1, "ReplicationFactor": -1},
		"no partitions": {"NumPartitions": 0}, "no replicas": {"ReplicationFactor": 0}, "too many replicas": {"ReplicationFactor": 4},
		"an empty name": {"Topic": ""}, "a bad name": {"Topic": "a b"}, "a long name": {"Topic": strings.Repeat("x", 250)},
		"the metadata log's name": {"Topic": "__cluster_metadata"}, "a name in use": {"Topic": marker},
		"a name that metrics confuse": {"Topic": "._consumer_offsets"},
		"an unknown setting":          setting("colour", "red"), "a bad value": setting("retention.ms", "soon"), "a null value": setting("retention.ms", nil),
		"an assignment": placed(M{"Replicas": L{2, 1}}), "an assignment with a gap": placed(M{"Partition": 1, "Replicas": 1}),
		"an unknown broker": placed(M{"Replicas": 9}), "a broker twice": placed(M{"Replicas": L{1, 1}}),
		"uneven replicas":           placed(M{"Replicas": 1}, M{"Partition": 1, "Replicas": L{1, 2}}),
		"an assignment and a count": {"ReplicaAssignment": M{"Replicas": 1}},
	}) {
		s.ask(label, kmsg.CreateTopics, M{"Topics": plain.with(change), "ValidateOnly": true})
	}
	s.ask("a topic twice", kmsg.CreateTopics, M{"Topics": L{plain, plain}})
	s.ask("a topic", kmsg.CreateTopics, M{"Topics": plain})
	s.askController("at the controller", kmsg.CreateTopics, M{"Topics": plain})
}

func deleteTopics(s *session) {
	t := s.create(s.name)
	names := func(a, b string) M { return M{"TopicNames": L{a, b}, "Topics": L{M{"Topic": a}, M{"Topic": b}}} }
	s.ask("a topic twice", kmsg.DeleteTopics, names(t.name, t.name))
	s.ask("a topic and an unknown one", kmsg.DeleteTopics, names(t.name, unknown.name))
	if s.version >= 6 {
		t = s.create(s.name)
		s.ask("a name with an id, and neither", kmsg.DeleteTopics, M{"Topics": L{M{"Topic": t.name, "TopicID": t.id}, M{}}})
		s.ask("ids", kmsg.DeleteTopics, M{"Topics": L{M{"TopicID": t.id}, M{"TopicID": unknown.id}}})
	}
}

func createPartitions(s *session) {
	grow := M{"Topic": s.create(s.name).name, "Count": 3}
	for label, change := range ordered(map[string]M{
		"more": {}, "as many": {"Count": 2}, "fewer": {"Count": 1}, "an unknown topic": {"Topic": unknown.name},
		"an assignment": {"Assignment": M{"Replicas": L{3, 2, 1}}}, "too few replicas": {"Assignment": M{"Replicas": 1}},
		"an unknown broker": {"Assignment": M{"Replicas": L{1, 2, 9}}}, "too short an assignment": {"Count": 4, "Assignment": M{"Replicas": L{1, 2, 3}}},
	}) {
		s.ask(label, kmsg.CreatePartitions, M{"Topics": grow.with(change), "ValidateOnly": true})
	}
	s.ask("a topic twice", kmsg.CreatePartitions, M{"Topics": L{grow, grow}})
	s.ask("for real", kmsg.CreatePartitions, M{"Topics": grow})
	s.ask("again", kmsg.CreatePartitions, M{"Topics": grow})
}

func moves(s *session) {
	t := s.create(s.name)
	to := func(t topic, replicas any) M { return M{"Topics": t.named(M{"Replicas": replicas})} }
	for label, replicas := range ordered(map[string]any{"no replicas": L{}, "an unknown broker": 9, "a broker twice": L{1, 1}, "nothing to cancel": nil}) {
		s.try(label, kmsg.AlterPartitionAssignments, to(t, replicas))
	}
	s.try("an unknown topic", kmsg.AlterPartitionAssignments, to(unknown, 1))
	if s.in(kmsg.AlterPartitionAssignments) >= 1 {
		s.try("a fixed factor", kmsg.AlterPartitionAssignments, to(t, 1).with(M{"AllowReplicationFactorChange": false}))
	}
	s.ask("another order", kmsg.AlterPartitionAssignments, to(t, L{2, 1, 3}))
	s.try("all", kmsg.ListPartitionReassignments, M{})
	s.try("some", kmsg.ListPartitionReassignments, M{"Topics": L{t.named(0, 9), unknown.named(0)}})
	s.try("preferred", kmsg.ElectLeaders, M{"Topics": L{t.named(0, 1, 9), unknown.named(0)}})
	if s.in(kmsg.ElectLeaders) >= 1 {
		s.try("unclean", kmsg.ElectLeaders, M{"ElectionType": 1, "Topics": t.named(0)})
		s.try("an unknown type", kmsg.ElectLeaders, M{"ElectionType": 9, "Topics": t.named(0)})
	}
}

func configs(s *session) {
	resource := func(kind kmsg.ConfigResourceType, name string) M {
		return M{"ResourceType": kind, "ResourceName": name}
	}
	t := resource(kmsg.ConfigResourceTypeTopic, s.create(s.name, M{"Name": "retention.ms", "Value": "1000"}).name)
	broker, group := resource(kmsg.ConfigResourceTypeBroker, "1"), resource(32, s.name)
	missing, elsewhere := resource(kmsg.ConfigResourceTypeTopic, unknown.name), resource(kmsg.ConfigResourceTypeBroker, "9")
	set := func(resource M, name string, value any) M {
		return resource.with(M{"Configs": M{"Name": name, "Value": value}})
	}

	for label, change := range ordered(map[string]M{
		"a topic": set(t, "segment.ms", "5000"), "an unknown setting": set(t, "colour", "red"), "a bad value": set(t, "segment.ms", "0"),
		"a null value": set(t, "segment.ms", nil), "an unknown topic": set(missing, "segment.ms", "5000"),
		"a throttle": set(t, "leader.replication.throttled.replicas", "0:1"), "a bad throttle": set(t, "leader.replication.throttled.replicas", "0"),
		"a broker": set(broker, "log.retention.ms", "5000"), "a broker's bad value": set(broker, "log.retention.ms", "soon"),
		"a static setting": set(broker, "log.dirs", "/data"), "an unknown broker": set(elsewhere, "log.retention.ms", "5000"),
		"a broker's unknown setting": set(broker, "colour", "red"), "one broker's min ISR": set(broker, "min.insync.replicas", "1"),
		"a group": set(group, "consumer.session.timeout.ms", "50000"), "a group out of bounds": set(group, "consumer.session.timeout.ms", "1"),
		"a group's unknown setting": set(group, "colour", "red"), "an unknown kind": set(resource(99, "x"), "colour", "red"),
		"a setting twice": t.with(M{"Configs": L{M{"Name": "segment.ms", "Value": "1"}, M{"Name": "segment.ms", "Value": "2"}}}),
	}) {
		s.try(label, kmsg.AlterConfigs, M{"Resources": change, "ValidateOnly": true})
		s.try(label, kmsg.IncrementalAlterConfigs, M{"Resources": change, "ValidateOnly": true})
	}
	edit := func(name string, op int, value any) M {
		return M{"Resources": t.with(M{"Configs": M{"Name": name, "Op": op, "Value": value}})}
	}
	s.try("appending to a number", kmsg.IncrementalAlterConfigs, edit("segment.ms", 2, "1"))
	s.try("deleting what is not set", kmsg.IncrementalAlterConfigs, edit("segment.ms", 1, nil))
	s.ask("appending", kmsg.IncrementalAlterConfigs, edit("cleanup.policy", 2, "compact"))
	s.ask("a group for real", kmsg.IncrementalAlterConfigs, M{"Resources": set(group, "consumer.session.timeout.ms", "50000")})
	s.settle()

	describe := func(label string, resources ...any) {
		s.try(label, kmsg.DescribeConfigs, M{"Resources": L(resources), "IncludeSynonyms": true})
	}
	describe("a topic", t)
	describe("a group", group)
	describe("a broker", broker.with(M{"ConfigNames": L{"log.retention.ms", "log.retention.hours", "message.max.bytes", "num.partitions", "node.id", "min.insync.replicas", "colour"}}))
	s.try("every setting of a broker", kmsg.DescribeConfigs, M{"Resources": broker})
	describe("all brokers", resource(kmsg.ConfigResourceTypeBroker, ""))
	describe("what is not there", missing, elsewhere, resource(kmsg.ConfigResourceTypeTopic, "a b"), resource(kmsg.ConfigResourceTypeBroker, "x"))
	s.try("without synonyms", kmsg.DescribeConfigs, M{"Resources": t.with(M{"ConfigNames": "retention.ms"})})
	s.try("topics, brokers and loggers", kmsg.ListConfigResources, M{"ResourceTypes": L{2, 4, 8}})
	s.try("an unknown kind", kmsg.ListConfigResources, M{"ResourceTypes": 99})
}

var metadataLog = topic{name: "__cluster_metadata"}

func cluster(s *session) {
	software := M{"ClientSoftwareName": "differential", "ClientSoftwareVersion": "1.0"}
	s.ask("at a broker", kmsg.ApiVersions, software)
	s.askController("at the controller", kmsg.ApiVersions, software)
	if s.in(kmsg.ApiVersions) >= 3 {
		s.try("a bad name", kmsg.ApiVersions, software.with(M{"ClientSoftwareName": "a b"}))
	}
	if s.in(kmsg.ApiVersions) >= 5 {
		s.try("meant for another node", kmsg.ApiVersions, software.with(M{"ClusterID": s.ID, "NodeID": 9}))
		s.try("a node without a cluster", kmsg.ApiVersions, software.with(M{"NodeID": 1}))
	}
	for label, kind := range ordered(map[string]int{"brokers": 1, "controllers": 2, "an unknown kind": 9}) {
		request := M{"EndpointType": kind, "IncludeClusterAuthorizedOperations": true, "IncludeFencedBrokers": true}
		s.ask(label, kmsg.DescribeCluster, request)
		s.askController(label+" at the controller", kmsg.DescribeCluster, request)
	}
	s.try("the metadata log", kmsg.DescribeQuorum, M{"Topics": metadataLog.named(M{})})
	s.try("another log", kmsg.DescribeQuorum, M{"Topics": unknown.named(M{})})
	s.try("an unknown broker", kmsg.UnregisterBroker, M{"BrokerID": 9})
	s.try("an unknown controller", kmsg.UnregisterController, M{"ControllerID": 9})
	s.try("the active controller", kmsg.UnregisterController, M{"ControllerID": 1})
}

func features(s *session) {
	level := func(feature string, level int, downgrade bool) M {
		kind := map[bool]int{false: 1, true: 2}[downgrade]
		return M{"Feature": feature, "MaxVersionLevel": level, "AllowDowngrade": downgrade, "UpgradeType": kind}
	}
	for label, update := range ordered(map[string]M{
		"the same level": level("group.version", 1, false), "too high": level("group.version", 9, false),
		"negative": level("group.version", -1, true), "down without saying so": level("group.version", 0, false),
		"an unknown feature": level("colour", 1, false), "down across new records": level("metadata.version", 29, true),
		"down to static voters": level("kraft.version", 0, true),
	}) {
		s.ask(label, kmsg.UpdateFeatures, M{"FeatureUpdates": update})
	}
	if s.version >= 1 {
		s.ask("down", kmsg.UpdateFeatures, M{"FeatureUpdates": level("group.version", 0, true), "ValidateOnly": true})
	}
}

func voters(s *session) {
	voter := M{"ClusterID": s.ID, "VoterID": 1, "VoterDirectoryID": unknown.id}
	listener := M{"TimeoutMillis": 1000, "Listeners": M{"Name": "CONTROLLER", "Host": "127.0.0.1", "Port": s.controllerPort()}}
	for label, change := range ordered(map[string]M{
		"another disk of a voter": {}, "another cluster": {"ClusterID": "other"}, "no directory": {"VoterDirectoryID": nil}, "no id": {"VoterID": -1},
	}) {
		s.try(label, kmsg.AddRaftVoter, voter.with(listener).with(change))
		s.try(label, kmsg.RemoveRaftVoter, voter.with(change))
	}
	s.try("no listener", kmsg.AddRaftVoter, voter.with(M{"VoterID": 9, "TimeoutMillis": 1000}))
}
