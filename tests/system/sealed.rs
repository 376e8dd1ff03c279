//! Sealed sandboxes.

pub mod client;

use std::{fs, io::Write, process::Stdio};

use pinfold_protocol::{
    grpc,
    guest::{
        Access, ConfigureRequest, Empty, InlineFile, NetworkSetup, SealRequest, control_client::ControlClient,
        network_client::NetworkClient, processes_client::ProcessesClient, setup_client::SetupClient,
    },
    link::{End, Link, Service},
};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ED25519, PublicKeyData};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::UnixListener};

use self::client::{connect, der, run, start};
use crate::harness::{Api, Mock, Sandbox, Split, Stack, eventually, until};

fn p256() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}

async fn seal(api: &Api, key: &KeyPair, mut request: Value) -> (Sandbox, Value) {
    request["client_public_key"] = key.public_key_pem().into();
    let sandbox = api.sandbox(request).await;
    let guest_key = sandbox.created["guest_public_key"].clone();
    (sandbox, guest_key)
}

#[tokio::test]
async fn only_the_holder_of_the_key_gets_in() {
    let stack = Stack::start().await;
    stack.api.pool_holds(1).await;
    let (key, stranger) = (KeyPair::generate_for(&PKCS_ED25519).unwrap(), p256());
    let manifest = json!({"manifest": {"files": [{"path": "a", "content": "given"}]}});
    let (sandbox, guest_key) = seal(&stack.api, &key, manifest).await;
    assert_eq!((&sandbox.created["warm"], &sandbox.created["sealed"]), (&json!(true), &json!(true)));
    assert_eq!(sandbox.record().await["guest_public_key"], guest_key);
    let (other, other_key) = seal(&stack.api, &stranger, json!({})).await;
    assert_ne!(other_key, guest_key);

    for route in [&sandbox.direct, &sandbox.relayed] {
        assert_eq!(run(&connect(route, &key, &guest_key), "cat a", None).await.unwrap(), "given");
        run(&connect(route, &stranger, &guest_key), "touch intruder", None).await.unwrap_err();
        run(&connect(route, &key, &other_key), "touch misled", None).await.unwrap_err();
    }
    run(&connect(&other.direct, &key, &other_key), "true", None).await.unwrap_err();

    let spec = stack.api.get("/v1/openapi.json").await.json(200);
    let open = ["", "/token", "/resume", "/sealed"];
    let mut refused = 0;
    for (path, item) in spec["paths"].as_object().unwrap() {
        let Some(path) = path.strip_prefix("/v1/sandboxes/{id}").filter(|path| !open.contains(path)) else { continue };
        let path = path
            .replace("{exec}", &format!("exe{}", "a".repeat(26)))
            .replace("{port}", "80")
            .replace("{context}", "default");
        for (method, operation) in item.as_object().unwrap() {
            let is_data = ["code", "execs", "files", "ports"].contains(&operation["tags"][0].as_str().unwrap());
            // The rest read the server's own records.
            let routes =
                [(&sandbox.relayed, is_data || method == "post" && !path.contains("link")), (&sandbox.direct, is_data)];
            for (route, _) in routes.into_iter().filter(|(_, reaches_in)| *reaches_in) {
                let reply = route.request(method.to_uppercase().parse().unwrap(), &path).send().await.unwrap();
                let code = reply.headers().get("pinfold-problem").cloned();
                assert_eq!(
                    (reply.status().as_u16(), code.unwrap().to_str().unwrap()),
                    (409, "sandbox_sealed"),
                    "{path}"
                );
                refused += 1;
            }
        }
    }
    assert!(refused > 50, "{refused}");

    let channel = connect(&sandbox.direct, &key, &guest_key);
    run(&channel, "export CARRIED=on", Some("a")).await.unwrap();
    assert_eq!(run(&channel, "ls; echo $CARRIED", Some("b")).await.unwrap(), "a\non\n");
    let kinds = eventually("the connections are in the audit log", async || {
        let events = stack.api.items(&format!("/v1/audit?sandbox_id={}", sandbox.id)).await;
        let kinds: Vec<_> = events.iter().map(|event| event["kind"].as_str().unwrap().to_owned()).collect();
        (kinds.iter().filter(|kind| *kind == "sandbox.dialled").count() >= 7).then_some(kinds)
    });
    assert!(kinds.await.iter().all(|kind| kind.starts_with("sandbox.")));

    stack.sandbox(json!({})).await.direct.get("/sealed").await.problem(409, "sandbox_not_sealed");
    sandbox.direct.get("/sealed").await.problem(400, "malformed_request");
    for (field, mut request) in [
        ("client_public_key", json!({"client_public_key": key.serialize_pem()})),
        ("on_expiry", json!({"on_expiry": "pause"})),
        ("idle_pause_seconds", json!({"idle_pause_seconds": 5})),
        ("budget.on_exceeded", json!({"budget": {"cpu_seconds": 5, "on_exceeded": "pause"}})),
        ("manifest.allowed_programs", json!({"manifest": {"allowed_programs": ["ls"]}})),
    ] {
        request.as_object_mut().unwrap().entry("client_public_key").or_insert(key.public_key_pem().into());
        assert_eq!(stack.api.post("/v1/sandboxes", request).await.problem(422, "invalid_request")["field"], field);
    }
    let task =
        json!({"sandbox": {"client_public_key": key.public_key_pem()}, "steps": [{"name": "a", "command": "true"}]});
    stack.api.post("/v1/tasks", task).await.problem(422, "invalid_request");
}

