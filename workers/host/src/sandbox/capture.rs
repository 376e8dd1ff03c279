//! Takes a sandbox's snapshots, one at a time.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use pinfold_contract::Chain;
use pinfold_domain::{SandboxId, image::Image};
use pinfold_protocol::worker::{CaptureKind, CaptureRequest};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{Registry, instance::Sandbox, still::Custody};
use crate::{
    files::{FileError, blocking},
    images::ImageError,
    runtime::{Feature, RuntimeError, Unsupported},
    snapshots::{self, Checkpoint, Index, SnapshotError, Take},
    state::{Saved, Still},
};

/// How many finished captures of a sandbox a repeat can still join.
const REMEMBERED: usize = 32;
/// A server may take no more events from this worker once the sandbox has moved.
const AUDIT_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CaptureError {
    #[error("the sandbox is not running on this worker")]
    Gone,
    #[error("the sandbox is in use")]
    NotIdle,
    #[error("the pause was called off")]
    CalledOff,
    #[error("the worker is exiting")]
    Interrupted,
    #[error("the worker's lease has lapsed")]
    LeaseLapsed,
    #[error("the sandbox has used its budget; raise it, or take a memory snapshot")]
    Starved,
    #[error("the sandbox's agent does not answer; try again when the sandbox is less busy")]
    NoAgent,
    #[error("the worker no longer has the build of runsc that started the sandbox; take a disk snapshot")]
    NoBuild,
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error("gVisor could not save the sandbox")]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error("could not describe the sandbox's image")]
    Describe(#[from] serde_json::Error),
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    #[error(transparent)]
    File(#[from] FileError),
}

type Outcome = Result<Saved, Arc<CaptureError>>;

/// A sandbox's captures that are under way or have succeeded, oldest first.
#[derive(Default)]
pub(super) struct Captures(VecDeque<Capture>);

struct Capture {
    snapshot: String,
    outcome: Shared<BoxFuture<'static, Outcome>>,
    /// Ends a hold.
    proceed: Option<CancellationToken>,
}

impl Captures {
    fn find(&self, snapshot: &str) -> Option<&Capture> {
        self.0.iter().find(|capture| capture.snapshot == snapshot)
    }

    pub fn add(&mut self, snapshot: String, proceed: Option<CancellationToken>) -> oneshot::Sender<Outcome> {
        let is_done = |capture: &Capture| capture.proceed.is_none() && capture.outcome.peek().is_some();
        if let Some(oldest) = self.0.iter().position(is_done).filter(|_| self.0.len() >= REMEMBERED) {
            self.0.remove(oldest);
        }
        let (answer, outcome) = oneshot::channel();
        let outcome = outcome.map(|sent| sent.unwrap_or_else(|_| Err(Arc::new(CaptureError::Interrupted))));
        self.0.push_back(Capture { snapshot, outcome: outcome.boxed().shared(), proceed });
        answer
    }

    pub fn forget(&mut self, snapshot: &str) {
        self.0.retain(|capture| capture.snapshot != snapshot);
    }
}

impl Registry {
    /// Carries on if the caller goes away. A repeat joins it, unless it has failed or its hold has ended.
    pub async fn capture(&self, id: &SandboxId, request: CaptureRequest) -> Outcome {
        let usable = self.get(id).filter(|sandbox| sandbox.epoch == request.epoch && sandbox.is_bound());
        // A server never asks for a sealed one, whose memory holds its key.
        let usable = usable.filter(|sandbox| !sandbox.read(|record| record.sealed));
        let sandbox = usable.ok_or(CaptureError::Gone)?;
        let outcome = {
            let (mut captures, snapshot) = (sandbox.captures.lock(), request.snapshot_id.clone());
            if captures.find(&snapshot).is_none() {
                let proceed = sandbox.interrupted.child_token();
                let answer = captures.add(snapshot.clone(), request.hold.then(|| proceed.clone()));
                self.tasks.spawn(self.clone().take_and_hold(sandbox.clone(), request, proceed, answer));
            }
            captures.find(&snapshot).map(|capture| capture.outcome.clone())
        };
        outcome.ok_or(CaptureError::Gone)?.await
    }

    pub fn proceed(&self, id: &SandboxId, snapshot: &str) {
        let hold = self.get(id).and_then(|sandbox| sandbox.captures.lock().find(snapshot)?.proceed.clone());
        hold.inspect(|proceed| proceed.cancel());
    }

    /// `proceed` is cancelled when the sandbox is interrupted, too.
    async fn take_and_hold(
        self,
        sandbox: Arc<Sandbox>,
        request: CaptureRequest,
        proceed: CancellationToken,
        answer: oneshot::Sender<Outcome>,
    ) {
        let (_turn, mut custody) = (sandbox.capturing.lock().await, None);
        let taken = match request.kind() {
            CaptureKind::Disk => unless(&proceed, self.take_disk(&sandbox, &request)).await,
            CaptureKind::Memory => self.take_memory(&sandbox, &request, &proceed, &mut custody).await,
        };
        let error = match taken {
            Ok(saved) => {
                let _ = answer.send(Ok(saved));
                if let Some(custody) = custody {
                    self.hold(&sandbox, custody, &request.snapshot_id, proceed).await;
                }
                return;
            }
            Err(_) if sandbox.stop().is_some() => CaptureError::Gone,
            Err(_) if sandbox.interrupted.is_cancelled() => CaptureError::Interrupted,
            Err(error) => error,
        };
        if !matches!(error, CaptureError::Gone | CaptureError::NotIdle) {
            tracing::warn!(session.id = %sandbox.id, error = %Chain(&error), "a snapshot failed");
        }
        if let Some(custody) = custody {
            self.go_on(&sandbox, custody).await;
        }
        sandbox.captures.lock().forget(&request.snapshot_id);
        let _ = answer.send(Err(Arc::new(error)));
    }

    async fn take_disk(&self, sandbox: &Arc<Sandbox>, request: &CaptureRequest) -> Result<Saved, CaptureError> {
        let (_turn, _hold) = (self.captures.acquire().await, sandbox.hold());
        // An export runs inside the sandbox, beside its processes.
        if !sandbox.thaw(&self.lease).await? && self.lease.is_valid() {
            return Err(CaptureError::Starved);
        }
        let (agent, blobs) = (self.wake(sandbox).await?, request.blobs.clone().unwrap_or_default());
        let image = self.host.images.export(&sandbox.record().image, agent.data(), &blobs, &self.storage).await?;
        if request.hold {
            // Its commands will not come back.
            self.audit
                .open_execs_of(&sandbox.id)
                .iter()
                .for_each(|exec| self.audit.settle(exec, crate::audit::Outcome::Lost(None)));
            let _ = timeout(AUDIT_WAIT, self.audit.shipped(false)).await;
        }
        saved(&image, image.layers.last().map_or(0, |layer| layer.size))
    }

    /// Leaves in `custody` what has yet to be given back.
    async fn take_memory(
        &self,
        sandbox: &Arc<Sandbox>,
        request: &CaptureRequest,
        proceed: &CancellationToken,
        custody: &mut Option<Custody>,
    ) -> Result<Saved, CaptureError> {
        sandbox.read(|record| Feature::MemorySnapshots.require(record.runtime, record.resources.gpus))?;
        let build = sandbox.read(|record| self.host.builds.get(&record.runtime_build)).ok_or(CaptureError::NoBuild)?;
        let take = Arc::new(Take::new(&request.key)?);
        let (root, blobs) = (sandbox.record().image, request.blobs.clone().unwrap_or_default());
        // First, because it can take a team's first snapshot a minute, in which the sandbox need not wait.
        let image = unless(proceed, self.host.images.publish(&root, &blobs, &self.storage)).await?;
        let _turn = proceed.run_until_cancelled(self.captures.acquire()).await.ok_or(CaptureError::CalledOff)?;

        let dir = self.shelf.scratch()?;
        let idle_for = request.only_if_idle_ms.map(Duration::from_millis);
        let held = custody.insert(sandbox.take_custody(idle_for).await?);
        self.checkpoint(sandbox, held, request.hold, &dir).await?;
        let (told, open_execs) = (sandbox.gate.told.borrow().clone(), self.audit.open_execs_of(&sandbox.id));
        if let Some(custody) = custody.take_if(|_| !request.hold) {
            self.go_on(sandbox, custody).await;
        }

        let (record, path) = (sandbox.record(), dir.path().to_owned());
        let index = Index {
            sandbox: sandbox.id.clone(),
            layout: build.layout(&record, &self.host.dirs(&sandbox.id)),
            runtime_build: record.runtime_build.clone(),
            cpu_features: snapshots::cpu_features().to_vec(),
            resources: record.resources,
            max_processes: record.max_processes,
            idle_memory_bytes: record.idle_memory_bytes,
            runtime_memory_bytes: record.runtime_memory_bytes,
            told,
            open_execs,
            files: blocking(move || snapshots::list_files(&path)).await?,
        };
        let folder = self.storage.folder(&request.ticket);
        let stored = unless(proceed, self.shelf.store(&request.snapshot_id, Checkpoint { dir, index }, &take, &folder));
        let shipped = async {
            if request.hold {
                let _ = timeout(AUDIT_WAIT, self.audit.shipped(false)).await;
            }
            Ok(())
        };
        let (size_bytes, ()) = tokio::try_join!(stored, shipped)?;

        let (runtime_build, description) = (record.runtime_build, take.description());
        let saved = Saved { runtime_build, description, ..saved(&image, size_bytes)? };
        if request.hold {
            let still = Still::Held { snapshot: request.snapshot_id.clone(), saved: saved.clone() };
            sandbox.update(|record| record.still = Some(still)).await?;
        }
        Ok(saved)
    }
}

fn saved(image: &Image, size_bytes: u64) -> Result<Saved, CaptureError> {
    Ok(Saved { image_json: serde_json::to_string(image)?, size_bytes, ..Saved::default() })
}

async fn unless<T, E: Into<CaptureError>>(
    called_off: &CancellationToken,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, CaptureError> {
    called_off.run_until_cancelled(work).await.ok_or(CaptureError::CalledOff)?.map_err(Into::into)
}
