//! A proxy with a made-up worker on one side and loopback upstreams on the other.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use axum::{
    body::Body,
    http::{Request, Response, Version},
};
use http_body_util::BodyExt;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use pinfold_credentials::Secrets;
use pinfold_domain::{
    audit::{AuditData, AuditFull, Egress},
    policy::{CompiledPolicy, Context, Judge},
    secret::{Secret, SecretValue},
};
use pinfold_egress::{Answer, Grant, Proxy, Question, SandboxProxy, Session};
use pinfold_outbound::{Config, Dialer, Outbound, Resolver, Stream, System, Upstream, VettedAddr};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::{oneshot, watch},
};
use tokio_rustls::TlsConnector;

use crate::upstream::{self, Arrivals, Authority};

pub const SECRET: &str = "s3cr3t-value-0123456789";
pub const H1: Version = Version::HTTP_11;
pub const H2: Version = Version::HTTP_2;

#[derive(Default)]
pub struct Worker {
    pub grant: watch::Sender<Option<Arc<Grant>>>,
    pub log: Mutex<Vec<AuditData>>,
    pub is_spool_full: AtomicBool,
    pub questions: Mutex<Vec<(Question, oneshot::Sender<Answer>)>>,
}

#[async_trait]
impl Session for Worker {
    fn grant(&self) -> watch::Receiver<Option<Arc<Grant>>> {
        self.grant.subscribe()
    }

    fn sandbox_id(&self) -> &str {
        "sandbox"
    }

    fn traceparent(&self) -> Option<String> {
        None
    }

    fn audit(&self, data: AuditData) -> Result<(), AuditFull> {
        if self.is_spool_full.load(Relaxed) {
            return Err(AuditFull);
        }
        self.log.lock().push(data);
        Ok(())
    }

    async fn ask(&self, question: Question) -> Answer {
        let (answer, answered) = oneshot::channel();
        self.questions.lock().push((question, answer));
        answered.await.unwrap()
    }

    /// No policy here has a price. The system tests cover those, with a real budget.
    async fn reserve(&self, _amount: i64) -> bool {
        false
    }

    fn settle(&self, _reserved: i64, _cost: i64, _tokens: [u64; 2]) {}

    fn refund(&self, _reserved: i64) {}
}

/// Knows one name, and dials nothing but loopback.
struct Network;

#[async_trait]
impl Resolver for Network {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        Ok(if name == "intranet.test" { vec![[10, 0, 0, 1].into()] } else { Vec::new() })
    }

    fn own_addresses(&self) -> io::Result<Vec<IpAddr>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl Dialer for Network {
    async fn dial(&self, address: VettedAddr) -> io::Result<Stream> {
        assert!(address.get().ip().is_loopback(), "the guard let {address:?} through");
        System.dial(address).await
    }
}

pub struct Rig {
    pub worker: Arc<Worker>,
    pub proxy: SandboxProxy,
    pub arrivals: Arc<Mutex<Arrivals>>,
    pub sandbox_ca: Authority,
    pub upstream_ca: Authority,
}

impl Rig {
    /// Serves `api.test` (443, 80), `old.test` (443, no HTTP/2), `forged.test` (443, untrusted) and `echo.test` (7).
    pub async fn new(rules: Value) -> Self {
        Self::with(rules, async |_, _| {}).await
    }

    pub async fn with(rules: Value, adjust: impl AsyncFnOnce(&mut Config, &Authority)) -> Self {
        let (sandbox_ca, upstream_ca) = (upstream::authority("sandboxes"), upstream::authority("upstreams"));
        let arrivals = Arc::default();
        let https =
            async |ca, name, protocols| upstream::http(Some(upstream::acceptor(ca, name, protocols)), &arrivals).await;
        let echo = upstream::listen(async |mut socket| {
            let (mut reader, mut writer) = socket.split();
            writer.write_all(b"ready\n").await?;
            tokio::io::copy(&mut reader, &mut writer).await
        });
        let upstreams = vec![
            declare("api.test", 443, https(&upstream_ca, "api.test", &["h2", "http/1.1"]).await),
            declare("old.test", 443, https(&upstream_ca, "old.test", &[]).await),
            declare("forged.test", 443, https(&sandbox_ca, "forged.test", &[]).await),
            declare("api.test", 80, upstream::http(None, &arrivals).await),
            declare("echo.test", 7, echo.await),
        ];
        let mut config = Config { upstreams, extra_roots_pem: vec![upstream_ca.pem()], ..Config::default() };
        adjust(&mut config, &upstream_ca).await;

        let outbound = Outbound::with_network(config, Arc::new(Network), Arc::new(Network)).unwrap();
        let proxy =
            Proxy::new(outbound, &sandbox_ca.pem(), &sandbox_ca.key().serialize_pem(), env!("CARGO_TARGET_TMPDIR"));
        let worker = Arc::new(Worker::default());
        let rig = Self { proxy: proxy.unwrap().sandbox(worker.clone()), worker, arrivals, sandbox_ca, upstream_ca };
        rig.set_rules(rules);
        rig
    }

    pub fn set_rules(&self, rules: Value) {
        self.set_policy(json!({"rules": rules}));
    }

