//! Running commands: results, settings, input, process trees, idempotency and bad requests.

use bytes::Bytes;
use futures::{SinkExt, channel::mpsc, future::join_all};
use reqwest::{Body, Method};
use serde_json::{Value, json};

use crate::harness::{Api, Reply, Sandbox, Stack, eventually, until};

/// Starts a command in the background and gives its path.
pub async fn start(api: &Api, mut request: Value) -> String {
    request["background"] = json!(true);
    format!("/execs/{}", api.post("/execs", request).await.json(200)["id"].as_str().unwrap())
}

pub async fn ended(api: &Api, exec: &str) -> Value {
    api.get(&format!("{exec}?wait=true")).await.json(200)
}

pub async fn send(api: &Api, exec: &str, input: impl Into<Body>, eof: bool) -> Reply {
    Reply::to(api.request(Method::POST, &format!("{exec}/stdin?eof={eof}")).body(input)).await
}

/// Asserts that `actual` has every field of `expected`.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(name), Some(value), "`{name}` of {actual}");
    }
}

/// How many processes have this name, zombies included.
async fn count(sandbox: &Sandbox, name: &str) -> usize {
    sandbox.sh("cat /proc/[0-9]*/comm 2>/dev/null; true").await.lines().filter(|line| *line == name).count()
}

#[tokio::test]
async fn a_command_reports_how_it_ended() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({})).await;
    for api in [&sandbox.direct, &sandbox.relayed] {
        let command = "echo out; echo érr >&2; exit 3";
        let exec = api.post("/execs", json!({"command": command, "labels": {"step": "1"}})).await.json(200);
        assert_has(
            &exec,
            json!({"status": "exited", "exit_code": 3, "signal": null, "reason": null, "stdout": "out\n",
                   "stderr": "érr\n", "stdout_bytes": 4, "stderr_bytes": 5, "truncated": false, "command": command,
                   "argv": null, "labels": {"step": "1"}, "pty": false}),
        );
        assert!(exec["started_at"].is_string() && exec["ended_at"].is_string(), "{exec}");
        assert_eq!(api.get(&format!("/execs/{}", exec["id"].as_str().unwrap())).await.json(200), exec);
    }
    for (request, expected) in [
        (
            json!({"argv": ["printf", "%s|", "a b", "$HOME", "", "*"]}),
            json!({"stdout": "a b|$HOME||*|", "command": null}),
        ),
        (json!({"command": "set -e; false; echo unreachable"}), json!({"exit_code": 1, "stdout": ""})),
        (json!({"command": "echo next"}), json!({"exit_code": 0, "stdout": "next\n"})),
        (json!({"command": "kill -TERM $$"}), json!({"status": "exited", "exit_code": null, "signal": 15})),
        (json!({"command": "yes | head -1"}), json!({"exit_code": 0, "stdout": "y\n", "stderr": ""})),
        (json!({"command": "shopt -q login_shell || echo ${BASH_VERSION:+bash}"}), json!({"stdout": "bash\n"})),
        (json!({"command": "echo a >/dev/stdout; echo b >/dev/stderr"}), json!({"stdout": "a\n", "stderr": "b\n"})),
        (json!({"argv": ["nonesuch"]}), json!({"exit_code": 127, "stderr": "nonesuch: command not found\n"})),
        (json!({"argv": ["/etc/passwd"]}), json!({"exit_code": 126})),
    ] {
        assert_has(&sandbox.exec(request).await, expected);
    }

    let all = join_all((0..40).map(|n| sandbox.exec(json!({"argv": ["echo", n.to_string()]})))).await;
    for (n, exec) in all.iter().enumerate() {
        assert_has(exec, json!({"exit_code": 0, "stdout": format!("{n}\n")}));
    }
}

#[tokio::test]
async fn settings_come_from_the_call_then_the_manifest_then_the_image() {
    let stack = Stack::start().await;
    let show = "echo $(id -un) $PWD $HOME ${A-} ${B-}";
    assert_eq!(stack.sandbox(json!({})).await.sh(show).await, "user /workspace /home/user\n");

    let sandbox = stack.sandbox(json!({"manifest": {"env": {"A": "1", "B": "2"}, "workdir": "/srv/app"}})).await;
    sandbox.sh("mkdir sub").await;
    for (mut request, expected) in [
        (json!({"env": {"B": "x=$y"}, "cwd": "sub"}), "user /srv/app/sub /home/user 1 x=$y\n"),
        (json!({"user": "root", "cwd": "~"}), "root /root /root 1 2\n"),
        (json!({"user": "0", "cwd": "/tmp", "env": {"HOME": "/h"}}), "root /tmp /h 1 2\n"),
        (json!({}), "user /srv/app /home/user 1 2\n"),
    ] {
        request["command"] = json!(show);
        assert_has(&sandbox.exec(request).await, json!({"stdout": expected}));
    }
    let numeric = sandbox.exec(json!({"command": "id -u; id -G", "user": "1234:99"})).await;
    assert_has(&numeric, json!({"stdout": "1234\n99\n"}));
    assert_has(&sandbox.exec(json!({"command": "touch /etc/x"})).await, json!({"exit_code": 1}));
}

