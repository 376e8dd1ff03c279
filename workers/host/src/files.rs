//! File operations whose errors name the step and the path.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

#[derive(Debug, thiserror::Error)]
#[error("could not {action} {}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    pub(crate) source: io::Error,
}

pub(crate) type FileResult<T = ()> = Result<T, FileError>;

pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: impl AsRef<Path>) -> FileResult<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, path: impl AsRef<Path>) -> FileResult<T> {
        self.map_err(|source| FileError { action, path: path.as_ref().to_owned(), source: source.into() })
    }
}

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: FileResult<T>) -> FileResult<Option<T>> {
    match result {
        // A cgroup's file gives ENODEV when the cgroup is removed after the file was opened.
        Err(error) if matches!(error.source.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)) => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn read(path: impl AsRef<Path>) -> FileResult<String> {
    fs::read_to_string(&path).during("read", path)
}

/// The `format` of a JSON record, whatever shape the rest has.
pub(crate) fn format_of(json: &[u8]) -> Option<u32> {
    #[derive(serde::Deserialize)]
    struct Header {
        format: u32,
    }
    serde_json::from_slice::<Header>(json).ok().map(|header| header.format)
}

/// Replaces a file in one step, so that a reader sees the old content or the new. A power cut may leave it empty.
pub(crate) fn replace(path: &Path, content: &[u8]) -> FileResult {
    let draft = path.with_extension("new");
    fs::write(&draft, content).during("write", &draft)?;
    // Renaming over a file makes ext4 start writing it out, which takes a millisecond. Swapping the two does not.
    match renameat2(AT_FDCWD, &draft, AT_FDCWD, path, RenameFlags::RENAME_EXCHANGE) {
        Ok(()) => fs::remove_file(&draft).during("remove", &draft),
        Err(_) => fs::rename(&draft, path).during("replace", path),
    }
}

/// Makes a directory, and any missing parents, that only root can enter.
pub(crate) fn make_private_dir(path: &Path) -> FileResult {
    DirBuilder::new().recursive(true).mode(0o700).create(path).during("create", path)
}

pub(crate) fn remove_tree(path: &Path) -> FileResult {
    if_present(fs::remove_dir_all(path).during("remove", path)).map(drop)
}

/// The names in a directory; none if it is missing.
pub(crate) fn names_in(dir: &Path) -> FileResult<Vec<String>> {
    let entries = if_present(fs::read_dir(dir).during("list", dir))?;
    Ok(entries.into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
}

/// The number after `key` in text made of `key number` lines, as in `/proc` and cgroup files.
pub(crate) fn number_after(key: &str, text: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(key)).then(|| words.next()?.parse().ok())?
    })
}

/// Runs work that may block in the kernel off the async threads. It finishes even if the caller goes away.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// Waits for a task that nothing aborts.
pub(crate) async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops the caller next.
        Err(Err(_)) => std::future::pending().await,
    }
}
