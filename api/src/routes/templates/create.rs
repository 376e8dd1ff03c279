//! Making a version, or finding the one that has the same inputs.

use std::time::Duration;

use axum::{extract::State, http::StatusCode};
use pinfold_contract::{
    Code,
    extract::{IdempotencyKey, Json},
    template::{CreateTemplate, Template},
};
use pinfold_domain::{
    BASE_TEMPLATE, Invalid, Resources, TemplateId,
    audit::AuditData,
    image::{self, Reference},
    secret,
    template::{self, Login, Recipe, Source, VERSIONS_PER_TEAM},
    validate,
};
use pinfold_images::Credentials;
use pinfold_store::{Attempt, Scope, TenantTx, templates::NewTemplate};

use super::{find_ready, full_view, selector, shape::fill};
use crate::{
    App,
    auth::Member,
    error::{ApiResult, refuse},
    idempotency::{self, KeyHeader},
};

/// After this the build asks the registry itself.
const REGISTRY_PATIENCE: Duration = Duration::from_secs(10);

/// Build a version of a template
///
/// The same inputs give the same version again, unless its build failed, and make it the one that the name means.
#[utoipa::path(post, path = "/v1/templates", tag = "templates", params(KeyHeader), request_body = CreateTemplate,
    responses((status = 202, body = Template)))]
pub async fn create_template(
    Member(scope): Member,
    State(app): State<App>,
    key: IdempotencyKey,
    Json(request): Json<CreateTemplate>,
) -> ApiResult<(StatusCode, Json<Template>)> {
    let attempt = idempotency::attempt("templates", key, &request)?;
    // A repeat must not depend on what the registry says by now.
    if let Some(earlier) = made_earlier(&mut app.store.begin(&scope).await?, attempt.as_ref()).await? {
        return Ok((StatusCode::ACCEPTED, Json(earlier)));
    }
    let new = plan(&app, &scope, request).await?;
    let mut tx = app.store.begin_exclusive(&scope).await?;
    if let Some(earlier) = made_earlier(&mut tx, attempt.as_ref()).await? {
        return Ok((StatusCode::ACCEPTED, Json(earlier)));
    }
    let id = version_for(&mut tx, &new).await?;
    tx.remember(attempt.as_ref(), id.as_str().as_bytes()).await?;
    let template = full_view(&mut tx, id.as_str()).await?;
    tx.commit().await?;
    app.store.flush_outbox();
    Ok((StatusCode::ACCEPTED, Json(template)))
}

async fn made_earlier(tx: &mut TenantTx<'_>, attempt: Option<&Attempt>) -> ApiResult<Option<Template>> {
    let Some(earlier) = tx.earlier(attempt).await? else { return Ok(None) };
    full_view(tx, &String::from_utf8_lossy(&idempotency::outcome(earlier)?)).await.map(Some)
}

