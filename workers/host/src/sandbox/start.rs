//! Starts a sandbox, from its image or from a memory snapshot.

use std::{sync::Arc, time::Duration};

use pinfold_domain::StopReason;
use pinfold_protocol::link::LinkError;
use tokio::time::sleep;

use super::{Launch, Registry, instance::Sandbox, life::Running, network};
use crate::{
    cgroup::Priority,
    claims::Claims,
    files::{During, FileError, blocking},
    gpus::GpuError,
    host::START_DEADLINE,
    images::ImageError,
    manifests::AttachError,
    runtime::{RuntimeError, Unsupported, gvisor::Gvisor},
    snapshots::{Checkpoint, SnapshotError},
    sys::PidFd,
};

/// On a machine with no idle CPU, a refill at the lowest priority would never finish. After this it competes.
const REFILL_PATIENCE: Duration = Duration::from_secs(1);
/// A restore may take as much longer than a start as its checkpoint takes at this rate.
const SLOWEST_RESTORE_BYTES_PER_SECOND: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("the sandbox has stopped ({0})")]
    Stopped(StopReason),
    #[error("the sandbox has been paused or placed again since")]
    Superseded,
    #[error("the worker is exiting")]
    Interrupted,
    #[error("the sandbox did not start in time")]
    TimedOut,
    #[error("the sandbox died while starting: {0}")]
    Died(String),
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    #[error(transparent)]
    Attach(#[from] AttachError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error("the agent could not connect")]
    Link(#[from] LinkError),
    #[error("the agent does not answer")]
    Agent(#[from] tonic::transport::Error),
    #[error("the agent could not set up the sandbox's network: {}", .0.message())]
    Network(tonic::Status),
}

impl Registry {
    pub(super) async fn start(&self, sandbox: &Arc<Sandbox>, launch: Launch) -> Result<Running, LaunchError> {
        let refill = launch.refill;
        let gathered = async {
            let checkpoint = self.gather(sandbox, &launch).await?;
            let turn = if refill { &self.refills } else { &self.starts }.acquire().await;
            // An earlier placement may still be being removed.
            drop(self.turn_of(&sandbox.id).await);
            Ok::<_, LaunchError>((checkpoint, turn))
        };
        let interrupted = &sandbox.interrupted;
        let (checkpoint, _turn) = interrupted.run_until_cancelled(gathered).await.ok_or(LaunchError::Interrupted)??;
        let build = checkpoint.as_ref().map(|checkpoint| self.plan_restore(sandbox, checkpoint)).transpose()?;
        let (host, record) = (self.host.clone(), sandbox.record());
        let priority = if refill { Priority::Lowest } else { Priority::Normal };
        *sandbox.door.lock().await = Some(blocking(move || host.prepare(&record, priority)).await?);
        if let Some(kind) = launch.gpu_type {
            let (host, owner, count) = (self.host.clone(), self.host.dirs(&sandbox.id).run, launch.resources.gpus);
            let assigned = blocking(move || host.gpus.assign(&Claims::of_this_machine(), &owner, &kind, count)).await?;
            sandbox.edit(|record| record.gpus = Some(assigned));
        }
        if let Some(attachments) = launch.attachments.filter(|_| checkpoint.is_some()) {
            let attached = interrupted.run_until_cancelled(self.attach(sandbox, &attachments)).await;
            let attached = attached.ok_or(LaunchError::Interrupted)??;
            sandbox.edit(|record| record.attached = attached);
        }

        let running = self.boot(sandbox, build.as_deref().zip(checkpoint.as_deref())).await?;
        // A restored sandbox has its user's processes, which must not run before its meter does.
        if refill || checkpoint.is_some() {
            sandbox.freeze_if(|| true).await?;
        }
        let (host, mut record) = (self.host.clone(), sandbox.record());
        record.process = Some(running.process.clone());
        let is_restored = checkpoint.is_some();
        let record = blocking(move || {
            if is_restored {
                record.growth_bytes = record.measure_growth();
            } else {
                record.idle_memory_bytes = record.cgroup.held_memory_bytes()?;
                record.runtime_memory_bytes = record.cgroup.runtime_memory_bytes()?;
            }
            host.settle(&record).map(|()| record)
        })
        .await?;
        sandbox.update(move |kept| *kept = record).await?;
        checkpoint.inspect(|checkpoint| self.take_over_execs(sandbox, &checkpoint.index));
        Ok(running)
    }

    /// Brings the image and any snapshot to this machine.
    async fn gather(&self, sandbox: &Sandbox, launch: &Launch) -> Result<Option<Arc<Checkpoint>>, LaunchError> {
        let image = async { Ok::<_, LaunchError>(self.host.images.obtain(launch.image.clone(), &self.storage).await?) };
        let checkpoint = async {
            let Some(restore) = &launch.restore else { return Ok(None) };
            Ok(Some(self.shelf.fetch(restore, &self.storage).await?))
        };
        let (image, checkpoint) = tokio::try_join!(image, checkpoint)?;
        sandbox.edit(|record| (record.image, record.is_base) = (image, launch.image.is_none()));
        Ok(checkpoint)
    }

    async fn boot(
        &self,
        sandbox: &Arc<Sandbox>,
        saved: Option<(&Gvisor, &Checkpoint)>,
    ) -> Result<Running, LaunchError> {
        // The runtime is told to give up, and never dropped, so that no process of its own outlasts the clean-up.
        let give_up = sandbox.interrupted.child_token();
        let boot = async {
            let process = match saved {
                Some((build, checkpoint)) => self.restore(sandbox, build, checkpoint, &give_up).await?,
                None => {
                    let (record, dirs) = (sandbox.record(), self.host.dirs(&sandbox.id));
                    self.host.runtimes.get(record.runtime)?.start(&record, &dirs, &give_up).await?
                }
            };
            let pidfd = PidFd::open(process.pid).during("watch", format!("/proc/{}", process.pid))?;
            let running = Running { process, pidfd };
            give_up.run_until_cancelled(self.greet(sandbox, &running)).await.ok_or(RuntimeError::Cancelled)??;
            Ok(running)
        };
        let clock = async {
            sleep(REFILL_PATIENCE).await;
            let cgroup = sandbox.cgroup.clone();
            // `settle` does this again, and reports a failure.
            let _ = blocking(move || cgroup.set_priority(Priority::Normal)).await;
            let loading = saved.map_or(0, |(_, checkpoint)| checkpoint.bytes()) / SLOWEST_RESTORE_BYTES_PER_SECOND;
            sleep(START_DEADLINE - REFILL_PATIENCE + Duration::from_secs(loading)).await;
            give_up.cancel();
            std::future::pending().await
        };
        match tokio::select! { outcome = boot => outcome, never = clock => never } {
            Err(LaunchError::Runtime(RuntimeError::Cancelled)) => Err(LaunchError::TimedOut),
            outcome => outcome,
        }
    }

    async fn greet(&self, sandbox: &Arc<Sandbox>, running: &Running) -> Result<(), LaunchError> {
        let greeted = async {
            let door = sandbox.door.lock().await;
            let agent = self.accept_agent(sandbox, door.as_ref().ok_or(LinkError::Closed)?).await?;
            sandbox.agent.send_replace(Some(agent.clone()));
            agent.warm().await?;
            if let Some(settings) = self.egress.first_settings().await {
                network::prepare(sandbox, &agent, &settings).await.map_err(LaunchError::Network)?;
            }
            Ok(())
        };
        tokio::select! {
            outcome = greeted => outcome,
            () = running.pidfd.exited() => Err(LaunchError::Died(self.autopsy(sandbox).detail)),
        }
    }
}
