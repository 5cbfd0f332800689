//! Incidents, each on several seeds and with both kinds of voter set.

use ottla_protocol::{Address, DirectoryId, NodeId};
use ottla_raft::Input;

use crate::cluster::{Cluster, Disk, Kind, LISTENER};

const OBSERVER: usize = 3;

/// Runs `story` on three voters and an observer that have agreed on the leader that it is given.
fn on_each(kinds: &[Kind], story: impl Fn(&mut Cluster, usize)) {
    for (seed, kind) in (0..10).zip(kinds.iter().cycle()) {
        println!("seed {seed}");
        let mut cluster = Cluster::new(seed, *kind, 3, 1);
        let leader = cluster.converge();
        story(&mut cluster, leader);
    }
}

fn check(story: impl Fn(&mut Cluster, usize)) {
    on_each(&[Kind::Static, Kind::Dynamic], story);
}

fn other_leader(old: usize) -> impl Fn(&Cluster) -> Option<usize> {
    move |cluster| cluster.leader().filter(|leader| *leader != old)
}

#[test]
fn a_new_quorum_has_committed_everywhere_within_a_third_of_a_second() {
    check(|cluster, _| assert!(cluster.millis < 333, "{} ms", cluster.millis));
}

#[test]
fn a_sole_voter_waits_only_for_its_disk() {
    let mut cluster = Cluster::new(0, Kind::Dynamic, 1, 0);
    cluster.run_until(20, Cluster::leader);
    cluster.crash(0);
    cluster.start(0);
    cluster.run_until(20, Cluster::leader);
}

#[test]
fn a_leader_whose_port_refuses_is_replaced_without_a_timeout() {
    check(|cluster, leader| {
        cluster.crash(leader);
        cluster.run_until(150, other_leader(leader));
    });
}

#[test]
fn a_leader_that_shuts_down_hands_over() {
    check(|cluster, leader| {
        cluster.step(leader, Input::Shutdown);
        assert!(cluster.raft(leader).is_handing_over());
        cluster.run_until(100, other_leader(leader));
        assert!(!cluster.raft(leader).is_handing_over());
    });
}

#[test]
fn a_leader_that_is_cut_off_resigns_and_later_drops_what_it_wrote_alone() {
    check(|cluster, leader| {
        cluster.isolated.insert(leader);
        let lost = (0..5).filter_map(|_| cluster.append(leader)).last().unwrap();
        cluster.run_until(2400, other_leader(leader));
        cluster.run_for(1100);
        assert_eq!(cluster.raft(leader).epoch_start(), None);
        assert!(cluster.raft(leader).high_watermark() < lost);
        cluster.isolated.clear();
        let successor = cluster.converge();
        assert_eq!(cluster.raft(leader).log_end(), cluster.raft(successor).log_end());
    });
}

#[test]
fn a_flapping_follower_causes_no_election() {
    check(|cluster, leader| {
        let before = cluster.raft(leader).leadership();
        for _ in 0..3 {
            cluster.isolated.insert((leader + 1) % 3);
            cluster.run_for(5000);
            cluster.isolated.clear();
            cluster.run_for(2500);
        }
        cluster.converge();
        assert_eq!(cluster.raft((leader + 1) % 3).leadership(), before);
    });
}

#[test]
fn an_idle_observer_learns_of_a_commit_at_once() {
    check(|cluster, leader| {
        cluster.run_for(100);
        let end = cluster.append(leader).unwrap();
        cluster.run_until(30, |cluster| (cluster.nodes[OBSERVER].applied >= end).then_some(()));
    });
}

#[test]
fn an_observer_does_not_count_towards_a_majority() {
    check(|cluster, leader| {
        (1..3).for_each(|step| cluster.crash((leader + step) % 3));
        let end = cluster.append(leader).unwrap();
        cluster.run_for(500);
        assert_eq!(cluster.raft(OBSERVER).log_end().offset, end);
        assert!(cluster.raft(leader).high_watermark() < end);
    });
}

#[test]
fn a_replica_behind_the_start_of_the_log_gets_a_snapshot_with_the_voters() {
    check(|cluster, leader| {
        cluster.crash(OBSERVER);
        for _ in 0..3 {
            cluster.converge();
            cluster.take_snapshot(leader);
        }
        cluster.start(OBSERVER);
        cluster.converge();
        assert_eq!(cluster.nodes[OBSERVER].installed, 1);
        assert_eq!(cluster.raft(OBSERVER).voters(), cluster.raft(leader).voters());
    });
}

#[test]
fn a_voter_with_a_new_disk_only_observes() {
    on_each(&[Kind::Dynamic], |cluster, leader| {
        let wiped = (leader + 1) % 3;
        cluster.crash(wiped);
        cluster.nodes[wiped].disk = Disk::default();
        cluster.nodes[wiped].config.me.key.directory = Some(DirectoryId::from_random(1 << 64));
        cluster.start(wiped);
        cluster.converge();
        let observers = cluster.raft(leader).describe(cluster.now()).unwrap().observers;
        assert!(observers.iter().any(|(key, _)| *key == cluster.nodes[wiped].config.me.key));
        cluster.crash(leader);
        cluster.run_for(10_000);
        assert_eq!(cluster.leader(), None);
    });
}

#[test]
fn a_voter_that_moved_has_its_entry_corrected() {
    on_each(&[Kind::Dynamic], |cluster, leader| {
        let moved = (leader + 1) % 3;
        let address = Address::new("elsewhere", 100 + moved as u16);
        cluster.crash(moved);
        cluster.nodes[moved].config.me.endpoints.insert(LISTENER.to_owned(), address.clone());
        cluster.start(moved);
        cluster.run_for(200);
        assert_eq!(cluster.raft(OBSERVER).voters().get(NodeId(moved as i32)).unwrap().endpoints[LISTENER], address);
    });
}

#[test]
fn a_change_of_voters_that_is_truncated_is_undone() {
    on_each(&[Kind::Dynamic], |cluster, leader| {
        let before = cluster.raft(leader).voters().clone();
        let mut voter = before.get(NodeId((leader as i32 + 1) % 3)).unwrap().clone();
        voter.endpoints.insert("OTHER".to_owned(), Address::new("elsewhere", 1));
        let update = ottla_raft::UpdateVoter { epoch: cluster.raft(leader).leadership().epoch, voter };
        cluster.isolated.insert(leader);
        cluster.step(leader, Input::Request(ottla_raft::Ticket(0), ottla_raft::Request::UpdateVoter(update)));
        assert_ne!(*cluster.raft(leader).voters(), before);
        cluster.run_until(5000, other_leader(leader));
        cluster.isolated.clear();
        cluster.converge();
        assert_eq!(*cluster.raft(leader).voters(), before);
    });
}

#[test]
fn an_observer_finds_the_successor_of_a_silent_leader_promptly() {
    for seed in 0..10 {
        let mut cluster = Cluster::new(seed, Kind::Dynamic, 3, 1);
        let old_leader = cluster.converge();
        // The observer times out first, while the voters still name the old leader.
        cluster.isolated.insert(3);
        cluster.run_for(600);
        cluster.isolated = [old_leader].into();
        cluster.run_until(5000, |cluster| cluster.leader().filter(|leader| *leader != old_leader));
        let epoch = cluster.raft(cluster.leader().unwrap()).leadership().epoch;
        cluster.run_until(500, |cluster| (cluster.raft(3).leadership().epoch == epoch).then_some(()));
    }
}
