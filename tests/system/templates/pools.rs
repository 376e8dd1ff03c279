//! Pools of a team's templates.

use serde_json::{Value, json};

use super::{build, stack_with, upload};
use crate::{
    harness::{Api, until},
    images::rig::TestImage,
};

fn path(pool: &Value) -> String {
    format!("/v1/pools/{}", pool["id"].as_str().unwrap())
}

pub async fn holds(api: &Api, pool: &Value, ready: u32) {
    until("the pool is full", async || api.get(&path(pool)).await.json(200)["ready"] == ready).await;
}

#[tokio::test]
async fn a_pool_follows_its_template_and_serves_only_its_team() {
    let stack = stack_with(Vec::new()).await;
    let (api, other) = (&stack.api, &stack.api.neighbour().await);
    let image = TestImage::with_shell().config(json!({"Env": ["FLAVOUR=mint"], "WorkingDir": "/srv/new"}));
    let bytes = image.archive("docker-archive");
    let archive = upload(api, bytes.clone()).await;
    let version = |number: &str| json!({"name": "app", "archive": archive, "steps": [{"env": {"V": number}}]});
    let take = async |api: &Api| {
        let sandbox = api.sandbox(json!({"template": "app"})).await;
        (sandbox.created["warm"] == true, sandbox.sh("echo $FLAVOUR $PWD $V").await)
    };

    build(api, version("1")).await;
    let pool = api.post("/v1/pools", json!({"template": "app", "min": 2})).await.json(201);
    assert_eq!((&pool["template"], &pool["max"], &pool["follows"]), (&json!("app"), &json!(2), &json!(true)));
    assert_eq!(
        api.post("/v1/pools", json!({"template": "app@1"})).await.problem(409, "name_taken")["existing_id"],
        pool["id"]
    );
    holds(api, &pool, 2).await;
    assert_eq!(take(api).await, (true, "mint /srv/new 1\n".into()));

    other.post("/v1/templates", version("theirs")).await.problem(422, "invalid_request");
    upload(other, bytes).await;
    build(other, version("theirs")).await;
    assert_eq!(take(other).await, (false, "mint /srv/new theirs\n".into()));
    assert!(other.items("/v1/pools").await.iter().all(|pool| pool["template"] == "base"));
    other.patch(&path(&pool), json!({"min": 0})).await.problem(404, "not_found");
    other.delete(&path(&pool)).await.problem(404, "not_found");

    build(api, version("2")).await;
    assert_eq!(take(api).await.1, "mint /srv/new 2\n");
    holds(api, &pool, 2).await;
    assert_eq!(take(api).await, (true, "mint /srv/new 2\n".into()));
    let pinned = api.patch(&path(&pool), json!({"template": "app@1", "max": 1})).await.json(200);
    assert_eq!((&pinned["template_version"], &pinned["min"], &pinned["ready"]), (&json!(1), &json!(1), &json!(0)));
    build(api, version("3")).await;
    assert_eq!(api.get(&path(&pool)).await.json(200)["template_version"], 1);

    build(api, json!({"name": "more", "template": "app"})).await;
    api.post("/v1/pools", json!({"template": "more", "min": 0, "max": 64})).await.problem(409, "limit_reached");
    let quota = format!("/v1/teams/{}/quota", pool["team_id"].as_str().unwrap());
    api.put(&quota, json!({"memory_mib": 4096})).await.bytes(200);
    api.post("/v1/pools", json!({"template": "more", "min": 0, "max": 4})).await.problem(429, "quota_exceeded");
    let small = json!({"template": "more", "min": 0, "max": 4, "resources": {"memory_mib": 128}});
    api.delete(&path(&api.post("/v1/pools", small).await.json(201))).await.bytes(204);

    api.delete("/v1/templates/app@1").await.bytes(204);
    let left = api.items("/v1/pools").await;
    assert_eq!(left.len(), 1);
    api.delete(&path(&left[0])).await.problem(403, "forbidden");
    until("the pools' stock is gone", async || stack.operator.items("/v1/workers").await[0]["used"]["sandboxes"] == 4)
        .await;
}
