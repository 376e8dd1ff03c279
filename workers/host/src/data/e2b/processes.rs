//! E2B's `Process` service. Its processes are native execs, found by their pids or by a label.

use axum::{body::Body, http::HeaderMap, response::Response};
use base64::{Engine, engine::general_purpose::STANDARD};
use chrono::{TimeDelta, Utc};
use futures::TryStreamExt;
use nix::sys::signal::Signal;
use pinfold_contract::{
    Code, Problem,
    e2b::START_AT_HOME_HEADER,
    exec::{Exec, ExecStatus, OutputStream, Pty, StartExec, Stdin, TerminalSize},
    extract::Json,
};
use pinfold_domain::{ExecId, Invalid, StopReason, TextMap, audit::ExecAccess};
use pinfold_protocol::guest::{self as proto, CHUNK_BYTES};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    User, from_home,
    rpc::{self, Timing},
};
use crate::data::{
    execs,
    failure::Failure,
    guest::{Guest, QUICK, UNLIMITED},
    terminal,
    watch::{Offsets, Seen, Watch},
};

const TAG_LABEL: &str = "e2b.tag";
/// How long after its end a process can still be connected to.
const EXIT_KEPT: TimeDelta = TimeDelta::seconds(30);
/// Of a listing, which a sandbox could otherwise make endless.
const PAGES: usize = 4;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: TextMap,
    cwd: String,
}

#[derive(Deserialize)]
struct Terminal {
    size: Option<TerminalSize>,
}

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Deserialize)]
struct Selector {
    pid: Option<u32>,
    tag: Option<String>,
}

#[derive(Default, Deserialize)]
struct Input {
    #[serde(alias = "pty")]
    stdin: Option<String>,
}

/// Any call about one process.
#[derive(Deserialize)]
pub(super) struct About {
    process: Selector,
    #[serde(default)]
    input: Input,
    #[serde(default)]
    signal: Value,
    pty: Option<Terminal>,
}

pub(super) async fn start(
    guest: Guest,
    User(user): User,
    timing: Timing,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let Start { process: Config { cmd, args, envs, cwd }, pty, tag, stdin } = rpc::only_message(body).await?;
    let mut request = execs::start_request(StartExec {
        argv: Some([cmd].into_iter().chain(args).collect()),
        cwd: (!cwd.is_empty() || headers.contains_key(START_AT_HOME_HEADER)).then(|| from_home(&cwd)),
        env: Some(envs.clone()),
        user,
        stdin: Some(Stdin::Open(stdin.unwrap_or(true))),
        timeout_seconds: timing.timeout.map(|timeout| timeout.as_secs_f64()),
        labels: tag.map(|tag| [(TAG_LABEL.to_owned(), tag)].into()),
        background: Some(true),
        pty: pty.map(|pty| Pty::Size(pty.size.unwrap_or_default())),
        ..StartExec::default()
    })?;
    let (id, description) = (ExecId::generate(), request.description.get_or_insert_default());
    (description.cwd, description.env) = (Some(cwd).filter(|cwd| !cwd.is_empty()), envs);
    request.id = id.to_string();
    let pid = execs::launch(&guest, id.clone(), request, QUICK).await??.pid;
    follow(guest, &id, pid, [0, 0], timing).await
}

pub(super) async fn connect(guest: Guest, timing: Timing, body: Body) -> Result<Response, Problem> {
    let About { process, .. } = rpc::only_message(body).await?;
    let (exec, pid) = process.find(&guest, EXIT_KEPT).await?;
    guest.audit_access(ExecAccess::Attach, &exec.id)?;
    follow(guest, &exec.id, pid, [exec.stdout_bytes, exec.stderr_bytes], timing).await
}

