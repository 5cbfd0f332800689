//! Which certificates a trust store accepts, in handshakes between both ends' configurations.

use ottla_security::{Properties, Stores, Tls};
use rcgen::ExtendedKeyUsagePurpose::CodeSigning;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose, date_time_ymd};
use rustls::{ClientConnection, Connection, ServerConnection};

const HOST: &str = "broker";

struct Identity {
    certificate: String,
    key: String,
    issuer: Issuer<'static, KeyPair>,
}

/// Self-signed if there is no `signer`. It has `CA:FALSE` unless `edit` changes that.
fn issue_certificate(name: &str, signer: Option<&Identity>, edit: impl FnOnce(&mut CertificateParams)) -> Identity {
    let (mut params, key) = (CertificateParams::new([HOST.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::ExplicitNoCa;
    edit(&mut params);
    let certificate = signer.map_or_else(|| params.self_signed(&key), |signer| params.signed_by(&key, &signer.issuer));
    Identity { certificate: certificate.unwrap().pem(), key: key.serialize_pem(), issuer: Issuer::new(params, key) }
}

fn mark_as_ca(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

fn build_properties(own: &Identity, trusted: &[&Identity], protocol: &str) -> Properties {
    let trusted: String = trusted.iter().map(|identity| identity.certificate.as_str()).collect();
    Properties::from_iter([
        ("ssl.keystore.key", own.key.as_str()),
        ("ssl.keystore.certificate.chain", &own.certificate),
        ("ssl.truststore.certificates", &trusted),
        ("ssl.client.auth", "required"),
        ("ssl.enabled.protocols", protocol),
    ])
}

fn run_handshake(client: &Properties, server: &Properties) -> Result<(), rustls::Error> {
    let load = |properties| Tls::new(properties, &Stores::default()).unwrap();
    let mut sender = Connection::from(ClientConnection::new(load(client).client().unwrap(), HOST.try_into().unwrap())?);
    let mut receiver = Connection::from(ServerConnection::new(load(server).server().unwrap())?);
    while sender.is_handshaking() || receiver.is_handshaking() {
        let mut bytes = Vec::new();
        sender.write_tls(&mut bytes).unwrap();
        let mut unread = &bytes[..];
        while !unread.is_empty() {
            receiver.read_tls(&mut unread).unwrap();
            receiver.process_new_packets()?;
        }
        std::mem::swap(&mut sender, &mut receiver);
    }
    Ok(())
}

/// Whether `trusted` accepts `peer`, as a client and as a server.
fn verify_peer(trusted: &[&Identity], peer: &Identity) -> [bool; 2] {
    let ca = issue_certificate("verifier's CA", None, mark_as_ca);
    let verifier = issue_certificate("verifier", Some(&ca), |_| {});
    let [tls12, tls13] = ["TLSv1.2", "TLSv1.3"].map(|protocol| {
        let peer = build_properties(peer, &[&ca], protocol);
        let verifier = build_properties(&verifier, trusted, protocol);
        [run_handshake(&peer, &verifier).is_ok(), run_handshake(&verifier, &peer).is_ok()]
    });
    assert_eq!(tls12, tls13);
    tls13
}

#[test]
fn a_non_ca_entry_is_not_an_issuer() {
    let ca = issue_certificate("CA", None, mark_as_ca);
    let edits: [fn(&mut CertificateParams); 3] = [
        |params| params.is_ca = IsCa::ExplicitNoCa,
        |params| params.is_ca = IsCa::NoCa,
        |params| {
            mark_as_ca(params);
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        },
    ];
    for edit in edits {
        let alice = issue_certificate("alice", None, edit);
        for name in ["admin", "alice"] {
            let forged = issue_certificate(name, Some(&alice), |_| {});
            assert_eq!(verify_peer(&[&alice], &forged), [false; 2]);
            assert_eq!(verify_peer(&[&alice, &ca], &forged), [false; 2]);
        }
    }
}

#[test]
fn a_non_ca_entry_is_accepted_by_exact_match() {
    let ca = issue_certificate("CA", None, mark_as_ca);
    let alice = issue_certificate("alice", None, |_| {});
    let [bob, carol] = ["bob", "carol"].map(|name| issue_certificate(name, Some(&ca), |_| {}));
    assert_eq!(verify_peer(&[&alice, &bob], &alice), [true; 2]);
    assert_eq!(verify_peer(&[&alice, &bob], &bob), [true; 2]);
    assert_eq!(verify_peer(&[&alice, &bob], &carol), [false; 2]);
    assert_eq!(verify_peer(&[&alice, &ca], &carol), [true; 2]);
}

#[test]
fn a_pinned_certificate_is_checked_for_validity_purpose_and_host_name() {
    let verify_pinned = |edit: fn(&mut CertificateParams)| {
        let pinned = issue_certificate("alice", None, edit);
        verify_peer(&[&pinned], &pinned)
    };
    assert_eq!(verify_pinned(|params| params.not_after = date_time_ymd(2001, 1, 1)), [false; 2]);
    assert_eq!(verify_pinned(|params| params.not_before = date_time_ymd(3001, 1, 1)), [false; 2]);
    assert_eq!(verify_pinned(|params| params.extended_key_usages = vec![CodeSigning]), [false; 2]);
    assert_eq!(verify_pinned(|params| params.subject_alt_names.clear()), [true, false]);
}
