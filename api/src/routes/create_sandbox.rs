//! Creating a sandbox. A warm one takes one transaction and one call to its worker; Temporal hears of it afterwards.

use std::time::{Duration, Instant};

use axum::{extract::State, http::StatusCode};
use futures::FutureExt;
use pinfold_contract::{
    Chain, Code, Problem,
    extract::{IdempotencyKey, Json},
    sandbox::{CreateSandbox, Sandbox},
};
use pinfold_domain::{
    Invalid, Runtime, SandboxId, SandboxState, Shape, StopReason, fleet::QUEUE_SECONDS, policy::Owner, seal,
    snapshot::retention, validate,
};
use pinfold_fleet::Handover;
use pinfold_store::{Attempt, Claim, ClaimRefused, ClaimedSandbox, Earlier, Scope, e2b::Extras};
use tracing::Instrument;

use super::{
    abilities, manifests,
    sandboxes::{find_sandbox, not_running, view_for},
    snapshots, templates,
};
use crate::{
    App,
    auth::Member,
    error::ApiResult,
    idempotency::{self, KeyHeader},
};

/// After this, the reply is 202 and the workflow carries on.
pub(super) const START_PATIENCE: Duration = Duration::from_secs(60);
const LAUNCH_PATIENCE: Duration = Duration::from_secs(1);
/// For the caller's first command, before workflows and the pool's refill compete with it for the CPU.
const HEAD_START: Duration = Duration::from_millis(100);
/// How often a create that waits for room asks again.
const QUEUE_POLL: Duration = Duration::from_millis(500);

/// Create a sandbox
///
/// Hanging up does not cancel it.
#[utoipa::path(post, path = "/v1/sandboxes", tag = "sandboxes", params(KeyHeader), request_body = CreateSandbox,
    responses(
        (status = 201, description = "It can run a command", body = Sandbox),
        (status = 202, description = "It is still starting after a minute", body = Sandbox),
    ))]
pub async fn create_sandbox(
    Member(scope): Member,
    State(app): State<App>,
    key: IdempotencyKey,
    Json(request): Json<CreateSandbox>,
) -> ApiResult<(StatusCode, Json<Sandbox>)> {
    let attempt = idempotency::attempt("sandboxes", key, &request)?;
    create(app, scope, attempt, request, None).await.map(created)
}

/// The sandbox may still be starting.
pub async fn create(
    app: App,
    scope: Scope,
    attempt: Option<Attempt>,
    request: CreateSandbox,
    e2b: Option<Extras>,
) -> ApiResult<Sandbox> {
    let queue = validate::within("queue_seconds", request.queue_seconds.unwrap_or(0.0), 0.0..=QUEUE_SECONDS)?;
    let claim = match claim_for(&app, &scope, request).await {
        Ok(claim) => Claim { e2b, ..claim },
        // What the first request with this key started from may be gone by now.
        Err(error) if attempt.is_some() => {
            let id = made_by(app.store.begin(&scope).await?.earlier(attempt.as_ref()).await?.ok_or(error)?)?;
            return view_for(&app, &scope, find_sandbox(&app, &scope, &id).await?);
        }
        Err(error) => return Err(error),
    };
    let create = Create { app, scope, claim, attempt, queue_until: Instant::now() + Duration::from_secs_f64(queue) };
    // A task of its own, so that it goes on when the caller hangs up.
    tokio::spawn(create.run().in_current_span()).await.map_err(|panic| Problem::internal(&panic))?
}

fn created(sandbox: Sandbox) -> (StatusCode, Json<Sandbox>) {
    pinfold_telemetry::Span::current().about(sandbox.id.as_str());
    (if sandbox.state == SandboxState::Starting { StatusCode::ACCEPTED } else { StatusCode::CREATED }, Json(sandbox))
}

fn made_by(earlier: Earlier) -> ApiResult<SandboxId> {
    Ok(String::from_utf8_lossy(&idempotency::outcome(earlier)?).parse().map_err(|error| Problem::internal(&error))?)
}

