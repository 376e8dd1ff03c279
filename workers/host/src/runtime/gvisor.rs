//! gVisor, through its `runsc` command.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use nix::{
    mount::{MntFlags, umount2},
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use super::{
    Dirs, Process, Runtime, RuntimeError, oci,
    runsc::{CONTAINER, PANIC_LOG, PID_FILE, SANDBOX_LOG, first_logged, root_flag},
};
use crate::{
    config::{MIB, Platform},
    files::{self, During, FileError, FileResult},
    find_program,
    state::Record,
};

/// The first release that has all that the worker uses.
const OLDEST_RELEASE: u32 = 20240729;

#[derive(Debug, thiserror::Error)]
pub enum RunscError {
    #[error("runsc is not installed")]
    Missing,
    #[error(transparent)]
    Unusable(#[from] FileError),
    #[error("{} does not answer `--version` as runsc does", .0.display())]
    NotRunsc(PathBuf),
    #[error("{} is release {release}, and Pinfold needs {OLDEST_RELEASE} or later", program.display())]
    TooOld { program: PathBuf, release: u32 },
}

#[derive(Debug, Clone)]
pub(crate) struct Gvisor {
    pub program: PathBuf,
    pub version: String,
    pub(super) platform: Platform,
    /// Whether the root overlay takes a size, so that a full disk fails the write and not the sandbox.
    pub(super) sized_overlay: bool,
}

impl Gvisor {
    pub fn detect(program: Option<&Path>, platform: Platform) -> Result<Self, RunscError> {
        let program = program.map(Path::to_owned).or_else(|| find_program("runsc")).ok_or(RunscError::Missing)?;
        let program = std::path::absolute(&program).during("resolve", &program)?;
        let ask = |question| -> FileResult<String> {
            let output = std::process::Command::new(&program).arg(question).output().during("run", &program)?;
            Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
        };
        let answer = ask("--version")?;
        let Some(version) = answer.lines().find_map(|line| line.strip_prefix("runsc version ")) else {
            return Err(RunscError::NotRunsc(program));
        };
        if let Some(release) = release_of(version).filter(|release| *release < OLDEST_RELEASE) {
            return Err(RunscError::TooOld { program, release });
        }
        let sized_overlay = help_for("overlay2", &ask("flags")?).contains("size=");
        Ok(Self { version: version.to_owned(), program, platform, sized_overlay })
    }

    /// The versions of NVIDIA's driver that this build can pass calls to.
    pub fn supported_drivers(&self) -> Vec<String> {
        let output = std::process::Command::new(&self.program).args(["nvproxy", "list-supported-drivers"]).output();
        let listed = output.map(|output| output.stdout).unwrap_or_default();
        let mut versions: Vec<_> = String::from_utf8_lossy(&listed).split_whitespace().map(str::to_owned).collect();
        versions.sort();
        versions
    }

    /// The same build at another path.
    pub(super) fn copied_to(self, program: PathBuf) -> Self {
        Self { program, ..self }
    }

    /// Runs a program through runsc itself, bypassing the agent.
    pub async fn exec(&self, record: &Record, dirs: &Dirs, argv: &[&str]) -> Result<(), RuntimeError> {
        let status = self.command(record, dirs, SANDBOX_LOG).args(["exec", CONTAINER]).args(argv).status().await;
        self.check(status, dirs, &[SANDBOX_LOG])
    }

    fn started(&self, record: &Record, dirs: &Dirs) -> Result<Process, RuntimeError> {
        let pid_file = dirs.run.join(PID_FILE);
        let pid = files::read(&pid_file)?.trim().parse().map_err(io::Error::other).during("parse", &pid_file)?;
        let disk_file = find_file_store(pid, record)?.ok_or(RuntimeError::DiskNotFound)?;
        // Where gVisor keeps to the size, the worker's limit is only a backstop: freed blocks are returned late.
        let margin = if self.sized_overlay { 2 } else { 1 };
        Ok(Process {
            pid,
            disk_file: Some(disk_file),
            disk_limit_bytes: margin * u64::from(record.resources.disk_mib) * MIB,
        })
    }
}

#[async_trait]
impl Runtime for Gvisor {
    async fn start(&self, record: &Record, dirs: &Dirs, cancel: &CancellationToken) -> Result<Process, RuntimeError> {
        self.make(record, dirs, &["run", "--detach"].map(OsStr::new), cancel).await?;
        self.started(record, dirs)
    }

    async fn relay(&self, _: &Record, _: &Dirs) -> Option<Result<UnixStream, RuntimeError>> {
        None
    }
}

impl Gvisor {
    /// Makes the sandbox that a [`Self::restore`] then fills, which otherwise makes its own.
    pub async fn create(&self, record: &Record, dirs: &Dirs, cancel: &CancellationToken) -> Result<(), RuntimeError> {
        self.make(record, dirs, &[OsStr::new("create")], cancel).await
    }

    /// As [`Runtime::start`], from a checkpoint.
    pub async fn restore(
        &self,
        record: &Record,
        dirs: &Dirs,
        from: &Path,
        cancel: &CancellationToken,
    ) -> Result<Process, RuntimeError> {
        let args = ["restore".as_ref(), "--detach".as_ref(), "--image-path".as_ref(), from.as_os_str()];
        self.make(record, dirs, &args, cancel).await?;
        self.started(record, dirs)
    }

