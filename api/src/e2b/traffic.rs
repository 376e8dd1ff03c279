//! Requests for a sandbox: to E2B's `envd`, for which the worker speaks, or to a port.

use std::sync::Arc;

use axum::{
    Extension,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, header, request::Parts},
    response::Response,
};
use pinfold_contract::{
    Code, Problem, code,
    e2b::{PREFIX, START_AT_HOME_HEADER, STREAM_TYPE},
    http::OwnOrigin,
};
use pinfold_domain::{
    ApiKey, BASE_TEMPLATE, SandboxId, TeamId, audit::Actor, preview::PreviewHost, template::built_in,
};
use pinfold_store::e2b::Options;

use super::{
    KEY_HEADER,
    errors::Surface,
    passes::{Pass, scope_of},
    signed_links,
};
use crate::{
    App,
    error::{ApiResult, refuse},
    preview_hosts::{self, text},
    relay,
};

const ENVD_PORT: u16 = 49_983;
const SANDBOX_HEADER: &str = "e2b-sandbox-id";
const PORT_HEADER: &str = "e2b-sandbox-port";
const ACCESS_HEADER: &str = "x-access-token";
const TRAFFIC_HEADER: &str = "e2b-traffic-access-token";

pub enum Choice {
    Sandbox(Target),
    /// A host of a sandbox, visited in the native way.
    Preview,
    Server,
}

#[derive(Clone)]
pub enum Target {
    /// `None` if they are malformed.
    Headers(Option<PreviewHost>),
    Host(PreviewHost),
    /// Only a signature says which sandbox is meant.
    Signature,
}

/// What is needed to let a request into a sandbox that an E2B client made.
pub struct Door {
    team: TeamId,
    options: Options,
    /// Its template's workdir is none of its user's choosing.
    starts_at_home: bool,
}

async fn door(app: &App, id: &SandboxId) -> ApiResult<Option<Arc<Door>>> {
    if let Some(known) = app.e2b.doors.get(id) {
        return Ok(known);
    }
    let door = app.store.claimed_sandbox(id).await?.and_then(|sandbox| {
        let starts_at_home = sandbox.template_name == BASE_TEMPLATE || built_in(&sandbox.template_name).is_some();
        Some(Arc::new(Door { team: sandbox.team_id, options: sandbox.e2b?, starts_at_home }))
    });
    app.e2b.doors.insert(id.clone(), door.clone());
    Ok(door)
}

/// The path is not looked at until the rest has had its say, as a sandbox's own server may have any path.
pub async fn recognise(app: &App, request: Request) -> (Request, Choice) {
    let headers = request.headers();
    if let Some(id) = text(headers, SANDBOX_HEADER) {
        let port = text(headers, PORT_HEADER).map_or_else(|| ENVD_PORT.to_string(), str::to_owned);
        let target = Target::Headers(PreviewHost::parse(&format!("{port}-{id}")));
        return (request, Choice::Sandbox(target));
    }
    let subdomain =
        request.uri().host().or_else(|| text(headers, "host")).and_then(|host| app.e2b.domain.subdomain(host));
    let has_token = headers.contains_key(TRAFFIC_HEADER) || headers.contains_key(ACCESS_HEADER);
    let is_preview = subdomain.is_some() && preview_hosts::has_token(&request, &app.e2b.domain);
    let is_signed = signed_links::is_signed(request.uri());
    let choice = match subdomain.as_deref().map(PreviewHost::parse) {
        None if is_signed => Choice::Sandbox(Target::Signature),
        None => Choice::Server,
        Some(Some(host)) if !is_preview => {
            let is_e2bs =
                has_token || host.port.get() == ENVD_PORT || matches!(door(app, &host.sandbox).await, Ok(Some(_)));
            if is_e2bs { Choice::Sandbox(Target::Host(host)) } else { Choice::Preview }
        }
        Some(_) => Choice::Preview,
    };
    (request, choice)
}

impl Target {
    fn port(&self) -> Option<&PreviewHost> {
        match self {
            Self::Headers(Some(host)) | Self::Host(host) => Some(host).filter(|host| host.port.get() != ENVD_PORT),
            Self::Headers(None) | Self::Signature => None,
        }
    }

    pub fn surface(&self, request: &Request) -> Surface {
        let is_rpc = ["/process.", "/filesystem."].iter().any(|service| request.uri().path().starts_with(service));
        match text(request.headers(), "content-type") {
            _ if !is_rpc || self.port().is_some() => Surface::Sandbox,
            Some(content_type) if content_type.starts_with(STREAM_TYPE) => Surface::StreamRpc,
            _ => Surface::UnaryRpc,
        }
    }
}

