//! Reading, changing and releasing sandboxes.

use std::time::Duration;

use axum::{extract::State, http::StatusCode};
use chrono::Utc;
use pinfold_contract::{
    Code, Page, PageQuery, Problem,
    extract::{Json, LabelQuery, NoFields, Path},
    sandbox::{Gpu, Sandbox, SandboxQuery, SandboxResources, SandboxToken, UpdateSandbox},
};
use pinfold_domain::{
    Invalid, Role, SandboxId, SandboxState, audit::AuditData, policy::Owner, seal, snapshot::retention, validate,
};
use pinfold_protocol::seal::public_key_of;
use pinfold_store::{ClaimedSandbox, SandboxFilter, SandboxRow, Scope};

use crate::{
    App,
    auth::{Member, Viewer},
    error::ApiResult,
    paging::{page_of, page_request},
};

/// How long a release waits for the teardown. It answers the same either way: the quota is free already.
const TEARDOWN_PATIENCE: Duration = Duration::from_secs(5);

pub async fn find_sandbox(app: &App, scope: &Scope, id: &SandboxId) -> ApiResult<ClaimedSandbox> {
    Ok(app.store.begin(scope).await?.sandbox(id).await?.ok_or_else(|| Problem::no_such_sandbox(id))?)
}

pub fn not_running(row: &SandboxRow) -> Problem {
    let (id, state) = (&row.id, row.state);
    if let (SandboxState::Pausing | SandboxState::Paused, Some(reason)) = (state, row.pause_reason) {
        let detail = format!("sandbox {id} is {state} ({reason}); resume it with `POST /v1/sandboxes/{id}/resume`");
        return Problem::new(Code::SandboxPaused, detail);
    }
    let detail = match (row.stop_reason, &row.stop_detail) {
        (Some(reason), Some(detail)) => format!("sandbox {id} is {state} ({reason}: {detail}); create another"),
        (Some(reason), None) => format!("sandbox {id} is {state} ({reason}); create another"),
        (None, _) => format!("sandbox {id} is {state}; wait until it is running"),
    };
    Problem { stop_reason: row.stop_reason, ..Problem::new(Code::SandboxNotRunning, detail) }
}

/// The sandbox without a token.
fn view(sandbox: ClaimedSandbox) -> Sandbox {
    let ClaimedSandbox { row, manifest, .. } = sandbox;
    let guest_key = row.guest_certificate.as_deref().and_then(|certificate| public_key_of(certificate).ok());
    Sandbox {
        sealed: row.is_sealed(),
        client_public_key: row.client_public_key.as_deref().map(seal::public_key_pem),
        guest_public_key: guest_key.as_deref().map(seal::public_key_pem),
        guest_certificate: row.guest_certificate.as_deref().map(seal::certificate_pem),
        id: row.id,
        team_id: sandbox.team_id,
        state: row.state,
        stop_reason: row.stop_reason,
        stop_detail: row.stop_detail,
        pause_reason: row.pause_reason.filter(|_| row.state.is_live()),
        last_error: row.last_error,
        warm: sandbox.warm,
        template: sandbox.template_name,
        template_version: row.shape.template_version,
        snapshot: sandbox.snapshot,
        forked_from: sandbox.forked_from,
        task_id: sandbox.task_id,
        runtime: row.shape.runtime,
        name: sandbox.name,
        labels: sandbox.labels,
        resources: SandboxResources {
            gpu: row.shape.gpu_type.map(|kind| Gpu { kind, count: Some(row.shape.resources.gpus) }),
            ..row.shape.resources.into()
        },
        manifest: super::manifests::summary(manifest),
        policy: sandbox.policy,
        ttl_seconds: sandbox.ttl_seconds,
        on_expiry: row.on_expiry,
        idle_pause_seconds: sandbox.idle_pause.map(|idle| idle.as_secs_f64()),
        paused_retention_seconds: sandbox.paused_retention.as_secs_f64(),
        parent: sandbox.spending.parent,
        budget: sandbox.spending.budget,
        budget_used: sandbox.spending.budget_used.map(Into::into),
        usage: sandbox.spending.used.into(),
        created_at: row.created_at,
        expires_at: sandbox.expires_at,
        stopped_at: row.stopped_at,
        data_url: row.state.is_live().then_some(row.data_url),
        token: None,
        token_expires_at: None,
    }
}

fn token(app: &App, scope: &Scope, sandbox: &ClaimedSandbox) -> ApiResult<SandboxToken> {
    let key = scope.key().ok_or_else(|| Problem::new(Code::Forbidden, "only an API key can obtain a token"))?;
    let (token, token_expires_at) =
        app.keys.signer.sign(&sandbox.row.id, &sandbox.tenant_id, &sandbox.team_id, key, Utc::now())?;
    Ok(SandboxToken { data_url: sandbox.row.data_url.clone(), token, token_expires_at })
}

/// The sandbox, with a token if it is live and the caller may use it.
pub fn view_for(app: &App, scope: &Scope, sandbox: ClaimedSandbox) -> ApiResult<Sandbox> {
    if !(sandbox.row.state.is_live() && scope.role().includes(Role::Member)) {
        return Ok(view(sandbox));
    }
    let SandboxToken { token, token_expires_at, .. } = token(app, scope, &sandbox)?;
    Ok(Sandbox { token: Some(token), token_expires_at: Some(token_expires_at), ..view(sandbox) })
}

