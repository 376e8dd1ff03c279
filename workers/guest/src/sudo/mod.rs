//! `sudo`, which gVisor would otherwise lack because it ignores setuid bits.
//!
//! Called by that name, the agent's program is a [`client`]. It sends its command and its standard streams to PID 1,
//! which starts a [`runner`] as root. An image opts in with the link [`LINK`], for the members of the group `sudo`.

mod arguments;
pub mod client;
pub mod runner;

use std::{fs, os::fd::OwnedFd, path::Path, process::Command, time::Duration};

use pinfold_protocol::guest::AGENT_PATH;
use tokio::net::UnixStream;

use crate::setup::Settings;

pub const SOCKET: &str = "pinfold-sudo";
pub const RUNNER_ARGUMENT: &str = "run-sudo";
const LINK: &str = "/usr/local/bin/sudo";
/// More than `execve` takes.
const REQUEST_BYTES: usize = 8 << 20;
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

/// It follows its length, which comes with the three streams. Then the client sends a byte for each signal that it gets,
/// and the runner answers with one byte, the exit code.
#[derive(PartialEq, prost::Message)]
struct Request {
    /// Without any, only the permission is checked.
    #[prost(bytes = "vec", repeated, tag = "1")]
    argv: Vec<Vec<u8>>,
    /// Each is `NAME=value`.
    #[prost(bytes = "vec", repeated, tag = "2")]
    env: Vec<Vec<u8>>,
    /// Without it, the user's home.
    #[prost(bytes = "vec", optional, tag = "3")]
    cwd: Option<Vec<u8>>,
    /// A name or number, optionally followed by `:group`.
    #[prost(string, tag = "4")]
    user: String,
}

/// Gives a client's connection to a runner, which the reaper collects like any orphan.
pub fn hand_over(caller: UnixStream, settings: &Settings) {
    if !fs::read_link(LINK).is_ok_and(|target| target == Path::new(AGENT_PATH)) {
        return;
    }
    let defaults = settings.current();
    tokio::spawn(async move {
        // A caller that sends nothing costs no process.
        tokio::time::timeout(REQUEST_DEADLINE, caller.readable()).await??;
        let caller = caller.into_std()?;
        caller.set_nonblocking(false)?;
        let mut runner = Command::new(AGENT_PATH);
        runner
            .arg(RUNNER_ARGUMENT)
            .env_clear()
            .envs(&defaults.network_env)
            .stdin(OwnedFd::from(caller))
            .spawn()
            .map(drop)
    });
}
