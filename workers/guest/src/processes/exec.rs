//! The record of one command, shared by its supervisor and every call about it.

use std::{
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, getsid},
};
use parking_lot::Mutex;
use pinfold_protocol::guest::{self as proto, Description, Excerpt, Fault, Status, Stream, TerminalSize};
use prost::Message;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    log::Log,
    stdio::{Endpoint, Stdio},
    stream_log::StreamLog,
    tree::TreeId,
};
use crate::fault::Result;

/// Ctrl-D.
const END_OF_FILE_KEY: u8 = 4;
/// What a string costs beyond its bytes.
const STRING_OVERHEAD_BYTES: usize = 56;

/// What a caller said of the command.
pub struct Identity {
    pub id: String,
    pub fingerprint: Vec<u8>,
    pub description: Description,
}

/// Why the agent kills a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doom {
    Cancelled,
    TimedOut,
    Runaway,
}

struct Outcome {
    status: Status,
    exit: ExitStatus,
    at_unix_us: i64,
    env_captured: Option<bool>,
}

pub struct Exec {
    pub identity: Identity,
    pub pid: Pid,
    /// Another exec may have the same one after `gone`.
    pub tree: TreeId,
    /// What the record costs apart from its log.
    pub record_bytes: usize,
    pub log: Mutex<Log>,
    pub log_grew: Notify,
    pub hold_moved: Notify,
    /// Set by [`Self::kill`], for the supervisor.
    pub doomed: CancellationToken,
    doom: OnceLock<Doom>,
    /// The outcome is known and the log is complete.
    pub ended: CancellationToken,
    /// It has ended, and none of its processes is left.
    pub gone: CancellationToken,
    pub out_of_memory: AtomicBool,
    /// `None` once closed. Writers take turns, in the order of their arrival.
    stdin: Arc<tokio::sync::Mutex<Option<Arc<Endpoint>>>>,
    terminal: Option<Weak<Endpoint>>,
    started_at_unix_us: i64,
    outcome: OnceLock<Outcome>,
}

impl Exec {
    pub fn new(identity: Identity, pid: Pid, tree: TreeId, stdio: &mut Stdio, log: Log, started: SystemTime) -> Self {
        let Description { argv, labels, env, .. } = &identity.description;
        let strings = argv.len() + 2 * (labels.len() + env.len());
        Self {
            record_bytes: size_of::<Self>() + identity.description.encoded_len() + strings * STRING_OVERHEAD_BYTES,
            identity,
            pid,
            tree,
            log: Mutex::new(log),
            log_grew: Notify::new(),
            hold_moved: Notify::new(),
            doomed: CancellationToken::new(),
            doom: OnceLock::new(),
            ended: CancellationToken::new(),
            gone: CancellationToken::new(),
            out_of_memory: AtomicBool::new(false),
            stdin: Arc::new(tokio::sync::Mutex::new(stdio.stdin.take())),
            terminal: stdio.is_terminal().then(|| Arc::downgrade(&stdio.stdout)),
            started_at_unix_us: unix_us(started),
            outcome: OnceLock::new(),
        }
    }

    pub fn status(&self) -> Status {
        self.outcome.get().map_or(Status::Running, |outcome| outcome.status)
    }

    pub fn append(&self, stream: Stream, data: &[u8]) {
        self.log.lock().append(stream, data, Instant::now());
        self.log_grew.notify_waiters();
    }

    /// Adds a line of the agent's own where the command's errors go.
    pub fn complain(&self, message: &str) {
        let (stream, newline) = if self.terminal.is_some() { (Stream::Stdout, "\r\n") } else { (Stream::Stderr, "\n") };
        self.append(stream, [message, newline].concat().as_bytes());
    }

    /// Asks the supervisor to kill the tree.
    pub fn kill(&self, doom: Doom) {
        self.doom.get_or_init(|| doom);
        self.doomed.cancel();
    }

    /// Waits for [`Self::kill`].
    pub async fn killed(&self) -> Doom {
        self.doomed.cancelled().await;
        self.doom.get().copied().unwrap_or(Doom::Cancelled)
    }