    /// The secret `ci` is bound to `api.test`.
    pub fn set_policy(&self, policy: Value) {
        let settings = serde_json::from_value(json!({"hosts": ["api.test"]})).unwrap();
        self.grant(policy, vec![Secret::new("ci", &settings, SecretValue::new(SECRET)).unwrap()], Context::default());
    }

    pub fn grant(&self, policy: Value, secrets: Vec<Secret>, context: Context) {
        let policy = CompiledPolicy::new(&serde_json::from_value(policy).unwrap()).unwrap();
        let secrets = Arc::new(Secrets::new(secrets));
        let judge = Judge::new(Arc::new(policy), None, context);
        self.worker.grant.send_replace(Some(Arc::new(Grant { judge, secrets, headers: <_>::default() })));
    }

    pub fn dial(&self, host: &str, port: u16) -> DuplexStream {
        let (near, far) = tokio::io::duplex(256 << 10);
        let (proxy, host) = (self.proxy.clone(), host.to_owned());
        tokio::spawn(async move { proxy.serve(far, &host, port).await });
        near
    }

    /// Uses TLS on port 443.
    pub async fn client(&self, host: &str, port: u16, version: Version) -> Client {
        let mut stream: Stream = Box::new(self.dial(host, port));
        if port == 443 {
            stream = secure(stream, &self.sandbox_ca, host, version).await.unwrap();
        }
        Client::over(stream, &format!("{}://{host}", if port == 443 { "https" } else { "http" }), version).await
    }

    /// Sends `text` as it is, and gives all that comes back.
    pub async fn raw(&self, host: &str, port: u16, text: &str) -> String {
        let (mut stream, mut reply) = (self.dial(host, port), Vec::new());
        stream.write_all(text.as_bytes()).await.ok();
        soon(stream.read_to_end(&mut reply)).await.unwrap();
        String::from_utf8_lossy(&reply).into()
    }

    /// The kinds of the events since the last call.
    pub fn kinds(&self) -> Vec<&'static str> {
        self.worker.log.lock().drain(..).map(|event| event.kind()).collect()
    }

    /// The latest event, which must be a denial.
    pub fn last_denial(&self) -> Egress {
        match self.worker.log.lock().last() {
            Some(AuditData::EgressDenied(entry)) => entry.clone(),
            other => panic!("the latest event is {other:?}"),
        }
    }

    pub fn requests(&self) -> Vec<String> {
        self.arrivals.lock().requests.clone()
    }
}

pub fn declare(host: &str, port: u16, address: SocketAddr) -> Upstream {
    Upstream { host: host.parse().unwrap(), port, address: address.to_string() }
}

pub fn tls_config(trusted: &Authority, version: Version) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.der().clone()).unwrap();
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let mut config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![if version == H2 { b"h2".to_vec() } else { b"http/1.1".to_vec() }];
    Arc::new(config)
}

pub async fn secure(stream: Stream, trusted: &Authority, name: &str, version: Version) -> io::Result<Stream> {
    let connector = TlsConnector::from(tls_config(trusted, version));
    Ok(Box::new(connector.connect(name.to_owned().try_into().unwrap(), stream).await?))
}

/// Turns a hang into a failure.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it should have happened by now")
}

pub async fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> T {
    soon(async {
        loop {
            match check() {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    })
    .await
}

/// One connection.
pub enum Client {
    H1(http1::SendRequest<Body>, String),
    H2(http2::SendRequest<Body>, String),
}

impl Client {
    pub async fn over(stream: Stream, base: &str, version: Version) -> Self {
        if version == H2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
            tokio::spawn(connection);
            return Self::H2(sender, base.into());
        }
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self::H1(sender, base.split_once("://").unwrap().1.into())
    }

    /// `line` is a method and a path.
    pub async fn send(&mut self, line: &str, headers: &[(&str, &str)], body: impl Into<Body>) -> Response<Body> {
        let (method, target) = line.split_once(' ').unwrap();
        let request = headers
            .iter()
            .fold(Request::builder().method(method), |request, (name, value)| request.header(*name, *value));
        let response = match self {
            Self::H1(sender, host) => {
                soon(sender.ready()).await.unwrap();
                soon(sender.send_request(request.uri(target).header("host", &*host).body(body.into()).unwrap())).await
            }
            Self::H2(sender, base) => {
                soon(sender.send_request(request.uri(format!("{base}{target}")).body(body.into()).unwrap())).await
            }
        };
        response.unwrap().map(Body::new)
    }

    pub async fn get(&mut self, target: &str) -> Response<Body> {
        self.send(&format!("GET {target}"), &[], ()).await
    }
}

pub async fn text(response: Response<Body>, status: u16) -> String {
    let (head, body) = response.into_parts();
    let text = String::from_utf8(soon(body.collect()).await.unwrap().to_bytes().into()).unwrap();
    assert_eq!(head.status, status, "{text}");
    text
}

pub async fn parsed(response: Response<Body>, status: u16) -> Value {
    serde_json::from_str(&text(response, status).await).unwrap()
}

/// The problem's `detail`.
pub async fn problem(response: Response<Body>, status: u16, code: &str) -> String {
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    let problem = parsed(response, status).await;
    assert_eq!(problem["code"], code, "{problem}");
    problem["detail"].as_str().unwrap().into()
}

pub async fn denial(response: Response<Body>) -> String {
    problem(response, 403, "egress_denied").await
}

pub fn allow(host: &str) -> Value {
    json!([{"effect": "allow", "host": host}])
}
