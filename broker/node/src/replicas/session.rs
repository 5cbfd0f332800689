//! A leader's side of fetch sessions (KIP-227), which cost by the partitions that have news.
//!
//! A fetch that wants no session gets one that lasts for that request.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ottla_protocol::fetch::{FetchRequest, NEW_SESSION, NO_SESSION, Position, next_session_epoch};
use ottla_protocol::{ErrorCode, NodeId, Offset, TopicKey};
use ottla_security::Principal;
use ottla_settings::NodeSettings;
use parking_lot::Mutex;

use super::watchers::{Inbox, Watch, Watcher};
use super::{Hosted, Partition};

/// A session that has not been used for this long is dropped, as in Kafka.
const IDLE_MAX: Duration = Duration::from_secs(120);
/// As many as one request can list.
const SLOTS_MAX: usize = 250_000;

/// About what a slot takes, with its watch and its key.
const SLOT_BYTES: usize = 256;
/// So that the data threads do not meet at one lock for every fetch.
const SHARDS: usize = 64;

/// The sessions between their requests. One that is in use belongs to its request.
pub(super) struct Sessions {
    /// By id, each with when it was last used.
    idle: [Mutex<BTreeMap<i32, (Instant, Session)>>; SHARDS],
    count: AtomicUsize,
    count_max: usize,
    /// Of the idle sessions together.
    slots: AtomicUsize,
    slots_max: usize,
    followers_serve: bool,
}

pub(super) struct Session {
    /// Zero if it is not to be kept.
    pub(super) id: i32,
    /// Of the next request.
    epoch: i32,
    follower: Option<NodeId>,
    /// Nobody else may use or end it, since its id can be guessed.
    owner: Principal,
    pub(super) inbox: Arc<Inbox>,
    slots: Vec<Option<Slot>>,
    vacant: Vec<usize>,
    /// Clients choose the keys, so the hash is a keyed one.
    by_partition: HashMap<(TopicKey, i32), usize>,
    /// The slots that may have something to report, those that have waited longest first.
    pub(super) due: VecDeque<usize>,
}

pub(super) struct Slot {
    pub(super) topic: TopicKey,
    pub(super) index: i32,
    pub(super) position: Position,
    /// The high watermark and start offset that the fetcher was last told.
    pub(super) told: Option<(Offset, Offset)>,
    pub(super) is_due: bool,
    pub(super) watch: Arc<Watch>,
    watched: Option<Arc<Partition>>,
}

impl Slot {
    pub(super) fn partition(&mut self, hosted: impl FnOnce() -> Arc<Hosted>) -> Result<Arc<Partition>, ErrorCode> {
        if let Some(partition) = &self.watched {
            return Ok(partition.clone());
        }
        let partition = hosted().get(&self.topic, self.index)?.clone();
        partition.lock().watchers.add(self.watch.clone());
        Ok(self.watched.insert(partition).clone())
    }

    pub(super) fn note_sent(&self, bytes: usize, is_follower: bool) {
        self.watched.iter().for_each(|partition| partition.traffic.note_fetched(bytes, is_follower));
    }

    /// The next look finds the partition anew, since another may have taken its name.
    pub(super) fn unwatch(&mut self) {
        if let Some(partition) = self.watched.take() {
            partition.lock().watchers.remove(&self.watch);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.unwatch();
    }
}

impl Session {
    pub(super) fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    pub(super) fn slot(&mut self, number: usize) -> &mut Slot {
        self.slots[number].as_mut().expect("only slots that are in use are due")
    }

    pub(super) fn make_due(&mut self, number: usize) {
        if let Some(slot) = self.slots[number].as_mut().filter(|slot| !slot.is_due) {
            slot.is_due = true;
            self.due.push_back(number);
        }
    }

    pub(super) fn read_inbox(&mut self) {
        let inbox = self.inbox.clone();
        inbox.slots.lock().drain(..).for_each(|number| self.make_due(number));
    }

    fn update(&mut self, request: &mut FetchRequest, watcher: Watcher) {
        // Those that were left waiting go before those that were served last time.
        self.read_inbox();
        for (topic, index, position) in request.partitions.drain(..) {
            let number = *self.by_partition.entry((topic.clone(), index)).or_insert_with(|| {
                self.vacant.pop().unwrap_or_else(|| {
                    self.slots.push(None);
                    self.slots.len() - 1
                })
            });
            let new = || {
                let watch = Watch::new(self.inbox.clone(), number, watcher);
                Slot { topic, index, position, told: None, is_due: false, watch, watched: None }
            };
            self.slots[number].get_or_insert_with(new).position = position;
            self.make_due(number);
        }
        if !request.forgotten.is_empty() {
            for number in request.forgotten.iter().filter_map(|key| self.by_partition.remove(key)) {
                self.slots[number] = None;
                self.vacant.push(number);
            }
            self.due.retain(|&number| self.slots[number].is_some());
        }
    }
}

impl Sessions {
    pub(super) fn new(settings: &NodeSettings) -> Self {
        Self {
            idle: std::array::from_fn(|_| Mutex::default()),
            count: AtomicUsize::new(0),
            count_max: settings.fetch_session_slots,
            slots: AtomicUsize::new(0),
            slots_max: settings.connection_limits.memory_bytes.unwrap_or(usize::MAX) / 2 / SLOT_BYTES,
            followers_serve: settings.reads_from_nearest,
        }
    }

