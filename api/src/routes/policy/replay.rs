//! Judges audit events by the policy in force and by a draft, and gathers the differences.
//!
//! The recorded outcome is not what the draft is compared with: it also holds rate limits, approvals and refused
//! addresses, which no draft changes.

use std::sync::Arc;

use pinfold_contract::policy::{Change, Simulation, Unknown, Verdict};
use pinfold_domain::{
    audit::{CUT_MARK, Egress, Entry, MASKED_VALUE, RefUpdate},
    limits,
    policy::{Body, CompiledPolicy, Context, Decision, Effect, Judge, PackageSource, PushKind, Request},
};
use pinfold_store::SandboxPolicy;
use serde::Deserialize;

use super::compile;
use crate::error::ApiResult;

const NO_BODY: &str = "a rule tests the body, which is not recorded";
const NO_HEADERS: &str = "a rule tests headers, which are not recorded";
const NO_VALUE: &str = "a rule tests a query parameter whose value is masked in the log";
const NO_ANCESTRY: &str = "it depends on whether the push was forced, which is not recorded";
const SHORTENED: &str = "the event was too large to record whole";

pub struct Replay {
    current: Arc<CompiledPolicy>,
    draft: Arc<CompiledPolicy>,
    package_sources: Arc<[PackageSource]>,
    report: Simulation,
}

struct Judges {
    current: Judge,
    draft: Judge,
}

/// The decisions of the policy in force and of the draft, or why they cannot be had.
type Outcome = Result<[Decision; 2], &'static str>;

#[derive(Deserialize)]
struct Recorded<T> {
    #[serde(flatten)]
    data: T,
    #[serde(default)]
    truncated: bool,
}

#[derive(Deserialize)]
struct Pushed {
    repo: String,
    updates: Vec<RefUpdate>,
}

impl Replay {
    pub const KINDS: [&str; 3] = ["egress.allowed", "egress.denied", "git.pushed"];

    pub fn new(current: Arc<CompiledPolicy>, draft: Arc<CompiledPolicy>, sources: Arc<[PackageSource]>) -> Self {
        Self { current, draft, package_sources: sources, report: Simulation::default() }
    }

