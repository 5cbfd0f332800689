//! DescribeUserScramCredentials: which mechanisms a user has, and never a key.

use std::collections::BTreeMap;

use ottla_metadata::MetadataImage;
use ottla_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult as User,
};
use ottla_protocol::messages::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse};
use ottla_protocol::{ErrorCode, text};
use ottla_security::scram::Hash;

use super::Access;
use crate::call::Call;

pub(super) async fn handle(
    cx: &Access,
    _: &Call,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let (image, mut mentions) = (cx.image(), BTreeMap::<&str, usize>::new());
    request.users.iter().flatten().for_each(|user| *mentions.entry(&user.name).or_default() += 1);
    if mentions.is_empty() {
        mentions.extend(image.scram_credentials().map(|credential| (credential.name.as_str(), 1)));
    }
    let users = mentions.into_iter().map(|(name, mentions)| describe(&image, name, mentions).with_user(text(name)));
    DescribeUserScramCredentialsResponse::default().with_results(users.collect())
}

fn describe(image: &MetadataImage, name: &str, mentions: usize) -> User {
    let credentials =
        [Hash::Sha256, Hash::Sha512].into_iter().filter_map(|hash| image.scram_credential(name, hash as i8));
    let infos: Vec<_> = credentials
        .map(|it| CredentialInfo::default().with_mechanism(it.mechanism).with_iterations(it.iterations))
        .collect();
    let refuse =
        |error: ErrorCode, why| User::default().with_error_code(error.code()).with_error_message(Some(text(why)));
    match mentions {
        2.. => refuse(ErrorCode::DuplicateResource, "The request names the user more than once."),
        _ if infos.is_empty() => refuse(ErrorCode::ResourceNotFound, "The user has no credential."),
        _ => User::default().with_credential_infos(infos),
    }
}
