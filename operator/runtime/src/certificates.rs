//! Keeps the nodes' certificates current. This needs nothing of Kafka or of a valid manifest, so it also cures a
//! cluster whose certificates have expired.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Client, ResourceExt};
use ottla_client::Security;
use ottla_operator_api::{Authentication, Listener};
use ottla_operator_plan::credentials::ROOTS;
use ottla_operator_plan::security::{
    CLIENT_TRUST_STORE, NODE_KEY_STORE, NODE_TRUST_STORE, REVOKED_USERS, SERVER_KEY_STORE, check_replacement_requested,
    key_store, secret_name,
};
use ottla_operator_plan::{Expiry, Names, Observed, Stall, Verdict, Wait, labels};
use ottla_pki::{Authority, Certificate, Keyed, Profile, Usage, bundle};
use serde_json::json;

use crate::act::Failure;
use crate::authorities::{Authorities, Sources, cannot_issue, load_node_security, node_profile};
use crate::observe::{beside, labelled};
use crate::roster::Roster;
use crate::secrets::{self, Files};

/// A pod's annotation, with the version of its Secret. The kubelet refreshes a pod's files when the pod changes, and
/// otherwise only every minute or two.
const SEEN: &str = "ottla.dev/certificates";
/// Ours are renewed long before, so only one of the user's gets this near its end.
const WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);

pub(crate) struct Certificates {
    /// An error if they are lost. The certificates that exist then stay as they are.
    pub(crate) authorities: Result<Authorities, Verdict>,
    /// The cluster's Secrets when the pass began, by name.
    pub(crate) held: BTreeMap<String, Secret>,
    /// By listener, those that users bring, with their roots.
    brought: BTreeMap<String, (Keyed, Option<Vec<Certificate>>)>,
    /// The file of revoked users. None leaves it as it is.
    revoked_users: Option<String>,
    /// The authorities are lost, or a Secret that the manifest names cannot be used.
    pub(crate) problem: Option<Verdict>,
    /// What the replacement of an authority waits for.
    pub(crate) replacement: Option<Verdict>,
    /// Of the authorities, and of what was written in this pass. By name.
    pub(crate) expiries: BTreeMap<String, Timestamp>,
}

impl Certificates {
    pub(crate) async fn read(client: &Client, observed: &Observed) -> Result<Certificates, Verdict> {
        let cluster = &observed.cluster;
        let held = beside::<Secret>(client, cluster).list(&labelled(&cluster.name_any())).await;
        let held = held.map_err(|error| Failure::from(error).verdict("list Secrets"))?;
        let held: BTreeMap<_, _> = held.into_iter().map(|secret| (secret.name_any(), secret)).collect();
        let sources = Sources::read(client, observed).await;
        let (mut problem, mut replacement) = (sources.problem(), None);
        let name = Authorities::secret_name(cluster);
        let authorities = match (held.get(&name).and_then(Authorities::read), check_replacement_requested(observed)) {
            (Some(mut authorities), _) => {
                replacement = authorities.advance(observed, sources).await.err();
                Ok(authorities)
            }
            (None, Err(remedy)) if held.contains_key(&name) || has_issued_certificates(&held, observed) => {
                Stall::AuthoritiesLost.because(format!(
                    "Secret {name} is gone or unreadable, so the nodes keep their certificates and none is renewed. \
                     Restore it, or {remedy} to make new authorities: every client then needs its Secret again"
                ))
            }
            (None, _) => Ok(Authorities::new(sources, observed.now)?),
        };
        problem = authorities.as_ref().err().cloned().or(problem);
        let mut brought = BTreeMap::new();
        for listener in &cluster.spec.listeners {
            let Some(name) = &listener.certificate_secret else { continue };
            match secrets::named_certificate(client, cluster, name).await {
                Ok(found) => _ = brought.insert(listener.name.clone(), found),
                Err(verdict) => _ = problem.get_or_insert(verdict),
            }
        }
        let revoked_users = read_revoked_users(client, observed, &held).await;
        Ok(Certificates { authorities, held, brought, revoked_users, problem, replacement, expiries: BTreeMap::new() })
    }

    /// For the ports between nodes.
    pub(crate) fn build_security(&self, now: Timestamp) -> Result<Security, Verdict> {
        match &self.authorities {
            Ok(authorities) => authorities.security(now),
            Err(lost) => load_node_security(self.held.values()).ok_or_else(|| lost.clone()),
        }
    }

    pub(crate) fn get_clients_authority(&self) -> Result<&Authority, Verdict> {
        let authorities = self.authorities.as_ref();
        Ok(&authorities.or_else(|_| Wait::WaitingForCluster.because("the cluster's authorities are lost"))?.clients)
    }

