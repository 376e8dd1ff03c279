//! What is let through, what is refused, and what the log says.

use std::{convert::Infallible, sync::atomic::Ordering::Relaxed};

use axum::body::Body;
use futures::stream;
use pinfold_domain::policy::{Context, MAX_JUDGED_BODY_BYTES, PackageKind, PackageSource};
use pinfold_egress::limits;
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::{rig::*, upstream};

#[tokio::test]
async fn each_request_on_a_connection_is_judged_by_the_current_policy() {
    for (port, version) in [(443, H1), (443, H2), (80, H1), (80, H2)] {
        let rig = Rig::new(json!([
            {"name": "no-admin", "effect": "deny", "host": "api.test", "path": "/admin/**"},
            {"effect": "allow", "host": "api.test", "methods": ["GET"]},
        ]))
        .await;
        let mut client = rig.client("api.test", port, version).await;
        assert_eq!(parsed(client.get("/a/../b?x=1").await, 200).await["target"], "/b?x=1");
        let refused = parsed(client.get("/b/../admin/users").await, 403).await;
        assert_eq!(refused["rule"], "team rules[0] (no-admin)");
        assert!(refused["detail"].as_str().unwrap().contains("pinfold policy test"));
        assert!(denial(client.send("POST /b", &[], vec![0; 3 << 20]).await).await.contains("no rule"));
        parsed(client.get("/c").await, 200).await;
        rig.set_rules(json!([]));
        denial(client.get("/c").await).await;

        assert_eq!(rig.requests(), ["GET /b", "GET /c"]);
        assert_eq!(rig.arrivals.lock().connections, 1);
        assert_eq!(
            rig.kinds(),
            ["egress.allowed", "egress.denied", "egress.denied", "egress.allowed", "egress.denied"]
        );
    }
}

#[tokio::test]
async fn names_that_disagree_are_denied() {
    let rig = Rig::new(allow("*")).await;
    for (dialled, named, claimed, version, source) in [
        ("api.test", "old.test", "api.test", H1, "TLS server name"),
        ("api.test", "api.test", "old.test", H1, "Host header"),
        ("api.test", "api.test", "api.test:8443", H1, "Host header"),
        ("api.test", "api.test", "old.test", H2, "URL"),
    ] {
        let stream = secure(Box::new(rig.dial(dialled, 443)), &rig.sandbox_ca, named, version).await.unwrap();
        let mut client = Client::over(stream, &format!("https://{claimed}"), version).await;
        assert!(denial(client.get("/").await).await.contains(source));
    }
    let mut client = rig.client("api.test", 443, H2).await;
    denial(client.send("GET /", &[("host", "old.test")], ()).await).await;
    assert_eq!(rig.requests(), [""; 0]);
    parsed(client.send("GET /", &[("host", "API.test.:443")], ()).await, 200).await;
}

#[tokio::test]
async fn what_cannot_be_judged_is_denied() {
    let rig = Rig::new(allow("*")).await;
    let send = async |line, headers| {
        rig.raw("api.test", 80, &format!("{line} HTTP/1.1\r\nconnection: close\r\n{headers}\r\n0\r\n\r\n")).await
    };
    for (line, headers) in [
        ("CONNECT api.test:80", "host: api.test\r\n"),
        ("TRACE /", "host: api.test\r\n"),
        ("delete /", "host: api.test\r\n"),
        ("OPTIONS *", "host: api.test\r\n"),
        ("GET /a%00", "host: api.test\r\n"),
        ("GET http://old.test/", "host: api.test\r\n"),
        ("GET https://api.test/", "host: api.test\r\n"),
        ("GET http://me@api.test/", "host: api.test\r\n"),
        ("GET /", ""),
        ("GET /", "host: api.test\r\nhost: old.test\r\n"),
        ("GET /", "host: api.test\r\nx-http-method-override: DELETE\r\n"),
        ("GET /", "host: api.test\r\nX_Original_URL: /admin\r\n"),
        ("GET /", "host: api.test\r\nupgrade: SPDY/3.1\r\n"),
        ("POST /", "host: api.test\r\ntransfer-encoding: gzip, chunked\r\n"),
    ] {
        assert!(send(line, headers).await.starts_with("HTTP/1.1 403"), "{line} {headers}");
        assert_eq!(rig.kinds(), ["egress.denied"]);
    }
    rig.raw("api.test", 80, "SSH-2.0-OpenSSH_9.2\r\n").await;
    assert!(rig.last_denial().reason.contains("protocol: tcp"));
    let huge = format!("host: api.test\r\nx: {}\r\n", "a".repeat(2 * limits::HEAD_BYTES));
    assert!(send("GET /", &huge).await.starts_with("HTTP/1.1 431"));
    assert_eq!(rig.requests(), [""; 0]);

    let ignored_offer = send("GET /", "host: api.test\r\nupgrade: h2c\r\n").await;
    assert!(ignored_offer.starts_with("HTTP/1.1 200") && !ignored_offer.contains("h2c"), "{ignored_offer}");
}

