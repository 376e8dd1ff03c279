//! The server's end of its links to workers: who is connected, what they report, and the calls made to them.

mod approvals;
pub mod artifacts;
mod audit;
mod authority;
pub mod data;
mod differences;
mod dispatch;
mod grants;
mod held;
pub mod images;
mod ledger;
pub mod manifests;
mod network;
mod peers;
mod reports;
mod snapshots;
mod storage;
mod supply;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use authority::Authority;
pub use dispatch::Handover;
pub use network::Network;
pub use peers::Peers;
use pinfold_domain::{
    SandboxId, TenantId, WorkerId, WorkerKeyId, estimator::PoolBounds, fleet::owner_of, image::Registries,
    policy::PackageSource, usage::Prices,
};
use pinfold_objects::{Objects, ObjectsError};
use pinfold_outbound::Outbound;
pub use pinfold_protocol::egress::Upstream;
use pinfold_protocol::{
    egress::{NetworkSettings, grant_client::GrantClient, supply_server::SupplyServer},
    grpc,
    link::{End, Link, LinkError, Service, Stream},
    worker::{
        audit_server::AuditServer, fleet_server::FleetServer, ledger_server::LedgerServer,
        storage_server::StorageServer, worker_client::WorkerClient,
    },
};
use pinfold_store::{Store, StoreError};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{broadcast, watch},
    time::Instant,
};
use tonic::{service::Routes, transport::Channel};

use crate::{grants::TeamGrants, reports::Reports, supply::Supply};

