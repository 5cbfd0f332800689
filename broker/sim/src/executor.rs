//! Runs tasks one step at a time, in a seeded order.
//!
//! tokio supplies only the timers. Its own order of waking has a randomness that no seed reaches, so woken tasks go
//! into a set, and the dice pick from that.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use ottla_client::BoxFuture;
use ottla_protocol::NodeId;
use parking_lot::Mutex;

use crate::dice::Dice;

const STORY: u64 = 0;
/// Time moves only when all tasks wait, so this many steps in one instant are a loop that never does.
const STEPS_PER_INSTANT_MAX: usize = 1_000_000;

/// The process that a task lives and dies with. Clients and wires have none.
pub(crate) type Owner = Option<NodeId>;

#[derive(Clone, Default)]
pub(crate) struct Executor(Arc<Mutex<Tasks>>);

#[derive(Default)]
struct Tasks {
    spawned: u64,
    /// But for the one that is running.
    waiting: BTreeMap<u64, Task>,
    woken: BTreeSet<u64>,
    /// With their tasks that have been woken meanwhile.
    frozen: BTreeMap<NodeId, Vec<u64>>,
    runtime: Option<Waker>,
}

struct Task {
    owner: Owner,
    future: BoxFuture<'static, ()>,
    waker: Waker,
}

struct Alarm(u64, Executor);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let mut tasks = self.1.0.lock();
        tasks.woken.insert(self.0);
        tasks.runtime.take().into_iter().for_each(Waker::wake);
    }
}

impl Executor {
    pub(crate) fn spawn(&self, owner: Owner, future: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.0.lock();
        tasks.spawned += 1;
        let id = tasks.spawned;
        let waker = Arc::new(Alarm(id, self.clone())).into();
        tasks.waiting.insert(id, Task { owner, future: Box::pin(future), waker });
        tasks.woken.insert(id);
    }

    pub(crate) fn kill(&self, is_doomed: impl Fn(Owner) -> bool) {
        // Dropped without the lock, since a task that goes wakes those that wait for it.
        let _doomed: Vec<_> = self.0.lock().waiting.extract_if(.., |_, task| is_doomed(task.owner)).collect();
    }

    pub(crate) fn freeze(&self, node: NodeId) {
        self.0.lock().frozen.entry(node).or_default();
    }

    pub(crate) fn thaw(&self, node: NodeId) {
        let mut tasks = self.0.lock();
        let woken = tasks.frozen.remove(&node).unwrap_or_default();
        tasks.woken.extend(woken);
    }

    /// Runs everything until `story` ends, and calls `after_step` with the owner of each task that has run.
    pub(crate) async fn run<T>(
        &self,
        dice: &Dice,
        story: impl Future<Output = T>,
        mut after_step: impl FnMut(Owner),
    ) -> T {
        let (mut story, waker) = (pin!(story), Waker::from(Arc::new(Alarm(STORY, self.clone()))));
        waker.wake_by_ref();
        let steps = std::future::poll_fn(|cx| {
            for _ in 0..STEPS_PER_INSTANT_MAX {
                match self.next(dice, cx) {
                    None => return Poll::Pending,
                    Some(STORY) => match story.as_mut().poll(&mut Context::from_waker(&waker)) {
                        Poll::Pending => {}
                        done => return done,
                    },
                    Some(id) => self.step(id).into_iter().for_each(&mut after_step),
                }
            }
            panic!("the tasks never wait");
        });
        let outcome = tokio::task::unconstrained(steps).await;
        self.kill(|_| true);
        outcome
    }

    fn next(&self, dice: &Dice, cx: &Context<'_>) -> Option<u64> {
        let mut tasks = self.0.lock();
        if tasks.woken.is_empty() {
            tasks.runtime = Some(cx.waker().clone());
            return None;
        }
        let id = *tasks.woken.iter().nth(dice.below(tasks.woken.len()))?;
        tasks.woken.take(&id)
    }

    fn step(&self, id: u64) -> Option<Owner> {
        let mut task = {
            let tasks = &mut *self.0.lock();
            if let Some(held) = tasks.waiting.get(&id)?.owner.and_then(|node| tasks.frozen.get_mut(&node)) {
                held.push(id);
                return None;
            }
            tasks.waiting.remove(&id)?
        };
        let owner = task.owner;
        let _span = owner.map(|id| tracing::info_span!("node", %id).entered());
        if task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending() {
            self.0.lock().waiting.insert(id, task);
        }
        Some(owner)
    }
}