    pub async fn end(&self, status: Status, exit: ExitStatus, env_captured: bool) {
        let env_captured = self.identity.description.task_group_id.as_ref().map(|_| env_captured);
        self.outcome.get_or_init(|| Outcome { status, exit, at_unix_us: unix_us(SystemTime::now()), env_captured });
        self.ended.cancel();
        self.stdin.lock().await.take();
    }

    /// The exec without its output.
    pub fn summary(&self) -> proto::Exec {
        self.describe(|log| Excerpt { total_bytes: log.total(), ..Excerpt::default() })
    }

    pub fn with_output(&self) -> proto::Exec {
        self.describe(StreamLog::excerpt)
    }

    fn describe(&self, excerpt: impl Fn(&StreamLog) -> Excerpt) -> proto::Exec {
        let [stdout, stderr] = self.log.lock().streams.each_ref().map(excerpt).map(Some);
        let outcome = self.outcome.get();
        proto::Exec {
            id: self.identity.id.clone(),
            description: Some(self.identity.description.clone()),
            status: self.status().into(),
            exit_code: outcome.and_then(|outcome| outcome.exit.code()),
            signal: outcome.and_then(|outcome| outcome.exit.signal()),
            out_of_memory: self.out_of_memory.load(Ordering::Relaxed),
            stdout,
            stderr,
            started_at_unix_us: self.started_at_unix_us,
            ended_at_unix_us: outcome.map(|outcome| outcome.at_unix_us),
            pty: self.terminal.is_some(),
            pid: self.pid.as_raw().unsigned_abs(),
            env_captured: outcome.and_then(|outcome| outcome.env_captured),
        }
    }

    /// Sends the start request's input in the background, ahead of any later input.
    pub fn feed(self: &Arc<Self>, data: Bytes, keep_open: bool) {
        if !data.is_empty()
            && let Ok(mut stdin) = self.stdin.clone().try_lock_owned()
        {
            let (exec, eof) = (self.clone(), !keep_open && self.terminal.is_none());
            // A command is free not to read its input.
            tokio::spawn(async move { exec.write(&mut stdin, &data, eof).await.ok() });
        }
    }

    pub async fn input(&self, data: &[u8], eof: bool) -> Result<()> {
        self.write(&mut *self.stdin.lock().await, data, eof).await
    }

    async fn write(&self, stdin: &mut Option<Arc<Endpoint>>, data: &[u8], eof: bool) -> Result<()> {
        let types_eof = eof && self.terminal.is_some();
        let mut taken = false;
        if let Some(endpoint) = stdin {
            let write = async {
                endpoint.write_all(data).await?;
                endpoint.write_all(if types_eof { &[END_OF_FILE_KEY] } else { &[] }).await
            };
            taken = matches!(self.ended.run_until_cancelled(write).await, Some(Ok(())));
        }
        if !taken || (eof && !types_eof) {
            *stdin = None;
        }
        if taken || data.is_empty() {
            return Ok(());
        }
        Err(Fault::StdinClosed.status(match self.status() {
            Status::Running => {
                "the command's stdin is closed; start it with `stdin: true` and send no `eof` until done"
            }
            _ => "the command has ended, so it takes no more input",
        }))
    }

    /// Has no effect once the command has ended.
    pub fn resize(&self, size: TerminalSize) -> Result<()> {
        let terminal = self.terminal.as_ref().ok_or_else(|| {
            Fault::NotATerminal.status("the command has no terminal to resize; start it with `pty` to get one")
        })?;
        if let Some(terminal) = terminal.upgrade().filter(|_| !self.ended.is_cancelled()) {
            terminal.resize(size)?;
            // gVisor tells nobody of the new size, and hides from the agent which job is in the foreground.
            for pid in self.tree.members().into_iter().filter(|&pid| getsid(Some(pid)) == Ok(self.pid)) {
                let _ = kill(pid, Signal::SIGWINCH);
            }
        }
        Ok(())
    }
}

fn unix_us(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_micros() as i64)
}
