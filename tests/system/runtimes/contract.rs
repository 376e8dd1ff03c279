//! What a sandbox does the same way whatever its runtime.

use std::time::SystemTime;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rcgen::{KeyPair, PKCS_ED25519};
use serde_json::{Value, json};

use super::{Rig, until_no_trace};
use crate::{
    harness::{Sandbox, cgroup, until},
    sealed::client::{connect, run},
};

pub async fn as_root(sandbox: &Sandbox, command: &str) -> String {
    let exec = sandbox.exec(json!({"command": command, "user": "root"})).await;
    assert_eq!(exec["exit_code"], 0, "{exec}");
    exec["stdout"].as_str().unwrap().to_owned()
}

pub async fn until_written(sandbox: &Sandbox, path: &str) {
    until(path, async || sandbox.direct.get(&format!("/files/stat?path={path}")).await.status == 200).await;
}

pub async fn commands_and_files(sandbox: &Sandbox) {
    let who = "echo $(id -un) $(hostname) $(pwd) $(stat -c %U . /etc/passwd) $(stat -c %a /tmp)";
    assert_eq!(sandbox.sh(who).await, "user sandbox /workspace user root 1777\n");
    assert_eq!(as_root(sandbox, "useradd ann && runuser -u ann -- id -un").await, "ann\n");
    let exec = sandbox.exec(json!({"command": "cat; echo err >/dev/stderr; exit 3", "stdin": "in"})).await;
    assert_eq!((&exec["stdout"], &exec["stderr"], &exec["exit_code"]), (&json!("in"), &json!("err\n"), &json!(3)));
    let tools = "node -p 6*7; git init -q repo && python3 -c 'import pty; pty.spawn([\"tty\"])' </dev/null";
    assert!(sandbox.sh(tools).await.starts_with("42\n/dev/pts/"));

    let content: Vec<u8> = (0..4 << 20).map(|_| rand::random()).collect();
    sandbox.direct.put_bytes("/files?path=big", content.clone()).await.json(200);
    assert!(sandbox.relayed.get("/files?path=big").await.bytes(200) == content);

    let job = sandbox.in_background("(setsid sh -c 'touch detached; exec sleep 601' &); sleep 600").await;
    until_written(sandbox, "detached").await;
    sandbox.direct.post(&format!("{job}/cancel"), json!({})).await.json(200);
    assert_eq!(sandbox.sh("pgrep -cx sleep || true").await, "0\n", "a cancel reaches what has detached");

    until("the idle sandbox is frozen", async || cgroup::is_frozen(&sandbox.id)).await;
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let clock: f64 = sandbox.sh("date +%s.%N").await.trim().parse().unwrap();
    assert!(clock > before - 0.5, "the clock stood still: {clock} against {before}");
}

pub async fn egress_and_ports(sandbox: &Sandbox) {
    let interfaces = "python3 -c 'import socket; print(*(name for _, name in socket.if_nameindex()))'";
    assert_eq!(sandbox.sh(interfaces).await, "lo\n");
    sandbox.sh("seq 200000 >sent && curl -sSf --data-binary @sent https://api.test/echo | cmp - sent").await;
    assert_eq!(sandbox.sh("curl -sSf -X POST https://api.test/secret").await, "true");
    let denied = sandbox.exec(json!({"command": "curl -s -o /dev/null -w %{http_code} https://other.test/"})).await;
    assert_eq!((&denied["stdout"], &denied["egress_denied"][0]["host"]), (&json!("403"), &json!("other.test")));

    // The lookup makes the agent listen for that name, which must not cost a server its usual port.
    let server =
        sandbox.in_background("getent hosts api.test; echo served >page; exec python3 -m http.server 8080").await;
    until("the port answers", async || sandbox.direct.answers("/ports/8080/page").await).await;
    assert_eq!(sandbox.relayed.get("/ports/8080/page").await.bytes(200), "served\n");
    sandbox.direct.post(&format!("{server}/cancel"), json!({})).await.json(200);
}

pub async fn disk_snapshots(rig: &Rig, source: &Sandbox) {
    // One change keeps the file's size and time.
    let changes = "rm -r big /usr/share/doc /etc/issue; touch -r /etc/hostname /tmp/when; echo SANDBOX >/etc/hostname
        touch -r /tmp/when /etc/hostname; mv /etc/skel /etc/moved; echo new >new; chown 7:8 new";
    as_root(source, changes).await;
    let snapshot = source.relayed.post("/snapshots", json!({"kind": "disk"})).await.json(201);
    assert!(snapshot["stored_bytes"].as_u64().unwrap() < 4 << 20, "it holds only the changes: {snapshot}");
    let copy = rig.api().sandbox(json!({"snapshot": snapshot["id"]})).await;
    assert_eq!(copy.created["runtime"], rig.runtime);
    let check =
        "cat /etc/hostname new; stat -c %u:%g new /etc/moved/.bashrc; ls -d /usr/share/doc /etc/{issue,skel} || :";
    assert_eq!(copy.sh(check).await, "SANDBOX\nnew\n7:8\n0:0\n");
    copy.relayed.delete("").await.bytes(204);

    if rig.runtime != "gvisor" {
        let refusal = source.relayed.post("/snapshots", json!({"kind": "memory"})).await;
        let said = String::from_utf8_lossy(&refusal.body);
        assert!(refusal.status >= 400 && said.contains(&format!("`{}`", rig.runtime)), "{said}");
    }
}

