//! The state changes of a pause and a resume. Each names the snapshot or the epoch that it belongs to, so that a
//! caller who is late changes nothing. Whoever locks both locks the sandbox before the snapshot.

use pinfold_domain::{SandboxId, SnapshotId, TeamId, WorkerId, lifecycle::PauseReason, snapshot::SnapshotKind};
use sqlx::{FromRow, PgConnection, postgres::PgRow};

use super::{Captured, Keep};
use crate::{
    ClaimRefused, ClaimedSandbox, Result, SandboxRow, Store, TenantTx,
    columns::{Columns, bind_shape},
    sandboxes::sandbox_columns,
    transitions::storable,
};

/// How soon a pause that nobody waits for is tried again after a failure.
const RETRY_SECONDS: f64 = 60.0;

/// [`SandboxRow::can_be_paused`] in SQL.
macro_rules! can_be_paused {
    () => {
        "client_public_key IS NULL AND runtime = 'gvisor' AND gpus = 0"
    };
}

/// Whether the sandbox is now pausing or paused, for this reason or one that is as firm. At the end of its TTL, the
/// sandbox itself says what is saved.
async fn request(
    connection: &mut PgConnection,
    id: &SandboxId,
    reason: PauseReason,
    kind: SnapshotKind,
) -> Result<bool> {
    let snapshot = SnapshotId::generate();
    // A TTL that has run out starts again in full. Where any call resumes, it lasts long enough to serve that call.
    let begun = sqlx::query(concat!(
        "UPDATE sandboxes SET state = 'pausing', pause_reason = $2, restore_id = $3, last_error = NULL,
             moved_at = clock_timestamp(), moved_by = current_setting('pinfold.actor', true),
             ttl_left_seconds = CASE WHEN expires_at > statement_timestamp()
                 THEN extract(epoch FROM expires_at - statement_timestamp())
                 WHEN auto_resume THEN greatest(ttl_seconds, 300) ELSE ttl_seconds END
         WHERE id = $1 AND state = 'running' AND ",
        can_be_paused!(),
        " AND CASE $2
             WHEN 'expired' THEN on_expiry = 'pause' AND expires_at <= statement_timestamp()
             WHEN 'idle' THEN expires_at > statement_timestamp()
                 AND (last_error IS NULL OR moved_at < now() - make_interval(secs => $4))
             ELSE $2 NOT IN ('budget_exceeded', 'breaker_open', 'drained')
                 OR last_error IS NULL OR moved_at < now() - make_interval(secs => $4) END
         RETURNING expiry_saves",
    ))
    .bind(id.as_str())
    .bind(reason.as_str())
    .bind(snapshot.as_str())
    .bind(RETRY_SECONDS)
    .fetch_optional(&mut *connection)
    .await?;
    if let Some(row) = begun {
        let kind = if reason == PauseReason::Expired { row.parsed("expiry_saves")? } else { kind };
        return Ok(super::begin(connection, id, &snapshot, kind, &Keep::Pause).await?.is_some());
    }
    let joined = sqlx::query(
        "UPDATE sandboxes SET pause_reason = CASE WHEN pause_reason = ANY ($3) THEN $2 ELSE pause_reason END
         WHERE id = $1 AND state IN ('pausing', 'paused') AND $2 <> 'expired'",
    )
    .bind(id.as_str())
    .bind(reason.as_str())
    .bind(reason.overrides())
    .execute(connection)
    .await?;
    Ok(joined.rows_affected() == 1)
}

