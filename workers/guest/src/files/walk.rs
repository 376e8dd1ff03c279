//! Walks a tree in a fixed order, from any point, without following links.

use std::{
    fs::{self, FileType},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::fault::{Attempt, Result};

/// Left out unless the walk starts in them: they hold none of the user's files, and some of theirs never end.
const SKIPPED: [&str; 4] = ["/proc", "/sys", "/dev", "/.pinfold"];

pub struct Found {
    pub path: PathBuf,
    /// Beneath the root of the walk.
    pub relative: PathBuf,
    pub kind: FileType,
}

/// Everything beneath `root` whose relative path is `from` or later, in the order in which paths compare: by name,
/// with each directory before its contents. What vanishes meanwhile is left out.
pub fn walk<'a>(root: &'a Path, from: &'a Path) -> Result<impl Iterator<Item = Result<Found>> + 'a> {
    walk_down_to(usize::MAX, root, from)
}

/// As [`walk`]. The entries of `root` itself have the depth 1.
pub fn walk_down_to<'a>(
    depth: usize,
    root: &'a Path,
    from: &'a Path,
) -> Result<impl Iterator<Item = Result<Found>> + 'a> {
    fs::read_dir(root).attempt("list", root)?;
    let is_file_system_root = root.canonicalize().is_ok_and(|root| root.parent().is_none());
    let relative = move |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();

    let entries =
        WalkDir::new(root).min_depth(1).max_depth(depth).sort_by_file_name().into_iter().filter_entry(move |entry| {
            let relative = relative(entry.path());
            let skipped = is_file_system_root && SKIPPED.iter().any(|skipped| relative == Path::new(&skipped[1..]));
            !skipped && (relative.as_path() >= from || from.starts_with(&relative))
        });
    Ok(entries.filter_map(move |entry| match entry {
        Ok(entry) => {
            let found = Found { relative: relative(entry.path()), kind: entry.file_type(), path: entry.into_path() };
            (found.relative.as_path() >= from).then_some(Ok(found))
        }
        Err(error) => {
            let path = error.path().unwrap_or(root).to_owned();
            let error = error.into_io_error().filter(|error| error.kind() != ErrorKind::NotFound)?;
            Some(Err(error).attempt("list", &path))
        }
    }))
}
