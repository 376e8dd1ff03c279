//! Asking for a build, starting it, and following it.

use std::pin::pin;

use axum::{extract::State, http::StatusCode};
use chrono::Utc;
use futures::TryStreamExt;
use moka::sync::Cache;
use pinfold_contract::{
    Code, Problem,
    extract::{IdempotencyKey, Json, Path},
    sandbox::ResourceRequest,
    secret::PutSecret,
    template::CreateTemplate,
};
use pinfold_domain::{
    BASE_TEMPLATE, Invalid, Resources, Role, TemplateId,
    secret::{SecretKind, SecretSettings, SecretValue},
    template::{self, BuildCommand, Selector, StartCommand, TemplateState, VERSIONS_PER_TEAM},
};
use pinfold_store::{Scope, TenantTx, e2b::BuildRow};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{DEFAULT_TAG, Origin, Reference, is_build, resolve, steps, tags, uuid};
use crate::{
    App,
    auth::{Caller, Member, Viewer},
    e2b::params::{Params, refuse_if},
    error::{ApiResult, refuse},
    routes::{secrets, templates::create::create_template},
};

/// The byte at which a line of a build's log starts, so that a poll need not count from the top.
pub type LogPositions = Cache<(TemplateId, u64), u64>;

/// The image that the SDKs build on unless they are told otherwise.
const E2B_BASE_IMAGE: &str = "e2bdev/base";
const READY_SECONDS: f64 = 600.0;
const LINES_PER_POLL: usize = 100;
const LINE_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewBuild {
    name: Option<String>,
    alias: Option<String>,
    tags: Option<Vec<String>>,
    cpu_count: Option<f64>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u32>,
    min_free_disk_mb: Option<u32>,
    max_cpu_count: Option<Value>,
    #[serde(rename = "maxMemoryMB")]
    max_memory: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartBuild {
    from_image: Option<String>,
    from_template: Option<String>,
    from_image_registry: Option<Login>,
    steps: Option<Vec<steps::Step>>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
    force: Option<bool>,
}

#[derive(Deserialize)]
struct Login {
    #[serde(rename = "type")]
    kind: String,
    username: Option<String>,
    password: Option<SecretValue>,
}

pub async fn request(
    Member(scope): Member,
    State(app): State<App>,
    Json(new): Json<NewBuild>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    refuse_if(new.max_cpu_count.is_some(), "maxCpuCount", "limit sizes with the team's quota")?;
    refuse_if(new.max_memory.is_some(), "maxMemoryMB", "limit sizes with the team's quota")?;
    let text = new.name.or(new.alias).ok_or_else(|| Invalid::new("name", "is required"))?;
    let Reference { name, tag } = Reference::checked(&text)?;
    template::check_name(name)?;
    let more = new.tags.unwrap_or_default();
    let own = (tag != DEFAULT_TAG || more.is_empty() || text.contains(':')).then(|| tag.to_owned());
    let disk_mib = new.min_free_disk_mb.map(|least| least.max(Resources::default().disk_mib));
    let build = BuildRow {
        id: hex::encode(rand::random::<[u8; 16]>()),
        name: name.to_owned(),
        tags: tags::checked(own.into_iter().chain(more))?,
        template_id: None,
        state: None,
        failure: None,
        resources: ResourceRequest { cpus: new.cpu_count, memory_mib: new.memory_mib, disk_mib, gpus: 0 }.resolve()?,
        created_at: Utc::now(),
        finished_at: None,
    };
    let mut tx = app.store.begin_exclusive(&scope).await?;
    if tx.tidy_e2b_builds().await? >= 2 * VERSIONS_PER_TEAM {
        return refuse(
            Code::LimitReached,
            format!("a team may have {} builds; delete a template", 2 * VERSIONS_PER_TEAM),
        );
    }
    tx.save_e2b_build(&build).await?;
    tx.commit().await?;
    let reply = json!({"templateID": name, "buildID": uuid(&build), "public": false, "names": [name], "aliases": [name], "tags": build.tags});
    Ok((StatusCode::ACCEPTED, Json(reply)))
}

async fn find(tx: &mut TenantTx<'_>, name: &str, id: &str) -> ApiResult<BuildRow> {
    let builds = tx.e2b_builds(Reference::checked(name)?.name).await?;
    Ok(builds.into_iter().find(|build| is_build(build, id)).ok_or_else(|| Problem::no_such("build", "of that id"))?)
}

pub async fn start(
    Member(scope): Member,
    State(app): State<App>,
    Path((name, id)): Path<(String, String)>,
    Json(body): Json<StartBuild>,
) -> ApiResult<StatusCode> {
    let build = find(&mut app.store.begin(&scope).await?, &name, &id).await?;
    if build.state.is_some() {
        return refuse(Code::InUse, "the build has been started already");
    }
    let request = plan(&app, &scope, &build, body).await?;
    let (_, Json(version)) =
        create_template(Member(scope.clone()), State(app.clone()), IdempotencyKey(None), Json(request)).await?;
    let mut tx = app.store.begin(&scope).await?;
    tx.save_e2b_build(&BuildRow { template_id: Some(version.id), ..build }).await?;
    tx.commit().await?;
    Ok(StatusCode::ACCEPTED)
}

async fn plan(app: &App, scope: &Scope, build: &BuildRow, body: StartBuild) -> ApiResult<CreateTemplate> {
    let image =
        body.from_image.filter(|image| image.trim_end_matches(":latest") != E2B_BASE_IMAGE && !image.is_empty());
    let parent = match body.from_template.filter(|name| !name.is_empty()) {
        None => None,
        Some(name) => match resolve(app, scope, &name).await? {
            Origin::Template(selector) if selector == BASE_TEMPLATE => None,
            Origin::Template(selector) => app.store.begin(scope).await?.template(&Selector::parse(&selector)).await?,
            Origin::Snapshot(_) => {
                return Err(Invalid::new("fromTemplate", "names a snapshot, which cannot be built on").into());
            }
        },
    };
    let given = body.steps.unwrap_or_default();
    let no_cache = body.force == Some(true) || given.iter().any(|step| step.force == Some(true));
    let mut steps = steps::conventions(image.is_some(), parent.as_ref().is_none_or(|parent| parent.built_in));
    steps.extend(steps::translate(app, scope, given).await?);
    let shell = |text: Option<String>| text.filter(|text| !text.trim().is_empty()).map(BuildCommand::Shell);
    let nothing = || BuildCommand::Shell("true".to_owned());
    let start = match (shell(body.start_cmd), shell(body.ready_cmd)) {
        (None, None) => parent.as_ref().and_then(|parent| parent.start.clone()),
        (command, ready) => Some(StartCommand {
            command: command.or_else(|| Some(parent.as_ref()?.start.clone()?.command)).unwrap_or_else(nothing),
            ready: ready.unwrap_or_else(nothing),
            timeout_seconds: Some(READY_SECONDS),
        }),
    };
    let registry_secret = match body.from_image_registry.zip(image.as_deref()) {
        Some((login, image)) => Some(save_login(app, scope, image, login).await?),
        None => None,
    };
    let size = build.resources;
    Ok(CreateTemplate {
        name: build.name.clone(),
        image,
        registry_secret,
        archive: None,
        archive_tag: None,
        template: parent.map(|parent| parent.id.to_string()),
        steps: Some(steps),
        start,
        resources: Some(ResourceRequest {
            cpus: Some(size.cpus()),
            memory_mib: Some(size.memory_mib),
            disk_mib: Some(size.disk_mib),
            gpus: 0,
        }),
        no_cache: Some(no_cache),
        built_in: None,
    })
}

/// A build may outlast this server, so the login has to rest somewhere. Gives the secret's name.
async fn save_login(app: &App, scope: &Scope, image: &str, login: Login) -> ApiResult<String> {
    refuse_if(
        login.kind != "registry",
        "fromImageRegistry",
        "in place of an `aws` or `gcp` login, give a user name and a password",
    )?;
    let value = login.password.ok_or_else(|| Invalid::new("fromImageRegistry.password", "is required"))?;
    let scope = Caller::Team(scope.clone()).with_role(Role::Admin)?;
    let host = app.fleet.registries().parse("fromImage", image)?.host().to_owned();
    let name = format!("registry-{host}");
    let settings =
        SecretSettings { kind: SecretKind::Basic, username: login.username, hosts: vec![host], ..<_>::default() };
    Ok(secrets::save(app, &scope, name, PutSecret { value, settings }).await?.name)
}

pub async fn status(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path((name, id)): Path<(String, String)>,
    params: Params,
) -> ApiResult<Json<Value>> {
    let build = find(&mut app.store.begin(&scope).await?, &name, &id).await?;
    let (skipped, is_over) = (params.parsed("logsOffset")?.unwrap_or(0), build.state != Some(TemplateState::Building));
    let lines = match &build.template_id {
        Some(version) => log_lines(&app, &scope, version, skipped, is_over).await?,
        None => Vec::new(),
    };
    // The log keeps no times.
    let timestamp = build.finished_at.unwrap_or_else(Utc::now);
    let entries: Value =
        lines.iter().map(|line| json!({"timestamp": timestamp, "level": "info", "message": line})).collect();
    let mut reply = json!({"templateID": build.name, "buildID": uuid(&build), "status": super::status(&build), "logs": lines, "logEntries": entries});
    if let Some(failure) = build.failure {
        reply["reason"] = json!({"message": format!("the build failed at {failure}")});
    }
    Ok(Json(reply))
}

/// The lines after the first `skipped`. A last one without its end counts only once the build is over.
async fn log_lines(
    app: &App,
    scope: &Scope,
    version: &TemplateId,
    skipped: u64,
    is_over: bool,
) -> ApiResult<Vec<String>> {
    let known = app.e2b.log_positions.get(&(version.clone(), skipped));
    let (mut number, mut start) = known.map_or((0, 0), |byte| (skipped, byte));
    let unreadable = |error: pinfold_fleet::data::DataError| {
        Problem::new(Code::Unavailable, format!("the build's log cannot be read: {error}"))
    };
    let chunks = match app.fleet.log(scope.tenant(), scope.team(), version.as_str()).read(start, false).await {
        Err(error) if error.lasting().is_some() => return Ok(Vec::new()),
        chunks => chunks.map_err(unreadable)?,
    };
    let (mut chunks, mut line, mut lines) = (pin!(chunks), Vec::new(), Vec::new());
    let text = |line: &[u8]| String::from_utf8_lossy(line).trim_end().to_owned();
    'log: while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
        for byte in chunk {
            line.push(byte);
            if byte == b'\n' || line.len() == LINE_BYTES {
                lines.extend((number >= skipped).then(|| text(&line)));
                (number, start) = (number + 1, start + line.len() as u64);
                line.clear();
                if lines.len() == LINES_PER_POLL {
                    break 'log;
                }
            }
        }
    }
    app.e2b.log_positions.insert((version.clone(), number), start);
    lines.extend((is_over && !line.is_empty() && number >= skipped).then(|| text(&line)));
    Ok(lines)
}
