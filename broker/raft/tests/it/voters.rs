//! Changes of the voter set.

use ottla_protocol::NodeId;
use ottla_raft::{Change, ChangeError};

use crate::cluster::{Cluster, Kind, voter};

fn remove(id: usize) -> Change {
    Change::Remove(voter(id).key)
}

#[test]
fn a_quorum_moves_to_other_nodes_one_voter_at_a_time() {
    let mut cluster = Cluster::new(0, Kind::Dynamic, 1, 2);
    cluster.run_for(200);
    cluster.change(0, Change::Add(voter(1))).unwrap();
    assert_eq!(cluster.change(0, Change::Add(voter(2))), Err(ChangeError::Pending));
    cluster.converge();
    cluster.change(0, Change::Add(voter(2))).unwrap();
    cluster.converge();
    let end = cluster.change(0, remove(0)).unwrap();
    cluster.run_until(200, |cluster| cluster.leader().filter(|leader| *leader != 0));
    assert!(cluster.raft(0).has_committed(end));
    cluster.crash(0);
    cluster.converge();
}

#[test]
fn a_change_that_would_stop_the_quorum_is_refused() {
    let mut cluster = Cluster::new(0, Kind::Dynamic, 3, 1);
    let leader = cluster.converge();
    let (dead, alive) = ((leader + 1) % 3, (leader + 2) % 3);
    cluster.crash(dead);
    cluster.crash(3);
    cluster.run_for(2500);
    assert_eq!(cluster.change(leader, remove(alive)), Err(ChangeError::NoMajority));
    assert_eq!(cluster.change(leader, Change::Add(voter(3))), Err(ChangeError::Lagging(NodeId(3))));
    assert_eq!(cluster.change(leader, Change::Add(voter(dead))), Err(ChangeError::Duplicate(NodeId(dead as i32))));
    assert_eq!(cluster.change(alive, remove(dead)), Err(ChangeError::NotLeader));
    cluster.change(leader, remove(dead)).unwrap();
    cluster.converge();
}

#[test]
fn a_leader_whose_removal_reached_nobody_comes_back_to_finish_it() {
    let mut cluster = Cluster::new(0, Kind::Dynamic, 2, 0);
    let leader = cluster.converge();
    cluster.isolated.insert(leader);
    cluster.change(leader, remove(leader)).unwrap();
    cluster.run_for(50);
    cluster.crash(leader);
    cluster.isolated.clear();
    cluster.start(leader);
    cluster.run_until(5000, |cluster| cluster.leader().filter(|next| *next != leader));
    assert_eq!(cluster.raft(1 - leader).voters().len(), 1);
}

#[test]
fn static_voters_turn_dynamic_once_all_have_reported() {
    let mut cluster = Cluster::new(0, Kind::Static, 3, 1);
    let gone = cluster.converge();
    cluster.crash(gone);
    let leader = cluster.converge();
    cluster.run_for(1000);
    assert_eq!(cluster.change(leader, Change::Add(voter(3))), Err(ChangeError::Static));
    assert_eq!(cluster.change(leader, Change::MakeDynamic), Err(ChangeError::Unreported(NodeId(gone as i32))));
    cluster.start(gone);
    cluster.run_for(5000);
    cluster.change(leader, Change::MakeDynamic).unwrap();
    assert_eq!(cluster.converge(), leader);
    assert_eq!(cluster.raft(3).voters(), &(0..3).map(voter).collect());
}
