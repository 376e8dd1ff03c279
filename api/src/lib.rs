//! The control plane's HTTP routes: authentication, the REST resources, the relay to workers' data routes, and
//! the adapter for E2B's clients.

mod auth;
mod authority;
mod console;
mod e2b;
mod error;
mod idempotency;
mod keys;
mod oidc;
mod paging;
mod preview_hosts;
mod rate;
mod relay;
mod root_key;
mod routes;
mod session;
mod spec;

use std::{
    num::NonZeroU32,
    sync::{Arc, atomic::AtomicBool},
};

pub use authority::{AuthorityError, sandbox_authority};
use axum::{Router, body::Bytes, http::header, middleware, routing::get};
pub use console::Console;
pub use keys::{KeyError, Keys};
pub use oidc::{Oidc, OidcClient, OidcConfig};
use pinfold_audit::Audit;
use pinfold_contract::preview::PORT_SPEC_PATH;
use pinfold_domain::preview::PreviewDomain;
use pinfold_fleet::Fleet;
use pinfold_store::Store;
pub use root_key::{MasterKeys, RootKeyError};
pub use session::sign_in_link;
pub use spec::spec;
use utoipa::openapi::OpenApi;

/// What every handler can reach.
struct Services {
    store: Store,
    fleet: Fleet,
    audit: Audit,
    keys: Keys,
    scopes: auth::ScopeCache,
    e2b: e2b::Adapter,
    placements: relay::PlacementCache,
    preview_domain: Option<PreviewDomain>,
    oidc: Option<Oidc>,
    rates: rate::Rates,
    readiness: Readiness,
    console: Console,
    trace_url: Option<String>,
}

pub struct Settings {
    pub preview_domain: Option<PreviewDomain>,
    pub oidc: Option<Oidc>,
    /// For each tenant.
    pub requests_per_second: NonZeroU32,
    pub readiness: Readiness,
    pub console: Console,
    pub trace_url: Option<String>,
}

/// What `/readyz` is told by the rest of the process.
#[derive(Clone)]
pub struct Readiness {
    pub stopping: Arc<AtomicBool>,
    pub temporal_is_up: Arc<AtomicBool>,
}

type App = Arc<Services>;

/// The whole API, the console and the preview hosts. `data_routes` is the spec of what workers serve; each of its routes is relayed.
pub fn service(
    store: Store,
    fleet: Fleet,
    audit: Audit,
    keys: Keys,
    mut data_routes: OpenApi,
    Settings { preview_domain, oidc, requests_per_second, readiness, console, trace_url }: Settings,
) -> Result<Router, serde_json::Error> {
    let (scopes, placements) = (auth::short_cache(), auth::short_cache());
    let linked_objects = pinfold_objects::routes(fleet.objects().clone());
    let rates = rate::Rates::new(requests_per_second);
    let app = Arc::new(Services {
        store,
        fleet,
        audit,
        keys,
        scopes,
        e2b: e2b::Adapter::new(preview_domain.clone()),
        placements,
        preview_domain,
        oidc,
        rates,
        readiness,
        console,
        trace_url,
    });
    let document = Bytes::from(spec(data_routes.clone()).to_pretty_json()?);
    data_routes.paths.paths.remove(PORT_SPEC_PATH);
    let relayed = relay::routes(&data_routes);
    let routes = Router::from(routes::all())
        .merge(relayed)
        .route(spec::PATH, get(async move || ([(header::CONTENT_TYPE, "application/json")], document)))
        .route(pinfold_protocol::worker::CONNECT_PATH, get(routes::connect_worker))
        .layer(middleware::map_request(session::team_from_query));
    let api = pinfold_contract::http::with_conventions(routes.with_state(app.clone()).merge(linked_objects));
    let pages = preview_hosts::add(api.layer(middleware::from_fn_with_state(app.clone(), console::serve)), app.clone());
    Ok(e2b::add(pages, app))
}
