//! Sandbox rows, and reading them.

use std::time::Duration;

use chrono::{DateTime, Utc};
use pinfold_domain::{
    SandboxId, SandboxState, Shape, SnapshotId, StopReason, TaskId, TeamId, TenantId, TextMap, WorkerId,
    image::Image,
    lifecycle::{Facts, OnExpiry, PauseReason},
    policy::Policy,
};
use sqlx::{FromRow, QueryBuilder, Row, postgres::PgRow, types::Json};

use crate::{PageRequest, Paged, Result, Store, StoreError, StoredManifest, TenantTx, columns::Columns};

/// How often a wait looks for a change that another replica made.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How many of a filter's labels are looked up in their index. Each more makes the query slower to plan.
const INDEXED_LABELS: usize = 3;

/// What a [`SandboxRow`] is read from: everything but the files' contents.
macro_rules! sandbox_columns {
    () => {
        "id, state, stop_reason, stop_detail, namespace, runtime, template, template_version, millicpus, memory_mib,
         disk_mib, gpus, gpu_type, worker_id, epoch, launched_at, tenant_id, team_id, warm, name, labels, manifest, manifest_refused,
         ttl_seconds, expires_at, created_at, stopped_at, clock_timestamp() AS read_at, policy, grant_revision,
         placed, restore_id, image, on_expiry, idle_pause_seconds, paused_retention_seconds, task_id, snapshot_id,
         forked_from, pause_reason, last_error, has_run, client_public_key, guest_certificate, adds_headers, e2b,
         auto_resume AND (SELECT kind FROM snapshots WHERE snapshots.id = restore_id) IS DISTINCT FROM 'disk' AS auto_resume,
         coalesce((SELECT t.name FROM templates t WHERE t.id = sandboxes.template), template) AS template_name,
         CASE WHEN team_id IS NOT NULL THEN spending_of(sandboxes) END AS spending, traceparent,
         (SELECT grant_revision FROM teams WHERE teams.id = team_id) AS team_grant_revision,
         (SELECT data_url FROM workers WHERE workers.id = worker_id) AS data_url"
    };
}
pub(crate) use sandbox_columns;

#[derive(Debug, Clone)]
pub struct SandboxRow {
    pub id: SandboxId,
    pub state: SandboxState,
    pub stop_reason: Option<StopReason>,
    pub stop_detail: Option<String>,
    pub shape: Shape,
    pub worker_id: WorkerId,
    pub data_url: String,
    pub epoch: u64,
    pub launched: bool,
    /// False once a pause has ended the placement that `worker_id` and `epoch` name.
    pub placed: bool,
    /// The snapshot that its pause writes or its next launch reads.
    pub restore_id: Option<SnapshotId>,
    pub pause_reason: Option<PauseReason>,
    /// Why the last pause or resume failed.
    pub last_error: Option<String>,
    pub on_expiry: OnExpiry,
    /// False while it is paused without its memory.
    pub auto_resume: bool,
    /// Of a sealed sandbox, in DER.
    pub client_public_key: Option<Vec<u8>>,
    /// Likewise, once it runs.
    pub guest_certificate: Option<Vec<u8>>,
    pub created_at: DateTime<Utc>,
    pub stopped_at: Option<DateTime<Utc>>,
    /// The database's clock, which is the one that decides expiry.
    pub read_at: DateTime<Utc>,
    /// Set once a team has claimed the sandbox.
    pub expires_at: Option<DateTime<Utc>>,
}

