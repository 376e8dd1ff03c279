//! Puts problems in the forms from which E2B's SDKs raise their own exceptions.

use axum::{
    body::Body,
    http::{HeaderValue, StatusCode, header},
    response::Response,
};
use pinfold_contract::{
    Code, Problem,
    e2b::{STREAM_TYPE, explain, is_absence, last_frame, rpc_error},
};
use serde_json::json;

const PROBLEM_BYTES: usize = 1 << 20;
/// Native fields, as a refusal names them, and E2B's names for them.
const FIELDS: [(&str, &str); 7] = [
    ("`labels", "`metadata"),
    ("`manifest.env", "`envVars"),
    ("`manifest.volumes", "`volumeMounts"),
    ("`paused_retention_seconds", "`pausedRetentionSeconds"),
    ("`resources.cpus", "`cpuCount"),
    ("`resources.memory_mib", "`memoryMB"),
    ("`ttl_seconds", "`timeout"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Surface {
    Control,
    VolumeContent,
    /// Plain HTTP to a sandbox.
    Sandbox,
    UnaryRpc,
    StreamRpc,
}

/// `may_repeat` says that sending the request again cannot do its work twice.
pub async fn translate(surface: Surface, may_repeat: bool, response: Response) -> Response {
    if !response.headers().contains_key(Problem::CODE_HEADER) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let problem =
        axum::body::to_bytes(body, PROBLEM_BYTES).await.ok().and_then(|json| serde_json::from_slice(&json).ok());
    let problem =
        problem.unwrap_or_else(|| Problem::new(Code::Unavailable, "the worker's answer was cut off; try again"));
    let (status, body) = match surface {
        Surface::Control | Surface::VolumeContent => {
            let (status, message) = control(&problem);
            let code = if surface == Surface::Control { json!(status) } else { json!(problem.code) };
            if !may_repeat && status > 500 && !problem.is(Code::NotReady) {
                head.headers.insert("should-retry", HeaderValue::from_static("false"));
            }
            if problem.is(Code::NotReady) {
                head.headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
            }
            (status, json!({"code": code, "message": message, "error_code": problem.code}).to_string().into())
        }
        Surface::Sandbox => {
            let (status, message) = explain(&problem);
            (status, json!({"code": status, "message": message}).to_string().into())
        }
        Surface::UnaryRpc => {
            let (status, error) = rpc_error(&problem);
            (status, error.to_string().into())
        }
        Surface::StreamRpc => (200, Body::from(last_frame(Some(rpc_error(&problem).1)))),
    };
    head.status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let content_type = if surface == Surface::StreamRpc { STREAM_TYPE } else { "application/json" };
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    head.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(head, body)
}

/// The SDKs take any 409 from a pause for "paused already", and repeat a call after a 502.
fn control(problem: &Problem) -> (u16, String) {
    let is_any = |codes: &[Code]| codes.iter().any(|code| problem.is(*code));
    let message = FIELDS.iter().fold(problem.to_string(), |message, (native, own)| message.replacen(native, own, 1));
    let status = match problem.status {
        _ if problem.is(Code::QuotaExceeded) => {
            return (429, format!("you have reached the maximum number of concurrent sandboxes: {message}"));
        }
        _ if is_any(&[
            Code::SandboxPaused,
            Code::NameTaken,
            Code::InUse,
            Code::IdempotencyConflict,
            Code::FileExists,
        ]) =>
        {
            409
        }
        _ if is_absence(problem) => 404,
        _ if problem.is(Code::NotReady) => 503,
        409 | 422 => 400,
        502 => 500,
        status => status,
    };
    (status, message)
}
