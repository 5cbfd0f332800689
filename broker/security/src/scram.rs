//! SCRAM (RFC 5802), at both ends. As in Kafka, a password is taken as it is, without SASLprep.

use std::num::NonZero;
use std::ops::RangeInclusive;

use aws_lc_rs::{constant_time, digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ottla_metadata::records::UserScramCredentialRecord as Credential;

/// What Kafka takes.
pub const ITERATIONS: RangeInclusive<i32> = 4096..=16384;
/// It is kept until the proof comes, from a client that is still a stranger.
const GREETING_BYTES_MAX: usize = 4096;

/// Numbered as in the admin APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

impl Hash {
    pub fn from_wire(code: i8) -> Option<Self> {
        [Self::Sha256, Self::Sha512].into_iter().find(|&hash| hash as i8 == code)
    }

    /// What an admin client sends in place of the password.
    pub fn salted_password(self, password: &str, salt: &[u8], iterations: i32) -> Vec<u8> {
        let algorithm = if self == Self::Sha256 { pbkdf2::PBKDF2_HMAC_SHA256 } else { pbkdf2::PBKDF2_HMAC_SHA512 };
        let mut salted = vec![0; self.hmac().digest_algorithm().output_len()];
        let iterations = u32::try_from(iterations).ok().and_then(NonZero::new).unwrap_or(NonZero::<u32>::MIN);
        pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
        salted
    }

    /// What the cluster keeps, which is not enough to log in with.
    pub fn credential(self, name: &str, salt: &[u8], salted_password: &[u8], iterations: i32) -> Credential {
        Credential {
            name: name.to_owned(),
            mechanism: self as i8,
            salt: salt.to_vec().into(),
            stored_key: self.digest(&self.sign(salted_password, "Client Key")).into(),
            server_key: self.sign(salted_password, "Server Key").into(),
            iterations,
        }
    }

    fn hmac(self) -> hmac::Algorithm {
        if self == Self::Sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 }
    }

    fn sign(self, key: &[u8], message: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hmac(), key), message.as_bytes()).as_ref().to_vec()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.hmac().digest_algorithm(), bytes).as_ref().to_vec()
    }
}

/// Random text, for a salt or a nonce.
pub fn random_text() -> String {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).expect("the kernel has random numbers");
    BASE64.encode(bytes)
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// The values of the leading attributes, which must have these names.
fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let mut parts = message.split(',');
    let values: Option<Vec<_>> = names.iter().map(|name| parts.next()?.strip_prefix(name)?.strip_prefix('=')).collect();
    values?.try_into().ok()
}

/// Splits off the header that SCRAM and OAUTHBEARER begin with, and gives whom it asks to act as.
pub(crate) fn split_header(message: &str) -> Option<(Option<String>, &str)> {
    let (act_as, rest) = message.strip_prefix("n,").or_else(|| message.strip_prefix("y,"))?.split_once(',')?;
    Some((if act_as.is_empty() { None } else { Some(unescape(act_as.strip_prefix("a=")?)) }, rest))
}

fn unescape(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

/// A client's first message.
pub(crate) struct Greeting<'a> {
    pub(crate) user: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

/// A server that has sent its challenge.
pub(crate) struct Challenged {
    hash: Hash,
    credential: Credential,
    header: String,
    client_nonce: String,
    nonce: String,
    transcript: String,
}

impl<'a> Greeting<'a> {
    pub(crate) fn parse(message: &'a str) -> Result<Self, &'static str> {
        if message.len() > GREETING_BYTES_MAX {
            return Err("the first message is too long");
        }
        let parsed =
            split_header(message).and_then(|(act_as, bare)| Some((act_as, bare, attributes(bare, ["n", "r"])?)));
        let (act_as, bare, [user, nonce]) = parsed.ok_or("the first message is malformed")?;
        let user = unescape(user);
        if act_as.is_some_and(|other| other != user) {
            return Err("it asks to act as another user");
        }
        if bare.split(',').any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err("there are no delegation tokens");
        }
        Ok(Self { user, header: &message[..message.len() - bare.len()], bare, nonce })
    }

    pub(crate) fn challenge(self, hash: Hash, credential: &Credential, own_nonce: &str) -> (Challenged, String) {
        let nonce = format!("{}{own_nonce}", self.nonce);
        let challenge = format!("r={nonce},s={},i={}", BASE64.encode(&credential.salt), credential.iterations);
        let (header, client_nonce, transcript) =
            (self.header.into(), self.nonce.into(), format!("{},{challenge}", self.bare));
        (Challenged { hash, credential: credential.clone(), header, client_nonce, nonce, transcript }, challenge)
    }
}

impl Challenged {
    pub(crate) fn credential(&self) -> &Credential {
        &self.credential
    }

    /// Returns the server's own proof.
    pub(crate) fn verify(&self, message: &str) -> Result<String, &'static str> {
        let parsed = message
            .rsplit_once(",p=")
            .and_then(|(signed, proof)| Some((signed, attributes(signed, ["c", "r"])?, BASE64.decode(proof).ok()?)));
        let (signed, [header, nonce], proof) = parsed.ok_or("the final message is malformed")?;
        // librdkafka before 2.6.1 sends its own part of the nonce twice.
        let is_ours = nonce == self.nonce || nonce.strip_prefix(&self.client_nonce) == Some(&self.nonce);
        if !is_ours || header != BASE64.encode(&self.header) {
            return Err("the final message belongs to another exchange");
        }
        let (hash, transcript) = (self.hash, format!("{},{signed}", self.transcript));
        let signature = hash.sign(&self.credential.stored_key, &transcript);
        let stored_key = hash.digest(&xor(&proof, &signature));
        if proof.len() != signature.len()
            || constant_time::verify_slices_are_equal(&stored_key, &self.credential.stored_key).is_err()
        {
            return Err("the password is wrong");
        }
        Ok(format!("v={}", BASE64.encode(hash.sign(&self.credential.server_key, &transcript))))
    }
}

