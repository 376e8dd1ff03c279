//! Extractors named for the access they prove.

use std::{hash::Hash, time::Duration};

use axum::{extract::FromRequestParts, http::request::Parts};
use moka::sync::Cache;
use pinfold_contract::{
    Code,
    extract::{bearer, sha256},
    observe::traceparent,
};
use pinfold_domain::{ApiKey, Role, TeamId};
use pinfold_store::Scope;

use crate::{
    App,
    error::{ApiError, ApiResult, refuse},
    session,
};

/// Chooses among the teams that a person's JWT or a browser's session gives.
pub const TEAM_HEADER: &str = "pinfold-team";

/// Keyed by the hash of a credential and the team that it asks for.
pub type ScopeCache = Cache<[u8; 32], Scope>;

/// Its lifetime bounds how long a revoked key still works on another replica.
pub fn short_cache<K, V>() -> Cache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder().max_capacity(100_000).time_to_live(Duration::from_secs(5)).build()
}

/// The holder of a team's API key, whatever its role.
pub struct Viewer(pub Scope);
pub struct Member(pub Scope);
pub struct Admin(pub Scope);
pub struct Operator;

/// For what both the operator and teams may read.
pub enum Caller {
    Operator,
    Team(Scope),
}

impl FromRequestParts<App> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> ApiResult<Self> {
        if let Some(caller) = session::caller(app, parts).await? {
            return Ok(caller);
        }
        let credential = bearer(&parts.headers)?;
        let team = parts.headers.get(TEAM_HEADER).map(|team| String::from_utf8_lossy(team.as_bytes()));
        let hash = sha256(format!("{credential} {}", team.as_deref().unwrap_or_default()).as_bytes());
        let scope = match app.scopes.get(&hash) {
            Some(scope) => scope,
            None if app.keys.is_operator(credential) => return Ok(Self::Operator),
            None => {
                let scope = authenticate(app, credential, team.as_deref()).await?;
                app.scopes.insert(hash, scope.clone());
                scope
            }
        };
        app.rates.admit(&scope).await?;
        Ok(Self::Team(scope.within_trace(traceparent(&parts.headers))))
    }
}

pub async fn authenticate(app: &App, credential: &str, team: Option<&str>) -> ApiResult<Scope> {
    let is_wanted = |id: &TeamId| team.is_none_or(|team| team == id.as_str());
    if let Some(oidc) = app.oidc.as_ref().filter(|oidc| oidc.claims(credential)) {
        let person = oidc.verify(credential).await?;
        for (team, role) in person.grants.iter().filter(|(id, _)| is_wanted(id)) {
            if let Some(scope) = app.store.admit_person(&person.subject, &person.name, team, *role).await? {
                return Ok(scope);
            }
        }
        return refuse(
            Code::Forbidden,
            "the JWT gives no role in this team or any that is open to you; ask the operator",
        );
    }
    let Some(key) = ApiKey::parse(credential) else {
        return refuse(Code::Unauthenticated, "this route needs an API key: `pf_` followed by 40 hex digits");
    };
    match app.store.authenticate(&key).await? {
        Some(scope) if is_wanted(scope.team()) => Ok(scope),
        Some(_) => refuse(Code::Forbidden, "the API key belongs to another team than `Pinfold-Team` names"),
        None => refuse(Code::Unauthenticated, "the API key is unknown or has been revoked"),
    }
}

impl Caller {
    pub fn with_role(self, needed: Role) -> ApiResult<Scope> {
        match self {
            Self::Team(scope) if scope.role().includes(needed) => Ok(scope),
            Self::Team(scope) => {
                refuse(Code::Forbidden, format!("this needs the `{needed}` role, and the key has `{}`", scope.role()))
            }
            Self::Operator => refuse(Code::Forbidden, "the operator key belongs to no team; use a team's API key"),
        }
    }
}

macro_rules! extract_role {
    ($($role:ident),+) => {$(
        impl FromRequestParts<App> for $role {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, app: &App) -> ApiResult<Self> {
                Caller::from_request_parts(parts, app).await?.with_role(Role::$role).map(Self)
            }
        }
    )+};
}
extract_role!(Viewer, Member, Admin);

impl FromRequestParts<App> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> ApiResult<Self> {
        match Caller::from_request_parts(parts, app).await? {
            Caller::Operator => Ok(Self),
            Caller::Team(_) => refuse(Code::Forbidden, "this needs the operator key"),
        }
    }
}
