//! SCRAM credentials.

use ottla_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use ottla_protocol::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};
use ottla_protocol::text;
use ottla_security::scram::{Hash, random_text};

use super::{Outcome, UNANSWERED, check};
use crate::Connection;

/// That a user has a password. A cluster never gives back more.
#[derive(Clone, Debug)]
pub struct ScramCredential {
    pub user: String,
    pub hash: Hash,
    pub iterations: i32,
}

impl Connection {
    pub async fn scram_credentials(&mut self) -> Outcome<Vec<ScramCredential>> {
        let response = self.send(&DescribeUserScramCredentialsRequest::default().with_users(None)).await?;
        check(response.error_code, &response.error_message)?;
        let credentials = response.results.iter().flat_map(|result| {
            result.credential_infos.iter().filter_map(|it| {
                let (user, hash) = (result.user.to_string(), Hash::from_wire(it.mechanism)?);
                Some(ScramCredential { user, hash, iterations: it.iterations })
            })
        });
        Ok(credentials.collect())
    }

    /// Salts the password here, so that it does not travel.
    pub async fn set_scram_password(&mut self, credential: &ScramCredential, password: &str) -> Outcome {
        let (ScramCredential { user, hash, iterations }, salt) = (credential, random_text());
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(text(user))
            .with_mechanism(*hash as i8)
            .with_iterations(*iterations)
            .with_salted_password(hash.salted_password(password, salt.as_bytes(), *iterations).into())
            .with_salt(salt.into());
        self.alter_credential(AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])).await
    }

    pub async fn delete_scram_password(&mut self, user: &str, hash: Hash) -> Outcome {
        let deletion = ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(hash as i8);
        self.alter_credential(AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion])).await
    }

    /// A request may name each user only once.
    async fn alter_credential(&mut self, request: AlterUserScramCredentialsRequest) -> Outcome {
        let result = self.send(&request).await?.results.pop().ok_or(UNANSWERED)?;
        check(result.error_code, &result.error_message)
    }
}