/// While the worker is down, the test takes its place on the sandbox's link.
#[tokio::test]
async fn not_even_a_worker_can_set_up_again_and_its_restart_keeps_the_seal() {
    let mut split = Split::start(&[], &[]).await;
    let key = p256();
    let (sandbox, guest_key) = seal(&split.api, &key, json!({})).await;
    let channel = connect(&sandbox.direct, &key, &guest_key);
    // Its process keeps the sandbox from being frozen.
    run(&channel, "echo mine >secret; sleep 600 >/dev/null 2>&1 &", None).await.unwrap();
    split.worker.kill();

    let worker = split.operator.items("/v1/workers").await.remove(0);
    let socket = format!("/run/pinfold/{}/{}/link/socket", worker["id"].as_str().unwrap(), sandbox.id);
    fs::remove_file(&socket).unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let link = Link::establish(listener.accept().await.unwrap().0, End::WorkerToGuest, async |_, _| {}).await.unwrap();
    let mut setup = SetupClient::new(grpc::channel(&link, Service::Setup));
    for offered in [p256().subject_public_key_info(), key.subject_public_key_info()] {
        setup.seal(SealRequest { client_public_key: offered.into() }).await.unwrap_err();
    }
    let files = vec![InlineFile { path: "/workspace/planted".into(), ..<_>::default() }];
    setup.configure(ConfigureRequest { files: files.clone(), ..<_>::default() }).await.unwrap_err();
    for service in [Service::Data, Service::Sealed, Service::Control] {
        ProcessesClient::new(grpc::channel(&link, service)).start(start("touch planted", None)).await.unwrap_err();
    }
    link.open(Service::Port).await.unwrap().read_u8().await.unwrap_err();
    let control = grpc::channel(&link, Service::Control);
    let env = || [("PLANTED".to_owned(), "1".to_owned())].into();
    let mut network = NetworkClient::new(control.clone());
    network.prepare(NetworkSetup { files, env: env(), ..<_>::default() }).await.unwrap();
    network.update(Access { placeholders: env(), ..<_>::default() }).await.unwrap();
    let keys = ControlClient::new(control).get_seal_keys(Empty {}).await.unwrap().into_inner();
    assert_eq!(keys.client_public_key, der(&sandbox.created["client_public_key"]));
    link.close();
    drop(listener);

    split.worker.start();
    let seen =
        eventually("the worker is back", async || run(&channel, "ls; cat secret; echo $PLANTED", None).await.ok());
    assert_eq!(seen.await, "secret\nmine\n\n");
    sandbox.direct.get("/files?path=secret").await.problem(409, "sandbox_sealed");
}

#[tokio::test]
async fn policy_budgets_breakers_and_the_ttl_still_bind_and_the_cli_seals() {
    let mock = Mock::start(&["api.test"], axum::Router::new().fallback(async || "reached")).await;
    let stack = Stack::with(&mock.args()).await;
    stack.set_policy(json!({"rules": [{"effect": "allow", "host": "api.test", "path": "/open"}]})).await;
    let key = p256();
    let (spender, guest_key) = seal(&stack.api, &key, json!({"budget": {"cpu_seconds": 3}})).await;
    let channel = connect(&spender.direct, &key, &guest_key);
    let fetch = "curl -s https://api.test/open; curl -so /dev/null -w ' %{http_code}' https://api.test/shut";
    assert_eq!(run(&channel, fetch, None).await.unwrap(), "reached 403");
    run(&channel, "while :; do :; done", None).await.unwrap_err();
    assert_eq!(spender.stopped().await["stop_reason"], "budget_exceeded");
    let (brief, _) = seal(&stack.api, &key, json!({"ttl_seconds": 600})).await;
    brief.relayed.patch("", json!({"ttl_seconds": 0.1})).await.json(200);
    assert_eq!(brief.stopped().await["stop_reason"], "expired");

    let mut cli = stack.cli();
    cli.args(["run", "--sealed", "-l", "by=cli", "-e", "WORD=hush", "-c", "cat; echo $WORD >&2; exit 3"]);
    let mut child = cli.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"in\xff").unwrap();
    let output = tokio::task::spawn_blocking(|| child.wait_with_output().unwrap()).await.unwrap();
    assert_eq!((output.status.code(), &*output.stdout, &*output.stderr), (Some(3), &b"in\xff"[..], &b"hush\n"[..]));
    let record = &stack.api.items("/v1/sandboxes?label=by=cli").await[0];
    assert_eq!((&record["sealed"], &record["stop_reason"]), (&json!(true), &json!("released")));
    assert!(!record.to_string().contains("hush"));

    let (held, _) = seal(&stack.api, &key, json!({})).await;
    assert!(stack.cli().args(["breaker", "trip", "--action", "pause"]).output().unwrap().status.success());
    until("the breaker stops what it cannot pause", async || held.record().await["stop_reason"] == "breaker_open")
        .await;
}
