//! Whether this machine can run sandboxes and, if not, what to do about it.

mod runtimes;

use std::{fmt, path::Path};

use nix::{
    sys::utsname::uname,
    unistd::{AccessFlags, access, geteuid},
};
use pinfold_contract::Chain;
use pinfold_domain::Runtime;
use serde::Serialize;

use self::runtimes::Equipment;
use crate::{
    WorkerConfig,
    baseline::{self, BareSandbox},
    cache::Cache,
    cgroup::{CgroupError, Cgroups},
    config::Machine,
    files::blocking,
    find_program,
};

/// The first with `pidfd_open`.
const OLDEST_KERNEL: (u32, u32) = (5, 3);
/// Room for the base image and one sandbox of the default size.
const COMFORTABLE_DISK_MIB: u64 = 5 << 10;
const SET_UP: &str = "run `pinfold setup`";
const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Sandboxes run, but something else may not.
    Warning,
    /// Sandboxes cannot run.
    Failed,
}

#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    /// What was found.
    pub detail: String,
    pub remedy: Option<String>,
}

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, verdict: Verdict::Ok, detail: detail.into(), remedy: None }
    }

    fn warning(name: &'static str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { name, verdict: Verdict::Warning, detail: detail.into(), remedy: Some(remedy.into()) }
    }

    fn failed(name: &'static str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { verdict: Verdict::Failed, ..Self::warning(name, detail, remedy) }
    }
}

/// The checks that failed.
#[derive(Debug, thiserror::Error)]
pub struct Unfit(Vec<Check>);

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this machine cannot run sandboxes (`pinfold doctor` has the full report):")?;
        self.0.iter().try_for_each(|Check { name, detail, remedy, .. }| {
            write!(f, "\n  {name}: {detail}; {}", remedy.as_deref().unwrap_or_default())
        })
    }
}

/// Runs every check. If none fails, the last start a real sandbox of each runtime.
pub async fn examine(config: &WorkerConfig) -> Vec<Check> {
    let settings = config.clone();
    let mut checks = blocking(move || {
        let mut checks = runtime_checks(&settings).0;
        checks.extend([image(&settings), disk(&settings.cache_dir)]);
        checks.extend([for_dev("postgres", &["initdb", "postgres"]), for_dev("temporal", &["temporal"])]);
        checks
    })
    .await;
    if failures(checks.clone()).0.is_empty() {
        if config.runtimes.offers(Runtime::Gvisor) {
            checks.push(trial(config).await);
        }
        if config.runtimes.uses_containerd() {
            checks.extend(containerd_trials(config).await);
        }
    }
    checks
}

/// Fails as the start of a worker would, for a caller that has slow things to do before that.
pub async fn preflight(config: &WorkerConfig) -> Result<(), Unfit> {
    let config = config.clone();
    blocking(move || require_fit(&config).map(drop)).await
}

/// What a worker needs.
pub(crate) fn require_fit(config: &WorkerConfig) -> Result<Equipment, Unfit> {
    let (mut checks, found) = runtime_checks(config);
    checks.push(image(config));
    require(checks, found)
}

/// What any sandbox needs, whatever its image.
pub(crate) fn require_runtime(config: &WorkerConfig) -> Result<Equipment, Unfit> {
    let (checks, found) = runtime_checks(config);
    require(checks, found)
}

pub(crate) fn require_image_tools(config: &WorkerConfig) -> Result<(), Unfit> {
    require(vec![root(), image(config)], ())
}

fn require<T>(checks: Vec<Check>, prize: T) -> Result<T, Unfit> {
    let unfit = failures(checks);
    if unfit.0.is_empty() { Ok(prize) } else { Err(unfit) }
}

fn failures(checks: Vec<Check>) -> Unfit {
    Unfit(checks.into_iter().filter(|check| check.verdict == Verdict::Failed).collect())
}

fn runtime_checks(config: &WorkerConfig) -> (Vec<Check>, Equipment) {
    let mut checks = vec![kernel(), architecture(), root(), cgroups()];
    let found = runtimes::examine(config, &mut checks);
    (checks, found)
}

/// The release, and its first two numbers.
fn kernel_version() -> (String, (u32, u32)) {
    let release = uname().map(|name| name.release().to_string_lossy().into_owned()).unwrap_or_default();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    (release, version)
}

fn kernel() -> Check {
    let (release, version) = kernel_version();
    if version >= OLDEST_KERNEL {
        return Check::ok("kernel", format!("Linux {release}"));
    }
    let (major, minor) = OLDEST_KERNEL;
    Check::failed("kernel", format!("Linux {release} is too old"), format!("upgrade to Linux {major}.{minor} or later"))
}

