//! From the cluster as it is to the next things to do.
//!
//! Every step looks at the cluster on every pass, and says what it waits for. Any may add chores, but only the first
//! that asks gets to disturb the cluster.

mod health;
mod moves;
mod quorum;
mod removal;
mod restarts;
mod settings;
mod upgrade;
mod volumes;

pub use moves::Balance;
pub(crate) use moves::THROTTLED_REPLICAS;
pub(crate) use settings::THROTTLED_RATES;
pub(crate) use upgrade::check_metadata_version;
pub(crate) use volumes::get_volume_bytes;

use kube::ResourceExt;

use crate::identity::Memo;
use crate::live::{Metadata, Quorum};
use crate::topology::Topology;
use crate::{Action, Verdict, Wait};

type Step = fn(&mut Pass) -> Result<(), Verdict>;

/// In the order of their claim to the pass's one disturbance, and to the status.
const STEPS: [Step; 9] = [
    quorum::change,
    restarts::roll,
    health::check,
    moves::make,
    removal::finish,
    settings::apply,
    upgrade::raise,
    upgrade::enable_elr,
    volumes::grow,
];

pub(crate) struct Outcome {
    pub(crate) actions: Vec<Action>,
    pub(crate) verdict: Verdict,
    pub(crate) balance: Balance,
    pub(crate) memo: Memo,
}

struct Pass<'a> {
    topology: &'a Topology<'a>,
    memo: Memo,
    chores: Vec<Action>,
    /// Comes after the chores, which may prepare it.
    disturbance: Vec<Action>,
    /// Those of the steps so far.
    verdicts: Vec<Verdict>,
    balance: Balance,
}

/// `blocked` is why no pool may shrink.
pub(crate) fn take(topology: &Topology, blocked: Option<Verdict>) -> Outcome {
    let mut pass = Pass {
        topology,
        memo: topology.identity.memo.clone(),
        chores: Vec::new(),
        disturbance: Vec::new(),
        verdicts: Vec::from_iter(blocked),
        balance: Balance::Unknown,
    };
    for step in if topology.spec.hibernate { &[hibernate as Step][..] } else { &STEPS } {
        let verdict = step(&mut pass).err();
        pass.verdicts.extend(verdict);
    }
    let Pass { memo, chores, disturbance, verdicts, balance, .. } = pass;
    let verdict = verdicts.into_iter().min_by_key(|verdict| !verdict.is_stall());
    Outcome { actions: [chores, disturbance].concat(), verdict: verdict.unwrap_or(Verdict::Ready), balance, memo }
}

/// The StatefulSets do the stopping.
fn hibernate(pass: &mut Pass) -> Result<(), Verdict> {
    Wait::Hibernating.until("still running", pass.topology.observed.pods.iter().map(ResourceExt::name_any))?;
    Err(Verdict::Hibernated)
}

impl<'a> Pass<'a> {
    /// Returns whether it was this caller's turn.
    fn disturb(&mut self, actions: impl IntoIterator<Item = Action>) -> bool {
        let is_free = self.disturbance.is_empty();
        self.disturbance.extend(actions.into_iter().filter(|_| is_free));
        is_free
    }

    /// Whether every step so far found its part of the manifest in effect.
    fn is_calm(&self) -> bool {
        self.verdicts.is_empty()
    }

    fn quorum(&self) -> Result<&'a Quorum, Verdict> {
        self.topology.observed.live.quorum.as_ref().or_else(|why| Wait::WaitingForQuorum.because(why))
    }

    fn metadata(&self) -> Result<&'a Metadata, Verdict> {
        self.topology.observed.live.metadata.as_ref().or_else(|why| Wait::WaitingForBrokers.because(why))
    }
}
