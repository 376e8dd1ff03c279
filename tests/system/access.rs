//! Who may call what. The routes come from the spec, so a new one is covered as soon as it exists.

mod resources;

use std::cell::RefCell;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Api, Reply, Sandbox, Stack};

/// A hook is opened by a signature, which the tests of triggers cover. Those of the console cover signing in.
const PUBLIC: [&str; 6] =
    ["/healthz", "/readyz", "/v1/hooks/{id}", "/v1/session", "/v1/session/oidc", "/v1/session/oidc/callback"];

struct Route {
    method: Method,
    /// As the spec has it.
    pattern: String,
    /// With the ids of the first tenant's resources.
    path: String,
    is_data_route: bool,
    /// All are reported together.
    faults: RefCell<Vec<String>>,
}

impl Route {
    async fn call(&self, api: &Api) -> Reply {
        let body = resources::body_for(self.method.as_str(), &self.pattern);
        let request = api.request(self.method.clone(), &self.path);
        Reply::to(if self.method == Method::GET { request } else { request.json(&body) }).await
    }

    fn refused(&self, reply: &Reply, status: u16, caller: &str) {
        let is_problem = reply.header("content-type") == Some("application/problem+json");
        self.expect(reply.status == status && is_problem, reply, caller);
    }

    fn expect(&self, holds: bool, reply: &Reply, caller: &str) {
        let (Self { method, pattern, .. }, body) = (self, String::from_utf8_lossy(&reply.body));
        self.faults
            .borrow_mut()
            .extend((!holds).then(|| format!("{method} {pattern} for {caller}: {} {body:.200}", reply.status)));
    }

    fn is_operators(&self) -> bool {
        self.pattern.starts_with("/v1/tenants")
    }

    /// For the operator, and for the admins of a tenant's first team.
    fn is_fleet_owners(&self) -> bool {
        self.pattern.starts_with("/v1/worker")
    }
}

/// Every route that is not public, and the ids that no stranger may see.
async fn routes(stack: &Stack, sandbox: &Sandbox) -> (Vec<Route>, Vec<String>) {
    let ids = resources::make(stack, sandbox).await;
    let spec = stack.api.using(None).get("/v1/openapi.json").await.json(200);
    let mut routes = Vec::new();
    for (pattern, item) in spec["paths"].as_object().unwrap().iter().filter(|(path, _)| !PUBLIC.contains(&&***path)) {
        let path = ids.iter().fold(pattern.clone(), |path, (slot, id)| {
            path.replace(slot, &format!("{}{id}", slot.split_once('{').unwrap().0))
        });
        let path = path.replace("{port}", "8000").replace("{path}", "x").replace("{context}", "default");
        let path = if pattern == "/v1/volumes/{id}/files" { format!("{path}?path=x") } else { path };
        assert!(!path.contains('{'), "give this test an id for {pattern}");
        for (method, operation) in item.as_object().unwrap() {
            routes.push(Route {
                method: method.to_uppercase().parse().unwrap(),
                pattern: pattern.clone(),
                path: path.clone(),
                is_data_route: matches!(operation["tags"][0].as_str().unwrap(), "code" | "execs" | "files" | "ports"),
                faults: RefCell::default(),
            });
        }
    }
    assert!(routes.len() > 40, "the spec has only {} routes", routes.len());
    (routes, ids.into_iter().map(|(_, id)| id).collect())
}

