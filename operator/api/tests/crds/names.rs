//! Karpenter has a `NodePool`, and Strimzi a `KafkaTopic` and a `KafkaUser`. Where they are installed, kubectl may
//! resolve an unqualified name to their kind, so our commands use a short name or `NAME.ottla.dev`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::crds;

const USER_FACING_PATHS: [&str; 8] =
    ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "charts", "examples", "e2e/demo", "operator"];

/// The unqualified resource names in `line`: in `RESOURCE/NAME`, or as an argument of kubectl.
fn find_unqualified_names<'a>(line: &'a str, resource_names: &[String]) -> Vec<&'a str> {
    let is_resource = |word: &str| resource_names.iter().any(|name| name.eq_ignore_ascii_case(word));
    let mut matches = Vec::new();
    // An inline command ends at its backtick, a table cell or a shell comment.
    for span in line.split(['`', '|', '#']) {
        let mut is_command = false;
        for word in span.split([' ', ',', '"', '\'', '=', '(', ')']) {
            match word.split_once('/') {
                // RBAC rules name the status subresource beside its API group.
                Some((resource, name)) if is_resource(resource) && !name.starts_with("status") => matches.push(word),
                None if is_command && is_resource(word) => matches.push(word),
                _ => is_command |= word.ends_with("kubectl"),
            }
        }
    }
    matches
}

fn list_resource_names() -> Vec<String> {
    crds().into_iter().flat_map(|crd| [crd.spec.names.kind, crd.spec.names.plural]).collect()
}

fn list_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(_) if path.ends_with("tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| list_files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn unqualified_names_are_detected() {
    for (line, expected) in [
        ("kubectl scale nodepool/a --replicas=5", &["nodepool/a"][..]),
        ("`kubectl get kafkatopics,pods,KafkaUser`", &["kafkatopics", "KafkaUser"]),
        ("{{ $kubectl }} describe kafkacluster a", &["kafkacluster"]),
        ("kubectl get onp/a okt nodepools.ottla.dev/a", &[]),
        ("`kubectl wait` on a NodePool, or a [KafkaTopic](reference.md#kafkatopic)", &[]),
    ] {
        assert_eq!(find_unqualified_names(line, &list_resource_names()), expected, "{line}");
    }
}

#[test]
fn docs_notes_and_messages_use_short_or_qualified_names() {
    let (repository, resource_names) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), list_resource_names());
    let mut violations = Vec::new();
    for path in USER_FACING_PATHS.iter().flat_map(|path| list_files(&repository.join(path))) {
        for (number, line) in (1..).zip(String::from_utf8_lossy(&fs::read(&path).unwrap()).lines()) {
            let names = find_unqualified_names(line, &resource_names);
            violations.extend(names.iter().map(|name| format!("{}:{number}: {name}", path.display())));
        }
    }
    assert!(violations.is_empty(), "use okc, onp, okt, oku or NAME.ottla.dev:\n{}", violations.join("\n"));
}
