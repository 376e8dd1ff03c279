//! Pausing, resuming and waking.
//!
//! Whoever begins one of these for a caller that waits also takes the step at once, because a turn through Temporal
//! would take about as long as the step. The sandbox's workflow takes it too if it is not over soon.

use std::{error::Error, time::Duration};

use pinfold_domain::{SandboxId, SandboxState, SnapshotId, TeamId, lifecycle::PauseReason};
use pinfold_protocol::worker::{CaptureRequest, ProceedRequest, snapshots_client::SnapshotsClient};
use pinfold_store::{ClaimRefused, ClaimedSandbox, SandboxRow, Scope};
use tokio::time::{Instant, sleep};
use tonic::Code;
use tracing::Instrument;

use super::RETRY_DELAY;
use crate::{
    Fleet, FleetError,
    dispatch::{CALL_DEADLINE, within},
};

/// Long enough for a worker to restore many sandboxes that were all called at once.
const WAKE_PATIENCE: Duration = Duration::from_secs(120);
const MOVES_AT_ONCE: i64 = 64;

/// The sandbox as it is in the end, which need not be running. `None` if the team has no such sandbox.
type Resumed = Result<Result<Option<ClaimedSandbox>, ClaimRefused>, FleetError>;

impl Fleet {
    /// Takes a step that a workflow would otherwise take later. It goes on if the caller hangs up.
    pub fn hasten<F>(&self, step: impl FnOnce(Self) -> F) -> tokio::task::JoinHandle<()>
    where
        F: Future<Output = Result<(), FleetError>> + Send + 'static,
    {
        let (step, store) = (step(self.clone()), self.store.clone());
        let run = async move {
            if let Err(error) = step.await {
                tracing::warn!(error = &error as &dyn Error, "a step failed and is left to its workflow");
            }
            store.flush_outbox();
        };
        tokio::spawn(run.in_current_span())
    }

    /// Saves a pausing sandbox, and removes it from its worker only once that is durable and recorded.
    pub async fn pause(&self, id: &SandboxId) -> Result<(), FleetError> {
        let sandbox = self.store.claimed_sandbox(id).await?.filter(|it| it.row.state == SandboxState::Pausing);
        let Some(ClaimedSandbox { row: row @ SandboxRow { restore_id: Some(into), .. }, idle_pause, .. }) = &sandbox
        else {
            return Ok(());
        };
        let Some(snapshot) = self.still_capturing(into).await? else {
            return Ok(self.store.abort_pause(id, into, Some("its snapshot was given up")).await?);
        };
        let idle = idle_pause.filter(|_| row.pause_reason == Some(PauseReason::Idle));
        let request = CaptureRequest {
            hold: true,
            only_if_idle_ms: idle.map(|idle| idle.as_millis() as u64),
            ..self.capture_request(&snapshot).await?
        };
        let paused = match self.call_capture(&snapshot, request).await? {
            Ok(captured) => self.store.mark_paused(id, into, &captured).await?,
            Err(status) => {
                let error = (status.code() != Code::Aborted).then(|| status.message());
                self.store.abort_pause(id, into, error).await?;
                false
            }
        };
        // Should either call fail, the worker's next report has the same effect.
        if paused {
            self.destroy(row).await?;
            match &sandbox {
                Some(moving) if row.pause_reason == Some(PauseReason::Drained) => {
                    self.resume_drained_one(&moving.team_id, id).await
                }
                _ => Ok(()),
            }
        } else if self.store.sandbox(id).await?.is_some_and(|now| now.epoch == row.epoch && now.placed) {
            self.proceed(row, into).await
        } else {
            Ok(())
        }
    }

    /// Begins to resume the sandboxes that drains have paused. One that finds no room stays, for the next call of this.
    pub async fn resume_drained(&self) -> Result<(), FleetError> {
        for (team, id) in self.store.drained_sandboxes(MOVES_AT_ONCE).await? {
            self.resume_drained_one(&team, &id).await?;
        }
        Ok(())
    }

    async fn resume_drained_one(&self, team: &TeamId, id: &SandboxId) -> Result<(), FleetError> {
        self.begin_resume_if(team, id, |reason| reason == PauseReason::Drained).await
    }

