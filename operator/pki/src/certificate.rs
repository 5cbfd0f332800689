//! Certificates and keys, read from PEM and checked once.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{GeneralName, X509Certificate};

const CERTIFICATE: &str = "CERTIFICATE";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has no certificate in PEM form")]
    NoCertificate,
    #[error("it has no unencrypted RSA, ECDSA or Ed25519 key in PEM form")]
    NoKey,
    #[error("the key is not that of the first certificate")]
    WrongKey,
    #[error("the certificate is not an authority's")]
    NotAuthority,
    #[error("the chain does not lead to any of its roots")]
    WrongRoot,
    #[error("the subject repeats an attribute, as in DC=a,DC=b, which is not supported: use an intermediate without")]
    RepeatedAttribute,
    #[error("the certificate expired at {0}")]
    Expired(Timestamp),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
}

/// DER that is known to parse.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(try_from = "String", into = "String")]
pub struct Certificate(Vec<u8>);

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Certificate, Error> {
        x509_parser::parse_x509_certificate(der).map_err(|_| Error::NoCertificate)?;
        Ok(Certificate(der.to_vec()))
    }

    /// At least one. Blocks of other kinds are passed over.
    pub fn all_in(text: &[u8]) -> Result<Vec<Certificate>, Error> {
        let blocks = pem::parse_many(text).map_err(|_| Error::NoCertificate)?;
        let found = blocks.iter().filter(|block| block.tag() == CERTIFICATE);
        let found: Vec<_> = found.map(|block| Certificate::from_der(block.contents())).collect::<Result<_, _>>()?;
        if found.is_empty() { Err(Error::NoCertificate) } else { Ok(found) }
    }

    pub fn der(&self) -> &[u8] {
        &self.0
    }

    pub fn expiry(&self) -> Timestamp {
        Timestamp::from_second(self.parsed().validity().not_after.timestamp()).unwrap_or(Timestamp::MAX)
    }

    pub fn is_signed_by(&self, issuer: &Certificate) -> bool {
        let (this, issuer) = (self.parsed(), issuer.parsed());
        this.issuer().as_raw() == issuer.subject().as_raw() && this.verify_signature(Some(issuer.public_key())).is_ok()
    }

    pub fn get_common_name(&self) -> Option<String> {
        Some(self.parsed().subject().iter_common_name().next()?.as_str().ok()?.to_owned())
    }

    /// The host names and addresses that it is good for.
    pub fn hosts(&self) -> BTreeSet<String> {
        let parsed = self.parsed();
        let names = parsed.subject_alternative_name().ok().flatten();
        let hosts = names.iter().flat_map(|names| &names.value.general_names).filter_map(|name| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
            }
            _ => None,
        });
        hosts.collect()
    }

    pub(crate) fn parsed(&self) -> X509Certificate<'_> {
        x509_parser::parse_x509_certificate(&self.0).expect("it parsed when it was made").1
    }
}

impl TryFrom<String> for Certificate {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        Ok(Certificate::all_in(text.as_bytes())?.swap_remove(0))
    }
}

impl From<Certificate> for String {
    fn from(certificate: Certificate) -> String {
        bundle([&certificate])
    }
}

/// As one PEM text.
pub fn bundle<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    certificates.into_iter().map(|certificate| encode(&Pem::new(CERTIFICATE, certificate.der()))).collect()
}

fn encode(block: &Pem) -> String {
    pem::encode_config(block, EncodeConfig::new().set_line_ending(LineEnding::LF))
}

/// A certificate with its private key, and those that lead from it towards a root.
#[derive(Serialize, Deserialize, Clone, PartialEq)]
pub struct Keyed {
    /// In PEM.
    pub key: String,
    pub certificate: Certificate,
    pub issuers: Vec<Certificate>,
}

impl Keyed {
    /// The two may be one text that has both.
    pub fn read(chain: &[u8], key: &[u8]) -> Result<Keyed, Error> {
        let mut issuers = Certificate::all_in(chain)?;
        let blocks = pem::parse_many(key).map_err(|_| Error::NoKey)?;
        let key = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")).ok_or(Error::NoKey)?;
        let keyed = Keyed { key: encode(key), certificate: issuers.remove(0), issuers };
        if keyed.key_pair()?.der_bytes() != &*keyed.certificate.parsed().public_key().subject_public_key.data {
            return Err(Error::WrongKey);
        }
        Ok(keyed)
    }

    pub fn chain(&self) -> impl Iterator<Item = &Certificate> {
        [&self.certificate].into_iter().chain(&self.issuers)
    }

    /// The key and the chain, as a Kafka key store of type PEM has them.
    pub fn key_store(&self) -> String {
        format!("{}{}", self.key, bundle(self.chain()))
    }

    pub(crate) fn key_pair(&self) -> Result<KeyPair, Error> {
        KeyPair::from_pem(&self.key).map_err(|_| Error::NoKey)
    }
}
