//! What a task survives.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::{GATE, Task, of_steps};
use crate::{
    harness::{Process, Split, Stack, until},
    recovery::service_pid,
};

/// Records that it began, and then prints a line for each file that appears, until the gate opens.
fn relay_step() -> String {
    let echo = |name| format!("until [ -e /tmp/{name} ]; do sleep 0.2; done; echo after {name}");
    format!("echo x >>/tmp/once; echo up; {}; {}; {}; {GATE}", echo("worker"), echo("server"), echo("temporal"))
}

#[tokio::test]
async fn a_step_runs_once_though_the_worker_the_server_and_temporal_die_in_it() {
    let mut split = Split::start(&["--pool-size", "0"], &[]).await;
    let steps = json!([
        {"command": relay_step(), "retries": 3},
        {"command": "[ $PINFOLD_ATTEMPT = 2 ] && cat /tmp/once", "retries": 1},
    ]);
    let task = Task::create(&split.api, json!({"steps": steps})).await;
    task.prints("up\n").await;

    split.worker.kill();
    split.worker.start();
    let touch = "/files?path=/tmp/worker";
    until("the worker is back", async || task.sandbox().await.relayed.put_bytes(touch, "").await.status == 200).await;
    task.prints("after worker\n").await;

    // This output is written while no server runs.
    let sandbox = task.sandbox().await;
    split.server.kill();
    sandbox.sh("touch /tmp/server").await;
    split.server.start();
    split.ready().await;
    task.prints("after server\n").await;

    kill(service_pid(&split.services, "temporal").unwrap(), Signal::SIGKILL).unwrap();
    sandbox.sh("touch /tmp/temporal").await;
    task.open_gate().await;

    let record = task.ends("succeeded").await;
    assert_eq!(record["sandbox_ids"], json!([sandbox.id]));
    assert_eq!(of_steps(&record, "attempts"), json!([1, 2]));
    assert_eq!(
        task.log().await,
        "==> Step 1\nup\nafter worker\nafter server\nafter temporal\n==> Step 2\n\
         ==> Trying again in 1 s: step 2 exited with 1\n==> Step 2, attempt 2\nx\n"
    );
}

#[tokio::test]
async fn after_a_lost_host_only_a_task_with_checkpoints_goes_on() {
    let mut split = Split::start(&["--pool-size", "0", "--lease-seconds", "8"], &[]).await;
    let steps = json!([
        {"command": "echo one >>trail; sleep 600 >/dev/null 2>&1 & echo $! >pid"},
        {"command": "echo two >>trail"},
        {"command": format!("echo three >>trail; echo up; [ $PINFOLD_ATTEMPT = 2 ] || {GATE}")},
        {"command": "kill -0 $(cat pid)"},
    ]);
    let sandbox = json!({"manifest": {"files": [{"path": "trail", "content": "zero\n"}]}});
    let request =
        |checkpoint| json!({"sandbox": sandbox, "steps": steps, "artifacts": ["trail"], "checkpoint": checkpoint});
    let durable = Task::create(&split.api, request(true)).await;
    let plain = Task::create(&split.api, request(false)).await;
    durable.prints("up\n").await;
    plain.prints("up\n").await;

    split.worker.kill();
    let _spare = Process::spawn(split.worker_command("spare"), split.services.home.path().join("spare.log"));

    let failed = plain.ends("failed").await;
    assert_eq!(failed["failure_reason"], "worker_lost");
    assert!(failed["failure_detail"].as_str().unwrap().contains("`checkpoint`"), "{failed}");
    assert!(failed["artifacts_error"].is_string(), "{failed}");
    assert_eq!(of_steps(&failed, "state"), json!(["succeeded", "succeeded", "lost", "skipped"]));

    let record = durable.ends("succeeded").await;
    assert_eq!(record["sandbox_ids"].as_array().unwrap().len(), 2);
    assert_eq!(of_steps(&record, "attempts"), json!([1, 1, 2, 1]));
    assert_eq!(durable.artifact("trail").await, "zero\none\ntwo\nthree\n");
    assert!(durable.log().await.contains("from step 3.\n==> Step 3, attempt 2\nup\n"));
    let kept = sqlx::query("SELECT FROM snapshots WHERE state <> 'deleted'");
    assert_eq!(kept.fetch_all(&mut split.services.database().await).await.unwrap().len(), 0);
}

#[tokio::test]
async fn a_task_waits_through_a_pause_and_a_restart_of_everything() {
    let mut stack = Stack::with(&["--pool-size", "0", "--on-exit", "pause"]).await;
    let command = format!("echo x >>once; echo up; {GATE}; cat once");
    let timeout = Duration::from_secs(20);
    let paused = json!({"steps": [{"command": command, "timeout_seconds": timeout.as_secs()}]});
    let pause = async |task: Task| {
        task.prints("up\n").await;
        task.sandbox().await.relayed.post("/pause", json!({})).await.json(200);
        task.waits_for("paused (requested)").await;
        task
    };
    // The first pause also stores the base image, so it is not the one that a timeout is running through.
    let doomed = pause(Task::of(&stack.api, &command).await).await;
    let paused = pause(Task::create(&stack.api, paused).await).await;
    let paused_at = Instant::now();
    doomed.cancel().await;
    doomed.ends("cancelled").await;

    let running = Task::of(&stack.api, &command).await;
    running.prints("up\n").await;
    assert!(stack.process.terminate().success());
    stack.restart().await;
    let [running, paused] = [running, paused].map(|task| Task { api: stack.api.clone(), ..task });
    until("the task has woken its sandbox", async || running.sandbox().await.created["state"] == "running").await;

    until("the pause has outlasted the timeout", async || paused_at.elapsed() > timeout).await;
    assert_eq!(paused.sandbox().await.created["state"], "paused");
    paused.sandbox().await.relayed.post("/resume", json!({})).await.json(200);
    for task in [paused, running] {
        task.open_gate().await;
        assert_eq!(task.ends("succeeded").await["sandbox_ids"].as_array().unwrap().len(), 1);
        assert_eq!(task.log().await, "==> Step 1\nup\nx\n");
    }
}

#[tokio::test]
async fn a_step_runs_once_though_the_workflow_workers_are_renewed_in_it() {
    let stack = Stack::with(&["--pool-size", "0", "--activities-per-renewal", "15"]).await;
    let task = Task::of(&stack.api, &format!("echo x >>/tmp/once; echo up; {GATE}; cat /tmp/once")).await;
    task.prints("up\n").await;
    let renewals = || stack.process.log().matches("renewing the workflow workers").count();
    let before = renewals();
    while renewals() < before + 2 {
        let brief = stack.api.post("/v1/sandboxes", json!({"ttl_seconds": 1})).await.json(201);
        let path = format!("/v1/sandboxes/{}", brief["id"].as_str().unwrap());
        until("its workflow has ended it", async || stack.api.get(&path).await.json(200)["state"] == "stopped").await;
    }
    task.open_gate().await;
    task.ends("succeeded").await;
    assert!(task.log().await.ends_with("up\nx\n"), "{}", task.log().await);
}
