//! Postgres, which says what exists.
//!
//! [`Store`] does the platform's own work as the owner of the tables. A caller's request goes through a [`TenantTx`],
//! which runs as a role that row-level security confines to one tenant.

mod api_keys;
mod approvals;
pub mod artifacts;
mod audit;
pub mod blobs;
pub mod breakers;
pub mod budgets;
mod claims;
mod columns;
mod demand;
pub mod e2b;
mod erasure;
mod grants;
mod idempotency;
pub mod manifests;
pub mod observed;
mod outbox;
mod paging;
mod policies;
mod pools;
mod retention;
pub mod run_states;
mod sandboxes;
mod schema;
mod scope;
mod secrets;
pub mod sign_ins;
pub mod snapshots;
pub mod stats;
pub mod tasks;
mod teams;
pub mod templates;
mod tenants;
mod transitions;
pub mod triggers;
pub mod usage;
pub mod volumes;
pub mod webhooks;
mod worker_keys;
mod workers;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use api_keys::{ApiKeyRow, NewApiKey};
pub use approvals::{ApprovalFilter, ApprovalRow, HeldRequest, NotAsked, Verdict};
pub use audit::{AuditFilter, AuditPage, ChainTx, SealedExtent, SpooledEvent};
pub use claims::{Claim, ClaimRefused};
pub use demand::UnmetDemand;
pub use grants::{Grantee, Revisions, SandboxGrantRow};
pub use idempotency::{Attempt, Earlier};
pub use manifests::{StoredFile, StoredManifest};
pub use outbox::{Batch, Subject};
pub use paging::{PageRequest, Paged, Position};
use pinfold_domain::{SandboxId, TenantId};
pub use policies::SandboxPolicy;
pub use pools::PoolRow;
pub use sandboxes::{ClaimedSandbox, SandboxFilter, SandboxRow};
pub use schema::Database;
pub use scope::Scope;
pub use secrets::{KeyRing, KeyRingError, Rotation, SecretRow, Unreadable, UnreadableSecret};
use sqlx::{AssertSqlSafe, Executor, PgPool, Postgres, Transaction, postgres::PgPoolOptions};
pub use teams::TeamRow;
pub use tenants::{OperatorTx, TenantRow};
use tokio::{
    sync::{Mutex, Notify, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore, broadcast},
    time::timeout,
};
pub use transitions::Stop;
pub use worker_keys::{WorkerKeyRow, WorkerKeys};
pub use workers::{Capacity, Placement, WorkerReport, WorkerRow};

