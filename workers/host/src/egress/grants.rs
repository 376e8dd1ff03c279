//! Policies and secrets, by revision. A team's are compiled once and shared by its sandboxes.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use pinfold_credentials::{AddedHeaders, Secrets};
use pinfold_domain::{
    SandboxId, TeamId, TextMap,
    policy::{CompiledPolicy, Context, Judge, PackageSource},
};
use pinfold_egress::Grant;
use pinfold_protocol::egress::{Grants, RefreshRequest, SandboxGrant, TeamGrant};

/// A change can overtake the bind that it amends, so a grant that nothing uses yet is kept for this long.
const UNUSED_GRACE: Duration = Duration::from_secs(30);

struct Revised<T> {
    revision: u64,
    arrived_at: Instant,
    content: T,
}

#[derive(Clone)]
struct Team {
    policy: Arc<CompiledPolicy>,
    secrets: Arc<Secrets>,
}

struct Narrowing {
    id: SandboxId,
    parents: Vec<Narrowing>,
    traceparent: Option<String>,
    policy: Option<Arc<CompiledPolicy>>,
    labels: TextMap,
    headers: AddedHeaders,
}

/// `None` stands for a grant that this build cannot read. It replaces the last one all the same, and allows nothing.
#[derive(Default)]
pub(crate) struct GrantTable {
    teams: HashMap<TeamId, Revised<Option<Team>>>,
    sandboxes: HashMap<SandboxId, Revised<(TeamId, Option<Narrowing>)>>,
}

/// Grants that are ready to be merged into a table.
pub(crate) struct Parsed(GrantTable);

impl Parsed {
    /// Compiles, without holding the lock, what `table` does not have yet.
    pub fn new(grants: Grants, table: &Mutex<GrantTable>) -> Self {
        let mut parsed = GrantTable::default();
        for grant in grants.teams {
            let Ok(id) = grant.team_id.parse() else { continue };
            let known = table.lock().teams.get(&id).map(|team| (team.revision, team.content.clone()));
            // What is known is carried along, in case the team's last sandbox goes before the merge.
            let (revision, team) = match known {
                Some((revision, team)) if revision >= grant.revision => (revision, team),
                older => {
                    let older = older.and_then(|(_, team)| team).map(|team| team.secrets).unwrap_or_default();
                    (grant.revision, readable(Team::parse(&grant, &older), &grant.team_id))
                }
            };
            parsed.teams.insert(id, Revised::new(revision, team));
        }
        for grant in grants.sandboxes {
            if let (Ok(id), Ok(team)) = (grant.sandbox_id.parse(), grant.team_id.parse()) {
                let narrowing = readable(Narrowing::parse(&grant), &grant.sandbox_id);
                parsed.sandboxes.insert(id, Revised::new(grant.revision, (team, narrowing)));
            }
        }
        Self(parsed)
    }
}

/// The cause is left out, because a parser's message may quote a secret.
fn readable<T>(parsed: Option<T>, owner: &str) -> Option<T> {
    if parsed.is_none() {
        tracing::error!(owner, "a grant cannot be read, so its egress is denied; run the server's release here");
    }
    parsed
}

fn compile(json: &str) -> Option<Arc<CompiledPolicy>> {
    CompiledPolicy::new(&serde_json::from_str(json).ok()?).ok().map(Arc::new)
}

impl Team {
    fn parse(grant: &TeamGrant, older: &Secrets) -> Option<Self> {
        let secrets = older.replaced_by(serde_json::from_str(&grant.secrets_json).ok()?);
        Some(Self { policy: compile(&grant.policy_json)?, secrets: Arc::new(secrets) })
    }
}

impl Narrowing {
    fn parse(grant: &SandboxGrant) -> Option<Self> {
        let policy = match &grant.policy_json {
            Some(json) => Some(compile(json)?),
            None => None,
        };
        let parents = grant.parents.iter().map(Self::parse).collect::<Option<_>>()?;
        let headers = grant.headers_json.as_deref().map(serde_json::from_str).transpose().ok()?;
        Some(Self {
            headers: headers.as_ref().map(AddedHeaders::new).unwrap_or_default(),
            traceparent: grant.traceparent.clone(),
            id: grant.sandbox_id.parse().ok()?,
            parents,
            policy,
            labels: grant.labels.clone(),
        })
    }
}

impl<T> Revised<T> {
    fn new(revision: u64, content: T) -> Self {
        Self { revision, arrived_at: Instant::now(), content }
    }
}

/// Gives the keys that changed.
fn keep_newer<K: Hash + Eq + Clone, T>(kept: &mut HashMap<K, Revised<T>>, new: HashMap<K, Revised<T>>) -> HashSet<K> {
    let mut changed = HashSet::new();
    for (key, entry) in new {
        if kept.get(&key).is_none_or(|known| known.revision < entry.revision) {
            kept.insert(key.clone(), entry);
            changed.insert(key);
        }
    }
    changed
}

fn revisions<K: ToString, T>(entries: &HashMap<K, Revised<T>>) -> BTreeMap<String, u64> {
    entries.iter().map(|(key, entry)| (key.to_string(), entry.revision)).collect()
}