impl TenantTx<'_> {
    /// One of the team's sandboxes, which cannot change until this transaction ends.
    pub async fn lock_sandbox(&mut self, id: &SandboxId) -> Result<Option<ClaimedSandbox>> {
        // A parent is always locked before its child.
        let parent = "SELECT FROM sandboxes WHERE id = (SELECT parent_id FROM sandboxes WHERE id = $1) FOR SHARE";
        sqlx::query(parent).bind(id.as_str()).execute(&mut *self.tx).await?;
        let sql =
            concat!("SELECT ", sandbox_columns!(), " FROM sandboxes WHERE id = $1 AND team_id = $2 FOR NO KEY UPDATE");
        let query = sqlx::query_as(sql).bind(id.as_str()).bind(self.scope.team().as_str());
        Ok(query.fetch_optional(&mut *self.tx).await?)
    }

    /// As [`Store::request_pause`], at the caller's request.
    pub async fn request_pause(&mut self, sandbox: &ClaimedSandbox, kind: SnapshotKind) -> Result<bool> {
        request(&mut self.tx, &sandbox.row.id, PauseReason::Requested, kind).await
    }

    /// Gives a paused sandbox a new placement. Needs an exclusive transaction that has locked the sandbox.
    pub async fn begin_resume(&mut self, sandbox: &ClaimedSandbox) -> Result<Result<ClaimedSandbox, ClaimRefused>> {
        let row = &sandbox.row;
        if let Err(refusal) = self.admit_resume(&row.id).await? {
            return Ok(Err(ClaimRefused::Spending(refusal)));
        }
        if let Err(refusal) = self.admit(&row.shape).await? {
            return Ok(Err(refusal));
        }
        let (build, cached_on): (Option<String>, String) =
            sqlx::query_as("SELECT runtime_build, worker_id FROM snapshots WHERE id = $1")
                .bind(row.restore_id.as_ref().map(SnapshotId::as_str))
                .fetch_one(&mut *self.tx)
                .await?;
        let sql = concat!(
            "WITH place AS MATERIALIZED (SELECT place_sandbox($1, $2, $5, $6, $7, true, $9, $10, $3) AS worker)
             UPDATE sandboxes SET state = 'resuming', worker_id = worker, epoch = epoch + 1, placed = true,
                 launched_at = NULL, earlier_workers = array_remove(earlier_workers, worker_id) || worker_id,
                 last_error = NULL, moved_at = clock_timestamp(), moved_by = current_setting('pinfold.actor', true)
             FROM place WHERE id = $8 AND state = 'paused' AND worker IS NOT NULL RETURNING ",
            sandbox_columns!()
        );
        let query = bind_shape(sql, &row.shape).bind(row.id.as_str()).bind(&build).bind(cached_on);
        match query.fetch_optional(&mut *self.tx).await? {
            Some(placed) => Ok(Ok(ClaimedSandbox::from_row(&placed)?)),
            None => self.why_no_place(&row.shape, build).await.map(Err),
        }
    }
}

impl Store {
    /// Begins to pause a running sandbox, or gives one that is paused already the firmer of the two reasons. False in
    /// any other state, and if it cannot be paused. The sandbox's workflow does the rest.
    pub async fn request_pause(&self, id: &SandboxId, reason: PauseReason) -> Result<bool> {
        let mut tx = self.owner.begin().await?;
        let accepted = request(&mut tx, id, reason, SnapshotKind::Memory).await?;
        tx.commit().await?;
        self.announce(id);
        self.flush_outbox();
        Ok(accepted)
    }

    /// The claimed sandboxes that are running or about to, and could be paused.
    pub async fn unpaused_sandboxes(&self) -> Result<Vec<SandboxRow>> {
        let sql = concat!(
            "SELECT ",
            sandbox_columns!(),
            " FROM sandboxes WHERE tenant_id IS NOT NULL AND state NOT IN ('paused', 'stopping', 'stopped') AND ",
            can_be_paused!()
        );
        Ok(sqlx::query_as(sql).fetch_all(&self.owner).await?)
    }

