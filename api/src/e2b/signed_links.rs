//! Links to `/files` that an SDK signs with a sandbox's access token. One need not name its sandbox, so it is tried
//! against every token that has been given out.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    extract::FromRequestParts,
    http::{Method, request::Parts},
};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use chrono::Utc;
use pinfold_contract::{
    Code, Problem,
    extract::{Query, sha256},
};
use pinfold_domain::{SandboxId, validate};
use pinfold_store::Scope;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::passes::{Pass, scope_of};
use crate::{
    App,
    error::{ApiResult, refuse},
};

/// A link is tried against the newest of each team's tokens.
const TOKENS_PER_TEAM: i64 = 10_000;
/// Anybody can ask for a search, so they take turns and only so many may wait.
static SEARCHES: Semaphore = Semaphore::const_new(2);
static WAITING: Semaphore = Semaphore::const_new(256);

#[derive(Deserialize)]
struct Link {
    #[serde(default)]
    path: String,
    #[serde(default)]
    username: String,
    signature: String,
    signature_expiration: Option<i64>,
}

pub fn is_signed(uri: &axum::http::Uri) -> bool {
    uri.path() == "/files"
        && uri.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("signature=")))
}

/// The sandbox whose token signed the link. `named` is the one that the request was sent to, if any.
pub async fn admit(app: &App, parts: &mut Parts, named: Option<SandboxId>) -> ApiResult<(SandboxId, Scope)> {
    let Query(Link { path, username, signature, signature_expiration }) = Query::from_request_parts(parts, app).await?;
    if signature_expiration.is_some_and(|at| at < Utc::now().timestamp()) {
        return refuse(Code::LinkExpired, "signature is already expired");
    }
    // Or one signed text could be cut into another path, operation and user.
    if username.contains(':') {
        return refuse(Code::BadSignature, "`username` cannot contain `:` in a signed link");
    }
    validate::text("path", &path, pinfold_domain::limits::PATH_BYTES)?;
    validate::text("username", &username, pinfold_domain::limits::NAME_BYTES)?;
    let operation = if parts.method == Method::POST { "write" } else { "read" };
    let expiry = signature_expiration.map(|at| format!(":{at}")).unwrap_or_default();
    let invalid = || Problem::new(Code::BadSignature, "invalid signature, or its sandbox has stopped");
    let digest = signature.strip_prefix("v1_").and_then(|text| STANDARD_NO_PAD.decode(text).ok());
    let digest: [u8; 32] = digest.and_then(|bytes| bytes.try_into().ok()).ok_or_else(invalid)?;

    let turn = match named {
        Some(_) => None,
        None => {
            let busy = |_| Problem::new(Code::TooManyCalls, "too many signed links are being checked; try again");
            Some((WAITING.try_acquire().map_err(busy)?, SEARCHES.acquire().await))
        }
    };
    let (holders, signer) = (app.store.token_holders(named.as_ref(), TOKENS_PER_TEAM).await?, app.clone());
    let search = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        holders.into_iter().find(|(sandbox, key)| {
            let token = Pass::Access(sandbox).token(&signer, key);
            let signed = format!("{path}:{operation}:{username}:{token}{expiry}");
            verify_slices_are_equal(&sha256(signed.as_bytes()), &digest).is_ok()
        })
    });
    let (sandbox, key) = search.await.map_err(|panic| Problem::internal(&panic))?.ok_or_else(invalid)?;
    Ok((sandbox, scope_of(app, key).await?))
}
