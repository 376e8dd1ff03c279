//! Snapshots and forks.

use chrono::{DateTime, Utc};
pub use pinfold_domain::snapshot::{SnapshotKind, SnapshotState};
use pinfold_domain::{Runtime, SandboxId, SnapshotId, TextMap};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::sandbox::{Sandbox, SandboxResources};

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateSnapshot {
    /// The default is `memory`.
    pub kind: Option<SnapshotKind>,
    /// To find it by. Several snapshots may have the same name.
    pub name: Option<String>,
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    pub labels: Option<TextMap>,
    /// How long it is kept. The default is 30 days.
    pub retention_seconds: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub id: SnapshotId,
    /// The sandbox that it was taken of, which it outlives.
    pub sandbox_id: SandboxId,
    pub kind: SnapshotKind,
    pub state: SnapshotState,
    /// Why it failed, for people.
    pub failure_detail: Option<String>,
    pub name: Option<String>,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub labels: TextMap,
    pub runtime: Runtime,
    /// The build of the runtime that a memory snapshot needs.
    pub runtime_build: Option<String>,
    pub resources: SandboxResources,
    /// What it adds to the object store. Null until it is ready.
    pub stored_bytes: Option<u64>,
    pub created_at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
}

/// Also takes any number of `label=key=value`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SnapshotQuery {
    pub sandbox_id: Option<SandboxId>,
    pub name: Option<String>,
    /// The most items to return: 100 by default, 1,000 at most.
    pub limit: Option<u32>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkSandbox {
    /// For each fork. What they use also counts against the source's budget.
    pub budget: Option<pinfold_domain::budget::Budget>,
    /// The default is 1.
    pub count: Option<u32>,
    /// Added to the source's labels.
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    pub labels: Option<TextMap>,
    /// The default is the source's. It counts from the fork.
    pub ttl_seconds: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Forks {
    pub items: Vec<Sandbox>,
}
