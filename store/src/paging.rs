//! Keyset paging, newest first, so that a page costs the same wherever it lies and new rows shift nothing.

use chrono::{DateTime, Utc};
use sqlx::{FromRow, PgExecutor, Postgres, QueryBuilder, Row, postgres::PgRow};

use crate::Result;

/// The last row of a page.
#[derive(Debug, Clone)]
pub struct Position {
    created_at: DateTime<Utc>,
    id: String,
}

impl Position {
    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.created_at.timestamp_micros().to_be_bytes(), self.id.as_bytes()].concat()
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        let (micros, id) = bytes.split_first_chunk()?;
        let created_at = DateTime::from_timestamp_micros(i64::from_be_bytes(*micros))?;
        let plausible = created_at.timestamp() > 0 && id.iter().all(u8::is_ascii_alphanumeric);
        plausible.then(|| Self { created_at, id: String::from_utf8_lossy(id).into_owned() })
    }
}

#[derive(Debug, Clone)]
pub struct PageRequest {
    pub limit: u32,
    pub after: Option<Position>,
}

pub struct Paged<T> {
    pub rows: Vec<T>,
    pub next: Option<Position>,
}

impl PageRequest {
    /// Finishes a query that ends in a `WHERE` clause, on rows that have `created_at` and `id`.
    pub(crate) async fn fetch<T: for<'r> FromRow<'r, PgRow>>(
        &self,
        query: QueryBuilder<Postgres>,
        executor: impl PgExecutor<'_>,
    ) -> Result<Paged<T>> {
        self.fetch_in_order(false, query, executor).await
    }

    pub(crate) async fn fetch_in_order<T: for<'r> FromRow<'r, PgRow>>(
        &self,
        oldest_first: bool,
        mut query: QueryBuilder<Postgres>,
        executor: impl PgExecutor<'_>,
    ) -> Result<Paged<T>> {
        let (beyond, order) = if oldest_first { (">", "ASC") } else { ("<", "DESC") };
        if let Some(after) = &self.after {
            query
                .push(format!(" AND (created_at, id) {beyond} ("))
                .push_bind(after.created_at)
                .push(", ")
                .push_bind(&after.id)
                .push(")");
        }
        query.push(format!(" ORDER BY created_at {order}, id {order} LIMIT ")).push_bind(i64::from(self.limit) + 1);
        let mut rows = query.build().fetch_all(executor).await?;
        let more = rows.len() > self.limit as usize;
        rows.truncate(self.limit as usize);
        let next = match rows.last() {
            Some(last) if more => Some(Position { created_at: last.try_get("created_at")?, id: last.try_get("id")? }),
            _ => None,
        };
        Ok(Paged { rows: rows.iter().map(T::from_row).collect::<sqlx::Result<_>>()?, next })
    }
}