    /// Gives up a draining worker's warm sandboxes, and names those that can move by being paused.
    pub async fn evacuate(&self, worker: &WorkerId) -> Result<Vec<SandboxId>> {
        let sql = concat!(
            "WITH warm AS (
                 UPDATE sandboxes SET state = 'stopping', stop_reason = 'drained'
                 WHERE worker_id = $1 AND tenant_id IS NULL AND state = 'starting'
             ) SELECT id FROM sandboxes WHERE worker_id = $1 AND state = 'running' AND ",
            can_be_paused!()
        );
        let query = sqlx::query(sql).bind(worker.as_str()).try_map(|row: PgRow| row.parsed("id"));
        Ok(query.fetch_all(&self.owner).await.inspect(|_| self.flush_outbox())?)
    }

    /// Those that a drain has paused, and that still await another worker.
    pub async fn drained_sandboxes(&self, limit: i64) -> Result<Vec<(TeamId, SandboxId)>> {
        let sql = "SELECT team_id, id FROM sandboxes WHERE state = 'paused' AND pause_reason = 'drained'
                   ORDER BY random() LIMIT $1";
        let query = sqlx::query(sql).bind(limit).try_map(|row: PgRow| Ok((row.parsed("team_id")?, row.parsed("id")?)));
        Ok(query.fetch_all(&self.owner).await?)
    }

    /// Records that the pause is durable, which frees the quota and the worker's room. False if this pause has been
    /// given up, or another caller has recorded it.
    pub async fn mark_paused(&self, id: &SandboxId, snapshot: &SnapshotId, captured: &Captured) -> Result<bool> {
        let mut tx = self.owner.begin().await?;
        let moved = sqlx::query(
            "UPDATE sandboxes SET state = 'paused', placed = false, paused_at = clock_timestamp(),
                 expires_at = clock_timestamp() + make_interval(secs => paused_retention_seconds)
             WHERE id = $1 AND state = 'pausing' AND restore_id = $2",
        )
        .bind(id.as_str())
        .bind(snapshot.as_str())
        .execute(&mut *tx)
        .await?;
        if moved.rows_affected() == 0 || !super::finish(&mut tx, snapshot, captured).await? {
            return Ok(false);
        }
        tx.commit().await?;
        self.announce(id);
        Ok(true)
    }

    /// Gives a pause up, so that the sandbox runs on. There is no `error` if it only turned out not to be idle.
    pub async fn abort_pause(&self, id: &SandboxId, snapshot: &SnapshotId, error: Option<&str>) -> Result<()> {
        sqlx::query(
            "WITH aborted AS (
                 UPDATE sandboxes SET state = 'running', pause_reason = NULL, ttl_left_seconds = NULL, restore_id = NULL,
                     last_error = $3, moved_at = clock_timestamp(),
                     expires_at = CASE WHEN on_expiry = 'pause' AND expires_at <= clock_timestamp()
                         THEN clock_timestamp() + make_interval(secs => $4) ELSE expires_at END
                 WHERE id = $1 AND state = 'pausing' AND restore_id = $2 RETURNING id
             ) UPDATE snapshots SET state = 'failed', error = $3 WHERE id = $2 AND EXISTS (SELECT FROM aborted)",
        )
        .bind(id.as_str())
        .bind(snapshot.as_str())
        .bind(error.and_then(storable))
        .bind(RETRY_SECONDS)
        .execute(&self.owner)
        .await?;
        self.announce(id);
        self.flush_outbox();
        Ok(())
    }

    /// Gives a resume up. The sandbox is paused as before, and its worker's next report removes what was started.
    pub async fn abort_resume(&self, id: &SandboxId, epoch: u64, error: &str) -> Result<()> {
        let done = sqlx::query(
            "UPDATE sandboxes SET state = 'paused', placed = false, last_error = $3, moved_at = clock_timestamp()
             WHERE id = $1 AND state = 'resuming' AND epoch = $2",
        )
        .bind(id.as_str())
        .bind(epoch.cast_signed())
        .bind(storable(error))
        .execute(&self.owner)
        .await?;
        if done.rows_affected() == 1 {
            self.announce(id);
            self.flush_outbox();
        }
        Ok(())
    }
}
