use proptest::prelude::*;

use super::*;

const UNSIGNED_MANIFEST: &str = "020761646170746572005fa466d3aca1339e2b305a3b2f42e87e33d0b926e541f9805277036d61e2fb9d\
                                 01066578706f7274e8078827f403dc0be8076404808004000008746573742d6b6579";

fn manifest() -> Manifest {
    let contract = Contract {
        startup_ms: 1000,
        request_ms: 5000,
        heartbeat_interval_ms: 500,
        heartbeat_grace_ms: 1500,
        teardown_ms: 1000,
        kill_grace_ms: 100,
        max_in_flight: 4,
        max_frame: 65536,
        teardown: Teardown::GracefulThenKill,
    };
    let (executable, capabilities) = (executable_digest(b"executable"), vec!["export".into()]);
    Manifest::signed("adapter".into(), executable, capabilities, contract, "test-key".into(), |_| vec![9; 64]).unwrap()
}

fn invoke() -> Invoke {
    let capability = "export".into();
    Invoke { request: 1, invocation: [7; 32], capability, payload: [0; 32], lease: None, deadline: 123 }
}

fn complete(output: Option<Hash>, receipt: usize, failure: Option<Failure>) -> Frame {
    Frame::Complete(Complete { request: 1, output, receipt: vec![0; receipt], failure })
}

fn every_frame() -> Vec<Frame> {
    vec![
        Frame::Hello { manifest: manifest(), nonce: [1; 32], deadline: 5 },
        Frame::Ready { nonce: [1; 32], process: 300 },
        Frame::Invoke(Invoke { lease: Some("memfd".into()), ..invoke() }),
        complete(None, 3, Some(Failure::new("full", "é").retryable())),
        Frame::Heartbeat { sequence: 0, time: u64::MAX },
        Frame::Cancel { request: 1, deadline: 2 },
        Frame::Shutdown { reason: "upgrade".into(), deadline: 2 },
        Frame::Ack { request: Some(1), lifecycle: Lifecycle::Draining },
    ]
}

#[test]
fn the_executable_digest_is_that_of_the_vector() {
    assert_eq!(
        hex::encode(executable_digest(b"abc")),
        "ed251c0f1eb9c77c6b0e391d4c62ba6629c191569c3e5fa6ceee22596a8218a4"
    );
}

#[test]
fn the_manifest_is_that_of_the_vector() {
    assert_eq!(hex::encode(manifest().unsigned_bytes().unwrap()), UNSIGNED_MANIFEST);
    assert_eq!(
        hex::encode(manifest().signing_digest().unwrap()),
        "2398b697a8f6409299aff545c6b9f704118001ae704cd0e850e82af5cf222780"
    );
    let signed = hex::decode(format!("{UNSIGNED_MANIFEST}40{}", "09".repeat(64))).unwrap();
    assert_eq!((Manifest::decode(&signed), manifest().encode()), (Ok(manifest()), Ok(signed)));
}

#[test]
fn the_invoke_is_that_of_the_vector() {
    let bytes = hex::decode(format!("425043320201{}066578706f7274{}007b", "07".repeat(32), "00".repeat(32))).unwrap();
    assert_eq!(Frame::decode(&bytes, MAX_FRAME), Ok(Frame::Invoke(invoke())));
    assert_eq!(Frame::Invoke(invoke()).encode(MAX_FRAME), Ok(bytes));
}

#[test]
fn a_frame_has_its_index_and_exactly_its_bytes() {
    for (index, frame) in (0..).zip(every_frame()) {
        let bytes = frame.encode(MAX_FRAME).unwrap();
        assert_eq!((bytes[4], Frame::decode(&bytes, MAX_FRAME)), (index, Ok(frame)));
        assert_eq!(Frame::decode(&[&bytes[..], &[0]].concat(), MAX_FRAME), Err(WireError::Trailing(1)));
        assert!((4..bytes.len()).all(|end| Frame::decode(&bytes[..end], MAX_FRAME) == Err(WireError::Truncated)));
        assert!(matches!(Frame::decode(&bytes, bytes.len() - 1), Err(WireError::Oversized { .. })));
    }
}

