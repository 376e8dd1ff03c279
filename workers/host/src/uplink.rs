//! The worker's link to a server: dialling it, serving calls on it, and syncing over it.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use pinfold_contract::{Chain, token::BadKey};
use pinfold_domain::WorkerId;
use pinfold_protocol::{
    grpc,
    link::{End, Link, LinkError, Service, Stream},
    worker::{CONNECT_PATH, SyncReply, SyncRequest, UPGRADE_PROTOCOL, WORKER_ID_HEADER, fleet_client::FleetClient},
};
use reqwest::{Certificate, StatusCode, Url, header, redirect};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tonic::service::Routes;

use crate::{egress::supply, files::blocking, sandbox::Registry, service};

const SYNC_INTERVAL: Duration = Duration::from_secs(5);
/// A short lease is renewed this many times before it would lapse.
const SYNCS_PER_LEASE: u32 = 3;
/// A server that takes longer, to connect or to sync, is taken for gone.
const DEADLINE: Duration = Duration::from_secs(20);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// Keeps arithmetic on times in range, whatever a server grants.
const LONGEST_LEASE: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, thiserror::Error)]
pub enum UplinkError {
    #[error("`{0}` is not a server URL; give one such as http://HOST:PORT")]
    BadUrl(String),
    #[error("could not reach the server")]
    Dial(#[from] reqwest::Error),
    #[error(
        "the server refused the worker key; set PINFOLD_WORKER_KEY or --key-file to a valid one of this worker's namespace"
    )]
    KeyRefused,
    #[error("the server answered {0} where a Pinfold server upgrades the connection; check --server and any proxy")]
    NoUpgrade(StatusCode),
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("the server did not answer within {DEADLINE:?}")]
    Silent,
    #[error(transparent)]
    TokenKey(#[from] BadKey),
}

#[derive(Debug, Clone)]
pub(crate) enum Connection {
    Dialling,
    /// A server has heard everything up to this revision of the registry.
    Synced(u64),
    Failed(Arc<UplinkError>),
}

/// Knows how to reach a server.
pub(crate) struct Dialler {
    client: reqwest::Client,
    url: Url,
    key: String,
}

impl Dialler {
    pub fn new(server_url: &str, key: &str, authorities: &[Certificate]) -> Result<Self, UplinkError> {
        let url = Url::parse(&format!("{}{CONNECT_PATH}", server_url.trim_end_matches('/'))).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| UplinkError::BadUrl(server_url.to_owned()))?;
        let client = reqwest::Client::builder().http1_only().redirect(redirect::Policy::none());
        // A proxy tunnels TLS, but would read a plain request's key and drop its upgrade.
        let client = if url.scheme() == "http" {
            client.no_proxy().tls_certs_only([])
        } else {
            client.tls_certs_merge(authorities.to_vec())
        };
        Ok(Self { client: client.build()?, url, key: key.to_owned() })
    }

    async fn dial(&self, worker: &WorkerId) -> Result<reqwest::Upgraded, UplinkError> {
        let request = self.client.get(self.url.clone()).bearer_auth(&self.key);
        let response = request
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, UPGRADE_PROTOCOL)
            .header(WORKER_ID_HEADER, worker.as_str())
            .send()
            .await?;
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => Ok(response.upgrade().await?),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(UplinkError::KeyRefused),
            status => Err(UplinkError::NoUpgrade(status)),
        }
    }
}

pub(crate) struct Uplink {
    pub dialler: Dialler,
    pub worker: WorkerId,
    pub registry: Registry,
    /// The part of every sync that never changes.
    pub profile: SyncRequest,
    pub max_awake: usize,
    pub evacuating: Arc<AtomicBool>,
    pub control: Routes,
    pub relay: Router,
    pub connection: watch::Sender<Connection>,
}

