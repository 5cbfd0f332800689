//! The HTTP server for probes, metrics and the status page. It has no authentication, so it serves only GET and HEAD.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

/// Far more than probes and scrapers make. It leaves the descriptors to clients and logs.
const CONNECTIONS_MAX: usize = 256;
/// A connection serves one request. These close one that sends nothing, or reads nothing.
const HEADER_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// After a failed accept, which is most often for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct OpenConnection {
    abort_handle: AbortHandle,
    has_request: Arc<AtomicBool>,
}

/// At the connection limit a new connection evicts an old one, so a probe never waits in the backlog behind idle ones.
///
/// It spawns nothing, so `respond` may borrow.
pub async fn serve<F: Future<Output = Response>>(listener: TcpListener, respond: impl Fn(Request) -> F) {
    let (mut open, mut tasks) = (BTreeMap::new(), FuturesUnordered::new());
    for id in 0_u64.. {
        let mut accept = std::pin::pin!(accept_connection(&listener));
        let stream = loop {
            tokio::select! {
                biased;
                Some(closed_id) = tasks.next() => drop(open.remove(&closed_id)),
                stream = &mut accept => break stream,
            }
        };
        if open.len() >= CONNECTIONS_MAX {
            evict_connection(&mut open);
        }
        let has_request = Arc::new(AtomicBool::new(false));
        let (task, abort_handle) = abortable(serve_connection(stream, has_request.clone(), &respond));
        open.insert(id, OpenConnection { abort_handle, has_request });
        tasks.push(task.map(move |_| id));
    }
}

async fn accept_connection(listener: &TcpListener) -> TcpStream {
    // The runtime polls the sockets meanwhile, so a burst cannot evict a connection whose request is yet to be read.
    tokio::task::yield_now().await;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Closes the oldest connection of the larger class, idle or with a request, so that neither can starve the other.
fn evict_connection(open: &mut BTreeMap<u64, OpenConnection>) {
    let has_request = |connection: &OpenConnection| connection.has_request.load(Relaxed);
    let most_have_requests = 2 * open.values().filter(|connection| has_request(connection)).count() > open.len();
    if let Some((_, oldest)) = open.extract_if(.., |_, connection| has_request(connection) == most_have_requests).next()
    {
        oldest.abort_handle.abort();
    }
}

async fn serve_connection<F: Future<Output = Response>>(
    stream: TcpStream,
    has_request: Arc<AtomicBool>,
    respond: &impl Fn(Request) -> F,
) {
    let service = service_fn(|request: Request| {
        has_request.store(true, Relaxed);
        async move {
            Ok::<_, Infallible>(match *request.method() {
                Method::GET | Method::HEAD => respond(request).await,
                _ => with_header(text(StatusCode::METHOD_NOT_ALLOWED, "this is read-only"), ALLOW, "GET, HEAD"),
            })
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).keep_alive(false);
    let _ = timeout(CONNECTION_TIMEOUT, http.serve_connection(TokioIo::new(stream), service)).await;
}

pub fn ok(content_type: &'static str, body: String) -> Response {
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    headers.into_iter().fold(Response::new(body.into()), |response, (name, value)| with_header(response, name, value))
}

pub fn text(status: StatusCode, line: impl std::fmt::Display) -> Response {
    let mut response = ok("text/plain; charset=utf-8", format!("{line}\n"));
    *response.status_mut() = status;
    response
}

pub fn with_header(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::sync::Semaphore;

    use super::*;

    /// Runs `test` with the address of a server that answers `/slow` only once the semaphore is closed.
    ///
    /// The clock is paused, so no timeout of the server frees a connection.
    async fn run_with_server(test: impl AsyncFnOnce(std::net::SocketAddr, &Semaphore)) {
        // A blocking task inhibits the auto-advance of the paused clock, and this one is the test's timeout.
        let (_running, finished) = std::sync::mpsc::channel::<()>();
        let watchdog = tokio::task::spawn_blocking(move || finished.recv_timeout(Duration::from_secs(30)));
        let (listener, gate) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), &Semaphore::new(0));
        let address = listener.local_addr().unwrap();
        let respond = |request: Request| async move {
            if request.uri().path() == "/slow" {
                let _ = gate.acquire().await;
            }
            text(StatusCode::OK, "ok")
        };
        tokio::select! {
            () = serve(listener, respond) => unreachable!("the server never returns"),
            _ = watchdog => panic!("the test timed out"),
            () = test(address, gate) => {}
        }
    }

    async fn send_bytes(address: std::net::SocketAddr, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(bytes.as_bytes()).await.unwrap();
        stream
    }

    async fn assert_ok(mut stream: TcpStream) {
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with("HTTP/1.1 200"), "the response is {response:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_probe_is_answered_while_connections_exceed_the_limit() {
        for bytes in ["", "GET /livez HT", "GET /slow HTTP/1.1\r\n\r\n"] {
            run_with_server(async |address, _| {
                let mut stalled = Vec::new();
                for _ in 0..CONNECTIONS_MAX + 20 {
                    stalled.push(send_bytes(address, bytes).await);
                }
                assert_ok(send_bytes(address, "GET /livez HTTP/1.1\r\n\r\n").await).await;
                assert!(matches!(stalled[0].read(&mut [0]).await, Ok(0) | Err(_)), "the oldest was not closed");
            })
            .await;
        }
        // Idle connections do not evict a request in progress. In a parallel test they would exceed 1,024 descriptors.
        run_with_server(async |address, gate| {
            let (slow, mut idle) = (send_bytes(address, "GET /slow HTTP/1.1\r\n\r\n").await, Vec::new());
            for _ in 0..CONNECTIONS_MAX + 20 {
                idle.push(send_bytes(address, "").await);
            }
            assert_ok(send_bytes(address, "GET /livez HTTP/1.1\r\n\r\n").await).await;
            gate.close();
            assert_ok(slow).await;
        })
        .await;
    }
}
