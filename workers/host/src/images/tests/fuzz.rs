//! Seeded mutations of layers, which registries and guests supply. `PINFOLD_FUZZ_ROUNDS` raises their number.

use std::{fs, os::unix::fs::MetadataExt};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{Built, Extent, Header, tar};
use crate::images::{ImageError, assemble::MOUNTED};

const LIMIT: Extent = Extent { bytes: 2 << 20, entries: 300, index_bytes: 1 << 20 };
/// In a header: the name, mode, owner, size, time, type, link and prefix. In a PAX record: the length and the text.
const OFFSETS: [usize; 14] = [0, 1, 3, 8, 9, 100, 108, 124, 133, 134, 136, 156, 157, 345];
const BYTES: &[u8] = b"\0\n /.=01257gxKLS\x80\xff";

/// A few entries whose names and targets keep running into each other, and into `outside`.
fn layer(random: &mut StdRng, outside: &str) -> Vec<u8> {
    let name = |random: &mut StdRng| {
        let parts = ["a", "a", "b", "b", "victim", "dev", ".pinfold", "..", ".wh.a", ".wh.victim", ".wh..wh..opq"];
        let count = random.random_range(1..3);
        (0..count).map(|_| *parts.choose(random).unwrap()).collect::<Vec<_>>().join("/")
    };
    let mut lines = Vec::new();
    for _ in 0..random.random_range(1..5) {
        let (path, other) = (name(random), name(random));
        lines.push(match random.random_range(0..7) {
            0 => format!("{path}/"),
            1 => format!("{path}->{other}"),
            2 => format!("{path}->{outside}"),
            3 => format!("{path}->{}{outside}/victim", "../".repeat(8)),
            4 => format!("{path}=>{other}"),
            _ => format!("{path}=text"),
        });
    }
    tar(&lines.iter().map(String::as_str).collect::<Vec<_>>())
}

/// A damaged header gets a new checksum, or the reader would look no further.
fn damage(random: &mut StdRng, layer: &mut [u8]) {
    let (blocks, _) = layer.as_chunks_mut::<512>();
    // The last two mark the end.
    let at = random.random_range(0..blocks.len() - 2);
    let block = &mut blocks[at];
    block[*OFFSETS.choose(random).unwrap()] = *BYTES.choose(random).unwrap();
    if block[257..].starts_with(b"ustar") {
        let mut header = Header::new_old();
        *header.as_mut_bytes() = *block;
        header.set_cksum();
        *block = *header.as_bytes();
    }
}

#[test]
fn mutated_layers_are_refused_as_invalid_or_stay_inside_their_root() {
    let outside = tempfile::tempdir().unwrap();
    let (out, victim) = (outside.path().display().to_string(), outside.path().join("victim"));
    fs::write(&victim, "mine").unwrap();
    let state = || {
        let found = [fs::metadata(outside.path()).unwrap(), fs::metadata(&victim).unwrap()];
        found.map(|it| (it.ctime(), it.ctime_nsec(), it.mode(), it.nlink(), it.len()))
    };
    let before = state();

    let rounds: usize = std::env::var("PINFOLD_FUZZ_ROUNDS").map_or(500, |rounds| rounds.parse().unwrap());
    let (mut random, mut accepted) = (StdRng::seed_from_u64(1), 0);
    for round in 0..rounds {
        let mut layers = [layer(&mut random, &out), layer(&mut random, &out)];
        for _ in 0..random.random_range(0..3) {
            damage(&mut random, &mut layers[1]);
        }
        match Built::within(&layers, LIMIT) {
            Ok(built) => {
                let is_folder = |name: &&str| fs::symlink_metadata(built.root().join(name)).unwrap().is_dir();
                assert!(MOUNTED.iter().all(is_folder), "round {round}");
                accepted += 1;
            }
            Err(error) => assert!(matches!(error, ImageError::Invalid(_)), "round {round}: {error:?}"),
        }
        assert_eq!(state(), before, "round {round}");
    }
    assert!(accepted > 0);
}
