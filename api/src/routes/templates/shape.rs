//! From what a create names to the shape of its sandbox.

use std::time::Duration;

use pinfold_contract::sandbox::ResourceRequest;
use pinfold_domain::{Invalid, Resources, Runtime, Shape, template::Recipe};
use pinfold_store::{
    Scope,
    templates::{NewTemplate, TemplateRow},
};

use super::{
    create::{registry_source, version_for},
    find, find_ready, selector,
};
use crate::{App, error::ApiResult};

/// After this the sandbox is made anyway, so that it can be seen and released while its registry stalls.
const REGISTRY_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) async fn resolve(
    app: &App,
    scope: &Scope,
    template: Option<String>,
    image: Option<String>,
    runtime: Runtime,
    resources: Option<ResourceRequest>,
) -> ApiResult<Shape> {
    let resources = resources.unwrap_or_default();
    let base = Shape::base(scope.namespace(), runtime, resources.resolve()?);
    let row = match (template, image) {
        (Some(_), Some(_)) => return Err(Invalid::new("image", "cannot be given together with `template`").into()),
        (Some(text), None) if !selector(&text)?.is_base() => match super::built_in::obtain(app, scope, &text).await? {
            Some(row) => row,
            None => find_ready(&mut app.store.begin(scope).await?, &text).await?,
        },
        (None, Some(image)) => implicit_template(app, scope, &image).await?,
        _ => return Ok(base),
    };
    shape_of(scope, &row, runtime, resources)
}

async fn implicit_template(app: &App, scope: &Scope, image: &str) -> ApiResult<TemplateRow> {
    let reference = app.fleet.registries().parse("image", image)?;
    let source = registry_source(app, scope, &reference, None, REGISTRY_PATIENCE).await?;
    let recipe = Recipe { source, steps: Vec::new(), start: None, resources: Resources::default() };
    let new = NewTemplate { name: reference.to_string(), implicit: true, built_in: false, recipe, no_cache: false };
    let mut tx = app.store.begin_exclusive(scope).await?;
    let id = version_for(&mut tx, &new).await?;
    let row = find(&mut tx, id.as_str()).await?;
    tx.commit().await?;
    app.store.flush_outbox();
    Ok(row)
}

/// The request, with what it leaves out taken from `defaults`.
pub(super) fn fill(request: ResourceRequest, defaults: Resources) -> Result<Resources, Invalid> {
    let mut filled = request;
    filled.cpus.get_or_insert(defaults.cpus());
    filled.memory_mib.get_or_insert(defaults.memory_mib);
    filled.disk_mib.get_or_insert(defaults.disk_mib);
    filled.resolve()
}

pub(super) fn shape_of(
    scope: &Scope,
    row: &TemplateRow,
    runtime: Runtime,
    request: ResourceRequest,
) -> ApiResult<Shape> {
    let resources = fill(request, row.resources)?;
    // Its service has sized itself to the machine that it found, and only gVisor can restore it.
    if row.start.is_some() && (resources, runtime) != (row.resources, Runtime::Gvisor) {
        let field = if resources == row.resources { "runtime" } else { "resources" };
        let reason = format!(
            "must be left out or be as `{}@{}` was built, because its sandboxes start from a memory snapshot",
            row.name, row.version
        );
        return Err(Invalid::new(field, reason).into());
    }
    let namespace = scope.namespace().to_owned();
    Ok(Shape {
        namespace,
        runtime,
        template: row.id.to_string(),
        template_version: row.version,
        resources,
        gpu_type: None,
    })
}
