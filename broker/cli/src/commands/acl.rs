//! `ottla acl`.

use anyhow::{Result, bail, ensure};
use ottla_metadata::acls::{ANY, Acl, AclFilter, MATCH, Operation, PatternType, Permission, ResourceType, WILDCARD};

use crate::cluster::all_succeeded;
use crate::exit::Misuse;
use crate::output::{Report, Table, row};
use crate::terminal::Consent;
use crate::{Cluster, units};

/// The one name that a resource of the type cluster has.
const CLUSTER_NAME: &str = "kafka-cluster";

const RESOURCE_TYPES: [(&str, i8); 6] = [
    ("topic", ResourceType::Topic as i8),
    ("group", ResourceType::Group as i8),
    ("cluster", ResourceType::Cluster as i8),
    ("transactional-id", ResourceType::TransactionalId as i8),
    ("delegation-token", ResourceType::DelegationToken as i8),
    ("user", ResourceType::User as i8),
];

const OPERATIONS: [(&str, i8); 14] = [
    ("all", Operation::All as i8),
    ("read", Operation::Read as i8),
    ("write", Operation::Write as i8),
    ("create", Operation::Create as i8),
    ("delete", Operation::Delete as i8),
    ("alter", Operation::Alter as i8),
    ("describe", Operation::Describe as i8),
    ("cluster-action", Operation::ClusterAction as i8),
    ("describe-configs", Operation::DescribeConfigs as i8),
    ("alter-configs", Operation::AlterConfigs as i8),
    ("idempotent-write", Operation::IdempotentWrite as i8),
    ("create-tokens", Operation::CreateTokens as i8),
    ("describe-tokens", Operation::DescribeTokens as i8),
    ("two-phase-commit", Operation::TwoPhaseCommit as i8),
];

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the entries, or those that bear on a principal or a resource
    #[command(alias = "ls")]
    List(Selection),
    /// Let a principal do something
    Allow(Rule),
    /// Forbid a principal something, whatever else allows it
    Deny {
        #[command(flatten)]
        rule: Rule,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete the entries of a principal, or those on exactly this resource or prefix
    Delete {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(super) struct Rule {
    /// Such as User:alice; a bare name is a user's
    #[arg(value_parser = principal)]
    principal: String,
    /// read, write, create, delete, alter, describe, describe-configs, alter-configs, all, ...
    #[arg(value_name = "OPERATION,...", value_parser = operations)]
    operations: Operations,
    /// topic/NAME, group/ID, transactional-id/ID or cluster; a name that ends in * is a prefix
    #[arg(required = true, value_parser = pattern)]
    resources: Vec<Pattern>,
    /// Only from this address
    #[arg(long, default_value = WILDCARD)]
    host: String,
}

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Such as User:alice; a bare name is a user's
    #[arg(long, value_parser = principal)]
    principal: Option<String>,
    /// topic/NAME, group/ID, transactional-id/ID or cluster; a name that ends in * is a prefix
    #[arg(long, value_parser = pattern)]
    resource: Option<Pattern>,
    #[arg(long, value_parser = operation)]
    operation: Option<i8>,
}

#[derive(Clone)]
struct Operations(Vec<i8>);

#[derive(Clone, Debug, PartialEq)]
struct Pattern {
    resource_type: i8,
    name: String,
    kind: PatternType,
}

fn principal(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it is empty"),
        // A certificate's name may hold a colon too, but after an equals sign.
        _ if text.split_once(':').is_some_and(|(kind, _)| !kind.contains('=')) => Ok(text.to_owned()),
        _ => Ok(format!("User:{text}")),
    }
}

/// Takes Kafka's spellings too: `DescribeConfigs` and `DESCRIBE_CONFIGS`.
fn code_of(table: &[(&str, i8)], text: &str) -> Result<i8, String> {
    let bare = |name: &str| name.trim().replace(['-', '_'], "").to_lowercase();
    let found = table.iter().find(|(name, _)| bare(name) == bare(text));
    found
        .map(|(_, code)| *code)
        .ok_or_else(|| format!("expected one of {}", units::list(table.iter().map(|it| it.0), ", ")))
}

fn name_of(table: &[(&str, i8)], code: i8) -> String {
    table.iter().find(|it| it.1 == code).map_or_else(|| code.to_string(), |it| it.0.to_owned())
}

fn operation(text: &str) -> Result<i8, String> {
    code_of(&OPERATIONS, text)
}

fn operations(text: &str) -> Result<Operations, String> {
    text.split(',').map(operation).collect::<Result<_, _>>().map(Operations)
}

fn pattern(text: &str) -> Result<Pattern, String> {
    let (kind, name) = text.split_once('/').unwrap_or((text, if text == "cluster" { CLUSTER_NAME } else { "" }));
    let resource_type = code_of(&RESOURCE_TYPES, kind)?;
    match name.strip_suffix(WILDCARD) {
        _ if name.is_empty() => Err(format!("expected {kind}/NAME, or {kind}/* for all")),
        None | Some("") => Ok(Pattern { resource_type, name: name.to_owned(), kind: PatternType::Literal }),
        Some(prefix) => Ok(Pattern { resource_type, name: prefix.to_owned(), kind: PatternType::Prefixed }),
    }
}