impl Uplink {
    /// Stays connected for as long as it is polled.
    pub async fn run(self) -> Infallible {
        let mut pause = FIRST_RETRY;
        let mut last_logged = None;
        loop {
            let Err(error) = self.connect_and_sync().await;
            if matches!(*self.connection.borrow(), Connection::Synced(_)) {
                (pause, last_logged) = (FIRST_RETRY, None);
            }
            let message = Chain(&error).to_string();
            if last_logged.as_ref() != Some(&message) {
                tracing::warn!(error = message, "not connected to a server; trying again");
                last_logged = Some(message);
            }
            self.connection.send_replace(Connection::Failed(Arc::new(error)));
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RETRY);
        }
    }

    async fn connect_and_sync(&self) -> Result<Infallible, UplinkError> {
        let io = timeout(DEADLINE, self.dialler.dial(&self.worker)).await.map_err(|_| UplinkError::Silent)??;
        let (control, relay) = (self.control.clone(), self.relay.clone());
        let accept = move |service, stream| serve(service, stream, control.clone(), relay.clone());
        let link = Link::establish(io, End::WorkerToServer, accept).await?;
        tracing::info!(worker = %self.worker, "connected to the server");
        // An exit that begins now should wait for this server, and not go by the last failure.
        self.connection.send_replace(Connection::Dialling);
        let link = CloseOnDrop(link);
        self.registry.storage.use_channel(grpc::channel(&link.0, Service::Control));
        tokio::select! {
            outcome = self.keep_syncing(&link.0) => outcome,
            never = self.registry.audit.ship(grpc::channel(&link.0, Service::Control)) => match never {},
            never = supply::keep_refreshing(&self.registry, &link.0) => match never {},
            never = self.registry.meters.keep_reporting(grpc::channel(&link.0, Service::Control)) => match never {},
            () = link.0.closed() => Err(LinkError::Closed.into()),
        }
    }

    async fn keep_syncing(&self, link: &Link) -> Result<Infallible, UplinkError> {
        let mut fleet = FleetClient::new(grpc::channel(link, Service::Control));
        let mut news = self.registry.revision.subscribe();
        loop {
            let report = self.registry.report();
            let mut capacity = self.profile.capacity.unwrap_or_default();
            if report.awake >= self.max_awake {
                // It holds at least this many, so servers take it for full.
                capacity.sandboxes = capacity.sandboxes.min(report.awake as u32);
            }
            let request = SyncRequest {
                capacity: Some(capacity),
                draining: report.draining,
                evacuating: report.draining && self.evacuating.load(Ordering::Relaxed),
                held: report.held.clone(),
                runtime_builds: self.registry.host.builds.names(),
                ended: report.ended.clone(),
                ..self.profile.clone()
            };
            let sent_at = Instant::now();
            match timeout(DEADLINE, fleet.sync(request)).await.map_err(|_| UplinkError::Silent)? {
                Ok(reply) => {
                    self.registry.reported(&report.ended);
                    let lease = self.obey(reply.get_ref(), sent_at).await?;
                    self.registry.drop_builds(reply.into_inner().unused_builds, &report).await;
                    self.connection.send_replace(Connection::Synced(report.revision));
                    let interval = (lease / SYNCS_PER_LEASE).clamp(FIRST_RETRY, SYNC_INTERVAL);
                    let _ = timeout(interval, news.wait_for(|revision| *revision > report.revision)).await;
                }
                // The link stays, because it also carries relayed calls, which may need nothing that has failed.
                Err(status) => {
                    tracing::warn!(code = ?status.code(), message = status.message(), "a sync failed");
                    sleep(LONGEST_RETRY).await;
                }
            }
        }
    }

    /// Gives the length of the lease.
    async fn obey(&self, reply: &SyncReply, sent_at: Instant) -> Result<Duration, UplinkError> {
        // Before the renewal, which would otherwise thaw a sandbox that the server has given up.
        for request in &reply.destroy {
            if let Ok(id) = request.sandbox_id.parse() {
                drop(service::destroy(&self.registry, id, request));
            }
        }
        for request in &reply.proceed {
            if let Ok(id) = request.sandbox_id.parse() {
                self.registry.proceed(&id, &request.snapshot_id);
            }
        }
        let lease = Duration::from_millis(reply.lease_ms).min(LONGEST_LEASE);
        let grant = self.registry.lease.renew(&reply.token_key, lease.saturating_sub(sent_at.elapsed()))?;
        let state = self.registry.host.state.clone();
        if let Err(error) = blocking(move || state.save_grant(&grant)).await {
            tracing::warn!(error = %Chain(&error), "the lease will not survive a restart");
        }
        Ok(lease)
    }
}

/// Channels hold handles on a link, so dropping this one alone would leave it open.
struct CloseOnDrop(Link);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

async fn serve(service: Service, stream: Stream, control: Routes, relay: Router) {
    match service {
        Service::Control => grpc::serve(stream, control).await,
        Service::Relay => {
            let connection =
                http1::Builder::new().serve_connection(TokioIo::new(stream), TowerToHyperService::new(relay));
            // This fails when the caller hangs up, and then there is nobody to tell.
            let _ = connection.with_upgrades().await;
        }
        Service::Setup | Service::Data | Service::Egress | Service::Port | Service::Sealed => {}
    }
}
