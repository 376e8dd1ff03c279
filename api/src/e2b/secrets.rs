//! Secrets. Those made here are of the native kind `text`, and a secret's id is its name.

use axum::{extract::State, http::StatusCode, response::Response};
use pinfold_contract::{
    Problem,
    extract::{Json, Path},
    secret::PutSecret,
};
use pinfold_domain::{
    TextMap,
    secret::{SecretKind, SecretSettings, SecretValue, check_name},
    validate,
};
use pinfold_store::{Scope, SecretRow};
use serde::Deserialize;
use serde_json::{Value, json};

use super::params::{Params, paged, refuse_if};
use crate::{
    App,
    auth::{Admin, Viewer},
    error::ApiResult,
    paging::{page_of, page_request},
    routes::secrets as native,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetSecret {
    #[serde(default)]
    name: String,
    value: SecretValue,
    metadata: Option<TextMap>,
    randomized_placeholder: Option<bool>,
}

fn view(row: SecretRow) -> Value {
    json!({
        "secretID": row.name,
        "name": row.name,
        "currentVersion": row.version,
        "metadata": row.e2b_metadata,
        "createdAt": row.created_at,
        "updatedAt": row.updated_at,
        "randomizedPlaceholder": false,
        "placeholder": format!("${{e2b.secrets.{}}}", row.name),
    })
}

async fn find(app: &App, scope: &Scope, name: &str) -> ApiResult<SecretRow> {
    native::could_exist(name)?;
    Ok(app.store.begin(scope).await?.secret(name).await?.ok_or_else(|| Problem::no_such("secret", name))?)
}

async fn save(app: &App, scope: &Scope, settings: SecretSettings, body: SetSecret) -> ApiResult<Json<Value>> {
    refuse_if(body.randomized_placeholder == Some(true), "randomizedPlaceholder", "a secret is named by its name")?;
    body.metadata.iter().try_for_each(|metadata| validate::labels("metadata", metadata))?;
    let mut row = native::save(app, scope, body.name, PutSecret { value: body.value, settings }).await?;
    if let Some(metadata) = body.metadata {
        let mut tx = app.store.begin(scope).await?;
        tx.set_secret_metadata(&row.name, &metadata).await?;
        tx.commit().await?;
        row.e2b_metadata = metadata;
    }
    Ok(Json(view(row)))
}

pub async fn create(
    Admin(scope): Admin,
    State(app): State<App>,
    Json(body): Json<SetSecret>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    check_name("name", &body.name)?;
    if app.store.begin(&scope).await?.secret(&body.name).await?.is_some() {
        return Err(Problem::name_taken("secret", &body.name, &body.name).into());
    }
    let settings = SecretSettings { kind: SecretKind::Text, ..SecretSettings::default() };
    Ok((StatusCode::CREATED, save(&app, &scope, settings, body).await?))
}

/// The kind and the hosts stay as they are.
pub async fn update(
    Admin(scope): Admin,
    State(app): State<App>,
    Path(name): Path<String>,
    Json(body): Json<SetSecret>,
) -> ApiResult<Json<Value>> {
    let settings = find(&app, &scope, &name).await?.settings;
    save(&app, &scope, settings, SetSecret { name, ..body }).await
}

pub async fn get(Viewer(scope): Viewer, State(app): State<App>, Path(name): Path<String>) -> ApiResult<Json<Value>> {
    Ok(Json(view(find(&app, &scope, &name).await?)))
}

pub async fn list(Viewer(scope): Viewer, State(app): State<App>, params: Params) -> ApiResult<Response> {
    let page = page_request(&params.page()?)?;
    Ok(paged(page_of(app.store.begin(&scope).await?.secrets(&page).await?, view).0))
}

pub use native::delete_secret as destroy;