fn assert_no_faults(routes: &[Route]) {
    let faults: Vec<_> = routes.iter().flat_map(|route| route.faults.take()).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

async fn key_of(api: &Api, request: Value) -> Api {
    api.using(api.post("/v1/api-keys", request).await.json(201)["api_key"].as_str())
}

#[tokio::test]
async fn every_route_refuses_anonymous_callers_and_other_tenants() {
    let (stack, _receiver) = resources::stack().await;
    let sandbox = stack.sandbox(json!({})).await;
    let (routes, private_ids) = routes(&stack, &sandbox).await;
    let worker = Api::new(sandbox.created["data_url"].as_str().unwrap(), None);

    let tenant = stack.operator.post("/v1/tenants", json!({"name": "other"})).await.json(201);
    let other_tenant = stack.api.using(tenant["api_key"].as_str());
    let other_token = other_tenant.sandbox(json!({})).await.direct.credential;
    let team = stack.api.post("/v1/teams", json!({"name": "other"})).await.json(201);
    let other_team = key_of(&stack.api, json!({"team_id": team["id"], "role": "admin"})).await;

    let unknown_key = format!("pf_{}", "0".repeat(40));
    let token = sandbox.direct.credential.clone().unwrap();
    let unsigned_token = format!("eyJhbGciOiJub25lIn0.{}.", token.split('.').nth(1).unwrap());
    let worthless = [None, Some("x"), Some(&*unknown_key), Some(&*unsigned_token), Some(stack.setting("worker_key"))];

    for route in &routes {
        for credential in worthless {
            route.refused(&route.call(&stack.api.using(credential)).await, 401, "nobody");
            if route.is_data_route {
                route.refused(&route.call(&worker.using(credential)).await, 401, "nobody, on the worker");
            }
        }
        for (stranger, caller) in [(&other_tenant, "another tenant"), (&other_team, "another team")] {
            let reply = route.call(stranger).await;
            if route.is_operators() || (route.is_fleet_owners() && caller == "another team") {
                route.refused(&reply, 403, caller);
            } else if route.method == Method::PUT && route.pattern.starts_with("/v1/secrets") {
                // Each team has its own names, so this is the stranger's own secret, with no value.
                route.refused(&reply, 422, caller);
            } else if route.pattern.starts_with("/v1/inputs/") && route.method != Method::GET {
                // Likewise. A later look at the first team's input shows that it was left alone.
                stranger.delete(&route.path).await;
            } else if route.pattern.contains('{') {
                route.refused(&reply, 404, caller);
            } else {
                let body = String::from_utf8_lossy(&reply.body);
                // A team knows its tenant, and its audit log names the key that created it.
                let in_audit = |id: &str| route.pattern.starts_with("/v1/audit") && id.starts_with("key");
                let may_know = |id: &str| caller == "another team" && (id.starts_with("tnt") || in_audit(id));
                let leaked = private_ids.iter().filter(|id| !may_know(id)).find(|id| body.contains(*id));
                route.expect(leaked.is_none(), &reply, caller);
            }
        }
        if route.is_data_route {
            for origin in [&stack.api, &worker] {
                route.refused(&route.call(&origin.using(other_token.as_deref())).await, 404, "another's token");
            }
            route.refused(
                &route.call(&worker.using(Some(stack.setting("api_key")))).await,
                401,
                "a key, on the worker",
            );
            route.refused(&route.call(&stack.operator).await, 403, "the operator");
        } else {
            route.refused(&route.call(&stack.api.using(Some(&token))).await, 401, "a sandbox's token");
        }
    }
    for credential in [None, Some(stack.setting("api_key")), Some(stack.setting("operator_key"))] {
        stack.api.using(credential).get("/v1/workers/connect").await.problem(401, "unauthenticated");
    }
    assert_no_faults(&routes);
    assert_eq!(stack.api.get("/v1/inputs/private-input").await.bytes(200), "x");
    sandbox.sh("test ! -e /tmp/intruder").await;
}

#[tokio::test]
async fn viewers_change_nothing_and_members_administer_nothing() {
    let (stack, _receiver) = resources::stack().await;
    let sandbox = stack.sandbox(json!({})).await;
    let (routes, _) = routes(&stack, &sandbox).await;
    let viewer = key_of(&stack.api, json!({"role": "viewer"})).await;
    let member = key_of(&stack.api, json!({"role": "member"})).await;

    for route in &routes {
        let changes = route.method != Method::GET;
        let is_admins = route.is_operators()
            || route.is_fleet_owners()
            || route.pattern.starts_with("/v1/api-keys")
            || (["/v1/secrets", "/v1/teams", "/v1/breakers", "/v1/webhooks"]
                .iter()
                .any(|start| route.pattern.starts_with(start))
                && changes
                && !route.pattern.ends_with("/redeliver"));
        let reply = route.call(&viewer).await;
        let reads_audit = route.pattern.starts_with("/v1/audit") && route.pattern != "/v1/audit/key";
        if route.pattern == "/v1/session/links" {
            route.expect(reply.status == 201, &reply, "a viewer");
        } else if is_admins || changes || reads_audit || route.is_data_route {
            route.refused(&reply, 403, "a viewer");
        } else {
            let gave_a_credential =
                ["eyJ", "whsec_"].iter().any(|start| String::from_utf8_lossy(&reply.body).contains(start));
            route.expect(reply.status == 200 && !gave_a_credential, &reply, "a viewer");
        }
        if is_admins {
            route.refused(&route.call(&member).await, 403, "a member");
        }
    }
    assert_no_faults(&routes);
    assert_eq!(member.sandbox(json!({})).await.sh("echo mine").await, "mine\n");
}

#[tokio::test]
async fn row_level_security_confines_the_role_that_serves_requests() {
    let stack = Stack::start().await;
    stack.api.post_once("/v1/sandboxes", "first", json!({})).await.json(201);
    let first = stack.api.get("/v1/me").await.json(200)["tenant_id"].as_str().unwrap().to_owned();
    let second = stack.operator.post("/v1/tenants", json!({"name": "second"})).await.json(201);
    let mut database = stack.database().await;

    let unguarded = "SELECT relname::text FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
                     AND NOT relrowsecurity AND relname <> '_sqlx_migrations'";
    assert_eq!(sqlx::query_scalar::<_, String>(unguarded).fetch_all(&mut database).await.unwrap(), [""; 0]);

    sqlx::raw_sql("SET ROLE pinfold_tenant").execute(&mut database).await.unwrap();
    let visible = "SELECT ARRAY[(SELECT count(*) FROM tenants WHERE id = $1),
        (SELECT count(*) FROM teams WHERE tenant_id = $1), (SELECT count(*) FROM api_keys WHERE tenant_id = $1),
        (SELECT count(*) FROM sandboxes WHERE tenant_id = $1), (SELECT count(*) FROM idempotency_keys WHERE tenant_id = $1)]";
    for (acting_as, rows) in [(&*first, 1), ("", 0), (second["id"].as_str().unwrap(), 0)] {
        let act = sqlx::query("SELECT set_config('pinfold.tenant_id', $1, false)").bind(acting_as);
        act.execute(&mut database).await.unwrap();
        let counts: Vec<i64> = sqlx::query_scalar(visible).bind(&first).fetch_one(&mut database).await.unwrap();
        assert_eq!(counts, [rows; 5], "as {acting_as:?}");
    }
    let plant =
        sqlx::query("INSERT INTO teams (id, tenant_id, name, namespace, quota) VALUES ('x', $1, 'x', 'x', '{}')");
    let refusal = plant.bind(&first).execute(&mut database).await.unwrap_err();
    assert!(refusal.to_string().contains("row-level security"), "{refusal}");
}
