//! Makes the client library read the proxy variables as kubectl does.
//!
//! The library takes them from the environment only. It fails on a proxy with no scheme and on an empty entry of
//! NO_PROXY, matches a domain without its subdomains, and sends loopback traffic to the proxy.

use std::collections::BTreeSet;
use std::env;
use std::net::IpAddr;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use ipnet::IpNet;

const LOOPBACK_ENTRIES: [&str; 3] = ["localhost", "127.0.0.0/8", "::1"];

/// Runs this command again if the variables need normalizing, as a process cannot safely change its own environment.
pub(crate) fn rerun_with_normalized_variables() -> Result<Option<ExitCode>> {
    let Some(proxy) = read_variable("HTTPS_PROXY") else { return Ok(None) };
    let no_proxy = read_variable("NO_PROXY").unwrap_or_default();
    let normalized_proxy = if proxy.contains("://") { proxy.clone() } else { format!("http://{proxy}") };
    let normalized_no_proxy = normalize_no_proxy(&no_proxy);
    if normalized_proxy == proxy && normalized_no_proxy == no_proxy {
        return Ok(None);
    }
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).env("HTTPS_PROXY", normalized_proxy).env("NO_PROXY", normalized_no_proxy);
    let status = command.status().context("cannot run the plugin with the normalized HTTPS_PROXY and NO_PROXY")?;
    Ok(Some(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))))
}

fn read_variable(name: &str) -> Option<String> {
    [name.to_owned(), name.to_lowercase()].iter().find_map(|name| env::var(name).ok().filter(|it| !it.is_empty()))
}

/// Idempotent, so the second process does not start a third.
fn normalize_no_proxy(no_proxy: &str) -> String {
    let mut entries = BTreeSet::new();
    for entry in no_proxy.split(',').map(str::trim).chain(LOOPBACK_ENTRIES).map(str::to_lowercase) {
        let (host, port) = entry.split_once(':').unwrap_or((&entry, "0"));
        let host = host.trim_start_matches('*');
        let is_name = !host.is_empty() && host.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it));
        if entry == "*" {
            return entry;
        } else if entry.parse::<IpAddr>().is_ok() || entry.parse::<IpNet>().is_ok() {
            entries.insert(entry);
        } else if is_name && port.parse::<u16>().is_ok() {
            if !entry.starts_with(['.', '*']) {
                entries.insert(format!(".{entry}"));
            }
            entries.insert(entry);
        }
    }
    Vec::from_iter(entries).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_normalized_once() {
        for (no_proxy, expected) in [
            ("", ".localhost,127.0.0.0/8,::1,localhost"),
            ("a.test,*", "*"),
            (
                " Corp.test:6443,,<local>,*.svc,10.0.0.0/8,fd00::1,",
                "*.svc,.corp.test:6443,.localhost,10.0.0.0/8,127.0.0.0/8,::1,corp.test:6443,fd00::1,localhost",
            ),
        ] {
            assert_eq!(normalize_no_proxy(no_proxy), expected);
            assert_eq!(normalize_no_proxy(expected), expected);
        }
    }
}
