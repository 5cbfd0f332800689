//! OAUTHBEARER (RFC 7628): a client shows a JWT, which must be signed by a key of the issuer's JWKS.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use ottla_protocol::Timestamp;
use parking_lot::RwLock;
use serde_json::Value;

use crate::{ConfigError, Properties, jaas, scram};

/// An HTTP, HTTPS or file URL of the issuer.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    /// The `ssl.*` settings for reaching it, which are options of `sasl.jaas.config`.
    pub tls: Properties,
}

impl Endpoint {
    pub(crate) fn new(properties: &Properties, key: &str) -> Result<Self, ConfigError> {
        Ok(Self { url: properties.require(key)?.to_owned(), tls: jaas::options(properties)?.into_iter().collect() })
    }
}

pub struct Validator {
    pub jwks: Endpoint,
    pub refresh_interval: Duration,
    /// Each with its id.
    keys: RwLock<Vec<(Option<String>, DecodingKey)>>,
    /// Whether a JWKS has ever had a usable key. It stays set if the issuer withdraws them all.
    has_loaded_keys: AtomicBool,
    has_missed_a_key: AtomicBool,
    issuer: Option<String>,
    audiences: Vec<String>,
    clock_skew_seconds: u64,
    subject_claim: String,
}

impl Validator {
    /// It takes no token until it has been given keys.
    pub(crate) fn new(properties: &Properties) -> Result<Self, ConfigError> {
        let key = |name: &str| format!("sasl.oauthbearer.{name}");
        // Else a token that was meant for any other service of the issuer would do.
        for claim in ["issuer", "audience"] {
            let (expected, waiver) = (key(&format!("expected.{claim}")), key(&format!("allow.unverified.{claim}")));
            if properties.get(&expected).is_none() && properties.parse(&waiver)? != Some(true) {
                return Err(ConfigError::new(&expected, format!("it must be set, unless {waiver} is true")));
            }
        }
        Ok(Self {
            jwks: Endpoint::new(properties, &key("jwks.endpoint.url"))?,
            refresh_interval: Duration::from_millis(
                properties.parse(&key("jwks.endpoint.refresh.ms"))?.unwrap_or_default(),
            ),
            keys: RwLock::default(),
            has_loaded_keys: AtomicBool::new(false),
            has_missed_a_key: AtomicBool::new(false),
            issuer: properties.get(&key("expected.issuer")).map(str::to_owned),
            audiences: properties.list(&key("expected.audience")).map(str::to_owned).collect(),
            clock_skew_seconds: properties.parse(&key("clock.skew.seconds"))?.unwrap_or_default(),
            subject_claim: properties.require(&key("sub.claim.name"))?.to_owned(),
        })
    }

    /// Takes the public signing keys of a JWKS in place of those that it had.
    pub fn set_keys(&self, jwks: &[u8]) -> Result<(), String> {
        let set: Value = serde_json::from_slice(jwks).map_err(|error| format!("it is not JSON: {error}"))?;
        let listed = set["keys"].as_array().ok_or("it has no list of keys")?;
        let keys = listed.iter().filter_map(|key| serde_json::from_value::<Jwk>(key.clone()).ok()).filter(|key| {
            // With a shared secret, whoever can read the JWKS could sign.
            !matches!(key.algorithm, AlgorithmParameters::OctetKey(_))
                && key.common.public_key_use.as_ref().is_none_or(|usage| *usage == PublicKeyUse::Signature)
        });
        let keys: Vec<_> =
            keys.filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))).collect();
        let is_empty = keys.is_empty();
        *self.keys.write() = keys;
        if is_empty {
            return Err("it has no public signing key".to_owned());
        }
        self.has_loaded_keys.store(true, Relaxed);
        Ok(())
    }

    /// Until then it cannot tell a valid token from an invalid one.
    pub fn has_loaded_keys(&self) -> bool {
        self.has_loaded_keys.load(Relaxed)
    }

    /// Whether a token has named an unknown key since this was last asked. The issuer may have a new one.
    pub fn has_missed_a_key(&self) -> bool {
        self.has_missed_a_key.swap(false, Relaxed)
    }

    pub(crate) fn accept(&self, message: &str) -> Result<Bearer, String> {
        Bearer::of(message, &self.subject_claim, |token| self.verify(token))
    }

    fn verify(&self, token: &str) -> Result<Value, String> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| "the token is not a signed JWT")?;
        let mut validation = Validation::new(header.alg);
        (validation.leeway, validation.validate_nbf) = (self.clock_skew_seconds, true);
        if let Some(issuer) = &self.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".to_owned());
        }
        validation.validate_aud = !self.audiences.is_empty();
        if validation.validate_aud {
            validation.set_audience(&self.audiences);
            validation.required_spec_claims.insert("aud".to_owned());
        }
        let (keys, mut cause) = (self.keys.read(), None);
        let candidates = keys
            .iter()
            .filter(|(id, key)| (header.kid.is_none() || *id == header.kid) && key.family() == header.alg.family());
        for (_, key) in candidates {
            match jsonwebtoken::decode(token, key, &validation) {
                Ok(verified) => return Ok(verified.claims),
                Err(error) => cause = Some(format!("the token is invalid: {error}")),
            }
        }
        self.has_missed_a_key.fetch_or(cause.is_none() || header.kid.is_none(), Relaxed);
        Err(cause.unwrap_or_else(|| "the JWKS has no key for the token".to_owned()))
    }
}

pub(crate) struct Bearer {
    pub(crate) user: String,
    pub(crate) expires_at: Timestamp,
}

impl Bearer {
    pub(crate) fn of(
        message: &str,
        subject_claim: &str,
        claims_of: impl FnOnce(&str) -> Result<Value, String>,
    ) -> Result<Self, String> {
        let parsed = scram::split_header(message).and_then(|(act_as, pairs)| {
            let (scheme, token) = pairs.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then_some((act_as, token.trim()))
        });
        let (act_as, token) = parsed.ok_or("the message is malformed")?;
        let claims = claims_of(token)?;
        let user = claims[subject_claim].as_str().map(str::trim).filter(|user| !user.is_empty());
        let user = user.ok_or_else(|| format!("the token has no claim {subject_claim}"))?;
        if act_as.is_some_and(|other| other != user) {
            return Err("it asks to act as another user".to_owned());
        }
        let expires_at = time_of(&claims["exp"]).ok_or("the token never expires")?;
        Ok(Self { user: user.to_owned(), expires_at })
    }
}

pub(crate) fn time_of(claim: &Value) -> Option<Timestamp> {
    claim.as_f64().map(|seconds| Timestamp((seconds * 1000.0) as i64))
}
