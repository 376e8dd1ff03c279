//! Figures over time, for charts.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Debug, Clone, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatsQuery {
    /// How far back to look: 60 to 604,800 [default: 3,600]
    pub window_seconds: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    pub step_seconds: u32,
    /// Oldest first.
    pub points: Vec<StatsPoint>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct StatsPoint {
    /// The end of the step.
    pub time: DateTime<Utc>,
    /// At that time. A sandbox that has since been resumed counts as having run through its pause.
    pub running: u64,
    pub created: u64,
    /// From the claim until the sandbox could run a command.
    pub create_p50_seconds: Option<f64>,
    pub create_p99_seconds: Option<f64>,
    /// Requests that the proxy refused.
    pub denied: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SandboxMetrics {
    /// Oldest first.
    pub samples: Vec<MetricSample>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct MetricSample {
    pub time: DateTime<Utc>,
    /// The cores in use, on average since the sample before.
    pub cpus: f64,
    pub memory_bytes: u64,
    /// What it has written to its own disk.
    #[serde(default)]
    pub disk_bytes: u64,
}

pub const METRICS_PATH: &str = "/v1/sandboxes/{id}/metrics";