#[tokio::test]
async fn stdin_carries_bytes_and_then_ends() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({})).await;
    let megabyte = "x".repeat(1 << 20);
    for (request, stdout) in [
        (json!({"command": "true", "stdin": true}), ""),
        (json!({"command": "cat"}), ""),
        (json!({"command": "cat", "stdin": "é\0\n"}), "é\0\n"),
        (json!({"command": "wc -c", "stdin": megabyte}), "1048576\n"),
        (json!({"command": "true", "stdin": megabyte}), ""),
    ] {
        assert_has(&sandbox.exec(request).await, json!({"exit_code": 0, "stdout": stdout}));
    }

    for api in [&sandbox.direct, &sandbox.relayed] {
        let exec = start(api, json!({"command": "wc -c", "stdin": true})).await;
        send(api, &exec, &b"\xff\0"[..], false).await.bytes(204);
        send(api, &exec, "abc", true).await.bytes(204);
        assert_has(&ended(api, &exec).await, json!({"exit_code": 0, "stdout": "5\n"}));
        send(api, &exec, "", true).await.bytes(204);
        send(api, &exec, "late", false).await.problem(409, "stdin_closed");

        let exec = start(api, json!({"command": "wc -c", "stdin": true})).await;
        send(api, &exec, vec![0; 20 << 20], true).await.bytes(204);
        assert_has(&ended(api, &exec).await, json!({"stdout": "20971520\n"}));

        // The command sees each part of a body while the request is still open, and may exit before it ends.
        let exec = start(api, json!({"command": "head -1", "stdin": true})).await;
        let (mut parts, body) = mpsc::channel::<std::io::Result<Bytes>>(1);
        let (reply, ()) = tokio::join!(send(api, &exec, Body::wrap_stream(body), true), async {
            parts.send(Ok("first\n".into())).await.unwrap();
            assert_has(&ended(api, &exec).await, json!({"stdout": "first\n"}));
            parts.disconnect();
        });
        reply.bytes(204);

        let exec = start(api, json!({"command": "sleep 600"})).await;
        send(api, &exec, "never opened", false).await.problem(409, "stdin_closed");
    }
}

#[tokio::test]
async fn timeout_and_cancel_end_the_whole_tree_and_nothing_else() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({})).await;
    let api = &sandbox.direct;
    let bystander = start(api, json!({"argv": ["tail", "-f", "/dev/null"]})).await;
    let tree =
        "trap '' TERM HUP; sleep 600 & setsid sleep 600 & (setsid sh -c 'sleep 600 &' &); echo planted; sleep 600";

    for api in [&sandbox.direct, &sandbox.relayed] {
        let exec = start(api, json!({"command": tree})).await;
        until("the tree has grown", async || count(&sandbox, "sleep").await == 4).await;
        assert_has(&api.get(&exec).await.json(200), json!({"status": "running", "exit_code": null, "ended_at": null}));
        let cancelled = api.post(&format!("{exec}/cancel"), json!({})).await.json(200);
        assert_has(&cancelled, json!({"status": "cancelled", "exit_code": null, "signal": 9, "stdout": "planted\n"}));
        assert_eq!(count(&sandbox, "sleep").await, 0);
        assert_eq!(api.post(&format!("{exec}/cancel"), json!({})).await.json(200), cancelled);
    }

    let timed_out = sandbox.exec(json!({"command": tree, "timeout_seconds": 4.5})).await;
    assert_has(&timed_out, json!({"status": "timed_out", "exit_code": null, "stdout": "planted\n"}));
    assert_eq!(count(&sandbox, "sleep").await, 0);

    let exec = start(api, json!({"command": "setsid sleep 600 &"})).await;
    ended(api, &exec).await;
    until("the leftover runs", async || count(&sandbox, "sleep").await == 1).await;
    let cancelled = api.post(&format!("{exec}/cancel"), json!({})).await.json(200);
    assert_has(&cancelled, json!({"status": "exited", "exit_code": 0}));
    assert_eq!(count(&sandbox, "sleep").await, 0);

    assert_has(&api.get(&bystander).await.json(200), json!({"status": "running"}));
}

