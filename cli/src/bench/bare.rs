//! Baselines from runsc alone, with the worker's image and settings.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::{Args, FromArgMatches};
use futures::future::join_all;
use pinfold_host::{WorkerConfig, baseline::BareSandbox};
use tokio_util::task::TaskTracker;

use crate::worker::HostOptions;

pub struct Bare {
    config: Arc<WorkerConfig>,
    tasks: TaskTracker,
}

pub struct Timings {
    pub run: Duration,
    pub execs: Vec<Duration>,
    pub root: PathBuf,
}

pub struct SnapshotTimings {
    pub checkpoint: Duration,
    /// What `pinfold dev`'s object store, a folder, would take for the checkpoint as it is.
    pub upload: Duration,
    pub restore: Duration,
    /// Of several at once, until the last has finished.
    pub restores: Duration,
}

impl Bare {
    pub fn new(tasks: TaskTracker) -> Result<Self> {
        // The defaults and the environment, which are also what `pinfold dev` was started with.
        let matches = HostOptions::augment_args(clap::Command::new("bench")).try_get_matches_from(["bench"])?;
        let config = HostOptions::from_arg_matches(&matches)?.without_server();
        Ok(Self { config: Arc::new(config), tasks })
    }

    /// Times one `runsc run`, and then `execs` of `runsc exec /bin/true`. The sandbox is removed even if this future is
    /// dropped.
    pub async fn sandbox(&self, execs: usize) -> Result<Timings> {
        let config = self.config.clone();
        let task = self.tasks.spawn(async move {
            let (sandbox, run) = BareSandbox::run(&config).await?;
            let (timed, root) = (time_execs(&sandbox, execs).await, sandbox.root());
            sandbox.remove().await;
            Ok(Timings { run, execs: timed?, root })
        });
        task.await?
    }

    /// Saves a sandbox that has run `command`, uploads that to the disk of `folder`, and restores it.
    pub async fn snapshot(&self, command: &'static str, copies: u32, folder: PathBuf) -> Result<SnapshotTimings> {
        let config = self.config.clone();
        let task = self.tasks.spawn(async move {
            let (source, _) = BareSandbox::run(&config).await?;
            source.command(command).await?;
            let checkpoint = source.checkpoint().await?;
            let restore = time_restores(&config, &source, 1).await?;
            let restores = time_restores(&config, &source, copies).await?;
            let upload = time_upload(&source.checkpoint_dir(), &folder)?;
            source.remove().await;
            Ok(SnapshotTimings { checkpoint, upload, restore, restores })
        });
        task.await?
    }
}

async fn time_restores(config: &WorkerConfig, source: &BareSandbox, count: u32) -> Result<Duration> {
    let mut copies = Vec::new();
    for _ in 0..count {
        copies.push(BareSandbox::planned(config).await?);
    }
    let times = join_all(copies.iter_mut().map(|copy| copy.restore(source))).await;
    join_all(copies.into_iter().map(BareSandbox::remove)).await;
    times.into_iter().try_fold(Duration::ZERO, |longest, time| Ok(longest.max(time?)))
}

fn time_upload(checkpoint: &Path, folder: &Path) -> Result<Duration> {
    let (mut object, began) = (tempfile::tempfile_in(folder)?, Instant::now());
    for file in fs::read_dir(checkpoint)? {
        object.write_all(&fs::read(file?.path())?)?;
    }
    object.sync_all()?;
    Ok(began.elapsed())
}

async fn time_execs(sandbox: &BareSandbox, count: usize) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..count {
        times.push(sandbox.exec(&["/bin/true"]).await?);
    }
    Ok(times)
}
