use ottla_protocol::{BrokerEpoch, DirectoryId, LeaderEpoch, NodeId, PartitionEpoch, PartitionId, ProducerId};
use ottla_protocol::{TopicId, Uuid};
use proptest::prelude::*;

use crate::records::*;
use crate::*;

fn topic_id(n: u128) -> TopicId {
    TopicId(Uuid::from_u128(n))
}

fn topic(name: &str, id: u128, partitions: i32) -> Vec<MetadataRecord> {
    let (topic_id, nodes) = (topic_id(id), vec![NodeId(1), NodeId(2)]);
    let partition = Partition {
        replicas: nodes.clone(),
        directories: vec![DirectoryId::from_random(1); 2],
        isr: nodes,
        leader: Some(NodeId(1)),
        ..Default::default()
    };
    let partitions = (0..partitions).map(|index| partition.to_record(PartitionId { topic: topic_id, index }).into());
    [TopicRecord { name: name.into(), topic_id }.into()].into_iter().chain(partitions).collect()
}

fn config(topic: &str, value: &str) -> MetadataRecord {
    ConfigRecord { resource_type: 2, resource_name: topic.into(), name: "k".into(), value: Some(value.into()) }.into()
}

fn replayed(mut image: MetadataImage, records: impl IntoIterator<Item = MetadataRecord>) -> MetadataImage {
    records.into_iter().for_each(|record| image.replay(&record).unwrap());
    image
}

#[test]
fn a_snapshot_keeps_everything() {
    let endpoints = vec![Endpoint { name: "L".into(), host: "h".into(), port: 65535, security_protocol: 0 }];
    let (id, epoch, topic_id) = (NodeId(1), BrokerEpoch(7), topic_id(5));
    let elr = Some(vec![NodeId(2)]);
    let others: [MetadataRecord; _] = [
        Broker { id, epoch, endpoints: endpoints.clone(), cordoned_log_dirs: Some(vec![]), ..Default::default() }
            .into(),
        BrokerRegistrationChangeRecord { id, epoch, fenced: Switch::Off, ..Default::default() }.into(),
        Controller { id, endpoints, features: features::supported_ranges().collect(), ..Default::default() }.into(),
        PartitionChangeRecord { topic_id, eligible_leader_replicas: elr, ..Default::default() }.into(),
        config("t", "v"),
        ClientQuotaRecord { entity: vec![QuotaEntity::default()], key: "k".into(), value: 1.5, remove: false }.into(),
        ProducerIdsRecord { next_producer_id: ProducerId(1000), ..Default::default() }.into(),
        AccessControlEntryRecord { principal: "User:a".into(), ..Default::default() }.into(),
        UserScramCredentialRecord { name: "a".into(), salt: "salt".into(), ..Default::default() }.into(),
        DelegationTokenRecord { renewers: vec!["User:a".into()], ..Default::default() }.into(),
    ];
    let log = Bootstrap::default().records.into_iter().chain(topic("t", 5, 2)).chain(others);
    let image = replayed(MetadataImage::default(), log);
    let stored = image.records().map(|record| MetadataRecord::decode(&record.encode(MetadataVersion::MAX)).unwrap());
    assert_eq!(replayed(MetadataImage::default(), stored), image);
    assert_eq!(image.records().count(), 15);
}

