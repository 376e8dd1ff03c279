//! `bench`. Nothing here depends on how fast anything is.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::Running;
use crate::harness::{pinfold, scratch_dir, traces_of, until};

fn bench(args: &[&str]) -> (Running, TempDir) {
    let parent = scratch_dir();
    fs::set_permissions(parent.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = pinfold();
    command.arg("bench").env("TMPDIR", parent.path());
    (Running::spawn(command, args), parent)
}

#[track_caller]
fn assert_left_nothing(parent: &TempDir) {
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    assert_eq!(traces_of(parent.path().to_str().unwrap()), [""; 0]);
}

#[tokio::test]
async fn a_quick_bench_gives_every_row_with_its_baselines() {
    let (running, parent) = bench(&["--quick", "--json"]);
    let report = running.end().await.json(0);
    let mut rows = Vec::new();
    for row in report["rows"].as_array().unwrap() {
        assert!(row["met"].is_boolean() && row["p50"].as_f64().unwrap() <= row["p99"].as_f64().unwrap(), "{row}");
        let beside = row["beside"].as_array().unwrap().iter().map(|figure| figure["name"].as_str().unwrap());
        rows.push([row["name"].as_str().unwrap()].into_iter().chain(beside).collect::<Vec<_>>().join(" | "));
    }
    let expected = [
        "warm create | bare runsc run",
        "cold create | bare runsc run",
        "exec, direct | the guest's own spawn | runsc exec",
        "exec, relayed | the guest's own spawn | runsc exec",
        "shell command, a plain program | bare sh -c | bare bash -c",
        "shell command that needs bash | bare sh -c | bare bash -c",
        "small file call | writes of 1 KiB | reads",
        "200 files of 4 KiB in",
        "200 files of 4 KiB in, batched",
        "200 files of 4 KiB out, batched",
        "sealed create",
        "sealed exec | the guest's own spawn | the first, with the handshake",
        "idle sandbox, PSS",
        "3 idle sandboxes, CPU | the sandboxes | server and worker",
        "16 MiB file in, growth | throughput",
        "16 MiB file out, growth | throughput",
        "16 MiB of output, growth | throughput",
        "kept-alive HTTPS request | from the host | TLS passed untouched",
        "4 MiB HTTPS download | the link's raw rate | TLS passed untouched",
        "pause | bare runsc checkpoint | its files, written and flushed",
        "resume | bare runsc restore",
        "2 forks | bare runsc checkpoint | 2 bare restores at once",
        "create and exec, volume of 1000 files | the same, empty volume",
        "CPU time past a budget",
    ];
    assert_eq!(rows, expected);
    assert_left_nothing(&parent);
}

#[tokio::test]
async fn an_interrupted_bench_removes_its_stack() {
    let (running, parent) = bench(&["--only", "idle"]);
    let ready = |entry: fs::DirEntry| entry.path().join("connection.json").exists();
    until("the stack is up", async || fs::read_dir(parent.path()).unwrap().flatten().any(ready)).await;
    running.signal(Signal::SIGINT);
    running.end().await.says(1, "interrupted");
    assert_left_nothing(&parent);
}
