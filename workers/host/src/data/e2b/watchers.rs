//! The calls of E2B's `Filesystem` service that watch a directory.

use axum::{body::Body, response::Response};
use pinfold_contract::{Problem, extract::Json};
use pinfold_domain::audit::FileRead;
use pinfold_protocol::guest::{self as proto, ChangeKind};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use super::{
    User, entries,
    rpc::{self, Timing},
};
use crate::data::guest::{Guest, QUICK, SLOW, UNLIMITED};

/// The agent's replies that go into one answer. The next call gets the rest.
const PAGES: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Watch {
    path: String,
    recursive: bool,
    include_entry: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct About {
    watcher_id: String,
}

impl Watch {
    fn admit(self, guest: &Guest, user: &User) -> Result<proto::WatcherRequest, Problem> {
        let location = user.locate(&self.path)?;
        guest.audit_read(FileRead::Watch, &location)?;
        Ok(proto::WatcherRequest {
            location: Some(location),
            recursive: self.recursive,
            with_details: self.include_entry,
        })
    }
}

fn view(change: proto::Change) -> Value {
    let kind = match change.kind() {
        ChangeKind::Created => "EVENT_TYPE_CREATE",
        ChangeKind::Written => "EVENT_TYPE_WRITE",
        ChangeKind::Removed => "EVENT_TYPE_REMOVE",
        ChangeKind::Renamed => "EVENT_TYPE_RENAME",
        ChangeKind::Attributes => "EVENT_TYPE_CHMOD",
    };
    json!({"name": change.path, "type": kind, "entry": change.details.map(entries::view)})
}

pub(super) async fn follow(guest: Guest, user: User, timing: Timing, body: Body) -> Result<Response, Problem> {
    let request = rpc::only_message::<Watch>(body).await?.admit(&guest, &user)?;
    let mut pages = guest.ask(SLOW, guest.watchers().follow(request)).await?;
    let events = async_stream::try_stream! {
        yield json!({"start": {}});
        loop {
            let page = async { pages.message().await?.ok_or_else(|| Status::aborted("the watch ended early")) };
            for change in guest.wait(UNLIMITED, page).await.map_err(Problem::from)?.changes {
                yield json!({"filesystem": view(change)});
            }
        }
    };
    Ok(rpc::respond(events, timing, json!({"keepalive": {}})))
}

pub(super) async fn create(guest: Guest, user: User, Json(watch): Json<Watch>) -> Result<Json<Value>, Problem> {
    let watcher = guest.ask(SLOW, guest.watchers().create(watch.admit(&guest, &user)?)).await?;
    Ok(Json(json!({"watcherId": watcher.id})))
}

pub(super) async fn take(guest: Guest, Json(call): Json<About>) -> Result<Json<Value>, Problem> {
    let mut events = Vec::new();
    for _ in 0..PAGES {
        match guest.ask(QUICK, guest.watchers().take(proto::WatcherId { id: call.watcher_id.clone() })).await {
            Ok(page) if !page.changes.is_empty() => {
                events.extend(super::checked_page(page.changes)?.into_iter().map(view))
            }
            Err(failure) if events.is_empty() => return Err(failure.into()),
            _ => break,
        }
    }
    Ok(Json(json!({"events": events})))
}

pub(super) async fn delete(guest: Guest, Json(call): Json<About>) -> Result<Json<Value>, Problem> {
    guest.ask(QUICK, guest.watchers().delete(proto::WatcherId { id: call.watcher_id })).await?;
    Ok(Json(json!({})))
}
