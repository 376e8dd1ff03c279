//! The worker as a process of its own: restarts, and life without a server.

use std::{fs, os::unix::process::ExitStatusExt, process::Command};

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::harness::{Process, Split, cgroup, eventually, traces_of, until};

#[tokio::test]
async fn a_killed_worker_adopts_the_living_and_reports_the_dead() {
    let mut split = Split::start(&[], &[]).await;
    let request = json!({"manifest": {"env": {"KEPT": "yes"}, "files": [{"path": "note", "content": "first"}]}});
    let busy = split.api.sandbox(request.clone()).await;
    let (idle, doomed) = (split.api.sandbox(request).await, split.api.sandbox(json!({})).await);
    let job = busy.in_background("echo before; until [ -e go ]; do sleep 0.05; done; echo after; exit 7").await;
    doomed.in_background("sleep 600").await;
    idle.sh("printf second >note").await;
    until("the idle sandbox is frozen", async || cgroup::is_frozen(&idle.id)).await;
    let cpu_time = || cgroup::read(&idle.id, &["cpuacct.usage", "cpu.stat"]);

    split.worker.kill();
    let used_before = cpu_time();
    for pid in cgroup::pids(&doomed.id) {
        // Some die of the others' deaths first.
        let _ = kill(pid, Signal::SIGKILL);
    }
    split.worker.start();

    assert_eq!(doomed.stopped().await["stop_reason"], "failed");
    assert_eq!(traces_of(&doomed.id), [""; 0]);
    // A launch waits for the network settings, which the adopted sandboxes have by then as well.
    split.api.sandbox(json!({"resources": {"memory_mib": 200}})).await;
    assert!(cgroup::is_frozen(&idle.id) && cpu_time() == used_before, "adoption wakes nothing");

    // These calls use the data URL and the tokens from before the restart.
    assert_eq!(idle.sh("echo $KEPT $(cat note)").await, "yes second\n");
    busy.direct.put_bytes("/files?path=go", "").await.json(200);
    let job = busy.direct.get(&format!("{job}?wait=true")).await.json(200);
    assert_eq!((&job["exit_code"], &job["stdout"]), (&json!(7), &json!("before\nafter\n")));
    assert_eq!(busy.relayed.get("/files?path=note").await.bytes(200), "first");
    assert_eq!(busy.record().await["data_url"], busy.created["data_url"]);

    let worker = split.worker_id().await;
    assert!(split.worker.terminate().success());
    assert_eq!(traces_of(&worker), [""; 0]);
    assert_eq!(busy.stopped().await["stop_reason"], "drained");
}

#[tokio::test]
async fn a_restarted_worker_removes_its_own_orphans_and_no_other_workers() {
    let mut split = Split::start(&[], &[]).await;
    let (worker, unrecorded) = (split.worker_id().await, split.api.sandbox(json!({})).await);
    split.worker.kill();
    fs::remove_dir_all(split.worker_dir().join("sandboxes").join(&unrecorded.id)).unwrap();

    // A cgroup with a process in it and nothing else, beside one that is named for another worker.
    let (stray, other_worker) =
        (format!("sbx{:026}", rand::random::<u64>()), format!("wrk{:026}", rand::random::<u64>()));
    let known = cgroup::dirs(&unrecorded.id).into_iter().find(|dir| fs::exists(format!("{dir}/pids.max")).unwrap());
    let own = known.unwrap().replace(&unrecorded.id, &stray);
    let foreign = own.replace(&format!("{worker}-"), &format!("{other_worker}-"));
    let mut squatter = Command::new("sleep").arg("120").spawn().unwrap();
    fs::create_dir(&own).unwrap();
    fs::create_dir(&foreign).unwrap();
    fs::write(format!("{own}/cgroup.procs"), squatter.id().to_string()).unwrap();

    split.worker.start();
    assert_eq!(squatter.wait().unwrap().signal(), Some(9));
    unrecorded.stopped().await;
    fs::remove_dir(&foreign).expect("another worker's cgroup is left alone");
    assert_eq!([traces_of(&unrecorded.id), traces_of(&stray)].concat(), [""; 0]);
    assert_eq!(split.api.sandbox(json!({})).await.sh("echo works").await, "works\n");
}

