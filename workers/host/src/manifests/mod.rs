//! What a manifest attaches to a sandbox: volumes, read-only inputs, and the programs that it may run.
//!
//! Each volume or input is mounted on a slot in a folder that the sandbox has had since its launch. The agent then
//! binds that slot to the path that the caller chose.

mod inputs;
mod mounts;
mod quota;
mod volume_files;
mod volumes;
mod writer;

use std::path::{Path, PathBuf};

pub(crate) use mounts::{bind_read_only, detach, make_open_dir, oci_mount, prepare, unmount};
use pinfold_protocol::worker::{
    Attachments, VolumeMount, volume_files_server::VolumeFilesServer, volumes_server::VolumesServer,
};
pub(crate) use quota::overfilled;
use serde::{Deserialize, Serialize};
use volumes::Volumes;
pub(crate) use writer::Writer;

use self::mounts::Slot;
use crate::{
    files::{FileError, blocking},
    runtime::Dirs,
    storage::{Storage, StorageError},
};

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    /// The manifest is at fault, and trying again will not help.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("could not download an input")]
    Storage(#[from] StorageError),
}

/// What a sandbox's record keeps of its attachments.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Attached {
    writable: Vec<Writable>,
    pub allowed_programs: Option<Vec<String>>,
}

/// A mount through which the sandbox can fill a volume.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Writable {
    volume: String,
    folder: PathBuf,
    slot: String,
}

#[derive(Clone)]
pub(crate) struct Manifests {
    volumes: Volumes,
}

impl Manifests {
    /// `volumes_dir` is on the filesystem that the namespace's workers share.
    pub fn new(volumes_dir: Option<PathBuf>) -> Self {
        Self { volumes: Volumes::at(volumes_dir) }
    }

    pub fn files_service(&self) -> VolumeFilesServer<Volumes> {
        VolumeFilesServer::new(self.volumes.clone())
    }

    pub fn service(&self) -> VolumesServer<Volumes> {
        VolumesServer::new(self.volumes.clone())
    }

    /// Needs [`prepare`]. It may be repeated or cancelled.
    pub async fn attach(
        &self,
        dirs: &Dirs,
        attachments: &Attachments,
        storage: &Storage,
    ) -> Result<Attached, AttachError> {
        let mut writable = Vec::new();
        for mount in &attachments.volumes {
            let (volumes, slot, mount) = (self.volumes.clone(), Slot::new(dirs, &mount.path), mount.clone());
            writable.extend(blocking(move || attach_volume(&volumes, &slot, mount)).await?);
        }
        for mount in &attachments.inputs {
            inputs::attach(dirs, mount, &storage.folder(&attachments.ticket)).await?;
        }
        Ok(Attached { writable, allowed_programs: attachments.allowed_programs.clone().map(|programs| programs.names) })
    }
}

/// A slot as the sandbox sees it, and where the agent is to bind it.
pub(crate) struct GuestMount {
    pub source: String,
    pub path: String,
    pub read_only: bool,
}

pub(crate) fn guest_mounts(attachments: &Attachments) -> impl Iterator<Item = GuestMount> {
    let volumes = attachments.volumes.iter().map(|mount| (&mount.path, mount.read_only || mount.volume.is_none()));
    let inputs = attachments.inputs.iter().map(|mount| (&mount.path, true));
    volumes.chain(inputs).map(|(path, read_only)| GuestMount {
        source: Path::new(mounts::GUEST_DIR).join(Slot::name_for(path)).display().to_string(),
        path: path.clone(),
        read_only,
    })
}

fn attach_volume(volumes: &Volumes, slot: &Slot, mount: VolumeMount) -> Result<Option<Writable>, AttachError> {
    let Some(volume) = mount.volume else {
        if !mount.may_be_gone {
            return Err(AttachError::Refused(format!("the volume for `{}` has been deleted", mount.path)));
        }
        slot.leave_empty()?;
        return Ok(None);
    };
    let folder = volumes.folder(&volume)?;
    if !slot.is_filled() {
        folder.publish(&volume)?;
        slot.fill_with_volume(&folder.make_subfolder(&mount.subpath)?.path(), mount.read_only)?;
    }
    Ok((!mount.read_only).then(|| Writable { volume: volume.id, folder: folder.0, slot: slot.name.clone() }))
}
