//! Taking, reading and deleting snapshots.

mod defaults;
pub mod fork;
pub mod pauses;

use axum::{extract::State, http::StatusCode};
pub(super) use defaults::claim_from;
use pinfold_contract::{
    Code, Page, PageQuery, Problem,
    extract::{IdempotencyKey, Json, LabelQuery, Path},
    snapshot::{CreateSnapshot, Snapshot, SnapshotKind, SnapshotQuery, SnapshotState},
};
use pinfold_domain::{
    SandboxId, SnapshotId,
    snapshot::{DEFAULT_RETENTION, SNAPSHOTS_PER_TEAM, retention},
    validate,
};
use pinfold_store::{
    Attempt, Scope, TenantTx,
    snapshots::{Keep, SnapshotFilter, SnapshotRow},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{abilities, create_sandbox::START_PATIENCE, not_running};
use crate::{
    App,
    auth::{Member, Viewer},
    error::{ApiResult, refuse},
    idempotency::{self, KeyHeader},
    paging::{page_of, page_request},
};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(pauses::pause_sandbox))
        .routes(routes!(pauses::resume_sandbox))
        .routes(routes!(fork::fork_sandbox))
        .routes(routes!(create_snapshot))
        .routes(routes!(list_snapshots))
        .routes(routes!(get_snapshot, delete_snapshot))
}

fn view(row: SnapshotRow) -> Snapshot {
    Snapshot {
        id: row.id,
        sandbox_id: row.sandbox_id,
        kind: row.kind,
        state: row.state,
        failure_detail: row.error,
        name: row.name,
        labels: row.labels,
        runtime: row.shape.runtime,
        runtime_build: row.runtime_build,
        resources: row.shape.resources.into(),
        stored_bytes: row.stored_bytes,
        created_at: row.created_at,
        expires_at: row.expires_at.unwrap_or(row.created_at),
    }
}

async fn find_snapshot(app: &App, scope: &Scope, id: &SnapshotId) -> ApiResult<SnapshotRow> {
    Ok(app.store.begin(scope).await?.snapshot(id).await?.ok_or_else(|| Problem::no_such("snapshot", id))?)
}

async fn check_room(tx: &mut TenantTx<'_>) -> ApiResult<()> {
    if tx.count_snapshots().await? < SNAPSHOTS_PER_TEAM {
        return Ok(());
    }
    refuse(
        Code::LimitReached,
        format!("a team is limited to {SNAPSHOTS_PER_TEAM} snapshots and paused sandboxes; delete or release some"),
    )
}

/// Take a snapshot of a sandbox, which keeps running
#[utoipa::path(post, path = "/v1/sandboxes/{id}/snapshots", tag = "snapshots",
    params(("id" = SandboxId, Path), KeyHeader), request_body = CreateSnapshot,
    responses(
        (status = 201, description = "It is durable", body = Snapshot),
        (status = 202, description = "It is still being captured after a minute", body = Snapshot),
    ))]
pub async fn create_snapshot(
    Member(scope): Member,
    State(app): State<App>,
    Path(source): Path<SandboxId>,
    key: IdempotencyKey,
    Json(request): Json<CreateSnapshot>,
) -> ApiResult<(StatusCode, Json<Snapshot>)> {
    let attempt = idempotency::attempt("snapshots", key, &(&source, &request))?;
    let CreateSnapshot { kind, name, labels, retention_seconds } = request;
    name.as_deref().map(|name| validate::name("name", name)).transpose()?;
    let labels = labels.unwrap_or_default();
    validate::labels("labels", &labels)?;
    let kept = retention_seconds.map(|seconds| retention("retention_seconds", seconds)).transpose()?;
    let keep = Keep::Listed { name, labels, retention: kept.unwrap_or(DEFAULT_RETENTION) };

    app.wake(&scope, &source).await?;
    let id = begin(&app, &scope, &source, kind.unwrap_or(SnapshotKind::Memory), &keep, attempt.as_ref()).await?;
    let settle = async {
        let captured = id.clone();
        let _ = app.fleet.hasten(|fleet| async move { fleet.capture(&captured).await }).await;
        app.fleet.settled_snapshot(&id).await
    };
    let found = match tokio::time::timeout(START_PATIENCE, settle).await {
        Ok(settled) => settled?,
        Err(_) => app.store.snapshot(&id).await?,
    };
    let snapshot = found.ok_or_else(|| Problem::no_such("snapshot", &id))?;
    match snapshot.state {
        SnapshotState::Ready => Ok((StatusCode::CREATED, Json(view(snapshot)))),
        SnapshotState::Capturing => Ok((StatusCode::ACCEPTED, Json(view(snapshot)))),
        SnapshotState::Deleted => Err(Problem::no_such("snapshot", &id).into()),
        SnapshotState::Failed => {
            idempotency::forget(&app, &scope, attempt.as_ref(), id.as_str()).await?;
            let error = snapshot.error.as_deref().unwrap_or("no cause was given");
            refuse(Code::SnapshotFailed, format!("sandbox {source} was not saved, and is as it was: {error}"))
        }
    }
}

