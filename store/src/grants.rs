//! What workers' proxies must know of teams and sandboxes, and the CA that sandboxes trust.

use pinfold_domain::{SandboxId, TeamId, TextMap, WorkerId, policy::Policy, secret::SecretValue};
use sqlx::{FromRow, Row, postgres::PgRow, types::Json};

use crate::{Result, Store, columns::Columns};

/// The `grant_revision` of a sandbox and of its team.
#[derive(Debug, Clone, Copy)]
pub struct Revisions {
    pub sandbox: u64,
    pub team: u64,
}

/// A claimed sandbox that is on a worker and has not begun to stop.
#[derive(Debug, Clone)]
pub struct Grantee {
    pub id: SandboxId,
    pub team_id: TeamId,
    pub revisions: Revisions,
}

#[derive(Debug, Clone)]
pub struct SandboxGrantRow {
    pub grantee: Grantee,
    pub worker_id: WorkerId,
    pub policy: Option<Policy>,
    pub labels: TextMap,
    pub parents: Vec<ParentGrant>,
    pub traceparent: Option<String>,
    /// Empty if it cannot be decrypted, which a worker takes for a grant that allows nothing.
    pub headers_json: Option<SecretValue>,
}

#[derive(Debug, Clone, serde::Deserialize)]
pub struct ParentGrant {
    pub id: SandboxId,
    pub policy: Option<Policy>,
    pub labels: TextMap,
}

/// Selects [`Grantee`]s, with more columns and one more condition.
macro_rules! grantees {
    ($more:literal, $condition:literal) => {
        concat!(
            "SELECT s.id, s.team_id, s.grant_revision, t.grant_revision AS team_grant_revision",
            $more,
            " FROM sandboxes s JOIN teams t ON t.id = s.team_id
              WHERE state <> 'stopped' AND state <> 'stopping' AND state <> 'paused' AND ",
            $condition
        )
    };
}

impl FromRow<'_, PgRow> for Grantee {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let revision = |column| row.try_get(column).map(i64::unsigned_abs);
        let revisions = Revisions { sandbox: revision("grant_revision")?, team: revision("team_grant_revision")? };
        Ok(Self { id: row.parsed("id")?, team_id: row.parsed("team_id")?, revisions })
    }
}

impl FromRow<'_, PgRow> for SandboxGrantRow {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            grantee: Grantee::from_row(row)?,
            worker_id: row.parsed("worker_id")?,
            policy: row.try_get::<Option<Json<Policy>>, _>("policy")?.map(|Json(policy)| policy),
            labels: row.json("labels")?,
            parents: row.json("parents")?,
            traceparent: row.try_get("traceparent")?,
            headers_json: row.try_get::<bool, _>("adds_headers")?.then(|| SecretValue::new("")),
        })
    }
}

impl Store {
    pub async fn grantees_on(&self, worker: &WorkerId) -> Result<Vec<Grantee>> {
        Ok(sqlx::query_as(grantees!("", "worker_id = $1")).bind(worker.as_str()).fetch_all(&self.owner).await?)
    }

    /// `None` unless the sandbox is a [`Grantee`].
    pub async fn sandbox_grant(&self, id: &SandboxId) -> Result<Option<SandboxGrantRow>> {
        let query = sqlx::query_as(grantees!(", worker_id, s.policy, labels, traceparent, adds_headers, (
                WITH RECURSIVE above AS (
                    SELECT id, parent_id, policy, labels FROM sandboxes WHERE id = s.parent_id
                    UNION ALL SELECT p.id, p.parent_id, p.policy, p.labels FROM sandboxes p, above WHERE p.id = above.parent_id
                ) SELECT coalesce(json_agg(above), '[]') FROM above
            ) AS parents", "s.id = $1"));
        let mut grant: Option<SandboxGrantRow> = query.bind(id.as_str()).fetch_optional(&self.owner).await?;
        // After the revision, so that they are never older than it says.
        if let Some(json) = grant.as_mut().and_then(|grant| grant.headers_json.as_mut())
            && let Some(stored) = self.signing_secrets(id.as_str()).await?.into_iter().flatten().next()
        {
            *json = stored;
        }
        Ok(grant)
    }

    pub async fn with_descendants(&self, id: &SandboxId) -> Result<Vec<SandboxId>> {
        let sql = "WITH RECURSIVE below (id) AS (
                       SELECT $1::text UNION ALL SELECT s.id FROM sandboxes s, below
                       WHERE parent_id = below.id AND state NOT IN ('stopping', 'stopped')
                   ) SELECT id FROM below";
        Ok(sqlx::query(sql).bind(id.as_str()).try_map(|row: PgRow| row.parsed("id")).fetch_all(&self.owner).await?)
    }

    /// The team's policy and its `grant_revision`.
    pub async fn team_grant(&self, team: &TeamId) -> Result<(Policy, u64)> {
        let query = sqlx::query_as("SELECT policy, grant_revision FROM teams WHERE id = $1").bind(team.as_str());
        let (Json(policy), revision): (_, i64) = query.fetch_one(&self.owner).await?;
        Ok((policy, revision.unsigned_abs()))
    }

    /// The workers that hold a [`Grantee`] of the team.
    pub async fn workers_serving(&self, team: &TeamId) -> Result<Vec<WorkerId>> {
        let sql = "SELECT DISTINCT worker_id FROM sandboxes
                   WHERE tenant_id = (SELECT tenant_id FROM teams WHERE id = $1) AND team_id = $1
                     AND state NOT IN ('paused', 'stopping', 'stopped')";
        let query = sqlx::query(sql).bind(team.as_str()).try_map(|row: PgRow| row.parsed("worker_id"));
        Ok(query.fetch_all(&self.owner).await?)
    }

    /// Gives the sealed CA that is kept for this master key, which is `candidate` if there was none.
    pub async fn adopt_authority(&self, master_key_id: &[u8], candidate: &[u8]) -> Result<Vec<u8>> {
        // Unlike DO NOTHING, an update returns the row that another server is inserting at this moment.
        let sql = "INSERT INTO sandbox_authorities (master_key_id, sealed) VALUES ($1, $2)
                   ON CONFLICT (master_key_id) DO UPDATE SET sealed = sandbox_authorities.sealed RETURNING sealed";
        Ok(sqlx::query_scalar(sql).bind(master_key_id).bind(candidate).fetch_one(&self.owner).await?)
    }
}
