//! Seeded mutations of what a guest writes on its link. `PINFOLD_FUZZ_ROUNDS` raises their number.

#![cfg(test)]

use std::{
    panic,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use pinfold_protocol::link::{End, Link, Service, Stream};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, duplex},
    sync::mpsc,
    task::yield_now,
    time::timeout,
};

const DATA: u8 = 0;
const WINDOW: u8 = 1;
const PING: u8 = 2;
const SYN: u16 = 1;
const ACK: u16 = 2;
const FIN: u16 = 4;
const RST: u16 = 8;
/// Around yamux's first window and its largest frame, and the ends of the range.
const LENGTHS: [u32; 7] = [0, 1, 256 << 10, (256 << 10) + 1, (1 << 20) + 1, i32::MAX as u32, u32::MAX];

/// Of yamux.
#[derive(Clone)]
struct Frame {
    kind: u8,
    flags: u16,
    stream: u32,
    length: u32,
}

/// The guest opens streams 1 and 3, and answers on the worker's stream 2.
fn sound_frames() -> Vec<Frame> {
    let frames = [
        (PING, SYN, 0, 7),
        (DATA, SYN, 1, 9),
        (WINDOW, SYN, 3, 0),
        (WINDOW, ACK, 2, 1024),
        (DATA, 0, 3, 20),
        (DATA, 0, 2, 5),
        (DATA, FIN, 1, 3),
        (WINDOW, RST, 3, 0),
    ];
    frames.into_iter().map(|(kind, flags, stream, length)| Frame { kind, flags, stream, length }).collect()
}

fn mutated(random: &mut StdRng) -> Vec<u8> {
    let mut frames = sound_frames();
    for _ in 0..random.random_range(1..4) {
        let at = random.random_range(0..frames.len());
        match random.random_range(0..5) {
            0 => frames[at].kind = random.random_range(0..5),
            1 => frames[at].flags = random.random_range(0..16),
            2 => frames[at].stream = random.random_range(0..6),
            3 => frames[at].length = *LENGTHS.choose(random).unwrap(),
            _ => frames.push(frames[at].clone()),
        }
    }
    let mut bytes = b"pinfold\x01\x01".to_vec();
    for Frame { kind, flags, stream, length } in frames {
        bytes.extend([0, kind]);
        bytes.extend(flags.to_be_bytes());
        bytes.extend(stream.to_be_bytes());
        bytes.extend(length.to_be_bytes());
        if kind == DATA && length <= 1 << 20 {
            bytes.resize(bytes.len() + length as usize, Service::Egress as u8);
        }
    }
    let at = random.random_range(0..bytes.len());
    match random.random_range(0..6) {
        0 => bytes.truncate(at),
        1 => bytes[at] = random.random(),
        _ => {}
    }
    bytes
}

/// Gives the bytes that the worker read from streams that the guest opened, once the link and all its tasks have ended.
async fn feed(bytes: &[u8]) -> usize {
    let (near, mut far) = duplex(4 << 20);
    let (sizes, mut read) = mpsc::channel::<usize>(16);
    let accept = move |_: Service, mut stream: Stream| {
        let sizes = sizes.clone();
        async move {
            let mut content = Vec::new();
            let _ = stream.read_to_end(&mut content).await;
            let _ = sizes.send(content.len()).await;
        }
    };
    let (greeting, rest) = bytes.split_at(bytes.len().min(9));
    far.write_all(greeting).await.unwrap();
    if rest.is_empty() {
        far.shutdown().await.unwrap();
    }
    let Ok(link) = Link::establish(near, End::WorkerToGuest, accept).await else { return 0 };
    let _own = link.open(Service::Data).await;
    let _ = far.write_all(rest).await;
    yield_now().await;
    let _ = far.shutdown().await;
    link.closed().await;
    let mut total = 0;
    while let Some(size) = read.recv().await {
        total += size;
    }
    total
}

#[tokio::test]
async fn whatever_a_guest_writes_its_link_ends_cleanly_when_it_hangs_up() {
    // The runtime would swallow a panic in one of the link's tasks.
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICKED.store(true, Ordering::Relaxed);
        report(info);
    }));

    let rounds: usize = std::env::var("PINFOLD_FUZZ_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap());
    let (mut random, mut delivered) = (StdRng::seed_from_u64(1), 0);
    for round in 0..rounds {
        let bytes = mutated(&mut random);
        let read = timeout(Duration::from_secs(20), feed(&bytes)).await;
        assert!(!PANICKED.load(Ordering::Relaxed), "round {round} made a task panic");
        assert!(read.as_ref().is_ok_and(|read| *read <= bytes.len()), "round {round} gave {read:?}");
        delivered += read.unwrap();
    }
    assert!(delivered > 0);
}
