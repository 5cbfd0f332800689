//! A cluster's two certificate authorities: where they are kept, and each step of their replacement.

use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use ottla_client::{Address, Security};
use ottla_operator_api::{Authentication, KafkaCluster};
use ottla_operator_plan::security::{NODE_KEY_STORE, NODE_NAME, NODE_ORGANIZATION, NODE_TRUST_STORE};
use ottla_operator_plan::{Observed, Port, Stall, Verdict, Wait, endpoints, ports, retained};
use ottla_pki::{Authority, Ca, Evidence, Keyed, Policy, Profile, Source, Usage, bundle};
use serde::{Deserialize, Serialize};

use crate::{NAME, kafka, secrets};

const KEY: &str = "authorities.json";
/// The operator makes itself a certificate for each pass, so it has none to lose or to renew.
const OWN_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

#[derive(Serialize, Deserialize, Clone, PartialEq)]
pub(crate) struct Authorities {
    pub(crate) nodes: Authority,
    pub(crate) clients: Authority,
}

/// What the manifest asks for.
pub(crate) struct Sources {
    nodes: Result<Source, Verdict>,
    clients: Result<Source, Verdict>,
}

impl Sources {
    pub(crate) async fn read(client: &Client, observed: &Observed) -> Sources {
        let nodes = source(client, observed, observed.join().map(|join| join.ca_secret), "nodes").await;
        Sources {
            nodes,
            clients: source(client, observed, observed.cluster.spec.tls.ca_secret.clone(), "clients").await,
        }
    }

    pub(crate) fn problem(&self) -> Option<Verdict> {
        self.nodes.as_ref().and(self.clients.as_ref()).err().cloned()
    }
}

async fn source(client: &Client, observed: &Observed, secret: Option<String>, whose: &str) -> Result<Source, Verdict> {
    let (cluster, tls) = (&observed.cluster, &observed.cluster.spec.tls);
    let Some(secret) = secret else {
        let (name, token) = (format!("{} {whose}", cluster.name_any()), tls.replace_token.clone().unwrap_or_default());
        return Ok(Source::Generated { name, token, lifetime: tls.ca_lifetime.duration() });
    };
    let (own, roots) = secrets::named_certificate(client, cluster, &secret).await?;
    let given = Ca::given(own, roots, observed.now).map(Source::Given);
    given.or_else(|error| Stall::InvalidConfig.because(format!("Secret {secret}: {error}")))
}

impl Authorities {
    pub(crate) fn secret_name(cluster: &KafkaCluster) -> String {
        format!("{}-authorities", cluster.name_any())
    }

    /// The parser's error is dropped, since it could quote a key.
    pub(crate) fn read(secret: &Secret) -> Option<Authorities> {
        serde_json::from_slice(secrets::value(secret, KEY)?).ok()
    }

    pub(crate) fn new(sources: Sources, now: Timestamp) -> Result<Authorities, Verdict> {
        let new = |source: Result<Source, Verdict>| Authority::new(&source?, now).map_err(cannot_issue);
        Ok(Authorities { nodes: new(sources.nodes)?, clients: new(sources.clients)? })
    }

    /// Like the volumes it outlives the cluster, so that clients' files stay good when that is applied again.
    pub(crate) async fn store(
        &self,
        client: &Client,
        cluster: &KafkaCluster,
        held: Option<&Secret>,
    ) -> Result<bool, Verdict> {
        let metadata = secrets::of_cluster(cluster, Self::secret_name(cluster));
        let metadata = ObjectMeta { owner_references: None, annotations: Some(retained()), ..metadata };
        let json = serde_json::to_string(self).expect("authorities are plain data");
        secrets::put(client, held, metadata, [(KEY.into(), json)].into()).await
    }

    /// For the ports between nodes.
    pub(crate) fn security(&self, now: Timestamp) -> Result<Security, Verdict> {
        let own = self.nodes.signer().issue(&node_profile(BTreeSet::new()), OWN_LIFETIME, now).map_err(cannot_issue)?;
        build_security(own, bundle(self.nodes.issuers()))
    }

