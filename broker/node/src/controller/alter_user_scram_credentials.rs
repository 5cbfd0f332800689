//! AlterUserScramCredentials.

use ottla_controller::{CredentialChange, Rejection};
use ottla_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use ottla_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use ottla_protocol::messages::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};
use ottla_security::scram::{Hash, ITERATIONS};

use super::{Controller, error_code, error_message};
use crate::call::Call;

pub(super) async fn handle(
    cx: &Controller,
    _: &Call,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let deletions = request.deletions.iter().map(|asked| {
        let known = Hash::from_wire(asked.mechanism).ok_or(Rejection::Mechanism);
        (asked.name.to_string(), known.map(|hash| CredentialChange::Delete { mechanism: hash as i8 }))
    });
    let changes: Vec<_> =
        deletions.chain(request.upsertions.iter().map(|asked| (asked.name.to_string(), set(asked)))).collect();
    let outcomes = (cx.decide(|core| Ok(core.alter_credentials(&changes))).await)
        .unwrap_or_else(|rejection| changes.into_iter().map(|(user, _)| (user, Err(rejection.clone()))).collect());
    let results = outcomes.into_iter().map(|(user, outcome)| {
        AlterUserScramCredentialsResult::default()
            .with_user(user.into())
            .with_error_code(error_code(&outcome))
            .with_error_message(error_message(&outcome))
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn set(asked: &ScramCredentialUpsertion) -> Result<CredentialChange, Rejection> {
    let hash = Hash::from_wire(asked.mechanism).ok_or(Rejection::Mechanism)?;
    if !ITERATIONS.contains(&asked.iterations) {
        return Err(Rejection::Credential("A credential has 4096 to 16384 iterations."));
    } else if asked.salted_password.is_empty() {
        return Err(Rejection::Credential("The salted password cannot be empty."));
    }
    Ok(CredentialChange::Set(hash.credential(&asked.name, &asked.salt, &asked.salted_password, asked.iterations)))
}
