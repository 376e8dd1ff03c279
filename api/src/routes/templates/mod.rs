//! Templates, their uploads and their pools.

pub mod built_in;
pub mod create;
mod pools;
mod shape;
pub mod uploads;

use axum::{extract::State, http::StatusCode, response::Response};
use pinfold_contract::{
    Code, Page, PageQuery, Problem,
    extract::{Json, Path, Query},
    task::LogQuery,
    template::{Template, TemplateQuery},
};
use pinfold_domain::{
    BASE_TEMPLATE, image,
    template::{Selector, Source, TemplateState},
    validate,
};
use pinfold_store::{TenantTx, templates::TemplateRow};
pub(crate) use shape::resolve;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::tasks::log_response;
use crate::{
    App,
    auth::{Member, Viewer},
    error::{ApiResult, refuse},
    paging::{page_of, page_request},
};

/// An implicit template has the name of its image.
const SELECTOR_BYTES: usize = 2 * image::REFERENCE_BYTES;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create::create_template, list_templates))
        .routes(routes!(get_template, delete_template))
        .routes(routes!(get_template_logs))
        .routes(routes!(uploads::create_upload))
        .routes(routes!(uploads::get_upload))
        .routes(routes!(pools::create_pool, pools::list_pools))
        .routes(routes!(pools::get_pool, pools::update_pool, pools::delete_pool))
}

fn selector(text: &str) -> ApiResult<Selector> {
    validate::text("template", text, SELECTOR_BYTES)?;
    Ok(Selector::parse(text))
}

fn no_such_template(text: &str) -> Problem {
    let detail = if Selector::parse(text).is_base() {
        format!("`{BASE_TEMPLATE}` is built in and has no record; `/v1/templates` lists the team's own")
    } else {
        format!("the team has no template `{text}`; `/v1/templates` lists those it has, or use `{BASE_TEMPLATE}`")
    };
    Problem::new(Code::TemplateNotFound, detail)
}

async fn find(tx: &mut TenantTx<'_>, text: &str) -> ApiResult<TemplateRow> {
    Ok(tx.template(&selector(text)?).await?.ok_or_else(|| no_such_template(text))?)
}

async fn find_ready(tx: &mut TenantTx<'_>, text: &str) -> ApiResult<TemplateRow> {
    let row = find(tx, text).await?;
    let why = match row.state {
        TemplateState::Ready => return Ok(row),
        TemplateState::Building => "is still being built; wait until its state is `ready`".to_owned(),
        TemplateState::Failed => format!("failed to build: {}; build it again", row.failure.unwrap_or_default()),
    };
    refuse(Code::NotReady, format!("template `{}@{}` {why}", row.name, row.version))
}

fn view(row: TemplateRow) -> Template {
    let bare = Template {
        id: row.id,
        name: row.name,
        version: row.version,
        state: row.state,
        current: row.current,
        implicit: row.implicit,
        failure_detail: row.failure,
        image: None,
        image_digest: None,
        registry_secret: None,
        archive: None,
        archive_tag: None,
        template: None,
        steps: None,
        start: row.start,
        resources: row.resources.into(),
        created_at: row.created_at,
        ended_at: row.finished_at,
    };
    match row.source {
        Source::Base => Template { template: Some(BASE_TEMPLATE.to_owned()), ..bare },
        Source::Template { label, .. } => Template { template: Some(label), ..bare },
        Source::Archive { upload, tag } => Template { archive: Some(upload), archive_tag: tag, ..bare },
        Source::Registry { reference, digest, secret } => {
            Template { image: Some(reference), image_digest: digest, registry_secret: secret, ..bare }
        }
    }
}

async fn full_view(tx: &mut TenantTx<'_>, text: &str) -> ApiResult<Template> {
    let row = find(tx, text).await?;
    Ok(Template { steps: Some(tx.template_steps(&row).await?), ..view(row) })
}

/// List the versions of the team's templates
#[utoipa::path(get, path = "/v1/templates", tag = "templates", params(TemplateQuery),
    responses((status = 200, body = Page<Template>)))]
async fn list_templates(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Query(query): Query<TemplateQuery>,
) -> ApiResult<Json<Page<Template>>> {
    let TemplateQuery { name, state, limit, cursor } = query;
    name.as_deref().map(|name| validate::text("name", name, SELECTOR_BYTES)).transpose()?;
    let page = page_request(&PageQuery { limit, cursor })?;
    Ok(page_of(app.store.begin(&scope).await?.templates(name.as_deref(), state, &page).await?, view))
}

/// Get a version of a template
///
/// A bare name gives its current version or, if none is ready, its latest.
#[utoipa::path(get, path = "/v1/templates/{id}", tag = "templates",
    params(("id" = String, Path, description = "An id, `name@version` or `name`")),
    responses((status = 200, body = Template)))]
async fn get_template(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<String>,
) -> ApiResult<Json<Template>> {
    full_view(&mut app.store.begin(&scope).await?, &id).await.map(Json)
}

/// Delete a version, or by its bare name every version of a template
///
/// It cancels a build. Sandboxes that run already carry on.
#[utoipa::path(delete, path = "/v1/templates/{id}", tag = "templates",
    params(("id" = String, Path, description = "An id, `name@version` or `name`")),
    responses((status = 204, description = "It is deleted, or was already")))]
async fn delete_template(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    let mut tx = app.store.begin_exclusive(&scope).await?;
    if !tx.delete_templates(&selector(&id)?).await? {
        return Err(no_such_template(&id).into());
    }
    tx.commit().await?;
    app.store.flush_outbox();
    Ok(StatusCode::NO_CONTENT)
}

/// Read the log of a version's build
#[utoipa::path(get, path = "/v1/templates/{id}/logs", tag = "templates",
    params(("id" = String, Path, description = "An id, `name@version` or `name`"), LogQuery),
    responses((status = 200, body = String, content_type = "text/plain")))]
async fn get_template_logs(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<String>,
    Query(query): Query<LogQuery>,
) -> ApiResult<Response> {
    let template = find(&mut app.store.begin(&scope).await?, &id).await?;
    log_response(app.fleet.log(scope.tenant(), scope.team(), template.id.as_str()), query).await
}
