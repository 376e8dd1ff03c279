//! Passes data routes to the sandbox's worker, unread, once the caller has proved access.

mod body;

use std::time::{Duration, Instant};

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, Version, header, request::Parts},
    response::Response,
    routing::any,
};
use hyper_util::rt::TokioIo;
use moka::sync::Cache;
use pinfold_contract::{
    Code, Problem,
    audit::ACTOR_HEADER,
    extract::{Path, bearer},
    stats::{METRICS_PATH, SandboxMetrics},
    token::Claims,
};
use pinfold_domain::{Role, SandboxId, SandboxState, TeamId, WorkerId, audit::Actor, preview::HOSTED_PREFIX};
use pinfold_store::{SandboxRow, Scope};
use serde::Deserialize;
use tokio::time::sleep;
use utoipa::openapi::OpenApi;

use self::body::ReplayableBody;
use crate::{
    App,
    auth::Caller,
    error::{ApiError, ApiResult, refuse},
    routes::not_running,
};

/// Where running sandboxes are, and whose.
pub type PlacementCache = Cache<SandboxId, (TeamId, WorkerId)>;

/// A worker reports a sandbox's end at once, but that report can arrive just after the refusal that it explains.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);
/// A sandbox may be paused again between being woken and being called.
const ATTEMPTS: u32 = 3;
/// Many sandboxes that are woken at once can keep every connection to the database busy for a while.
const DATABASE_PATIENCE: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(250);
const METRICS_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct SandboxPath {
    id: SandboxId,
}

enum Access {
    Key(Scope),
    /// A token for this very sandbox.
    Token(Claims),
}

pub fn routes(data_routes: &OpenApi) -> Router<App> {
    data_routes.paths.paths.keys().fold(Router::new(), |router, path| router.route(path, any(relay)))
}

pub async fn relay(State(app): State<App>, request: Request) -> ApiResult<Response> {
    let (mut parts, body) = request.into_parts();
    let began = Instant::now();
    let (id, access) = loop {
        match authorise(&app, &mut parts).await {
            Err(error) if may_pass(&error, began) => sleep(RETRY_DELAY).await,
            outcome => break outcome?,
        }
    };
    let (team, actor) = match &access {
        Access::Key(scope) => (scope.team(), scope.actor()),
        Access::Token(claims) => (&claims.team_id, Actor::SandboxToken { key_id: claims.key_id.clone() }),
    };
    parts.headers.remove(header::AUTHORIZATION);
    parts.headers.remove(header::COOKIE);
    parts.headers.insert(header::HOST, HeaderValue::from_static("worker"));
    deliver(&app, &id, team, actor, parts, body).await
}

/// Passes a request to one of `team`'s sandboxes, wherever it is, for a caller that has proved access.
pub async fn deliver(
    app: &App,
    id: &SandboxId,
    team: &TeamId,
    actor: Actor,
    mut parts: Parts,
    body: Body,
) -> ApiResult<Response> {
    name_actor(&mut parts, &actor)?;
    let mut worker = locate(app, id, team).await?;
    let body = ReplayableBody::new(body);
    for _ in 0..ATTEMPTS {
        let Some(copy) = body.replay() else { break };
        let response = forward(app, &worker, parts.clone(), copy).await?;
        if response.headers().get(Problem::CODE_HEADER).is_none_or(|code| code != Code::SandboxMoved.as_str()) {
            return Ok(response);
        }
        // The worker has done nothing, and tells a client to ask the api. This is the api, so it follows the sandbox.
        app.placements.invalidate(id);
        body.withdraw();
        drop(response);
        worker = relocate(app, id, team, &worker).await?;
    }
    refuse(
        Code::SandboxMoved,
        format!("sandbox {id} moved while the call was being sent, and nothing was done; send it again"),
    )
}

/// A running sandbox's samples. Asking does not wake it.
pub async fn metrics(app: &App, sandbox: &SandboxRow, actor: &Actor) -> ApiResult<SandboxMetrics> {
    let request = Request::get(METRICS_PATH.replace("{id}", sandbox.id.as_str())).header(header::HOST, "worker");
    let (mut parts, body) = request.body(Body::empty()).map_err(|error| Problem::internal(&error))?.into_parts();
    name_actor(&mut parts, actor)?;
    let reply =
        axum::body::to_bytes(forward(app, &sandbox.worker_id, parts, body).await?.into_body(), METRICS_BYTES).await;
    match reply.ok().and_then(|json| serde_json::from_slice(&json).ok()) {
        Some(metrics) => Ok(metrics),
        None => refuse(Code::Unavailable, "the worker gave no samples; try again"),
    }
}

/// This replaces every value that the caller sent.
fn name_actor(parts: &mut Parts, actor: &Actor) -> ApiResult<()> {
    parts.headers.insert(ACTOR_HEADER, actor.to_json().try_into().map_err(|error| Problem::internal(&error))?);
    Ok(())
}