pub async fn serve(
    State(app): State<App>,
    Extension(target): Extension<Target>,
    mut request: Request,
) -> ApiResult<Response> {
    if let Some(host) = target.port() {
        if matches!(target, Target::Host(_)) {
            return visit_port(&app, host, request).await;
        }
        // This origin is the console's or another sandbox's, and so are its cookies.
        request.headers_mut().remove(header::COOKIE);
        let mut response = visit_port(&app, host, request).await?;
        response.extensions_mut().remove::<OwnOrigin>();
        for name in ["set-cookie", "clear-site-data"] {
            response.headers_mut().remove(name);
        }
        return Ok(response);
    }
    let (mut parts, body) = request.into_parts();
    let named = match target {
        Target::Headers(Some(host)) | Target::Host(host) => Some(host.sandbox),
        Target::Headers(None) => return Err(Problem::no_such("sandbox", "or port of that name").into()),
        Target::Signature => None,
    };
    let is_signed = signed_links::is_signed(&parts.uri);
    let (sandbox, scope) = match named {
        Some(id) if !is_signed => {
            (id.clone(), Pass::Access(&id).admit(&app, text(&parts.headers, ACCESS_HEADER)).await?)
        }
        named => signed_links::admit(&app, &mut parts, named).await?,
    };
    parts.headers.remove(START_AT_HOME_HEADER);
    if parts.uri.path().ends_with("/Start") && door(&app, &sandbox).await?.is_some_and(|door| door.starts_at_home) {
        parts.headers.insert(START_AT_HOME_HEADER, HeaderValue::from_static("true"));
    }
    let actor = scope.key().cloned().map_or(Actor::System, |key_id| Actor::SandboxToken { key_id });
    let mut response = to_worker(&app, &sandbox, scope.team(), actor, parts, body).await?;
    if is_signed {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    }
    Ok(response)
}

async fn to_worker(
    app: &App,
    sandbox: &SandboxId,
    team: &TeamId,
    actor: Actor,
    mut parts: Parts,
    body: Body,
) -> ApiResult<Response> {
    let uri = format!("{PREFIX}/v1/sandboxes/{sandbox}{}", path_and_query(&parts));
    parts.uri = uri.parse().map_err(|_| Problem::new(Code::MalformedRequest, "the path is too long"))?;
    strip_credentials(&mut parts.headers);
    parts.headers.remove(header::COOKIE);
    parts.headers.insert(header::HOST, HeaderValue::from_static("worker"));
    relay::deliver(app, sandbox, team, actor, parts, body).await
}

fn path_and_query(parts: &Parts) -> String {
    parts.uri.path_and_query().map_or("/", |target| target.as_str()).to_owned()
}

fn strip_credentials(headers: &mut HeaderMap) {
    for name in [TRAFFIC_HEADER, SANDBOX_HEADER, PORT_HEADER] {
        headers.remove(name);
    }
    // A server in the sandbox may have a use of its own for these two.
    if text(headers, KEY_HEADER).and_then(ApiKey::parse).is_some() {
        headers.remove(KEY_HEADER);
    }
    if text(headers, ACCESS_HEADER).is_some_and(super::passes::has_token_shape) {
        headers.remove(ACCESS_HEADER);
    }
}

async fn visit_port(app: &App, host: &PreviewHost, request: Request) -> ApiResult<Response> {
    let ((mut parts, body), id) = (request.into_parts(), &host.sandbox);
    let holder = |pass: Pass<'_>, header| pass.holder(app, text(&parts.headers, header)?);
    let (door, is_interpreter) = (door(app, id).await?, host.port.get() == code::PORT);
    // The SDKs manage contexts with the traffic token. Visitors may have that too, so it runs no code.
    let visits = !is_interpreter || parts.uri.path().starts_with("/contexts");
    let visitor = holder(Pass::Traffic(id), TRAFFIC_HEADER).filter(|_| visits);
    let holder = visitor.or_else(|| holder(Pass::Access(id), ACCESS_HEADER));
    let (team, key_id) = match (holder, &door) {
        (Some(key), _) => (scope_of(app, key.clone()).await?.team().clone(), key),
        (None, Some(door)) if door.options.is_public && !is_interpreter => {
            (door.team.clone(), door.options.created_by.clone())
        }
        _ => {
            return refuse(
                Code::Forbidden,
                "this port needs the sandbox's traffic access token in `E2B-Traffic-Access-Token`",
            );
        }
    };
    let (actor, domain) = (Actor::SandboxToken { key_id }, &app.e2b.domain);
    if is_interpreter && parts.method == Method::POST && parts.uri.path() == "/execute" {
        return to_worker(app, id, &team, actor, parts, body).await;
    }
    strip_credentials(&mut parts.headers);
    preview_hosts::prepare(app, &mut parts.headers, domain, host);
    let masked = door.and_then(|door| door.options.masked_host.clone());
    if let Some(Ok(masked)) = masked.map(|masked| masked.replace("${PORT}", &host.port.to_string()).try_into()) {
        parts.headers.insert(header::HOST, masked);
    }
    let target = path_and_query(&parts);
    preview_hosts::pass_on(app, domain, host, &target, &team, actor, Request::from_parts(parts, body)).await
}
