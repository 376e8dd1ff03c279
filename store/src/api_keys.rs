//! The rows of API keys.

use aws_lc_rs::digest;
use chrono::{DateTime, Utc};
use pinfold_domain::{ApiKey, ApiKeyId, Role, TeamId, TenantId};
use sqlx::{FromRow, PgConnection, QueryBuilder, Row, postgres::PgRow};

use crate::{PageRequest, Paged, Result, TenantTx, columns::Columns};

#[derive(Debug, Clone)]
pub struct ApiKeyRow {
    pub id: ApiKeyId,
    pub team_id: TeamId,
    pub name: Option<String>,
    pub role: Role,
    pub hint: String,
    pub subject: Option<String>,
    pub rate_limit: Option<u32>,
    pub created_at: DateTime<Utc>,
}

impl FromRow<'_, PgRow> for ApiKeyRow {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.parsed("id")?,
            team_id: row.parsed("team_id")?,
            name: row.try_get("name")?,
            role: row.parsed("role")?,
            hint: row.try_get("hint")?,
            subject: row.try_get("subject")?,
            rate_limit: rate_limit(row)?,
            created_at: row.try_get("created_at")?,
        })
    }
}

pub struct NewApiKey<'a> {
    pub key: &'a ApiKey,
    pub team: &'a TeamId,
    pub name: Option<&'a str>,
    pub role: Role,
    pub rate_limit: Option<u32>,
}

pub(crate) fn rate_limit(row: &PgRow) -> sqlx::Result<Option<u32>> {
    Ok(row.try_get::<Option<i32>, _>("rate_limit")?.map(i32::unsigned_abs))
}

pub(crate) fn hash(key: &ApiKey) -> Vec<u8> {
    digest::digest(&digest::SHA256, key.expose().as_bytes()).as_ref().to_vec()
}

pub(crate) async fn insert(connection: &mut PgConnection, tenant: &TenantId, new: NewApiKey<'_>) -> Result<ApiKeyRow> {
    Ok(sqlx::query_as(
        "INSERT INTO api_keys (id, tenant_id, team_id, name, role, hash, hint, rate_limit)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING *",
    )
    .bind(ApiKeyId::generate().as_str())
    .bind(tenant.as_str())
    .bind(new.team.as_str())
    .bind(new.name)
    .bind(new.role.as_str())
    .bind(hash(new.key))
    .bind(new.key.hint())
    .bind(new.rate_limit.map(u32::cast_signed))
    .fetch_one(connection)
    .await?)
}

impl TenantTx<'_> {
    pub async fn create_api_key(&mut self, new: NewApiKey<'_>) -> Result<ApiKeyRow> {
        insert(&mut self.tx, self.scope.tenant(), new).await
    }

    pub async fn api_key(&mut self, id: &ApiKeyId) -> Result<Option<ApiKeyRow>> {
        Ok(sqlx::query_as(
            "SELECT * FROM api_keys WHERE id = $1 AND team_id = coalesce($2, team_id) AND revoked_at IS NULL",
        )
        .bind(id.as_str())
        .bind(self.scope.only_team())
        .fetch_optional(&mut *self.tx)
        .await?)
    }

    pub async fn api_keys(&mut self, page: &PageRequest) -> Result<Paged<ApiKeyRow>> {
        let mut query = QueryBuilder::new("SELECT * FROM api_keys WHERE revoked_at IS NULL AND team_id = coalesce(");
        query.push_bind(self.scope.only_team()).push(", team_id)");
        page.fetch(query, &mut *self.tx).await
    }

    /// How many keys a team has, of one role or of all.
    pub async fn count_api_keys(&mut self, team: &TeamId, role: Option<Role>) -> Result<i64> {
        let sql = "SELECT count(*) FROM api_keys
             WHERE team_id = $1 AND role = coalesce($2, role) AND revoked_at IS NULL AND subject IS NULL";
        Ok(sqlx::query_scalar(sql).bind(team.as_str()).bind(role.map(Role::as_str)).fetch_one(&mut *self.tx).await?)
    }

    pub async fn revoke_api_key(&mut self, key: &ApiKeyRow) -> Result<()> {
        sqlx::query("UPDATE api_keys SET revoked_at = now() WHERE id = $1")
            .bind(key.id.as_str())
            .execute(&mut *self.tx)
            .await?;
        Ok(())
    }
}