pub(crate) async fn claim_for(app: &App, scope: &Scope, request: CreateSandbox) -> ApiResult<Claim> {
    let CreateSandbox {
        template,
        image,
        snapshot,
        runtime,
        name,
        labels,
        resources,
        manifest,
        policy,
        budget,
        parent,
        ttl_seconds,
        on_expiry,
        idle_pause_seconds,
        paused_retention_seconds,
        client_public_key,
        queue_seconds: _,
    } = request;
    let (resources, gpu_type) = resources.unwrap_or_default().split()?;
    let resources = Some(resources);
    let client_public_key = client_public_key.map(|pem| seal::client_key("client_public_key", &pem)).transpose()?;
    name.as_deref().map(|name| validate::name("name", name)).transpose()?;
    let labels = labels.unwrap_or_default();
    validate::labels("labels", &labels)?;
    policy.as_ref().map(|policy| policy.validate_at("policy", Owner::Sandbox)).transpose()?;
    budget.map(|budget| budget.validate("budget")).transpose()?;
    let ttl = ttl_seconds.map(|seconds| validate::duration("ttl_seconds", seconds)).transpose()?;
    let idle_pause = idle_pause_seconds.map(|seconds| validate::duration("idle_pause_seconds", seconds)).transpose()?;
    let kept = paused_retention_seconds.map(|seconds| retention("paused_retention_seconds", seconds)).transpose()?;
    let (manifest, file_contents) = manifests::unpack(app, scope, manifest.unwrap_or_default()).await?;
    // Last, because an `image` begins an import.
    let base = match snapshot {
        Some(_) if template.is_some() || image.is_some() => {
            return Err(Invalid::new("snapshot", "cannot be given with `template` or `image`").into());
        }
        Some(id) => snapshots::claim_from(app, scope, &id, runtime, resources, manifest).await?,
        None => {
            let shape =
                templates::resolve(app, scope, template, image, runtime.unwrap_or(Runtime::Gvisor), resources).await?;
            Claim { manifest, ..Claim::new(shape) }
        }
    };
    let claim = Claim {
        shape: Shape { gpu_type, ..base.shape },
        client_public_key,
        name,
        labels,
        file_contents,
        idle_pause,
        funding: pinfold_store::budgets::Funding { budget, parent },
        policy: policy.or(base.policy),
        ttl: ttl.unwrap_or(base.ttl),
        on_expiry: on_expiry.unwrap_or(base.on_expiry),
        paused_retention: kept.unwrap_or(base.paused_retention),
        ..base
    };
    abilities::check_claim(&claim)?;
    Ok(claim)
}

struct Create {
    app: App,
    scope: Scope,
    claim: Claim,
    attempt: Option<Attempt>,
    queue_until: Instant,
}

enum Claimed {
    New(ClaimedSandbox),
    /// An earlier request with the same key made it.
    Earlier(ClaimedSandbox),
}

impl Create {
    async fn run(self) -> ApiResult<Sandbox> {
        let mut allow_warm = true;
        loop {
            let sandbox = match self.claim(allow_warm).await? {
                Claimed::Earlier(sandbox) if sandbox.has_run => {
                    return view_for(&self.app, &self.scope, sandbox);
                }
                Claimed::Earlier(sandbox) => self.wait_for_start(&sandbox.row.id).await?,
                Claimed::New(sandbox) => self.start(sandbox).await?,
            };
            let detail = sandbox.row.stop_detail.as_deref().unwrap_or("no cause was given");
            let problem = match sandbox.row.stop_reason {
                None | Some(StopReason::Expired) => return view_for(&self.app, &self.scope, sandbox),
                Some(StopReason::Released) => return Err(not_running(&sandbox.row).into()),
                Some(_) if sandbox.manifest_refused => {
                    Invalid::new("manifest", format!("is not accepted: {detail}")).into()
                }
                Some(reason) => Problem {
                    stop_reason: Some(reason),
                    ..Problem::new(Code::StartFailed, format!("sandbox {} did not start: {detail}", sandbox.row.id))
                },
            };
            idempotency::forget(&self.app, &self.scope, self.attempt.as_ref(), sandbox.row.id.as_str()).await?;
            // A warm sandbox may have died unnoticed, which says nothing about a new one.
            if !(sandbox.warm && allow_warm) || sandbox.manifest_refused {
                return Err(problem.into());
            }
            allow_warm = false;
        }
    }

    async fn claim(&self, allow_warm: bool) -> ApiResult<Claimed> {
        let asker = match &self.attempt {
            Some(attempt) => format!("{} {}", self.scope.team(), attempt.key),
            None => SandboxId::generate().to_string(),
        };
        loop {
            let refusal = match self.try_claim(allow_warm).await? {
                Ok(claimed) => return Ok(claimed),
                Err(refusal) => refusal,
            };
            let left = self.queue_until.saturating_duration_since(Instant::now());
            if refusal.is_unmet_demand() {
                self.app.store.note_unmet_demand(&asker, &self.claim.shape).await?;
            }
            if !refusal.is_unmet_demand() || left.is_zero() {
                return Err(explain(refusal, &self.claim.shape, self.claim.name.as_deref()).into());
            }
            tokio::time::sleep(left.min(QUEUE_POLL)).await;
        }
    }

