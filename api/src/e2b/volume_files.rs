//! A volume's files, for the holder of its token. A worker reads and writes them, with no sandbox.

use std::time::Duration;

use axum::{
    body::Body,
    extract::{FromRequestParts, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use chrono::DateTime;
use futures::{StreamExt, TryStreamExt};
use pinfold_contract::{
    Code, Problem,
    extract::{Json, Path, bearer},
    volume::VolumeFileQuery,
};
use pinfold_domain::{
    Invalid, VolumeId,
    audit::AuditData,
    volume::{VolumeEvent, relative_path},
};
use pinfold_protocol::{
    guest::EntryKind,
    worker::{
        VolumeEdit, VolumeEntry, VolumeListRequest, VolumePath, VolumeUpload, volume_files_client::VolumeFilesClient,
    },
};
use pinfold_store::{Scope, volumes::VolumeRow};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Status, transport::Channel};

use super::{params::Params, passes::Pass, views::without_nulls};
use crate::{
    App,
    auth::Member,
    error::{ApiError, ApiResult},
    routes::volumes as native,
};

const UPLOAD_SILENCE: Duration = Duration::from_secs(300);
/// A worker may be a tenant's own, so its word on a listing's size is not taken.
const LISTING_ENTRIES: usize = 100_000;
const ENTRY_BYTES: usize = 32 << 10;

/// A path in a volume, which the caller may use.
pub struct Place {
    app: App,
    scope: Scope,
    volume: VolumeRow,
    params: Params,
    files: VolumeFilesClient<Channel>,
    at: VolumePath,
}

impl FromRequestParts<App> for Place {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> ApiResult<Self> {
        let Path(id): Path<VolumeId> = Path::from_request_parts(parts, app).await?;
        let scope = Pass::Volume(&id).admit(app, bearer(&parts.headers).ok()).await?;
        app.rates.admit(&scope).await?;
        let params = Params::from_request_parts(parts, app).await?;
        let given = params.text("path").ok_or_else(|| Invalid::new("path", "is required"))?;
        let path = given.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
        if !path.is_empty() {
            relative_path("path", &path)?;
        }
        let volume = native::find_ready(&mut app.store.begin(&scope).await?, &id).await?;
        let (files, at) = app.fleet.volume_files(&volume, &path).await?;
        Ok(Self { app: app.clone(), scope, volume, params, files, at })
    }
}

#[derive(Deserialize)]
pub struct Attributes {
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<u32>,
}

fn failed(status: Status) -> ApiError {
    let code = match status.code() {
        tonic::Code::NotFound => Code::FileNotFound,
        tonic::Code::AlreadyExists => Code::FileExists,
        tonic::Code::InvalidArgument => Code::InvalidRequest,
        tonic::Code::OutOfRange => Code::DiskFull,
        _ => return pinfold_fleet::FleetError::Call(status.into()).into(),
    };
    Problem::new(code, status.message()).into()
}

fn view(VolumeEntry { entry, accessed_at_unix_us, changed_at_unix_us }: VolumeEntry) -> Value {
    let (entry, time) =
        (entry.unwrap_or_default(), |micros| DateTime::from_timestamp_micros(micros).unwrap_or_default());
    let kind = match entry.kind() {
        EntryKind::File => "file",
        EntryKind::Directory => "directory",
        EntryKind::Symlink => "symlink",
        EntryKind::Other => "unknown",
    };
    without_nulls(json!({
        "name": entry.path.rsplit('/').next(),
        "path": entry.path,
        "type": kind,
        "size": entry.size,
        "mode": entry.mode,
        "uid": entry.uid,
        "gid": entry.gid,
        "atime": time(accessed_at_unix_us),
        "mtime": time(entry.modified_at_unix_us),
        "ctime": time(changed_at_unix_us),
        "target": entry.link_target,
    }))
}

impl Place {
    async fn entries(&self, depth: u32) -> ApiResult<Vec<Value>> {
        let mut files = self.files.clone().max_decoding_message_size(ENTRY_BYTES);
        let entries = files.list(VolumeListRequest { at: Some(self.at.clone()), depth }).await.map_err(failed)?;
        entries.into_inner().take(LISTING_ENTRIES).map_ok(view).try_collect().await.map_err(failed)
    }

    fn attributes_in_query(&self) -> Result<Attributes, Invalid> {
        Ok(Attributes {
            uid: self.params.parsed("uid")?,
            gid: self.params.parsed("gid")?,
            mode: self.params.parsed("mode")?,
        })
    }

    /// Records the change that is about to be made.
    async fn edit(&self, Attributes { uid, gid, mode }: Attributes, force: bool) -> ApiResult<VolumeEdit> {
        let mut tx = self.app.store.begin(&self.scope).await?;
        let event = VolumeEvent { written_path: Some(self.at.path.clone()), ..self.volume.event() };
        tx.audit(self.scope.team(), None, AuditData::VolumeUpdated(event)).await?;
        tx.commit().await?;
        Ok(VolumeEdit { at: Some(self.at.clone()), uid, gid, mode, force })
    }

    /// Has the volume measured again.
    async fn made(&self, reply: Result<tonic::Response<VolumeEntry>, Status>) -> ApiResult<(StatusCode, Json<Value>)> {
        let mut tx = self.app.store.begin(&self.scope).await?;
        tx.mark_volume_stale(&self.volume, Duration::ZERO).await?;
        tx.commit().await?;
        Ok((StatusCode::CREATED, Json(view(reply.map_err(failed)?.into_inner()))))
    }

    /// What is left of the quota, as last measured.
    fn room_bytes(&self) -> ApiResult<u64> {
        let full = || Problem::new(Code::DiskFull, "the volume is over its quota; remove files or raise `quota_mib`");
        Ok(self.volume.quota_bytes().checked_sub(self.volume.used_bytes).ok_or_else(full)?)
    }
}

pub async fn stat(place: Place) -> ApiResult<Json<Option<Value>>> {
    Ok(Json(place.entries(0).await?.pop()))
}

pub async fn list(place: Place) -> ApiResult<Json<Vec<Value>>> {
    place.entries(place.params.parsed("depth")?.unwrap_or(1).max(1)).await.map(Json)
}

pub async fn read(mut place: Place) -> ApiResult<Response> {
    let chunks = place.files.read(place.at).await.map_err(failed)?.into_inner().map_ok(|chunk| chunk.data);
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(chunks)).into_response())
}

