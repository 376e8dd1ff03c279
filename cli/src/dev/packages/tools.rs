//! Runs the host's package tools as the user who ran the command, whose settings are the ones that count.

use std::{
    env,
    io::Write,
    os::unix::fs::fchown,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::Context;
use nix::unistd::Uid;
use tokio::process::Command;

use crate::dev::data_dir::{Account, invoking_user, make_dir};

/// A tool answers in about a second on a machine that is not busy.
const TOOL_PATIENCE: Duration = Duration::from_secs(60);

pub struct Tools {
    pub user: Account,
    home: Option<PathBuf>,
}

impl Tools {
    pub fn of_invoking_user() -> Self {
        let (user, home) = invoking_user();
        Self { user, home }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // From the root folder, so that no project's settings or Python modules are picked up.
        command.current_dir("/").env("LC_ALL", "C.UTF-8").stdin(Stdio::null()).kill_on_drop(true);
        if self.user.uid != Uid::effective().as_raw() {
            command.uid(self.user.uid).gid(self.user.gid).envs(self.home.iter().map(|home| ("HOME", home)));
        }
        command
    }

    /// Where `name` is remembered between starts, for all of this user's data directories.
    pub fn cache_file(&self, name: &str) -> Option<PathBuf> {
        let dir = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        Some(dir.or_else(|| Some(self.home.as_ref()?.join(".cache")))?.join("pinfold").join(name))
    }

    /// Replaces a file in one step, with one that belongs to the user.
    pub fn save(&self, path: &Path, contents: &[u8]) -> anyhow::Result<()> {
        let dir = path.parent().context("it has no folder")?;
        make_dir(dir, self.user)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        fchown(&file, Some(self.user.uid), Some(self.user.gid))?;
        file.write_all(contents)?;
        Ok(file.persist(path).map(drop)?)
    }
}

/// What the command prints, if it exists and succeeds in time.
pub async fn output(command: &mut Command) -> Option<String> {
    let Ok(outcome) = tokio::time::timeout(TOOL_PATIENCE, command.output()).await else {
        let program = command.as_std().get_program().display();
        tracing::warn!(
            "{program} took over {TOOL_PATIENCE:?} to name its sources; start again, or give --package-source"
        );
        return None;
    };
    outcome.ok().filter(|output| output.status.success()).map(|output| String::from_utf8_lossy(&output.stdout).into())
}
