//! Templates: what a version is made from, and the limits on templates, uploads and pools.

mod expand;
mod login;
mod step;

use std::time::Duration;

use aws_lc_rs::digest;
pub use expand::{Expanded, expand, quote};
pub use login::Login;
use serde::{Deserialize, Serialize};
pub use step::{BuildCommand, BuildStep, CopyStep, StartCommand};
use utoipa::ToSchema;

use crate::{
    BASE_TEMPLATE, Invalid, PoolId, Resources, TemplateId,
    image::{self, Digest},
    secret, text_enum,
};

/// On the sandboxes of a build, with the version's id.
pub const BUILD_LABEL: &str = "pinfold.build";
/// Below the team's own folder.
pub const UPLOADS_FOLDER: &str = "uploads";

pub const STEPS: usize = 200;
/// A version's steps and start command, as JSON.
pub const STEPS_BYTES: usize = 1 << 20;
pub const VERSIONS_PER_TEAM: i64 = 5000;
/// Builds that run at once, and likewise imports for a sandbox's `image`. The others wait.
pub const BUILDS_PER_TEAM: i64 = 8;
pub const DEFAULT_STEP_SECONDS: f64 = 3600.0;
pub const STEP_SECONDS: f64 = 6.0 * 3600.0;
pub const DEFAULT_READY_SECONDS: f64 = 120.0;
pub const IMPORT_TIME: Duration = Duration::from_secs(3600);
/// How long a step waits for quota or room.
pub const QUEUE_TIME: Duration = Duration::from_secs(3600);
pub const BUILD_TIME: Duration = Duration::from_secs(24 * 3600);
pub const FAILED_KEPT: Duration = Duration::from_secs(7 * 86_400);
/// For a cached step, and for an image imported for a sandbox.
pub const UNUSED_KEPT: Duration = Duration::from_secs(14 * 86_400);

pub const UPLOAD_BYTES: u64 = image::STORED_BYTES;
pub const UPLOAD_BYTES_PER_TEAM: u64 = 128 << 30;
pub const UPLOADS_PER_TEAM: i64 = 10_000;
pub const UPLOAD_KEPT: Duration = Duration::from_secs(86_400);

pub const POOLS_PER_TEAM: i64 = 64;
/// The sum of `max` over a team's pools.
pub const WARM_PER_TEAM: u32 = 64;
pub const WARM_PER_TENANT: u32 = 256;

pub fn limits() -> Vec<(&'static str, f64)> {
    vec![
        ("template_steps", STEPS as f64),
        ("template_steps_bytes", STEPS_BYTES as f64),
        ("template_step_seconds", STEP_SECONDS),
        ("template_versions_per_team", VERSIONS_PER_TEAM as f64),
        ("template_builds_per_team", BUILDS_PER_TEAM as f64),
        ("upload_bytes", UPLOAD_BYTES as f64),
        ("upload_bytes_per_team", UPLOAD_BYTES_PER_TEAM as f64),
        ("uploads_per_team", UPLOADS_PER_TEAM as f64),
        ("pools_per_team", POOLS_PER_TEAM as f64),
        ("warm_sandboxes_per_team", WARM_PER_TEAM.into()),
        ("warm_sandboxes_per_tenant", WARM_PER_TENANT.into()),
    ]
}

text_enum! {
    TemplateState {
        Building = "building",
        Ready = "ready",
        Failed = "failed",
    }
}

/// What a build begins with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Source {
    Base,
    Registry {
        reference: String,
        /// `None` until the registry has said what the reference stands for.
        digest: Option<Digest>,
        secret: Option<String>,
    },
    Archive {
        upload: Digest,
        /// Chooses among several images.
        tag: Option<String>,
    },
    Template {
        id: TemplateId,
        /// `name@version`.
        label: String,
    },
}

/// All that goes into a version.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Recipe {
    pub source: Source,
    pub steps: Vec<BuildStep>,
    pub start: Option<StartCommand>,
    pub resources: Resources,
}

impl Recipe {
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.steps.len() > STEPS {
            return Err(Invalid::new("steps", format!("has {} steps; the limit is {STEPS}", self.steps.len())));
        }
        for (index, step) in self.steps.iter().enumerate() {
            step.validate(&format!("steps[{index}]"))?;
        }
        self.start.as_ref().map(StartCommand::validate).transpose()?;
        match serde_json::to_vec(&(&self.steps, &self.start)).map_or(0, |json| json.len()) {
            0..=STEPS_BYTES => Ok(()),
            size => Err(Invalid::new("steps", format!("has {size} bytes; the limit is {STEPS_BYTES}, so use uploads"))),
        }
    }

    /// The digests of the uploads that it needs.
    pub fn uploads(&self) -> Vec<&Digest> {
        let copied = self.steps.iter().filter_map(|step| step.copy.as_ref()?.upload());
        let source = if let Source::Archive { upload, .. } = &self.source { Some(upload) } else { None };
        source.into_iter().chain(copied).collect()
    }
}

/// A hash of inputs, by which a version or a step's result is found again.
pub fn fingerprint(inputs: &impl Serialize) -> [u8; 32] {
    let mut hash = [0; 32];
    // These types have only text keys, so they always serialize.
    hash.copy_from_slice(digest::digest(&digest::SHA256, &serde_json::to_vec(inputs).unwrap_or_default()).as_ref());
    hash
}

/// The templates that are built for a team when it first uses them, by each of their names.
const BUILT_IN: [(&str, &str); 3] =
    [("browser", "browser"), ("code-interpreter", "code-interpreter"), ("code-interpreter-v1", "code-interpreter")];

/// The built-in template that `name` means, unless the team has its own of that name.
pub fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, own_name)| *own_name)
}

pub fn check_name(name: &str) -> Result<(), Invalid> {
    secret::check_name("name", name)?;
    if name == BASE_TEMPLATE || name.parse::<TemplateId>().is_ok() {
        return Err(Invalid::new("name", format!("must not be `{BASE_TEMPLATE}` or look like a template's id")));
    }
    Ok(())
}

/// How a caller names a version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selector {
    Id(TemplateId),
    Version(String, i32),
    Name(String),
}

impl Selector {
    pub fn parse(text: &str) -> Self {
        let versioned = text.rsplit_once('@').and_then(|(name, version)| Some((name, version.parse().ok()?)));
        match (text.parse(), versioned) {
            (Ok(id), _) => Self::Id(id),
            (_, Some((name, version))) => Self::Version(name.to_owned(), version),
            _ => Self::Name(text.to_owned()),
        }
    }

    pub fn is_base(&self) -> bool {
        matches!(self, Self::Name(name) | Self::Version(name, crate::BASE_TEMPLATE_VERSION) if name == BASE_TEMPLATE)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TemplateEvent {
    pub template_id: TemplateId,
    pub name: String,
    pub version: i32,
    /// Why its build failed.
    pub failure_detail: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PoolEvent {
    pub pool_id: PoolId,
    pub template: String,
    pub template_version: i32,
    pub min: u32,
    pub max: u32,
}
