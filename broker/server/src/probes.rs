//! Probes and metrics, on `ottla.http.listener`.

use std::sync::Arc;

use hyper::StatusCode;
use ottla_http::{self as http, Request, Response};
use ottla_node::Node;
use tokio::net::TcpListener;

use crate::metrics;

pub(crate) async fn serve(listener: TcpListener, node: Arc<Node>) {
    http::serve(listener, move |request| respond(node.clone(), request)).await;
}

async fn respond(node: Arc<Node>, request: Request) -> Response {
    match request.uri().path() {
        "/livez" => http::text(StatusCode::OK, "ok"),
        "/readyz" => match node.readiness() {
            Ok(()) => http::text(StatusCode::OK, "ok"),
            Err(reason) => http::text(StatusCode::SERVICE_UNAVAILABLE, reason),
        },
        "/metrics" => http::ok(metrics::CONTENT_TYPE, metrics::render(node).await),
        _ => http::text(StatusCode::NOT_FOUND, "try /livez, /readyz or /metrics"),
    }
}
