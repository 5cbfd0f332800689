//! SASL: the mechanisms that a listener offers, one login as the server sees it, and what a client logs in with.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use ottla_metadata::MetadataImage;
use ottla_protocol::Timestamp;
use parking_lot::Mutex;

use crate::oauth::{Bearer, Endpoint, Validator};
use crate::scram::{self, Challenged, Greeting, Hash};
use crate::{ConfigError, Properties, jaas, unsigned};

const ENABLED: &str = "sasl.enabled.mechanisms";
const INVALID_TOKEN: &str = r#"{"status":"invalid_token"}"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    /// All that a client is told of a failure. It must not tell an unknown user from a wrong password.
    pub fn refusal(self) -> String {
        match self {
            Self::OAuthBearer => INVALID_TOKEN.to_owned(),
            _ => format!("Authentication failed: invalid credentials for {}.", self.name()),
        }
    }

    /// A listener's settings, with those for this mechanism in force.
    pub fn settings(self, listener: &Properties) -> Properties {
        listener.under(&format!("{}.", self.name().to_ascii_lowercase()))
    }
}

impl FromStr for Mechanism {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = [Self::Plain, Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512), Self::OAuthBearer];
        let known = all.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(text.trim()));
        known.ok_or_else(|| format!("{text:?} is none of {}", all.map(Self::name).join(", ")))
    }
}

/// One mechanism of one listener.
pub struct Offer {
    pub mechanism: Mechanism,
    /// How long a login lasts at most (KIP-368).
    session_max: Option<Duration>,
    judge: Judge,
}

enum Judge {
    /// By their hashes, so that comparing two takes the same time whatever their lengths.
    Passwords(BTreeMap<String, Digest>),
    Scram(Hash),
    Tokens(Arc<Validator>),
    UnsignedTokens,
}

impl Offer {
    pub fn all(listener: &Properties) -> Result<Vec<Self>, ConfigError> {
        listener.require(ENABLED)?;
        let mechanisms =
            listener.list(ENABLED).map(|name| name.parse().map_err(|error| ConfigError::new(ENABLED, error)));
        mechanisms.map(|mechanism| mechanism.and_then(|mechanism| Self::new(mechanism, listener))).collect()
    }

    fn new(mechanism: Mechanism, listener: &Properties) -> Result<Self, ConfigError> {
        let properties = &mechanism.settings(listener);
        let options = jaas::options(properties)?;
        let judge = match mechanism {
            Mechanism::Plain => {
                let users = options.iter().filter_map(|(key, password)| {
                    Some((key.strip_prefix("user_")?.to_owned(), digest(&SHA256, password.as_bytes())))
                });
                let users: BTreeMap<_, _> = users.collect();
                if users.is_empty() {
                    return Err(ConfigError::new(
                        "plain.sasl.jaas.config",
                        r#"it needs a user_NAME="PASSWORD" for each user"#,
                    ));
                }
                Judge::Passwords(users)
            }
            Mechanism::Scram(hash) => Judge::Scram(hash),
            Mechanism::OAuthBearer if unsigned::are_asked_for(listener)? => Judge::UnsignedTokens,
            Mechanism::OAuthBearer => Judge::Tokens(Arc::new(Validator::new(properties)?)),
        };
        let session_max =
            properties.parse("connections.max.reauth.ms")?.filter(|&millis| millis > 0).map(Duration::from_millis);
        Ok(Self { mechanism, session_max, judge })
    }

    /// Someone has to fetch its keys.
    pub fn validator(&self) -> Option<&Arc<Validator>> {
        if let Judge::Tokens(validator) = &self.judge { Some(validator) } else { None }
    }

    pub fn is_waiting_for_keys(&self) -> bool {
        self.validator().is_some_and(|validator| !validator.has_loaded_keys())
    }

    pub fn takes_unsigned_tokens(&self) -> bool {
        matches!(self.judge, Judge::UnsignedTokens)
    }

    pub fn begin(&self) -> Exchange<'_> {
        Exchange { offer: self, progress: Progress::Begun }
    }
}

pub struct Exchange<'a> {
    offer: &'a Offer,
    progress: Progress,
}

enum Progress {
    Begun,
    Challenged(Box<Challenged>),
    /// RFC 7628 has the client acknowledge a refusal before the exchange fails.
    Refused(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Challenge(String),
    Done { reply: String, user: String, lifetime: Option<Duration> },
}

/// For the log. The client is told less.
#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub user: Option<String>,
    pub cause: String,
}

fn failure(user: Option<&str>, cause: &str) -> Failure {
    Failure { user: user.map(str::to_owned), cause: cause.to_owned() }
}

