//! Tags, which name builds.

use axum::{extract::State, http::StatusCode};
use pinfold_contract::extract::{Json, Path};
use pinfold_domain::{Invalid, secret::check_name, template::TemplateState};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Reference, builds_of, uuid};
use crate::{
    App,
    auth::{Member, Viewer},
    error::ApiResult,
};

const TAGS_PER_BUILD: usize = 100;

#[derive(Deserialize)]
pub struct Tags {
    #[serde(alias = "target")]
    name: String,
    tags: Vec<String>,
}

/// Each once, in the order given.
pub fn checked(tags: impl IntoIterator<Item = String>) -> Result<Vec<String>, Invalid> {
    let mut kept = Vec::new();
    for tag in tags {
        check_name("tags", &tag)?;
        if !kept.contains(&tag) {
            kept.push(tag);
        }
        if kept.len() > TAGS_PER_BUILD {
            return Err(Invalid::new("tags", format!("is limited to {TAGS_PER_BUILD} for a build")));
        }
    }
    Ok(kept)
}

pub async fn assign(
    Member(scope): Member,
    State(app): State<App>,
    Json(body): Json<Tags>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let (reference, tags) = (Reference::checked(&body.name)?, checked(body.tags)?);
    let mut tx = app.store.begin_exclusive(&scope).await?;
    let builds = builds_of(&mut tx, &reference).await?;
    let mut build = reference.ready_build(&builds).ok_or_else(|| reference.missing())?.clone();
    build.tags = checked(build.tags.into_iter().chain(tags.clone()))?;
    tx.remove_e2b_tags(reference.name, &tags).await?;
    tx.save_e2b_build(&build).await?;
    tx.commit().await?;
    Ok((StatusCode::CREATED, Json(json!({"buildID": uuid(&build), "tags": tags}))))
}

pub async fn remove(Member(scope): Member, State(app): State<App>, Json(body): Json<Tags>) -> ApiResult<StatusCode> {
    let (reference, tags) = (Reference::checked(&body.name)?, checked(body.tags)?);
    let mut tx = app.store.begin_exclusive(&scope).await?;
    builds_of(&mut tx, &reference).await?;
    tx.remove_e2b_tags(reference.name, &tags).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn list(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(name): Path<String>,
) -> ApiResult<Json<Vec<Value>>> {
    let builds = builds_of(&mut app.store.begin(&scope).await?, &Reference::checked(&name)?).await?;
    let ready = builds.iter().filter(|build| build.state == Some(TemplateState::Ready));
    let tags = ready.flat_map(|build| {
        build.tags.iter().map(|tag| json!({"tag": tag, "buildID": uuid(build), "createdAt": build.created_at}))
    });
    Ok(Json(tags.collect()))
}
