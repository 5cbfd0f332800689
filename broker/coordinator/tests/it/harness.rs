//! One group on a clock and a journal of our own.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_coordinator::*;
use ottla_metadata::MetadataImage;
use ottla_metadata::records::{PartitionRecord, TopicRecord};
use ottla_protocol::{ErrorCode, Timestamp, TopicId, TopicPartition, Uuid};
use ottla_settings::NodeSettings;

pub(crate) const GROUP: &str = "g";
pub(crate) const SESSION: Duration = Duration::from_secs(10);
pub(crate) const REBALANCE: Duration = Duration::from_secs(60);
pub(crate) const RETENTION: Duration = Duration::from_secs(1000);
pub(crate) const TOPIC_ID: TopicId = TopicId(Uuid::from_u128(7));

#[derive(Default)]
pub(crate) struct Log {
    records: Vec<(Bytes, Option<Bytes>)>,
    pub(crate) refusal: Option<ErrorCode>,
}

impl Journal for Log {
    fn append(&mut self, records: &[Record]) -> Result<(), ErrorCode> {
        self.refusal.map_or(Ok(()), Err)?;
        self.records.extend(records.iter().map(Record::encode));
        Ok(())
    }
}

pub(crate) struct Harness {
    pub(crate) shard: Shard,
    pub(crate) config: Config,
    pub(crate) image: MetadataImage,
    pub(crate) log: Log,
    start: Instant,
    elapsed: Duration,
    replies: Vec<(Ticket, Reply)>,
    tickets: u64,
}