    /// Takes what step the nodes are seen to be ready for. An error says what the next one waits for.
    pub(crate) async fn advance(&mut self, observed: &Observed, sources: Sources) -> Result<(), Verdict> {
        let (before, spec) = (self.clone(), &observed.cluster.spec);
        let foreign = endpoints(&[], observed.join().as_ref());
        let foreign = [foreign.controllers, foreign.brokers].concat();
        let of_nodes = |port: &Port| port.is_between_nodes.then_some(Uses { shows: true, checks: true });
        let of_clients = |port: &Port| {
            let listener = spec.listeners.iter().find(|listener| listener.name == port.name && listener.tls)?;
            let checks = listener.authentication == Authentication::MutualTls;
            Some(Uses { shows: listener.certificate_secret.is_none(), checks })
        };
        let (nodes, clients) = tokio::try_join!(
            look(observed, &self.nodes, of_nodes, &foreign),
            look(observed, &self.clients, of_clients, &[])
        )?;
        for (authority, source, overlap, seen) in [
            (&mut self.nodes, sources.nodes, SignedDuration::ZERO, &nodes),
            (&mut self.clients, sources.clients, spec.tls.ca_overlap.duration(), &clients),
        ] {
            let evidence = Evidence { trusts_next: seen.distrust.is_empty(), shows_signer: seen.outdated.is_empty() };
            authority
                .advance(&Policy { source: source.ok(), overlap }, evidence, observed.now)
                .map_err(cannot_issue)?;
        }
        let wait = Wait::ReplacingAuthority;
        wait.until("not yet seen to trust the new authority", nodes.distrust.union(&clients.distrust))?;
        wait.until("not yet seen with a certificate from it", nodes.outdated.union(&clients.outdated))?;
        if *self == before { Ok(()) } else { wait.because("the nodes are getting new files") }
    }
}

/// For the ports between nodes while the authorities are lost, with a node's own certificate from a pool's Secret.
pub(crate) fn load_node_security<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> Option<Security> {
    secrets.into_iter().find_map(|secret| {
        let trusted = String::from_utf8(secrets::value(secret, NODE_TRUST_STORE)?.to_vec()).ok()?;
        build_security(secrets::keyed(secret, NODE_KEY_STORE, NODE_KEY_STORE)?, trusted).ok()
    })
}

fn build_security(own: Keyed, trusted: String) -> Result<Security, Verdict> {
    let settings = [
        ("security.protocol", "SSL".into()),
        ("ssl.truststore.type", "PEM".into()),
        ("ssl.truststore.certificates", trusted),
        ("ssl.keystore.type", "PEM".into()),
        ("ssl.keystore.certificate.chain", bundle(own.chain())),
        ("ssl.keystore.key", own.key),
    ];
    Security::from_properties(&settings.map(|(key, value)| (key.to_owned(), value)).into()).map_err(cannot_issue)
}

/// What a port does with an authority.
struct Uses {
    /// It shows a certificate from it.
    shows: bool,
    /// It checks its callers against it.
    checks: bool,
}

/// The pods and foreign nodes that hold a replacement up. A pod that has not started will start from the newest files.
#[derive(Default)]
struct Seen {
    distrust: BTreeSet<String>,
    outdated: BTreeSet<String>,
}

async fn look(
    observed: &Observed,
    authority: &Authority,
    uses: impl Fn(&Port) -> Option<Uses>,
    foreign: &[Address],
) -> Result<Seen, Verdict> {
    let mut seen = Seen::default();
    if authority.next().is_none() && !authority.has_retired() {
        return Ok(seen);
    }
    let profile = Profile {
        common_name: NAME.into(),
        organization: Some(NODE_ORGANIZATION),
        hosts: [].into(),
        usage: Usage::Client,
    };
    let newest = authority.next().unwrap_or(authority.signer());
    let caller = &newest.issue(&profile, OWN_LIFETIME, observed.now).map_err(cannot_issue)?;
    let ours = observed.pods.iter().flat_map(|pod| ports(pod).map(move |port| (pod, port)));
    let ours = ours.filter_map(|(pod, port)| Some((pod.name_any(), uses(&port)?, port.address)));
    let foreign =
        foreign.iter().map(|address| (address.to_string(), Uses { shows: true, checks: true }, address.clone()));
    let probes = ours
        .chain(foreign)
        .map(|(name, uses, address)| async move { (name, uses, kafka::probe(&address, caller).await) });
    let probes: Vec<_> = probes.collect();
    for (pod, uses, shown) in join_all(probes).await {
        if authority.next().is_some() && uses.checks && shown.is_none() {
            seen.distrust.insert(pod.clone());
        }
        let is_current = shown.is_some_and(|shown| !uses.shows || shown.is_signed_by(authority.signer().certificate()));
        if authority.has_retired() && !is_current {
            seen.outdated.insert(pod);
        }
    }
    Ok(seen)
}

pub(crate) fn node_profile(hosts: BTreeSet<String>) -> Profile {
    Profile { common_name: NODE_NAME.into(), organization: Some(NODE_ORGANIZATION), hosts, usage: Usage::Peer }
}

pub(crate) fn cannot_issue(error: impl std::fmt::Display) -> Verdict {
    Verdict::Stalled(Stall::InvalidConfig, format!("certificates: {error}"))
}
