//! A plain HTTP client. It uses none of Pinfold's types, so that the tests pin the wire format.

use bytes::Bytes;
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

use super::{eventually, until};

/// A base URL and a credential.
#[derive(Clone)]
pub struct Api {
    pub base: String,
    pub credential: Option<String>,
    http: reqwest::Client,
}

impl Api {
    pub fn new(base: &str, credential: Option<&str>) -> Self {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { base: base.to_owned(), credential: credential.map(str::to_owned), http }
    }

    /// A client that trusts only this CA, on a new connection for each request.
    pub fn secure(base: &str, credential: Option<&str>, authority_pem: &str) -> Self {
        let authority = reqwest::Certificate::from_pem(authority_pem.as_bytes()).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).pool_max_idle_per_host(0);
        Self { http: http.build().unwrap(), ..Self::new(base, credential) }
    }

    /// The same base URL with another credential.
    pub fn using(&self, credential: Option<&str>) -> Self {
        Self { credential: credential.map(str::to_owned), ..self.clone() }
    }

    /// A request to add to. Finish it with [`Reply::to`], or with `send` to stream the reply.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.base));
        match &self.credential {
            Some(credential) => request.bearer_auth(credential),
            None => request,
        }
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(&body)).await
    }

    /// A POST with an `Idempotency-Key`.
    pub async fn post_once(&self, path: &str, key: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).header("idempotency-key", key).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::PATCH, path).json(&body)).await
    }

    pub async fn put_bytes(&self, path: &str, body: impl Into<reqwest::Body>) -> Reply {
        Reply::to(self.request(Method::PUT, path).body(body)).await
    }

    /// Whether a GET is answered with 200, where nothing may be listening yet.
    pub async fn answers(&self, path: &str) -> bool {
        self.request(Method::GET, path).send().await.is_ok_and(|response| response.status() == 200)
    }

    /// The `items` of a list's first page.
    pub async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await.json(200)["items"].as_array().unwrap().clone()
    }

    /// Creates a sandbox that runs.
    pub async fn sandbox(&self, request: Value) -> Sandbox {
        Sandbox::new(self, self.post("/v1/sandboxes", request).await.json(201))
    }

    /// Sets the policy of this key's team.
    pub async fn set_policy(&self, policy: Value) {
        let team = self.get("/v1/me").await.json(200)["team_id"].as_str().unwrap().to_owned();
        self.put(&format!("/v1/teams/{team}/policy"), policy).await.bytes(200);
    }

    /// The admin of a second team in the same tenant.
    pub async fn neighbour(&self) -> Self {
        let team = self.post("/v1/teams", json!({"name": "neighbour"})).await.json(201);
        let key = self.post("/v1/api-keys", json!({"team_id": team["id"], "role": "admin"})).await.json(201);
        self.using(key["api_key"].as_str())
    }

    pub async fn pool_holds(&self, ready: u64) {
        until("the pool is full", async || self.items("/v1/pools").await[0]["ready"] == ready).await;
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, body: response.bytes().await.unwrap() }
    }

    /// Asserts the status and gives the body.
    #[track_caller]
    pub fn bytes(&self, status: u16) -> Bytes {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body[..self.body.len().min(2000)]));
        self.body.clone()
    }

    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        serde_json::from_slice(&self.bytes(status)).unwrap()
    }

    /// Asserts that this is the problem `code`, and gives it.
    #[track_caller]
    pub fn problem(&self, status: u16, code: &str) -> Value {
        let problem = self.json(status);
        assert_eq!(self.header("content-type"), Some("application/problem+json"));
        assert_eq!(problem["code"], code, "{problem}");
        problem
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

/// A sandbox, with clients whose base URLs end in `/v1/sandboxes/{id}`.
#[derive(Clone)]
pub struct Sandbox {
    pub id: String,
    /// The reply to its create.
    pub created: Value,
    /// On the worker, with the sandbox's token.
    pub direct: Api,
    /// On the server, with the API key.
    pub relayed: Api,
}

impl Sandbox {
    pub fn new(api: &Api, created: Value) -> Self {
        let id = created["id"].as_str().unwrap().to_owned();
        let under = |origin: &str| Api { base: format!("{origin}/v1/sandboxes/{id}"), ..api.clone() };
        let direct = under(created["data_url"].as_str().unwrap()).using(created["token"].as_str());
        Self { direct, relayed: under(&api.base), id, created }
    }

    /// Posts an exec to the worker and gives the reply.
    pub async fn exec(&self, request: Value) -> Value {
        self.direct.post("/execs", request).await.json(200)
    }

    /// Runs a shell command that must succeed, and gives its stdout.
    pub async fn sh(&self, command: &str) -> String {
        let exec = self.exec(json!({"command": command})).await;
        assert_eq!(exec["exit_code"], 0, "{exec}");
        exec["stdout"].as_str().unwrap().to_owned()
    }

    /// Starts a shell command, and gives its exec's route.
    pub async fn in_background(&self, command: &str) -> String {
        let exec = self.exec(json!({"command": command, "background": true})).await;
        format!("/execs/{}", exec["id"].as_str().unwrap())
    }

    /// The sandbox as the server has it now.
    pub async fn record(&self) -> Value {
        self.relayed.get("").await.json(200)
    }

    /// Waits until it is in `state`, and gives its record.
    pub async fn once_in(&self, state: &str) -> Value {
        let what = format!("the sandbox is {state}");
        eventually(&what, async || Some(self.record().await).filter(|it| it["state"] == state)).await
    }

    pub async fn stopped(&self) -> Value {
        self.once_in("stopped").await
    }
}
