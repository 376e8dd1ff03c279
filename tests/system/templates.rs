//! Templates: builds, versions, and the sandboxes that start from them.

mod dockerfile;
mod interruptions;
mod pools;

use axum::{Router, routing::get};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    harness::{Api, Mock, Reply, Stack, eventually, until},
    images::rig::{Layer, Registry, TestImage, digest_of, registry::PASSWORD},
};

async fn stack_with(args: Vec<String>) -> Stack {
    Stack::with(&[args, vec!["--pool-size".into(), "0".into()]].concat()).await
}

fn path(template: &Value) -> String {
    format!("/v1/templates/{}", template["id"].as_str().unwrap())
}

async fn log(api: &Api, template: &Value) -> String {
    String::from_utf8(api.get(&format!("{}/logs", path(template))).await.bytes(200).into()).unwrap()
}

/// Follows the log to its end, and gives the version with that as `log`.
async fn ended(api: &Api, template: &Value) -> Value {
    let log = api.get(&format!("{}/logs?follow=true", path(template))).await.bytes(200);
    let mut template = api.get(&path(template)).await.json(200);
    template["log"] = String::from_utf8_lossy(&log).into();
    template
}

async fn attempt(api: &Api, request: Value) -> Value {
    ended(api, &api.post("/v1/templates", request).await.json(202)).await
}

async fn build(api: &Api, request: Value) -> Value {
    let template = attempt(api, request).await;
    assert_eq!(template["state"], "ready", "{template:#}");
    template
}

async fn sandboxes_of(api: &Api, template: &Value) -> Vec<Value> {
    api.items(&format!("/v1/sandboxes?label=pinfold.build={}", template["id"].as_str().unwrap())).await
}

async fn upload(api: &Api, bytes: Vec<u8>) -> Value {
    Reply::to(api.request(Method::POST, "/v1/uploads").body(bytes)).await.json(201)["digest"].clone()
}

#[track_caller]
fn mentions(text: &Value, part: &str) {
    assert!(text.as_str().unwrap_or_default().contains(part), "{part:?} is not in {text}");
}

#[tokio::test]
async fn versions_are_built_step_by_step_cached_reused_and_private() {
    let registry = Registry::start().await;
    let image = TestImage::with_shell().config(json!({"Env": ["PATH=/bin", "FLAVOUR=mint"]}));
    let reference = registry.push("acme/app:1", &image).await;
    let stack = stack_with(registry.args()).await;
    let api = &stack.api;
    let request = |last: &str| {
        json!({"name": "app", "image": reference, "registry_secret": "registry", "resources": {"memory_mib": 256},
        "steps": [
            {"workdir": "/srv/new"},
            {"env": {"PATH": "/opt:$PATH"}, "expand": true},
            {"run": "date +%N >stamp; rm /bin/ln; echo made $FLAVOUR"},
            {"copy": {"path": "conf/a.txt", "content": "$A\n", "mode": "600"}, "user": "app"},
            {"env": {"LAST": last}},
            {"user": "app"},
        ]})
    };

    api.post("/v1/templates", json!({"name": "app", "image": reference})).await.problem(422, "invalid_image");
    let elsewhere = json!({"kind": "basic", "username": "u", "value": PASSWORD, "hosts": ["other.test"]});
    api.put("/v1/secrets/registry", elsewhere).await;
    mentions(&api.post("/v1/templates", request("1")).await.problem(422, "invalid_request")["detail"], "`hosts`");
    registry.log_in(api).await;
    for (bad, field) in [
        (json!({"name": "base"}), "name"),
        (json!({"name": "a", "steps": [{}]}), "steps[0]"),
        (json!({"name": "a", "steps": [{"run": "a\0"}]}), "steps[0].run"),
        (json!({"name": "a", "steps": [{"copy": {"path": "a", "file": digest_of(b"unsent")}}]}), "steps"),
        (json!({"name": "a", "steps": vec![json!({"user": "a"}); 201]}), "steps"),
    ] {
        assert_eq!(api.post("/v1/templates", bad).await.problem(422, "invalid_request")["field"], field);
    }

    let first = build(api, request("1")).await;
    mentions(&first["log"], "made mint\n");
    assert_eq!((&first["version"], &first["image_digest"]), (&json!(1), &json!(digest_of(&image.manifest()))));
    assert!(!stack.history(&format!("template-{}", first["id"].as_str().unwrap())).contains("FLAVOUR"));
    let one = api.sandbox(json!({"template": "app"})).await;
    assert_eq!((&one.created["template"], &one.created["resources"]["memory_mib"]), (&json!("app"), &json!(256)));
    let seen = one
        .sh("echo $FLAVOUR $PATH $PWD $(id -un); stat -c '%U %a' conf/a.txt; cat conf/a.txt; [ ! -e /bin/ln ]")
        .await;
    assert_eq!(seen, "mint /opt:/bin /srv/new app\napp 600\n$A\n");

    // A change keeps the steps before it, and going back makes the name mean the earlier version again.
    let second = build(api, request("2")).await;
    assert_eq!((&second["version"], sandboxes_of(api, &second).await.len()), (&json!(2), 0));
    let two = api.sandbox(json!({"template": "app"})).await;
    assert_eq!(two.sh("echo $LAST; cat stamp").await, format!("2\n{}", one.sh("cat stamp").await));
    let again = api.post_once("/v1/templates", "k", request("1")).await.json(202);
    assert_eq!((&again["id"], &again["state"]), (&first["id"], &json!("ready")));
    api.post_once("/v1/templates", "k", request("2")).await.problem(409, "idempotency_conflict");
    assert_eq!(api.get("/v1/templates/app").await.json(200)["version"], 1);

    // A moved tag is a new input. A failed version changes nothing, and is tried again.
    let plain = json!({"name": "plain", "image": reference});
    assert_eq!(build(api, plain.clone()).await["registry_secret"], "registry");
    registry.push("acme/app:1", &image.clone().layer(Layer::empty().file("moved", ""))).await;
    assert_eq!(build(api, plain).await["version"], 2);
    let broken = json!({"name": "app", "template": "plain", "steps": [{"run": "cat /moved && exit 7"}]});
    let failed = attempt(api, broken.clone()).await;
    assert_eq!(failed["failure_detail"], "step 1 of 1: the command exited with 7");
    api.post("/v1/sandboxes", json!({"template": "app@3"})).await.problem(409, "not_ready");
    assert_eq!(api.post("/v1/templates", broken).await.json(202)["version"], 4);
    assert_eq!(api.get("/v1/templates/app").await.json(200)["version"], 1);

    let other = stack.api.neighbour().await;
    assert_eq!(other.items("/v1/templates").await.len(), 0);
    for name in [&first["id"], &json!("app@1")] {
        other.post("/v1/sandboxes", json!({"template": name})).await.problem(404, "template_not_found");
        other.post("/v1/templates", json!({"name": "b", "template": name})).await.problem(404, "template_not_found");
    }
    other.get(&format!("{}/logs", path(&first))).await.problem(404, "template_not_found");
    other.delete(&path(&first)).await.problem(404, "template_not_found");

    for _ in 0..2 {
        api.delete("/v1/templates/app@1").await.bytes(204);
    }
    assert_eq!(api.get("/v1/templates/app").await.json(200)["version"], 2);
    api.delete("/v1/templates/app").await.bytes(204);
    api.post("/v1/sandboxes", json!({"template": "app"})).await.problem(404, "template_not_found");
    assert_eq!((one.sh("echo $LAST").await.as_str(), &one.record().await["template"]), ("1\n", &json!("app")));
    until("the builds' sandboxes have stopped", async || {
        api.items("/v1/sandboxes?state=starting,running").await.len() == 2
    })
    .await;
    until("the audit log has the builds", async || api.items("/v1/audit?kind=template.built").await.len() == 4).await;
    assert!(!stack.process.log().contains(PASSWORD));
}

