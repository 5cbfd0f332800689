//! A line of authorities, of which one signs.
//!
//! A successor is first trusted, then signs, and last its predecessor is forgotten. Each step waits until every node
//! is seen to have taken up the one before. Clients cannot be seen, so the predecessor vouches for its successor: one
//! that never reloads its `ca.crt` still finds a path.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::ca::is_due;
use crate::{Ca, Certificate, Error};

/// Java follows no path with more than five certificates between its ends.
const BRIDGES_MAX: usize = 4;

#[derive(Serialize, Deserialize, Clone, PartialEq)]
pub struct Authority {
    signer: Generation,
    /// Trusted, and has signed nothing that is in use.
    next: Option<Generation>,
    /// Trusted, for what they signed.
    retired: Vec<Retired>,
    /// Lead from the signer to the roots before it, newest first.
    bridges: Vec<Certificate>,
}

#[derive(Serialize, Deserialize, Clone, PartialEq)]
struct Generation {
    ca: Ca,
    /// None for a user's.
    token: Option<String>,
    /// In Unix seconds.
    since: i64,
}

#[derive(Serialize, Deserialize, Clone, PartialEq)]
struct Retired {
    certificate: Certificate,
    roots: Vec<Certificate>,
    /// In Unix seconds.
    since: i64,
}

pub enum Source {
    /// One of our making, and another whenever `token` changes.
    Generated {
        name: String,
        token: String,
        lifetime: SignedDuration,
    },
    Given(Ca),
}

pub struct Policy {
    /// None if it cannot be had just now, which leaves things as they are.
    pub source: Option<Source>,
    /// How long those who cannot be seen get to take up a change.
    pub overlap: SignedDuration,
}

/// What every node was seen to do.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub trusts_next: bool,
    pub shows_signer: bool,
}

impl Source {
    fn is_met_by(&self, generation: &Generation, now: Timestamp) -> bool {
        match self {
            Source::Generated { token, lifetime, .. } => {
                generation.token.as_ref() == Some(token) && !is_due(generation.ca.certificate(), *lifetime, now)
            }
            Source::Given(ca) => generation.ca == *ca,
        }
    }

    fn make(&self, now: Timestamp) -> Result<Generation, Error> {
        let (ca, token) = match self {
            Source::Generated { name, token, lifetime } => (Ca::generate(name, *lifetime, now)?, Some(token.clone())),
            Source::Given(ca) => (ca.clone(), None),
        };
        Ok(Generation { ca, token, since: now.as_second() })
    }
}

impl Authority {
    pub fn new(source: &Source, now: Timestamp) -> Result<Authority, Error> {
        Ok(Authority { signer: source.make(now)?, next: None, retired: Vec::new(), bridges: Vec::new() })
    }

    pub fn signer(&self) -> &Ca {
        &self.signer.ca
    }

    pub fn next(&self) -> Option<&Ca> {
        self.next.as_ref().map(|next| &next.ca)
    }

    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// For a server to send after its own chain.
    pub fn bridges(&self) -> &[Certificate] {
        &self.bridges
    }

    /// For a node to check its callers against. A root may have signed others, who are no business of ours.
    pub fn issuers(&self) -> impl Iterator<Item = &Certificate> {
        let retired = self.retired.iter().map(|retired| &retired.certificate);
        [self.signer()].into_iter().chain(self.next()).map(Ca::certificate).chain(retired)
    }

    /// For a client to check the nodes against.
    pub fn roots(&self) -> Vec<&Certificate> {
        let retired = self.retired.iter().flat_map(|retired| &retired.roots);
        let mut roots = Vec::new();
        for root in [self.signer()].into_iter().chain(self.next()).flat_map(|ca| &ca.roots).chain(retired) {
            if !roots.contains(&root) {
                roots.push(root);
            }
        }
        roots
    }

    /// Takes what step is safe. `evidence` is about `self` as it is.
    pub fn advance(&mut self, policy: &Policy, evidence: Evidence, now: Timestamp) -> Result<(), Error> {
        let has_waited = |since: i64| now.as_second() - since >= policy.overlap.as_secs();
        self.retired.retain(|old| old.certificate.expiry() > now && !(evidence.shows_signer && has_waited(old.since)));
        self.bridges.retain(|bridge| bridge.expiry() > now);

        let mut is_trusted = evidence.trusts_next;
        match &policy.source {
            Some(source) if source.is_met_by(&self.signer, now) => self.next = None,
            Some(source) if !self.next.as_ref().is_some_and(|next| source.is_met_by(next, now)) => {
                (self.next, is_trusted) = (Some(source.make(now)?), false);
            }
            _ => {}
        }
        // Nothing that it signed works any more, so there is nothing to break, and no node that could be asked.
        let has_expired = self.signer().certificate().expiry() <= now;
        let (old, can_vouch) = (&self.signer.ca, self.signer.ca.can_vouch());
        let shares_root = |next: &Generation| next.ca.roots == old.roots;
        let is_ready = |next: &mut Generation| is_trusted && (can_vouch || shares_root(next) || has_waited(next.since));
        let Some(next) = self.next.take_if(|next| has_expired || is_ready(next)) else { return Ok(()) };
        if !has_expired {
            if can_vouch && !next.ca.certificate().is_signed_by(old.certificate()) {
                self.bridges.splice(..0, old.vouch_for(&next.ca, now)?);
                self.bridges.truncate(BRIDGES_MAX);
            }
            let (certificate, roots) = (old.certificate().clone(), old.roots.clone());
            self.retired.push(Retired { certificate, roots, since: now.as_second() });
        }
        self.signer = next;
        Ok(())
    }
}