async fn follow(guest: Guest, exec: &ExecId, pid: u32, from: [u64; 2], timing: Timing) -> Result<Response, Problem> {
    let offsets = Offsets { stdout: Some(from[0]), stderr: Some(from[1]) };
    let mut watch = Watch::open(guest, exec, proto::Follow::Patient, "process", offsets).await?;
    let is_terminal = watch.exec.pty;
    let data = move |stream: OutputStream, bytes: &[u8]| {
        let name = if is_terminal { "pty" } else { stream.as_str() };
        json!({"event": {"data": {name: STANDARD.encode(bytes)}}})
    };
    let events = async_stream::try_stream! {
        yield json!({"event": {"start": {"pid": pid}}});
        let exec = loop {
            match watch.next().await.map_err(Problem::from)? {
                Seen::Output(stream, bytes) => yield data(stream, &bytes),
                Seen::Gap(gap) => {
                    let notice = format!("\npinfold: {} bytes of {} were not read in time\n", gap.to - gap.from, gap.stream);
                    yield data(OutputStream::Stderr, notice.as_bytes());
                }
                Seen::Exit(exec) => break exec,
            }
        };
        let end = ending(&exec)?;
        yield json!({"event": {"end": end}});
    };
    Ok(rpc::respond(events, timing, json!({"event": {"keepalive": {}}})))
}

fn ending(exec: &Exec) -> Result<Value, Problem> {
    let status = match (exec.status, exec.exit_code, exec.signal.and_then(|signal| Signal::try_from(signal).ok())) {
        (ExecStatus::TimedOut, ..) => return Err(rpc::timed_out()),
        (ExecStatus::Lost, ..) => return Err(Failure::Stopped(exec.reason.unwrap_or(StopReason::Failed)).into()),
        (_, Some(code), _) => format!("exit status {code}"),
        _ if exec.reason == Some(StopReason::OutOfMemory) => "signal: killed (out of memory)".to_owned(),
        (_, _, Some(Signal::SIGKILL)) => "signal: killed".to_owned(),
        (_, _, Some(Signal::SIGTERM)) => "signal: terminated".to_owned(),
        _ => format!("signal: {}", exec.signal.unwrap_or_default()),
    };
    let error = (exec.exit_code != Some(0)).then_some(&status);
    Ok(
        json!({"exitCode": exec.exit_code.unwrap_or(-1), "exited": exec.exit_code.is_some(), "status": status, "error": error}),
    )
}

impl Selector {
    /// The newest match that runs, or that ended less than `grace` ago.
    async fn find(self, guest: &Guest, grace: TimeDelta) -> Result<(Exec, u32), Problem> {
        if self.pid.is_none() && self.tag.is_none() {
            return Err(Invalid::new("process", "needs a `pid` or a `tag`").into());
        }
        let labels = self.tag.into_iter().map(|tag| (TAG_LABEL.to_owned(), tag)).collect();
        let request = proto::ListRequest { limit: 1, pid: self.pid, labels, omit_output: true, ..Default::default() };
        let newest = guest.ask(QUICK, guest.processes().list(request)).await?.execs.into_iter().next();
        let found = newest.map(|exec| Ok::<_, Failure>((exec.pid, guest.exec(exec)?))).transpose()?;
        match found {
            Some((pid, exec)) if exec.ended_at.is_none_or(|at| !grace.is_zero() && Utc::now() - at < grace) => {
                Ok((exec, pid))
            }
            _ => Err(Problem::new(Code::ExecNotFound, "the process was not found; it may have ended")),
        }
    }

    async fn running(self, guest: &Guest) -> Result<ExecId, Problem> {
        Ok(self.find(guest, TimeDelta::zero()).await?.0.id)
    }
}

pub(super) async fn list(guest: Guest) -> Result<Json<Value>, Problem> {
    let (mut processes, mut cursor) = (Vec::new(), None);
    for _ in 0..PAGES {
        let status = Some(proto::Status::Running.into());
        let request = proto::ListRequest { status, cursor, omit_output: true, ..Default::default() };
        let page = guest.ask(QUICK, guest.processes().list(request)).await?;
        processes.extend(super::checked_page(page.execs)?.into_iter().map(|exec| {
            let proto::Description { command, argv, labels, cwd, env, .. } = exec.description.unwrap_or_default();
            let argv = command.map_or(argv, |command| vec!["/bin/bash".to_owned(), "-c".to_owned(), command]);
            let config = json!({"cmd": argv.first(), "args": argv.get(1..), "envs": env, "cwd": cwd});
            json!({"pid": exec.pid, "tag": labels.get(TAG_LABEL), "config": config})
        }));
        cursor = page.next_cursor;
        if cursor.is_none() {
            break;
        }
    }
    processes.reverse();
    Ok(Json(json!({"processes": processes})))
}

