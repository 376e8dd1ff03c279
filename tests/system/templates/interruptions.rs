//! Builds that wait, are cancelled, run out of time or lose their server.

use serde_json::{Value, json};

use super::{attempt, build, ended, log, mentions, path, sandboxes_of, stack_with, upload};
use crate::{
    harness::{Api, Sandbox, eventually, until},
    images::rig::TestImage,
};

/// The sandbox of a build whose log has come to `line`.
async fn reached(api: &Api, template: &Value, line: &str) -> Sandbox {
    until(line, async || log(api, template).await.contains(line)).await;
    let running = async || sandboxes_of(api, template).await.into_iter().find(|it| it["state"] == "running");
    let listed = eventually("its sandbox runs", running).await;
    Sandbox::new(api, api.get(&format!("/v1/sandboxes/{}", listed["id"].as_str().unwrap())).await.json(200))
}

#[tokio::test]
async fn a_step_waits_for_quota_and_runs_once_whatever_happens_to_the_server() {
    let mut stack = stack_with(vec!["--on-exit".into(), "pause".into()]).await;
    let archive = upload(&stack.api, TestImage::with_shell().archive("oci-archive")).await;
    build(&stack.api, json!({"name": "tiny", "archive": archive})).await;
    let on_tiny = |step| json!({"name": "slow", "template": "tiny", "steps": [step]});

    let quota = format!("/v1/teams/{}/quota", stack.api.get("/v1/me").await.json(200)["team_id"].as_str().unwrap());
    stack.api.put(&quota, json!({"sandboxes": 0})).await.bytes(200);
    let gated = "echo x >>/runs; for gate in 1 2; do echo at $gate; until [ -e /$gate ]; do sleep 0.2; done; done";
    let slow = stack.api.post("/v1/templates", on_tiny(json!({"run": gated}))).await.json(202);
    until("it waits", async || log(&stack.api, &slow).await.contains("quota is full")).await;
    stack.api.put(&quota, json!({})).await.bytes(200);

    reached(&stack.api, &slow, "\nat 1\n").await;
    stack.process.kill();
    stack.restart().await;
    reached(&stack.api, &slow, "\nat 1\n").await.relayed.put_bytes("/files?path=/1", "").await;
    reached(&stack.api, &slow, "\nat 2\n").await;
    assert!(stack.process.terminate().success());
    stack.restart().await;
    let api = &stack.api;
    reached(api, &slow, "\nat 2\n").await.relayed.put_bytes("/files?path=/2", "").await;

    let slow = ended(api, &slow).await;
    mentions(&slow["log"], "done; done\nat 1\nat 2\n==> Ready\n");
    assert_eq!(sandboxes_of(api, &slow).await.len(), 1);
    let sandbox = api.sandbox(json!({"template": "slow"})).await;
    assert_eq!(sandbox.sh("cat /runs").await, "x\n");
    sandbox.relayed.delete("").await.bytes(204);

    let late = attempt(api, on_tiny(json!({"run": "sleep 600", "timeout_seconds": 0.2}))).await;
    mentions(&late["failure_detail"], "did not end in time");
    let endless = api.post("/v1/templates", on_tiny(json!({"run": "echo begun; sleep 600"}))).await.json(202);
    let cancelled = reached(api, &endless, "\nbegun\n").await;
    api.delete(&path(&endless)).await.bytes(204);
    assert_eq!(cancelled.stopped().await["stop_reason"], "released");
    let workflow = format!("template-{}", endless["id"].as_str().unwrap());
    until("its workflow has ended", async || stack.workflow_status(&workflow) == "COMPLETED").await;
    assert_eq!(api.items("/v1/sandboxes?state=starting,running").await.len(), 0);
}
