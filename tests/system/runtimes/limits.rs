//! The limits that hold whatever the runtime.

use std::time::Instant;

use serde_json::json;

use super::{Rig, contract::until_written};
use crate::harness::{cgroup, until};

pub async fn memory(rig: &Rig) {
    let sandbox = rig.sandbox(json!({"resources": {"memory_mib": 256}})).await;
    let bystander = sandbox.in_background("sleep 600").await;
    let hog =
        sandbox.exec(json!({"argv": ["python3", "-c", "import time; b = b'x' * (400 << 20); time.sleep(60)"]})).await;
    assert_eq!(hog["signal"], 9, "{hog}");
    // Kata's own kernel kills it, and tells nobody.
    assert_eq!(hog["reason"] == "out_of_memory", rig.runtime != "kata", "{hog}");
    sandbox.sh("python3 -c \"b'x' * (160 << 20)\"").await;
    assert_eq!(sandbox.direct.get(&bystander).await.json(200)["status"], "running");
    sandbox.relayed.delete("").await.bytes(204);
}

pub async fn disk(rig: &Rig) {
    let sandbox = rig.sandbox(json!({"resources": {"disk_mib": 64}})).await;
    sandbox.sh("head -c 40M /dev/zero >/tmp/fits").await;
    let writer = sandbox.exec(json!({"command": "head -c 200M /dev/zero >big && sleep 60"})).await;
    if rig.runtime == "gvisor" && writer["status"] == "lost" {
        return assert_eq!(sandbox.stopped().await["stop_reason"], "disk_full");
    }
    assert!(writer["stderr"].as_str().unwrap().contains("No space left"), "{writer}");
    assert_eq!(sandbox.sh("rm big && echo again >small && cat small").await, "again\n");
    sandbox.relayed.delete("").await.bytes(204);
}

pub async fn processes(rig: &Rig) {
    let sandbox = rig.sandbox(json!({})).await;
    assert_eq!(sandbox.sh("ulimit -Su; ulimit -Hu").await, "896\n1024\n");
    // Filling gVisor takes all of a machine, so `limits::runaway_forking` does that by itself.
    if rig.runtime != "gvisor" {
        let user = if rig.runtime == "kata" { "user" } else { "root" };
        let filler =
            "for (1..2000) { $pid = fork // last; $pid or sleep 600, exit } open $mark, '>', 'full'; sleep 600";
        let filler = sandbox.exec(json!({"argv": ["perl", "-e", filler], "user": user, "background": true})).await;
        until_written(&sandbox, "full").await;
        let count = sandbox.exec(json!({"argv": ["pgrep", "-c", "perl"], "user": user})).await;
        assert!((880..=896).contains(&count["stdout"].as_str().unwrap().trim().parse().unwrap()), "{count}");
        sandbox.direct.post(&format!("/execs/{}/cancel", filler["id"].as_str().unwrap()), json!({})).await.json(200);
        assert_eq!(sandbox.sh("pgrep -c perl || true").await, "0\n");
    }
    sandbox.relayed.delete("").await.bytes(204);
}

pub async fn cpu_is_limited_and_metered(rig: &Rig) {
    let sandbox = rig.sandbox(json!({"resources": {"cpus": 0.25}})).await;
    let cpu_seconds = || {
        let usage = cgroup::read(&sandbox.id, &["cpuacct.usage", "cpu.stat"]);
        match usage.lines().find_map(|line| line.strip_prefix("usage_usec ")) {
            Some(micros) => micros.parse::<f64>().unwrap() / 1e6,
            None => usage.trim().parse::<f64>().unwrap() / 1e9,
        }
    };
    let (started, before) = (Instant::now(), cpu_seconds());
    sandbox.in_background("while :; do :; done & while :; do :; done").await;
    until("it has used its CPU", async || cpu_seconds() - before > 0.5).await;
    let cpus = (cpu_seconds() - before) / started.elapsed().as_secs_f64();
    assert!(cpus < 0.35, "it used {cpus} CPUs");
    sandbox.relayed.delete("").await.bytes(204);
    until("that is metered", async || sandbox.record().await["usage"]["cpu_seconds"].as_f64() > Some(0.45)).await;
}
