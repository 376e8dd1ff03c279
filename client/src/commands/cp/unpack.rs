//! Unpacks a tar stream that a sandbox wrote, so that nothing lands outside the destination.
//!
//! A name may only descend, and only through real directories, so links can be copied as they are and yet never be
//! followed. Everything else is made under a temporary name and renamed into place. That keeps a file as it was until
//! its successor is whole, and since a rename cannot replace a directory, one that was checked stays one.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, Result, bail, ensure};
use tar::{Archive, Entry, EntryType};
use tempfile::NamedTempFile;

use super::PERMISSION_BITS;

/// What may come between one entry's content and the next. The tar reader holds long names in memory.
const HEADER_BYTES: u64 = 1 << 20;
/// New directories are remembered until the end, when they get their modes.
const DIRECTORIES: usize = 1_000_000;

/// Unpacks into `root`, which gets `mode` if it has to be made. `skipped` is told of devices and pipes.
pub fn unpack(archive: impl Read, root: &Path, mode: Option<u32>, skipped: impl Fn(&Path)) -> Result<()> {
    let mut tree = Tree { root, new_directories: BTreeMap::new() };
    if !root.is_dir() {
        fs::create_dir(root).with_context(|| format!("could not create {}", root.display()))?;
        tree.new_directories.insert(root.to_owned(), mode);
    }
    let allowance = Cell::new(HEADER_BYTES);
    let mut archive = Archive::new(Metered { reader: archive, allowance: &allowance });
    for entry in archive.entries()? {
        let mut entry = entry.context("could not read the archive")?;
        let name = entry.path()?.into_owned();
        allowance.set(entry.size().saturating_add(HEADER_BYTES));
        if !tree.add(&name, &mut entry).with_context(|| name.display().to_string())? {
            skipped(&name);
        }
        allowance.set(HEADER_BYTES);
    }
    // A transfer that fails after the last entry has failed all the same.
    io::copy(&mut archive.into_inner(), &mut io::sink()).context("could not read the archive")?;
    // Deepest first, since a mode may shut its owner out.
    for (directory, mode) in tree.new_directories.iter().rev() {
        if let Some(mode) = mode {
            fs::set_permissions(directory, Permissions::from_mode(*mode))?;
        }
    }
    Ok(())
}

/// Has `make` create something in the directory of `path`. It is removed again unless it is persisted.
pub fn temporary_beside<T>(path: &Path, make: impl Fn(PathBuf) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix(".pinfold-").make_in(directory, |temporary| make(temporary.to_owned()))
}

struct Tree<'a> {
    root: &'a Path,
    new_directories: BTreeMap<PathBuf, Option<u32>>,
}

impl Tree<'_> {
    /// Returns false for a kind of entry that is not copied.
    fn add(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> Result<bool> {
        let mode = entry.header().mode()? & PERMISSION_BITS;
        match entry.header().entry_type() {
            EntryType::Directory => {
                let path = self.directory(name)?;
                self.new_directories.entry(path).and_modify(|wanted| *wanted = Some(mode));
            }
            EntryType::Regular | EntryType::Continuous => write_file(&self.place(name)?, mode, entry)?,
            EntryType::Symlink => {
                let (path, target) = (self.place(name)?, entry.link_name()?.context("the link has no target")?);
                put(temporary_beside(&path, |link| symlink(&target, link))?, &path)?;
            }
            EntryType::Link => {
                let original = self.place(&entry.link_name()?.context("the link has no target")?)?;
                ensure!(fs::symlink_metadata(&original)?.is_file(), "it is a hard link to what is not a file");
                let path = self.place(name)?;
                let link = temporary_beside(&path, |link| fs::hard_link(&original, link))?;
                // Renaming one name of a file to another leaves both, so the temporary one is dropped as well.
                fs::rename(link.path(), &path)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Where something that is not a directory goes.
    fn place(&mut self, name: &Path) -> Result<PathBuf> {
        match (name.parent(), name.file_name()) {
            (Some(parent), Some(last)) => Ok(self.directory(parent)?.join(last)),
            _ => bail!("refused, because the name leads out of the destination"),
        }
    }

    /// The directory `name`, made if it is missing.
    fn directory(&mut self, name: &Path) -> Result<PathBuf> {
        let mut path = self.root.to_owned();
        for component in name.components() {
            match component {
                Component::Normal(part) => path.push(part),
                Component::CurDir => continue,
                _ => bail!("refused, because the name leads out of the destination"),
            }
            match fs::symlink_metadata(&path) {
                Ok(there) => ensure!(there.is_dir(), "refused, because {} is a link or a file", path.display()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    ensure!(self.new_directories.len() < DIRECTORIES, "the tree has over {DIRECTORIES} directories");
                    fs::create_dir(&path)?;
                    self.new_directories.insert(path.clone(), None);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(path)
    }
}

fn write_file(path: &Path, mode: u32, entry: &mut Entry<impl Read>) -> Result<()> {
    let mut temporary = temporary_beside(path, File::create_new)?;
    let file = temporary.as_file_mut();
    file.set_permissions(Permissions::from_mode(mode))?;
    ensure!(io::copy(entry, file)? == entry.size(), "the archive ends in the middle of this file");
    if let Some(time) = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime()?)) {
        file.set_modified(time)?;
    }
    Ok(put(temporary, path)?)
}

fn put<T>(temporary: NamedTempFile<T>, path: &Path) -> io::Result<()> {
    temporary.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Fails once its allowance has been read.
struct Metered<'a, R> {
    reader: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other(format!("a header is over {HEADER_BYTES} bytes")))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests;
