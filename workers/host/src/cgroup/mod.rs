//! Control groups, version 1 or 2: one per sandbox, to limit, measure, freeze and kill it.
//!
//! Writes can wait on a kernel-wide lock for tens of milliseconds, so async callers make them off their threads.

mod v1;
mod v2;

use std::{
    collections::BTreeSet,
    fmt::Display,
    fs::{self, File},
    io::{self, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    slice, thread,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signal::{Signal, kill},
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::Pid,
};
use pinfold_domain::{Runtime, SandboxId, WorkerId};
use serde::{Deserialize, Serialize};

use crate::files::{self, During, FileError, FileResult};

/// runsc looks nowhere else.
const ROOT: &str = "/sys/fs/cgroup";
pub(crate) const CPU_PERIOD_US: u64 = 100_000;
/// Killed processes can take this long to give back many gigabytes.
const REMOVE_DEADLINE: Duration = Duration::from_secs(30);
const REMOVE_RETRY: Duration = Duration::from_millis(3);

#[derive(Debug, thiserror::Error)]
pub enum CgroupError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the `{0}` cgroup controller is not available")]
    NoController(&'static str),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub millicpus: u32,
    pub memory_bytes: u64,
    pub tasks: u32,
    /// When the kernel kills one process for memory, it kills them all.
    pub dies_whole: bool,
}

pub(crate) fn cpu_quota_us(millicpus: u32) -> u64 {
    u64::from(millicpus) * CPU_PERIOD_US / 1000
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Priority {
    Lowest,
    Normal,
}

/// What differs between the two versions.
pub(crate) trait Controls {
    /// The cgroup as an OCI runtime's `cgroupsPath`.
    fn oci_path(&self) -> String;
    /// Every directory that is, or may become, part of the cgroup.
    fn dirs(&self) -> &[PathBuf];
    fn create(&self, limits: &Limits) -> FileResult;
    fn set_cpu(&self, millicpus: u32) -> FileResult;
    fn set_memory_limit(&self, bytes: u64) -> FileResult;
    fn set_priority(&self, priority: Priority) -> FileResult;
    fn set_frozen(&self, frozen: bool) -> FileResult;
    fn is_frozen(&self) -> FileResult<bool>;
    /// Memory that the kernel cannot take back: everything but the page cache.
    fn held_memory_bytes(&self) -> FileResult<u64>;
    /// The part of that which is the runtime's own. A guest's memory is shared, and this is not.
    fn runtime_memory_bytes(&self) -> FileResult<u64>;
    fn oom_kills(&self) -> FileResult<u64>;
    fn cpu_time(&self) -> FileResult<Duration>;
    /// Sends SIGKILL to every process, frozen or not.
    fn kill(&self) -> FileResult;
}

/// One sandbox's cgroup. It holds absolute paths, because a restarted worker can be in another cgroup itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cgroup {
    V1(v1::Group),
    V2(v2::Group),
}

impl std::ops::Deref for Cgroup {
    type Target = dyn Controls;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::V1(group) => group,
            Self::V2(group) => group,
        }
    }
}

impl Cgroup {
    pub fn pids(&self) -> FileResult<BTreeSet<i32>> {
        pids_in(&with_children(self.dirs()))
    }

    /// Whether the process is in the cgroup, in every hierarchy.
    pub fn confines(&self, pid: i32) -> FileResult<bool> {
        let mut made = self.dirs().iter().filter(|dir| dir.exists());
        made.try_fold(true, |so_far, dir| Ok(so_far && pids_in(&with_children(slice::from_ref(dir)))?.contains(&pid)))
    }

    /// Kills the processes and removes the directories. What is already gone is no error.
    pub fn remove(&self) -> FileResult {
        let deadline = Instant::now() + REMOVE_DEADLINE;
        loop {
            // Killing is repeated because a process can fork between the listing and the signal.
            let mut outcome = files::if_present(self.kill()).map(drop);
            for dir in &with_children(self.dirs()) {
                outcome = outcome.and(files::if_present(fs::remove_dir(dir).during("remove", dir)).map(drop));
            }
            match outcome {
                Err(error) if error.source.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline => {
                    thread::sleep(REMOVE_RETRY);
                }
                outcome => return outcome,
            }
        }
    }
}

/// Where one worker makes its sandboxes' cgroups.
pub(crate) struct Cgroups {
    prefix: String,
    parent: Parent,
    /// On v1, runc makes a cgroup beneath its own, which is containerd's.
    containerd: Option<v1::Parents>,
}

enum Parent {
    V1(v1::Parents),
    V2(v2::Parent),
}

