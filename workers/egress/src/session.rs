//! What the proxy needs from the worker about one sandbox.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use pinfold_credentials::{AddedHeaders, Secrets};
use pinfold_domain::{
    audit::{AuditData, AuditFull},
    policy::Judge,
};
use tokio::sync::watch;

/// What a sandbox may do at one moment.
pub struct Grant {
    pub judge: Judge,
    pub secrets: Arc<Secrets>,
    pub headers: AddedHeaders,
}

#[async_trait]
pub trait Session: Send + Sync {
    /// `None` while the grant is not known. Closing the channel cuts everything that is open.
    fn grant(&self) -> watch::Receiver<Option<Arc<Grant>>>;

    fn sandbox_id(&self) -> &str;

    /// The trace context that the sandbox is working in.
    fn traceparent(&self) -> Option<String>;

    fn audit(&self, data: AuditData) -> Result<(), AuditFull>;

    /// Returns when a person has decided or the question's time is up. Dropped if the sandbox stops waiting.
    async fn ask(&self, question: Question) -> Answer;

    /// Sets micro-dollars aside for a priced call, if the budgets allow. One of the next two follows.
    async fn reserve(&self, amount: i64) -> bool;

    /// `tokens` are the input and the output.
    fn settle(&self, reserved: i64, cost: i64, tokens: [u64; 2]);

    fn refund(&self, reserved: i64);
}

/// A request that an `ask` rule holds. A plain TCP or TLS connection has the method `CONNECT` and an empty path.
#[derive(Debug, Clone)]
pub struct Question {
    pub rule: String,
    pub rule_key: String,
    pub method: String,
    pub host: String,
    pub port: u16,
    pub path: String,
    pub query: Option<String>,
    /// `None` without a body. For a body that was not read, a note that says so.
    pub body_excerpt: Option<String>,
    pub timeout: Duration,
}

#[derive(Debug, Clone)]
pub enum Answer {
    Allowed { approval_id: String },
    Denied { approval_id: Option<String>, reason: String },
}
