//! The files of `COPY` steps, which become native uploads.

use axum::{body::Body, extract::State, http::StatusCode};
use chrono::Utc;
use pinfold_contract::{
    Code,
    e2b::gunzip,
    extract::{IdempotencyKey, Json, Origin, Path},
};
use pinfold_domain::secret::check_name;
use serde_json::{Value, json};

use crate::{
    App,
    auth::Member,
    e2b::{params::Params, passes::Pass},
    error::{ApiResult, refuse},
    routes::templates::uploads as native,
};

const LINK_SECONDS: i64 = 3600;

/// The SDK sends no key with the upload, so its address has to authorise it.
pub async fn link(
    Member(scope): Member,
    State(app): State<App>,
    Origin(origin): Origin,
    Path((_, hash)): Path<(String, String)>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    check_name("hash", &hash)?;
    let mut tx = app.store.begin(&scope).await?;
    let present = tx.e2b_upload(&hash).await?.is_some();
    tx.commit().await?;
    let expires_at = Utc::now().timestamp() + LINK_SECONDS;
    let token = Pass::Upload { hash: &hash, expires_at }.issue(&app, &scope).unwrap_or_default();
    let url = format!("{origin}/templates/any/files/{hash}?expires={expires_at}&token={token}");
    Ok((StatusCode::CREATED, Json(json!({"present": present, "url": url}))))
}

pub async fn receive(
    State(app): State<App>,
    Path((_, hash)): Path<(String, String)>,
    params: Params,
    body: Body,
) -> ApiResult<StatusCode> {
    let expires_at = params.parsed("expires")?.unwrap_or_default();
    let scope = Pass::Upload { hash: &hash, expires_at }.admit(&app, params.text("token")).await?;
    if expires_at < Utc::now().timestamp() {
        return refuse(Code::LinkExpired, "the upload link has expired; start the build again");
    }
    let tar = gunzip(body).await?;
    let (_, Json(upload)) =
        native::create_upload(Member(scope.clone()), State(app.clone()), IdempotencyKey(None), tar).await?;
    let mut tx = app.store.begin(&scope).await?;
    tx.save_e2b_upload(&hash, &upload.digest).await?;
    tx.commit().await?;
    Ok(StatusCode::OK)
}
