//! Run states: a harness's own state, in versions.

use axum::{extract::State, http::StatusCode};
use pinfold_contract::{
    Code, Page, PageQuery, Problem,
    extract::{IdempotencyKey, Json, LabelQuery, Path, Query, RawJson},
    run_state::{CreateRunState, ReplaceRunState, RunState, RunStateQuery, RunStateVersionQuery, UpdateRunState},
};
use pinfold_domain::{
    RunStateId,
    artifact::retention,
    run_state::{DEFAULT_RETENTION_SECONDS, PER_TEAM, TEAM_BYTES, VERSIONS},
    validate,
};
use pinfold_store::{
    TenantTx,
    run_states::{NewVersion, RunStateFilter, RunStateRow},
};
use serde_json::value::RawValue;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    App,
    auth::{Member, Viewer},
    error::{ApiResult, refuse},
    idempotency::{self, Created, KeyHeader},
    paging::{page_of, page_request},
};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_run_state, list_run_states))
        .routes(routes!(get_run_state, replace_run_state, update_run_state, delete_run_state))
        .routes(routes!(list_run_state_versions))
}

fn view(row: RunStateRow) -> RunState {
    RunState {
        id: row.id,
        name: row.name,
        labels: row.labels,
        version: row.version,
        schema_version: row.schema_version,
        snapshot_id: row.snapshot_id,
        snapshot_exists: row.snapshot_exists,
        size: row.size.into(),
        retention_seconds: row.retention_seconds,
        created_at: row.created_at,
        updated_at: row.updated_at,
        expires_at: row.expires_at,
        state: None,
    }
}

/// Newest first, and never none.
async fn versions(tx: &mut TenantTx<'_>, id: &RunStateId) -> ApiResult<Vec<RunStateRow>> {
    let rows = Some(tx.run_state_versions(id).await?).filter(|rows| !rows.is_empty());
    Ok(rows.ok_or_else(|| Problem::no_such("run state", id))?)
}

async fn newest(tx: &mut TenantTx<'_>, id: &RunStateId) -> ApiResult<RunStateRow> {
    Ok(versions(tx, id).await?.swap_remove(0))
}

/// Stores the version after `read`, and gives it.
async fn add_version(tx: &mut TenantTx<'_>, id: &RunStateId, read: u64, new: NewVersion<'_>) -> ApiResult<RunState> {
    new.schema_version.map(|version| version.validate("schema_version")).transpose()?;
    if let Some(snapshot) = new.snapshot_id {
        tx.snapshot(snapshot).await?.ok_or_else(|| Problem::no_such("snapshot", snapshot))?;
    }
    let added = tx.add_run_state_version(id, read, new).await?;
    let row = newest(tx, id).await?;
    if !added {
        let detail =
            format!("run state {id} is at version {}, not {read}; read it again and redo the change", row.version);
        return refuse(Code::VersionConflict, detail);
    }
    let (count, bytes) = tx.run_state_use().await?;
    if count > PER_TEAM || bytes > TEAM_BYTES {
        let detail = format!("a team can have {PER_TEAM} run states, of {} GiB in all; delete some", TEAM_BYTES >> 30);
        return refuse(Code::LimitReached, detail);
    }
    Ok(view(row))
}

/// Store a new run state, as version 1
#[utoipa::path(post, path = "/v1/run-states", tag = "run-states", params(KeyHeader), request_body = CreateRunState,
    responses((status = 201, body = RunState)))]
async fn create_run_state(
    Member(scope): Member,
    State(app): State<App>,
    key: IdempotencyKey,
    RawJson(request): RawJson<CreateRunState>,
) -> ApiResult<Created> {
    let (name, labels) = (request.name.as_deref(), request.labels.clone().unwrap_or_default());
    name.map(|name| validate::name("name", name)).transpose()?;
    validate::labels("labels", &labels)?;
    let seconds = retention("retention_seconds", request.retention_seconds.unwrap_or(DEFAULT_RETENTION_SECONDS))?;
    let attempt = idempotency::attempt("run-states", key, &request)?;
    let mut tx = app.store.begin_exclusive(&scope).await?;
    if let Some(earlier) = tx.earlier(attempt.as_ref()).await? {
        return Created::again(&app.keys, earlier);
    }
    let id = RunStateId::generate();
    if let Err(holder) = tx.create_run_state(&id, name, &labels, seconds).await? {
        return Err(Problem::name_taken("run state", name.unwrap_or_default(), holder).into());
    }
    let (schema_version, snapshot_id) = (request.schema_version.as_ref(), request.snapshot_id.as_ref());
    let first = NewVersion { state: request.state.get(), schema_version, snapshot_id };
    let reply = Created::new(&add_version(&mut tx, &id, 0, first).await?)?;
    tx.remember(attempt.as_ref(), &reply.sealed(&app.keys)?).await?;
    tx.commit().await?;
    Ok(reply)
}

