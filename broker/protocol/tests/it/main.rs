//! Our Produce and Fetch against the generated codec, in every version.

use bytes::{Bytes, BytesMut};
use ottla_protocol::fetch::{FetchAnswer, FetchRequest, FetchResponse, Fetched, Follower, Position};
use ottla_protocol::produce::{self, ProduceAnswer, ProduceRequest, Produced, Rejected};
use ottla_protocol::{
    BrokerEpoch, Decodable, Encodable, EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset, TopicId, TopicKey, messages,
    text,
};
use proptest::prelude::*;

fn key(version: i16) -> TopicKey {
    if version >= 13 { TopicKey::Id(TopicId::METADATA) } else { TopicKey::Name("t".into()) }
}

fn encoded(message: &impl Encodable, version: i16) -> Bytes {
    let mut out = BytesMut::new();
    message.encode(&mut out, version).unwrap();
    out.freeze()
}

fn decoded<M: Decodable>(mut bytes: Bytes, version: i16) -> M {
    let message = M::decode(&mut bytes, version).unwrap();
    assert!(bytes.is_empty(), "version {version} has bytes left over");
    message
}

fn hint(wanted: bool) -> Option<Box<ottla_protocol::LeaderHint>> {
    let address = ottla_protocol::Address::new("b", 9092);
    wanted.then(|| Box::new(ottla_protocol::LeaderHint { id: NodeId(2), epoch: LeaderEpoch(5), address, rack: None }))
}

#[test]
fn produce_agrees() {
    use messages::produce_request::{PartitionProduceData, TopicProduceData};
    for version in 3..=13 {
        let partition = PartitionProduceData::default().with_index(4).with_records(Some("batch".into()));
        let topic = TopicProduceData::default().with_name(text("t").into()).with_topic_id(TopicId::METADATA.0);
        let theirs = messages::ProduceRequest::default().with_acks(-1).with_timeout_ms(9);
        let body = encoded(&theirs.with_topic_data(vec![topic.with_partition_data(vec![partition])]), version);
        let ours = ProduceRequest::decode(&body, version).unwrap();
        let partition = &ours.partitions[0];
        assert_eq!((ours.acks, ours.timeout_ms, &partition.topic, partition.index), (-1, 9, &key(version), 4));
        assert_eq!(&body[partition.records.clone()], b"batch");

        let outcomes = [
            Ok(Produced { base_offset: Offset(7), log_append_time: None, log_start_offset: Offset(1) }),
            Err(Rejected {
                code: ErrorCode::InvalidRecord,
                message: Some("no".into()),
                records: vec![(2, "why".into())],
            }),
        ];
        let mut out = BytesMut::new();
        produce::encode_response(
            &outcomes.map(|outcome| ProduceAnswer {
                topic: key(version),
                index: 4,
                leader: hint(outcome.is_err() && version >= 10),
                outcome,
            }),
            0,
            version,
            &mut out,
        );
        let response: messages::ProduceResponse = decoded(out.freeze(), version);
        let [good, bad] = &response.responses[0].partition_responses[..] else { panic!("two answers") };
        assert_eq!((good.error_code, good.base_offset, bad.error_code, bad.base_offset), (0, 7, 87, -1));
        assert_eq!(bad.record_errors.len(), usize::from(version >= 8));
        if version >= 10 {
            assert_eq!((bad.current_leader.leader_id.0, bad.current_leader.leader_epoch), (2, 5));
            assert_eq!((response.node_endpoints[0].host.as_str(), response.node_endpoints[0].port), ("b", 9092));
        }
    }
}

#[test]
fn fetch_requests_agree() {
    let (leader_epoch, last_epoch) = (Some(LeaderEpoch(3)), Some(LeaderEpoch(2)));
    let position =
        Position { leader_epoch, offset: Offset(8), last_epoch, log_start_offset: Some(Offset(1)), max_bytes: 5 };
    let ours = FetchRequest {
        is_repair: false,
        follower: Some(Follower { id: NodeId(2), epoch: Some(BrokerEpoch(40)) }),
        max_wait_ms: 500,
        min_bytes: 1,
        max_bytes: 99,
        read_committed: false,
        session_id: 6,
        session_epoch: 7,
        partitions: vec![(key(15), 4, position)],
        forgotten: vec![(key(15), 5)],
        rack: Some("a".into()),
    };
    let mut out = BytesMut::new();
    ours.encode(&mut out);
    for version in 15..=18 {
        let theirs: messages::FetchRequest = decoded(out.clone().freeze(), version);
        assert_eq!(FetchRequest::decode(&encoded(&theirs, version), version).unwrap(), ours);
    }
    for version in 4..15 {
        use messages::fetch_request::{FetchPartition, FetchTopic};
        let partition = FetchPartition::default().with_partition(4).with_fetch_offset(8).with_partition_max_bytes(5);
        let topic = FetchTopic::default().with_topic(text("t").into()).with_topic_id(TopicId::METADATA.0);
        let theirs = messages::FetchRequest::default().with_replica_id(2.into());
        let body = encoded(&theirs.with_topics(vec![topic.with_partitions(vec![partition])]), version);
        let ours = FetchRequest::decode(&body, version).unwrap();
        let position = Position { leader_epoch: None, last_epoch: None, log_start_offset: None, ..position };
        assert_eq!((ours.follower.unwrap().id, ours.partitions), (NodeId(2), vec![(key(version), 4, position)]));
    }
}

#[test]
fn fetch_responses_agree() {
    for version in 4..=18 {
        let diverging = Some(EpochEnd { epoch: LeaderEpoch(2), offset: Offset(6) });
        let fetched = Fetched {
            high_watermark: Offset(9),
            last_stable_offset: Offset(7),
            aborted: vec![(ottla_protocol::ProducerId(3), Offset(2))],
            log_start_offset: Offset(1),
            diverging,
            preferred_replica: Some(NodeId(3)),
            records: Some(&b"batch"[..]),
        };
        let answers = [Ok(fetched), Err(ErrorCode::OffsetOutOfRange)];
        let answers = answers.map(|outcome| FetchAnswer {
            topic: key(version),
            index: 4,
            leader: hint(outcome.is_err() && version >= 16),
            outcome,
        });
        let mut ours = FetchResponse { session: Ok(3), answers: answers.into() };
        let mut out = BytesMut::new();
        ours.encode(0, version, &mut out, |writer, records| writer.bytes(records));
        let theirs: messages::FetchResponse = decoded(out.freeze(), version);
        let [good, bad] = &theirs.responses[0].partitions[..] else { panic!("two answers") };
        assert_eq!((good.high_watermark, &good.records), (9, &Some("batch".into())));
        assert_eq!((bad.error_code, &bad.records), (1, &Some(Bytes::new())));
        if version >= 16 {
            assert_eq!((bad.current_leader.leader_id.0, theirs.node_endpoints[0].host.as_str()), (2, "b"));
        }
        if version >= 15 {
            ours.answers[1].leader = None;
            assert_eq!(FetchResponse::decode(&encoded(&theirs, version)).unwrap(), ours);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_produce_request_never_points_outside_its_body(tail in prop::collection::vec(0..4_u8, 0..40)) {
        let body = [&[0, 0, 1, 0, 0, 0, 9, 2, 2, b't'][..], &tail].concat();
        for partition in ProduceRequest::decode(&body, 9).map_or(Vec::new(), |request| request.partitions) {
            prop_assert!(body.get(partition.records).is_some());
        }
    }
}