#[test]
fn encoder_and_decoder_refuse_the_same() {
    let hello = |change: fn(&mut Manifest)| {
        let mut manifest = manifest();
        change(&mut manifest);
        Frame::Hello { manifest, nonce: [0; 32], deadline: 1 }
    };
    for frame in [
        hello(|it| it.capabilities = vec!["b".into(), "a".into()]),
        hello(|it| it.capabilities = vec!["a".into(), "a".into()]),
        hello(|it| it.capabilities = vec!["".into(), "a".into()]),
        hello(|it| it.capabilities.clear()),
        hello(|it| it.id.clear()),
        hello(|it| it.signature.push(0)),
        hello(|it| it.contract.request_ms = 0),
        hello(|it| it.contract.max_in_flight = 0),
        hello(|it| it.contract.heartbeat_grace_ms = 499),
        hello(|it| it.contract.kill_grace_ms = 1001),
        hello(|it| it.contract.max_frame = 63),
        hello(|it| it.contract.max_frame = MAX_FRAME + 1),
        Frame::Ready { nonce: [0; 32], process: 0 },
        Frame::Invoke(Invoke { deadline: 0, ..invoke() }),
        Frame::Invoke(Invoke { capability: String::new(), ..invoke() }),
        complete(None, 0, None),
        complete(Some([0; 32]), 0, Some(Failure::new("a", ""))),
        complete(None, 0, Some(Failure::new("", ""))),
        complete(Some([0; 32]), MAX_RECEIPT + 1, None),
        Frame::Heartbeat { sequence: 1, time: 0 },
        Frame::Cancel { request: 1, deadline: 0 },
        Frame::Shutdown { reason: String::new(), deadline: 1 },
        Frame::Ack { request: Some(1), lifecycle: Lifecycle::Terminated },
    ] {
        let unchecked = postcard::to_extend(&frame, b"BPC2".to_vec()).unwrap();
        assert_eq!(frame.encode(MAX_FRAME).unwrap_err(), Frame::decode(&unchecked, MAX_FRAME).unwrap_err());
    }
}

#[test]
fn the_lifecycle_has_eight_legal_moves() {
    use Lifecycle::*;
    let states = [Spawned, Handshaking, Ready, Draining, Terminated];
    let moves = states.map(|from| states.into_iter().filter(|to| from.may_become(*to)).collect::<Vec<_>>());
    let expected: [&[_]; 5] =
        [&[Handshaking, Terminated], &[Ready, Draining, Terminated], &[Draining, Terminated], &[Terminated], &[]];
    assert_eq!(moves, expected);
}

#[test]
fn a_length_is_refused_before_its_bytes_come() {
    assert_eq!(Header::decode([65, 0, 0, 0, 0, 0, 0, 0], 64), Err(WireError::Oversized { length: 65, limit: 64 }));
    assert!(matches!(Header::decode([9, 0, 0, 0, 1, 0, 1, 0], 64), Err(WireError::Payload(_))));
}

#[cfg(all(feature = "std", target_os = "linux"))]
#[test]
fn payloads_arrive_with_their_own_frames_and_only_sealed() {
    use channel::{Payload, Reader, Writer};

    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    let (mut writer, mut reader, sizes) =
        (Writer::default(), Reader::default(), [3, MAX_INLINE + 1, 1 << 20, 0, MAX_INLINE]);
    let frame = |sequence| Frame::Heartbeat { sequence, time: 1 };
    for size in sizes {
        writer.push(&frame(size as u64).encode(64).unwrap(), Payload::new(&vec![7; size].into()).unwrap().1);
    }
    writer.flush(near).unwrap();
    while reader.fill(&far).unwrap() {}
    for size in sizes {
        let packet = reader.take().unwrap().unwrap();
        assert_eq!((packet.frame, packet.payload.lease().is_some()), (frame(size as u64), size > MAX_INLINE));
        assert_eq!(packet.payload.into_bytes().unwrap(), vec![7; size]);
    }
    let unsealed = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
    assert!(Payload::Sealed(unsealed).into_bytes().is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn what_decodes_after_damage_is_a_valid_frame(
        frame in prop::sample::select(every_frame()),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = frame.encode(MAX_FRAME).unwrap();
        damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        if let Ok(decoded) = Frame::decode(&bytes, MAX_FRAME) {
            prop_assert_eq!(Frame::decode(&decoded.encode(MAX_FRAME).unwrap(), MAX_FRAME), Ok(decoded));
        }
    }
}
