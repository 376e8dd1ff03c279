//! Creating, reading, listing and ending sandboxes.

use axum::{extract::State, http::StatusCode, response::Response};
use chrono::{DateTime, Utc};
use percent_encoding::percent_decode_str;
use pinfold_contract::{
    Code, Problem,
    extract::{IdempotencyKey, Json, Path, parse_value},
    manifest::{Manifest, ManifestVolume},
    sandbox::{CreateSandbox, OnExpiry, Sandbox, SandboxResourceRequest, UpdateSandbox},
    stats::MetricSample,
};
use pinfold_domain::{
    BASE_TEMPLATE, Invalid, SandboxId, SandboxState, TextMap,
    snapshot::{RETENTION_SECONDS, SnapshotKind},
};
use pinfold_store::{
    ClaimedSandbox, SandboxFilter, Scope,
    e2b::{Extras, Options},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    network::{Egress, Network},
    params::{Params, paged, refuse_if},
    templates::{self, Origin, Reference},
    views,
};
use crate::{
    App,
    auth::{Member, Viewer},
    error::{ApiResult, refuse},
    idempotency,
    paging::{page_of, page_request},
    relay,
    routes::{create_sandbox, find_sandbox, not_running, sandboxes as native},
};

pub const DEFAULT_TIMEOUT_SECONDS: f64 = 300.0;
/// What a timeout of 0 becomes.
const SHORTEST_TTL_SECONDS: f64 = 0.001;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<f64>,
    metadata: Option<TextMap>,
    env_vars: Option<TextMap>,
    cpu_count: Option<f64>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u32>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Network>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    paused_retention_seconds: Option<f64>,
    volume_mounts: Option<Vec<Mount>>,
    mcp: Option<Value>,
    iam: Option<Value>,
}

#[derive(Deserialize)]
struct AutoResume {
    #[serde(default)]
    enabled: bool,
}

#[derive(Deserialize)]
struct Mount {
    name: String,
    path: String,
}

pub fn ttl(timeout: f64) -> Option<f64> {
    Some(if timeout == 0.0 { SHORTEST_TTL_SECONDS } else { timeout })
}

pub fn saved(with_memory: Option<bool>) -> SnapshotKind {
    if with_memory == Some(false) { SnapshotKind::Disk } else { SnapshotKind::Memory }
}

/// To E2B's clients, a sandbox that has stopped is gone.
pub async fn find_live(app: &App, scope: &Scope, id: &SandboxId) -> ApiResult<ClaimedSandbox> {
    let sandbox = find_sandbox(app, scope, id).await?;
    if sandbox.row.state.is_live() { Ok(sandbox) } else { Err(not_running(&sandbox.row).into()) }
}

/// E2B's clients cannot wait for a sandbox that is still starting, so that one is given up.
pub async fn started(app: &App, scope: &Scope, sandbox: &Sandbox) -> ApiResult<Value> {
    if sandbox.state != SandboxState::Starting {
        return Ok(views::connection(app, scope, sandbox));
    }
    native::release_sandbox(Member(scope.clone()), State(app.clone()), Path(sandbox.id.clone())).await?;
    refuse(Code::StartFailed, "the sandbox did not start within a minute, and was released; try again")
}

pub async fn create(
    Member(scope): Member,
    State(app): State<App>,
    key: IdempotencyKey,
    Json(body): Json<Map<String, Value>>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let attempt = idempotency::attempt("e2b sandboxes", key, &body)?;
    let new: NewSandbox = parse_value(Value::Object(body))?;
    refuse_if(new.mcp.is_some(), "mcp", "there is no MCP gateway template; `pinfold mcp` serves sandboxes over MCP")?;
    refuse_if(
        new.iam.is_some(),
        "iam",
        "sandboxes have no identity tokens; a secret of the kind `oauth2` gives short-lived ones",
    )?;
    let (auto_resume, expiry_saves) = (new.auto_resume.is_some_and(|it| it.enabled), saved(new.auto_pause_memory));
    if auto_resume && expiry_saves == SnapshotKind::Disk {
        return Err(Invalid::new("autoResume", "cannot be given with `autoPauseMemory: false`").into());
    }
    let mut network = new.network.unwrap_or_default();
    network.allow_internet_access = new.allow_internet_access.or(network.allow_internet_access);
    let Egress { policy, headers, shown } = network.resolve(&app, &scope).await?;
    let options = Options {
        created_by: scope.key().cloned().ok_or_else(|| Problem::new(Code::Forbidden, "this needs an API key"))?,
        is_public: network.allow_public_traffic.unwrap_or(true),
        masked_host: network.mask_request_host,
        auto_resume,
        expiry_saves,
        allow_internet_access: network.allow_internet_access,
        network: shown,
    };
    let mount = |Mount { name, path }| ManifestVolume {
        volume: name,
        path: Some(path),
        subpath: None,
        per_task: None,
        read_only: None,
    };
    let volumes = new.volume_mounts.map(|mounts| mounts.into_iter().map(mount).collect());
    let (template, snapshot) =
        match templates::resolve(&app, &scope, new.template.as_deref().unwrap_or(BASE_TEMPLATE)).await? {
            Origin::Template(selector) => (Some(selector), None),
            Origin::Snapshot(id) => (None, Some(id)),
        };
    let request = CreateSandbox {
        template,
        snapshot,
        labels: new.metadata,
        resources: Some(SandboxResourceRequest { cpus: new.cpu_count, memory_mib: new.memory_mib, ..<_>::default() }),
        manifest: Some(Manifest { env: new.env_vars, volumes, ..Manifest::default() }),
        policy: Some(policy),
        ttl_seconds: ttl(new.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS)),
        on_expiry: (new.auto_pause == Some(true)).then_some(OnExpiry::Pause),
        paused_retention_seconds: new.paused_retention_seconds.or(Some(RETENTION_SECONDS)),
        ..CreateSandbox::default()
    };
    let sandbox =
        create_sandbox::create(app.clone(), scope.clone(), attempt, request, Some(Extras { options, headers })).await?;
    Ok((StatusCode::CREATED, Json(started(&app, &scope, &sandbox).await?)))
}

