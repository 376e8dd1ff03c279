//! A child process that `pinfold dev` keeps running and that never outlives it.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::fs::{MetadataExt, chown},
    },
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::{
        prctl::set_pdeathsig,
        signal::{Signal, kill},
    },
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    data_dir::{Account, make_dir},
    listen_on_first_free,
};

const START_PATIENCE: Duration = Duration::from_secs(60);
const STOP_PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A port that was free can be taken before the service binds it.
const START_ATTEMPTS: u32 = 3;

/// A service's folder, the account it runs as, and the signal that ends it without losing data.
///
/// The service inherits a locked descriptor of the folder. The lock tells a new `pinfold dev` when the services of a
/// killed one are gone, and the descriptor lets the account reach a folder whose parents are closed to it.
pub struct Home {
    name: &'static str,
    path: PathBuf,
    handle: File,
    account: Account,
    stop_signal: Signal,
}

impl Home {
    pub async fn open(
        parent: &Path,
        name: &'static str,
        account: Account,
        stop_signal: Signal,
    ) -> anyhow::Result<Self> {
        let path = parent.join(name);
        make_dir(&path, account)?;
        let handle = File::open(&path).with_context(|| format!("could not open {}", path.display()))?;
        // The files belong to whoever made them, who may not be who starts the service now.
        let metadata = handle.metadata()?;
        let account = Account { uid: metadata.uid(), gid: metadata.gid() };
        let deadline = Instant::now() + START_PATIENCE;
        while handle.try_lock().is_err() {
            ensure!(Instant::now() < deadline, "an earlier {name} is still using {}; end it", path.display());
            sleep(POLL_INTERVAL).await;
        }
        Ok(Self { name, path, handle, account, stop_signal })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder as the service reaches it.
    pub fn inherited_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    pub fn write(&self, name: &str, contents: &str) -> io::Result<()> {
        fs::write(self.path.join(name), contents)?;
        chown(self.path.join(name), Some(self.account.uid), Some(self.account.gid))
    }

    /// `program`, set to run as the account, with its output in the folder's log.
    #[expect(
        unsafe_code,
        reason = "the parent-death signal and the inherited descriptor are set between fork and exec"
    )]
    pub fn command(&self, program: &Path) -> io::Result<Command> {
        let log = File::options().create(true).append(true).open(self.log())?;
        let mut command = Command::new(program);
        command.env_clear().env("LC_ALL", "C").env("HOME", self.inherited_path()).current_dir("/");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // Its own process group, so that Ctrl-C reaches only `pinfold dev`, which stops things in order.
        command.uid(self.account.uid).gid(self.account.gid).process_group(0);
        let (folder, signal) = (self.handle.as_raw_fd(), self.stop_signal);
        // SAFETY: the closure makes two system calls and allocates nothing, so it is safe after a fork. Callers spawn
        // the command while they borrow `self`, which keeps `folder` open.
        unsafe {
            command.pre_exec(move || {
                fcntl(BorrowedFd::borrow_raw(folder), FcntlArg::F_SETFD(FdFlag::empty()))?;
                Ok(set_pdeathsig(signal)?)
            });
        }
        Ok(command)
    }

    fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn failure(&self, what: &str) -> anyhow::Error {
        let log = String::from_utf8_lossy(&fs::read(self.log()).unwrap_or_default()).into_owned();
        let lines: Vec<_> = log.lines().collect();
        let last_lines = lines[lines.len().saturating_sub(8)..].join("\n");
        anyhow::anyhow!("{} {what}; {} ends with:\n{last_lines}", self.name, self.log().display())
    }
}

/// How to run one service that listens on `N` ports.
pub trait Recipe<const N: usize>: Send + Sync + 'static {
    fn command(&self, home: &Home, ports: [u16; N]) -> io::Result<Command>;
    fn is_ready(&self, home: &Home, ports: [u16; N], pid: u32) -> bool;
}

/// Dropping it stops the service too, without waiting.
pub struct Service<const N: usize> {
    pub ports: [u16; N],
    stop: DropGuard,
    supervisor: JoinHandle<()>,
}

impl<const N: usize> Service<N> {
    /// Starts the service on `ports`, or on others where those are taken or 0, and returns once it is ready.
    pub async fn start(home: Home, recipe: impl Recipe<N>, mut ports: [u16; N]) -> anyhow::Result<Self> {
        for _ in 0..START_ATTEMPTS {
            let held = ports.iter().map(|port| listen_on_first_free(&[*port])).collect::<anyhow::Result<Vec<_>>>()?;
            for (port, listener) in ports.iter_mut().zip(held) {
                *port = listener.local_addr()?.port();
            }
            let spawned = recipe.command(&home, ports).and_then(|mut command| command.spawn());
            let mut child =
                spawned.with_context(|| format!("could not run {} as uid {}", home.name, home.account.uid))?;
            let deadline = Instant::now() + START_PATIENCE;
            while let (None, Some(pid)) = (child.try_wait()?, child.id()) {
                if recipe.is_ready(&home, ports, pid) {
                    let stop = CancellationToken::new();
                    let supervisor = tokio::spawn(supervise(home, recipe, ports, child, stop.clone()));
                    return Ok(Self { ports, stop: stop.drop_guard(), supervisor });
                }
                if Instant::now() > deadline {
                    bail!(home.failure("did not become ready"));
                }
                sleep(POLL_INTERVAL).await;
            }
        }
        Err(home.failure("ended while starting"))
    }

    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.supervisor.await;
    }
}

async fn supervise<const N: usize>(
    home: Home,
    recipe: impl Recipe<N>,
    ports: [u16; N],
    mut child: Child,
    stop: CancellationToken,
) {
    while stop.run_until_cancelled(child.wait()).await.is_some() {
        tracing::warn!(service = home.name, log = %home.log().display(), "a service ended; starting it again");
        sleep(Duration::from_secs(1)).await;
        match recipe.command(&home, ports).and_then(|mut command| command.spawn()) {
            Ok(restarted) => child = restarted,
            Err(error) => tracing::error!(service = home.name, %error, "could not start a service"),
        }
    }
    // There is no id once it has been waited for.
    if let Some(pid) = child.id() {
        let _ = kill(Pid::from_raw(pid.cast_signed()), home.stop_signal);
    }
    if timeout(STOP_PATIENCE, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}

/// A program that `pinfold setup` installs, by its real path, beside which its companions lie.
pub fn program(name: &str) -> anyhow::Result<PathBuf> {
    let found = pinfold_host::find_program(name);
    let found = found.with_context(|| format!("`{name}` is not installed; run `pinfold setup`"))?;
    Ok(fs::canonicalize(found)?)
}
