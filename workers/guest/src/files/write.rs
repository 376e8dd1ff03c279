//! Creates directories for a user, and replaces files in one step.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
    time::{SystemTime, UNIX_EPOCH},
};

use nix::errno::Errno;
use pinfold_protocol::guest::Fault;
use xattr::FileExt;

use super::{entry::PERMISSION_BITS, read::require_regular};
use crate::{
    fault::{Attempt, Result},
    users::User,
};

pub const DEFAULT_FILE_MODE: u32 = 0o644;
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

pub(super) const TEMPORARY_PREFIX: &str = ".pinfold-";
/// Ends the temporary name of a file that replaces none, which a watcher could not tell otherwise.
pub(super) const NEW_SUFFIX: &str = ".new";

/// A name that nothing else has, not even in a copy of this sandbox that shares a folder with it.
pub fn temporary_name() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    format!("{TEMPORARY_PREFIX}{nanos:x}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// A new file that only the agent can open.
pub fn create_temporary(directory: &Path) -> io::Result<(File, PathBuf)> {
    create_private(directory.join(temporary_name()))
}

fn create_private(path: PathBuf) -> io::Result<(File, PathBuf)> {
    Ok((File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?, path))
}

/// Makes a directory and its missing parents for `user`, and says whether it was missing.
pub fn make_directories(path: &Path, user: &User) -> Result<bool> {
    let missing: Vec<_> = path.ancestors().take_while(|directory| !directory.is_dir()).collect();
    for directory in missing.iter().rev() {
        match fs::create_dir(directory) {
            Ok(()) => lchown(directory, Some(user.uid), Some(user.gid)).attempt("create", directory)?,
            Err(_) if directory.is_dir() => {}
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Fault::NotADirectory.status(format!("{} is not a directory", directory.display())));
            }
            Err(error) => return Err(error).attempt("create", directory),
        }
    }
    Ok(!missing.is_empty())
}

/// Makes the directory that `path` is in, and returns it.
pub fn make_parent<'a>(path: &'a Path, user: &User) -> Result<&'a Path> {
    let parent = path.parent().unwrap_or(path);
    make_directories(parent, user)?;
    Ok(parent)
}

/// New contents for a file. Dropping it before [`Self::commit`] leaves the old ones, and nothing else.
pub struct Replacement {
    file: File,
    temporary: PathBuf,
    target: PathBuf,
    owner: (u32, u32),
    mode: u32,
    renamed: bool,
}

impl Replacement {
    pub fn begin(path: &Path, mode: Option<u32>, user: &User) -> Result<Self> {
        let (target, existing) = follow_links(path).attempt("write", path)?;
        if let Some(existing) = &existing {
            require_regular(existing, path)?;
        }
        let name = temporary_name() + if existing.is_none() { NEW_SUFFIX } else { "" };
        let (file, temporary) = create_private(make_parent(&target, user)?.join(name)).attempt("write", path)?;
        let owner = existing.as_ref().map_or((user.uid, user.gid), |existing| (existing.uid(), existing.gid()));
        let mode = mode.or(existing.map(|existing| existing.mode())).unwrap_or(DEFAULT_FILE_MODE) & PERMISSION_BITS;
        Ok(Self { file, temporary, target, owner, mode, renamed: false })
    }

    pub fn write(&mut self, data: &[u8]) -> Result<()> {
        self.file.write_all(data).attempt("write", &self.target)
    }

    pub fn set_attribute(&mut self, name: &str, value: &str) -> Result<()> {
        self.file.set_xattr(name, value.as_bytes()).map_err(|error| {
            crate::fault::invalid(format!("could not set the metadata of {}: {error}", self.target.display()))
        })
    }

    /// Returns the file's path, which differs from the one asked for if that is a link.
    pub fn commit(mut self) -> Result<PathBuf> {
        self.put_in_place().attempt("write", &self.target)?;
        Ok(std::mem::take(&mut self.target))
    }

    fn put_in_place(&mut self) -> io::Result<()> {
        // In this order, because a change of owner clears the set-id bits.
        fchown(&self.file, Some(self.owner.0), Some(self.owner.1))?;
        self.file.set_permissions(Permissions::from_mode(self.mode))?;
        match fs::rename(&self.temporary, &self.target) {
            // A file that is a mount point, as `/etc/hosts` often is, can only be written in place.
            Err(error) if error.kind() == ErrorKind::ResourceBusy => fs::copy(&self.temporary, &self.target).map(drop),
            result => result.map(|()| self.renamed = true),
        }
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if !self.renamed {
            // It can only be missing if its directory was removed.
            let _ = fs::remove_file(&self.temporary);
        }
    }
}

/// Where a chain of links ends, and what is there.
fn follow_links(path: &Path) -> io::Result<(PathBuf, Option<Metadata>)> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        match fs::symlink_metadata(&path) {
            Ok(metadata) if metadata.is_symlink() => path.set_file_name(fs::read_link(&path)?),
            Ok(metadata) => return Ok((path, Some(metadata))),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((path, None)),
            Err(error) => return Err(error),
        }
    }
    Err(Errno::ELOOP.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::files::test_user;

    fn begin(path: &Path, mode: Option<u32>, data: &str) -> Replacement {
        let mut replacement = Replacement::begin(path, mode, &test_user()).unwrap();
        replacement.write(data.as_bytes()).unwrap();
        replacement
    }

    #[test]
    fn a_file_changes_only_on_commit_and_keeps_its_mode_and_links() {
        let root = tempfile::tempdir().unwrap();
        let (script, link) = (root.path().join("new/script"), root.path().join("link"));
        begin(&script, Some(0o755), "one").commit().unwrap();
        drop(begin(&script, None, "cut off"));
        assert_eq!(fs::read_to_string(&script).unwrap(), "one");
        assert_eq!(fs::read_dir(script.parent().unwrap()).unwrap().count(), 1);

        symlink("new/script", &link).unwrap();
        begin(&link, None, "two").commit().unwrap();
        assert_eq!(fs::read_to_string(&script).unwrap(), "two");
        assert_eq!(fs::metadata(&script).unwrap().mode() & PERMISSION_BITS, 0o755);
        assert!(link.is_symlink());
    }

    #[test]
    fn what_is_not_a_file_is_not_replaced() {
        let root = tempfile::tempdir().unwrap();
        nix::unistd::mkfifo(&root.path().join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        symlink("loop", root.path().join("loop")).unwrap();
        for (name, fault) in [
            (".", Fault::NotAFile),
            ("fifo", Fault::NotAFile),
            ("fifo/file", Fault::NotADirectory),
            ("loop", Fault::InvalidRequest),
        ] {
            let status = Replacement::begin(&root.path().join(name), None, &test_user()).err().unwrap();
            assert_eq!(Fault::of(&status), Some(fault), "{name}");
        }
    }
}
