//! Pausing and resuming. Hanging up cancels neither.

use axum::{extract::State, http::StatusCode};
use pinfold_contract::{
    Code, Problem,
    extract::{Json, NoFields, Path},
    sandbox::Sandbox,
};
use pinfold_domain::{SandboxId, SandboxState, snapshot::SnapshotKind};
use pinfold_store::{ClaimRefused, ClaimedSandbox, SandboxRow, Scope};
use tokio::time::Instant;

use super::check_room;
use crate::{
    App, Services,
    auth::Member,
    error::{ApiResult, refuse},
    routes::{
        abilities::require_saveable,
        create_sandbox::{START_PATIENCE, explain},
        sandboxes::{find_sandbox, not_running, view_for},
    },
};

/// Pause a sandbox
///
/// Its memory, processes and files go to the object store, and its quota is freed. It may be repeated.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/pause", tag = "snapshots", params(("id" = SandboxId, Path)),
    responses(
        (status = 200, description = "It is paused, durably", body = Sandbox),
        (status = 202, description = "It is still pausing after a minute", body = Sandbox),
    ))]
pub async fn pause_sandbox(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    _: Json<NoFields>,
) -> ApiResult<(StatusCode, Json<Sandbox>)> {
    pause(app, scope, id, SnapshotKind::Memory).await
}

/// A sandbox that is paused with only its disk starts afresh when it is resumed.
pub async fn pause(
    app: App,
    scope: Scope,
    id: SandboxId,
    kind: SnapshotKind,
) -> ApiResult<(StatusCode, Json<Sandbox>)> {
    let deadline = Instant::now() + START_PATIENCE;
    loop {
        let (state, epoch) = begin_pause(&app, &scope, &id, kind).await?;
        if state != SandboxState::Paused {
            app.store.wait_while(&id, state, deadline.saturating_duration_since(Instant::now())).await?;
        }
        let sandbox = find_sandbox(&app, &scope, &id).await?;
        let status = match (sandbox.row.state, &sandbox.row.last_error) {
            (SandboxState::Paused, _) if matches!(state, SandboxState::Pausing | SandboxState::Paused) => {
                StatusCode::OK
            }
            // It was paused, and a call has woken it already.
            (now, _) if state == SandboxState::Pausing && now.is_live() && sandbox.row.epoch > epoch => StatusCode::OK,
            (SandboxState::Running, Some(error)) if state == SandboxState::Pausing => {
                return refuse(Code::SnapshotFailed, format!("sandbox {id} was not paused, and runs on: {error}"));
            }
            _ if Instant::now() < deadline => continue,
            (SandboxState::Pausing, _) => StatusCode::ACCEPTED,
            _ => return Err(not_running(&sandbox.row).into()),
        };
        return Ok((status, Json(view_for(&app, &scope, sandbox)?)));
    }
}

/// Gives the state and the epoch that the sandbox is in now. One that is starting or resuming has to finish that first.
async fn begin_pause(app: &App, scope: &Scope, id: &SandboxId, kind: SnapshotKind) -> ApiResult<(SandboxState, u64)> {
    let mut tx = app.store.begin(scope).await?;
    let sandbox = tx.lock_sandbox(id).await?.ok_or_else(|| Problem::no_such_sandbox(id))?;
    require_saveable(&sandbox)?;
    match sandbox.row.state {
        SandboxState::Stopping | SandboxState::Stopped => return Err(not_running(&sandbox.row).into()),
        SandboxState::Running => check_room(&mut tx).await?,
        _ => {}
    }
    tx.request_pause(&sandbox, kind).await?;
    tx.commit().await?;
    app.placements.invalidate(id);
    let epoch = sandbox.row.epoch;
    if sandbox.row.state != SandboxState::Running {
        return Ok((sandbox.row.state, epoch));
    }
    app.fleet.hasten(|fleet| async move { fleet.pause(&sandbox.row.id).await });
    Ok((SandboxState::Pausing, epoch))
}

/// Resume a paused sandbox
///
/// It needs quota again, and may come back on another worker. It may be repeated.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/resume", tag = "snapshots", params(("id" = SandboxId, Path)),
    responses(
        (status = 200, description = "It can run a command", body = Sandbox),
        (status = 202, description = "It is still resuming after a minute", body = Sandbox),
    ))]
pub async fn resume_sandbox(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    _: Json<NoFields>,
) -> ApiResult<(StatusCode, Json<Sandbox>)> {
    let sandbox = admitted(&app, &scope, &id, app.fleet.resume(&scope, &id, START_PATIENCE).await?).await?;
    let status = match sandbox.row.state {
        SandboxState::Running => StatusCode::OK,
        SandboxState::Resuming => StatusCode::ACCEPTED,
        SandboxState::Paused => return Err(not_resumed(&sandbox.row).into()),
        _ => return Err(not_running(&sandbox.row).into()),
    };
    app.placements.invalidate(&id);
    Ok((status, Json(view_for(&app, &scope, sandbox)?)))
}

impl Services {
    /// The sandbox, resumed if a call should wake it. It may be in any state.
    pub(crate) async fn wake(self: &App, scope: &Scope, id: &SandboxId) -> ApiResult<ClaimedSandbox> {
        let sandbox = admitted(self, scope, id, self.fleet.wake(scope, id).await?).await?;
        match sandbox.row.state {
            SandboxState::Paused if sandbox.row.wakes_on_traffic() => Err(not_resumed(&sandbox.row).into()),
            _ => Ok(sandbox),
        }
    }
}

async fn admitted(
    app: &App,
    scope: &Scope,
    id: &SandboxId,
    outcome: Result<Option<ClaimedSandbox>, ClaimRefused>,
) -> ApiResult<ClaimedSandbox> {
    match outcome {
        Ok(sandbox) => Ok(sandbox.ok_or_else(|| Problem::no_such_sandbox(id))?),
        Err(refusal) => Err(explain(refusal, &find_sandbox(app, scope, id).await?.row.shape, None).into()),
    }
}

fn not_resumed(row: &SandboxRow) -> Problem {
    let error = row.last_error.as_deref().unwrap_or("it took too long");
    Problem::new(Code::StartFailed, format!("sandbox {} did not resume, and is still paused: {error}", row.id))
}