#[tokio::test]
async fn a_build_on_base_obeys_the_policy_and_its_service_is_up_in_every_sandbox() {
    let mock = Mock::start(&["files.test"], Router::new().route("/tool", get("the tool"))).await;
    let stack = stack_with(mock.args()).await;
    let api = &stack.api;
    let request = json!({
        "name": "served",
        "resources": {"memory_mib": 512},
        "steps": [{"run": "curl -fsS -o tool https://files.test/tool"}],
        "start": {
            "command": "date +%N >began; exec python3 -m http.server 8000",
            "ready": "curl -fs localhost:8000/began",
        },
    });
    mentions(&attempt(api, request.clone()).await["failure_detail"], "denied a request to files.test");
    stack.set_policy(json!({"rules": [{"effect": "allow", "host": "files.test"}]})).await;
    build(api, request).await;

    let cold = api.sandbox(json!({"template": "served", "manifest": {"env": {"MINE": "1"}}})).await;
    let ask = "curl -fsS localhost:8000/tool localhost:8000/began https://files.test/tool";
    let answer = cold.sh(ask).await;
    assert!(answer.starts_with("the tool") && answer.ends_with("\nthe tool"), "{answer}");
    assert_eq!(cold.sh("echo $MINE $PWD $(id -un)").await, "1 /workspace user\n");
    let pool = api.post("/v1/pools", json!({"template": "served"})).await.json(201);
    pools::holds(api, &pool, 1).await;
    let warm = api.sandbox(json!({"template": "served"})).await;
    assert_eq!((&warm.created["warm"], warm.sh(ask).await), (&json!(true), answer));
    let larger = api.post("/v1/sandboxes", json!({"template": "served", "resources": {"memory_mib": 1024}})).await;
    assert_eq!(larger.problem(422, "invalid_request")["field"], "resources");

    let with = |start| attempt(api, json!({"name": "unready", "template": "served", "start": start}));
    let (exits, never) = tokio::join!(
        with(json!({"command": "echo no config; exit 3", "ready": "false"})),
        with(json!({"command": "sleep 600", "ready": "false", "timeout_seconds": 0.5})),
    );
    assert_eq!(exits["failure_detail"], "the start command: the command exited with 3");
    mentions(&exits["log"], "no config\n");
    mentions(&never["failure_detail"], "`start.ready` did not succeed");

    api.delete("/v1/templates/served").await.bytes(204);
    for sandbox in [cold, warm] {
        sandbox.relayed.delete("").await.bytes(204);
    }
    let held = "SELECT count(*) FROM snapshots s JOIN templates t ON s.template = t.id WHERE t.name = 'served' AND s.state = 'ready'";
    let mut database = stack.database().await;
    eventually("the deleted version's snapshot is let go", async || {
        (sqlx::query_scalar::<_, i64>(held).fetch_one(&mut database).await.unwrap() == 0).then_some(())
    })
    .await;
}