    async fn try_claim(&self, allow_warm: bool) -> ApiResult<Result<Claimed, ClaimRefused>> {
        let mut tx = self.app.store.begin_exclusive(&self.scope).await?;
        if let Some(earlier) = tx.earlier(self.attempt.as_ref()).await? {
            let id = made_by(earlier)?;
            return Ok(Ok(Claimed::Earlier(tx.sandbox(&id).await?.ok_or_else(|| Problem::no_such_sandbox(&id))?)));
        }
        let sandbox = match tx.claim(&self.claim, allow_warm).await? {
            Ok(sandbox) => sandbox,
            Err(refusal) => return Ok(Err(refusal)),
        };
        tx.remember(self.attempt.as_ref(), sandbox.row.id.as_str().as_bytes()).await?;
        tx.commit().await?;
        Ok(Ok(Claimed::New(sandbox)))
    }

    /// Launches and binds at once, as a turn through Temporal would take a good part of a start. The workflow gets a
    /// sandbox with repos or inputs to fetch, and whatever is slow or cut off here.
    async fn start(&self, mut sandbox: ClaimedSandbox) -> ApiResult<ClaimedSandbox> {
        if sandbox.manifest.repos.is_empty() && sandbox.manifest.inputs.is_empty() {
            match self.app.fleet.start(&sandbox, &self.claim.file_contents, LAUNCH_PATIENCE).await {
                Ok(Some(Handover::Running(guest_certificate))) => {
                    let store = self.app.store.clone();
                    tokio::spawn(tokio::time::sleep(HEAD_START).map(move |()| store.flush_outbox()));
                    let row = &mut sandbox.row;
                    (row.state, row.launched, row.guest_certificate) = (SandboxState::Running, true, guest_certificate);
                    return Ok(sandbox);
                }
                Ok(Some(Handover::Stopping) | None) => {}
                Err(error) => {
                    tracing::warn!(session.id = %sandbox.row.id, error = %Chain(&error), "a start is left to its workflow")
                }
            }
        }
        self.app.store.flush_outbox();
        self.wait_for_start(&sandbox.row.id).await
    }

    async fn wait_for_start(&self, id: &SandboxId) -> ApiResult<ClaimedSandbox> {
        self.app.store.wait_while(id, SandboxState::Starting, START_PATIENCE).await?;
        find_sandbox(&self.app, &self.scope, id).await
    }
}

pub(crate) fn explain(refusal: ClaimRefused, shape: &Shape, name: Option<&str>) -> Problem {
    let quota =
        |remedy| Problem::new(Code::QuotaExceeded, format!("{refusal}; release or pause a sandbox, or {remedy}"));
    match &refusal {
        ClaimRefused::NameTaken(existing) => Problem::name_taken("sandbox", name.unwrap_or_default(), existing),
        ClaimRefused::TeamQuota(_) => quota("have an admin raise it"),
        ClaimRefused::TenantQuota(_) => quota("have the operator raise it"),
        ClaimRefused::NoSuchRuntime => Problem::new(
            Code::RuntimeUnavailable,
            format!("no worker offers the runtime `{}`; `/v1/capabilities` lists those on offer", shape.runtime),
        ),
        ClaimRefused::NotPermitted(_) => Problem::new(Code::NotPermitted, refusal.to_string()),
        ClaimRefused::NoSuchGpu(_) => Problem::new(
            Code::GpuUnavailable,
            format!("{refusal} with the runtime `{}`; `/v1/capabilities` lists the types on offer", shape.runtime),
        ),
        ClaimRefused::TooLarge => Invalid::new("resources", "asks for more than any one worker has").into(),
        ClaimRefused::Full => Problem::new(
            Code::CapacityExhausted,
            "no connected worker has room for this sandbox; try again when one is released, or add a worker",
        ),
        ClaimRefused::Spending(refusal) => super::budgets::explain(refusal),
        ClaimRefused::NoSuchSnapshot(id) => Problem::no_such("snapshot", id),
        ClaimRefused::NoSuchBuild(_) => Problem::new(
            Code::SnapshotIncompatible,
            format!("{refusal}; the saved state is kept, so have the operator start a worker with that build"),
        ),
    }
}
