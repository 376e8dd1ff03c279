//! Why a request got no credential, or a reply was withheld. The sandbox may read all of these.

use std::sync::Arc;

use axum::{BoxError, http::StatusCode};
use pinfold_outbound::OutboundError;

#[derive(Debug, thiserror::Error)]
pub enum InjectError {
    #[error("the team has no secret named `{0}`; add it with `pinfold secret set`")]
    Unknown(String),
    #[error("the server cannot decrypt the secret `{0}`; `pinfold secret list` says why")]
    Unreadable(String),
    #[error("the secret `{0}` is sent only over TLS; use an https:// URL")]
    NotTls(String),
    #[error("the secret `{name}` is not bound to {host}; add the host to its `hosts`")]
    Unbound { name: String, host: String },
    #[error("the secret `{0}` is of the kind `text`, which no policy can name; set it with another kind")]
    OnlyForHeaders(String),
    #[error("the header `{0}` that is set for this host is a credential, so it is sent only over TLS; use https")]
    HeaderNotTls(String),
    #[error("the secret `{0}` cannot be written as a header; set it again")]
    Malformed(String),
    #[error("a GitHub App's token is made for one repository, and this request names none; use `/repos/OWNER/REPO`")]
    NoRepository,
    #[error("could not get a token for the secret `{name}`")]
    Token { name: String, source: Arc<TokenError> },
    #[error(
        "neither the request nor its host tells the AWS region and service; give the secret `region` and `service`"
    )]
    NoAwsScope,
    #[error("AWS `{0}` hands out credentials, so its calls are signed only by a secret whose `service` is `{0}`")]
    HandsOutCredentials(String),
    #[error("a body with signed chunks cannot be signed again; turn off the SDK's chunked payload signing")]
    SignedChunks,
    #[error("a body that must be hashed for signing is limited to {0} bytes; send its hash in `x-amz-content-sha256`")]
    BodyTooLarge(usize),
    #[error("could not read the request's body in order to sign it")]
    Body(#[source] BoxError),
    #[error("could not sign the request")]
    Signing(#[source] BoxError),
}

impl InjectError {
    /// 502 where a token service failed, so that trying again may help, and 403 where the request is refused.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Token { .. } => StatusCode::BAD_GATEWAY,
            _ => StatusCode::FORBIDDEN,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("its private key could not sign")]
    Key,
    #[error("its token URL is not an https:// URL")]
    Url,
    #[error("could not reach {host}")]
    Unreachable { host: String, source: OutboundError },
    #[error("the token service did not answer in time")]
    TimedOut,
    #[error("{host} answered {status}{}; check the secret's value and settings", in_brackets(*.code))]
    Refused { host: String, status: StatusCode, code: Option<&'static str> },
    #[error("the GitHub App is not installed on {0}, or lacks the permission that the request needs")]
    NotInstalled(String),
    #[error("the token service's reply holds no usable bearer token")]
    BadReply,
    #[error("too many tokens are being fetched at once; try again")]
    Busy,
}

fn in_brackets(code: Option<&str>) -> String {
    code.map(|code| format!(" ({code})")).unwrap_or_default()
}

/// None of these quotes the reply, which may hold the secret anywhere.
#[derive(Debug, thiserror::Error)]
pub enum ScrubError {
    #[error("the reply cannot be checked for secrets, because its encoding is not gzip, deflate, br or zstd")]
    UnknownEncoding,
    #[error("the reply cannot be checked for secrets, because it is a part of compressed data; ask for the whole")]
    CompressedRange,
    #[error("the connection cannot be checked for secrets, because it switched to other than a plain WebSocket")]
    UnknownProtocol,
    #[error("the reply cannot be checked for secrets, because a gRPC message in it is compressed")]
    CompressedMessage,
    #[error("the upstream sent a malformed WebSocket frame")]
    BadFrame,
    #[error("could not prepare the search for secrets")]
    Search(#[from] aho_corasick::BuildError),
}
