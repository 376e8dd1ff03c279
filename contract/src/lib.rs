//! The public API as types: request and reply bodies, problems and sandbox tokens, and the HTTP conventions that the
//! server and the workers' data routes share.

pub mod approval;
pub mod artifact;
pub mod audit;
pub mod batch;
pub mod breaker;
pub mod budget;
pub mod code;
pub mod connection;
mod drain;
pub mod e2b;
pub mod exec;
pub mod extract;
pub mod files;
pub mod fleet;
pub mod http;
pub mod manifest;
pub mod observe;
mod page;
pub mod policy;
pub mod preview;
mod problem;
pub mod run_state;
pub mod sandbox;
pub mod secret;
pub mod session;
pub mod snapshot;
pub mod stats;
pub mod task;
pub mod template;
pub mod tenancy;
pub mod tls;
pub mod token;
pub mod trigger;
pub mod volume;
pub mod webhook;

pub use page::{Page, PageQuery};
pub use problem::{Chain, Code, Problem};
