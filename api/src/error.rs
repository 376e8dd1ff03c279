//! Turns failures beneath the handlers into problems.

use axum::response::{IntoResponse, Response};
use pinfold_audit::AuditError;
use pinfold_contract::{Chain, Code, Problem};
use pinfold_domain::Invalid;
use pinfold_fleet::{FleetError, manifests::VolumeError};
use pinfold_store::StoreError;

use crate::KeyError;

pub struct ApiError(pub Problem);

pub type ApiResult<T> = Result<T, ApiError>;

pub fn refuse<T>(code: Code, detail: impl Into<String>) -> ApiResult<T> {
    Err(ApiError(Problem::new(code, detail)))
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}

impl From<Problem> for ApiError {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl From<Invalid> for ApiError {
    fn from(invalid: Invalid) -> Self {
        Self(invalid.into())
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        if !error.is_outage() {
            return Self(Problem::internal(&error));
        }
        tracing::warn!(error = %Chain(&error), "the database is out of reach");
        Self(Problem::new(Code::Unavailable, "the server cannot reach its database; try again"))
    }
}

impl From<FleetError> for ApiError {
    fn from(error: FleetError) -> Self {
        match error {
            FleetError::Store(error) => error.into(),
            other => Self(Problem::new(Code::Unavailable, format!("{}; try again", Chain(&other)))),
        }
    }
}

impl From<VolumeError> for ApiError {
    fn from(error: VolumeError) -> Self {
        match error {
            VolumeError::Refused(reason) => Self(Problem::new(Code::NotADirectory, reason)),
            VolumeError::NoWorker => Self(Problem::new(Code::Unavailable, format!("{error}; try again when one has"))),
            VolumeError::Fleet(error) => error.into(),
        }
    }
}

impl From<AuditError> for ApiError {
    fn from(error: AuditError) -> Self {
        match error {
            AuditError::Store(error) => error.into(),
            AuditError::Damaged(_) => Self(Problem::new(Code::AuditLogDamaged, format!("{error}; tell the operator"))),
            other => {
                // The cause may name a bucket, which is the operator's business.
                tracing::warn!(error = %Chain(&other), "the audit log could not be checked");
                Self(Problem::new(
                    Code::Unavailable,
                    "the audit log could not be compared with its checkpoints; try again",
                ))
            }
        }
    }
}

impl From<KeyError> for ApiError {
    fn from(error: KeyError) -> Self {
        Self(Problem::internal(&error))
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self(Problem::internal(&error))
    }
}
