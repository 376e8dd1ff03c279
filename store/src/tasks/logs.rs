//! The newest part of each log, and how far its writer has come. Older parts are in the object store.

use pinfold_domain::{TeamId, TenantId, task::LOG_RETENTION};
use sqlx::{Row, postgres::PgRow};

use crate::{Result, Store, columns::Columns};

/// Names the log of a task or a template's build, whose id it has.
#[derive(Debug, Clone)]
pub struct LogName {
    pub tenant: TenantId,
    pub team: TeamId,
    pub id: String,
}

/// A log that nothing was written to is in the default state.
#[derive(Debug, Clone, Default)]
pub struct LogState {
    pub size: u64,
    /// This many bytes from the start are in the object store.
    pub archived: u64,
    /// Where the writer stood in its source after the last append.
    pub mark: Option<String>,
    pub closed: bool,
    pub expired: bool,
}

fn log_state(row: &PgRow) -> sqlx::Result<LogState> {
    Ok(LogState {
        size: row.try_get("size").map(i64::unsigned_abs)?,
        archived: row.try_get("archived").map(i64::unsigned_abs)?,
        mark: row.try_get("mark")?,
        closed: row.try_get("closed")?,
        expired: row.try_get("expired")?,
    })
}

fn log_name(row: PgRow) -> sqlx::Result<LogName> {
    Ok(LogName { tenant: row.parsed("tenant_id")?, team: row.parsed("team_id")?, id: row.try_get("id")? })
}

impl Store {
    /// The log's state and, unless `offset` lies in its archived part, up to `length` bytes from there.
    pub async fn read_log(&self, id: &str, offset: u64, length: u64) -> Result<(LogState, Vec<u8>)> {
        let row = sqlx::query(
            "SELECT size, archived, mark, closed_at IS NOT NULL AS closed, expired, (
                 SELECT string_agg(substr(bytes, greatest($2 - (ends_at - length(bytes)), 0)::integer + 1), ''
                                   ORDER BY ends_at)
                 FROM log_chunks
                 WHERE log_id = id AND $3 > 0 AND $2 >= archived AND ends_at > $2 AND ends_at - length(bytes) < $2 + $3
             ) AS bytes FROM logs WHERE id = $1",
        )
        .bind(id)
        .bind(offset.cast_signed())
        .bind(length.cast_signed())
        .fetch_optional(&self.owner)
        .await?;
        let Some(row) = row else { return Ok(Default::default()) };
        let mut bytes = row.try_get::<Option<Vec<u8>>, _>("bytes")?.unwrap_or_default();
        bytes.truncate(length as usize);
        Ok((log_state(&row)?, bytes))
    }

    /// Appends and moves the mark in one step. `None` if the log is closed, or is no longer as `seen`.
    pub async fn append_log(
        &self,
        log: &LogName,
        seen: &LogState,
        bytes: &[u8],
        mark: Option<&str>,
    ) -> Result<Option<LogState>> {
        let row = sqlx::query(
            "WITH grown AS (
                 INSERT INTO logs (id, tenant_id, team_id, size, mark) VALUES ($1, $2, $3, length($6::bytea), $7)
                 ON CONFLICT (id) DO UPDATE SET size = logs.size + excluded.size, mark = $7
                 WHERE logs.size = $4 AND logs.mark IS NOT DISTINCT FROM $5 AND logs.closed_at IS NULL
                 RETURNING *
             ), chunk AS (
                 INSERT INTO log_chunks (log_id, ends_at, bytes) SELECT id, size, $6 FROM grown WHERE length($6) > 0
             )
             SELECT size, archived, mark, false AS closed, expired FROM grown",
        )
        .bind(&log.id)
        .bind(log.tenant.as_str())
        .bind(log.team.as_str())
        .bind(seen.size.cast_signed())
        .bind(&seen.mark)
        .bind(bytes)
        .bind(mark)
        .fetch_optional(&self.owner)
        .await?;
        Ok(row.as_ref().map(log_state).transpose()?)
    }

    pub async fn close_log(&self, log: &LogName) -> Result<()> {
        let query = sqlx::query("SELECT close_log($1, $2, $3)").bind(&log.id);
        query.bind(log.tenant.as_str()).bind(log.team.as_str()).execute(&self.owner).await?;
        Ok(())
    }

    /// Records that the object store has the log's first `archived` bytes.
    pub async fn mark_log_archived(&self, id: &str, archived: u64) -> Result<()> {
        sqlx::query(
            "WITH moved AS (UPDATE logs SET archived = greatest(archived, $2) WHERE id = $1)
             DELETE FROM log_chunks WHERE log_id = $1 AND ends_at <= $2",
        )
        .bind(id)
        .bind(archived.cast_signed())
        .execute(&self.owner)
        .await?;
        Ok(())
    }

    /// Records that nothing of the log is kept.
    pub async fn mark_log_expired(&self, id: &str) -> Result<()> {
        sqlx::query(
            "WITH gone AS (UPDATE logs SET expired = true, archived = size WHERE id = $1)
             DELETE FROM log_chunks WHERE log_id = $1",
        )
        .bind(id)
        .execute(&self.owner)
        .await?;
        Ok(())
    }

    /// Closed logs whose end is still in the database.
    pub async fn logs_to_archive(&self, limit: u32) -> Result<Vec<LogName>> {
        let sql = "SELECT * FROM logs WHERE closed_at IS NOT NULL AND archived < size ORDER BY closed_at LIMIT $1";
        Ok(sqlx::query(sql).bind(i64::from(limit)).try_map(log_name).fetch_all(&self.owner).await?)
    }

    pub async fn logs_to_expire(&self, limit: u32) -> Result<Vec<LogName>> {
        Ok(sqlx::query(
            "SELECT * FROM logs WHERE NOT expired AND closed_at < now() - make_interval(secs => $2)
             ORDER BY closed_at LIMIT $1",
        )
        .bind(i64::from(limit))
        .bind(LOG_RETENTION.as_secs_f64())
        .try_map(log_name)
        .fetch_all(&self.owner)
        .await?)
    }
}
