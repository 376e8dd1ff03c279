//! What a name means as the start of a sandbox or a build: a template or a snapshot.

use std::time::Duration;

use pinfold_contract::{Code, Problem};
use pinfold_domain::{
    BASE_TEMPLATE, SnapshotId,
    template::{Selector, TemplateState, built_in},
};
use pinfold_store::Scope;
use tokio::time::{Instant, sleep};

use super::{DEFAULT_TAG, Reference};
use crate::{
    App,
    error::{ApiResult, refuse},
    routes::templates as native,
};

/// Less than the minute after which an SDK gives a call up.
const BUILD_PATIENCE: Duration = Duration::from_secs(50);
const BUILD_POLL: Duration = Duration::from_millis(250);

pub enum Origin {
    /// As the native API names it.
    Template(String),
    Snapshot(SnapshotId),
}

/// What a sandbox or a build starts from.
pub async fn resolve(app: &App, scope: &Scope, text: &str) -> ApiResult<Origin> {
    let reference = Reference::checked(text)?;
    if reference.name == BASE_TEMPLATE {
        return Ok(Origin::Template(BASE_TEMPLATE.to_owned()));
    }
    let mut tx = app.store.begin(scope).await?;
    let builds = tx.e2b_builds(reference.name).await?;
    let build = reference.ready_build(&builds).filter(|build| !build.tags.is_empty() || reference.tag != DEFAULT_TAG);
    if let Some(id) = build.and_then(|build| build.template_id.as_ref()) {
        return Ok(Origin::Template(id.to_string()));
    }
    if reference.tag == DEFAULT_TAG {
        if built_in(reference.name).is_some() {
            drop(tx);
            return await_built_in(app, scope, reference.name).await.map(Origin::Template);
        }
        if tx.template(&Selector::parse(reference.name)).await?.is_some_and(|row| row.state == TemplateState::Ready) {
            return Ok(Origin::Template(reference.name.to_owned()));
        }
    }
    Ok(Origin::Snapshot(reference.snapshots(&mut tx, 1).await?.pop().ok_or_else(|| reference.missing())?))
}

/// Templates and snapshots share their names, and a template would hide the snapshot.
pub async fn check_no_template(app: &App, scope: &Scope, name: &str) -> ApiResult<()> {
    let name = Reference::checked(name)?.name;
    if name == BASE_TEMPLATE
        || built_in(name).is_some()
        || !app.store.begin(scope).await?.e2b_builds(name).await?.is_empty()
    {
        return Err(Problem::name_taken("template", name, name).into());
    }
    Ok(())
}

async fn await_built_in(app: &App, scope: &Scope, name: &str) -> ApiResult<String> {
    let Some(mut row) = native::built_in::obtain(app, scope, name).await? else { return Ok(name.to_owned()) };
    let (deadline, id) = (Instant::now() + BUILD_PATIENCE, Selector::Id(row.id.clone()));
    while row.state == TemplateState::Building && Instant::now() < deadline {
        sleep(BUILD_POLL).await;
        row = app.store.begin(scope).await?.template(&id).await?.ok_or_else(|| Reference::parse(name).missing())?;
    }
    let (name, logs) = (&row.name, format!("`pinfold template logs {} --follow` shows its log", row.name));
    match row.state {
        TemplateState::Ready => Ok(row.id.to_string()),
        TemplateState::Building => {
            refuse(Code::NotReady, format!("template '{name}' is being built for its first use; try again, and {logs}"))
        }
        TemplateState::Failed => refuse(
            Code::StartFailed,
            format!("template '{name}' failed to build at {}; {logs}", row.failure.unwrap_or_default()),
        ),
    }
}
