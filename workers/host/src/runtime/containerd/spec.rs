//! The OCI runtime specs of containerd's sandboxes.

use std::path::Path;

use pinfold_protocol::guest::{AGENT_PATH, SOCKET_PATH};
use serde_json::{Value, json};

use super::seccomp;
use crate::{
    cgroup::{CPU_PERIOD_US, cpu_quota_us},
    config::MIB,
    gpus::Assigned,
    manifests,
    runtime::{Dirs, oci, utf8},
    state::Record,
    user_ids::UserIds,
};

/// What a package manager needs, and the agent to run commands as any user and to withhold capabilities from them.
const CAPABILITIES: [&str; 9] = [
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
];
const MASKED: [&str; 14] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kallsyms",
    "/proc/kcore",
    "/proc/keys",
    "/proc/key-users",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/sys/devices/virtual/block",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// The host's kernel is the only boundary, so the sandbox gets as little of it as will do.
pub(super) fn container(record: &Record, dirs: &Dirs, ids: UserIds) -> Value {
    let gpus = record.gpus.as_ref();
    let mounts = [manifests::oci_mount(dirs, &["rbind", "rslave"])].into_iter();
    let mounts = mounts.chain(gpus.into_iter().flat_map(Assigned::binds));
    // The agent binds volumes with it, and withholds it from commands.
    let mut spec = common(record, &["CAP_SYS_ADMIN"], &["user", "cgroup"], mounts);
    // runc fails on a limit that it may not set. The agent lowers the one that it inherits from containerd.
    spec["process"]["rlimits"] = json!([]);
    let linux = &mut spec["linux"];
    let mapping = json!([{"containerID": 0, "hostID": ids.first, "size": UserIds::COUNT}]);
    (linux["uidMappings"], linux["gidMappings"]) = (mapping.clone(), mapping);
    linux["cgroupsPath"] = record.cgroup.oci_path().into();
    // runc adds `/dev/null` and its kin.
    let devices = [json!({"allow": false, "access": "rwm"})].into_iter();
    let devices: Vec<_> = devices.chain(gpus.into_iter().flat_map(Assigned::device_rules)).collect();
    linux["resources"] = json!({"devices": devices});
    linux["seccomp"] = seccomp::profile();
    linux["sysctl"] = json!({"net.ipv4.ip_unprivileged_port_start": "0"});
    spec
}

/// Kata sizes the virtual machine from the limits, and enforces them inside it.
pub(super) fn kata(record: &Record) -> Value {
    let mut spec = common(record, &[], &[], []);
    // Otherwise only the virtual CPUs would be limited, measured and frozen.
    spec["annotations"] = json!({"io.katacontainers.config.runtime.sandbox_cgroup_only": "true"});
    // Kata renames the last part, so that must not be the worker's cgroup itself.
    spec["linux"]["cgroupsPath"] = format!("{}/vm", record.cgroup.oci_path()).into();
    spec["linux"]["resources"] = json!({
        "memory": {"limit": u64::from(record.resources.memory_mib) * MIB},
        "cpu": {"period": CPU_PERIOD_US, "quota": cpu_quota_us(record.resources.millicpus)},
    });
    spec
}

pub(super) fn relay() -> Value {
    json!({
        "args": [AGENT_PATH, "relay"],
        "cwd": "/",
        "user": {"uid": 0, "gid": 0},
        "capabilities": {"bounding": [], "effective": [], "permitted": []},
        "noNewPrivileges": true,
    })
}

fn common(record: &Record, capabilities: &[&str], namespaces: &[&str], more: impl IntoIterator<Item = Value>) -> Value {
    let mut process = oci::agent(record, &[&CAPABILITIES[..], capabilities].concat());
    process["noNewPrivileges"] = true.into();
    let folder_of = |file: &str| Path::new(file).parent().map(utf8).unwrap_or_default();
    let special = |destination: &str, kind: &str, options: &str| {
        let options: Vec<_> = ["nosuid"].into_iter().chain(options.split(' ')).collect();
        json!({"destination": destination, "type": kind, "source": kind, "options": options})
    };
    let mounts = [
        special("/proc", "proc", "nodev noexec"),
        special("/sys", "sysfs", "nodev noexec ro"),
        special("/dev", "tmpfs", "mode=755 size=1m"),
        special("/dev/pts", "devpts", "noexec newinstance ptmxmode=0666 mode=0620 gid=5 max=512"),
        special("/dev/mqueue", "mqueue", "nodev noexec"),
        oci::shared_memory(record),
        special(&folder_of(SOCKET_PATH), "tmpfs", "nodev noexec mode=700 size=64k"),
        oci::read_only_bind(&record.image.agent_dir, &folder_of(AGENT_PATH)),
    ];
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].iter().chain(namespaces);
    json!({
        "ociVersion": "1.0.2",
        "hostname": "sandbox",
        "root": {"path": "rootfs"},
        "process": process,
        "mounts": mounts.into_iter().chain(more).collect::<Vec<_>>(),
        "linux": {
            "namespaces": namespaces.map(|kind| json!({"type": kind})).collect::<Vec<_>>(),
            "maskedPaths": MASKED,
            "readonlyPaths": READ_ONLY,
        },
    })
}
