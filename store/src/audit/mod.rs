//! The audit log: recording events in the inbox, and reading the chain.

mod chain;
mod spooled;

pub use chain::{ChainTx, SealedExtent};
use chrono::{DateTime, Utc};
use pinfold_domain::{
    SandboxId, TaskId, TeamId,
    audit::{Actor, AuditData, Entry, Event, Hash, Link},
};
pub use spooled::SpooledEvent;
use sqlx::{PgExecutor, QueryBuilder, Row, postgres::PgRow};

use crate::{OperatorTx, Result, Scope, Store, TenantTx};

/// A page ends early once its events' data passes this.
const PAGE_BYTES: i64 = 4 << 20;

#[derive(Debug, Clone, Default)]
pub struct AuditFilter {
    /// The scope's own team by default.
    pub team: Option<TeamId>,
    pub sandbox: Option<SandboxId>,
    /// Its own events, and those of its sandboxes.
    pub task: Option<TaskId>,
    /// Any of these; all kinds if there are none.
    pub kinds: Vec<String>,
    pub since: Option<DateTime<Utc>>,
    pub newest_first: bool,
    /// The `next` of the previous page.
    pub after: Option<u64>,
}

pub struct AuditPage {
    pub entries: Vec<Entry>,
    pub next: Option<u64>,
}

/// SQL that names who acts for the rest of a transaction. Ids and trace ids are only letters and digits.
pub(crate) fn acting_as(actor: &Actor, trace_id: Option<&str>) -> String {
    let trace = trace_id.map(|id| format!("; SET LOCAL pinfold.trace_id = '{id}'")).unwrap_or_default();
    format!("SET LOCAL pinfold.actor = '{}'{trace}", actor.to_json())
}

impl TenantTx<'_> {
    /// Records an event that commits with this transaction, or not at all.
    pub async fn audit(&mut self, team: &TeamId, sandbox: Option<&SandboxId>, data: AuditData) -> Result<()> {
        record(&mut *self.tx, team, sandbox, data).await
    }
}

impl OperatorTx {
    pub async fn audit(&mut self, team: &TeamId, data: AuditData) -> Result<()> {
        record(&mut *self.tx, team, None, data).await
    }

    /// Gives this transaction's events a trace id.
    pub async fn trace(&mut self, trace_id: Option<&str>) -> Result<()> {
        let sql = "SELECT set_config('pinfold.trace_id', coalesce($1, ''), true)";
        sqlx::query(sql).bind(trace_id).execute(&mut *self.tx).await?;
        Ok(())
    }
}

pub(crate) async fn record(
    executor: impl PgExecutor<'_>,
    team: &TeamId,
    sandbox: Option<&SandboxId>,
    data: AuditData,
) -> Result<()> {
    sqlx::query("SELECT audit($1, $2, $3, $4::json)")
        .bind(team.as_str())
        .bind(sandbox.map(SandboxId::as_str))
        .bind(data.kind())
        .bind(data.to_json())
        .execute(executor)
        .await?;
    Ok(())
}

impl Store {
    /// Chained events only. A team that the scope may not know of has none.
    pub async fn audit_rows(&self, scope: &Scope, filter: &AuditFilter, limit: u32) -> Result<AuditPage> {
        let team = filter.team.as_ref().unwrap_or(scope.team());
        if scope.only_team().is_some_and(|only| only != team.as_str()) {
            return Ok(AuditPage { entries: Vec::new(), next: None });
        }
        // A plan for any kind or sandbox would walk the whole log to find a rare one.
        let mut tx = self.begin_with(scope, "; SET LOCAL plan_cache_mode = force_custom_plan").await?;
        let page = read(&mut *tx.tx, team, filter, limit).await?;
        tx.commit().await.map(|()| page)
    }

    /// Any team's entries after `seq`, in order.
    pub async fn audit_entries(&self, team: &TeamId, seq: u64, limit: u32) -> Result<Vec<Entry>> {
        let filter = AuditFilter { after: Some(seq), ..AuditFilter::default() };
        Ok(read(&self.owner, team, &filter, limit).await?.entries)
    }
}

