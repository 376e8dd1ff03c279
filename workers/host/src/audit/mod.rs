//! Records what happens in sandboxes, before it happens, in a spool that outlasts the server and this process.
//!
//! An append reaches the kernel and is not flushed: it survives a kill, and may not survive a power cut.

mod lines;
mod open_execs;
mod repeats;
mod ship;
mod spool;
#[cfg(test)]
mod tests;

use std::{
    fmt::Display,
    fs::File,
    path::Path,
    pin::pin,
    time::{Duration, Instant},
};

use chrono::Utc;
pub(crate) use open_execs::Attempt;
use parking_lot::Mutex;
use pinfold_contract::Chain;
use pinfold_domain::{
    ExecId, SandboxId, StopReason, TeamId,
    audit::{Actor, AuditData, AuditFull},
};
use pinfold_protocol::guest as proto;
use pinfold_telemetry::Span;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use self::{open_execs::OpenExecs, repeats::Repeats, spool::Spool};
use crate::{
    files::{self, During, FileResult},
    state::StateError,
};

/// Kept free for the end of each exec that is running.
const ENDING_BYTES: u64 = 640;
/// A team may hold this many times what is free, so one that floods the spool leaves a quarter of it to the others.
/// A sandbox has the same limit within its team's share.
const SHARE_TO_FREE: u64 = 3;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Who acts, and on which sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// Whose share of the spool is used. A server goes by its own record of the sandbox.
    pub team: Option<TeamId>,
    pub sandbox: SandboxId,
    pub actor: Actor,
    pub trace_id: Option<String>,
}

impl Origin {
    fn team(&self) -> &str {
        self.team.as_ref().map_or("no team", TeamId::as_str)
    }
}

/// One line of the spool.
#[derive(Serialize, Deserialize)]
struct Spooled {
    origin: Origin,
    time_unix_us: i64,
    kind: String,
    /// JSON.
    data: String,
    once: Option<String>,
}

impl Spooled {
    fn line(origin: &Origin, data: &AuditData, once: Option<String>) -> Vec<u8> {
        let (time_unix_us, kind) = (Utc::now().timestamp_micros(), data.kind().to_owned());
        lines::encode(&Self { origin: origin.clone(), time_unix_us, kind, data: data.to_json(), once })
    }
}

