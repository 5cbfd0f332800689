//! The node settings for TLS, SASL and the authorizer.

use crate::definition::Kind::{Bool, List, Long, OneOf, Secret, Text};
use crate::definition::{Definition, at_least, optional, setting};

const STANDARD_AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const STORE_TYPES: &[&str] = &["PEM", "PKCS12", "JKS"];
/// Kafka checks tokens against a JWKS only with the first, or its former name. The last takes unsigned ones.
const VALIDATORS: &[&str] = &[
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
    "org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerValidatorCallbackHandler",
    "org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler",
];
const TOKEN_FETCHERS: &[&str] = &[
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
    "org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler",
];
pub(crate) const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

pub(crate) fn all() -> impl Iterator<Item = Definition> {
    of_the_node().into_iter().chain(of_listeners().into_iter().map(Definition::per_listener))
}

#[rustfmt::skip]
fn of_the_node() -> Vec<Definition> { vec![
    setting("authorizer.class.name", OneOf(&[STANDARD_AUTHORIZER, ""]), "",
        "`org.apache.kafka.metadata.authorizer.StandardAuthorizer` switches ACLs on"),
    optional("super.users", Secret, "Principals that may do anything, with semicolons between. List the nodes' own"),
    setting("allow.everyone.if.no.acl.found", Bool, "false", "Opens a resource that no ACL speaks of to all"),
    optional("sasl.mechanism.inter.broker.protocol", OneOf(MECHANISMS), "How a broker logs in to other brokers"),
    optional("sasl.mechanism.controller.protocol", OneOf(MECHANISMS), "How a node logs in to controllers"),
] }

#[rustfmt::skip]
fn of_listeners() -> Vec<Definition> { vec![
    optional("ssl.keystore.location", Text, "The file with the key and its chain. It is read again when it changes"),
    setting("ssl.keystore.type", OneOf(STORE_TYPES), "JKS", "`PEM` or `PKCS12`. Under `JKS` too, PKCS#12 is read"),
    optional("ssl.keystore.password", Secret, "Opens a PKCS#12 key store"),
    optional("ssl.key.password", Secret, "Opens an encrypted PEM key"),
    optional("ssl.keystore.key", Secret, "The key in PEM, in place of a file"),
    optional("ssl.keystore.certificate.chain", Secret, "Its chain in PEM, from its own certificate up"),
    optional("ssl.truststore.location", Text, "The file with the trusted CAs. It is read again when it changes"),
    setting("ssl.truststore.type", OneOf(STORE_TYPES), "JKS", "As `ssl.keystore.type`"),
    optional("ssl.truststore.password", Secret, "Opens a PKCS#12 trust store"),
    optional("ssl.truststore.certificates", Secret, "The trusted CAs in PEM, in place of a file"),
    setting("ssl.client.auth", OneOf(&["none", "requested", "required"]), "none",
        "Whether clients show a certificate. A `SASL_SSL` listener heeds only its own setting"),
    setting("ssl.principal.mapping.rules", Text, "DEFAULT", "Turns the subject of a certificate into a user's name"),
    optional("ottla.ssl.revoked.users.location", Text,
        "A file of users, one a line, whose certificates are refused. It is read again when it changes"),
    setting("ssl.endpoint.identification.algorithm", OneOf(&["https", ""]), "https",
        "If empty, the host names in other nodes' certificates are not checked"),
    setting("ssl.enabled.protocols", List, "TLSv1.2,TLSv1.3", "Nothing older is ever spoken"),
    setting("ssl.cipher.suites", List, "", "Narrows the suites, which all have forward secrecy and AEAD"),

    optional("sasl.enabled.mechanisms", List, "Of `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` and `OAUTHBEARER`"),
    optional("sasl.jaas.config", Secret, "The users of `PLAIN`, and the `username` and `password` of the node itself"),
    setting("sasl.server.max.receive.size", at_least(1), "524288", "Largest request before a login"),
    setting("connections.max.reauth.ms", Long(0), "0", "How long a login lasts; 0 for ever"),
    setting("connection.failed.authentication.delay.ms", at_least(0), "100", "Wait before a login is refused"),
    optional("sasl.oauthbearer.jwks.endpoint.url", Text, "The issuer's keys, at an `https:`, `http:` or `file:` URL"),
    setting("sasl.oauthbearer.jwks.endpoint.refresh.ms", Long(1), "3600000", "How often they are fetched"),
    optional("sasl.oauthbearer.expected.issuer", Text, "What a token's `iss` must be"),
    optional("sasl.oauthbearer.expected.audience", List, "A token's `aud` must have one of these"),
    setting("sasl.oauthbearer.allow.unverified.issuer", Bool, "false", "Lets the expected issuer go unset"),
    setting("sasl.oauthbearer.allow.unverified.audience", Bool, "false", "Lets the expected audience go unset"),
    setting("sasl.oauthbearer.sub.claim.name", Text, "sub", "The claim that names the user"),
    setting("sasl.oauthbearer.clock.skew.seconds", at_least(0), "30", "Leeway for a token's times"),
    optional("sasl.server.callback.handler.class", OneOf(VALIDATORS), "Kafka's `OAuthBearerValidatorCallbackHandler`, which is implied, or [its unsecured one](security.md#sasl)"),
    optional("sasl.oauthbearer.token.endpoint.url", Text, "Where the node gets a token of its own, to log in to others"),
    optional("sasl.oauthbearer.client.credentials.client.id", Text, "Its client id there"),
    optional("sasl.oauthbearer.client.credentials.client.secret", Secret, "Its secret there"),
    optional("sasl.oauthbearer.scope", Text, "The scope that it asks for"),
    optional("sasl.login.callback.handler.class", OneOf(TOKEN_FETCHERS), "Kafka's `OAuthBearerLoginCallbackHandler`, which is implied"),
] }
