//! The private `pinfold dev` that a scenario measures.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{self, Signal},
    unistd::Pid,
};
use pinfold_client::api::Client;
use pinfold_contract::{
    connection::{self, Connection},
    sandbox::{CreateSandbox, Sandbox},
};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio_util::task::TaskTracker;

use super::{bare::Bare, process::Process, upstream::Upstream};

/// On disk, where `/tmp` may be memory, which would count against the sandboxes.
const DEFAULT_PARENT: &str = "/var/tmp";
const LOG_FILE: &str = "bench.log";
const LOG_LINES_SHOWN: usize = 20;
/// The first start on a machine builds the base image.
const START_DEADLINE: Duration = Duration::from_secs(20 * 60);
const STOP_DEADLINE: Duration = Duration::from_secs(180);
const SETTLE_DEADLINE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The process and its data. Whoever spawns it must [`Dev::stop`] it.
pub struct Dev {
    child: Child,
    pid: Pid,
    data_dir: TempDir,
    pool_size: u32,
    bare_tasks: TaskTracker,
}

/// What a scenario works with.
pub struct Stack {
    pub client: Client,
    pub bare: Bare,
    /// The one process that is both server and worker.
    pub process: Process,
    pub worker_dir: PathBuf,
    pool_size: u32,
}

impl Dev {
    pub fn spawn(pool_size: u32, with_packages: bool, upstream: &Upstream) -> Result<Self> {
        let parent = std::env::var_os("TMPDIR").map_or(DEFAULT_PARENT.into(), PathBuf::from);
        let data_dir = fs::canonicalize(&parent)
            .and_then(|parent| tempfile::Builder::new().prefix("pinfold-bench-").tempdir_in(parent))
            .with_context(|| format!("could not make a directory in {}; set TMPDIR", parent.display()))?;
        let log = File::create(data_dir.path().join(LOG_FILE))?;
        let child = Command::new(std::env::current_exe()?)
            .args(["dev", "--on-exit", "stop", "--port", "0", "--pool-size", &pool_size.to_string(), "--data-dir"])
            .arg(data_dir.path())
            .args(upstream.flags(data_dir.path())?)
            .env("PINFOLD_NO_PACKAGE_DISCOVERY", (!with_packages).to_string())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            // Out of the reach of Ctrl-C, so that it gets one signal, when it is time.
            .process_group(0)
            .spawn()
            .context("could not start `pinfold dev`")?;
        let pid = Pid::from_raw(child.id().context("`pinfold dev` has no process id")?.cast_signed());
        Ok(Self { child, pid, data_dir, pool_size, bare_tasks: TaskTracker::new() })
    }

    pub async fn connect(&mut self) -> Result<Stack> {
        let file = self.data_dir.path().join(connection::FILE_NAME);
        let started = wait_until("`pinfold dev` to start", START_DEADLINE, async || match self.child.try_wait()? {
            Some(status) => bail!("`pinfold dev` ended with {status}"),
            None => Ok(file.exists()),
        });
        if let Err(error) = started.await {
            bail!("{error}; its log ends:\n{}", self.log_tail());
        }
        let connection: Connection = serde_json::from_slice(&fs::read(file)?)?;
        let worker_dir = self.data_dir.path().join("worker");
        Ok(Stack {
            client: Client::new(&connection.url, &connection.api_key)?,
            bare: Bare::new(self.bare_tasks.clone())?,
            process: Process(self.pid),
            worker_dir,
            pool_size: self.pool_size,
        })
    }

    /// Ends the process, with every sandbox, and removes the data. Data that may still be in use is left.
    pub async fn stop(mut self) -> Result<()> {
        self.bare_tasks.close();
        self.bare_tasks.wait().await;
        let data_dir = self.data_dir.keep();
        if self.child.try_wait()?.is_none() {
            signal::kill(self.pid, Signal::SIGTERM)?;
        }
        tokio::time::timeout(STOP_DEADLINE, self.child.wait()).await.with_context(|| {
            format!("`pinfold dev` (process {}) did not stop; its data and log are in {}", self.pid, data_dir.display())
        })??;
        ensure!(
            !has_mounts(&data_dir)?,
            "`pinfold dev` left sandboxes behind; to remove them, start it with `--on-exit stop --data-dir {}` and stop it",
            data_dir.display()
        );
        fs::remove_dir_all(&data_dir).with_context(|| format!("could not remove {}", data_dir.display()))
    }

    fn log_tail(&self) -> String {
        let log = fs::read_to_string(self.data_dir.path().join(LOG_FILE)).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }
}

impl Stack {
    pub async fn create(&self, request: &CreateSandbox) -> Result<Sandbox> {
        Ok(self.client.wait_until_started(self.client.create_sandbox(request).await?).await?)
    }

    /// A sandbox to work in, once its replacement in the pool no longer competes for the CPU.
    pub async fn quiet_sandbox(&self) -> Result<Sandbox> {
        let sandbox = self.create(&CreateSandbox::default()).await?;
        self.wait_for_full_pool().await?;
        Ok(sandbox)
    }

    pub async fn wait_for_full_pool(&self) -> Result<()> {
        wait_until("the pool to fill", SETTLE_DEADLINE, async || {
            let pools = self.client.pools().await?;
            Ok(pools.iter().any(|pool| pool.ready >= self.pool_size.max(pool.target) && pool.starting == 0))
        })
        .await
    }
}

pub async fn wait_until(what: &str, deadline: Duration, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds().await? {
        ensure!(began.elapsed() < deadline, "waited {} seconds for {what}", deadline.as_secs());
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// The kernel escapes some characters in the mount table, but none in the directory's own name.
fn has_mounts(data_dir: &Path) -> Result<bool> {
    let name = data_dir.file_name().unwrap_or_default().to_string_lossy();
    Ok(String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).contains(&format!("/{name}/")))
}
