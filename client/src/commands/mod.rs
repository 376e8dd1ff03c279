//! The client commands of `pinfold`. Each has a file with its arguments and a `run` that takes a [`Context`].

mod approval;
mod artifact;
mod audit;
mod breaker;
mod budget;
mod console;
mod cp;
mod env;
mod exec;
mod input;
mod lease;
mod mcp;
mod options;
mod policy;
mod pool;
mod preview;
mod process;
mod run;
mod run_state;
mod sandbox;
mod sealed;
mod secret;
mod shell;
mod snapshot;
mod task;
mod template;
mod terminal;
mod trigger;
mod usage;
mod volume;
mod webhook;

use std::{fmt::Display, process::ExitCode};

use anyhow::Result;
use nix::sys::signal::Signal;
use pinfold_domain::SandboxState;
use serde::Serialize;

use crate::{
    api::{Client, SandboxClient},
    output::{self, OutputError},
    signals::Interrupted,
};

/// Pinfold's own failure where the exit code is otherwise a command's, as with `env` and `timeout`.
const EXIT_OWN_FAILURE: u8 = 125;
const EXIT_TIMED_OUT: u8 = 124;
const EXIT_FAILURE: u8 = 1;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Run a command in a new sandbox, then release it
    Run(WithCommon<run::RunArgs>),
    /// Run a command in a sandbox that exists
    Exec(WithCommon<exec::ExecArgs>),
    /// Open a shell in a sandbox, or in a throwaway one
    Shell(WithCommon<shell::ShellArgs>),
    /// Copy a file or a tree into or out of a sandbox
    Cp(WithCommon<cp::CpArgs>),
    /// Give an agent sandboxes, as an MCP server on stdin and stdout
    Mcp(WithCommon<mcp::McpArgs>),
    /// Print a link that signs one browser in to the console
    Console(WithCommon<console::ConsoleArgs>),
    /// Print the variables that point a program at this server, for `eval`
    Env(WithCommon<env::EnvArgs>),
    /// Create, list, inspect and release sandboxes
    Sandbox(WithCommon<sandbox::SandboxArgs>),
    /// Take, list and delete snapshots
    Snapshot(WithCommon<snapshot::SnapshotArgs>),
    /// Build, list and delete templates
    Template(WithCommon<template::TemplateArgs>),
    /// Keep sandboxes of a template warm
    Pool(WithCommon<pool::PoolArgs>),
    /// Manage folders that outlive sandboxes
    Volume(WithCommon<volume::VolumeArgs>),
    /// Upload, list and delete files that sandboxes get read-only
    Input(WithCommon<input::InputArgs>),
    /// Collect, list and download files that sandboxes made
    Artifact(WithCommon<artifact::ArtifactArgs>),
    /// Store and read a harness's own state
    RunState(WithCommon<run_state::RunStateArgs>),
    /// Get a link to a port in a sandbox
    Preview(WithCommon<preview::PreviewArgs>),
    /// Run, follow and cancel tasks
    Task(WithCommon<task::TaskArgs>),
    /// Start tasks from webhooks and schedules
    Trigger(WithCommon<trigger::TriggerArgs>),
    /// Have events sent to your own endpoints
    Webhook(WithCommon<webhook::WebhookArgs>),
    /// Show usage and cost
    Usage(WithCommon<usage::UsageArgs>),
    /// Show and change what a team or a sandbox may spend
    Budget(WithCommon<budget::BudgetArgs>),
    /// Inspect, configure, trip and reset cost breakers
    Breaker(WithCommon<breaker::BreakerArgs>),
    /// Set, list and delete the credentials that the proxy adds to requests
    Secret(WithCommon<secret::SecretArgs>),
    /// Read, set and try out the rules for what sandboxes may reach
    Policy(WithCommon<policy::PolicyArgs>),
    /// List, allow and deny the requests that wait for a person
    Approval(WithCommon<approval::ApprovalArgs>),
    /// List, export and verify the audit log
    Audit(WithCommon<audit::AuditArgs>),
}

