//! Passes HTTP requests and WebSockets to a server in the sandbox, each on a connection of its own.

mod headers;
mod recent;
mod spec;

use std::{num::NonZeroU16, sync::Arc};

use axum::{
    Extension, Router,
    body::Body,
    extract::Request,
    http::{StatusCode, Uri, Version},
    response::Response,
    routing::any,
};
use hyper::{client::conn::http1, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use pinfold_contract::{Code, Problem, extract::Path, http::OwnOrigin, preview::PORT_ROUTES};
use pinfold_domain::preview::{HOSTED_PREFIX, PortEvent, PortRoute};
use pinfold_protocol::link::{Service, Stream};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::Status;

pub(super) use self::{recent::Recent, spec::spec};
use super::{
    failure::Failure,
    guest::{Guest, QUICK},
    pipe,
};
use crate::sandbox::Registry;

#[derive(Deserialize)]
struct PortPath {
    port: NonZeroU16,
}

/// `/v1/sandboxes/{id}/ports/{port}/...`
pub(super) fn by_path() -> Router<Registry> {
    routes("", PortRoute::Path)
}

/// The same beneath a prefix, for a server to pass on what it receives on preview hosts.
pub(super) fn by_host() -> Router<Registry> {
    routes(HOSTED_PREFIX, PortRoute::Host)
}

fn routes(prefix: &str, route: PortRoute) -> Router<Registry> {
    let routes = PORT_ROUTES.iter().fold(Router::new(), |all, path| all.route(&format!("{prefix}{path}"), any(proxy)));
    routes.route_layer(Extension((route, Arc::new(Recent::default()))))
}

async fn proxy(
    Path(PortPath { port }): Path<PortPath>,
    Extension((route, recent)): Extension<(PortRoute, Arc<Recent>)>,
    guest: Guest,
    request: Request,
) -> Result<Response, Problem> {
    let (port, (mut parts, body)) = (port.get(), request.into_parts());
    let (prefix, target) = split_target(&parts.uri, route)?;
    let stream = connect(&guest, port).await?;
    let event = PortEvent { port, route, method: parts.method.to_string(), path: target.path().to_owned() };
    guest.audit_port(&recent, event)?;

    // Any other protocol, such as `h2c`, would let the sandbox speak HTTP to the caller with nothing in between.
    let caller = parts.extensions.remove::<OnUpgrade>().filter(|_| headers::names_websocket(&parts.headers));
    headers::inward(&mut parts.headers, caller.is_some());
    if route == PortRoute::Path {
        headers::confine_request(&mut parts.headers, port, &prefix);
    }
    (parts.uri, parts.version) = (target.clone(), Version::HTTP_11);
    let mut response = exchange(&guest, stream, Request::from_parts(parts, body), port).await?;

    let upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if upgraded {
        let caller = caller.filter(|_| headers::names_websocket(response.headers()));
        let caller = caller.ok_or_else(|| unreachable(port, "it switched to a protocol that was not asked for"))?;
        tokio::spawn(join(guest, caller, hyper::upgrade::on(&mut response)));
    }
    // Extensions would carry the sandbox's own reason phrase.
    response.extensions_mut().clear();
    *response.version_mut() = Version::HTTP_11;
    headers::outward(response.headers_mut(), upgraded);
    match route {
        PortRoute::Path => headers::confine_reply(response.headers_mut(), port, &prefix, &target),
        PortRoute::Host => drop(response.extensions_mut().insert(OwnOrigin)),
    }
    Ok(response)
}

/// The route up to its port, and the rest exactly as the caller spelled it.
fn split_target(uri: &Uri, route: PortRoute) -> Result<(String, Uri), Problem> {
    let segments = PORT_ROUTES[0].matches('/').count() + usize::from(route == PortRoute::Host);
    let end = uri.path().match_indices('/').nth(segments).map_or(uri.path().len(), |(slash, _)| slash);
    let (prefix, path) = uri.path().split_at(end);
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let target = format!("{}{query}", if path.is_empty() { "/" } else { path }).parse();
    Ok((prefix.to_owned(), target.map_err(|_| Problem::new(Code::MalformedRequest, "the path is not valid"))?))
}

pub(super) async fn connect(guest: &Guest, port: u16) -> Result<Stream, Problem> {
    if guest.relays_port(port) {
        return Err(unreachable(port, "the sandbox's agent keeps it for a package source"));
    }
    let mut stream = guest.open(Service::Port).await?;
    let greeting = async {
        stream.write_u16(port).await?;
        Ok(stream.read_u8().await?)
    };
    match guest.wait(QUICK, greeting).await? {
        0 => Ok(stream),
        _ => Err(unreachable(port, "nothing listens there on 127.0.0.1 or ::1")),
    }
}

/// It has no deadline, since the answer is up to a user's program. It ends when the caller hangs up.
pub(super) async fn exchange(guest: &Guest, stream: Stream, request: Request, port: u16) -> Result<Response, Problem> {
    let attempt = async {
        let (mut sender, connection) =
            http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        let thawed = guest.clone();
        tokio::spawn(async move {
            let _ = connection.with_upgrades().await;
            drop(thawed);
        });
        sender.send_request(request).await
    };
    let link = guest.link();
    match attempt.await {
        Ok(response) => Ok(response.map(Body::new)),
        Err(error) if link.is_closed() => Err(match guest.explain(Status::from_error(error.into())).await {
            Failure::Unresponsive => unreachable(port, "the connection to the sandbox broke"),
            other => other.into(),
        }),
        Err(error) => Err(unreachable(port, &format!("its server gave no answer in plain HTTP/1 ({error})"))),
    }
}

async fn join(guest: Guest, caller: OnUpgrade, server: OnUpgrade) {
    if let Ok((caller, server)) = tokio::try_join!(caller, server) {
        pipe::join(guest, TokioIo::new(caller), TokioIo::new(server)).await;
    }
}

fn unreachable(port: u16, why: &str) -> Problem {
    Problem::new(Code::PortUnreachable, format!("could not use port {port}: {why}; check the server and try again"))
}
