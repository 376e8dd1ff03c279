//! Volumes.

use axum::{extract::State, http::StatusCode};
use pinfold_contract::{
    Problem,
    extract::{IdempotencyKey, Json, Path},
    volume::CreateVolume,
};
use pinfold_domain::{
    VolumeId,
    volume::{VOLUMES_PER_TEAM, VolumeState},
};
use pinfold_store::{PageRequest, Scope, volumes::VolumeRow};
use serde::Deserialize;
use serde_json::{Value, json};

use super::passes::Pass;
use crate::{
    App,
    auth::{Member, Viewer},
    error::ApiResult,
    routes::volumes as native,
};

#[derive(Deserialize)]
pub struct NewVolume {
    name: String,
}

/// The field cannot be left out, so a viewer gets a token too, and is refused when it is used.
fn with_token(app: &App, scope: &Scope, volume: VolumeRow) -> Json<Value> {
    let token = scope.key().map(|key| Pass::Volume(&volume.id).token(app, key));
    Json(json!({"volumeID": volume.id, "name": volume.name, "token": token, "domain": app.e2b.domain.name()}))
}

pub async fn create(
    Member(scope): Member,
    State(app): State<App>,
    key: IdempotencyKey,
    Json(NewVolume { name }): Json<NewVolume>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let request = CreateVolume { name: name.clone(), quota_mib: None };
    native::create_volume(Member(scope.clone()), State(app.clone()), key, Json(request)).await?;
    let volume =
        app.store.begin(&scope).await?.volume(&name).await?.ok_or_else(|| Problem::no_such("volume", &name))?;
    Ok((StatusCode::CREATED, with_token(&app, &scope, volume)))
}

pub async fn get(Viewer(scope): Viewer, State(app): State<App>, Path(id): Path<VolumeId>) -> ApiResult<Json<Value>> {
    let volume = native::find_ready(&mut app.store.begin(&scope).await?, &id).await?;
    Ok(with_token(&app, &scope, volume))
}

pub async fn list(Viewer(scope): Viewer, State(app): State<App>) -> ApiResult<Json<Vec<Value>>> {
    let all = PageRequest { limit: 2 * VOLUMES_PER_TEAM as u32, after: None };
    let volumes = app.store.begin(&scope).await?.volumes(None, &all).await?.rows.into_iter();
    let ready = volumes.filter(|volume| volume.state == VolumeState::Ready);
    Ok(Json(ready.map(|volume| json!({"volumeID": volume.id, "name": volume.name})).collect()))
}

pub async fn destroy(Member(scope): Member, State(app): State<App>, Path(id): Path<VolumeId>) -> ApiResult<StatusCode> {
    native::find_ready(&mut app.store.begin(&scope).await?, &id).await?;
    native::delete_volume(Member(scope), State(app), Path(id)).await
}
