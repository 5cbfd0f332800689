//! What the operator should do next: from what was observed to objects, actions and status.
//!
//! Invariant: no client, clock or randomness here, so equal observations give equal plans and the operator may die
//! at any line.

mod action;
mod addresses;
mod conditions;
pub mod credentials;
pub mod heartbeat;
mod identity;
mod join;
pub mod labels;
pub mod live;
mod objects;
mod observed;
mod pods;
mod properties;
mod rebuild;
pub mod retention;
mod safety;
pub mod security;
mod size;
mod status;
mod steps;
mod tenants;
pub mod topics;
mod topology;
pub mod users;
mod verdict;

use kube::core::DynamicObject;

pub use action::{Action, Edit, Reassignment, Request};
pub use addresses::{Names, bootstrap};
pub use identity::Identity;
pub use objects::{TLS_ROUTE_VERSION, fingerprint, owner_reference, retained};
pub use observed::{Host, Observed};
pub use pods::node_id;
pub use status::{Expiry, RISK_CONDITIONS, cluster_status, orphan_status, pool_status};
pub use steps::Balance;
pub use topology::{Endpoint, Endpoints, Port, endpoints, ports};
pub use verdict::{Stall, Verdict, Wait};

use retention::RetentionConfig;
use topology::Topology;

pub struct Plan {
    /// None when nothing may change, as when the manifest cannot be carried out.
    pub target: Option<Target>,
    /// In order, once the target is in place.
    pub actions: Vec<Action>,
    pub verdict: Verdict,
    pub balance: Balance,
}

impl Plan {
    pub fn hands_off(verdict: Verdict) -> Plan {
        Plan { target: None, actions: Vec::new(), verdict, balance: Balance::Unknown }
    }
}

/// What Kubernetes should hold.
pub struct Target {
    /// Must be stored first, since all else rests on it.
    pub identity: Identity,
    /// In the order of applying. What else the cluster owns is deleted, but a StatefulSet leaves its pods.
    pub objects: Vec<DynamicObject>,
    /// By pool. The objects need Secrets with certificates for these.
    pub names: Vec<Names>,
}

/// `seed` is the source of any new ids, and must be fresh random bits.
pub fn plan(observed: &Observed, seed: [u128; identity::SEED_IDS]) -> Plan {
    plan_with_retention_check(observed, seed).unwrap_or_else(Plan::hands_off)
}

fn plan_with_retention_check(observed: &Observed, seed: [u128; identity::SEED_IDS]) -> Result<Plan, Verdict> {
    let mut plan = try_plan(observed, seed)?;
    let Err(verdict) = retention::check_cluster(observed) else {
        if let Some(target) = &mut plan.target {
            target.identity.memo.retention = Some(RetentionConfig::from_identity(observed, &target.identity));
        }
        return Ok(plan);
    };
    // Only running brokers can count records, so until they have, the rest of the manifest is applied with the
    // retention that the cluster had.
    let accepted = observed.stored_identity().and_then(|identity| identity.memo.retention);
    let Some(accepted) = accepted.filter(|_| !verdict.is_stall()) else { return Err(verdict) };
    let plan = try_plan(&accepted.override_manifest(observed), seed)?;
    Ok(Plan { verdict: plan.verdict.or(Some(verdict)), ..plan })
}

fn try_plan(observed: &Observed, seed: [u128; identity::SEED_IDS]) -> Result<Plan, Verdict> {
    if observed.cluster.spec.paused {
        return Err(Verdict::Paused);
    }
    tenants::check(&observed.cluster.spec)?;
    let mut identity = identity::settle(observed, seed)?;
    let blocked = size::settle(&mut identity, observed).err();
    let topology = Topology::new(observed, &identity, blocked.is_some());
    properties::check(&topology)?;
    steps::check_metadata_version(&topology)?;
    let objects = objects::all(&topology);
    let names = topology.pools.iter().map(|pool| addresses::names(&topology, pool)).collect();
    let steps::Outcome { actions, verdict, balance, memo } = steps::take(&topology, blocked);
    Ok(Plan {
        target: Some(Target { identity: Identity { memo, ..identity }, objects, names }),
        actions,
        verdict,
        balance,
    })
}
