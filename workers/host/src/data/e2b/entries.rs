//! The calls of E2B's `Filesystem` service that describe and rearrange files.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use pinfold_contract::{Code, Problem, extract::Json};
use pinfold_domain::{
    TextMap,
    audit::{FileRead, FileWrite},
};
use pinfold_protocol::guest::{self as proto, EntryKind, Fault};
use serde::Deserialize;
use serde_json::{Value, json};

use super::User;
use crate::data::{
    failure::Failure,
    guest::{Guest, QUICK, SLOW},
    reply,
};

/// File metadata rests in the extended attributes with this prefix.
pub(super) const METADATA_PREFIX: &str = "user.e2b.";
/// E2B's listings have no pages, so one is held in memory.
const LISTING_ENTRIES: usize = 100_000;
const LISTING_BYTES: usize = 64 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Call {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
}

/// A link has the type and mode of what it leads to.
pub(super) fn view(details: proto::Details) -> Value {
    let proto::Details { entry, owner, group, attributes, target } = details;
    let entry = entry.unwrap_or_default();
    let shown = target.as_ref().unwrap_or(&entry);
    let kind = match shown.kind() {
        EntryKind::File => "FILE_TYPE_FILE",
        EntryKind::Directory => "FILE_TYPE_DIRECTORY",
        EntryKind::Symlink => "FILE_TYPE_SYMLINK",
        EntryKind::Other => "FILE_TYPE_UNSPECIFIED",
    };
    let own = |(name, value): (String, String)| Some((name.strip_prefix(METADATA_PREFIX)?.to_owned(), value));
    let mut view = json!({
        "name": reply::entry(entry.clone()).name,
        "path": entry.path,
        "type": kind,
        "size": entry.size.min(i64::MAX as u64).to_string(),
        "mode": shown.mode & 0o777,
        "permissions": permissions(&entry),
        "owner": owner,
        "group": group,
        "modifiedTime": reply::time(entry.modified_at_unix_us),
        "metadata": attributes.into_iter().filter_map(own).collect::<TextMap>(),
    });
    if let Some(written) = &entry.link_target {
        view["symlinkTarget"] = json!(target.as_ref().map_or(written, |target| &target.path));
        view["isSymlink"] = json!(true);
    }
    view
}

fn permissions(entry: &proto::Entry) -> String {
    let kind = match entry.kind() {
        EntryKind::Directory => 'd',
        EntryKind::Symlink => 'L',
        EntryKind::File | EntryKind::Other => '-',
    };
    let bits =
        "rwxrwxrwx".char_indices().map(|(at, letter)| if entry.mode & (0o400 >> at) == 0 { '-' } else { letter });
    [kind].into_iter().chain(bits).collect()
}

async fn describe(guest: &Guest, location: proto::Location) -> Result<proto::Details, Failure> {
    let request = proto::DescribeRequest { location: Some(location), ..Default::default() };
    guest.ask(QUICK, guest.files().describe(request)).await?.entries.pop().ok_or(Failure::Garbled("no entry"))
}

async fn entry_reply(guest: &Guest, location: proto::Location) -> Result<Json<Value>, Problem> {
    match describe(guest, location).await {
        Ok(details) => Ok(Json(json!({"entry": view(details)}))),
        // Nothing lies beneath a file.
        Err(Failure::Refused(Fault::NotADirectory, message)) => Err(Problem::new(Code::FileNotFound, message)),
        Err(failure) => Err(failure.into()),
    }
}

pub(super) async fn stat(guest: Guest, user: User, Json(call): Json<Call>) -> Result<Json<Value>, Problem> {
    let location = user.locate(&call.path)?;
    guest.audit_read(FileRead::Stat, &location)?;
    entry_reply(&guest, location).await
}

pub(super) async fn list(guest: Guest, user: User, Json(call): Json<Call>) -> Result<Response, Problem> {
    let location = user.locate(&call.path)?;
    guest.audit_read(FileRead::List, &location)?;
    let (mut entries, mut bytes, mut cursor) = (Vec::new(), 0, None);
    loop {
        let request = proto::DescribeRequest { location: Some(location.clone()), depth: call.depth.max(1), cursor };
        let page = guest.ask(SLOW, guest.files().describe(request)).await?;
        cursor = page.next_cursor.filter(|_| !page.entries.is_empty());
        for entry in page.entries.into_iter().map(|details| view(details).to_string()) {
            bytes += entry.len();
            entries.push(entry);
            if entries.len() > LISTING_ENTRIES || bytes > LISTING_BYTES {
                let detail = format!(
                    "a listing is limited to {LISTING_ENTRIES} entries and {LISTING_BYTES} bytes; lower `depth`"
                );
                return Err(Problem::new(Code::InvalidRequest, detail));
            }
        }
        if cursor.is_none() {
            let json = format!(r#"{{"entries":[{}]}}"#, entries.join(","));
            return Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response());
        }
    }
}

pub(super) async fn make_directory(guest: Guest, user: User, Json(call): Json<Call>) -> Result<Json<Value>, Problem> {
    let location = user.locate(&call.path)?;
    guest.audit_write(FileWrite::Mkdir, &location, None)?;
    if let Ok(proto::Details { entry, target, .. }) = describe(&guest, location.clone()).await {
        return Err(match target.or(entry).unwrap_or_default().kind() {
            EntryKind::Directory => Problem::new(Code::FileExists, "the directory exists already"),
            _ => Problem::new(Code::NotADirectory, "the path exists and is not a directory"),
        });
    }
    let request = proto::MakeDirectoryRequest { location: Some(location.clone()), mode: None };
    guest.ask(QUICK, guest.files().make_directory(request)).await?;
    entry_reply(&guest, location).await
}

pub(super) async fn rename(guest: Guest, user: User, Json(call): Json<Call>) -> Result<Json<Value>, Problem> {
    let (from, to) = (user.locate(&call.path)?, user.locate(&call.destination)?);
    guest.audit_write(FileWrite::Move, &from, Some(&to.path))?;
    let request = proto::MoveRequest { location: Some(from), destination: to.path.clone(), overwrite: true };
    guest.ask(SLOW, guest.files().r#move(request)).await?;
    entry_reply(&guest, to).await
}

pub(super) async fn remove(guest: Guest, user: User, Json(call): Json<Call>) -> Result<Json<Value>, Problem> {
    // An empty path would mean the whole home.
    pinfold_domain::validate::path("path", &call.path)?;
    let location = user.locate(&call.path)?;
    guest.audit_write(FileWrite::Remove, &location, None)?;
    match guest
        .ask(SLOW, guest.files().remove(proto::RemoveRequest { location: Some(location), recursive: true }))
        .await
    {
        Ok(_) | Err(Failure::Refused(Fault::FileNotFound, _)) => Ok(Json(json!({}))),
        Err(failure) => Err(failure.into()),
    }
}
