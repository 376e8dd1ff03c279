//! Volumes, and the inputs that teams upload.

mod inputs;

use std::time::Duration;

use chrono::{DateTime, Utc};
pub use inputs::{InputRow, UPLOAD_TIME};
use pinfold_domain::{
    SandboxId, TeamId, VolumeId, WorkerId,
    volume::{VolumeEvent, VolumeState},
};
use sqlx::{FromRow, QueryBuilder, Row, postgres::PgRow};

use crate::{
    PageRequest, Paged, Result, Store, TenantTx,
    columns::{Columns, parse},
};

macro_rules! volume_columns {
    () => {
        "*, clock_timestamp() AS read_at, ARRAY(
             SELECT DISTINCT sandbox_id FROM volume_mounts m
             WHERE volume_id = volumes.id AND m.team_id = volumes.team_id AND m.state <> 'stopping' ORDER BY 1 LIMIT 100
         ) AS sandbox_ids"
    };
}

#[derive(Debug, Clone)]
pub struct VolumeRow {
    pub id: VolumeId,
    pub team_id: TeamId,
    pub namespace: String,
    pub name: String,
    pub state: VolumeState,
    pub quota_mib: u32,
    pub revision: u64,
    /// Whether a worker may have files of it.
    pub attached: bool,
    pub used_bytes: u64,
    pub files: u64,
    pub measured_at: DateTime<Utc>,
    pub measure_time: Duration,
    /// Whether it may have changed since it was measured.
    pub stale: bool,
    pub sandbox_ids: Vec<SandboxId>,
    pub created_at: DateTime<Utc>,
    read_at: DateTime<Utc>,
}

impl FromRow<'_, PgRow> for VolumeRow {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let amount = |column: &str| row.try_get(column).map(i64::unsigned_abs);
        let sandbox_ids: Vec<String> = row.try_get("sandbox_ids")?;
        Ok(Self {
            id: row.parsed("id")?,
            team_id: row.parsed("team_id")?,
            namespace: row.try_get("namespace")?,
            name: row.try_get("name")?,
            state: row.parsed("state")?,
            quota_mib: row.count("quota_mib")?,
            revision: amount("revision")?,
            attached: row.try_get("attached")?,
            used_bytes: amount("used_bytes")?,
            files: amount("files")?,
            measured_at: row.try_get("measured_at")?,
            measure_time: row.try_get("measure_seconds").map(Duration::from_secs_f64)?,
            stale: row.try_get::<Option<DateTime<Utc>>, _>("tend_after")?.is_some(),
            sandbox_ids: sandbox_ids.iter().map(|id| parse(id)).collect::<sqlx::Result<_>>()?,
            created_at: row.try_get("created_at")?,
            read_at: row.try_get("read_at")?,
        })
    }
}

impl VolumeRow {
    pub fn quota_bytes(&self) -> u64 {
        u64::from(self.quota_mib) << 20
    }

    pub fn is_full(&self) -> bool {
        self.used_bytes > self.quota_bytes()
    }

    pub fn event(&self) -> VolumeEvent {
        VolumeEvent {
            volume_id: self.id.clone(),
            name: self.name.clone(),
            quota_mib: self.quota_mib,
            removed_path: None,
            written_path: None,
        }
    }
}

impl TenantTx<'_> {
    pub async fn create_volume(&mut self, name: &str, quota_mib: u32) -> Result<VolumeRow> {
        Ok(sqlx::query_as(concat!(
            "INSERT INTO volumes (id, tenant_id, team_id, namespace, name, quota_mib) VALUES ($1, $2, $3, $4, $5, $6)
             RETURNING ",
            volume_columns!()
        ))
        .bind(VolumeId::generate().as_str())
        .bind(self.scope.tenant().as_str())
        .bind(self.scope.team().as_str())
        .bind(self.scope.namespace())
        .bind(name)
        .bind(quota_mib.cast_signed())
        .fetch_one(&mut *self.tx)
        .await?)
    }

    /// Only an id finds one that is being deleted.
    pub async fn volume(&mut self, id_or_name: &str) -> Result<Option<VolumeRow>> {
        Ok(sqlx::query_as(concat!(
            "SELECT ",
            volume_columns!(),
            " FROM volumes WHERE team_id = $1 AND (id = $2 OR (name = $2 AND state = 'ready'))"
        ))
        .bind(self.scope.team().as_str())
        .bind(id_or_name)
        .fetch_optional(&mut *self.tx)
        .await?)
    }

    pub async fn volumes(&mut self, name: Option<&str>, page: &PageRequest) -> Result<Paged<VolumeRow>> {
        let select = concat!("SELECT ", volume_columns!(), " FROM volumes WHERE state = 'ready' AND team_id = ");
        let mut query = QueryBuilder::new(select);
        query.push_bind(self.scope.team().as_str());
        if let Some(name) = name {
            query.push(" AND name = ").push_bind(name);
        }
        page.fetch(query, &mut *self.tx).await
    }

    pub async fn count_volumes(&mut self) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT count(*) FROM volumes WHERE team_id = $1 AND state = 'ready'");
        Ok(query.bind(self.scope.team().as_str()).fetch_one(&mut *self.tx).await?)
    }

    pub async fn set_volume_quota(&mut self, volume: &VolumeRow, quota_mib: u32) -> Result<VolumeRow> {
        Ok(sqlx::query_as(concat!(
            "UPDATE volumes SET quota_mib = $2, revision = revision + 1,
                 tend_after = CASE WHEN attached THEN now() + interval '1 minute' END
             WHERE id = $1 RETURNING ",
            volume_columns!()
        ))
        .bind(volume.id.as_str())
        .bind(quota_mib.cast_signed())
        .fetch_one(&mut *self.tx)
        .await?)
    }

    /// Has it measured after `delay`, because its files change.
    pub async fn mark_volume_stale(&mut self, volume: &VolumeRow, delay: Duration) -> Result<()> {
        let query = sqlx::query("UPDATE volumes SET tend_after = now() + make_interval(secs => $2) WHERE id = $1");
        query.bind(volume.id.as_str()).bind(delay.as_secs_f64()).execute(&mut *self.tx).await?;
        Ok(())
    }

    /// Frees the name, and leaves the files to the volume's workflow.
    pub async fn delete_volume(&mut self, volume: &VolumeRow) -> Result<()> {
        sqlx::query("UPDATE volumes SET state = 'deleting', tend_after = now() + interval '1 minute' WHERE id = $1")
            .bind(volume.id.as_str())
            .execute(&mut *self.tx)
            .await?;
        Ok(())
    }
}

