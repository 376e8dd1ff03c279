//! Layers go in as tar archives, and the tests look at the folders that come out.

mod fuzz;

use std::{
    fs,
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use nix::unistd::{getegid, geteuid};
use pinfold_domain::image::{Digest, Layer};
use tar::{EntryType, Header};
use tempfile::TempDir;

use super::{
    assemble::assemble,
    error::Result,
    evict, pack,
    shelf::{About, Draft, Held, LAYERS, ROOTS, Turn, UNFLUSHED},
    unpack::{Extent, unpack},
};

/// From lines such as `dir/`, `file=text`, `link->target`, `hard=>target` and `device!`.
fn tar(lines: &[&str]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for line in lines {
        let (kind, name, target, content) = match (line.split_once("->"), line.split_once("=>"), line.split_once('=')) {
            (Some((name, target)), ..) => (EntryType::Symlink, name, target, ""),
            (_, Some((name, target)), _) => (EntryType::Link, name, target, ""),
            (.., Some((name, content))) => (EntryType::Regular, name, "", content),
            _ if line.ends_with('!') => (EntryType::Block, line.trim_end_matches('!'), "", ""),
            _ => (EntryType::Directory, *line, "", ""),
        };
        let records = [("path", name.as_bytes()), ("linkpath", target.as_bytes())];
        builder.append_pax_extensions(records).unwrap();
        builder.append(&header(kind, content.len()), content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_path("x").unwrap();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o4755);
    header.set_uid(geteuid().as_raw().into());
    header.set_gid(getegid().as_raw().into());
    header.set_cksum();
    header
}

fn described(stored: &[u8]) -> Layer {
    Layer { digest: Digest::of(stored), size: stored.len() as u64, encrypted: false }
}

struct Built(TempDir);

impl Built {
    fn within(layers: &[Vec<u8>], limit: Extent) -> Result<Self> {
        let built = Self(tempfile::tempdir().unwrap());
        let (mut dirs, mut bytes) = (Vec::new(), 0);
        for (place, stored) in layers.iter().enumerate() {
            dirs.push(built.0.path().join(place.to_string()));
            bytes += unpack(stored.as_slice(), &described(stored), b"", &dirs[place], limit)?;
        }
        assemble(&dirs, bytes, &built.root(), limit).map(|_| built)
    }

    fn from(layers: &[&[&str]]) -> Result<Self> {
        Self::within(&layers.iter().map(|lines| tar(lines)).collect::<Vec<_>>(), Extent::LIMIT)
    }

    fn root(&self) -> PathBuf {
        self.0.path().join("rootfs")
    }

    /// Files and links, as [`tar`] takes them.
    fn lines(&self) -> Vec<String> {
        let (mut lines, mut path) = (Vec::new(), Vec::new());
        for entry in pack::listing(&self.root()).unwrap() {
            path.truncate(entry.depth as usize - 1);
            path.push(String::from_utf8(entry.name.to_vec()).unwrap());
            let (name, full) = (path.join("/"), self.root().join(path.join("/")));
            match entry.mode & libc::S_IFMT {
                libc::S_IFDIR => {}
                libc::S_IFLNK => lines.push(format!("{name}->{}", full.read_link().unwrap().display())),
                _ => lines.push(format!("{name}={}", fs::read_to_string(full).unwrap())),
            }
        }
        lines
    }
}

#[test]
fn whiteouts_hide_lower_layers_only() {
    let lower = ["a/old=1", "a/sub/old=1", "b/old=1", "c=1", "d/old=1", "e=1", "real/kept=1", "via->real"];
    let upper = ["a/sub/new=2", "a/.wh..wh..opq=", "a/late=2", ".wh.b=", "c=2", ".wh.c=", "d=2", "e/", "e/new=2"];
    let last = ["via/", "via/.wh..wh..opq=", "no/.wh.such="];
    let built = Built::from(&[&lower, &upper, &last]).unwrap();
    assert_eq!(built.lines(), ["a/late=2", "a/sub/new=2", "c=2", "d=2", "e/new=2", "real/kept=1"]);
}

#[test]
fn links_lead_where_they_would_inside_the_sandbox() {
    let lower = ["usr/lib/a=1", "lib->usr/lib", "abs->/usr/lib", "null!"];
    let built =
        Built::from(&[&lower, &["lib/b=2", "abs/.wh.a=", "/hard=>/lib/b", "twin=>null"], &["lib/b=3"]]).unwrap();
    assert_eq!(built.lines(), ["abs->/usr/lib", "hard=2", "lib->usr/lib", "usr/lib/b=3"]);
}

#[test]
fn nothing_outside_the_root_is_written_removed_or_linked() {
    let outside = tempfile::tempdir().unwrap();
    let (out, victim) = (outside.path().display().to_string(), outside.path().join("victim"));
    fs::write(&victim, "mine").unwrap();
    let state = || [outside.path(), &victim].map(|it| it.metadata().map(|it| (it.ctime_nsec(), it.mode())).unwrap());
    let (before, up) = (state(), "../".repeat(20));

    let links = [format!("abs->{out}"), format!("rel->{up}{out}"), format!("file->{out}/victim")];
    let mounted = [format!(".pinfold->{out}"), format!("proc->{out}"), "dev/sda!".into(), "dev/file=1".into()];
    let lower: Vec<_> = links.iter().chain(&mounted).map(String::as_str).collect();
    for attack in ["abs/new=1", "rel/victim=1", "file=1", "file/", "abs/.wh.victim=", "rel/.wh..wh..opq=", "h=>file"] {
        for layers in [&[&lower[..], &[attack]][..], &[&[&lower[..], &[attack]].concat()]] {
            let root = Built::from(layers).map(|built| (built.root(), built)).unwrap();
            assert!(!root.0.join(".pinfold").is_symlink() && fs::read_dir(root.0.join("dev")).unwrap().count() == 0);
        }
    }
    let absolute = Built::from(&[&[&format!("{out}/victim=1")]]).unwrap();
    assert_eq!(absolute.lines(), [format!("{}/victim=1", &out[1..])]);
    for (attack, why) in [
        (format!("{up}{out}/new=1"), "leads outside"),
        ("a/../../new=1".into(), "leads outside"),
        (format!("h=>{up}{out}/victim"), "leads outside"),
        (format!("h=>{out}/victim"), "hard link to no file"),
        ("h=>abs/victim".into(), "hard link to no file"),
        ("h=>dev".into(), "hard link to no file"),
        ("a/.wh...=".into(), "whiteout of no file"),
        ("a\0b=1".into(), "NUL"),
    ] {
        let refusal = Built::from(&[&lower, &[&attack]]).err().unwrap().to_string();
        assert!(refusal.contains(why), "{attack}: {refusal}");
    }
    assert_eq!((state(), fs::read_to_string(&victim).unwrap().as_str()), (before, "mine"));
}

#[test]
fn a_root_survives_being_packed_and_encrypted() {
    let mut builder = tar::Builder::new(Vec::new());
    let records = [("SCHILY.xattr.user.a", "1\n\n2"), ("SCHILY.xattr.trusted.b", "1"), ("mtime", "1234.5")];
    let literal = [("PINFOLD.literal", "1"), ("path", ".wh.odd")];
    builder.append_pax_extensions(records.iter().chain(&literal).map(|(key, it)| (*key, it.as_bytes()))).unwrap();
    builder.append(&header(EntryType::Regular, 1 << 20), &vec![0; 1 << 20][..]).unwrap();
    let (long_name, long_link) = (format!("{}=1", "n".repeat(255)), format!("long->{}", "t/".repeat(200)));
    let rest = tar(&["twin=>.wh.odd", &long_name, &long_link, "short->./a//b/"]);
    let first = Built::within(&[builder.into_inner().unwrap(), rest], Extent::LIMIT).unwrap();

    let (second, blob) = (Built(tempfile::tempdir().unwrap()), first.0.path().join("blob"));
    let layer = pack::write_layer(&blob, Some(b"key"), |output| pack::pack(&first.root(), output)).unwrap();
    let dir = second.0.path().join("0");
    unpack(fs::File::open(&blob).unwrap(), &layer, b"key", &dir, Extent::LIMIT).unwrap();
    assemble(&[dir], 0, &second.root(), Extent::LIMIT).unwrap();

    assert!(first.lines() == second.lines());
    let file = second.root().join(".wh.odd");
    let found = file.metadata().unwrap();
    assert_eq!((found.mode() & 0o7777, found.mtime(), found.mtime_nsec()), (0o4755, 1234, 500_000_000));
    assert_eq!(found.ino(), second.root().join("twin").metadata().unwrap().ino());
    assert_eq!(xattr::get(&file, "user.a").unwrap().unwrap(), b"1\n\n2");
    assert_eq!(xattr::get(&file, "trusted.b").unwrap(), None);
}

#[test]
fn sizes_counts_and_damage_are_refused() {
    let small = Extent { bytes: 2 << 20, entries: 300, index_bytes: 1 << 20 };
    let (big, deep) = (format!("big={}", "x".repeat(3 << 20)), format!("{}f=1", "d/".repeat(257)));
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&tar(&[&big])).unwrap();
    for (layer, why) in [
        (bomb.finish().unwrap(), "bytes once it is unpacked"),
        (tar(&["a/"; 301]), "300 files"),
        (tar(&[&format!("{}f=1", "a/".repeat(200)), &format!("{}f=1", "b/".repeat(200))]), "300 files"),
        (tar(&[&deep]), "256 levels"),
        (tar(&["loop->loop", "loop/f=1"]), "no folder"),
        (tar(&[&"n".repeat(2 << 20)]), "header is too long"),
        (tar(&["f=content"])[..1538].to_vec(), "not a whole tar"),
    ] {
        let refusal = Built::within(&[layer], small).err().unwrap().to_string();
        assert!(refusal.contains(why), "{refusal}");
    }
    let (dir, promised) = (tempfile::tempdir().unwrap(), described(&tar(&["f=1"])));
    let refusal = unpack(tar(&["f=2"]).as_slice(), &promised, b"", dir.path(), small).unwrap_err();
    assert!(refusal.to_string().contains("does not match its digest"));
}

async fn shelve(cache: &Path, section: &str, name: &str, layers: &[&str]) -> Held {
    let dir = cache.join(section).join(name);
    let Turn::Mine(draft) = Draft::turn(cache, &dir).await.unwrap() else { panic!("{name} exists") };
    assert_eq!(fs::read_dir(&draft.dir).unwrap().count(), 0);
    let layers = layers.iter().map(|name| Path::new(LAYERS).join(name)).collect();
    draft.finish(&dir, &About { bytes: 10, layers }).unwrap()
}

#[tokio::test]
async fn eviction_takes_the_oldest_that_nothing_uses() {
    let (cache, sandbox) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let cache = cache.path();
    evict::prepare(cache).unwrap();
    let mut held = Vec::new();
    for (age, name) in ["held", "pinned", "old", "new"].into_iter().enumerate() {
        for made in [shelve(cache, LAYERS, name, &[]).await, shelve(cache, ROOTS, name, &[name]).await] {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(age as u64);
            fs::File::open(&made.dir).unwrap().set_modified(time).unwrap();
            held.push(made);
        }
    }
    evict::pin(cache, sandbox.path(), &[&held[3].dir]).unwrap();
    held.truncate(2);
    let shrink = |limit| evict::shrink(cache, limit, SystemTime::now()).unwrap();
    assert_eq!(shrink(60), 60);
    assert!(!cache.join(LAYERS).join("old").exists() && cache.join(ROOTS).join("new").exists());
    assert_eq!(shrink(0), 40);
    drop((held, sandbox));
    assert_eq!(shrink(0), 0);
}

#[tokio::test]
async fn one_caller_fills_a_folder_and_a_crash_leaves_no_half_of_it() {
    let cache = tempfile::tempdir().unwrap();
    let (cache, dir) = (cache.path(), cache.path().join(ROOTS).join("a"));
    evict::prepare(cache).unwrap();
    let Turn::Mine(abandoned) = Draft::turn(cache, &dir).await.unwrap() else { panic!() };
    fs::write(abandoned.dir.join("half"), "").unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(100), Draft::turn(cache, &dir)).await.is_err());
    drop(abandoned);
    drop(shelve(cache, ROOTS, "a", &[]).await);
    assert!(matches!(Draft::turn(cache, &dir).await.unwrap(), Turn::Made(_)));

    fs::write(dir.join(UNFLUSHED), "an earlier boot").unwrap();
    evict::prepare(cache).unwrap();
    assert!(!dir.exists());
}