/// A sandbox that belongs to a team.
#[derive(Debug, Clone)]
pub struct ClaimedSandbox {
    pub row: SandboxRow,
    pub tenant_id: TenantId,
    pub team_id: TeamId,
    pub warm: bool,
    /// The shape has the id of the template's version.
    pub template_name: String,
    pub name: Option<String>,
    pub labels: TextMap,
    pub manifest: StoredManifest,
    pub manifest_refused: bool,
    /// Whether its start succeeded, whatever has happened since.
    pub has_run: bool,
    pub policy: Option<Policy>,
    pub grant_revision: i64,
    pub team_grant_revision: i64,
    pub ttl_seconds: f64,
    pub expires_at: DateTime<Utc>,
    pub idle_pause: Option<Duration>,
    pub paused_retention: Duration,
    /// Its root, where that is not the template's.
    pub image: Option<Image>,
    /// The snapshot that it was created from.
    pub snapshot: Option<SnapshotId>,
    pub forked_from: Option<SandboxId>,
    pub task_id: Option<TaskId>,
    pub spending: crate::budgets::Spending,
    /// The trace context of whoever claimed it.
    pub traceparent: Option<String>,
    pub adds_headers: bool,
    pub e2b: Option<crate::e2b::Options>,
}

impl FromRow<'_, PgRow> for SandboxRow {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.parsed("id")?,
            state: row.parsed("state")?,
            stop_reason: row.parsed_if_set("stop_reason")?,
            stop_detail: row.try_get("stop_detail")?,
            shape: row.shape()?,
            worker_id: row.parsed("worker_id")?,
            data_url: row.try_get("data_url")?,
            epoch: row.try_get("epoch").map(i64::unsigned_abs)?,
            launched: row.try_get::<Option<DateTime<Utc>>, _>("launched_at")?.is_some(),
            placed: row.try_get("placed")?,
            restore_id: row.parsed_if_set("restore_id")?,
            pause_reason: row.parsed_if_set("pause_reason")?,
            last_error: row.try_get("last_error")?,
            on_expiry: row.parsed("on_expiry")?,
            auto_resume: row.try_get("auto_resume")?,
            client_public_key: row.try_get("client_public_key")?,
            guest_certificate: row.try_get("guest_certificate")?,
            created_at: row.try_get("created_at")?,
            stopped_at: row.try_get("stopped_at")?,
            read_at: row.try_get("read_at")?,
            expires_at: row.try_get("expires_at")?,
        })
    }
}

impl FromRow<'_, PgRow> for ClaimedSandbox {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            row: SandboxRow::from_row(row)?,
            tenant_id: row.parsed("tenant_id")?,
            team_id: row.parsed("team_id")?,
            warm: row.try_get("warm")?,
            template_name: row.try_get("template_name")?,
            name: row.try_get("name")?,
            labels: row.json("labels")?,
            manifest: row.json("manifest")?,
            manifest_refused: row.try_get("manifest_refused")?,
            has_run: row.try_get("has_run")?,
            policy: row.try_get::<Option<Json<Policy>>, _>("policy")?.map(|Json(policy)| policy),
            grant_revision: row.try_get("grant_revision")?,
            team_grant_revision: row.try_get("team_grant_revision")?,
            ttl_seconds: row.try_get("ttl_seconds")?,
            expires_at: row.try_get("expires_at")?,
            idle_pause: row.try_get::<Option<f64>, _>("idle_pause_seconds")?.map(Duration::from_secs_f64),
            paused_retention: row.try_get("paused_retention_seconds").map(Duration::from_secs_f64)?,
            image: row.try_get::<Option<Json<Image>>, _>("image")?.map(|Json(image)| image),
            snapshot: row.parsed_if_set("snapshot_id")?,
            forked_from: row.parsed_if_set("forked_from")?,
            task_id: row.parsed_if_set("task_id")?,
            spending: row.json("spending")?,
            traceparent: row.try_get("traceparent")?,
            adds_headers: row.try_get("adds_headers")?,
            e2b: row.try_get::<Option<Json<_>>, _>("e2b")?.map(|Json(options)| options),
        })
    }
}

impl SandboxRow {
    pub fn is_sealed(&self) -> bool {
        self.client_public_key.is_some()
    }

    /// Whether it is paused in such a way that a call resumes it.
    pub fn wakes_on_traffic(&self) -> bool {
        let by_choice = |reason| self.auto_resume && matches!(reason, PauseReason::Requested | PauseReason::Expired);
        self.pause_reason.is_some_and(|reason| reason.wakes_on_traffic() || by_choice(reason))
    }