    /// What the clients of a listener should trust, if it is not what their systems do. `held` is a user's Secret.
    pub(crate) fn roots(&self, listener: &Listener, held: Option<&Secret>) -> Result<Option<String>, Verdict> {
        match (&listener.certificate_secret, self.brought.get(&listener.name)) {
            (None, _) if !listener.tls => Ok(None),
            (None, _) => match (self.get_clients_authority(), held.and_then(|held| secrets::value(held, ROOTS))) {
                (Err(_), Some(roots)) => Ok(Some(String::from_utf8_lossy(roots).into())),
                (authority, _) => Ok(Some(bundle(authority?.roots()))),
            },
            (Some(_), Some((_, roots))) => Ok(roots.as_ref().map(bundle)),
            (Some(_), None) => {
                Wait::WaitingForCluster.because(format!("listener {} has no certificate", listener.name))
            }
        }
    }

    /// With no `names`, as when the manifest cannot be carried out, it renews what there is. Returns whether it wrote.
    pub(crate) async fn write(
        &mut self,
        client: &Client,
        observed: &Observed,
        names: Option<&[Names]>,
    ) -> Result<bool, Verdict> {
        let stored = self.held.get(&Authorities::secret_name(&observed.cluster));
        let Ok(authorities) = self.authorities.clone() else {
            self.record_held_expiries();
            return self.write_revoked_users(client, observed).await;
        };
        if stored.is_none() && names.is_none() && !has_issued_certificates(&self.held, observed) {
            return Ok(false);
        }
        let mut wrote = authorities.store(client, &observed.cluster, stored).await?;
        for (name, authority) in [("nodes-ca", &authorities.nodes), ("clients-ca", &authorities.clients)] {
            self.expiries.insert(name.into(), authority.signer().certificate().expiry());
        }
        let existing: Vec<_> = self.held.values().filter_map(names_in).collect();
        for wanted in names.unwrap_or(&existing) {
            let mut metadata = secrets::of_cluster(&observed.cluster, secret_name(&wanted.pool));
            metadata.labels.get_or_insert_default().insert(labels::POOL.into(), wanted.pool.clone());
            let files = self.files(&authorities, observed, wanted, names.is_some()).map_err(cannot_issue)?;
            let held = self.held.get(&secret_name(&wanted.pool));
            match (secrets::put(client, held, metadata, files).await?, held) {
                // A pass later, by when the kubelets have heard of the Secret.
                (false, Some(held)) => refresh_pods(client, observed, &wanted.pool, held).await,
                _ => wrote = true,
            }
        }
        for gone in
            existing.iter().filter(|old| names.is_some_and(|names| names.iter().all(|new| new.pool != old.pool)))
        {
            let (api, name) = (beside::<Secret>(client, &observed.cluster), secret_name(&gone.pool));
            let deleted = api.delete(&name, &DeleteParams::default()).await;
            deleted.map_err(|error| Failure::from(error).verdict(format!("delete Secret {name}")))?;
        }
        Ok(wrote)
    }

    /// Changes nothing else in the brokers' Secrets, so it needs no authority. Returns whether it wrote.
    async fn write_revoked_users(&self, client: &Client, observed: &Observed) -> Result<bool, Verdict> {
        let mut wrote = false;
        for secret in self.held.values().filter(|secret| secrets::value(secret, REVOKED_USERS).is_some()) {
            let Some((pool, revoked_users)) = secret.labels().get(labels::POOL).zip(self.revoked_users.clone()) else {
                continue;
            };
            let mut files = read_files(secret);
            files.insert(REVOKED_USERS.into(), revoked_users);
            if secrets::put(client, Some(secret), secret.metadata.clone(), files).await? {
                wrote = true;
            } else {
                refresh_pods(client, observed, pool, secret).await;
            }
        }
        Ok(wrote)
    }

    fn record_held_expiries(&mut self) {
        for key in [NODE_KEY_STORE, SERVER_KEY_STORE] {
            let stores = self.held.values().filter_map(|secret| secrets::keyed(secret, key, key));
            let first = stores.map(|store| store.certificate.expiry()).min();
            self.expiries.extend(first.map(|expiry| (key.trim_end_matches(".pem").into(), expiry)));
        }
    }

