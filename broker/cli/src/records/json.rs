//! A record as one line of JSON. What `consume` prints, `produce` reads, with every byte kept.

use std::fmt;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ottla_protocol::{Timestamp, TopicPartition};
use ottla_records::Headers;
use serde::{Deserialize, Serialize};

use super::Record;

/// The first three say where a record was read, and have no bearing on where it is written.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JsonRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    offset: Option<i64>,
    timestamp: Option<i64>,
    key: Option<Data>,
    value: Option<Data>,
    #[serde(default)]
    headers: Vec<Header>,
    /// What a record of the cluster's own means.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    decoded: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    key: Data,
    value: Option<Data>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"a key or a value must be a string, {"base64": "..."} or null"#)]
enum Data {
    Text(String),
    Binary { base64: String },
}

impl Data {
    fn of(bytes: &[u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Binary { base64: STANDARD.encode(bytes) }, |it| Self::Text(it.into()))
    }

    fn into_bytes(self) -> Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Binary { base64 } => STANDARD.decode(base64).context("malformed base64"),
        }
    }
}

impl JsonRecord {
    pub(crate) fn of(at: Option<&TopicPartition>, record: ottla_records::Record<'_>, headers: Headers<'_>) -> Self {
        Self {
            topic: at.map(|at| at.topic.to_string()),
            partition: at.map(|at| at.index),
            offset: Some(record.offset.0),
            timestamp: Timestamp::from_wire(record.timestamp.0).map(|time| time.0),
            key: record.key.map(Data::of),
            value: record.value.map(Data::of),
            headers: headers.map(|(key, value)| Header { key: Data::of(key), value: value.map(Data::of) }).collect(),
            decoded: None,
        }
    }

    pub(crate) fn decoded_as(self, decoded: Option<String>) -> Self {
        Self { decoded, ..self }
    }

    pub(super) fn parse(line: &[u8]) -> Result<Record> {
        // A struct would also be read from an array, by position.
        anyhow::ensure!(line.starts_with(b"{"), r#"expected an object such as {{"key": "k", "value": "v"}}"#);
        let Self { timestamp, key, value, headers, .. } = match serde_json::from_slice(line) {
            Ok(record) => record,
            Err(error) => bail!(error.to_string().replace("at line 1 column", "at column")),
        };
        anyhow::ensure!(timestamp.is_none_or(|time| time >= 0), "a timestamp is in milliseconds since 1970");
        let bytes = |data: Option<Data>| data.map(Data::into_bytes).transpose();
        let headers = headers.into_iter().map(|it| Ok((it.key.into_bytes()?, bytes(it.value)?)));
        let (headers, timestamp) = (headers.collect::<Result<_>>()?, timestamp.map(Timestamp));
        Ok(Record { key: bytes(key)?, value: bytes(value)?, headers, timestamp })
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Binary { base64 } => write!(f, "base64:{base64}"),
        }
    }
}

/// For people, on one line.
impl fmt::Display for JsonRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_null = |data: &Option<Data>| data.as_ref().map_or("null".to_owned(), Data::to_string);
        self.offset.iter().try_for_each(|offset| write!(f, "{offset} "))?;
        if let Some(decoded) = &self.decoded {
            return f.write_str(decoded);
        }
        write!(f, "key={} value={}", or_null(&self.key), or_null(&self.value))?;
        self.headers.iter().try_for_each(|header| write!(f, " header={}:{}", header.key, or_null(&header.value)))
    }
}
