//! The API and the workflows in one process.

mod command;
mod options;
mod temporal;

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use anyhow::Context;
pub use command::{DatabaseArgs, ServerArgs, migrate, run};
pub use options::ControlOptions;
use pinfold_api::{Keys, Readiness, Settings};
use pinfold_audit::Audit;
use pinfold_contract::tls::Tls;
use pinfold_domain::{DEFAULT_NAMESPACE, Resources, Runtime, Shape};
use pinfold_fleet::{Fleet, FleetConfig, Network, Peers};
use pinfold_objects::Objects;
use pinfold_store::Store;
use pinfold_workflows::{Engine, EngineSettings, TemporalConfig};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::secret_keys;

/// Temporal may be starting at the same time as this process.
const TEMPORAL_PATIENCE: Duration = Duration::from_secs(30);
/// How long requests in flight may delay a stop. Streams can be resumed afterwards.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

const NO_OBJECT_STORE: &str = "give --object-store: a bucket, or a folder that all servers share";

pub struct Listeners {
    pub api: TcpListener,
    pub tls: Option<Tls>,
    /// For other servers, which reach it at `peer_address` if that is not its own.
    pub peers: TcpListener,
    pub peer_address: Option<String>,
}

pub struct Server {
    store: Store,
    fleet: Fleet,
    parts: JoinSet<anyhow::Result<()>>,
    stop: CancellationToken,
    readiness: Readiness,
}

impl Server {
    pub async fn start(
        listeners: Listeners,
        store: Store,
        temporal: &TemporalConfig,
        keys: Keys,
        network: Network,
        options: &ControlOptions,
    ) -> anyhow::Result<Self> {
        secret_keys::rotate(&store).await?;
        let location = options.object_store.clone().context(NO_OBJECT_STORE)?;
        let objects = Objects::new(location, &keys.derive("objects"));
        let audit = Audit::new(store.clone(), objects.clone(), keys.audit(), options.audit.config());
        let lease = Duration::from_secs(options.lease_seconds);
        let authority = pinfold_api::sandbox_authority(&store, &keys).await?;
        let token_key = keys.token_key().to_vec();
        let peer_address = listeners.peer_address.unwrap_or(listeners.peers.local_addr()?.to_string());
        let config = FleetConfig {
            peers: Peers::new(peer_address, &keys.derive("peers")).map_err(anyhow::Error::from_boxed)?,
            base_pool: options.pool_bounds()?,
            prices: options.prices.table()?,
            token_key,
            lease,
            network,
            authority,
            registries: options.registries.settings(),
        };
        let fleet = Fleet::new(store.clone(), objects, config)?;
        let base = Shape::base(DEFAULT_NAMESPACE, Runtime::Gvisor, Resources::default());
        store.put_pool(&base, options.pool_bounds()?).await?;

        let readiness = Readiness { stopping: Arc::default(), temporal_is_up: Arc::new(true.into()) };
        let retention = Duration::from_secs(options.record_retention_days * 86_400);
        let settings = EngineSettings {
            retention,
            activities_per_renewal: options.activities_per_renewal,
            temporal_is_up: readiness.temporal_is_up.clone(),
        };
        let deadline = Instant::now() + TEMPORAL_PATIENCE;
        let engine = loop {
            match Engine::connect(temporal, store.clone(), fleet.clone(), audit.clone(), settings.clone()).await {
                Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(100)).await,
                result => break result?,
            }
        };
        let data_routes = pinfold_host::data_routes_spec();
        let settings = Settings {
            preview_domain: options.previews.preview_domain.clone(),
            oidc: options.oidc.provider()?,
            requests_per_second: options.rate_limit,
            readiness: readiness.clone(),
            console: options.console.files(),
            trace_url: options.console.trace_url.clone(),
        };
        let routes = pinfold_api::service(store.clone(), fleet.clone(), audit.clone(), keys, data_routes, settings)?;

        let (mut parts, stop) = (JoinSet::new(), CancellationToken::new());
        let api = pinfold_contract::http::serve(listeners.api, listeners.tls, routes, stop.clone().cancelled_owned());
        parts.spawn(async { api.await.context("the API's listener failed") });
        tokio::spawn(stop.clone().run_until_cancelled_owned(fleet.clone().serve_peers(listeners.peers)));
        let auditing = stop.clone().run_until_cancelled_owned(audit.run());
        parts.spawn(async {
            auditing.await;
            Ok(())
        });
        let workflows = engine.run(stop.clone());
        parts.spawn(async { Ok(workflows.await?) });
        Ok(Self { store, fleet, parts, stop, readiness })
    }

    /// Returns when `signal` resolves, or with the error of a part that has failed.
    pub async fn run_until(&mut self, signal: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = signal => Ok(()),
            Some(ended) = self.parts.join_next() => ended?,
        }
    }

    /// Fails `/readyz` from now on, while requests are still answered.
    pub fn announce_stop(&self) {
        self.readiness.stopping.store(true, Ordering::Relaxed);
    }

    pub async fn shutdown(mut self) {
        self.stop.cancel();
        let _ =
            tokio::time::timeout(SHUTDOWN_PATIENCE, async { while self.parts.join_next().await.is_some() {} }).await;
        self.fleet.disconnect_all(SHUTDOWN_PATIENCE).await;
        let _ = tokio::time::timeout(SHUTDOWN_PATIENCE, self.store.close()).await;
    }
}
