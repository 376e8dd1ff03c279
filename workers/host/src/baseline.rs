//! Sandboxes without a worker, and what a worker's sandboxes cost: the yardsticks of `pinfold bench`.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use pinfold_contract::Chain;
use pinfold_domain::{ExecId, Resources, Runtime as Name, SandboxId, WorkerId, limits};
use pinfold_protocol::guest::{Description, StartRequest};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    LaunchError, StartError, WorkerConfig,
    cache::Cache,
    cgroup::Priority,
    doctor,
    files::{self, FileError, FileResult, blocking},
    gpus::Gpus,
    host::{Host, START_DEADLINE},
    images::Images,
    runtime::{Builds, Runtime, RuntimeError, gvisor::Gvisor},
    sandbox::Agent,
    state::{Record, StateDir},
    trial,
};

#[derive(Debug, thiserror::Error)]
pub enum BareError {
    #[error(transparent)]
    Host(#[from] StartError),
    #[error(transparent)]
    Launch(#[from] LaunchError),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the agent does not answer")]
    Agent(#[from] tonic::Status),
    #[error("a command failed in the sandbox")]
    Command,
    #[error("the baseline is gVisor, which --runtimes leaves out")]
    NoGvisor,
}

/// A sandbox of the default size that runsc runs as it would for a worker. Dropping it removes it.
pub struct BareSandbox {
    gvisor: Arc<Gvisor>,
    host: Host,
    record: Record,
    scratch: PathBuf,
    agent: Option<Agent>,
}

impl BareSandbox {
    /// Also gives the time from `runsc run` until the agent dialled in.
    pub async fn run(config: &WorkerConfig) -> Result<(Self, Duration), BareError> {
        Self::start(config, true).await
    }

    /// Without `build_image`, a missing base image is replaced by an empty one, which is all that the agent needs.
    pub(crate) async fn start(config: &WorkerConfig, build_image: bool) -> Result<(Self, Duration), BareError> {
        let config = config.clone();
        let mut bare = blocking(move || Self::plan(&config, build_image)).await?;
        let elapsed = bare.boot(None).await?;
        Ok((bare, elapsed))
    }

    /// A sandbox that [`Self::restore`] has yet to start.
    pub async fn planned(config: &WorkerConfig) -> Result<Self, BareError> {
        let config = config.clone();
        blocking(move || Self::plan(&config, true)).await
    }

    /// Gives the time from `runsc restore` until the agent dialled in.
    pub async fn restore(&mut self, source: &Self) -> Result<Duration, BareError> {
        self.boot(Some(&source.checkpoint_dir())).await
    }

    async fn boot(&mut self, checkpoint: Option<&Path>) -> Result<Duration, BareError> {
        let listener = self.host.prepare(&self.record, Priority::Normal)?;
        let (dirs, never) = (self.host.dirs(&self.record.id), CancellationToken::new());

        let started = Instant::now();
        let run = async {
            match checkpoint {
                Some(from) => self.gvisor.restore(&self.record, &dirs, from, &never).await,
                None => self.gvisor.start(&self.record, &dirs, &never).await,
            }
            .map_err(LaunchError::from)
        };
        let dialled = async { Ok((Agent::accept(&listener, async |_, _| {}).await?, started.elapsed())) };
        let both = timeout(START_DEADLINE, async { tokio::try_join!(run, dialled) }).await;
        let (_, (agent, elapsed)) = both.map_err(|_| LaunchError::TimedOut)??;
        self.agent = Some(agent);
        self.host.settle(&self.record)?;
        Ok(elapsed)
    }

    /// Runs a shell command through the agent, so that what it leaves running survives a restore.
    pub async fn command(&self, command: &str) -> Result<(), BareError> {
        let agent = self.agent.as_ref().ok_or(LaunchError::Interrupted)?;
        let description = Some(Description { command: Some(command.to_owned()), ..Description::default() });
        let (id, env) = (ExecId::generate().to_string(), self.record.image.image.env.clone());
        let request = StartRequest { id, description, env, wait: true, ..StartRequest::default() };
        match agent.processes().start(request).await?.into_inner().exit_code {
            Some(0) => Ok(()),
            _ => Err(BareError::Command),
        }
    }

    /// Times `runsc checkpoint`. The agent cannot be reached afterwards.
    pub async fn checkpoint(&self) -> Result<Duration, BareError> {
        if let Some(agent) = &self.agent {
            agent.unplug().await;
        }
        files::make_private_dir(&self.checkpoint_dir())?;
        let started = Instant::now();
        self.gvisor.checkpoint(&self.record, &self.host.dirs(&self.record.id), &self.checkpoint_dir()).await?;
        let elapsed = started.elapsed();
        self.record.cgroup.set_frozen(true)?;
        Ok(elapsed)
    }

    /// The image's root filesystem.
    pub fn root(&self) -> PathBuf {
        self.record.image.rootfs.clone()
    }

    pub fn checkpoint_dir(&self) -> PathBuf {
        self.scratch.join("checkpoint")
    }

    fn plan(config: &WorkerConfig, build_image: bool) -> Result<Self, BareError> {
        let (host, scratch) = scratch_host(config, build_image)?;
        let record = host.plan(SandboxId::generate(), 0, Name::Gvisor, Resources::default(), limits::PROCESSES);
        let gvisor = host.builds.get(&record.runtime_build).ok_or(BareError::NoGvisor)?;
        Ok(Self { gvisor, host, record, scratch, agent: None })
    }

    /// Times `runsc exec`.
    pub async fn exec(&self, argv: &[&str]) -> Result<Duration, BareError> {
        let started = Instant::now();
        self.gvisor.exec(&self.record, &self.host.dirs(&self.record.id), argv).await?;
        Ok(started.elapsed())
    }

    /// Checks that the sandbox can be frozen and thawed, and answers afterwards.
    pub(crate) async fn exercise(&self) -> Result<(), BareError> {
        self.record.cgroup.set_frozen(true)?;
        self.record.cgroup.set_frozen(false)?;
        if let Some(agent) = &self.agent {
            agent.activity().await?;
        }
        Ok(())
    }

    pub async fn remove(self) {
        blocking(move || drop(self)).await;
    }
}

impl Drop for BareSandbox {
    fn drop(&mut self) {
        let id = &self.record.id;
        // Without an agent, `runsc run` may not have finished.
        let stopped = if self.agent.is_none() { Gvisor::abandon_start(&self.host.dirs(id)) } else { Ok(()) };
        if let Err(error) = stopped.and(self.host.purge(id)).and_then(|()| files::remove_tree(&self.scratch)) {
            tracing::error!(error = %Chain(&error), "a trial sandbox was not fully removed");
        }
        self.host.close();
    }
}

/// A host for no worker, and the folder that holds its state.
fn scratch_host(config: &WorkerConfig, build_image: bool) -> Result<(Host, PathBuf), StartError> {
    let builds = Builds::uncopied(doctor::require_runtime(config)?.gvisor);
    let (worker, cache) = (WorkerId::generate(), Cache::at(&config.cache_dir)?);
    let scratch = cache.dir().join(format!("trial-{worker}"));
    let images = if build_image || cache.has_base_image() {
        Images::open(&config.cache_dir, config.agent, config.image_cache_mib)?
    } else {
        let rootfs = scratch.join("rootfs");
        files::make_private_dir(&rootfs)?;
        Images::without_base(&config.cache_dir, config.agent, rootfs)?
    };
    Ok((Host::open(&worker, &config.runtimes, builds, Gpus::default(), StateDir::at(&scratch)?, images)?, scratch))
}

/// The trial that a worker makes when it starts.
pub(crate) async fn try_containerd(config: &WorkerConfig) -> Result<Vec<(Name, Duration)>, StartError> {
    let config = config.clone();
    let (host, scratch) = blocking(move || scratch_host(&config, false)).await?;
    let host = Arc::new(host);
    let times = trial::run(&host).await;
    host.close();
    files::remove_tree(&scratch)?;
    Ok(times?)
}

/// The image of a sandbox of the worker that has this state directory, for running its programs without a sandbox.
pub fn rootfs(state_dir: &Path) -> io::Result<Option<PathBuf>> {
    let state = StateDir::at(state_dir).map_err(io::Error::other)?;
    let ids = state.sandbox_ids().map_err(io::Error::other)?;
    Ok(ids.iter().find_map(|id| state.record(id).ok()?).map(|record| record.image.rootfs))
}

/// What one sandbox costs its host.
#[derive(Debug, Clone)]
pub struct Footprint {
    pub id: SandboxId,
    pub frozen: bool,
    /// The proportional set size of its processes.
    pub pss_bytes: u64,
    pub cpu_time: Duration,
}

/// Measures every launched sandbox of the worker that has this state directory.
pub fn footprint(state_dir: &Path) -> io::Result<Vec<Footprint>> {
    let state = StateDir::at(state_dir).map_err(io::Error::other)?;
    let mut footprints = Vec::new();
    for id in state.sandbox_ids().map_err(io::Error::other)? {
        let record = state.record(&id).map_err(io::Error::other)?;
        if let Some(record) = record.filter(|record| record.process.is_some() && record.ending.is_none()) {
            // A sandbox can end while it is being measured.
            footprints.extend(files::if_present(measure(record)).map_err(io::Error::other)?);
        }
    }
    Ok(footprints)
}

fn measure(record: Record) -> FileResult<Footprint> {
    let pss_kib = |pid| files::number_after("Pss:", &files::read(format!("/proc/{pid}/smaps_rollup")).ok()?);
    Ok(Footprint {
        frozen: record.cgroup.is_frozen()?,
        pss_bytes: record.cgroup.pids()?.into_iter().filter_map(pss_kib).sum::<u64>() * 1024,
        cpu_time: record.cgroup.cpu_time()?,
        id: record.id,
    })
}
