//! One replica, spoken to by hand.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_protocol::{EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp};
use ottla_raft::*;
use ottla_records::{Batch, BatchBuilder};

use crate::cluster::{address, config, voter};

/// Node 0 of three, with one record in its log for each of `epochs`.
struct Replica {
    raft: Raft,
    now: Now,
}

fn end(epoch: i32, offset: i64) -> EpochEnd {
    EpochEnd { epoch: LeaderEpoch(epoch), offset: Offset(offset) }
}

fn batch(epoch: i32, offset: i64) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Timestamp(0));
    builder.push(None, Some(b"record"));
    let mut batch = builder.finish();
    batch.stamp(Offset(offset), LeaderEpoch(epoch));
    batch.bytes().to_vec()
}

impl Replica {
    fn new(election: Election, epochs: &[i32]) -> Self {
        let membership = Membership { kraft_version: 1, voters: Some((0..3).map(voter).collect()) };
        let mut log = History::after(SnapshotId::default(), membership);
        (0..).zip(epochs).for_each(|(offset, epoch)| log.push(&Batch::parse(&batch(*epoch, offset)).unwrap()).unwrap());
        let now = Now { monotonic: Instant::now(), wall: Timestamp(0) };
        Self { raft: Raft::new(config(0), election, log, None, now, 0), now }
    }

    fn following(epoch: i32, epochs: &[i32]) -> Self {
        Self::new(Election { epoch: LeaderEpoch(epoch), leader: Some(NodeId(1)), voted_for: None }, epochs)
    }

    /// Wins the epoch after the last of `epochs`, with node 1's vote.
    fn leading(epochs: &[i32]) -> Self {
        let mut replica = Self::new(Election::default(), epochs);
        replica.now.monotonic += Duration::from_secs(1);
        while replica.raft.epoch_start().is_none() {
            replica.hear(Answer::Vote { granted: true });
        }
        replica
    }

    fn step(&mut self, input: Input) -> Vec<Effect> {
        self.raft.take_effects();
        self.raft.step(self.now, input);
        self.raft.take_effects()
    }

    /// Node 1 answers our request.
    fn hear(&mut self, answer: Answer) -> Vec<Effect> {
        let leadership = Leadership { epoch: self.raft.leadership().epoch, ..Leadership::default() };
        self.step(Input::Outcome(address(1), Ok(Response { leadership, answer: Ok(answer) })))
    }

    fn hear_records(&mut self, batches: Vec<u8>, high_watermark: i64) -> Vec<Effect> {
        let (batches, high_watermark) = (Bytes::from(batches), Some(Offset(high_watermark)));
        self.hear(Answer::Records { batches, log_start: Offset(0), high_watermark })
    }

    fn ask(&mut self, request: Request) -> Option<Result<Answer, ErrorCode>> {
        self.step(Input::Request(Ticket(0), request)).into_iter().find_map(|effect| match effect {
            Effect::Reply(_, response) => Some(response.answer),
            _ => None,
        })
    }

    fn fetch_by_1(&mut self, log_end: EpochEnd) -> Option<Result<Answer, ErrorCode>> {
        let (epoch, replica) = (self.raft.leadership().epoch, Some(voter(1).key));
        self.ask(Request::Fetch(Fetch {
            epoch,
            replica,
            log_end,
            high_watermark: None,
            max_wait: Duration::ZERO,
            max_bytes: 1,
        }))
    }
}

fn vote(candidate: usize, epoch: i32, log_end: EpochEnd) -> Vote {
    Vote {
        epoch: LeaderEpoch(epoch),
        candidate: voter(candidate).key,
        voter: Some(voter(0).key),
        log_end,
        pre_vote: false,
    }
}

fn granted(granted: bool) -> Option<Result<Answer, ErrorCode>> {
    Some(Ok(Answer::Vote { granted }))
}

#[test]
fn a_vote_is_stored_before_it_is_sent_and_binds_after_a_restart() {
    let effects =
        Replica::new(Election::default(), &[]).step(Input::Request(Ticket(0), Request::Vote(vote(1, 1, end(0, 0)))));
    let [.., Effect::Elect(election), Effect::Reply(..)] = &effects[..] else { panic!("{effects:?}") };
    let mut restarted = Replica::new(*election, &[]);
    assert_eq!(restarted.ask(Request::Vote(vote(2, 1, end(0, 0)))), granted(false));
    assert_eq!(restarted.ask(Request::Vote(vote(1, 1, end(0, 0)))), granted(true));
}