/// A new member that consumes the topic `t`.
pub(crate) fn newcomer() -> Join {
    Join {
        member_id: String::new(),
        instance_id: None,
        client_id: "client".into(),
        client_host: "/127.0.0.1".into(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer".into(),
        protocols: protocols(&["range"]),
        nonce: Uuid::nil(),
        takes_invitation: false,
        can_skip_assignment: true,
    }
}

pub(crate) fn protocols(names: &[&str]) -> Vec<Protocol> {
    let metadata = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t");
    names.iter().map(|name| Protocol { name: (*name).into(), metadata: metadata.clone() }).collect()
}

pub(crate) fn again(member: &Joined) -> Join {
    Join { member_id: member.member_id.clone(), ..newcomer() }
}

pub(crate) fn caller(member: &Joined) -> Caller {
    Caller { member_id: member.member_id.clone(), instance_id: None, generation: member.generation }
}

pub(crate) fn outsider() -> Caller {
    Caller { member_id: String::new(), instance_id: None, generation: -1 }
}

impl Harness {
    pub(crate) fn new() -> Self {
        let file = b"node.id=0\nprocess.roles=controller\nlisteners=C://:1\ncontroller.listener.names=C";
        let config = Config {
            consumer: NodeSettings::parse(file, &[]).unwrap().0.groups.consumer,
            session_timeouts: Duration::from_secs(6)..=Duration::from_secs(1800),
            initial_rebalance_delay: Duration::ZERO,
            members_max: 10,
            offset_metadata_bytes_max: 8,
            offsets_retention: RETENTION,
        };
        let (shard, image, log, elapsed, replies) = Default::default();
        Self { shard, config, image, log, start: Instant::now(), elapsed, replies, tickets: 0 }
    }

    /// Creates a topic, or lets it grow.
    pub(crate) fn topic(&mut self, name: &str, topic_id: TopicId, partitions: i32) {
        if self.image.topic(topic_id).is_none() {
            self.image.replay(&TopicRecord { name: name.into(), topic_id }.into()).unwrap();
        }
        for index in 0..partitions {
            self.image.replay(&PartitionRecord { topic_id, index, ..Default::default() }.into()).unwrap();
        }
    }

    /// A stable group of a leader and one more member.
    pub(crate) fn with_pair(first: Join, second: Join) -> (Self, Joined, Joined) {
        let mut harness = Self::new();
        let alone = harness.join_now(first.clone()).unwrap();
        let waiting = harness.join(second);
        let leader = harness.join_now(Join { member_id: alone.member_id, ..first }).unwrap();
        let other = harness.joined(waiting).unwrap().unwrap();
        harness.sync_now(&leader).unwrap();
        harness.sync_now(&other).unwrap();
        (harness, leader, other)
    }

    pub(crate) fn step<T>(&mut self, operation: impl FnOnce(&mut Shard, &mut Context<'_>) -> T) -> T {
        let (now, wall) = (self.start + self.elapsed, Timestamp(self.elapsed.as_millis() as i64));
        operation(
            &mut self.shard,
            &mut Context {
                config: &self.config,
                image: &self.image,
                now,
                wall,
                journal: &mut self.log,
                replies: &mut self.replies,
            },
        )
    }

    /// Ticks only when the shard asks for it, so a timer that it forgets never fires.
    pub(crate) fn wait(&mut self, duration: Duration) {
        let end = self.elapsed + duration;
        while let Some(at) = self.shard.wake_at().filter(|at| *at <= self.start + end) {
            self.elapsed = self.elapsed.max(at - self.start);
            self.step(Shard::tick);
        }
        self.elapsed = end;
    }

    /// Another broker takes over, with nothing but the journal.
    pub(crate) fn fail_over(&mut self) {
        self.shard = Shard::default();
        for (key, value) in &self.log.records {
            self.shard.replay(Record::decode(key, value.as_deref()).unwrap().unwrap(), self.start);
        }
        self.shard.activate(self.start + self.elapsed);
    }

    pub(crate) fn state(&self) -> Option<&'static str> {
        self.shard.list().next().map(|group| group.state)
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }

    fn reply(&mut self, ticket: Ticket) -> Option<Reply> {
        let mut replies = self.replies.extract_if(.., |(to, _)| *to == ticket);
        let reply = replies.next().map(|(_, reply)| reply);
        assert_eq!(replies.next(), None, "a request was answered twice");
        reply
    }

    pub(crate) fn join(&mut self, join: Join) -> Ticket {
        let ticket = self.ticket();
        self.step(|shard, cx| shard.join(cx, GROUP, ticket, Join { nonce: Uuid::from_u128(ticket.0.into()), ..join }));
        ticket
    }

    pub(crate) fn joined(&mut self, ticket: Ticket) -> Option<Result<Joined, JoinError>> {
        self.reply(ticket).map(|reply| if let Reply::Join(result) = reply { result } else { panic!("{reply:?}") })
    }

    pub(crate) fn join_now(&mut self, join: Join) -> Result<Joined, JoinError> {
        let ticket = self.join(join);
        self.joined(ticket).expect("the join is answered at once")
    }

    /// A leader assigns each member its own id.
    pub(crate) fn sync(&mut self, member: &Joined) -> Ticket {
        let assignments = member.members.iter().map(|member| (member.id.clone(), member.id.clone().into())).collect();
        let (ticket, sync) =
            (self.ticket(), Sync { caller: caller(member), protocol_type: None, protocol: None, assignments });
        self.step(|shard, cx| shard.sync(cx, GROUP, ticket, sync));
        ticket
    }

    pub(crate) fn synced(&mut self, ticket: Ticket) -> Option<Result<Bytes, ErrorCode>> {
        let result = |reply| if let Reply::Sync(result) = reply { result } else { panic!("{reply:?}") };
        self.reply(ticket).map(|reply| result(reply).map(|synced| synced.assignment))
    }

    pub(crate) fn sync_now(&mut self, member: &Joined) -> Result<Bytes, ErrorCode> {
        let ticket = self.sync(member);
        self.synced(ticket).expect("the sync is answered at once")
    }

    pub(crate) fn heartbeat(&mut self, caller: &Caller) -> Result<(), ErrorCode> {
        self.step(|shard, cx| shard.heartbeat(cx, GROUP, caller))
    }

    /// Waits, while `member` sends its heartbeats.
    pub(crate) fn keep_alive(&mut self, member: &Joined, duration: Duration) {
        for _ in 0..duration.as_secs() {
            let _ = self.heartbeat(&caller(member));
            self.wait(Duration::from_secs(1));
        }
    }

    pub(crate) fn leave(&mut self, id: &str, instance_id: Option<&str>) -> Result<(), ErrorCode> {
        self.step(|shard, cx| shard.leave(cx, GROUP, &[(id.into(), instance_id.map(Into::into))]))?[0]
    }

    pub(crate) fn commit(&mut self, caller: &Caller, topic: &str, offset: i64) -> Result<(), ErrorCode> {
        self.step(|shard, cx| {
            let value =
                CommittedOffset { offset, committed_at: cx.wall, topic_id: Some(TOPIC_ID), ..Default::default() };
            shard.commit(cx, GROUP, caller, vec![(TopicPartition::new(topic, 0), value)])?[0]
        })
    }

    pub(crate) fn offsets(&self) -> Vec<(&str, i64)> {
        self.shard.offsets(GROUP).map(|(partition, committed)| (&*partition.topic, committed.offset)).collect()
    }
}
