//! Error codes, and their wire form in which zero means success.

pub use kafka_protocol::ResponseError as ErrorCode;

/// Reads a wire code.
pub fn from_code(code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

/// The wire code for an outcome.
pub fn code_of<T>(result: &Result<T, ErrorCode>) -> i16 {
    result.as_ref().err().map_or(0, ErrorCode::code)
}
