//! What can happen, and who can do it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ApiKeyId, ExecId, Quota, Role, Runtime, StopReason, TenantId, TextMap, WorkerKeyId, text_enum};

/// Who caused an event.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Actor {
    ApiKey {
        key_id: ApiKeyId,
    },
    /// A holder of a sandbox token, which this key obtained.
    SandboxToken {
        key_id: ApiKeyId,
    },
    Operator,
    /// A process in the sandbox.
    Sandbox,
    /// Pinfold itself, as when a TTL runs out.
    System,
}

impl Actor {
    pub fn from_json(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    pub fn to_json(&self) -> String {
        // Text always serialises.
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// The action must be refused, because it cannot be recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("this worker's audit spool is full; it drains when the worker reaches the control plane")]
pub struct AuditFull;

/// What an [`Egress`] holds in place of a query's value that may be a credential.
pub const MASKED_VALUE: &str = "REDACTED";
/// What ends a text of an [`Egress`] that was too long to record whole.
pub const CUT_MARK: &str = "...";

/// One decision of the proxy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Egress {
    /// `http`, `https`, `tcp` or `tls`.
    pub protocol: String,
    pub host: String,
    pub port: u16,
    pub method: Option<String>,
    pub path: Option<String>,
    pub query: Option<String>,
    /// The rule that decided, if one matched.
    pub rule: Option<String>,
    pub reason: String,
    /// The name of the secret that the rule injects.
    pub secret: Option<String>,
    pub approval_id: Option<String>,
    /// Whether the decision depended on the request's body, which is not recorded.
    pub body_judged: bool,
}

/// One ref of a push. An object id of zeros means that the ref does not exist.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RefUpdate {
    pub name: String,
    pub old: String,
    pub new: String,
}

text_enum! {
    FileRead {
        Read = "read",
        Archive = "archive",
        Stat = "stat",
        List = "list",
        Find = "find",
        Search = "search",
        Watch = "watch",
    }
}

text_enum! {
    FileWrite {
        Write = "write",
        Unpack = "unpack",
        Remove = "remove",
        Mkdir = "mkdir",
        Move = "move",
        Symlink = "symlink",
    }
}

text_enum! {
    FileBatch {
        Write = "write",
        Plan = "plan",
        Read = "read",
    }
}

text_enum! {
    ExecAccess {
        Stdin = "stdin",
        Attach = "attach",
        Cancel = "cancel",
        Signal = "signal",
    }
}

// A kind is a `tt` because utoipa does not see a `rename` through a `literal` fragment.
macro_rules! kinds {
    ($($(#[$meta:meta])* $variant:ident = $kind:tt $fields:tt,)+) => {
        /// An event's `kind`, with the `data` of that kind. Data that was shortened also has `"truncated": true`.
        #[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
        #[serde(tag = "kind", content = "data")]
        pub enum AuditData {
            $($(#[$meta])* #[serde(rename = $kind)] $variant $fields,)+
        }

        impl AuditData {
            pub const KINDS: &'static [&'static str] = &[$($kind),+];

            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $kind,)+
                }
            }
        }
    };
}

kinds! {
    SandboxCreated = "sandbox.created" {
        name: Option<String>,
        #[schema(value_type = std::collections::BTreeMap<String, String>)]
        labels: TextMap,
        runtime: Runtime,
        template: String,
        cpus: f64,
        memory_mib: u32,
        disk_mib: u32,
        ttl_seconds: f64,
        warm: bool,
        /// Its commands and files are not in this log.
        sealed: bool,
        /// The sandbox's own policy.
        #[schema(value_type = Option<Object>)]
        policy: Option<serde_json::Value>,
    },
    /// The values after the change.
    SandboxUpdated = "sandbox.updated" {
        #[schema(value_type = std::collections::BTreeMap<String, String>)]
        labels: TextMap,
        ttl_seconds: f64,
        #[schema(format = DateTime)]
        expires_at: String,
        #[schema(value_type = Option<Object>)]
        policy: Option<serde_json::Value>,
    },
    /// Recorded when the sandbox begins to stop.
    SandboxStopped = "sandbox.stopped" { reason: StopReason },
    /// A connection to a sealed sandbox was passed along. Only the sandbox knows whether its caller had the key.
    SandboxDialled = "sandbox.dialled" {},
    /// Recorded before the command is started.
    ExecStarted = "exec.started" {
        exec_id: ExecId,
        command: Option<String>,
        argv: Option<Vec<String>>,
        cwd: Option<String>,
        user: Option<String>,
        pty: bool,
    },
    /// Recorded before the code is given to the interpreter.
    CodeRun = "code.run" { context_id: Option<String>, code: String },
    ExecEnded = "exec.ended" {
        exec_id: ExecId,
        /// `exited`, `timed_out`, `cancelled` or `lost`.
        status: String,
        exit_code: Option<i32>,
        signal: Option<i32>,
        reason: Option<StopReason>,
    },
    /// The sandbox did not start the command of an `exec.started`.
    ExecRefused = "exec.refused" {
        exec_id: ExecId,
        /// The code of the problem that the caller got.
        code: String,
    },
    ExecAccessed = "exec.accessed" { exec_id: ExecId, operation: ExecAccess },
    /// Recorded before the call is made, whatever its outcome.
    FileRead = "file.read" { operation: FileRead, path: String },
    /// Recorded before the call is made, whatever its outcome.
    FileWritten = "file.written" {
        operation: FileWrite,
        path: String,
        /// Where a move goes, or what a link points to.
        target: Option<String>,
    },
    /// Recorded before the call is made. A batch with many paths takes several events.
    FileBatch = "file.batch" { operation: FileBatch, paths: Vec<String> },
    EgressAllowed = "egress.allowed" (Egress),
    EgressDenied = "egress.denied" (Egress),
    GitPushed = "git.pushed" { repo: String, updates: Vec<RefUpdate> },
    SecretUsed = "secret.used" { name: String, host: String },
    SecretSet = "secret.set" { name: String, kind: String, hosts: Vec<String> },
    SecretDeleted = "secret.deleted" { name: String },
    ApprovalDecided = "approval.decided" { approval_id: String, decision: String },
    PolicyChanged = "policy.changed" { policy: crate::policy::Policy },
    SandboxPaused = "sandbox.paused" (crate::snapshot::PauseEvent),
    SandboxResumed = "sandbox.resumed" (crate::snapshot::ResumeEvent),
    SnapshotCreated = "snapshot.created" (crate::snapshot::SnapshotEvent),
    SnapshotDeleted = "snapshot.deleted" (crate::snapshot::SnapshotEvent),
    TemplateCreated = "template.created" (crate::template::TemplateEvent),
    TemplateBuilt = "template.built" (crate::template::TemplateEvent),
    TemplateFailed = "template.failed" (crate::template::TemplateEvent),
    TemplateDeleted = "template.deleted" (crate::template::TemplateEvent),
    PoolChanged = "pool.changed" (crate::template::PoolEvent),
    PoolDeleted = "pool.deleted" (crate::template::PoolEvent),
    VolumeCreated = "volume.created" (crate::volume::VolumeEvent),
    VolumeUpdated = "volume.updated" (crate::volume::VolumeEvent),
    VolumeDeleted = "volume.deleted" (crate::volume::VolumeEvent),
    InputStored = "input.stored" (crate::volume::InputEvent),
    InputDeleted = "input.deleted" (crate::volume::InputEvent),
    ArtifactCollected = "artifact.collected" (crate::artifact::ArtifactEvent),
    ArtifactDeleted = "artifact.deleted" (crate::artifact::ArtifactEvent),
    LinkCreated = "link.created" (crate::preview::LinkEvent),
    PortAccessed = "port.accessed" (crate::preview::PortEvent),
    TaskCreated = "task.created" (crate::task::TaskEvent),
    TaskStarted = "task.started" (crate::task::TaskEvent),
    TaskSucceeded = "task.succeeded" (crate::task::TaskEvent),
    TaskFailed = "task.failed" (crate::task::TaskEvent),
    TaskCancelled = "task.cancelled" (crate::task::TaskEvent),
    TriggerCreated = "trigger.created" (crate::trigger::TriggerEvent),
    TriggerUpdated = "trigger.updated" (crate::trigger::TriggerEvent),
    TriggerDeleted = "trigger.deleted" (crate::trigger::TriggerEvent),
    TriggerFired = "trigger.fired" (crate::trigger::TriggerFired),
    WebhookCreated = "webhook.created" (crate::webhook::WebhookEvent),
    WebhookUpdated = "webhook.updated" (crate::webhook::WebhookEvent),
    WebhookDeleted = "webhook.deleted" (crate::webhook::WebhookEvent),
    ApprovalRequested = "approval.requested" (crate::webhook::ApprovalRequested),
    BudgetChanged = "budget.changed" (crate::budget::BudgetChange),
    BudgetWarning = "budget.warning" (crate::budget::BudgetEvent),
    BudgetExhausted = "budget.exhausted" (crate::budget::BudgetEvent),
    CallPriced = "call.priced" (crate::usage::PricedCall),
    BreakerOpened = "breaker.opened" (crate::breaker::BreakerEvent),
    BreakerHalfOpened = "breaker.half_opened" (crate::breaker::BreakerEvent),
    BreakerClosed = "breaker.closed" (crate::breaker::BreakerEvent),
    BreakerConfigured = "breaker.configured" (crate::breaker::BreakerEvent),
    AlertFired = "alert.fired" (crate::breaker::AlertEvent),
    /// In the log of the tenant's first team.
    TenantCreated = "tenant.created" { tenant_id: TenantId, name: String, quota: Quota },
    TeamCreated = "team.created" { name: String, quota: Quota },
    QuotaChanged = "quota.changed" {
        /// `team`, or `tenant` in the log of the tenant's first team.
        scope: String,
        quota: Quota,
    },
    KeyCreated = "key.created" { key_id: ApiKeyId, name: Option<String>, role: Role },
    KeyRevoked = "key.revoked" { key_id: ApiKeyId },
    /// For the tenant's own workers, in the log of its first team.
    WorkerKeyCreated = "worker_key.created" { key_id: WorkerKeyId, name: Option<String> },
    WorkerKeyRevoked = "worker_key.revoked" { key_id: WorkerKeyId },
}
