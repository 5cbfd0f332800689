//! The regular expressions that clients send, for topics and for transactional ids.

use regex::bytes::{Regex, RegexBuilder};

use crate::records::STRING_BYTES_MAX;

/// Matching costs the size of a pattern for each letter of each name.
const COMPILED_BYTES_MAX: usize = 1 << 20;

/// It matches whole names only. As in Kafka's RE2, classes such as `\w` are ASCII.
pub fn compile_pattern(pattern: &str) -> Result<Regex, regex::Error> {
    // Each Unicode class takes kilobytes, and that before the limit on the compiled size is checked.
    let mut flags = pattern.split("(?").skip(1).flat_map(|rest| rest.chars().take_while(char::is_ascii_alphabetic));
    if pattern.len() > STRING_BYTES_MAX || flags.any(|flag| flag == 'u') {
        return Err(regex::Error::Syntax(format!("it has the flag u, or more than {STRING_BYTES_MAX} bytes")));
    }
    let build = |pattern: &str| RegexBuilder::new(pattern).unicode(false).size_limit(COMPILED_BYTES_MAX).build();
    // Checked alone first, or `a)|(b` would pass.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_would_take_much_memory_is_refused() {
        assert!(compile_pattern(r"(?i)shop-\w+(?:user)?").unwrap().is_match(b"SHOP-a"));
        for pattern in [r"(?u)\w", r"(?Uu:\w)", r"\pL", "a)|(b", &r"\w".repeat(20_000)] {
            assert!(compile_pattern(pattern).is_err(), "{pattern:.20}");
        }
    }
}