    /// The session that `request` starts or goes on with. The request's partitions move into it.
    pub(super) fn open(
        &self,
        owner: &Principal,
        request: &mut FetchRequest,
        now: Instant,
        random: impl FnOnce() -> u128,
    ) -> Result<Session, ErrorCode> {
        let follower = request.follower.map(|follower| follower.id);
        let is_ours = |session: &Session| session.follower == follower && session.owner == *owner;
        let mut session = match request.session_epoch {
            NEW_SESSION | NO_SESSION => {
                drop(self.take(request.session_id, |old| if is_ours(old) { Ok(()) } else { Err(NOT_FOUND) }));
                let is_kept = request.session_epoch == NEW_SESSION && self.has_room(follower.is_some(), now);
                Session {
                    id: if is_kept { (random() as i32 & i32::MAX).max(1) } else { 0 },
                    epoch: NEW_SESSION,
                    follower,
                    owner: owner.clone(),
                    inbox: Arc::default(),
                    slots: Vec::new(),
                    vacant: Vec::new(),
                    by_partition: HashMap::new(),
                    due: VecDeque::new(),
                }
            }
            epoch => self.take(request.session_id, |session| match session {
                _ if !is_ours(session) => Err(NOT_FOUND),
                _ if session.epoch != epoch => Err(ErrorCode::InvalidFetchSessionEpoch),
                _ => Ok(()),
            })?,
        };
        if session.follower.is_none()
            && self.slots.load(Relaxed) + session.slots.len() + request.partitions.len() > self.slots_max
        {
            if session.epoch != NEW_SESSION {
                return Err(NOT_FOUND);
            }
            session.id = 0;
        }
        session.epoch = next_session_epoch(session.epoch);
        let watcher = match follower {
            None => Watcher::Consumer,
            Some(_) if self.followers_serve => Watcher::ServingFollower,
            Some(_) => Watcher::Follower,
        };
        session.update(request, watcher);
        if session.is_empty() {
            session.id = 0;
        }
        if session.slots.len() > SLOTS_MAX { Err(NOT_FOUND) } else { Ok(session) }
    }

    fn take(&self, id: i32, check: impl FnOnce(&Session) -> Result<(), ErrorCode>) -> Result<Session, ErrorCode> {
        if id == 0 {
            return Err(NOT_FOUND);
        }
        let mut idle = self.idle[id as usize % SHARDS].lock();
        check(&idle.get(&id).ok_or(NOT_FOUND)?.1)?;
        let (_, session) = idle.remove(&id).ok_or(NOT_FOUND)?;
        self.discount(&session);
        Ok(session)
    }

    /// Followers have as many again, so that consumers cannot crowd them out.
    fn has_room(&self, is_follower: bool, now: Instant) -> bool {
        let has_room = || self.count.load(Relaxed) < self.count_max * (1 + usize::from(is_follower));
        if !has_room() {
            self.expire(now);
        }
        has_room()
    }

    pub(super) fn keep(&self, session: Session, now: Instant) {
        if session.id != 0 {
            self.count.fetch_add(1, Relaxed);
            self.slots.fetch_add(session.slots.len(), Relaxed);
            let namesake = self.idle[session.id as usize % SHARDS].lock().insert(session.id, (now, session));
            namesake.iter().for_each(|(_, session)| self.discount(session));
        }
    }

    pub(super) fn expire(&self, now: Instant) {
        for shard in &self.idle {
            // Dropped after the lock is, since that visits their partitions.
            let expired: Vec<_> = shard.lock().extract_if(.., |_, (used, _)| now - *used > IDLE_MAX).collect();
            expired.iter().for_each(|(_, (_, session))| self.discount(session));
        }
    }

    fn discount(&self, session: &Session) {
        self.count.fetch_sub(1, Relaxed);
        self.slots.fetch_sub(session.slots.len(), Relaxed);
    }
}

const NOT_FOUND: ErrorCode = ErrorCode::FetchSessionIdNotFound;
