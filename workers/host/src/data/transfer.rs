//! Files and tar archives, streamed both ways a chunk at a time.

use std::{pin::pin, time::Duration};

use async_stream::try_stream;
use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::Stream;
use pinfold_contract::{
    Code, Problem,
    extract::{Json, Query},
    files::{FileEntry, PathQuery, RawBytes, Unpacked, WriteQuery},
};
use pinfold_domain::audit::{FileRead, FileWrite};
use pinfold_protocol::guest as proto;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{
    failure::Failure,
    files::{location, mode},
    guest::{Guest, QUICK, SLOW, SandboxPath},
    reply,
    request_body::{Chunk, Chunks},
};

/// How long an upload may go without a byte from the client.
const UPLOAD_SILENCE: Duration = Duration::from_secs(300);

/// Download a file
#[utoipa::path(
    get, path = "/v1/sandboxes/{id}/files", tag = "files",
    params(SandboxPath, PathQuery),
    responses((status = 200, description = "The bytes", body = RawBytes, content_type = "application/octet-stream")),
)]
pub(super) async fn read_file(guest: Guest, Query(query): Query<PathQuery>) -> Result<Response, Problem> {
    read(guest, location("path", query.path, query.user)?).await
}

pub(super) async fn read(guest: Guest, location: proto::Location) -> Result<Response, Problem> {
    guest.audit_read(FileRead::Read, &location)?;
    let chunks = guest.ask(QUICK, guest.files().read(location)).await?;
    download(guest, chunks, "application/octet-stream").await
}

/// Upload a file
///
/// Makes missing parents, and replaces the file in one step once all of it has arrived.
#[utoipa::path(
    put, path = "/v1/sandboxes/{id}/files", tag = "files",
    params(SandboxPath, WriteQuery),
    request_body(content = RawBytes, content_type = "application/octet-stream"),
    responses((status = 200, description = "The file", body = FileEntry)),
)]
pub(super) async fn write_file(
    guest: Guest,
    Query(query): Query<WriteQuery>,
    body: Body,
) -> Result<Json<FileEntry>, Problem> {
    let (location, mode) = (location("path", query.path, query.user)?, mode(query.mode)?);
    write(&guest, location, proto::Upload { mode, ..Default::default() }, body).await.map(Json)
}

/// `first` has the file's settings.
pub(super) async fn write(
    guest: &Guest,
    location: proto::Location,
    first: proto::Upload,
    body: Body,
) -> Result<FileEntry, Problem> {
    guest.audit_write(FileWrite::Write, &location, None)?;
    let first = proto::Upload { location: Some(location), ..first };
    let (sender, messages) = channel();
    Ok(reply::entry(upload(guest, first, body, sender, guest.files().write(messages)).await?))
}

/// Download a tree as a tar stream
///
/// A directory's contents are named relative to it. One file goes under its own name.
#[utoipa::path(
    get, path = "/v1/sandboxes/{id}/archive", tag = "files",
    params(SandboxPath, PathQuery),
    responses((status = 200, description = "The archive", body = RawBytes, content_type = "application/x-tar")),
)]
pub(super) async fn read_archive(guest: Guest, Query(query): Query<PathQuery>) -> Result<Response, Problem> {
    let location = location("path", query.path, query.user)?;
    guest.audit_read(FileRead::Archive, &location)?;
    let chunks = guest.ask(QUICK, guest.files().pack(location)).await?;
    download(guest, chunks, "application/x-tar").await
}

/// Unpack a tar stream into a directory
///
/// The directory is made if it is missing, and nothing lands outside it.
#[utoipa::path(
    put, path = "/v1/sandboxes/{id}/archive", tag = "files",
    params(SandboxPath, PathQuery),
    request_body(content = RawBytes, content_type = "application/x-tar"),
    responses((status = 200, description = "What was unpacked", body = Unpacked)),
)]
pub(super) async fn write_archive(
    guest: Guest,
    Query(query): Query<PathQuery>,
    body: Body,
) -> Result<Json<Unpacked>, Problem> {
    let location = location("path", query.path, query.user)?;
    guest.audit_write(FileWrite::Unpack, &location, None)?;
    let first = proto::Upload { location: Some(location), ..Default::default() };
    let (sender, messages) = channel();
    let proto::UnpackReply { entries, bytes } =
        upload(&guest, first, body, sender, guest.files().unpack(messages)).await?;
    Ok(Json(Unpacked { entries, bytes }))
}

/// Waits for the first chunk, so that an early failure is a problem. A later one aborts the body.
async fn download(
    guest: Guest,
    mut chunks: Streaming<proto::Chunk>,
    content_type: &'static str,
) -> Result<Response, Problem> {
    let first = guest.wait(SLOW, chunks.message()).await?;
    Ok(([(header::CONTENT_TYPE, content_type)], Body::from_stream(bytes(guest, first, chunks))).into_response())
}

fn bytes(
    guest: Guest,
    mut next: Option<proto::Chunk>,
    mut rest: Streaming<proto::Chunk>,
) -> impl Stream<Item = Result<Bytes, Problem>> {
    try_stream! {
        while let Some(chunk) = next {
            yield chunk.data;
            next = guest.wait(SLOW, rest.message()).await.map_err(Problem::from)?;
        }
    }
}

fn channel() -> (mpsc::Sender<proto::Upload>, ReceiverStream<proto::Upload>) {
    // One chunk can be gathered while another is on its way.
    let (sender, receiver) = mpsc::channel(2);
    (sender, receiver.into())
}

/// Feeds `body` to a call that reads from `sender`'s channel. The guest may refuse before it has all of it.
async fn upload<T>(
    guest: &Guest,
    first: proto::Upload,
    body: Body,
    sender: mpsc::Sender<proto::Upload>,
    call: impl Future<Output = Result<tonic::Response<T>, Status>>,
) -> Result<T, Problem> {
    let mut call = pin!(call);
    let answer = tokio::select! {
        answer = &mut call => guest.ask(QUICK, async { answer }).await,
        fed = feed(first, Chunks::new(body), sender) => {
            fed?;
            guest.ask(SLOW, call).await
        }
    };
    Ok(answer?)
}

/// Sends `complete` only after the body has ended in good order, so the guest keeps no file that was cut off.
async fn feed(
    mut message: proto::Upload,
    mut body: Chunks,
    sender: mpsc::Sender<proto::Upload>,
) -> Result<(), Problem> {
    loop {
        let Chunk { data, last } = timeout(UPLOAD_SILENCE, body.next()).await.map_err(|_| {
            Problem::new(Code::RequestTimeout, format!("the body stopped for {UPLOAD_SILENCE:?}; send it again"))
        })??;
        let sent = timeout(SLOW, sender.send(proto::Upload { data, complete: last, ..message })).await;
        // A closed channel means that the call has ended, and its result says why.
        if sent.map_err(|_| Failure::Unresponsive)?.is_err() || last {
            return Ok(());
        }
        message = proto::Upload::default();
    }
}
