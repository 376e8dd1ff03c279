//! E2B's builds, tags and uploads. A version that was built natively shows as a build without tags.

use chrono::{DateTime, Utc};
use pinfold_domain::{Resources, TemplateId, image::Digest, template::TemplateState};
use sqlx::{FromRow, QueryBuilder, Row, postgres::PgRow, types::Json};

use crate::{PageRequest, Paged, Result, TenantTx, columns::Columns};

/// A build that was never started is forgotten after this many hours.
const WAITING_HOURS: i32 = 24;

/// The builds of the team `$1`.
macro_rules! builds {
    () => {
        "(SELECT coalesce(b.id, md5(t.id)) AS id, coalesce(b.team_id, t.team_id) AS team_id,
              coalesce(b.name, t.name) AS name, coalesce(b.tags, '{}') AS tags, t.id AS template_id, t.state, t.failure,
              coalesce(t.resources, b.resources) AS resources, coalesce(b.created_at, t.created_at) AS created_at,
              t.finished_at
          FROM (SELECT * FROM e2b_builds WHERE team_id = $1) b
          FULL JOIN (SELECT * FROM templates WHERE team_id = $1 AND NOT implicit) t ON t.id = b.template_id
          WHERE t.state IS DISTINCT FROM 'deleted') builds"
    };
}

#[derive(Clone)]
pub struct BuildRow {
    /// 32 hex digits.
    pub id: String,
    pub name: String,
    pub tags: Vec<String>,
    /// These two are `None` until it has been started.
    pub template_id: Option<TemplateId>,
    pub state: Option<TemplateState>,
    pub failure: Option<String>,
    pub resources: Resources,
    pub created_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
}

impl FromRow<'_, PgRow> for BuildRow {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            name: row.try_get("name")?,
            tags: row.try_get("tags")?,
            template_id: row.parsed_if_set("template_id")?,
            state: row.parsed_if_set("state")?,
            failure: row.try_get("failure")?,
            resources: row.json("resources")?,
            created_at: row.try_get("created_at")?,
            finished_at: row.try_get("finished_at")?,
        })
    }
}

/// A name that has builds.
#[derive(FromRow)]
pub struct NameRow {
    pub name: String,
}

impl TenantTx<'_> {
    /// Newest first.
    pub async fn e2b_builds(&mut self, name: &str) -> Result<Vec<BuildRow>> {
        let query = sqlx::query_as(concat!("SELECT * FROM ", builds!(), " WHERE name = $2 ORDER BY created_at DESC"));
        Ok(query.bind(self.scope.team().as_str()).bind(name).fetch_all(&mut *self.tx).await?)
    }

    pub async fn e2b_template_names(&mut self, page: &PageRequest) -> Result<Paged<NameRow>> {
        let mut query = QueryBuilder::new(
            "SELECT * FROM (SELECT name, md5(name) AS id, min(created_at) AS created_at FROM templates
                 WHERE state <> 'deleted' AND NOT implicit AND team_id = ",
        );
        query.push_bind(self.scope.team().as_str()).push(" GROUP BY name) names WHERE true");
        page.fetch(query, &mut *self.tx).await
    }

    /// How many sandboxes on record started from a version of this name, and when the last did.
    pub async fn template_use(&mut self, name: &str) -> Result<(i64, Option<DateTime<Utc>>)> {
        let sql = "SELECT count(*), max(created_at) FROM sandboxes
                   WHERE team_id = $1 AND template IN (SELECT id FROM templates WHERE team_id = $1 AND name = $2)";
        Ok(sqlx::query_as(sql).bind(self.scope.team().as_str()).bind(name).fetch_one(&mut *self.tx).await?)
    }

    /// Forgets the builds that mean nothing any more, and counts the rest.
    pub async fn tidy_e2b_builds(&mut self) -> Result<i64> {
        let sql = "WITH gone AS (
                       DELETE FROM e2b_builds b WHERE team_id = $1 AND CASE WHEN template_id IS NULL
                           THEN created_at < now() - make_interval(hours => $2)
                           ELSE NOT EXISTS (SELECT FROM templates WHERE id = template_id AND state <> 'deleted') END
                       RETURNING id
                   ) SELECT count(*) - (SELECT count(*) FROM gone) FROM e2b_builds WHERE team_id = $1";
        let query = sqlx::query_scalar(sql).bind(self.scope.team().as_str()).bind(WAITING_HOURS);
        Ok(query.fetch_one(&mut *self.tx).await?)
    }

    /// Records a build, or changes its tags and its version.
    pub async fn save_e2b_build(&mut self, build: &BuildRow) -> Result<()> {
        sqlx::query(
            "INSERT INTO e2b_builds (id, tenant_id, team_id, name, tags, resources, template_id, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (id) DO UPDATE SET tags = $5, template_id = $7",
        )
        .bind(&build.id)
        .bind(self.scope.tenant().as_str())
        .bind(self.scope.team().as_str())
        .bind(&build.name)
        .bind(&build.tags)
        .bind(Json(build.resources))
        .bind(build.template_id.as_ref().map(TemplateId::as_str))
        .bind(build.created_at)
        .execute(&mut *self.tx)
        .await?;
        Ok(())
    }

    /// Takes these tags off every build of the name.
    pub async fn remove_e2b_tags(&mut self, name: &str, tags: &[String]) -> Result<()> {
        let sql = "UPDATE e2b_builds SET tags = ARRAY(SELECT tag FROM unnest(tags) tag WHERE tag <> ALL ($3))
                   WHERE team_id = $1 AND name = $2 AND tags && $3";
        sqlx::query(sql).bind(self.scope.team().as_str()).bind(name).bind(tags).execute(&mut *self.tx).await?;
        Ok(())
    }

    pub async fn delete_e2b_builds(&mut self, name: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM e2b_builds WHERE team_id = $1 AND name = $2");
        query.bind(self.scope.team().as_str()).bind(name).execute(&mut *self.tx).await?;
        Ok(())
    }

    /// The upload that holds the files with this hash, which is then kept for another day.
    pub async fn e2b_upload(&mut self, hash: &str) -> Result<Option<Digest>> {
        let query = sqlx::query("SELECT digest FROM e2b_uploads WHERE team_id = $1 AND hash = $2");
        let row = query.bind(self.scope.team().as_str()).bind(hash).fetch_optional(&mut *self.tx).await?;
        let Some(digest) = row.map(|row| row.parsed::<Digest>("digest")).transpose()? else { return Ok(None) };
        Ok(self.renew_upload(&digest).await?.map(|_| digest))
    }

    pub async fn save_e2b_upload(&mut self, hash: &str, digest: &Digest) -> Result<()> {
        let sql =
            "INSERT INTO e2b_uploads VALUES ($1, $2, $3, $4) ON CONFLICT (team_id, hash) DO UPDATE SET digest = $4";
        let query = sqlx::query(sql).bind(self.scope.tenant().as_str()).bind(self.scope.team().as_str());
        query.bind(hash).bind(digest.to_string()).execute(&mut *self.tx).await?;
        Ok(())
    }
}
