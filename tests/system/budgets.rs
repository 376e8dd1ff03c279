//! Budgets of sandboxes and teams, as leases that workers enforce.

mod priced;
mod usage;

use axum::{Router, routing::get};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Api, Mock, Sandbox, Split, Stack, cgroup, eventually, traces_of, until};

pub async fn spin(sandbox: &Sandbox) {
    // A sandbox on a shared budget may have been stopped already, which its record then shows.
    sandbox.direct.post("/execs", json!({"argv": ["sh", "-c", "while :; do :; done"], "background": true})).await;
}

pub async fn events(api: &Api, kind: &str) -> Vec<Value> {
    api.items(&format!("/v1/audit?kind={kind}")).await.into_iter().map(|event| event["data"].clone()).collect()
}

/// Waits until every sandbox has left the worker and its last report is in the ledger.
async fn all_booked(stack: &Stack) {
    let meters = stack.data_dir().join("worker/meters");
    until("every meter is booked", async || meters.read_dir().unwrap().next().is_none()).await;
}

pub fn cpu_quota(sandbox: &Sandbox) -> String {
    cgroup::read(&sandbox.id, &["cpu.cfs_quota_us", "cpu.max"]).split_whitespace().next().unwrap().to_owned()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn assert_stopped_near(record: &Value, field: &str, limit: f64, overshoot: f64) {
    assert_eq!(record["stop_reason"], "budget_exceeded", "{record}");
    let used = number(&record["usage"][field]);
    assert!((limit..=limit + overshoot).contains(&used), "{field}: {used} of {limit}");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_limit_stops_its_sandbox_after_a_warning() {
    let mock = Mock::start(&["a.test"], Router::new().route("/", get(async || vec![0_u8; 20 << 20]))).await;
    // A second of CPU costs a cent, and nothing else costs anything.
    let args = ["--pool-size", "1", "--price", "cpu_hour_usd=36,memory_gib_hour_usd=0"].map(String::from);
    let stack = Stack::with(&[mock.args(), args.into()].concat()).await;
    stack.set_policy(json!({"rules": [{"effect": "allow", "host": "a.test"}]})).await;
    for bad in [json!({"cost_usd": -1}), json!({"cpu_seconds": 0}), json!({"dollars": 1}), json!({"on_exceeded": "x"})]
    {
        stack.api.post("/v1/sandboxes", json!({"budget": bad})).await.problem(422, "invalid_request");
    }

    let by_cpu = stack.sandbox(json!({"budget": {"cpu_seconds": 1}})).await;
    assert_eq!((&by_cpu.created["warm"], &by_cpu.created["budget"]), (&json!(true), &json!({"cpu_seconds": 1.0})));
    let cut_short = by_cpu.exec(json!({"command": "while :; do :; done"})).await;
    assert_eq!(cut_short["status"], "lost", "{cut_short}");
    by_cpu.stopped().await;
    all_booked(&stack).await;
    assert_stopped_near(&by_cpu.stopped().await, "cpu_seconds", 1.0, 1.0);
    let story = eventually("the budget's events are in the log", async || {
        Some(stack.api.items(&format!("/v1/audit?kind=budget&sandbox_id={}", by_cpu.id)).await)
            .filter(|all| all.len() == 2)
    })
    .await;
    assert_eq!([&story[0]["kind"], &story[1]["kind"]], ["budget.warning", "budget.exhausted"]);

    let by_cost = stack.sandbox(json!({"budget": {"cost_usd": 0.005}})).await;
    spin(&by_cost).await;
    let idle = stack.sandbox(json!({"budget": {"wall_seconds": 2}})).await;
    let by_bytes = stack.sandbox(json!({"budget": {"egress_bytes": 1_000_000}})).await;
    let download = by_bytes.exec(json!({"command": "curl -sS -o /dev/null https://a.test"})).await;
    assert_eq!(download["status"], "lost", "{download}");
    all_booked(&stack).await;
    assert_stopped_near(&by_cost.stopped().await, "cost_usd", 0.005, 0.01);
    assert_stopped_near(&idle.stopped().await, "wall_seconds", 2.0, 30.0);
    assert_stopped_near(&by_bytes.stopped().await, "egress_bytes", 1e6, 1e6);

    let steps = json!([{"command": "while :; do :; done", "retries": 3}]);
    let task = stack.api.post("/v1/tasks", json!({"sandbox": {"budget": {"cpu_seconds": 1}}, "steps": steps})).await;
    let path = format!("/v1/tasks/{}", task.json(202)["id"].as_str().unwrap());
    until("the task has failed", async || stack.api.get(&path).await.json(200)["state"] == "failed").await;
    all_booked(&stack).await;
    let task = stack.api.get(&path).await.json(200);
    assert_eq!(task["failure_reason"], "budget_exceeded", "{task}");
    assert!((1.0..=2.0).contains(&number(&task["usage"]["cpu_seconds"])), "{task}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_or_a_throttle_lasts_until_the_budget_is_raised() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({"budget": {"cpu_seconds": 1.5, "on_exceeded": "pause"}})).await;
    sandbox.sh("echo kept > note").await;
    spin(&sandbox).await;
    let paused = sandbox.once_in("paused").await;
    assert_eq!(paused["pause_reason"], "budget_exceeded");
    sandbox.relayed.post("/execs", json!({"command": "true"})).await.problem(409, "sandbox_paused");
    sandbox.relayed.post("/resume", json!({})).await.problem(402, "budget_exceeded");

    let raise =
        json!({"budget": {"cpu_seconds": number(&paused["usage"]["cpu_seconds"]) + 1.0, "on_exceeded": "throttle"}});
    sandbox.relayed.patch("", raise).await.json(200);
    sandbox.once_in("running").await;
    until("it is throttled", async || cpu_quota(&sandbox) == "10000").await;
    assert_eq!(sandbox.sh("cat note").await, "kept\n");
    assert_eq!(sandbox.record().await["state"], "running");

    let lifted = stack.cli().args(["budget", "sandbox", &sandbox.id, "--max-cpu-time", "600"]).output().unwrap();
    assert!(String::from_utf8(lifted.stdout).unwrap().contains("of 600 s"));
    until("it has its CPU back", async || cpu_quota(&sandbox) != "10000").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_holds_without_the_control_plane_and_is_booked_once() {
    let mut split = Split::start(&["--pool-size", "0"], &[]).await;
    let sandbox = split.api.sandbox(json!({"budget": {"cpu_seconds": 3}})).await;
    split.server.kill();
    let file = split.worker_dir().join(format!("meters/{}-1.json", sandbox.id));
    until("its meter is on disk", async || file.exists()).await;
    split.worker.kill();
    split.worker.start();
    until("the worker serves again", async || sandbox.direct.answers("/execs").await).await;
    spin(&sandbox).await;
    until("the worker has stopped it by itself", async || cgroup::dirs(&sandbox.id).is_empty()).await;

    // The last report is sent twice, as when its reply is lost.
    split.worker.kill();
    let unsent = std::fs::read(&file).unwrap();
    split.server.start();
    let mut booked = Vec::new();
    for _ in 0..2 {
        std::fs::write(&file, &unsent).unwrap();
        split.worker.start();
        split.ready().await;
        until("the report has been taken", async || !file.exists()).await;
        assert_stopped_near(&sandbox.stopped().await, "cpu_seconds", 3.0, 1.0);
        booked.push(split.api.items("/v1/usage").await);
        split.worker.kill();
    }
    assert_eq!(booked[0], booked[1]);
    assert_eq!(booked[0][0]["cpu_seconds"], sandbox.record().await["usage"]["cpu_seconds"]);
    assert_eq!(traces_of(&sandbox.id), Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn many_sandboxes_cannot_each_spend_a_teams_last_dollar() {
    // A second of CPU costs a dollar.
    let stack = Stack::with(&["--pool-size", "0", "--price", "cpu_hour_usd=3600,memory_gib_hour_usd=0"]).await;
    let team = format!("/v1/teams/{}/budget", stack.api.get("/v1/me").await.json(200)["team_id"].as_str().unwrap());
    stack.api.put(&team, json!({"daily_usd": -1})).await.problem(422, "invalid_request");
    stack.api.put(&team, json!({"daily_usd": 1000})).await.json(200);
    let small = json!({"resources": {"memory_mib": 128, "disk_mib": 64, "cpus": 0.5}});
    let sandboxes = join_all((0..8).map(|_| stack.sandbox(small.clone()))).await;

    let limit = number(&stack.api.get(&team).await.json(200)["spent_today_usd"]).ceil() + 4.0;
    stack.api.put(&team, json!({"daily_usd": limit, "monthly_usd": 1000})).await.json(200);
    let leases = "SELECT count(*) = 8 AND max(caps[1]) <= $1 FROM meters";
    let mut database = stack.database().await;
    until("the leases have shrunk", async || {
        sqlx::query_scalar(leases).bind((limit * 1e6) as i64).fetch_one(&mut database).await.unwrap()
    })
    .await;
    join_all(sandboxes[1..].iter().map(spin)).await;
    for sandbox in &sandboxes {
        assert_eq!(sandbox.stopped().await["stop_reason"], "budget_exceeded");
    }
    all_booked(&stack).await;
    let spent = number(&stack.api.get(&team).await.json(200)["spent_today_usd"]);
    assert!((limit - 0.5..limit + 2.0).contains(&spent), "{spent} of {limit}");

    let refusal = stack.api.post("/v1/sandboxes", json!({})).await;
    let problem = refusal.problem(402, "breaker_open");
    assert!(problem["detail"].as_str().unwrap().contains("daily_usd"), "{problem}");
    assert!(problem["resets_at"].as_str().unwrap().ends_with("T00:00:00Z") && refusal.header("retry-after").is_some());
    assert_eq!(events(&stack.api, "budget.exhausted").await.len(), 1);

    assert!(stack.cli().args(["budget", "team", "--daily", "off"]).output().unwrap().status.success());
    stack.sandbox(small.clone()).await.sh("true").await;
    let tenant =
        format!("/v1/tenants/{}/budget", stack.api.get("/v1/me").await.json(200)["tenant_id"].as_str().unwrap());
    stack.operator.put(&tenant, json!({"monthly_usd": 1})).await.json(200);
    stack.api.post("/v1/sandboxes", small).await.problem(402, "breaker_open");
}

#[tokio::test(flavor = "multi_thread")]
async fn children_and_forks_get_no_more_than_their_source_has() {
    let mock = Mock::start(&["a.test", "b.test"], Router::new().fallback(async || "hello")).await;
    let stack = Stack::with(&[mock.args(), vec!["--pool-size".into(), "1".into()]].concat()).await;
    let allow = |hosts: &[&str]| json!({"rules": Vec::from_iter(hosts.iter().map(|host| json!({"effect": "allow", "host": host})))});
    stack.set_policy(allow(&["a.test", "b.test"])).await;
    let reach = "for host in a b; do curl -s -o /dev/null -w '%{http_code} ' https://$host.test; done";

    let parent = stack.sandbox(json!({"policy": allow(&["a.test"])})).await;
    let child = stack.sandbox(json!({"parent": parent.id, "policy": allow(&["a.test", "b.test"])})).await;
    let grandchild = stack.sandbox(json!({"parent": child.id})).await;
    assert_eq!(grandchild.created["parent"], child.id);
    assert_eq!(grandchild.sh(reach).await, "200 403 ");
    parent.relayed.patch("", json!({"policy": allow(&["b.test"])})).await.json(200);
    assert_eq!(grandchild.sh(reach).await, "403 200 ");
    parent.relayed.delete("").await.bytes(204);
    assert_eq!(grandchild.stopped().await["stop_reason"], "parent_stopped");
    stack.api.post("/v1/sandboxes", json!({"parent": parent.id})).await.problem(422, "invalid_request");

    // The fork's own budget is larger, and its source has gone by the time it spends.
    let source = stack.sandbox(json!({"budget": {"cpu_seconds": 8}})).await;
    let child = stack.sandbox(json!({"parent": source.id})).await;
    child.sh("true").await;
    let forks = source.relayed.post("/fork", json!({"count": 2, "budget": {"cpu_seconds": 100}})).await.json(201);
    let forks: Vec<_> =
        forks["items"].as_array().unwrap().iter().map(|fork| Sandbox::new(&stack.api, fork.clone())).collect();
    source.relayed.delete("").await.bytes(204);
    join_all(forks.iter().map(spin)).await;
    join_all(forks.iter().map(Sandbox::stopped)).await;
    all_booked(&stack).await;
    let mut total = 0.0;
    for (sandbox, reason) in [
        (&source, "released"),
        (&child, "parent_stopped"),
        (&forks[0], "budget_exceeded"),
        (&forks[1], "budget_exceeded"),
    ] {
        let record = sandbox.stopped().await;
        assert_eq!(record["stop_reason"], reason);
        total += number(&record["usage"]["cpu_seconds"]);
    }
    assert!((7.8..=9.0).contains(&total), "{total}");
    assert!((number(&source.record().await["budget_used"]["cpu_seconds"]) - total).abs() < 1e-6);
}
