//! Setting and deleting SCRAM credentials.

use std::collections::BTreeMap;

use ottla_metadata::MetadataRecord;
use ottla_metadata::records::{RemoveUserScramCredentialRecord, UserScramCredentialRecord};

use crate::configs::TEXT_BYTES_MAX;
use crate::{Controller, Decision, Rejection};

#[derive(Clone, Debug)]
pub enum CredentialChange {
    Set(UserScramCredentialRecord),
    Delete { mechanism: i8 },
}

impl Controller {
    /// Each change comes with its user. One that is an error already fails its user, as a second change does.
    pub fn alter_credentials(
        &self,
        changes: &[(String, Result<CredentialChange, Rejection>)],
    ) -> Decision<BTreeMap<String, Result<(), Rejection>>> {
        let mut by_user = BTreeMap::<String, Result<MetadataRecord, Rejection>>::new();
        for (user, change) in changes {
            (by_user.entry(user.clone()))
                .and_modify(|first| *first = first.clone().and(Err(Rejection::UserRepeated)))
                .or_insert_with(|| self.credential_record(user, change));
        }
        let mut draft = self.draft();
        let outcomes =
            by_user.into_iter().map(|(user, record)| (user, record.map(|record| draft.push(record)))).collect();
        draft.atomic(outcomes)
    }

    fn credential_record(
        &self,
        user: &str,
        change: &Result<CredentialChange, Rejection>,
    ) -> Result<MetadataRecord, Rejection> {
        if !(1..=TEXT_BYTES_MAX).contains(&user.len()) {
            return Err(Rejection::Credential("A user's name has 1 to 32767 bytes."));
        }
        match change.clone()? {
            CredentialChange::Set(credential) => Ok(credential.into()),
            CredentialChange::Delete { mechanism } => {
                self.image.scram_credential(user, mechanism).ok_or(Rejection::UnknownCredential)?;
                Ok(RemoveUserScramCredentialRecord { name: user.to_owned(), mechanism }.into())
            }
        }
    }
}
