//! Tells workers what a manifest attaches, and has them measure and remove volumes.

use pinfold_domain::SandboxState;
use pinfold_objects::{Access, Key, team_folder};
use pinfold_protocol::worker::{
    Attachments, InputFile, InputMount, Programs, RemoveRequest, Volume, VolumeListRequest, VolumeMount, VolumePath,
    volume_files_client::VolumeFilesClient, volumes_client::VolumesClient,
};
use pinfold_store::{
    ClaimedSandbox, StoreError,
    manifests::{StoredInput, StoredInputFile, StoredVolume},
    volumes::{InputRow, VolumeRow},
};
use tonic::{Code, Response, Status, transport::Channel};

use crate::{Fleet, FleetError};

#[derive(Debug, thiserror::Error)]
pub enum VolumeError {
    #[error("no connected worker has a filesystem for volumes")]
    NoWorker,
    /// The path is at fault.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Fleet(#[from] FleetError),
}

impl From<StoreError> for VolumeError {
    fn from(error: StoreError) -> Self {
        Self::Fleet(error.into())
    }
}

pub fn input_key(input: &InputRow) -> Key {
    team_folder(&input.tenant_id, &input.team_id).parts().chain(Key::from(input.object()).parts()).collect()
}

fn describe(volume: &VolumeRow) -> Volume {
    let (team_id, id) = (volume.team_id.to_string(), volume.id.to_string());
    Volume { team_id, id, quota_bytes: volume.quota_bytes(), revision: volume.revision }
}

impl Fleet {
    /// For a bind, and for the launch of a restore.
    pub async fn attachments(&self, sandbox: &ClaimedSandbox) -> Result<Attachments, FleetError> {
        let manifest = &sandbox.manifest;
        let ids: Vec<_> = manifest.volumes.iter().map(|mount| mount.id.as_str()).collect();
        let volumes =
            if ids.is_empty() { Vec::new() } else { self.store.attach_volumes(&sandbox.team_id, &ids).await? };
        let owner = sandbox.task_id.as_ref().map_or(sandbox.row.id.as_str(), |task| task.as_str());
        let resuming = sandbox.row.state != SandboxState::Starting;
        let volume = |mount: &StoredVolume| VolumeMount {
            path: mount.path.clone(),
            volume: volumes.iter().find(|volume| volume.id == mount.id).map(describe),
            subpath: mount.folder(owner).unwrap_or_default(),
            read_only: mount.read_only,
            may_be_gone: mount.inherited || resuming,
        };
        let file = |file: &StoredInputFile| InputFile { object: file.object.clone(), path: file.path.clone() };
        let input = |mount: &StoredInput| InputMount {
            path: mount.path.clone(),
            files: mount.files.iter().map(file).collect(),
            may_be_gone: mount.inherited || resuming,
        };
        let ticket = || self.objects.ticket(&team_folder(&sandbox.tenant_id, &sandbox.team_id), Access::Read);
        Ok(Attachments {
            volumes: manifest.volumes.iter().map(volume).collect(),
            inputs: manifest.inputs.iter().map(input).collect(),
            ticket: if manifest.inputs.is_empty() { String::new() } else { ticket() },
            allowed_programs: manifest.allowed_programs.clone().map(|names| Programs { names }),
        })
    }

    /// Records the volume's usage, and brings its quota to the workers. `volume` must have just been read.
    pub async fn measure_volume(&self, volume: &VolumeRow) -> Result<(), VolumeError> {
        if volume.attached {
            let usage = self
                .ask_about(volume, |channel| async move { VolumesClient::new(channel).measure(describe(volume)).await })
                .await?;
            self.store.record_volume_usage(volume, usage.bytes, usage.files).await?;
        }
        Ok(())
    }

    /// Removes a file or folder from a volume, or else all that workers have of it.
    pub async fn remove_from_volume(&self, volume: &VolumeRow, path: Option<&str>) -> Result<(), VolumeError> {
        if volume.attached {
            let request = || RemoveRequest { volume: Some(describe(volume)), path: path.map(str::to_owned) };
            self.ask_about(volume, |channel| async move { VolumesClient::new(channel).remove(request()).await })
                .await?;
        }
        Ok(())
    }

    /// A worker's service for the volume's files, and how its calls name `path`.
    pub async fn volume_files(
        &self,
        volume: &VolumeRow,
        path: &str,
    ) -> Result<(VolumeFilesClient<Channel>, VolumePath), VolumeError> {
        // The call below makes its folder, which must then go with it.
        self.store.attach_volumes(&volume.team_id, &[volume.id.as_str()]).await?;
        let at = |path: &str| VolumePath { volume: Some(describe(volume)), path: path.to_owned() };
        let probe = |channel| async move {
            let mut files = VolumeFilesClient::new(channel);
            files.list(VolumeListRequest { at: Some(at("")), depth: 0 }).await.map(|_| Response::new(files))
        };
        Ok((self.ask_about(volume, probe).await?, at(path)))
    }

    /// Any worker of the namespace that has the filesystem will do.
    async fn ask_about<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        volume: &VolumeRow,
        call: impl Fn(Channel) -> F,
    ) -> Result<T, VolumeError> {
        for worker in self.store.workers_near(volume).await? {
            let Ok(connection) = self.connection(&worker).await else { continue };
            match call(connection.channel).await {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) if status.code() == Code::FailedPrecondition => {}
                Err(status) if status.code() == Code::InvalidArgument => {
                    return Err(VolumeError::Refused(status.message().to_owned()));
                }
                Err(status) => return Err(FleetError::Call(status.into()).into()),
            }
        }
        Err(VolumeError::NoWorker)
    }
}
