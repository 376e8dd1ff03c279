//! Reads a tar stream and vets its entries. Those before a faulty one stay unpacked.

use std::{
    cell::Cell,
    fmt::Display,
    io::{self, Cursor, Read, Write},
    path::{Component, Path, PathBuf},
};

use nix::sys::{stat::Mode, time::TimeSpec};
use pinfold_protocol::guest::{CHUNK_BYTES, Fault, UnpackReply};
use tar::{Archive, Entry, EntryType};
use tonic::Status;

use super::destination::{Attributes, Destination};
use crate::{
    fault::{Attempt, Result},
    users::User,
};

const BLOCK_BYTES: u64 = 512;
/// The headers of one entry, which the tar crate holds in memory: long names, attributes and sparse maps.
const HEADER_BYTES: u64 = 1 << 20;
const NAME_BYTES: usize = 4095;
const COMPRESSED_FORMATS: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ\0", "xz"),
    (b"BZh91AY", "bzip2"),
    (b"PK\x03\x04", "zip"),
];

pub fn unpack(mut input: impl Read, root: &Path, user: &User) -> Result<UnpackReply> {
    let first_block = read_first_block(&mut input)?;
    let meter = Meter::default();
    let mut archive = Archive::new(Metered { input: Cursor::new(first_block).chain(input), meter: &meter });
    let mut unpacker = Unpacker { destination: Destination::open(root, user)?, buffer: vec![0; CHUNK_BYTES] };
    let mut reply = UnpackReply::default();

    let mut entries = archive.entries().map_err(damaged)?;
    loop {
        meter.allowance.set(HEADER_BYTES);
        let entry = entries.next();
        // A whole archive has an end marker, at which the tar crate stops before it meets the end of the input.
        if meter.exhausted.get() {
            return Err(truncated());
        }
        let Some(mut entry) = entry.transpose().map_err(damaged)? else { break };
        meter.allowance.set(u64::MAX);
        if unpacker.add(&mut entry)? {
            reply.entries += 1;
            reply.bytes += entry.size();
        }
    }
    unpacker.destination.finish_directories()?;
    Ok(reply)
}

/// Refuses input that is no tar archive at all, before anything is created.
fn read_first_block(input: &mut impl Read) -> Result<Vec<u8>> {
    let mut block = Vec::new();
    input.take(BLOCK_BYTES).read_to_end(&mut block).map_err(damaged)?;
    let is_tar = matches!(Archive::new(&block[..]).entries().map(|all| all.raw(true).next()), Ok(None | Some(Ok(_))));
    if is_tar && !block.is_empty() {
        return Ok(block);
    }
    Err(refuse(match COMPRESSED_FORMATS.iter().find(|(magic, _)| block.starts_with(magic)) {
        Some((_, format)) => format!("the upload looks {format}-compressed; send an uncompressed tar archive"),
        None => "the upload is not a tar archive; make one with `tar -cf`".into(),
    }))
}

struct Unpacker<'a> {
    destination: Destination<'a>,
    buffer: Vec<u8>,
}

impl Unpacker<'_> {
    /// False for an entry that stands for nothing beneath the destination.
    fn add(&mut self, entry: &mut Entry<impl Read>) -> Result<bool> {
        let header = entry.header();
        let kind = header.entry_type();
        if kind.is_pax_global_extensions() {
            return Ok(false);
        }
        let name = vet(&entry.path().map_err(damaged)?)?;
        // The oldest archives mark a directory only by its final slash.
        let is_directory = kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/"));
        if name.as_os_str().is_empty() {
            // The destination keeps its own mode and time.
            return if is_directory { Ok(false) } else { Err(refuse("the archive has an entry without a name")) };
        }
        let attributes = Attributes {
            mode: Mode::from_bits_truncate(header.mode().map_err(damaged)?),
            modified: TimeSpec::new(header.mtime().ok().and_then(|time| time.try_into().ok()).unwrap_or(0), 0),
        };
        let target = || match entry.link_name().map_err(damaged)? {
            Some(target) => Ok(target),
            None => Err(refuse(format!("the archive's link {} has no target", name.display()))),
        };

        match kind {
            _ if is_directory => self.destination.directory(&name, attributes)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.destination.file(&name, attributes, |file, path| copy(entry, file, path, &mut self.buffer))?;
            }
            EntryType::Symlink => self.destination.symlink(&name, &target()?, attributes)?,
            EntryType::Link => self.destination.hard_link(&name, &vet(&target()?)?)?,
            EntryType::Fifo => self.destination.fifo(&name, attributes)?,
            _ => {
                let name = name.display();
                return Err(refuse(format!("the archive's {name} is a device or of an unknown kind; leave it out")));
            }
        }
        Ok(true)
    }
}

fn copy(entry: &mut Entry<impl Read>, file: &mut impl Write, path: &Path, buffer: &mut [u8]) -> Result<()> {
    let mut left = entry.size();
    while left > 0 {
        let count = left.min(buffer.len() as u64);
        let part = &mut buffer[..count as usize];
        entry.read_exact(part).map_err(|_| truncated())?;
        file.write_all(part).attempt("write", path)?;
        left -= count;
    }
    Ok(())
}

/// The name without `.` components, if it stays beneath the destination.
fn vet(name: &Path) -> Result<PathBuf> {
    if name.as_os_str().len() > NAME_BYTES {
        return Err(refuse(format!("the archive has a name of more than {NAME_BYTES} bytes")));
    }
    let components = name.components().filter(|component| *component != Component::CurDir);
    components
        .map(|component| match component {
            Component::Normal(component) => Ok(component),
            _ => Err(refuse(format!(
                "the archive's {} could land outside the destination; use relative names without `..`",
                name.display()
            ))),
        })
        .collect()
}

fn refuse(message: impl Into<String>) -> Status {
    Fault::InvalidArchive.status(message)
}

fn damaged(error: impl Display) -> Status {
    refuse(format!("the archive is damaged: {error}"))
}

fn truncated() -> Status {
    refuse("the archive is truncated; send all of it")
}

#[derive(Default)]
struct Meter {
    allowance: Cell<u64>,
    exhausted: Cell<bool>,
}

/// Lets the unpacker limit and observe a reader that the tar crate owns.
struct Metered<'a, R> {
    input: R,
    meter: &'a Meter,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.meter.exhausted.set(count == 0 && !buffer.is_empty());
        let left = self.meter.allowance.get().checked_sub(count as u64);
        self.meter.allowance.set(left.ok_or_else(|| io::Error::other("an entry's headers are too large"))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests;
