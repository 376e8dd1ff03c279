//! State changes. Each is a compare-and-set, so whoever comes second changes nothing.

use pinfold_domain::{SandboxId, SandboxState, StopReason, lifecycle::PauseReason};
use sqlx::postgres::PgRow;

use crate::{Result, Revisions, SandboxRow, Store, TenantTx, columns::Columns};

/// A worker's detail is shown to the sandbox's team, and may quote its agent.
const MAX_DETAIL_BYTES: usize = 2048;

#[derive(Debug, Clone)]
pub struct Stop {
    pub reason: StopReason,
    pub detail: Option<String>,
    pub manifest_refused: bool,
}

impl Stop {
    pub fn new(reason: StopReason, detail: &str) -> Self {
        Self { reason, detail: storable(detail), manifest_refused: false }
    }
}

/// As much of a worker's words as is kept.
pub(crate) fn storable(detail: &str) -> Option<String> {
    let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].replace('\0', "");
    Some(detail).filter(|detail| !detail.is_empty())
}

impl TenantTx<'_> {
    /// Begins to stop one of the team's sandboxes, which frees its quota and its name.
    pub async fn release(&mut self, id: &SandboxId) -> Result<()> {
        sqlx::query(
            "UPDATE sandboxes SET state = 'stopping', stop_reason = 'released'
             WHERE id = $1 AND team_id = $2 AND state = ANY ($3)",
        )
        .bind(id.as_str())
        .bind(self.scope.team().as_str())
        .bind(SandboxState::Stopping.sources())
        .execute(&mut *self.tx)
        .await?;
        Ok(())
    }
}

