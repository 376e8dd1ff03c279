//! Pausing, and connecting, which resumes.

use axum::{extract::State, http::StatusCode};
use pinfold_contract::{
    Code, Problem,
    extract::{Json, NoFields, Path},
    sandbox::Sandbox,
};
use pinfold_domain::{
    SandboxId, SandboxState,
    snapshot::{SnapshotKind, retention},
};
use pinfold_store::{SandboxRow, Scope};
use serde::Deserialize;
use serde_json::Value;

use super::{
    params::refuse_if,
    sandboxes::{DEFAULT_TIMEOUT_SECONDS, find_live, restart_ttl, saved},
    views,
};
use crate::{
    App,
    auth::Member,
    error::{ApiResult, refuse},
    routes::{not_running, sandboxes::view_for, snapshots::pauses as native},
};

#[derive(Deserialize)]
pub struct Pause {
    memory: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Connect {
    timeout: Option<f64>,
    memory: Option<bool>,
    cpu_count: Option<Value>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    paused_retention_seconds: Option<f64>,
}

pub async fn pause(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    Json(body): Json<Pause>,
) -> ApiResult<StatusCode> {
    let before = find_live(&app, &scope, &id).await?.row;
    // Also of one that is paused already, so that calls stop waking it.
    save(&app, &scope, &id, saved(body.memory)).await?;
    if before.state == SandboxState::Paused { Err(not_running(&before).into()) } else { Ok(StatusCode::NO_CONTENT) }
}

async fn save(app: &App, scope: &Scope, id: &SandboxId, kind: SnapshotKind) -> ApiResult<()> {
    match native::pause(app.clone(), scope.clone(), id.clone(), kind).await?.0 {
        StatusCode::OK => Ok(()),
        _ => refuse(Code::Unavailable, "the sandbox is still being saved; ask again"),
    }
}

async fn resume(app: &App, scope: &Scope, id: &SandboxId) -> ApiResult<Sandbox> {
    match native::resume_sandbox(Member(scope.clone()), State(app.clone()), Path(id.clone()), Json(NoFields {})).await?
    {
        (StatusCode::OK, Json(sandbox)) => Ok(sandbox),
        _ => refuse(Code::Unavailable, "the sandbox is still being resumed; ask again"),
    }
}

async fn has_memory(app: &App, paused: &SandboxRow) -> ApiResult<bool> {
    let Some(snapshot) = &paused.restore_id else { return Ok(false) };
    Ok(app.store.snapshot(snapshot).await?.is_some_and(|snapshot| snapshot.kind == SnapshotKind::Memory))
}

pub async fn connect(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    Json(body): Json<Connect>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    const SAME_SIZE: &str = "a sandbox keeps its size; create another from a snapshot without memory";
    refuse_if(body.cpu_count.is_some(), "cpuCount", SAME_SIZE)?;
    refuse_if(body.memory_mib.is_some(), "memoryMB", SAME_SIZE)?;
    let (found, timeout) = (find_live(&app, &scope, &id).await?, body.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS));
    if found.row.is_sealed() {
        return Err(Problem::sealed(&id).into());
    }
    let mut tx = app.store.begin(&scope).await?;
    tx.note_token_holder(&id).await?;
    tx.commit().await?;

    let (was_paused, is_saved) = (found.row.pause_reason.is_some(), found.row.state == SandboxState::Paused);
    let reboots = body.memory == Some(false) && is_saved && has_memory(&app, &found.row).await?;
    let extends = was_paused || timeout > (found.expires_at - found.row.read_at).as_seconds_f64();
    let sandbox = if extends { restart_ttl(&app, &scope, &id, timeout).await? } else { view_for(&app, &scope, found)? };
    if !was_paused && sandbox.pause_reason.is_none() {
        return Ok((StatusCode::OK, Json(views::connection(&app, &scope, &sandbox))));
    }
    // A task of its own, so that hanging up leaves no reboot half done.
    let resumed = tokio::spawn(async move {
        if reboots {
            // The files of a memory snapshot can only be had by restoring it.
            resume(&app, &scope, &id).await?;
            save(&app, &scope, &id, SnapshotKind::Disk).await?;
        }
        let sandbox = resume(&app, &scope, &id).await?;
        Ok((StatusCode::CREATED, Json(views::connection(&app, &scope, &sandbox))))
    });
    resumed.await.map_err(|panic| Problem::internal(&panic))?
}

pub async fn set_retention(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    Json(body): Json<Retention>,
) -> ApiResult<StatusCode> {
    const FIELD: &str = "pausedRetentionSeconds";
    refuse_if(
        body.paused_retention_seconds.is_none(),
        FIELD,
        "a paused sandbox is kept for at most 365 days, so give a number",
    )?;
    let kept = retention(FIELD, body.paused_retention_seconds.unwrap_or_default())?;
    let mut tx = app.store.begin(&scope).await?;
    let row = tx.lock_sandbox(&id).await?.ok_or_else(|| Problem::no_such_sandbox(&id))?.row;
    if !row.state.is_live() {
        return Err(not_running(&row).into());
    }
    tx.set_paused_retention(&id, kept).await?;
    tx.commit().await?;
    app.store.flush_outbox();
    Ok(StatusCode::NO_CONTENT)
}