/// A client's side of one exchange.
pub struct Client {
    hash: Hash,
    nonce: String,
    bare: String,
}

impl Client {
    pub fn new(hash: Hash, user: &str, nonce: String) -> Self {
        Self { hash, bare: format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C")), nonce }
    }

    pub fn greeting(&self) -> String {
        format!("n,,{}", self.bare)
    }

    /// The final message, and the answer by which the server shows that it knows the user. None for a bad challenge.
    pub fn prove(&self, password: &str, challenge: &str) -> Option<(String, String)> {
        let [nonce, salt, iterations] = attributes(challenge, ["r", "s", "i"])?;
        let iterations =
            iterations.parse().ok().filter(|count| ITERATIONS.contains(count) && nonce.starts_with(&self.nonce))?;
        let (hash, signed) = (self.hash, format!("c=biws,r={nonce}"));
        let salted = hash.salted_password(password, &BASE64.decode(salt).ok()?, iterations);
        let (keys, transcript) =
            (hash.credential("", &[], &salted, iterations), format!("{},{challenge},{signed}", self.bare));
        let proof = xor(&hash.sign(&salted, "Client Key"), &hash.sign(&keys.stored_key, &transcript));
        let expected = BASE64.encode(hash.sign(&keys.server_key, &transcript));
        Some((format!("{signed},p={}", BASE64.encode(proof)), format!("v={expected}")))
    }
}

/// Reads the argument of `format --add-scram`, such as `SCRAM-SHA-512=[name=alice,password=secret]`.
pub fn parse_credential(argument: &str) -> Result<Credential, String> {
    const FORM: &str = "expected SCRAM-SHA-256=[name=NAME,password=PASSWORD] or the same for SCRAM-SHA-512";
    let (mechanism, list) = argument.trim().split_once('=').ok_or(FORM)?;
    let Ok(crate::sasl::Mechanism::Scram(hash)) = mechanism.parse() else { return Err(FORM.into()) };
    let pairs = list.strip_prefix('[').and_then(|list| list.strip_suffix(']')).ok_or(FORM)?.split(',').map(|pair| {
        let (key, value) = pair.trim().split_once('=')?;
        let value = value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value);
        ["name", "password", "salt", "saltedpassword", "iterations"].contains(&key).then_some((key, value))
    });
    let given: std::collections::BTreeMap<_, _> = pairs.collect::<Option<_>>().ok_or(FORM)?;
    let bytes =
        |key| given.get(key).map(|text| BASE64.decode(text).map_err(|_| format!("{key} is not base64"))).transpose();
    let iterations = given.get("iterations").map_or(Some(*ITERATIONS.start()), |text| text.parse().ok());
    let iterations =
        iterations.filter(|count| ITERATIONS.contains(count)).ok_or(format!("iterations are {ITERATIONS:?}"))?;
    let (salt, salted) = match (given.get("password"), bytes("salt")?, bytes("saltedpassword")?) {
        (Some(password), salt, None) => {
            let salt = salt.unwrap_or_else(|| random_text().into());
            (salt.clone(), hash.salted_password(password, &salt, iterations))
        }
        (None, Some(salt), Some(salted)) => (salt, salted),
        _ => return Err("give either a password, or a salt and a saltedpassword".into()),
    };
    Ok(hash.credential(given.get("name").filter(|name| !name.is_empty()).ok_or(FORM)?, &salt, &salted, iterations))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn challenge(client: &Client) -> (Challenged, String) {
        let credential =
            parse_credential("SCRAM-SHA-256=[name=user, password=pencil,salt=\"W22ZaJ0SNY7soEsUEjb6gQ==\"]");
        Greeting::parse(&client.greeting()).unwrap().challenge(
            Hash::Sha256,
            &credential.unwrap(),
            "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0",
        )
    }

    #[test]
    fn both_ends_give_the_values_of_rfc_7677() {
        let client = Client::new(Hash::Sha256, "user", "rOprNGfwEbeRWgbNEkqO".to_owned());
        let (server, challenge) = challenge(&client);
        let (proof, expected) = client.prove("pencil", &challenge).unwrap();
        assert!(proof.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(server.verify(&proof), Ok(expected));
        assert_eq!(server.verify(&client.prove("pen", &challenge).unwrap().0), Err("the password is wrong"));
    }

    #[test]
    fn no_changed_proof_passes() {
        let (client, mut random) = (Client::new(Hash::Sha256, "a=b,c", random_text()), fastrand::Rng::with_seed(3));
        assert_eq!(Greeting::parse(&client.greeting()).unwrap().user, "a=b,c");
        let (server, challenge) = challenge(&client);
        let (proof, _) = client.prove("pencil", &challenge).unwrap();
        for _ in 0..2000 {
            let (mut changed, at) = (proof.clone(), random.usize(..proof.len()));
            let end = random.usize(at..=proof.len());
            changed.replace_range(at..end, random.choice(["", "A", ",", "=", "é", ",p="]).unwrap());
            assert_eq!(server.verify(&changed).is_ok(), changed == proof, "{changed}");
        }
    }
}
