//! Templates. E2B's template is a native name, and each of its builds is a version.

pub mod builds;
mod origin;
mod steps;
pub mod tags;
pub mod uploads;

use axum::{extract::State, http::StatusCode, response::Response};
pub use builds::LogPositions;
pub use origin::{Origin, check_no_template, resolve};
use pinfold_contract::{
    Code, Page, Problem,
    extract::{Json, Path},
};
use pinfold_domain::{
    BASE_TEMPLATE, Invalid, SnapshotId, image,
    template::{Selector, TemplateState, built_in},
    validate,
};
use pinfold_store::{PageRequest, TenantTx, e2b::BuildRow, snapshots::SnapshotFilter};
use serde_json::{Value, json};

use super::{
    params::{Params, paged},
    views::{ENVD_VERSION, cores, merged, without_nulls},
};
use crate::{
    App,
    auth::{Member, Viewer},
    error::ApiResult,
    paging::{page_of, page_request},
    routes::snapshots,
};

const DEFAULT_TAG: &str = "default";

/// `[NAMESPACE/]NAME[:TAG]`, where the tag may be a build's id. A team sees only its own namespace.
pub struct Reference<'a> {
    name: &'a str,
    tag: &'a str,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (name, tag) = text.split_once(':').unwrap_or((text, DEFAULT_TAG));
        Self { name: name.rsplit('/').next().unwrap_or(name), tag }
    }

    fn checked(text: &'a str) -> Result<Self, Invalid> {
        validate::text("template", text, image::REFERENCE_BYTES).map(|()| Self::parse(text))
    }

    /// What its sandboxes show as their template.
    pub fn own_name(&self) -> &'a str {
        built_in(self.name).unwrap_or(self.name)
    }

    pub fn snapshot_name(&self) -> String {
        if self.tag == DEFAULT_TAG { self.name.to_owned() } else { format!("{}:{}", self.name, self.tag) }
    }

    /// `builds` are those of the name, newest first. Without a default tag, the bare name means the newest.
    fn ready_build<'b>(&self, builds: &'b [BuildRow]) -> Option<&'b BuildRow> {
        let mut ready = builds.iter().filter(|build| build.state == Some(TemplateState::Ready));
        let named =
            ready.clone().find(|build| build.tags.iter().any(|tag| tag == self.tag) || is_build(build, self.tag));
        named.or(ready.next().filter(|_| self.tag == DEFAULT_TAG))
    }

    fn missing(&self) -> Problem {
        let (name, tag) = (self.name, self.tag);
        Problem::new(
            Code::TemplateNotFound,
            format!("template '{name}' with the tag '{tag}' does not exist, or has no finished build"),
        )
    }

    /// The snapshots that it means, newest first.
    async fn snapshots(&self, tx: &mut TenantTx<'_>, limit: u32) -> ApiResult<Vec<SnapshotId>> {
        if let Ok(id) = self.name.parse() {
            return Ok(tx.snapshot(&id).await?.map(|snapshot| snapshot.id).into_iter().collect());
        }
        let filter = SnapshotFilter { sandbox_id: None, name: Some(self.snapshot_name()), labels: <_>::default() };
        Ok(tx
            .snapshots(&filter, &PageRequest { limit, after: None })
            .await?
            .rows
            .into_iter()
            .map(|row| row.id)
            .collect())
    }
}

fn is_build(build: &BuildRow, uuid: &str) -> bool {
    uuid.replace('-', "").eq_ignore_ascii_case(&build.id)
}

fn uuid(build: &BuildRow) -> String {
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| build.id.get(digits).unwrap_or_default()).join("-")
}

fn status(build: &BuildRow) -> &'static str {
    match build.state {
        None => "waiting",
        Some(TemplateState::Building) => "building",
        Some(TemplateState::Ready) => "ready",
        Some(TemplateState::Failed) => "error",
    }
}

fn build_view(build: &BuildRow) -> Value {
    without_nulls(json!({
        "buildID": uuid(build),
        "status": status(build),
        "tags": build.tags,
        "createdAt": build.created_at,
        "updatedAt": build.finished_at.unwrap_or(build.created_at),
        "finishedAt": build.finished_at,
        "cpuCount": cores(build.resources.cpus()),
        "memoryMB": build.resources.memory_mib,
        "diskSizeMB": build.resources.disk_mib,
        "envdVersion": ENVD_VERSION,
    }))
}

