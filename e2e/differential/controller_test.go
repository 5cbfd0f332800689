package differential

import (
	"net/netip"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The APIs between nodes. What succeeds is seen in the clusters of both engines in ../process, so these are refusals.
var controllerScripts = []script{
	about(quorum, kmsg.Vote, kmsg.BeginQuorumEpoch, kmsg.EndQuorumEpoch, kmsg.FetchSnapshot, kmsg.UpdateRaftVoter),
	about(brokers, kmsg.BrokerRegistration, kmsg.BrokerHeartbeat, kmsg.AlterPartition, kmsg.AllocateProducerIDs, kmsg.AssignReplicasToDirs),
	about(others, kmsg.ControllerRegistration, kmsg.Envelope),
}

func (s *session) controllerPort() uint16 {
	return netip.MustParseAddrPort(s.Node(1).ControllerAddr).Port()
}

func (s *session) controllerListener(name string) M {
	return M{"Name": name, "Host": "127.0.0.1", "Port": s.controllerPort()}
}

func quorum(s *session) {
	described := s.askController("", kmsg.DescribeQuorum, M{"Topics": metadataLog.named(M{})})
	epoch := described.(*kmsg.DescribeQuorumResponse).Topics[0].Partitions[0].LeaderEpoch
	request, partition := M{"ClusterID": s.ID}, M{}
	switch s.key {
	case kmsg.Vote:
		request["VoterID"], partition = 1, M{"CandidateID": 9, "CandidateEpoch": epoch}
	case kmsg.BeginQuorumEpoch:
		request["VoterID"], partition = 1, M{"LeaderID": 9, "LeaderEpoch": epoch - 1}
	case kmsg.EndQuorumEpoch:
		partition = M{"LeaderID": 9, "LeaderEpoch": epoch - 1}
	case kmsg.FetchSnapshot:
		request["ReplicaID"], partition = 9, M{"CurrentLeaderEpoch": epoch, "SnapshotID": M{"EndOffset": 5, "Epoch": epoch}}
	case kmsg.UpdateRaftVoter:
		request = request.with(M{
			"CurrentLeaderEpoch": epoch, "VoterID": 9, "VoterDirectoryID": unknown.id,
			"Listeners": s.controllerListener("CONTROLLER"), "KRaftVersionFeature": M{"MaxSupportedVersion": 1},
		})
		s.askController("no voter", s.key, request)
		s.askController("an old epoch", s.key, request.with(M{"CurrentLeaderEpoch": epoch - 1}))
		s.askController("another cluster", s.key, request.with(M{"ClusterID": "other"}))
		return
	}
	request["Topics"] = metadataLog.named(partition)
	s.askController("too late", s.key, request)
	s.askController("another cluster", s.key, request.with(M{"ClusterID": "other"}))
	s.askController("another log", s.key, request.with(M{"Topics": unknown.named(partition)}))
}

func brokers(s *session) {
	if s.key != kmsg.BrokerRegistration {
		request := M{}
		if s.key == kmsg.AlterPartition {
			request["Topics"] = unknown.and(M{})
		}
		s.askController("a stale epoch", s.key, request.with(M{"BrokerID": 2, "BrokerEpoch": 1 << 40}))
		s.askController("an unknown broker", s.key, request.with(M{"BrokerID": 9, "BrokerEpoch": 1}))
		return
	}
	var features L
	for name, level := range ordered(map[string]int{
		"metadata.version": 33, "kraft.version": 1, "group.version": 1, "transaction.version": 2, "eligible.leader.replicas.version": 1,
	}) {
		features = append(features, M{"Name": name, "MinSupportedVersion": level, "MaxSupportedVersion": level})
	}
	request := M{
		"BrokerID": 2, "ClusterID": s.ID, "IncarnationID": unknown.id, "Features": features,
		"Listeners": s.controllerListener("PLAINTEXT"), "LogDirs": L{unknown.id},
	}
	s.askController("an id in use", s.key, request)
	s.askController("another cluster", s.key, request.with(M{"ClusterID": "other"}))
	s.askController("no features", s.key, request.with(M{"BrokerID": 9, "Features": L{}}))
	s.askController("no directories", s.key, request.with(M{"BrokerID": 9, "LogDirs": L{}}))
}

func others(s *session) {
	if s.key == kmsg.ControllerRegistration {
		s.askController("a controller", s.key, M{"ControllerID": 8, "IncarnationID": unknown.id, "Listeners": s.controllerListener("CONTROLLER")})
		s.askController("", kmsg.UnregisterController, M{"ControllerID": 8})
		return
	}
	wrap := func(request kmsg.Request) M {
		principal := "\x00\x00\x05User\x0aANONYMOUS\x00\x00"
		return M{"RequestData": formatter.AppendRequest(nil, request, 0)[4:], "RequestPrincipal": principal, "ClientHostAddress": []byte{127, 0, 0, 1}}
	}
	s.askController("a request for the controller", s.key, wrap(&kmsg.DeleteTopicsRequest{Version: 1, TimeoutMillis: 30_000, TopicNames: []string{unknown.name}}))
	s.askController("a request for a broker", s.key, wrap(&kmsg.MetadataRequest{Version: 1}))
}