#[test]
fn every_record_that_kafka_writes_is_written_back_the_same() {
    let samples = include_str!("../testdata/records.txt").lines().skip(1).map(|line| line.split_once(' ').unwrap());
    assert_eq!(samples.clone().count(), 27);
    for (name, hex) in samples {
        let bytes: Vec<_> =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        let record = MetadataRecord::decode(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(record.encode(MetadataVersion::MAX), bytes, "{name}");
    }
}

#[test]
fn records_take_the_version_of_the_cluster() {
    let versions = |record: MetadataRecord| [21, 23, 30].map(|level| record.encode(MetadataVersion(level))[2]);
    assert_eq!(versions(Broker::default().into()), [3, 3, 4]);
    assert_eq!(versions(PartitionChangeRecord::default().into()), [1, 2, 2]);
}

#[test]
fn naming_a_leader_starts_an_epoch_even_for_the_same_one() {
    let change = |leader| PartitionChangeRecord { topic_id: topic_id(5), leader, ..Default::default() }.into();
    let changes = [change(LeaderChange::Keep), change(LeaderChange::To(Some(NodeId(1))))];
    let image = replayed(MetadataImage::default(), topic("t", 5, 1).into_iter().chain(changes));
    let (_, partition) = image.partition_named("t", 0).unwrap();
    assert_eq!((partition.leader_epoch, partition.partition_epoch), (LeaderEpoch(1), PartitionEpoch(2)));
}

#[test]
fn a_transaction_shows_whole_or_not_at_all() {
    let begun = [BeginTransactionRecord::default().into()].into_iter().chain(topic("t", 5, 1));
    let open = replayed(MetadataImage::default(), begun);
    assert!(open.in_transaction() && open.topic_named("t").is_none());
    assert!(replayed(open.clone(), [EndTransactionRecord {}.into()]).topic_named("t").is_some());
    assert_eq!(replayed(open, [AbortTransactionRecord::default().into()]), MetadataImage::default());
}

#[test]
fn changes_tell_a_recreated_topic_from_the_old_one() {
    let old = replayed(MetadataImage::default(), [topic("big", 4, 500), topic("t", 5, 1)].concat());
    let change = PartitionChangeRecord { topic_id: topic_id(4), index: 321, ..Default::default() };
    let first = vec![change.into(), config("big", "v"), RemoveTopicRecord { topic_id: topic_id(5) }.into()];
    let changes = replayed(old.clone(), [first, topic("t", 6, 2)].concat()).changes_since(&old);
    let names = |list: &[PartitionChange]| list.iter().map(|change| change.name.to_string()).collect::<Vec<_>>();
    assert_eq!(names(&changes.removed), ["t-0"]);
    assert_eq!(names(&changes.changed), ["big-321", "t-0", "t-1"]);
    assert_eq!(changes.topic_configs, ["big".into()]);
}

#[test]
fn format_picks_feature_levels() {
    let check = |release, features: &[&str], expected: &str| {
        let features: Vec<_> = features.iter().map(|feature| feature.to_string()).collect();
        let outcome = Bootstrap::new(release, &features).map_or_else(
            |error| error.to_string(),
            |bootstrap| {
                let image = replayed(MetadataImage::default(), bootstrap.records);
                format!("{} elr={}", image.metadata_version().unwrap(), image.elr_enabled())
            },
        );
        assert!(outcome.starts_with(expected), "{outcome}");
    };
    check(None, &[], "4.4-IV2 elr=true");
    check(Some("4.0"), &[], "4.0-IV3 elr=false");
    check(Some("4.1.2"), &["eligible.leader.replicas.version=0", "group.version=0"], "4.1-IV1 elr=false");
    check(None, &["metadata.version=23", "eligible.leader.replicas.version=1"], "4.0-IV1 elr=true");
    check(Some("3.9-IV0"), &["eligible.leader.replicas.version=1"], "eligible.leader.replicas.version 1 needs");
    check(Some("3.8"), &[], "release version \"3.8\" is not supported");
    check(None, &["share.version=1"], "share.version 1 is not supported");
    check(None, &["share"], "\"share\" is not FEATURE=LEVEL");
}

proptest! {
    #[test]
    fn arbitrary_bytes_cause_no_panic(type_id in 0u8..31, version in 0u8..5, body in prop::collection::vec(0u8..3, 0..64)) {
        let value = [&[1, type_id, version], &body[..]].concat();
        for end in 0..=value.len() {
            if let Ok(record) = MetadataRecord::decode(&value[..end]) {
                let _ = MetadataImage::default().replay(&record);
            }
        }
    }

    #[test]
    fn changes_are_those_that_a_full_comparison_finds(touched in prop::collection::btree_set(0..700, 0..20), more in 0..200) {
        let old = replayed(MetadataImage::default(), topic("a", 5, 700));
        let changes = touched.iter().map(|&index| PartitionChangeRecord { topic_id: topic_id(5), index, ..Default::default() }.into());
        let new = replayed(old.clone(), changes.chain(topic("b", 4, more)));
        let expected: Vec<_> = new.partitions().filter(|(id, state)| old.partition(*id) != Some(state)).map(|(id, _)| id).collect();
        let found: Vec<_> = new.changes_since(&old).changed.iter().map(|change| change.id).collect();
        prop_assert_eq!(found, expected);
    }
}
