//! One client's connection: requests in, and their replies out in the same order.
//!
//! Produce requests are carried out as they arrive, however many are waiting for their replies, and so share syncs and
//! replication rounds. Any other request waits for those before it and holds up those after it, as in Kafka.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use ottla_client::{BoxFuture, FrameError, Frames};
use ottla_metadata::MetadataImage;
use ottla_security::audit;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::admission::{FREE_BYTES, Seat};
use crate::call::{CallError, Peer};
use crate::door::Door;
use crate::metrics::Connected;
use crate::reply::Reply;
use crate::security::{Login, Protection};
use crate::{Part, Socket};

/// Java's producer has five in flight. Others have as many as they like, and each holds a little memory.
const PIPELINED_MAX: usize = 256;
/// After requests that took this long to begin, other connections go first.
const TURN_MAX: Duration = Duration::from_millis(2);
/// Silence after which a connection gives back its buffers, and how exactly the idle limit is kept.
const IDLE_CHECK: Duration = Duration::from_secs(2);

pub(crate) type Replying<'a> = BoxFuture<'a, Result<Reply, CallError>>;

/// What is left to do for a request that has been read.
pub(crate) enum Begun<'a> {
    Nothing,
    /// It has taken effect, so the next may be read.
    Pipelined(Replying<'a>),
    Exclusive(Replying<'a>),
    /// The connection closes after its reply.
    Last(Replying<'a>),
}

/// The APIs of one kind of listener.
pub(crate) trait Service: Send + Sync + 'static {
    fn begin<'a>(&'a self, peer: &'a Peer, frame: BytesMut) -> Result<Begun<'a>, CallError>;
    /// The image that has the credentials and the ACLs. None while it may lack a revocation.
    fn access(&self) -> Option<Arc<MetadataImage>>;
}

#[derive(Debug, thiserror::Error)]
enum Closed {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("it was idle for too long")]
    Idle,
    #[error("it did not log in")]
    NoLogin,
    #[error("{0:?} is in ottla.ssl.revoked.users.location")]
    Revoked(String),
    #[error("it was the slowest when queued.max.request.bytes ran out")]
    Evicted,
}

pub(crate) async fn serve(door: Arc<Door>, seat: Seat, address: IpAddr, socket: Box<dyn Socket>) {
    let ((open, watched), settings) = (watch::channel(()), &door.settings);
    let peer = Peer::new(door.name.clone(), address, watched);
    let (socket, principal) = match door.protection.accept(socket).await {
        Ok(accepted) => accepted,
        // Probes connect and leave.
        Err(error) if error.kind() != std::io::ErrorKind::InvalidData => return,
        Err(error) => {
            return audit::log(
                |unlogged| tracing::info!(client = %address, listener = &*peer.listener, unlogged, "TLS failed: {error}"),
            );
        }
    };
    let login = Login::new(&door, &peer);
    if login.is_none() {
        peer.identify(door.env.security(), principal);
    }
    let mut connection = Connection {
        service: &*door.service,
        protection: &door.protection,
        seat,
        peer: &peer,
        socket,
        login,
        open: Some(open),
        frames: Frames::new(settings.socket_request_max_bytes),
        replies: Replies::new(door.meter.connected()),
    };
    match peer.throttle.time(connection.run(settings.connections_max_idle.unwrap_or(Duration::MAX))).await {
        Closed::Call(CallError::Abandoned) | Closed::Frame(FrameError::Closed | FrameError::Io(_)) | Closed::Idle => {}
        cause => audit::log(
            |unlogged| tracing::warn!(client = %address, listener = &*peer.listener, unlogged, "closing a connection: {cause}"),
        ),
    }
}

struct Connection<'a> {
    service: &'a dyn Service,
    protection: &'a Protection,
    seat: Seat,
    peer: &'a Peer,
    socket: Box<dyn Socket>,
    login: Option<Box<Login<'a>>>,
    /// Dropped when the peer has finished sending. What it sent before is still served.
    open: Option<watch::Sender<()>>,
    frames: Frames,
    replies: Replies<'a>,
}

struct Replies<'a> {
    /// Only the first is polled, so one that has yet to start waits its turn.
    pending: VecDeque<Pending<'a>>,
    last_is_exclusive: bool,
    ready: Vec<Part>,
    meter: Connected<'a>,
}

struct Pending<'a> {
    reply: Replying<'a>,
    api_key: u16,
    began: Instant,
}

impl<'a> Replies<'a> {
    fn new(meter: Connected<'a>) -> Self {
        Self { pending: VecDeque::new(), last_is_exclusive: false, ready: Vec::new(), meter }
    }

    fn has_room(&self) -> bool {
        self.pending.is_empty() || !self.last_is_exclusive && self.pending.len() < PIPELINED_MAX
    }

