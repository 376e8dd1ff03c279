//! `pinfold dev`: Postgres, Temporal, a server and a worker from one command.

mod data_dir;
mod packages;
mod postgres;
mod service;
mod stop;
mod temporal;

use std::{
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, anyhow};
use clap::{Args, builder::FalseyValueParser};
use pinfold_api::{Keys, MasterKeys};
use pinfold_contract::connection::Connection;
use pinfold_domain::{
    ApiKey, DEFAULT_NAMESPACE, Quota,
    policy::{Policy, Preset},
};
use pinfold_fleet::Network;
use pinfold_host::{OnExit, Worker};
use pinfold_objects::Location;
use pinfold_store::{Database, PageRequest, Store, sign_ins::Proof};
use pinfold_workflows::TemporalConfig;

use self::data_dir::DataDir;
use crate::{
    server::{ControlOptions, Listeners, Server},
    worker::HostOptions,
};

const DEFAULT_PORT: u16 = 8420;
/// How long a start waits for warm sandboxes, and a stop for their workflows to finish. Neither is essential.
const SETTLE_PATIENCE: Duration = Duration::from_secs(15);
/// A large pool goes on filling after the start.
const WARM_AT_START: u32 = 4;

#[derive(Debug, Args)]
pub struct DevArgs {
    /// Where everything is kept [default: ~/.local/share/pinfold/dev]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The API's port; 0 means the one last used, or else any free one [default: likewise, but trying 8420]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Start Postgres and Temporal alone, to run `pinfold server` and `pinfold worker` by hand
    #[arg(long)]
    services_only: bool,
    /// Do not ask this machine's pip, npm and apt for package sources and a proxy
    #[arg(long, env = "PINFOLD_NO_PACKAGE_DISCOVERY", value_parser = FalseyValueParser::new())]
    no_package_discovery: bool,
    /// What SIGTERM and Ctrl-C do to the sandboxes
    #[arg(long, value_enum, value_name = "WHAT", default_value = "pause", overrides_with = "on_exit")]
    on_exit: stop::OnExit,
    #[command(flatten)]
    control: ControlOptions,
    #[command(flatten)]
    host: HostOptions,
}

pub async fn run(mut args: DevArgs) -> anyhow::Result<()> {
    args.control.pool_bounds()?;
    let network = args.control.network.resolve()?;
    // Before the base image, so that nobody waits minutes to hear of them.
    ["postgres", "temporal"].into_iter().try_for_each(|name| service::program(name).map(drop))?;
    let mut discover_for = None;
    if !args.services_only {
        let config = args.host.clone().without_server();
        pinfold_host::doctor::preflight(&config).await?;
        // This may take minutes, so it goes before anything is started.
        let base_rootfs = pinfold_host::prepare(&config).await?;
        discover_for = Some(base_rootfs).filter(|_| !args.no_package_discovery);
    }
    let terminated = crate::signals::terminated();
    let mut dir = DataDir::open(args.data_dir.clone())?;
    args.control.metrics.metrics_listen.get_or_insert((Ipv4Addr::LOCALHOST, 0).into());
    args.control.object_store.get_or_insert(Location::Folder(dir.path().join("objects")));
    let listener = match args.port {
        Some(port @ 1..) => TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("could not listen on port {port}; choose another with --port"))?,
        Some(0) => listen_on_first_free(&[dir.settings.api_port])?,
        None => listen_on_first_free(&[DEFAULT_PORT, dir.settings.api_port])?,
    };
    dir.settings.api_port = listener.local_addr()?.port();
    args.control.previews.default_to_localhost(dir.settings.api_port);

    let network = async {
        match discover_for {
            Some(base_rootfs) => Ok(packages::discover(network, base_rootfs).await),
            None => Ok(network),
        }
    };
    let (postgres, temporal, network) = tokio::try_join!(postgres::start(&dir), temporal::start(&dir), network)?;
    dir.settings.postgres_port = postgres.ports[0];
    [dir.settings.temporal_port, dir.settings.temporal_ui_port] = temporal.ports;
    let outcome = serve(args, &mut dir, listener, network, terminated).await;
    tokio::join!(postgres.stop(), temporal.stop());
    outcome.and(dir.withdraw_connection())
}

