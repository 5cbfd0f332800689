//! A model of Kubernetes around the model of Kafka, and an operator that may die at any line.

use expect_test::Expect;
use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::core::DynamicObject;
use ottla_metadata::MetadataVersion;
use ottla_operator_api::NodePool;
use ottla_operator_plan::live::Partition;
use ottla_operator_plan::{Action, Balance, Host, Observed, Verdict, labels, plan, retention};
use ottla_protocol::DirectoryId;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::kafka::{Kafka, Process};

const PASSES_MAX: usize = 400;

pub(crate) struct World {
    pub(crate) seen: Observed,
    pub(crate) kafka: Kafka,
    /// What the last pass applied, and found.
    pub(crate) objects: Vec<DynamicObject>,
    pub(crate) balance: Balance,
    pub(crate) restarted: Vec<String>,
    /// With it things take a while, and passes are cut short.
    pub(crate) chance: Option<Rng>,
    /// Whether the StorageClass fails to expand volumes.
    pub(crate) fails_expansion: bool,
    /// As last applied.
    config_maps: Vec<DynamicObject>,
    passes: u128,
}

pub(crate) fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn id_of(pod: &str) -> i32 {
    pod.rsplit('-').next().unwrap().parse().unwrap()
}

fn lucky(chance: &mut Option<Rng>) -> bool {
    chance.as_mut().is_none_or(|rng| rng.u8(..4) > 0)
}

impl World {
    /// The cluster `k`, with no pools, on three hosts in three zones.
    pub(crate) fn empty() -> World {
        let cluster = from(json!({
            "metadata": { "name": "k", "namespace": "ns", "uid": "first", "generation": 1 },
            "spec": {},
        }));
        let kafka = Kafka { metadata_version: Some(MetadataVersion::CORDONED_DIRECTORIES), ..Kafka::default() };
        let host = |(number, zone): (usize, &str)| {
            let labels = from(json!({ "topology.kubernetes.io/zone": zone }));
            (number.to_string(), Host { labels, address: Some(format!("192.0.2.{number}")), provider_id: None })
        };
        let seen = Observed {
            now: Timestamp::from_second(100).unwrap(),
            default_image: "ottla:1".into(),
            operator_namespace: "system".into(),
            cluster,
            pools: Vec::new(),
            identity: None,
            stateful_sets: Vec::new(),
            pods: Vec::new(),
            claims: Vec::new(),
            services: Vec::new(),
            hosts: ["x", "y", "z"].into_iter().enumerate().map(host).collect(),
            factors: [].into(),
            live: kafka.report(""),
        };
        World {
            seen,
            kafka,
            objects: vec![],
            balance: Balance::Unknown,
            restarted: vec![],
            chance: None,
            fails_expansion: false,
            config_maps: vec![],
            passes: 0,
        }
    }

    /// Three controllers in pool `c` and three brokers in pool `b`, declared only.
    pub(crate) fn declared() -> World {
        World::empty().with_pool("c", &["controller"], 3).with_pool("b", &["broker"], 3)
    }

    /// With the topic `t`, of 15 partitions.
    pub(crate) fn running() -> World {
        let mut world = World::declared();
        world.converge();
        for index in 0..15 {
            let replicas: Vec<_> = (index..index + 3).map(|turn| 1000 + turn % 3).collect();
            let partition = Partition { isr: replicas.clone(), replicas, bytes: 1 << 30, ..Partition::default() };
            world.kafka.partitions.push(partition);
        }
        world.advance();
        world.restarted.clear();
        world
    }

    pub(crate) fn with_pool(mut self, name: &str, roles: &[&str], replicas: i32) -> World {
        self.seen.pools.push(from(json!({
            "metadata": { "name": name, "namespace": "ns", "creationTimestamp": "1970-01-01T00:00:00Z" },
            "spec": { "cluster": "k", "roles": roles, "replicas": replicas, "storage": { "size": "1Ti" } },
        })));
        self.seen.pools.sort_by_key(ResourceExt::name_any);
        self
    }

    pub(crate) fn pool(&mut self, name: &str) -> &mut NodePool {
        self.seen.pools.iter_mut().find(|pool| pool.name_any() == name).unwrap()
    }

    pub(crate) fn pod(&mut self, name: &str) -> &mut Pod {
        self.seen.pods.iter_mut().find(|pod| pod.name_any() == name).unwrap()
    }