impl Cgroups {
    /// Checks that the controllers exist, and changes nothing. Gives the version and a directory that must be writable.
    pub fn inspect() -> Result<(u8, PathBuf), CgroupError> {
        if v2::is_mounted() {
            v2::require_controllers(Path::new(ROOT)).map(|()| (2, ROOT.into()))
        } else {
            v1::Parents::of_this_process().map(|parents| (1, parents.memory().to_owned()))
        }
    }

    pub fn open(worker: &WorkerId, containerd_socket: Option<&Path>) -> Result<Self, CgroupError> {
        let parent = if v2::is_mounted() {
            Parent::V2(v2::Parent::claim(&format!("pinfold-{worker}"))?)
        } else {
            Parent::V1(v1::Parents::of_this_process()?)
        };
        let containerd = containerd_socket.filter(|_| !v2::is_mounted()).map(listener_pid).transpose()?;
        let containerd = containerd.map(v1::Parents::of_process).transpose()?;
        Ok(Self { prefix: format!("pinfold-{worker}-"), parent, containerd })
    }

    /// Names a sandbox's cgroup without making it.
    pub fn of(&self, sandbox: &SandboxId, runtime: Runtime) -> Cgroup {
        let name = format!("{}{sandbox}", self.prefix);
        match &self.parent {
            Parent::V1(own) => {
                Cgroup::V1(self.containerd.as_ref().filter(|_| runtime != Runtime::Gvisor).unwrap_or(own).child(&name))
            }
            Parent::V2(parent) => Cgroup::V2(parent.child(&name)),
        }
    }

    /// The sandboxes of this worker that have a cgroup here.
    pub fn sandbox_ids(&self) -> FileResult<Vec<SandboxId>> {
        let parents = match &self.parent {
            Parent::V1(parents) => parents.dirs(),
            Parent::V2(parent) => parent.dirs(),
        };
        let mut names = Vec::new();
        for parent in parents.iter().chain(self.containerd.iter().flat_map(v1::Parents::dirs)) {
            names.extend(files::names_in(parent)?);
        }
        Ok(names.iter().filter_map(|name| name.strip_prefix(&self.prefix)?.parse().ok()).collect())
    }

    /// Removes what [`Self::open`] made, unless sandboxes are still in it.
    pub fn close(&self) {
        if let Parent::V2(parent) = &self.parent {
            parent.release();
        }
    }
}

fn listener_pid(socket: &Path) -> FileResult<i32> {
    let stream = UnixStream::connect(socket).during("connect to", socket)?;
    let pid = getsockopt(&stream, PeerCredentials).during("identify", socket)?.pid();
    let unseen = || io::Error::other("the worker must run in containerd's pid namespace");
    (pid > 0).then_some(pid).ok_or_else(unseen).during("find the process behind", socket)
}

/// Children first. Kata makes one.
fn with_children(dirs: &[PathBuf]) -> Vec<PathBuf> {
    let family = |dir: &PathBuf| {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        [with_children(&children.map(|entry| entry.path()).collect::<Vec<_>>()), vec![dir.clone()]].concat()
    };
    dirs.iter().flat_map(family).collect()
}

/// Writes a cgroup's file, which is never created.
fn set(dir: &Path, file: &str, value: impl Display) -> FileResult {
    let path = dir.join(file);
    let written = File::options().write(true).open(&path).and_then(|mut f| f.write_all(value.to_string().as_bytes()));
    written.during("write", path)
}

/// Writes a file that only some kernels have.
fn set_if_present(dir: &Path, file: &str, value: impl Display) -> FileResult {
    files::if_present(set(dir, file, value)).map(drop)
}

/// Adds up some lines of a file of counters.
fn sum(dir: &Path, file: &str, keys: &[&str]) -> FileResult<u64> {
    let text = files::read(dir.join(file))?;
    Ok(keys.iter().filter_map(|key| files::number_after(key, &text)).sum())
}

fn pids_in(dirs: &[PathBuf]) -> FileResult<BTreeSet<i32>> {
    let mut pids = BTreeSet::new();
    for dir in dirs {
        let listed = files::if_present(files::read(dir.join("cgroup.procs")))?.unwrap_or_default();
        // A process of another pid namespace is listed as 0, which to `kill` means the caller's own group.
        pids.extend(listed.lines().filter_map(|line| line.parse::<i32>().ok()).filter(|pid| *pid > 0));
    }
    Ok(pids)
}

fn kill_listed(dirs: &[PathBuf]) -> FileResult {
    for pid in pids_in(&with_children(dirs))? {
        // For root, this fails only when the process has exited.
        let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
    }
    Ok(())
}