async fn authorise(app: &App, parts: &mut Parts) -> ApiResult<(SandboxId, Access)> {
    let credential = bearer(&parts.headers).unwrap_or_default().to_owned();
    let is_token = credential.starts_with("eyJ") && !app.oidc.as_ref().is_some_and(|oidc| oidc.claims(&credential));
    let scope = match is_token {
        true => None,
        false => Some(Caller::from_request_parts(parts, app).await?.with_role(Role::Member)?),
    };
    let Path(SandboxPath { id }) = Path::from_request_parts(parts, app).await?;
    let access = match scope {
        Some(scope) => Access::Key(scope),
        None => Access::Token(app.keys.verifier.verify(&credential, &id)?),
    };
    Ok((id, access))
}

/// The worker of a running sandbox. One that is paused for idleness is woken.
pub async fn locate(app: &App, id: &SandboxId, team: &TeamId) -> ApiResult<WorkerId> {
    let began = Instant::now();
    loop {
        match look_up(app, id, team).await {
            Err(error) if may_pass(&error, began) => sleep(RETRY_DELAY).await,
            outcome => return outcome,
        }
    }
}

fn may_pass(error: &ApiError, began: Instant) -> bool {
    error.0.is(Code::Unavailable) && began.elapsed() < DATABASE_PATIENCE
}

async fn look_up(app: &App, id: &SandboxId, team: &TeamId) -> ApiResult<WorkerId> {
    if let Some((_, worker)) = app.placements.get(id).filter(|(owner, _)| owner == team) {
        return Ok(worker);
    }
    let sandbox = app.store.claimed_sandbox(id).await?.filter(|sandbox| sandbox.team_id == *team);
    let mut row = sandbox.ok_or_else(|| Problem::no_such_sandbox(id))?.row;
    if row.pause_reason.is_some() {
        row = app.wake(&app.store.team_scope(team).await?, id).await?.row;
    }
    if row.state != SandboxState::Running {
        return Err(not_running(&row).into());
    }
    app.placements.insert(row.id, (team.clone(), row.worker_id.clone()));
    Ok(row.worker_id)
}

/// Finds a sandbox that `left` does not have.
async fn relocate(app: &App, id: &SandboxId, team: &TeamId, left: &WorkerId) -> ApiResult<WorkerId> {
    if app.store.sandbox(id).await?.is_some_and(|row| row.worker_id == *left) {
        app.store.wait_while(id, SandboxState::Running, REPORT_PATIENCE).await?;
    }
    locate(app, id, team).await
}

/// Each request gets a stream of its own, so a slow one holds up no other, and hanging up reaches the worker.
async fn forward(app: &App, worker: &WorkerId, mut parts: Parts, body: Body) -> ApiResult<Response> {
    let stream = app.fleet.open_relay(worker).await?;
    let withheld = withheld_headers(parts.uri.path());
    let caller_upgrade = parts.extensions.remove::<hyper::upgrade::OnUpgrade>();
    strip_fixed_hop_headers(&mut parts.headers, caller_upgrade.is_some());
    parts.headers.remove(header::EXPECT);
    parts.uri = parts.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    parts.version = Version::HTTP_11;

    let exchange = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(Request::from_parts(parts, body)).await
    };
    let mut response = match exchange.await {
        Ok(response) => response,
        Err(error) => {
            return refuse(Code::Unavailable, format!("the call to the worker was cut off ({error}); try again"));
        }
    };
    let upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if let Some(caller) = caller_upgrade.filter(|_| upgraded) {
        let worker = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            if let Ok((caller, worker)) = tokio::try_join!(caller, worker) {
                // Either side ends the tunnel by going away, which is no failure of the relay.
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(worker)).await;
            }
        });
    }
    strip_fixed_hop_headers(response.headers_mut(), upgraded);
    for name in withheld {
        response.headers_mut().remove(*name);
    }
    Ok(response.map(Body::new))
}

/// A worker may be a tenant's own, and its reply comes from the console's origin. It may not touch that origin's
/// cookies, nor redirect a request that carries them.
fn withheld_headers(path: &str) -> &'static [&'static str] {
    if path.starts_with(HOSTED_PREFIX) {
        &[]
    } else if path.split('/').nth(4) == Some("ports") {
        &["set-cookie", "clear-site-data"]
    } else {
        &["set-cookie", "clear-site-data", "location", "refresh"]
    }
}

/// Unlike [`pinfold_contract::http::strip_hop_headers`], this keeps what `Connection` names, or a caller could have
/// the header that names it as the actor removed.
fn strip_fixed_hop_headers(headers: &mut HeaderMap, upgrading: bool) {
    for name in
        [header::TE, header::TRANSFER_ENCODING, header::PROXY_AUTHORIZATION, HeaderName::from_static("keep-alive")]
    {
        headers.remove(name);
    }
    if !upgrading {
        headers.remove(header::CONNECTION);
        headers.remove(header::UPGRADE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_port_may_redirect_and_only_a_preview_host_may_set_cookies() {
        let withheld = |path: &str| ["location", "set-cookie"].map(|name| withheld_headers(path).contains(&name));
        assert_eq!(withheld("/v1/sandboxes/s/execs/ports/cancel"), [true, true]);
        assert_eq!(withheld("/v1/sandboxes/s/ports/80/"), [false, true]);
        assert_eq!(withheld(&format!("{HOSTED_PREFIX}/v1/sandboxes/s/ports/80/")), [false, false]);
    }
}
