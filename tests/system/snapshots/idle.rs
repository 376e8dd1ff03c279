//! Idle sandboxes are paused, and calls wake them.

use futures::future::join_all;
use serde_json::json;
use sqlx::Executor;

use super::{audited, cli, sh};
use crate::harness::{Sandbox, Stack, until};

#[tokio::test]
async fn work_is_spared_and_forty_woken_at_once_are_all_answered() {
    let stack = Stack::with(&["--pool-size", "0", "--max-sandboxes", "64"]).await;
    let api = &stack.api;
    let request = json!({"idle_pause_seconds": 0.5, "resources": {"cpus": 0.5, "memory_mib": 128, "disk_mib": 64}});
    let busy = stack.sandbox(request.clone()).await;
    busy.relayed.post("/execs", json!({"command": "sleep 600", "background": true})).await.json(200);
    let pauses_of_busy = format!("/v1/audit?sandbox_id={}&kind=sandbox.paused", busy.id);
    let source = stack.sandbox(request).await;
    sh(&source, "echo -n kept >note").await;
    assert_eq!(source.once_in("paused").await["pause_reason"], "idle");
    let paused_before_its_work = api.items(&pauses_of_busy).await.len();

    let made = source.relayed.post("/fork", json!({"count": 40})).await;
    assert!([201, 202].contains(&made.status), "{}", String::from_utf8_lossy(&made.body));
    let made = made.json(made.status);
    let forks: Vec<_> = made["items"].as_array().unwrap().iter().map(|it| Sandbox::new(api, it.clone())).collect();
    for fork in &forks {
        fork.once_in("paused").await;
    }
    assert_eq!(join_all(forks.iter().map(|fork| sh(fork, "cat note"))).await, ["kept"; 40]);
    join_all(forks.iter().map(|fork| fork.relayed.delete(""))).await;
    assert_eq!(busy.record().await["state"], "running");
    assert_eq!(api.items(&pauses_of_busy).await.len(), paused_before_its_work);

    // Calls that arrive together share one resume, and a token is enough for it.
    let by_token = source.relayed.using(source.created["token"].as_str());
    let resumes = async || api.items(&format!("/v1/audit?sandbox_id={}&kind=sandbox.resumed", source.id)).await.len();
    let before = resumes().await;
    let call = || by_token.post("/execs", json!({"command": "echo >>calls"}));
    join_all((0..8).map(|_| call())).await.iter().for_each(|reply| drop(reply.json(200)));
    audited(api, &source.id, "sandbox.resumed", before + 1).await;

    source.once_in("paused").await;
    assert_eq!(cli(&stack, &["exec", &source.id, "-c", "wc -l <calls"]).await, "8");

    until("it sleeps again", async || source.record().await["state"] == "paused").await;
    assert_eq!(source.relayed.post("/pause", json!({})).await.json(200)["pause_reason"], "requested");
    source.relayed.get("/execs").await.problem(409, "sandbox_paused");
    let mut database = stack.database().await;
    // The error keeps housekeeping, which finds no spent budget, from resuming it.
    let hold = "UPDATE sandboxes SET pause_reason = 'budget_exceeded', last_error = 'held', moved_at = now()
                WHERE state = 'paused'";
    database.execute(hold).await.unwrap();
    assert_eq!(source.relayed.post("/pause", json!({})).await.json(200)["pause_reason"], "budget_exceeded");
    source.relayed.get("/execs").await.problem(409, "sandbox_paused");
}
