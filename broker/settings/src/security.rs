//! The settings that hold for one listener, and those of the authorizer.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::SecurityProtocol;

use crate::node::Given;
use crate::security_table::{self, MECHANISMS};
use crate::{NodeSettings, SettingsError};

const PREFIX: &str = "listener.name.";
const CONTROLLER_MECHANISM: &str = "sasl.mechanism.controller.protocol";
const BROKER_MECHANISM: &str = "sasl.mechanism.inter.broker.protocol";

#[derive(Clone, Debug)]
pub struct AuthorizerSettings {
    pub super_users: BTreeSet<String>,
    pub allow_everyone_if_no_acl_found: bool,
}

impl AuthorizerSettings {
    pub(crate) fn new(given: &Given) -> Result<Option<Self>, SettingsError> {
        let listed = given.text("super.users").unwrap_or_default().split(';').map(str::trim);
        let super_users: BTreeSet<_> = listed.filter(|user| !user.is_empty()).map(str::to_owned).collect();
        if let Some(bare) = super_users.iter().find(|user| !user.contains(':')) {
            return Err(SettingsError::Conflict {
                key: "super.users",
                problem: format!("{bare:?} is not like User:{bare}"),
            });
        }
        let allow_everyone_if_no_acl_found = given.value("allow.everyone.if.no.acl.found");
        Ok(given.text("authorizer.class.name").map(|_| Self { super_users, allow_everyone_if_no_acl_found }))
    }
}

/// The listener's name in a key such as `listener.name.external.plain.sasl.jaas.config`, and what follows it.
fn split(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix(PREFIX)?.split_once('.')
}

/// The setting that such a key sets, for one listener and perhaps for one of its mechanisms.
pub(crate) fn for_listener(key: &str) -> Option<&str> {
    let (_, rest) = split(key)?;
    let of_mechanism =
        rest.split_once('.').filter(|(name, _)| MECHANISMS.iter().any(|known| known.eq_ignore_ascii_case(name)));
    Some(of_mechanism.map_or(rest, |(_, setting)| setting))
}

impl NodeSettings {
    /// The security settings of a listener, and the limits that it has of its own, without its prefix.
    pub fn of_listener(&self, name: &str) -> BTreeMap<String, String> {
        let mut settings: BTreeMap<_, _> = security_table::all()
            .filter_map(|definition| {
                let value = self.given.0.get(definition.name).map(String::as_str).or(definition.default.as_deref())?;
                Some((definition.name.to_owned(), value.to_owned()))
            })
            .collect();
        if self.security_protocols[name] == SecurityProtocol::SaslSsl {
            settings.remove("ssl.client.auth");
        }
        let own = self.given.0.iter().filter_map(|(key, value)| Some((split(key)?, value)));
        let own = own.filter(|((listener, _), _)| listener.eq_ignore_ascii_case(name));
        settings.extend(own.map(|((_, key), value)| (key.to_ascii_lowercase(), value.clone())));
        settings
    }

    /// The listeners on which this node calls others, each with the setting that names its SASL mechanism.
    pub fn outgoing(&self) -> impl Iterator<Item = (&str, &'static str)> {
        let brokers = self.roles.broker.then_some((self.inter_broker_listener_name.as_str(), BROKER_MECHANISM));
        brokers.into_iter().chain([(self.controller_listener_names[0].as_str(), CONTROLLER_MECHANISM)])
    }

    pub(crate) fn check_security(&self) -> Result<(), SettingsError> {
        // A misspelt name would leave the listener that was meant without its protection.
        let map = self.given.text("listener.security.protocol.map").unwrap_or_default();
        let mapped = map.split(',').filter_map(|entry| Some(entry.split_once(':')?.0.trim()));
        let known: Vec<_> = self.security_protocols.keys().map(String::as_str).chain(mapped).collect();
        let is_known = |listener: &str| known.iter().any(|name| name.eq_ignore_ascii_case(listener));
        if let Some((listener, key)) =
            self.given.0.keys().filter_map(|key| split(key)).find(|(name, _)| !is_known(name))
        {
            let problem = format!("there is no listener {listener}, for which {key} is set");
            return Err(SettingsError::Conflict { key: "listener.security.protocol.map", problem });
        }
        let (key, listener) = ("security.inter.broker.protocol", &self.inter_broker_listener_name);
        if self.is_set(key)
            && self.security_protocols.get(listener).is_some_and(|&actual| actual != self.given.value(key))
        {
            return Err(SettingsError::Conflict { key, problem: format!("listener {listener} has another protocol") });
        }
        for (_, key) in self.outgoing().filter(|(listener, _)| self.security_protocols[*listener].has_sasl()) {
            let mechanism = self.given.text(key).ok_or(SettingsError::Missing(key))?;
            if key == CONTROLLER_MECHANISM && self.roles.controller && mechanism.starts_with("SCRAM") {
                let problem = "SCRAM credentials are in the metadata log, which controllers cannot read before they have logged in";
                return Err(SettingsError::Conflict { key, problem: problem.to_owned() });
            }
        }
        Ok(())
    }
}
