//! Groups of the consumer protocol, and the way to and from classic ones.

use std::time::Duration;

use bytes::Bytes;
use ottla_coordinator::{Caller, Heartbeat, Join, Joined, Partitions, Protocol, Shard, Sync, Ticket};
use ottla_protocol::ErrorCode::{self, *};
use ottla_protocol::TopicId;

use crate::harness::*;

const SECOND: Duration = Duration::from_secs(1);

/// A client that takes up and lets go of partitions as soon as it is told.
#[derive(Clone, Default)]
struct Consumer {
    id: String,
    instance_id: Option<String>,
    pattern: Option<String>,
    epoch: i32,
    owned: Partitions,
}

impl Consumer {
    fn new(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    fn beat(&mut self, harness: &mut Harness) -> Result<Vec<i32>, ErrorCode> {
        let heartbeat = Heartbeat {
            member_id: self.id.clone(),
            epoch: self.epoch,
            instance_id: self.instance_id.clone(),
            rebalance_timeout_ms: Some(20_000),
            topics: Some(Vec::from_iter(self.pattern.is_none().then(|| "t".to_owned()))),
            pattern: self.pattern.clone(),
            owned: Some(self.owned.clone()),
            ..Heartbeat::default()
        };
        heartbeat.check(GROUP, &harness.config.consumer.assignors).map_err(|refusal| refusal.code)?;
        let beat = harness
            .step(|shard, cx| shard.consumer_heartbeat(cx, GROUP, &heartbeat, &|_| true))
            .map_err(|refusal| refusal.code)?;
        (self.epoch, self.owned) = (beat.epoch, beat.assignment.unwrap_or_default());
        Ok(self.owned.iter().map(|id| id.index).collect())
    }

    fn caller(&self) -> Caller {
        Caller { member_id: self.id.clone(), instance_id: None, generation: self.epoch }
    }
}

fn with_topic(partitions: i32) -> Harness {
    let mut harness = Harness::new();
    harness.topic("t", TOPIC_ID, partitions);
    harness
}

/// `a` has been told to give half of four partitions to `b`.
fn handing_over() -> (Harness, Consumer, Consumer) {
    let (mut harness, mut a, mut b) = (with_topic(4), Consumer::new("a"), Consumer::new("b"));
    assert_eq!(a.beat(&mut harness), Ok(vec![0, 1, 2, 3]));
    harness.wait(SECOND);
    assert_eq!(b.beat(&mut harness), Ok(vec![]));
    assert_eq!(a.beat(&mut harness), Ok(vec![0, 1]));
    (harness, a, b)
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go() {
    let (mut harness, mut a, mut b) = handing_over();
    harness.fail_over();
    assert_eq!((b.beat(&mut harness), harness.state()), (Ok(vec![]), Some("Reconciling")));
    a.beat(&mut harness).unwrap();
    assert_eq!((b.beat(&mut harness), harness.state()), (Ok(vec![2, 3]), Some("Stable")));
}

#[test]
fn a_member_that_will_not_let_go_is_removed() {
    let (mut harness, mut a, mut b) = handing_over();
    let all = Partitions::from_iter((0..4).map(|index| ottla_protocol::PartitionId { topic: TOPIC_ID, index }));
    for _ in 0..4 {
        Consumer { owned: all.clone(), ..a.clone() }.beat(&mut harness).unwrap();
        harness.wait(5 * SECOND);
    }
    assert_eq!(a.beat(&mut harness), Err(UnknownMemberId));
    assert_eq!(b.beat(&mut harness), Ok(vec![0, 1, 2, 3]));
}

#[test]
fn a_commit_of_an_older_epoch_stands_only_for_partitions_held_since() {
    let (mut harness, mut a, mut b) = handing_over();
    let old = a.caller();
    a.beat(&mut harness).unwrap();
    b.beat(&mut harness).unwrap();
    assert_eq!(harness.commit(&old, "t", 1), Ok(()));
    assert_eq!(harness.commit(&Caller { generation: old.generation, ..b.caller() }, "t", 2), Err(StaleMemberEpoch));
    assert_eq!(harness.commit(&outsider(), "t", 3), Err(UnknownMemberId));
    assert_eq!(harness.step(|shard, cx| shard.delete_group(cx, GROUP)), Err(NonEmptyGroup));

    harness.wait(45 * SECOND);
    harness.wait(RETENTION / 2);
    harness.fail_over();
    harness.step(Shard::expire).unwrap();
    assert_eq!((harness.state(), harness.offsets()), (Some("Empty"), vec![("t", 1)]));
    harness.wait(RETENTION / 2);
    harness.step(Shard::expire).unwrap();
    harness.fail_over();
    assert_eq!(harness.state(), None);
}

#[test]
fn a_static_member_comes_back_to_its_partitions() {
    let mut harness = with_topic(2);
    let [mut old, mut new] = ["old", "new"].map(|id| Consumer { instance_id: Some("i".into()), ..Consumer::new(id) });
    old.beat(&mut harness).unwrap();
    assert_eq!(new.beat(&mut harness), Err(UnreleasedInstanceId));
    Consumer { epoch: -2, ..old.clone() }.beat(&mut harness).unwrap();
    assert_eq!((new.beat(&mut harness), new.epoch), (Ok(vec![0, 1]), old.epoch));
    assert_eq!(old.beat(&mut harness), Err(FencedInstanceId));
}

#[test]
fn a_pattern_follows_the_topics() {
    let mut harness = with_topic(1);
    let matching = |pattern: &str| Consumer { pattern: Some(pattern.into()), ..Consumer::new("a") };
    assert_eq!(matching("t)|(u").beat(&mut harness), Err(InvalidRegularExpression));
    let mut consumer = matching("t|u");
    assert_eq!(consumer.beat(&mut harness), Ok(vec![0]));
    harness.topic("u", TopicId::from_random(2), 2);
    harness.topic("tu", TopicId::from_random(4), 5);
    harness.wait(SECOND);
    assert_eq!(consumer.beat(&mut harness), Ok(vec![0, 0, 1]));
}

/// Version 1 of a subscription to `t`, or with no `topics` version 0 of an assignment of it.
fn classic_bytes(topics: bool, partitions: &[u8]) -> Bytes {
    let list = [&b"\0\0\0\x01\0\x01t\0\0\0"[..], &[partitions.len() as u8]].concat();
    let list = [list, partitions.iter().flat_map(|&index| [0, 0, 0, index]).collect()].concat();
    let parts: [&[u8]; 3] =
        if topics { [b"\0\x01\0\0\0\x01\0\x01t", &[0xff; 4], &list] } else { [b"\0\x01", &list, &[0xff; 4]] };
    parts.concat().into()
}

fn owning(member_id: &str, partitions: &[u8]) -> Join {
    let protocols = vec![Protocol { name: "sticky".into(), metadata: classic_bytes(true, partitions) }];
    Join { member_id: member_id.into(), protocols, ..newcomer() }
}

#[test]
fn a_group_changes_protocol_and_back_under_a_member_that_keeps_consuming() {
    let mut harness = with_topic(2);
    let old = harness.join_now(owning("", &[])).unwrap();
    let assignments = vec![(old.member_id.clone(), classic_bytes(false, &[0, 1]))];
    harness.step(|shard, cx| {
        shard.sync(
            cx,
            GROUP,
            Ticket(0),
            Sync { caller: caller(&old), protocol_type: None, protocol: None, assignments },
        )
    });

    harness.wait(SECOND);
    let mut new = Consumer::new("new");
    assert_eq!(new.beat(&mut harness), Ok(vec![]));
    harness.fail_over();
    let rejoin = |harness: &mut Harness, member: &Joined, owned: &[u8]| {
        assert_eq!(harness.heartbeat(&caller(member)), Err(RebalanceInProgress));
        harness.join_now(owning(&member.member_id, owned)).unwrap()
    };
    let old = rejoin(&mut harness, &old, &[0, 1]);
    assert_eq!(harness.sync_now(&old), Ok(classic_bytes(false, &[0])));
    assert_eq!(new.beat(&mut harness), Ok(vec![]));
    let old = rejoin(&mut harness, &old, &[0]);
    assert_eq!((new.beat(&mut harness), harness.state()), (Ok(vec![1]), Some("Stable")));

    Consumer { epoch: -1, ..new }.beat(&mut harness).unwrap();
    let old = rejoin(&mut harness, &old, &[0]);
    assert_eq!(old.leader, old.member_id);
    harness.fail_over();
    assert_eq!(harness.shard.list().next().unwrap().kind, "classic");
    assert_eq!(harness.heartbeat(&caller(&old)), Err(IllegalGeneration));
}

#[test]
fn no_partition_has_two_owners_whatever_is_lost_and_all_are_owned_in_the_end() {
    for seed in 0..100 {
        let (mut harness, mut random, mut size) = (with_topic(3), fastrand::Rng::with_seed(seed), 3);
        let mut consumers = ["a", "b", "c", "d"].map(Consumer::new);
        let beat = |consumer: &mut Consumer, harness: &mut Harness| {
            if let Err(FencedMemberEpoch | UnknownMemberId | GroupIdNotFound) = consumer.beat(harness) {
                *consumer = Consumer::new(&consumer.id);
            }
        };
        for _ in 0..150 {
            let consumer = &mut consumers[random.usize(..4)];
            harness.log.refusal = (random.u8(..10) == 0).then_some(CoordinatorNotAvailable);
            match random.u8(..14) {
                0 => harness.fail_over(),
                1 => {
                    size += 1;
                    harness.topic("t", TOPIC_ID, size);
                }
                2 | 3 => harness.wait(SECOND / 2),
                4 => drop(consumer.clone().beat(&mut harness)),
                5 => drop(
                    Consumer { epoch: -1, ..std::mem::replace(consumer, Consumer::new(&consumer.id)) }
                        .beat(&mut harness),
                ),
                _ => beat(consumer, &mut harness),
            }
            let owned = consumers.iter().flat_map(|consumer| &consumer.owned);
            assert_eq!(owned.clone().count(), Partitions::from_iter(owned.copied()).len(), "seed {seed}");
        }
        harness.log.refusal = None;
        for _ in 0..6 {
            harness.wait(SECOND);
            consumers.iter_mut().for_each(|consumer| beat(consumer, &mut harness));
        }
        assert_eq!(harness.state(), Some("Stable"), "seed {seed}");
        assert_eq!(consumers.iter().map(|consumer| consumer.owned.len() as i32).sum::<i32>(), size);
    }
}