pub async fn write(mut place: Place, body: Body) -> ApiResult<(StatusCode, Json<Value>)> {
    place.volume = native::measured(&place.app, place.volume).await?;
    let room_bytes = place.room_bytes()?;
    let edit = Some(place.edit(place.attributes_in_query()?, place.params.parsed("force")?.unwrap_or(true)).await?);
    let messages = async_stream::stream! {
        yield VolumeUpload { edit, room_bytes, ..<_>::default() };
        let mut chunks = body.into_data_stream();
        loop {
            match tokio::time::timeout(UPLOAD_SILENCE, chunks.next()).await {
                Ok(Some(Ok(data))) => yield VolumeUpload { data, ..<_>::default() },
                Ok(None) => break yield VolumeUpload { complete: true, ..<_>::default() },
                _ => break,
            }
        }
    };
    let reply = place.files.write(messages).await;
    place.made(reply).await
}

pub async fn make_directory(mut place: Place) -> ApiResult<(StatusCode, Json<Value>)> {
    place.room_bytes()?;
    let edit = place.edit(place.attributes_in_query()?, place.params.parsed("force")?.unwrap_or(false)).await?;
    let reply = place.files.make_directory(edit).await;
    place.made(reply).await
}

pub async fn set_attributes(mut place: Place, Json(attributes): Json<Attributes>) -> ApiResult<Json<Value>> {
    let edit = place.edit(attributes, false).await?;
    Ok(Json(view(place.files.set_attributes(edit).await.map_err(failed)?.into_inner())))
}

pub async fn remove(place: Place) -> ApiResult<StatusCode> {
    place.entries(0).await?;
    let query = pinfold_contract::extract::Query(VolumeFileQuery { path: place.at.path });
    native::delete_volume_files(Member(place.scope), State(place.app), Path(place.volume.id), query).await
}