/// List the team's sandboxes, newest first
#[utoipa::path(get, path = "/v1/sandboxes", tag = "sandboxes",
    params(SandboxQuery, ("label" = Option<Vec<String>>, Query, description = "`key=value`; every one must match")),
    responses((status = 200, body = Page<Sandbox>)))]
pub async fn list_sandboxes(
    Viewer(scope): Viewer,
    State(app): State<App>,
    LabelQuery { labels, rest }: LabelQuery<SandboxQuery>,
) -> ApiResult<Json<Page<Sandbox>>> {
    let SandboxQuery { state, name, task_id, forked_from, limit, cursor } = rest;
    let states = state.iter().flat_map(|states| states.split(',')).map(str::parse::<SandboxState>);
    let states =
        states.collect::<Result<_, _>>().map_err(|error| Invalid::new("state", format!("is not accepted: {error}")))?;
    name.as_deref().map(|name| validate::name("name", name)).transpose()?;
    let filter = SandboxFilter { states, name, labels, task_id, forked_from, ..SandboxFilter::default() };
    let page = page_request(&PageQuery { limit, cursor })?;
    Ok(page_of(app.store.begin(&scope).await?.sandboxes(&filter, &page).await?, view))
}

/// Get a sandbox, also after it has stopped
#[utoipa::path(get, path = "/v1/sandboxes/{id}", tag = "sandboxes", params(("id" = SandboxId, Path)),
    responses((status = 200, body = Sandbox)))]
pub async fn get_sandbox(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<Sandbox>> {
    view_for(&app, &scope, find_sandbox(&app, &scope, &id).await?).map(Json)
}

/// Change a sandbox's labels, policy, budget or TTL, and start the TTL again
#[utoipa::path(patch, path = "/v1/sandboxes/{id}", tag = "sandboxes", params(("id" = SandboxId, Path)),
    request_body = UpdateSandbox, responses((status = 200, body = Sandbox)))]
pub async fn update_sandbox(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    Json(update): Json<UpdateSandbox>,
) -> ApiResult<Json<Sandbox>> {
    let ttl = update.ttl_seconds.map(|seconds| validate::duration("ttl_seconds", seconds)).transpose()?;
    let kept = update.paused_retention_seconds.map(|kept| retention("paused_retention_seconds", kept)).transpose()?;
    update.labels.as_ref().map(|labels| validate::labels("labels", labels)).transpose()?;
    update.policy.as_ref().map(|policy| policy.validate_at("policy", Owner::Sandbox)).transpose()?;
    update.budget.map(|budget| budget.validate("budget")).transpose()?;
    let mut tx = app.store.begin(&scope).await?;
    let mut updated = tx.update_sandbox(&id, ttl, update.labels.as_ref(), update.policy.as_ref(), kept).await?;
    if let (Some(_), Some(policy)) = (&updated, update.policy.clone()) {
        tx.audit(scope.team(), Some(&id), AuditData::PolicyChanged { policy }).await?;
    }
    if let (Some(sandbox), Some(budget)) = (&updated, &update.budget) {
        super::abilities::check_budget(budget, sandbox.row.is_sealed(), &sandbox.row.shape)?;
        tx.set_sandbox_budget(sandbox, budget).await?;
        updated = tx.sandbox(&id).await?;
    }
    tx.commit().await?;
    app.store.flush_outbox();
    if update.budget.is_some() {
        super::budgets::after_change(&app).await;
    }
    if updated.is_some() && (update.policy.is_some() || update.labels.is_some()) {
        app.fleet.push_sandbox(&id).await?;
    }
    match updated {
        Some(sandbox) => view_for(&app, &scope, sandbox).map(Json),
        None => Err(not_running(&find_sandbox(&app, &scope, &id).await?.row).into()),
    }
}

/// Release a sandbox, in whatever state it is
///
/// It may be repeated, and the record stays readable.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}", tag = "sandboxes", params(("id" = SandboxId, Path)),
    responses((status = 204, description = "Released")))]
pub async fn release_sandbox(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
) -> ApiResult<StatusCode> {
    let mut tx = app.store.begin(&scope).await?;
    tx.sandbox(&id).await?.ok_or_else(|| Problem::no_such_sandbox(&id))?;
    tx.release(&id).await?;
    tx.commit().await?;
    app.placements.invalidate(&id);
    app.store.flush_outbox();
    app.store.wait_while(&id, SandboxState::Stopping, TEARDOWN_PATIENCE).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Get a fresh token for a sandbox's data routes
///
/// Older tokens stay valid.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/token", tag = "sandboxes", params(("id" = SandboxId, Path)),
    responses((status = 200, body = SandboxToken)))]
pub async fn create_sandbox_token(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    _: Json<NoFields>,
) -> ApiResult<Json<SandboxToken>> {
    let sandbox = find_sandbox(&app, &scope, &id).await?;
    if !sandbox.row.state.is_live() {
        return Err(not_running(&sandbox.row).into());
    }
    token(&app, &scope, &sandbox).map(Json)
}
