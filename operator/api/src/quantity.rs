//! A Kubernetes quantity whose schema checks its form.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Such as `2`, `500m` or `100Gi`.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(untagged)]
pub enum Quantity {
    Number(serde_json::Number),
    Text(String),
}

impl Quantity {
    /// With the largest binary suffix that is exact.
    pub fn from_bytes(bytes: u64) -> Quantity {
        let power = (bytes.trailing_zeros() / 10).min(5);
        Quantity::Text(format!("{}{}", bytes >> (10 * power), ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power as usize]))
    }

    /// Rounded, and exact up to 8 PiB. What is not a quantity, which no schema admits, counts as zero.
    pub fn bytes(&self) -> u64 {
        let text = self.to_string();
        let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (base, prefix) = suffix.strip_suffix('i').map_or((1000_f64, suffix), |prefix| (1024.0, prefix));
        let power = ["m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == prefix.replace('K', "k"));
        power
            .zip(number.parse::<f64>().ok())
            .map_or(0, |(power, number)| (number * base.powi(power as i32 - 1)).round_ties_even() as u64)
    }
}

impl From<&str> for Quantity {
    fn from(text: &str) -> Self {
        Quantity::Text(text.to_owned())
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Quantity::Number(number) => number.fmt(f),
            Quantity::Text(text) => text.fmt(f),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 32,
            "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_are_powers_of_1000_or_1024() {
        for (text, bytes) in [
            ("7", 7),
            ("2k", 2000),
            ("2Ki", 2048),
            ("1.5Gi", 3 << 29),
            ("3M", 3_000_000),
            ("2500m", 2),
            ("4.1T", 4_100_000_000_000),
        ] {
            assert_eq!(Quantity::from(text).bytes(), bytes, "{text}");
        }
    }
}
