//! The audit log: its events, the chain that links them, and the formats that leave the database.

mod chain;
mod event;
mod export;
mod keys;
#[cfg(test)]
mod tests;
mod text;

pub use chain::{Entry, Event, Extent, FORMAT, Hash, Link};
pub use event::{
    Actor, AuditData, AuditFull, CUT_MARK, Egress, ExecAccess, FileBatch, FileRead, FileWrite, MASKED_VALUE, RefUpdate,
};
pub use export::{Abandoned, BadExport, EXPORT_LINE_BYTES, Fault, Header, Verified, Verifier};
pub use keys::{AuditKeys, BadKey, Damage, Mark, PublicKey, Purpose};
pub use text::{bounded_json, is_trace_id, trace_id};