    /// Begins to resume a sandbox that a budget or breaker no longer holds.
    pub(crate) async fn resume_held(&self, team: &TeamId, id: &SandboxId) -> Result<(), FleetError> {
        self.begin_resume_if(team, id, |_| true).await
    }

    async fn begin_resume_if(
        &self,
        team: &TeamId,
        id: &SandboxId,
        wanted: fn(PauseReason) -> bool,
    ) -> Result<(), FleetError> {
        let scope = self.store.team_scope(team).await?;
        let mut tx = self.store.begin_exclusive(&scope).await?;
        let is_due =
            |it: &ClaimedSandbox| it.row.state == SandboxState::Paused && it.row.pause_reason.is_some_and(wanted);
        let Some(paused) = tx.lock_sandbox(id).await?.filter(is_due) else { return Ok(()) };
        match tx.begin_resume(&paused).await? {
            Ok(_) => tx.commit().await.map(|()| self.store.flush_outbox())?,
            Err(refusal) if refusal.is_unmet_demand() => {
                self.store.note_unmet_demand(id.as_str(), &paused.row.shape).await?
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// Resumes one of the team's sandboxes, whatever it was paused for, and waits for that.
    pub async fn resume(&self, scope: &Scope, id: &SandboxId, patience: Duration) -> Resumed {
        self.resume_if(scope, id, patience, |_| true).await
    }

    /// Resumes a sandbox if a call to it should, and waits for that. Any other is given back as it is.
    pub async fn wake(&self, scope: &Scope, id: &SandboxId) -> Resumed {
        let began = Instant::now();
        loop {
            let left = WAKE_PATIENCE.saturating_sub(began.elapsed());
            match self.resume_if(scope, id, left, SandboxRow::wakes_on_traffic).await {
                // Many wakes at once can keep every connection to the database busy for a while.
                Err(FleetError::Store(error)) if error.is_outage() && !left.is_zero() => sleep(RETRY_DELAY).await,
                outcome => return outcome,
            }
        }
    }

    async fn resume_if(
        &self,
        scope: &Scope,
        id: &SandboxId,
        patience: Duration,
        wanted: fn(&SandboxRow) -> bool,
    ) -> Resumed {
        let deadline = Instant::now() + patience;
        let is_due = |row: &SandboxRow| row.state == SandboxState::Paused && wanted(row);
        // Callers who waited for a resume that failed share its failure.
        let mut was_resuming = false;
        loop {
            let Some(sandbox) = self.store.begin(scope).await?.sandbox(id).await? else { return Ok(Ok(None)) };
            let (row, left) = (&sandbox.row, deadline.saturating_duration_since(Instant::now()));
            let state = match row.state {
                _ if left.is_zero() => return Ok(Ok(Some(sandbox))),
                SandboxState::Pausing if wanted(row) => row.state,
                SandboxState::Resuming => row.state,
                _ if is_due(row) && !(was_resuming && row.last_error.is_some()) => {
                    let mut tx = self.store.begin_exclusive(scope).await?;
                    if let Some(paused) = tx.lock_sandbox(id).await?.filter(|locked| is_due(&locked.row)) {
                        let placed = match tx.begin_resume(&paused).await? {
                            Ok(placed) => placed,
                            Err(refusal) => return Ok(Err(refusal)),
                        };
                        tx.commit().await?;
                        self.hasten(|fleet| async move { fleet.restore(&placed).await });
                    }
                    SandboxState::Resuming
                }
                _ => return Ok(Ok(Some(sandbox))),
            };
            was_resuming |= state == SandboxState::Resuming;
            self.store.wait_while(id, state, left).await?;
        }
    }

    async fn proceed(&self, sandbox: &SandboxRow, held_for: &SnapshotId) -> Result<(), FleetError> {
        let request = ProceedRequest { sandbox_id: sandbox.id.to_string(), snapshot_id: held_for.to_string() };
        let mut client = SnapshotsClient::new(self.connection(&sandbox.worker_id).await?.channel);
        within(CALL_DEADLINE, client.proceed(request))
            .await?
            .map(drop)
            .map_err(|status| FleetError::Call(status.into()))
    }
}