#[tokio::test]
async fn processes_outlive_their_call_and_orphans_are_reaped() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({})).await;
    let api = &sandbox.direct;

    // The child cannot go on before the call has answered, and then writes to the output that it inherited.
    let holder = "mkfifo /tmp/gate; (read </tmp/gate; echo late && touch /tmp/alive; exec tail -f /dev/null) & echo up";
    assert_eq!(sandbox.sh(holder).await, "up\n");
    sandbox.sh("echo >/tmp/gate").await;
    until("the child has written and survived", async || api.answers("/files/stat?path=/tmp/alive").await).await;

    sandbox.sh("for i in $(seq 20); do (sleep 0.2 &); done").await;
    until("the orphans are reaped", async || count(&sandbox, "sleep").await == 0).await;

    let request = json!({"command": "read line; echo got $line", "stdin": true});
    let running = eventually("the command runs", async || api.items("/execs?status=running").await.pop());
    let exec = tokio::select! {
        _ = sandbox.relayed.post("/execs", request) => panic!("the command ended without its input"),
        exec = running => format!("/execs/{}", exec["id"].as_str().unwrap()),
    };
    send(api, &exec, "it\n", true).await.bytes(204);
    assert_has(&ended(api, &exec).await, json!({"exit_code": 0, "stdout": "got it\n"}));
}

#[tokio::test]
async fn a_repeated_key_joins_the_first_exec_and_lists_page() {
    let stack = Stack::start().await;
    let (sandbox, other) = (stack.sandbox(json!({})).await, stack.sandbox(json!({})).await);
    let request = json!({"command": "echo x >>runs; sleep 1; cat runs"});
    let apis = [&sandbox.direct, &sandbox.relayed];
    let replies = join_all(apis.repeat(3).into_iter().map(|api| api.post_once("/execs", "k", request.clone()))).await;
    let first = sandbox.direct.post_once("/execs", "k", request.clone()).await.json(200);
    assert_has(&first, json!({"stdout": "x\n"}));
    assert!(replies.iter().all(|reply| reply.json(200) == first));
    sandbox.relayed.post_once("/execs", "k", json!({"command": "true"})).await.problem(409, "idempotency_conflict");
    assert_ne!(other.direct.post_once("/execs", "k", request.clone()).await.json(200)["id"], first["id"]);
    assert_has(&sandbox.direct.post_once("/execs", "k2", request).await.json(200), json!({"stdout": "x\nx\n"}));

    for n in 0..7 {
        other.exec(json!({"command": format!("exit {n}"), "labels": {"odd": (n % 2).to_string(), "set": "a=b"}})).await;
    }
    let (mut pages, mut query) = (Vec::new(), String::new());
    loop {
        let page = other.relayed.get(&format!("/execs?label=set=a=b&limit=3{query}")).await.json(200);
        pages.push(Value::from_iter(page["items"].as_array().unwrap().iter().map(|exec| exec["exit_code"].clone())));
        let Some(cursor) = page["next_cursor"].as_str() else { break };
        query = format!("&cursor={cursor}");
    }
    assert_eq!(json!(pages), json!([[6, 5, 4], [3, 2, 1], [0]]));
    for (query, count) in [("", 8), ("label=odd=1&label=set=a=b", 3), ("status=exited", 8), ("status=lost", 0)] {
        assert_eq!(other.direct.items(&format!("/execs?{query}")).await.len(), count, "{query}");
    }
}

#[tokio::test]
async fn a_command_whose_sandbox_stops_is_lost() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({})).await;
    let request = json!({"command": "sleep 600", "labels": {"a": "b"}});
    let background = start(&sandbox.direct, request.clone()).await;
    let release = async {
        until("all three run", async || count(&sandbox, "sleep").await == 3).await;
        sandbox.relayed.delete("").await.bytes(204);
    };
    let (waited, direct, relayed, ()) = tokio::join!(
        ended(&sandbox.direct, &background),
        sandbox.direct.post("/execs", request.clone()),
        sandbox.relayed.post("/execs", request.clone()),
        release,
    );
    for exec in [waited, direct.json(200), relayed.json(200)] {
        assert_has(&exec, json!({"status": "lost", "reason": "released", "exit_code": null}));
        assert_has(&exec, request.clone());
        assert!(exec["ended_at"].is_string(), "{exec}");
    }
    sandbox.direct.post("/execs", request).await.problem(409, "sandbox_moved");
}

