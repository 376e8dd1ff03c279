//! E2B's tokens. They must never change, so each is derived from what it opens and the key that obtained it, and lasts
//! as long as that key.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use pinfold_contract::{Code, Problem};
use pinfold_domain::{ApiKeyId, Role, SandboxId, VolumeId};
use pinfold_store::Scope;

use crate::{
    App,
    auth::Caller,
    error::{ApiResult, refuse},
};

const PROOF_BYTES: usize = 20;

/// What a token opens. The words in [`Pass::token`] are part of every token that has been given out.
#[derive(Clone, Copy)]
pub enum Pass<'a> {
    /// A sandbox's commands, files and ports.
    Access(&'a SandboxId),
    /// Its ports.
    Traffic(&'a SandboxId),
    Volume(&'a VolumeId),
    Upload {
        hash: &'a str,
        expires_at: i64,
    },
}

impl Pass<'_> {
    pub fn token(self, app: &App, key: &ApiKeyId) -> String {
        let subject = match self {
            Self::Access(sandbox) => format!("access {sandbox}"),
            Self::Traffic(sandbox) => format!("traffic {sandbox}"),
            Self::Volume(volume) => format!("volume {volume}"),
            Self::Upload { hash, expires_at } => format!("upload {expires_at} {hash}"),
        };
        format!("{key}{}", hex::encode(&app.keys.derive(&format!("e2b {key} {subject}"))[..PROOF_BYTES]))
    }

    /// `None` for a viewer.
    pub fn issue(self, app: &App, scope: &Scope) -> Option<String> {
        scope.key().filter(|_| scope.role().includes(Role::Member)).map(|key| self.token(app, key))
    }

    /// The key that obtained `token`, if it opens this.
    pub fn holder(self, app: &App, token: &str) -> Option<ApiKeyId> {
        let key = key_in(token)?;
        verify_slices_are_equal(self.token(app, &key).as_bytes(), token.as_bytes()).is_ok().then_some(key)
    }

    pub async fn admit(self, app: &App, token: Option<&str>) -> ApiResult<Scope> {
        match token.and_then(|token| self.holder(app, token)) {
            Some(key) => scope_of(app, key).await,
            None => refuse(Code::Unauthenticated, "the access token is missing, or is not the one for this"),
        }
    }
}

fn key_in(token: &str) -> Option<ApiKeyId> {
    token.get(..token.len().checked_sub(2 * PROOF_BYTES)?)?.parse().ok()
}

pub fn has_token_shape(text: &str) -> bool {
    key_in(text).is_some()
}

pub async fn scope_of(app: &App, key: ApiKeyId) -> ApiResult<Scope> {
    if let Some(scope) = app.e2b.key_scopes.get(&key) {
        return Ok(scope);
    }
    let revoked = || Problem::new(Code::Unauthenticated, "the API key that obtained this token has been revoked");
    let scope = Caller::Team(app.store.scope_of_key(&key).await?.ok_or_else(revoked)?).with_role(Role::Member)?;
    app.e2b.key_scopes.insert(key, scope.clone());
    Ok(scope)
}
