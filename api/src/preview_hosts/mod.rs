//! Requests to preview hosts. Every path there belongs to the sandbox, so none of them reaches the API's routes.

pub mod cookies;

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header},
    middleware::map_request,
    response::{IntoResponse, Response},
    routing::any,
};
use chrono::Utc;
use pinfold_contract::{
    Code, Problem,
    extract::bearer,
    http::{OwnOrigin, with_conventions},
};
use pinfold_domain::{
    ApiKey, TeamId,
    audit::Actor,
    preview::{HOSTED_PREFIX, Link, PreviewDomain, PreviewHost, TOKEN_HEADER, TOKEN_NAME},
};

use crate::{
    App,
    error::{ApiResult, refuse},
    relay,
};

pub const KEY_PURPOSE: &str = "preview links";
/// Every request to a preview host is given this path before it is routed.
const ROUTE: &str = "/preview-host";

#[derive(Clone)]
struct Visit {
    domain: PreviewDomain,
    subdomain: String,
    uri: Uri,
}

pub fn add(api: Router, app: App) -> Router {
    let Some(domain) = app.preview_domain.clone() else { return api };
    let previews = with_conventions(Router::new().route(ROUTE, any(serve)).with_state(app));
    let divert = move |mut request: Request| {
        let host = request.uri().host().or_else(|| text(request.headers(), "host"));
        if let Some(subdomain) = host.and_then(|host| domain.subdomain(host)) {
            let uri = std::mem::replace(request.uri_mut(), Uri::from_static(ROUTE));
            request.extensions_mut().insert(Visit { domain: domain.clone(), subdomain, uri });
        }
        async { request }
    };
    // A layer runs after its own router has chosen a route, so the choice is left to one further in.
    Router::new().fallback_service(previews.fallback_service(api)).layer(map_request(divert))
}

async fn serve(State(app): State<App>, visit: Option<Extension<Visit>>, request: Request) -> ApiResult<Response> {
    let visit = visit.and_then(|Extension(visit)| Some((PreviewHost::parse(&visit.subdomain)?, visit)));
    let Some((host, Visit { domain, uri, .. })) = visit else {
        return refuse(Code::NotFound, "there is no preview here; its host name starts with `PORT-SANDBOX_ID`");
    };
    let (mut parts, body) = request.into_parts();
    let (target, in_query) = take_token(&uri);
    let in_cookies = cookies::take_own(&mut parts.headers, &domain);
    let (secret, subject, now) = (app.keys.derive(KEY_PURPOSE), host.to_string(), Utc::now());
    let verify = |token: &str| Link::verify(token, &secret, &subject, now);
    let link = match in_query.or_else(|| text(&parts.headers, TOKEN_HEADER)) {
        Some(token) => verify(token),
        None if is_from_elsewhere(&parts.headers, &domain, &host) => {
            return refuse(Code::Forbidden, "a page of another origin may not use this preview's cookie");
        }
        // A neighbouring host can plant a cookie of the same name, so a bad one must not hide a good one.
        None => in_cookies.iter().map(|token| verify(token)).reduce(Result::or).ok_or_else(|| {
            Problem::new(Code::Unauthenticated, "open this preview through its link, with cookies allowed")
        })?,
    };
    let link = link.map_err(Problem::from)?;
    let cookie = in_query.and_then(|token| cookies::grant(&domain, token, link.expires_at - now));

    let is_page = text(&parts.headers, "accept").is_some_and(|types| types.contains("text/html"));
    let mut response = if in_query.is_some() && is_page && parts.method == Method::GET {
        // The page's own scripts, and whatever it links to, must not find the token in its address.
        let location = (header::LOCATION, format!("{}{target}", domain.origin(&host)));
        (StatusCode::SEE_OTHER, [location, (header::CACHE_CONTROL, "no-store".to_owned())]).into_response()
    } else {
        prepare(&app, &mut parts.headers, &domain, &host);
        let (request, actor) = (Request::from_parts(parts, body), Actor::SandboxToken { key_id: link.key_id });
        pass_on(&app, &domain, &host, &target, &link.team, actor, request).await?
    };
    if let Some(cookie) = cookie {
        response.headers_mut().append(header::SET_COOKIE, cookie);
    }
    Ok(response)
}

