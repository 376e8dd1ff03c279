//! Serves E2B's protocol on the API's own port, by translating it onto the native services.
//!
//! Handlers fail with ordinary problems, and [`errors`] puts those in the form that each of E2B's surfaces has.

mod errors;
mod network;
mod params;
mod passes;
mod pauses;
mod sandboxes;
mod secrets;
mod signed_links;
mod snapshots;
mod templates;
mod traffic;
mod views;
mod volume_files;
mod volumes;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, Method, header},
    middleware::{Next, from_fn_with_state, map_request},
    response::Response,
    routing::{any, delete, get, post, put},
};
use moka::sync::Cache;
use pinfold_contract::http::with_conventions;
use pinfold_domain::{ApiKeyId, SandboxId, preview::PreviewDomain};
use pinfold_store::Scope;
use tower::ServiceExt;

use self::{errors::Surface, traffic::Door};
use crate::{App, auth::short_cache, preview_hosts::text};

const KEY_HEADER: &str = "x-api-key";
/// The first segments of the control routes. The console has pages at some of the same addresses.
const CONTROL_PATHS: [&str; 7] = ["sandboxes", "secrets", "snapshots", "templates", "v2", "v3", "volumes"];

pub struct Adapter {
    /// `PORT-ID` beneath it names a port of a sandbox.
    pub domain: PreviewDomain,
    key_scopes: Cache<ApiKeyId, Scope>,
    doors: Cache<SandboxId, Option<Arc<Door>>>,
    log_positions: templates::LogPositions,
}

impl Adapter {
    pub fn new(preview_domain: Option<PreviewDomain>) -> Self {
        let domain = preview_domain.unwrap_or_else(PreviewDomain::unresolvable);
        Self { domain, key_scopes: short_cache(), doors: short_cache(), log_positions: short_cache() }
    }
}

#[derive(Clone)]
struct Routers {
    app: App,
    control: Router,
    traffic: Router,
}

/// Takes E2B's requests, and leaves all others to `rest`.
pub fn add(rest: Router, app: App) -> Router {
    let traffic = Router::new().route("/", any(traffic::serve)).route("/{*path}", any(traffic::serve));
    let routers = Routers {
        control: with_conventions(control_routes().layer(map_request(key_as_bearer)).with_state(app.clone())),
        traffic: with_conventions(traffic.with_state(app.clone())),
        app,
    };
    Router::new().fallback_service(rest).layer(from_fn_with_state(Arc::new(routers), choose))
}

fn control_routes() -> Router<App> {
    Router::new()
        .route("/sandboxes", post(sandboxes::create))
        .route("/v2/sandboxes", post(sandboxes::create).get(sandboxes::list))
        .route("/sandboxes/{id}", get(sandboxes::get).delete(sandboxes::kill))
        .route("/sandboxes/{id}/timeout", post(sandboxes::set_timeout))
        .route("/sandboxes/{id}/metrics", get(sandboxes::metrics))
        .route("/sandboxes/{id}/network", put(network::update))
        .route("/sandboxes/{id}/connect", post(pauses::connect))
        .route("/v2/sandboxes/{id}/connect", post(pauses::connect))
        .route("/sandboxes/{id}/pause", post(pauses::pause))
        .route("/sandboxes/{id}/paused-retention", put(pauses::set_retention))
        .route("/sandboxes/{id}/snapshots", post(snapshots::create))
        .route("/sandboxes/{id}/fork", post(snapshots::fork))
        .route("/snapshots", get(snapshots::list))
        .route("/secrets", post(secrets::create).get(secrets::list))
        .route("/secrets/{name}", get(secrets::get).post(secrets::update).delete(secrets::destroy))
        .route("/volumes", post(volumes::create).get(volumes::list))
        .route("/volumes/{id}", get(volumes::get).delete(volumes::destroy))
        .route("/volumecontent/{id}/file", get(volume_files::read).put(volume_files::write))
        .route("/volumecontent/{id}/dir", get(volume_files::list).post(volume_files::make_directory))
        .route(
            "/volumecontent/{id}/path",
            get(volume_files::stat).patch(volume_files::set_attributes).delete(volume_files::remove),
        )
        .route("/v3/templates", post(templates::builds::request))
        .route("/v2/templates", get(templates::list))
        .route("/v2/templates/{name}", get(templates::get))
        .route("/v2/templates/{name}/builds/{build}", post(templates::builds::start))
        .route("/templates/tags", post(templates::tags::assign).delete(templates::tags::remove))
        .route("/templates/aliases/{name}", get(templates::alias))
        .route("/templates/{name}", delete(templates::destroy))
        .route("/templates/{name}/tags", get(templates::tags::list))
        .route("/templates/{name}/builds", get(templates::list_builds))
        .route("/templates/{name}/builds/{build}/status", get(templates::builds::status))
        .route("/templates/{name}/files/{hash}", get(templates::uploads::link).put(templates::uploads::receive))
}

/// So that the native extractors can prove access. A browser's session opens nothing here.
async fn key_as_bearer(mut request: Request) -> Request {
    let headers = request.headers_mut();
    headers.remove(header::COOKIE);
    let key = headers.remove(KEY_HEADER);
    if let Some(bearer) = key.and_then(|key| HeaderValue::from_bytes(&[b"Bearer ", key.as_bytes()].concat()).ok()) {
        headers.insert(header::AUTHORIZATION, bearer);
    }
    request
}

async fn choose(State(routers): State<Arc<Routers>>, request: Request, next: Next) -> Response {
    let (mut request, choice) = traffic::recognise(&routers.app, request).await;
    let path = request.uri().path();
    let first = path.split('/').nth(1).unwrap_or_default();
    let is_page = request.method() == Method::GET
        && text(request.headers(), "accept").is_some_and(|types| types.contains("text/html"));
    let (router, surface) = match choice {
        traffic::Choice::Sandbox(target) => {
            let surface = target.surface(&request);
            request.extensions_mut().insert(target);
            (&routers.traffic, surface)
        }
        traffic::Choice::Server if first == "volumecontent" => (&routers.control, Surface::VolumeContent),
        traffic::Choice::Server if CONTROL_PATHS.contains(&first) && !is_page => (&routers.control, Surface::Control),
        traffic::Choice::Server | traffic::Choice::Preview => return next.run(request).await,
    };
    let may_repeat = request.method().is_idempotent() || request.headers().contains_key("idempotency-key");
    let Ok(response) = router.clone().oneshot(request).await;
    errors::translate(surface, may_repeat, response).await
}
