use std::time::{Duration, Instant};

use ottla_protocol::fetch::{Follower, Position};
use ottla_protocol::{BrokerEpoch, EpochEnd, LeaderEpoch, NodeId, Offset, PartitionEpoch, PartitionId, TopicId};

use crate::*;

const LAG_MAX: Duration = Duration::from_secs(30);
const REGISTERED: Option<BrokerEpoch> = Some(BrokerEpoch(5));

/// Node 1 leading nodes 2 and 3, in an epoch that began at offset 10, with a minimum ISR of 2.
struct Scene {
    leader: Leader,
    now: Instant,
    end: Offset,
}

fn assignment(partition_epoch: i32, isr: &[NodeId]) -> Assignment<'_> {
    let (replicas, partition_epoch) = (&[NodeId(1), NodeId(2), NodeId(3)], PartitionEpoch(partition_epoch));
    Assignment {
        leader_epoch: LeaderEpoch(1),
        partition_epoch,
        replicas,
        replication_factor: replicas.len(),
        isr,
        elr: &[],
        recovering: false,
    }
}

impl Scene {
    fn new(isr: &[i32]) -> Self {
        let (now, isr): (_, Vec<_>) = (Instant::now(), isr.iter().copied().map(NodeId).collect());
        let mut leader = Leader::new(NodeId(1), assignment(0, &isr), Offset(10), LAG_MAX, now);
        leader.note_brokers(|_| REGISTERED);
        Self { leader, now, end: Offset(10) }
    }

    fn append(&mut self, end: i64) {
        self.leader.note_append(std::mem::replace(&mut self.end, Offset(end)), self.now);
    }

    fn fetch(&mut self, id: i32, offset: i64) {
        assert!(self.leader.note_fetch(
            Follower { id: NodeId(id), epoch: REGISTERED },
            Offset(0)..Offset(offset),
            self.end,
            self.now
        ));
    }

    fn committable(&self) -> Option<i64> {
        self.leader.committable(self.end, self.end, 2, self.now).map(|offset| offset.0)
    }

    fn propose(&mut self, high_watermark: i64) -> Option<Vec<i32>> {
        let proposal = self.leader.propose(Offset(high_watermark), self.end, self.now)?;
        Some(proposal.followers.iter().map(|follower| follower.id.0).collect())
    }

    fn answer(&mut self, verdict: Verdict) {
        self.leader.note_verdict(&self.leader.proposed().unwrap().clone(), verdict, self.now);
    }
}

fn accepted(isr: &[i32]) -> Verdict {
    Verdict::Accepted { partition_epoch: PartitionEpoch(1), isr: isr.iter().copied().map(NodeId).collect() }
}

#[test]
fn the_high_watermark_waits_for_every_member_and_for_the_leaders_own_disk() {
    let mut scene = Scene::new(&[1, 2, 3]);
    scene.append(20);
    scene.fetch(2, 20);
    assert_eq!(scene.committable(), None);
    scene.fetch(3, 15);
    assert_eq!(scene.committable(), Some(15));
    assert_eq!(scene.leader.committable(Offset(12), scene.end, 2, scene.now), Some(Offset(12)));
}

#[test]
fn the_high_watermark_stands_still_below_the_minimum_isr() {
    assert_eq!(Scene::new(&[1]).committable(), None);
}

#[test]
fn lag_counts_from_the_first_record_missed_and_a_leaving_member_counts_until_it_is_out() {
    let mut scene = Scene::new(&[1, 2, 3]);
    scene.fetch(2, 10);
    scene.fetch(3, 10);
    scene.now += 10 * LAG_MAX;
    scene.append(20);
    scene.fetch(2, 20);
    scene.now += LAG_MAX;
    assert_eq!(scene.propose(10), None);
    scene.now += Duration::from_millis(1);
    assert_eq!((scene.propose(10), scene.committable()), (Some(vec![2]), Some(10)));
    scene.answer(accepted(&[1, 2]));
    assert_eq!(scene.committable(), Some(20));

    scene.leader.reassign(assignment(0, &[1, 2, 3].map(NodeId)), scene.now);
    assert_eq!(scene.leader.isr_count(), 2, "older metadata does not override the reply");
}

#[test]
fn a_joining_member_counts_until_it_is_definitely_refused() {
    let mut scene = Scene::new(&[1, 2]);
    scene.fetch(3, 10);
    assert_eq!(scene.propose(10), Some(vec![2, 3]));
    scene.append(20);
    scene.fetch(2, 20);
    scene.now += 2 * LAG_MAX;
    assert_eq!(scene.committable(), Some(10));
    scene.answer(Verdict::Refused);
    assert_eq!(scene.committable(), Some(20));
}