async fn plan(app: &App, scope: &Scope, request: CreateTemplate) -> ApiResult<NewTemplate> {
    let CreateTemplate {
        name,
        image,
        registry_secret,
        archive,
        archive_tag,
        template,
        steps,
        start,
        resources,
        no_cache,
        built_in,
    } = request;
    template::check_name(&name)?;
    if built_in == Some(true) {
        let sources =
            [image.is_some(), registry_secret.is_some(), archive.is_some(), archive_tag.is_some(), template.is_some()];
        if sources.contains(&true) || steps.is_some() || start.is_some() || resources.is_some() {
            return Err(Invalid::new("built_in", "takes only `name` and `no_cache`").into());
        }
        let name = template::built_in(&name)
            .ok_or_else(|| Invalid::new("name", "must be `code-interpreter` or `browser` with `built_in`"))?;
        return Ok(NewTemplate { no_cache: no_cache.unwrap_or(false), ..super::built_in::new_template(name) });
    }
    let resources = resources.unwrap_or_default();
    let mut recipe =
        Recipe { source: Source::Base, steps: steps.unwrap_or_default(), start, resources: resources.resolve()? };
    recipe.validate()?;
    if registry_secret.is_some() && image.is_none() {
        return Err(Invalid::new("registry_secret", "needs `image`").into());
    }
    if archive_tag.is_some() && archive.is_none() {
        return Err(Invalid::new("archive_tag", "needs `archive`").into());
    }
    registry_secret.as_deref().map(|name| secret::check_name("registry_secret", name)).transpose()?;
    archive_tag.as_deref().map(|tag| validate::text("archive_tag", tag, image::REFERENCE_BYTES)).transpose()?;
    match (image, archive, template) {
        (None, None, None) => {}
        (Some(image), None, None) if image == BASE_TEMPLATE => {}
        (Some(image), None, None) => {
            let reference = app.fleet.registries().parse("image", &image)?;
            recipe.source =
                registry_source(app, scope, &reference, registry_secret.as_deref(), REGISTRY_PATIENCE).await?;
        }
        (None, Some(upload), None) => recipe.source = Source::Archive { upload, tag: archive_tag },
        (None, None, Some(parent)) if selector(&parent)?.is_base() => {}
        (None, None, Some(parent)) => {
            let parent = find_ready(&mut app.store.begin(scope).await?, &parent).await?;
            let inherited: Resources = fill(resources, parent.resources)?;
            let source = Source::Template { label: format!("{}@{}", parent.name, parent.version), id: parent.id };
            recipe = Recipe { source, resources: inherited, ..recipe };
        }
        _ => return Err(Invalid::new("image", "excludes `archive` and `template`, as they do each other").into()),
    }
    Ok(NewTemplate { name, implicit: false, built_in: false, recipe, no_cache: no_cache.unwrap_or(false) })
}

/// Asks the registry what the reference stands for. One that is slow or down is left to the build.
pub(super) async fn registry_source(
    app: &App,
    scope: &Scope,
    reference: &Reference,
    secret: Option<&str>,
    patience: Duration,
) -> ApiResult<Source> {
    let login = Login::find(&app.store.team_secrets(scope.team()).await?, secret, reference.host())?;
    let secret = login.as_ref().map(|login| login.secret.clone());
    if let Some(name) = secret.clone() {
        let mut tx = app.store.begin(scope).await?;
        tx.audit(scope.team(), None, AuditData::SecretUsed { name, host: reference.host().to_owned() }).await?;
        tx.commit().await?;
    }
    let credentials = login.map(Credentials::from);
    let registries = app.fleet.registries();
    let asked = pinfold_images::resolve(app.fleet.outbound(), &registries, reference, credentials.as_ref());
    let digest = match tokio::time::timeout(patience, asked).await {
        Ok(Err(error)) if !error.is_passing() => return refuse(Code::InvalidImage, error.to_string()),
        Ok(answer) => answer.ok(),
        Err(_) => None,
    };
    Ok(Source::Registry { reference: reference.to_string(), digest, secret })
}

/// Needs an exclusive transaction.
pub(super) async fn version_for(tx: &mut TenantTx<'_>, new: &NewTemplate) -> ApiResult<TemplateId> {
    if !new.no_cache
        && let Some(id) = tx.reuse_template(new).await?
    {
        return Ok(id);
    }
    if tx.count_templates().await? >= VERSIONS_PER_TEAM {
        return refuse(
            Code::LimitReached,
            format!("a team may have {VERSIONS_PER_TEAM} template versions; delete some"),
        );
    }
    if let Source::Template { id, .. } = &new.recipe.source {
        find_ready(tx, id.as_str()).await?;
    }
    for digest in new.recipe.uploads() {
        if tx.renew_upload(digest).await?.is_none() {
            let is_source = matches!(&new.recipe.source, Source::Archive { upload, .. } if upload == digest);
            let reason = format!("names {digest}, which is none of the team's uploads; send it to `POST /v1/uploads`");
            return Err(Invalid::new(if is_source { "archive" } else { "steps" }, reason).into());
        }
    }
    Ok(tx.create_template(new).await?)
}
