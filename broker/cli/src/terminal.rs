//! A person's terminal: text that cannot command it, questions, and progress.

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::exit::Misuse;
use crate::output::Table;

/// Whether a character would move the cursor, begin an escape sequence or reorder the line.
fn is_command(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, needs_it: impl Fn(char) -> bool, write: impl Fn(&mut String, char)) -> Cow<'_, str> {
    if !text.contains(&needs_it) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    text.chars().for_each(|c| if needs_it(c) { write(&mut out, c) } else { out.push(c) });
    out.into()
}

/// Spells out the characters that a terminal would obey, so that text stays on its line and shows as what it is.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, is_command, |out, c| out.extend(c.escape_default()))
}

/// The same JSON, with escapes for those of them that JSON allows in a string.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escape(json, |c| c != '\n' && is_command(c), |out, c| *out += &format!("\\u{:04x}", u32::from(c)))
}

/// Says something that is not the command's result.
pub(crate) fn note(text: impl AsRef<str>) {
    eprintln!("{}", printable(text.as_ref()));
}

/// Leave to do what cannot be undone.
#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Shows what would be done before it asks.
    pub(crate) fn ask_about(&self, plan: &Table, question: &str) -> Result<()> {
        if !self.yes {
            eprintln!("{}", plan.text());
        }
        self.ask(question)
    }

    pub(crate) fn ask(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!(Misuse(format!("{question} There is no terminal to ask: pass --yes")));
        }
        eprint!("{} [y/N] ", printable(question));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => bail!("nothing was changed"),
        }
    }
}

/// Ctrl-C or SIGTERM, for work that has to tidy up. From its making on, neither ends the process.
pub(crate) struct Interruption([Signal; 2]);

impl Interruption {
    pub(crate) fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub(crate) async fn comes(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// A bar of bytes on standard error, if that is a terminal. It goes when it is dropped.
pub(crate) fn bytes_bar(total: u64) -> ProgressBar {
    styled(ProgressBar::new(total), "{bar:32.cyan/dim} {binary_bytes} of {binary_total_bytes}, {eta} left  {msg}")
}

/// A count of records on standard error, if that is a terminal. It goes when it is dropped.
pub(crate) fn records_counter() -> ProgressBar {
    styled(ProgressBar::no_length(), "{spinner:.cyan} {human_pos} records in {elapsed}")
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are ours");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\u{1b}[2J\r\n\u{9b}31m\u{7f}\u{202e}日本";

    #[test]
    fn commands_to_a_terminal_are_spelled_out() {
        assert_eq!(printable(HOSTILE), r"é\u{1b}[2J\r\n\u{9b}31m\u{7f}\u{202e}日本");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let json = serde_json::to_string_pretty(&[HOSTILE]).unwrap();
        let shown = printable_json(&json);
        assert!(!shown.contains(|c| c != '\n' && is_command(c)));
        assert_eq!(serde_json::from_str::<[String; 1]>(&shown).unwrap(), [HOSTILE]);
    }
}