    /// Each pass has another seed, as after a restart of the operator. It must not stop the writes.
    pub(crate) fn pass(&mut self) -> Verdict {
        self.passes += 1;
        self.seen.live.record_counts = self.kafka.count_records(retention::list_cluster_queries(&self.seen));
        let plan = plan(&self.seen, std::array::from_fn(|index| self.passes << 64 | (index as u128) << 8));
        (self.objects, self.balance) = (Vec::new(), plan.balance);
        let Some(target) = plan.target else { return plan.verdict };
        let config_maps = target.objects.iter().filter(|object| object.types.as_ref().unwrap().kind == "ConfigMap");
        self.config_maps = config_maps.cloned().collect();
        self.seen.identity = Some(target.identity.to_config_map(&self.seen.cluster));
        self.objects = target.objects;
        let took_writes = self.kafka.takes_writes() && self.kafka.voters.len() > 1 && !self.seen.cluster.spec.hibernate;
        if lucky(&mut self.chance) {
            self.apply_services();
            self.apply_stateful_sets();
            for action in plan.actions {
                if !lucky(&mut self.chance) {
                    break;
                }
                self.act(action);
            }
        }
        assert!(!took_writes || self.kafka.takes_writes(), "writes fail after {:?}", plan.verdict);
        plan.verdict
    }

    /// There are node ports, but no load balancers.
    fn apply_services(&mut self) {
        let services = self.objects.iter().filter(|object| object.data["spec"]["type"] == "NodePort").map(|object| {
            let id = object.name_any().split('-').find_map(|part| part.parse::<i32>().ok());
            let mut service = json!(object);
            service["spec"]["ports"][0]["nodePort"] = json!(30_000 + id.unwrap_or(0));
            from(service)
        });
        self.seen.services = services.collect();
    }

    fn apply_stateful_sets(&mut self) {
        let sets = self.objects.iter().filter(|object| object.types.as_ref().unwrap().kind == "StatefulSet");
        self.seen.stateful_sets = sets.map(|set| from(json!(set))).collect();
        for (name, wanted) in self.wanted_pods() {
            let pods = self.seen.pods.iter().filter(|pod| pod.labels()[labels::POOL] == name).map(Pod::name_any);
            pods.filter(|pod| !wanted.contains(pod)).collect::<Vec<_>>().iter().for_each(|pod| self.delete_pod(pod));
        }
    }

