//! `pinfold sandbox`.

use std::process::ExitCode;

use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use futures::StreamExt;
use pinfold_contract::{sandbox::Sandbox, snapshot::ForkSandbox};
use pinfold_domain::{SandboxId, SandboxState, StopReason, lifecycle::PauseReason};

use super::{
    Context, EXIT_FAILURE,
    budget::BudgetOptions,
    options::{self, Environment, NewSandbox},
};
use crate::{
    api::{self, Client, SandboxFilter},
    output::{self, Table},
};

const RELEASES_AT_ONCE: usize = 8;

#[derive(Debug, clap::Args)]
pub struct SandboxArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Create a sandbox and print its id once it can run commands
    Create {
        #[command(flatten)]
        sandbox: Box<NewSandbox>,
        #[command(flatten)]
        environment: Environment,
    },
    /// List the sandboxes that have not stopped, newest first
    #[command(visible_alias = "ls")]
    List(ListArgs),
    /// Show one sandbox
    Get {
        /// Its id or name
        sandbox: String,
    },
    /// Save a sandbox's memory, processes and files, and free its quota
    Pause {
        /// Its id or name
        sandbox: String,
    },
    /// Let a paused sandbox go on where it was
    Resume {
        /// Its id or name
        sandbox: String,
    },
    /// Make copies of a sandbox, with its memory, processes and files, and print their ids
    Fork {
        /// Its id or name
        sandbox: String,
        /// How many; all start or none does [default: 1]
        #[arg(short = 'n', long, value_name = "N")]
        count: Option<u32>,
        /// A label to add to the source's (repeatable)
        #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = options::label)]
        labels: Vec<(String, String)>,
        /// The copies' TTL [default: the source's]
        #[arg(long, value_name = "SECONDS", value_parser = options::positive)]
        ttl: Option<f64>,
        #[command(flatten)]
        budget: BudgetOptions,
    },
    /// Release sandboxes, with all that is in them
    #[command(visible_alias = "delete")]
    Rm {
        /// Their ids or names
        #[arg(required = true, value_name = "SANDBOX")]
        sandboxes: Vec<String>,
    },
}

#[derive(Debug, clap::Args)]
struct ListArgs {
    /// Include stopped sandboxes
    #[arg(short, long, conflicts_with = "states")]
    all: bool,
    /// Only those in one of these states
    #[arg(long = "state", value_name = "STATE,...", value_delimiter = ',')]
    states: Vec<SandboxState>,
    /// Only those with this label (repeatable)
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = options::label)]
    labels: Vec<(String, String)>,
}

