use std::time::Duration;

use ottla_coordinator::{Caller, INVITED_MAX, Join, JoinError, partition_for};
use ottla_protocol::ErrorCode::*;

use crate::harness::*;

fn instance(name: &str) -> Join {
    Join { instance_id: Some(name.into()), ..newcomer() }
}

#[test]
fn groups_hash_as_in_java() {
    // "hello" is 99162322, the emoji's two UTF-16 units give 1772899, and the last is the lowest integer.
    assert_eq!(["hello", "😀", "polygenelubricants"].map(|group| partition_for(group, 50)), [22, 49, 0]);
}

#[test]
fn only_the_leader_learns_the_members_and_each_gets_its_own_assignment() {
    let (mut harness, leader, other) = Harness::with_pair(newcomer(), newcomer());
    assert_eq!((leader.members.len(), other.members.len(), other.generation), (2, 0, 2));
    assert_eq!(harness.sync_now(&other).unwrap(), other.member_id);
    assert_eq!(harness.state(), Some("Stable"));
}

#[test]
fn an_empty_group_gathers_members_for_one_rebalance() {
    let mut harness = Harness::new();
    harness.config.initial_rebalance_delay = Duration::from_secs(3);
    let first = harness.join(newcomer());
    harness.wait(Duration::from_secs(2));
    harness.join(newcomer());
    harness.wait(Duration::from_secs(2));
    assert_eq!(harness.joined(first), None);
    harness.wait(Duration::from_secs(1));
    assert_eq!(harness.joined(first).unwrap().unwrap().members.len(), 2);
}

#[test]
fn a_rebalance_waits_for_an_invited_member_until_its_invitation_lapses() {
    let mut harness = Harness::new();
    let invitation = harness.join_now(Join { takes_invitation: true, ..newcomer() });
    let Err(JoinError::MemberIdRequired(member_id)) = invitation else { panic!("{invitation:?}") };
    let waiting = harness.join(newcomer());
    assert_eq!(harness.joined(waiting), None);
    harness.wait(SESSION);
    assert!(harness.joined(waiting).unwrap().is_ok());
    assert_eq!(harness.join_now(Join { member_id, ..newcomer() }), Err(UnknownMemberId.into()));
}

#[test]
fn a_client_that_keeps_asking_for_ids_holds_only_the_latest() {
    let mut harness = Harness::new();
    let mut ids: Vec<_> = (0..=INVITED_MAX)
        .map(|client| {
            harness.wait(Duration::from_micros(1));
            match harness.join_now(Join { takes_invitation: true, client_id: client.to_string(), ..newcomer() }) {
                Err(JoinError::MemberIdRequired(id)) => id,
                other => panic!("{other:?}"),
            }
        })
        .collect();
    assert_eq!(harness.join_now(Join { member_id: ids.remove(0), ..newcomer() }), Err(UnknownMemberId.into()));
    let waiting = harness.join(Join { member_id: ids.remove(0), ..newcomer() });
    assert_eq!(harness.joined(waiting), None);
}

#[test]
fn a_silent_member_is_dropped_and_the_other_is_told_to_join() {
    let (mut harness, leader, other) = Harness::with_pair(newcomer(), newcomer());
    harness.keep_alive(&other, SESSION);
    assert_eq!(harness.heartbeat(&caller(&leader)), Err(UnknownMemberId));
    assert_eq!(harness.heartbeat(&caller(&other)), Err(RebalanceInProgress));
    assert_eq!(harness.join_now(again(&other)).unwrap().leader, other.member_id);
    assert_eq!(harness.heartbeat(&caller(&other)), Err(IllegalGeneration));
}

#[test]
fn a_member_that_waits_outlives_its_session_and_one_that_never_joins_is_dropped() {
    let (mut harness, leader, other) = Harness::with_pair(newcomer(), newcomer());
    let waiting = harness.join(again(&leader));
    harness.keep_alive(&other, REBALANCE);
    assert_eq!(harness.joined(waiting).unwrap().unwrap().members.len(), 1);
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let (mut harness, leader, other) = Harness::with_pair(newcomer(), newcomer());
    let waiting = harness.join(again(&leader));
    let other = harness.join_now(again(&other)).unwrap();
    let leader = harness.joined(waiting).unwrap().unwrap();
    let syncing = harness.sync(&other);
    harness.keep_alive(&leader, REBALANCE);
    assert_eq!(harness.synced(syncing), Some(Err(RebalanceInProgress)));
    assert_eq!(harness.heartbeat(&caller(&leader)), Err(UnknownMemberId));
}

