//! What the E2B adapter keeps beside the native rows.

mod builds;

use std::time::Duration;

pub use builds::{BuildRow, NameRow};
use pinfold_domain::{
    ApiKeyId, SandboxId, TextMap,
    policy::Policy,
    secret::{HeaderRules, SecretValue},
    snapshot::SnapshotKind,
};
use serde::{Deserialize, Serialize};
use sqlx::{Row, postgres::PgRow, types::Json};

use crate::{
    ClaimedSandbox, Result, Store, TenantTx,
    columns::{Columns, parse},
};

/// The `e2b` column. Fields may be added, with defaults, and never renamed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Options {
    /// Anonymous visitors of its ports are audited under this key.
    pub created_by: ApiKeyId,
    pub is_public: bool,
    pub masked_host: Option<String>,
    pub auto_resume: bool,
    pub expiry_saves: SnapshotKind,
    pub allow_internet_access: Option<bool>,
    /// The network settings as they are shown, without credentials.
    pub network: serde_json::Map<String, serde_json::Value>,
}

/// What a claim of the adapter's adds.
#[derive(Debug, Clone)]
pub struct Extras {
    pub options: Options,
    pub headers: HeaderRules,
}

impl TenantTx<'_> {
    pub(crate) async fn add_extras(&mut self, sandbox: &mut ClaimedSandbox, extras: &Extras) -> Result<()> {
        let (id, options) = (&sandbox.row.id, &extras.options);
        sandbox.adds_headers = !extras.headers.0.is_empty();
        if sandbox.adds_headers {
            self.store_headers(id, &extras.headers).await?;
        }
        sqlx::query(
            "UPDATE sandboxes SET e2b = $2, auto_resume = $3, expiry_saves = $4, adds_headers = $5,
                 e2b_key_ids = array_remove(ARRAY[$6], NULL) WHERE id = $1",
        )
        .bind(id.as_str())
        .bind(Json(options))
        .bind(options.auto_resume)
        .bind(options.expiry_saves.as_str())
        .bind(sandbox.adds_headers)
        .bind(self.scope.key().map(ApiKeyId::as_str))
        .execute(&mut *self.tx)
        .await?;
        sandbox.e2b = Some(options.clone());
        Ok(())
    }

    async fn store_headers(&mut self, id: &SandboxId, headers: &HeaderRules) -> Result<()> {
        let json = serde_json::to_string(headers).map_err(|error| sqlx::Error::Encode(error.into()))?;
        self.set_signing_secret(id.as_str(), &SecretValue::new(json), Duration::ZERO).await.map(drop)
    }

    /// Replaces a locked sandbox's policy and headers, and leaves its TTL alone.
    pub async fn set_network(
        &mut self,
        id: &SandboxId,
        policy: &Policy,
        headers: &HeaderRules,
        options: Option<&Options>,
    ) -> Result<()> {
        if headers.0.is_empty() {
            self.delete_signing_secrets(id.as_str()).await?;
        } else {
            self.store_headers(id, headers).await?;
        }
        let sql = "UPDATE sandboxes SET policy = $2, adds_headers = $3, e2b = $4, grant_revision = grant_revision + 1
                   WHERE id = $1";
        let query = sqlx::query(sql).bind(id.as_str()).bind(Json(policy)).bind(!headers.0.is_empty());
        query.bind(options.map(Json)).execute(&mut *self.tx).await?;
        Ok(())
    }

    /// Changes how long a locked sandbox is kept while it is paused, and leaves its TTL alone.
    pub async fn set_paused_retention(&mut self, id: &SandboxId, retention: Duration) -> Result<()> {
        let sql = "UPDATE sandboxes SET paused_retention_seconds = $2,
                       expires_at = coalesce(paused_at + make_interval(secs => $2), expires_at) WHERE id = $1";
        sqlx::query(sql).bind(id.as_str()).bind(retention.as_secs_f64()).execute(&mut *self.tx).await?;
        Ok(())
    }

    /// Notes that the caller's key has been given the sandbox's access token.
    pub async fn note_token_holder(&mut self, id: &SandboxId) -> Result<()> {
        let sql = "UPDATE sandboxes SET e2b_key_ids = array_append(e2b_key_ids, $3)
                   WHERE id = $1 AND team_id = $2 AND ($3 = ANY (e2b_key_ids)) IS NOT TRUE AND $3 IS NOT NULL";
        let query = sqlx::query(sql).bind(id.as_str()).bind(self.scope.team().as_str());
        query.bind(self.scope.key().map(ApiKeyId::as_str)).execute(&mut *self.tx).await?;
        Ok(())
    }

    pub async fn set_secret_metadata(&mut self, name: &str, metadata: &TextMap) -> Result<()> {
        let query = sqlx::query("UPDATE secrets SET e2b_metadata = $3 WHERE team_id = $1 AND name = $2");
        query.bind(self.scope.team().as_str()).bind(name).bind(Json(metadata)).execute(&mut *self.tx).await?;
        Ok(())
    }
}

impl Store {
    /// What a fork takes over from its source. `None` if its headers cannot be decrypted.
    pub async fn headers_of(&self, sandbox: &ClaimedSandbox) -> Result<Option<HeaderRules>> {
        if !sandbox.adds_headers {
            return Ok(Some(HeaderRules::default()));
        }
        let stored = self.signing_secrets(sandbox.row.id.as_str()).await?.into_iter().flatten().next();
        Ok(stored.and_then(|json| serde_json::from_str(json.expose()).ok()))
    }

    /// Sandboxes that have not stopped, or `only` one, each with a key that has been given its access token.
    pub async fn token_holders(&self, only: Option<&SandboxId>, per_team: i64) -> Result<Vec<(SandboxId, ApiKeyId)>> {
        let sql = "SELECT id, key FROM (
                       SELECT id, key, row_number() OVER (PARTITION BY team_id ORDER BY created_at DESC) AS place
                       FROM sandboxes, unnest(e2b_key_ids) key
                       WHERE e2b_key_ids IS NOT NULL AND state <> 'stopped' AND ($2::text IS NULL OR id = $2)
                   ) holders WHERE place <= $1 ORDER BY place";
        let pair = |row: PgRow| Ok((row.parsed("id")?, parse(row.try_get("key")?)?));
        Ok(sqlx::query(sql)
            .bind(per_team)
            .bind(only.map(SandboxId::as_str))
            .try_map(pair)
            .fetch_all(&self.owner)
            .await?)
    }
}
