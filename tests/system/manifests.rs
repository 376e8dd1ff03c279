//! Manifests: inputs, presets and allowed programs.

use std::fs;

use serde_json::{Value, json};

use crate::{
    harness::{Stack, until},
    volumes::cli,
};

fn with_inputs(inputs: Value) -> Value {
    json!({"manifest": {"inputs": inputs}})
}

#[tokio::test]
async fn inputs_are_the_teams_own_read_only_and_kept_while_a_sandbox_has_them() {
    let stack = Stack::with(&["--pool-size", "0"]).await;
    let api = &stack.api;
    let mut large = vec![0u8; 12 << 20];
    rand::fill(&mut large[..]);
    let stored = api.put_bytes("/v1/inputs/set/deep/large.bin", large.clone()).await.json(200);
    assert_eq!((&stored["name"], &stored["size"]), (&json!("set/deep/large.bin"), &json!(large.len())));
    assert!(api.get("/v1/inputs/set%2Fdeep%2Flarge.bin").await.bytes(200) == large);
    for (name, content) in [("set/a%20%25%23%C3%BC.txt", "odd"), ("set/empty", ""), ("set2", "single")] {
        api.put_bytes(&format!("/v1/inputs/{name}"), content).await.json(200);
    }
    assert_eq!(api.items("/v1/inputs?path=set").await.len(), 3);
    for clash in ["set", "set2/below"] {
        api.put_bytes(&format!("/v1/inputs/{clash}"), "").await.problem(409, "file_exists");
    }
    api.put_bytes("/v1/inputs/a%2F..%2Fb", "").await.problem(422, "invalid_request");

    let sandbox = api.sandbox(with_inputs(json!([{"name": "set"}, {"name": "set2", "path": "one.txt"}]))).await;
    assert_eq!(sandbox.created["manifest"]["inputs"][0]["files"], 3);
    let seen = sandbox.sh("cat one.txt /inputs/set/a* /inputs/set/empty; sha256sum </inputs/set/deep/large.bin").await;
    assert_eq!(seen, format!("singleodd{}  -\n", stored["sha256"].as_str().unwrap()));
    assert_eq!(sandbox.sh("ls /inputs/set").await, "a %#ü.txt\ndeep\nempty\n");
    let changes = "for f in one.txt /inputs/set/empty /.pinfold/mounts/*/empty; do echo x >>$f; chmod 777 $f; done";
    let refused = sandbox.exec(json!({"command": changes, "user": "root"})).await;
    assert!(refused["stderr"].as_str().unwrap().contains("Read-only file system"), "{refused}");
    assert_eq!(sandbox.sh("stat -c '%a %s' one.txt /inputs/set/empty").await, "555 6\n555 0\n");

    sandbox.sh("mkdir -p out/sub && echo r >out/sub/result && echo l >'log#1'").await;
    let collected = sandbox.relayed.post("/artifacts", json!({"paths": ["out", "log#1"]})).await;
    assert!(collected.status < 300, "{:?}", collected.body);
    until("the artifacts are stored", async || sandbox.relayed.items("/artifacts").await.len() == 2).await;
    let artifacts = json!([{"artifacts_of": sandbox.id, "path": "/all"}, {"artifacts_of": sandbox.id, "name": "out"}]);
    let next = api.sandbox(with_inputs(artifacts.clone())).await;
    assert_eq!(next.sh("cat /all/log#1 /all/out/sub/result /inputs/out/sub/result").await, "l\nr\nr\n");

    let other_team = api.neighbour().await;
    assert!(other_team.items("/v1/inputs").await.is_empty());
    other_team.get("/v1/inputs/set2").await.problem(404, "not_found");
    other_team.delete("/v1/inputs/set2").await.problem(404, "not_found");
    for inputs in [json!([{"name": "set2"}]), artifacts] {
        other_team.post("/v1/sandboxes", with_inputs(inputs)).await.problem(404, "not_found");
    }
    for bad in [json!([{}]), json!([{"artifacts_of": "../x"}]), json!([{"name": "set"}, {"name": "set"}])] {
        api.post("/v1/sandboxes", with_inputs(bad)).await.problem(422, "invalid_request");
    }

    let local = stack.home.path().join("reports");
    fs::create_dir_all(local.join("q3")).unwrap();
    fs::write(local.join("q3/sales.csv"), "1,2\n").unwrap();
    cli(&stack, &["input", "put", local.to_str().unwrap()]);
    assert_eq!(cli(&stack, &["input", "get", "reports/q3/sales.csv"]), "1,2\n");
    assert_eq!(cli(&stack, &["run", "--input", "reports/q3:/in", "cat", "/in/sales.csv"]), "1,2\n");
    cli(&stack, &["input", "put", local.join("q3/sales.csv").to_str().unwrap(), "unused"]);
    api.put_bytes("/v1/inputs/set3", "nightly").await.json(200);
    let task = json!({"sandbox": with_inputs(json!([{"name": "set3"}])), "steps": [{"command": "true"}]});
    api.post("/v1/triggers", json!({"kind": "cron", "schedule": "@daily", "enabled": false, "task": task}))
        .await
        .json(201);
    for name in ["set", "set2", "set3", "reports", "unused"] {
        cli(&stack, &["input", "rm", "-r", name]);
    }
    assert!(api.items("/v1/inputs").await.is_empty());

    // Housekeeping is brought forward, rather than waited for.
    let me = api.get("/v1/me").await.json(200);
    let [tenant, team] = ["tenant_id", "team_id"].map(|id| me[id].as_str().unwrap());
    let objects = stack.data_dir().join("objects").join(tenant).join(team).join("inputs");
    let mut database = stack.database().await;
    until("only the sandbox's and trigger's inputs are left", async || {
        sqlx::query("UPDATE inputs SET collect_after = now()").execute(&mut database).await.unwrap();
        fs::read_dir(&objects).unwrap().count() <= 5
    })
    .await;
    let kept = sqlx::query_scalar("SELECT count(*) FROM inputs WHERE name LIKE 'set%'").fetch_one(&mut database).await;
    assert_eq!(kept.ok(), Some(5i64));
}