impl Exchange<'_> {
    pub fn mechanism(&self) -> Mechanism {
        self.offer.mechanism
    }

    pub fn step(&mut self, message: &[u8], image: &MetadataImage, now: Timestamp) -> Result<Step, Failure> {
        let message = str::from_utf8(message).map_err(|_| failure(None, "the message is not UTF-8"))?;
        let done = |reply, user: &str| Step::Done { reply, user: user.to_owned(), lifetime: self.offer.session_max };
        match (&self.progress, &self.offer.judge) {
            (Progress::Refused(cause), _) => Err(failure(None, cause)),
            (Progress::Challenged(server), _) => {
                let (credential, name) = (server.credential(), &server.credential().name);
                // A client may put off its proof for as long as it likes.
                if image.scram_credential(name, credential.mechanism) != Some(credential) {
                    return Err(failure(Some(name), "the credential has changed"));
                }
                Ok(done(server.verify(message).map_err(|cause| failure(Some(name), cause))?, name))
            }
            (Progress::Begun, Judge::Passwords(users)) => Ok(done(String::new(), plain(users, message)?)),
            (Progress::Begun, &Judge::Scram(hash)) => {
                let greeting = Greeting::parse(message).map_err(|cause| failure(None, cause))?;
                let credential = image.scram_credential(&greeting.user, hash as i8);
                let credential =
                    credential.ok_or_else(|| failure(Some(&greeting.user), "there is no such credential"))?;
                let (server, challenge) = greeting.challenge(hash, credential, &scram::random_text());
                self.progress = Progress::Challenged(Box::new(server));
                Ok(Step::Challenge(challenge))
            }
            (Progress::Begun, Judge::Tokens(validator)) => Ok(self.answer(validator.accept(message), now)),
            (Progress::Begun, Judge::UnsignedTokens) => Ok(self.answer(unsigned::accept(message, now), now)),
        }
    }

    fn answer(&mut self, bearer: Result<Bearer, String>, now: Timestamp) -> Step {
        match bearer {
            Ok(bearer) => {
                // Zero would mean for ever.
                let left = bearer.expires_at.since(now).max(Duration::from_millis(1));
                let lifetime = Some(self.offer.session_max.map_or(left, |max| max.min(left)));
                Step::Done { reply: String::new(), user: bearer.user, lifetime }
            }
            Err(cause) => {
                self.progress = Progress::Refused(cause);
                Step::Challenge(INVALID_TOKEN.to_owned())
            }
        }
    }
}

/// RFC 4616.
fn plain<'a>(users: &BTreeMap<String, Digest>, message: &'a str) -> Result<&'a str, Failure> {
    let [act_as, user, password] = message.splitn(4, '\0').collect::<Vec<_>>()[..] else {
        return Err(failure(None, "the message is malformed"));
    };
    let given = digest(&SHA256, password.as_bytes());
    let is_right = users.get(user).is_some_and(|known| verify_slices_are_equal(known.as_ref(), given.as_ref()).is_ok());
    match is_right && !password.is_empty() {
        false => Err(failure(Some(user), "the user or the password is wrong")),
        true if !act_as.is_empty() && act_as != user => Err(failure(Some(user), "it asks to act as another user")),
        true => Ok(user),
    }
}

/// What a client logs in with.
pub enum Login {
    Plain {
        user: String,
        password: String,
    },
    Scram {
        hash: Hash,
        user: String,
        password: String,
    },
    /// A token is read from a file URL. Any other is asked for one with the client's id and secret.
    OAuthBearer {
        endpoint: Endpoint,
        client: Option<(String, String)>,
        scope: Option<String>,
        /// The last token, and when to ask for the next.
        token: Mutex<Option<(String, Instant)>>,
    },
}

impl Login {
    /// From Java's `sasl.jaas.config`, or librdkafka's `sasl.username` and `sasl.password`.
    pub fn new(mechanism: Mechanism, properties: &Properties) -> Result<Self, ConfigError> {
        let options = jaas::options(properties)?;
        let get = |key: &str, option: &str| {
            properties.get(key).or(options.get(option).map(String::as_str)).map(str::to_owned)
        };
        let account = || {
            let account = get("sasl.username", "username").zip(get("sasl.password", "password"));
            account.ok_or_else(|| {
                ConfigError::new(jaas::KEY, format!("{} needs a username and a password", mechanism.name()))
            })
        };
        match mechanism {
            Mechanism::Plain => account().map(|(user, password)| Self::Plain { user, password }),
            Mechanism::Scram(hash) => account().map(|(user, password)| Self::Scram { hash, user, password }),
            Mechanism::OAuthBearer => Ok(Self::OAuthBearer {
                endpoint: Endpoint::new(properties, "sasl.oauthbearer.token.endpoint.url")?,
                client: get("sasl.oauthbearer.client.credentials.client.id", "clientId")
                    .zip(get("sasl.oauthbearer.client.credentials.client.secret", "clientSecret")),
                scope: get("sasl.oauthbearer.scope", "scope"),
                token: Mutex::default(),
            }),
        }
    }

    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::Plain { .. } => Mechanism::Plain,
            Self::Scram { hash, .. } => Mechanism::Scram(*hash),
            Self::OAuthBearer { .. } => Mechanism::OAuthBearer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_takes_only_a_listed_user_as_itself() {
        let jaas = r#"org.apache.kafka.common.security.plain.PlainLoginModule required user_a="x" user_b="";"#;
        let listener = [(ENABLED, "plain"), ("plain.sasl.jaas.config", jaas), ("plain.connections.max.reauth.ms", "5")];
        let offers = Offer::all(&listener.into_iter().collect()).unwrap();
        let log_in =
            |message: &str| offers[0].begin().step(message.as_bytes(), &MetadataImage::default(), Timestamp(0));
        let done = Step::Done { reply: String::new(), user: "a".to_owned(), lifetime: Some(Duration::from_millis(5)) };
        assert_eq!(log_in("\0a\0x"), Ok(done));
        assert!(log_in("a\0a\0x").is_ok());
        for message in ["b\0a\0x", "\0a\0y", "\0b\0", "\0c\0x", "\0a\0x\0", "a\0x", ""] {
            assert!(log_in(message).is_err(), "{message:?}");
        }
    }
}
