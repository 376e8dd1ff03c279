//! Creating, finding, changing and releasing sandboxes.

use std::collections::HashSet;

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Reply, Sandbox, Stack, traces_of, until};

fn ids(items: &[Value]) -> Vec<&str> {
    items.iter().map(|item| item["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_sandbox_gets_its_manifest_runs_under_a_workflow_and_leaves_nothing_behind() {
    let stack = Stack::start().await;
    let manifest = json!({
        "env": {"PLAN": "kept-out-of-histories"},
        "workdir": "/srv/job",
        "files": [
            {"path": "bin/go", "content": "#!/bin/sh\necho $PLAN $PWD $(id -un)\n", "mode": "755"},
            {"path": "/tmp/raw", "content": "AP8=", "encoding": "base64"},
            {"path": "nul", "content": "a\u{0}b"},
        ],
    });
    for (resources, warm) in [(json!({}), true), (json!({"cpus": 0.5, "memory_mib": 256}), false)] {
        let request = json!({"name": "job", "labels": {"run": "42"}, "resources": resources, "manifest": manifest});
        let sandbox = stack.sandbox(request).await;
        let created = &sandbox.created;
        assert_eq!((&created["state"], &created["warm"]), (&json!("running"), &json!(warm)));
        assert_eq!((&created["template"], &created["runtime"]), (&json!("base"), &json!("gvisor")));
        assert_eq!(created["manifest"]["files"][1], json!({"path": "/tmp/raw", "size": 2, "mode": null}));
        assert_eq!(sandbox.record().await["state"], "running");
        assert_eq!(
            sandbox.sh("bin/go; cat /tmp/raw nul | od -An -tx1").await,
            "kept-out-of-histories /srv/job user\n 00 ff 61 00 62\n"
        );
        assert!(sandbox.sh("dmesg").await.contains("gVisor"));

        let clash = stack.api.post("/v1/sandboxes", json!({"name": "job"})).await.problem(409, "name_taken");
        assert_eq!(clash["existing_id"], sandbox.id);
        let fresh = sandbox.relayed.post("/token", json!({})).await.json(200);
        for token in [fresh["token"].as_str(), created["token"].as_str()] {
            sandbox.relayed.using(token).get("/execs").await.json(200);
        }
        assert_ne!(traces_of(&sandbox.id), [""; 0]);

        for reply in join_all([sandbox.relayed.delete(""), sandbox.relayed.delete("")]).await {
            reply.bytes(204);
        }
        let record = sandbox.stopped().await;
        assert_eq!((&record["stop_reason"], &record["token"]), (&json!("released"), &Value::Null));
        assert_eq!(traces_of(&sandbox.id), [""; 0]);
        sandbox.relayed.delete("").await.bytes(204);
        sandbox.direct.get("/execs").await.problem(409, "sandbox_moved");
        assert_eq!(sandbox.relayed.get("/execs").await.problem(409, "sandbox_not_running")["stop_reason"], "released");
        sandbox.relayed.patch("", json!({})).await.problem(409, "sandbox_not_running");
        sandbox.relayed.post("/token", json!({})).await.problem(409, "sandbox_not_running");

        let workflow = format!("sandbox-{}", sandbox.id);
        until("the workflow has completed", async || stack.workflow_status(&workflow) == "COMPLETED").await;
        let history = stack.history(&workflow);
        assert!(history.contains("tear_down") && history.contains(&sandbox.id));
        // The server launches a cold one itself, unless that is slow.
        assert!(history.contains("launch") || !warm);
        assert!(!history.contains("kept-out-of-histories"));
    }
}

#[tokio::test]
async fn a_create_happens_once_per_key_even_if_the_caller_hangs_up() {
    let stack = Stack::start().await;
    let request = json!({"labels": {"a": "1", "b": "2"}, "resources": {"memory_mib": 128}});
    let replies = join_all((0..6).map(|_| stack.api.post_once("/v1/sandboxes", "same", request.clone()))).await;
    let created: Vec<_> = replies.iter().map(|reply| reply.json(201)).collect();
    assert_eq!(ids(&created).into_iter().collect::<HashSet<_>>().len(), 1);
    Sandbox::new(&stack.api, created[5].clone()).sh("true").await;
    stack.api.post_once("/v1/sandboxes", "same", json!({})).await.problem(409, "idempotency_conflict");

    let request = json!({"name": "abandoned", "resources": {"memory_mib": 128}});
    let listed = async || stack.api.items("/v1/sandboxes?name=abandoned").await;
    tokio::select! {
        _ = stack.api.post_once("/v1/sandboxes", "gone", request.clone()) => {}
        () = until("the create is under way", async || listed().await.len() == 1) => {}
    }
    until("it runs", async || listed().await[0]["state"] == "running").await;
    assert_eq!(stack.api.post_once("/v1/sandboxes", "gone", request).await.json(201)["id"], listed().await[0]["id"]);
    assert_eq!(stack.api.items("/v1/sandboxes").await.len(), 2);
}

#[tokio::test]
async fn lists_filter_and_page_newest_first() {
    let stack = Stack::start().await;
    let mut made = Vec::new();
    for index in 0..5 {
        let labels = json!({"parity": if index % 2 == 0 { "even" } else { "odd" }, "expr": format!("a={index} & %'")});
        made.insert(0, stack.sandbox(json!({"labels": labels})).await.id);
    }
    stack.api.delete(&format!("/v1/sandboxes/{}", made[0])).await.bytes(204);

    let (mut seen, mut path) = (Vec::new(), "/v1/sandboxes?limit=2".to_owned());
    loop {
        let page = stack.api.get(&path).await.json(200);
        seen.extend(page["items"].as_array().unwrap().clone());
        let Some(cursor) = page["next_cursor"].as_str() else { break };
        path = format!("/v1/sandboxes?limit=2&cursor={cursor}");
    }
    assert_eq!(ids(&seen), made);
    for (query, expected) in [
        ("label=parity=even", &[0, 2, 4][..]),
        ("label=parity=even&state=running", &[2, 4]),
        ("label=parity=odd&label=expr=a%3D1+%26+%25%27", &[3]),
        ("state=stopping,stopped", &[0]),
        ("label=absent=", &[]),
    ] {
        let expected: Vec<_> = expected.iter().map(|index| &*made[*index]).collect();
        assert_eq!(ids(&stack.api.items(&format!("/v1/sandboxes?{query}")).await), expected, "{query}");
    }
    stack.api.patch(&format!("/v1/sandboxes/{}", made[2]), json!({"labels": {"parity": "none"}})).await.json(200);
    assert_eq!(ids(&stack.api.items("/v1/sandboxes?label=parity=none").await), [&*made[2]]);
    assert_eq!(ids(&stack.api.items("/v1/sandboxes?label=parity=even").await), [&*made[0], &*made[4]]);
    for (query, field) in [
        ("limit=0", "limit"),
        ("limit=x", "limit"),
        ("cursor=AAAA", "cursor"),
        ("state=on", "state"),
        ("label=k", "label"),
        ("stat=x", "stat"),
    ] {
        assert_eq!(
            stack.api.get(&format!("/v1/sandboxes?{query}")).await.problem(422, "invalid_request")["field"],
            field
        );
    }
}

#[tokio::test]
async fn a_ttl_ends_a_sandbox_unless_an_update_extends_it() {
    let stack = Stack::start().await;
    let extended = stack.sandbox(json!({"ttl_seconds": 8})).await;
    let updated = extended.relayed.patch("", json!({"ttl_seconds": 600, "labels": {"kept": "yes"}})).await.json(200);
    assert_eq!((&updated["ttl_seconds"], &updated["labels"]), (&json!(600.0), &json!({"kept": "yes"})));

    // It was created later with the same TTL, so its end shows that the first one's original deadline has passed.
    let expiring = stack.sandbox(json!({"ttl_seconds": 8})).await;
    let record = expiring.stopped().await;
    assert_eq!(record["stop_reason"], "expired");
    // Times of one form compare as text, to the second.
    let second = |field: &str| record[field].as_str().unwrap()[..19].to_owned();
    assert!(second("created_at") < second("expires_at") && second("expires_at") <= second("stopped_at"), "{record}");
    assert_eq!(traces_of(&expiring.id), [""; 0]);
    extended.sh("true").await;

    extended.relayed.patch("", json!({"ttl_seconds": 0.25})).await.json(200);
    assert_eq!(extended.stopped().await["stop_reason"], "expired");
}

#[tokio::test]
async fn bad_requests_are_refused_by_name_and_hold_nothing() {
    let stack = Stack::start().await;
    for (request, field) in [
        (json!({"colour": "red"}), "colour"),
        (json!({"snapshot": "x"}), "snapshot"),
        (json!({"on_expiry": "nap"}), "on_expiry"),
        (json!({"resources": {"gpu": {"count": 1}}}), "resources.gpu"),
        (json!({"resources": {"cpus": 0}}), "resources.cpus"),
        (json!({"resources": {"memory_mib": -1}}), "resources.memory_mib"),
        (json!({"resources": {"memory_mib": 1 << 20}}), "resources"),
        (json!({"ttl_seconds": 1e12}), "ttl_seconds"),
        (json!({"name": "a\u{0}"}), "name"),
        (json!({"labels": {"n": 1}}), "labels.n"),
        (json!({"manifest": {"env": {"A=B": ""}}}), "manifest.env"),
        (json!({"manifest": {"files": [{"path": "a", "content": "", "mode": "9"}]}}), "manifest.files[0].mode"),
        // Only the sandbox can tell that these two are wrong.
        (json!({"manifest": {"user": "nobody-here"}}), "manifest"),
        (json!({"manifest": {"files": [{"path": "/etc/passwd/x", "content": ""}]}}), "manifest"),
    ] {
        let problem = stack.api.post_once("/v1/sandboxes", "again", request).await.problem(422, "invalid_request");
        assert_eq!(problem["field"], field, "{problem}");
    }
    stack.api.post("/v1/sandboxes", json!({"runtime": "kata"})).await.problem(422, "runtime_unavailable");
    stack.api.post("/v1/sandboxes", json!({"template": "base@2"})).await.problem(404, "template_not_found");
    let post = |body: Vec<u8>| Reply::to(stack.api.request(Method::POST, "/v1/sandboxes").body(body));
    post(b"{\"name\": ".into()).await.problem(400, "malformed_request");
    post(vec![b' '; (8 << 20) + 1]).await.problem(413, "body_too_large");
    stack.api.get("/v1/sandboxes/not-an-id").await.problem(404, "not_found");
    stack.api.get("/v1/sandboxes?name=bad%FF").await.problem(422, "invalid_request");
    stack.api.get("/v1/nothing").await.problem(404, "not_found");
    stack.api.delete("/v1/me").await.problem(405, "method_not_allowed");
    assert_eq!(stack.api.items("/v1/sandboxes?state=starting,running").await, [Value::Null; 0]);

    post(Vec::new()).await.json(201);
    let capabilities = stack.api.get("/v1/capabilities").await.json(200);
    assert_eq!(capabilities["limits"]["json_body_bytes"], f64::from(8 << 20));
    assert_eq!(capabilities["runtimes"][0]["name"], "gvisor");
}