#[tokio::test]
async fn direct_calls_work_without_a_server_even_across_a_worker_restart() {
    let mut split = Split::start(&[], &[]).await;
    let sandbox = split.api.sandbox(json!({})).await;
    split.server.kill();
    sandbox.sh("echo alone >note").await;

    split.worker.kill();
    split.worker.start();
    until("the worker serves again", async || sandbox.direct.answers("/execs").await).await;
    assert_eq!(sandbox.sh("cat note").await, "alone\n");

    split.server.start();
    until("the relay works again", async || sandbox.relayed.answers("/files?path=note").await).await;
}

#[tokio::test]
async fn a_lapsed_lease_freezes_work_and_a_renewal_thaws_it() {
    let mut split = Split::start(&["--lease-seconds", "5"], &[]).await;
    let sandbox = split.api.sandbox(json!({})).await;
    let job = sandbox.in_background("sleep 600").await;

    split.server.kill();
    until("the sandbox is frozen", async || cgroup::is_frozen(&sandbox.id)).await;
    sandbox.direct.get(&job).await.problem(503, "unavailable");

    // The next worker process knows that this sandbox was at work, and not merely idle.
    split.worker.kill();
    split.worker.start();
    split.server.start();
    until("the sandbox is thawed without a call", async || !cgroup::is_frozen(&sandbox.id)).await;
    assert_eq!(sandbox.direct.get(&job).await.json(200)["status"], "running");
}

#[tokio::test]
async fn a_worker_that_cannot_work_exits_and_says_why() {
    let split = Split::start(&[], &[]).await;
    let refusal = async |name: &str, command: Command| {
        let mut worker = Process::spawn(command, split.services.home.path().join(format!("{name}.log")));
        assert_eq!(eventually("the worker exits", async || worker.exited()).await.code(), Some(1));
        worker.log()
    };

    let mut impostor = split.worker_command("impostor");
    impostor.env("PINFOLD_WORKER_KEY", "not-the-key");
    let log = refusal("impostor", impostor).await;
    assert!(log.contains("refused the worker key") && !log.contains("not-the-key"), "{log}");

    let log = refusal("twin", split.worker_command("worker")).await;
    assert!(log.contains("another worker is using"), "{log}");

    let mut unfit = split.worker_command("unfit");
    unfit.args(["--runsc", "/nowhere/runsc"]);
    let log = refusal("unfit", unfit).await;
    assert!(log.contains("cannot run sandboxes") && log.contains("/nowhere/runsc"), "{log}");

    assert_eq!(split.operator.items("/v1/workers").await.len(), 1);
}

#[tokio::test]
async fn an_agent_dials_again_when_its_link_ends_right_behind_a_call() {
    let mut split = Split::start(&[], &[]).await;
    let sandbox = split.api.sandbox(json!({})).await;
    // It keeps the worker from freezing the sandbox.
    sandbox.in_background("sleep 600").await;
    let record = fs::read(split.worker_dir().join("sandboxes").join(&sandbox.id).join("record.json")).unwrap();
    let pid = serde_json::from_slice::<serde_json::Value>(&record).unwrap()["process"]["pid"].as_i64().unwrap();
    let runtime = nix::unistd::Pid::from_raw(pid.try_into().unwrap());

    kill(runtime, Signal::SIGSTOP).unwrap();
    // The agent has nothing to answer yet, so no failed write tells it that the worker is gone.
    let call = sandbox.direct.request(reqwest::Method::POST, "/execs").json(&json!({"command": "sleep 600"}));
    tokio::spawn(call.send());
    let starts = format!("/v1/audit?kind=exec.started&sandbox_id={}", sandbox.id);
    until("the call is on its way", async || split.api.items(&starts).await.len() == 2).await;
    split.worker.kill();
    kill(runtime, Signal::SIGCONT).unwrap();
    split.worker.start();

    split.ready().await;
    assert_eq!(sandbox.sh("echo again").await, "again\n");
}
