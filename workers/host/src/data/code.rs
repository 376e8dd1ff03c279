//! The code interpreter's routes. They call the server that the template `code-interpreter` runs, which is untrusted.

use std::time::Duration;

use axum::{
    body::Body,
    extract::Request,
    http::{Method, StatusCode, header},
    response::Response,
};
use pinfold_contract::{
    Code, Page, Problem,
    code::{CodeContext, CodeRun, CreateCodeContext, DEFAULT_TIMEOUT_SECONDS, PORT, RunCode},
    extract::{Json, NoFields, Path},
};
use pinfold_domain::{Invalid, audit::AuditData, secret::check_name, validate};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::{
    failure::Failure,
    guest::{Guest, QUICK, SandboxPath},
    ports,
};

const REPLY_BYTES: usize = 16 << 20;
const MESSAGE_BYTES: usize = 1024;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct ContextPath {
    /// The context's id.
    context: String,
}

impl ContextPath {
    fn route(&self, action: &str) -> Result<String, Problem> {
        check_name("context", &self.context).map_err(|_| Problem::no_such("context", "of that id"))?;
        Ok(format!("/contexts/{}{action}", self.context))
    }
}

/// Run code in the sandbox's interpreter
///
/// Variables last from one call to the next. Hanging up interrupts the code.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/code", tag = "code", params(SandboxPath), request_body = RunCode,
    responses((status = 200, description = "What it printed, displayed and raised", body = CodeRun)),
)]
pub(super) async fn run_code(guest: Guest, Json(body): Json<RunCode>) -> Result<Json<CodeRun>, Problem> {
    let RunCode { code, context_id, env, timeout_seconds } = body;
    let timeout = validate::duration("timeout_seconds", timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS))?;
    env.iter().try_for_each(|env| validate::env("env", env))?;
    let request =
        json!({"code": code, "context_id": context_id, "env_vars": env, "timeout_seconds": timeout.as_secs_f64()});
    admit(&guest, context_id, code)?;
    ask(&guest, Method::POST, "/run", request, timeout + QUICK).await.map(Json)
}

/// Start another kernel, with variables of its own
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/code/contexts", tag = "code", params(SandboxPath), request_body = CreateCodeContext,
    responses((status = 200, description = "The context", body = CodeContext)),
)]
pub(super) async fn create_code_context(
    guest: Guest,
    Json(body): Json<CreateCodeContext>,
) -> Result<Json<CodeContext>, Problem> {
    body.cwd.iter().try_for_each(|cwd| validate::path("cwd", cwd))?;
    body.language.iter().try_for_each(|language| validate::name("language", language))?;
    ask(&guest, Method::POST, "/contexts", json!(body), 2 * QUICK).await.map(Json)
}

/// List the interpreter's contexts
#[utoipa::path(
    get, path = "/v1/sandboxes/{id}/code/contexts", tag = "code", params(SandboxPath),
    responses((status = 200, description = "All of them", body = Page<CodeContext>)),
)]
pub(super) async fn list_code_contexts(guest: Guest) -> Result<Json<Page<CodeContext>>, Problem> {
    Ok(Json(Page { items: ask(&guest, Method::GET, "/contexts", Value::Null, QUICK).await?, next_cursor: None }))
}

/// End a context's kernel
#[utoipa::path(
    delete, path = "/v1/sandboxes/{id}/code/contexts/{context}", tag = "code", params(SandboxPath, ContextPath),
    responses((status = 204, description = "It is gone")),
)]
pub(super) async fn delete_code_context(guest: Guest, Path(path): Path<ContextPath>) -> Result<StatusCode, Problem> {
    order(&guest, Method::DELETE, &path.route("")?).await
}

/// Give a context a fresh kernel, which has none of its variables
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/code/contexts/{context}/restart", tag = "code", params(SandboxPath, ContextPath),
    responses((status = 204, description = "The new kernel is ready")),
)]
pub(super) async fn restart_code_context(
    guest: Guest,
    Path(path): Path<ContextPath>,
    _: Json<NoFields>,
) -> Result<StatusCode, Problem> {
    order(&guest, Method::POST, &path.route("/restart")?).await
}

/// Interrupt the code that a context is running, and keep its variables
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/code/contexts/{context}/interrupt", tag = "code", params(SandboxPath, ContextPath),
    responses((status = 204, description = "The kernel has been told")),
)]
pub(super) async fn interrupt_code_context(
    guest: Guest,
    Path(path): Path<ContextPath>,
    _: Json<NoFields>,
) -> Result<StatusCode, Problem> {
    order(&guest, Method::POST, &path.route("/interrupt")?).await
}

/// Records code that is about to run.
pub(super) fn admit(guest: &Guest, context_id: Option<String>, code: String) -> Result<(), Problem> {
    if guest.allowed_programs().is_some() {
        return Err(Problem::new(
            Code::ProgramNotAllowed,
            "a sandbox with `allowed_programs` runs no code in an interpreter",
        ));
    }
    context_id.iter().try_for_each(|id| check_name("context_id", id))?;
    if code.contains('\0') {
        return Err(Invalid::new("code", "must not contain a NUL character").into());
    }
    Ok(guest.audit(&AuditData::CodeRun { context_id, code })?)
}

pub(super) async fn send(guest: &Guest, method: Method, route: &str, body: Body) -> Result<Response, Problem> {
    let stream = ports::connect(guest, PORT).await.map_err(|problem| match problem.is(Code::PortUnreachable) {
        true => Problem::new(
            Code::NoInterpreter,
            "the sandbox runs no interpreter; create one from the template `code-interpreter`",
        ),
        false => problem,
    })?;
    let request = Request::builder().method(method).uri(route).header(header::HOST, "localhost");
    let request = request.header(header::CONNECTION, "close").header(header::CONTENT_TYPE, "application/json");
    ports::exchange(guest, stream, request.body(body).map_err(|error| Problem::internal(&error))?, PORT).await
}

async fn order(guest: &Guest, method: Method, route: &str) -> Result<StatusCode, Problem> {
    ask::<Value>(guest, method, route, Value::Null, 2 * QUICK).await.map(|_| StatusCode::NO_CONTENT)
}

/// No body counts as null, both ways.
async fn ask<T: DeserializeOwned>(
    guest: &Guest,
    method: Method,
    route: &str,
    body: Value,
    deadline: Duration,
) -> Result<T, Problem> {
    let garbled = || Problem::new(Code::SandboxUnresponsive, "the interpreter's reply could not be read; try again");
    let exchange = async {
        let body = if body.is_null() { Body::empty() } else { body.to_string().into() };
        let (head, body) = send(guest, method, route, body).await?.into_parts();
        Ok::<_, Problem>((head.status, axum::body::to_bytes(body, REPLY_BYTES).await.map_err(|_| garbled())?))
    };
    let (status, reply) = tokio::time::timeout(deadline, exchange).await.map_err(|_| Failure::Unresponsive)??;
    if status.is_success() {
        return serde_json::from_slice(if reply.is_empty() { b"null" } else { &reply }).map_err(|_| garbled());
    }
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }
    let Refusal { message } = serde_json::from_slice(&reply).map_err(|_| garbled())?;
    let code = match status {
        StatusCode::BAD_REQUEST => Code::InvalidRequest,
        StatusCode::NOT_FOUND => Code::NotFound,
        StatusCode::TOO_MANY_REQUESTS => Code::LimitReached,
        _ => Code::SandboxUnresponsive,
    };
    Err(Problem::new(code, &message[..message.floor_char_boundary(MESSAGE_BYTES)]))
}
