//! E2B's network settings, as a sandbox's own policy and headers. Both only narrow the team's policy.

use std::collections::BTreeMap;

use axum::{
    extract::State,
    http::{HeaderValue, StatusCode},
};
use pinfold_contract::{
    Problem,
    extract::{Json, Path},
};
use pinfold_domain::{
    Invalid, SandboxId, TextMap,
    audit::AuditData,
    limits,
    policy::{Effect, GitRule, Host, HostPattern, Owner, Policy, Rule},
    secret::{HeaderRules, Piece, SecretKind, is_credential, pieces},
    validate,
};
use pinfold_store::{Scope, e2b::Options};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{params::refuse_if, views::without_nulls};
use crate::{App, auth::Member, error::ApiResult, routes::not_running};

const EVERYWHERE: &str = "0.0.0.0/0";
const EVERYWHERE_IN_IPV6: &str = "::/0";
const NAMES_ONLY: &str = "sandboxes reach hosts by name only, so give names, or 0.0.0.0/0 for all";

/// A field that is not known here might ask for a restriction, so it is refused.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    rules: Option<BTreeMap<String, Vec<HostRule>>>,
    #[serde(rename = "allow_internet_access")]
    pub allow_internet_access: Option<bool>,
    pub allow_public_traffic: Option<bool>,
    pub mask_request_host: Option<String>,
    expose_localhost_ports: Option<bool>,
    egress_proxy: Option<Value>,
    dns_servers: Option<Vec<Value>>,
    https_ports: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostRule {
    transform: Option<Transform>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Transform {
    headers: Option<TextMap>,
}

pub struct Egress {
    pub policy: Policy,
    pub headers: HeaderRules,
    /// Without credentials.
    pub shown: Map<String, Value>,
}

impl Network {
    pub async fn resolve(&self, app: &App, scope: &Scope) -> ApiResult<Egress> {
        self.refuse_unenforced()?;
        let (hosts, headers) = (self.only_hosts()?, self.headers());
        headers.validate("network.rules")?;
        let needs_team = hosts.is_some() || !headers.0.is_empty();
        let team = if needs_team { app.store.team_grant(scope.team()).await?.0 } else { Policy::default() };
        let is_unread = |host: &String| {
            let unread =
                team.rules.iter().flatten().filter(|rule| rule.protocol.is_some() && rule.effect != Effect::Deny);
            let mut on_the_web = unread.filter(|rule| matches!(rule.port, Some(80 | 443)));
            on_the_web.any(|rule| rule.host.eq_ignore_ascii_case(host))
        };
        refuse_if(
            headers.0.keys().any(is_unread),
            "network.rules",
            "the team's policy passes one of these hosts through unread",
        )?;
        let policy = hosts.map(|hosts| narrow(team, &hosts)).unwrap_or_default();
        policy.validate_at("network.allowOut", Owner::Sandbox)?;
        check_secrets(app, scope, &headers).await?;
        Ok(Egress { policy, headers, shown: self.shown() })
    }

    fn refuse_unenforced(&self) -> Result<(), Invalid> {
        let has_any = |list: &Option<Vec<Value>>| list.as_ref().is_some_and(|list| !list.is_empty());
        refuse_if(self.egress_proxy.is_some(), "network.egressProxy", "only the operator can set an upstream proxy")?;
        refuse_if(has_any(&self.dns_servers), "network.dnsServers", "a sandbox reaches no DNS server")?;
        refuse_if(has_any(&self.https_ports), "network.httpsPorts", "ports are reached over plain HTTP")?;
        refuse_if(
            self.expose_localhost_ports == Some(false),
            "network.exposeLocalhostPorts",
            "ports are reached on the sandbox's loopback",
        )?;
        if let Some(host) = &self.mask_request_host {
            validate::name("network.maskRequestHost", host)?;
            HeaderValue::try_from(host).map_err(|_| Invalid::new("network.maskRequestHost", "must be a host"))?;
        }
        Ok(())
    }

    /// The hosts that are left when all else is denied. `None` if nothing is.
    fn only_hosts(&self) -> Result<Option<Vec<HostPattern>>, Invalid> {
        let (allowed, denied) =
            (self.allow_out.as_deref().unwrap_or_default(), self.deny_out.as_deref().unwrap_or_default());
        validate::within("network.allowOut", allowed.len(), 0..=limits::POLICY_RULES)?;
        let is_all = |entry: &String| [EVERYWHERE, EVERYWHERE_IN_IPV6].contains(&entry.as_str());
        refuse_if(
            !denied.iter().all(is_all),
            "network.denyOut",
            "only 0.0.0.0/0 can be denied; private addresses always are",
        )?;
        let is_address =
            |entry: &&String| entry.split('/').next().is_some_and(|start| start.parse::<std::net::IpAddr>().is_ok());
        if denied.is_empty() && self.allow_internet_access != Some(false) {
            return match allowed.iter().all(|entry| is_address(&entry)) {
                true => Ok(None),
                false => {
                    Err(Invalid::new("network.allowOut", format!("has names, which need {EVERYWHERE} in `denyOut`")))
                }
            };
        }
        if allowed.iter().any(|entry| entry == EVERYWHERE) {
            return Ok(None);
        }
        refuse_if(allowed.iter().any(|entry| is_address(&entry)), "network.allowOut", NAMES_ONLY)?;
        let hosts =
            allowed.iter().map(|name| name.parse().map_err(|why| Invalid::new("network.allowOut", format!("{why}"))));
        hosts.collect::<Result<_, _>>().map(Some)
    }

    fn headers(&self) -> HeaderRules {
        let of_host = |rules: &Vec<HostRule>| {
            let headers = rules.iter().filter_map(|rule| rule.transform.as_ref()?.headers.as_ref()).flatten();
            headers.map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect()
        };
        HeaderRules(
            self.rules.iter().flatten().map(|(host, rules)| (host.to_ascii_lowercase(), of_host(rules))).collect(),
        )
    }

    fn shown(&self) -> Map<String, Value> {
        let header = |(name, value): (&String, &String)| {
            let show = |piece| match piece {
                Piece::Secret(secret) => format!("${{e2b.secrets.{secret}}}"),
                // A scheme such as `Bearer ` before a placeholder is no secret.
                Piece::Text(text) if is_credential(name) && !is_scheme(text) => "***".to_owned(),
                Piece::Text(text) => text.to_owned(),
            };
            (name.clone(), json!(pieces(value).unwrap_or_default().into_iter().map(show).collect::<String>()))
        };
        let rule = |rule: &HostRule| match rule.transform.as_ref().and_then(|transform| transform.headers.as_ref()) {
            Some(headers) => json!({"transform": {"headers": headers.iter().map(header).collect::<Map<_, _>>()}}),
            None => json!({}),
        };
        let host =
            |(host, rules): (&String, &Vec<HostRule>)| (host.to_ascii_lowercase(), rules.iter().map(rule).collect());
        let shown = without_nulls(json!({
            "allowOut": self.allow_out,
            "denyOut": self.deny_out,
            "rules": self.rules.as_ref().map(|rules| rules.iter().map(host).collect::<Map<_, _>>()),
            "allowPublicTraffic": self.allow_public_traffic.unwrap_or(true),
            "maskRequestHost": self.mask_request_host,
        }));
        shown.as_object().cloned().unwrap_or_default()
    }
}

fn is_scheme(text: &str) -> bool {
    text.strip_suffix(' ').is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

/// What is left of the team's policy for these hosts. Its repos and unread connections have to be named again.
fn narrow(team: Policy, hosts: &[HostPattern]) -> Policy {
    let is_left = |name: &str| name.parse().is_ok_and(|name: Host| hosts.iter().any(|host| host.matches(&name)));
    let unread = team
        .rules
        .into_iter()
        .flatten()
        .filter(|rule| rule.protocol.is_some() && rule.effect != Effect::Deny && is_left(&rule.host));
    let unread =
        unread.map(|rule| Rule { port: rule.port, protocol: rule.protocol, ..Rule::new(Effect::Allow, rule.host) });
    let repos = team.git.into_iter().flatten().filter(|entry| entry.repo.split([':', '/']).next().is_some_and(is_left));
    Policy {
        rules: Some(unread.chain(hosts.iter().map(|host| Rule::new(Effect::Allow, host.to_string()))).collect()),
        git: Some(repos.map(|entry| GitRule { secret: None, ..entry }).collect()),
        presets: Some(Vec::new()),
        ..Policy::default()
    }
}

async fn check_secrets(app: &App, scope: &Scope, headers: &HeaderRules) -> ApiResult<()> {
    let names: std::collections::BTreeSet<_> = headers.secrets().collect();
    for name in names {
        let reason = match app.store.begin(scope).await?.secret(name).await? {
            Some(secret) if secret.settings.kind == SecretKind::Text => continue,
            Some(_) => {
                format!("names the secret `{name}`, which only the team's policy can grant; use one of the kind `text`")
            }
            None => format!("names the secret `{name}`, which the team does not have"),
        };
        return Err(Invalid::new("network.rules", reason).into());
    }
    Ok(())
}

pub async fn update(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<SandboxId>,
    Json(network): Json<Network>,
) -> ApiResult<StatusCode> {
    refuse_if(network.allow_public_traffic.is_some(), "allowPublicTraffic", "it is set when the sandbox is created")?;
    refuse_if(network.mask_request_host.is_some(), "maskRequestHost", "it is set when the sandbox is created")?;
    let Egress { policy, headers, mut shown } = network.resolve(&app, &scope).await?;
    let mut tx = app.store.begin(&scope).await?;
    let sandbox = tx.lock_sandbox(&id).await?.ok_or_else(|| Problem::no_such_sandbox(&id))?;
    if !sandbox.row.state.is_live() {
        return Err(not_running(&sandbox.row).into());
    }
    refuse_if(
        sandbox.e2b.is_none(),
        "network",
        "this sandbox was created through the native API, so change its policy there",
    )?;
    let options = sandbox.e2b.map(|options| {
        shown.extend(
            options
                .network
                .into_iter()
                .filter(|(name, _)| ["allowPublicTraffic", "maskRequestHost"].contains(&name.as_str())),
        );
        Options { network: shown, allow_internet_access: network.allow_internet_access, ..options }
    });
    tx.set_network(&id, &policy, &headers, options.as_ref()).await?;
    tx.audit(scope.team(), Some(&id), AuditData::PolicyChanged { policy }).await?;
    tx.commit().await?;
    app.fleet.push_sandbox(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_keeps_only_what_the_team_has_on_the_allowed_hosts() {
        let team = json!({
            "rules": [
                {"effect": "allow", "host": "db.a.test", "port": 5432, "protocol": "tcp"},
                {"effect": "allow", "host": "db.b.test", "port": 5432, "protocol": "tcp"},
            ],
            "git": [{"repo": "git.a.test:8443/app", "push": ["x"], "secret": "s"}, {"repo": "git.b.test/app"}],
            "presets": ["public-internet"],
        });
        let expected = json!({
            "rules": [
                {"effect": "allow", "host": "db.a.test", "port": 5432, "protocol": "tcp"},
                {"effect": "allow", "host": "*.a.test"},
            ],
            "git": [{"repo": "git.a.test:8443/app", "push": ["x"]}],
            "presets": [],
        });
        assert_eq!(json!(narrow(serde_json::from_value(team).unwrap(), &["*.a.test".parse().unwrap()])), expected);
    }
}
