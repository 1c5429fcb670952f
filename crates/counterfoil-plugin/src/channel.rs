//! Frames and their payloads on a Unix stream socket. Each step makes one system call, so the socket may block or not.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::thread;

use bytes::{Buf, Bytes, BytesMut};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use crate::{Carriage, Frame, Hash, Header, MAX_FRAME, MAX_INLINE, WireError, content_id, sealed};

const READ_SIZE: usize = 64 << 10;
/// A descriptor comes with its own packet, so more than a few that wait are strays.
const MAX_WAITING_FILES: usize = 4;

#[cfg(target_os = "linux")]
const FLAGS: (RecvFlags, SendFlags) = (RecvFlags::CMSG_CLOEXEC, SendFlags::NOSIGNAL);
#[cfg(not(target_os = "linux"))]
const FLAGS: (RecvFlags, SendFlags) = (RecvFlags::empty(), SendFlags::empty());

pub struct Packet {
    pub frame: Frame,
    pub payload: Payload,
}

pub enum Payload {
    Inline(Bytes),
    Sealed(File),
}

impl Payload {
    pub const NONE: Self = Self::Inline(Bytes::new());

    /// Returns its content id too.
    pub fn new(content: &Bytes) -> io::Result<(Hash, Self)> {
        let (id, payload) = while_hashing(content, || match content.len() {
            ..=MAX_INLINE => Ok(Self::Inline(content.clone())),
            _ => sealed::new("payload", content).map(Self::Sealed),
        });
        Ok((id, payload?))
    }

    /// What an Invoke says of it.
    pub fn lease(&self) -> Option<String> {
        matches!(self, Self::Sealed(_)).then(|| "memfd".into())
    }

    pub fn into_bytes(self) -> Result<Bytes, WireError> {
        match self {
            Self::Inline(content) => Ok(content),
            Self::Sealed(file) => {
                sealed::map(&file).or(Err(WireError::Payload("its lease is not a sealed memfd that can be mapped")))
            }
        }
    }
}

/// Does some work, and finds a payload's content id: on another thread meanwhile, if it is large enough to be worth one.
pub fn while_hashing<T>(content: &[u8], work: impl FnOnce() -> T) -> (Hash, T) {
    if content.len() < 1 << 20 {
        return (content_id(content), work());
    }
    thread::scope(|scope| {
        let (hashing, outcome) = (thread::Builder::new().spawn_scoped(scope, || content_id(content)), work());
        (hashing.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| content_id(content)), outcome)
    })
}

pub struct Reader {
    pub max_frame: usize,
    scratch: Box<[u8]>,
    received: BytesMut,
    files: VecDeque<File>,
}

impl Default for Reader {
    fn default() -> Self {
        let scratch = vec![0; READ_SIZE].into();
        Self { max_frame: MAX_FRAME, scratch, received: BytesMut::new(), files: VecDeque::new() }
    }
}

impl Reader {
    /// Reads once. Returns false at the end of the stream.
    pub fn fill(&mut self, socket: impl AsFd) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let read =
            retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(&mut self.scratch)], &mut control, FLAGS.0))?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.files.extend(descriptors.map(File::from));
            }
        }
        self.received.extend_from_slice(self.scratch.split_at(read.bytes).0);
        Ok(read.bytes > 0)
    }

    /// For bytes that come from elsewhere than a socket.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.received.extend_from_slice(bytes);
    }

    /// The next packet, if all of it has been read. After an error the stream is of no more use.
    pub fn take(&mut self) -> Result<Option<Packet>, WireError> {
        if self.files.len() > MAX_WAITING_FILES {
            return Err(WireError::Payload("descriptors came that no packet uses"));
        }
        let header = self.received.first_chunk().map(|bytes| Header::decode(*bytes, self.max_frame)).transpose()?;
        let Some(header) = header.filter(|header| header.packet_length() <= self.received.len()) else {
            return Ok(None);
        };
        self.received.advance(Header::LENGTH);
        let frame = Frame::decode(&self.received.split_to(header.frame), self.max_frame)?;
        let payload = match header.payload {
            Carriage::Inline(length) => Payload::Inline(self.received.split_to(length).freeze()),
            Carriage::Sealed => {
                Payload::Sealed(self.files.pop_front().ok_or(WireError::Payload("its lease is missing"))?)
            }
        };
        Ok(Some(Packet { frame, payload }))
    }

    /// Checks that the stream has ended between packets.
    pub fn finish(&self) -> Result<(), WireError> {
        if self.received.is_empty() { Ok(()) } else { Err(WireError::Truncated) }
    }
}

/// Packets that wait together go out in one write.
#[derive(Default)]
pub struct Writer(VecDeque<(BytesMut, Option<File>)>);

impl Writer {
    /// `frame` has been encoded.
    pub fn push(&mut self, frame: &[u8], payload: Payload) {
        let (inline, carriage, file) = match payload {
            Payload::Inline(content) => (content.clone(), Carriage::Inline(content.len()), None),
            Payload::Sealed(file) => (Bytes::new(), Carriage::Sealed, Some(file)),
        };
        let header = Header { frame: frame.len(), payload: carriage };
        if file.is_some() || self.0.is_empty() {
            self.0.push_back((BytesMut::with_capacity(header.packet_length()), file));
        }
        if let Some((bytes, _)) = self.0.back_mut() {
            [&header.encode(), frame, &inline].into_iter().for_each(|part| bytes.extend_from_slice(part));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// After `WouldBlock`, what is left stays queued.
    pub fn flush(&mut self, socket: impl AsFd) -> io::Result<()> {
        while let Some((bytes, file)) = self.0.front_mut() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let (descriptor, mut control) = (file.as_ref().map(File::as_fd), SendAncillaryBuffer::new(&mut space));
            if descriptor.is_some() {
                control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
            }
            let sent = retry_on_intr(|| sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, FLAGS.1))?;
            bytes.advance(sent);
            *file = None;
            if bytes.is_empty() {
                self.0.pop_front();
            }
        }
        Ok(())
    }
}
