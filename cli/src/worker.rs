//! `pinfold worker` and `pinfold prepare`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use pinfold_contract::tls::read_certificates;
use pinfold_domain::Runtime;
use pinfold_host::{
    CapacityLimits, DEFAULT_CACHE_DIR, GpuChoice, OnExit, Platform, RuntimeConfig, Worker, WorkerConfig,
};

use crate::{
    config::ConfigOption,
    drain::{self, WorkerCommand},
    keys::read_key,
    tls::TlsOptions,
};

const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

// How sandboxes run on this machine. A doc comment here would become the help of each command that includes these.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Sandbox host")]
pub struct HostOptions {
    /// The runtimes to offer; `container` shares the host's kernel with its sandboxes
    #[arg(long, env = "PINFOLD_RUNTIMES", value_name = "LIST", value_delimiter = ',', default_value = "gvisor")]
    #[arg(value_parser = PossibleValuesParser::new(Runtime::ALL.iter().map(|runtime| runtime.as_str()))
        .try_map(|name| name.parse::<Runtime>()))]
    runtimes: Vec<Runtime>,
    /// Where containerd listens, for `kata` and `container`
    #[arg(long, env = "PINFOLD_CONTAINERD_SOCKET", value_name = "FILE", default_value = CONTAINERD_SOCKET)]
    containerd_socket: PathBuf,
    /// The name by which containerd knows Kata's shim
    #[arg(long, env = "PINFOLD_KATA_SHIM", value_name = "NAME", default_value = "io.containerd.kata.v2")]
    kata_shim: String,
    /// The NVIDIA GPUs to offer: all, none, or indexes such as 0,2
    #[arg(long, env = "PINFOLD_GPUS", value_name = "WHICH", default_value = "none")]
    gpus: GpuChoice,
    /// Where nvidia-smi, the driver's libraries and the device nodes are looked for
    #[arg(long, env = "PINFOLD_NVIDIA_ROOT", value_name = "DIR", default_value = "/")]
    nvidia_root: PathBuf,
    /// gVisor's runsc [default: the one on PATH]
    #[arg(long, env = "PINFOLD_RUNSC", value_name = "FILE")]
    runsc: Option<PathBuf>,
    /// How gVisor intercepts system calls
    #[arg(long, env = "PINFOLD_PLATFORM", default_value = "systrap")]
    #[arg(value_parser = PossibleValuesParser::new(Platform::ALL.iter().map(|platform| platform.as_str()))
        .try_map(|name| name.parse::<Platform>()))]
    platform: Platform,
    /// Where images are kept, for all workers on this machine
    #[arg(long, env = "PINFOLD_CACHE_DIR", value_name = "DIR", default_value = DEFAULT_CACHE_DIR)]
    cache_dir: PathBuf,
    /// The most sandboxes at once [default: one per 64 MiB of memory]
    #[arg(long, env = "PINFOLD_MAX_SANDBOXES", value_name = "N")]
    max_sandboxes: Option<u32>,
    /// Refuse more sandboxes while this many stay awake for a background process [default: 20 per core]
    #[arg(long, env = "PINFOLD_MAX_AWAKE_SANDBOXES", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_awake_sandboxes: Option<u32>,
    /// The most CPUs promised to sandboxes in total [default: 200 per core]
    #[arg(long, env = "PINFOLD_MAX_CPUS", value_name = "N", value_parser = millicpus)]
    max_cpus: Option<u64>,
    /// The most memory promised to sandboxes in total [default: 16 times the machine's]
    #[arg(long, env = "PINFOLD_MAX_MEMORY_MIB", value_name = "MIB")]
    max_memory_mib: Option<u32>,
    /// The most disk promised to sandboxes in total [default: 32 times the free space]
    #[arg(long, env = "PINFOLD_MAX_DISK_MIB", value_name = "MIB")]
    max_disk_mib: Option<u32>,
    /// The most audit events kept while no server takes them; beyond that, audited actions are refused
    #[arg(long, env = "PINFOLD_AUDIT_SPOOL_MIB", value_name = "MIB", default_value_t = 256)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    audit_spool_mib: u32,
    /// Evict unused images beyond this size [default: a quarter of the cache's disk]
    #[arg(long, env = "PINFOLD_IMAGE_CACHE_MIB", value_name = "MIB")]
    image_cache_mib: Option<u32>,
    /// Keep recent snapshots unpacked up to this size, so that resumes and forks download nothing
    #[arg(long, env = "PINFOLD_SNAPSHOT_CACHE_MIB", value_name = "MIB", default_value_t = 4096)]
    snapshot_cache_mib: u32,
    /// A folder on a filesystem that all the namespace's workers share; without it, sandboxes with volumes are refused
    #[arg(long, env = "PINFOLD_VOLUMES_DIR", value_name = "DIR")]
    volumes_dir: Option<PathBuf>,
}

fn millicpus(text: &str) -> Result<u64, &'static str> {
    let cpus = text.parse().ok().filter(|cpus: &f64| (0.0..=1e9).contains(cpus));
    cpus.map(|cpus| (cpus * 1000.0).round() as u64).ok_or("give a number of CPUs, such as 8 or 0.5")
}

