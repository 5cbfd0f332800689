//! From Kafka's `ssl.*` settings to what rustls needs, for either end of a connection.

use std::sync::Arc;

use ottla_protocol::Timestamp;
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};

use crate::trust::{ClientVerifier, ServerVerifier, TrustStore};
use crate::{ConfigError, Properties, Stores};

const CLIENT_AUTH: &str = "ssl.client.auth";
const CIPHERS: &str = "ssl.cipher.suites";
const PROTOCOLS: &str = "ssl.enabled.protocols";

/// Sessions are never resumed, since that would let in a certificate that has expired or lost its CA's trust.
pub struct Tls<'a> {
    properties: &'a Properties,
    provider: Arc<CryptoProvider>,
    versions: Vec<&'static SupportedProtocolVersion>,
    identity: Option<Arc<CertifiedKey>>,
    trusted: Option<Arc<TrustStore>>,
}

impl<'a> Tls<'a> {
    pub fn new(properties: &'a Properties, stores: &Stores) -> Result<Self, ConfigError> {
        let mut provider = aws_lc_rs::default_provider();
        provider.cipher_suites =
            chosen(properties, CIPHERS, provider.cipher_suites.iter().map(|s| (iana_name(s), *s)))?;
        // The fastest first.
        provider.cipher_suites.sort_by_key(|suite| !iana_name(suite).contains("AES_128"));
        let versions =
            chosen(properties, PROTOCOLS, [("TLSv1.3".into(), &TLS13), ("TLSv1.2".into(), &TLS12)].into_iter())?;
        let identity = stores.identity(properties)?.map(|(key, chain)| CertifiedKey::from_der(chain, key, &provider));
        let identity = identity.transpose().map_err(|error| ConfigError::new("ssl.keystore", error))?.map(Arc::new);
        let trusted = stores.trusted(properties)?.map(|certificates| {
            let mut store = TrustStore::default();
            certificates.into_iter().try_for_each(|it| store.add_certificate(it)).map(|()| Arc::new(store))
        });
        let trusted = trusted.transpose().map_err(|error| ConfigError::new("ssl.truststore", error))?;
        Ok(Self { properties, provider: Arc::new(provider), versions, identity, trusted })
    }

    /// When the first certificate of the own chain runs out.
    pub fn expires_at(&self) -> Option<Timestamp> {
        let chain = self.identity.iter().flat_map(|identity| &identity.cert);
        let parsed = chain.filter_map(|certificate| x509_parser::parse_x509_certificate(certificate).ok());
        parsed.map(|(_, certificate)| Timestamp(certificate.validity().not_after.timestamp() * 1000)).min()
    }

    pub fn server(&self) -> Result<Arc<ServerConfig>, ConfigError> {
        let identity = self.identity.clone();
        let identity =
            identity.ok_or_else(|| ConfigError::new("ssl.keystore.location", "a TLS listener needs a key"))?;
        let verifier = match self.properties.get(CLIENT_AUTH) {
            None | Some("none") => WebPkiClientVerifier::no_client_auth(),
            Some(mode) => {
                // Java would take any certificate that a public CA has signed.
                let trust_store =
                    self.trusted.clone().ok_or_else(|| ConfigError::new(CLIENT_AUTH, "it needs a trust store"))?;
                let verifier = ClientVerifier::new(trust_store, &self.provider, mode != "requested");
                Arc::new(verifier.map_err(|error| ConfigError::new(CLIENT_AUTH, error))?)
            }
        };
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&self.versions)
            .map_err(|error| ConfigError::new(CIPHERS, error))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Arc::new(config))
    }

    /// With no trust store it trusts the CAs of the operating system.
    pub fn client(&self) -> Result<Arc<ClientConfig>, ConfigError> {
        let trust_store = self.trusted.clone().unwrap_or_else(|| {
            let mut store = TrustStore::default();
            // One malformed certificate must not disable the rest of the system's.
            rustls_native_certs::load_native_certs().certs.into_iter().for_each(|it| _ = store.add_certificate(it));
            Arc::new(store)
        });
        if trust_store.is_empty() {
            return Err(ConfigError::new("ssl.truststore.location", "it must be set, since this system has no CAs"));
        }
        let verifier = ServerVerifier {
            trust_store,
            verifies_host_name: !self.properties.is_blank("ssl.endpoint.identification.algorithm"),
            algorithms: self.provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&self.versions)
            .map_err(|error| ConfigError::new(CIPHERS, error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity.clone() {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }
}

/// Those that the list names, or all if there is none. It may also name what we do not have, such as TLSv1.1.
fn chosen<T>(
    properties: &Properties,
    key: &str,
    all: impl Iterator<Item = (String, T)>,
) -> Result<Vec<T>, ConfigError> {
    let is_listed = |name: &str| properties.list(key).any(|listed| listed.eq_ignore_ascii_case(name));
    let (wanted, others): (Vec<_>, Vec<_>) =
        all.partition(|(name, _)| properties.get(key).is_none() || is_listed(name));
    if wanted.is_empty() {
        let names: Vec<_> = others.into_iter().map(|(name, _)| name).collect();
        return Err(ConfigError::new(key, format!("it names none of {}", names.join(", "))));
    }
    Ok(wanted.into_iter().map(|(_, item)| item).collect())
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}