async fn read(executor: impl PgExecutor<'_>, team: &TeamId, filter: &AuditFilter, limit: u32) -> Result<AuditPage> {
    let (beyond, order) = if filter.newest_first { ("<", "DESC") } else { (">", "ASC") };
    let mut query = QueryBuilder::new(format!(
        "SELECT * FROM (
             SELECT *, sum(length(data)) OVER page - length(data) AS bytes_before, lead(seq) OVER page AS following
             FROM (SELECT seq, hash, mac, {EVENT_COLUMNS} FROM audit_log WHERE team_id = "
    ));
    query.push_bind(team.as_str());
    if let Some(sandbox) = &filter.sandbox {
        query.push(" AND sandbox_id = ").push_bind(sandbox.as_str());
    }
    if let Some(task) = &filter.task {
        query.push(" AND (sandbox_id = ANY (ARRAY(SELECT id FROM sandboxes WHERE task_id = ").push_bind(task.as_str());
        query.push(")) OR (kind LIKE 'task.%' AND task_of_event(kind, data) = ").push_bind(task.as_str()).push("))");
    }
    match &filter.kinds[..] {
        [] => &mut query,
        // With `ANY`, the index would not give the rows in order.
        [kind] => query.push(" AND kind = ").push_bind(kind),
        kinds => query.push(" AND kind = ANY (").push_bind(kinds).push(")"),
    };
    if let Some(since) = filter.since {
        query.push(" AND time >= ").push_bind(since);
    }
    if let Some(after) = filter.after {
        query.push(format!(" AND seq {beyond} ")).push_bind(after.cast_signed());
    }
    query.push(format!(
        " ORDER BY seq {order} LIMIT {limit} + 1) AS wanted WINDOW page AS (ORDER BY seq {order})
         ) AS sized WHERE bytes_before < {PAGE_BYTES} ORDER BY seq {order} LIMIT {limit}"
    ));
    let rows = query.build().fetch_all(executor).await?;
    let following: Option<i64> = rows.last().map(|last| last.try_get("following")).transpose()?.flatten();
    let entries = rows.iter().map(entry).collect::<sqlx::Result<Vec<_>>>()?;
    Ok(AuditPage { next: following.and(entries.last()).map(|last| last.link.seq), entries })
}

const EVENT_COLUMNS: &str = "time, kind, actor::text, sandbox_id, trace_id, data::text";

fn event(row: &PgRow) -> sqlx::Result<Event> {
    Ok(Event {
        time: row.try_get("time")?,
        kind: row.try_get("kind")?,
        actor: row.try_get("actor")?,
        sandbox_id: row.try_get("sandbox_id")?,
        trace_id: row.try_get("trace_id")?,
        data: row.try_get("data")?,
    })
}

fn entry(row: &PgRow) -> sqlx::Result<Entry> {
    Ok(Entry { link: link(row, "seq", "hash")?, event: event(row)?, mac: row.try_get("mac")? })
}

/// A hash of the wrong length reads as zeros, which no check accepts of an entry.
fn link(row: &PgRow, seq: &str, hash: &str) -> sqlx::Result<Link> {
    let hash = Hash(row.try_get::<&[u8], _>(hash)?.try_into().unwrap_or_default());
    Ok(Link { seq: row.try_get::<i64, _>(seq)?.cast_unsigned(), hash })
}

/// Binds one array for each of [`EVENT_COLUMNS`].
fn bind_events<'q, 'e>(
    query: crate::columns::Query<'q>,
    events: impl Iterator<Item = &'e Event> + Clone,
) -> crate::columns::Query<'q> {
    let texts = |field: fn(&Event) -> Option<&str>| events.clone().map(field).collect::<Vec<_>>();
    query
        .bind(events.clone().map(|event| event.time).collect::<Vec<_>>())
        .bind(texts(|event| Some(&event.kind)))
        .bind(texts(|event| Some(&event.actor)))
        .bind(texts(|event| event.sandbox_id.as_deref()))
        .bind(texts(|event| event.trace_id.as_deref()))
        .bind(texts(|event| Some(&event.data)))
}
