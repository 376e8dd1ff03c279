//! What the platform has to offer: pools, workers, runtimes and limits.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use pinfold_domain::{PoolId, QuotaUse, Runtime, TeamId, WorkerId, WorkerKeyId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::sandbox::{ResourceRequest, SandboxResources};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub id: PoolId,
    /// Null for the operator's pool of `base`, which serves every team.
    pub team_id: Option<TeamId>,
    pub template: String,
    /// The version that it holds now.
    pub template_version: i32,
    /// Whether it moves to whichever version the name means.
    pub follows: bool,
    pub runtime: Runtime,
    pub namespace: String,
    pub resources: SandboxResources,
    pub min: u32,
    pub max: u32,
    /// The size that recent demand calls for.
    pub target: u32,
    /// Sandboxes that a create can take now.
    pub ready: u32,
    /// Sandboxes on their way to being ready.
    pub starting: u32,
    pub created_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreatePool {
    /// `name`, which the pool follows from version to version, or `name@version`.
    pub template: String,
    /// The default is `gvisor`.
    pub runtime: Option<Runtime>,
    /// The default is 1, or 0 if `max` is.
    pub min: Option<u32>,
    /// The default is `min`.
    pub max: Option<u32>,
    /// The default is the template's.
    pub resources: Option<ResourceRequest>,
}

/// What is left out stays, except that the other bound gives way to the one that is given.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdatePool {
    pub template: Option<String>,
    pub min: Option<u32>,
    pub max: Option<u32>,
    /// `{}` goes back to the template's.
    pub resources: Option<ResourceRequest>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Worker {
    pub id: WorkerId,
    pub hostname: String,
    pub version: String,
    pub namespace: String,
    pub runtimes: Vec<Runtime>,
    /// How many it has of each type.
    pub gpus: BTreeMap<String, u32>,
    pub data_url: String,
    pub connected: bool,
    pub draining: bool,
    pub capacity: QuotaUse,
    /// What its sandboxes hold, warm ones included.
    pub used: QuotaUse,
    pub last_seen_at: DateTime<Utc>,
    pub created_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Capabilities {
    pub version: String,
    pub limits: BTreeMap<String, f64>,
    /// The runtimes that workers offer to the caller's team.
    pub runtimes: Vec<RuntimeCapabilities>,
    /// Likewise.
    pub gpu_types: Vec<String>,
    /// The domain beneath which `PORT-ID` names a port of a sandbox. Without previews, it resolves nowhere.
    pub sandbox_domain: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RuntimeCapabilities {
    pub name: Runtime,
    pub features: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// `ok`, or `degraded` while warm creates and commands work and something else does not.
    pub status: String,
    /// With `degraded`: what cannot be reached, such as `temporal`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateWorkerKey {
    /// For the operator, any; the default is `default`. For a tenant, only `own`, which is the default.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct WorkerKeyInfo {
    pub id: WorkerKeyId,
    /// A tenant's own namespace is named by the tenant's id.
    pub namespace: String,
    pub name: Option<String>,
    /// The first characters of the key.
    pub hint: String,
    pub created_at: DateTime<Utc>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct NewWorkerKey {
    #[serde(flatten)]
    pub info: WorkerKeyInfo,
    /// It cannot be read again.
    pub worker_key: String,
}