impl Command {
    /// Prints its own errors.
    pub async fn run(self) -> ExitCode {
        match self {
            Self::Run(command) => command.run(run::run, EXIT_OWN_FAILURE).await,
            Self::Exec(command) => command.run(exec::run, EXIT_OWN_FAILURE).await,
            Self::Shell(command) => command.run(shell::run, EXIT_OWN_FAILURE).await,
            Self::Cp(command) => command.run(cp::run, EXIT_FAILURE).await,
            Self::Mcp(command) => command.run(mcp::run, EXIT_FAILURE).await,
            Self::Audit(command) => match command.args.run_offline(command.json) {
                Some(outcome) => exit_code(outcome, EXIT_FAILURE),
                None => command.run(audit::run, EXIT_FAILURE).await,
            },
            Self::Console(command) => command.run(console::run, EXIT_FAILURE).await,
            Self::Env(command) => command.run(env::run, EXIT_FAILURE).await,
            Self::Sandbox(command) => command.run(sandbox::run, EXIT_FAILURE).await,
            Self::Snapshot(command) => command.run(snapshot::run, EXIT_FAILURE).await,
            Self::Template(command) => command.run(template::run, EXIT_FAILURE).await,
            Self::Pool(command) => command.run(pool::run, EXIT_FAILURE).await,
            Self::Volume(command) => command.run(volume::run, EXIT_FAILURE).await,
            Self::Input(command) => command.run(input::run, EXIT_FAILURE).await,
            Self::Artifact(command) => command.run(artifact::run, EXIT_FAILURE).await,
            Self::RunState(command) => command.run(run_state::run, EXIT_FAILURE).await,
            Self::Preview(command) => command.run(preview::run, EXIT_FAILURE).await,
            Self::Task(command) => command.run(task::run, EXIT_FAILURE).await,
            Self::Trigger(command) => command.run(trigger::run, EXIT_FAILURE).await,
            Self::Webhook(command) => command.run(webhook::run, EXIT_FAILURE).await,
            Self::Usage(command) => command.run(usage::run, EXIT_FAILURE).await,
            Self::Budget(command) => command.run(budget::run, EXIT_FAILURE).await,
            Self::Breaker(command) => command.run(breaker::run, EXIT_FAILURE).await,
            Self::Secret(command) => command.run(secret::run, EXIT_FAILURE).await,
            Self::Approval(command) => command.run(approval::run, EXIT_FAILURE).await,
            Self::Policy(command) => command.run(policy::run, EXIT_FAILURE).await,
        }
    }
}

// A command's own arguments and those that every client command takes. A doc comment would show in `--help`.
#[derive(Debug, clap::Args)]
pub struct WithCommon<T: clap::Args> {
    #[command(flatten)]
    args: T,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
    /// The server [default: $PINFOLD_URL, else your running `pinfold dev`]; the key is $PINFOLD_API_KEY
    #[arg(long, global = true)]
    url: Option<String>,
}

impl<T: clap::Args> WithCommon<T> {
    async fn run(self, command: impl AsyncFnOnce(T, &Context) -> Result<ExitCode>, on_failure: u8) -> ExitCode {
        let outcome = match Client::discover(self.url.as_deref()) {
            Ok(client) => command(self.args, &Context { client, json: self.json }).await,
            Err(error) => Err(error.into()),
        };
        exit_code(outcome, on_failure)
    }
}

/// Prints the error, if there is one.
fn exit_code(outcome: Result<ExitCode>, on_failure: u8) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        if let Some(Interrupted(signal)) = error.downcast_ref() {
            killed_by(*signal as i32)
        } else if error.downcast_ref().is_some_and(OutputError::is_closed_pipe) {
            killed_by(Signal::SIGPIPE as i32)
        } else {
            output::notice(format_args!("{error:#}"));
            on_failure.into()
        }
    })
}

struct Context {
    client: Client,
    json: bool,
}

impl Context {
    /// Prints `value` if JSON was asked for, and `for_people` if not.
    fn show(&self, value: &impl Serialize, for_people: impl Display) -> Result<(), OutputError> {
        if self.json { output::print_json(value) } else { output::print(for_people) }
    }

    /// The data routes of the sandbox that the user named, once it has started.
    async fn open_sandbox(&self, id_or_name: &str) -> Result<SandboxClient> {
        let mut sandbox = self.client.find_sandbox(id_or_name).await?;
        if sandbox.state == SandboxState::Starting {
            sandbox = self.client.wait_until_started(sandbox).await?;
        }
        Ok(self.client.data(&sandbox))
    }
}

/// The code that a shell gives a process that `signal` ended.
fn killed_by(signal: i32) -> ExitCode {
    u8::try_from(signal.saturating_add(128)).unwrap_or(u8::MAX).into()
}