/// How long a call waits for its worker to dial in, which covers a restart of either side.
const REDIAL_PATIENCE: Duration = Duration::from_secs(3);
/// How often that wait looks whether the worker has dialled another server.
const PEER_POLL: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error("worker {0} is not connected")]
    Offline(WorkerId),
    #[error("the link to the worker failed")]
    Link(#[from] LinkError),
    #[error("the worker could not do it: {}", .0.message())]
    Call(Box<tonic::Status>),
    #[error("the worker did not answer within {0:?}")]
    Slow(Duration),
    #[error("could not encode what a worker is to be sent")]
    Encode(#[from] serde_json::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Objects(#[from] ObjectsError),
    #[error(transparent)]
    Outbound(#[from] pinfold_outbound::ConfigError),
}

pub struct FleetConfig {
    /// The public key that verifies sandbox tokens.
    pub token_key: Vec<u8>,
    /// How long a worker's sandboxes may run after its last report.
    pub lease: Duration,
    pub network: Network,
    pub authority: Authority,
    pub registries: Registries,
    pub prices: Prices,
    pub peers: Peers,
    /// Of each namespace's pool of `base`.
    pub base_pool: PoolBounds,
}

/// A worker that has shown a key for this namespace.
#[derive(Clone)]
pub struct Member {
    pub worker: WorkerId,
    pub namespace: String,
    /// `None` for the server's own key.
    pub key: Option<WorkerKeyId>,
}

#[derive(Clone)]
struct Connection {
    link_id: i64,
    link: Link,
    calls: WorkerClient<Channel>,
    grants: GrantClient<Channel>,
    channel: Channel,
}

impl Connection {
    fn over(link: Link, link_id: i64) -> Self {
        let channel = grpc::channel(&link, Service::Control);
        Self {
            link_id,
            link,
            calls: WorkerClient::new(channel.clone()),
            grants: GrantClient::new(channel.clone()),
            channel,
        }
    }
}

#[derive(Clone)]
pub struct Fleet {
    store: Store,
    objects: Objects,
    outbound: Arc<Outbound>,
    config: Arc<FleetConfig>,
    connections: watch::Sender<HashMap<WorkerId, Connection>>,
    settings: Arc<NetworkSettings>,
    /// For a tenant's own workers, which learn nothing of the operator's network.
    tenants_settings: Arc<NetworkSettings>,
    team_grants: TeamGrants,
    /// Sandboxes for which an approval has just been decided.
    decisions: broadcast::Sender<SandboxId>,
}

impl Fleet {
    pub fn new(store: Store, objects: Objects, config: FleetConfig) -> Result<Self, FleetError> {
        Ok(Self {
            store,
            objects,
            outbound: config.network.outbound()?.into(),
            settings: Arc::new(config.network.settings(&config.authority)?),
            tenants_settings: Arc::new(config.network.public_part().settings(&config.authority)?),
            config: Arc::new(config),
            connections: watch::Sender::default(),
            team_grants: grants::cache(),
            decisions: broadcast::Sender::new(256),
        })
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// For the server's own calls to hosts that tenants name.
    pub fn outbound(&self) -> &Arc<Outbound> {
        &self.outbound
    }

    pub fn package_sources(&self) -> Arc<[PackageSource]> {
        self.config.network.package_sources.clone()
    }

    /// Serves an authenticated worker's connection until it closes. It replaces any earlier one of that worker.
    pub async fn attach(
        &self,
        member: Member,
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), FleetError> {
        let (link_id, worker) = (rand::random(), member.worker.clone());
        let settings = if owner_of(&member.namespace).is_some() { &self.tenants_settings } else { &self.settings };
        let supply = Supply::new(self.clone(), worker.clone(), link_id, settings.clone());
        let reports = Arc::new(Reports::new(self, member, link_id).await?);
        let routes = Routes::new(FleetServer::from_arc(reports.clone()));
        let intake = audit::Intake { store: self.store.clone(), worker: worker.clone() };
        let routes = routes.add_service(AuditServer::new(intake));
        let routes = routes.add_service(SupplyServer::new(supply));
        let routes = routes.add_service(StorageServer::new(storage::Signer(self.clone())));
        let routes =
            routes.add_service(LedgerServer::new(ledger::Ledger { fleet: self.clone(), worker: worker.clone() }));
        let accept = move |service, stream| {
            let routes = routes.clone();
            async move {
                if service == Service::Control {
                    grpc::serve(stream, routes).await;
                }
            }
        };
        let link = Link::establish(io, End::Server, accept).await?;
        self.connections.send_modify(|connections| {
            if let Some(older) = connections.insert(worker.clone(), Connection::over(link.clone(), link_id)) {
                older.link.close();
            }
        });
        tracing::info!(%worker, "worker connected");

        tokio::select! {
            () = link.closed() => {}
            () = reports.ended() => link.close(),
        }
        tracing::info!(%worker, "worker disconnected");
        let recorded = self.store.disconnect_worker(&worker, link_id).await;
        self.connections.send_modify(|connections| connections.retain(|_, connection| connection.link_id != link_id));
        Ok(recorded?)
    }

    /// A stream to the worker's data routes, which trust whoever is on it.
    pub async fn open_relay(&self, worker: &WorkerId) -> Result<Stream, FleetError> {
        Ok(self.connection(worker).await?.link.open(Service::Relay).await?)
    }

    /// Closes every link, so that the workers dial another server.
    pub async fn disconnect_all(&self, patience: Duration) {
        self.connections.borrow().values().for_each(|connection| connection.link.close());
        let _ = tokio::time::timeout(patience, self.connections.subscribe().wait_for(HashMap::is_empty)).await;
    }

    /// The key for one of a tenant's things.
    async fn data_key(&self, tenant: &TenantId, thing: &str) -> Result<Vec<u8>, FleetError> {
        Ok(self.objects.data_key(tenant, &self.store.key_salt(tenant).await?, thing).to_vec())
    }

    fn local(&self, worker: &WorkerId) -> Option<Connection> {
        self.connections.borrow().get(worker).filter(|connection| !connection.link.is_closed()).cloned()
    }

    /// The way to a worker that is connected now, to this server or another.
    async fn reachable(&self, worker: &WorkerId) -> Result<Option<Connection>, FleetError> {
        match self.local(worker) {
            Some(connection) => Ok(Some(connection)),
            None => self.forwarded(worker).await,
        }
    }

    async fn connection(&self, worker: &WorkerId) -> Result<Connection, FleetError> {
        let (mut changes, deadline) = (self.connections.subscribe(), Instant::now() + REDIAL_PATIENCE);
        loop {
            if let Some(connection) = self.reachable(worker).await? {
                return Ok(connection);
            } else if Instant::now() >= deadline {
                return Err(FleetError::Offline(worker.clone()));
            }
            let _ = tokio::time::timeout(PEER_POLL, changes.changed()).await;
        }
    }
}