/// For each of the two pools of connections.
const MAX_CONNECTIONS: u32 = 16;
/// What one tenant may hold of them, so that its flood neither takes all nor fills Postgres's cores.
const TENANT_CONNECTIONS: usize = 4;
/// Outlasts a burst of restores that starves a Postgres on the same machine.
const ACQUIRE_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("could not connect to Postgres")]
    Connect(#[source] sqlx::Error),
    #[error("could not migrate the database")]
    Migrate(#[from] sqlx::migrate::MigrateError),
    #[error("the database lacks migrations of this release; run `pinfold migrate`")]
    Behind,
    #[error("the database role `pinfold_tenant` can bypass row-level security; make it NOSUPERUSER NOBYPASSRLS")]
    UnsafeRole,
    #[error("a database query failed")]
    Query(#[from] sqlx::Error),
    #[error("could not encrypt a secret")]
    Encrypt(#[from] KeyRingError),
}

impl StoreError {
    /// Whether the database could not be reached, so that the same call may succeed later.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Query(sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed) => true,
            // Connection exceptions, insufficient resources, and operator intervention such as a shutdown.
            Self::Query(sqlx::Error::Database(error)) => {
                error.code().is_some_and(|code| ["08", "53", "57"].iter().any(|class| code.starts_with(class)))
            }
            _ => false,
        }
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Store {
    owner: PgPool,
    tenant: PgPool,
    secret_keys: Arc<KeyRing>,
    shares: Arc<Mutex<HashMap<TenantId, Share>>>,
    /// Both of these only save this process a wait. Other replicas' changes are found by polling.
    outbox_written: Arc<Notify>,
    sandbox_moved_on: broadcast::Sender<SandboxId>,
}

/// A tenant's transactions wait here, where they hold no connection that other tenants need.
#[derive(Clone)]
struct Share {
    connections: Arc<Semaphore>,
    exclusive: Arc<Mutex<()>>,
}

/// A transaction on behalf of one caller. It rolls back unless it is committed.
pub struct TenantTx<'a> {
    tx: Transaction<'static, Postgres>,
    scope: &'a Scope,
    secret_keys: Arc<KeyRing>,
    _connection: Option<OwnedSemaphorePermit>,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Store {
    /// The schema must be up to date.
    pub async fn open(Database { options, owner }: Database, secret_keys: KeyRing) -> Result<Self> {
        let can_bypass = "SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = 'pinfold_tenant'";
        if sqlx::query_scalar(can_bypass).fetch_one(&owner).await? {
            return Err(StoreError::UnsafeRole);
        }
        let tenant = pool_options()
            .after_connect(|connection, _| {
                Box::pin(async move { connection.execute("SET ROLE pinfold_tenant").await.map(drop) })
            })
            .connect_with(options)
            .await
            .map_err(StoreError::Connect)?;
        Ok(Self {
            owner,
            tenant,
            secret_keys: secret_keys.into(),
            shares: Arc::default(),
            outbox_written: Arc::default(),
            sandbox_moved_on: broadcast::Sender::new(1024),
        })
    }

    pub async fn ping(&self) -> Result<()> {
        self.owner.execute("SELECT 1").await?;
        Ok(())
    }

    pub async fn close(&self) {
        tokio::join!(self.owner.close(), self.tenant.close());
    }

    pub async fn begin<'a>(&self, scope: &'a Scope) -> Result<TenantTx<'a>> {
        self.begin_with(scope, "").await
    }

    /// A transaction that waits for the tenant's other exclusive ones, so that what it counts stays true.
    pub async fn begin_exclusive<'a>(&self, scope: &'a Scope) -> Result<TenantTx<'a>> {
        let lock = format!("; SELECT pg_advisory_xact_lock(hashtextextended('{}', 0))", scope.tenant());
        let turn = self.share_of(scope).await.exclusive.lock_owned().await;
        Ok(TenantTx { _turn: Some(turn), ..self.begin_with(scope, &lock).await? })
    }

    async fn begin_with<'a>(&self, scope: &'a Scope, more: &str) -> Result<TenantTx<'a>> {
        // One round trip. An id holds only letters and digits, so it is safe as SQL text.
        let actor = audit::acting_as(&scope.actor(), scope.trace_id());
        let trace =
            scope.traceparent().map(|text| format!("; SET LOCAL pinfold.traceparent = '{text}'")).unwrap_or_default();
        let begin = format!("BEGIN; SET LOCAL pinfold.tenant_id = '{}'; {actor}{trace}{more}", scope.tenant());
        let connection = self.share_of(scope).await.connections.acquire_owned();
        let connection = timeout(ACQUIRE_DEADLINE, connection).await.map_err(|_| sqlx::Error::PoolTimedOut)?;
        let tx = self.tenant.begin_with(AssertSqlSafe(begin)).await?;
        Ok(TenantTx { tx, scope, secret_keys: self.secret_keys.clone(), _connection: connection.ok(), _turn: None })
    }

    async fn share_of(&self, scope: &Scope) -> Share {
        let unused = || Share { connections: Semaphore::new(TENANT_CONNECTIONS).into(), exclusive: Arc::default() };
        self.shares.lock().await.entry(scope.tenant().clone()).or_insert_with(unused).clone()
    }
}

impl TenantTx<'_> {
    pub async fn commit(self) -> Result<()> {
        Ok(self.tx.commit().await?)
    }
}

fn pool_options() -> PgPoolOptions {
    PgPoolOptions::new()
        .max_connections(MAX_CONNECTIONS)
        .acquire_timeout(ACQUIRE_DEADLINE)
        // A ping before every use would add a round trip to each claim. Only a connection that has sat idle gets one.
        .test_before_acquire(false)
        .before_acquire(|connection, usage| {
            Box::pin(async move {
                if usage.idle_for > Duration::from_secs(5) {
                    sqlx::Connection::ping(connection).await?;
                }
                Ok(true)
            })
        })
}