impl HostOptions {
    pub fn into_config(self, server_url: String, worker_key: String, state_dir: PathBuf) -> WorkerConfig {
        WorkerConfig {
            server_url,
            worker_key,
            server_authorities: Vec::new(),
            tls: None,
            state_dir,
            cache_dir: self.cache_dir,
            listen: ANY_LOOPBACK_PORT,
            data_url: None,
            runsc: self.runsc,
            platform: self.platform,
            runtimes: RuntimeConfig {
                offered: self.runtimes,
                containerd_socket: self.containerd_socket,
                kata_shim: self.kata_shim,
                gpus: self.gpus,
                nvidia_root: self.nvidia_root,
            },
            max: CapacityLimits {
                sandboxes: self.max_sandboxes,
                awake_sandboxes: self.max_awake_sandboxes,
                millicpus: self.max_cpus,
                memory_mib: self.max_memory_mib.map(u64::from),
                disk_mib: self.max_disk_mib.map(u64::from),
            },
            audit_spool_mib: self.audit_spool_mib,
            image_cache_mib: self.image_cache_mib.map(u64::from),
            snapshot_cache_mib: self.snapshot_cache_mib,
            volumes_dir: self.volumes_dir,
            agent: crate::agent::AGENT,
        }
    }

    /// For commands that use the machine but run no worker.
    pub fn without_server(self) -> WorkerConfig {
        self.into_config(String::new(), String::new(), PathBuf::new())
    }
}

#[derive(Debug, Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct WorkerArgs {
    #[command(subcommand)]
    command: Option<WorkerCommand>,
    #[command(flatten)]
    config: ConfigOption,
    /// Check the settings, key and certificates, contact nothing, and exit
    #[arg(long)]
    check: bool,
    /// The server to work for
    #[arg(long, env = "PINFOLD_SERVER", value_name = "URL", required = true)]
    server: Option<String>,
    /// CAs to trust for it, in PEM, beside the system's
    #[arg(long, env = "PINFOLD_SERVER_CA_FILE", value_name = "FILE")]
    server_ca_file: Option<PathBuf>,
    /// Where this worker keeps its identity and its sandboxes' disks
    #[arg(long, env = "PINFOLD_STATE_DIR", value_name = "DIR", required = true)]
    state_dir: Option<PathBuf>,
    /// A file that holds the worker key [default: the variable PINFOLD_WORKER_KEY]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Where the data routes listen; port 0 means the port last used, or else a free one
    #[arg(long, env = "PINFOLD_LISTEN", value_name = "ADDR", default_value_t = ANY_LOOPBACK_PORT)]
    listen: SocketAddr,
    #[command(flatten)]
    tls: TlsOptions,
    /// The origin at which clients reach the data routes [default: the address they listen on]
    #[arg(long, env = "PINFOLD_DATA_URL", value_name = "URL")]
    data_url: Option<String>,
    /// On SIGTERM, keep sandboxes running for the next start, or stop them
    #[arg(long, env = "PINFOLD_ON_EXIT", default_value = "keep")]
    #[arg(value_parser = PossibleValuesParser::new(OnExit::ALL.iter().map(|choice| choice.as_str()))
        .try_map(|name| name.parse::<OnExit>()))]
    on_exit: OnExit,
    #[command(flatten)]
    metrics: crate::metrics::MetricsOptions,
    #[command(flatten)]
    host: HostOptions,
}

pub async fn run(args: WorkerArgs) -> anyhow::Result<()> {
    if let Some(command) = args.command {
        return command.run().await;
    }
    let (server, state_dir) = args.server.zip(args.state_dir).context("give --server and --state-dir")?;
    let is_web = url::Url::parse(&server).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    ensure!(is_web, "`{server}` is not a server URL; give one such as https://HOST:PORT");
    let (key, tls) = (read_key(args.key_file.as_deref(), "PINFOLD_WORKER_KEY", "--key-file")?, args.tls.load()?);
    let authorities = args.server_ca_file.as_deref().map(read_certificates).transpose()?;
    let server_authorities = authorities.iter().flatten().map(|der| der.to_vec()).collect();
    if args.check {
        println!("The settings are sound.");
        return Ok(());
    }
    args.metrics.serve(None, tls.clone()).await?;
    let config = args.host.into_config(server, key, state_dir.clone());
    let config = WorkerConfig { listen: args.listen, data_url: args.data_url, server_authorities, tls, ..config };
    let worker = Worker::start(config).await?;
    tracing::info!(worker = %worker.id(), data_url = worker.data_url(), "worker started");

    // A key that is refused from the start is a mistake to report. One that is refused later may be the server's, and
    // the sandboxes still need their worker.
    let refused_from_the_start = async {
        tokio::select! {
            error = worker.refused() => error,
            () = worker.connected() => std::future::pending().await,
        }
    };
    let outcome = tokio::select! {
        error = refused_from_the_start => Err(error.into()),
        failed = drain::serve(&worker, &state_dir) => failed,
        () = crate::signals::terminated() => Ok(()),
    };
    worker.shutdown(if outcome.is_ok() { args.on_exit } else { OnExit::Keep }).await;
    outcome
}

#[derive(Debug, Args)]
pub struct PrepareArgs {
    #[command(flatten)]
    host: HostOptions,
}

pub async fn prepare(args: PrepareArgs) -> anyhow::Result<()> {
    Ok(pinfold_host::prepare(&args.host.without_server()).await.map(drop)?)
}
