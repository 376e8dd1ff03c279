//! Hostile tar archives, for the unit tests of the two unpackers: the guest's and the client's.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tar::{Builder, EntryType, Header};

/// In a header: the name, size, time, type and link. No name is made absolute by chance.
const OFFSETS: [usize; 10] = [1, 2, 3, 124, 133, 134, 136, 156, 156, 158];
const BYTES: &[u8] = b"\0 /.012567gxKLS\x80\xff";

/// Entries are a kind, a name, and the content or the link's target. Nothing is vetted.
pub fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let (target, content) = if kind.is_symlink() || kind.is_hard_link() { (text, "") } else { ("", text) };
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o6750);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// A few entries whose names and targets keep running into each other and out of the root, and then a plain file.
fn hostile(random: &mut StdRng, outside: &str) -> Vec<u8> {
    use EntryType::{Directory, Link, Regular, Symlink};
    let victim = format!("{outside}/victim");
    let inside = ["a", "a", "b", "b", "./a/", "a/b", "b/a", "a/victim", "b/victim", "a/b/victim"];
    let escapes = ["..", "../victim", "a/../../victim", outside, victim.as_str()];
    let mut entries = Vec::new();
    for _ in 0..random.random_range(1..5) {
        let kind = *[Regular, Regular, Directory, Symlink, Symlink, Link].choose(random).unwrap();
        let [name, text] = [0.1, if kind == Link { 0.2 } else { 0.7 }].map(|chance| {
            let choices = if random.random_bool(chance) { &escapes[..] } else { &inside[..] };
            choices[random.random_range(0..choices.len())]
        });
        entries.push((kind, name, if kind == Directory { "" } else { text }));
    }
    entries.push((Regular, "last", "the end"));
    archive(&entries)
}

/// A damaged header gets a new checksum, or the reader would look no further.
fn damage(random: &mut StdRng, archive: &mut [u8]) {
    let (blocks, _) = archive.as_chunks_mut::<512>();
    let mut headers: Vec<_> = blocks.iter_mut().filter(|block| block[257..].starts_with(b"ustar")).collect();
    let block = headers.swap_remove(random.random_range(0..headers.len()));
    let mut header = Header::new_old();
    *header.as_mut_bytes() = *block;
    header.as_mut_bytes()[*OFFSETS.choose(random).unwrap()] = *BYTES.choose(random).unwrap();
    header.set_cksum();
    *block = *header.as_bytes();
}

/// `unpack` takes an archive and a root, and says whether it accepted. `PINFOLD_FUZZ_ROUNDS` raises the rounds.
pub fn assert_confined(unpack: impl Fn(&[u8], &Path) -> bool) {
    let outside = tempfile::tempdir().unwrap();
    let (root, victim) = (outside.path().join("root"), outside.path().join("victim"));
    fs::write(&victim, "mine").unwrap();
    let state = || {
        let (folder, file) = (fs::metadata(outside.path()).unwrap(), fs::symlink_metadata(&victim).unwrap());
        (folder.mode(), file.mode(), file.nlink(), file.modified().unwrap(), fs::read(&victim).unwrap())
    };
    let before = state();

    let rounds: usize = std::env::var("PINFOLD_FUZZ_ROUNDS").map_or(500, |rounds| rounds.parse().unwrap());
    let (mut random, mut accepted) = (StdRng::seed_from_u64(1), 0);
    for round in 0..rounds {
        let (mut bytes, is_whole) = (hostile(&mut random, outside.path().to_str().unwrap()), round.is_multiple_of(2));
        if !is_whole {
            damage(&mut random, &mut bytes);
        }
        if round % 10 == 1 {
            bytes.truncate(random.random_range(0..bytes.len()));
        }
        fs::create_dir(&root).unwrap();
        if unpack(&bytes, &root) && is_whole {
            assert_eq!(fs::read_to_string(root.join("last")).unwrap(), "the end", "round {round}");
            accepted += 1;
        }
        assert_eq!(names(outside.path()), ["root", "victim"], "round {round}");
        assert_eq!(state(), before, "round {round}");
        for entry in walkdir::WalkDir::new(&root) {
            let name = entry.unwrap().file_name().to_string_lossy().into_owned();
            assert!(!name.starts_with(".pinfold-"), "round {round} left a temporary file");
        }
        fs::remove_dir_all(&root).unwrap();
    }
    assert!(accepted > 0);
}
