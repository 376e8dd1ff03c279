//! Starting, reading, feeding and cancelling commands.

use std::time::Duration;

use axum::{body::Body, http::StatusCode};
use chrono::Utc;
use pinfold_contract::{
    Code, Page, PageQuery, Problem,
    exec::{Exec, ExecListQuery, ExecQuery, ExecStatus, Pty, StartExec, Stdin, StdinQuery, TerminalSize},
    extract::{IdempotencyKey, Json, LabelQuery, NoFields, Path, Query, fingerprint, sha256},
    files::RawBytes,
};
use pinfold_domain::{
    ExecId, Invalid,
    audit::ExecAccess,
    limits, validate,
    volume::programs::{NotAllowed, check_command, check_program},
};
use pinfold_protocol::guest as proto;

use super::{
    failure::Failure,
    guest::{ExecPath, Guest, QUICK, SandboxPath, UNLIMITED},
    request_body::{Chunk, Chunks},
    terminal,
};
use crate::audit::Outcome;

/// Run a command
///
/// Answers when the command ends, or at once if `background`. Hanging up leaves it running.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/execs", tag = "execs",
    params(
        SandboxPath,
        ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "A repeat joins the first exec."),
    ),
    request_body = StartExec,
    responses((status = 200, description = "The exec", body = Exec)),
)]
pub(super) async fn start_exec(
    guest: Guest,
    IdempotencyKey(key): IdempotencyKey,
    Json(body): Json<StartExec>,
) -> Result<Json<Exec>, Problem> {
    let (id, fingerprint) = match key {
        Some(key) => {
            let digest = sha256(format!("{}{key}", guest.sandbox()).as_bytes());
            (ExecId::from_digest(&digest), fingerprint(&body)?.to_vec())
        }
        None => (ExecId::generate(), Vec::new()),
    };
    let request = proto::StartRequest { id: id.to_string(), fingerprint: fingerprint.into(), ..start_request(body)? };
    let deadline = match (request.wait, request.timeout_ms) {
        (false, _) => QUICK,
        (true, Some(timeout_ms)) => Duration::from_millis(timeout_ms) + QUICK,
        (true, None) => UNLIMITED,
    };
    // The exec as far as it is known without asking, in case the sandbox stops before it answers.
    let requested = request.wait.then(|| proto::Exec {
        id: request.id.clone(),
        description: request.description.clone(),
        pty: request.pty.is_some(),
        started_at_unix_us: Utc::now().timestamp_micros(),
        ..Default::default()
    });
    match (launch(&guest, id, request, deadline).await?, requested) {
        (Err(Failure::Stopped(reason)), Some(requested)) => Ok(Json(guest.lost(guest.exec(requested)?, reason))),
        (answer, _) => Ok(Json(guest.exec(answer?)?)),
    }
}

/// Records the start and asks for it. The inner result is the agent's answer.
pub(super) async fn launch(
    guest: &Guest,
    id: ExecId,
    mut request: proto::StartRequest,
    deadline: Duration,
) -> Result<Result<proto::Exec, Failure>, Problem> {
    let mut started = guest.audit_start(id, &mut request).await?;
    if let Err(refusal) = check_programs(guest, &request) {
        if let Some(attempt) = started.attempt.take() {
            started.registry.audit.settle(&attempt, Outcome::Refused(Code::ProgramNotAllowed.as_str()));
        }
        return Err(Problem::new(Code::ProgramNotAllowed, refusal));
    }
    let answer = guest.ask(deadline, guest.processes().start(request)).await;
    started.answered(&answer);
    Ok(answer)
}

fn check_programs(guest: &Guest, request: &proto::StartRequest) -> Result<(), String> {
    let Some((allowed, exec)) = guest.allowed_programs().zip(request.description.as_ref()) else { return Ok(()) };
    let verdict = match &exec.command {
        Some(command) => check_command(&allowed, command),
        None => exec.argv.iter().take(1).try_for_each(|program| check_program(&allowed, program)),
    };
    verdict.map_err(|refusal| match refusal {
        NotAllowed::Program(_) => format!("{refusal}; use one of {allowed:?}"),
        NotAllowed::Syntax(_) => refusal.to_string(),
    })
}

pub(super) fn start_request(body: StartExec) -> Result<proto::StartRequest, Invalid> {
    let StartExec { command, argv, cwd, env, user, stdin, timeout_seconds, labels, background, pty, task_group_id } =
        body;
    match (&command, &argv) {
        (Some(command), None) if command.is_empty() => return Err(Invalid::new("command", "must not be empty")),
        (Some(command), None) => validate::text("command", command, limits::ARGUMENT_BYTES)?,
        (None, Some(argv)) => validate::argv("argv", argv)?,
        (None, None) => return Err(Invalid::new("command", "or `argv` is required")),
        (Some(_), Some(_)) => return Err(Invalid::new("command", "and `argv` exclude each other; give one")),
    }
    let (env, labels) = (env.unwrap_or_default(), labels.unwrap_or_default());
    validate::env("env", &env)?;
    validate::labels("labels", &labels)?;
    cwd.iter().try_for_each(|cwd| validate::path("cwd", cwd))?;
    user.iter().try_for_each(|user| validate::name("user", user))?;
    task_group_id.iter().try_for_each(|group| validate::name("task_group_id", group))?;
    let timeout = timeout_seconds.map(|seconds| validate::duration("timeout_seconds", seconds)).transpose()?;
    let (stdin, keep_stdin_open) = match stdin.unwrap_or(Stdin::Open(false)) {
        Stdin::Text(text) => (text.into(), false),
        Stdin::Open(open) => (Default::default(), open),
    };
    let size = match pty.unwrap_or(Pty::Enabled(false)) {
        Pty::Enabled(enabled) => enabled.then(TerminalSize::default),
        Pty::Size(size) => Some(size),
    };
    Ok(proto::StartRequest {
        description: Some(proto::Description {
            command,
            argv: argv.unwrap_or_default(),
            labels,
            task_group_id,
            ..Default::default()
        }),
        cwd,
        user,
        env,
        stdin,
        keep_stdin_open,
        timeout_ms: timeout.map(|timeout| timeout.as_millis() as u64),
        pty: size.map(|size| terminal::checked_size("pty.", size)).transpose()?,
        wait: background != Some(true),
        ..Default::default()
    })
}

