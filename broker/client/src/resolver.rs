//! Host name resolution that tolerates a slow or failing DNS server.
//!
//! A lookup runs on its own thread, so it outlives the connect that started it and takes no thread from disk I/O. Each
//! host has one lookup at a time, and keeps its last good addresses until a lookup returns others.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// How long a lookup is awaited before cached addresses are used, which may be another pod's by now.
const LOOKUP_WAIT_MAX: Duration = Duration::from_millis(100);
/// Beyond this, the host that was looked up longest ago is evicted.
const HOSTS_MAX: usize = 4096;

pub(crate) static SYSTEM_RESOLVER: LazyLock<Resolver> =
    LazyLock::new(|| Resolver::new(|host| Ok((host, 0).to_socket_addrs()?.collect())));

type LookupFn = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;

pub(crate) struct Resolver {
    look_up: Arc<LookupFn>,
    hosts: Mutex<BTreeMap<String, watch::Sender<HostState>>>,
}

#[derive(Default)]
pub(crate) struct HostState {
    /// From the last lookup that succeeded, with port 0.
    addresses: Vec<SocketAddr>,
    /// Of the last lookup that failed.
    error: String,
    /// When the latest lookup started.
    started_at: Option<Instant>,
    /// When the latest lookup that has finished started.
    finished: Option<Instant>,
}

impl Resolver {
    fn new(look_up: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static) -> Self {
        Self { look_up: Arc::new(look_up), hosts: Mutex::default() }
    }

    pub(crate) async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let mut state = self.start_lookup(host);
        let started_at = state.borrow().started_at.expect("a lookup has started");
        let has_cached = !state.borrow().addresses.is_empty();
        let lookup = async { drop(state.wait_for(|state| state.finished >= Some(started_at)).await) };
        if has_cached {
            let _ = timeout_at(started_at + LOOKUP_WAIT_MAX, lookup).await;
        } else {
            lookup.await;
        }
        loop {
            let addresses = state.borrow().addresses.clone();
            if addresses.is_empty() {
                return Err(io::Error::other(format!("cannot resolve {host}: {}", state.borrow().error)));
            }
            let mut targets = addresses.clone();
            targets.iter_mut().for_each(|target| target.set_port(port));
            // A cached address that drops packets must not delay the one that the lookup returns.
            let has_moved = async { state.wait_for(|state| state.addresses != addresses).await.is_ok() };
            tokio::select! {
                outcome = TcpStream::connect(&targets[..]) => return outcome,
                true = has_moved => {}
            }
        }
    }

    /// Does nothing if a lookup of `host` is in progress.
    pub(crate) fn start_lookup(&self, host: &str) -> watch::Receiver<HostState> {
        let mut hosts = self.hosts.lock().expect("no thread panics with this lock");
        if hosts.len() >= HOSTS_MAX && !hosts.contains_key(host) {
            let oldest = hosts.iter().min_by_key(|(_, state)| state.borrow().started_at).map(|(host, _)| host.clone());
            hosts.remove(&oldest.expect("the cache is full"));
        }
        let state = hosts.entry(host.to_owned()).or_default();
        let is_started = state.send_if_modified(|state| {
            let is_idle = state.finished == state.started_at;
            if is_idle {
                state.started_at = Some(Instant::now());
            }
            is_idle
        });
        if is_started {
            let (look_up, host, shared) = (self.look_up.clone(), host.to_owned(), state.clone());
            let thread = std::thread::Builder::new().name("dns-lookup".into());
            if let Err(error) = thread.spawn(move || finish_lookup(&shared, look_up(&host))) {
                finish_lookup(state, Err(error));
            }
        }
        state.subscribe()
    }
}

fn finish_lookup(state: &watch::Sender<HostState>, outcome: io::Result<Vec<SocketAddr>>) {
    state.send_modify(|state| {
        state.finished = state.started_at;
        match outcome {
            Ok(addresses) if addresses.is_empty() => state.error = "it has no address".to_owned(),
            Ok(addresses) => state.addresses = addresses,
            Err(error) => state.error = error.to_string(),
        }
    });
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tokio::net::TcpListener;
    use tokio::time::timeout;

    use super::*;

    /// Each lookup blocks until the test sends its outcome. `None` is a failure.
    fn create_resolver() -> (Resolver, mpsc::Sender<Option<&'static str>>) {
        let (answers, pending) = mpsc::channel::<Option<&str>>();
        let pending = Mutex::new(pending);
        let resolver = Resolver::new(move |_| {
            let ip = pending.lock().unwrap().recv().ok().flatten().ok_or(io::ErrorKind::NotFound)?;
            Ok(vec![SocketAddr::new(ip.parse().unwrap(), 0)])
        });
        (resolver, answers)
    }

    async fn wait_for_lookup(resolver: &Resolver) {
        let mut state = resolver.hosts.lock().unwrap()["broker"].subscribe();
        state.wait_for(|state| state.finished == state.started_at).await.unwrap();
    }

    async fn connect_to_broker(resolver: &Resolver, port: u16) -> io::Result<TcpStream> {
        timeout(Duration::from_secs(30), resolver.connect("broker", port)).await.expect("it waited for the lookup")
    }

    #[tokio::test]
    async fn a_lookup_outlives_its_connect_and_its_result_outlives_later_failures() {
        let ((resolver, answers), listener) = (create_resolver(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let port = listener.local_addr().unwrap().port();
        for _ in 0..3 {
            assert!(timeout(Duration::from_millis(1), resolver.connect("broker", port)).await.is_err());
        }
        // The three connects share one lookup, so one answer finishes it.
        answers.send(Some("127.0.0.1")).unwrap();
        wait_for_lookup(&resolver).await;
        connect_to_broker(&resolver, port).await.expect("the next lookup hangs");
        drop(answers);
        wait_for_lookup(&resolver).await;
        connect_to_broker(&resolver, port).await.expect("the next lookup fails");
    }

    #[tokio::test]
    async fn a_new_address_replaces_the_cached_one() {
        let ((resolver, answers), listener) = (create_resolver(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let port = listener.local_addr().unwrap().port();
        answers.send(None).unwrap();
        let error = connect_to_broker(&resolver, port).await.unwrap_err();
        assert!(error.to_string().starts_with("cannot resolve broker"), "{error}");
        answers.send(Some("127.0.0.2")).unwrap();
        for _ in 0..2 {
            assert!(resolver.connect("broker", port).await.is_err());
        }
        answers.send(Some("127.0.0.1")).unwrap();
        wait_for_lookup(&resolver).await;
        connect_to_broker(&resolver, port).await.unwrap();
    }
}