    fn wanted_pods(&self) -> Vec<(String, Vec<String>)> {
        let sets = self.seen.stateful_sets.iter().map(|set| {
            let spec = set.spec.as_ref().unwrap();
            let first = spec.ordinals.as_ref().unwrap().start.unwrap();
            (
                set.name_any(),
                (first..first + spec.replicas.unwrap()).map(|id| format!("{}-{id}", set.name_any())).collect(),
            )
        });
        sets.collect()
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Restart { pod, .. } => {
                self.delete_pod(&pod);
                self.restarted.push(pod);
            }
            Action::GrowVolume { claim, size } => {
                let claim = self.seen.claims.iter_mut().find(|found| found.name_any() == claim).unwrap();
                claim.spec.as_mut().unwrap().resources = from(json!({ "requests": { "storage": size } }));
                if !self.fails_expansion {
                    claim.status = from(json!({ "capacity": { "storage": size } }));
                }
            }
            Action::Kafka(request) => self.kafka.serve(request),
        }
    }

    pub(crate) fn delete_pod(&mut self, name: &str) {
        self.seen.pods.retain(|pod| pod.name_any() != name);
        let claim = format!("data-{name}");
        self.seen.claims.retain(|found| found.name_any() != claim || found.metadata.deletion_timestamp.is_none());
        self.kafka.stop(id_of(name));
    }

    pub(crate) fn check(&mut self, expected: Expect) {
        let verdict = self.pass();
        expected.assert_eq(&format!("{}: {}", verdict.reason(), verdict.message()));
    }

    pub(crate) fn check_changes_nothing(&mut self, expected: Expect) {
        let before = self.seen.identity.clone();
        self.check(expected);
        assert!(self.objects.is_empty());
        assert_eq!(self.seen.identity, before);
    }

    /// Lets all happen that will.
    pub(crate) fn check_later(&mut self, expected: Expect) {
        for _ in 0..30 {
            self.pass();
            self.advance();
        }
        self.check(expected);
    }

    /// Until the cluster is ready and the operator has nothing to do.
    pub(crate) fn converge(&mut self) {
        for _ in 0..PASSES_MAX {
            self.pass();
            self.advance();
            let next = plan(&self.seen, [0; 10]);
            if next.verdict == Verdict::Ready
                && next.actions.is_empty()
                && !matches!(next.balance, Balance::Moving(_) | Balance::Unknown)
            {
                self.pass();
                return;
            }
        }
        panic!("it stays at {:?}", self.pass());
    }

    /// Missing pods start, and Kafka moves on. A pod is ready at once, which is the worst that a probe could say.
    pub(crate) fn advance(&mut self) {
        for (pool, pods) in self.wanted_pods() {
            for name in pods {
                if self.seen.pods.iter().all(|pod| pod.name_any() != name) && lucky(&mut self.chance) {
                    self.start_pod(&pool, &name);
                }
            }
        }
        self.kafka.advance(|| lucky(&mut self.chance));
        self.seen.live = self.kafka.report(self.identity()["clusterId"].as_str().unwrap());
    }

    fn start_pod(&mut self, pool: &str, name: &str) {
        let (id, set) = (id_of(name), json!(self.seen.stateful_sets.iter().find(|set| set.name_any() == pool)));
        let (mut pod, mut claim) = (set["spec"]["template"].clone(), set["spec"]["volumeClaimTemplates"][0].clone());
        let claim_name = format!("data-{name}");
        if self.seen.claims.iter().all(|claim| claim.name_any() != claim_name) {
            claim["metadata"]["name"] = json!(claim_name);
            claim["metadata"]["uid"] =
                json!(DirectoryId::from_random(self.passes << 96 | (id as u128) << 8).to_string());
            claim["status"]["capacity"] = claim["spec"]["resources"]["requests"].clone();
            self.seen.claims.push(from(claim));
        }
        let claim = self.seen.claims.iter().find(|claim| claim.name_any() == claim_name).unwrap();
        let directory = claim.uid().unwrap().parse().unwrap();
        if self.stored("format.quorum").contains(&format!("@{name}.")) {
            self.kafka.voters.insert(id, directory);
        }

        pod["metadata"]["name"] = json!(name);
        pod["spec"]["nodeName"] = json!((id % 1000 % 3).to_string());
        pod["status"]["conditions"] =
            json!([{ "type": "Initialized", "status": "True" }, { "type": "Ready", "status": "True" }]);
        if pod["spec"]["containers"][0]["image"] == "bad" {
            pod["status"] = json!({ "initContainerStatuses": [{
                "name": "format", "image": "", "imageID": "", "ready": false, "restartCount": 0,
                "state": { "waiting": { "reason": "ErrImagePull", "message": "not found" } },
            }]});
        } else {
            let setting =
                |key| self.properties(pool, id).lines().find_map(|line| line.strip_prefix(key)).map(String::from);
            let (rack, advertised) = (setting("broker.rack="), setting("advertised.listeners=").unwrap_or_default());
            let is_broker = pod["metadata"]["labels"][labels::BROKER] == "true";
            let lines = self.properties(pool, id).lines().filter_map(|line| line.split_once('='));
            let properties = lines.map(|(key, value)| (key.into(), value.into())).collect();
            self.kafka.running.insert(id, Process { directory, is_broker, rack, advertised, properties });
        }
        self.seen.pods.push(from(pod));
    }

    /// Deletes the KafkaCluster with what it owns, and applies it again.
    pub(crate) fn recreate(&mut self) {
        self.seen.cluster.metadata.uid = Some("second".into());
        self.seen.stateful_sets.clear();
        self.seen.pods.clear();
        self.kafka.running.clear();
        self.seen.live = self.kafka.report("");
    }

    pub(crate) fn stored(&self, key: &str) -> String {
        self.seen.identity.as_ref().unwrap().data.as_ref().unwrap()[key].clone()
    }

    pub(crate) fn identity(&self) -> Value {
        serde_json::from_str(&self.stored("identity.json")).unwrap()
    }

    pub(crate) fn properties(&self, pool: &str, id: i32) -> &str {
        let files = self
            .objects
            .iter()
            .chain(&self.config_maps)
            .find(|object| object.name_any() == format!("{pool}-properties"));
        files.and_then(|files| files.data["data"][format!("{pool}-{id}.properties")].as_str()).unwrap_or_default()
    }
}
