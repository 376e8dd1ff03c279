//! The data routes: a validated translation from HTTP to the guest's gRPC services.
//!
//! The guest is untrusted. Its replies are checked before use, streams hold a chunk or two at a time, and every call
//! that does not wait for a user's command has a deadline.

mod audited;
mod batches;
mod code;
mod e2b;
mod events;
mod execs;
mod failure;
mod files;
mod guest;
mod output;
mod pipe;
mod ports;
mod reply;
mod request_body;
mod sealed;
mod terminal;
mod text;
mod transfer;
mod watch;

use axum::{
    RequestExt, Router,
    extract::{Request, State},
    middleware::{Next, from_fn, from_fn_with_state},
    response::Response,
    routing::get,
};
use pinfold_contract::{
    Problem,
    exec::{GapEvent, TerminalCommand, TerminalEvent, TextEvent},
    extract::{Json, Path, bearer},
    http::with_conventions,
    stats::{METRICS_PATH, SandboxMetrics},
};
use pinfold_domain::audit::Actor;
use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use self::guest::SandboxPath;
use crate::sandbox::Registry;

/// What travels inside event streams and WebSockets, where no route's body names it.
#[derive(OpenApi)]
#[openapi(components(schemas(TextEvent, GapEvent, TerminalCommand, TerminalEvent)))]
struct Messages;

fn routes() -> OpenApiRouter<Registry> {
    OpenApiRouter::with_openapi(Messages::openapi())
        .routes(routes!(execs::start_exec, execs::list_execs))
        .routes(routes!(execs::get_exec))
        .routes(routes!(execs::write_stdin))
        .routes(routes!(execs::cancel_exec))
        .routes(routes!(output::read_stdout))
        .routes(routes!(output::read_stderr))
        .routes(routes!(events::stream_events))
        .routes(routes!(terminal::attach_terminal))
        .routes(routes!(transfer::read_file, transfer::write_file, files::remove_file))
        .routes(routes!(transfer::read_archive, transfer::write_archive))
        .routes(routes!(files::stat_file))
        .routes(routes!(files::list_files))
        .routes(routes!(files::find_files))
        .routes(routes!(files::search_files))
        .routes(routes!(files::make_directory))
        .routes(routes!(files::move_file))
        .routes(routes!(files::make_symlink))
        .routes(routes!(batches::write_batch))
        .routes(routes!(batches::plan_files))
        .routes(routes!(batches::read_batch))
        .routes(routes!(code::run_code))
        .routes(routes!(code::create_code_context, code::list_code_contexts))
        .routes(routes!(code::delete_code_context))
        .routes(routes!(code::restart_code_context))
        .routes(routes!(code::interrupt_code_context))
        .routes(routes!(sealed::connect_sealed))
}

/// The data routes' part of the public spec.
pub fn spec() -> utoipa::openapi::OpenApi {
    routes().into_openapi().merge_from(ports::spec())
}

/// The routes on the worker's own origin, for holders of a sandbox token.
pub(crate) fn direct(registry: Registry) -> Router {
    let routes = Router::from(routes())
        .merge(ports::by_path())
        .route_layer(from_fn_with_state(registry.clone(), require_token))
        .route("/healthz", get("ok\n"));
    with_conventions(routes.with_state(registry))
}

/// The routes for a server, which has authorised its caller.
pub(crate) fn relayed(registry: Registry) -> Router {
    let metrics = async |State(registry): State<Registry>, Path(SandboxPath { id })| {
        Json(SandboxMetrics { samples: registry.meters.history(&id) })
    };
    let routes = Router::from(routes())
        .merge(ports::by_path())
        .merge(ports::by_host())
        .merge(e2b::routes())
        .route(METRICS_PATH, get(metrics));
    with_conventions(routes.route_layer(from_fn(audited::actor_from_server)).with_state(registry))
}

async fn require_token(
    State(registry): State<Registry>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let sandbox = request.extract_parts::<Path<SandboxPath>>().await;
    let token = bearer(request.headers())?;
    let claims = registry.verify_token(token, &sandbox?.0.id)?;
    request.extensions_mut().insert(Actor::SandboxToken { key_id: claims.key_id });
    Ok(next.run(request).await)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_spec_describes_every_operation_and_defines_every_schema_it_names() {
        let spec = serde_json::to_value(spec()).unwrap();
        let mut ids = BTreeSet::new();
        for (path, item) in spec["paths"].as_object().unwrap() {
            for operation in item.as_object().unwrap().values() {
                assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{path}");
                assert!(!operation["summary"].as_str().unwrap().contains('\n'), "{path}");
                assert!(matches!(operation["tags"][0].as_str(), Some("code" | "execs" | "files" | "ports")), "{path}");
                let parameters = operation["parameters"].as_array().unwrap();
                assert_eq!(parameters.iter().filter(|p| p["in"] == "path").count(), path.matches('{').count());
            }
        }
        for reference in spec.to_string().split("#/components/schemas/").skip(1) {
            let name = reference.split('"').next().unwrap();
            assert!(spec["components"]["schemas"].get(name).is_some(), "{name}");
        }
    }
}
