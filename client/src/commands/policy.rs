//! `pinfold policy`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result, bail};
use chrono::{DateTime, Utc};
use pinfold_contract::{
    policy::{PolicyTest, SimulatePolicy, Simulation, TestPolicy, TestPush, Verdict},
    sandbox::UpdateSandbox,
};
use pinfold_domain::{
    SandboxId, TeamId,
    policy::{Effect, Owner, Preset, PushKind},
};
use serde::Serialize;

use super::{Context, EXIT_FAILURE, options};
use crate::{
    output::{self, Table},
    policy_file,
};

#[derive(Debug, clap::Args)]
pub struct PolicyArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Print the team's policy, or a sandbox's own, as YAML
    Get(Subject),
    /// Replace the team's policy, or a sandbox's own; running sandboxes get it at once
    Set {
        /// A YAML or JSON file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        subject: Subject,
    },
    /// Add a preset to the team's policy
    AddPreset {
        /// packages or public-internet
        preset: Preset,
        /// A team that you manage [default: your own]
        #[arg(long, value_name = "ID")]
        team: Option<TeamId>,
    },
    /// Explain what the policy decides for a request or a push, without sending it
    Test(Box<TestArgs>),
    /// List the recorded requests that a draft of the team's policy would decide differently
    Simulate(SimulateArgs),
    /// Print the rules that each preset stands for
    Presets,
}

#[derive(Debug, clap::Args)]
struct Subject {
    /// A team that you manage [default: your own]
    #[arg(long, value_name = "ID", conflicts_with = "sandbox")]
    team: Option<TeamId>,
    /// One sandbox, by id or name
    #[arg(long)]
    sandbox: Option<String>,
}

#[derive(Debug, clap::Args)]
struct TestArgs {
    /// A method (GET by default) and a URL; a repo, with --push; or tcp://HOST:PORT
    #[arg(value_name = "[METHOD] URL", required = true, num_args = 1..=2)]
    request: Vec<String>,
    /// A header of the request (repeatable)
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header, conflicts_with = "push")]
    headers: Vec<(String, String)>,
    /// The request's body
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
    /// Test a push to this branch, or to a full name such as refs/tags/v1
    #[arg(long, value_name = "REF", conflicts_with = "body")]
    push: Option<String>,
    /// What the push does: create, update, force or delete [default: update, or create for a tag]
    #[arg(long, requires = "push")]
    kind: Option<PushKind>,
    /// A draft to use in place of the team's policy
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A draft to use in place of the sandbox's policy
    #[arg(long, value_name = "FILE")]
    sandbox_policy: Option<PathBuf>,
    /// A label to use in place of the sandbox's (repeatable)
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = options::label)]
    labels: Vec<(String, String)>,
    /// Exit with 1 unless the decision is this: allow, ask or deny
    #[arg(long, value_name = "EFFECT")]
    expect: Option<Effect>,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Debug, clap::Args)]
