//! `sasl.jaas.config`: a Java class, a flag, and options such as `username="alice"`, with a semicolon at the end.

use std::collections::BTreeMap;

use regex::Regex;

use crate::{ConfigError, Properties};

pub(crate) const KEY: &str = "sasl.jaas.config";
const VALUE: &str = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;="']+"#;

/// No options if the setting is absent.
pub(crate) fn options(properties: &Properties) -> Result<BTreeMap<String, String>, ConfigError> {
    let Some(text) = properties.get(KEY) else { return Ok(BTreeMap::new()) };
    let regex = |pattern: String| Regex::new(&pattern).expect("the pattern is valid");
    let option = format!(r"({VALUE})\s*=\s*({VALUE})");
    let whole = regex(format!(r"(?s)^(\S+)\s+(?i:required|requisite|sufficient|optional)((?:\s+{option})*)\s*;$"));
    let parts = whole
        .captures(text)
        .ok_or_else(|| ConfigError::new(KEY, r#"expected CLASS required NAME="VALUE" ...; with the semicolon"#))?;
    if !parts[1].starts_with("org.apache.kafka.common.security.") {
        return Err(ConfigError::new(KEY, "only Kafka's own login modules for PLAIN, SCRAM and OAUTHBEARER are known"));
    }
    let option = regex(format!("(?s){option}"));
    Ok(option.captures_iter(&parts[2]).map(|pair| (unquote(&pair[1]), unquote(&pair[2]))).collect())
}

fn unquote(word: &str) -> String {
    if !word.starts_with(['"', '\'']) {
        return word.to_owned();
    }
    let mut letters = word[1..word.len() - 1].chars();
    let unescaped = std::iter::from_fn(|| match letters.next()? {
        '\\' => letters.next().map(|escaped| match escaped {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            other => other,
        }),
        plain => Some(plain),
    });
    unescaped.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<(String, String)>, String> {
        let line = format!("org.apache.kafka.common.security.plain.PlainLoginModule {text}");
        options(&[(KEY, line)].into_iter().collect()).map(Vec::from_iter).map_err(|error| error.to_string())
    }

    #[test]
    fn options_are_read_however_they_are_quoted() {
        let options = read("REQUIRED a = b\r\n  c='d e' f=\"g;=\\\"\\\\\" ;").unwrap();
        assert_eq!(options, [("a", "b"), ("c", "d e"), ("f", "g;=\"\\")].map(|(k, v)| (k.to_owned(), v.to_owned())));
        assert_eq!(read("required;"), Ok(Vec::new()));
    }

    #[test]
    fn an_error_quotes_nothing() {
        for text in ["required password=\"hunter2\"", "password=\"hunter2\";", "required password=\"hunter2;"] {
            assert!(!read(text).unwrap_err().contains("hunter2"));
        }
    }
}
