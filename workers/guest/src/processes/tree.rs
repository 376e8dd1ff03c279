//! Keeps track of all the processes that a command starts, whatever they do to detach.
//!
//! Each command gets a pids cgroup of its own, and empty ones are used again so that making one is not part of a
//! spawn. Outside gVisor it gets a [mark](marks) instead. With neither, the command's process group stands in.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use nix::{
    mount::{MsFlags, mount},
    sys::resource::{Resource, setrlimit},
    sys::signal::{Signal, kill, killpg},
    unistd::{Pid, getpgid},
};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::marks;
use crate::options::Options;

/// Out of sight of programs that size themselves from `/sys/fs/cgroup`, and of walks.
const MOUNT_POINT: &str = "/dev/.pinfold-cgroup";
const PARENT: &str = "execs";
const FIRST_SPARES: usize = 2;
const MAX_SPARES: usize = 16;
/// Processes that keep waking each other cannot hold the agent in one round of killing.
const STOP_PASSES: usize = 16;
/// The pauses between rounds of killing.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TreeId {
    Cgroup(u64),
    Marked(u64),
    ProcessGroup(Pid),
}

impl TreeId {
    pub fn of(pid: Pid) -> Option<Self> {
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let marker = format!(":pids:/{PARENT}/");
        let number = cgroups.lines().find_map(|line| line.split_once(&marker)?.1.parse().ok());
        let tracked = number.map(Self::Cgroup).or_else(|| marks::of(pid).map(Self::Marked));
        tracked.or_else(|| getpgid(Some(pid)).ok().map(Self::ProcessGroup))
    }

    /// Makes this process, and those that it starts, end with the tree. A process group cannot be joined.
    pub fn join(self) -> io::Result<()> {
        match self {
            Self::Cgroup(number) => {
                File::options().write(true).open(directory(number).join("cgroup.procs"))?.write_all(b"0")
            }
            Self::Marked(mark) => Ok(setrlimit(Resource::RLIMIT_LOCKS, mark, mark)?),
            Self::ProcessGroup(_) => Ok(()),
        }
    }

    /// For a process group, only its leader.
    pub fn members(self) -> Vec<Pid> {
        match self {
            Self::Cgroup(number) => {
                let listed = fs::read_to_string(directory(number).join("cgroup.procs")).unwrap_or_default();
                listed.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 1).map(Pid::from_raw).collect()
            }
            Self::Marked(mark) => {
                all_processes().unwrap_or_default().into_iter().filter(|&pid| marks::of(pid) == Some(mark)).collect()
            }
            Self::ProcessGroup(leader) => vec![leader],
        }
    }

    pub fn is_empty(self) -> bool {
        match self {
            Self::Cgroup(_) | Self::Marked(_) => self.members().is_empty(),
            Self::ProcessGroup(leader) => killpg(leader, None).is_err(),
        }
    }

    /// Returns when no process is left.
    pub async fn kill(self) {
        if let Self::Cgroup(number) = self {
            // Killing in rounds cannot keep up with processes that may still fork.
            let _ = set_limit(&directory(number), 0);
        }
        let mut pause = FIRST_PAUSE;
        while self.kill_once() {
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Stops every member. Killing them one by one would free places for the rest to fork into, since gVisor lets most
    /// forks through whatever `pids.max` says.
    fn stop_all(self) -> HashSet<Pid> {
        let mut stopped = HashSet::new();
        for _ in 0..STOP_PASSES {
            let before = stopped.len();
            for pid in self.members().into_iter().filter(|&pid| stopped.insert(pid)) {
                let _ = kill(pid, Signal::SIGSTOP);
            }
            if stopped.len() == before {
                break;
            }
        }
        stopped
    }

    /// Whether there was anything to kill.
    fn kill_once(self) -> bool {
        match self {
            Self::Cgroup(_) | Self::Marked(_) => {
                let Some(&sample) = self.members().last() else { return false };
                // Among hundreds of busy processes each system call waits long for its turn, and this one call
                // usually ends them all. No group reaches beyond the tree, since each command has its own session.
                let _ = getpgid(Some(sample)).and_then(|group| killpg(group, Signal::SIGKILL));
                for pid in self.stop_all() {
                    let _ = kill(pid, Signal::SIGKILL);
                }
                true
            }
            Self::ProcessGroup(leader) => killpg(leader, Signal::SIGKILL).is_ok(),
        }
    }
}

pub struct Cgroup {
    number: u64,
    procs: File,
}

impl Cgroup {
    pub fn id(&self) -> TreeId {
        TreeId::Cgroup(self.number)
    }

    /// A process joins by writing `0` to this.
    pub fn entrance(&self) -> BorrowedFd<'_> {
        self.procs.as_fd()
    }
}

pub struct Cgroups {
    limit_per_command: u32,
    next_number: AtomicU64,
    spares: Mutex<Vec<Cgroup>>,
}

impl Cgroups {
    pub fn mount(options: &Options) -> io::Result<Self> {
        fs::create_dir_all(MOUNT_POINT)?;
        mount(Some("cgroup"), MOUNT_POINT, Some("cgroup"), MsFlags::empty(), Some("pids"))?;
        let parent = Path::new(MOUNT_POINT).join(PARENT);
        fs::create_dir(&parent)?;
        set_limit(&parent, options.max_processes)?;

        let limit_per_command = options.usual_processes();
        let cgroups = Self { limit_per_command, next_number: AtomicU64::new(0), spares: Mutex::default() };
        *cgroups.spares.lock() = (0..FIRST_SPARES).map(|_| cgroups.create()).collect::<io::Result<_>>()?;
        Ok(cgroups)
    }

    pub fn take(&self) -> io::Result<Cgroup> {
        self.spares.lock().pop().map_or_else(|| self.create(), Ok)
    }

    /// Takes back a cgroup that is empty. One that was killed is not `reusable`, because its limit is zero.
    pub fn give_back(&self, cgroup: Cgroup, reusable: bool) {
        let mut spares = self.spares.lock();
        if !reusable || spares.len() >= MAX_SPARES {
            // Its number is never used again, so one that stays behind does no harm.
            let _ = fs::remove_dir(directory(cgroup.number));
        } else {
            spares.push(cgroup);
        }
    }

    fn create(&self) -> io::Result<Cgroup> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let directory = directory(number);
        fs::create_dir(&directory)?;
        set_limit(&directory, self.limit_per_command)?;
        Ok(Cgroup { number, procs: File::options().write(true).open(directory.join("cgroup.procs"))? })
    }
}

/// Every process but the agent, zombies included.
pub fn all_processes() -> io::Result<Vec<Pid>> {
    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(pids.filter(|&pid| pid != 1).map(Pid::from_raw).collect())
}

fn directory(number: u64) -> PathBuf {
    format!("{MOUNT_POINT}/{PARENT}/{number}").into()
}

fn set_limit(directory: &Path, processes: u32) -> io::Result<()> {
    File::options().write(true).open(directory.join("pids.max"))?.write_all(processes.to_string().as_bytes())
}
