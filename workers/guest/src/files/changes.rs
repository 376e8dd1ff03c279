//! Reads the changes in a directory, or in a whole tree, from inotify.

use std::{
    collections::HashMap,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor},
};
use pinfold_protocol::guest::{Change, ChangeKind, Fault};
use tokio::io::{Interest, unix::AsyncFd};

use super::{
    details::details,
    walk::walk,
    write::{NEW_SUFFIX, TEMPORARY_PREFIX},
};
use crate::{
    fault::{Attempt, Result, blocking},
    sys,
    users::Names,
};

const DIRECTORIES: usize = 50_000;
/// Of the entries in a directory that is moved in, those beyond this are not reported.
const FOUND_AT_ONCE: usize = 10_000;
const KINDS: [(Flags, ChangeKind); 5] = [
    (Flags::IN_CREATE.union(Flags::IN_MOVED_TO), ChangeKind::Created),
    (Flags::IN_MODIFY, ChangeKind::Written),
    (Flags::IN_DELETE, ChangeKind::Removed),
    (Flags::IN_MOVED_FROM, ChangeKind::Renamed),
    (Flags::IN_ATTRIB, ChangeKind::Attributes),
];

pub struct ChangeReader {
    ready: AsyncFd<OwnedFd>,
    inotify: Inotify,
    root: PathBuf,
    recursive: bool,
    with_details: bool,
    /// Relative to the root.
    directories: HashMap<WatchDescriptor, PathBuf>,
    /// Directories that have appeared, and are not watched yet.
    unwalked: Vec<PathBuf>,
    /// The cookie of a rename by which the agent puts an upload in place, and whether the file is new.
    upload: Option<(u32, bool)>,
}

impl ChangeReader {
    /// It walks the tree, so it belongs on a thread of its own.
    pub fn open(root: PathBuf, recursive: bool, with_details: bool) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).attempt("watch", &root)?;
        let ready = inotify.as_fd().try_clone_to_owned().and_then(|fd| sys::register(fd, Interest::READABLE));
        let (ready, directories) = (ready.attempt("watch", &root)?, HashMap::new());
        let mut reader =
            Self { ready, inotify, root, recursive, with_details, directories, unwalked: Vec::new(), upload: None };
        reader.add_tree(Path::new(""), |_| {})?;
        Ok(reader)
    }

    fn add(&mut self, directory: PathBuf) -> Result<()> {
        if self.directories.len() >= DIRECTORIES {
            return Err(Fault::LimitReached.status(format!("a watcher covers at most {DIRECTORIES} directories")));
        }
        let path = self.root.join(&directory);
        let flags = KINDS.iter().fold(Flags::IN_ONLYDIR, |all, (flags, _)| all | *flags);
        self.directories.insert(self.inotify.add_watch(&path, flags).attempt("watch", &path)?, directory);
        Ok(())
    }

    /// Tells `seen` of what a recursive watch finds there already.
    fn add_tree(&mut self, top: &Path, mut seen: impl FnMut(PathBuf)) -> Result<()> {
        self.add(top.to_owned())?;
        if !self.recursive {
            return Ok(());
        }
        let path = self.root.join(top);
        for found in walk(&path, Path::new(""))?.flatten() {
            let relative = top.join(found.relative);
            if found.kind.is_dir() {
                unless_vanished(self.add(relative.clone()))?;
            }
            seen(relative);
        }
        Ok(())
    }

    /// Waits for at least one change.
    pub async fn next(mut self) -> Result<(Self, Vec<Change>)> {
        let mut seen = Vec::new();
        while seen.is_empty() {
            match self.inotify.read_events() {
                Err(Errno::EAGAIN) => self.ready.readable().await.attempt("watch", &self.root)?.clear_ready(),
                events => events
                    .attempt("watch", &self.root)?
                    .into_iter()
                    .try_for_each(|event| self.interpret(event, &mut seen))?,
            }
        }
        if self.unwalked.is_empty() { self.finish(seen) } else { blocking(move || self.finish(seen)).await }
    }

    /// Takes in the directories that have appeared, whose contents count as created.
    fn finish(mut self, mut seen: Vec<(PathBuf, ChangeKind)>) -> Result<(Self, Vec<Change>)> {
        for directory in std::mem::take(&mut self.unwalked) {
            let note = |found| seen.extend((seen.len() < FOUND_AT_ONCE).then_some((found, ChangeKind::Created)));
            unless_vanished(self.add_tree(&directory, note))?;
        }
        let names = self.with_details.then(Names::read);
        let change = |(path, kind): (PathBuf, ChangeKind)| Change {
            details: names
                .as_ref()
                .filter(|_| !matches!(kind, ChangeKind::Removed | ChangeKind::Renamed))
                .and_then(|names| details(&self.root.join(&path), names).ok()),
            path: path.to_string_lossy().into_owned(),
            kind: kind.into(),
        };
        let changes = seen.into_iter().filter(|(path, _)| !is_temporary(path)).map(change).collect();
        Ok((self, changes))
    }

    fn interpret(&mut self, event: InotifyEvent, seen: &mut Vec<(PathBuf, ChangeKind)>) -> Result<()> {
        let InotifyEvent { wd, mask, cookie, name } = event;
        if mask.contains(Flags::IN_Q_OVERFLOW) {
            return Err(Fault::LimitReached.status("files changed faster than the watcher was read; watch again"));
        }
        if mask.contains(Flags::IN_IGNORED) {
            self.directories.remove(&wd);
        }
        let Some(path) = self.directories.get(&wd).zip(name).map(|(directory, name)| directory.join(name)) else {
            return Ok(());
        };
        if is_temporary(&path) {
            if mask.contains(Flags::IN_MOVED_FROM) {
                self.upload = Some((cookie, path.to_string_lossy().ends_with(NEW_SUFFIX)));
            }
            return Ok(());
        }
        let completes = |(begun, _): &mut (u32, bool)| mask.contains(Flags::IN_MOVED_TO) && *begun == cookie;
        if let Some((_, is_new)) = self.upload.take_if(completes).filter(|_| !mask.contains(Flags::IN_ISDIR)) {
            seen.extend(is_new.then(|| (path.clone(), ChangeKind::Created)));
            seen.push((path, ChangeKind::Written));
            return Ok(());
        }
        let Some(&(_, kind)) = KINDS.iter().find(|(flags, _)| mask.intersects(*flags)) else { return Ok(()) };
        seen.push((path.clone(), kind));
        match kind {
            _ if !(self.recursive && mask.contains(Flags::IN_ISDIR)) => {}
            ChangeKind::Created => self.unwalked.push(path),
            ChangeKind::Renamed => {
                for (wd, _) in self.directories.extract_if(|_, directory| directory.starts_with(&path)) {
                    // It can only fail if the directory is gone.
                    let _ = self.inotify.rm_watch(wd);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()))
}

fn unless_vanished(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(status) if matches!(Fault::of(&status), Some(Fault::FileNotFound | Fault::NotADirectory)) => Ok(()),
        outcome => outcome,
    }
}
