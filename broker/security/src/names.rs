//! The user that a certificate stands for: its subject as Java prints it, after `ssl.principal.mapping.rules`.

use std::fmt::Write;

use regex::{Captures, Regex};
use x509_parser::asn1_rs::{Tag, ToDer};
use x509_parser::x509::AttributeTypeAndValue;

use crate::{ConfigError, Properties};

const KEY: &str = "ssl.principal.mapping.rules";
/// The attributes that RFC 2253 has names for.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

#[derive(Debug)]
pub struct NameRules(Vec<Rule>);

#[derive(Debug)]
enum Rule {
    Default,
    Rewrite { pattern: Regex, replacement: String, case: Option<char> },
}

impl NameRules {
    pub fn new(properties: &Properties) -> Result<Self, ConfigError> {
        let syntax = regex(r"^[\s,]*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU])?)\s*(?:,[\s,]*|$)");
        let (mut rest, mut rules) = (properties.get(KEY).unwrap_or("DEFAULT"), Vec::new());
        while !rest.is_empty() {
            let malformed =
                || ConfigError::new(KEY, format!("{rest:?} is not DEFAULT or RULE:PATTERN/REPLACEMENT/[LU]"));
            let parts = syntax.captures(rest).ok_or_else(malformed)?;
            rules.push(match parts.get(1).map(|pattern| pattern.as_str()) {
                None => Rule::Default,
                Some(pattern) => Rule::Rewrite {
                    // Checked alone first, or a stray parenthesis could pair with ours.
                    pattern: (Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))))
                        .map_err(|error| ConfigError::new(KEY, error))?,
                    replacement: from_java(&parts[2]),
                    case: parts.get(3).and_then(|flag| flag.as_str().chars().next()),
                },
            });
            rest = &rest[parts[0].len()..];
        }
        Ok(Self(rules))
    }

    /// The error says why the certificate stands for nobody.
    pub fn user_of(&self, certificate: &[u8]) -> Result<String, String> {
        let subject = subject(certificate).ok_or("the subject of its certificate cannot be read")?;
        self.map(&subject).ok_or_else(|| format!("none of {KEY} takes {subject:?}"))
    }

    fn map(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let Rule::Rewrite { pattern, replacement, case } = rule else { return Some(subject.to_owned()) };
            let mut name = String::new();
            pattern.captures(subject)?.expand(replacement, &mut name);
            Some(match case {
                Some('L') => name.to_lowercase(),
                Some(_) => name.to_uppercase(),
                None => name,
            })
        })
    }
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Java ends `$1` at the first letter, and escapes with a backslash.
fn from_java(replacement: &str) -> String {
    let special = regex(r"\$(\d+)|\\(.)");
    let ours = |found: &Captures<'_>| match found.get(1) {
        Some(group) => format!("${{{}}}", group.as_str()),
        None => found[2].replace('$', "$$"),
    };
    special.replace_all(replacement, ours).into_owned()
}

/// ACLs hold this text, so it must be Java's to the letter.
fn subject(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let parts = certificate
        .subject()
        .iter()
        .map(|part| Some(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+")));
    let mut parts = parts.collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    let text = match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::T61String | Tag::GeneralString => {
            str::from_utf8(value.data).ok()
        }
        _ => None,
    };
    Some(match keyword.zip(text) {
        Some((keyword, text)) => format!("{keyword}={}", escape(text)),
        None => value.to_der_vec().ok()?.iter().fold(format!("{}=#", keyword.unwrap_or(&oid)), |mut out, byte| {
            let _ = write!(out, "{byte:02x}");
            out
        }),
    })
}

fn escape(text: &str) -> String {
    let blank = [' ', '\r'];
    let inner = text.len() - text.trim_start_matches(blank).len()..text.trim_end_matches(blank).len();
    let letters = text.char_indices().map(|(at, letter)| match letter {
        '\0' => r"\00".to_owned(),
        _ if !inner.contains(&at) || ",=+<>#;\"\\".contains(letter) => format!("\\{letter}"),
        _ => letter.to_string(),
    });
    letters.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(text: &str) -> Result<NameRules, ConfigError> {
        NameRules::new(&[(KEY, text)].into_iter().collect())
    }

    #[test]
    fn the_first_rule_that_takes_the_whole_subject_wins() {
        let rules =
            rules(r"RULE:^CN=(.*?),OU=Apps$/$1_app/, RULE:CN=([^,]*),O=(.*)/$1@$2\/x/L , RULE:C=(..)/$1/U").unwrap();
        assert_eq!(rules.map("CN=Shop,OU=Apps").unwrap(), "Shop_app");
        assert_eq!(rules.map("CN=Shop,O=Firm").unwrap(), "shop@firm/x");
        assert_eq!(rules.map("C=de").unwrap(), "DE");
        assert_eq!(rules.map("C=de,O=Firm"), None);
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for text in ["default", "RULE:a/b", "RULE:a)|(b/c/", "DEFAULT RULE:a/b/"] {
            assert!(rules(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_value_cannot_pass_for_two() {
        assert_eq!(escape(" a,O=b+#\0 "), r"\ a\,O\=b\+\#\00\ ");
    }
}
