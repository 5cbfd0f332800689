//! Nodes that take up their files late, and clients that never do, judged by rustls.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use ottla_pki::{Authority, Ca, Certificate, Error, Evidence, Keyed, Policy, Profile, Source, Usage};
use rcgen::{BasicConstraints, CertificateParams, DnType, DnValue, IsCa, Issuer, KeyPair};
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, UnixTime};

const DAY: SignedDuration = SignedDuration::from_hours(24);

fn day(number: i32) -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap() + DAY * number
}

fn generated(token: &str) -> Source {
    Source::Generated { name: "test".into(), token: token.into(), lifetime: DAY * 300 }
}

fn users_own(constraints: IsCa) -> Result<(Ca, KeyPair), Error> {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.is_ca = constraints;
    params.distinguished_name.push(DnType::CountryName, DnValue::PrintableString("SE".try_into().unwrap()));
    let certificate = params.self_signed(&key).unwrap().pem();
    Ok((Ca::given(Keyed::read(certificate.as_bytes(), key.serialize_pem().as_bytes())?, None, day(0))?, key))
}

fn profile(usage: Usage) -> Profile {
    Profile { common_name: "node".into(), organization: None, hosts: ["node".into(), "::1".into()].into(), usage }
}

fn accepts(trusted: &[Certificate], shown: &Keyed, now: Timestamp) -> bool {
    let der = |certificate: &Certificate| CertificateDer::from(certificate.der().to_vec());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().map(der));
    let verifier =
        WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::new(aws_lc_rs::default_provider()))
            .build()
            .unwrap();
    let (issuers, name) = (Vec::from_iter(shown.issuers.iter().map(der)), "node".try_into().unwrap());
    let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second() as u64));
    verifier.verify_server_cert(&der(&shown.certificate), &issuers, &name, &[], now).is_ok()
}

#[derive(Clone)]
struct Files {
    trusted: Vec<Certificate>,
    shown: Keyed,
}

fn files(authority: &Authority, held: Option<Keyed>, now: Timestamp) -> Files {
    let shown = authority.signer().renew(held, &profile(Usage::Peer), DAY * 90, now).unwrap();
    Files { trusted: authority.issuers().cloned().collect(), shown }
}

#[test]
fn nodes_that_reload_late_always_accept_each_other() {
    for seed in [0, 1] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut authority = Authority::new(&generated("0"), day(0)).unwrap();
        let mut written = files(&authority, None, day(0));
        let (mut nodes, mut token, mut signers) = (vec![written.clone(); 3], 0, Vec::new());
        for now in (0..500).map(day) {
            // Only the last 250 days are left to the renewal by age.
            token += u32::from(now < day(250) && rng.u8(..15) == 0);
            let signer = authority.signer().certificate().clone();
            let evidence = Evidence {
                trusts_next: authority
                    .next()
                    .is_some_and(|ca| nodes.iter().all(|it| it.trusted.contains(ca.certificate()))),
                shows_signer: nodes.iter().all(|node| node.shown.certificate.is_signed_by(&signer)),
            };
            let policy = Policy { source: Some(generated(&token.to_string())), overlap: SignedDuration::ZERO };
            authority.advance(&policy, evidence, now).unwrap();
            written = files(&authority, Some(written.shown), now);
            nodes[rng.usize(..3)] = written.clone();
            for (at, node) in nodes.iter().enumerate() {
                assert!(accepts(&node.trusted, &nodes[(at + 1) % 3].shown, now), "seed {seed} at {now}");
            }
            signers.push(signer);
        }
        assert_ne!(signers[270], signers[499]);
        signers.dedup();
        assert!(signers.len() > 5);
    }
}

const SEEN: Evidence = Evidence { trusts_next: true, shows_signer: true };

fn replace(authority: &mut Authority, source: Source, now: Timestamp) {
    let policy = Policy { source: Some(source), overlap: DAY * 30 };
    (0..3).for_each(|_| authority.advance(&policy, SEEN, now).unwrap());
}

#[test]
fn a_client_with_the_first_root_finds_a_path_after_replacements() {
    let mut authority = Authority::new(&generated("0"), day(0)).unwrap();
    let first = [authority.signer().certificate().clone()];
    let (own, _) = users_own(IsCa::Ca(BasicConstraints::Unconstrained)).unwrap();
    for (source, now) in [(generated("1"), day(1)), (Source::Given(own), day(40)), (generated("2"), day(80))] {
        replace(&mut authority, source, now);
        let mut shown = files(&authority, None, now).shown;
        assert!(!accepts(&first, &shown, now));
        shown.issuers.extend_from_slice(authority.bridges());
        assert!(accepts(&first, &shown, now));
        assert_eq!(authority.issuers().count(), 2, "the last is trusted for the overlap, and no longer");
    }
}

