//! A cluster's administrator and KafkaUsers, as part of its pass.
//!
//! A Secret is written after Kafka has the password in it, so one that exists works.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use kube::runtime::events::EventType;
use ottla_client::admin::AdminError;
use ottla_operator_api::{Authentication, KafkaUser};
use ottla_operator_plan::credentials::{self, CERTIFICATE, KEY, PASSWORD, Proof, USERNAME};
use ottla_operator_plan::users::{self, Change, Incarnations, Step, Wanted};
use ottla_operator_plan::{Observed, Stall, Verdict, Wait, bootstrap, labels, owner_reference};
use ottla_pki::{Certificate, Profile, Usage, bundle};

use crate::act::{self, Failure};
use crate::authorities::cannot_issue;
use crate::certificates::Certificates;
use crate::kafka::Accounts;
use crate::roster::Roster;
use crate::{Context, apply, secrets};

const FINALIZER: &str = "ottla.dev/revoke-user";

pub(crate) struct Users<'a> {
    pub(crate) context: &'a Context,
    pub(crate) observed: &'a Observed,
    pub(crate) certificates: &'a Certificates,
    /// Or why the cluster is closed.
    pub(crate) accounts: Result<Accounts, String>,
}

impl Users<'_> {
    /// Returns what stands in the way of the administrator or of a revocation, and whether there is more to do.
    pub(crate) async fn keep_all(&mut self) -> kube::Result<(Option<Verdict>, bool)> {
        let (context, observed, cluster) = (self.context, self.observed, &self.observed.cluster);
        let named = ListParams::default().fields(&format!("spec.clusterRef.name={}", cluster.name_any()));
        let mut users = list::<KafkaUser>(context, &named).await?;
        users.retain(|user| Some(user.spec.cluster_ref.namespace_from(user)) == cluster.namespace());
        let selector = self.labels().iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        let labelled = if users.is_empty() {
            Vec::new()
        } else {
            list::<Secret>(context, &ListParams::default().labels(&selector)).await?
        };
        let labelled: BTreeMap<_, _> = labelled.iter().map(|it| ((it.namespace(), it.name_any()), it)).collect();
        let find_secret = |user: &KafkaUser| {
            let secret = *labelled.get(&(user.namespace(), user.secret_name()))?;
            users::owns_secret(user, secret, read_login(secret).as_deref()).then_some(secret)
        };

        let admin = users::admin(cluster);
        let (roster, steps) = match self.reconcile_roster(observed, &users, &admin, find_secret).await {
            Ok(outcome) => outcome,
            Err(obstacle) => {
                let verdict = Verdict::Waiting(Wait::WaitingForCluster, obstacle.message().into());
                for user in &users {
                    record_or_log(context, user, None, &verdict).await;
                }
                return Ok((Some(obstacle), false));
            }
        };
        let (obstacle, mut is_busy) = (self.keep_admin(&admin).await.err(), false);
        for (user, step) in users.iter().zip(steps) {
            let verdict = self.keep_user(user, step, find_secret(user), &roster).await.err().unwrap_or(Verdict::Ready);
            is_busy |= matches!(verdict, Verdict::Waiting(Wait::ChangingUser, _));
            record_or_log(context, user, Some(&roster.incarnations), &verdict).await;
        }
        Ok((obstacle, is_busy))
    }

    /// Plans each of `users`. Revokes the principals that are no longer entitled or have passed to another resource,
    /// and records the others before they are granted anything.
    async fn reconcile_roster<'a, 'b>(
        &mut self,
        observed: &'a Observed,
        users: &[KafkaUser],
        admin: &Wanted<'_>,
        find_secret: impl Fn(&KafkaUser) -> Option<&'b Secret>,
    ) -> Result<(Roster, Vec<Step<'a>>), Verdict> {
        let context = self.context;
        let accounts = self.accounts()?;
        let mut roster = Roster::read(&context.client, observed).await?;
        let mut incarnations = roster.incarnations.clone();
        let superseded = incarnations.update(users, &roster.granted, |user| find_secret(user).and_then(read_login));
        let plan = |user| users::plan(observed, user, &incarnations, &accounts.of(&incarnations.get_principal(user)));
        let mut steps: Vec<_> = users.iter().map(plan).collect();
        let granted = &roster.granted - &superseded;
        // The principal may exist already, so a resource that cannot get its Secret must not take it over.
        for (user, step) in users.iter().zip(&mut steps) {
            if matches!(step, Step::Keep(wanted) if !granted.contains(&wanted.name))
                && let Err(verdict) = check_secrets(context, user, find_secret(user)).await
            {
                *step = Step::Hold(verdict, Change::default());
            }
        }
        let entitled = users::entitled(&granted, &incarnations, admin, users.iter().zip(&steps));
        for name in (&roster.granted - &entitled).union(&superseded) {
            accounts.revoke(name).await.map_err(refused)?;
            let note = format!("revoke User:{name}");
            act::announce(context, &observed.cluster, EventType::Normal, "Revoke", &note).await;
        }
        incarnations.prune(&roster.incarnations, &roster.granted, &entitled);
        roster.store(entitled, incarnations).await.map(|()| (roster, steps))
    }

    async fn keep_admin(&mut self, admin: &Wanted<'_>) -> Result<(), Verdict> {
        let name = format!("{}-admin", self.observed.cluster.name_any());
        let has_changed = self.keep_rights(admin).await?;
        let held = self.certificates.held.get(&name);
        self.keep_login(admin, held, secrets::of_cluster(&self.observed.cluster, name), None).await?;
        await_brokers(admin, has_changed)
    }

    async fn keep_user(
        &mut self,
        user: &KafkaUser,
        step: Step<'_>,
        held: Option<&Secret>,
        roster: &Roster,
    ) -> Result<(), Verdict> {
        let name = roster.incarnations.get_principal(user);
        match step {
            Step::Keep(wanted) => {
                // Before all that the user's own namespace can make fail.
                let has_changed = self.keep_rights(&wanted).await?;
                hold(self.context, user, true).await?;
                self.keep_secret(user, &wanted, held).await?;
                await_brokers(&wanted, has_changed)
            }
            Step::Hold(verdict, change) if roster.granted.contains(&name) => {
                self.accounts()?.change(&name, &change).await.map_err(refused)?;
                let wanted = users::without_rights(&self.observed.cluster, user, &roster.incarnations);
                let Some(wanted) = wanted.filter(|_| held.is_some()) else { return Err(verdict) };
                Err(verdict.or(self.keep_secret(user, &wanted, held).await.err()))
            }
            Step::Hold(verdict, _) | Step::Revoke(verdict) | Step::Refuse(verdict) => {
                hold(self.context, user, false).await.and(Err(verdict))
            }
        }
    }

    /// Returns whether they had to change.
    async fn keep_rights(&mut self, wanted: &Wanted<'_>) -> Result<bool, Verdict> {
        let change = wanted.change(&self.accounts()?.of(&wanted.name));
        self.accounts()?.change(&wanted.name, &change).await.map_err(refused)?;
        Ok(change != Change::default())
    }

    async fn keep_secret(
        &mut self,
        user: &KafkaUser,
        wanted: &Wanted<'_>,
        held: Option<&Secret>,
    ) -> Result<(), Verdict> {
        let is_shared = self.certificates.authorities.as_ref().is_ok_and(|authorities| {
            authorities.nodes.issuers().any(|issuer| issuer == authorities.clients.signer().certificate())
        });
        if is_shared && wanted.listener.authentication == Authentication::MutualTls {
            return Wait::Joining.because("until the join ends, a certificate would also open the ports between nodes");
        }
        let metadata = ObjectMeta {
            name: Some(user.secret_name()),
            namespace: user.namespace(),
            labels: Some(self.labels()),
            owner_references: Some(vec![owner_reference(user)]),
            ..ObjectMeta::default()
        };
        self.keep_login(wanted, held, metadata, own_password(self.context, user).await?).await
    }

    async fn keep_login(
        &mut self,
        wanted: &Wanted<'_>,
        held: Option<&Secret>,
        metadata: ObjectMeta,
        own_password: Option<String>,
    ) -> Result<(), Verdict> {
        let (client, listener) = (&self.context.client, wanted.listener);
        let found = self.accounts()?.of(&wanted.name);
        let bootstrap = bootstrap(self.observed, listener);
        if bootstrap.is_empty() {
            return Wait::WaitingForAddresses.because(format!("listener {} has no address yet", listener.name));
        }
        if held.is_none() {
            secrets::claim(client, &metadata).await?;
        }
        let roots = self.certificates.roots(listener, held)?;
        let mut has_changed = false;
        let proof = match listener.authentication {
            Authentication::ScramSha512 => {
                let known = held.and_then(|held| credentials::read_password(secrets::value(held, PASSWORD)?).ok());
                let password = own_password.or(known.clone()).unwrap_or_else(ottla_security::scram::random_text);
                if !found.has_password || known.as_ref() != Some(&password) {
                    self.accounts()?.set_password(&wanted.name, &password).await.map_err(refused)?;
                    has_changed = true;
                }
                Proof::Password { username: wanted.login.clone(), password }
            }
            Authentication::MutualTls => self.certificate(&wanted.login, held)?,
            Authentication::None => Proof::None,
        };
        let files = credentials::files(listener, &bootstrap, roots.as_deref(), &proof);
        secrets::put(client, held, metadata, files).await?;
        await_brokers(wanted, has_changed)
    }

    fn certificate(&self, login: &str, held: Option<&Secret>) -> Result<Proof, Verdict> {
        let profile = Profile { common_name: login.into(), organization: None, hosts: [].into(), usage: Usage::Client };
        let held = held.and_then(|held| secrets::keyed(held, CERTIFICATE, KEY));
        let lifetime = self.observed.cluster.spec.tls.certificate_lifetime.duration();
        let keyed = match (self.certificates.get_clients_authority(), held) {
            (Ok(authority), held) => {
                authority.signer().renew(held, &profile, lifetime, self.observed.now).map_err(cannot_issue)?
            }
            (Err(_), Some(held)) if held.certificate.get_common_name().as_deref() == Some(login) => held,
            (Err(verdict), _) => return Err(verdict),
        };
        Ok(Proof::Certificate { chain: bundle(keyed.chain()), key: keyed.key })
    }

    fn accounts(&mut self) -> Result<&mut Accounts, Verdict> {
        self.accounts.as_mut().or_else(|why| Wait::WaitingForCluster.because(&*why))
    }

    fn labels(&self) -> BTreeMap<String, String> {
        let cluster = &self.observed.cluster;
        let namespace = cluster.namespace().unwrap_or_default();
        [(labels::USER_OF.into(), cluster.name_any()), (labels::USER_OF_NAMESPACE.into(), namespace)].into()
    }
}