    /// Gathers all that can be sent now, for one write.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        while let Some(first) = self.pending.front_mut()
            && let Poll::Ready(reply) = first.reply.as_mut().poll(cx)
        {
            self.meter.served(first.api_key, first.began.elapsed());
            self.pending.pop_front();
            reply?.append_to(&mut self.ready);
        }
        if self.ready.is_empty() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

impl Connection<'_> {
    async fn run(&mut self, idle_max: Duration) -> Closed {
        let mut check = pin!(sleep(IDLE_CHECK.min(idle_max)));
        // Counted in checks, which spares each request a timer.
        let mut idle = Duration::ZERO;
        // Waited for across turns, so that a turn does not pay for it.
        let signals = self.seat.signals.clone();
        let mut eviction = pin!(signals.evicted.notified());
        let mut was_empty = true;
        loop {
            let began = Instant::now();
            let (has_taken, muted_until) = match self.admit(began) {
                Ok(admitted) => admitted,
                Err(closed) => return closed,
            };
            let is_empty = self.frames.buffered() == 0;
            let is_crowded = self.seat.hold(self.frames.memory(), has_taken || was_empty && !is_empty);
            if is_crowded || has_taken && began.elapsed() > TURN_MAX {
                tokio::task::yield_now().await;
            }
            was_empty = is_empty;
            if self.open.is_none() && self.replies.pending.is_empty() && muted_until.is_none() {
                return FrameError::Closed.into();
            }
            // One request may wait behind another, and reading that far is how a close is noticed.
            let reads = self.open.is_some() && !self.frames.has_frame();
            let outcome = tokio::select! {
                biased;
                () = &mut eviction => {
                    if self.frames.buffered() > FREE_BYTES / 4 {
                        return Closed::Evicted;
                    }
                    eviction.set(signals.evicted.notified());
                    self.frames.shrink();
                    Ok(())
                }
                ready = std::future::poll_fn(|cx| self.replies.poll_ready(cx)) => match ready {
                    Ok(()) => self.send(idle_max, eviction.as_mut()).await,
                    Err(error) => Err(error.into()),
                },
                filled = self.frames.fill(self.socket.incoming()), if reads => match filled {
                    Err(FrameError::Closed) => {
                        self.open = None;
                        Ok(())
                    }
                    filled => filled.map_err(Closed::from),
                },
                () = async { sleep_until(muted_until.unwrap_or(began)).await }, if muted_until.is_some() => Ok(()),
                () = &mut check => {
                    if self.grace() == Some(Duration::ZERO) {
                        return Closed::NoLogin;
                    }
                    if !idle.is_zero() {
                        self.frames.shrink();
                    }
                    if idle >= idle_max && self.replies.pending.is_empty() {
                        return Closed::Idle;
                    }
                    let pause = idle.max(IDLE_CHECK).min(idle_max.saturating_sub(idle).max(IDLE_CHECK));
                    idle += pause;
                    check.as_mut().reset(Instant::now() + pause);
                    continue;
                }
            };
            if let Err(closed) = outcome {
                return closed;
            }
            idle = Duration::ZERO;
        }
    }

    /// Returns whether there was a request to begin, and until when the next has to wait for a quota.
    fn admit(&mut self, began: Instant) -> Result<(bool, Option<Instant>), Closed> {
        let mut has_taken = false;
        loop {
            if let Some(login) = &self.login {
                self.frames.set_limit(login.request_bytes_max());
            }
            if !self.replies.has_room() || !self.frames.has_frame() {
                return Ok((has_taken, None));
            } else if let Some(until) = self.peer.throttle.muted_until() {
                return Ok((has_taken, Some(until.into())));
            }
            if self.grace() == Some(Duration::ZERO) {
                return Err(Closed::NoLogin);
            }
            let frame = self.frames.take()?.expect("a frame has arrived");
            let api_key = frame.first_chunk().map_or(u16::MAX, |key| u16::from_be_bytes(*key));
            has_taken = true;
            let begun = match &mut self.login {
                Some(login) => login.begin(frame)?,
                None if self.protection.is_revoked(&self.peer.subject().principal) => {
                    return Err(Closed::Revoked(self.peer.subject().principal.parts().1.to_owned()));
                }
                None => self.service.begin(self.peer, frame)?,
            };
            let (reply, is_exclusive) = match begun {
                Begun::Nothing => {
                    self.replies.meter.served(api_key, began.elapsed());
                    continue;
                }
                Begun::Pipelined(reply) => (reply, false),
                Begun::Exclusive(reply) => (reply, true),
                Begun::Last(reply) => {
                    (self.open, self.frames) = (None, Frames::new(0));
                    (reply, true)
                }
            };
            self.replies.pending.push_back(Pending { reply, api_key, began });
            self.replies.last_is_exclusive = is_exclusive;
        }
    }

    fn grace(&self) -> Option<Duration> {
        self.login.as_ref()?.grace()
    }

    async fn send(&mut self, idle_max: Duration, eviction: impl Future) -> Result<(), Closed> {
        let idle_max = self.grace().map_or(idle_max, |grace| grace.min(idle_max));
        let (parts, seat) = (&self.replies.ready, &mut self.seat);
        let buffer_bytes = self.frames.memory() + self.socket.memory();
        // Reached only if the peer does not take everything at once.
        let stalled = async {
            seat.hold(buffer_bytes + parts.iter().map(Part::memory).sum::<usize>(), true);
            timeout(idle_max, eviction).await.map_or(Closed::Idle, |_| Closed::Evicted)
        };
        let sent = tokio::select! {
            biased;
            sent = self.socket.send(parts) => sent,
            closed = stalled => return Err(closed),
        };
        self.replies.ready.clear();
        Ok(sent.map_err(FrameError::Io)?)
    }
}
