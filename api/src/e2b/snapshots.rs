//! Snapshots and forks.

use axum::{extract::State, http::StatusCode, response::Response};
use pinfold_contract::{
    Code, Page,
    extract::{IdempotencyKey, Json, LabelQuery, Path},
    snapshot::{CreateSnapshot, ForkSandbox, Snapshot, SnapshotQuery},
};
use pinfold_domain::{SandboxId, TextMap, snapshot::RETENTION_SECONDS};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    params::{Params, paged},
    sandboxes::{DEFAULT_TIMEOUT_SECONDS, saved, started, ttl},
    templates::Reference,
};
use crate::{
    App,
    auth::{Member, Viewer},
    error::{ApiResult, refuse},
    routes::snapshots as native,
};

#[derive(Deserialize)]
pub struct NewSnapshot {
    name: Option<String>,
    memory: Option<bool>,
}

#[derive(Deserialize)]
pub struct Fork {
    count: Option<u32>,
    timeout: Option<f64>,
}

fn view(snapshot: Snapshot) -> Value {
    json!({"snapshotID": snapshot.id, "names": snapshot.name.as_slice()})
}

pub async fn create(
    member: Member,
    app: State<App>,
    source: Path<SandboxId>,
    key: IdempotencyKey,
    Json(NewSnapshot { name, memory }): Json<NewSnapshot>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let name = name.map(|name| Reference::parse(&name).snapshot_name());
    if let Some(name) = &name {
        super::templates::check_no_template(&app, &member.0, name).await?;
    }
    let request =
        CreateSnapshot { kind: Some(saved(memory)), name, labels: None, retention_seconds: Some(RETENTION_SECONDS) };
    match native::create_snapshot(member, app, source, key, Json(request)).await? {
        (StatusCode::CREATED, Json(snapshot)) => Ok((StatusCode::CREATED, Json(view(snapshot)))),
        (_, Json(Snapshot { id, .. })) => {
            refuse(Code::Unavailable, format!("snapshot {id} is still being taken; use it later"))
        }
    }
}

pub async fn list(viewer: Viewer, app: State<App>, params: Params) -> ApiResult<Response> {
    let Ok(sandbox_id) = params.parsed("sandboxID") else {
        return Ok(paged(Page { items: Vec::new(), next_cursor: None }));
    };
    let (page, name) = (params.page()?, params.text("name").map(|name| Reference::parse(name).snapshot_name()));
    let rest = SnapshotQuery { sandbox_id, name, limit: page.limit, cursor: page.cursor };
    let Json(Page { items, next_cursor }) =
        native::list_snapshots(viewer, app, LabelQuery { labels: TextMap::new(), rest }).await?;
    Ok(paged(Page { items: items.into_iter().map(view).collect(), next_cursor }))
}

pub async fn fork(
    Member(scope): Member,
    State(app): State<App>,
    source: Path<SandboxId>,
    key: IdempotencyKey,
    Json(Fork { count, timeout }): Json<Fork>,
) -> ApiResult<(StatusCode, Json<Vec<Value>>)> {
    let request = ForkSandbox { count, ttl_seconds: ttl(timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS)), ..<_>::default() };
    let (_, Json(forks)) =
        native::fork::fork_sandbox(Member(scope.clone()), State(app.clone()), source, key, Json(request)).await?;
    let mut results = Vec::new();
    for fork in &forks.items {
        results.push(match started(&app, &scope, fork).await {
            Ok(sandbox) => json!({"sandbox": sandbox}),
            Err(error) => json!({"error": {"code": 500, "message": error.0.detail}}),
        });
    }
    Ok((StatusCode::CREATED, Json(results)))
}
