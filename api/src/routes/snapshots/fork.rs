//! Forking: one snapshot, and sandboxes that start from it together or not at all.

use axum::{extract::State, http::StatusCode};
use futures::future::join_all;
use pinfold_contract::{
    Code, Problem,
    extract::{IdempotencyKey, Json, Path},
    snapshot::{ForkSandbox, Forks, SnapshotKind},
};
use pinfold_domain::{SandboxId, SandboxState, SnapshotId, StopReason, snapshot::FORK_COUNT, validate};
use pinfold_store::{
    Attempt, Claim, ClaimedSandbox, Scope, Stop,
    e2b::Extras,
    snapshots::{Fork, Keep},
};
use tokio::time::Instant;

use crate::{
    App,
    auth::Member,
    error::{ApiResult, refuse},
    idempotency::{self, KeyHeader},
    routes::{
        abilities::require_saveable,
        create_sandbox::{START_PATIENCE, explain},
        sandboxes::{find_sandbox, not_running, view_for},
    },
};

/// Fork a sandbox
///
/// Each fork has the source's memory, processes and files, and an id and token of its own. All start or none does.
/// The source stays as it is, running or paused.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/fork", tag = "snapshots", params(("id" = SandboxId, Path), KeyHeader),
    request_body = ForkSandbox,
    responses(
        (status = 201, description = "All can run a command", body = Forks),
        (status = 202, description = "Some are still starting after a minute", body = Forks),
    ))]
pub async fn fork_sandbox(
    Member(scope): Member,
    State(app): State<App>,
    Path(source): Path<SandboxId>,
    key: IdempotencyKey,
    Json(request): Json<ForkSandbox>,
) -> ApiResult<(StatusCode, Json<Forks>)> {
    let attempt = idempotency::attempt("forks", key, &(&source, &request))?;
    let count = validate::within("count", request.count.unwrap_or(1), 1..=FORK_COUNT)?;
    let deadline = Instant::now() + START_PATIENCE;
    let left = || deadline.saturating_duration_since(Instant::now());

    let row = find_sandbox(&app, &scope, &source).await?.row;
    if matches!(row.state, SandboxState::Pausing | SandboxState::Resuming) {
        app.store.wait_while(&source, row.state, left()).await?;
    }
    let listed = begin(&app, &scope, &source, count, &request, attempt.as_ref()).await?;
    let ids = listed.split(',').map(str::parse).collect::<Result<Vec<SandboxId>, _>>();
    let ids = ids.map_err(|error| Problem::internal(&error))?;
    for id in &ids {
        app.store.wait_while(id, SandboxState::Starting, left()).await?;
    }
    let (mut tx, mut forks) = (app.store.begin(&scope).await?, Vec::new());
    for id in &ids {
        forks.push(tx.sandbox(id).await?.ok_or_else(|| Problem::no_such_sandbox(id))?);
    }
    drop(tx);

    if let Some(failed) = forks.iter().find(|fork| failed_to_start(fork)) {
        let detail = failed.row.stop_detail.as_deref().unwrap_or("no cause was given");
        for id in &ids {
            app.store.stop(id, &Stop::new(StopReason::Failed, detail)).await?;
        }
        idempotency::forget(&app, &scope, attempt.as_ref(), &listed).await?;
        return refuse(Code::StartFailed, format!("no fork of sandbox {source} was made: {detail}"));
    }
    let is_starting = forks.iter().any(|fork| fork.row.state == SandboxState::Starting);
    let items = forks.into_iter().map(|fork| view_for(&app, &scope, fork)).collect::<ApiResult<_>>()?;
    Ok((if is_starting { StatusCode::ACCEPTED } else { StatusCode::CREATED }, Json(Forks { items })))
}

fn failed_to_start(fork: &ClaimedSandbox) -> bool {
    !fork.has_run && fork.row.stop_reason.is_some_and(|why| !matches!(why, StopReason::Released | StopReason::Expired))
}

/// Gives the forks' ids with commas between them: new ones, or those of an earlier request with the same key.
async fn begin(
    app: &App,
    scope: &Scope,
    source: &SandboxId,
    count: u32,
    request: &ForkSandbox,
    attempt: Option<&Attempt>,
) -> ApiResult<String> {
    let mut tx = app.store.begin_exclusive(scope).await?;
    if let Some(earlier) = tx.earlier(attempt).await? {
        return Ok(String::from_utf8_lossy(&idempotency::outcome(earlier)?).into_owned());
    }
    let source = tx.lock_sandbox(source).await?.ok_or_else(|| Problem::no_such_sandbox(source))?;
    require_saveable(&source)?;
    let snapshot = match source.row.state {
        SandboxState::Paused => source.row.restore_id.clone(),
        _ => tx.begin_snapshot(&source, SnapshotKind::Memory, &Keep::Fork).await?.map(|snapshot| snapshot.id),
    };
    let snapshot = snapshot.ok_or_else(|| not_running(&source.row))?;
    let e2b = extras_for_forks(app, &source).await?;
    let claim = Claim { e2b, ..claim_for_forks(source, snapshot.clone(), request)? };
    let mut forks = Vec::new();
    for _ in 0..count {
        forks.push(tx.claim(&claim, false).await?.map_err(|refusal| explain(refusal, &claim.shape, None))?);
    }
    let listed = forks.iter().map(|fork| fork.row.id.as_str()).collect::<Vec<_>>().join(",");
    tx.remember(attempt, listed.as_bytes()).await?;
    tx.commit().await?;
    app.fleet.hasten(|fleet| async move {
        fleet.capture(&snapshot).await?;
        join_all(forks.iter().map(|fork| fleet.restore(fork))).await.into_iter().collect()
    });
    Ok(listed)
}

async fn extras_for_forks(app: &App, source: &ClaimedSandbox) -> ApiResult<Option<Extras>> {
    let Some(headers) = app.store.headers_of(source).await? else {
        return refuse(
            Code::Unavailable,
            "the server cannot decrypt the source's headers; set its network rules again",
        );
    };
    Ok(source.e2b.clone().map(|options| Extras { options, headers }))
}

fn claim_for_forks(source: ClaimedSandbox, snapshot: SnapshotId, request: &ForkSandbox) -> ApiResult<Claim> {
    let labels = source.labels.into_iter().chain(request.labels.clone().unwrap_or_default()).collect();
    validate::labels("labels", &labels)?;
    let owner = source.task_id.as_ref().map_or(source.row.id.as_str(), |task| task.as_str());
    request.budget.map(|budget| budget.validate("budget")).transpose()?;
    Ok(Claim {
        funding: pinfold_store::budgets::Funding { budget: request.budget, parent: None },
        labels,
        ttl: validate::duration("ttl_seconds", request.ttl_seconds.unwrap_or(source.ttl_seconds))?,
        manifest: source.manifest.for_snapshot(owner),
        policy: source.policy,
        snapshot: Some(snapshot),
        fork: Some(Fork { source: source.row.id, group: SandboxId::generate().to_string() }),
        on_expiry: source.row.on_expiry,
        idle_pause: source.idle_pause,
        paused_retention: source.paused_retention,
        ..Claim::new(source.row.shape)
    })
}
