//! Breakers and alerts.

use axum::Router;
use serde_json::{Value, json};

use crate::{
    budgets::{cpu_quota, events, spin},
    harness::{Mock, Stack, eventually, until},
};

/// The paths of the team's breaker and of the tenant's.
async fn breakers(stack: &Stack) -> [String; 2] {
    let all = stack.api.items("/v1/breakers").await;
    [false, true].map(|is_tenants| {
        let found = all.iter().find(|breaker| breaker["team_id"].is_null() == is_tenants).unwrap();
        format!("/v1/breakers/{}", found["id"].as_str().unwrap())
    })
}

async fn when(stack: &Stack, path: &str, state: &str) -> Value {
    eventually(&format!("the breaker is {state}"), async || {
        Some(stack.api.get(path).await.json(200)).filter(|breaker| breaker["state"] == state)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_breaker_trips_on_spend_or_by_hand_and_acts_on_running_sandboxes() {
    // A second of CPU costs a dollar.
    let mut stack = Stack::with(&["--pool-size", "0", "--price", "cpu_hour_usd=3600"]).await;
    let [team, tenant] = breakers(&stack).await;
    let sandbox = stack.sandbox(json!({})).await;

    let tripped =
        stack.cli().args(["breaker", "trip", "--action", "pause", "--detail", "under review"]).output().unwrap();
    assert!(tripped.status.success());
    let refusal = stack.api.post("/v1/sandboxes", json!({})).await.problem(402, "breaker_open");
    assert!(refusal["detail"].as_str().unwrap().contains("under review"));
    assert_eq!(sandbox.once_in("paused").await["pause_reason"], "breaker_open");
    sandbox.relayed.post("/resume", json!({})).await.problem(402, "breaker_open");
    let task = stack.api.post("/v1/tasks", json!({"steps": [{"name": "a", "command": "true"}]})).await;
    task.problem(402, "breaker_open");
    assert!(stack.cli().args(["breaker", "reset"]).output().unwrap().status.success());
    sandbox.once_in("running").await;

    stack.api.post(&format!("{tenant}/trip"), json!({})).await.problem(403, "forbidden");
    stack.operator.post(&format!("{tenant}/trip"), json!({"action": "throttle"})).await.json(200);
    until("it is throttled", async || cpu_quota(&sandbox) == "10000").await;
    stack.operator.post(&format!("{tenant}/reset"), json!({})).await.json(200);
    until("it has its CPU back", async || cpu_quota(&sandbox) != "10000").await;

    let settings = ["--spend-rate", "2/600", "--action", "stop", "--cooldown", "8", "--probe-time", "1"];
    assert!(stack.cli().args(["breaker", "set"]).args(settings).output().unwrap().status.success());
    spin(&sandbox).await;
    assert_eq!(sandbox.stopped().await["stop_reason"], "breaker_open");
    // The timers are the workflow's, so they outlast the process.
    stack.process.kill();
    stack.restart().await;
    when(&stack, &team, "closed").await;
    let opened = events(&stack.api, "breaker.opened").await.pop().unwrap();
    assert!(opened["reason"] == "spend_rate" && opened["resets_at"].is_string(), "{opened}");
    assert_eq!(events(&stack.api, "breaker.half_opened").await.len(), 1);
    let workflow = team.replace("/v1/breakers/", "breaker-");
    until("its workflow has ended", async || stack.workflow_status(&workflow) == "COMPLETED").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failures_trip_a_breaker_a_probe_tests_it_and_bursts_raise_alerts() {
    let mock = Mock::start(&["a.test"], Router::new()).await;
    let stack = Stack::with(&[mock.args(), vec!["--pool-size".into(), "0".into()]].concat()).await;
    let [team, _] = breakers(&stack).await;
    let path = format!("{team}/settings");
    stack.api.put(&path, json!({"failures": {"count": 0, "window_seconds": 60}})).await.problem(422, "invalid_request");
    let within = |count| json!({"count": count, "window_seconds": 600});
    let settings = json!({"failures": within(2), "action": "none", "cooldown_seconds": 1, "probe_seconds": 600,
                          "denied_egress_alert": within(5), "resumes_alert": within(2)});
    stack.api.put(&path, settings).await.json(200);

    let bystander = stack.sandbox(json!({})).await;
    bystander.sh("for n in 1 2 3 4 5 6; do curl -s https://a.test/$n; done").await;
    for _ in 0..2 {
        bystander.relayed.post("/pause", json!({})).await.json(200);
        bystander.relayed.post("/resume", json!({})).await.json(200);
    }
    let fail = async |command: &str| {
        stack.api.post("/v1/tasks", json!({"steps": [{"name": "a", "command": command}]})).await.json(202);
    };
    tokio::join!(fail("false"), fail("false"));
    assert_eq!(when(&stack, &team, "half_open").await["reason"], "failures");

    // One probe is let in, and its failure opens the breaker again.
    fail("false").await;
    until("it has opened again", async || events(&stack.api, "breaker.opened").await.len() == 2).await;
    when(&stack, &team, "half_open").await;
    stack.sandbox(json!({})).await;
    let refusal = stack.api.post("/v1/sandboxes", json!({})).await.problem(402, "breaker_open");
    assert!(refusal["detail"].as_str().unwrap().contains("half open") && refusal["resets_at"].is_string());
    assert_eq!(bystander.record().await["state"], "running");

    until("both alerts have fired", async || events(&stack.api, "alert.fired").await.len() == 2).await;
    let mut alerts: Vec<_> =
        events(&stack.api, "alert.fired").await.iter().map(|event| event["alert"].to_string()).collect();
    alerts.sort();
    assert_eq!(alerts, ["\"denied_egress\"", "\"resumes\""]);
}
