//! Key stores and trust stores, in PEM or PKCS#12, and the list of revoked users.

use std::collections::BTreeSet;

use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{ConfigError, Properties};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const KEY_PASSWORD: &str = "ssl.key.password";

pub(crate) type Certificates = Vec<CertificateDer<'static>>;

/// What the files held at one moment. Comparing two tells whether they have changed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Stores {
    keystore: Option<Vec<u8>>,
    truststore: Option<Vec<u8>>,
    revoked_users: Option<Vec<u8>>,
}

/// One store, opened.
#[derive(Default)]
struct Contents {
    key: Option<PrivateKeyDer<'static>>,
    certificates: Certificates,
}

impl Stores {
    pub fn read(properties: &Properties) -> Result<Self, ConfigError> {
        let read = |key| {
            let failed = |path, error| ConfigError::new(key, format!("cannot read {path}: {error}"));
            properties.get(key).map(|path| std::fs::read(path).map_err(|error| failed(path, error))).transpose()
        };
        Ok(Self {
            keystore: read("ssl.keystore.location")?,
            truststore: read("ssl.truststore.location")?,
            revoked_users: read("ottla.ssl.revoked.users.location")?,
        })
    }

    /// As `ssl.principal.mapping.rules` names them, without `User:`.
    pub fn parse_revoked_users(&self) -> BTreeSet<String> {
        let text = String::from_utf8_lossy(self.revoked_users.as_deref().unwrap_or_default());
        text.lines().filter(|line| !line.is_empty()).map(String::from).collect()
    }

    pub fn has_files(&self) -> bool {
        *self != Self::default()
    }

    /// The key, and its chain from the own certificate up.
    pub(crate) fn identity(
        &self,
        properties: &Properties,
    ) -> Result<Option<(PrivateKeyDer<'static>, Certificates)>, ConfigError> {
        let inline = ["ssl.keystore.key", "ssl.keystore.certificate.chain"];
        match open(properties, "ssl.keystore", self.keystore.as_deref(), &inline)? {
            None => Ok(None),
            Some(Contents { key: Some(key), certificates }) if !certificates.is_empty() => {
                Ok(Some((key, certificates)))
            }
            Some(_) => Err(ConfigError::new("ssl.keystore", "it needs both a private key and a certificate")),
        }
    }

    pub(crate) fn trusted(&self, properties: &Properties) -> Result<Option<Certificates>, ConfigError> {
        match open(properties, "ssl.truststore", self.truststore.as_deref(), &["ssl.truststore.certificates"])? {
            Some(contents) if contents.certificates.is_empty() => {
                Err(ConfigError::new("ssl.truststore", "it holds no certificate"))
            }
            contents => Ok(contents.map(|contents| contents.certificates)),
        }
    }
}

fn open(
    properties: &Properties,
    store: &str,
    file: Option<&[u8]>,
    inline: &[&str],
) -> Result<Option<Contents>, ConfigError> {
    let setting = |name: &str| properties.get(&format!("{store}.{name}"));
    let text = inline.iter().filter_map(|key| properties.get(key)).collect::<Vec<_>>().join("\n");
    let kind = setting("type").map(str::to_ascii_uppercase);
    let contents = match (file, kind.as_deref()) {
        (None, _) if text.is_empty() => return Ok(None),
        (None, _) => from_pem(text.as_bytes(), properties.get(KEY_PASSWORD)),
        _ if !text.is_empty() => Err("it is given both as a file and in the settings".to_owned()),
        (Some(file), Some("PEM")) => from_pem(file, properties.get(KEY_PASSWORD)),
        // Java reads PKCS#12 under its default type too, and keytool has written nothing else since Java 9.
        (Some(file), None | Some("PKCS12" | "JKS")) => {
            from_pkcs12(file, setting("password").unwrap_or_default(), store == "ssl.keystore")
        }
        (_, Some(other)) => Err(format!("the type {other} is neither PEM nor PKCS12")),
    };
    contents.map(Some).map_err(|problem| ConfigError::new(store, problem))
}

fn from_pem(text: &[u8], password: Option<&str>) -> Result<Contents, String> {
    let mut contents = Contents::default();
    // The parser's own message may quote a key.
    for block in pem::parse_many(text).map_err(|_| "it is not valid PEM")? {
        let key = match block.tag() {
            "CERTIFICATE" => {
                contents.certificates.push(block.into_contents().into());
                continue;
            }
            "ENCRYPTED PRIVATE KEY" => {
                let password = password.ok_or(format!("the key is encrypted, and {KEY_PASSWORD} is not set"))?;
                let key = pkcs8::EncryptedPrivateKeyInfoRef::try_from(block.contents());
                let key = key.and_then(|key| key.decrypt(password));
                key.map_err(|_| format!("{KEY_PASSWORD} is wrong, or the key is not encrypted with PBES2"))?
                    .as_bytes()
                    .to_vec()
            }
            tag if tag.ends_with("PRIVATE KEY") => block.into_contents(),
            _ => continue,
        };
        contents.key = Some(key.try_into()?);
    }
    Ok(contents)
}

fn from_pkcs12(file: &[u8], password: &str, wants_key: bool) -> Result<Contents, String> {
    if file.starts_with(&JKS_MAGIC) {
        return Err(
            "it is in Java's old JKS format: convert it with keytool -importkeystore -deststoretype PKCS12".into()
        );
    }
    // Only keytool marks certificates as trusted, and a store that openssl made is meant the same way.
    let policy = if wants_key { Pkcs12ImportPolicy::Strict } else { Pkcs12ImportPolicy::Raw };
    let store = KeyStore::from_pkcs12(file, password, policy)
        .map_err(|error| format!("cannot open it as PKCS12 ({error}): check its password and its type"))?;
    let der = |certificate: &p12_keystore::Certificate| CertificateDer::from(certificate.as_der().to_vec());
    if let Some((_, chain)) = store.private_key_chain().filter(|_| wants_key) {
        let key = chain.key().as_der().to_vec().try_into()?;
        return Ok(Contents { key: Some(key), certificates: chain.certs().iter().map(der).collect() });
    }
    let certificates = store.entries().filter_map(|(_, entry)| match entry {
        KeyStoreEntry::Certificate(certificate) => Some(der(certificate)),
        _ => None,
    });
    Ok(Contents { key: None, certificates: certificates.collect() })
}