/// List the team's run states without their contents, newest first
#[utoipa::path(get, path = "/v1/run-states", tag = "run-states",
    params(RunStateQuery, ("label" = Option<Vec<String>>, Query, description = "`key=value`; every one must match")),
    responses((status = 200, body = Page<RunState>)))]
async fn list_run_states(
    Viewer(scope): Viewer,
    State(app): State<App>,
    LabelQuery { labels, rest }: LabelQuery<RunStateQuery>,
) -> ApiResult<Json<Page<RunState>>> {
    let RunStateQuery { name, snapshot_id, limit, cursor } = rest;
    name.as_deref().map(|name| validate::name("name", name)).transpose()?;
    let (filter, page) = (RunStateFilter { name, snapshot_id, labels }, page_request(&PageQuery { limit, cursor })?);
    Ok(page_of(app.store.begin(&scope).await?.run_states(&filter, &page).await?, view))
}

/// Get a version of a run state, with its contents
#[utoipa::path(get, path = "/v1/run-states/{id}", tag = "run-states",
    params(("id" = RunStateId, Path), RunStateVersionQuery), responses((status = 200, body = RunState)))]
async fn get_run_state(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<RunStateId>,
    Query(RunStateVersionQuery { version }): Query<RunStateVersionQuery>,
) -> ApiResult<Json<RunState>> {
    let gone =
        || Problem::new(Code::NotFound, format!("run state {id} lacks that version; the newest {VERSIONS} are kept"));
    let mut tx = app.store.begin(&scope).await?;
    let row = versions(&mut tx, &id).await?.into_iter().find(|row| version.is_none_or(|asked| row.version == asked));
    let row = row.ok_or_else(gone)?;
    let state = RawValue::from_string(tx.run_state_content(&row).await?.ok_or_else(gone)?)?;
    Ok(Json(RunState { state: Some(state), ..view(row) }))
}

/// List the kept versions of a run state without their contents, newest first
#[utoipa::path(get, path = "/v1/run-states/{id}/versions", tag = "run-states",
    params(("id" = RunStateId, Path), PageQuery), responses((status = 200, body = Page<RunState>)))]
async fn list_run_state_versions(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<RunStateId>,
    Query(page): Query<PageQuery>,
) -> ApiResult<Json<Page<RunState>>> {
    let (limit, before) =
        (page.limit()? as usize, page.position(|bytes| bytes.try_into().ok().map(u64::from_be_bytes))?);
    let mut rows = versions(&mut app.store.begin(&scope).await?, &id).await?;
    rows.retain(|row| before.is_none_or(|before| row.version < before));
    let next = (rows.len() > limit).then(|| rows[limit - 1].version.to_be_bytes());
    Ok(Json(Page::new(rows.into_iter().take(limit).map(view).collect(), next)))
}

/// Store the next version of a run state
///
/// If somebody else has stored one since `version`, the answer is `version_conflict`.
#[utoipa::path(put, path = "/v1/run-states/{id}", tag = "run-states", params(("id" = RunStateId, Path)),
    request_body = ReplaceRunState, responses((status = 200, body = RunState)))]
async fn replace_run_state(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<RunStateId>,
    body: Result<RawJson<ReplaceRunState>, Problem>,
) -> ApiResult<Json<RunState>> {
    let mut tx = app.store.begin(&scope).await?;
    versions(&mut tx, &id).await?;
    let RawJson(request) = body?;
    let (schema_version, snapshot_id) = (request.schema_version.as_ref(), request.snapshot_id.as_ref());
    let next = NewVersion { state: request.state.get(), schema_version, snapshot_id };
    let stored = add_version(&mut tx, &id, request.version, next).await?;
    tx.commit().await?;
    Ok(Json(stored))
}

/// Change a run state's labels or retention, and start the retention again
#[utoipa::path(patch, path = "/v1/run-states/{id}", tag = "run-states", params(("id" = RunStateId, Path)),
    request_body = UpdateRunState, responses((status = 200, body = RunState)))]
async fn update_run_state(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<RunStateId>,
    Json(update): Json<UpdateRunState>,
) -> ApiResult<Json<RunState>> {
    update.labels.as_ref().map(|labels| validate::labels("labels", labels)).transpose()?;
    let seconds = update.retention_seconds.map(|seconds| retention("retention_seconds", seconds)).transpose()?;
    let mut tx = app.store.begin(&scope).await?;
    tx.update_run_state(&id, update.labels.as_ref(), seconds).await?;
    let row = newest(&mut tx, &id).await?;
    tx.commit().await?;
    Ok(Json(view(row)))
}

/// Delete a run state with all its versions
///
/// The snapshots that they name stay.
#[utoipa::path(delete, path = "/v1/run-states/{id}", tag = "run-states", params(("id" = RunStateId, Path)),
    responses((status = 204, description = "Deleted")))]
async fn delete_run_state(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<RunStateId>,
) -> ApiResult<StatusCode> {
    let mut tx = app.store.begin(&scope).await?;
    if !tx.delete_run_state(&id).await? {
        return Err(Problem::no_such("run state", &id).into());
    }
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
