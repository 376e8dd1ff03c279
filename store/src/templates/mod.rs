//! Templates' versions.

mod builds;
mod pools;
mod upkeep;
mod uploads;

pub use builds::{Build, Progress};
use chrono::{DateTime, Utc};
use pinfold_domain::{
    Resources, Shape, SnapshotId, TeamId, TemplateId, TenantId,
    image::Image,
    template::{BuildStep, Recipe, Selector, Source, StartCommand, TemplateState, fingerprint},
};
pub use pools::TeamPool;
use sqlx::{FromRow, QueryBuilder, Row, postgres::PgRow, types::Json};
pub use upkeep::Remains;
pub use uploads::{StaleUpload, UploadRow};

use crate::{PageRequest, Paged, Result, Store, TenantTx, columns::Columns};

/// Without the steps and the image, which a create that finds a warm sandbox has no time for.
macro_rules! select_templates {
    () => {
        "SELECT id, name, version, implicit, built_in, state, failure, source, start, resources, created_at, finished_at,
                state = 'ready' AND NOT EXISTS (
                    SELECT FROM templates later WHERE later.team_id = t.team_id AND later.name = t.name
                      AND later.state = 'ready' AND later.requested_at > t.requested_at
                ) AS current
         FROM templates t WHERE state <> 'deleted' AND team_id = "
    };
}

#[derive(Debug, Clone)]
pub struct TemplateRow {
    pub id: TemplateId,
    pub name: String,
    pub version: i32,
    pub implicit: bool,
    pub built_in: bool,
    pub state: TemplateState,
    /// Whether the bare name means this version.
    pub current: bool,
    pub failure: Option<String>,
    pub source: Source,
    pub start: Option<StartCommand>,
    pub resources: Resources,
    pub created_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
}

fn json_if_set<T: serde::de::DeserializeOwned>(row: &PgRow, column: &str) -> sqlx::Result<Option<T>> {
    Ok(row.try_get::<Option<Json<T>>, _>(column)?.map(|Json(value)| value))
}

impl FromRow<'_, PgRow> for TemplateRow {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.parsed("id")?,
            name: row.try_get("name")?,
            version: row.try_get("version")?,
            implicit: row.try_get("implicit")?,
            built_in: row.try_get("built_in")?,
            state: row.parsed("state")?,
            current: row.try_get("current")?,
            failure: row.try_get("failure")?,
            source: row.json("source")?,
            start: json_if_set(row, "start")?,
            resources: row.json("resources")?,
            created_at: row.try_get("created_at")?,
            finished_at: row.try_get("finished_at")?,
        })
    }
}

pub struct NewTemplate {
    pub name: String,
    pub implicit: bool,
    pub built_in: bool,
    pub recipe: Recipe,
    pub no_cache: bool,
}

/// What a sandbox of some shape starts from.
#[derive(Debug, Clone)]
pub enum TemplateSource {
    Base,
    Building,
    Failed(String),
    Ready { tenant: TenantId, team: TeamId, image: Image, snapshot: Option<SnapshotId> },
}

fn push_selector(query: &mut QueryBuilder<sqlx::Postgres>, selector: &Selector) {
    match selector {
        Selector::Id(id) => query.push(" AND id = ").push_bind(id.as_str()),
        Selector::Version(name, version) => {
            query.push(" AND name = ").push_bind(name).push(" AND version = ").push_bind(version)
        }
        Selector::Name(name) => query.push(" AND name = ").push_bind(name),
    };
}