pub async fn get(Viewer(scope): Viewer, State(app): State<App>, Path(id): Path<SandboxId>) -> ApiResult<Json<Value>> {
    Ok(Json(views::detail(&app, find_live(&app, &scope, &id).await?)))
}

pub async fn list(Viewer(scope): Viewer, State(app): State<App>, params: Params) -> ApiResult<Response> {
    let wanted = Some(params.list("state")).filter(|states| !states.is_empty()).unwrap_or(vec!["running", "paused"]);
    let states = wanted.into_iter().map(|state| match state {
        "running" => Ok(vec![SandboxState::Running, SandboxState::Pausing, SandboxState::Resuming]),
        "paused" => Ok(vec![SandboxState::Paused]),
        _ => Err(Invalid::new("state", "must be `running` or `paused`")),
    });
    // The SDKs escape each key and value once more than a form does.
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = url::form_urlencoded::parse(params.text("metadata").unwrap_or_default().as_bytes());
    let filter = SandboxFilter {
        states: states.collect::<Result<Vec<_>, _>>()?.concat(),
        labels: pairs.map(|(key, value)| (decode(&key), decode(&value))).collect(),
        template: params.text("template").map(|text| Reference::parse(text).own_name().to_owned()),
        created_from: params.parsed::<DateTime<Utc>>("startedAfter")?,
        oldest_first: params.text("order") == Some("asc"),
        ..SandboxFilter::default()
    };
    pinfold_domain::validate::labels("metadata", &filter.labels)?;
    let page = page_request(&params.page()?)?;
    let rows = app.store.begin(&scope).await?.sandboxes(&filter, &page).await?;
    Ok(paged(page_of(rows, |sandbox| views::detail(&app, sandbox)).0))
}

pub async fn kill(Member(scope): Member, State(app): State<App>, Path(id): Path<SandboxId>) -> ApiResult<StatusCode> {
    find_live(&app, &scope, &id).await?;
    native::release_sandbox(Member(scope), State(app), Path(id)).await
}

#[derive(Deserialize)]
pub struct Timeout {
    timeout: f64,
}

pub async fn set_timeout(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    Json(body): Json<Timeout>,
) -> ApiResult<StatusCode> {
    restart_ttl(&app, &scope, &id, body.timeout).await.map(|_| StatusCode::NO_CONTENT)
}

pub async fn restart_ttl(app: &App, scope: &Scope, id: &SandboxId, timeout: f64) -> ApiResult<Sandbox> {
    let update = UpdateSandbox { ttl_seconds: ttl(timeout), ..UpdateSandbox::default() };
    Ok(native::update_sandbox(Member(scope.clone()), State(app.clone()), Path(id.clone()), Json(update)).await?.0)
}

pub async fn metrics(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    params: Params,
) -> ApiResult<Json<Vec<Value>>> {
    let row = find_live(&app, &scope, &id).await?.row;
    let span = params.parsed("start")?.unwrap_or(i64::MIN)..=params.parsed("end")?.unwrap_or(i64::MAX);
    if row.state != SandboxState::Running {
        return Ok(Json(Vec::new()));
    }
    let resources = row.shape.resources;
    let view = |sample: MetricSample| {
        json!({
            "timestamp": sample.time,
            "timestampUnix": sample.time.timestamp(),
            "cpuCount": views::cores(resources.cpus()),
            "cpuUsedPct": (100.0 * sample.cpus / resources.cpus()).min(100.0),
            "memUsed": sample.memory_bytes,
            "memTotal": u64::from(resources.memory_mib) << 20,
            "memCache": 0,
            "diskUsed": sample.disk_bytes,
            "diskTotal": u64::from(resources.disk_mib) << 20,
        })
    };
    let samples = relay::metrics(&app, &row, &scope.actor()).await?.samples.into_iter();
    Ok(Json(samples.filter(|sample| span.contains(&sample.time.timestamp())).map(view).collect()))
}