    fn files(
        &mut self,
        authorities: &Authorities,
        observed: &Observed,
        names: &Names,
        may_drop: bool,
    ) -> Result<Files, ottla_pki::Error> {
        let (Authorities { nodes, clients }, spec) = (authorities, &observed.cluster.spec);
        let (lifetime, held) = (spec.tls.certificate_lifetime.duration(), self.held.get(&secret_name(&names.pool)));
        let held_store = |key| secrets::keyed(held?, key, key);
        let node = nodes.signer().renew(
            held_store(NODE_KEY_STORE),
            &node_profile(names.for_peers.clone()),
            lifetime,
            observed.now,
        )?;
        let mut stores = vec![(NODE_KEY_STORE.to_owned(), node)];
        let mut files = Files::from([(NODE_TRUST_STORE.into(), bundle(nodes.issuers()))]);
        if !names.for_clients.is_empty() {
            let (common_name, hosts) = (names.pool.clone(), names.for_clients.clone());
            let profile = Profile { common_name, organization: None, hosts, usage: Usage::Server };
            let mut server = clients.signer().renew(held_store(SERVER_KEY_STORE), &profile, lifetime, observed.now)?;
            server.issuers.extend_from_slice(clients.bridges());
            stores.push((SERVER_KEY_STORE.into(), server));
            let brought =
                spec.listeners.iter().filter_map(|it| Some((key_store(it), self.brought.get(&it.name)?.0.clone())));
            stores.extend(brought);
            files.insert(CLIENT_TRUST_STORE.into(), bundle(clients.issuers()));
            let previous = held.and_then(|held| secrets::value(held, REVOKED_USERS)).unwrap_or_default();
            let revoked_users = self.revoked_users.clone().unwrap_or_else(|| String::from_utf8_lossy(previous).into());
            files.insert(REVOKED_USERS.into(), revoked_users);
        }
        for (key, store) in stores {
            let first = self.expiries.entry(key.trim_end_matches(".pem").into()).or_insert(Timestamp::MAX);
            *first = store.certificate.expiry().min(*first);
            files.insert(key, store.key_store());
        }
        // The nodes still run on a manifest that may have named more.
        for (key, text) in held.filter(|_| !may_drop).map(read_files).unwrap_or_default() {
            files.entry(key).or_insert(text);
        }
        Ok(files)
    }

    pub(crate) fn first_expiry(&self, observed: &Observed) -> Option<Expiry> {
        let (name, &at) = self.expiries.iter().min_by_key(|(_, at)| **at)?;
        let tls = &observed.cluster.spec.tls;
        let warning = WARNING.min(tls.certificate_lifetime.duration().min(tls.ca_lifetime.duration()) / 4);
        Some(Expiry { name: name.clone(), at, is_near: at < observed.now + warning })
    }
}

/// None if no listener needs them, or if the roster cannot be read, which the pass over the users reports.
async fn read_revoked_users(client: &Client, observed: &Observed, held: &BTreeMap<String, Secret>) -> Option<String> {
    let mut listeners = observed.cluster.spec.listeners.iter();
    if listeners.all(|it| it.authentication != Authentication::MutualTls) {
        return None;
    }
    let roster = Roster::read(client, observed).await.ok().filter(Roster::is_stored)?;
    // The list also holds on the ports between nodes.
    let mut allowed = roster.granted;
    allowed.extend(observed.join().into_iter().flat_map(|join| join.node_subjects));
    let mut revoked = BTreeSet::from_iter(roster.incarnations.list_revoked_subjects(&allowed));
    // Losing the roster must not lift a revocation.
    let files = held.values().filter_map(|secret| str::from_utf8(secrets::value(secret, REVOKED_USERS)?).ok());
    revoked.extend(files.flat_map(str::lines).filter(|name| !allowed.contains(*name)).map(String::from));
    Some(revoked.iter().map(|name| format!("{name}\n")).collect())
}

fn read_files(secret: &Secret) -> Files {
    secret.data.iter().flatten().map(|(key, bytes)| (key.clone(), String::from_utf8_lossy(&bytes.0).into())).collect()
}

/// A pod keeps its mounted files after its Secret is deleted.
fn has_issued_certificates(held: &BTreeMap<String, Secret>, observed: &Observed) -> bool {
    held.values().any(|secret| secret.labels().contains_key(labels::POOL)) || !observed.pods.is_empty()
}

/// Those that a pool's Secret was made for.
fn names_in(secret: &Secret) -> Option<Names> {
    let hosts = |key| secrets::keyed(secret, key, key).map(|store| store.certificate.hosts()).unwrap_or_default();
    let pool = secret.labels().get(labels::POOL)?.clone();
    Some(Names { pool, for_peers: hosts(NODE_KEY_STORE), for_clients: hosts(SERVER_KEY_STORE) })
}

async fn refresh_pods(client: &Client, observed: &Observed, pool: &str, secret: &Secret) {
    let version = secret.resource_version();
    let patch = Patch::Merge(json!({ "metadata": { "annotations": { SEEN: version } } }));
    for pod in observed.pods_of(pool).filter(|pod| pod.annotations().get(SEEN) != version.as_ref()) {
        if let Err(error) = beside::<Pod>(client, pod).patch(&pod.name_any(), &PatchParams::default(), &patch).await {
            tracing::debug!("cannot hasten the refresh of {}: {error}", pod.name_any());
        }
    }
}
