//! The steps of a sandbox's life that need its worker. Each calls the worker and records the result, and each may be
//! repeated, also by two callers at once.

use std::time::Duration;

use pinfold_domain::{Repo, StopReason, limits};
use pinfold_protocol::{
    guest::InlineFile,
    worker::{BindReply, BindRequest, Command, DestroyRequest, LaunchRequest, Resources},
};
use pinfold_store::{ClaimedSandbox, SandboxRow, Stop};
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::{Fleet, FleetError, grants::claimed_revisions, snapshots::Root};

pub(crate) const CALL_DEADLINE: Duration = Duration::from_secs(30);
/// For a bind that clones repos or fetches inputs.
const CLONE_DEADLINE: Duration = Duration::from_secs(900);

/// How a bind turned out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Handover {
    /// With the certificate of a sealed sandbox.
    Running(Option<Vec<u8>>),
    /// The sandbox's row says why.
    Stopping,
}

impl Fleet {
    /// Starts a sandbox on its worker. If the worker says that it never can, the start or the resume is rolled back.
    pub async fn launch(&self, sandbox: &SandboxRow) -> Result<(), FleetError> {
        let claimed = if sandbox.facts().claimed { self.store.claimed_sandbox(&sandbox.id).await? } else { None };
        self.try_launch(sandbox, claimed.as_ref()).await.map(drop)
    }

    /// Launches and binds a placement whose files are in its snapshot: a resume, or a fork.
    pub async fn restore(&self, sandbox: &ClaimedSandbox) -> Result<(), FleetError> {
        self.start(sandbox, &[], Duration::MAX).await.map(drop)
    }

    /// Launches a sandbox unless it is warm, and binds it. `None` if the launch takes longer than `patience`.
    pub async fn start(
        &self,
        sandbox: &ClaimedSandbox,
        file_contents: &[u8],
        patience: Duration,
    ) -> Result<Option<Handover>, FleetError> {
        if !sandbox.row.launched {
            let Ok(launched) = timeout(patience, self.try_launch(&sandbox.row, Some(sandbox))).await else {
                return Ok(None);
            };
            if !launched? {
                return Ok(Some(Handover::Stopping));
            }
        }
        self.bind(sandbox, file_contents).await.map(Some)
    }

    /// False if it has been rolled back.
    async fn try_launch(&self, sandbox: &SandboxRow, claimed: Option<&ClaimedSandbox>) -> Result<bool, FleetError> {
        let cause = match self.launch_request(sandbox, claimed).await? {
            Ok(request) => match self.connection(&sandbox.worker_id).await?.calls.launch(request).await {
                Ok(_) => return Ok(self.store.mark_launched(sandbox).await.map(|()| true)?),
                Err(status) => match status.code() {
                    Code::FailedPrecondition | Code::OutOfRange | Code::DataLoss => status.message().to_owned(),
                    _ => return Err(FleetError::Call(status.into())),
                },
            },
            Err(cause) => cause,
        };
        tracing::warn!(session.id = %sandbox.id, cause, "sandbox failed to launch");
        self.store.abort_placement(&sandbox.id, sandbox.epoch, &Stop::new(StopReason::Failed, &cause)).await?;
        Ok(false)
    }

    /// The request, or why the sandbox has nothing to start from.
    async fn launch_request(
        &self,
        sandbox: &SandboxRow,
        claimed: Option<&ClaimedSandbox>,
    ) -> Result<Result<LaunchRequest, String>, FleetError> {
        let pinfold_domain::Resources { millicpus, memory_mib, disk_mib, gpus } = sandbox.shape.resources;
        let Root { image, restore } = match self.root_of(sandbox, claimed).await? {
            Ok(root) => root,
            Err(cause) => return Ok(Err(cause)),
        };
        let attachments = match claimed {
            Some(claimed) if restore.is_some() => Some(self.attachments(claimed).await?),
            _ => None,
        };
        let step = pinfold_telemetry::Span::current().traceparent().map(str::to_owned);
        Ok(Ok(LaunchRequest {
            sandbox_id: sandbox.id.to_string(),
            epoch: sandbox.epoch,
            runtime: sandbox.shape.runtime.to_string(),
            template: sandbox.shape.template.clone(),
            resources: Some(Resources { millicpus, memory_mib, disk_mib, gpus }),
            gpu_type: sandbox.shape.gpu_type.clone(),
            max_processes: limits::PROCESSES,
            refill: claimed.is_none(),
            image,
            restore,
            attachments,
            traceparent: step.or_else(|| claimed?.traceparent.clone()),
        }))
    }

