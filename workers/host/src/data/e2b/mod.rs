//! The half of the E2B adapter that speaks for a sandbox: processes, files and watchers, in the forms of E2B's `envd`.
//!
//! Only servers reach these routes. A failure before a reply has begun is a problem, which the server puts in E2B's
//! words.

mod entries;
mod form;
mod processes;
mod rpc;
mod transfer;
mod watchers;

use axum::{
    Router,
    body::Body,
    extract::FromRequestParts,
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use pinfold_contract::{
    Code, Problem,
    e2b::PREFIX,
    extract::{parse_json, read_body},
};
use pinfold_domain::limits;
use pinfold_protocol::guest as proto;
use serde::Deserialize;

use super::{code, failure::Failure, files::location, guest::Guest};
use crate::sandbox::Registry;

pub(super) fn routes() -> Router<Registry> {
    let routes = [
        ("health", get(async |_: Guest| StatusCode::NO_CONTENT)),
        ("execute", post(execute)),
        ("files", get(transfer::download).post(transfer::upload)),
        ("process.Process/Start", post(processes::start)),
        ("process.Process/Connect", post(processes::connect)),
        ("process.Process/List", post(processes::list)),
        ("process.Process/SendInput", post(processes::send_input)),
        ("process.Process/StreamInput", post(processes::stream_input)),
        ("process.Process/CloseStdin", post(processes::close_stdin)),
        ("process.Process/SendSignal", post(processes::send_signal)),
        ("process.Process/Update", post(processes::update)),
        ("filesystem.Filesystem/Stat", post(entries::stat)),
        ("filesystem.Filesystem/ListDir", post(entries::list)),
        ("filesystem.Filesystem/MakeDir", post(entries::make_directory)),
        ("filesystem.Filesystem/Move", post(entries::rename)),
        ("filesystem.Filesystem/Remove", post(entries::remove)),
        ("filesystem.Filesystem/WatchDir", post(watchers::follow)),
        ("filesystem.Filesystem/CreateWatcher", post(watchers::create)),
        ("filesystem.Filesystem/GetWatcherEvents", post(watchers::take)),
        ("filesystem.Filesystem/RemoveWatcher", post(watchers::delete)),
        (
            "{*other}",
            axum::routing::any(async || {
                Problem::new(Code::MethodNotAllowed, "Pinfold does not have this call of E2B's")
            }),
        ),
    ];
    routes
        .into_iter()
        .fold(Router::new(), |all, (path, route)| all.route(&format!("{PREFIX}/v1/sandboxes/{{id}}/{path}"), route))
}

/// A page of the agent's. Each item becomes JSON, so a page of countless empty ones is refused.
fn checked_page<T>(items: Vec<T>) -> Result<Vec<T>, Failure> {
    if items.len() > limits::PAGE_ITEMS as usize { Err(Failure::Garbled("too long a page")) } else { Ok(items) }
}

/// The Unix user that a call names, as the name in Basic credentials.
struct User(Option<String>);

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let given = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Basic "));
        let Some(encoded) = given else { return Ok(Self(None)) };
        let pair = STANDARD.decode(encoded).ok().and_then(|pair| String::from_utf8(pair).ok());
        let pair = pair.ok_or_else(|| Problem::new(Code::Unauthenticated, "the user's name is not UTF-8 in base64"))?;
        Ok(Self(pair.split(':').next().filter(|name| !name.is_empty()).map(str::to_owned)))
    }
}

impl User {
    fn locate(&self, path: &str) -> Result<proto::Location, Problem> {
        Ok(location("path", from_home(path), self.0.clone())?)
    }
}

/// E2B's relative paths start at the user's home, and Pinfold's at the workdir.
fn from_home(path: &str) -> String {
    if matches!(path.split('/').next(), Some("" | "~")) && !path.is_empty() {
        path.to_owned()
    } else {
        format!("~/{path}")
    }
}

/// The interpreter's own route, with the code recorded on its way.
async fn execute(guest: Guest, body: Body) -> Result<Response, Problem> {
    #[derive(Deserialize)]
    struct Cell {
        code: String,
        context_id: Option<String>,
    }
    let body = read_body(body, limits::JSON_BODY_BYTES, "put large data in a file").await?;
    let Cell { code, context_id } = parse_json(&body)?;
    code::admit(&guest, context_id, code)?;
    let (head, lines) = code::send(&guest, Method::POST, "/execute", body.into()).await?.into_parts();
    Ok((head.status, [(header::CONTENT_TYPE, "application/json")], lines).into_response())
}