impl TenantTx<'_> {
    /// A bare name gives its current version or, if none is ready, its latest.
    pub async fn template(&mut self, selector: &Selector) -> Result<Option<TemplateRow>> {
        let mut query = QueryBuilder::new(select_templates!());
        query.push_bind(self.scope.team().as_str());
        push_selector(&mut query, selector);
        query.push(" ORDER BY state = 'ready' DESC, requested_at DESC LIMIT 1");
        Ok(query.build_query_as().fetch_optional(&mut *self.tx).await?)
    }

    pub async fn template_steps(&mut self, template: &TemplateRow) -> Result<Vec<BuildStep>> {
        let query = sqlx::query("SELECT steps FROM templates WHERE id = $1").bind(template.id.as_str());
        Ok(query.fetch_one(&mut *self.tx).await?.json("steps")?)
    }

    pub async fn templates(
        &mut self,
        name: Option<&str>,
        state: Option<TemplateState>,
        page: &PageRequest,
    ) -> Result<Paged<TemplateRow>> {
        let mut query = QueryBuilder::new(select_templates!());
        query.push_bind(self.scope.team().as_str());
        if let Some(name) = name {
            query.push(" AND name = ").push_bind(name);
        }
        if let Some(state) = state {
            query.push(" AND state = ").push_bind(state.as_str());
        }
        page.fetch(query, &mut *self.tx).await
    }

    /// The version that is building or ready and has the same inputs.
    pub async fn template_like(&mut self, new: &NewTemplate) -> Result<Option<TemplateRow>> {
        let mut query = QueryBuilder::new(select_templates!());
        query.push_bind(self.scope.team().as_str()).push(" AND name = ").push_bind(&new.name);
        query.push(" AND state <> 'failed' AND fingerprint = ").push_bind(fingerprint(&new.recipe));
        Ok(query.push(" ORDER BY version DESC LIMIT 1").build_query_as().fetch_optional(&mut *self.tx).await?)
    }

    pub async fn count_templates(&mut self) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT count(*) FROM templates WHERE team_id = $1 AND state <> 'deleted'");
        Ok(query.bind(self.scope.team().as_str()).fetch_one(&mut *self.tx).await?)
    }

    /// The version with the same inputs, unless it has failed. From now on it is the one that its name means.
    pub async fn reuse_template(&mut self, new: &NewTemplate) -> Result<Option<TemplateId>> {
        let row = sqlx::query(
            "UPDATE templates SET requested_at = clock_timestamp() WHERE state IN ('building', 'ready') AND id = (
                 SELECT id FROM templates
                 WHERE team_id = $1 AND name = $2 AND fingerprint = $3 AND state IN ('building', 'ready')
                 ORDER BY version DESC LIMIT 1
             ) RETURNING id",
        )
        .bind(self.scope.team().as_str())
        .bind(&new.name)
        .bind(fingerprint(&new.recipe))
        .fetch_optional(&mut *self.tx)
        .await?;
        Ok(row.map(|row| row.parsed("id")).transpose()?)
    }

    /// Needs an exclusive transaction. The build begins once it commits.
    pub async fn create_template(&mut self, new: &NewTemplate) -> Result<TemplateId> {
        let (id, recipe) = (TemplateId::generate(), &new.recipe);
        let parent = if let Source::Template { id, .. } = &recipe.source { Some(id.as_str()) } else { None };
        sqlx::query(
            "INSERT INTO templates (id, tenant_id, team_id, name, implicit, source, steps, start, resources, no_cache,
                                    fingerprint, built_in, image, version)
             SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $13, (SELECT image FROM templates WHERE id = $12),
                    coalesce(max(version), 0) + 1
             FROM templates WHERE team_id = $3 AND name = $4",
        )
        .bind(id.as_str())
        .bind(self.scope.tenant().as_str())
        .bind(self.scope.team().as_str())
        .bind(&new.name)
        .bind(new.implicit)
        .bind(Json(&recipe.source))
        .bind(Json(&recipe.steps))
        .bind(recipe.start.as_ref().map(Json))
        .bind(Json(recipe.resources))
        .bind(new.no_cache)
        .bind(fingerprint(recipe))
        .bind(parent)
        .bind(new.built_in)
        .execute(&mut *self.tx)
        .await?;
        Ok(id)
    }

    /// A bare name deletes every version. False if the team never had such a version.
    pub async fn delete_templates(&mut self, selector: &Selector) -> Result<bool> {
        let mut query = QueryBuilder::new("UPDATE templates SET state = 'deleted', sandbox_id = NULL WHERE team_id = ");
        query.push_bind(self.scope.team().as_str());
        push_selector(&mut query, selector);
        Ok(query.build().execute(&mut *self.tx).await?.rows_affected() > 0)
    }
}

impl Store {
    pub async fn template_source(&self, shape: &Shape) -> Result<TemplateSource> {
        if shape.template == pinfold_domain::BASE_TEMPLATE {
            return Ok(TemplateSource::Base);
        }
        let sql = "SELECT tenant_id, team_id, name, state, failure, image, snapshot_id FROM templates WHERE id = $1";
        let row = sqlx::query(sql).bind(&shape.template).fetch_one(&self.owner).await?;
        Ok(match row.try_get("state")? {
            "building" => TemplateSource::Building,
            "failed" => TemplateSource::Failed(row.try_get("failure")?),
            "ready" => TemplateSource::Ready {
                tenant: row.parsed("tenant_id")?,
                team: row.parsed("team_id")?,
                image: row.json("image")?,
                snapshot: row.parsed_if_set("snapshot_id")?,
            },
            _ => TemplateSource::Failed(format!("the template `{}` was deleted", row.try_get::<&str, _>("name")?)),
        })
    }
}
