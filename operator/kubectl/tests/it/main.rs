//! The plugin against a mock on loopback, which is both an HTTP proxy and an API server.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::{fs, thread};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use ottla_operator_plan::heartbeat::{CURRENT_CLUSTERS_ANNOTATION, compute_cluster_key};
use serde_json::{Value, json};

type LeaseSource = dyn Fn() -> (u16, Value) + Send + Sync;

fn start_mock(get_lease: impl Fn() -> (u16, Value) + Send + Sync + 'static) -> SocketAddr {
    let (listener, get_lease) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(get_lease));
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let get_lease = get_lease.clone();
            thread::spawn(move || serve_connection(&stream.unwrap(), &*get_lease));
        }
    });
    address
}

fn serve_connection(mut stream: &TcpStream, get_lease: &LeaseSource) {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    while let Some(request) = lines.next() {
        lines.by_ref().find(String::is_empty);
        if request.starts_with("CONNECT api.test:6443 ") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            continue;
        }
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z",
        });
        let cluster = json!({
            "metadata": { "name": "k", "namespace": "ns", "generation": 1 },
            "spec": {},
            "status": { "observedGeneration": 1, "operatorNamespace": "system", "conditions": [ready] },
        });
        let (code, body) = match &request {
            it if it.starts_with("CONNECT") => (502, json!({})),
            it if it.contains("/namespaces/system/leases/ottla-operator") => get_lease(),
            it if it.contains("/kafkaclusters") => (200, json!({ "metadata": {}, "items": [cluster] })),
            _ => (200, json!({ "metadata": {}, "items": [] })),
        };
        let body = body.to_string();
        write!(stream, "HTTP/1.1 {code} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }
}

fn create_lease(renew_time: Timestamp, current_cluster: &str) -> (u16, Value) {
    let annotations = json!({ CURRENT_CLUSTERS_ANNOTATION: compute_cluster_key("ns", current_cluster) });
    (200, json!({ "metadata": { "annotations": annotations }, "spec": { "renewTime": MicroTime(renew_time) } }))
}

/// Returns the output of `kubectl ottla status`, which must succeed.
fn run_status(mock: SocketAddr, server: &str, variables: &[(&str, &str)]) -> String {
    let path = format!("{}/kubeconfig-{}", env!("CARGO_TARGET_TMPDIR"), mock.port());
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{ "name": "c", "context": { "cluster": "c", "namespace": "ns" } }],
        "clusters": [{ "name": "c", "cluster": { "server": format!("http://{server}") } }],
    });
    fs::write(&path, kubeconfig.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-ottla"));
    let output = command.env_clear().envs(variables.iter().copied()).args(["status", "--kubeconfig", &path]).output();
    fs::remove_file(path).unwrap();
    let output = output.unwrap();
    assert!(output.status.success(), "{variables:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn get_staleness(get_lease: impl Fn() -> (u16, Value) + Send + Sync + 'static) -> Option<String> {
    let mock = start_mock(get_lease);
    let output = run_status(mock, &mock.to_string(), &[]);
    output.lines().find_map(|line| Some(line.strip_prefix("Status:")?.trim().to_owned()))
}

#[test]
fn proxy_variables_are_read_as_kubectl_reads_them() {
    let mock = start_mock(|| create_lease(Timestamp::now(), "k"));
    let (address, url) = (mock.to_string(), format!("http://{mock}"));
    run_status(mock, "api.test:6443", &[("HTTPS_PROXY", &url)]);
    run_status(mock, "api.test:6443", &[("https_proxy", &address), ("no_proxy", "other.test,,<local>,10.0.0.0/99")]);
    // The mock refuses to be a proxy for this address.
    run_status(mock, &address, &[("HTTPS_PROXY", &url)]);
}

#[test]
fn a_renewed_lease_is_current_whatever_the_clock_skew() {
    for skew_minutes in [0, -60, 60] {
        let skew = SignedDuration::from_mins(skew_minutes);
        assert_eq!(get_staleness(move || create_lease(Timestamp::now() + skew, "k")), None);
    }
}

#[test]
fn the_status_is_stale_when_the_lease_is_not_renewed() {
    let renew_time = Timestamp::now() - SignedDuration::from_mins(4);
    let staleness = get_staleness(move || create_lease(renew_time, "k")).unwrap();
    assert!(staleness.starts_with("STALE: no operator has renewed Lease system/ottla-operator for 4m"), "{staleness}");
}

#[test]
fn the_status_is_stale_when_the_operator_completes_no_pass() {
    let staleness = get_staleness(|| create_lease(Timestamp::now(), "other")).unwrap();
    assert_eq!(staleness, "STALE: the operator has completed no pass over this cluster for 30s: see its log");
}

#[test]
fn an_unreadable_lease_is_reported() {
    let staleness = get_staleness(|| (403, json!({ "status": "Failure", "code": 403 }))).unwrap();
    assert_eq!(staleness, "may be stale: checking that needs the permission to get Lease system/ottla-operator");
}
