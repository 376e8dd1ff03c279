//! `Idempotency-Key` on creating routes.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use pinfold_contract::{
    Code,
    extract::{IdempotencyKey, fingerprint},
};
use pinfold_store::{Attempt, Earlier, Scope};
use serde::Serialize;

use crate::{
    App, Keys,
    error::{ApiResult, refuse},
};

/// The header, for the spec.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header, names("Idempotency-Key"))]
pub struct KeyHeader(
    /// For 24 hours, a repeat with this key gives the first result and creates nothing.
    #[expect(dead_code, reason = "only its type and this comment are read")]
    Option<String>,
);

pub fn attempt(route: &'static str, key: IdempotencyKey, request: &impl Serialize) -> ApiResult<Option<Attempt>> {
    key.0.map(|key| Ok(Attempt { route, key, fingerprint: fingerprint(request)? })).transpose()
}

/// What the first request with this key recorded.
pub fn outcome(earlier: Earlier) -> ApiResult<Vec<u8>> {
    match earlier {
        Earlier::Same { outcome } => Ok(outcome),
        Earlier::Different => refuse(
            Code::IdempotencyConflict,
            "this Idempotency-Key was used with another body in the last 24 hours; send that body, or a new key",
        ),
    }
}

/// Work that failed is not remembered, so the same key can try again.
pub async fn forget(app: &App, scope: &Scope, attempt: Option<&Attempt>, outcome: &str) -> ApiResult<()> {
    let Some(attempt) = attempt else { return Ok(()) };
    let mut tx = app.store.begin_exclusive(scope).await?;
    tx.forget(attempt, outcome.as_bytes()).await?;
    Ok(tx.commit().await?)
}

/// A 201 that a repeat can be given again. It is stored encrypted, because it may hold a new API key.
pub struct Created(Vec<u8>);

impl Created {
    pub fn new(body: &impl Serialize) -> ApiResult<Self> {
        Ok(Self(serde_json::to_vec(body)?))
    }

    pub fn again(keys: &Keys, earlier: Earlier) -> ApiResult<Self> {
        Ok(Self(keys.unseal(&outcome(earlier)?)?))
    }

    pub fn sealed(&self, keys: &Keys) -> ApiResult<Vec<u8>> {
        Ok(keys.seal(self.0.clone())?)
    }
}

impl IntoResponse for Created {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, [(header::CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}
