//! Connects to Temporal and runs this process's share of the workflows, activities and outbox.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::{StreamExt, future::join, stream::FuturesUnordered};
use pinfold_audit::Audit;
use pinfold_domain::{DEFAULT_NAMESPACE, Runtime, estimator::ArrivalRate};
use pinfold_fleet::Fleet;
use pinfold_store::Store;
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, Connection, ConnectionOptions, TlsOptions, errors::WorkflowStartError,
};
use temporalio_sdk::{Worker, WorkerOptions};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::{
    HousekeepingWorkflow, PoolWorkflow, SandboxWorkflow, WORKFLOW_QUEUE,
    activities::{DatabaseSteps, WorkerSteps},
    features::{self, Cause, Parts},
    fleet_queue, housekeeping, options, outbox,
    renewal::Renewal,
    tasks,
};

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("could not reach Temporal at {address}")]
    Connect { address: String, source: Cause },
    #[error("could not start the housekeeping workflow; check that the Temporal namespace exists")]
    Start(#[source] Box<WorkflowStartError>),
    #[error("a Temporal worker failed")]
    Worker(#[source] Cause),
}

/// How soon a new fleet's task queue is served.
const FLEET_POLL: Duration = Duration::from_secs(2);

/// Has no `Debug`, because it holds keys.
#[derive(Clone, Default)]
pub struct TemporalConfig {
    /// `host:port`.
    pub address: String,
    pub namespace: String,
    pub tls: Option<TemporalTls>,
    pub api_key: Option<String>,
}

/// In PEM.
#[derive(Clone)]
pub struct TemporalTls {
    /// In place of the system's roots.
    pub authority: Option<Vec<u8>>,
    pub server_name: Option<String>,
    /// A certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl TemporalTls {
    fn options(self) -> TlsOptions {
        let identity =
            |(certificate, key)| ClientTlsOptions::builder().client_cert(certificate).client_private_key(key).build();
        TlsOptions::builder()
            .maybe_server_root_ca_cert(self.authority)
            .maybe_domain(self.server_name)
            .maybe_client_tls_options(self.identity.map(identity))
            .build()
    }
}

#[derive(Clone)]
pub struct EngineSettings {
    /// Of the records of what has ended.
    pub retention: Duration,
    /// How many activities Temporal's workers run before they are replaced.
    pub activities_per_renewal: u64,
    /// Kept up to date by the engine.
    pub temporal_is_up: Arc<AtomicBool>,
}

pub struct Engine {
    client: Client,
    store: Store,
    fleet: Fleet,
    audit: Audit,
    settings: EngineSettings,
}

impl Engine {
    pub async fn connect(
        config: &TemporalConfig,
        store: Store,
        fleet: Fleet,
        audit: Audit,
        settings: EngineSettings,
    ) -> Result<Self, EngineError> {
        let connect = async {
            let target: url::Url =
                format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, config.address).parse()?;
            let options = ConnectionOptions::new(target)
                .identity(identity())
                .maybe_tls_options(config.tls.clone().map(TemporalTls::options))
                .maybe_api_key(config.api_key.clone());
            let connection = Connection::connect(options.build()).await?;
            Ok(Client::new(connection, ClientOptions::new(config.namespace.clone()).build())?)
        };
        let client =
            connect.await.map_err(|source| EngineError::Connect { address: config.address.clone(), source })?;
        housekeeping::start(&client).await.map_err(EngineError::Start)?;
        Ok(Self { client, store, fleet, audit, settings })
    }

    /// Runs until `shutdown` is cancelled.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), EngineError> {
        let delivery = outbox::deliver_forever(self.parts());
        let errands =
            join(delivery, housekeeping::keep_started(self.client.clone(), self.settings.temporal_is_up.clone()));
        let errands = tokio::spawn(shutdown.clone().run_until_cancelled_owned(errands));
        // Temporal's workers cannot move between threads, so they get one of their own.
        let runtime = Handle::current();
        let workers = tokio::task::spawn_blocking(move || {
            while !shutdown.is_cancelled() {
                runtime.block_on(self.run_workers(shutdown.child_token()))?;
            }
            Ok::<_, Cause>(())
        });
        let result = workers.await.unwrap_or_else(|panic| Err(panic.into()));
        errands.abort();
        result.map_err(EngineError::Worker)
    }

    fn parts(&self) -> Parts {
        Parts { store: self.store.clone(), fleet: self.fleet.clone(), client: self.client.clone() }
    }

    async fn run_workers(&self, shutdown: CancellationToken) -> Result<(), Cause> {
        let parts = self.parts();
        let Self { client, store, fleet, audit, settings } = self;
        let renewal =
            Renewal { activities_left: Arc::new(settings.activities_per_renewal.into()), stop: shutdown.clone() };
        let runtime = temporalio_sdk::Runtime::from_current_tokio(Default::default())?;
        let mut workflows = WorkerOptions::new(WORKFLOW_QUEUE)
            .register_workflow::<SandboxWorkflow>()?
            .register_workflow::<PoolWorkflow>()?
            .register_workflow::<HousekeepingWorkflow>()?
            .register_activities(DatabaseSteps {
                store: store.clone(),
                parts: parts.clone(),
                audit: audit.clone(),
                retention: settings.retention,
                estimator: Box::new(ArrivalRate::default()),
            })
            .max_heartbeat_throttle_interval(options::HEARTBEAT_TIMEOUT / 3)
            // How long a workflow waits for the process that had it cached, which may have been killed.
            .sticky_queue_schedule_to_start_timeout(Duration::from_secs(1))
            .graceful_shutdown_period(Duration::from_secs(1))
            .build();
        features::register(&mut workflows, &parts)?;

        let serve = |mut options: WorkerOptions| {
            options.activity_inbound_interceptor(crate::traced::Traced(parts.store.clone()));
            options.activity_inbound_interceptor(renewal.clone());
            let (worker, shutdown) = (Worker::new(&runtime, client.clone(), options), &shutdown);
            async move {
                let mut worker = worker?;
                let stop = worker.shutdown_handle();
                let stop_when_asked = async {
                    shutdown.cancelled().await;
                    stop();
                    Ok(())
                };
                tokio::try_join!(worker.run(), stop_when_asked).map(drop).map_err(Cause::from)
            }
        };
        let mut workers: FuturesUnordered<_> = [workflows, tasks::worker(&parts)].map(serve).into_iter().collect();
        let (mut served, mut fleets) = (HashSet::new(), vec![(DEFAULT_NAMESPACE.to_owned(), Runtime::Gvisor)]);
        loop {
            for (namespace, runtime) in fleets.drain(..) {
                let queue = fleet_queue(&namespace, runtime);
                if served.insert(queue.clone()) {
                    let options = WorkerOptions::new(queue)
                        .register_activities(WorkerSteps { store: store.clone(), fleet: fleet.clone() })
                        .max_heartbeat_throttle_interval(options::HEARTBEAT_TIMEOUT / 3)
                        .graceful_shutdown_period(Duration::from_secs(1));
                    workers.push(serve(options.build()));
                }
            }
            // If the database is away, the next round asks again.
            let found = async {
                tokio::time::sleep(FLEET_POLL).await;
                store.fleets().await.unwrap_or_default()
            };
            tokio::select! {
                ended = workers.next() => match ended {
                    Some(ended) => ended?,
                    None => return Ok(()),
                },
                found = found, if !shutdown.is_cancelled() => fleets = found,
            }
        }
    }
}

/// How this process appears in Temporal.
fn identity() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("pinfold-{}@{}", std::process::id(), host.trim())
}