    /// Takes one sandbox's events at a time, so that only one sandbox's policy is compiled at once.
    pub fn page(&mut self, mut entries: Vec<Entry>, sandboxes: &[SandboxPolicy]) -> ApiResult<()> {
        self.report.replayed_since = entries.last().map(|entry| entry.event.time).or(self.report.replayed_since);
        entries.sort_by(|a, b| a.event.sandbox_id.cmp(&b.event.sandbox_id));
        for entries in entries.chunk_by(|a, b| a.event.sandbox_id == b.event.sandbox_id) {
            let id = entries[0].event.sandbox_id.as_deref();
            let judges = self.judges(sandboxes.iter().find(|sandbox| Some(sandbox.id.as_str()) == id))?;
            for entry in entries {
                for (request, outcome) in judges.event(&entry.event.kind, &entry.event.data) {
                    self.note(entry.link.seq, request, outcome);
                }
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Simulation {
        self.report.changes.sort_by_key(|change| std::cmp::Reverse(change.seq));
        self.report.unknowns.sort_by_key(|unknown| std::cmp::Reverse(unknown.seq));
        self.report
    }

    fn judges(&self, sandbox: Option<&SandboxPolicy>) -> ApiResult<Judges> {
        let own = sandbox.and_then(|sandbox| sandbox.policy.as_ref()).map(compile).transpose()?;
        let context = Context {
            sandbox_id: sandbox.map(|sandbox| sandbox.id.clone()),
            labels: sandbox.map(|sandbox| sandbox.labels.clone()).unwrap_or_default(),
            package_sources: self.package_sources.clone(),
        };
        let current = Judge::new(self.current.clone(), own.clone(), context.clone());
        Ok(Judges { current, draft: Judge::new(self.draft.clone(), own, context) })
    }

    fn note(&mut self, seq: u64, request: String, outcome: Outcome) {
        let Simulation { unchanged, changed, undetermined, changes, unknowns, lists_truncated, .. } = &mut self.report;
        match outcome {
            Ok([current, draft]) if same(&current, &draft) => *unchanged += 1,
            Ok(decisions) => {
                *changed += 1;
                let [current, draft] = decisions.map(Verdict::from);
                let alike = |other: &&mut Change| {
                    other.request == request && other.current.rule == current.rule && other.draft.rule == draft.rule
                };
                if let Some(earlier) = changes.iter_mut().find(alike) {
                    (earlier.count, earlier.seq) = (earlier.count + 1, earlier.seq.max(seq));
                } else if changes.len() < limits::SIMULATION_LIST_ITEMS {
                    changes.push(Change { request, count: 1, seq, current, draft });
                } else {
                    *lists_truncated = true;
                }
            }
            Err(reason) => {
                *undetermined += 1;
                if let Some(earlier) = unknowns.iter_mut().find(|other| other.request == request) {
                    (earlier.count, earlier.seq) = (earlier.count + 1, earlier.seq.max(seq));
                } else if unknowns.len() < limits::SIMULATION_LIST_ITEMS {
                    unknowns.push(Unknown { request, count: 1, seq, reason: reason.to_owned() });
                } else {
                    *lists_truncated = true;
                }
            }
        }
    }
}

impl Judges {
    fn event(&self, kind: &str, data: &str) -> Vec<(String, Outcome)> {
        if kind == "git.pushed" {
            if let Ok(Recorded { data: Pushed { repo, updates }, truncated: false }) = serde_json::from_str(data) {
                return updates.iter().map(|update| self.push(&repo, update)).collect();
            }
        } else if let Ok(Recorded { data: egress, truncated: false }) = serde_json::from_str(data) {
            return vec![self.egress(&egress)];
        }
        vec![(kind.to_owned(), Err(SHORTENED))]
    }

    fn both(&self, ask: impl Fn(&Judge) -> Decision) -> [Decision; 2] {
        [ask(&self.current), ask(&self.draft)]
    }

    fn egress(&self, egress: &Egress) -> (String, Outcome) {
        let Egress { protocol, host, port, method, path, query, .. } = egress;
        let place = format!("connect to {host}:{port}");
        // What could not be judged the first time is denied by any policy.
        let still_denied = || Ok(self.both(|_| Decision::deny(None, egress.reason.clone())));
        let Ok(host) = host.parse() else { return (place, still_denied()) };
        let (Some(method), Some(path)) = (method, path) else {
            return (place, Ok(self.both(|judge| judge.probe_connection(&host, *port))));
        };
        if path.ends_with(CUT_MARK) || query.as_ref().is_some_and(|query| query.ends_with(CUT_MARK)) {
            return (format!("{method} {protocol}://{host}:{port}{path}"), Err(SHORTENED));
        }
        let target = query.as_ref().map_or_else(|| path.clone(), |query| format!("{path}?{query}"));
        let Ok(request) = Request::new(protocol == "https", host, *port, method, &target) else {
            return (place, still_denied());
        };
        let judges = [&self.current, &self.draft];
        let outcome = if judges.iter().any(|judge| judge.needs_body(&request)) {
            Err(NO_BODY)
        } else if judges.iter().any(|judge| judge.needs_headers(&request)) {
            Err(NO_HEADERS)
        } else if judges.iter().any(|judge| judge.tests_value(&request, MASKED_VALUE)) {
            Err(NO_VALUE)
        } else {
            Ok(self.both(|judge| judge.probe_request(&request, Body::NotNeeded)))
        };
        (request.to_string(), outcome)
    }

    fn push(&self, repo: &str, RefUpdate { name, old, new }: &RefUpdate) -> (String, Outcome) {
        let url = format!("https://{repo}");
        let probe = |kind| self.both(|judge| judge.probe_push(&url, name, kind).unwrap_or_else(Decision::from));
        let is_null = |id: &str| id.bytes().all(|digit| digit == b'0');
        let outcome = if is_null(new) {
            Ok(probe(PushKind::Delete))
        } else if is_null(old) {
            Ok(probe(PushKind::Create))
        } else {
            // A policy in force that refuses forced pushes is taken to have let only a fast-forward through.
            let (gentle, [current_forced, draft_forced]) = (probe(PushKind::Update), probe(PushKind::Force));
            let matters = current_forced.effect != Effect::Deny && !same(&gentle[1], &draft_forced);
            if matters { Err(NO_ANCESTRY) } else { Ok(gentle) }
        };
        (format!("push {name} to {repo}"), outcome)
    }
}

fn same(a: &Decision, b: &Decision) -> bool {
    a.effect == b.effect && a.secret == b.secret
}
