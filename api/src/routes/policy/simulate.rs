//! Reads a team's recorded traffic a page at a time, for [`Replay`] to judge.

use std::time::{Duration, Instant};

use axum::extract::State;
use pinfold_contract::{
    Problem,
    extract::Json,
    policy::{SimulatePolicy, Simulation},
};
use pinfold_domain::{limits, policy::Owner, validate};
use pinfold_store::AuditFilter;

use super::{compile, find_team, replay::Replay};
use crate::{App, auth::Member, error::ApiResult};

/// A page also brings the policies of its sandboxes into memory.
const PAGE_EVENTS: u32 = 250;
/// No page starts after this, so that a reply comes before a client gives up.
const DEADLINE: Duration = Duration::from_secs(15);

/// List the recorded requests that a draft would decide differently
///
/// Each is judged by the team's policy in force and by the draft, with its sandbox's present labels and policy.
/// Bodies and headers are not recorded, so a request that comes to a condition on either is listed as unknown.
#[utoipa::path(post, path = "/v1/policy/simulate", tag = "policy", request_body = SimulatePolicy,
    responses((status = 200, body = Simulation)))]
pub async fn simulate_policy(
    Member(scope): Member,
    State(app): State<App>,
    Json(request): Json<SimulatePolicy>,
) -> ApiResult<Json<Simulation>> {
    let started = Instant::now();
    request.policy.validate_at("policy", Owner::Team)?;
    let limit = request.limit.unwrap_or(limits::DEFAULT_SIMULATED_EVENTS);
    let mut left = validate::within("limit", limit, 1..=limits::SIMULATED_EVENTS)?;
    let mut tx = app.store.begin(&scope).await?;
    let team = find_team(&mut tx, request.team_id.as_ref().unwrap_or(scope.team())).await?;
    if let Some(id) = &request.sandbox_id {
        tx.sandbox_policies(&team, &[id.as_str()]).await?.pop().ok_or_else(|| Problem::no_such_sandbox(id))?;
    }
    let current = tx.team_policy(&team).await?;
    tx.commit().await?;

    let mut replay = Replay::new(compile(&current)?, compile(&request.policy)?, app.fleet.package_sources());
    let mut filter = AuditFilter {
        team: Some(team.id.clone()),
        sandbox: request.sandbox_id,
        kinds: Replay::KINDS.map(str::to_owned).into(),
        since: request.since.map(|since| since.max(chrono::DateTime::UNIX_EPOCH)),
        newest_first: true,
        ..AuditFilter::default()
    };
    loop {
        let page = app.audit.list(&scope, &filter, left.min(PAGE_EVENTS)).await?;
        let ids: Vec<_> = page.entries.iter().filter_map(|entry| entry.event.sandbox_id.as_deref()).collect();
        let sandboxes = app.store.begin(&scope).await?.sandbox_policies(&team, &ids).await?;
        filter.after = page.next;
        left = left.saturating_sub(PAGE_EVENTS.min(page.entries.len().try_into().unwrap_or(u32::MAX)));
        let judge_page = move || replay.page(page.entries, &sandboxes).map(|()| replay);
        replay = tokio::task::spawn_blocking(judge_page).await.map_err(|panic| Problem::internal(&panic))??;
        if filter.after.is_none() || left == 0 || started.elapsed() > DEADLINE {
            return Ok(Json(Simulation { complete: filter.after.is_none(), ..replay.finish() }));
        }
    }
}
