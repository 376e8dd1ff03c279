//! Volumes: a team's folders that outlive sandboxes.

mod inputs;

use std::time::Duration;

use axum::{extract::State, http::StatusCode};
use pinfold_contract::{
    Code, Page, PageQuery, Problem,
    extract::{IdempotencyKey, Json, Path, Query},
    volume::{CreateVolume, UpdateVolume, Volume, VolumeFileQuery, VolumeListQuery},
};
use pinfold_domain::{
    VolumeId,
    audit::AuditData,
    validate,
    volume::{DEFAULT_QUOTA_MIB, QUOTA_MIB, VOLUMES_PER_TEAM, VolumeEvent, VolumeState, relative_path, volume_name},
};
use pinfold_store::{TenantTx, volumes::VolumeRow};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::manifests;
use crate::{
    App,
    auth::{Member, Viewer},
    error::{ApiResult, refuse},
    idempotency::{self, Created, KeyHeader},
    paging::{page_of, page_request},
};

/// A volume that takes longer to measure is shown as its workflow last found it.
const MEASURE_PATIENCE: Duration = Duration::from_secs(5);

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_volume, list_volumes))
        .routes(routes!(get_volume, update_volume, delete_volume))
        .routes(routes!(delete_volume_files))
        .merge(manifests::routes())
        .merge(inputs::routes())
}

fn view(row: VolumeRow) -> Volume {
    let VolumeRow { id, name, state, quota_mib, used_bytes, files, measured_at, sandbox_ids, created_at, .. } = row;
    Volume { id, name, state, quota_mib, used_bytes, files, measured_at, sandbox_ids, created_at }
}

async fn find(tx: &mut TenantTx<'_>, id: &VolumeId) -> ApiResult<VolumeRow> {
    Ok(tx.volume(id.as_str()).await?.ok_or_else(|| Problem::no_such("volume", id))?)
}

pub async fn find_ready(tx: &mut TenantTx<'_>, id: &VolumeId) -> ApiResult<VolumeRow> {
    let volume = find(tx, id).await?;
    if volume.state == VolumeState::Ready { Ok(volume) } else { Err(Problem::no_such("volume", id).into()) }
}

/// The volume with its present usage, if a worker can tell that quickly.
pub async fn measured(app: &App, volume: VolumeRow) -> ApiResult<VolumeRow> {
    if !volume.stale || volume.state != VolumeState::Ready || volume.measure_time > MEASURE_PATIENCE {
        return Ok(volume);
    }
    match tokio::time::timeout(MEASURE_PATIENCE, app.fleet.measure_volume(&volume)).await {
        Ok(Ok(())) => Ok(app.store.volume(&volume.id).await?.unwrap_or(volume)),
        _ => Ok(volume),
    }
}

/// Create a volume
#[utoipa::path(post, path = "/v1/volumes", tag = "volumes", params(KeyHeader), request_body = CreateVolume,
    responses((status = 201, body = Volume)))]
pub async fn create_volume(
    Member(scope): Member,
    State(app): State<App>,
    key: IdempotencyKey,
    Json(request): Json<CreateVolume>,
) -> ApiResult<Created> {
    volume_name("name", &request.name)?;
    let quota_mib = validate::within("quota_mib", request.quota_mib.unwrap_or(DEFAULT_QUOTA_MIB), QUOTA_MIB)?;
    let attempt = idempotency::attempt("volumes", key, &request)?;
    let mut tx = app.store.begin_exclusive(&scope).await?;
    if let Some(earlier) = tx.earlier(attempt.as_ref()).await? {
        return Created::again(&app.keys, earlier);
    }
    if let Some(existing) = tx.volume(&request.name).await? {
        return Err(Problem::name_taken("volume", &request.name, existing.id).into());
    }
    if tx.count_volumes().await? >= VOLUMES_PER_TEAM {
        return refuse(Code::LimitReached, format!("a team can have {VOLUMES_PER_TEAM} volumes; delete one"));
    }
    let volume = tx.create_volume(&request.name, quota_mib).await?;
    tx.audit(scope.team(), None, AuditData::VolumeCreated(volume.event())).await?;
    let reply = Created::new(&view(volume))?;
    tx.remember(attempt.as_ref(), &reply.sealed(&app.keys)?).await?;
    tx.commit().await?;
    Ok(reply)
}

/// List the team's volumes, newest first
#[utoipa::path(get, path = "/v1/volumes", tag = "volumes", params(VolumeListQuery),
    responses((status = 200, body = Page<Volume>)))]
