//! The control routes. One registration gives both a route and its part of the spec.

mod abilities;
mod api_keys;
mod approvals;
mod artifacts;
mod audit;
mod breakers;
mod budgets;
pub mod create_sandbox;
mod manifests;
mod platform;
mod policy;
mod previews;
mod run_states;
pub mod sandboxes;
pub mod secrets;
mod session;
pub mod snapshots;
mod stats;
mod tasks;
mod teams;
pub mod templates;
mod tenants;
mod triggers;
mod usage;
pub mod volumes;
mod webhooks;
mod worker_link;
mod workers;

pub use sandboxes::{find_sandbox, not_running};
use utoipa_axum::{router::OpenApiRouter, routes};
pub use worker_link::connect_worker;

use crate::App;

pub fn all() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(platform::check_health))
        .routes(routes!(platform::check_readiness))
        .routes(routes!(platform::get_capabilities))
        .routes(routes!(tenants::create_tenant, tenants::list_tenants))
        .routes(routes!(tenants::get_tenant, tenants::delete_tenant))
        .routes(routes!(tenants::set_tenant_quota))
        .routes(routes!(teams::get_me))
        .routes(routes!(teams::create_team, teams::list_teams))
        .routes(routes!(teams::get_team))
        .routes(routes!(teams::get_team_quota, teams::set_team_quota))
        .routes(routes!(policy::get_team_policy, policy::set_team_policy))
        .routes(routes!(policy::get_policy_presets))
        .routes(routes!(policy::test::test_policy))
        .routes(routes!(policy::simulate::simulate_policy))
        .routes(routes!(api_keys::create_api_key, api_keys::list_api_keys))
        .routes(routes!(api_keys::get_api_key, api_keys::revoke_api_key))
        .routes(routes!(secrets::list_secrets))
        .routes(routes!(secrets::put_secret, secrets::get_secret, secrets::delete_secret))
        .routes(routes!(create_sandbox::create_sandbox, sandboxes::list_sandboxes))
        .routes(routes!(sandboxes::get_sandbox, sandboxes::update_sandbox, sandboxes::release_sandbox))
        .routes(routes!(sandboxes::create_sandbox_token))
        .routes(routes!(approvals::list_approvals))
        .routes(routes!(approvals::get_approval))
        .routes(routes!(approvals::allow_approval))
        .routes(routes!(approvals::deny_approval))
        .routes(routes!(audit::list_audit_events))
        .routes(routes!(audit::get_audit_key))
        .routes(routes!(audit::export_audit_log))
        .routes(routes!(audit::verify_audit_log))
        .merge(snapshots::routes())
        .merge(templates::routes())
        .merge(volumes::routes())
        .merge(artifacts::routes())
        .merge(run_states::routes())
        .merge(previews::routes())
        .merge(tasks::routes())
        .merge(triggers::routes())
        .merge(webhooks::routes())
        .merge(breakers::routes())
        .merge(budgets::routes())
        .merge(usage::routes())
        .merge(workers::routes())
        .merge(session::routes())
        .merge(stats::routes())
}