#[test]
fn an_authority_that_cannot_vouch_signs_through_the_overlap() {
    let (own, _) = users_own(IsCa::Ca(BasicConstraints::Constrained(0))).unwrap();
    let mut authority = Authority::new(&Source::Given(own.clone()), day(0)).unwrap();
    replace(&mut authority, generated("0"), day(0));
    replace(&mut authority, generated("0"), day(29));
    assert!(*authority.signer() == own && authority.roots().len() == 2);
    replace(&mut authority, generated("0"), day(30));
    assert!(*authority.signer() != own && authority.bridges().is_empty());
}

#[test]
fn what_has_expired_is_replaced_with_no_evidence() {
    let mut authority = Authority::new(&generated("0"), day(0)).unwrap();
    let old = files(&authority, None, day(0));
    let policy = Policy { source: Some(generated("0")), overlap: DAY };
    authority.advance(&policy, Evidence::default(), day(400)).unwrap();
    let new = files(&authority, Some(old.shown), day(400));
    assert!(accepts(&new.trusted, &new.shown, day(400)) && new.trusted.len() == 1);
}

#[test]
fn a_certificate_is_kept_until_it_is_due_or_does_not_fit() {
    let authority = Authority::new(&generated("0"), day(0)).unwrap();
    let held = files(&authority, None, day(0)).shown;
    let is_kept = |profile: Profile, days: i32, now| {
        authority.signer().renew(Some(held.clone()), &profile, DAY * days, now).unwrap() == held
    };
    assert!(is_kept(profile(Usage::Peer), 90, day(59)));
    assert!(!is_kept(profile(Usage::Peer), 90, day(61)));
    assert!(!is_kept(profile(Usage::Peer), 10, day(0)));
    assert!(!is_kept(Profile { hosts: ["other".into()].into(), ..profile(Usage::Peer) }, 90, day(0)));
    assert!(!is_kept(Profile { common_name: "other".into(), ..profile(Usage::Peer) }, 90, day(0)));
}

#[test]
fn a_clients_certificate_cannot_serve() {
    let authority = Authority::new(&generated("0"), day(0)).unwrap();
    let shown = authority.signer().issue(&profile(Usage::Client), DAY, day(0)).unwrap();
    assert!(!accepts(&Vec::from_iter(authority.issuers().cloned()), &shown, day(0)));
}

#[test]
fn what_is_no_authority_is_refused() {
    assert!(matches!(users_own(IsCa::NoCa), Err(Error::NotAuthority)));
    let authority = Authority::new(&generated("0"), day(0)).unwrap();
    let [one, other] = [(); 2].map(|()| files(&authority, None, day(0)).shown.key_store());
    assert!(Keyed::read(one.replace('\n', "\r\n").as_bytes(), one.as_bytes()).is_ok());
    assert!(matches!(Keyed::read(one.as_bytes(), other.as_bytes()), Err(Error::WrongKey)));
    assert!(matches!(Keyed::read(one.as_bytes(), b"text"), Err(Error::NoKey)));
}

#[test]
fn an_intermediate_must_be_usable_as_it_is_given() {
    let (root, root_key) = users_own(IsCa::Ca(BasicConstraints::Unconstrained)).unwrap();
    let other = Authority::new(&generated("0"), day(0)).unwrap();
    let given = |name: &[DnType], roots: &Certificate| {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        name.iter().for_each(|kind| params.distinguished_name.push(kind.clone(), "sub"));
        let issuer = Issuer::from_ca_cert_pem(&ottla_pki::bundle([root.certificate()]), &root_key).unwrap();
        let certificate = params.signed_by(&key, &issuer).unwrap().pem();
        let own = Keyed::read(certificate.as_bytes(), key.serialize_pem().as_bytes()).unwrap();
        Ca::given(own, Some(vec![roots.clone()]), day(0))
    };
    let authority = Authority::new(&Source::Given(given(&[], root.certificate()).unwrap()), day(0)).unwrap();
    let Files { trusted, shown } = files(&authority, None, day(0));
    assert!(accepts(&[root.certificate().clone()], &shown, day(0)));
    assert!(!trusted.contains(root.certificate()), "what else the root signed is no client of ours");

    assert!(matches!(given(&[], other.signer().certificate()), Err(Error::WrongRoot)));
    let second_common_name = DnType::CustomDnType(vec![2, 5, 4, 3]);
    assert!(matches!(given(&[second_common_name], root.certificate()), Err(Error::RepeatedAttribute)));
}
