//! One certificate authority, and what it signs.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::SystemTime;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyIdMethod, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use x509_parser::der_parser::asn1_rs::Tag;
use x509_parser::prelude::ParsedExtension;

use crate::{Certificate, Error, Keyed};

/// A peer whose clock is behind must accept a certificate that is new.
const BACKDATING: SignedDuration = SignedDuration::from_hours(1);

#[derive(Serialize, Deserialize, Clone, PartialEq)]
pub struct Ca {
    own: Keyed,
    /// What clients are told to trust. OpenSSL takes no intermediate for an anchor.
    pub(crate) roots: Vec<Certificate>,
}

/// What a certificate says of its holder.
pub struct Profile {
    pub common_name: String,
    pub organization: Option<&'static str>,
    pub hosts: BTreeSet<String>,
    pub usage: Usage,
}

#[derive(Clone, Copy)]
pub enum Usage {
    Server,
    Client,
    Peer,
}

impl Ca {
    pub(crate) fn generate(name: &str, lifetime: SignedDuration, now: Timestamp) -> Result<Ca, Error> {
        let key = KeyPair::generate()?;
        let mut params = authority_params(now, now + lifetime);
        // Some clients find an issuer by its name alone, so no two may share one.
        let id: String = params.key_identifier(&key)[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        params.distinguished_name.push(DnType::CommonName, format!("{name} {id}"));
        let certificate = Certificate::from_der(params.self_signed(&key)?.der())?;
        let roots = vec![certificate.clone()];
        Ok(Ca { own: Keyed { key: key.serialize_pem(), certificate, issuers: Vec::new() }, roots })
    }

    /// A user's. Without `roots`, the end of its chain stands for them.
    pub fn given(own: Keyed, roots: Option<Vec<Certificate>>, now: Timestamp) -> Result<Ca, Error> {
        if !own.certificate.parsed().is_ca() {
            return Err(Error::NotAuthority);
        }
        if own.certificate.expiry() <= now {
            return Err(Error::Expired(own.certificate.expiry()));
        }
        let ca = Ca { roots: roots.unwrap_or_else(|| own.chain().last().into_iter().cloned().collect()), own };
        if !ca.own.chain().any(|link| ca.roots.iter().any(|root| link == root || link.is_signed_by(root))) {
            return Err(Error::WrongRoot);
        }
        // rcgen keeps one attribute of each kind, so what it signed would name an issuer that nobody could find.
        let trial = Profile { common_name: "trial".into(), organization: None, hosts: [].into(), usage: Usage::Client };
        if !ca.issue(&trial, BACKDATING, now)?.certificate.is_signed_by(ca.certificate()) {
            return Err(Error::RepeatedAttribute);
        }
        Ok(ca)
    }

    pub fn certificate(&self) -> &Certificate {
        &self.own.certificate
    }

    /// With a new key. It ends with the authority at the latest.
    pub fn issue(&self, profile: &Profile, lifetime: SignedDuration, now: Timestamp) -> Result<Keyed, Error> {
        let mut params = params(now, (now + lifetime).min(self.certificate().expiry()));
        params.subject_alt_names = CertificateParams::new(Vec::from_iter(profile.hosts.clone()))?.subject_alt_names;
        profile
            .organization
            .into_iter()
            .for_each(|name| params.distinguished_name.push(DnType::OrganizationName, name));
        params.distinguished_name.push(DnType::CommonName, &profile.common_name);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = match profile.usage {
            Usage::Server => vec![ExtendedKeyUsagePurpose::ServerAuth],
            Usage::Client => vec![ExtendedKeyUsagePurpose::ClientAuth],
            Usage::Peer => vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth],
        };
        let key = KeyPair::generate()?;
        let certificate = Certificate::from_der(params.signed_by(&key, &self.issuer()?)?.der())?;
        Ok(Keyed { key: key.serialize_pem(), certificate, issuers: self.intermediates() })
    }

