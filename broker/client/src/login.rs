//! A client's side of SASL.

use std::time::{Duration, Instant};

use ottla_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ottla_protocol::{StrBytes, from_code};
use ottla_security::sasl::Login;
use ottla_security::scram;

use crate::{ClientError, Connection, issuer};

/// Returns how long the login lasts, if not for ever.
pub(crate) async fn log_in(connection: &mut Connection, login: &Login) -> Result<Option<Duration>, ClientError> {
    let mechanism = login.mechanism().name();
    let offered =
        connection.send(&SaslHandshakeRequest::default().with_mechanism(StrBytes::from_static_str(mechanism))).await?;
    if from_code(offered.error_code).is_err() {
        return Err(ClientError::Login(
            match offered.mechanisms.iter().map(StrBytes::as_str).collect::<Vec<_>>().join(", ") {
                none if none.is_empty() => "the listener does not use SASL".to_owned(),
                others => format!("the listener takes {others}, and not {mechanism}"),
            },
        ));
    }
    let (message, expected) = match login {
        Login::Plain { user, password } => (format!("\0{user}\0{password}"), String::new()),
        Login::Scram { hash, user, password } => {
            let client = scram::Client::new(*hash, user, scram::random_text());
            let (challenge, _) = say(connection, client.greeting()).await?;
            client
                .prove(password, &challenge)
                .ok_or_else(|| ClientError::Login("the challenge is malformed".to_owned()))?
        }
        Login::OAuthBearer { endpoint, client, scope, token: kept } => {
            if kept.lock().as_ref().is_none_or(|(_, renew_at)| *renew_at <= Instant::now()) {
                match issuer::token(endpoint, client.as_ref(), scope.as_deref()).await {
                    Ok((token, lifetime)) => *kept.lock() = Some((token, Instant::now() + lifetime / 2)),
                    // The last one may outlast the issuer's trouble.
                    Err(_) if kept.lock().is_some() => {}
                    Err(error) => return Err(ClientError::Login(format!("no token from the issuer: {error}"))),
                }
            }
            let (token, _) = kept.lock().clone().expect("a token has been kept");
            (format!("n,,\x01auth=Bearer {token}\x01\x01"), String::new())
        }
    };
    match say(connection, message).await? {
        (answer, lifetime) if answer == expected => Ok(lifetime),
        (answer, _) => Err(ClientError::Login(format!("the server answered {answer:?}"))),
    }
}

async fn say(connection: &mut Connection, message: String) -> Result<(String, Option<Duration>), ClientError> {
    let response = connection.send(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
    if let Err(error) = from_code(response.error_code) {
        return Err(ClientError::Login(
            response.error_message.map_or_else(|| error.to_string(), |why| why.to_string()),
        ));
    }
    let lifetime =
        u64::try_from(response.session_lifetime_ms).ok().filter(|&millis| millis > 0).map(Duration::from_millis);
    Ok((String::from_utf8_lossy(&response.auth_bytes).into_owned(), lifetime))
}
