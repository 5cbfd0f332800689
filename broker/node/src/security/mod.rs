//! What stands between a socket and the handlers: TLS, the SASL login and quotas. Each handler checks ACLs itself.

pub(crate) mod api;
mod listener;
mod login;
mod throttle;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use ottla_client::ClientError;
use ottla_protocol::{Address, Timestamp};
use ottla_security::{Authorizer, Buckets, Principal, Subject};
use ottla_settings::NodeSettings;
use parking_lot::Mutex;

pub(crate) use self::listener::Protection;
pub(crate) use self::login::Login;
pub(crate) use self::throttle::Throttle;
use crate::door::WARNING_GAP;
use crate::env::now;
use crate::{Env, StartError};

/// Whom a node calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    Broker,
    Controller,
}

/// The default is none at all.
#[derive(Default)]
pub(crate) struct Security {
    authorizer: Option<Authorizer>,
    /// Of the listeners that this node has, and of those on which it calls.
    listeners: BTreeMap<String, Arc<Protection>>,
    to_brokers: String,
    to_controllers: String,
    pub(crate) buckets: Buckets,
    /// Until when a further failure to be let in goes unreported.
    quiet_until: Mutex<Option<Instant>>,
}

impl Security {
    /// Reads the key stores and trust stores.
    pub(crate) fn load(settings: &NodeSettings) -> Result<Self, StartError> {
        let bound = settings.listeners.iter().map(|listener| listener.name.as_str());
        let mut listeners = BTreeMap::new();
        for name in BTreeSet::from_iter(bound.chain(settings.outgoing().map(|(name, _)| name))) {
            let failed = |cause| StartError::Security { listener: name.to_owned(), cause };
            listeners.insert(name.to_owned(), Arc::new(Protection::load(settings, name).map_err(failed)?));
        }
        Ok(Self {
            authorizer: settings.authorizer.clone().map(|settings| Authorizer {
                super_users: settings.super_users,
                is_open_without_acls: settings.allow_everyone_if_no_acl_found,
            }),
            listeners,
            to_brokers: settings.inter_broker_listener_name.clone(),
            to_controllers: settings.controller_listener_names[0].clone(),
            buckets: Buckets::default(),
            quiet_until: Mutex::default(),
        })
    }

    /// Follows the stores and the issuers' keys from now on.
    pub(crate) fn keep_current(&self, env: &Env) {
        self.listeners.values().for_each(|listener| listener.keep_current(env));
    }

    pub(crate) fn of(&self, listener: &str) -> Arc<Protection> {
        self.listeners[listener].clone()
    }

    pub(crate) fn towards(&self, callee: Callee) -> ottla_client::Security {
        let name = if callee == Callee::Broker { &self.to_brokers } else { &self.to_controllers };
        self.listeners.get(name).map(|listener| listener.outgoing()).unwrap_or_default()
    }

    /// Callers try again in silence, as a node is often down. But this kind of failure waits for a person.
    pub(crate) fn report(&self, callee: &Address, error: &ClientError) {
        let quiet_until = &mut *self.quiet_until.lock();
        if error.is_distrust() && *quiet_until < Some(now()) {
            tracing::warn!(%callee, "{error}");
            *quiet_until = Some(now() + WARNING_GAP);
        }
    }

    /// Whether a listener offers OAUTHBEARER and has yet to load its issuer's keys.
    pub(crate) fn is_waiting_for_oauth_keys(&self) -> bool {
        let mut offers = self.listeners.values().flat_map(|listener| &listener.sasl).flat_map(|sasl| &sasl.offers);
        offers.any(|offer| offer.is_waiting_for_keys())
    }

    pub(crate) fn has_authorizer(&self) -> bool {
        self.authorizer.is_some()
    }

    pub(crate) fn subject(&self, principal: Principal, address: IpAddr) -> Subject {
        Subject::new(self.authorizer.as_ref(), principal, address)
    }

    pub(crate) fn certificates(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        self.listeners.iter().filter_map(|(name, listener)| Some((name.as_str(), listener.expires_at()?)))
    }
}