impl Store {
    pub async fn mark_launched(&self, sandbox: &SandboxRow) -> Result<()> {
        // The snapshot's image is now the sandbox's own root.
        sqlx::query(
            "WITH cached AS (
                 INSERT INTO worker_templates SELECT worker_id, template FROM sandboxes WHERE id = $1 AND template <> 'base'
                 ON CONFLICT (worker_id, template) DO UPDATE SET used_at = now()
             ) UPDATE sandboxes SET launched_at = clock_timestamp(),
                 image = coalesce((SELECT image FROM snapshots WHERE id = restore_id), image)
             WHERE id = $1 AND epoch = $2 AND launched_at IS NULL",
        )
        .bind(sandbox.id.as_str())
        .bind(sandbox.epoch.cast_signed())
        .execute(&self.owner)
        .await?;
        Ok(())
    }

    /// Records that this placement is bound, and its certificate if it is sealed. False if it has been given up
    /// instead, or if the sandbox's grants are newer than `sent`.
    pub async fn mark_running(&self, sandbox: &SandboxRow, sent: Option<Revisions>) -> Result<bool> {
        let done = sqlx::query(
            "UPDATE sandboxes SET state = 'running', has_run = true, file_contents = NULL, restore_id = NULL,
                 started_at = coalesce(started_at, clock_timestamp()),
                 expires_at = coalesce(clock_timestamp() + make_interval(secs => ttl_left_seconds), expires_at),
                 pause_reason = NULL, ttl_left_seconds = NULL, paused_at = NULL,
                 guest_certificate = coalesce(guest_certificate, $5)
             WHERE id = $1 AND epoch = $4 AND state IN ('starting', 'resuming', 'running')
               AND ($2::bigint IS NULL OR (grant_revision <= $2
                    AND (SELECT grant_revision FROM teams WHERE teams.id = team_id) <= $3))",
        )
        .bind(sandbox.id.as_str())
        .bind(sent.map(|sent| sent.sandbox.cast_signed()))
        .bind(sent.map(|sent| sent.team.cast_signed()))
        .bind(sandbox.epoch.cast_signed())
        .bind(&sandbox.guest_certificate)
        .execute(&self.owner)
        .await?;
        self.announce(&sandbox.id);
        Ok(done.rows_affected() == 1)
    }

    /// Begins to stop a sandbox, unless it has begun already.
    pub async fn stop(&self, id: &SandboxId, stop: &Stop) -> Result<()> {
        self.stop_from(id, None, stop, &SandboxState::Stopping.sources()).await
    }

    /// Rolls a start back. A sandbox that has come to run in the meantime is left alone.
    pub async fn abort_start(&self, id: &SandboxId, stop: &Stop) -> Result<()> {
        self.stop_from(id, None, stop, &[SandboxState::Starting.as_str()]).await
    }

    /// Rolls back the start or the resume that made this placement, unless it has come to run.
    pub async fn abort_placement(&self, id: &SandboxId, epoch: u64, stop: &Stop) -> Result<()> {
        self.abort_resume(id, epoch, stop.detail.as_deref().unwrap_or(stop.reason.as_str())).await?;
        self.abort_start(id, stop).await
    }

    /// Records that a placement has ended. A sandbox whose state is in the object store stays paused.
    pub async fn lose_placement(&self, id: &SandboxId, epoch: u64, stop: &Stop) -> Result<()> {
        self.abort_resume(id, epoch, stop.detail.as_deref().unwrap_or(stop.reason.as_str())).await?;
        self.stop_from(id, Some(epoch), stop, &["starting", "running", "pausing"]).await
    }

    /// A fork that fails to start takes the rest of its group along. The order of the locks lets several fail at once.
    async fn stop_from(&self, id: &SandboxId, epoch: Option<u64>, stop: &Stop, states: &[&str]) -> Result<()> {
        let stopped = sqlx::query(
            "UPDATE sandboxes SET state = 'stopping', stop_reason = $2, stop_detail = $3, manifest_refused = $4
             WHERE id = ANY (ARRAY(
                 SELECT id FROM sandboxes
                 WHERE (id = $1 AND state = ANY ($5) AND epoch = coalesce($6, epoch))
                    OR (state IN ('starting', 'running') AND fork_group = (
                        SELECT fork_group FROM sandboxes WHERE id = $1 AND state = 'starting' AND $2 <> 'released'))
                 ORDER BY id FOR NO KEY UPDATE
             )) RETURNING id",
        )
        .bind(id.as_str())
        .bind(stop.reason.as_str())
        .bind(&stop.detail)
        .bind(stop.manifest_refused)
        .bind(states)
        .bind(epoch.map(u64::cast_signed))
        .try_map(|row: PgRow| row.parsed("id"))
        .fetch_all(&self.owner)
        .await?;
        stopped.iter().for_each(|id| self.announce(id));
        self.flush_outbox();
        Ok(())
    }

    /// Begins to stop or pause a sandbox whose TTL or retention has run out. An update that extended it first wins.
    pub async fn expire(&self, id: &SandboxId) -> Result<()> {
        let done = sqlx::query(
            "UPDATE sandboxes SET state = 'stopping', stop_reason = 'expired',
                 stop_detail = CASE state WHEN 'paused' THEN 'it stayed paused beyond `paused_retention_seconds`' END
             WHERE id = $1 AND expires_at <= clock_timestamp()
               AND (state = 'paused' OR (state IN ('starting', 'running') AND on_expiry = 'stop'))",
        )
        .bind(id.as_str())
        .execute(&self.owner)
        .await?;
        if done.rows_affected() == 0 {
            self.request_pause(id, PauseReason::Expired).await?;
        }
        Ok(())
    }

    /// Records that nothing of the sandbox is left. One that served nobody leaves no row.
    pub async fn mark_stopped(&self, id: &SandboxId) -> Result<()> {
        sqlx::query(
            "WITH unused AS (DELETE FROM sandboxes WHERE id = $1 AND state = ANY ($2) AND tenant_id IS NULL)
             UPDATE sandboxes SET state = 'stopped', stopped_at = clock_timestamp(), file_contents = NULL,
                 restore_id = NULL, image = NULL
             WHERE id = $1 AND state = ANY ($2) AND tenant_id IS NOT NULL",
        )
        .bind(id.as_str())
        .bind(SandboxState::Stopped.sources())
        .execute(&self.owner)
        .await?;
        self.announce(id);
        Ok(())
    }

    pub(crate) fn announce(&self, id: &SandboxId) {
        // An error only means that nobody is waiting.
        let _ = self.sandbox_moved_on.send(id.clone());
    }
}
