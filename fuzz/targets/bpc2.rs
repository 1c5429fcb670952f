//! Any bytes, as a frame, a manifest and a stream. What is accepted must encode to something that means the same.

#![no_main]

use counterfoil_plugin::channel::Reader;
use counterfoil_plugin::{Frame, MAX_FRAME, Manifest, WireError};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(frame) = Frame::decode(bytes, MAX_FRAME) {
        assert_eq!(frame.encode(MAX_FRAME).and_then(|again| Frame::decode(&again, MAX_FRAME)), Ok(frame));
    }
    if let Ok(manifest) = Manifest::decode(bytes) {
        assert_eq!(manifest.encode().and_then(|again| Manifest::decode(&again)), Ok(manifest));
    }
    assert_eq!(frames(bytes, usize::MAX), frames(bytes, 3), "how a stream is split must not matter");
});

fn frames(stream: &[u8], piece_length: usize) -> Result<Vec<Frame>, WireError> {
    let (mut reader, mut frames) = (Reader::default(), Vec::new());
    for piece in stream.chunks(piece_length) {
        reader.extend(piece);
        while let Some(packet) = reader.take()? {
            frames.push(packet.frame);
        }
    }
    reader.finish().map(|()| frames)
}
