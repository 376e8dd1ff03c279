//! A paused sandbox belongs to no worker, and a pause or a resume outlasts the server that began it.

use std::fs;

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;

use super::{COUNTER, assert_counts_on, small, snapshots_folder};
use crate::harness::{Process, Sandbox, Split, traces_of, until};

/// Kills the server in the middle of a pause or a resume, which the stopped worker holds up.
async fn interrupt(split: &mut Split, sandbox: &Sandbox, path: &str, under_way: &str) {
    split.worker.signal(Signal::SIGSTOP);
    tokio::spawn(sandbox.relayed.request(Method::POST, path).send());
    sandbox.once_in(under_way).await;
    split.server.kill();
    split.worker.signal(Signal::SIGCONT);
    split.server.start();
    split.ready().await;
}

#[tokio::test]
async fn a_sandbox_survives_a_killed_server_and_the_end_of_its_worker() {
    let mut split = Split::start(&["--pool-size", "0"], &[]).await;
    let sandbox = split.api.sandbox(small(json!({}))).await;
    sandbox.sh(COUNTER).await;

    interrupt(&mut split, &sandbox, "/pause", "pausing").await;
    sandbox.once_in("paused").await;
    interrupt(&mut split, &sandbox, "/resume", "resuming").await;
    sandbox.once_in("running").await;
    assert_counts_on(&sandbox).await;

    // Of two workers, it returns to the one that has its snapshot cached, though that one is fuller.
    let neighbour = split.api.sandbox(small(json!({}))).await;
    let _second = Process::spawn(split.worker_command("second"), split.services.home.path().join("second.log"));
    let connected =
        async || split.operator.items("/v1/workers").await.iter().filter(|it| it["connected"] == true).count();
    until("both workers are there", async || connected().await == 2).await;
    sandbox.relayed.post("/pause", json!({})).await.json(200);
    assert_eq!(sandbox.relayed.post("/resume", json!({})).await.json(200)["data_url"], sandbox.created["data_url"]);

    // A release wins over a pause that is under way.
    split.worker.signal(Signal::SIGSTOP);
    let pause = tokio::spawn(neighbour.relayed.request(Method::POST, "/pause").send());
    neighbour.once_in("pausing").await;
    let release = tokio::spawn(neighbour.relayed.request(Method::DELETE, "").send());
    neighbour.once_in("stopping").await;
    split.worker.signal(Signal::SIGCONT);
    assert_eq!(pause.await.unwrap().unwrap().status(), 409);
    assert_eq!(release.await.unwrap().unwrap().status(), 204);
    neighbour.stopped().await;
    until("nothing of it is left", async || traces_of(&neighbour.id).is_empty()).await;

    sandbox.relayed.post("/pause", json!({})).await.json(200);
    assert!(split.worker.terminate().success());
    assert_eq!(sandbox.record().await["state"], "paused");

    let folder = snapshots_folder(&split.services, &split.api).await;
    fs::rename(&folder, folder.with_extension("away")).unwrap();
    sandbox.relayed.post("/resume", json!({})).await.problem(502, "start_failed");
    let record = sandbox.record().await;
    assert!(record["state"] == "paused" && record["last_error"].is_string(), "{record}");
    fs::rename(folder.with_extension("away"), &folder).unwrap();

    let mut moved = sandbox.relayed.post("/resume", json!({})).await.json(200);
    assert_ne!(moved["data_url"], sandbox.created["data_url"]);
    assert_counts_on(&sandbox).await;
    moved["token"] = sandbox.created["token"].clone();
    Sandbox::new(&split.api, moved).sh("true").await;
}
