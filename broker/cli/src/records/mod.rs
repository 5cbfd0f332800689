//! Records on their way between lines of text and a topic.

mod consumer;
mod input;
mod json;
mod producer;

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use ottla_protocol::Timestamp;

pub(crate) use self::consumer::Consumer;
pub(crate) use self::input::{Input, InputFormat};
pub(crate) use self::json::JsonRecord;
pub(crate) use self::producer::Producer;

/// One that is yet to be written.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Record {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub(crate) timestamp: Option<Timestamp>,
}

/// Text without its byte-order mark, and in UTF-8 if that mark said UTF-16.
pub(crate) fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// A tab is the commonest separator, and hard to type in a shell.
pub(crate) fn unescape_separator(text: &str) -> String {
    text.replace("\\t", "\t")
}
