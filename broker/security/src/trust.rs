//! Verifies a peer's certificate against a trust store.
//!
//! webpki takes every trust anchor for a CA, whatever its basic constraints. So only CA certificates become anchors
//! here. Any other entry is pinned: it is accepted by exact match, and nothing that it has signed is trusted.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::prelude::{X509Certificate, X509Version};

#[derive(Clone, Debug)]
pub(crate) struct TrustStore {
    anchors: Arc<RootCertStore>,
    pinned: Vec<CertificateDer<'static>>,
}

#[derive(Clone, Copy)]
enum KeyPurpose {
    ClientAuth,
    ServerAuth,
}

impl Default for TrustStore {
    fn default() -> Self {
        Self { anchors: Arc::new(RootCertStore::empty()), pinned: Vec::new() }
    }
}

impl TrustStore {
    pub(crate) fn add_certificate(&mut self, certificate: CertificateDer<'static>) -> Result<(), Error> {
        if is_ca(&parse_certificate(&certificate)?) {
            return Arc::make_mut(&mut self.anchors).add(certificate);
        }
        self.pinned.push(certificate);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.anchors.is_empty() && self.pinned.is_empty()
    }

    /// False if `certificate` is not pinned. An error if it is, but is not valid at `now` or for `purpose`.
    fn verify_pinned(
        &self,
        certificate: &CertificateDer<'_>,
        purpose: KeyPurpose,
        now: UnixTime,
    ) -> Result<bool, Error> {
        if !self.pinned.iter().any(|pinned| pinned == certificate) {
            return Ok(false);
        }
        let (parsed, now_seconds) = (parse_certificate(certificate)?, now.as_secs() as i64);
        if now_seconds < parsed.validity().not_before.timestamp() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now_seconds > parsed.validity().not_after.timestamp() {
            return Err(CertificateError::Expired.into());
        }
        let usage = parsed.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
        let allows_purpose = usage.is_none_or(|usage| match purpose {
            KeyPurpose::ClientAuth => usage.value.client_auth,
            KeyPurpose::ServerAuth => usage.value.server_auth,
        });
        if allows_purpose { Ok(true) } else { Err(CertificateError::InvalidPurpose.into()) }
    }
}

fn parse_certificate<'a>(certificate: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, CertificateError> {
    x509_parser::parse_x509_certificate(certificate).map(|(_, parsed)| parsed).or(Err(CertificateError::BadEncoding))
}

/// Whether the certificate may sign others (RFC 5280, 4.2.1.3 and 4.2.1.9).
fn is_ca(certificate: &X509Certificate<'_>) -> bool {
    // Version 1 has no extensions, and old root certificates use it.
    if certificate.version() == X509Version::V1 {
        return certificate.subject().as_raw() == certificate.issuer().as_raw();
    }
    certificate.is_ca() && certificate.key_usage().is_ok_and(|usage| usage.is_none_or(|it| it.value.key_cert_sign()))
}

#[derive(Debug)]
pub(crate) struct ClientVerifier {
    trust_store: Arc<TrustStore>,
    /// `None` if the trust store has no CA.
    chain_verifier: Option<Arc<dyn ClientCertVerifier>>,
    /// A client sends only a certificate from one of these.
    accepted_issuers: Vec<DistinguishedName>,
    is_mandatory: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientVerifier {
    pub(crate) fn new(
        trust_store: Arc<TrustStore>,
        provider: &Arc<CryptoProvider>,
        is_mandatory: bool,
    ) -> Result<Self, VerifierBuilderError> {
        let builder = WebPkiClientVerifier::builder_with_provider(trust_store.anchors.clone(), provider.clone());
        let chain_verifier = (!trust_store.anchors.is_empty()).then(|| builder.build()).transpose()?;
        let mut accepted_issuers = trust_store.anchors.subjects();
        for pinned in trust_store.pinned.iter().flat_map(parse_certificate) {
            if accepted_issuers.iter().all(|issuer| issuer.as_ref() != pinned.issuer().as_raw()) {
                accepted_issuers.push(pinned.issuer().as_raw().to_vec().into());
            }
        }
        let algorithms = provider.signature_verification_algorithms;
        Ok(Self { trust_store, chain_verifier, accepted_issuers, is_mandatory, algorithms })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.accepted_issuers
    }

    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust_store.verify_pinned(end_entity, KeyPurpose::ClientAuth, now)? {
            return Ok(ClientCertVerified::assertion());
        }
        let chain_verifier = self.chain_verifier.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        chain_verifier.verify_client_cert(end_entity, intermediates, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[derive(Debug)]
pub(crate) struct ServerVerifier {
    pub(crate) trust_store: Arc<TrustStore>,
    pub(crate) verifies_host_name: bool,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(end_entity)?;
        if !self.trust_store.verify_pinned(end_entity, KeyPurpose::ServerAuth, now)? {
            let anchors = &self.trust_store.anchors;
            verify_server_cert_signed_by_trust_anchor(&parsed, anchors, intermediates, now, self.algorithms.all)?;
        }
        if self.verifies_host_name {
            verify_server_name(&parsed, host_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