impl Store {
    /// Any team's volume.
    pub async fn volume(&self, id: &VolumeId) -> Result<Option<VolumeRow>> {
        let query = sqlx::query_as(concat!("SELECT ", volume_columns!(), " FROM volumes WHERE id = $1"));
        Ok(query.bind(id.as_str()).fetch_optional(&self.owner).await?)
    }

    /// Gives those of `ids` that the team still has, and notes that they are in use.
    pub async fn attach_volumes(&self, team: &TeamId, ids: &[&str]) -> Result<Vec<VolumeRow>> {
        Ok(sqlx::query_as(
            "WITH noted AS (
                 UPDATE volumes SET attached = true, tend_after = now() + interval '1 minute' WHERE id IN (
                     SELECT id FROM volumes WHERE team_id = $1 AND id = ANY ($2) AND state = 'ready'
                     AND (tend_after IS NULL OR NOT attached) ORDER BY id FOR UPDATE
                 )
             )
             SELECT *, clock_timestamp() AS read_at, '{}'::text[] AS sandbox_ids
             FROM volumes WHERE team_id = $1 AND id = ANY ($2) AND state = 'ready'",
        )
        .bind(team.as_str())
        .bind(ids)
        .fetch_all(&self.owner)
        .await?)
    }

    /// Records a measurement that began once `volume` had been read, unless a later one is there.
    pub async fn record_volume_usage(&self, volume: &VolumeRow, bytes: u64, files: u64) -> Result<()> {
        sqlx::query(
            "UPDATE volumes SET used_bytes = $2, files = $3, measured_at = $4,
                 measure_seconds = greatest(extract(epoch FROM clock_timestamp() - $4), 0)
             WHERE id = $1 AND measured_at <= $4",
        )
        .bind(volume.id.as_str())
        .bind(bytes.cast_signed())
        .bind(files.cast_signed())
        .bind(volume.read_at)
        .execute(&self.owner)
        .await?;
        Ok(())
    }

    /// Stops measuring a volume that nothing can write to, unless a measurement has fallen due meanwhile.
    pub async fn rest_volume(&self, id: &VolumeId) -> Result<()> {
        sqlx::query(
            "UPDATE volumes SET tend_after = NULL WHERE id = $1 AND state = 'ready' AND tend_after > now() AND NOT EXISTS (
                 SELECT FROM volume_mounts m
                 WHERE volume_id = $1 AND m.team_id = volumes.team_id AND m.state <> 'paused' AND NOT read_only
             )",
        )
        .bind(id.as_str())
        .execute(&self.owner)
        .await?;
        Ok(())
    }

    /// Tells the workflows of the volumes that are due. Measuring takes at most a twentieth of the time.
    pub async fn remind_volumes(&self) -> Result<()> {
        sqlx::query(
            "WITH due AS (
                 UPDATE volumes SET tend_after = now() + make_interval(secs => greatest(60, 20 * measure_seconds))
                 WHERE id IN (SELECT id FROM volumes WHERE tend_after < now() ORDER BY tend_after LIMIT 200 FOR UPDATE SKIP LOCKED)
                 RETURNING id
             )
             INSERT INTO outbox (subject) SELECT id FROM due",
        )
        .execute(&self.owner)
        .await?;
        Ok(())
    }

    /// Whether a sandbox that is on its way out may still write to the volume.
    pub async fn volume_is_being_detached(&self, volume: &VolumeRow) -> Result<bool> {
        let sql =
            "SELECT EXISTS (SELECT FROM volume_mounts WHERE volume_id = $1 AND team_id = $2 AND state = 'stopping')";
        Ok(sqlx::query_scalar(sql)
            .bind(volume.id.as_str())
            .bind(volume.team_id.as_str())
            .fetch_one(&self.owner)
            .await?)
    }

    pub async fn forget_volume(&self, id: &VolumeId) -> Result<()> {
        let query = sqlx::query("DELETE FROM volumes WHERE id = $1 AND state = 'deleting'");
        query.bind(id.as_str()).execute(&self.owner).await?;
        Ok(())
    }

    /// The connected workers that may be able to reach the volume, in no order.
    pub async fn workers_near(&self, volume: &VolumeRow) -> Result<Vec<WorkerId>> {
        let sql = "SELECT id FROM workers WHERE namespace = $1 AND is_connected(workers) ORDER BY random()";
        let query = sqlx::query(sql).bind(&volume.namespace).try_map(|row: PgRow| row.parsed("id"));
        Ok(query.fetch_all(&self.owner).await?)
    }
}
