//! Volumes: sharing, sub-folders, read-only mounts, quotas, snapshots and removal.

use std::{fs, path::PathBuf};

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::harness::{Api, Process, Sandbox, Split, Stack, cgroup, traces_of, until};

struct Volume {
    id: String,
    route: String,
}

async fn create(api: &Api, request: Value) -> Volume {
    let id = api.post("/v1/volumes", request).await.json(201)["id"].as_str().unwrap().to_owned();
    Volume { route: format!("/v1/volumes/{id}"), id }
}

fn mounting(mounts: Value) -> Value {
    json!({"manifest": {"volumes": mounts}})
}

async fn release(sandbox: &Sandbox) {
    sandbox.relayed.delete("").await.bytes(204);
    sandbox.stopped().await;
}

/// Where `pinfold dev` keeps the volume's files.
async fn data_dir(stack: &Stack, volume: &Volume) -> PathBuf {
    let me = stack.api.get("/v1/me").await.json(200);
    stack.data_dir().join("volumes").join(me["team_id"].as_str().unwrap()).join(&volume.id).join("data")
}

/// Runs a client command that must succeed, and gives its stdout.
pub fn cli(stack: &Stack, args: &[&str]) -> String {
    let output = stack.cli().args(args).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn a_volume_is_shared_outlives_its_sandboxes_and_is_never_left_through_a_link() {
    let mut stack = Stack::start().await;
    let api = stack.api.clone();
    let first = api.post_once("/v1/volumes", "k", json!({"name": "work"})).await.json(201);
    assert_eq!(api.post_once("/v1/volumes", "k", json!({"name": "work"})).await.json(201), first);
    assert_eq!(
        api.post("/v1/volumes", json!({"name": "work"})).await.problem(409, "name_taken")["existing_id"],
        first["id"]
    );
    for bad in [json!({"name": "../a"}), json!({"name": "a", "quota_mib": 0}), json!({"name": "a", "size": 1})] {
        api.post("/v1/volumes", bad).await.problem(422, "invalid_request");
    }
    let id = first["id"].as_str().unwrap().to_owned();
    let volume = Volume { route: format!("/v1/volumes/{id}"), id };
    let data = data_dir(&stack, &volume).await;

    let other_team = api.neighbour().await;
    other_team.get(&volume.route).await.problem(404, "not_found");
    for name in ["work", &volume.id] {
        other_team.post("/v1/sandboxes", mounting(json!([{"volume": name}]))).await.problem(404, "not_found");
    }

    api.pool_holds(1).await;
    let files = json!([{"path": "inline", "content": "a"}]);
    let writer = json!({"workdir": "/srv/work", "volumes": [{"volume": "work", "path": "."}], "files": files});
    let writer = api.sandbox(json!({"manifest": writer})).await;
    assert_eq!(writer.created["warm"], true);
    assert_eq!(writer.created["manifest"]["volumes"][0]["volume"], volume.id);
    assert_eq!(writer.sh("git init -q . && git status -s && rm -rf .git && pwd -P").await, "?? inline\n/srv/work\n");

    let reader = api
        .sandbox(mounting(json!([
            {"volume": volume.id, "read_only": true},
            {"volume": "work", "path": "/mine", "subpath": "runs", "per_task": true},
        ])))
        .await;
    assert_eq!(reader.sh("cat /volumes/work/inline; ls -A /mine; echo b >/mine/out").await, "a");
    assert_eq!(writer.sh(&format!("cat runs/{}/out; printf c >>inline", reader.id)).await, "b\n");
    assert_eq!(reader.sh("cat /volumes/work/inline").await, "ac");
    // Also where the worker put it, beneath the agent's own read-only flag.
    let changes = "for d in /volumes/work $(dirname /.pinfold/mounts/*/inline); do
        echo x >>$d/inline; touch $d/new; rm $d/inline; chmod 0 $d/inline; done; mkdir /.pinfold/mounts/new";
    let refused = reader.exec(json!({"command": changes, "user": "root"})).await;
    assert!(refused["stderr"].as_str().unwrap().contains("Read-only file system"), "{refused}");
    assert_eq!(writer.sh("stat -c '%a %s' inline; ls").await, "644 2\ninline\nruns\n");
    reader.sh("test ! -e /.pinfold/mounts/new").await;

    // Links to a folder of the test's own, which stands for the rest of the machine.
    let outside = stack.home.path().join("outside");
    fs::create_dir_all(outside.join("inner")).unwrap();
    fs::write(outside.join("inner/kept"), "").unwrap();
    writer.sh(&format!("ln -s {0} link && ln -s {0} runs/link && ln -s {0} last", outside.display())).await;
    for subpath in ["link", "link/inner", "link/new", "inline", "runs/../.."] {
        let request = mounting(json!([{"volume": "work", "subpath": subpath}]));
        api.post("/v1/sandboxes", request).await.problem(422, "invalid_request");
    }
    for path in ["/", "/proc/a", "/volumes/work/link"] {
        let request = mounting(json!([{"volume": "work"}, {"volume": "work", "path": path}]));
        api.post("/v1/sandboxes", request).await.problem(422, "invalid_request");
    }
    api.delete(&format!("{}/files?path=link/inner", volume.route)).await.problem(409, "not_a_directory");
    api.delete(&format!("{}/files?path=..", volume.route)).await.problem(422, "invalid_request");
    api.delete(&format!("{}/files?path=link", volume.route)).await.bytes(204);
    api.delete(&volume.route).await.problem(409, "in_use");
    assert_eq!(api.get(&volume.route).await.json(200)["sandbox_ids"].as_array().unwrap().len(), 2);

    // One sandbox dies with its worker, and the other is adopted.
    reader.exec(json!({"argv": ["sleep", "600"], "background": true})).await;
    stack.process.kill();
    cgroup::pids(&reader.id).into_iter().for_each(|pid| kill(pid, Signal::SIGKILL).unwrap_or_default());
    stack.restart().await;
    let api = stack.api.clone();
    let record = async |id: &str| api.get(&format!("/v1/sandboxes/{id}")).await.json(200);
    until("the dead sandbox has stopped", async || record(&reader.id).await["state"] == "stopped").await;
    let writer = Sandbox::new(&api, record(&writer.id).await);
    until("the other answers", async || writer.relayed.answers("/execs").await).await;
    assert_eq!(writer.sh("cat inline").await, "ac");
    release(&writer).await;
    until("nothing is left of them", async || traces_of(&writer.id).is_empty() && traces_of(&reader.id).is_empty())
        .await;
    assert_eq!(fs::read_to_string(data.join("inline")).unwrap(), "ac");
    assert_eq!(fs::read_to_string(data.join("runs").join(&reader.id).join("out")).unwrap(), "b\n");

    cli(&stack, &["volume", "rm-files", "work", "runs", "missing/too"]);
    assert_eq!(cli(&stack, &["run", "--volume", "work:/w:ro", "ls", "/w"]), "inline\nlast\n");
    until("it is measured", async || cli(&stack, &["volume", "get", "work", "--json"]).contains(r#""files": 2,"#))
        .await;
    assert!(cli(&stack, &["volume", "list"]).contains(&volume.id));
    cli(&stack, &["volume", "rm", "work"]);
    assert_ne!(cli(&stack, &["volume", "create", "work"]).trim(), volume.id, "the name is free at once");
    until("the volume is gone", async || api.get(&volume.route).await.status == 404).await;
    assert!(!data.parent().unwrap().exists());
    assert!(outside.join("inner/kept").exists() && !outside.join("new").exists());
    until("it is audited", async || api.items("/v1/audit?kind=volume.deleted").await.len() == 1).await;
}

#[tokio::test]
async fn a_sandbox_that_overfills_a_volume_is_stopped_and_the_volume_can_be_cleaned_up() {
    let stack = Stack::with(&["--pool-size", "0"]).await;
    let api = &stack.api;
    let volume = create(api, json!({"name": "small", "quota_mib": 2})).await;
    let request = mounting(json!([{"volume": "small", "path": "/data"}]));
    let (hog, bystander) = tokio::join!(api.sandbox(request.clone()), api.sandbox(request.clone()));

    // The new quota reaches sandboxes that run already.
    assert_eq!(api.patch(&volume.route, json!({"quota_mib": 8})).await.json(200)["quota_mib"], 8);
    let settings = data_dir(&stack, &volume).await.with_file_name("volume.json");
    until("the workers have it", async || fs::read_to_string(&settings).unwrap().contains("8388608")).await;
    hog.sh("head -c 5M /dev/zero >/data/fits").await;
    let used_mib = async || api.get(&volume.route).await.json(200)["used_bytes"].as_u64().unwrap() >> 20;
    until("it is measured", async || used_mib().await == 5).await;

    let overfill = "head -c 12M /dev/zero >/data/big; sleep 600";
    hog.direct.post("/execs", json!({"command": overfill, "background": true})).await;
    let stopped = hog.stopped().await;
    assert_eq!(stopped["stop_reason"], "disk_full");
    let detail = stopped["stop_detail"].as_str().unwrap();
    assert!(detail.contains(&volume.id) && detail.contains("8 MiB"), "{detail}");

    let is_full = async || api.items("/v1/volumes").await[0]["used_bytes"].as_u64().unwrap() > 8 << 20;
    until("the usage is recorded", is_full).await;
    api.post("/v1/sandboxes", request.clone()).await.problem(413, "disk_full");
    let reader = api.sandbox(mounting(json!([{"volume": "small", "read_only": true}]))).await;
    assert_eq!(reader.sh("ls /volumes/small").await, "big\nfits\n");
    bystander.sh("head -c 4M /dev/zero >own-disk && rm /data/fits").await;
    api.delete(&format!("{}/files?path=big", volume.route)).await.bytes(204);
    until("it is empty", async || used_mib().await == 0).await;

    // A file that has no name any more still takes space.
    let next = api.sandbox(request).await;
    let hide = "exec 3>/data/hidden; rm /data/hidden; head -c 12M /dev/zero >&3; sleep 600";
    next.direct.post("/execs", json!({"command": hide, "background": true})).await;
    assert_eq!(next.stopped().await["stop_reason"], "disk_full");
    assert_eq!(bystander.sh("echo fine >/data/after && ls /data").await, "after\n");
}

#[tokio::test]
async fn a_resume_or_fork_has_the_volume_again_and_no_snapshot_holds_its_files() {
    let stack = Stack::with(&["--pool-size", "0"]).await;
    let api = &stack.api;
    let volume = create(api, json!({"name": "work"})).await;
    api.put_bytes("/v1/inputs/seed", "1").await.json(200);
    let manifest = json!({
        "volumes": [{"volume": "work", "path": "/data", "per_task": true}],
        "inputs": [{"name": "seed"}],
        "allowed_programs": ["bash"],
    });
    let source = api.sandbox(json!({"manifest": manifest})).await;
    let folder = data_dir(&stack, &volume).await.join(&source.id);
    source.sh("echo old >/data/note").await;
    let ticker = "exec 3>>/data/log; while :; do echo tick >&3; sleep 0.1; done";
    let ticker = source.exec(json!({"command": ticker, "background": true})).await;
    let logged = || fs::metadata(folder.join("log")).map_or(0, |log| log.len());
    until("the log is open", async || logged() > 0).await;

    source.relayed.post("/pause", json!({})).await.json(200);
    api.delete(&volume.route).await.problem(409, "in_use");
    fs::write(folder.join("note"), "newer\n").unwrap();
    api.put_bytes("/v1/inputs/seed", "22").await.json(200);
    let before = logged();
    let source = Sandbox::new(api, source.relayed.post("/resume", json!({})).await.json(200));
    until("the open file is written again", async || logged() > before).await;
    assert_eq!(source.sh("cat /data/note /inputs/seed; grep -c ' /data ' /proc/mounts").await, "newer\n11\n");

    let forks = source.relayed.post("/fork", json!({"count": 1})).await.json(201);
    let fork = Sandbox::new(api, forks["items"][0].clone());
    fork.sh("echo fork >/data/note").await;
    fork.direct.post("/execs", json!({"argv": ["ls"]})).await.problem(403, "program_not_allowed");
    assert_eq!(source.sh("cat /data/note").await, "fork\n");

    source.direct.post(&format!("/execs/{}/cancel", ticker["id"].as_str().unwrap()), json!({})).await.json(200);
    let mut snapshots = Vec::new();
    for kind in ["memory", "disk"] {
        snapshots.push(source.relayed.post("/snapshots", json!({"kind": kind})).await.json(201)["id"].clone());
    }
    tokio::join!(release(&source), release(&fork));
    api.delete(&volume.route).await.bytes(204);
    for snapshot in snapshots {
        let later = api.sandbox(json!({"snapshot": snapshot})).await;
        assert_eq!(later.sh("ls -A /data; cat /inputs/seed; ! touch /data/new").await, "1");
    }
}

#[tokio::test]
async fn a_worker_without_a_volume_filesystem_says_so() {
    let split = Split::start(&["--pool-size", "0"], &[]).await;
    let volume = create(&split.api, json!({"name": "work"})).await;
    let refused = split.api.post("/v1/sandboxes", mounting(json!([{"volume": "work"}]))).await;
    let problem = refused.problem(422, "invalid_request");
    assert!(problem["detail"].as_str().unwrap().contains("--volumes-dir"), "{problem}");

    // The removal waits for a worker that can do it.
    split.api.delete(&volume.route).await.bytes(204);
    assert_eq!(split.api.get(&volume.route).await.json(200)["state"], "deleting");
    let mut command = split.worker_command("second");
    command.arg("--volumes-dir").arg(split.services.home.path().join("shared"));
    let _second = Process::spawn(command, split.services.home.path().join("second.log"));
    until("the volume is gone", async || split.api.get(&volume.route).await.status == 404).await;
}
