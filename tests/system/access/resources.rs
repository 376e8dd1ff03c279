//! One of everything that a route can name, all the first team's.

use axum::Router;
use serde_json::{Value, json};

use crate::harness::{Mock, Sandbox, Stack, until};

/// A stack whose webhooks have somewhere to go.
pub async fn stack() -> (Stack, Mock) {
    let mock = Mock::start(&["hooks.test"], Router::new().fallback(async || ())).await;
    (Stack::with(&[mock.args(), vec!["--pool-size".into(), "1".into()]].concat()).await, mock)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Each slot of the spec's paths, with what fills it. The last part of a slot is its parameter.
pub async fn make(stack: &Stack, sandbox: &Sandbox) -> Vec<(&'static str, String)> {
    let api = &stack.api;
    let create = async |path: &str, body: Value| {
        let reply = api.post(path, body).await;
        assert!(reply.status < 300, "{path}: {}", String::from_utf8_lossy(&reply.body));
        text(&reply.json(reply.status)["id"])
    };
    let me = api.get("/v1/me").await.json(200);
    api.put("/v1/secrets/private-name", json!({"value": "private", "hosts": ["a.test"]})).await.json(200);
    api.put_bytes("/v1/inputs/private-input", "x").await.json(200);
    let upload = api.post("/v1/uploads", json!("private")).await;

    let exec = sandbox.exec(json!({"command": "touch private-artifact"})).await;
    let steps = json!([{"name": "a", "command": "touch private-artifact"}]);
    let task = create("/v1/tasks", json!({"steps": steps, "artifacts": ["private-artifact"]})).await;
    let template = create("/v1/templates", json!({"name": "private", "template": "base"})).await;
    for (path, state) in [(format!("/v1/tasks/{task}"), "succeeded"), (format!("/v1/templates/{template}"), "ready")] {
        until(&format!("{path} is {state}"), async || api.get(&path).await.json(200)["state"] == state).await;
    }
    let under = |route: &str| format!("/v1/sandboxes/{}/{route}", sandbox.id);
    let webhook = create("/v1/webhooks", json!({"url": "https://hooks.test", "events": ["alert.*"]})).await;
    let breakers = api.items("/v1/breakers").await;
    vec![
        ("/v1/secrets/{name}", "private-name".to_owned()),
        ("/v1/inputs/{name}", "private-input".to_owned()),
        ("/artifacts/{path}", "private-artifact".to_owned()),
        ("/v1/uploads/{digest}", text(&upload.json(upload.status)["digest"])),
        ("/v1/approvals/{id}", pending_approval(stack, sandbox).await),
        ("/v1/sandboxes/{id}", sandbox.id.clone()),
        ("/v1/tenants/{id}", text(&me["tenant_id"])),
        ("/v1/teams/{id}", text(&me["team_id"])),
        ("/v1/api-keys/{id}", text(&api.items("/v1/api-keys").await.pop().unwrap()["id"])),
        ("/execs/{exec}", text(&exec["id"])),
        ("/v1/artifact-collections/{id}", create(&under("artifacts"), json!({"paths": ["private-artifact"]})).await),
        ("/v1/snapshots/{id}", create(&under("snapshots"), json!({})).await),
        ("/v1/breakers/{id}", text(&breakers.iter().find(|one| one["team_id"] == me["team_id"]).unwrap()["id"])),
        ("/v1/pools/{id}", create("/v1/pools", json!({"template": "private", "min": 0, "max": 1})).await),
        ("/v1/run-states/{id}", create("/v1/run-states", json!({"state": {}})).await),
        ("/v1/volumes/{id}", create("/v1/volumes", json!({"name": "private"})).await),
        ("/v1/triggers/{id}", create("/v1/triggers", json!({"kind": "webhook", "task": {"steps": steps}})).await),
        ("/deliveries/{delivery}", create(&format!("/v1/webhooks/{webhook}/test"), json!({})).await),
        ("/v1/worker-keys/{id}", create("/v1/worker-keys", json!({})).await),
        ("/v1/webhooks/{id}", webhook),
        ("/v1/tasks/{id}", task),
        ("/v1/templates/{id}", template),
    ]
}

/// A body that the route would accept, so that only access decides.
pub fn body_for(method: &str, pattern: &str) -> Value {
    match (method, pattern.rsplit('/').next().unwrap()) {
        ("POST", "execs") => json!({"command": "touch /tmp/intruder"}),
        ("POST", "code") => json!({"code": "1"}),
        ("POST", "artifacts") => json!({"paths": ["private-artifact"]}),
        ("POST", "artifact-links") => json!({"path": "private-artifact"}),
        ("POST", "previews") => json!({"port": 8000}),
        ("PUT", _) if pattern.starts_with("/v1/run-states") => json!({"version": 1, "state": {}}),
        ("PATCH", _) if pattern.starts_with("/v1/volumes") => json!({"quota_mib": 64}),
        _ => json!({}),
    }
}

async fn pending_approval(stack: &Stack, sandbox: &Sandbox) -> String {
    let insert = sqlx::query_scalar(
        "INSERT INTO approvals (id, tenant_id, team_id, sandbox_id, rule, rule_key, method, host, port, path, expires_at)
         SELECT 'apr' || right(id, 26), tenant_id, team_id, id, '', '', 'GET', 'a.test', 443, '/', expires_at
         FROM sandboxes WHERE id = $1 RETURNING id",
    );
    insert.bind(&sandbox.id).fetch_one(&mut stack.database().await).await.unwrap()
}
