//! Kafka settings in a resource. A value is a string, a number or a boolean, and is read as a string.

use std::collections::BTreeMap;

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let to_text = |value| match value {
        Value::String(text) => text,
        // serde_json would print 6.048e8 as 604800000.0, which is not valid for an integer setting.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    };
    let values = BTreeMap::<String, Value>::deserialize(deserializer)?;
    Ok(values.into_iter().map(|(key, value)| (key, to_text(value))).collect())
}

/// A structural schema has no union of types, and CEL cannot see a value without a type. So the value has none, and
/// contradictory bounds reject every list and object.
pub(crate) fn build_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {
            "x-kubernetes-preserve-unknown-fields": true,
            "minItems": 1,
            "maxItems": 0,
            "minProperties": 1,
            "maxProperties": 0,
        },
    })
}
