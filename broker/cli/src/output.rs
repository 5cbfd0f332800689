//! A command's result, built once and shown as tables for people or as JSON for scripts.

use std::io::{self, Write};
use std::time::Duration;

use console::{Alignment, Style, measure_text_width, pad_str};
use ottla_protocol::{NodeId, Offset};
use serde_json::Value;

use crate::{Exit, printable, printable_json, units};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Good,
    Warning,
    Bad,
}

/// One value, in both of its forms.
#[derive(Clone)]
pub(crate) struct Cell {
    text: String,
    json: Value,
    tone: Tone,
}

/// In JSON, a list of objects. A column's key may end in its unit, which its heading leaves to the cells.
pub(crate) struct Table {
    keys: &'static [&'static str],
    rows: Vec<Vec<Cell>>,
}

/// In JSON, an object. A report that is a bare table is that table's list.
#[derive(Default)]
pub(crate) struct Report {
    fields: Vec<(&'static str, Cell)>,
    tables: Vec<(&'static str, Table)>,
    /// What people are told in place of the rest.
    sentence: Option<String>,
    has_findings: bool,
}

/// Makes a table's row of anything that converts to cells.
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::output::Cell::from($value)),*] };
}

pub(crate) use row;

impl Cell {
    fn new(text: impl ToString, json: impl Into<Value>) -> Self {
        Self { text: text.to_string(), json: json.into(), tone: Tone::Plain }
    }

    pub(crate) fn bytes(bytes: u64) -> Self {
        Self::new(units::bytes(bytes), bytes)
    }

    pub(crate) fn list(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        let (texts, values): (Vec<_>, Vec<_>) = items.into_iter().map(Into::into).map(|it| (it.text, it.json)).unzip();
        Self::new(texts.join(","), values)
    }

    pub(crate) fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    fn shown(&self) -> String {
        if self.text.is_empty() { "-".to_owned() } else { printable(&self.text).into_owned() }
    }

    fn style(&self) -> Style {
        match self.tone {
            Tone::Plain => Style::new(),
            Tone::Good => Style::new().green(),
            Tone::Warning => Style::new().yellow(),
            Tone::Bad => Style::new().red().bold(),
        }
    }
}

macro_rules! cells {
    ($($type:ty: |$value:ident| $cell:expr;)*) => {$(
        impl From<$type> for Cell {
            fn from($value: $type) -> Self {
                $cell
            }
        }
    )*};
}

cells! {
    &str: |text| Self::new(text, text);
    &String: |text| text.as_str().into();
    String: |text| text.as_str().into();
    bool: |flag| Self::new(if flag { "yes" } else { "no" }, flag);
    i32: |number| Self::new(number, number);
    i64: |number| Self::new(number, number);
    u64: |number| Self::new(number, number);
    usize: |number| Self::new(number, number);
    NodeId: |id| id.0.into();
    &Vec<NodeId>: |ids| Self::list(ids.iter().copied());
    Offset: |offset| offset.0.into();
    Duration: |duration| Self::new(units::duration(duration), duration.as_millis() as u64);
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| Self::new("", Value::Null), Into::into)
    }
}

impl Table {
    pub(crate) fn new(keys: &'static [&'static str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let rows: Vec<_> = rows.into_iter().collect();
        assert!(rows.iter().all(|row| row.len() == keys.len()), "a row does not fit {keys:?}");
        Self { keys, rows }
    }

    fn json(&self) -> Value {
        let object =
            |row: &Vec<Cell>| Value::from_iter(self.keys.iter().zip(row).map(|(key, it)| (*key, it.json.clone())));
        self.rows.iter().map(object).collect()
    }

