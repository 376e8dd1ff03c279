//! A browser's session: its cookie, and the checks that keep other sites from using it.

use std::time::Duration;

use axum::{
    extract::{FromRequestParts, MatchedPath, Request},
    http::{HeaderMap, HeaderValue, Method, header, request::Parts},
};
use chrono::Utc;
use pinfold_contract::{
    Code, Problem,
    extract::{Origin, sha256},
    session::SignInLink,
};
use pinfold_store::{
    Store, StoreError,
    sign_ins::{Proof, TokenHash},
};

use crate::{
    App,
    auth::{Caller, TEAM_HEADER},
    error::{ApiError, ApiResult, refuse},
};

pub const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
const LINK_LIFE: Duration = Duration::from_secs(3600);
/// No page of another origin can send a header of ours, because nothing here answers a CORS preflight.
const CSRF_HEADER: &str = "pinfold-csrf";
const TEAM_PARAMETER: &str = "pinfold_team=";

pub fn new_token() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

/// A link that signs one browser in with all of `proofs`.
pub async fn sign_in_link(store: &Store, proofs: &[Proof]) -> Result<SignInLink, StoreError> {
    let link = new_token();
    for proof in proofs {
        store.add_sign_in(&sha256(link.as_bytes()), true, proof, LINK_LIFE).await?;
    }
    Ok(SignInLink { link, expires_at: Utc::now() + LINK_LIFE })
}

/// The cookies of one request.
pub struct Browser {
    pub origin: String,
    /// Differs between installations, since those on one host share their cookies whatever their ports.
    prefix: String,
    headers: HeaderMap,
}

impl FromRequestParts<App> for Browser {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> ApiResult<Self> {
        let Origin(origin) = Origin::from_request_parts(parts, app).await?;
        // A neighbouring host, such as a preview's, cannot set a cookie whose name starts so.
        let guard = if origin.starts_with("https:") { "__Host-" } else { "" };
        let prefix = format!("{guard}pinfold_{}", hex::encode(&app.keys.derive("cookie names")[..4]));
        Ok(Self { origin, prefix, headers: parts.headers.clone() })
    }
}

#[derive(Clone, Copy)]
pub enum Cookie {
    Session,
    /// Lasts while the browser is at the identity provider.
    Login,
}

impl Browser {
    fn name(&self, cookie: Cookie) -> String {
        match cookie {
            Cookie::Session => format!("{}_session=", self.prefix),
            Cookie::Login => format!("{}_login=", self.prefix),
        }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap_or_default())
    }

    pub fn get(&self, cookie: Cookie) -> Option<&str> {
        let name = self.name(cookie);
        let lines = self.headers.get_all(header::COOKIE).iter().flat_map(crate::preview_hosts::cookies::parts);
        lines.filter_map(|pair| str::from_utf8(pair).ok()).find_map(|pair| pair.strip_prefix(&name))
    }

    pub fn session(&self) -> Option<TokenHash> {
        self.get(Cookie::Session).map(|token| sha256(token.as_bytes()))
    }

    /// The header that sets a cookie or, with no life, removes it.
    pub fn set(&self, cookie: Cookie, value: &str, life: Duration) -> (header::HeaderName, String) {
        let site = match cookie {
            Cookie::Session => "Strict",
            Cookie::Login => "Lax",
        };
        let secure = if self.origin.starts_with("https:") { "; Secure" } else { "" };
        let (name, seconds) = (self.name(cookie), life.as_secs());
        (header::SET_COOKIE, format!("{name}{value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite={site}{secure}"))
    }

    /// Refuses what a page of another origin has asked for, also one on the same site.
    pub fn check_origin(&self, method: &Method) -> ApiResult<()> {
        let host = |origin: &str| origin.split_once("://").map(|(_, host)| host.to_ascii_lowercase());
        let is_own = match (self.header("sec-fetch-site"), self.header("origin")) {
            (Some(site), _) => site == "same-origin" || site == "none",
            // A WebSocket's handshake has only this.
            (None, Some(origin)) => host(origin) == host(&self.origin),
            (None, None) => true,
        };
        if !is_own {
            return refuse(Code::Forbidden, "a page of another origin may not use the console's session");
        }
        if !method.is_safe() && self.header(CSRF_HEADER).is_none() {
            return refuse(Code::Forbidden, "a change to or with a session needs the header `Pinfold-Csrf: 1`");
        }
        Ok(())
    }
}

/// Who a request is from, if it relies on a session.
pub async fn caller(app: &App, parts: &mut Parts) -> ApiResult<Option<Caller>> {
    // What a sandbox serves is never shown on the strength of the console's cookie.
    let is_port = || parts.extensions.get::<MatchedPath>().is_some_and(|route| route.as_str().contains("/ports/"));
    if parts.headers.contains_key(header::AUTHORIZATION) || is_port() {
        return Ok(None);
    }
    let browser = Browser::from_request_parts(parts, app).await?;
    let Some(session) = browser.session() else { return Ok(None) };
    browser.check_origin(&parts.method)?;
    let team = browser.header(TEAM_HEADER);
    if team == Some("operator") && app.store.session_is_operators(&session, &app.keys.operator_proof()).await? {
        return Ok(Some(Caller::Operator));
    }
    let found = app.store.session_teams(&session, team).await?.into_iter().next();
    let over = || Problem::new(Code::Unauthenticated, "the session has ended, or is not this team's; sign in again");
    let scope = found.ok_or_else(over)?.scope;
    app.rates.admit(&scope).await?;
    Ok(Some(Caller::Team(scope)))
}

/// Moves `pinfold_team` from the query to the header, for links and WebSockets, where a page can set none.
pub async fn team_from_query(mut request: Request) -> Request {
    let query = request.uri().query().filter(|query| query.contains(TEAM_PARAMETER));
    let Some(query) = query.filter(|_| !request.headers().contains_key(header::AUTHORIZATION)) else { return request };
    let team = query.split('&').find_map(|pair| pair.strip_prefix(TEAM_PARAMETER)).map(HeaderValue::from_str);
    let rest: Vec<_> = query.split('&').filter(|pair| !pair.starts_with(TEAM_PARAMETER)).collect();
    let mut uri = request.uri().clone().into_parts();
    uri.path_and_query = format!("{}?{}", request.uri().path(), rest.join("&")).parse().ok();
    if let (Some(Ok(team)), Ok(uri)) = (team, uri.try_into()) {
        *request.uri_mut() = uri;
        request.headers_mut().entry(TEAM_HEADER).or_insert(team);
    }
    request
}