    pub fn can_be_paused(&self) -> bool {
        !self.is_sealed() && self.shape.bar_to_memory_snapshots().is_none()
    }

    pub fn facts(&self) -> Facts {
        // Only a sandbox that runs can be paused, so its expiry waits for that.
        let deferred = self.state == SandboxState::Starting && self.on_expiry == OnExpiry::Pause;
        Facts {
            state: self.state,
            launched: self.launched,
            claimed: self.expires_at.is_some(),
            expires_in: self
                .expires_at
                .filter(|_| !deferred)
                .map(|at| (at - self.read_at).to_std().unwrap_or_default()),
        }
    }
}

/// Every part that is given must match.
#[derive(Debug, Clone, Default)]
pub struct SandboxFilter {
    pub states: Vec<SandboxState>,
    pub name: Option<String>,
    pub labels: TextMap,
    pub task_id: Option<TaskId>,
    pub forked_from: Option<SandboxId>,
    /// The name of its template.
    pub template: Option<String>,
    pub created_from: Option<DateTime<Utc>>,
    pub oldest_first: bool,
}

impl TenantTx<'_> {
    pub async fn sandbox(&mut self, id: &SandboxId) -> Result<Option<ClaimedSandbox>> {
        Ok(sqlx::query_as(concat!("SELECT ", sandbox_columns!(), " FROM sandboxes WHERE id = $1 AND team_id = $2"))
            .bind(id.as_str())
            .bind(self.scope.team().as_str())
            .fetch_optional(&mut *self.tx)
            .await?)
    }

    pub async fn sandboxes(&mut self, filter: &SandboxFilter, page: &PageRequest) -> Result<Paged<ClaimedSandbox>> {
        let mut query = QueryBuilder::new(concat!("SELECT ", sandbox_columns!(), " FROM sandboxes"));
        for (place, (key, value)) in filter.labels.iter().take(INDEXED_LABELS).enumerate() {
            query.push(" JOIN (SELECT team_id, created_at, id FROM sandbox_labels WHERE digest = label_digest(");
            query.push_bind(key).push(", ").push_bind(value);
            query.push(format!(")) AS label_{place} USING (team_id, created_at, id)"));
        }
        query.push(" WHERE team_id = ").push_bind(self.scope.team().as_str());
        if !filter.states.is_empty() {
            // Spelled out, so that the planner can use the indexes that leave stopped sandboxes out.
            let states = SandboxState::ALL.iter().filter(|state| filter.states.contains(state));
            let states: Vec<_> = states.map(|state| format!("'{state}'")).collect();
            query.push(format!(" AND state IN ({})", states.join(", ")));
        }
        if let Some(name) = &filter.name {
            query.push(" AND name = ").push_bind(name);
        }
        if let Some(task) = &filter.task_id {
            query.push(" AND task_id = ").push_bind(task.as_str());
        }
        if let Some(source) = &filter.forked_from {
            query.push(" AND forked_from = ").push_bind(source.as_str());
        }
        if !filter.labels.is_empty() {
            query.push(" AND labels @> ").push_bind(Json(&filter.labels));
        }
        if let Some(name) = &filter.template {
            query
                .push(" AND coalesce((SELECT name FROM templates t WHERE t.id = template), template) = ")
                .push_bind(name);
        }
        if let Some(time) = filter.created_from {
            query.push(" AND created_at >= ").push_bind(time);
        }
        page.fetch_in_order(filter.oldest_first, query, &mut *self.tx).await
    }

    /// Restarts the TTL and the retention of a sandbox that has not begun to stop. `None` if there is no such sandbox.
    pub async fn update_sandbox(
        &mut self,
        id: &SandboxId,
        ttl: Option<Duration>,
        labels: Option<&TextMap>,
        policy: Option<&Policy>,
        paused_retention: Option<Duration>,
    ) -> Result<Option<ClaimedSandbox>> {
        Ok(sqlx::query_as(concat!(
            "UPDATE sandboxes SET labels = coalesce($4, labels), ttl_seconds = coalesce($3, ttl_seconds),
                 policy = coalesce($5, policy), grant_revision = grant_revision + least(num_nonnulls($4, $5), 1),
                 paused_retention_seconds = coalesce($6, paused_retention_seconds),
                 ttl_left_seconds = CASE WHEN pause_reason IS NOT NULL THEN coalesce($3, ttl_seconds) END,
                 expires_at = clock_timestamp() + make_interval(secs => CASE
                     WHEN paused_at IS NULL THEN coalesce($3, ttl_seconds) ELSE coalesce($6, paused_retention_seconds) END)
             WHERE id = $1 AND team_id = $2 AND state NOT IN ('stopping', 'stopped') RETURNING ",
            sandbox_columns!()
        ))
        .bind(id.as_str())
        .bind(self.scope.team().as_str())
        .bind(ttl.map(|ttl| ttl.as_secs_f64()))
        .bind(labels.map(Json))
        .bind(policy.map(Json))
        .bind(paused_retention.map(|retention| retention.as_secs_f64()))
        .fetch_optional(&mut *self.tx)
        .await?)
    }
}