#[tokio::test]
async fn a_body_is_judged_whole_and_sent_unchanged() {
    let rig = Rig::new(json!([
        {"effect": "deny", "host": "api.test", "path": "/sql", "body": [{"pointer": "/query", "pattern": "DROP"}]},
        {"effect": "allow", "host": "api.test"},
    ]))
    .await;
    let pieces = |pieces: Vec<String>| Body::from_stream(stream::iter(pieces.into_iter().map(Ok::<_, Infallible>)));
    let large = format!(r#"{{"query": "{}"}}"#, "a".repeat(MAX_JUDGED_BODY_BYTES));
    for version in [H1, H2] {
        let mut client = rig.client("api.test", 443, version).await;
        let harmless = r#"{"query": "SELECT 1"}"#;
        assert_eq!(parsed(client.send("POST /sql", &[], harmless).await, 200).await["body"], harmless);
        denial(client.send("POST /sql", &[], pieces(vec![r#"{"query": "DR"#.into(), r#"OP t"}"#.into()])).await).await;
        assert!(rig.last_denial().body_judged);
        for header in [("content-encoding", "gzip"), ("content-type", "application/json; charset=UTF-7")] {
            denial(client.send("POST /sql", &[header], harmless).await).await;
        }
        for body in [large.clone().into(), pieces(vec![large.clone()])] {
            assert!(denial(client.send("POST /sql", &[], body).await).await.contains("cannot be judged"));
        }
        assert_eq!(parsed(client.send("POST /other", &[], large.clone()).await, 200).await["body"], large);
    }
}

#[tokio::test]
async fn a_package_source_is_only_read() {
    let port = upstream::http(None, &Default::default()).await.port();
    let rig =
        Rig::with(json!([]), async |config, _| config.private_hosts.push(("127.0.0.1".parse().unwrap(), port))).await;
    let source = PackageSource { kind: PackageKind::Pip, url: format!("http://127.0.0.1:{port}/"), private: true };
    let context = Context { package_sources: [source].into(), ..Context::default() };
    let websocket = [("connection", "upgrade"), ("upgrade", "websocket")];
    for (policy, cause) in
        [(json!({"presets": ["packages"]}), "only reading"), (json!({"rules": allow("*")}), "loopback")]
    {
        rig.grant(policy, Vec::new(), context.clone());
        let mut client = rig.client("127.0.0.1", port, H1).await;
        parsed(client.get("/simple").await, 200).await;
        assert!(denial(client.send("GET /simple", &[], "data").await).await.contains(cause));
        assert!(denial(client.send("GET /socket", &websocket, ()).await).await.contains(cause));
    }
}

#[tokio::test]
async fn a_rate_limit_spans_connections_and_policy_changes() {
    let limited = json!({"effect": "allow", "host": "api.test", "rate_limit": {"requests": 2, "per_seconds": 3600}});
    let rig = Rig::new(json!([limited])).await;
    for version in [H1, H2] {
        parsed(rig.client("api.test", 443, version).await.get("/").await, 200).await;
    }
    rig.set_rules(json!([{"effect": "allow", "host": "old.test"}, limited]));
    let response = rig.client("api.test", 443, H1).await.get("/").await;
    let wait: u64 = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((1700..=1800).contains(&wait), "{wait}");
    assert!(problem(response, 429, "egress_rate_limited").await.contains("team rules[1] allows a burst of 2"));
    assert_eq!(rig.kinds(), ["egress.allowed", "egress.allowed", "egress.denied"]);
}

#[tokio::test]
async fn a_secret_goes_only_over_tls_to_its_host_and_never_comes_back() {
    let rig = Rig::new(json!([{"effect": "allow", "host": "*.test", "secret": "ci"}])).await;
    let mut client = rig.client("api.test", 443, H1).await;
    let own = [("authorization", "Bearer placeholder"), ("connection", "authorization")];
    let echo = text(client.send("GET /", &own, ()).await, 200).await;
    assert!(echo.contains("Bearer ") && !echo.contains(SECRET) && !echo.contains("placeholder"), "{echo}");
    assert_eq!(rig.kinds(), ["egress.allowed", "secret.used"]);

    assert!(denial(rig.client("api.test", 80, H1).await.get("/").await).await.contains("only sent over TLS"));
    assert_eq!(rig.kinds(), ["egress.denied"]);
    assert!(denial(rig.client("old.test", 443, H1).await.get("/").await).await.contains("not bound"));
    assert_eq!(rig.kinds(), ["egress.denied"]);
    assert_eq!(rig.arrivals.lock().authorizations, [format!("Bearer {SECRET}")]);

    // An upstream can store a secret and show it later, to a request that was given none.
    rig.set_rules(allow("api.test"));
    assert!(!text(client.send("POST /mirror", &[], SECRET).await, 200).await.contains(SECRET));
}

#[tokio::test]
async fn the_log_is_bounded_masked_and_written_first() {
    let rig = Rig::new(allow("api.test")).await;
    let target = format!("/{}?page=2&access_token=abc&X-Amz-Signature=def&api%5Fkey=ghi&author=me", "a".repeat(5000));
    denial(rig.client("old.test", 443, H1).await.get(&target).await).await;
    let entry = rig.last_denial();
    assert_eq!((entry.protocol.as_str(), entry.path.unwrap().len()), ("https", limits::RECORDED_BYTES));
    assert_eq!(
        entry.query.unwrap(),
        "page=2&access_token=REDACTED&X-Amz-Signature=REDACTED&api%5Fkey=REDACTED&author=me"
    );

    rig.worker.is_spool_full.store(true, Relaxed);
    problem(rig.client("api.test", 443, H1).await.get("/").await, 503, "audit_spool_full").await;
    assert_eq!(rig.arrivals.lock().connections, 0);
}

#[tokio::test]
async fn git_is_refused_in_words_that_it_prints() {
    let rig = Rig::new(json!([])).await;
    let mut client = rig.client("api.test", 443, H1).await;
    let response = client.get("/acme/app.git/info/refs?service=git-upload-pack").await;
    assert!(response.headers()["content-type"].to_str().unwrap().starts_with("text/plain"));
    assert!(text(response, 403).await.contains("no rule"));

    rig.set_policy(json!({"git": [{"repo": "api.test/acme/app", "push": ["agent/*"], "secret": "ci"}]}));
    let mut push = async |name| {
        let command = format!("{} {} refs/heads/{name}\0report-status\n", "0".repeat(40), "1".repeat(40));
        let (kind, body) =
            ("application/x-git-receive-pack-request", format!("{:04x}{command}0000", command.len() + 4));
        rig.kinds();
        text(client.send("POST /acme/app.git/git-receive-pack", &[("content-type", kind)], body).await, 200).await
    };
    assert!(push("main").await.contains("ng refs/heads/main"));
    assert_eq!((rig.kinds(), rig.requests().len()), (vec!["egress.denied"], 0));
    push("agent/fix").await;
    assert_eq!(rig.kinds()[..2], ["egress.allowed", "secret.used"]);
    assert_eq!(rig.requests(), ["POST /acme/app.git/git-receive-pack"]);
}

#[tokio::test]
async fn a_request_waits_for_the_first_grant_and_is_denied_without_one() {
    let rig = Rig::new(allow("api.test")).await;
    let grant = rig.worker.grant.send_replace(None);
    let request = "GET / HTTP/1.0\r\n\r\n";
    let (reply, _) = tokio::join!(rig.raw("api.test", 80, request), async {
        tokio::task::yield_now().await;
        rig.worker.grant.send_replace(grant)
    });
    assert!(reply.contains(" 200 "), "{reply}");

    let mut client = rig.client("api.test", 443, H1).await;
    rig.worker.grant.send_replace(None);
    assert!(denial(client.get("/").await).await.contains("has not received"));
}

#[tokio::test]
async fn requests_in_flight_are_bounded() {
    let rig = Rig::new(json!([{"effect": "ask", "host": "api.test"}])).await;
    let mut held = tokio::task::JoinSet::new();
    for _ in 0..limits::REQUESTS / 64 {
        let Client::H2(sender, base) = rig.client("api.test", 80, H2).await else { unreachable!() };
        for _ in 0..64 {
            let mut client = Client::H2(sender.clone(), base.clone());
            held.spawn(async move { client.get("/").await });
        }
    }
    eventually(|| (rig.worker.questions.lock().len() == limits::REQUESTS).then_some(())).await;
    let mut client = rig.client("api.test", 80, H1).await;
    problem(client.get("/").await, 429, "egress_busy").await;

    held.shutdown().await;
    eventually(|| rig.worker.questions.lock().iter().all(|(_, answer)| answer.is_closed()).then_some(())).await;
    rig.set_rules(allow("api.test"));
    parsed(client.get("/").await, 200).await;
}

#[tokio::test]
async fn connections_are_bounded_and_silent_ones_are_closed() {
    let rig = Rig::new(allow("api.test")).await;
    let mut silent: Vec<_> = (0..=limits::CONNECTIONS).map(|_| rig.dial("api.test", 80)).collect();
    assert_eq!(soon(silent.pop().unwrap().read(&mut [0])).await.unwrap(), 0);
    assert!(rig.last_denial().reason.contains("limit of 512 connections"));
    for mut stream in silent {
        assert_eq!(soon(stream.read(&mut [0])).await.unwrap(), 0);
    }
    assert!(rig.last_denial().reason.contains("sent nothing"));
    parsed(rig.client("api.test", 80, H1).await.get("/").await, 200).await;
}