/// What came of an [`Attempt`].
pub(crate) enum Outcome<'a> {
    /// As the agent tells it.
    Ended(&'a proto::Exec),
    Lost(Option<StopReason>),
    /// With this problem code.
    Refused(&'a str),
}

pub(crate) struct Audit {
    state: Mutex<State>,
    limit_bytes: u64,
    appended: Notify,
    /// Somebody waits for `drained`.
    awaited: Notify,
    drained: Notify,
}

struct State {
    spool: Spool,
    execs: OpenExecs,
    repeats: Repeats,
    warned_at: Option<Instant>,
}

impl Audit {
    pub fn open(dir: &Path, limit_bytes: u64) -> Result<Self, StateError> {
        files::make_private_dir(dir)?;
        let (spool, execs) = (Spool::open(dir)?, OpenExecs::open(dir)?);
        let state = Mutex::new(State { spool, execs, repeats: Repeats::default(), warned_at: None });
        Ok(Self { state, limit_bytes, appended: Notify::new(), awaited: Notify::new(), drained: Notify::new() })
    }

    /// The caller must not go on with the action if this fails.
    pub fn record(
        &self,
        team: &TeamId,
        sandbox: &SandboxId,
        actor: Actor,
        trace_id: Option<String>,
        data: AuditData,
    ) -> Result<(), AuditFull> {
        self.record_from(Origin { team: Some(team.clone()), sandbox: sandbox.clone(), actor, trace_id }, &data)
    }

    pub fn record_from(&self, origin: Origin, data: &AuditData) -> Result<(), AuditFull> {
        let line = Spooled::line(&origin, data, None);
        let mut state = self.state.lock();
        self.check_room(&mut state, &origin, &line)?;
        self.append(&mut state, &origin, &line)
    }

    /// The trace id of the sandbox's open execs, if they have exactly one between them.
    pub fn trace_of(&self, sandbox: &SandboxId) -> Option<String> {
        let state = self.state.lock();
        let mut ids = state.execs.of(sandbox).filter_map(|attempt| attempt.origin.trace_id.as_ref());
        ids.next().filter(|first| ids.all(|id| id == *first)).cloned()
    }

    /// The span of the sandbox's newest open exec, on the same condition.
    pub fn span_of(&self, sandbox: &SandboxId) -> Option<Span> {
        self.trace_of(sandbox)?;
        let state = self.state.lock();
        state
            .execs
            .of(sandbox)
            .filter(|attempt| attempt.span.traceparent().is_some())
            .last()
            .map(|last| last.span.clone())
    }

    /// Whether this very start is recorded, and was not refused.
    pub fn has_started(&self, exec: &ExecId, start: &proto::StartRequest) -> bool {
        let token = repeats::token(exec, start);
        self.state.lock().repeats.contains(&token)
    }

    /// Records `exec.started`, and keeps room for the [`Self::settle`] that must follow.
    ///
    /// A repeat adds no event. It is one if the first is still open, or if the caller found that it `joins` the first:
    /// [`Self::has_started`] holds, and the agent still knows the exec.
    pub fn start_exec(
        &self,
        origin: Origin,
        exec: ExecId,
        start: &proto::StartRequest,
        joins: bool,
        span: Span,
    ) -> Result<Attempt, AuditFull> {
        let (command, argv) = start.description.as_ref().map(|d| (d.command.clone(), d.argv.clone())).unzip();
        let command = command.flatten();
        let data = AuditData::ExecStarted {
            exec_id: exec.clone(),
            argv: argv.filter(|_| command.is_none()),
            command,
            cwd: start.cwd.clone(),
            user: start.user.clone(),
            pty: start.pty.is_some(),
        };
        let (once, line) = (repeats::token(&exec, start), Spooled::line(&origin, &data, None));
        let mut state = self.state.lock();
        self.check_room(&mut state, &origin, &line)?;
        let is_repeat = joins || state.execs.of(&origin.sandbox).any(|open| open.once == once);
        if !is_repeat {
            self.append(&mut state, &origin, &line)?;
        }
        if !start.fingerprint.is_empty() {
            state.repeats.insert(once.clone());
        }
        Ok(state.execs.add(origin, exec, once, span))
    }

    pub fn settle(&self, attempt: &Attempt, outcome: Outcome<'_>) {
        let exec_id = attempt.exec.clone();
        let (data, once) = match outcome {
            Outcome::Ended(exec) => {
                let status = match exec.status() {
                    proto::Status::Running | proto::Status::Exited => "exited",
                    proto::Status::TimedOut => "timed_out",
                    proto::Status::Cancelled => "cancelled",
                };
                let reason = exec.out_of_memory.then_some(StopReason::OutOfMemory);
                let (status, exit_code, signal) = (status.to_owned(), exec.exit_code, exec.signal);
                // The time tells a repeat from a second run, which happens once the agent has forgotten the first.
                let once = format!("{} {}", attempt.once, exec.started_at_unix_us);
                (AuditData::ExecEnded { exec_id, status, exit_code, signal, reason }, Some(once))
            }
            Outcome::Lost(reason) => (
                AuditData::ExecEnded { exec_id, status: "lost".to_owned(), exit_code: None, signal: None, reason },
                Some(format!("{} lost", attempt.once)),
            ),
            Outcome::Refused(code) => (AuditData::ExecRefused { exec_id, code: code.to_owned() }, None),
        };
        if let AuditData::ExecEnded { status, exit_code, .. } = &data {
            attempt.span.set_text("pinfold.exec.status", status);
            exit_code.inspect(|code| attempt.span.set("process.exit.code", i64::from(*code)));
        }
        let line = Spooled::line(&attempt.origin, &data, once);
        let mut state = self.state.lock();
        if matches!(data, AuditData::ExecRefused { .. }) {
            state.repeats.remove(&attempt.once);
        }
        // If the disk has no room, the exec stays open, and the next worker process asks about it again.
        if self.append(&mut state, &attempt.origin, &line).is_ok() {
            state.execs.remove(attempt);
        }
    }

    pub fn open_execs(&self) -> Vec<Attempt> {
        self.state.lock().execs.all().cloned().collect()
    }

    pub fn open_execs_of(&self, sandbox: &SandboxId) -> Vec<Attempt> {
        self.state.lock().execs.of(sandbox).cloned().collect()
    }

    /// Leaves an exec's end for another worker, or a later placement here, to [`Self::reopen`] and record.
    pub fn hand_over(&self, attempt: &Attempt) {
        self.state.lock().execs.remove(attempt);
    }

    pub fn reopen(&self, attempt: Attempt) -> Attempt {
        self.state.lock().execs.add(attempt.origin, attempt.exec, attempt.once, attempt.span)
    }

    /// Resolves once a server has stored everything, and with `execs_too` the end of every exec.
    pub async fn shipped(&self, execs_too: bool) {
        loop {
            let mut drained = pin!(self.drained.notified());
            drained.as_mut().enable();
            {
                let mut state = self.state.lock();
                state.spool.close_segment();
                if state.spool.due().is_none() && !(execs_too && state.execs.all().len() > 0) {
                    return;
                }
                if state.spool.due().is_some() {
                    self.appended.notify_one();
                    self.awaited.notify_one();
                }
            }
            drained.await;
        }
    }

    /// Writes what is left to the disk, for a machine that is about to be switched off.
    pub fn flush_to_disk(&self) -> FileResult {
        let paths = self.state.lock().spool.unsent_files();
        let mut paths = paths.iter().map(|path| &**path).chain(paths.first().and_then(|path| path.parent()));
        paths.try_for_each(|path| File::open(path).and_then(|file| file.sync_all()).during("flush", path))
    }

    fn check_room(&self, state: &mut State, origin: &Origin, line: &[u8]) -> Result<(), AuditFull> {
        let promised = state.spool.unsent_bytes() + (state.execs.all().len() as u64 + 1) * ENDING_BYTES;
        // Every event asks for as much room as a large one, so that a full spool refuses all alike.
        let needed = (line.len() as u64).max(self.limit_bytes / 16);
        // What a holder can add before it has its multiple of the room that then remains.
        let left_for = |holder: &str, room: u64| {
            (room * SHARE_TO_FREE).checked_sub(state.spool.share_of(holder)).map(|left| left / (SHARE_TO_FREE + 1))
        };
        let free = self.limit_bytes.checked_sub(promised + needed);
        let full = match free.and_then(|free| left_for(origin.team(), free)) {
            Some(room) if left_for(origin.sandbox.as_str(), room).is_some() => return Ok(()),
            Some(_) => origin.sandbox.as_str(),
            None => origin.team(),
        };
        Err(state.refuse(format_args!("no room is left for {full}")))
    }

    fn append(&self, state: &mut State, origin: &Origin, line: &[u8]) -> Result<(), AuditFull> {
        let appended = state.spool.append(&[origin.team(), origin.sandbox.as_str()], line);
        self.appended.notify_one();
        appended.map_err(|error| state.refuse(Chain(&error)))
    }
}

impl State {
    fn refuse(&mut self, cause: impl Display) -> AuditFull {
        if self.warned_at.is_none_or(|then| then.elapsed() > WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            tracing::error!(%cause, "the audit spool takes no more, so execs, file calls and egress are refused");
        }
        AuditFull
    }
}
