//! Why bytes are not a frame or a manifest.

/// Each message begins with the error's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("oversized_frame: a frame of {length} bytes is past the limit of {limit}")]
    Oversized { length: usize, limit: usize },
    #[error("truncated_frame: it ends before its last field")]
    Truncated,
    #[error("trailing_bytes: {0} follow its last field")]
    Trailing(usize),
    #[error("invalid_frame: {0}")]
    Invalid(&'static str),
    #[error("invalid_manifest: {0}")]
    Manifest(&'static str),
    #[error("invalid_payload: {0}")]
    Payload(&'static str),
}

impl From<postcard::Error> for WireError {
    fn from(error: postcard::Error) -> Self {
        match error {
            postcard::Error::DeserializeUnexpectedEnd => Self::Truncated,
            _ => Self::Invalid("a field has a value that its type does not"),
        }
    }
}

/// The cause of the first of these that does not hold.
pub fn check<const N: usize>(conditions: [(bool, &'static str); N]) -> Result<(), &'static str> {
    conditions.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, cause)| Err(cause))
}
