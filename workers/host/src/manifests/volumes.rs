//! Volumes on the shared filesystem: `TEAM-ID/VOLUME-ID/` holds `volume.json` and the files, in `data/`.
//!
//! Sandboxes control everything in `data/`, also while the worker looks. So folders are opened one step at a time and
//! never through a link, and trees are left to `find` and `rm`, which are safe at any depth.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::fd::{AsRawFd, OwnedFd},
    path::{Component, Path, PathBuf},
    process::{Command, Stdio},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, openat},
    sys::stat::{Mode, fchmod, mkdirat},
};
use pinfold_contract::Chain;
use pinfold_domain::{TeamId, VolumeId, volume::ENTRY_BYTES};
use pinfold_protocol::{
    guest::Empty,
    worker::{RemoveRequest, Volume, VolumeUsage, volumes_server},
};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::AttachError;
use crate::files::{self, During, FileResult, blocking};

const FORMAT: u32 = 1;
const DATA: &str = "data";
const NO_FILESYSTEM: &str = "this worker has no filesystem for volumes; have the operator start it with --volumes-dir";

/// For those that servers ask for. A walk goes on when its caller has given up.
static WALKS: Semaphore = Semaphore::const_new(4);

#[derive(Clone)]
pub(crate) struct Volumes(Option<PathBuf>);

/// One volume's folder.
pub(super) struct VolumeFolder(pub PathBuf);

/// A folder that stays the same one, whatever is renamed meanwhile.
pub(super) struct OpenFolder(OwnedFd);

/// `volume.json`, through which a new quota reaches the workers whose sandboxes use the volume.
#[derive(Serialize, Deserialize)]
struct Settings {
    format: u32,
    quota_bytes: u64,
    revision: u64,
}

impl Volumes {
    pub(super) fn at(dir: Option<PathBuf>) -> Self {
        Self(dir.map(|dir| std::path::absolute(&dir).unwrap_or(dir)))
    }

    pub(super) fn folder(&self, volume: &Volume) -> Result<VolumeFolder, AttachError> {
        let root = self.0.as_ref().ok_or_else(|| AttachError::Refused(NO_FILESYSTEM.into()))?;
        match (volume.team_id.parse::<TeamId>(), volume.id.parse::<VolumeId>()) {
            (Ok(team), Ok(id)) => Ok(VolumeFolder(root.join(team.as_str()).join(id.as_str()))),
            _ => Err(AttachError::Refused("the volume's id is malformed".into())),
        }
    }

    async fn serve<T: Send + 'static>(
        &self,
        volume: &Volume,
        work: impl FnOnce(VolumeFolder) -> Result<T, AttachError> + Send + 'static,
    ) -> Result<Response<T>, Status> {
        let folder = self.folder(volume).map_err(|error| Status::failed_precondition(error.to_string()))?;
        blocking(move || work(folder)).await.map(Response::new).map_err(|error| match error {
            AttachError::Refused(reason) => Status::invalid_argument(reason),
            error => Status::internal(Chain(&error).to_string()),
        })
    }
}

#[tonic::async_trait]
impl volumes_server::Volumes for Volumes {
    async fn measure(&self, request: Request<Volume>) -> Result<Response<VolumeUsage>, Status> {
        let volume = request.into_inner();
        let turn = WALKS.acquire().await;
        self.serve(&volume.clone(), move |folder| {
            let _turn = turn;
            // Only an attach makes the folder, so that a late call cannot bring back a deleted volume.
            if !folder.0.join(DATA).try_exists().during("find", &folder.0)? {
                return Ok(VolumeUsage::default());
            }
            folder.update_settings(&volume)?;
            Ok(folder.measure()?)
        })
        .await
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Result<Response<Empty>, Status> {
        let RemoveRequest { volume, path } = request.into_inner();
        self.serve(&volume.unwrap_or_default(), move |folder| folder.remove(path.as_deref()).map(|()| Empty {})).await
    }
}

impl VolumeFolder {
    /// Makes the folder if this is the volume's first use.
    pub fn publish(&self, volume: &Volume) -> FileResult {
        files::make_private_dir(&self.0)?;
        self.update_settings(volume)
    }

    pub fn quota_bytes(&self) -> FileResult<u64> {
        self.settings().map(|settings| settings.quota_bytes)
    }

    fn settings(&self) -> FileResult<Settings> {
        let path = self.0.join("volume.json");
        let json = files::read(&path)?;
        if let Some(format) = files::format_of(json.as_bytes()).filter(|format| *format > FORMAT) {
            let reason =
                format!("a newer release wrote it in format {format}, and this one reads {FORMAT}; upgrade the worker");
            return Err(io::Error::new(io::ErrorKind::Unsupported, reason)).during("use", path);
        }
        serde_json::from_str(&json).during("parse", path)
    }

