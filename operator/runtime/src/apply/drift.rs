//! Finds the edits that others have made to the operator's objects.

use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::NAME;

/// Whether `found` has all of `expected`. Fields that the API server or others added do not matter.
pub(super) fn contains(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => expected.iter().all(|(key, expected)| {
            let compare = if ["requests", "limits"].contains(&key.as_str()) { contains_quantities } else { contains };
            found.get(key).is_some_and(|found| compare(found, expected))
        }),
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len()
                && found.iter().zip(expected).all(|(found, expected)| contains(found, expected))
        }
        _ => found == expected,
    }
}

/// The API server respells quantities, 1024Mi as 1Gi, and rounds them up to thousandths.
fn contains_quantities(found: &Value, expected: &Value) -> bool {
    let Value::Object(quantities) = expected else { return found == expected };
    quantities.iter().all(|(name, expected)| match parse_quantity(&found[name]).zip(parse_quantity(expected)) {
        Some((found, expected)) => (found - expected).abs() < 0.000_999_999_f64.max(expected * 1e-12),
        None => found[name] == *expected,
    })
}

fn parse_quantity(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str() else { return value.as_f64() };
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (base, prefix) = suffix.strip_suffix('i').map_or((1000_f64, suffix), |prefix| (1024.0, prefix));
    let index = ["m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == prefix.replace('K', "k"))?;
    Some(number.parse::<f64>().ok()? * base.powi(index as i32 - 1))
}

/// The part of an object in which no other field manager may own anything, as a path in `fieldsV1`.
///
/// The rest is shared: cloud controllers write to a Service, and `kubectl rollout restart` annotates a pod template.
fn get_exclusive_path(kind: &str) -> Option<&'static [&'static str]> {
    match kind {
        "StatefulSet" => Some(&["f:spec", "f:template", "f:spec"]),
        "NetworkPolicy" => Some(&["f:spec"]),
        "Service" | "PodDisruptionBudget" => Some(&["f:spec", "f:selector"]),
        _ => None,
    }
}

/// The `managedFields` of `found` with what others own in its exclusive part moved to the operator, if they own any.
///
/// Server-side apply removes a field only from its sole owner, so a field that was added by hand would otherwise stay.
/// What an admission webhook adds has no other owner, and is left alone.
pub(super) fn take_over_fields(found: &DynamicObject) -> Option<Value> {
    let (last_key, parent_path) = get_exclusive_path(&found.types.as_ref()?.kind)?.split_last()?;
    let mut entries = found.metadata.managed_fields.clone()?;
    let own_index = entries.iter().position(|entry| {
        entry.manager.as_deref() == Some(NAME)
            && entry.operation.as_deref() == Some("Apply")
            && entry.subresource.is_none()
    })?;
    let parent_pointer = format!("/{}", parent_path.join("/")).trim_end_matches('/').to_owned();
    let mut foreign_fields = Vec::new();
    for (_, entry) in entries.iter_mut().enumerate().filter(|(index, _)| *index != own_index) {
        let Some(fields) = &mut entry.fields_v1 else { continue };
        let parent = fields.0.pointer_mut(&parent_pointer).and_then(Value::as_object_mut);
        if let Some(subtree) = parent.and_then(|parent| parent.remove(*last_key)) {
            foreign_fields.push(subtree);
            remove_empty_parents(&mut fields.0, parent_path);
        }
    }
    if foreign_fields.is_empty() {
        return None;
    }
    let own_fields = &mut entries[own_index].fields_v1.as_mut()?.0;
    let own_subtree = parent_path.iter().chain([last_key]).fold(own_fields, |fields, key| &mut fields[key]);
    foreign_fields.into_iter().for_each(|subtree| merge_fields(own_subtree, subtree));
    entries.retain(|entry| entry.fields_v1.as_ref().is_none_or(|fields| fields.0 != json!({})));
    Some(json!(entries))
}

/// In `fieldsV1` an empty object claims the field itself.
fn remove_empty_parents(fields: &mut Value, path: &[&str]) {
    let (Some((key, rest)), Some(fields)) = (path.split_first(), fields.as_object_mut()) else { return };
    if let Some(child) = fields.get_mut(*key) {
        remove_empty_parents(child, rest);
        if *child == json!({}) {
            fields.remove(*key);
        }
    }
}

fn merge_fields(target: &mut Value, source: Value) {
    match (target, source) {
        (Value::Object(target), Value::Object(source)) => {
            source.into_iter().for_each(|(key, child)| merge_fields(target.entry(key).or_insert(Value::Null), child));
        }
        (target, source) => *target = source,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_no_drift_but_edits_are() {
        let expected = json!({ "ports": [{ "port": 9092 }] });
        assert!(contains(&json!({ "ports": [{ "port": 9092, "protocol": "TCP" }], "type": "ClusterIP" }), &expected));
        assert!(!contains(&json!({ "ports": [{ "port": 9093 }] }), &expected));
        assert!(!contains(&json!({ "ports": [] }), &expected));
        assert!(!contains(&json!({}), &expected));
    }

    #[test]
    fn quantities_are_compared_by_value() {
        for (found, expected, is_equal) in [
            (json!("2"), json!(2), true),
            (json!("1Gi"), json!("1024Mi"), true),
            (json!("1536Mi"), json!("1.5Gi"), true),
            (json!("1181116006400m"), json!("1.1Gi"), true),
            (json!("1m"), json!("0.0001"), true),
            (json!("251m"), json!("0.25"), false),
            (json!("1G"), json!("1Gi"), false),
            (Value::Null, json!("1Gi"), false),
        ] {
            let wrap = |quantity| json!({ "resources": { "limits": { "memory": quantity } } });
            assert_eq!(contains(&wrap(&found), &wrap(&expected)), is_equal, "{found} and {expected}");
        }
    }

    #[test]
    fn only_foreign_fields_of_the_pod_spec_are_taken_over() {
        let create_entry = |manager, operation, template| json!({ "manager": manager, "operation": operation, "fieldsV1": { "f:spec": { "f:template": template } } });
        let create_set = |entries: Value| -> DynamicObject {
            let set =
                json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": { "managedFields": entries } });
            serde_json::from_value(set).unwrap()
        };
        let restart = create_entry("kubectl-rollout", "Update", json!({ "f:metadata": { "f:annotations": {} } }));
        let edited = json!([
            create_entry(NAME, "Apply", json!({ "f:spec": { "f:volumes": {} } })),
            create_entry("kubectl-edit", "Update", json!({ "f:spec": { "f:nodeSelector": {} } })),
            restart,
        ]);
        let merged = create_entry(NAME, "Apply", json!({ "f:spec": { "f:volumes": {}, "f:nodeSelector": {} } }));
        let expected = json!([merged, restart]);
        assert_eq!(take_over_fields(&create_set(edited)), Some(expected.clone()));
        assert_eq!(take_over_fields(&create_set(expected)), None);
    }
}