impl Store {
    /// Any tenant's sandbox, or an unclaimed one.
    pub async fn sandbox(&self, id: &SandboxId) -> Result<Option<SandboxRow>> {
        Ok(sqlx::query_as(concat!("SELECT ", sandbox_columns!(), " FROM sandboxes WHERE id = $1"))
            .bind(id.as_str())
            .fetch_optional(&self.owner)
            .await?)
    }

    /// Any team's sandbox.
    pub async fn claimed_sandbox(&self, id: &SandboxId) -> Result<Option<ClaimedSandbox>> {
        let sql = concat!("SELECT ", sandbox_columns!(), " FROM sandboxes WHERE id = $1 AND tenant_id IS NOT NULL");
        Ok(sqlx::query_as(sql).bind(id.as_str()).fetch_optional(&self.owner).await?)
    }

    /// A claimed sandbox that has still to be bound, with the contents of its manifest's files.
    pub async fn unbound_sandbox(&self, id: &SandboxId) -> Result<Option<(ClaimedSandbox, Vec<u8>)>> {
        Ok(sqlx::query(concat!(
            "SELECT file_contents, ",
            sandbox_columns!(),
            " FROM sandboxes WHERE id = $1 AND state = 'starting' AND tenant_id IS NOT NULL"
        ))
        .bind(id.as_str())
        .try_map(|row: PgRow| Ok((ClaimedSandbox::from_row(&row)?, row.try_get("file_contents")?)))
        .fetch_optional(&self.owner)
        .await?)
    }

    /// Returns once the sandbox has left `state`, or after `patience`. A database that is busy or away is waited for.
    pub async fn wait_while(&self, id: &SandboxId, state: SandboxState, patience: Duration) -> Result<()> {
        let mut moves = self.sandbox_moved_on.subscribe();
        let wait = async {
            loop {
                let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM sandboxes WHERE id = $1 AND state = $2)");
                let stays = query.bind(id.as_str()).bind(state.as_str()).fetch_one(&self.owner).await;
                match stays.map_err(StoreError::from) {
                    Ok(false) => return Ok(()),
                    Err(error) if !error.is_outage() => return Err(error),
                    _ => {}
                }
                let moved = async { while moves.recv().await.is_ok_and(|moved| moved != *id) {} };
                let _ = tokio::time::timeout(POLL_INTERVAL, moved).await;
            }
        };
        tokio::time::timeout(patience, wait).await.unwrap_or(Ok(()))
    }

    /// How many sandboxes, claimed or not, have not finished stopping.
    pub async fn count_stopping(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT count(*) FROM sandboxes WHERE state = 'stopping'").fetch_one(&self.owner).await?)
    }
}
