//! The ways in which a call to a guest fails, and what callers are told of each.

use pinfold_contract::{Code, Problem};
use pinfold_domain::StopReason;
use pinfold_protocol::guest::Fault;

use crate::sandbox::Departure;

#[derive(Debug)]
pub(super) enum Failure {
    /// The agent declined, with a message for the user.
    Refused(Fault, String),
    Stopped(StopReason),
    /// The call may or may not have taken effect.
    Paused,
    /// The sandbox still exists, but the link broke or the agent failed or was too slow.
    Unresponsive,
    /// The agent's reply breaks the protocol in this way.
    Garbled(&'static str),
}

impl From<Departure> for Failure {
    fn from(departure: Departure) -> Self {
        departure.stop_reason().map_or(Self::Paused, Self::Stopped)
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(fault @ Fault::UnknownUser, message) => {
                Self { field: Some("user".into()), ..Self::new(code(fault), message) }
            }
            Failure::Refused(fault, message) => Self::new(code(fault), message),
            Failure::Stopped(reason) => Self {
                stop_reason: Some(reason),
                ..Self::new(
                    Code::SandboxMoved,
                    format!("the sandbox stopped during the call ({reason}); create another"),
                )
            },
            Failure::Paused => Self::new(
                Code::SandboxPaused,
                "the sandbox was paused during the call; once it is resumed, its commands go on where they were",
            ),
            Failure::Unresponsive => Self::new(
                Code::SandboxUnresponsive,
                "the sandbox did not answer; try again, and release it if this goes on",
            ),
            Failure::Garbled(what) => Self::new(
                Code::SandboxUnresponsive,
                format!("the sandbox's agent sent {what}; release the sandbox and create another"),
            ),
        }
    }
}

pub(super) fn code(fault: Fault) -> Code {
    match fault {
        Fault::Unspecified => Code::SandboxUnresponsive,
        Fault::InvalidRequest | Fault::UnknownUser => Code::InvalidRequest,
        Fault::LimitReached => Code::LimitReached,
        Fault::ExecNotFound => Code::ExecNotFound,
        Fault::ExecConflict => Code::IdempotencyConflict,
        Fault::StdinClosed => Code::StdinClosed,
        Fault::NotATerminal => Code::NotATerminal,
        Fault::ProcessLimit => Code::ProcessLimit,
        Fault::FileNotFound => Code::FileNotFound,
        Fault::FileExists => Code::FileExists,
        Fault::NotAFile => Code::NotAFile,
        Fault::NotADirectory => Code::NotADirectory,
        Fault::DirectoryNotEmpty => Code::DirectoryNotEmpty,
        Fault::PermissionDenied => Code::PermissionDenied,
        Fault::DiskFull => Code::DiskFull,
        Fault::InvalidArchive => Code::InvalidArchive,
        Fault::SandboxSealed => Code::SandboxSealed,
    }
}
