//! `ottla status-page`, which `ottla dev` serves too.

use std::net::IpAddr;

use anyhow::{Context, Result};
use hyper::StatusCode;
use hyper::header::{CONTENT_SECURITY_POLICY, HOST};
use hyper::http::uri::Authority;
use ottla_cli::{ClientOptions, Cluster, StatusPage};
use ottla_http::{self as http, Request, Response};
use ottla_protocol::Address;
use tokio::net::TcpListener;

use crate::{serve, sockets};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Whoever can reach this sees the page, with no login
    #[arg(short, long, default_value = "127.0.0.1:8080", value_name = "HOST:PORT")]
    listen: Address,
    #[command(flatten)]
    client: ClientOptions,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(Args { listen, client }: Args) -> Result<()> {
    let (cluster, stop) = (client.cluster()?, serve::stop_signal()?);
    let listener = sockets::listen(&listen).with_context(|| format!("cannot listen on {listen}"))?;
    println!("The status page is at http://{}. Ctrl-C stops it.", listener.local_addr()?);
    tokio::select! {
        () = serve(listener, cluster) => {}
        () = stop => {}
    }
    Ok(())
}

pub(crate) async fn serve(listener: TcpListener, cluster: Cluster) {
    let (page, is_private) = (StatusPage::new(cluster), listener.local_addr().is_ok_and(|it| it.ip().is_loopback()));
    http::serve(listener, |request| respond(&page, is_private, request)).await;
}

async fn respond(page: &StatusPage, is_private: bool, request: Request) -> Response {
    if is_private && !is_for_this_machine(&request) {
        return http::text(StatusCode::MISDIRECTED_REQUEST, "ask for this page as localhost, or by its IP address");
    } else if request.uri().path() != "/" {
        return http::text(StatusCode::NOT_FOUND, "the page is at /");
    }
    let response = http::ok("text/html; charset=utf-8", page.html(request.uri().query()).await);
    http::with_header(response, CONTENT_SECURITY_POLICY, StatusPage::CONTENT_SECURITY_POLICY)
}

/// Any website can point a name of its own at loopback, and a browser would then let it read the page.
fn is_for_this_machine(request: &Request) -> bool {
    let authority = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|it| it.host() == "localhost" || it.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok())
}