    /// Gives a launched sandbox its manifest, after which it runs. `file_contents` is the manifest's files in order.
    pub async fn bind(&self, sandbox: &ClaimedSandbox, file_contents: &[u8]) -> Result<Handover, FleetError> {
        let request = self.bind_request(sandbox, file_contents).await?;
        let is_quick = request.commands.is_empty() && sandbox.manifest.inputs.is_empty();
        let deadline = if is_quick { CALL_DEADLINE } else { CLONE_DEADLINE };
        let mut calls = self.connection(&sandbox.row.worker_id).await?.calls;
        let status = match within(deadline, calls.bind(request)).await? {
            Ok(reply) => return self.finish_bind(sandbox, reply.into_inner()).await,
            Err(status) => status,
        };
        let failed = Stop::new(StopReason::Failed, status.message());
        let stop = match status.code() {
            Code::InvalidArgument => Stop { manifest_refused: true, ..failed },
            Code::NotFound => failed,
            _ => return Err(FleetError::Call(status.into())),
        };
        self.store.abort_placement(&sandbox.row.id, sandbox.row.epoch, &stop).await?;
        Ok(Handover::Stopping)
    }

    async fn bind_request(
        &self,
        sandbox: &ClaimedSandbox,
        mut file_contents: &[u8],
    ) -> Result<BindRequest, FleetError> {
        let manifest = &sandbox.manifest;
        // A resumed sandbox has its files and repos already, as its user has left them.
        let is_first = sandbox.row.epoch == 1;
        let files = manifest.files.iter().filter(|_| is_first).map(|file| InlineFile {
            path: file.path.clone(),
            content: file_contents.split_off(..file.size).unwrap_or_default().to_vec().into(),
            mode: file.mode,
        });
        let commands = manifest.repos.iter().filter(|_| is_first).flat_map(Repo::commands);
        Ok(BindRequest {
            sandbox_id: sandbox.row.id.to_string(),
            env: manifest.env.clone(),
            workdir: manifest.workdir.clone(),
            user: manifest.user.clone(),
            files: files.collect(),
            commands: commands.map(|argv| Command { argv }).collect(),
            team_id: sandbox.team_id.to_string(),
            client_public_key: sandbox.row.client_public_key.clone().map(Into::into),
            grants: Some(self.grants_as_claimed(sandbox).await?),
            attachments: Some(self.attachments(sandbox).await?),
            allowance: Some(self.first_allowance(sandbox).await?),
            traceparent: sandbox.traceparent.clone(),
        })
    }

    /// A policy change that overtook the claim or the bind may have been pushed without this sandbox, so the sandbox
    /// runs only once that is ruled out or made up for. Any later change finds it bound.
    async fn finish_bind(&self, sandbox: &ClaimedSandbox, reply: BindReply) -> Result<Handover, FleetError> {
        let row = &SandboxRow { guest_certificate: reply.guest_certificate.map(Into::into), ..sandbox.row.clone() };
        if row.is_sealed() && row.guest_certificate.is_none() {
            let stop = Stop::new(StopReason::Failed, "its worker did not seal it");
            return Ok(self.store.abort_placement(&row.id, row.epoch, &stop).await.map(|()| Handover::Stopping)?);
        }
        let running = Handover::Running(row.guest_certificate.clone());
        if self.store.mark_running(row, Some(claimed_revisions(sandbox))).await? {
            return Ok(running);
        }
        let Some((worker, grants)) = self.present_grants(&row.id).await? else { return Ok(Handover::Stopping) };
        self.connection(&worker).await?.apply(grants).await?;
        Ok(if self.store.mark_running(row, None).await? { running } else { Handover::Stopping })
    }

    /// Removes a stopping sandbox from its worker, however far its launch got.
    ///
    /// A worker that is out of reach is waited for until its lease lapses. By then it has frozen the sandbox, and it
    /// is told to remove it when it reports again.
    pub async fn tear_down(&self, sandbox: &SandboxRow) -> Result<(), FleetError> {
        if sandbox.placed
            && let Err(error) = self.destroy(sandbox).await
            && !self.store.lease_has_lapsed(&sandbox.worker_id).await?
        {
            return Err(error);
        }
        Ok(self.store.mark_stopped(&sandbox.id).await?)
    }

    /// Removes this placement. Without a stop reason, the sandbox lives on in its snapshot.
    pub(crate) async fn destroy(&self, sandbox: &SandboxRow) -> Result<(), FleetError> {
        let request = destroy_request(sandbox.id.as_str(), sandbox.epoch, sandbox.stop_reason);
        let mut calls = self.connection(&sandbox.worker_id).await?.calls;
        within(CALL_DEADLINE, calls.destroy(request)).await?.map(drop).map_err(|status| FleetError::Call(status.into()))
    }
}

pub(crate) fn destroy_request(id: &str, epoch: u64, reason: Option<StopReason>) -> DestroyRequest {
    DestroyRequest {
        sandbox_id: id.to_owned(),
        epoch: Some(epoch),
        paused: reason.is_none(),
        reason: reason.map(|reason| reason.to_string()).unwrap_or_default(),
    }
}

pub(crate) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<Result<T, Status>, FleetError> {
    timeout(deadline, call).await.map_err(|_| FleetError::Slow(deadline))
}