#[test]
fn a_refused_connection_counts_against_a_leader_only_if_its_listener_has_answered() {
    for has_answered in [false, true] {
        let mut replica = Replica::following(1, &[1]);
        replica.ask(Request::BeginEpoch(BeginEpoch {
            epoch: LeaderEpoch(1),
            leader: NodeId(1),
            endpoints: voter(1).endpoints,
            voter: Some(voter(0).key),
        }));
        if has_answered {
            replica.hear_records(Vec::new(), 1);
        }
        replica.step(Input::Outcome(address(1), Err(Failure::Refused)));
        let pre_vote = Request::Vote(Vote { pre_vote: true, ..vote(2, 1, end(1, 9)) });
        assert_eq!(replica.ask(pre_vote), granted(has_answered));
    }
}

#[test]
fn logs_compare_by_epoch_and_then_by_offset() {
    for (theirs, expected) in [(end(1, 9), false), (end(2, 2), false), (end(2, 3), true), (end(3, 1), true)] {
        let answer = Replica::new(Election::default(), &[1, 2, 2]).ask(Request::Vote(vote(1, 4, theirs)));
        assert_eq!(answer, granted(expected), "{theirs:?}");
    }
}

#[test]
fn a_vote_request_for_another_disk_is_refused() {
    let addressee = ReplicaKey { directory: voter(2).key.directory, ..voter(0).key };
    let request = Request::Vote(Vote { voter: Some(addressee), ..vote(1, 1, end(0, 0)) });
    assert_eq!(Replica::new(Election::default(), &[]).ask(request), Some(Err(ErrorCode::InvalidVoterKey)));
}

#[test]
fn a_leader_that_restarts_does_not_lead() {
    let mut replica = Replica::new(Election { epoch: LeaderEpoch(1), leader: Some(NodeId(0)), voted_for: None }, &[1]);
    assert_eq!(replica.fetch_by_1(end(1, 1)), Some(Err(ErrorCode::NotLeaderOrFollower)));
}

#[test]
fn records_of_an_older_epoch_commit_only_with_one_of_ours() {
    let mut leader = Replica::leading(&[1, 1]);
    let log_end = leader.raft.log_end();
    leader.step(Input::Synced(log_end));
    leader.fetch_by_1(end(1, 2));
    assert_eq!(leader.raft.high_watermark(), Offset(0));
    leader.fetch_by_1(log_end);
    assert_eq!(leader.raft.high_watermark(), log_end.offset);
}

#[test]
fn a_leader_counts_only_what_it_has_synced() {
    let mut leader = Replica::leading(&[]);
    let log_end = leader.raft.log_end();
    leader.fetch_by_1(log_end);
    assert_eq!(leader.raft.high_watermark(), Offset(0));
    leader.step(Input::Synced(log_end));
    assert_eq!(leader.raft.high_watermark(), log_end.offset);
}

#[test]
fn a_diverged_fetch_acknowledges_nothing() {
    let mut leader = Replica::leading(&[1]);
    leader.step(Input::Synced(leader.raft.log_end()));
    assert_eq!(leader.fetch_by_1(end(1, 3)), Some(Ok(Answer::Diverged(end(1, 1)))));
    assert_eq!(leader.raft.high_watermark(), Offset(0));
}

#[test]
fn the_formatted_snapshot_is_never_served() {
    let mut leader = Replica::leading(&[]);
    let (epoch, id) = (leader.raft.leadership().epoch, SnapshotId::default());
    let request = Request::FetchSnapshot(FetchSnapshot { epoch, replica: None, id, position: 0, max_bytes: 1 });
    assert_eq!(leader.ask(request), Some(Err(ErrorCode::SnapshotNotFound)));
}

#[test]
fn a_follower_fetches_again_only_once_it_has_synced() {
    let mut follower = Replica::following(1, &[]);
    assert!(matches!(follower.hear_records(batch(1, 0), 0)[..], [Effect::Append(_), Effect::Sync(_)]));
    assert!(matches!(follower.step(Input::Synced(end(1, 1)))[..], [Effect::Send(_, Request::Fetch(_))]));
}

#[test]
fn a_follower_takes_no_batch_that_is_damaged_misplaced_or_from_a_later_epoch() {
    let mut damaged = batch(2, 1);
    *damaged.last_mut().unwrap() ^= 1;
    for bad in [damaged, batch(2, 0), batch(2, 2), batch(1, 1), batch(3, 1), vec![0xff; 80]] {
        let mut follower = Replica::following(2, &[2]);
        assert!(follower.hear_records(bad, 0).iter().any(|effect| matches!(effect, Effect::Distrust(_))));
        assert_eq!(follower.raft.log_end(), end(2, 1));
    }
}

#[test]
fn a_follower_never_truncates_what_is_committed() {
    let mut follower = Replica::following(2, &[1, 1]);
    follower.hear_records(Vec::new(), 2);
    assert!(matches!(follower.hear(Answer::Diverged(end(1, 1)))[0], Effect::Distrust(Corrupt::Divergence { .. })));
    assert_eq!(follower.raft.log_end(), end(1, 2));
}
