//! Figures over time: a team's activity, and a sandbox's CPU and memory.

use axum::extract::State;
use pinfold_contract::{
    extract::{Json, Path, Query},
    stats::{SandboxMetrics, Stats, StatsPoint, StatsQuery},
};
use pinfold_domain::{SandboxId, SandboxState, validate};
use pinfold_store::stats::StatsRow;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{find_sandbox, not_running};
use crate::{App, auth::Viewer, error::ApiResult, relay};

const STEPS: u16 = 60;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(get_stats)).routes(routes!(get_sandbox_metrics))
}

/// Get the team's running sandboxes, creates and denials over time, in 60 steps
#[utoipa::path(get, path = "/v1/stats", tag = "usage", params(StatsQuery), responses((status = 200, body = Stats)))]
async fn get_stats(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Query(query): Query<StatsQuery>,
) -> ApiResult<Json<Stats>> {
    let window = validate::within("window_seconds", query.window_seconds.unwrap_or(3600), 60..=604_800)?;
    let step_seconds = window.div_ceil(STEPS.into());
    let rows = app.store.begin(&scope).await?.stats(step_seconds, STEPS).await?;
    let point = |StatsRow { at, running, created, create_ms, denied }| {
        let [create_p50_seconds, create_p99_seconds] =
            [0, 1].map(|index: usize| create_ms.as_ref()?.get(index).map(|ms| ms / 1000.0));
        let [running, created, denied] = [running, created, denied].map(|count| count.max(0).cast_unsigned());
        StatsPoint { time: at, running, created, create_p50_seconds, create_p99_seconds, denied }
    };
    Ok(Json(Stats { step_seconds, points: rows.into_iter().map(point).collect() }))
}

/// Get a running sandbox's latest samples of CPU, memory and disk
///
/// Asking neither wakes the sandbox nor counts as using it.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/metrics", tag = "sandboxes", params(("id" = SandboxId, Path)),
    responses((status = 200, body = SandboxMetrics)))]
async fn get_sandbox_metrics(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<SandboxMetrics>> {
    let row = find_sandbox(&app, &scope, &id).await?.row;
    if row.state != SandboxState::Running {
        return Err(not_running(&row).into());
    }
    relay::metrics(&app, &row, &scope.actor()).await.map(Json)
}