pub(super) async fn run(command: Command, cluster: &Cluster) -> Result<Report> {
    match command {
        Command::List(selection) => Ok(table(&selection.find(cluster, true).await?).into()),
        Command::Allow(rule) => create(cluster, &rule.entries(Permission::Allow)).await,
        Command::Deny { rule, consent } => {
            let acls = rule.entries(Permission::Deny);
            consent.ask_about(&table(&acls), "Deny these? Clients lose access at once.")?;
            create(cluster, &acls).await
        }
        Command::Delete { selection, consent } => {
            if selection.principal.is_none() && selection.resource.is_none() {
                bail!(Misuse("name a --principal or a --resource".to_owned()));
            }
            let acls = selection.find(cluster, false).await?;
            ensure!(!acls.is_empty(), "no entry matches");
            let count = units::count(acls.len(), "ACL");
            consent.ask_about(&table(&acls), &format!("Delete {count}?"))?;
            all_succeeded(
                acls.iter().map(resource),
                cluster.ask(async |broker| broker.delete_acls(&acls).await).await?,
            )?;
            Ok(Report::saying(format!("Deleted {count}.")).table("", table(&acls)))
        }
    }
}

impl Rule {
    fn entries(&self, permission: Permission) -> Vec<Acl> {
        let pairs = self.resources.iter().flat_map(|pattern| self.operations.0.iter().map(move |&it| (pattern, it)));
        let entries = pairs.map(|(pattern, operation)| Acl {
            resource_type: pattern.resource_type,
            resource_name: pattern.name.clone(),
            pattern_type: pattern.kind as i8,
            principal: self.principal.clone(),
            host: self.host.clone(),
            operation,
            permission_type: permission as i8,
            ..Acl::default()
        });
        entries.collect()
    }
}

impl Selection {
    /// With `or_wider`, a name also finds the prefixes and the wildcard that take it in.
    async fn find(self, cluster: &Cluster, or_wider: bool) -> Result<Vec<Acl>> {
        let pattern_type =
            |it: &Pattern| if or_wider && it.kind == PatternType::Literal { MATCH } else { it.kind as i8 };
        let filter = AclFilter {
            resource_type: self.resource.as_ref().map_or(ANY, |pattern| pattern.resource_type),
            pattern_type: self.resource.as_ref().map_or(ANY, pattern_type),
            resource_name: self.resource.map(|pattern| pattern.name),
            principal: self.principal,
            host: None,
            operation: self.operation.unwrap_or(ANY),
            permission_type: ANY,
        };
        let mut acls = cluster.ask(async |broker| broker.acls(&filter).await).await?;
        acls.sort_by_cached_key(|acl| (acl.principal.clone(), resource(acl), acl.operation, acl.host.clone()));
        Ok(acls)
    }
}

async fn create(cluster: &Cluster, acls: &[Acl]) -> Result<Report> {
    all_succeeded(acls.iter().map(resource), cluster.ask(async |broker| broker.create_acls(acls).await).await?)?;
    Ok(table(acls).into())
}

/// As it is typed.
fn resource(acl: &Acl) -> String {
    let (kind, name) = (name_of(&RESOURCE_TYPES, acl.resource_type), &acl.resource_name);
    match acl.is_prefixed() {
        true => format!("{kind}/{name}*"),
        false if acl.resource_type == ResourceType::Cluster as i8 && name == CLUSTER_NAME => kind,
        // Other tools can make a name that only looks like a prefix, which is worth pointing out.
        false if name != WILDCARD && name.ends_with(WILDCARD) => format!("{kind}/{name} (literal)"),
        false => format!("{kind}/{name}"),
    }
}

fn table(acls: &[Acl]) -> Table {
    let rows = acls.iter().map(|acl| {
        let permission = if acl.allows() { "allow" } else { "deny" };
        row![&acl.principal, permission, name_of(&OPERATIONS, acl.operation), resource(acl), &acl.host]
    });
    Table::new(&["principal", "permission", "operation", "resource", "host"], rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_a_prefix_unless_it_stands_alone() {
        let read = |text| pattern(text).map(|it| (it.name, it.kind));
        assert_eq!(read("topic/orders.*"), Ok(("orders.".into(), PatternType::Prefixed)));
        assert_eq!(read("topic/*"), Ok(("*".into(), PatternType::Literal)));
        assert_eq!(read("group/a/b"), Ok(("a/b".into(), PatternType::Literal)));
        assert!(read("topic").is_err() && read("orders").is_err());
    }

    #[test]
    fn a_bare_name_is_a_user() {
        let names = ["alice", "User:alice", "CN=urn:a"].map(|text| principal(text).unwrap());
        assert_eq!(names, ["User:alice", "User:alice", "User:CN=urn:a"]);
    }
}
