//! Getting policies and secrets to the workers that need them: with a bind, pushed after a change, and on request.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::future::join_all;
use moka::sync::Cache;
use pinfold_domain::{SandboxId, TeamId, TextMap, WorkerId, policy::Policy, secret::Scheme};
use pinfold_protocol::egress::{Grants, RefreshRequest, SandboxGrant, TeamGrant};
use pinfold_store::{ClaimedSandbox, Revisions, SandboxGrantRow};
use prost::Message;

use crate::{Connection, Fleet, FleetError};

/// How long a change waits for one worker.
const PUSH_DEADLINE: Duration = Duration::from_secs(5);
/// A refresh stops adding grants beyond this. The worker gets the rest when it next asks.
const REFRESH_BYTES: usize = 2 << 20;
const CACHE_BYTES: u64 = 64 << 20;
/// Decrypted secrets leave memory this long after their team last needed them.
const CACHE_IDLE: Duration = Duration::from_secs(30 * 60);

/// The newest grant seen of each team. Readers name the revision that they need, so a stale one is never used.
pub(crate) type TeamGrants = Cache<TeamId, Arc<TeamGrant>>;

pub(crate) fn cache() -> TeamGrants {
    let size = |_: &TeamId, grant: &Arc<TeamGrant>| u32::try_from(grant.encoded_len()).unwrap_or(u32::MAX);
    Cache::builder().weigher(size).max_capacity(CACHE_BYTES).time_to_idle(CACHE_IDLE).build()
}

impl Fleet {
    /// Returns when the connected workers that hold the team's sandboxes judge by its present policy and secrets.
    pub async fn push_team(&self, team: &TeamId) -> Result<(), FleetError> {
        self.team_grants.invalidate(team);
        let workers = self.store.workers_serving(team).await?;
        if workers.is_empty() {
            return Ok(());
        }
        let grants = Grants { teams: vec![self.load_team_grant(team).await?], sandboxes: Vec::new() };
        join_all(workers.iter().map(|worker| self.push(worker, grants.clone()))).await.into_iter().collect()
    }

    /// Returns when the sandbox's worker, if it is connected, judges by the sandbox's present policy and labels,
    /// and likewise those of its children.
    pub async fn push_sandbox(&self, id: &SandboxId) -> Result<(), FleetError> {
        for id in self.store.with_descendants(id).await? {
            if let Some((worker, grants)) = self.present_grants(&id).await? {
                self.push(&worker, grants).await?;
            }
        }
        Ok(())
    }

    /// A worker that is offline is no failure, because it refreshes as soon as it connects.
    async fn push(&self, worker: &WorkerId, grants: Grants) -> Result<(), FleetError> {
        let Some(connection) = self.reachable(worker).await? else { return Ok(()) };
        match connection.apply(grants).await {
            Err(_) if connection.link.is_closed() => Ok(()),
            outcome => outcome,
        }
    }

    /// The grants as of the claim. They cost no query while the team's has not changed.
    pub(crate) async fn grants_as_claimed(&self, sandbox: &ClaimedSandbox) -> Result<Grants, FleetError> {
        let ClaimedSandbox { row, team_id, policy, labels, .. } = sandbox;
        if sandbox.spending.parent.is_some() || sandbox.adds_headers {
            return Ok(self.present_grants(&row.id).await?.map(|(_, grants)| grants).unwrap_or_default());
        }
        let revisions = claimed_revisions(sandbox);
        Ok(Grants {
            teams: vec![self.team_grant(team_id, revisions.team).await?],
            sandboxes: vec![SandboxGrant {
                traceparent: sandbox.traceparent.clone(),
                ..sandbox_grant(&row.id, team_id, revisions.sandbox, policy.as_ref(), labels)?
            }],
        })
    }

    /// A sandbox's worker and its grants. `None` once it has begun to stop.
    pub(crate) async fn present_grants(&self, id: &SandboxId) -> Result<Option<(WorkerId, Grants)>, FleetError> {
        let Some(row) = self.store.sandbox_grant(id).await? else { return Ok(None) };
        let team = self.team_grant(&row.grantee.team_id, row.grantee.revisions.team).await?;
        let grants = Grants { teams: vec![team], sandboxes: vec![from_row(&row)?] };
        Ok(Some((row.worker_id, grants)))
    }

