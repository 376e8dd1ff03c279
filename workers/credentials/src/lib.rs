//! Puts secrets into requests and keeps them out of replies.
//!
//! A value leaves this crate only through [`Secrets::inject`] and [`HostHeaders::fill`], which demand TLS and a bound
//! host. The [`Scrubber`] is a guardrail on the way back. No error of either holds a value or a token.

mod added;
mod aws;
mod entry;
mod error;
mod inject;
mod scrub;
mod secrets;
#[cfg(test)]
mod testing;
mod tokens;

pub use added::{AddedHeaders, HostHeaders};
pub use error::{InjectError, ScrubError, TokenError};
pub use scrub::Scrubber;
pub use secrets::Secrets;
