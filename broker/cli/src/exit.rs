//! What a script learns from the exit code.

use std::io;
use std::process::ExitCode;

use ottla_client::admin::AdminError;

use crate::cluster::Unreachable;
use crate::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// As clap has it.
    Misused = 2,
    Unreachable = 3,
    /// A check ran to its end, and found something wrong.
    Findings = 4,
}

/// A command line that cannot be carried out as it stands.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Misuse(pub(crate) String);

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Says on standard error what went wrong.
pub fn report_failure(error: &anyhow::Error) -> Exit {
    // Whoever read our output has had enough, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return Exit::Done;
    }
    eprintln!("error: {}", printable(&format!("{error:#}")));
    if error.is::<Misuse>() {
        Exit::Misused
    } else if error.is::<Unreachable>() || matches!(error.downcast_ref(), Some(AdminError::Client(_))) {
        Exit::Unreachable
    } else {
        Exit::Failed
    }
}
