//! The proxy's own answers, in a form that the client at hand can show.

use std::{error::Error, iter, time::Duration};

use axum::{
    body::Body,
    http::{HeaderValue, Request, Response, StatusCode, header},
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use pinfold_credentials::InjectError;
use pinfold_domain::{
    audit::AuditFull,
    policy::{Decision, RateLimit, RuleRef},
};
use pinfold_outbound::{Denial, OutboundError};
use serde_json::json;

use crate::record::bounded;

const GRPC_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Denied,
    RateLimited,
    Busy,
    OverBudget,
    UpstreamFailed,
    AuditFull,
}

impl Kind {
    /// The problem code, the HTTP status and the gRPC status.
    pub fn codes(self) -> (&'static str, StatusCode, u16) {
        match self {
            Self::Denied => ("egress_denied", StatusCode::FORBIDDEN, 7),
            Self::RateLimited => ("egress_rate_limited", StatusCode::TOO_MANY_REQUESTS, 8),
            Self::Busy => ("egress_busy", StatusCode::TOO_MANY_REQUESTS, 8),
            Self::OverBudget => ("budget_exceeded", StatusCode::PAYMENT_REQUIRED, 8),
            Self::UpstreamFailed => ("upstream_failed", StatusCode::BAD_GATEWAY, 14),
            Self::AuditFull => ("audit_spool_full", StatusCode::SERVICE_UNAVAILABLE, 14),
        }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct Refusal {
    pub kind: Kind,
    pub detail: String,
    pub rule: Option<String>,
    /// Added for the client, and left out of the audit log.
    remedy: &'static str,
    retry_after: Option<Duration>,
    /// A failure is no decision, and is not recorded.
    pub needs_recording: bool,
    /// The upstream may have received the request.
    pub may_have_arrived: bool,
}

impl Refusal {
    fn new(kind: Kind, detail: &str) -> Self {
        let needs_recording = matches!(kind, Kind::Denied | Kind::RateLimited | Kind::Busy | Kind::OverBudget);
        Self {
            kind,
            detail: bounded(detail),
            rule: None,
            remedy: "",
            retry_after: None,
            needs_recording,
            may_have_arrived: false,
        }
    }

    pub fn denied(detail: impl AsRef<str>) -> Self {
        Self::new(Kind::Denied, detail.as_ref())
    }

    pub fn by_policy(decision: &Decision) -> Self {
        let remedy = "; to allow it, change the policy (`pinfold policy test` explains a decision)";
        Self { remedy, ..Self::denied(&decision.reason).under(decision.rule.as_ref()) }
    }

    pub fn rate_limited(rule: &RuleRef, limit: &RateLimit, wait: Duration) -> Self {
        let RateLimit { requests, per_seconds } = limit;
        let detail = format!(
            "{rule} allows a burst of {requests} requests, refilled evenly over {per_seconds} s; slow down, \
             or raise its rate limit"
        );
        Self { retry_after: Some(wait), ..Self::new(Kind::RateLimited, &detail).under(Some(rule)) }
    }

    pub fn busy(limit: usize, what: &str) -> Self {
        let detail = format!("this sandbox is at its limit of {limit} {what}; let some finish first");
        Self { retry_after: Some(Duration::from_secs(1)), ..Self::new(Kind::Busy, &detail) }
    }

    pub fn over_budget(detail: &str) -> Self {
        Self::new(Kind::OverBudget, detail)
    }

    pub fn upstream(error: &(dyn Error + 'static)) -> Self {
        Self::bad_reply(&explain(error))
    }

    /// Recorded even when it is a failure, since the log has nothing else about the request.
    pub fn no_secret(error: &InjectError) -> Self {
        let kind = if error.status() == StatusCode::FORBIDDEN { Kind::Denied } else { Kind::UpstreamFailed };
        Self { needs_recording: true, ..Self::new(kind, &explain(error)) }
    }

    pub fn bad_reply(detail: &str) -> Self {
        Self { may_have_arrived: true, ..Self::new(Kind::UpstreamFailed, detail) }
    }

    pub fn under(self, rule: Option<&RuleRef>) -> Self {
        Self { rule: rule.map(ToString::to_string), ..self }
    }

    pub fn already_recorded(self) -> Self {
        Self { needs_recording: false, ..self }
    }

    pub fn into_response(self, audience: Audience) -> Response<Body> {
        let (code, status, grpc_status) = self.kind.codes();
        let detail = self.detail + self.remedy;
        let mut response = if audience == Audience::Git {
            pinfold_git::refusal(&detail)
        } else {
            let problem = json!({"status": status.as_u16(), "code": code, "detail": detail, "rule": self.rule});
            let mut response = Response::new(Body::from(format!("{problem}\n")));
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
            response
        };
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert("pinfold-problem", HeaderValue::from_static(code));
        if let Some(wait) = self.retry_after {
            headers.insert(header::RETRY_AFTER, (wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).max(1).into());
        }
        if audience == Audience::Grpc
            && let Ok(message) = utf8_percent_encode(&detail, GRPC_MESSAGE).to_string().try_into()
        {
            headers.insert("grpc-status", grpc_status.into());
            headers.insert("grpc-message", message);
        }
        response
    }
}

impl From<AuditFull> for Refusal {
    fn from(full: AuditFull) -> Self {
        Self { retry_after: Some(Duration::from_secs(5)), ..Self::new(Kind::AuditFull, &full.to_string()) }
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::denied(denial.to_string())
    }
}

impl From<OutboundError> for Refusal {
    fn from(error: OutboundError) -> Self {
        match error {
            OutboundError::Denied(denial) => denial.into(),
            error => {
                Self { may_have_arrived: matches!(error, OutboundError::Exchange { .. }), ..Self::upstream(&error) }
            }
        }
    }
}

/// An error with its causes.
pub(crate) fn explain(error: &(dyn Error + 'static)) -> String {
    let mut causes: Vec<_> = iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}

/// Who will read a refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Http,
    Git,
    Grpc,
}

impl Audience {
    pub fn of<B>(request: &Request<B>) -> Self {
        let content_type = request.headers().get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let is_discovery = request.uri().path().ends_with("/info/refs")
            && request.uri().query().is_some_and(|query| query.starts_with("service=git-"));
        if is_discovery || content_type.starts_with(b"application/x-git-") {
            Self::Git
        } else if content_type.starts_with(b"application/grpc") {
            Self::Grpc
        } else {
            Self::Http
        }
    }
}
