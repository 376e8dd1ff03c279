//! The `VolumeFiles` service: a volume's files, without a sandbox.
//!
//! Sandboxes may change the tree meanwhile. So an entry is pinned by a descriptor that follows no link and opens no
//! device, and only then looked at.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use pinfold_contract::Chain;
use pinfold_protocol::{
    guest::{CHUNK_BYTES, Chunk, Entry, EntryKind},
    worker::{VolumeEdit, VolumeEntry, VolumeListRequest, VolumePath, VolumeUpload, volume_files_server::VolumeFiles},
};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    AttachError,
    volumes::{OpenFolder, Volumes},
};
use crate::files::blocking;

type Result<T> = std::result::Result<T, Status>;

/// The `user` of `base`.
const DEFAULT_OWNER: u32 = 1000;
/// Without the set-id bits, which would hold on the worker's own machine.
const MODE_BITS: u32 = 0o1777;
const DEPTH: u32 = 64;
const LISTING_ENTRIES: usize = 100_000;
const LISTING_PATH_BYTES: usize = 32 << 20;

fn failed(error: io::Error) -> Status {
    match error.kind() {
        ErrorKind::NotFound => Status::not_found("the volume has no such path"),
        ErrorKind::AlreadyExists => Status::already_exists("the path exists; set `force`"),
        ErrorKind::IsADirectory | ErrorKind::NotADirectory => Status::invalid_argument(error.kind().to_string()),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Status::out_of_range("the volume's filesystem is full"),
        _ => Status::internal(error.to_string()),
    }
}

/// An entry's name in a folder that is held open.
struct Place {
    parent: OpenFolder,
    name: PathBuf,
    /// From the volume's top.
    shown: PathBuf,
}

struct Pinned(File);

impl Pinned {
    fn open(path: &Path) -> Result<Self> {
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path).map(Self).map_err(failed)
    }

    /// Leads to the entry, unless that is a link.
    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    fn require(self, kind: &str, is_wanted: fn(&Metadata) -> bool) -> Result<Self> {
        let refusal = || Status::invalid_argument(format!("the path is not {kind}; links are not followed"));
        is_wanted(&self.0.metadata().map_err(failed)?).then_some(self).ok_or_else(refusal)
    }

    fn set(&self, edit: &VolumeEdit) -> Result<()> {
        chown(self.path(), edit.uid, edit.gid).map_err(failed)?;
        let set_mode = |mode| fs::set_permissions(self.path(), Permissions::from_mode(mode & MODE_BITS));
        edit.mode.map_or(Ok(()), set_mode).map_err(failed)
    }
}

impl Place {
    fn find(volumes: &Volumes, at: Option<&VolumePath>, make_parents: bool) -> Result<Self> {
        let VolumePath { volume, path } = at.cloned().unwrap_or_default();
        let (volume, path) = (volume.unwrap_or_default(), Path::new(&path));
        let folder = volumes.folder(&volume).map_err(|error| Status::failed_precondition(error.to_string()))?;
        let parent = path.parent().unwrap_or(path);
        let opened = match path.file_name() {
            None => folder.publish(&volume).map_err(AttachError::from).and_then(|()| folder.make_subfolder("")),
            Some(_) => folder.open(parent, make_parents),
        };
        let parent = opened.map_err(|error| match error {
            AttachError::Refused(reason) => Status::invalid_argument(reason),
            AttachError::File(error) => failed(error.source),
            error => Status::internal(Chain(&error).to_string()),
        })?;
        Ok(Self { parent, name: path.file_name().unwrap_or(".".as_ref()).into(), shown: Path::new("/").join(path) })
    }

    fn path(&self) -> PathBuf {
        self.parent.path().join(&self.name)
    }

    fn describe(&self) -> Result<VolumeEntry> {
        describe(&self.path(), &self.shown).map_err(failed)
    }
}

fn describe(path: &Path, shown: &Path) -> io::Result<VolumeEntry> {
    let metadata = fs::symlink_metadata(path)?;
    let micros = |seconds: i64, nanos: i64| seconds.saturating_mul(1_000_000).saturating_add(nanos / 1000);
    let kinds = [
        (metadata.is_file(), EntryKind::File),
        (metadata.is_dir(), EntryKind::Directory),
        (metadata.is_symlink(), EntryKind::Symlink),
    ];
    let entry = Entry {
        path: shown.to_string_lossy().into_owned(),
        kind: kinds.into_iter().find(|(is, _)| *is).map_or(EntryKind::Other, |(_, kind)| kind).into(),
        size: metadata.len(),
        mode: metadata.mode() & 0o7777,
        uid: metadata.uid(),
        gid: metadata.gid(),
        modified_at_unix_us: micros(metadata.mtime(), metadata.mtime_nsec()),
        link_target: fs::read_link(path).ok().map(|target| target.to_string_lossy().into_owned()),
    };
    let (accessed, changed) =
        (micros(metadata.atime(), metadata.atime_nsec()), micros(metadata.ctime(), metadata.ctime_nsec()));
    Ok(VolumeEntry { entry: Some(entry), accessed_at_unix_us: accessed, changed_at_unix_us: changed })
}

#[derive(Default)]
struct Listing {
    entries: Vec<VolumeEntry>,
    path_bytes: usize,
}

