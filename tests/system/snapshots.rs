//! Pausing, resuming, snapshots and forks, as the API shows them.

mod forks;
mod idle;
mod moves;
mod pauses;

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::harness::{Api, Sandbox, Stack, eventually, until};

/// A process that keeps a number in its memory, and writes each new one to a file.
const COUNTER: &str = "(n=0; while :; do n=$((n+1)); echo $n >>/tmp/count; sleep 0.2; done) >/dev/null 2>&1 &";

fn small(mut request: Value) -> Value {
    request["resources"] = json!({"cpus": 0.5, "memory_mib": 256, "disk_mib": 256});
    request
}

/// Runs a command that must succeed by way of the api, which follows the sandbox wherever it is.
async fn sh(sandbox: &Sandbox, command: &str) -> String {
    let exec = sandbox.relayed.post("/execs", json!({"command": command})).await.json(200);
    assert_eq!(exec["exit_code"], 0, "{exec}");
    exec["stdout"].as_str().unwrap().to_owned()
}

/// Asserts that the [`COUNTER`] goes on, and has never started again or skipped.
async fn assert_counts_on(sandbox: &Sandbox) {
    let script = "touch /tmp/count; n=$(wc -l </tmp/count); until [ $(wc -l </tmp/count) -gt $n ]; do sleep 0.1; done";
    let script = format!("timeout 60 bash -c '{script}' && cat /tmp/count");
    let numbers: Vec<usize> = sh(sandbox, &script).await.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(numbers, (1..=numbers.len()).collect::<Vec<_>>());
}

async fn quota_path(api: &Api) -> String {
    format!("/v1/teams/{}/quota", api.get("/v1/me").await.json(200)["team_id"].as_str().unwrap())
}

/// The folder of the team's snapshots in the stack's object store.
async fn snapshots_folder(stack: &Stack, api: &Api) -> PathBuf {
    let me = api.get("/v1/me").await.json(200);
    let [tenant, team] = ["tenant_id", "team_id"].map(|id| me[id].as_str().unwrap());
    stack.data_dir().join("objects").join(tenant).join(team).join("snapshots")
}

fn stored_objects(folder: &Path) -> usize {
    let count = |path: PathBuf| if path.is_dir() { stored_objects(&path) } else { 1 };
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| count(entry.path())).sum()
}

async fn until_collected(folder: &Path) {
    until("no snapshot's objects are left", async || stored_objects(folder) == 0).await;
}

async fn audited(api: &Api, sandbox: &str, kind: &str, count: usize) -> Vec<Value> {
    let list = format!("/v1/audit?sandbox_id={sandbox}&kind={kind}");
    eventually(kind, async || Some(api.items(&list).await).filter(|events| events.len() >= count)).await
}

/// Runs a command that must succeed, and gives what it prints.
async fn cli(stack: &Stack, args: &[&str]) -> String {
    let output = tokio::process::Command::from(stack.cli()).args(args).output().await.unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}