fn await_brokers(wanted: &Wanted, has_changed: bool) -> Result<(), Verdict> {
    Wait::ChangingUser.until("on its way to the brokers", has_changed.then(|| format!("User:{}", wanted.name)))
}

/// Its namespace may be waiting to go. If the cluster comes back, the roster has it revoked then.
pub(crate) async fn release_orphan(context: &Context, user: &KafkaUser) -> kube::Result<()> {
    if user.metadata.deletion_timestamp.is_some() {
        return apply::finalizer(&context.client, user, FINALIZER, false).await;
    }
    record(context, user, None, &Verdict::no_cluster(&user.spec.cluster_ref.name)).await
}

/// Fails if the user's `passwordSecretRef` is unusable, or if another Secret has the name of the user's own.
async fn check_secrets(context: &Context, user: &KafkaUser, own_secret: Option<&Secret>) -> Result<(), Verdict> {
    own_password(context, user).await?;
    if own_secret.is_some() {
        return Ok(());
    }
    let metadata = ObjectMeta { name: Some(user.secret_name()), namespace: user.namespace(), ..ObjectMeta::default() };
    secrets::claim(&context.client, &metadata).await
}

async fn own_password(context: &Context, user: &KafkaUser) -> Result<Option<String>, Verdict> {
    let Some(source) = &user.spec.authentication.password_secret_ref else { return Ok(None) };
    let secret = secrets::named(&context.client, user, &source.name).await?;
    let password = secrets::value(&secret, &source.key).ok_or("is missing").and_then(credentials::read_password);
    password
        .map(Some)
        .or_else(|why| Stall::InvalidConfig.because(format!("key {} of Secret {} {why}", source.key, source.name)))
}