    fn update_settings(&self, &Volume { quota_bytes, revision, .. }: &Volume) -> FileResult {
        match self.settings() {
            Ok(settings) if settings.revision >= revision => return Ok(()),
            Err(error) if error.source.kind() == io::ErrorKind::Unsupported => return Err(error),
            _ => {}
        }
        // Other workers may be writing a draft too.
        let (draft, path) = (self.0.join(format!("{:x}.draft", rand::random::<u64>())), self.0.join("volume.json"));
        let json = serde_json::to_vec(&Settings { format: FORMAT, quota_bytes, revision }).during("encode", &path)?;
        fs::write(&draft, json).during("write", &draft)?;
        fs::rename(&draft, &path).during("replace", path)
    }

    pub fn make_subfolder(&self, subpath: &str) -> Result<OpenFolder, AttachError> {
        self.open(Path::new(subpath), true)
    }

    pub fn open(&self, subpath: &Path, make: bool) -> Result<OpenFolder, AttachError> {
        let in_the_way = || {
            let subpath = subpath.display();
            AttachError::Refused(format!("`{subpath}` in the volume is not a folder: a file or a link is in the way"))
        };
        let mut folder = OwnedFd::from(File::open(&self.0).during("open", &self.0)?);
        for part in Path::new(DATA).join(subpath).components() {
            let Component::Normal(name) = part else { return Err(in_the_way()) };
            let made = match make.then(|| mkdirat(&folder, name, Mode::S_IRWXU)) {
                None | Some(Err(Errno::EEXIST)) => false,
                Some(made) => made.map(|()| true).during("make a folder in", &self.0)?,
            };
            let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            folder = match openat(&folder, name, flags, Mode::empty()) {
                Err(Errno::ELOOP | Errno::ENOTDIR) => return Err(in_the_way()),
                opened => opened.during("open a folder in", &self.0)?,
            };
            if made {
                // The sandboxes that share a volume need not share a user.
                fchmod(&folder, Mode::from_bits_truncate(0o777)).during("open up a folder in", &self.0)?;
            }
        }
        Ok(OpenFolder(folder))
    }

    pub fn measure(&self) -> FileResult<VolumeUsage> {
        let data = self.0.join(DATA);
        let mut find = Command::new("find");
        find.args([".", "-xdev", "-mindepth", "1", "-ignore_readdir_race", "-printf", "%b %n %y\n"]);
        find.current_dir(&data).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = find.spawn().during("run `find` in", &data)?;
        let mut usage = VolumeUsage::default();
        for line in child.stdout.take().into_iter().flat_map(|out| BufReader::new(out).lines().map_while(Result::ok)) {
            usage.bytes += entry_bytes(&line).unwrap_or(ENTRY_BYTES);
            usage.files += 1;
        }
        // It also fails when a sandbox removes a folder under its feet, which spoils nothing.
        let status = child.wait().during("run `find` in", &data)?;
        if !status.success() && usage.files == 0 && !files::names_in(&data)?.is_empty() {
            return Err(io::Error::other(status.to_string())).during("run `find` in", &data);
        }
        Ok(usage)
    }

    /// A link is removed, and not what it points to. What is missing counts as removed.
    fn remove(&self, path: Option<&str>) -> Result<(), AttachError> {
        let Some(path) = path.map(Path::new) else { return Ok(remove_tree(&self.0)?) };
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return Err(AttachError::Refused("the path names nothing in the volume".into()));
        };
        match self.open(parent, false) {
            Err(AttachError::File(error)) if error.source.kind() == io::ErrorKind::NotFound => Ok(()),
            parent => Ok(remove_tree(&parent?.path().join(name))?),
        }
    }
}

impl OpenFolder {
    /// Leads to the folder, also for a child process, for as long as this lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }
}

/// From a line `BLOCKS LINKS TYPE`. A file with several names counts once in all.
fn entry_bytes(line: &str) -> Option<u64> {
    let mut words = line.split(' ');
    let (blocks, links): (u64, u64) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    let names = if words.next()? == "d" { 1 } else { links.max(1) };
    Some((blocks * 512).max(ENTRY_BYTES) / names)
}

fn remove_tree(path: &Path) -> FileResult {
    let mut rm = Command::new("rm");
    rm.args(["-rf", "--one-file-system", "--"]).arg(path).stdin(Stdio::null()).stderr(Stdio::null());
    let status = rm.status().during("run `rm` on", path)?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(status.to_string())).during("remove", path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_of_a_newer_format_are_refused_and_kept() {
        let dir = tempfile::tempdir().unwrap();
        let (folder, path) = (VolumeFolder(dir.path().to_owned()), dir.path().join("volume.json"));
        let volume = Volume { quota_bytes: 7, revision: 2, ..Volume::default() };
        for newer in [r#"{"format":2,"quota_bytes":1,"revision":1}"#, r#"{"format":2}"#] {
            fs::write(&path, newer).unwrap();
            for error in [folder.publish(&volume).unwrap_err(), folder.quota_bytes().unwrap_err()] {
                assert!(Chain(&error).to_string().contains("a newer release wrote it in format 2"), "{error:?}");
            }
            assert_eq!(fs::read_to_string(&path).unwrap(), newer);
        }

        fs::write(&path, "").unwrap();
        folder.publish(&volume).unwrap();
        assert_eq!(folder.quota_bytes().unwrap(), 7);
    }
}