    /// What the worker lacks for the sandboxes that are placed on it, whatever else it names.
    pub(crate) async fn missing_grants(&self, worker: &WorkerId, held: &RefreshRequest) -> Result<Grants, FleetError> {
        let lacks = |held: Option<&u64>, revision| held.is_none_or(|held| *held < revision);
        let (mut grants, mut teams, mut bytes) = (Grants::default(), HashSet::new(), 0);
        for grantee in self.store.grantees_on(worker).await? {
            let team = &grantee.team_id;
            if lacks(held.teams.get(team.as_str()), grantee.revisions.team) && teams.insert(team.clone()) {
                let grant = self.team_grant(team, grantee.revisions.team).await?;
                bytes += grant.encoded_len();
                grants.teams.push(grant);
            }
            if lacks(held.sandboxes.get(grantee.id.as_str()), grantee.revisions.sandbox)
                && let Some(row) = self.store.sandbox_grant(&grantee.id).await?
            {
                let grant = from_row(&row)?;
                bytes += grant.encoded_len();
                grants.sandboxes.push(grant);
            }
            if bytes > REFRESH_BYTES {
                break;
            }
        }
        Ok(grants)
    }

    async fn team_grant(&self, team: &TeamId, at_least: u64) -> Result<TeamGrant, FleetError> {
        match self.team_grants.get(team) {
            Some(grant) if grant.revision >= at_least => Ok(TeamGrant::clone(&grant)),
            _ => self.load_team_grant(team).await,
        }
    }

    async fn load_team_grant(&self, team: &TeamId) -> Result<TeamGrant, FleetError> {
        // The revision is read first, so the secrets are never older than it says.
        let (policy, revision) = self.store.team_grant(team).await?;
        let named = named_secrets(&policy);
        let mut secrets = self.store.team_secrets(team).await?;
        // Any sandbox may name one of the kind `text`.
        secrets.retain(|secret| named.contains(secret.name.as_str()) || matches!(secret.scheme, Scheme::Text));
        let grant = TeamGrant {
            team_id: team.to_string(),
            revision,
            policy_json: serde_json::to_string(&policy)?,
            secrets_json: serde_json::to_string(&secrets)?,
        };
        self.team_grants.insert(team.clone(), Arc::new(grant.clone()));
        Ok(grant)
    }
}

impl Connection {
    pub(crate) async fn apply(&self, grants: Grants) -> Result<(), FleetError> {
        let mut client = self.grants.clone();
        match tokio::time::timeout(PUSH_DEADLINE, client.apply(grants)).await {
            Ok(outcome) => outcome.map(drop).map_err(|status| FleetError::Call(status.into())),
            Err(_) => Err(FleetError::Slow(PUSH_DEADLINE)),
        }
    }
}

pub(crate) fn claimed_revisions(sandbox: &ClaimedSandbox) -> Revisions {
    Revisions { sandbox: sandbox.grant_revision.unsigned_abs(), team: sandbox.team_grant_revision.unsigned_abs() }
}

fn named_secrets(policy: &Policy) -> HashSet<&str> {
    let of_rules = policy.rules.iter().flatten().map(|rule| &rule.secret);
    let of_git = policy.git.iter().flatten().map(|entry| &entry.secret);
    of_rules.chain(of_git).filter_map(Option::as_deref).collect()
}

fn from_row(row: &SandboxGrantRow) -> serde_json::Result<SandboxGrant> {
    let SandboxGrantRow { grantee, policy, labels, parents, .. } = row;
    let parents = parents.iter().map(|up| sandbox_grant(&up.id, &grantee.team_id, 0, up.policy.as_ref(), &up.labels));
    let own = sandbox_grant(&grantee.id, &grantee.team_id, grantee.revisions.sandbox, policy.as_ref(), labels)?;
    let headers_json = row.headers_json.as_ref().map(|json| json.expose().to_owned());
    Ok(SandboxGrant {
        headers_json,
        parents: parents.collect::<Result<_, _>>()?,
        traceparent: row.traceparent.clone(),
        ..own
    })
}

fn sandbox_grant(
    id: &SandboxId,
    team: &TeamId,
    revision: u64,
    policy: Option<&Policy>,
    labels: &TextMap,
) -> serde_json::Result<SandboxGrant> {
    Ok(SandboxGrant {
        sandbox_id: id.to_string(),
        team_id: team.to_string(),
        revision,
        policy_json: policy.map(serde_json::to_string).transpose()?,
        labels: labels.clone(),
        ..SandboxGrant::default()
    })
}