/// The new snapshot, or the one that an earlier request with the same key began.
async fn begin(
    app: &App,
    scope: &Scope,
    source: &SandboxId,
    kind: SnapshotKind,
    keep: &Keep,
    attempt: Option<&Attempt>,
) -> ApiResult<SnapshotId> {
    let mut tx = app.store.begin_exclusive(scope).await?;
    if let Some(earlier) = tx.earlier(attempt).await? {
        let id = String::from_utf8_lossy(&idempotency::outcome(earlier)?).parse();
        return Ok(id.map_err(|error| Problem::internal(&error))?);
    }
    let source = tx.lock_sandbox(source).await?.ok_or_else(|| Problem::no_such_sandbox(source))?;
    match kind {
        SnapshotKind::Memory => abilities::require_saveable(&source)?,
        SnapshotKind::Disk => abilities::require_unsealed(&source)?,
    }
    check_room(&mut tx).await?;
    let snapshot = tx.begin_snapshot(&source, kind, keep).await?.ok_or_else(|| not_running(&source.row))?;
    tx.remember(attempt, snapshot.id.as_str().as_bytes()).await?;
    tx.commit().await?;
    Ok(snapshot.id)
}

/// List the team's snapshots, newest first
#[utoipa::path(get, path = "/v1/snapshots", tag = "snapshots",
    params(SnapshotQuery, ("label" = Option<Vec<String>>, Query, description = "`key=value`; every one must match")),
    responses((status = 200, body = Page<Snapshot>)))]
pub async fn list_snapshots(
    Viewer(scope): Viewer,
    State(app): State<App>,
    LabelQuery { labels, rest }: LabelQuery<SnapshotQuery>,
) -> ApiResult<Json<Page<Snapshot>>> {
    let SnapshotQuery { sandbox_id, name, limit, cursor } = rest;
    name.as_deref().map(|name| validate::name("name", name)).transpose()?;
    let (filter, page) = (SnapshotFilter { sandbox_id, name, labels }, page_request(&PageQuery { limit, cursor })?);
    Ok(page_of(app.store.begin(&scope).await?.snapshots(&filter, &page).await?, view))
}

/// Get a snapshot
#[utoipa::path(get, path = "/v1/snapshots/{id}", tag = "snapshots", params(("id" = SnapshotId, Path)),
    responses((status = 200, body = Snapshot)))]
async fn get_snapshot(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<SnapshotId>,
) -> ApiResult<Json<Snapshot>> {
    Ok(Json(view(find_snapshot(&app, &scope, &id).await?)))
}

/// Delete a snapshot
///
/// Sandboxes that have been created from it are not affected, even if they are still starting.
#[utoipa::path(delete, path = "/v1/snapshots/{id}", tag = "snapshots", params(("id" = SnapshotId, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_snapshot(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SnapshotId>,
) -> ApiResult<StatusCode> {
    let mut tx = app.store.begin(&scope).await?;
    let snapshot = tx.snapshot(&id).await?.ok_or_else(|| Problem::no_such("snapshot", &id))?;
    tx.delete_snapshot(&snapshot).await?;
    tx.commit().await?;
    app.store.flush_outbox();
    Ok(StatusCode::NO_CONTENT)
}
