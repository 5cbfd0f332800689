use std::time::Instant;

use ottla_coordinator::{Caller, CommittedOffset, GROUPS_MAX, Record, Shard};
use ottla_protocol::ErrorCode::*;
use ottla_protocol::transaction::Outcome;
use ottla_protocol::{ProducerId, TopicId, TopicPartition};

use crate::harness::*;

#[test]
fn members_may_commit_until_the_next_generation_is_formed() {
    let (mut harness, leader, other) = Harness::with_pair(newcomer(), newcomer());
    assert_eq!(harness.commit(&outsider(), "t", 1), Err(UnknownMemberId));
    harness.join(again(&leader));
    assert_eq!(harness.commit(&caller(&other), "t", 2), Ok(()));
    let next = harness.join_now(again(&other)).unwrap();
    assert_eq!(harness.commit(&caller(&next), "t", 3), Err(RebalanceInProgress));
    assert_eq!(harness.commit(&caller(&other), "t", 4), Err(IllegalGeneration));
    harness.fail_over();
    assert_eq!(harness.offsets(), [("t", 2)]);
}

#[test]
fn a_commit_that_fails_changes_nothing() {
    let mut harness = Harness::new();
    assert_eq!(harness.commit(&Caller { generation: 1, ..outsider() }, "t", 1), Err(GroupIdNotFound));
    harness.log.refusal = Some(NotCoordinator);
    assert_eq!(harness.commit(&outsider(), "t", 1), Err(NotCoordinator));
    assert_eq!(harness.state(), None);
}

#[test]
fn oversized_metadata_fails_only_its_own_partition() {
    let mut harness = Harness::new();
    let offset = |topic, text: &str| {
        (TopicPartition::new(topic, 0), CommittedOffset { metadata: text.into(), ..Default::default() })
    };
    let offsets = vec![offset("t", "far too long"), offset("u", "short")];
    let outcomes = harness.step(|shard, cx| shard.commit(cx, GROUP, &outsider(), offsets));
    assert_eq!(outcomes, Ok(vec![Err(OffsetMetadataTooLarge), Ok(())]));
    assert_eq!(harness.offsets(), [("u", 0)]);
}

#[test]
fn what_is_in_use_cannot_be_deleted() {
    let (mut harness, leader, other) = Harness::with_pair(newcomer(), newcomer());
    let partitions = ["t", "u"].map(|topic| TopicPartition::new(topic, 0));
    partitions.iter().for_each(|partition| harness.commit(&caller(&leader), &partition.topic, 5).unwrap());
    let outcomes = harness.step(|shard, cx| shard.delete_offsets(cx, GROUP, &partitions));
    assert_eq!(outcomes, Ok(vec![Err(GroupSubscribedToTopic), Ok(())]));
    assert_eq!(harness.offsets(), [("t", 5)]);
    assert_eq!(harness.step(|shard, cx| shard.delete_group(cx, GROUP)), Err(NonEmptyGroup));

    [leader, other].iter().for_each(|member| harness.leave(&member.member_id, None).unwrap());
    assert_eq!(harness.step(|shard, cx| shard.delete_group(cx, GROUP)), Ok(()));
    harness.fail_over();
    assert_eq!(harness.state(), None);
}

#[test]
fn an_offset_ages_only_while_nobody_consumes_its_topic() {
    let mut harness = Harness::new();
    let member = harness.join_now(newcomer()).unwrap();
    harness.sync_now(&member).unwrap();
    ["t", "u"].iter().for_each(|topic| harness.commit(&caller(&member), topic, 5).unwrap());
    harness.keep_alive(&member, RETENTION);
    harness.step(Shard::expire).unwrap();
    assert_eq!(harness.offsets(), [("t", 5)]);

    harness.leave(&member.member_id, None).unwrap();
    harness.wait(RETENTION / 2);
    harness.fail_over();
    harness.step(Shard::expire).unwrap();
    assert_eq!(harness.offsets(), [("t", 5)]);
    harness.wait(RETENTION / 2);
    harness.step(Shard::expire).unwrap();
    assert_eq!(harness.state(), None);
}

