//! docs/kubernetes-reference.md, from the schemas.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

/// Kubernetes' own types, whose fields its manual has.
const BORROWED: [&str; 6] =
    ["affinity", "allowFrom", "conditions", "imagePullSecrets", "securityContext", "tolerations"];

pub(crate) fn schema(crd: &CustomResourceDefinition) -> Value {
    json!(crd.spec.versions[0].schema)["openAPIV3Schema"].take()
}

pub(crate) fn page(crds: &[CustomResourceDefinition]) -> String {
    let mut page = "# Resource reference\n\nEvery field of `ottla.dev/v1alpha1`. `make crds` generates this page from \
        `operator/api`, and `kubectl explain` shows the same.\n"
        .to_owned();
    for crd in crds {
        let (schema, names) = (schema(crd), &crd.spec.names);
        let short = names.short_names.clone().unwrap_or_default().join(", ");
        page += &format!("\n## {}\n\n{} Short name: `{short}`.\n", names.kind, prose(&schema["properties"]["spec"]));
        let (mut rows, mut rules) =
            (String::new(), Vec::from_iter(messages(&schema).map(|rule| format!("- {rule}\n"))));
        for part in ["spec", "status"] {
            walk(part, &schema["properties"][part], &mut rows, &mut rules);
        }
        page += &format!("\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n{rows}");
        page += &format!("\nThe API server also holds it to these rules:\n\n{}", rules.concat());
    }
    page
}

fn walk(path: &str, schema: &Value, rows: &mut String, rules: &mut Vec<String>) {
    rules.extend(messages(schema).map(|rule| format!("- `{path}`: {rule}\n")));
    if schema["type"] == "array" {
        return walk(&format!("{path}[]"), &schema["items"], rows, rules);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
        let default = match &field["default"] {
            Value::Null if is_required && path.starts_with("spec") => "required".into(),
            Value::Null | Value::Object(_) => String::new(),
            Value::String(text) => format!("`{text}`"),
            Value::Array(items) if items.iter().any(Value::is_object) => String::new(),
            other => format!("`{other}`"),
        };
        *rows += &format!("| `{path}.{name}` | {} | {default} | {} |\n", kind(field), prose(field));
        if !BORROWED.contains(&name.as_str()) {
            walk(&format!("{path}.{name}"), field, rows, rules);
        }
    }
}

fn kind(schema: &Value) -> String {
    if let Some(choices) = schema["enum"].as_array() {
        return Vec::from_iter(choices.iter().filter_map(Value::as_str).map(|choice| format!("`{choice}`"))).join(", ");
    }
    match (schema["type"].as_str(), schema["minimum"].as_f64().zip(schema["maximum"].as_f64())) {
        (Some("array"), _) => format!("list of {}", kind(&schema["items"])),
        (Some("object"), _) if schema["additionalProperties"].is_object() => {
            format!("map of {}", kind(&schema["additionalProperties"]))
        }
        (_, Some((least, most))) => format!("{least} to {most}"),
        (other, _) => other.unwrap_or("quantity").into(),
    }
}

fn prose(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ").replace('*', "\\*")
}

fn messages(schema: &Value) -> impl Iterator<Item = &str> {
    schema["x-kubernetes-validations"].as_array().into_iter().flatten().filter_map(|rule| rule["message"].as_str())
}
