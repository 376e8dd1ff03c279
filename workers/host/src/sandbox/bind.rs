//! Gives a launched sandbox to its user. Every create waits for this.

use std::{path::Path, sync::Arc};

use pinfold_domain::{SandboxId, StopReason, image::Image};
use pinfold_protocol::{
    guest::{ConfigureRequest, Fault, Mount},
    worker::{Attachments, BindRequest},
};
use tokio::time::timeout;
use tonic::Status;

use super::{
    Registry,
    instance::{Phase, Sandbox, Stop},
    network,
    still::LEASE_WAIT,
};
use crate::{
    files::{FileError, joined},
    gpus::Assigned,
    manifests::{self, AttachError, Attached, GuestMount},
    runtime::Feature,
    state::Ending,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum BindError {
    #[error("the sandbox is not on this worker")]
    Gone,
    #[error("{0}")]
    Manifest(String),
    #[error("the worker's lease has lapsed")]
    LeaseLapsed,
    #[error("the sandbox's agent is not connected")]
    NoAgent,
    #[error("the sandbox's agent failed")]
    Agent(#[source] Status),
    #[error(transparent)]
    Attach(#[from] AttachError),
    #[error(transparent)]
    File(#[from] FileError),
}

impl Registry {
    /// Carries on if the caller goes away. A repeat changes nothing.
    pub async fn bind(&self, id: &SandboxId, request: BindRequest) -> Result<(), BindError> {
        let sandbox = self.get(id).ok_or(BindError::Gone)?;
        let registry = self.clone();
        joined(self.tasks.spawn(async move {
            let outcome = registry.configure(&sandbox, request).await;
            if sandbox.stop().is_some() { Err(BindError::Gone) } else { outcome }
        }))
        .await
    }

    async fn configure(&self, sandbox: &Arc<Sandbox>, mut request: BindRequest) -> Result<(), BindError> {
        sandbox.launched().await.map_err(|_| BindError::Gone)?;
        let _turn = sandbox.binding.lock().await;
        if sandbox.is_bound() {
            return Ok(());
        }
        let attachments = request.attachments.take().unwrap_or_default();
        let attached = sandbox.interrupted.run_until_cancelled(self.attach(sandbox, &attachments)).await;
        let attached = attached.ok_or(BindError::NoAgent)??;
        let _hold = sandbox.hold();
        if timeout(LEASE_WAIT, self.lease.valid()).await.is_err() || !sandbox.thaw(&self.lease).await? {
            return Err(BindError::LeaseLapsed);
        }
        let Some(agent) = sandbox.connected().await else {
            // Nobody has used it yet, so another is better than a longer wait.
            if !sandbox.interrupted.is_cancelled() {
                let ending = Ending::new(StopReason::Failed, "its agent did not connect to the worker again");
                sandbox.request_stop(Stop { ending, report: true, paused: false });
            }
            return Err(BindError::NoAgent);
        };
        let (team_id, allowance) = (request.team_id.parse().ok(), request.allowance.take());
        let sealed = request.client_public_key.is_some();
        self.merge_grants(request.grants.take().unwrap_or_default(), Some(&sandbox.id));
        // This is a call only if the settings have changed since the launch.
        if let Some(settings) = self.egress.settings() {
            network::prepare(sandbox, &agent, &settings).await.map_err(BindError::Agent)?;
        }
        let access = sandbox.gate.access(&self.egress);
        let mount = |GuestMount { source, path, read_only }| Mount { source, path, read_only };
        let mut configuration = ConfigureRequest {
            access: access.clone(),
            mounts: manifests::guest_mounts(&attachments).map(mount).collect(),
            ..sandbox.read(|record| lay_over(&record.image.image, request))
        };
        if sandbox.read(|record| record.gpus.is_some()) {
            Assigned::lead_to_driver(&mut configuration.env);
        }
        let configured = agent.configure(configuration).await;
        self.meters.start(&sandbox.gate.meter, sandbox.as_subject(), allowance.as_ref());
        configured.map_err(|status| match Fault::of(&status) {
            Some(_) => BindError::Manifest(status.message().to_owned()),
            None => BindError::Agent(status),
        })?;
        sandbox.gate.told.send_modify(|told| told.note_access(access.as_ref()));
        // Recorded before any user can call, so that a bind after a restart never overwrites the user's work.
        let bound = (true, sealed, team_id, attached);
        sandbox.update(move |record| (record.bound, record.sealed, record.team_id, record.attached) = bound).await?;
        sandbox.phase.send_modify(|phase| {
            if matches!(phase, Phase::Ready) {
                *phase = Phase::Bound;
            }
        });
        Ok(())
    }

    pub(super) async fn attach(&self, sandbox: &Sandbox, attachments: &Attachments) -> Result<Attached, AttachError> {
        if !attachments.volumes.is_empty() || !attachments.inputs.is_empty() {
            let allowed = sandbox.read(|record| Feature::Attachments.require(record.runtime, record.resources.gpus));
            allowed.map_err(|error| AttachError::Refused(error.to_string()))?;
        }
        self.manifests.attach(&self.host.dirs(&sandbox.id), attachments, &self.storage).await
    }
}

fn lay_over(image: &Image, manifest: BindRequest) -> ConfigureRequest {
    let mut workdir = Path::new("/").join(&image.workdir);
    workdir.extend(manifest.workdir);
    ConfigureRequest {
        env: image.env.clone().into_iter().chain(manifest.env).collect(),
        workdir: workdir.display().to_string(),
        user: manifest.user.unwrap_or_else(|| image.user.clone()),
        files: manifest.files,
        sandbox_id: manifest.sandbox_id,
        ..ConfigureRequest::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_wins_and_the_image_fills_the_rest() {
        let env = |pairs: &[(&str, &str)]| pairs.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        let image =
            Image { user: "u".into(), workdir: "/w".into(), env: env(&[("A", "1"), ("B", "1")]), ..Image::default() };
        for (workdir, expected) in [(None, "/w"), (Some("src"), "/w/src"), (Some("/srv"), "/srv")] {
            let manifest = BindRequest { env: env(&[("B", "2")]), workdir: workdir.map(Into::into), ..<_>::default() };
            let merged = lay_over(&image, manifest);
            assert_eq!((merged.workdir.as_str(), merged.user.as_str()), (expected, "u"));
            assert_eq!(merged.env, env(&[("A", "1"), ("B", "2")]));
        }
    }
}
