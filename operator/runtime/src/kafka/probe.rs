//! Looks at what a listener shows and accepts.

use std::sync::{Arc, OnceLock};

use ottla_client::{Address, Security};
use ottla_pki::{Certificate, Keyed};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

/// The listener's certificate, if it answered a client that showed `caller`.
///
/// In TLS 1.3 a client's handshake ends before it is judged, so only an answer to a request shows acceptance.
pub(crate) async fn probe(address: &Address, caller: &Keyed) -> Option<Certificate> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let witness = Arc::new(Witness { algorithms: provider.signature_verification_algorithms, shown: OnceLock::new() });
    let chain = caller.chain().map(|certificate| certificate.der().to_vec().into()).collect();
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().ok()?;
    let config = config.dangerous().with_custom_certificate_verifier(witness.clone());
    let config =
        config.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(caller.key.as_bytes()).ok()?).ok()?;
    super::connect(&Security { tls: Some(Arc::new(config)), login: None }, address).await.ok()?;
    Certificate::from_der(witness.shown.get()?).ok()
}

/// Takes any certificate whose key the peer has, and leaves judging it to the caller. Nothing but ApiVersions is sent.
#[derive(Debug)]
struct Witness {
    algorithms: WebPkiSupportedAlgorithms,
    shown: OnceLock<Vec<u8>>,
}

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.shown.get_or_init(|| certificate.to_vec());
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