fn architecture() -> Check {
    match std::env::consts::ARCH {
        arch @ ("x86_64" | "aarch64") => Check::ok("architecture", arch),
        arch => {
            Check::failed("architecture", format!("gVisor does not run on {arch}"), "use an x86-64 or ARM64 machine")
        }
    }
}

fn root() -> Check {
    if geteuid().is_root() {
        return Check::ok("root", "running as root");
    }
    Check::failed("root", "sandboxes need root, and this is an ordinary user", "run the same command with `sudo`")
}

fn cgroups() -> Check {
    match Cgroups::inspect() {
        // An ordinary user can never write there, which the check for root already says.
        Ok((_, dir)) if geteuid().is_root() && access(&dir, AccessFlags::W_OK).is_err() => Check::failed(
            "cgroups",
            format!("{} is read-only", dir.display()),
            "in a container, start it with `--privileged`; otherwise run `sudo mount -o remount,rw` on that mount",
        ),
        Ok((version, _)) => Check::ok("cgroups", format!("v{version}, with CPU, memory and process limits")),
        Err(error @ CgroupError::NoController(name)) => Check::failed(
            "cgroups",
            error.to_string(),
            format!("boot with `cgroup_enable={name}`; in a container, start it with `--privileged --cgroupns=host`"),
        ),
        Err(error) => Check::failed("cgroups", Chain(&error).to_string(), "mount /proc and /sys/fs/cgroup"),
    }
}

fn image(config: &WorkerConfig) -> Check {
    if Cache::at(&config.cache_dir).is_ok_and(|cache| cache.has_base_image()) {
        Check::ok("image", format!("the base image is in {}", config.cache_dir.display()))
    } else if find_program("mmdebstrap").is_none() {
        Check::failed("image", "the base image is not built, and mmdebstrap, which builds it, is missing", SET_UP)
    } else if !Path::new(DEBIAN_KEYRING).is_file() {
        Check::failed("image", "the base image is not built, and debian-archive-keyring is missing", SET_UP)
    } else {
        Check::warning(
            "image",
            "the base image is not built, so the first start takes minutes",
            "run `sudo pinfold prepare`",
        )
    }
}

fn disk(dir: &Path) -> Check {
    let remedy = "free some space, or put --cache-dir and the state directory on a larger disk";
    match Machine::measure(dir).map(|machine| machine.free_disk_mib) {
        Ok(free) if free >= COMFORTABLE_DISK_MIB => Check::ok("disk", format!("{} GiB free", free >> 10)),
        Ok(free) => Check::warning("disk", format!("only {free} MiB free under {}", dir.display()), remedy),
        Err(error) => Check::warning("disk", Chain(&error).to_string(), "check --cache-dir"),
    }
}

fn for_dev(name: &'static str, programs: &[&str]) -> Check {
    match programs.iter().map(|program| find_program(program).ok_or(program)).collect::<Result<Vec<_>, _>>() {
        Ok(found) => Check::ok(name, found.last().map(|path| path.display().to_string()).unwrap_or_default()),
        Err(missing) => {
            Check::warning(name, format!("`{missing}` is not installed; only `pinfold dev` needs it"), SET_UP)
        }
    }
}

async fn trial(config: &WorkerConfig) -> Check {
    let outcome = async {
        let (sandbox, elapsed) = BareSandbox::start(config, false).await?;
        let exercised = sandbox.exercise().await;
        sandbox.remove().await;
        exercised.map(|()| elapsed)
    };
    match outcome.await {
        Ok(elapsed) => Check::ok("sandbox", format!("a trial sandbox started in {} ms", elapsed.as_millis())),
        Err(error) => Check::failed(
            "sandbox",
            format!("a trial sandbox failed: {}", Chain(&error)),
            "in a container, start it with `--privileged`; otherwise try another --platform or a newer runsc",
        ),
    }
}

async fn containerd_trials(config: &WorkerConfig) -> Vec<Check> {
    let passed = |(runtime, time): (Runtime, std::time::Duration)| {
        Check::ok(runtime.as_str(), format!("a trial sandbox started in {} ms", time.as_millis()))
    };
    match baseline::try_containerd(config).await {
        Ok(times) => times.into_iter().map(passed).collect(),
        Err(error) => {
            vec![Check::failed("sandbox", Chain(&error).to_string(), "see docs/runtimes.md and containerd's log")]
        }
    }
}
