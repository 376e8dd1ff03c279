//! What the server's and the worker's halves of the E2B adapter share.

use async_compression::tokio::bufread::GzipDecoder;
use axum::body::{Body, Bytes};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, BufReader};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::{Code, Problem};

/// A server puts this and `/v1/sandboxes/{id}` before the paths that it passes to a worker.
pub const PREFIX: &str = "/e2b";
/// From a server: a command without a directory starts in its user's home.
pub const START_AT_HOME_HEADER: &str = "pinfold-start-at-home";
/// The content type of a Connect stream.
pub const STREAM_TYPE: &str = "application/connect+json";
/// The flag of a stream's last message.
pub const END_FLAG: u8 = 2;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const CHUNK_BYTES: usize = 128 << 10;

pub fn frame(flags: u8, message: &Value) -> Bytes {
    let json = message.to_string();
    [&[flags][..], &(json.len() as u32).to_be_bytes(), json.as_bytes()].concat().into()
}

pub fn last_frame(error: Option<Value>) -> Bytes {
    frame(END_FLAG, &error.map_or_else(|| json!({}), |error| json!({"error": error})))
}

/// Whether the problem is that the sandbox is gone or paused.
pub fn is_absence(problem: &Problem) -> bool {
    [Code::NotFound, Code::SandboxNotRunning, Code::SandboxPaused, Code::SandboxMoved]
        .iter()
        .any(|code| problem.is(*code))
}

/// The HTTP status and the message of a failure inside a sandbox. The SDKs look for some of these words.
pub fn explain(problem: &Problem) -> (u16, String) {
    let status = match problem.status {
        _ if is_absence(problem) => return (502, format!("The sandbox was not found: {problem}")),
        _ if problem.is(Code::PortUnreachable) || problem.is(Code::NoInterpreter) => {
            return (502, format!("The sandbox is running but the port is not open: {problem}"));
        }
        _ if problem.is(Code::DiskFull) => 507,
        _ if problem.is(Code::LimitReached) => 429,
        _ if problem.field.as_deref() == Some("user") => 401,
        409 | 422 => 400,
        status => status,
    };
    (status, problem.to_string())
}

/// The HTTP status of a unary call that fails so, and its Connect error.
pub fn rpc_error(problem: &Problem) -> (u16, Value) {
    let (status, message) = explain(problem);
    let (status, code) = match status {
        _ if problem.is(Code::FileExists) => (409, "already_exists"),
        400 | 413 => (400, "invalid_argument"),
        401 => (401, "unauthenticated"),
        402 | 403 => (403, "permission_denied"),
        404 => (404, "not_found"),
        405 => (501, "unimplemented"),
        408 => (504, "deadline_exceeded"),
        429 | 507 => (429, "resource_exhausted"),
        502 | 503 => (503, "unavailable"),
        _ => (500, "internal"),
    };
    (status, json!({"code": code, "message": message}))
}

/// The body, inflated as it streams if it is gzip.
pub async fn gunzip(body: Body) -> Result<Body, Problem> {
    let mut rest = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let mut start = Vec::new();
    let read = (&mut rest).take(GZIP_MAGIC.len() as u64).read_to_end(&mut start).await;
    read.map_err(|error| Problem::new(Code::MalformedRequest, format!("the body was cut off: {error}")))?;
    let is_gzip = start == GZIP_MAGIC;
    let whole = std::io::Cursor::new(start).chain(rest);
    if !is_gzip {
        return Ok(Body::from_stream(ReaderStream::with_capacity(whole, CHUNK_BYTES)));
    }
    let mut inflated = GzipDecoder::new(BufReader::new(whole));
    inflated.multiple_members(true);
    Ok(Body::from_stream(ReaderStream::with_capacity(inflated, CHUNK_BYTES)))
}