async fn hold(context: &Context, user: &KafkaUser, holds: bool) -> Result<(), Verdict> {
    let outcome = apply::finalizer(&context.client, user, FINALIZER, holds).await;
    outcome.map_err(|error| Failure::from(error).verdict("change the finalizers"))
}

/// The name that the credential in a user's Secret logs in with.
fn read_login(secret: &Secret) -> Option<String> {
    match secrets::value(secret, USERNAME) {
        Some(username) => String::from_utf8(username.to_vec()).ok(),
        None => Certificate::all_in(secrets::value(secret, CERTIFICATE)?).ok()?[0].get_common_name(),
    }
}

/// One tenant's trouble must not hold up the others.
async fn record_or_log(context: &Context, user: &KafkaUser, incarnations: Option<&Incarnations>, verdict: &Verdict) {
    if let Err(error) = record(context, user, incarnations, verdict).await {
        tracing::warn!(namespace = user.namespace(), name = user.name_any(), "cannot write a status: {error}");
    }
}

async fn record(
    context: &Context,
    user: &KafkaUser,
    incarnations: Option<&Incarnations>,
    verdict: &Verdict,
) -> kube::Result<()> {
    let status = users::status(user, incarnations, verdict, Timestamp::now());
    let has_changed = apply::status(&context.client, user, user.status.as_ref(), &status).await?;
    if has_changed && verdict.is_stall() {
        act::announce(context, user, EventType::Warning, &verdict.reason(), verdict.message()).await;
    }
    Ok(())
}

async fn list<K: crate::Namespaced>(context: &Context, params: &ListParams) -> kube::Result<Vec<K>> {
    let lists = context.scopes.iter().map(|scope| async { context.api::<K>(scope).list(params).await });
    Ok(try_join_all(lists).await?.into_iter().flatten().collect())
}

fn refused(error: AdminError) -> Verdict {
    Failure::from(error).verdict("change the user")
}
