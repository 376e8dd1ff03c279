//! Errors as callers see them: `application/problem+json` with a stable code.

use std::{error::Error, fmt};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use chrono::{DateTime, Utc};
use pinfold_domain::{Invalid, SandboxId, StopReason};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

macro_rules! codes {
    ($($variant:ident = $text:literal $status:literal,)+) => {
        /// Every kind of problem. Each has one HTTP status.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Code {
            $($variant,)+
        }

        impl Code {
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            pub fn status(self) -> u16 {
                match self {
                    $(Self::$variant => $status,)+
                }
            }
        }
    };
}

codes! {
    MalformedRequest = "malformed_request" 400,
    Unauthenticated = "unauthenticated" 401,
    TokenExpired = "token_expired" 401,
    BadSignature = "bad_signature" 401,
    LinkExpired = "link_expired" 401,
    BudgetExceeded = "budget_exceeded" 402,
    BreakerOpen = "breaker_open" 402,
    ProgramNotAllowed = "program_not_allowed" 403,
    NotPermitted = "not_permitted" 403,
    Forbidden = "forbidden" 403,
    PermissionDenied = "permission_denied" 403,
    NotFound = "not_found" 404,
    ExecNotFound = "exec_not_found" 404,
    FileNotFound = "file_not_found" 404,
    TemplateNotFound = "template_not_found" 404,
    MethodNotAllowed = "method_not_allowed" 405,
    RequestTimeout = "request_timeout" 408,
    IdempotencyConflict = "idempotency_conflict" 409,
    NameTaken = "name_taken" 409,
    LastAdminKey = "last_admin_key" 409,
    ApprovalClosed = "approval_closed" 409,
    LimitReached = "limit_reached" 409,
    SandboxNotRunning = "sandbox_not_running" 409,
    SandboxMoved = "sandbox_moved" 409,
    SandboxSealed = "sandbox_sealed" 409,
    SandboxNotSealed = "sandbox_not_sealed" 409,
    NoInterpreter = "no_interpreter" 409,
    StdinClosed = "stdin_closed" 409,
    NotATerminal = "not_a_terminal" 409,
    FileExists = "file_exists" 409,
    NotAFile = "not_a_file" 409,
    NotADirectory = "not_a_directory" 409,
    DirectoryNotEmpty = "directory_not_empty" 409,
    AuditLogDamaged = "audit_log_damaged" 409,
    SandboxPaused = "sandbox_paused" 409,
    SnapshotIncompatible = "snapshot_incompatible" 409,
    NoMemorySnapshots = "no_memory_snapshots" 409,
    NotReady = "not_ready" 409,
    InUse = "in_use" 409,
    VersionConflict = "version_conflict" 409,
    OutputDiscarded = "output_discarded" 410,
    BodyTooLarge = "body_too_large" 413,
    DiskFull = "disk_full" 413,
    InvalidRequest = "invalid_request" 422,
    InvalidArchive = "invalid_archive" 422,
    InvalidImage = "invalid_image" 422,
    RuntimeUnavailable = "runtime_unavailable" 422,
    GpuUnavailable = "gpu_unavailable" 422,
    RateLimited = "rate_limited" 429,
    QuotaExceeded = "quota_exceeded" 429,
    CapacityExhausted = "capacity_exhausted" 429,
    TooManyCalls = "too_many_calls" 429,
    ProcessLimit = "process_limit" 429,
    Internal = "internal" 500,
    StartFailed = "start_failed" 502,
    SnapshotFailed = "snapshot_failed" 502,
    PortUnreachable = "port_unreachable" 502,
    SandboxUnresponsive = "sandbox_unresponsive" 502,
    Unavailable = "unavailable" 503,
    AuditSpoolFull = "audit_spool_full" 503,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub status: u16,
    /// Stable, for programs. Later releases may add codes.
    pub code: Box<str>,
    /// The cause and the remedy, for people.
    pub detail: Box<str>,
    /// With `invalid_request`: the field at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<Box<str>>,
    /// With `name_taken`: what has the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub existing_id: Option<Box<str>>,
    /// Why the sandbox stopped, where that is the cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<StopReason>,
    /// With `output_discarded`: where the kept output goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    /// With `breaker_open` and `budget_exceeded`: when the refusal ends by itself, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<DateTime<Utc>>,
}

impl Problem {
    /// Repeats `code`, so that a relay or a `HEAD` request needs no body.
    pub const CODE_HEADER: &str = "pinfold-problem";

    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self {
            status: code.status(),
            code: code.as_str().into(),
            detail: detail.into().into(),
            field: None,
            existing_id: None,
            stop_reason: None,
            next_offset: None,
            resets_at: None,
        }
    }

    pub fn is(&self, code: Code) -> bool {
        &*self.code == code.as_str()
    }

    /// Also the answer for what belongs to somebody else.
    pub fn no_such(kind: &str, id: impl fmt::Display) -> Self {
        Self::new(Code::NotFound, format!("there is no {kind} {id} for this credential; check the id and the key"))
    }

    pub fn no_such_sandbox(id: &SandboxId) -> Self {
        Self::no_such("sandbox", id)
    }

    pub fn sealed(id: &SandboxId) -> Self {
        let detail = "so only the holder of its client key can use it, and it cannot be paused, saved or copied";
        Self::new(Code::SandboxSealed, format!("sandbox {id} is sealed, {detail}"))
    }

    pub fn name_taken(kind: &str, name: &str, holder: impl fmt::Display) -> Self {
        let detail = format!("{kind} {holder} has the name `{name}` already; use that {kind} or another name");
        Self { existing_id: Some(holder.to_string().into()), ..Self::new(Code::NameTaken, detail) }
    }

    /// Logs the cause, which callers must not see.
    pub fn internal(cause: &dyn Error) -> Self {
        tracing::error!(error = %Chain(cause), "request failed");
        Self::new(Code::Internal, "an internal error occurred; the operator's log has the cause")
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self { field: Some(invalid.field.as_str().into()), ..Self::new(Code::InvalidRequest, invalid.to_string()) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, axum::Json(&self)).into_response();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if let Ok(code) = HeaderValue::from_str(&self.code) {
            headers.insert(Self::CODE_HEADER, code);
        }
        match status {
            StatusCode::UNAUTHORIZED => headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"))
            }
            _ => self.resets_at.and_then(|at| {
                headers.insert(header::RETRY_AFTER, ((at - Utc::now()).num_seconds().max(0) + 1).into())
            }),
        };
        response
    }
}

/// Displays an error followed by its causes.
pub struct Chain<'a>(pub &'a dyn Error);

impl fmt::Display for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        std::iter::successors(self.0.source(), |cause| Error::source(*cause))
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}