async fn serve(
    args: DevArgs,
    dir: &mut DataDir,
    listener: TcpListener,
    network: Network,
    terminated: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let database = Database::connect(&postgres::url(&dir.settings)).await?;
    database.migrate().await?;
    let root_key = MasterKeys::new(&dir.master_key()?, None)?.open_root(&database).await?;
    let store = Store::open(database, args.control.secret_keys.ring(&root_key)?).await?;
    ensure_first_team(&store, dir).await?;
    let metrics_url = args.control.metrics.serve(Some(store.clone()), None).await?;
    let connection = Connection { metrics_url, ..describe(dir) };
    if args.services_only {
        drop(listener);
        dir.publish_connection(&connection)?;
        println!("Postgres and Temporal are ready; {} says where.", dir.connection_file().display());
        terminated.await;
        return Ok(());
    }

    listener.set_nonblocking(true)?;
    let network_lines = packages::describe(&network);
    let keys = Keys::new(&root_key, &connection.operator_key, Some(&connection.worker_key))?;
    let mut proofs = vec![Proof::Operator(keys.operator_proof())];
    if let Some(key) = ApiKey::parse(&connection.api_key) {
        proofs.extend(store.authenticate(&key).await?.map(Proof::Team));
    }
    let link = pinfold_api::sign_in_link(&store, &proofs).await?.link;
    let temporal = TemporalConfig {
        address: connection.temporal_address.clone(),
        namespace: connection.temporal_namespace.clone(),
        ..TemporalConfig::default()
    };
    let peers = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let listeners = Listeners { api: listener.try_into()?, tls: None, peers, peer_address: None };
    let mut server = Server::start(listeners, store.clone(), &temporal, keys, network, &args.control).await?;
    let mut config =
        args.host.into_config(connection.url.clone(), connection.worker_key.clone(), dir.path().join("worker"));
    config.volumes_dir.get_or_insert(dir.path().join("volumes"));
    let worker = Worker::start(config).await?;

    let announce = async {
        worker.connected().await;
        settle(async || pool_is_warm(&store).await).await;
        dir.publish_connection(&connection)?;
        println!(
            "Pinfold is ready.\n\n  Console   {0}/#link={link}\n  API       {0}\n  Temporal  {1}\n  \
             Keys      {2}{network_lines}\n\n\
             Try, in another terminal:  pinfold run -- python3 -c 'print(6*7)'",
            connection.url,
            connection.temporal_ui_url,
            dir.connection_file().display(),
        );
        std::future::pending().await
    };
    let outcome = tokio::select! {
        failed = announce => failed,
        ended = server.run_until(terminated) => ended,
    };
    let mut saved = Ok(());
    if args.on_exit == stop::OnExit::Pause {
        worker.drain().await;
        saved = if outcome.is_ok() { stop::pause_all(&store).await } else { Err(anyhow!("the server has failed")) };
    }
    if saved.is_ok() {
        worker.shutdown(OnExit::Stop).await;
        settle(async || Ok(store.count_stopping().await? == 0)).await;
    } else {
        worker.shutdown(OnExit::Keep).await;
    }
    server.shutdown().await;
    outcome.and(saved.context(
        "not every sandbox could be paused, so those are left for the next start; to end them, start with \
         `--on-exit stop` and stop again",
    ))
}

/// Listens on the first of `ports` that is free, else on any. Zeros are passed over.
fn listen_on_first_free(ports: &[u16]) -> anyhow::Result<TcpListener> {
    let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let preferred = ports.iter().filter(|port| **port != 0).find_map(|port| listen(*port).ok());
    preferred.map_or_else(|| listen(0), Ok).context("could not listen on loopback")
}

/// Makes the first tenant, or a new key for it if the saved one has been revoked.
async fn ensure_first_team(store: &Store, dir: &mut DataDir) -> anyhow::Result<()> {
    let saved = ApiKey::parse(&dir.settings.api_key);
    if let Some(key) = saved
        && store.authenticate(&key).await?.is_some()
    {
        return dir.save_settings();
    }
    let key = ApiKey::generate();
    let mut tx = store.begin_as_operator().await?;
    match tx.oldest_tenant().await? {
        Some(tenant) => tx.add_admin_key(&tenant, &key).await?,
        None => {
            let tenant = tx.create_tenant("dev", DEFAULT_NAMESPACE, Quota::default(), &key).await?;
            let policy = Policy { presets: Some(vec![Preset::Packages]), ..Policy::default() };
            tx.set_team_policy(&tenant.first_team_id, &policy).await?;
        }
    }
    tx.commit().await?;
    dir.settings.api_key = key.expose().to_owned();
    dir.save_settings()
}

fn describe(dir: &DataDir) -> Connection {
    let settings = &dir.settings;
    Connection {
        url: format!("http://127.0.0.1:{}", settings.api_port),
        metrics_url: None,
        api_key: settings.api_key.clone(),
        operator_key: settings.operator_key.clone(),
        worker_key: settings.worker_key.clone(),
        database_url: postgres::url(settings),
        temporal_address: format!("127.0.0.1:{}", settings.temporal_port),
        temporal_namespace: temporal::NAMESPACE.to_owned(),
        temporal_ui_url: format!("http://127.0.0.1:{}", settings.temporal_ui_port),
    }
}

async fn pool_is_warm(store: &Store) -> anyhow::Result<bool> {
    let pools = store.pools(&PageRequest { limit: 1, after: None }).await?.rows;
    // With nothing on its way and something ready, the worker has no room for more.
    Ok(pools
        .iter()
        .all(|pool| pool.ready >= pool.bounds.min.min(WARM_AT_START) || (pool.ready > 0 && pool.starting == 0)))
}

/// Waits for `done`, for at most [`SETTLE_PATIENCE`] and not at all once it fails.
async fn settle(done: impl AsyncFn() -> anyhow::Result<bool>) {
    let wait = async {
        while let Ok(false) = done().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    let _ = tokio::time::timeout(SETTLE_PATIENCE, wait).await;
}
