//! The secrets of the caller's team. Admins set them, and nobody reads a value.

use axum::{extract::State, http::StatusCode};
use pinfold_contract::{
    Code, Page, PageQuery, Problem,
    extract::{Json, Path, Query},
    secret::{PutSecret, SecretInfo},
};
use pinfold_domain::{
    audit::AuditData,
    limits,
    secret::{Secret, check_name, placeholder},
};
use pinfold_store::{Scope, SecretRow};
use serde_json::{Map, Value};

use crate::{
    App,
    auth::{Admin, Viewer},
    error::{ApiResult, refuse},
    paging::{page_of, page_request},
};

fn view(SecretRow { name, settings, unreadable, created_at, updated_at, .. }: SecretRow) -> SecretInfo {
    let unusable = unreadable.map(|why| why.to_string());
    SecretInfo { placeholder: placeholder(&name), name, settings, unusable, created_at, updated_at }
}

/// A malformed name names nothing.
pub fn could_exist(name: &str) -> Result<(), Problem> {
    check_name("name", name).map_err(|_| Problem::no_such("secret", "of that name"))
}

/// Create or replace a secret (admin)
///
/// Running sandboxes use the new value from their next request on.
#[utoipa::path(put, path = "/v1/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    request_body = PutSecret, responses((status = 200, body = SecretInfo)))]
pub async fn put_secret(
    Admin(scope): Admin,
    State(app): State<App>,
    Path(name): Path<String>,
    Json(body): Json<Map<String, Value>>,
) -> ApiResult<Json<SecretInfo>> {
    Ok(Json(view(save(&app, &scope, name, PutSecret::parse(body)?).await?)))
}

pub async fn save(
    app: &App,
    scope: &Scope,
    name: String,
    PutSecret { value, settings }: PutSecret,
) -> ApiResult<SecretRow> {
    Secret::new(&name, &settings, value.clone())?;
    let mut tx = app.store.begin_exclusive(scope).await?;
    if tx.count_secrets_besides(&name).await? >= limits::SECRETS_PER_TEAM {
        return refuse(Code::LimitReached, format!("a team can have {} secrets; delete one", limits::SECRETS_PER_TEAM));
    }
    let row = tx.put_secret(&name, &settings, &value).await?;
    let event = AuditData::SecretSet { name, kind: settings.kind.to_string(), hosts: settings.hosts };
    tx.audit(scope.team(), None, event).await?;
    tx.commit().await?;
    app.fleet.push_team(scope.team()).await?;
    Ok(row)
}

/// List the team's secrets, without their values
#[utoipa::path(get, path = "/v1/secrets", tag = "secrets", params(PageQuery),
    responses((status = 200, body = Page<SecretInfo>)))]
pub async fn list_secrets(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Query(query): Query<PageQuery>,
) -> ApiResult<Json<Page<SecretInfo>>> {
    let page = page_request(&query)?;
    Ok(page_of(app.store.begin(&scope).await?.secrets(&page).await?, view))
}

/// Get a secret, without its value
#[utoipa::path(get, path = "/v1/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = SecretInfo)))]
pub async fn get_secret(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(name): Path<String>,
) -> ApiResult<Json<SecretInfo>> {
    could_exist(&name)?;
    let row = app.store.begin(&scope).await?.secret(&name).await?;
    Ok(Json(view(row.ok_or_else(|| Problem::no_such("secret", &name))?)))
}

/// Delete a secret (admin)
///
/// Requests whose rule names it are denied from then on.
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_secret(
    Admin(scope): Admin,
    State(app): State<App>,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    could_exist(&name)?;
    let mut tx = app.store.begin_exclusive(&scope).await?;
    if !tx.delete_secret(&name).await? {
        return Err(Problem::no_such("secret", &name).into());
    }
    tx.audit(scope.team(), None, AuditData::SecretDeleted { name }).await?;
    tx.commit().await?;
    app.fleet.push_team(scope.team()).await?;
    Ok(StatusCode::NO_CONTENT)
}