/// It has the fields of a list's item and of a detail.
async fn view(tx: &mut TenantTx<'_>, reference: &Reference<'_>) -> ApiResult<Value> {
    let builds = builds_of(tx, reference).await?;
    let (spawn_count, last_spawned_at) = tx.template_use(reference.name).await?;
    let (newest, oldest, default) = (&builds[0], &builds[builds.len() - 1], reference.ready_build(&builds));
    let template = json!({
        "templateID": reference.name,
        "names": [reference.name],
        "aliases": [reference.name],
        "public": false,
        "isDefault": false,
        "createdAt": oldest.created_at,
        "updatedAt": newest.finished_at.unwrap_or(newest.created_at),
        "createdBy": null,
        "lastSpawnedAt": last_spawned_at,
        "spawnCount": spawn_count,
        "buildCount": builds.len(),
        "buildStatus": status(default.unwrap_or(newest)),
    });
    let shown =
        merged(build_view(default.unwrap_or(newest)), without_nulls(json!({"defaultBuild": default.map(build_view)})));
    Ok(merged(shown, template))
}

/// At least one, newest first. A tag shows only on the build that it means.
async fn builds_of(tx: &mut TenantTx<'_>, reference: &Reference<'_>) -> ApiResult<Vec<BuildRow>> {
    let (mut builds, mut taken) = (tx.e2b_builds(reference.name).await?, std::collections::HashSet::new());
    for build in &mut builds {
        build.tags.retain(|tag| !taken.contains(tag));
        if build.state == Some(TemplateState::Ready) {
            taken.extend(build.tags.clone());
        }
    }
    if builds.is_empty() { Err(reference.missing().into()) } else { Ok(builds) }
}

pub async fn get(Viewer(scope): Viewer, State(app): State<App>, Path(name): Path<String>) -> ApiResult<Json<Value>> {
    view(&mut app.store.begin(&scope).await?, &Reference::checked(&name)?).await.map(Json)
}

pub async fn list(Viewer(scope): Viewer, State(app): State<App>, params: Params) -> ApiResult<Response> {
    let (page, mut tx) = (page_request(&params.page()?)?, app.store.begin(&scope).await?);
    let Json(Page { items: names, next_cursor }) = page_of(tx.e2b_template_names(&page).await?, |row| row.name);
    let mut items = Vec::new();
    for name in names {
        items.push(view(&mut tx, &Reference::parse(&name)).await?);
    }
    Ok(paged(Page { items, next_cursor }))
}

pub async fn list_builds(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(name): Path<String>,
    params: Params,
) -> ApiResult<Response> {
    let builds = builds_of(&mut app.store.begin(&scope).await?, &Reference::checked(&name)?).await?;
    let (page, statuses, tags) = (params.page()?, params.list("statuses"), params.list("tags"));
    let (limit, first) = (page.limit()? as usize, page.position(|id| String::from_utf8(id).ok())?);
    let mut wanted =
        builds.iter().skip_while(|build| first.as_ref().is_some_and(|id| *id != build.id)).filter(|build| {
            (statuses.is_empty() || statuses.contains(&status(build)))
                && (tags.is_empty() || build.tags.iter().any(|tag| tags.contains(&tag.as_str())))
        });
    let items = wanted.by_ref().take(limit).map(build_view).collect();
    Ok(paged(Page::new(items, wanted.next().map(|build| &build.id))))
}

pub async fn alias(Viewer(scope): Viewer, State(app): State<App>, Path(name): Path<String>) -> ApiResult<Json<Value>> {
    let (reference, mut tx) = (Reference::checked(&name)?, app.store.begin(&scope).await?);
    let is_given = reference.name == BASE_TEMPLATE || built_in(reference.name).is_some();
    let exists = is_given
        || reference.ready_build(&tx.e2b_builds(reference.name).await?).is_some()
        || !reference.snapshots(&mut tx, 1).await?.is_empty();
    if exists {
        Ok(Json(json!({"templateID": reference.name, "public": is_given})))
    } else {
        Err(reference.missing().into())
    }
}

/// Deletes a template with all its builds, or else the snapshots of that id or name.
pub async fn destroy(Member(scope): Member, State(app): State<App>, Path(name): Path<String>) -> ApiResult<StatusCode> {
    let (reference, mut tx) = (Reference::checked(&name)?, app.store.begin_exclusive(&scope).await?);
    if reference.tag == DEFAULT_TAG && !tx.e2b_builds(reference.name).await?.is_empty() {
        tx.delete_templates(&Selector::Name(reference.name.to_owned())).await?;
        tx.delete_e2b_builds(reference.name).await?;
        tx.commit().await?;
        app.store.flush_outbox();
        return Ok(StatusCode::NO_CONTENT);
    }
    let found = reference.snapshots(&mut tx, pinfold_domain::limits::PAGE_ITEMS).await?;
    drop(tx);
    if found.is_empty() {
        return Err(reference.missing().into());
    }
    for id in found {
        snapshots::delete_snapshot(Member(scope.clone()), State(app.clone()), Path(id)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