#[test]
fn a_follower_that_joins_again_causes_a_rebalance_only_if_it_has_changed() {
    let (mut harness, _, other) = Harness::with_pair(newcomer(), newcomer());
    assert_eq!(harness.join_now(again(&other)), Ok(other.clone()));
    harness.join(Join { protocols: protocols(&["sticky", "range"]), ..again(&other) });
    assert_eq!(harness.state(), Some("PreparingRebalance"));
}

#[test]
fn the_protocol_is_one_that_all_offer() {
    let offering = |names| Join { protocols: protocols(names), ..newcomer() };
    let (mut harness, leader, _) = Harness::with_pair(offering(&["a", "c", "b"]), offering(&["d", "c", "b"]));
    assert_eq!(leader.protocol, "c");
    assert_eq!(harness.join_now(offering(&["a"])), Err(InconsistentGroupProtocol.into()));
}

#[test]
fn a_refused_join_leaves_no_group_behind() {
    let cases = [
        (Join { session_timeout: Duration::from_secs(1), ..newcomer() }, InvalidSessionTimeout),
        (Join { protocols: Vec::new(), ..newcomer() }, InconsistentGroupProtocol),
        (Join { member_id: "ghost".into(), ..newcomer() }, UnknownMemberId),
        (instance(&"x".repeat(40_000)), InvalidRequest),
    ];
    for (join, error) in cases {
        let mut harness = Harness::new();
        assert_eq!((harness.join_now(join), harness.state()), (Err(error.into()), None));
    }
}

#[test]
fn a_full_group_takes_nobody_new() {
    let (mut harness, ..) = Harness::with_pair(instance("a"), newcomer());
    harness.config.members_max = 2;
    assert_eq!(harness.join_now(newcomer()), Err(GroupMaxSizeReached.into()));
    assert!(harness.join_now(instance("a")).is_ok());
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_old_process() {
    let (mut harness, old, _) = Harness::with_pair(instance("a"), instance("b"));
    let new = harness.join_now(instance("a")).unwrap();
    assert_eq!((new.generation, &new.leader, new.skip_assignment), (old.generation, &new.member_id, true));
    harness.fail_over();
    assert_eq!(harness.sync_now(&new).unwrap(), old.member_id);
    assert_eq!(harness.heartbeat(&Caller { instance_id: Some("a".into()), ..caller(&old) }), Err(FencedInstanceId));

    let older_client = harness.join_now(Join { can_skip_assignment: false, ..instance("a") }).unwrap();
    assert_ne!(older_client.leader, older_client.member_id);
}

#[test]
fn a_static_member_keeps_its_place_through_a_rebalance_until_it_is_removed() {
    let patient = Join { session_timeout: REBALANCE * 2, ..instance("b") };
    let (mut harness, leader, _) = Harness::with_pair(newcomer(), patient);
    let waiting = harness.join(again(&leader));
    harness.wait(REBALANCE);
    assert_eq!(harness.joined(waiting).unwrap().unwrap().members.len(), 2);
    assert_eq!(harness.leave("", Some("b")), Ok(()));
    assert_eq!(harness.join_now(again(&leader)).unwrap().members.len(), 1);
}

#[test]
fn a_new_coordinator_knows_the_members_and_expires_those_that_stay_away() {
    let (mut harness, leader, _) = Harness::with_pair(newcomer(), newcomer());
    let before = harness.shard.describe(GROUP);
    harness.wait(SESSION / 2);
    harness.fail_over();
    assert_eq!(harness.shard.describe(GROUP), before);
    harness.wait(SESSION / 2);
    assert_eq!(harness.heartbeat(&caller(&leader)), Ok(()));
    harness.wait(SESSION);
    harness.fail_over();
    assert_eq!(harness.state(), Some("Empty"));
}

#[test]
fn an_assignment_that_cannot_be_stored_is_not_handed_out() {
    let mut harness = Harness::new();
    let leader = harness.join_now(newcomer()).unwrap();
    harness.log.refusal = Some(CoordinatorNotAvailable);
    assert_eq!(harness.sync_now(&leader), Err(CoordinatorNotAvailable));
    assert_eq!(harness.state(), Some("PreparingRebalance"));
}