/// Gives a prepared request to the port's server, as if that had the host to itself.
pub async fn pass_on(
    app: &App,
    domain: &PreviewDomain,
    host: &PreviewHost,
    target: &str,
    team: &TeamId,
    actor: Actor,
    request: Request,
) -> ApiResult<Response> {
    let (mut parts, body) = request.into_parts();
    let uri = format!("{HOSTED_PREFIX}/v1/sandboxes/{}/ports/{}{target}", host.sandbox, host.port);
    parts.uri = uri.parse().map_err(|_| Problem::new(Code::MalformedRequest, "the path is too long"))?;
    let mut response = relay::deliver(app, &host.sandbox, team, actor, parts, body).await?;
    cookies::confine(response.headers_mut(), domain);
    if !response.headers().contains_key(Problem::CODE_HEADER) {
        response.extensions_mut().insert(OwnOrigin);
    }
    Ok(response)
}

/// Whether the request carries the token of a preview link, in any of its places.
pub fn has_token(request: &Request, domain: &PreviewDomain) -> bool {
    take_token(request.uri()).1.is_some()
        || request.headers().contains_key(TOKEN_HEADER)
        || cookies::has_own(request.headers(), domain)
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The path and query without the link's token, and that token.
fn take_token(uri: &Uri) -> (String, Option<&str>) {
    let token_in = |pair| str::strip_prefix(pair, TOKEN_NAME)?.strip_prefix('=');
    let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
    let rest: Vec<_> = pairs.clone().filter(|pair| token_in(*pair).is_none()).collect();
    let path = Some(uri.path()).filter(|path| path.starts_with('/')).unwrap_or("/");
    let target = if rest.is_empty() { path.to_owned() } else { format!("{path}?{}", rest.join("&")) };
    (target, pairs.filter_map(token_in).next_back())
}

/// All previews are one site to a browser, which therefore sends the cookie along for any other sandbox's page.
fn is_from_elsewhere(headers: &HeaderMap, domain: &PreviewDomain, host: &PreviewHost) -> bool {
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    let sender = || PreviewHost::parse(&domain.subdomain(origin.to_str().ok()?.split_once("://")?.1)?);
    // A page that sends no referrer posts its own forms with `Origin: null`.
    text(headers, "sec-fetch-site") != Some("same-origin") && sender().is_none_or(|from| from.sandbox != host.sandbox)
}

/// The server in the sandbox sees the request as the browser made it, less anything that opens Pinfold.
pub fn prepare(app: &App, headers: &mut HeaderMap, domain: &PreviewDomain, host: &PreviewHost) {
    let is_pinfolds = |credential: &str| {
        // A token that has expired, or is another sandbox's, is refused with another code.
        let is_token =
            || !app.keys.verifier.verify(credential, &host.sandbox).is_err_and(|why| why.is(Code::Unauthenticated));
        ApiKey::parse(credential).is_some()
            || app.keys.is_operator(credential)
            || is_token()
            || app.oidc.as_ref().is_some_and(|oidc| oidc.is_meant_for_us(credential))
    };
    if bearer(headers).is_ok_and(is_pinfolds) {
        headers.remove(header::AUTHORIZATION);
    }
    if text(headers, "referer").is_some_and(|referer| referer.contains(TOKEN_NAME)) {
        headers.remove(header::REFERER);
    }
    headers.insert("x-forwarded-proto", HeaderValue::from_static(domain.scheme()));
    if let Ok(authority) = HeaderValue::try_from(domain.authority(host)) {
        headers.insert("x-forwarded-host", authority.clone());
        headers.insert(header::HOST, authority);
    }
}
