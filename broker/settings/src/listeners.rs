//! The listeners of a node, and the rules that tie them to its roles.

use std::collections::BTreeMap;

use ottla_protocol::{Address, SecurityProtocol};

use crate::definition::items;
use crate::node::Given;
use crate::{Roles, SettingsError};

const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const CONTROLLER_NAMES: &str = "controller.listener.names";
const ADVERTISED: &str = "advertised.listeners";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub address: Address,
}

pub(crate) struct Listeners {
    pub(crate) bound: Vec<Listener>,
    pub(crate) advertised: Vec<Listener>,
    pub(crate) controller_names: Vec<String>,
    pub(crate) inter_broker: String,
    /// Of those that are bound, and of the controllers'.
    pub(crate) protocols: BTreeMap<String, SecurityProtocol>,
}

fn conflict<T>(key: &'static str, problem: String) -> Result<T, SettingsError> {
    Err(SettingsError::Conflict { key, problem })
}

fn is_wildcard(host: &str) -> bool {
    host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified())
}

fn parse(given: &Given, key: &'static str) -> Result<Vec<Listener>, SettingsError> {
    let listeners = given.items(key, "NAME://HOST:PORT", |item| {
        let (name, address) = item.split_once("://").filter(|(name, _)| !name.is_empty())?;
        Some(Listener { name: name.to_ascii_uppercase(), address: address.parse().ok()? })
    })?;
    if let Some((twice, _)) = pairs(&listeners).find(|(a, b)| a.name == b.name) {
        return conflict(key, format!("two listeners are named {}", twice.name));
    }
    Ok(listeners)
}

fn pairs(listeners: &[Listener]) -> impl Iterator<Item = (&Listener, &Listener)> {
    listeners.iter().enumerate().flat_map(|(index, a)| listeners[index + 1..].iter().map(move |b| (a, b)))
}

impl Listeners {
    pub(crate) fn new(given: &Given, roles: Roles) -> Result<Self, SettingsError> {
        let names = given.text(CONTROLLER_NAMES).ok_or(SettingsError::Missing(CONTROLLER_NAMES))?;
        let mut listeners = Self {
            bound: parse(given, "listeners")?,
            advertised: parse(given, ADVERTISED)?,
            controller_names: items(names).map(str::to_ascii_uppercase).collect(),
            inter_broker: (given.text("inter.broker.listener.name"))
                .map_or_else(|| given.value("security.inter.broker.protocol"), str::to_ascii_uppercase),
            protocols: BTreeMap::new(),
        };
        listeners.protocols = listeners.protocols(given)?;
        listeners.check_bound(roles)?;
        listeners.complete_advertised();
        listeners.check_advertised(roles)?;
        Ok(listeners)
    }

    fn is_for_controllers(&self, listener: &Listener) -> bool {
        self.controller_names.contains(&listener.name)
    }

    fn protocols(&self, given: &Given) -> Result<BTreeMap<String, SecurityProtocol>, SettingsError> {
        let map = given.items(PROTOCOL_MAP, "NAME:PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", |item| {
            let (name, protocol) = item.split_once(':')?;
            Some((name.trim().to_ascii_uppercase(), protocol.parse().ok()?))
        })?;
        // Whoever protects one listener would not expect the controllers' to be open.
        let is_secure =
            |name: &str| name.parse().is_ok_and(|protocol: SecurityProtocol| protocol != SecurityProtocol::Plaintext);
        let is_all_plain = map.is_empty() && !self.bound.iter().any(|listener| is_secure(&listener.name));
        let names = self.bound.iter().map(|listener| &listener.name).chain(&self.controller_names);
        let protocols = names.map(|name| {
            let mapped = map.iter().find(|(mapped, _)| mapped == name).map(|(_, protocol)| *protocol);
            match mapped.or(name.parse().ok()) {
                Some(protocol) => Ok((name.clone(), protocol)),
                None if is_all_plain && self.controller_names.contains(name) => {
                    Ok((name.clone(), SecurityProtocol::Plaintext))
                }
                None => conflict(PROTOCOL_MAP, format!("listener {name} needs an entry, such as {name}:SSL")),
            }
        });
        protocols.collect()
    }

    fn check_bound(&self, roles: Roles) -> Result<(), SettingsError> {
        let everywhere = |address: &Address| address.host.is_empty() || is_wildcard(&address.host);
        let collide =
            |a: &Address, b: &Address| a.port == b.port && (a.host == b.host || everywhere(a) || everywhere(b));
        if let Some((a, b)) = pairs(&self.bound).find(|(a, b)| a.address.port != 0 && collide(&a.address, &b.address)) {
            return conflict("listeners", format!("{} and {} share port {}", a.name, b.name, a.address.port));
        }
        for listener in &self.bound {
            let name = &listener.name;
            match self.is_for_controllers(listener) {
                true if !roles.controller => {
                    return conflict("listeners", format!("{name} is for controllers, and this node is not one"));
                }
                false if !roles.broker => {
                    return conflict(
                        "listeners",
                        format!("{name} is not in {CONTROLLER_NAMES}, and this node is no broker"),
                    );
                }
                _ => {}
            }
        }
        let first = &self.controller_names[0];
        if roles.controller && !self.bound.iter().any(|listener| listener.name == *first) {
            return conflict("listeners", format!("a controller must listen on {first}, from {CONTROLLER_NAMES}"));
        }
        Ok(())
    }

    /// Controller listeners are advertised whether listed or not, and the others only if none of them is listed.
    fn complete_advertised(&mut self) {
        let brokers_listed = self.advertised.iter().any(|listener| !self.is_for_controllers(listener));
        for mut listener in self.bound.clone() {
            let listed = self.advertised.iter().any(|advertised| advertised.name == listener.name);
            let for_controllers = self.is_for_controllers(&listener);
            if for_controllers && is_wildcard(&listener.address.host) {
                listener.address.host.clear();
            }
            if !listed && (for_controllers || !brokers_listed) {
                self.advertised.push(listener);
            }
        }
    }

    fn check_advertised(&self, roles: Roles) -> Result<(), SettingsError> {
        for Listener { name, address } in &self.advertised {
            if !self.bound.iter().any(|listener| listener.name == *name) {
                return conflict(ADVERTISED, format!("{name} is not among the listeners"));
            } else if is_wildcard(&address.host) {
                return conflict(ADVERTISED, format!("nobody can connect to {address}: give {name} a host of its own"));
            }
        }
        let replicates = |listener: &Listener| listener.name == self.inter_broker && !self.is_for_controllers(listener);
        if roles.broker && !self.advertised.iter().any(replicates) {
            let problem = format!("{} is not an advertised listener for brokers", self.inter_broker);
            return conflict("inter.broker.listener.name", problem);
        }
        Ok(())
    }
}
