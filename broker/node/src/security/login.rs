//! SASL on one connection. Until a client has logged in, and once its login has run out or its SCRAM
//! credential is deleted, nothing else is served.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use ottla_metadata::{MetadataImage, ScramSession};
use ottla_protocol::frame::{Header, RequestParts};
use ottla_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use ottla_protocol::{ApiKey, ErrorCode, StrBytes, text};
use ottla_security::sasl::{Exchange, Failure, Mechanism, Step};
use ottla_security::{Principal, audit};
use tokio::time::{Instant, sleep};

use super::listener::Sasl;
use crate::call::{Api, Call, CallError, Peer};
use crate::connection::Begun;
use crate::door::Door;

/// Enough for a client that first has to fetch a token.
const FIRST_LOGIN_MAX: Duration = Duration::from_secs(60);

pub(crate) struct Login<'a> {
    door: &'a Door,
    sasl: &'a Sasl,
    peer: &'a Peer,
    state: State<'a>,
    connected_at: Instant,
    /// That of the first login, which later ones must use too.
    mechanism: Option<Mechanism>,
    scram_session: Option<ScramSession>,
}

enum State<'a> {
    Out,
    /// After a handshake of version 0 the messages are bare frames.
    Exchanging {
        exchange: Exchange<'a>,
        is_bare: bool,
    },
    In {
        until: Option<Instant>,
    },
}

impl<'a> Login<'a> {
    /// None on a listener without SASL.
    pub(crate) fn new(door: &'a Door, peer: &'a Peer) -> Option<Box<Self>> {
        let sasl = door.protection.sasl.as_ref()?;
        Some(Box::new(Self {
            door,
            sasl,
            peer,
            state: State::Out,
            connected_at: Instant::now(),
            mechanism: None,
            scram_session: None,
        }))
    }

    pub(crate) fn request_bytes_max(&self) -> usize {
        if self.mechanism.is_some() { self.door.settings.socket_request_max_bytes } else { self.sasl.request_bytes_max }
    }

    /// How much longer a client that has never logged in is put up with.
    pub(crate) fn grace(&self) -> Option<Duration> {
        self.mechanism.is_none().then(|| FIRST_LOGIN_MAX.saturating_sub(self.connected_at.elapsed()))
    }

