//! The OpenAPI document, assembled from the registrations that also make the routes.

use pinfold_contract::Problem;
use utoipa::{
    OpenApi as _,
    openapi::{
        Content, OpenApi, PathItem, Ref, RefOr, ResponseBuilder, Schema,
        path::Operation,
        security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme},
    },
};

pub const PATH: &str = "/v1/openapi.json";
const SCHEME: &str = "bearer";

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Pinfold",
        description = "Sandboxes for AI agents. Routes tagged `execs`, `files` and `ports` are also served at a sandbox's `data_url`."
    ),
    components(schemas(Problem))
)]
struct Root;

/// The spec of the control routes together with `data_routes`.
pub fn spec(data_routes: OpenApi) -> OpenApi {
    let mut spec = Root::openapi().merge_from(crate::routes::all().into_openapi()).merge_from(data_routes);
    let bearer = HttpBuilder::new()
        .scheme(HttpAuthScheme::Bearer)
        .description(Some("An API key or the operator key. Data routes also take the sandbox's token."));
    spec.components.get_or_insert_default().add_security_scheme(SCHEME, SecurityScheme::Http(bearer.build()));
    // It is flattened into other schemas, whose own fields it would forbid.
    if let Some(RefOr::T(Schema::Object(settings))) =
        spec.components.get_or_insert_default().schemas.get_mut("SecretSettings")
    {
        settings.additional_properties = None;
    }
    spec.security = Some(vec![SecurityRequirement::new(SCHEME, Vec::<String>::new())]);

    let problem = ResponseBuilder::new()
        .description("A problem. Its `code` is stable.")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for operation in spec.paths.paths.values_mut().flat_map(operations) {
        operation.responses.responses.insert("default".to_owned(), problem.clone().into());
    }
    spec
}

pub(crate) fn operations(item: &mut PathItem) -> impl Iterator<Item = &mut Operation> {
    [&mut item.get, &mut item.put, &mut item.post, &mut item.delete, &mut item.patch].into_iter().flatten()
}