impl Listing {
    /// What vanishes meanwhile is left out.
    fn add(&mut self, folder: &Pinned, shown: &Path, depth: u32) -> Result<()> {
        let names = fs::read_dir(folder.path()).map_err(failed)?.flatten().map(|entry| entry.file_name());
        let mut names: Vec<_> = names.take(LISTING_ENTRIES + 1).collect();
        names.sort();
        for name in names {
            let (path, shown) = (folder.path().join(&name), shown.join(&name));
            let Ok(described) = describe(&path, &shown) else { continue };
            self.path_bytes +=
                described.entry.iter().flat_map(|entry| &entry.link_target).map(String::len).sum::<usize>();
            self.path_bytes += shown.as_os_str().len();
            self.entries.push(described);
            if self.entries.len() > LISTING_ENTRIES || self.path_bytes > LISTING_PATH_BYTES {
                return Err(Status::invalid_argument(format!(
                    "a listing is limited to {LISTING_ENTRIES} entries; lower `depth`"
                )));
            }
            if depth > 1
                && let Ok(inner) = Pinned::open(&path).and_then(|inner| inner.require("a folder", Metadata::is_dir))
            {
                self.add(&inner, &shown, depth - 1)?;
            }
        }
        Ok(())
    }
}

/// A file that is being written. Dropping this removes it, unless it has been renamed.
struct Draft {
    place: Place,
    path: PathBuf,
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn for_new(edit: &VolumeEdit, mode: u32) -> VolumeEdit {
    let (uid, gid) = (edit.uid.or(Some(DEFAULT_OWNER)), edit.gid.or(Some(DEFAULT_OWNER)));
    VolumeEdit { uid, gid, mode: edit.mode.or(Some(mode)), ..edit.clone() }
}

#[tonic::async_trait]
impl VolumeFiles for Volumes {
    type ListStream = BoxStream<'static, Result<VolumeEntry>>;
    type ReadStream = BoxStream<'static, Result<Chunk>>;

    async fn list(&self, request: Request<VolumeListRequest>) -> Result<Response<Self::ListStream>> {
        let (volumes, VolumeListRequest { at, depth }) = (self.clone(), request.into_inner());
        let entries = blocking(move || {
            let (place, mut listing) = (Place::find(&volumes, at.as_ref(), false)?, Listing::default());
            match depth {
                0 => listing.entries.push(place.describe()?),
                1..=DEPTH => listing.add(
                    &Pinned::open(&place.path())?.require("a folder", Metadata::is_dir)?,
                    &place.shown,
                    depth,
                )?,
                _ => return Err(Status::invalid_argument(format!("`depth` is limited to {DEPTH}"))),
            }
            Ok(listing.entries)
        });
        Ok(Response::new(futures::stream::iter(entries.await?).map(Ok).boxed()))
    }

    async fn read(&self, request: Request<VolumePath>) -> Result<Response<Self::ReadStream>> {
        let volumes = self.clone();
        let file = blocking(move || {
            let place = Place::find(&volumes, Some(request.get_ref()), false)?;
            File::open(Pinned::open(&place.path())?.require("a file", Metadata::is_file)?.path()).map_err(failed)
        });
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file.await?), CHUNK_BYTES);
        Ok(Response::new(chunks.map_ok(|data| Chunk { data }).map_err(failed).boxed()))
    }

    async fn write(&self, request: Request<Streaming<VolumeUpload>>) -> Result<Response<VolumeEntry>> {
        let (mut messages, volumes) = (request.into_inner(), self.clone());
        let cut_off = || Status::invalid_argument("the upload was cut off; send it again");
        let mut message = messages.message().await?.ok_or_else(cut_off)?;
        let (edit, mut room) = (for_new(&message.edit.take().unwrap_or_default(), 0o644), message.room_bytes);
        let at = edit.at.clone();
        let begun = blocking(move || {
            let place = Place::find(&volumes, at.as_ref(), true)?;
            let path = place.parent.path().join(format!(".pinfold-{:x}", rand::random::<u64>()));
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path).map_err(failed)?;
            Ok::<_, Status>((file, Draft { place, path }))
        });
        let (file, draft) = begun.await?;
        let mut file = tokio::fs::File::from_std(file);
        loop {
            let left = room.checked_sub(message.data.len() as u64);
            room = left.ok_or_else(|| Status::out_of_range("the file does not fit in the volume's quota"))?;
            file.write_all(&message.data).await.map_err(failed)?;
            if message.complete {
                break;
            }
            message = messages.message().await?.ok_or_else(cut_off)?;
        }
        file.flush().await.and(file.sync_data().await).map_err(failed)?;
        let file = Pinned(file.into_std().await);
        blocking(move || {
            file.set(&edit)?;
            let flags = if edit.force { RenameFlags::empty() } else { RenameFlags::RENAME_NOREPLACE };
            renameat2(AT_FDCWD, &draft.path, AT_FDCWD, &draft.place.path(), flags)
                .map_err(|errno| failed(errno.into()))?;
            draft.place.describe().map(Response::new)
        })
        .await
    }

    async fn make_directory(&self, request: Request<VolumeEdit>) -> Result<Response<VolumeEntry>> {
        let (volumes, edit) = (self.clone(), request.into_inner());
        blocking(move || {
            let place = Place::find(&volumes, edit.at.as_ref(), edit.force)?;
            let edit = match fs::create_dir(place.path()) {
                Err(error) if edit.force && error.kind() == ErrorKind::AlreadyExists => edit,
                made => made.map(|()| for_new(&edit, 0o755)).map_err(failed)?,
            };
            Pinned::open(&place.path())?.require("a folder", Metadata::is_dir)?.set(&edit)?;
            place.describe().map(Response::new)
        })
        .await
    }

    async fn set_attributes(&self, request: Request<VolumeEdit>) -> Result<Response<VolumeEntry>> {
        let (volumes, edit) = (self.clone(), request.into_inner());
        blocking(move || {
            let place = Place::find(&volumes, edit.at.as_ref(), false)?;
            Pinned::open(&place.path())?
                .require("a file or folder", |entry| entry.is_file() || entry.is_dir())?
                .set(&edit)?;
            place.describe().map(Response::new)
        })
        .await
    }
}
