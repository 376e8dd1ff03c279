//! A pause keeps everything and holds nothing.

use std::{fs, time::Duration};

use serde_json::{Value, json};
use sqlx::{
    Executor,
    types::chrono::{DateTime, Utc},
};

use super::{
    COUNTER, assert_counts_on, audited, cli, quota_path, sh, small, snapshots_folder, stored_objects, until_collected,
};
use crate::harness::{Stack, traces_of, until};

fn time(value: &Value) -> DateTime<Utc> {
    value.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_paused_sandbox_holds_no_quota_and_resumes_as_it_was() {
    let stack = Stack::with(&["--pool-size", "0"]).await;
    let api = &stack.api;
    let (folder, quota) = (snapshots_folder(&stack, api).await, quota_path(api).await);
    let manifest = json!({"env": {"A": "1"}, "files": [{"path": "note", "content": "first"}]});
    let sandbox = stack.sandbox(small(json!({"name": "kept", "manifest": manifest, "ttl_seconds": 5000}))).await;
    let pause = async || sandbox.relayed.post("/pause", json!({})).await;
    let resume = async || sandbox.relayed.post("/resume", json!({})).await;
    sandbox.sh(&format!("echo -n changed >note; {COUNTER}")).await;

    // The object store refuses the snapshot.
    fs::create_dir_all(folder.parent().unwrap()).unwrap();
    fs::write(&folder, "in the way").unwrap();
    pause().await.problem(502, "snapshot_failed");
    let record = sandbox.record().await;
    assert!(record["state"] == "running" && record["last_error"].is_string(), "{record}");
    assert_counts_on(&sandbox).await;
    fs::remove_file(&folder).unwrap();

    let (paused, twin) = tokio::join!(pause(), pause());
    let paused = paused.json(200);
    assert_eq!(twin.json(200)["state"], "paused");
    assert_eq!((&paused["state"], &paused["pause_reason"]), (&json!("paused"), &json!("requested")));
    assert!(
        paused["last_error"].is_null() && time(&paused["expires_at"]) > Utc::now() + Duration::from_secs(29 * 86_400)
    );
    assert!(stored_objects(&folder) > 0);
    assert_eq!(api.get(&quota).await.json(200)["used"]["sandboxes"], 0);
    assert_eq!(stack.operator.items("/v1/workers").await[0]["used"]["sandboxes"], 0);
    assert_eq!(api.items("/v1/snapshots").await, [Value::Null; 0]);
    api.post("/v1/sandboxes", json!({"name": "kept"})).await.problem(409, "name_taken");
    sandbox.relayed.get("/execs").await.problem(409, "sandbox_paused");
    sandbox.direct.get("/execs").await.problem(409, "sandbox_moved");
    until("nothing of it is left on the worker", async || traces_of(&sandbox.id).is_empty()).await;

    api.put(&quota, json!({"sandboxes": 0})).await.bytes(200);
    resume().await.problem(429, "quota_exceeded");
    api.put(&quota, json!({})).await.bytes(200);
    let mut database = stack.database().await;
    database.execute("UPDATE snapshots SET runtime_build = 'x' || runtime_build").await.unwrap();
    resume().await.problem(409, "snapshot_incompatible");
    database.execute("UPDATE snapshots SET runtime_build = substr(runtime_build, 2)").await.unwrap();

    let (resumed, twin) = tokio::join!(resume(), resume());
    let resumed = resumed.json(200);
    assert_eq!(twin.json(200)["state"], "running");
    assert!(resumed["state"] == "running" && resumed["pause_reason"].is_null(), "{resumed}");
    // The TTL stood still: it ends later than it would have, and has not started again.
    let ends = time(&resumed["expires_at"]);
    assert!(ends > time(&sandbox.created["expires_at"]) && ends < Utc::now() + Duration::from_secs(5000));
    assert_eq!(sandbox.sh("cat note; echo \" $A\"").await, "changed 1\n", "the first token still works");
    assert_counts_on(&sandbox).await;
    for kind in ["sandbox.paused", "sandbox.resumed"] {
        let events = audited(api, &sandbox.id, kind, 1).await;
        assert!(events.len() == 1 && events[0]["actor"]["type"] == "api_key", "{events:?}");
    }
    assert_eq!(api.items(&format!("/v1/audit?sandbox_id={}&kind=sandbox.updated", sandbox.id)).await.len(), 0);

    assert_eq!(cli(&stack, &["sandbox", "pause", "kept"]).await, sandbox.id);
    assert!(cli(&stack, &["sandbox", "list"]).await.contains("paused (requested)"));
    assert_eq!(cli(&stack, &["sandbox", "resume", "kept"]).await, sandbox.id);
    assert_counts_on(&sandbox).await;

    // A TTL may end in a pause, and a pause ends with its retention.
    let napper = stack.sandbox(small(json!({"ttl_seconds": 0.5, "on_expiry": "pause"}))).await;
    assert_eq!(napper.once_in("paused").await["pause_reason"], "expired");
    napper.relayed.get("/execs").await.problem(409, "sandbox_paused");
    napper.relayed.patch("", json!({"ttl_seconds": 600})).await.json(200);
    napper.relayed.post("/resume", json!({})).await.json(200);
    sh(&napper, "true").await;
    napper.relayed.post("/pause", json!({})).await.json(200);
    napper.relayed.patch("", json!({"paused_retention_seconds": 0.1})).await.json(200);
    assert_eq!(napper.stopped().await["stop_reason"], "expired");
    napper.relayed.post("/resume", json!({})).await.problem(409, "sandbox_not_running");

    pause().await.json(200);
    sandbox.relayed.delete("").await.bytes(204);
    assert_eq!(sandbox.stopped().await["stop_reason"], "released");
    pause().await.problem(409, "sandbox_not_running");
    until_collected(&folder).await;
}
