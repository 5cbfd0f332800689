//! `ottla user`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use console::Term;
use ottla_client::Connection;
use ottla_client::admin::ScramCredential;
use ottla_security::scram::{Hash, ITERATIONS};

use crate::Cluster;
use crate::output::{Report, Table, row};
use crate::records::decoded;
use crate::terminal::Consent;

const MECHANISMS: [(&str, Hash); 2] = [("SCRAM-SHA-256", Hash::Sha256), ("SCRAM-SHA-512", Hash::Sha512)];
const PASSWORD_BYTES_MAX: u64 = 4096;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List users
    #[command(alias = "ls")]
    List,
    /// Create a user or change its password, which is asked for, or read from standard input
    #[command(alias = "create")]
    Set {
        user: String,
        #[arg(short, long, default_value = "SCRAM-SHA-512", value_parser = mechanism)]
        mechanism: Hash,
        #[arg(long, default_value_t = *ITERATIONS.start())]
        iterations: i32,
    },
    /// Delete a user's passwords; its ACLs stay
    Delete {
        user: String,
        #[command(flatten)]
        consent: Consent,
    },
}

fn mechanism(text: &str) -> Result<Hash, &'static str> {
    let found = MECHANISMS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, hash)| *hash).ok_or("expected SCRAM-SHA-256 or SCRAM-SHA-512")
}

fn name_of(hash: Hash) -> &'static str {
    MECHANISMS.iter().find(|it| it.1 == hash).expect("each hash has its mechanism").0
}

pub(super) async fn run(command: Command, cluster: &Cluster) -> Result<Report> {
    match command {
        Command::List => {
            let mut all = cluster.ask(Connection::scram_credentials).await?;
            all.sort_by(|a, b| (&a.user, name_of(a.hash)).cmp(&(&b.user, name_of(b.hash))));
            let rows = all.iter().map(|it| row![&it.user, name_of(it.hash), it.iterations]);
            Ok(Table::new(&["user", "mechanism", "iterations"], rows).into())
        }
        Command::Set { user, mechanism: hash, iterations } => {
            ensure!(
                ITERATIONS.contains(&iterations),
                "--iterations must be from {} to {}",
                ITERATIONS.start(),
                ITERATIONS.end()
            );
            let (password, credential) = (password()?, ScramCredential { user, hash, iterations });
            cluster.ask(async |broker| broker.set_scram_password(&credential, &password).await).await?;
            let (user, mechanism) = (credential.user, name_of(hash));
            let report = Report::saying(format!("Set the {mechanism} password of {user}."));
            Ok(report.field("user", user).field("mechanism", mechanism))
        }
        Command::Delete { user, consent } => {
            let mut own = cluster.ask(Connection::scram_credentials).await?;
            own.retain(|credential| credential.user == user);
            ensure!(!own.is_empty(), "there is no user {user:?}");
            consent.ask(&format!("Delete user {user}?"))?;
            for credential in own {
                cluster.any(async |broker| broker.delete_scram_password(&user, credential.hash).await).await?;
            }
            Ok(Report::saying(format!("Deleted user {user}.")).field("deleted", user))
        }
    }
}

/// Never an argument, which other users of the machine could see.
fn password() -> Result<String> {
    let password = if io::stdin().is_terminal() {
        let ask = |prompt| Term::stderr().write_str(prompt).and_then(|()| Term::stderr().read_secure_line());
        let password = ask("Password: ")?;
        ensure!(ask("Again: ")? == password, "the passwords differ");
        password
    } else {
        let text =
            io::read_to_string(decoded(io::stdin()).take(PASSWORD_BYTES_MAX)).context("cannot read the password")?;
        ensure!(text.len() < PASSWORD_BYTES_MAX as usize, "a password must be shorter than {PASSWORD_BYTES_MAX} bytes");
        text.trim_end_matches(['\r', '\n']).to_owned()
    };
    ensure!(!password.is_empty(), "the password is empty");
    ensure!(!password.contains(['\r', '\n']), "the password has more than one line");
    Ok(password)
}
