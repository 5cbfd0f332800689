//! The Secret that a client starts from.

use std::collections::BTreeMap;

use ottla_operator_api::Listener;
use ottla_protocol::Address;

use crate::live::Settings;
use crate::properties;

pub const USERNAME: &str = "username";
pub const PASSWORD: &str = "password";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const ROOTS: &str = "ca.crt";

/// Not `Debug`, so that it cannot reach a log.
pub enum Proof {
    Password {
        username: String,
        password: String,
    },
    /// Both in PEM.
    Certificate {
        chain: String,
        key: String,
    },
    None,
}

/// Without `roots`, clients go by their system's.
pub fn files(
    listener: &Listener,
    bootstrap: &[Address],
    roots: Option<&str>,
    proof: &Proof,
) -> BTreeMap<String, String> {
    let bootstrap = bootstrap.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
    let shared = [("bootstrap.servers", bootstrap.as_str()), ("security.protocol", listener.protocol())];
    let (mut files, mut java, mut librdkafka) = (vec![shared[0]], shared.to_vec(), shared.to_vec());
    // A line of librdkafka's file cannot hold PEM, so it names the files beside it.
    if let Some(roots) = roots.filter(|_| listener.tls) {
        files.push((ROOTS, roots));
        java.extend([("ssl.truststore.type", "PEM"), ("ssl.truststore.certificates", roots)]);
        librdkafka.push(("ssl.ca.location", ROOTS));
    }
    let jaas;
    match proof {
        Proof::Password { username, password } => {
            let quoted = password.replace('\\', r"\\").replace('"', "\\\"");
            let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
            jaas = format!(r#"{module} required username="{username}" password="{quoted}";"#);
            let mechanism = ("sasl.mechanism", "SCRAM-SHA-512");
            files.extend([(USERNAME, username.as_str()), (PASSWORD, password)]);
            java.extend([mechanism, ("sasl.jaas.config", &jaas)]);
            librdkafka.extend([mechanism, ("sasl.username", username), ("sasl.password", password)]);
        }
        Proof::Certificate { chain, key } => {
            files.extend([(CERTIFICATE, chain.as_str()), (KEY, key)]);
            java.extend([
                ("ssl.keystore.type", "PEM"),
                ("ssl.keystore.certificate.chain", chain),
                ("ssl.keystore.key", key),
            ]);
            librdkafka.extend([("ssl.certificate.location", CERTIFICATE), ("ssl.key.location", KEY)]);
        }
        Proof::None => {}
    }
    let owned = |pairs: Vec<(&str, &str)>| -> Settings {
        pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
    };
    let mut files = owned(files);
    files.insert("client.properties".into(), properties::render(&owned(java)));
    files.insert(
        "librdkafka.properties".into(),
        librdkafka.iter().map(|(key, value)| format!("{key}={value}\n")).collect(),
    );
    files
}

/// A password as it is in a Secret, less the line end that `echo` and editors leave.
pub fn read_password(bytes: &[u8]) -> Result<String, &'static str> {
    let text = str::from_utf8(bytes).map_err(|_| "is not UTF-8")?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err("is empty"),
        text if text.contains(char::is_control) || text.trim() != text => {
            Err("has a control character, or a space at one end, which librdkafka's file cannot hold")
        }
        text => Ok(text.into()),
    }
}
