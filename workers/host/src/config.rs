//! A worker's settings, and the capacity that it offers when none is set.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use nix::sys::{statvfs::statvfs, sysinfo::sysinfo};
use pinfold_domain::{Runtime, text_enum};
use pinfold_protocol::worker::Capacity;

use crate::{
    files::{During, FileResult},
    gpus::GpuChoice,
};

pub const DEFAULT_CACHE_DIR: &str = "/var/cache/pinfold";
pub(crate) const MIB: u64 = 1 << 20;

// Most sandboxes are idle, and an idle one uses no CPU, about 15 MiB of memory and almost no disk. So by default a
// worker promises many times what the machine has.
const MEMORY_MIB_PER_SANDBOX: u64 = 64;
const CPU_OVERCOMMIT: u64 = 200;
const MEMORY_OVERCOMMIT: u64 = 16;
const DISK_OVERCOMMIT: u64 = 32;
/// A gVisor sandbox that is not frozen uses about 3% of a core even while its processes sleep.
const AWAKE_PER_CORE: u64 = 20;

text_enum! {
    /// How gVisor intercepts a sandbox's system calls.
    Platform {
        Systrap = "systrap",
        Ptrace = "ptrace",
        Kvm = "kvm",
    }
}

/// Has no `Debug`, because it holds the worker key.
#[derive(Clone)]
pub struct WorkerConfig {
    pub server_url: String,
    pub worker_key: String,
    /// In DER. Trusted for the server, beside the system's roots.
    pub server_authorities: Vec<Vec<u8>>,
    /// For the data routes.
    pub tls: Option<pinfold_contract::tls::Tls>,
    pub state_dir: PathBuf,
    pub cache_dir: PathBuf,
    /// Where the data routes listen. Port 0 means the port last used, or else a free one.
    pub listen: SocketAddr,
    /// The origin at which clients reach the data routes, if not the address that they listen on.
    pub data_url: Option<String>,
    /// Found with [`crate::find_program`] when absent.
    pub runsc: Option<PathBuf>,
    pub platform: Platform,
    pub runtimes: RuntimeConfig,
    pub max: CapacityLimits,
    /// The most audit events that may wait for a server.
    pub audit_spool_mib: u32,
    /// Unused images are evicted beyond this. When absent, a quarter of the cache's disk.
    pub image_cache_mib: Option<u64>,
    /// Likewise for the checkpoints of recent snapshots.
    pub snapshot_cache_mib: u32,
    /// On a filesystem that the namespace's workers share.
    pub volumes_dir: Option<PathBuf>,
    /// The guest agent's executable.
    pub agent: &'static [u8],
}

/// The runtimes and GPUs that a worker offers.
#[derive(Debug, Clone)]
pub struct RuntimeConfig {
    pub offered: Vec<Runtime>,
    pub containerd_socket: PathBuf,
    pub kata_shim: String,
    pub gpus: GpuChoice,
    /// Where `nvidia-smi`, the driver's libraries and the device nodes are looked for.
    pub nvidia_root: PathBuf,
}

impl RuntimeConfig {
    pub(crate) fn offers(&self, runtime: Runtime) -> bool {
        self.offered.contains(&runtime)
    }

    pub(crate) fn uses_containerd(&self) -> bool {
        self.offers(Runtime::Kata) || self.offers(Runtime::Container)
    }
}

/// The most that a worker's sandboxes may be promised in total. What is absent is derived from the machine.
#[derive(Debug, Clone, Copy, Default)]
pub struct CapacityLimits {
    pub sandboxes: Option<u32>,
    pub awake_sandboxes: Option<u32>,
    pub millicpus: Option<u64>,
    pub memory_mib: Option<u64>,
    pub disk_mib: Option<u64>,
}

impl CapacityLimits {
    pub(crate) fn awake_on(self, machine: Machine) -> usize {
        self.awake_sandboxes.map_or(machine.cores * AWAKE_PER_CORE, u64::from) as usize
    }

    pub(crate) fn on(self, machine: Machine) -> Capacity {
        let fit = u32::try_from(machine.memory_mib / MEMORY_MIB_PER_SANDBOX).unwrap_or(u32::MAX);
        Capacity {
            sandboxes: self.sandboxes.unwrap_or(fit),
            millicpus: self.millicpus.unwrap_or(machine.cores * 1000 * CPU_OVERCOMMIT),
            memory_mib: self.memory_mib.unwrap_or(machine.memory_mib * MEMORY_OVERCOMMIT),
            disk_mib: self.disk_mib.unwrap_or(machine.free_disk_mib * DISK_OVERCOMMIT),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Machine {
    pub cores: u64,
    pub memory_mib: u64,
    pub free_disk_mib: u64,
}

impl Machine {
    /// Measures the disk that holds `dir`, or that will once it is made.
    pub fn measure(dir: &Path) -> FileResult<Self> {
        let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("."));
        let disk = statvfs(existing).during("measure the free space of", existing)?;
        Ok(Self {
            cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64),
            memory_mib: sysinfo().during("measure", "memory")?.ram_total() / MIB,
            free_disk_mib: disk.blocks_available() * disk.fragment_size() / MIB,
        })
    }
}

#[cfg(test)]
mod tests {
    use pinfold_domain::Resources;

    use super::*;

    #[test]
    fn three_hundred_default_sandboxes_fit_a_small_machine_unless_the_operator_says_less() {
        let machine = Machine { cores: 2, memory_mib: 23_500, free_disk_mib: 50_000_000_000 / MIB };
        let (capacity, each) = (CapacityLimits::default().on(machine), Resources::default());
        assert!(capacity.sandboxes >= 300);
        assert!(capacity.millicpus >= 300 * u64::from(each.millicpus));
        assert!(capacity.memory_mib >= 300 * u64::from(each.memory_mib));
        assert!(capacity.disk_mib >= 300 * u64::from(each.disk_mib));
        assert_eq!(CapacityLimits { sandboxes: Some(2), ..Default::default() }.on(machine).sandboxes, 2);
    }
}
