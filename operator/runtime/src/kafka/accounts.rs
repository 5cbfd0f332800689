//! Users' passwords, ACLs and quotas.

use std::collections::BTreeMap;

use ottla_client::Connection;
use ottla_client::admin::{Outcome, ScramCredential, check};
use ottla_metadata::acls::{self, ANY, AclFilter};
use ottla_operator_plan::users::{Account, Acl, Change};
use ottla_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use ottla_protocol::messages::delete_acls_request::DeleteAclsFilter;
use ottla_protocol::messages::{AlterClientQuotasRequest, DeleteAclsRequest, DescribeClientQuotasRequest};
use ottla_protocol::{ErrorCode, Uuid, text};
use ottla_security::scram::Hash;

use super::Kafka;

/// The least that Kafka takes. Our passwords are random, and every login pays for more.
const ITERATIONS: i32 = 4096;
const USER: &str = "user";
const PRINCIPAL_PREFIX: &str = "User:";

/// As one broker knew them, which also passes changes on to the controller.
pub(crate) struct Accounts {
    broker: Connection,
    has_acls: bool,
    by_name: BTreeMap<String, Account>,
}

impl Kafka {
    pub(crate) async fn accounts(&self, has_acls: bool) -> Result<Accounts, String> {
        self.ask_a_broker(|broker| Accounts::read(broker, has_acls)).await
    }
}

impl Accounts {
    async fn read(mut broker: Connection, has_acls: bool) -> Outcome<Accounts> {
        let mut by_name = BTreeMap::<_, Account>::new();
        for credential in broker.scram_credentials().await?.into_iter().filter(|it| it.hash == Hash::Sha512) {
            by_name.entry(credential.user).or_default().has_password = true;
        }
        let all = AclFilter {
            resource_type: ANY,
            resource_name: None,
            pattern_type: ANY,
            principal: None,
            host: None,
            operation: ANY,
            permission_type: ANY,
        };
        for acl in if has_acls { broker.acls(&all).await? } else { Vec::new() } {
            let Some(user) = acl.principal.strip_prefix(PRINCIPAL_PREFIX) else { continue };
            by_name.entry(user.into()).or_default().acls.insert(Acl {
                resource: acl.resource_type,
                name: acl.resource_name,
                pattern: acl.pattern_type,
                operation: acl.operation,
                effect: acl.permission_type,
                host: acl.host,
            });
        }
        let quotas = broker.send(&DescribeClientQuotasRequest::default()).await?;
        check(quotas.error_code, &quotas.error_message)?;
        for entry in quotas.entries.unwrap_or_default() {
            if let [entity] = &entry.entity[..]
                && let (USER, Some(user)) = (entity.entity_type.as_str(), &entity.entity_name)
            {
                let values = entry.values.iter().map(|quota| (quota.key.to_string(), quota.value));
                by_name.entry(user.to_string()).or_default().quotas.extend(values);
            }
        }
        Ok(Accounts { broker, has_acls, by_name })
    }

    pub(crate) fn of(&self, user: &str) -> Account {
        self.by_name.get(user).cloned().unwrap_or_default()
    }

    pub(crate) async fn set_password(&mut self, user: &str, password: &str) -> Outcome {
        let credential = ScramCredential { user: user.into(), hash: Hash::Sha512, iterations: ITERATIONS };
        self.broker.set_scram_password(&credential, password).await
    }

    pub(crate) async fn change(&mut self, user: &str, change: &Change) -> Outcome {
        if !change.create.is_empty() {
            self.broker.create_acls(&entries(user, &change.create)).await?.into_iter().collect::<Outcome>()?;
        }
        if !change.delete.is_empty() {
            self.broker.delete_acls(&entries(user, &change.delete)).await?.into_iter().collect::<Outcome>()?;
        }
        if change.quotas.is_empty() {
            return Ok(());
        }
        let operations = change.quotas.iter().map(|(key, value)| {
            OpData::default().with_key(text(key)).with_value(value.unwrap_or_default()).with_remove(value.is_none())
        });
        let entity = EntityData::default().with_entity_type(text(USER)).with_entity_name(Some(text(user)));
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(operations.collect());
        let response = self.broker.send(&AlterClientQuotasRequest::default().with_entries(vec![entry])).await?;
        response.entries.iter().try_for_each(|entry| check(entry.error_code, &entry.error_message))
    }

    /// Goes by no reading: the broker may have yet to hear of the last grant.
    pub(crate) async fn revoke(&mut self, user: &str) -> Outcome {
        self.by_name.remove(user);
        if self.has_acls {
            let filter = DeleteAclsFilter::default()
                .with_resource_type_filter(ANY)
                .with_resource_name_filter(None)
                .with_pattern_type_filter(ANY)
                .with_principal_filter(Some(text(&format!("{PRINCIPAL_PREFIX}{user}"))))
                .with_host_filter(None)
                .with_operation(ANY)
                .with_permission_type(ANY);
            let response = self.broker.send(&DeleteAclsRequest::default().with_filters(vec![filter])).await?;
            response.filter_results.iter().try_for_each(|result| check(result.error_code, &result.error_message))?;
        }
        for hash in [Hash::Sha256, Hash::Sha512] {
            match self.broker.delete_scram_password(user, hash).await {
                Err(error) if error.code() == Some(ErrorCode::ResourceNotFound) => {}
                outcome => outcome?,
            }
        }
        self.change(user, &Change::lift_quotas()).await
    }
}

fn entries(user: &str, acls: &[Acl]) -> Vec<acls::Acl> {
    let entries = acls.iter().map(|acl| acls::Acl {
        id: Uuid::nil(),
        resource_type: acl.resource,
        resource_name: acl.name.clone(),
        pattern_type: acl.pattern,
        principal: format!("{PRINCIPAL_PREFIX}{user}"),
        host: acl.host.clone(),
        operation: acl.operation,
        permission_type: acl.effect,
    });
    entries.collect()
}