#[tokio::test]
async fn bad_requests_are_refused_with_the_cause() {
    let stack = Stack::start().await;
    let (sandbox, other) = (stack.sandbox(json!({})).await, stack.sandbox(json!({})).await);
    let api = &sandbox.direct;
    for (request, field) in [
        (json!({}), "command"),
        (json!({"command": ""}), "command"),
        (json!({"command": "true", "argv": ["true"]}), "command"),
        (json!({"command": "a\0b"}), "command"),
        (json!({"command": "x".repeat(128 << 10)}), "command"),
        (json!({"argv": []}), "argv"),
        (json!({"argv": ["echo", "\0"]}), "argv[1]"),
        (json!({"command": "true", "env": {"A=B": "1"}}), "env"),
        (json!({"command": "true", "env": {"A": 1}}), "env.A"),
        (json!({"command": "true", "cwd": ""}), "cwd"),
        (json!({"command": "true", "user": ""}), "user"),
        (json!({"command": "true", "timeout_seconds": 0}), "timeout_seconds"),
        (json!({"command": "true", "timeout_seconds": 1e300}), "timeout_seconds"),
        (json!({"command": "true", "pty": {"rows": 0, "cols": 80}}), "pty.rows"),
        (json!({"command": "true", "stdin": 1}), "stdin"),
        (json!({"command": "true", "timeout": 1}), "timeout"),
    ] {
        assert_eq!(api.post("/execs", request).await.problem(422, "invalid_request")["field"], field);
    }
    for (name, value) in [("cwd", "/no/such/place"), ("cwd", "/root"), ("user", "nobody-here")] {
        let problem = api.post("/execs", json!({"command": "true", name: value})).await.problem(422, "invalid_request");
        assert!(problem["detail"].as_str().unwrap().contains(value), "{problem}");
    }
    api.post("/execs", json!({"command": "cat", "stdin": "x".repeat(9 << 20)})).await.problem(413, "body_too_large");
    for query in ["limit=0", "limit=1001", "cursor=!", "cursor=AAAA", "status=asleep", "label=a", "colour=red"] {
        api.get(&format!("/execs?{query}")).await.problem(422, "invalid_request");
    }
    assert_eq!(api.items("/execs").await, Vec::<Value>::new());

    let foreign = start(&other.direct, json!({"command": "true"})).await;
    for suffix in ["", "?wait=true", "/stdout", "/stderr", "/events", "/attach"] {
        api.get(&format!("{foreign}{suffix}")).await.problem(404, "exec_not_found");
    }
    for suffix in ["/stdin", "/cancel"] {
        api.post(&format!("{foreign}{suffix}"), json!({})).await.problem(404, "exec_not_found");
    }
    api.get("/execs/nonsense").await.problem(404, "not_found");

    // The token is checked before the request is looked at.
    let invalid = json!({"colour": "red"});
    api.using(None).post("/execs", invalid.clone()).await.problem(401, "unauthenticated");
    api.using(stack.api.credential.as_deref()).post("/execs", invalid.clone()).await.problem(401, "unauthenticated");
    api.using(other.direct.credential.as_deref()).post("/execs", invalid).await.problem(404, "not_found");
    assert!(Api::new(sandbox.created["data_url"].as_str().unwrap(), None).answers("/healthz").await);
}

#[tokio::test]
async fn a_command_that_needs_no_shell_runs_as_it_would_in_one() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({})).await;
    sandbox
        .sh("echo 'echo $BASH_VERSION $1' >script; chmod +x script; touch closed; mkdir real; ln -s real link")
        .await;
    for command in ["env", "cat /proc/self/cmdline", "../script one", "../closed", "../real", "absent", "ls -d ../none"]
    {
        let mut outcomes = Vec::new();
        for request in
            [json!({"command": command, "cwd": "link"}), json!({"argv": ["bash", "-c", command], "cwd": "link"})]
        {
            let exec = sandbox.exec(request).await;
            let mut lines: Vec<_> = exec["stdout"].as_str().unwrap().lines().map(str::to_owned).collect();
            lines.sort();
            outcomes.push((lines, exec["stderr"].clone(), exec["exit_code"].clone()));
        }
        assert_eq!(outcomes[0], outcomes[1], "{command}");
    }
}