    pub(crate) fn begin(&mut self, frame: BytesMut) -> Result<Begun<'a>, CallError> {
        if let State::Exchanging { is_bare: true, .. } = self.state {
            return self.step(None, &frame);
        }
        let (header, service) = (RequestParts::parse(&frame)?.header, &*self.door.service);
        let call = |frame: BytesMut| Call::parse(self.peer.clone(), frame.freeze());
        match self.state {
            State::Out | State::In { .. } if Api::of::<SaslHandshakeRequest>().covers(header) => {
                self.shake_hands(header, &call(frame)?.decode::<SaslHandshakeRequest>()?.mechanism)
            }
            State::Exchanging { .. } if Api::of::<SaslAuthenticateRequest>().covers(header) => {
                self.step(Some(header), &call(frame)?.decode::<SaslAuthenticateRequest>()?.auth_bytes)
            }
            State::In { .. } if self.is_revoked() => {
                Err(CallError::Failed("its SCRAM credential was deleted".to_owned()))
            }
            State::In { until } if until.is_none_or(|until| Instant::now() < until) => service.begin(self.peer, frame),
            State::In { .. } => Err(CallError::Failed("its login has run out".to_owned())),
            State::Out if header.key == ApiKey::ApiVersions => service.begin(self.peer, frame),
            _ => Err(CallError::Failed(format!("it sent {:?} without a SASL login", header.key))),
        }
    }

    fn is_revoked(&self) -> bool {
        let session = self.scram_session.as_ref();
        session.is_some_and(|session| self.door.service.access().is_some_and(|image| !session.is_valid(&image)))
    }

    fn shake_hands(&mut self, header: Header, name: &str) -> Result<Begun<'a>, CallError> {
        let names = self.sasl.offers.iter().map(|offer| StrBytes::from_static_str(offer.mechanism.name()));
        let response = SaslHandshakeResponse::default().with_mechanisms(names.collect());
        let offer = self.sasl.offers.iter().find(|offer| offer.mechanism.name() == name);
        let Some(offer) = offer.filter(|offer| self.mechanism.is_none_or(|first| first == offer.mechanism)) else {
            let reply = header.response(&response.with_error_code(ErrorCode::UnsupportedSaslMechanism.code()))?;
            return Ok(self.refuse(reply, &Failure { user: None, cause: "the mechanism is not offered".to_owned() }));
        };
        self.state = State::Exchanging { exchange: offer.begin(), is_bare: header.version == 0 };
        Ok(at_once(header.response(&response)?))
    }

    /// There is no header with a bare message.
    fn step(&mut self, header: Option<Header>, message: &[u8]) -> Result<Begun<'a>, CallError> {
        let State::Exchanging { exchange, .. } = &mut self.state else { unreachable!("a message follows a handshake") };
        let mechanism = exchange.mechanism();
        // Clients take SASL_AUTHENTICATION_FAILED as final, and retry after a disconnect.
        if self.sasl.offers.iter().any(|offer| offer.mechanism == mechanism && offer.is_waiting_for_keys()) {
            return Err(CallError::Failed(
                "no keys have been loaded from sasl.oauthbearer.jwks.endpoint.url".to_owned(),
            ));
        }
        let image = match (self.door.service.access(), mechanism) {
            (Some(image), _) => image,
            // The credentials that we have may have been revoked since. The client tries again.
            (None, Mechanism::Scram(_)) => return Err(CallError::Abandoned),
            (None, _) => Default::default(),
        };
        let step = exchange.step(message, &image, self.door.env.wall_clock());
        let (reply, lifetime) = match step.and_then(|step| self.conclude(step, mechanism, &image)) {
            Ok(outcome) => outcome,
            Err(failure) => {
                let response = SaslAuthenticateResponse::default()
                    .with_error_code(ErrorCode::SaslAuthenticationFailed.code())
                    .with_error_message(Some(text(&mechanism.refusal())));
                let reply = header.map(|header| header.response(&response)).transpose()?;
                return Ok(self.refuse(reply.unwrap_or_default(), &failure));
            }
        };
        let Some(header) = header else {
            let mut frame = BytesMut::new();
            frame.put_u32(reply.len() as u32);
            frame.put(reply.as_bytes());
            return Ok(at_once(frame.freeze()));
        };
        let response = SaslAuthenticateResponse::default()
            .with_error_message(None)
            .with_auth_bytes(reply.into())
            .with_session_lifetime_ms(lifetime.map_or(0, |lifetime| lifetime.as_millis() as i64));
        Ok(at_once(header.response(&response)?))
    }

    /// The reply to a step, and how long the login lasts.
    fn conclude(
        &mut self,
        step: Step,
        mechanism: Mechanism,
        image: &MetadataImage,
    ) -> Result<(String, Option<Duration>), Failure> {
        let (reply, user, lifetime) = match step {
            Step::Challenge(challenge) => return Ok((challenge, None)),
            Step::Done { reply, user, lifetime } => (reply, user, lifetime),
        };
        let principal = Principal::user(&user);
        if self.peer.identify(self.door.env.security(), principal.clone()).principal != principal {
            return Err(Failure { user: Some(user), cause: "the connection is another user's".to_owned() });
        }
        self.mechanism = Some(mechanism);
        if let Mechanism::Scram(hash) = mechanism {
            self.scram_session = ScramSession::begin(image, &user, hash as i8);
        }
        self.state = State::In { until: lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime)) };
        Ok((reply, lifetime))
    }

    fn refuse(&self, reply: Bytes, Failure { user, cause }: &Failure) -> Begun<'a> {
        let (client, listener, user) = (self.peer.address, &*self.peer.listener, user.as_deref().map(audit::clip));
        audit::log(|unlogged| tracing::info!(%client, listener, user, cause, unlogged, "login refused"));
        let delay = self.sasl.refusal_delay;
        Begun::Last(Box::pin(async move {
            sleep(delay).await;
            Ok(reply.into())
        }))
    }
}

fn at_once<'a>(reply: Bytes) -> Begun<'a> {
    Begun::Exclusive(Box::pin(std::future::ready(Ok(reply.into()))))
}
