//! Sandboxes as E2B shows them.

use pinfold_contract::sandbox::Sandbox;
use pinfold_domain::{SandboxId, SandboxState, lifecycle::OnExpiry};
use pinfold_store::{ClaimedSandbox, Scope};
use serde_json::{Value, json};

use super::passes::Pass;
use crate::App;

/// It opens every feature that the SDKs make depend on a version.
pub const ENVD_VERSION: &str = "0.6.4";

/// E2B has whole cores only.
pub fn cores(cpus: f64) -> u32 {
    cpus.ceil() as u32
}

/// The fields of both objects.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}

/// Some SDKs take a null for a value.
pub fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

fn identity(app: &App, id: &SandboxId, template: &str) -> Value {
    let domain = app.e2b.domain.name();
    json!({"sandboxID": id, "templateID": template, "alias": template, "clientID": "pinfold", "envdVersion": ENVD_VERSION, "domain": domain})
}

/// What a client needs in order to use the sandbox.
pub fn connection(app: &App, scope: &Scope, sandbox: &Sandbox) -> Value {
    let access = json!({
        "envdAccessToken": Pass::Access(&sandbox.id).issue(app, scope),
        "trafficAccessToken": Pass::Traffic(&sandbox.id).issue(app, scope),
        "cpuCount": cores(sandbox.resources.cpus),
        "memoryMB": sandbox.resources.memory_mib,
    });
    merged(identity(app, &sandbox.id, &sandbox.template), access)
}

pub fn detail(app: &App, sandbox: ClaimedSandbox) -> Value {
    let ClaimedSandbox { row, e2b, manifest, .. } = &sandbox;
    let (resources, is_paused) = (row.shape.resources, row.state == SandboxState::Paused);
    let lifecycle = json!({
        "autoResume": e2b.as_ref().is_some_and(|options| options.auto_resume),
        "onTimeout": if row.on_expiry == OnExpiry::Pause { "pause" } else { "kill" },
    });
    let mounts = manifest.volumes.iter().map(|mount| json!({"name": mount.name, "path": mount.path}));
    // While it is paused, `expires_at` is the end of its retention.
    let kept_until = is_paused.then_some(sandbox.expires_at);
    let mut detail = without_nulls(json!({
        "startedAt": row.created_at,
        "endAt": kept_until.map_or(sandbox.expires_at, |until| until - sandbox.paused_retention),
        "state": if is_paused { "paused" } else { "running" },
        "cpuCount": cores(resources.cpus()),
        "memoryMB": resources.memory_mib,
        "diskSizeMB": resources.disk_mib,
        "metadata": sandbox.labels,
        "pausedRetentionSeconds": sandbox.paused_retention.as_secs(),
        "lifecycle": lifecycle,
        "volumeMounts": mounts.collect::<Value>(),
        "network": e2b.as_ref().map(|options| &options.network),
        "allowInternetAccess": e2b.as_ref().and_then(|options| options.allow_internet_access),
    }));
    detail["expiresAt"] = json!(kept_until);
    merged(identity(app, &row.id, &sandbox.template_name), detail)
}
