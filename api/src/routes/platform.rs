//! What the installation has to offer, and whether it is up.

use std::sync::atomic::Ordering;

use axum::extract::State;
use pinfold_contract::{
    Code,
    extract::Json,
    fleet::{Capabilities, Health, RuntimeCapabilities},
};
use pinfold_domain::{Runtime, limits};

use crate::{
    App,
    auth::Viewer,
    error::{ApiResult, refuse},
};

const EVERY_RUNTIME_HAS: [&str; 7] =
    ["exec", "terminals", "files", "warm_pools", "disk_snapshots", "previews", "sealed"];

/// Check that the process is alive
#[utoipa::path(get, path = "/healthz", tag = "platform", security(()), responses((status = 200, body = Health)))]
pub async fn check_health() -> Json<Health> {
    Json(Health { status: "ok".to_owned(), unreachable: Vec::new() })
}

/// Check that the server should be sent requests
///
/// It should not without its database, or once it has been asked to stop.
#[utoipa::path(get, path = "/readyz", tag = "platform", security(()), responses((status = 200, body = Health)))]
pub async fn check_readiness(State(app): State<App>) -> ApiResult<Json<Health>> {
    if app.readiness.stopping.load(Ordering::Relaxed) {
        return refuse(Code::Unavailable, "this server is stopping; use another");
    }
    app.store.ping().await?;
    if app.readiness.temporal_is_up.load(Ordering::Relaxed) {
        return Ok(check_health().await);
    }
    Ok(Json(Health { status: "degraded".to_owned(), unreachable: vec!["temporal".to_owned()] }))
}

/// Get the limits, and what each runtime can do
#[utoipa::path(get, path = "/v1/capabilities", tag = "platform", responses((status = 200, body = Capabilities)))]
pub async fn get_capabilities(Viewer(scope): Viewer, State(app): State<App>) -> ApiResult<Json<Capabilities>> {
    let mut tx = app.store.begin(&scope).await?;
    let describe = |name: Runtime| {
        let features = EVERY_RUNTIME_HAS.into_iter().chain(name.has_memory_snapshots().then_some("memory_snapshots"));
        let features = features.chain((name != Runtime::Kata).then_some("volumes"));
        RuntimeCapabilities { name, features: features.map(str::to_owned).collect() }
    };
    Ok(Json(Capabilities {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        limits: limits::published().into_iter().map(|(name, limit)| (name.to_owned(), limit)).collect(),
        runtimes: tx.runtimes().await?.into_iter().map(describe).collect(),
        gpu_types: tx.gpu_types().await?,
        sandbox_domain: app.e2b.domain.name(),
    }))
}