#[test]
fn joining_needs_the_start_of_the_epoch_as_well_as_the_high_watermark() {
    let mut scene = Scene::new(&[1, 2]);
    scene.fetch(3, 8);
    assert_eq!(scene.propose(5), None);
    scene.append(20);
    scene.fetch(3, 10);
    assert_eq!(scene.propose(15), None);
    assert_eq!(scene.propose(5), Some(vec![2, 3]));
}

#[test]
fn a_follower_is_proposed_only_under_the_registration_that_fetched() {
    let mut scene = Scene::new(&[1, 2]);
    scene.fetch(3, 10);
    for active_as in [None, Some(BrokerEpoch(6))] {
        scene.leader.note_brokers(|_| active_as);
        assert_eq!(scene.propose(5), None);
    }
    let old_incarnation = Follower { id: NodeId(3), epoch: REGISTERED };
    assert!(!scene.leader.note_fetch(old_incarnation, Offset(0)..scene.end, scene.end, scene.now));

    scene.leader.note_brokers(|_| REGISTERED);
    let proposal = scene.leader.propose(Offset(5), scene.end, scene.now).unwrap();
    assert_eq!(proposal.followers[1], old_incarnation, "so that the controller can tell if it has restarted since");
}

#[test]
fn nothing_is_committed_past_a_replica_that_a_java_controller_keeps_eligible_during_a_move() {
    // Node 1 had the only replica, and the other two are being added.
    let moving = |epoch, isr, elr| Assignment { replication_factor: 1, elr, ..assignment(epoch, isr) };
    for (elr, committable) in [(&[NodeId(2)][..], None), (&[], Some(20))] {
        let mut scene = Scene::new(&[1, 2]);
        scene.leader.reassign(moving(0, &[NodeId(1), NodeId(2)], &[]), scene.now);
        scene.append(20);
        scene.now += 2 * LAG_MAX;
        assert_eq!(scene.propose(10), Some(vec![]));
        scene.answer(accepted(&[1]));
        assert_eq!(scene.committable(), None, "the answer does not show the eligible replicas");
        scene.leader.reassign(moving(1, &[NodeId(1)], elr), scene.now);
        assert_eq!(scene.committable(), committable);
    }
}

fn position(offset: i64, last_epoch: Option<i32>) -> Position {
    let last_epoch = last_epoch.map(LeaderEpoch);
    Position { leader_epoch: None, offset: Offset(offset), last_epoch, log_start_offset: None, max_bytes: 1 }
}

#[test]
fn a_fetch_follows_diverges_or_is_out_of_range() {
    let end = |epoch, offset| EpochEnd { epoch: LeaderEpoch(epoch), offset: Offset(offset) };
    // The leader has epoch 1 from offset 2 to 5, and epoch 3 from there to 9.
    let ends = |epoch: LeaderEpoch| [end(1, 5), end(1, 5), end(3, 9)].get(epoch.0 as usize - 1).copied();
    let check = |offset, last_epoch| continuity(&position(offset, last_epoch), Offset(2)..Offset(9), ends);
    assert_eq!([check(5, Some(1)), check(9, Some(3)), check(9, None)], [Continuity::Follows; 3]);
    assert_eq!([check(6, Some(1)), check(4, Some(2))], [Continuity::Diverges(end(1, 5)); 2]);
    assert_eq!([check(1, Some(1)), check(10, None), check(9, Some(4))], [Continuity::OutOfRange; 3]);
    assert_eq!(truncation_point(end(1, 5), Some(end(1, 3))), Offset(3));
}

#[test]
fn a_session_sends_only_changes_until_it_restarts() {
    let id = |index| PartitionId { topic: TopicId::METADATA, index };
    let mut session = FollowerSession::default();
    let sizes = |step: SessionStep| (step.id, step.epoch, step.partitions.len(), step.forgotten.len());
    (0..3).for_each(|index| session.set(id(index), position(0, None)));
    assert_eq!(sizes(session.step()), (0, 0, 3, 0));
    session.answered(7);
    session.set(id(0), position(0, None));
    session.set(id(1), position(4, None));
    session.forget(id(2));
    assert_eq!(sizes(session.step()), (7, 1, 1, 1));
    session.restart();
    assert_eq!(sizes(session.step()), (7, 0, 2, 0));
}