#[tokio::test]
async fn presets_give_way_to_the_callers_fields_and_only_allowed_programs_start() {
    let stack = Stack::start().await;
    let api = &stack.api;
    let presets = api.items("/v1/manifest-presets").await;
    assert_eq!(
        presets.iter().map(|preset| &preset["name"]).collect::<Vec<_>>(),
        ["coding", "file-processing", "preview"]
    );
    let unknown = api.post("/v1/sandboxes", json!({"manifest": {"preset": "none"}})).await;
    assert_eq!(unknown.problem(422, "invalid_request")["field"], "manifest.preset");

    api.pool_holds(1).await;
    let manifest = json!({"preset": "coding", "env": {"GIT_AUTHOR_NAME": "Ann"}, "allowed_programs": ["git", "wc"]});
    let sandbox = api.sandbox(json!({"manifest": manifest})).await;
    assert_eq!(sandbox.created["warm"], true);
    assert_eq!(sandbox.created["manifest"]["env"]["PAGER"], "cat");
    let commit = "git init -q . && git commit -q --allow-empty -m 'a; rm' && git log --format='%an, %cn'";
    assert_eq!(sandbox.sh(commit).await, "Ann, Pinfold agent\n");
    assert_eq!(sandbox.sh("git log --oneline 2>&1 | wc -l").await, "1\n");
    assert_eq!(sandbox.exec(json!({"argv": ["git", "status"]})).await["exit_code"], 0);
    for refused in [
        json!({"argv": ["touch", "made"]}),
        json!({"argv": ["./git"]}),
        json!({"argv": ["bash"], "pty": true}),
        json!({"command": "git status; touch made"}),
        json!({"command": "git $(touch made)"}),
    ] {
        sandbox.direct.post("/execs", refused.clone()).await.problem(403, "program_not_allowed");
        sandbox.relayed.post("/execs", refused).await.problem(403, "program_not_allowed");
    }
    sandbox.direct.get("/files?path=made").await.problem(404, "file_not_found");

    // As Notepad saves it.
    let file = stack.home.path().join("manifest.yaml");
    let yaml =
        "\u{feff}preset: file-processing\r\nenv: {A: 1, B: file}\r\nfiles:\r\n  - {path: a.txt, content: hi}\r\n";
    fs::write(&file, yaml).unwrap();
    let args = ["run", "--manifest", file.to_str().unwrap(), "-e", "B=flag", "--allow-program", "cat", "-c"];
    assert_eq!(cli(&stack, &[&args[..], &["cat a.txt; echo \" $A $B $PWD\""]].concat()), "hi 1 flag /outputs\n");
}
