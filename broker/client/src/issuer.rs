//! What is fetched from an OAuth issuer: its keys, or a token.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::http::request::Builder;
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use ottla_protocol::Address;
use ottla_security::oauth::Endpoint;
use ottla_security::{Stores, Tls};

use crate::{Network, Security};

const TIMEOUT: Duration = Duration::from_secs(10);
const BODY_BYTES_MAX: usize = 1 << 20;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// The document at an endpoint.
pub async fn get(endpoint: &Endpoint) -> Result<Bytes, Error> {
    send(endpoint, Request::get("/"), String::new()).await
}

/// By the client credentials grant (RFC 6749, 4.4). A file holds the token itself. Also gives how long it is
/// sure to last.
pub(crate) async fn token(
    endpoint: &Endpoint,
    client: Option<&(String, String)>,
    scope: Option<&str>,
) -> Result<(String, Duration), Error> {
    if endpoint.url.starts_with("file:") {
        return Ok((str::from_utf8(&get(endpoint).await?)?.trim().to_owned(), Duration::ZERO));
    }
    let (id, secret) = client.ok_or("a client id and a secret must be set")?;
    let request = Request::post("/")
        .header(AUTHORIZATION, format!("Basic {}", BASE64.encode(format!("{id}:{secret}"))))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("grant_type", "client_credentials")
        .extend_pairs(scope.map(|scope| ("scope", scope)))
        .finish();
    let answer: serde_json::Value = serde_json::from_slice(&send(endpoint, request, form).await?)?;
    let lifetime = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(0)).min(Duration::from_hours(24));
    Ok((answer["access_token"].as_str().ok_or("the answer has no access_token")?.to_owned(), lifetime))
}

async fn send(endpoint: &Endpoint, request: Builder, body: String) -> Result<Bytes, Error> {
    if let Some(path) = endpoint.url.strip_prefix("file://").or_else(|| endpoint.url.strip_prefix("file:")) {
        return Ok(std::fs::read(path)?.into());
    }
    let url: Uri = endpoint.url.parse()?;
    let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
        return Err("the URL must begin with https://, http:// or file:".into());
    };
    let tls =
        (scheme == "https").then(|| Tls::new(&endpoint.tls, &Stores::read(&endpoint.tls)?)?.client()).transpose()?;
    let port = authority.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
    let address: Address = format!("{}:{port}", authority.host()).parse()?;
    let path = url.path_and_query().map_or("/", |path| path.as_str());
    let request = request.uri(path).header(HOST, authority.as_str()).body(Full::new(Bytes::from(body)))?;
    let exchange = async {
        let stream = Security { tls, login: None }.connect(&address).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let answer = async move {
            let response = sender.send_request(request).await?;
            if !response.status().is_success() {
                return Err(format!("it answered {}", response.status()).into());
            }
            Ok(Limited::new(response.into_body(), BODY_BYTES_MAX).collect().await?.to_bytes())
        };
        // The connection ends once the sender is dropped.
        tokio::join!(answer, connection).0
    };
    tokio::time::timeout(TIMEOUT, exchange).await?
}