/// List execs, newest first
#[utoipa::path(
    get, path = "/v1/sandboxes/{id}/execs", tag = "execs",
    params(
        SandboxPath,
        ExecListQuery,
        ("label" = Option<Vec<String>>, Query, nullable = false, description = "`key=value`. All must match."),
    ),
    responses((status = 200, description = "A page of execs", body = Page<Exec>)),
)]
pub(super) async fn list_execs(guest: Guest, query: LabelQuery<ExecListQuery>) -> Result<Json<Page<Exec>>, Problem> {
    let LabelQuery { labels, rest: ExecListQuery { status, limit, cursor } } = query;
    let page = PageQuery { limit, cursor };
    let (limit, cursor) = (page.limit()?, page.position(|bytes| bytes.try_into().ok().map(u64::from_be_bytes))?);
    let status = match status {
        None => None,
        Some(ExecStatus::Running) => Some(proto::Status::Running),
        Some(ExecStatus::Exited) => Some(proto::Status::Exited),
        Some(ExecStatus::TimedOut) => Some(proto::Status::TimedOut),
        Some(ExecStatus::Cancelled) => Some(proto::Status::Cancelled),
        // A sandbox that can be asked has lost nothing.
        Some(ExecStatus::Lost) => return Ok(Json(Page { items: Vec::new(), next_cursor: None })),
    };
    let request = proto::ListRequest { limit, cursor, labels, status: status.map(Into::into), ..Default::default() };
    let listed = guest.ask(QUICK, guest.processes().list(request)).await?;
    let items = listed.execs.into_iter().map(|exec| guest.exec(exec)).collect::<Result<_, _>>()?;
    Ok(Json(Page::new(items, listed.next_cursor.map(u64::to_be_bytes))))
}

/// Read an exec
#[utoipa::path(
    get, path = "/v1/sandboxes/{id}/execs/{exec}", tag = "execs",
    params(SandboxPath, ExecPath, ExecQuery),
    responses((status = 200, description = "The exec", body = Exec)),
)]
pub(super) async fn get_exec(
    guest: Guest,
    Path(ExecPath { exec }): Path<ExecPath>,
    Query(ExecQuery { wait }): Query<ExecQuery>,
) -> Result<Json<Exec>, Problem> {
    // Before a wait, this is what is left to report if the sandbox stops.
    let request = proto::GetRequest { id: exec.to_string(), wait: false, omit_output: wait };
    let now = guest.exec(guest.ask(QUICK, guest.processes().get(request)).await?)?;
    if !wait {
        return Ok(Json(now));
    }
    let request = proto::GetRequest { id: exec.to_string(), wait: true, omit_output: false };
    match guest.ask(UNLIMITED, guest.processes().get(request)).await {
        Err(Failure::Stopped(reason)) => Ok(Json(guest.lost(now, reason))),
        answer => Ok(Json(guest.exec(answer?)?)),
    }
}

/// Send input to a command
///
/// The command must have been started with `"stdin": true` or `pty`. Bytes are passed on as they arrive.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/execs/{exec}/stdin", tag = "execs",
    params(SandboxPath, ExecPath, StdinQuery),
    request_body(content = RawBytes, content_type = "application/octet-stream"),
    responses((status = 204, description = "The command's stdin has taken the bytes")),
)]
pub(super) async fn write_stdin(
    guest: Guest,
    Path(ExecPath { exec }): Path<ExecPath>,
    Query(StdinQuery { eof }): Query<StdinQuery>,
    body: Body,
) -> Result<StatusCode, Problem> {
    guest.audit_access(ExecAccess::Stdin, &exec)?;
    let mut chunks = Chunks::new(body);
    let mut delivered = false;
    loop {
        let Chunk { data, last } = chunks.next().await?;
        let only_the_end = delivered && data.is_empty();
        let request = proto::InputRequest { id: exec.to_string(), data, eof: eof && last };
        match guest.ask(UNLIMITED, guest.processes().input(request)).await {
            // A command may take every byte and exit before the body's end arrives.
            Err(Failure::Refused(proto::Fault::StdinClosed, _)) if only_the_end => {}
            answer => drop(answer?),
        }
        if last {
            return Ok(StatusCode::NO_CONTENT);
        }
        delivered = true;
    }
}

/// Kill a command and every process it started
///
/// An exec that has ended keeps its status, and what it left running is killed.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/execs/{exec}/cancel", tag = "execs",
    params(SandboxPath, ExecPath),
    responses((status = 200, description = "The exec, once its processes are gone", body = Exec)),
)]
pub(super) async fn cancel_exec(
    guest: Guest,
    Path(ExecPath { exec }): Path<ExecPath>,
    _: Json<NoFields>,
) -> Result<Json<Exec>, Problem> {
    // A full spool never keeps a command alive; its end is recorded all the same.
    let _ = guest.audit_access(ExecAccess::Cancel, &exec);
    let request = proto::CancelRequest { id: exec.to_string() };
    Ok(Json(guest.exec(guest.ask(QUICK, guest.processes().cancel(request)).await?)?))
}