impl GrantTable {
    /// Gives the sandboxes whose grant changed.
    pub fn merge(&mut self, Parsed(new): Parsed) -> HashSet<SandboxId> {
        let teams = keep_newer(&mut self.teams, new.teams);
        let mut changed = keep_newer(&mut self.sandboxes, new.sandboxes);
        if !teams.is_empty() {
            let members = self.sandboxes.iter().filter(|(_, entry)| teams.contains(&entry.content.0));
            changed.extend(members.map(|(id, _)| id.clone()));
        }
        changed
    }

    pub fn sandbox_ids(&self) -> impl Iterator<Item = &SandboxId> {
        self.sandboxes.keys()
    }

    /// The trace context of whoever claimed the sandbox.
    pub fn traceparent(&self, id: &SandboxId) -> Option<String> {
        self.sandboxes.get(id)?.content.1.as_ref()?.traceparent.clone()
    }

    pub fn grant(&self, id: &SandboxId, package_sources: &Arc<[PackageSource]>) -> Option<Grant> {
        let (team, narrowing) = &self.sandboxes.get(id)?.content;
        let (team, own) = (self.teams.get(team)?.content.as_ref()?, narrowing.as_ref()?);
        let judge = own.parents.iter().chain([own]).fold(None, |above, Narrowing { id, policy, labels, .. }| {
            let context = Context {
                sandbox_id: Some(id.clone()),
                labels: labels.clone(),
                package_sources: package_sources.clone(),
            };
            Some(Judge::new(team.policy.clone(), policy.clone(), context).under(above))
        });
        Some(Grant { judge: judge?, secrets: own.headers.masked_by(&team.secrets), headers: own.headers.clone() })
    }

    /// A team's secrets go with its last sandbox.
    pub fn forget(&mut self, id: &SandboxId) {
        if let Some(Revised { content: (team, _), .. }) = self.sandboxes.remove(id)
            && self.sandboxes.values().all(|entry| entry.content.0 != team)
        {
            self.teams.remove(&team);
        }
    }

    /// Drops what came for sandboxes that never did, or that had gone.
    pub fn sweep(&mut self, now: Instant, is_here: impl Fn(&SandboxId) -> bool) {
        self.sandboxes.retain(|id, entry| now < entry.arrived_at + UNUSED_GRACE || is_here(id));
        let used: HashSet<_> = self.sandboxes.values().map(|entry| &entry.content.0).collect();
        self.teams.retain(|id, entry| now < entry.arrived_at + UNUSED_GRACE || used.contains(id));
    }

    pub(super) fn revisions(&self) -> RefreshRequest {
        RefreshRequest { teams: revisions(&self.teams), sandboxes: revisions(&self.sandboxes), ..<_>::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Case {
        table: Mutex<GrantTable>,
        team: TeamId,
    }

    impl Case {
        fn new() -> Self {
            Self { table: Mutex::default(), team: TeamId::generate() }
        }

        /// The team's policy names one port, by which a test tells revisions apart.
        fn apply(&self, revision: u64, port: &str, sandboxes: &[&SandboxId]) -> usize {
            let policy_json = format!(r#"{{"rules": [{{"effect": "allow", "host": "a.test", "port": {port}}}]}}"#);
            let team_id = self.team.to_string();
            let member = |id: &&SandboxId| SandboxGrant {
                sandbox_id: id.to_string(),
                team_id: team_id.clone(),
                ..SandboxGrant::default()
            };
            let sandboxes = sandboxes.iter().map(member).collect();
            let teams = vec![TeamGrant { team_id, revision, policy_json, secrets_json: "[]".into() }];
            let parsed = Parsed::new(Grants { teams, sandboxes }, &self.table);
            self.table.lock().merge(parsed).len()
        }

        fn port(&self, id: &SandboxId) -> Option<u16> {
            self.table.lock().grant(id, &Arc::default())?.judge.ports().pop_last()
        }
    }

    #[test]
    fn the_newest_revision_wins_in_any_order_even_if_it_cannot_be_read() {
        let (case, id) = (Case::new(), SandboxId::generate());
        assert_eq!(case.apply(2, "9002", &[]), 0);
        assert_eq!((case.apply(1, "9001", &[&id]), case.port(&id)), (1, Some(9002)));
        assert_eq!((case.apply(3, "9003", &[]), case.port(&id)), (1, Some(9003)));
        assert_eq!((case.apply(3, "9000", &[&id]), case.port(&id)), (0, Some(9003)));
        assert_eq!((case.apply(4, "{}", &[]), case.port(&id)), (1, None));
    }

    #[test]
    fn a_team_is_dropped_with_its_last_sandbox_or_when_none_comes() {
        let (case, first, second) = (Case::new(), SandboxId::generate(), SandboxId::generate());
        case.apply(1, "9001", &[&first, &second]);
        case.table.lock().forget(&first);
        case.table.lock().sweep(Instant::now() + UNUSED_GRACE, |_| true);
        assert_eq!((case.port(&first), case.port(&second)), (None, Some(9001)));
        case.table.lock().forget(&second);
        assert!(case.table.lock().teams.is_empty());

        case.apply(2, "9002", &[&first]);
        case.table.lock().sweep(Instant::now() + UNUSED_GRACE, |_| false);
        assert_eq!(case.table.lock().revisions(), RefreshRequest::default());
    }
}
