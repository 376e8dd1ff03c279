//! A sandbox stays within its resources, and going over them costs as little as it can.

use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use crate::harness::{Sandbox, Stack, cgroup, pinfold, scratch_dir, traces_of, until};

fn allocate(mib: u32) -> Value {
    json!({"argv": ["python3", "-c", format!("import time; b = b'x' * ({mib} << 20); time.sleep(1)")]})
}

/// Waits for a sandbox to stop by itself, and checks that everyone is told why and that nothing of it is left.
async fn assert_stops(sandbox: &Sandbox, reason: &str) {
    assert_eq!(sandbox.stopped().await["stop_reason"], reason);
    assert_eq!(sandbox.direct.get("/execs").await.problem(409, "sandbox_moved")["stop_reason"], reason);
    assert_eq!(traces_of(&sandbox.id), [""; 0]);
}

#[tokio::test]
async fn a_memory_hog_costs_only_its_command() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({"resources": {"memory_mib": 256}})).await;
    assert_eq!(sandbox.sh("awk '/MemTotal/ {print $2 / 1024}' /proc/meminfo").await, "256\n");
    let bystander = sandbox.exec(json!({"argv": ["sleep", "600"], "background": true})).await;

    for mib in [600, 4000] {
        let hog = sandbox.exec(allocate(mib)).await;
        assert_eq!((&hog["status"], &hog["signal"]), (&json!("exited"), &json!(9)), "{hog}");
        assert_eq!(hog["reason"], "out_of_memory");
    }
    assert_eq!(sandbox.exec(allocate(230)).await["exit_code"], 0, "nine tenths of its memory are the sandbox's to use");
    // The page cache is not the sandbox's memory, in the workdir or in /tmp.
    sandbox.sh("for file in big /tmp/big; do dd if=/dev/zero of=$file bs=1M count=400; done").await;

    let bystander = sandbox.direct.get(&format!("/execs/{}", bystander["id"].as_str().unwrap())).await.json(200);
    assert_eq!(bystander["status"], "running");
    assert_eq!(sandbox.record().await["state"], "running");
}

#[tokio::test]
async fn memory_that_no_kill_frees_and_a_full_disk_stop_that_sandbox_only() {
    let stack = Stack::start().await;
    let neighbour = stack.sandbox(json!({})).await;

    let sandbox = stack.sandbox(json!({"resources": {"memory_mib": 128}})).await;
    // A System V segment outlives its process, and a file in /dev/shm never had one. Together they pass the limit.
    sandbox.sh("perl -e '$id = shmget(0, 90 << 20, 0600); shmwrite($id, 1, $_ << 20, 1 << 20) or die for 0..89'").await;
    sandbox.direct.put_bytes("/files?path=/dev/shm/held", vec![1; 60 << 20]).await;
    assert_stops(&sandbox, "out_of_memory").await;

    let sandbox = stack.sandbox(json!({"resources": {"disk_mib": 64}})).await;
    sandbox.sh("for round in 1 2 3; do dd if=/dev/zero of=fits bs=1M count=20; done").await;
    let writer = sandbox.exec(json!({"command": "dd if=/dev/zero of=big bs=1M count=1024 && sleep 60"})).await;
    if writer["status"] == "lost" {
        assert_eq!(writer["reason"], "disk_full");
        assert_stops(&sandbox, "disk_full").await;
    } else {
        // A runsc whose overlay takes a size fails the write instead.
        assert!(writer["stderr"].as_str().unwrap().contains("No space left"), "{writer}");
    }

    assert_eq!(neighbour.sh("echo unharmed").await, "unharmed\n");
}

#[tokio::test]
async fn runaway_forking_fails_to_fork_and_a_cancel_clears_it() {
    let stack = Stack::start().await;
    let (sandbox, neighbour) = (stack.sandbox(json!({})).await, stack.sandbox(json!({})).await);
    // Every process forks until it cannot, says so, and stays.
    let bomb = "while (defined fork) {} open my $mark, '>', 'refused'; sleep 600";
    let bomb = sandbox.exec(json!({"argv": ["perl", "-e", bomb], "background": true})).await;
    until("a fork is refused", async || sandbox.direct.get("/files/stat?path=refused").await.status == 200).await;

    assert_eq!(neighbour.sh("echo unharmed").await, "unharmed\n");
    let cancel = format!("/execs/{}/cancel", bomb["id"].as_str().unwrap());
    sandbox.direct.post(&cancel, json!({})).await.json(200);
    assert_eq!(sandbox.sh("pgrep -c perl || true").await, "0\n");
    assert_eq!(sandbox.record().await["state"], "running");
}

#[tokio::test]
async fn a_sandbox_gets_no_more_cpu_than_it_asked_for() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({"resources": {"cpus": 0.25}})).await;
    let cpu_seconds = || {
        let usage = cgroup::read(&sandbox.id, &["cpuacct.usage", "cpu.stat"]);
        match usage.lines().find_map(|line| line.strip_prefix("usage_usec ")) {
            Some(micros) => micros.parse::<f64>().unwrap() / 1e6,
            None => usage.trim().parse::<f64>().unwrap() / 1e9,
        }
    };
    let (started, before) = (Instant::now(), cpu_seconds());
    sandbox.exec(json!({"command": "while :; do :; done & while :; do :; done", "background": true})).await;
    until("it has used a second of CPU", async || cpu_seconds() - before > 1.0).await;
    let cpus = (cpu_seconds() - before) / started.elapsed().as_secs_f64();
    assert!(cpus < 0.3, "it used {cpus} CPUs");
}

#[tokio::test]
async fn an_idle_sandbox_is_frozen_and_a_call_thaws_it_unnoticed() {
    let stack = Stack::start().await;
    let (idle, busy) = (stack.sandbox(json!({})).await, stack.sandbox(json!({})).await);
    busy.sh("(while :; do echo >>ticks; sleep 0.1; done) >/dev/null 2>&1 &").await;

    for round in 1..=3 {
        until("the idle sandbox is frozen", async || cgroup::is_frozen(&idle.id)).await;
        assert!(!cgroup::is_frozen(&busy.id), "a background process keeps a sandbox awake");
        let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let clock: f64 = idle.sh("echo >>rounds; date +%s.%N").await.trim().parse().unwrap();
        assert!(clock > before - 0.5, "the clock stood still: {clock} against {before}");
        assert_eq!(idle.direct.get("/files?path=rounds").await.bytes(200).len(), round);
    }
}

#[test]
fn doctor_passes_a_good_host_and_explains_a_missing_runsc() {
    let doctor = |args: &[&str]| {
        let output = pinfold().arg("doctor").args(args).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (code, report) = doctor(&["--json"]);
    assert_eq!(code, Some(0), "{report}");
    let report: Value = serde_json::from_str(&report).unwrap();
    let trial = report["checks"].as_array().unwrap().last().unwrap();
    assert_eq!((&report["ok"], &trial["name"], &trial["verdict"]), (&json!(true), &json!("sandbox"), &json!("ok")));

    let (code, report) = doctor(&["--runsc", "/nowhere/runsc"]);
    assert_eq!(code, Some(1), "{report}");
    assert!(report.contains("/nowhere/runsc") && report.contains("pinfold setup"), "{report}");

    // Before the base image is built, the trial needs none.
    let cache = scratch_dir();
    let (code, report) = doctor(&["--cache-dir", cache.path().to_str().unwrap()]);
    assert_eq!(code, Some(0), "{report}");
    assert!(report.contains("pinfold prepare") && report.contains("a trial sandbox started"), "{report}");
}
