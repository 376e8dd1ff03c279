//! The Temporal workflows that drive every lifecycle, their activities, and the engine that runs them.
//!
//! A workflow never learns what changed, only that something did, and then reads its row again. So a signal may be
//! repeated, merged with others or cross a continue-as-new, and a history holds nothing but ids and steps.
//!
//! Running workflows outlive releases: a change to a workflow's commands goes behind `ctx.patched`, and the replay
//! test catches one that does not.

mod activities;
pub mod artifacts;
pub mod breakers;
mod engine;
mod features;
mod heartbeat;
mod housekeeping;
pub mod images;
mod options;
mod outbox;
mod pool;
mod renewal;
mod sandbox;
pub mod snapshots;
pub mod tasks;
pub mod templates;
mod tenants;
mod traced;
pub mod triggers;
pub mod volumes;
pub mod webhooks;

pub use engine::{Engine, EngineError, EngineSettings, TemporalConfig, TemporalTls};
pub use housekeeping::HousekeepingWorkflow;
pub use pool::PoolWorkflow;
pub use sandbox::SandboxWorkflow;
pub use tenants::ErasureWorkflow;

/// The task queue of all workflows. Activities that call workers run on their fleet's queue.
const WORKFLOW_QUEUE: &str = "pinfold";

fn fleet_queue(namespace: &str, runtime: pinfold_domain::Runtime) -> String {
    format!("pinfold-fleet-{namespace}-{runtime}")
}
