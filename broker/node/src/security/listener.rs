//! The protection of one listener, kept current as its stores and its issuer's keys change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ottla_protocol::Timestamp;
use ottla_security::oauth::Validator;
use ottla_security::sasl::{self, Mechanism, Offer};
use ottla_security::{ConfigError, NameRules, Principal, Properties, Stores, Tls};
use ottla_settings::NodeSettings;
use tokio::time::{Instant, sleep};
use tokio_rustls::rustls::{ClientConfig, ServerConfig};

use crate::{Env, Lane};

/// Files are compared by content, since Kubernetes replaces them by moving a link further up.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// So that forged tokens cannot make the node flood the issuer.
const KEY_FETCH_GAP: Duration = Duration::from_secs(5);

pub(crate) struct Protection {
    name: String,
    properties: Properties,
    is_bound: bool,
    is_outgoing: bool,
    tls: Option<ArcSwap<Keys>>,
    pub(super) names: NameRules,
    pub(crate) sasl: Option<Sasl>,
    /// This node's own, for calling others.
    login: Option<Arc<sasl::Login>>,
    pub(crate) connections_max: Option<usize>,
    pub(crate) connections_per_second: Option<u32>,
}

pub(crate) struct Sasl {
    pub(super) offers: Vec<Offer>,
    pub(super) request_bytes_max: usize,
    pub(super) refusal_delay: Duration,
}

struct Keys {
    stores: Stores,
    server: Option<Arc<ServerConfig>>,
    client: Option<Arc<ClientConfig>>,
    expires_at: Option<Timestamp>,
    revoked_users: BTreeSet<String>,
}

impl Protection {
    pub(super) fn load(settings: &NodeSettings, name: &str) -> Result<Self, ConfigError> {
        let (protocol, properties) =
            (settings.security_protocols[name], Properties::from_iter(settings.of_listener(name)));
        let is_bound = settings.listeners.iter().any(|listener| listener.name == name);
        let mechanism_key = settings.outgoing().find(|(listener, _)| *listener == name).map(|(_, key)| key);
        let sasl = || {
            Ok(Sasl {
                offers: Offer::all(&properties)?,
                request_bytes_max: properties.parse("sasl.server.max.receive.size")?.unwrap_or_default(),
                refusal_delay: Duration::from_millis(
                    properties.parse("connection.failed.authentication.delay.ms")?.unwrap_or_default(),
                ),
            })
        };
        let mechanism: Option<Mechanism> =
            mechanism_key.filter(|_| protocol.has_sasl()).map_or(Ok(None), |key| properties.parse(key))?;
        let mut protection = Self {
            name: name.to_owned(),
            is_bound,
            is_outgoing: mechanism_key.is_some(),
            tls: None,
            names: NameRules::new(&properties)?,
            sasl: (is_bound && protocol.has_sasl()).then(sasl).transpose()?,
            login: mechanism.map(|it| sasl::Login::new(it, &it.settings(&properties)).map(Arc::new)).transpose()?,
            connections_max: properties.parse("max.connections")?,
            connections_per_second: properties.parse("max.connection.creation.rate")?,
            properties,
        };
        if protocol.has_tls() {
            protection.tls = Some(ArcSwap::from_pointee(protection.keys(Stores::read(&protection.properties)?)?));
        }
        Ok(protection)
    }

    fn keys(&self, stores: Stores) -> Result<Keys, ConfigError> {
        let tls = Tls::new(&self.properties, &stores)?;
        Ok(Keys {
            server: self.is_bound.then(|| tls.server()).transpose()?,
            client: self.is_outgoing.then(|| tls.client()).transpose()?,
            expires_at: tls.expires_at(),
            revoked_users: stores.parse_revoked_users(),
            stores,
        })
    }

    pub(super) fn server(&self) -> Option<Arc<ServerConfig>> {
        self.tls.as_ref()?.load().server.clone()
    }

    /// For the principal of a certificate. It is asked at each request, so that it also ends open connections.
    pub(crate) fn is_revoked(&self, principal: &Principal) -> bool {
        self.tls.as_ref().is_some_and(|keys| keys.load().revoked_users.contains(principal.parts().1))
    }

    pub(super) fn outgoing(&self) -> ottla_client::Security {
        let tls = self.tls.as_ref().and_then(|keys| keys.load().client.clone());
        ottla_client::Security { tls, login: self.login.clone() }
    }

    pub(super) fn expires_at(&self) -> Option<Timestamp> {
        self.tls.as_ref()?.load().expires_at
    }

    pub(super) fn keep_current(self: &Arc<Self>, env: &Env) {
        if self.tls.as_ref().is_some_and(|keys| keys.load().stores.has_files()) {
            env.spawn(Lane::Data, self.clone().follow_stores(env.clone()));
        }
        let offers = || self.sasl.iter().flat_map(|sasl| &sasl.offers);
        if offers().any(Offer::takes_unsigned_tokens) {
            tracing::warn!(listener = self.name, "unsigned tokens are taken, so anyone can log in as any user");
        }
        for validator in offers().filter_map(Offer::validator) {
            env.spawn(Lane::Data, follow_issuer(self.name.clone(), validator.clone()));
        }
    }

    /// Connections that are open keep their keys.
    async fn follow_stores(self: Arc<Self>, env: Env) {
        let mut reported = None;
        loop {
            sleep(CHECK_INTERVAL).await;
            let this = self.clone();
            let failure = env.on_disk(move || this.reload()).await.err();
            if let Some(error) = failure.as_ref().filter(|_| failure != reported) {
                tracing::warn!(listener = self.name, "keeping the old keys: {error}");
            }
            reported = failure;
        }
    }

    fn reload(&self) -> Result<(), ConfigError> {
        let stores = Stores::read(&self.properties)?;
        if let Some(keys) = self.tls.as_ref().filter(|keys| keys.load().stores != stores) {
            keys.store(Arc::new(self.keys(stores)?));
            tracing::info!(listener = self.name, "loaded new keys");
        }
        Ok(())
    }
}

/// An issuer that is down keeps no node from starting, and costs no key that is known.
async fn follow_issuer(listener: String, validator: Arc<Validator>) {
    loop {
        let jwks = ottla_client::issuer::get(&validator.jwks).await.map_err(|error| error.to_string());
        let outcome = jwks.and_then(|jwks| validator.set_keys(&jwks));
        if let Err(cause) = &outcome {
            tracing::warn!(listener, "cannot load sasl.oauthbearer.jwks.endpoint.url: {cause}");
        }
        let fetched_at = Instant::now();
        sleep(KEY_FETCH_GAP.min(validator.refresh_interval)).await;
        while outcome.is_ok() && fetched_at.elapsed() < validator.refresh_interval && !validator.has_missed_a_key() {
            sleep(CHECK_INTERVAL).await;
        }
    }
}