    /// Saves a sandbox that has no host socket open into an empty directory. Whatever the outcome, it lives on.
    pub async fn checkpoint(&self, record: &Record, dirs: &Dirs, into: &Path) -> Result<(), RuntimeError> {
        let [verb, go_on, plain, to] =
            ["checkpoint", "--leave-running", "--compression=none", "--image-path"].map(OsStr::new);
        self.control(record, dirs, &[verb, go_on, plain, to, into.as_os_str()]).await.map_err(explain_checkpoint)
    }

    /// Stops the guest's processes. Unlike a frozen sandbox, a paused one can be saved.
    pub async fn pause(&self, record: &Record, dirs: &Dirs) -> Result<(), RuntimeError> {
        self.control(record, dirs, &[OsStr::new("pause")]).await
    }

    /// Waits for any pause or checkpoint that an earlier worker process left running. Fails unless paused.
    pub async fn resume(&self, record: &Record, dirs: &Dirs) -> Result<(), RuntimeError> {
        self.control(record, dirs, &[OsStr::new("resume")]).await
    }

    /// What must be the same for a sandbox and for the copy that is restored from it, apart from the build.
    pub fn layout(&self, record: &Record, dirs: &Dirs) -> Vec<String> {
        let machine = [format!("architecture {}", std::env::consts::ARCH), format!("--platform {}", self.platform)];
        machine.into_iter().chain(oci::mounts(record, dirs)).collect()
    }

    /// Ends a `start` that an earlier worker process left running.
    pub fn abandon_start(dirs: &Dirs) -> FileResult {
        let flag = root_flag(dirs);
        for pid in files::names_in(Path::new("/proc"))?.iter().filter_map(|name| name.parse().ok()) {
            let argv = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            if argv.split(|byte| *byte == 0).nth(1) == Some(flag.as_bytes()) {
                // For root, this fails only when the process has exited.
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
        Ok(())
    }

    /// What runsc logged about a sandbox that died.
    pub fn last_words(dirs: &Dirs) -> Option<String> {
        first_logged(dirs, &[SANDBOX_LOG, PANIC_LOG])
    }

    /// Undoes what would keep the directories from being removed, once the processes are gone.
    pub fn release(dirs: &Dirs) -> FileResult {
        // Newer releases pin a network namespace by mounting it on a file in their root.
        let root = dirs.run.join("runsc");
        for name in files::names_in(&root)? {
            while umount2(&root.join(&name), MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW).is_ok() {}
        }
        Ok(())
    }
}

/// Puts the failures that a sandbox's user can mend in their words.
fn explain_checkpoint(error: RuntimeError) -> RuntimeError {
    let RuntimeError::Failed { status, message } = error else { return error };
    let known = [
        ("deleted and invalidated", "a process holds a deleted file on a volume open; close it and try again"),
        ("no space left", "the worker's disk is full"),
        (
            "nil pointer",
            "a process may have a socket of the host open, such as one below /.pinfold; close it. If none has, the worker's disk may be full",
        ),
    ];
    let plain = known.into_iter().find(|(sign, _)| message.contains(sign)).map(|(_, plain)| plain.to_owned());
    RuntimeError::Failed { status, message: plain.unwrap_or(message) }
}

/// runsc unlinks the file that backs the overlay, so only the sandbox's descriptor leads to it.
fn find_file_store(pid: i32, record: &Record) -> FileResult<Option<PathBuf>> {
    let descriptors = PathBuf::from(format!("/proc/{pid}/fd"));
    let disk = Path::new(record.id.as_str()).join("disk");
    let is_store = |link: &PathBuf| fs::read_link(link).is_ok_and(|to| to.parent().is_some_and(|d| d.ends_with(&disk)));
    Ok(files::names_in(&descriptors)?.iter().map(|fd| descriptors.join(fd)).find(is_store))
}

/// The date in a version such as `release-20250106.0` or `0.0~20240729.0`. A build from source may have none.
fn release_of(version: &str) -> Option<u32> {
    version.split(|c: char| !c.is_ascii_alphanumeric()).find(|word| word.len() == 8)?.parse().ok()
}

/// One flag's paragraph in the output of `runsc flags`.
fn help_for<'a>(flag: &str, flags: &'a str) -> &'a str {
    flags.split("\n  -").find(|paragraph| paragraph.split_whitespace().next() == Some(flag)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_read_from_upstream_and_debian_versions() {
        assert_eq!(release_of("release-20250106.0"), Some(20250106));
        assert_eq!(release_of("0.0~20221219.0"), Some(20221219));
        assert_eq!(release_of("VERSION_MISSING"), None);
    }

    #[test]
    fn a_size_is_looked_for_in_the_overlay_flag_only() {
        let old = "\n  -overlay\n    \tsize=1\n  -overlay2 value\n    \t{mount}:{medium}\n  -x\n    \tsize=2";
        let new = "\n  -overlay2 value\n    \tFormat is\n    \t* {mount}:{medium}[,size={size}]\n  -x";
        assert!(!help_for("overlay2", old).contains("size="));
        assert!(help_for("overlay2", new).contains("size="));
    }
}
