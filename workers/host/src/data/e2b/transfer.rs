//! E2B's `/files`: downloads, and uploads as one body or as a form.

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, header},
    response::Response,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pinfold_contract::{
    Problem,
    e2b::gunzip,
    extract::{Json, Query},
};
use pinfold_domain::{Invalid, TextMap, validate};
use pinfold_protocol::guest as proto;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{User, entries::METADATA_PREFIX, form::Form};
use crate::data::{guest::Guest, transfer};

const METADATA_HEADER: &str = "x-metadata-";
const FILES_PER_FORM: usize = 10_000;

#[derive(Deserialize)]
pub(super) struct FileQuery {
    path: Option<String>,
    username: Option<String>,
}

pub(super) async fn download(guest: Guest, Query(query): Query<FileQuery>) -> Result<Response, Problem> {
    let path = query.path.unwrap_or_default();
    let mut response = transfer::read(guest, User(query.username).locate(&path)?).await?;
    let name = utf8_percent_encode(path.rsplit('/').next().unwrap_or_default(), NON_ALPHANUMERIC);
    let disposition = HeaderValue::try_from(format!("attachment; filename*=UTF-8''{name}"));
    response.headers_mut().extend(disposition.map(|value| (header::CONTENT_DISPOSITION, value)));
    Ok(response)
}

pub(super) async fn upload(
    guest: Guest,
    Query(query): Query<FileQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let (user, metadata) = (User(query.username), metadata(&headers)?);
    let write = async |path: Option<&str>, body| {
        let location = user.locate(path.ok_or_else(|| Invalid::new("path", "is required"))?)?;
        let attributes =
            metadata.iter().map(|(key, value)| (format!("{METADATA_PREFIX}{key}"), value.clone())).collect();
        let entry = transfer::write(&guest, location, proto::Upload { attributes, ..Default::default() }, body).await?;
        Ok::<_, Problem>(json!({"name": entry.name, "path": entry.path, "type": "file", "metadata": metadata}))
    };
    let body = match headers.get(header::CONTENT_ENCODING).map(HeaderValue::as_bytes) {
        None | Some(b"identity") => body,
        Some(b"gzip") => gunzip(body).await?,
        Some(_) => return Err(Invalid::new("Content-Encoding", "must be `gzip` or left out").into()),
    };
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if !content_type.starts_with("multipart/") {
        return Ok(Json(json!([write(query.path.as_deref(), body).await?])));
    }
    let (mut form, mut written) = (Form::new(body, content_type)?, Vec::new());
    while let Some((name, content)) = form.next_file().await? {
        if written.len() == FILES_PER_FORM {
            return Err(Invalid::new(
                "file",
                format!("may occur {FILES_PER_FORM} times in a form; those were written"),
            )
            .into());
        }
        written.push(write(query.path.as_deref().or(name.as_deref()), content).await?);
    }
    Ok(Json(written.into()))
}

fn metadata(headers: &HeaderMap) -> Result<TextMap, Invalid> {
    let pairs = headers.iter().filter_map(|(name, value)| {
        Some((
            name.as_str().strip_prefix(METADATA_HEADER)?.to_owned(),
            String::from_utf8_lossy(value.as_bytes()).into(),
        ))
    });
    let metadata = pairs.collect();
    validate::labels("metadata", &metadata).map(|()| metadata)
}