pub async fn sealing(rig: &Rig) {
    let [key, stranger] = [(); 2].map(|()| KeyPair::generate_for(&PKCS_ED25519).unwrap());
    let sandbox = rig.sandbox(json!({"client_public_key": key.public_key_pem()})).await;
    let guest_key = &sandbox.created["guest_public_key"];
    assert_eq!(run(&connect(&sandbox.direct, &key, guest_key), "echo in", None).await.unwrap(), "in\n");
    run(&connect(&sandbox.direct, &stranger, guest_key), "true", None).await.unwrap_err();
    sandbox.direct.post("/execs", json!({"command": "true"})).await.problem(409, "sandbox_sealed");
    sandbox.relayed.delete("").await.bytes(204);
}

pub async fn attachments(rig: &Rig) {
    rig.api().post("/v1/volumes", json!({"name": "work", "quota_mib": 4})).await.json(201);
    rig.api().put_bytes("/v1/inputs/seed", "given\n").await.json(200);
    let mounting = |read_only: bool| {
        let volumes = json!([{"volume": "work", "path": "/data", "read_only": read_only}]);
        json!({"manifest": {"volumes": volumes, "inputs": [{"name": "seed", "path": "/seed"}]}})
    };
    if rig.runtime == "kata" {
        let refusal = rig.api().post("/v1/sandboxes", rig.request(mounting(false))).await.json(422);
        return assert!(refusal.to_string().contains("`kata`"), "{refusal}");
    }
    let (writer, reader) = tokio::join!(rig.sandbox(mounting(false)), rig.sandbox(mounting(true)));
    writer.sh("cat /seed >/data/note").await;
    assert_eq!(reader.sh("cat /data/note; stat -c %U /data/note").await, "given\nuser\n");
    as_root(&reader, "for file in /seed /data/note /.pinfold/mounts/*/note; do ! echo >>$file || exit; done").await;

    writer
        .direct
        .post("/execs", json!({"command": "head -c 12M /dev/zero >/data/big; sleep 600", "background": true}))
        .await;
    assert_eq!(writer.stopped().await["stop_reason"], "disk_full");
    assert_eq!(reader.sh("cat /data/note").await, "given\n");
    reader.relayed.delete("").await.bytes(204);
}

pub async fn adoption(rig: &mut Rig) {
    // containerd is about to be killed, which in the middle of a removal could leave its shim behind.
    until_no_trace(&format!("{}-sbx", rig.split.worker_id().await)).await;
    let (busy, idle, doomed) = tokio::join!(rig.sandbox(json!({})), rig.sandbox(json!({})), rig.sandbox(json!({})));
    let job = busy.in_background("echo before; until [ -e go ]; do sleep 0.05; done; echo after; exit 7").await;
    doomed.in_background("sleep 600").await;
    idle.sh("echo kept >note").await;
    until("the idle sandbox is frozen", async || cgroup::is_frozen(&idle.id)).await;

    rig.split.worker.kill();
    for dir in cgroup::dirs(&doomed.id) {
        let listed = std::fs::read_to_string(format!("{dir}/cgroup.procs")).unwrap_or_default();
        // Some die of the others' deaths first.
        listed.lines().for_each(|pid| kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap_or_default());
    }
    if let Some(containerd) = &mut rig.containerd {
        containerd.restart().await;
    }
    rig.split.worker.start();

    assert_eq!(doomed.stopped().await["stop_reason"], "failed");
    until_no_trace(&doomed.id).await;
    for sandbox in [&idle, &busy] {
        until("it answers again", async || sandbox.direct.answers("/execs").await).await;
    }
    assert_eq!(idle.sh("cat note").await, "kept\n");
    until("it gets out again", async || idle.sh("curl -s -X POST https://api.test/secret || true").await == "true")
        .await;
    busy.direct.put_bytes("/files?path=go", "").await.json(200);
    let job: Value = busy.direct.get(&format!("{job}?wait=true")).await.json(200);
    assert_eq!((&job["exit_code"], &job["stdout"]), (&json!(7), &json!("before\nafter\n")));
}