pub async fn run(args: SandboxArgs, context: &Context) -> Result<ExitCode> {
    let client = &context.client;
    match args.action {
        Action::Create { sandbox, environment } => {
            let request = sandbox.request(environment.into_manifest())?;
            let _progress = super::template::show_first_build(context, request.template.as_deref());
            let created = client.create_sandbox(&request).await?;
            if created.state == SandboxState::Starting {
                output::notice(format_args!("sandbox {} is still starting", created.id));
            }
            let sandbox = client.wait_until_started(created).await?;
            context.show(&sandbox, &sandbox.id)?;
        }
        Action::List(ListArgs { all, states, labels }) => {
            let states = if states.is_empty() && !all { api::unstopped_states() } else { states };
            let sandboxes = client.sandboxes(&SandboxFilter { states, labels, name: None }).await?;
            context.show(&sandboxes, overview(&sandboxes))?;
        }
        Action::Get { sandbox } => {
            let sandbox = client.find_sandbox(&sandbox).await?;
            context.show(&sandbox, details(&sandbox))?;
        }
        Action::Pause { sandbox } => {
            let sandbox = client.pause_sandbox(&client.find_sandbox(&sandbox).await?.id).await?;
            context.show(&sandbox, &sandbox.id)?;
        }
        Action::Resume { sandbox } => {
            let sandbox = client.resume_sandbox(&client.find_sandbox(&sandbox).await?.id).await?;
            context.show(&sandbox, &sandbox.id)?;
        }
        Action::Fork { sandbox, count, labels, ttl, budget } => {
            let request =
                ForkSandbox { count, labels: options::text_map(labels), ttl_seconds: ttl, budget: budget.over(None) };
            let forks = client.fork_sandbox(&client.find_sandbox(&sandbox).await?.id, &request).await?;
            context.show(&forks, forks.iter().map(|fork| fork.id.as_str()).collect::<Vec<_>>().join("\n"))?;
        }
        Action::Rm { sandboxes } => return release_all(context, &sandboxes).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// One failure does not spare the others. Prints the ids of those released.
async fn release_all(context: &Context, ids_or_names: &[String]) -> Result<ExitCode> {
    let releases = ids_or_names.iter().map(|id_or_name| release(&context.client, id_or_name));
    let outcomes: Vec<_> = futures::stream::iter(releases).buffered(RELEASES_AT_ONCE).collect().await;
    let mut released = Vec::new();
    for (id_or_name, outcome) in ids_or_names.iter().zip(outcomes) {
        match outcome {
            Ok(id) => released.push(id.to_string()),
            Err(error) => output::notice(format_args!("could not release {id_or_name}: {error:#}")),
        }
    }
    if context.json || !released.is_empty() {
        context.show(&released, released.join("\n"))?;
    }
    Ok(if released.len() == ids_or_names.len() { ExitCode::SUCCESS } else { EXIT_FAILURE.into() })
}

async fn release(client: &Client, id_or_name: &str) -> Result<SandboxId> {
    let id = client.find_sandbox(id_or_name).await?.id;
    client.release_sandbox(&id).await?;
    Ok(id)
}

fn overview(sandboxes: &[Sandbox]) -> Table {
    let now = Utc::now();
    let mut table = Table::new(["ID", "NAME", "STATE", "TEMPLATE", "AGE", "EXPIRES", "LABELS"]);
    for sandbox in sandboxes {
        table.row([
            sandbox.id.to_string(),
            sandbox.name.clone().unwrap_or_else(|| "-".to_owned()),
            state(sandbox),
            sandbox.template.clone(),
            output::rough(now - sandbox.created_at),
            if sandbox.state.is_live() { output::rough(sandbox.expires_at - now) } else { "-".to_owned() },
            output::pairs(&sandbox.labels),
        ]);
    }
    table
}

/// Leaves out the token and the values of variables, since people share their screens.
fn details(sandbox: &Sandbox) -> Table {
    let time = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Secs, true);
    let resources = &sandbox.resources;
    Table::of_fields([
        ("Id", sandbox.id.to_string()),
        ("Name", output::optional(sandbox.name.as_ref())),
        ("State", state(sandbox)),
        ("Detail", output::optional(sandbox.stop_detail.as_ref().or(sandbox.last_error.as_ref()))),
        ("Template", format!("{}@{}", sandbox.template, sandbox.template_version)),
        ("Snapshot", output::optional(sandbox.snapshot.as_ref())),
        ("Forked from", output::optional(sandbox.forked_from.as_ref())),
        ("Task", output::optional(sandbox.task_id.as_ref())),
        ("Runtime", sandbox.runtime.to_string()),
        ("Start", if sandbox.warm { "warm" } else { "cold" }.to_owned()),
        ("CPUs", resources.cpus.to_string()),
        ("Memory", format!("{} MiB", resources.memory_mib)),
        ("Disk", format!("{} MiB", resources.disk_mib)),
        ("Labels", output::pairs(&sandbox.labels)),
        ("User", output::optional(sandbox.manifest.user.as_ref())),
        ("Workdir", output::optional(sandbox.manifest.workdir.as_ref())),
        ("Variables", sandbox.manifest.env.keys().cloned().collect::<Vec<_>>().join(",")),
        ("Created", time(sandbox.created_at)),
        ("Expires", output::optional(sandbox.state.is_live().then(|| time(sandbox.expires_at)))),
        ("Stopped", output::optional(sandbox.stopped_at.map(time))),
    ])
}

fn state(sandbox: &Sandbox) -> String {
    match sandbox.stop_reason.map(StopReason::as_str).or(sandbox.pause_reason.map(PauseReason::as_str)) {
        Some(reason) => format!("{} ({reason})", sandbox.state),
        None => sandbox.state.to_string(),
    }
}
