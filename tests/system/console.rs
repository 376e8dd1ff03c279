//! What the server does for the console: sessions, its files, and the figures for its charts.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Browser, Reply, Stack, scratch_dir, until};

#[tokio::test]
async fn a_session_stands_for_its_keys_and_no_other_origin_can_use_it() {
    let stack = Stack::start().await;
    let sandbox = stack.sandbox(json!({})).await;
    let (execs, run) = (format!("/v1/sandboxes/{}/execs", sandbox.id), json!({"command": "echo hi"}));
    let mut browser = Browser::new(&stack.api.base);
    assert_eq!(browser.get("/v1/session").await.json(200)["signed_in"], false);
    browser.post("/v1/session", json!({"api_key": "wrong"})).await.problem(401, "unauthenticated");

    let printed = stack.cli().arg("console").output().unwrap().stdout;
    let link = json!({"link": String::from_utf8(printed).unwrap().trim().split_once("/#link=").unwrap().1});
    Reply::to(browser.request(Method::POST, "/v1/session").json(&link)).await.problem(403, "forbidden");
    let signed_in = browser.post("/v1/session", link.clone()).await;
    assert!(signed_in.header("set-cookie").unwrap().ends_with("HttpOnly; SameSite=Strict"));
    assert_eq!(signed_in.json(200)["teams"][0]["role"], "admin");
    Browser::new(&stack.api.base).post("/v1/session", link).await.problem(401, "unauthenticated");
    assert_eq!(browser.post(&execs, run.clone()).await.json(200)["stdout"], "hi\n");

    Reply::to(browser.request(Method::POST, &execs).json(&run)).await.problem(403, "forbidden");
    for (name, value) in [("origin", "http://127.0.0.1:1"), ("origin", "null"), ("sec-fetch-site", "same-site")] {
        Reply::to(browser.request(Method::GET, &execs).header(name, value)).await.problem(403, "forbidden");
    }
    Reply::to(browser.request(Method::GET, &execs).header("origin", &stack.api.base)).await.json(200);
    browser.get(&format!("/v1/sandboxes/{}/ports/8000/x", sandbox.id)).await.problem(401, "unauthenticated");
    browser.post("/v1/session/links", json!({})).await.problem(401, "unauthenticated");
    browser.get("/v1/tenants?pinfold_team=operator").await.problem(401, "unauthenticated");

    let team = stack.api.post("/v1/teams", json!({"name": "other"})).await.json(201);
    let key = stack.api.post("/v1/api-keys", json!({"team_id": team["id"], "role": "viewer"})).await.json(201);
    let as_other = format!("?pinfold_team={}", team["id"].as_str().unwrap());
    browser.get(&format!("/v1/me{as_other}")).await.problem(401, "unauthenticated");
    let mut earlier = browser.clone();
    browser.post("/v1/session", json!({"api_key": key["api_key"]})).await.json(200);
    let session = browser.post("/v1/session", json!({"api_key": stack.setting("operator_key")})).await.json(200);
    assert_eq!((session["teams"].as_array().unwrap().len(), &session["operator"]), (2, &json!(true)));
    earlier.get("/v1/me").await.problem(401, "unauthenticated");
    browser.get("/v1/tenants?limit=1&pinfold_team=operator").await.json(200);
    assert_eq!(browser.get(&format!("/v1/sandboxes{as_other}")).await.json(200)["items"], json!([]));
    browser.post(&format!("/v1/sandboxes{as_other}"), json!({})).await.problem(403, "forbidden");

    stack.api.delete(&format!("/v1/api-keys/{}", key["id"].as_str().unwrap())).await.bytes(204);
    browser.get(&format!("/v1/me{as_other}")).await.problem(401, "unauthenticated");
    Reply::to(browser.request(Method::DELETE, "/v1/session").header("pinfold-csrf", "1")).await.bytes(204);
    browser.get("/v1/me").await.problem(401, "unauthenticated");
}

#[tokio::test]
async fn the_page_is_served_under_a_strict_policy_and_charts_have_their_figures() {
    let files = scratch_dir();
    let dist = files.path().join("dist");
    let stack = Stack::with(&["--pool-size", "0", "--console-dir", dist.to_str().unwrap()]).await;
    let mut browser = Browser::new(&stack.api.base);
    assert!(String::from_utf8_lossy(&browser.get("/").await.bytes(200)).contains("scripts/build-console"));

    fs::create_dir_all(dist.join("assets")).unwrap();
    for (path, text) in [("dist/index.html", "__CSP_NONCE__"), ("dist/assets/a.js", "1"), ("private.js", "2")] {
        fs::write(files.path().join(path), text).unwrap();
    }
    let open = async |path| Reply::to(browser.request(Method::GET, path).header("accept", "text/html")).await;
    let (page, again) = (open("/sandboxes/x").await, open("/").await);
    let (policy, nonce) = (page.header("content-security-policy").unwrap(), page.bytes(200));
    assert!(policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"), "{policy}");
    assert!(policy.contains(&format!("'nonce-{}'", String::from_utf8_lossy(&nonce))) && nonce != again.bytes(200));
    open("/v1/nothing").await.problem(404, "not_found");
    open("/healthz").await.json(200);
    assert_eq!(browser.get("/assets/a.js").await.bytes(200), "1");
    for path in ["/assets/b.js", "/..%2fprivate.js", &format!("/{}/private.js", files.path().display())] {
        browser.get(path).await.problem(404, "not_found");
    }

    let (sandbox, released) = (stack.sandbox(json!({})).await, stack.sandbox(json!({})).await);
    stack.api.delete(&format!("/v1/sandboxes/{}", released.id)).await;
    released.stopped().await;
    stack.api.get(&format!("/v1/sandboxes/{}/metrics", released.id)).await.json(409);
    sandbox.sh("curl -s http://denied.test/ || true").await;
    sandbox.relayed.post("/execs", json!({"command": "while :; do :; done", "background": true})).await;
    until("a sample shows the work", async || {
        let metrics = sandbox.relayed.get("/metrics").await.json(200);
        let is_busy = |it: &Value| it["cpus"].as_f64().unwrap() > 0.1 && it["memory_bytes"].as_u64().unwrap() > 0;
        metrics["samples"].as_array().unwrap().last().is_some_and(is_busy)
    })
    .await;
    let points = async || stack.api.get("/v1/stats").await.json(200)["points"].as_array().unwrap().clone();
    let sum = |points: &[Value], field: &str| points.iter().map(|point| point[field].as_u64().unwrap()).sum::<u64>();
    until("the denial is counted", async || sum(&points().await, "denied") == 1).await;
    let points = points().await;
    assert_eq!((points.len(), sum(&points, "created")), (60, 2));
    assert_eq!((&points[0]["running"], &points[59]["running"]), (&json!(0), &json!(1)));
    assert!(points.iter().any(|point| point["create_p50_seconds"].as_f64().is_some_and(|seconds| seconds > 0.0)));
    stack.api.get("/v1/stats?window_seconds=1").await.json(422);
}
