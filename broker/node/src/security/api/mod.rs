//! The reads of ACLs and credentials, which any node answers from its image, and SASL where there is none.

mod describe_acls;
mod describe_user_scram_credentials;

use std::sync::Arc;

use ottla_metadata::MetadataImage;
use ottla_protocol::messages::*;
use ottla_protocol::{ErrorCode, text};
use tokio::sync::watch;

use crate::Env;
use crate::call::{Call, apis};

pub(crate) struct Access {
    pub(crate) env: Env,
    pub(crate) metadata: watch::Receiver<Arc<MetadataImage>>,
}

apis!(Access {
    SaslHandshakeRequest => needless_handshake;
    SaslAuthenticateRequest => needless_authenticate;
    DescribeAclsRequest => describe_acls::handle, needs Describe;
    DescribeUserScramCredentialsRequest => describe_user_scram_credentials::handle, needs Describe;
});

impl Access {
    fn image(&self) -> Arc<MetadataImage> {
        self.metadata.borrow().clone()
    }
}

/// One that is in order never gets here: see [`super::Login`].
async fn needless_handshake(_: &Access, _: &Call, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ErrorCode::IllegalSaslState.code())
}

async fn needless_authenticate(_: &Access, _: &Call, _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let message = text("No login is under way on this connection.");
    SaslAuthenticateResponse::default()
        .with_error_code(ErrorCode::IllegalSaslState.code())
        .with_error_message(Some(message))
}