    /// `held`, if it is this authority's, fits and is not due; or else a new one.
    pub fn renew(
        &self,
        held: Option<Keyed>,
        profile: &Profile,
        lifetime: SignedDuration,
        now: Timestamp,
    ) -> Result<Keyed, Error> {
        let hosts = profile.hosts.iter().map(|host| host.parse::<IpAddr>().map_or(host.clone(), |ip| ip.to_string()));
        let hosts: BTreeSet<_> = hosts.collect();
        let is_good = |Keyed { certificate, .. }: &Keyed| {
            // One that ends with its authority can get no longer.
            let is_longest =
                certificate.expiry() == self.certificate().expiry() && certificate.expiry() < now + lifetime;
            certificate.is_signed_by(self.certificate())
                && certificate.get_common_name().as_ref() == Some(&profile.common_name)
                && certificate.hosts() == hosts
                && (is_longest || !is_due(certificate, lifetime, now))
        };
        match held.filter(is_good) {
            Some(held) => Ok(Keyed { issuers: self.intermediates(), ..held }),
            None => self.issue(profile, lifetime, now),
        }
    }

    /// Whether an authority below this one would be accepted.
    pub(crate) fn can_vouch(&self) -> bool {
        // The limit of a certificate further up must leave room for those on the way down, too.
        self.own.chain().chain(&self.roots).zip(0..).all(|(certificate, below)| {
            let limit = certificate.parsed().basic_constraints().ok().flatten().map(|it| it.value.path_len_constraint);
            limit.flatten().is_none_or(|limit| limit > below)
        })
    }

    /// Certificates that lead from what `successor` signs to this authority's root.
    pub(crate) fn vouch_for(&self, successor: &Ca, now: Timestamp) -> Result<Vec<Certificate>, Error> {
        let parsed = successor.certificate().parsed();
        let mut params = authority_params(now, self.certificate().expiry().min(successor.certificate().expiry()));
        for attribute in parsed.subject().iter_attributes() {
            let kind = DnType::from_oid(&Vec::from_iter(attribute.attr_type().iter().into_iter().flatten()));
            let text = attribute.as_str().map_err(|_| Error::NotAuthority)?;
            // Names are matched byte by byte, and so by their string type too.
            let value = match attribute.attr_value().tag() {
                Tag::PrintableString => DnValue::PrintableString(text.try_into()?),
                Tag::Ia5String => DnValue::Ia5String(text.try_into()?),
                _ => DnValue::Utf8String(text.into()),
            };
            params.distinguished_name.push(kind, value);
        }
        for extension in parsed.iter_extensions() {
            if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
                params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.to_vec());
            }
        }
        let bridge = Certificate::from_der(params.signed_by(&successor.own.key_pair()?, &self.issuer()?)?.der())?;
        Ok([vec![bridge], self.intermediates()].concat())
    }

    fn intermediates(&self) -> Vec<Certificate> {
        self.own.chain().filter(|certificate| !self.roots.contains(certificate)).cloned().collect()
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, Error> {
        Ok(Issuer::from_ca_cert_der(&self.certificate().der().into(), self.own.key_pair()?)?)
    }
}

/// Whether a third of `lifetime` is left, or more than all of it, as after it was shortened.
pub(crate) fn is_due(certificate: &Certificate, lifetime: SignedDuration, now: Timestamp) -> bool {
    // The margin is for an operator whose clock is behind that of the last.
    !(lifetime / 3..=lifetime + BACKDATING).contains(&certificate.expiry().duration_since(now))
}

fn params(now: Timestamp, expiry: Timestamp) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.not_before = SystemTime::from(now - BACKDATING).into();
    params.not_after = SystemTime::from(expiry).into();
    params.distinguished_name = DistinguishedName::new();
    params.use_authority_key_identifier_extension = true;
    params
}

fn authority_params(now: Timestamp, expiry: Timestamp) -> CertificateParams {
    let mut params = params(now, expiry);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}
