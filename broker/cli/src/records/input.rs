//! Cuts input into records.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};

use super::{JsonRecord, Record};

/// Far more than a broker takes by default. A file with no line ends must not fill the memory.
const LINE_BYTES_MAX: usize = 100 << 20;
/// About what is handed on at once, when that much is waiting.
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum InputFormat {
    /// Lines of text, less the space around them; empty ones are skipped
    Text,
    /// Every byte between two line feeds, as it is
    Raw,
    /// An object on each line, as `consume -o json` prints
    Json,
}

/// Gives as many records at a time as can be had without waiting, and ends after an error.
pub(crate) struct Input<R> {
    source: BufReader<R>,
    format: InputFormat,
    key_separator: Option<String>,
    lines: u64,
    /// Given after the records that came before it.
    ending: Option<Result<()>>,
}

impl<R: Read> Input<R> {
    pub(crate) fn new(source: R, format: InputFormat, key_separator: Option<String>) -> Self {
        Self { source: BufReader::with_capacity(CHUNK_BYTES, source), format, key_separator, lines: 0, ending: None }
    }

    /// Returns whether there may be more.
    fn fill(&mut self, records: &mut Vec<Record>) -> Result<bool> {
        let mut bytes = Vec::new();
        while records.is_empty() || self.source.buffer().contains(&b'\n') {
            bytes.clear();
            if (&mut self.source).take(LINE_BYTES_MAX as u64).read_until(b'\n', &mut bytes).context("cannot read")? == 0
            {
                return Ok(false);
            }
            ensure!(bytes.len() < LINE_BYTES_MAX, "line {} is longer than {LINE_BYTES_MAX} bytes", self.lines + 1);
            let (text, is_raw) = (bytes.strip_suffix(b"\n").unwrap_or(&bytes), self.format == InputFormat::Raw);
            let text = if is_raw { text } else { text.strip_suffix(b"\r").unwrap_or(text) };
            for line in text.split(|&byte| byte == b'\r' && !is_raw) {
                self.lines += 1;
                records.extend(self.parse(line).with_context(|| format!("line {}", self.lines))?);
            }
        }
        Ok(true)
    }

    fn parse(&self, line: &[u8]) -> Result<Option<Record>> {
        let (key, value) = match self.format {
            InputFormat::Raw => self.split(line)?,
            _ if line.trim_ascii().is_empty() => return Ok(None),
            InputFormat::Json => return JsonRecord::parse(line.trim_ascii()).map(Some),
            InputFormat::Text => {
                let is_text = str::from_utf8(line).is_ok() && !line.contains(&0);
                ensure!(is_text, "it is not UTF-8 text: convert it, or pass --input raw to send its bytes as they are");
                let (key, value) = self.split(line)?;
                (key.map(<[u8]>::trim_ascii), value.trim_ascii())
            }
        };
        Ok(Some(Record { key: key.map(Into::into), value: Some(value.into()), ..Record::default() }))
    }

    fn split<'a>(&self, line: &'a [u8]) -> Result<(Option<&'a [u8]>, &'a [u8])> {
        let Some(separator) = &self.key_separator else { return Ok((None, line)) };
        // With a space as the separator, one that strays to the front must not make an empty key.
        let line = if self.format == InputFormat::Text && separator == " " { line.trim_ascii_start() } else { line };
        let at = line.windows(separator.len()).position(|window| window == separator.as_bytes());
        let at = at.with_context(|| format!("it has no {separator:?} after its key"))?;
        Ok((Some(&line[..at]), &line[at + separator.len()..]))
    }
}

impl<R: Read> Iterator for Input<R> {
    type Item = Result<Vec<Record>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut records = Vec::new();
        if self.ending.is_none() {
            self.ending = self.fill(&mut records).map(|has_more| (!has_more).then_some(())).transpose();
        }
        if records.is_empty() { self.ending.replace(Ok(()))?.err().map(Err) } else { Some(Ok(records)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::decoded;

    /// Each record as KEY=VALUE, and then the error if there is one.
    fn read(bytes: &[u8], format: InputFormat, separator: Option<&str>) -> Vec<String> {
        let source: Box<dyn Read> = if format == InputFormat::Raw { Box::new(bytes) } else { Box::new(decoded(bytes)) };
        let text = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or("null".into(), |it| it.escape_ascii().to_string());
        let chunks = Input::new(source, format, separator.map(Into::into)).flat_map(|chunk| match chunk {
            Ok(records) => records.iter().map(|it| format!("{}={}", text(&it.key), text(&it.value))).collect(),
            Err(error) => vec![format!("{error:#}")],
        });
        chunks.collect()
    }

    #[test]
    fn text_reads_the_same_however_it_was_saved() {
        let utf16: Vec<_> = "\u{feff}a:1\r\nb:2 3\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = ["a:1\nb:2 3", "\u{feff}a:1\r\nb:2 3\r\n", "a:1\rb:2 3\r", "\n  a : 1\t\n \n\nb:2 3 \n\n"];
        for bytes in saved.map(str::as_bytes).into_iter().chain([&utf16[..]]) {
            assert_eq!(read(bytes, InputFormat::Text, Some(":")), ["a=1", "b=2 3"]);
        }
    }

    #[test]
    fn raw_keeps_every_byte() {
        assert_eq!(read(b" a\r\n\n\xff", InputFormat::Raw, None), [r"null= a\r", "null=", r"null=\xff"]);
    }

    #[test]
    fn a_bad_line_is_named_after_those_before_it() {
        let lines = read(b"a:1\r\n\r\nb\r\nc:3\r\n", InputFormat::Text, Some(":"));
        assert_eq!(lines, ["a=1", r#"line 3: it has no ":" after its key"#]);
        assert!(read(b"caf\xe9\n", InputFormat::Text, None)[0].starts_with("line 1: it is not UTF-8"));
        assert!(read(br#"{"id": 1}"#, InputFormat::Json, None)[0].starts_with("line 1: unknown field `id`"));
    }

    #[test]
    fn json_has_tombstones_and_binary() {
        assert_eq!(read(br#"{"key": {"base64": "/w=="}, "value": null}"#, InputFormat::Json, None), [r"\xff=null"]);
    }
}
