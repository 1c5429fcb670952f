//! How frames are delimited on a stream: a header, the frame, and then any inline payload.

use crate::WireError;
use crate::frame::check_length;

/// A larger payload goes in sealed memory.
pub const MAX_INLINE: usize = 64 << 10;
const SEALED: u32 = u32::MAX;

/// Two little-endian `u32`s, so that nothing is allocated for a length that has not been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub frame: usize,
    pub payload: Carriage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carriage {
    /// This many bytes follow the frame.
    Inline(usize),
    /// A descriptor comes with the header.
    Sealed,
}

impl Header {
    pub const LENGTH: usize = 8;

    pub fn encode(self) -> [u8; Self::LENGTH] {
        let payload = if let Carriage::Inline(length) = self.payload { length as u64 } else { SEALED.into() };
        (self.frame as u64 | payload << 32).to_le_bytes()
    }

    pub fn decode([a, b, c, d, payload @ ..]: [u8; Self::LENGTH], max_frame: usize) -> Result<Self, WireError> {
        let frame = u32::from_le_bytes([a, b, c, d]) as usize;
        check_length(frame, max_frame)?;
        match u32::from_le_bytes(payload) {
            SEALED => Ok(Self { frame, payload: Carriage::Sealed }),
            length if length as usize <= MAX_INLINE => Ok(Self { frame, payload: Carriage::Inline(length as usize) }),
            _ => Err(WireError::Payload("more than 64 KiB is inline")),
        }
    }

    /// Of the header, the frame and the inline payload together.
    pub fn packet_length(self) -> usize {
        Self::LENGTH + self.frame + if let Carriage::Inline(length) = self.payload { length } else { 0 }
    }
}