async fn list_volumes(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Query(VolumeListQuery { name, limit, cursor }): Query<VolumeListQuery>,
) -> ApiResult<Json<Page<Volume>>> {
    name.as_deref().map(|name| validate::name("name", name)).transpose()?;
    let page = page_request(&PageQuery { limit, cursor })?;
    Ok(page_of(app.store.begin(&scope).await?.volumes(name.as_deref(), &page).await?, view))
}

/// Get a volume, with its usage
///
/// It is measured now, unless that would take over 5 seconds.
#[utoipa::path(get, path = "/v1/volumes/{id}", tag = "volumes", params(("id" = VolumeId, Path)),
    responses((status = 200, body = Volume)))]
async fn get_volume(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<VolumeId>,
) -> ApiResult<Json<Volume>> {
    let volume = find(&mut app.store.begin(&scope).await?, &id).await?;
    Ok(Json(view(measured(&app, volume).await?)))
}

/// Change a volume's quota
///
/// It also holds for the sandboxes that have the volume attached.
#[utoipa::path(patch, path = "/v1/volumes/{id}", tag = "volumes", params(("id" = VolumeId, Path)),
    request_body = UpdateVolume, responses((status = 200, body = Volume)))]
async fn update_volume(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<VolumeId>,
    Json(UpdateVolume { quota_mib }): Json<UpdateVolume>,
) -> ApiResult<Json<Volume>> {
    validate::within("quota_mib", quota_mib, QUOTA_MIB)?;
    let mut tx = app.store.begin_exclusive(&scope).await?;
    let volume = find_ready(&mut tx, &id).await?;
    let volume = tx.set_volume_quota(&volume, quota_mib).await?;
    tx.audit(scope.team(), None, AuditData::VolumeUpdated(volume.event())).await?;
    tx.commit().await?;
    app.store.flush_outbox();
    Ok(Json(view(measured(&app, volume).await?)))
}

/// Delete a volume and its files
///
/// It is refused while a running or paused sandbox has the volume. The name is free at once, and the volume's state is
/// `deleting` until the files are gone.
#[utoipa::path(delete, path = "/v1/volumes/{id}", tag = "volumes", params(("id" = VolumeId, Path)),
    responses((status = 204, description = "Its removal has begun")))]
pub async fn delete_volume(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<VolumeId>,
) -> ApiResult<StatusCode> {
    let mut tx = app.store.begin_exclusive(&scope).await?;
    let volume = find(&mut tx, &id).await?;
    if volume.state == VolumeState::Ready {
        if let Some(sandbox) = volume.sandbox_ids.first() {
            let detail =
                format!("sandbox {sandbox} has volume {id} attached; release those in its `sandbox_ids` first");
            return refuse(Code::InUse, detail);
        }
        tx.delete_volume(&volume).await?;
        tx.audit(scope.team(), None, AuditData::VolumeDeleted(volume.event())).await?;
        tx.commit().await?;
        app.store.flush_outbox();
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a file or a whole folder from a volume
///
/// It needs no sandbox, and works on a full volume. No link is followed.
#[utoipa::path(delete, path = "/v1/volumes/{id}/files", tag = "volumes", params(("id" = VolumeId, Path), VolumeFileQuery),
    responses((status = 204, description = "It is gone, or was not there")))]
pub async fn delete_volume_files(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<VolumeId>,
    Query(VolumeFileQuery { path }): Query<VolumeFileQuery>,
) -> ApiResult<StatusCode> {
    let path = relative_path("path", &path)?;
    let mut tx = app.store.begin(&scope).await?;
    let volume = find_ready(&mut tx, &id).await?;
    let event = VolumeEvent { removed_path: Some(path.to_owned()), ..volume.event() };
    tx.audit(scope.team(), None, AuditData::VolumeUpdated(event)).await?;
    // In case this call is cut short.
    tx.mark_volume_stale(&volume, Duration::from_secs(60)).await?;
    tx.commit().await?;
    let removed = app.fleet.remove_from_volume(&volume, Some(path)).await;
    // A measurement that ran meanwhile may have counted the files, and must not be the last.
    let mut tx = app.store.begin(&scope).await?;
    tx.mark_volume_stale(&volume, Duration::ZERO).await?;
    tx.commit().await?;
    Ok(removed.map(|()| StatusCode::NO_CONTENT)?)
}
