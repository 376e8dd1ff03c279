//! Starts a worker's parts, and stops them.

use std::{
    fs::File,
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use pinfold_contract::Chain;
use pinfold_domain::{WorkerId, text_enum};
use pinfold_protocol::worker::SyncRequest;
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    audit::Audit,
    cgroup::CgroupError,
    config::{MIB, Machine, WorkerConfig},
    data,
    doctor::{self, Unfit},
    files::{During, FileError, blocking},
    gpus::Gpus,
    host::Host,
    images::{ImageError, Images},
    lease::Lease,
    manifests::Manifests,
    runtime::Builds,
    sandbox::Registry,
    service,
    snapshots::Shelf,
    state::{Identity, StateDir, StateError},
    storage::Storage,
    sys,
    trial::{self, TrialError},
    uplink::{Connection, Dialler, Uplink, UplinkError},
};

/// How long an exit waits for a server to hear of it. What it does not hear now, it hears after the next start.
const FAREWELL_DEADLINE: Duration = Duration::from_secs(5);

text_enum! {
    /// What becomes of a worker's sandboxes when it exits.
    OnExit {
        /// They run on, for the next worker process to adopt.
        Keep = "keep",
        /// They end, with the reason `drained`.
        Stop = "stop",
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error(transparent)]
    Trial(#[from] TrialError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    Cgroup(#[from] CgroupError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Uplink(#[from] UplinkError),
    #[error("could not listen on {address}; choose another with --listen")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("clients cannot dial {0}; give the address at which they reach this worker with --data-url")]
    NoDataUrl(SocketAddr),
    #[error("`{0}` is not an origin; give --data-url as http://HOST:PORT or https://HOST")]
    BadDataUrl(String),
}

pub struct Worker {
    id: WorkerId,
    data_url: String,
    registry: Registry,
    connection: watch::Receiver<Connection>,
    evacuating: Arc<AtomicBool>,
    uplink: AbortOnDropHandle<std::convert::Infallible>,
    data_routes: AbortOnDropHandle<io::Result<()>>,
    _trimming: AbortOnDropHandle<()>,
    _state_lock: File,
}

/// Builds the base image and unpacks the agent, if either is missing.
/// Gives the base image's root filesystem.
pub async fn prepare(config: &WorkerConfig) -> Result<PathBuf, StartError> {
    let config = config.clone();
    blocking(move || {
        doctor::require_image_tools(&config)?;
        Ok(Images::open(&config.cache_dir, config.agent, config.image_cache_mib)?.base().rootfs.clone())
    })
    .await
}

impl Worker {
    /// Returns once earlier sandboxes are adopted and the data routes listen. The server is dialled in the background.
    pub async fn start(config: WorkerConfig) -> Result<Self, StartError> {
        let authorities = config.server_authorities.iter().map(|der| reqwest::Certificate::from_der(der));
        let authorities = authorities.collect::<Result<Vec<_>, _>>().map_err(UplinkError::from)?;
        let dialler = Dialler::new(&config.server_url, &config.worker_key, &authorities)?;
        let (settings, state) = (config.clone(), StateDir::at(&config.state_dir)?);
        let found = blocking(move || doctor::require_fit(&settings)).await?;
        let state_lock = state.lock()?;
        let Identity { id, port } = state.identity()?;
        let lease = Lease::resume(state.grant()?);
        let audit = Audit::open(&state.audit_dir(), u64::from(config.audit_spool_mib) * MIB)?;

        let (listener, address) = listen(config.listen, port).await?;
        let data_url = data_url(config.data_url.as_deref(), address, config.tls.is_some())?;
        state.save_identity(&Identity { id: id.clone(), port: Some(address.port()) })?;
        let machine = Machine::measure(&config.state_dir)?;
        sys::close_inherited_on_exec().during("list", "/proc/self/fd")?;

        let (worker, settings) = (id.clone(), config.clone());
        let (host, shelf) = blocking(move || -> Result<_, StartError> {
            let images = Images::open(&settings.cache_dir, settings.agent, settings.image_cache_mib)?;
            let shelf = Shelf::open(state.shelf_dir(), u64::from(settings.snapshot_cache_mib) * MIB);
            let builds = Builds::open(state.builds_dir(), found.gvisor)?;
            let gpus = Gpus::open(found.gpus, &state.gpu_drivers_dir())?;
            Ok((Host::open(&worker, &settings.runtimes, builds, gpus, state, images)?, shelf))
        })
        .await?;
        let storage = Storage::new(&config.server_url, &authorities).map_err(UplinkError::from)?;
        let registry = Registry::new(host, lease, audit, storage, Manifests::new(config.volumes_dir), shelf)?;
        trial::run(&registry.host).await.inspect_err(|_| registry.host.close())?;
        registry.recover().await?;

        let (status, connection) = watch::channel(Connection::Dialling);
        let evacuating = Arc::<AtomicBool>::default();
        let uplink = Uplink {
            evacuating: evacuating.clone(),
            dialler,
            worker: id.clone(),
            registry: registry.clone(),
            profile: SyncRequest {
                hostname: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                data_url: data_url.clone(),
                runtimes: registry.host.runtimes.names().map(|name| name.to_string()).collect(),
                gpus: registry.host.gpus.by_type(),
                capacity: Some(config.max.on(machine)),
                machine_memory_mib: machine.memory_mib,
                ..SyncRequest::default()
            },
            max_awake: config.max.awake_on(machine),
            control: service::routes(registry.clone()),
            relay: data::relayed(registry.clone()),
            connection: status,
        };
        let data_routes =
            pinfold_contract::http::serve(listener, config.tls, data::direct(registry.clone()), std::future::pending());
        let shared = registry.clone();
        let trimming = tokio::spawn(async move { shared.shelf.keep_trimmed().await });
        Ok(Self {
            id,
            data_url,
            registry,
            connection,
            evacuating,
            uplink: AbortOnDropHandle::new(tokio::spawn(uplink.run())),
            data_routes: AbortOnDropHandle::new(tokio::spawn(data_routes)),
            _trimming: AbortOnDropHandle::new(trimming),
            _state_lock: state_lock,
        })
    }

    pub fn id(&self) -> &WorkerId {
        &self.id
    }

    pub fn data_url(&self) -> &str {
        &self.data_url
    }

    /// Resolves once a server has answered a sync.
    pub async fn connected(&self) {
        self.when(|connection| matches!(connection, Connection::Synced(_)).then_some(())).await;
    }

    /// Resolves if a server refuses the worker key. The worker keeps trying all the same.
    pub async fn refused(&self) -> Arc<UplinkError> {
        self.when(|connection| match connection {
            Connection::Failed(error) if matches!(**error, UplinkError::KeyRefused) => Some(error.clone()),
            _ => None,
        })
        .await
    }

    /// Tells the server to place nothing more here. The sandboxes that it has are served as before.
    pub async fn drain(&self) {
        self.registry.begin_drain();
        self.tell_server().await;
    }

    /// Also has the server move the sandboxes to other workers.
    pub async fn evacuate(&self) {
        self.evacuating.store(true, Ordering::Relaxed);
        self.drain().await;
    }

    pub fn is_synced(&self) -> bool {
        matches!(*self.connection.borrow(), Connection::Synced(_))
    }

    pub fn count_sandboxes(&self) -> usize {
        self.registry.report().held.len()
    }

    pub async fn shutdown(self, on_exit: OnExit) {
        if on_exit == OnExit::Stop {
            // The server hears of the drain first, so that it does not refill its pools here.
            self.drain().await;
            self.registry.drain().await;
            self.tell_server().await;
        }
        self.data_routes.abort();
        let offline = self.when(|connection| matches!(connection, Connection::Failed(_)).then_some(()));
        let shipped = self.registry.audit.shipped(on_exit == OnExit::Stop);
        let _ = timeout(FAREWELL_DEADLINE, async {
            tokio::select! { () = shipped => {}, () = offline => {} }
        })
        .await;
        self.uplink.abort();
        let _ = tokio::join!(self.uplink, self.data_routes);
        self.registry.close().await;
        if let Err(error) = blocking(move || self.registry.audit.flush_to_disk()).await {
            tracing::warn!(error = %Chain(&error), "the audit spool may not survive a power cut");
        }
    }

    async fn tell_server(&self) {
        let revision = *self.registry.revision.borrow();
        let told = self.when(|connection| match connection {
            Connection::Dialling => None,
            Connection::Synced(heard) => (*heard >= revision).then_some(()),
            Connection::Failed(_) => Some(()),
        });
        let _ = timeout(FAREWELL_DEADLINE, told).await;
    }

    async fn when<T>(&self, pick: impl Fn(&Connection) -> Option<T>) -> T {
        let mut connection = self.connection.clone();
        loop {
            if let Some(picked) = pick(&connection.borrow_and_update()) {
                return picked;
            }
            if connection.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}

/// Prefers the port last used, so that the data URLs that clients hold survive a restart.
async fn listen(address: SocketAddr, last_port: Option<u16>) -> Result<(TcpListener, SocketAddr), StartError> {
    let again = last_port.filter(|_| address.port() == 0).map(|port| SocketAddr::new(address.ip(), port));
    let choices: Vec<_> = again.into_iter().chain([address]).collect();
    let bound = TcpListener::bind(&choices[..]).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    bound.map(|(address, listener)| (listener, address)).map_err(|source| StartError::Listen { address, source })
}

fn data_url(given: Option<&str>, address: SocketAddr, has_tls: bool) -> Result<String, StartError> {
    match given {
        Some(text) => reqwest::Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/")
            .map(|url| url.origin().ascii_serialization())
            .ok_or_else(|| StartError::BadDataUrl(text.to_owned())),
        None if address.ip().is_unspecified() => Err(StartError::NoDataUrl(address)),
        None => Ok(format!("{}://{address}", if has_tls { "https" } else { "http" })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_data_url_is_always_an_origin_that_a_client_can_dial() {
        let (loopback, any) = ("127.0.0.1:9".parse().unwrap(), "0.0.0.0:9".parse().unwrap());
        assert_eq!(data_url(None, loopback, false).unwrap(), "http://127.0.0.1:9");
        assert_eq!(data_url(Some("https://w1.test/"), any, false).unwrap(), "https://w1.test");
        assert!(matches!(data_url(None, any, false), Err(StartError::NoDataUrl(_))));
        assert!(matches!(data_url(Some("w1.test:80"), any, false), Err(StartError::BadDataUrl(_))));
    }
}
