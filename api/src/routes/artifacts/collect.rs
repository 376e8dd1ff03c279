//! Asking for a collection, and waiting for its workflow.

use std::time::Duration;

use axum::{extract::State, http::StatusCode};
use pinfold_contract::{
    Code, Problem,
    artifact::{ArtifactCollection, CollectArtifacts},
    extract::{IdempotencyKey, Json, Path},
};
use pinfold_domain::{
    CollectionId, Invalid, SandboxId,
    artifact::{self, CollectionFailure, CollectionState, DEFAULT_RETENTION_SECONDS, RUNNING_COLLECTIONS},
};
use pinfold_store::{
    Earlier, Scope,
    artifacts::{CollectionRow, NewCollection},
};
use tokio::time::{Instant, sleep};

use crate::{
    App,
    auth::{Member, Viewer},
    error::{ApiResult, refuse},
    idempotency::{self, KeyHeader},
    relay,
    routes::{abilities::require_unsealed, find_sandbox},
};

/// As long as a create waits for its sandbox.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_POLL: Duration = Duration::from_millis(20);
const LONGEST_POLL: Duration = Duration::from_millis(500);

fn view(row: CollectionRow) -> ArtifactCollection {
    ArtifactCollection {
        id: row.id,
        sandbox_id: row.sandbox_id,
        task_id: row.task_id,
        paths: row.paths,
        retention_seconds: row.retention_seconds,
        state: row.state,
        failure_reason: row.failure_reason,
        failure_detail: row.failure_detail,
        files: row.progress.files,
        bytes: row.progress.bytes,
        skipped: row.progress.skipped,
        skipped_count: row.progress.skipped_count,
        created_at: row.created_at,
        ended_at: row.ended_at,
    }
}

async fn find_collection(app: &App, scope: &Scope, id: &CollectionId) -> ApiResult<CollectionRow> {
    Ok(app.store.begin(scope).await?.collection(id).await?.ok_or_else(|| Problem::no_such("collection", id))?)
}

/// Copy files from a sandbox to the object store
///
/// Hanging up does not cancel it. An artifact that has the same path is replaced.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/artifacts", tag = "artifacts",
    params(("id" = SandboxId, Path), KeyHeader), request_body = CollectArtifacts,
    responses(
        (status = 201, description = "The artifacts are durable", body = ArtifactCollection),
        (status = 202, description = "Still running after a minute", body = ArtifactCollection),
    ))]
pub async fn collect_artifacts(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    key: IdempotencyKey,
    body: Result<Json<CollectArtifacts>, Problem>,
) -> ApiResult<(StatusCode, Json<ArtifactCollection>)> {
    let sandbox = find_sandbox(&app, &scope, &id).await?;
    require_unsealed(&sandbox)?;
    let Json(request) = body?;
    if request.paths.is_empty() {
        return Err(Invalid::new("paths", "must name a file, a folder or a glob").into());
    }
    artifact::check_patterns("paths", &request.paths)?;
    let retention_seconds = request.retention_seconds.unwrap_or(DEFAULT_RETENTION_SECONDS);
    artifact::retention("retention_seconds", retention_seconds)?;
    let attempt = idempotency::attempt("artifacts", key, &(&id, &request))?;
    // A repeat is answered even if the sandbox has stopped since.
    let running = relay::locate(&app, &id, scope.team()).await.map(drop);

    let mut tx = app.store.begin_exclusive(&scope).await?;
    let collection = match tx.earlier(attempt.as_ref()).await? {
        Some(earlier) => first_collection(earlier)?,
        None => {
            running?;
            if tx.count_running_collections(&id).await? >= RUNNING_COLLECTIONS {
                let detail = format!("a sandbox runs {RUNNING_COLLECTIONS} collections at once; wait for one to end");
                return refuse(Code::TooManyCalls, detail);
            }
            let id = CollectionId::generate();
            tx.request_collection(NewCollection {
                id: &id,
                sandbox: &sandbox,
                paths: &request.paths,
                retention_seconds,
            })
            .await?;
            tx.remember(attempt.as_ref(), id.as_str().as_bytes()).await?;
            id
        }
    };
    tx.commit().await?;
    app.store.flush_outbox();
    let row = wait(&app, &scope, &collection).await?;
    if row.failure_reason.is_some() {
        idempotency::forget(&app, &scope, attempt.as_ref(), collection.as_str()).await?;
    }
    outcome(row)
}

fn first_collection(earlier: Earlier) -> ApiResult<CollectionId> {
    Ok(String::from_utf8_lossy(&idempotency::outcome(earlier)?).parse().map_err(|error| Problem::internal(&error))?)
}

async fn wait(app: &App, scope: &Scope, id: &CollectionId) -> ApiResult<CollectionRow> {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, FIRST_POLL);
    loop {
        let row = find_collection(app, scope, id).await?;
        if row.state != CollectionState::Running || Instant::now() >= deadline {
            return Ok(row);
        }
        sleep(pause).await;
        pause = (pause * 5 / 4).min(LONGEST_POLL);
    }
}

fn outcome(row: CollectionRow) -> ApiResult<(StatusCode, Json<ArtifactCollection>)> {
    let code = match row.failure_reason {
        None if row.state == CollectionState::Running => return Ok((StatusCode::ACCEPTED, Json(view(row)))),
        None => return Ok((StatusCode::CREATED, Json(view(row)))),
        Some(CollectionFailure::LimitReached) => Code::LimitReached,
        Some(CollectionFailure::SandboxNotRunning) => Code::SandboxNotRunning,
        Some(CollectionFailure::Abandoned) => Code::Unavailable,
    };
    let (files, why) = (row.progress.files, row.failure_detail.unwrap_or_default());
    refuse(code, format!("collection {} failed, with {files} files copied: {why}", row.id))
}

/// Get a collection, for 30 days after it has ended
#[utoipa::path(get, path = "/v1/artifact-collections/{id}", tag = "artifacts", params(("id" = CollectionId, Path)),
    responses((status = 200, body = ArtifactCollection)))]
pub async fn get_artifact_collection(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<CollectionId>,
) -> ApiResult<Json<ArtifactCollection>> {
    Ok(Json(view(find_collection(&app, &scope, &id).await?)))
}