    pub(crate) fn text(&self) -> String {
        let mut lines = vec![String::new(); 1 + self.rows.len()];
        for (column, key) in self.keys.iter().enumerate() {
            let cells = || self.rows.iter().map(|row| &row[column]);
            let alignment = if cells().any(|cell| cell.json.is_number()) { Alignment::Right } else { Alignment::Left };
            let heading = (heading(key).to_uppercase(), Style::new().bold());
            let texts: Vec<_> = [heading].into_iter().chain(cells().map(|cell| (cell.shown(), cell.style()))).collect();
            let width = texts.iter().map(|(text, _)| measure_text_width(text)).max().unwrap_or(0);
            for (line, (text, style)) in lines.iter_mut().zip(texts) {
                *line += &pad_str(&style.apply_to(text).to_string(), width, alignment, None);
                *line += "  ";
            }
        }
        lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
    }
}

fn heading(key: &str) -> String {
    key.trim_end_matches("_bytes").trim_end_matches("_ms").replace('_', " ")
}

impl From<Table> for Report {
    fn from(table: Table) -> Self {
        Self::default().table("", table)
    }
}

impl Report {
    /// Of a change, which people need only a sentence about.
    pub(crate) fn saying(sentence: String) -> Self {
        Self { sentence: Some(sentence), ..Self::default() }
    }

    pub(crate) fn field(mut self, key: &'static str, value: impl Into<Cell>) -> Self {
        self.fields.push((key, value.into()));
        self
    }

    pub(crate) fn table(mut self, key: &'static str, table: Table) -> Self {
        self.tables.push((key, table));
        self
    }

    /// Says whether a check has found something wrong.
    pub(crate) fn with_findings(self, has_findings: bool) -> Self {
        Self { has_findings, ..self }
    }

    pub(crate) fn print(&self, format: Format) -> io::Result<Exit> {
        let text = match format {
            Format::Table => self.text(),
            Format::Json => format!("{}\n", printable_json(&format!("{:#}", self.json()))),
        };
        io::stdout().write_all(text.as_bytes())?;
        Ok(if self.has_findings { Exit::Findings } else { Exit::Done })
    }

    fn json(&self) -> Value {
        if let [("", table)] = &self.tables[..] {
            return table.json();
        }
        let fields = self.fields.iter().map(|(key, cell)| (*key, cell.json.clone()));
        Value::from_iter(fields.chain(self.tables.iter().map(|(key, table)| (*key, table.json()))))
    }

    fn text(&self) -> String {
        if let Some(sentence) = &self.sentence {
            return format!("{}\n", printable(sentence));
        }
        let width = self.fields.iter().map(|(key, _)| heading(key).len()).max().unwrap_or(0);
        let fields = self.fields.iter().map(|(key, cell)| {
            let label = Style::new().bold().apply_to(heading(key).to_uppercase());
            format!("{label:width$}  {}\n", cell.style().apply_to(cell.shown()))
        });
        let tables = self.tables.iter().filter(|(key, table)| key.is_empty() || !table.rows.is_empty());
        let parts = [fields.collect::<String>()].into_iter().chain(tables.map(|(_, table)| table.text()));
        units::list(parts.filter(|part| !part.is_empty()), "\n")
    }
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;

    #[test]
    fn one_report_has_two_forms() {
        console::set_colors_enabled(false);
        let rows =
            [row!["日本\u{1b}[2J", Cell::bytes(2048), &vec![NodeId(1), NodeId(2)]], row!["b", None::<u64>, &vec![]]];
        let table = Table::new(&["name", "size_bytes", "in_sync"], rows);
        let report = Report::default().field("cluster", "c").field("ok", true).table("topics", table);
        expect![[r#"
            CLUSTER  c
            OK       yes

            NAME               SIZE  IN SYNC
            日本\u{1b}[2J  2.00 KiB  1,2
            b                     -  -
        "#]]
        .assert_eq(&report.text());
        expect![[r#"{"cluster":"c","ok":true,"topics":[{"in_sync":[1,2],"name":"日本\u001b[2J","size_bytes":2048},{"in_sync":[],"name":"b","size_bytes":null}]}"#]]
            .assert_eq(&report.json().to_string());
    }
}
