//! Holds crds/, the chart's copy and the reference to the Rust types. `make crds` rewrites them.

mod names;
mod reference;

use std::collections::BTreeSet;

use expect_test::expect_file;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};
use ottla_operator_api::{KafkaCluster, KafkaTopic, KafkaUser, NodePool};
use serde_json::Value;

const HEADER: &str = "# Generated from operator/api by `make crds`.\n";

fn crds() -> [CustomResourceDefinition; 4] {
    [KafkaCluster::crd(), NodePool::crd(), KafkaTopic::crd(), KafkaUser::crd()]
}

#[test]
fn crds_are_current() {
    for crd in crds() {
        let path = format!("../../../../crds/{}.yaml", crd.spec.names.plural);
        expect_file![path].assert_eq(&format!("{HEADER}{}", serde_saphyr::to_string(&crd).unwrap()));
    }
}

#[test]
fn crds_fit_the_annotation_that_kubectl_apply_keeps() {
    for crd in crds() {
        assert!(serde_json::to_vec(&crd).unwrap().len() < 200_000, "{}", crd.name_any());
    }
}

#[test]
fn chart_is_current() {
    let mut template = format!("{{{{- if .Values.crds.install }}}}\n{HEADER}");
    for mut crd in crds() {
        // Deleting a CRD deletes every cluster, so uninstalling the operator must not.
        crd.annotations_mut().insert("helm.sh/resource-policy".into(), "keep".into());
        template += &format!("---\n{}", serde_saphyr::to_string(&crd).unwrap());
    }
    template += "{{- end }}\n";
    expect_file!["../../../../charts/ottla-operator/templates/crds.yaml"].assert_eq(&template);
}

#[test]
fn reference_is_current() {
    expect_file!["../../../../docs/kubernetes-reference.md"].assert_eq(&reference::page(&crds()));
}

/// Helm refuses a mistyped value by this. What the API server checks is left to it.
#[test]
fn cluster_chart_has_a_value_for_each_field() {
    let schema: Value =
        serde_json::from_str(include_str!("../../../../charts/kafka-cluster/values.schema.json")).unwrap();
    let keys = |schema: &Value| Vec::from_iter(schema["properties"].as_object().unwrap().keys().cloned());
    let [cluster, pool] =
        [KafkaCluster::crd(), NodePool::crd()].map(|crd| keys(&reference::schema(&crd)["properties"]["spec"]));
    let (mut values, mut of_pool) = (keys(&schema), keys(&schema["properties"]["pools"]["additionalProperties"]));
    values.retain(|key| !["global", "monitoring", "pools"].contains(&key.as_str()));
    of_pool.push("cluster".into());
    assert_eq!([values, of_pool].map(BTreeSet::from_iter), [cluster, pool].map(BTreeSet::from_iter));
}
