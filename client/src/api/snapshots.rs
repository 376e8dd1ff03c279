//! Pausing, resuming and forking sandboxes, and their snapshots. Each call returns once its work is done.

use std::time::Duration;

use pinfold_contract::{
    Code, Problem,
    sandbox::Sandbox,
    snapshot::{CreateSnapshot, ForkSandbox, Forks, Snapshot, SnapshotState},
};
use pinfold_domain::{SandboxId, SandboxState, SnapshotId};

use super::{Client, Error, Request, Result};

const POLL: Duration = Duration::from_millis(250);

/// What is left empty does not filter.
#[derive(Debug, Clone, Default)]
pub struct SnapshotFilter {
    pub sandbox_id: Option<SandboxId>,
    pub name: Option<String>,
    pub labels: Vec<(String, String)>,
}

impl Client {
    pub async fn pause_sandbox(&self, id: &SandboxId) -> Result<Sandbox> {
        self.move_sandbox(id, "pause", SandboxState::Pausing).await
    }

    pub async fn resume_sandbox(&self, id: &SandboxId) -> Result<Sandbox> {
        self.move_sandbox(id, "resume", SandboxState::Resuming).await
    }

    /// A repeat joins the work that is under way.
    async fn move_sandbox(&self, id: &SandboxId, verb: &str, under_way: SandboxState) -> Result<Sandbox> {
        loop {
            let sandbox: Sandbox = self.json(Request::post(format!("/v1/sandboxes/{id}/{verb}")).repeatable()).await?;
            if sandbox.state != under_way {
                return Ok(sandbox);
            }
        }
    }

    pub async fn fork_sandbox(&self, id: &SandboxId, request: &ForkSandbox) -> Result<Vec<Sandbox>> {
        let Forks { items } = self.json(Request::create(format!("/v1/sandboxes/{id}/fork")).json(request)?).await?;
        futures::future::try_join_all(items.into_iter().map(|fork| self.wait_until_started(fork))).await
    }

    pub async fn create_snapshot(&self, id: &SandboxId, request: &CreateSnapshot) -> Result<Snapshot> {
        let request = Request::create(format!("/v1/sandboxes/{id}/snapshots")).json(request)?;
        let mut snapshot: Snapshot = self.json(request).await?;
        while snapshot.state == SnapshotState::Capturing {
            tokio::time::sleep(POLL).await;
            snapshot = self.snapshot(&snapshot.id).await?;
        }
        match snapshot.failure_detail {
            None => Ok(snapshot),
            Some(error) => {
                let problem = Problem::new(Code::SnapshotFailed, format!("sandbox {id} was not saved: {error}"));
                Err(Error::Problem(problem.into()))
            }
        }
    }

    pub async fn snapshot(&self, id: &SnapshotId) -> Result<Snapshot> {
        self.json(Request::get(format!("/v1/snapshots/{id}"))).await
    }

    pub async fn snapshots(&self, filter: &SnapshotFilter) -> Result<Vec<Snapshot>> {
        self.list(|| {
            Request::get("/v1/snapshots")
                .query_each("sandbox_id", &filter.sandbox_id)
                .query_each("name", &filter.name)
                .query_each("label", filter.labels.iter().map(|(key, value)| format!("{key}={value}")))
        })
        .await
    }

    pub async fn delete_snapshot(&self, id: &SnapshotId) -> Result<()> {
        self.send(Request::delete(format!("/v1/snapshots/{id}"))).await.map(drop)
    }
}
