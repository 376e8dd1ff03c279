//! Templates, and the uploads that their builds are fed.

use chrono::{DateTime, Utc};
use pinfold_domain::{
    TemplateId,
    image::Digest,
    template::{BuildStep, StartCommand, TemplateState},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::sandbox::{ResourceRequest, SandboxResources};

/// Give at most one of `image`, `archive` and `template`. Without any, it builds on `base`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateTemplate {
    pub name: String,
    /// An image in a registry.
    pub image: Option<String>,
    /// The team's secret that opens the registry. The default is a `basic` one whose `hosts` name that very host.
    pub registry_secret: Option<String>,
    /// The digest of an upload that is an OCI or `docker save` archive.
    #[schema(value_type = Option<String>)]
    pub archive: Option<Digest>,
    /// Chooses among several images in the archive.
    pub archive_tag: Option<String>,
    /// `name` or `name@version` of a template to build on.
    pub template: Option<String>,
    pub steps: Option<Vec<BuildStep>>,
    pub start: Option<StartCommand>,
    /// For the build, and the default for the template's sandboxes.
    pub resources: Option<ResourceRequest>,
    /// Makes a new version and runs every step again.
    pub no_cache: Option<bool>,
    /// Builds the built-in template of this name, `code-interpreter` or `browser`, ahead of its first use.
    pub built_in: Option<bool>,
}

/// One version of a template.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Template {
    pub id: TemplateId,
    pub name: String,
    pub version: i32,
    pub state: TemplateState,
    /// Whether the bare name means this version.
    pub current: bool,
    /// Whether it was made for a sandbox's `image`.
    pub implicit: bool,
    /// Why the build failed, for people.
    pub failure_detail: Option<String>,
    pub image: Option<String>,
    /// What `image` stood for.
    #[schema(value_type = Option<String>)]
    pub image_digest: Option<Digest>,
    pub registry_secret: Option<String>,
    #[schema(value_type = Option<String>)]
    pub archive: Option<Digest>,
    pub archive_tag: Option<String>,
    /// `base`, or the `name@version` that it is built on.
    pub template: Option<String>,
    /// Null in lists.
    pub steps: Option<Vec<BuildStep>>,
    pub start: Option<StartCommand>,
    pub resources: SandboxResources,
    pub created_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TemplateQuery {
    pub name: Option<String>,
    pub state: Option<TemplateState>,
    /// The most items to return: 100 by default, 1,000 at most.
    pub limit: Option<u32>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Upload {
    /// `sha256:` and the hash of its bytes.
    #[schema(value_type = String)]
    pub digest: Digest,
    pub size: u64,
    /// A day after it was last sent or named in a build.
    pub expires_at: DateTime<Utc>,
}
