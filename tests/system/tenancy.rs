//! Tenants, teams, keys and quotas.

use futures::future::join_all;
use serde_json::json;

use crate::harness::Stack;

#[tokio::test]
async fn teams_and_keys_are_made_once_and_keys_are_never_stored_in_the_clear() {
    let stack = Stack::with(&["--pool-size", "0"]).await;
    let tenant = stack.operator.post_once("/v1/tenants", "k", json!({"name": "acme"})).await.json(201);
    assert_eq!(stack.operator.post_once("/v1/tenants", "k", json!({"name": "acme"})).await.json(201), tenant);
    stack.operator.post_once("/v1/tenants", "k", json!({"name": "other"})).await.problem(409, "idempotency_conflict");
    assert_eq!(stack.operator.items("/v1/tenants").await.len(), 2);

    let admin = stack.api.using(tenant["api_key"].as_str());
    let me = json!({"tenant_id": tenant["id"], "team_id": tenant["team_id"], "role": "admin"});
    assert_eq!(admin.get("/v1/me").await.json(200), me);

    let name = "data'); DROP TABLE teams; -- ü";
    let team = admin.post_once("/v1/teams", "k", json!({"name": name})).await.json(201);
    assert_eq!(team["name"], name);
    assert_eq!(admin.post_once("/v1/teams", "k", json!({"name": name})).await.json(201), team);
    assert_eq!(
        admin.post("/v1/teams", json!({"name": name})).await.problem(409, "name_taken")["existing_id"],
        team["id"]
    );

    let request = json!({"team_id": team["id"], "role": "admin", "name": "ci"});
    let key = admin.post_once("/v1/api-keys", "k", request.clone()).await.json(201);
    assert_eq!(admin.post_once("/v1/api-keys", "k", request).await.json(201), key);
    let secret = key["api_key"].as_str().unwrap();
    assert!(secret.len() == 43 && secret.starts_with("pf_"));
    let lesser_admin = admin.using(Some(secret));
    assert_eq!(lesser_admin.items("/v1/teams").await, [team]);
    lesser_admin.post("/v1/teams", json!({"name": "third"})).await.problem(403, "forbidden");
    lesser_admin.post("/v1/api-keys", json!({"team_id": tenant["team_id"]})).await.problem(404, "not_found");

    let dump =
        "SELECT (SELECT string_agg(k::text, '') FROM api_keys k) || string_agg(i::text, '') FROM idempotency_keys i";
    let stored: String = sqlx::query_scalar(dump).fetch_one(&mut stack.database().await).await.unwrap();
    let listed = serde_json::to_string(&admin.items("/v1/api-keys").await).unwrap();
    for place in [stored, listed, stack.process.log()] {
        assert!(!place.contains(secret) && !place.contains(&hex::encode(secret)));
    }

    admin.delete(&format!("/v1/api-keys/{}", key["id"].as_str().unwrap())).await.bytes(204);
    lesser_admin.get("/v1/me").await.problem(401, "unauthenticated");
    let last = admin.items("/v1/api-keys").await.remove(0);
    admin.delete(&format!("/v1/api-keys/{}", last["id"].as_str().unwrap())).await.problem(409, "last_admin_key");
}

#[tokio::test]
async fn quotas_hold_in_every_dimension_and_under_a_burst() {
    let stack = Stack::start().await;
    let me = stack.api.get("/v1/me").await.json(200);
    let team_quota = format!("/v1/teams/{}/quota", me["team_id"].as_str().unwrap());

    stack.api.put(&team_quota, json!({"sandboxes": 2})).await.json(200);
    let replies = join_all((0..12).map(|_| stack.api.post("/v1/sandboxes", json!({})))).await;
    let (granted, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 201);
    assert_eq!(granted.len(), 2);
    for reply in refused {
        reply.problem(429, "quota_exceeded");
        assert!(reply.header("retry-after").is_some());
    }
    let used = json!({"sandboxes": 2, "cpus": 2.0, "memory_mib": 2048, "disk_mib": 8192, "gpus": 0});
    assert_eq!(stack.api.get(&team_quota).await.json(200)["used"], used);

    for (dimension, limit) in [("cpus", json!(2.5)), ("memory_mib", json!(3000)), ("disk_mib", json!(12_000))] {
        stack.api.put(&team_quota, json!({dimension: limit})).await.json(200);
        let problem = stack.api.post_once("/v1/sandboxes", "later", json!({})).await.problem(429, "quota_exceeded");
        assert!(problem["detail"].as_str().unwrap().contains(dimension), "{problem}");
    }
    // A release frees the quota, and the refusals were not remembered under the key.
    stack.api.delete(&format!("/v1/sandboxes/{}", granted[0].json(201)["id"].as_str().unwrap())).await.bytes(204);
    stack.api.post_once("/v1/sandboxes", "later", json!({})).await.json(201);

    // The tenant's ceiling counts all of its teams, whatever their own quotas say.
    let tenant_quota = format!("/v1/tenants/{}/quota", me["tenant_id"].as_str().unwrap());
    stack.operator.put(&tenant_quota, json!({"sandboxes": 2})).await.json(200);
    let team = stack.api.post("/v1/teams", json!({"name": "second", "quota": {"sandboxes": 9}})).await.json(201);
    let key = stack.api.post("/v1/api-keys", json!({"team_id": team["id"]})).await.json(201);
    let refusal = stack.api.using(key["api_key"].as_str()).post("/v1/sandboxes", json!({})).await;
    assert!(refusal.problem(429, "quota_exceeded")["detail"].as_str().unwrap().contains("tenant's quota"));
}

#[tokio::test]
async fn a_tenant_s_keys_share_its_rate_and_its_stuck_requests_hold_up_no_other_tenant() {
    let stack = Stack::with(&["--pool-size", "0", "--rate-limit", "10"]).await;
    let other = stack.operator.post("/v1/tenants", json!({"name": "other"})).await.json(201);
    let other = stack.api.using(other["api_key"].as_str());
    let second = stack.api.post("/v1/api-keys", json!({})).await.json(201);
    let keys = [stack.api.clone(), stack.api.using(second["api_key"].as_str())];
    for api in keys.iter().chain([&other]) {
        api.get("/v1/me").await.json(200);
    }

    let mut database = stack.database().await;
    sqlx::raw_sql("BEGIN; LOCK run_states").execute(&mut database).await.unwrap();
    // Neither key passes the burst alone, and those that are let in outnumber the server's connections.
    let flood = keys.iter().flat_map(|api| (0..18).map(|_| api.clone()));
    let mut flood: tokio::task::JoinSet<_> = flood.map(|api| async move { api.get("/v1/run-states").await }).collect();
    let refusal = flood.join_next().await.unwrap().unwrap().problem(429, "rate_limited");
    assert!(refusal["detail"].as_str().unwrap().contains("this tenant"), "{refusal}");
    other.get("/v1/sandboxes").await.json(200);

    sqlx::raw_sql("COMMIT").execute(&mut database).await.unwrap();
    let statuses: std::collections::BTreeSet<_> = flood.join_all().await.iter().map(|reply| reply.status).collect();
    assert_eq!(statuses, [200, 429].into());
}
