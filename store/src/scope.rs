//! The proof of access that tenant queries demand, and the ways to get one.

use pinfold_domain::{ApiKey, ApiKeyId, Role, TeamId, TenantId, audit};
use sqlx::{Row, postgres::PgRow};

use crate::{
    Result, Store,
    api_keys::{hash, rate_limit},
    columns::Columns,
};

/// Proof that a caller holds a key, or that Pinfold itself acts for a team. Every tenant query demands it.
#[derive(Debug, Clone)]
pub struct Scope {
    tenant: TenantId,
    team: TeamId,
    namespace: String,
    role: Role,
    in_first_team: bool,
    key: Option<ApiKeyId>,
    rate_limit: Option<u32>,
    trace_id: Option<String>,
    traceparent: Option<String>,
}

impl Scope {
    pub fn tenant(&self) -> &TenantId {
        &self.tenant
    }

    pub fn team(&self) -> &TeamId {
        &self.team
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub(crate) fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn key(&self) -> Option<&ApiKeyId> {
        self.key.as_ref()
    }

    /// The key's own limit, in requests a second.
    pub fn rate_limit(&self) -> Option<u32> {
        self.rate_limit
    }

    pub fn actor(&self) -> audit::Actor {
        self.key.clone().map_or(audit::Actor::System, |key_id| audit::Actor::ApiKey { key_id })
    }

    pub fn trace_id(&self) -> Option<&str> {
        self.trace_id.as_deref()
    }

    /// The scope of one request, whose audit events carry this trace id.
    pub fn traced(self, trace_id: Option<String>) -> Self {
        Self { trace_id: trace_id.filter(|id| audit::is_trace_id(id)), ..self }
    }

    /// Likewise, and what it begins joins that trace.
    pub fn within_trace(self, traceparent: Option<&str>) -> Self {
        let is_plain = |text: &&str| text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        let traceparent = traceparent.filter(is_plain);
        let trace_id = traceparent.and_then(audit::trace_id).map(str::to_owned);
        Self { traceparent: traceparent.map(str::to_owned), ..self.traced(trace_id) }
    }

    pub(crate) fn traceparent(&self) -> Option<&str> {
        self.traceparent.as_deref()
    }

    /// Admins of a tenant's first team manage the teams, keys and quotas of all its teams.
    pub fn manages_tenant(&self) -> bool {
        self.in_first_team && self.role == Role::Admin
    }

    /// The one team that this caller may know of, or `None` for all of the tenant's.
    pub(crate) fn only_team(&self) -> Option<&str> {
        (!self.manages_tenant()).then(|| self.team.as_str())
    }
}

/// Selects what [`scope`] reads, from the keys `k`.
macro_rules! select_scope {
    () => {
        "SELECT k.id, k.tenant_id, k.team_id, k.role, k.rate_limit, teams.namespace,
                k.team_id = tenants.first_team_id AS in_first_team
         FROM api_keys k JOIN teams ON teams.id = k.team_id JOIN tenants ON tenants.id = k.tenant_id
         WHERE k.revoked_at IS NULL AND tenants.deleted_at IS NULL"
    };
}
pub(crate) use select_scope;

pub(crate) fn scope(row: PgRow) -> sqlx::Result<Scope> {
    Ok(Scope {
        tenant: row.parsed("tenant_id")?,
        team: row.parsed("team_id")?,
        namespace: row.try_get("namespace")?,
        role: row.parsed("role")?,
        in_first_team: row.try_get("in_first_team")?,
        key: Some(row.parsed("id")?),
        rate_limit: rate_limit(&row)?,
        trace_id: None,
        traceparent: None,
    })
}

impl Store {
    /// The scope in which Pinfold carries out what a team has asked for, as a member of it.
    pub async fn team_scope(&self, team: &TeamId) -> Result<Scope> {
        let row = sqlx::query("SELECT tenant_id, namespace FROM teams WHERE id = $1").bind(team.as_str());
        let row = row.fetch_one(&self.owner).await?;
        Ok(Scope {
            tenant: row.parsed("tenant_id")?,
            team: team.clone(),
            namespace: row.try_get("namespace")?,
            role: Role::Member,
            in_first_team: false,
            key: None,
            rate_limit: None,
            trace_id: None,
            traceparent: None,
        })
    }

    pub async fn authenticate(&self, key: &ApiKey) -> Result<Option<Scope>> {
        let query = sqlx::query(concat!(select_scope!(), " AND k.hash = $1")).bind(hash(key));
        Ok(query.try_map(scope).fetch_optional(&self.owner).await?)
    }

    /// The scope of a key that has not been revoked, for a caller that holds a proof made for it. People are left out, as
    /// only their identity provider knows whether they still belong.
    pub async fn scope_of_key(&self, id: &ApiKeyId) -> Result<Option<Scope>> {
        let query = sqlx::query(concat!(select_scope!(), " AND k.id = $1 AND k.subject IS NULL")).bind(id.as_str());
        Ok(query.try_map(scope).fetch_optional(&self.owner).await?)
    }

    /// The scope of a person whom the identity provider vouches for. They get a key's row without a secret, so that
    /// the audit log names them and an admin can shut them out. `None` if that has been done, or there is no such team.
    pub async fn admit_person(&self, subject: &str, name: &str, team: &TeamId, role: Role) -> Result<Option<Scope>> {
        sqlx::query(
            "INSERT INTO api_keys (id, tenant_id, team_id, subject, name, role, hint)
             SELECT $1, tenant_id, id, $3, $4, $5, '' FROM teams WHERE id = $2
             ON CONFLICT (team_id, subject) DO UPDATE SET name = $4, role = $5
             WHERE (api_keys.name, api_keys.role) <> ($4, $5)",
        )
        .bind(ApiKeyId::generate().as_str())
        .bind(team.as_str())
        .bind(subject)
        .bind(name)
        .bind(role.as_str())
        .execute(&self.owner)
        .await?;
        let query = sqlx::query(concat!(select_scope!(), " AND k.team_id = $1 AND k.subject = $2"));
        let found = query.bind(team.as_str()).bind(subject).try_map(scope).fetch_optional(&self.owner).await?;
        // Another token of theirs may just have written another role.
        Ok(found.map(|scope| scope.with_role(role)))
    }
}