#[test]
fn offsets_go_with_their_topic_even_if_a_new_one_has_its_name() {
    let mut harness = Harness::new();
    ["deleted", "kept", "recreated"].iter().for_each(|topic| harness.commit(&outsider(), topic, 5).unwrap());
    let id_of = |name: &str| match name {
        "kept" => Some(TOPIC_ID),
        "recreated" => Some(TopicId::from_random(1)),
        _ => None,
    };
    harness.step(|shard, cx| shard.forget_deleted_topics(cx, &id_of)).unwrap();
    harness.fail_over();
    assert_eq!(harness.offsets(), [("kept", 5)]);
}

/// Every order of three writes to one offset and of the markers of two of them, against the rule of compaction.
#[test]
fn the_last_offset_in_the_log_that_is_not_aborted_wins() {
    const PLAIN: i64 = 0;
    let (at, now) = (TopicPartition::new("t", 0), Instant::now());
    // A writer comes first with its offset, and then, unless it is the plain one, with its marker.
    let orders = (0..3_i64.pow(5)).map(|number| [1, 3, 9, 27, 81].map(|place| number / place % 3));
    let count = |order: &[i64], writer| order.iter().filter(|&&other| other == writer).count();
    for order in orders.filter(|order| count(order, 1) == 2 && count(order, 2) == 2) {
        for aborter in [None, Some(1), Some(2)] {
            let (mut shard, mut winner) = (Shard::default(), None);
            for (place, writer) in order.into_iter().enumerate() {
                if count(&order[..place], writer) == 1 {
                    shard.end_transaction(ProducerId(writer), Outcome::from_wire(aborter != Some(writer)));
                    continue;
                }
                let value = Some(CommittedOffset { offset: writer, ..Default::default() });
                let record = Record::Offset { group: GROUP.into(), partition: at.clone(), value };
                match writer {
                    PLAIN => shard.replay(record, now),
                    _ => shard.replay_in_transaction(ProducerId(writer), record),
                }
                assert_eq!(shard.is_unstable(GROUP, &at), writer != PLAIN);
                winner = Some(writer).filter(|&writer| aborter != Some(writer)).or(winner);
            }
            let outcome = (shard.offset(GROUP, &at).map(|found| found.offset), shard.is_unstable(GROUP, &at));
            assert_eq!(outcome, (winner, false), "{order:?}, of which {aborter:?} aborts");
        }
    }
}

#[test]
fn a_full_shard_serves_its_groups_and_takes_no_more() {
    let mut harness = Harness::new();
    let fill = |harness: &mut Harness, group: usize| {
        let (partition, value) = (TopicPartition::new("t", 0), Some(CommittedOffset::default()));
        harness.step(|shard, cx| shard.replay(Record::Offset { group: group.to_string(), partition, value }, cx.now));
    };
    (0..GROUPS_MAX).for_each(|group| fill(&mut harness, group));
    assert_eq!(harness.commit(&outsider(), "t", 1), Err(PolicyViolation));
    assert_eq!(harness.join_now(newcomer()), Err(PolicyViolation.into()));
    harness.step(|shard, cx| shard.delete_group(cx, "0")).unwrap();
    assert_eq!([1, 2].map(|offset| harness.commit(&outsider(), "t", offset)), [Ok(()), Ok(())]);

    // One that an open transaction is about to make takes its place already.
    harness.step(|shard, cx| shard.delete_group(cx, GROUP)).unwrap();
    let (partition, value) = (TopicPartition::new("t", 0), Some(CommittedOffset::default()));
    let pending = Record::Offset { group: "pending".into(), partition, value };
    harness.step(|shard, _| shard.replay_in_transaction(ProducerId(1), pending));
    assert_eq!(harness.commit(&outsider(), "t", 1), Err(PolicyViolation));
}

#[test]
fn a_deleted_group_is_not_revived_by_a_transaction() {
    let mut harness = Harness::new();
    harness.commit(&outsider(), "t", 1).unwrap();
    let (partition, value) = (TopicPartition::new("u", 0), Some(CommittedOffset::default()));
    harness.step(|shard, cx| {
        shard.replay_in_transaction(ProducerId(1), Record::Offset { group: GROUP.into(), partition, value });
        shard.delete_group(cx, GROUP).unwrap();
        shard.end_transaction(ProducerId(1), Outcome::Commit);
    });
    assert_eq!(harness.state(), None);
}