async fn feed(guest: &Guest, exec: &ExecId, input: Input) -> Result<(), Problem> {
    let data = STANDARD.decode(input.stdin.unwrap_or_default()).map_err(|_| Invalid::new("input", "must be base64"))?;
    for chunk in data.chunks(CHUNK_BYTES) {
        let request = proto::InputRequest { id: exec.to_string(), data: chunk.to_vec().into(), eof: false };
        guest.ask(UNLIMITED, guest.processes().input(request)).await?;
    }
    Ok(())
}

pub(super) async fn send_input(guest: Guest, Json(call): Json<About>) -> Result<Json<Value>, Problem> {
    let exec = call.process.running(&guest).await?;
    guest.audit_access(ExecAccess::Stdin, &exec)?;
    feed(&guest, &exec, call.input).await.map(|()| Json(json!({})))
}

pub(super) async fn stream_input(guest: Guest, timing: Timing, body: Body) -> Result<Response, Problem> {
    #[derive(Deserialize)]
    struct Data {
        #[serde(default)]
        input: Input,
    }
    #[derive(Deserialize)]
    struct Event {
        start: Option<About>,
        data: Option<Data>,
    }
    let (mut events, mut exec) = (rpc::messages::<Event>(body), None);
    while let Some(Event { start, data }) = events.try_next().await? {
        if let Some(start) = start {
            guest.audit_access(ExecAccess::Stdin, exec.insert(start.process.running(&guest).await?))?;
        }
        if let Some(Data { input }) = data {
            feed(&guest, exec.as_ref().ok_or_else(|| Invalid::new("start", "must come before any `data`"))?, input)
                .await?;
        }
    }
    Ok(rpc::respond(futures::stream::iter([Ok(json!({}))]), timing, Value::Null))
}

pub(super) async fn close_stdin(guest: Guest, Json(call): Json<About>) -> Result<Json<Value>, Problem> {
    let exec = call.process.running(&guest).await?;
    guest.audit_access(ExecAccess::Stdin, &exec)?;
    let request = proto::InputRequest { id: exec.to_string(), eof: true, ..Default::default() };
    guest.ask(UNLIMITED, guest.processes().input(request)).await?;
    Ok(Json(json!({})))
}

pub(super) async fn send_signal(guest: Guest, Json(call): Json<About>) -> Result<Json<Value>, Problem> {
    let is = |signal: Signal| call.signal == format!("SIGNAL_{signal}") || call.signal == signal as i32;
    let signal = [Signal::SIGKILL, Signal::SIGTERM].into_iter().find(|signal| is(*signal));
    let signal = signal.ok_or_else(|| Invalid::new("signal", "must be SIGNAL_SIGKILL or SIGNAL_SIGTERM"))?;
    let exec = call.process.running(&guest).await?;
    if signal == Signal::SIGKILL {
        // A full spool never keeps a command alive; its end is recorded all the same.
        let _ = guest.audit_access(ExecAccess::Cancel, &exec);
        guest.ask(QUICK, guest.processes().cancel(proto::CancelRequest { id: exec.to_string() })).await?;
    } else {
        guest.audit_access(ExecAccess::Signal, &exec)?;
        let request = proto::SignalRequest { id: exec.to_string(), signal: signal as i32 };
        guest.ask(QUICK, guest.processes().signal(request)).await?;
    }
    Ok(Json(json!({})))
}

pub(super) async fn update(guest: Guest, Json(call): Json<About>) -> Result<Json<Value>, Problem> {
    let exec = call.process.running(&guest).await?;
    if let Some(size) = call.pty.and_then(|pty| pty.size) {
        let request =
            proto::ResizeRequest { id: exec.to_string(), size: Some(terminal::checked_size("pty.size.", size)?) };
        guest.ask(QUICK, guest.processes().resize(request)).await?;
    }
    Ok(Json(json!({})))
}
