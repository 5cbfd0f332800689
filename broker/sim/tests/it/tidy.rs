//! The boundaries that let a seed replay exactly, which the compiler does not hold.

use std::path::{Path, PathBuf};

const PURE: [&str; 4] = ["raft", "controller", "replication", "coordinator"];
/// What would differ between two runs.
const UNREPEATABLE: [&str; 6] =
    ["std::fs", "SystemTime", "tokio::spawn", "thread::", "collections::Hash", "std::net::Tcp"];

fn sources(dir: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let shipped = entries.filter(|path| path.file_stem().is_some_and(|name| name != "tests"));
    shipped.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

fn check(krate: &str, forbidden: &[&str]) {
    for path in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(krate).join("src")) {
        let text = std::fs::read_to_string(&path).unwrap();
        let shipped = text.lines().take_while(|line| *line != "mod tests {");
        for line in shipped.filter(|line| !line.trim_start().starts_with("//")) {
            assert!(!forbidden.iter().any(|word| line.contains(word)), "{}: {line}", path.display());
        }
    }
}

#[test]
fn a_node_reaches_the_machine_only_through_its_host() {
    check("node", &UNREPEATABLE);
}

#[test]
fn the_cores_know_no_clock_no_task_and_no_other_core() {
    let cores = PURE.map(|krate| format!("ottla_{krate}"));
    let forbidden = UNREPEATABLE.into_iter().chain(["Instant::now", "tokio"]).chain(cores.iter().map(String::as_str));
    PURE.iter().for_each(|krate| check(krate, &Vec::from_iter(forbidden.clone())));
}