struct SimulateArgs {
    /// A YAML or JSON file, or - for standard input
    file: PathBuf,
    /// Only traffic from this time on, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<DateTime<Utc>>,
    /// How many events to replay, newest first [default: 10000]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(args: PolicyArgs, context: &Context) -> Result<ExitCode> {
    let client = &context.client;
    match args.action {
        Action::Get(Subject { sandbox: Some(sandbox), .. }) => {
            show_document(context, &client.find_sandbox(&sandbox).await?.policy.unwrap_or_default())?;
        }
        Action::Get(Subject { team, .. }) => show_document(context, &client.team_policy(team).await?)?,
        Action::Set { file, subject } => set(context, file, subject).await?,
        Action::AddPreset { preset, team } => {
            let mut policy = client.team_policy(team.clone()).await?;
            let presets = policy.presets.get_or_insert_default();
            if !presets.contains(&preset) {
                presets.push(preset);
            }
            show_document(context, &client.set_team_policy(team, &policy).await?)?;
        }
        Action::Test(args) => return test(context, *args).await,
        Action::Simulate(SimulateArgs { file, since, limit, subject }) => {
            let policy = policy_file::read(&file, Owner::Team)?;
            let sandbox_id = subject.sandbox_id(context).await?;
            let request = SimulatePolicy { policy, team_id: subject.team, sandbox_id, since, limit };
            let simulation = client.simulate_policy(&request).await?;
            context.show(&simulation, report(&simulation))?;
        }
        Action::Presets => show_document(context, &client.policy_presets().await?)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Subject {
    async fn sandbox_id(&self, context: &Context) -> Result<Option<SandboxId>> {
        let Some(id_or_name) = &self.sandbox else { return Ok(None) };
        Ok(Some(context.client.find_sandbox(id_or_name).await?.id))
    }
}

async fn set(context: &Context, file: PathBuf, subject: Subject) -> Result<()> {
    let owner = if subject.sandbox.is_some() { Owner::Sandbox } else { Owner::Team };
    let policy = policy_file::read(&file, owner)?;
    if let Some(id) = subject.sandbox_id(context).await? {
        let update = UpdateSandbox { policy: Some(policy.clone()), ..UpdateSandbox::default() };
        context.client.update_sandbox(&id, &update).await?;
    } else {
        context.client.set_team_policy(subject.team, &policy).await?;
    }
    Ok(context.show(&policy, format_args!("The {owner}'s policy is set."))?)
}

async fn test(context: &Context, args: TestArgs) -> Result<ExitCode> {
    let (method, url) = match &args.request[..] {
        [url] => (None, url.clone()),
        [method, url] => (Some(method.clone()), url.clone()),
        _ => bail!("give one URL, with or without a method before it"),
    };
    let request = TestPolicy {
        url,
        method,
        headers: options::text_map(args.headers),
        body: args.body,
        push: args.push.map(|name| TestPush { name, kind: args.kind }),
        policy: args.policy.map(|file| policy_file::read(&file, Owner::Team)).transpose()?,
        sandbox_policy: args.sandbox_policy.map(|file| policy_file::read(&file, Owner::Sandbox)).transpose()?,
        sandbox_id: args.subject.sandbox_id(context).await?,
        team_id: args.subject.team,
        labels: options::text_map(args.labels),
    };
    let result = context.client.test_policy(&request).await?;
    context.show(&result, explanation(&result))?;
    let as_expected = args.expect.is_none_or(|effect| effect == result.verdict.effect);
    Ok(if as_expected { ExitCode::SUCCESS } else { EXIT_FAILURE.into() })
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write it as NAME: VALUE")?;
    Ok((name.to_owned(), value.trim().to_owned()))
}

/// YAML that `pinfold policy set` reads back. It spells control characters as escapes.
fn show_document(context: &Context, document: &impl Serialize) -> Result<()> {
    let yaml = serde_saphyr::to_string(document).context("could not write the policy as YAML")?;
    Ok(context.show(document, yaml.trim_end())?)
}

fn explanation(PolicyTest { request, verdict }: &PolicyTest) -> Table {
    let limits = verdict.rate_limits.values().map(|limit| format!("{} in {} s", limit.requests, limit.per_seconds));
    Table::of_fields([
        ("Decision", verdict.effect.to_string()),
        ("Request", request.clone()),
        ("Reason", verdict.reason.clone()),
        ("Secret", output::optional(verdict.secret.as_ref())),
        ("Rate limit", limits.collect::<Vec<_>>().join(", ")),
        ("Held for", output::optional(verdict.timeout_seconds.map(|seconds| format!("{seconds} s at most")))),
    ])
}

fn report(simulation: &Simulation) -> String {
    let Simulation { unchanged, changed, undetermined, changes, unknowns, .. } = simulation;
    let effect = |verdict: &Verdict| match &verdict.secret {
        Some(secret) => format!("{} with {secret}", verdict.effect),
        None => verdict.effect.to_string(),
    };
    let mut table = Table::new(["COUNT", "NOW", "DRAFT", "REQUEST", "REASON"]);
    for change in changes {
        let (count, now, draft) = (change.count.to_string(), effect(&change.current), effect(&change.draft));
        table.row([&count, &now, &draft, &change.request, &change.draft.reason]);
    }
    for unknown in unknowns {
        table.row([&*unknown.count.to_string(), "?", "?", &unknown.request, &unknown.reason]);
    }
    let parts = [
        (changed + undetermined > 0).then(|| format!("{table}\n")),
        Some(format!("{changed} would change, {unchanged} would not, and {undetermined} cannot be judged again.")),
        simulation.lists_truncated.then(|| "The list is cut short; narrow it with --since or --sandbox.".to_owned()),
        simulation
            .replayed_since
            .filter(|_| !simulation.complete)
            .map(|time| format!("Traffic before {time} is left out.")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
