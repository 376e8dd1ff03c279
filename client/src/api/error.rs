//! Why a call failed, and whether trying again can help.

use std::{io, path::PathBuf};

use pinfold_contract::{Code, Problem};
use pinfold_domain::SandboxId;
use reqwest::StatusCode;

use super::{API_KEY_VARIABLE, URL_VARIABLE};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Problem(Box<Problem>),
    #[error(
        "no Pinfold is running here (there is no {}); start one with `sudo pinfold dev`, or set {URL_VARIABLE} \
         and {API_KEY_VARIABLE}",
        path.display()
    )]
    NothingRunning { path: PathBuf },
    #[error("could not read {}; set {URL_VARIABLE} and {API_KEY_VARIABLE} to do without it", path.display())]
    ConnectionFile { path: PathBuf, source: io::Error },
    #[error("there is no key for {url}; set {API_KEY_VARIABLE}")]
    MissingKey { url: String },
    #[error("the credential has characters that no key or token has; check {API_KEY_VARIABLE}")]
    InvalidKey,
    #[error("`{0}` is not the address of a server; write it like http://127.0.0.1:8080")]
    InvalidUrl(String),
    #[error("could not set up an HTTP client")]
    Setup(#[source] reqwest::Error),
    #[error("could not encode the request")]
    Encode(#[source] serde_json::Error),
    /// Nothing was sent.
    #[error("could not connect to {url}; check that Pinfold is running there")]
    Connect { url: String, source: reqwest::Error },
    /// The request may or may not have taken effect.
    #[error("lost the connection to the server")]
    Transport(#[source] reqwest::Error),
    #[error("the server did not answer in time")]
    Timeout(#[source] reqwest::Error),
    #[error("{url} answered {status} without a problem body; check that it is a Pinfold server")]
    UnexpectedStatus { url: String, status: StatusCode },
    #[error("could not understand the server's reply")]
    Decode(#[source] serde_json::Error),
    #[error("the server's reply is over {0} bytes")]
    ReplyTooLarge(usize),
    /// The stream that was being uploaded failed.
    #[error(transparent)]
    Upload(io::Error),
    #[error("there is no sandbox with the id or name `{0}`; `pinfold sandbox list` shows them")]
    NoSuchSandbox(String),
    #[error("sandbox {id} stopped before it could run a command: {why}")]
    StoppedEarly { id: SandboxId, why: String },
    #[error("could not make or use the keys of the seal")]
    Seal(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("the server did not seal sandbox {0} with this client's key")]
    NotSealed(SandboxId),
    /// The agent declined, or could not be reached.
    #[error("{}", .0.message())]
    Agent(Box<tonic::Status>),
}

impl Error {
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Problem(problem) => Some(problem),
            _ => None,
        }
    }

    pub fn is(&self, code: Code) -> bool {
        self.problem().is_some_and(|problem| problem.is(code))
    }

    /// Whether the sandbox has stopped, before or during the call.
    pub fn sandbox_stopped(&self) -> bool {
        self.is(Code::SandboxNotRunning) || self.problem().is_some_and(|problem| problem.stop_reason.is_some())
    }

    /// Whether the worker that was asked does not have the sandbox, and another may.
    fn is_elsewhere(&self) -> bool {
        self.is(Code::SandboxMoved) && !self.sandbox_stopped()
    }

    /// Whether the same call may succeed shortly.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Transport(_) => true,
            // From a load balancer in front of a server that is restarting.
            Self::UnexpectedStatus { status, .. } => matches!(status.as_u16(), 502..=504),
            _ => self.is(Code::Unavailable) || self.is(Code::RateLimited) || self.is_elsewhere(),
        }
    }

    /// Whether the call is known to have had no effect.
    pub(super) fn had_no_effect(&self) -> bool {
        match self {
            Self::Problem(problem) => problem.status == 401 || problem.is(Code::RateLimited) || self.is_elsewhere(),
            other => matches!(other, Self::Connect { .. }),
        }
    }

    /// Classifies a failure to send a request or to read its reply.
    pub(super) fn in_transit(error: reqwest::Error) -> Self {
        let url = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let source = error.without_url();
        if source.is_connect() {
            Self::Connect { url, source }
        } else if source.is_timeout() {
            Self::Timeout(source)
        } else {
            Self::Transport(source)
        }
    }
}
