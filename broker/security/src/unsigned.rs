//! Kafka's unsigned tokens, with which developers try OAUTHBEARER without an issuer. They prove nothing.
//!
//! Kafka takes them unless told otherwise. Here a listener has to name the class.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ottla_protocol::Timestamp;
use serde_json::Value;

use crate::oauth::{Bearer, time_of};
use crate::sasl::Mechanism;
use crate::{ConfigError, Properties, jaas};

const HANDLER: &str = "sasl.server.callback.handler.class";

pub(crate) fn are_asked_for(listener: &Properties) -> Result<bool, ConfigError> {
    let properties = &Mechanism::OAuthBearer.settings(listener);
    if !properties.get(HANDLER).is_some_and(|class| class.ends_with(".OAuthBearerUnsecuredValidatorCallbackHandler")) {
        return Ok(false);
    }
    // Every listener would inherit a bare key, that of the controllers too.
    if listener.get(&format!("oauthbearer.{HANDLER}")).is_none() {
        return Err(ConfigError::new(HANDLER, "this class needs the prefix listener.name.NAME.oauthbearer."));
    }
    if properties.get("sasl.oauthbearer.jwks.endpoint.url").is_some() {
        return Err(ConfigError::new(HANDLER, "it takes unsigned tokens, but the listener also has an issuer's keys"));
    }
    match jaas::options(properties)?.keys().find(|option| option.starts_with("unsecuredValidator")) {
        Some(option) => Err(ConfigError::new(jaas::KEY, format!("the option {option} is not supported"))),
        None => Ok(true),
    }
}

pub(crate) fn accept(message: &str, now: Timestamp) -> Result<Bearer, String> {
    Bearer::of(message, "sub", |token| {
        let json = |part| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let parts = token.strip_suffix('.').and_then(|token| token.split_once('.'));
        let unsigned = parts.filter(|(header, _)| json(*header).is_some_and(|header| header["alg"] == "none"));
        let claims = unsigned.and_then(|(_, claims)| json(claims)).ok_or("the token is not an unsigned JWT")?;
        match (time_of(&claims["iat"]), time_of(&claims["exp"])) {
            (Some(issued_at), _) if issued_at > now => Err("the token is from the future".to_owned()),
            (_, Some(expires_at)) if expires_at <= now => Err("the token has expired".to_owned()),
            _ => Ok(claims),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(header: &str, claims: &str) -> Result<String, String> {
        let [header, claims] = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        accept(&format!("n,,\x01auth=Bearer {header}.{claims}.\x01\x01"), Timestamp(10_000)).map(|bearer| bearer.user)
    }

    #[test]
    fn a_token_must_be_unsigned_current_and_name_a_user() {
        let none = r#"{"alg":"none"}"#;
        assert_eq!(user(none, r#"{"sub":"alice","iat":9.5,"exp":11}"#).unwrap(), "alice");
        for (header, claims, cause) in [
            (r#"{"alg":"RS256"}"#, r#"{"sub":"alice","exp":11}"#, "the token is not an unsigned JWT"),
            (none, r#"{"sub":"alice","exp":10}"#, "the token has expired"),
            (none, r#"{"sub":"alice","iat":11,"exp":12}"#, "the token is from the future"),
            (none, r#"{"sub":"alice"}"#, "the token never expires"),
            (none, "[]", "the token has no claim sub"),
        ] {
            assert_eq!(user(header, claims).unwrap_err(), cause);
        }
    }

    #[test]
    fn they_are_taken_only_by_name_and_never_beside_an_issuer() {
        let asked = |pairs: &[(&str, &str)]| {
            are_asked_for(&pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()).ok()
        };
        let named = (
            "oauthbearer.sasl.server.callback.handler.class",
            "unsecured.OAuthBearerUnsecuredValidatorCallbackHandler",
        );
        let scoped = r#"org.apache.kafka.common.security.X required unsecuredValidatorRequiredScope="a";"#;
        assert_eq!(asked(&[]), Some(false));
        assert_eq!(asked(&[named]), Some(true));
        assert_eq!(asked(&[(HANDLER, named.1)]), None);
        assert_eq!(asked(&[named, ("sasl.oauthbearer.jwks.endpoint.url", "file:/keys")]), None);
        assert_eq!(asked(&[named, (jaas::KEY, scoped)]), None);
    }
}
