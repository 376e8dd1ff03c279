//! The `pinfold` command.

mod agent;
mod audit;
mod bench;
mod config;
mod console;
mod dev;
mod doctor;
mod drain;
mod keys;
mod metrics;
mod network;
mod previews;
mod prices;
mod secret_keys;
mod server;
mod setup;
mod signals;
mod tls;
mod worker;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pinfold_telemetry::Exporter;
use tokio::task::spawn_blocking;
use tracing_subscriber::EnvFilter;

/// Self-hosted sandboxes for AI agents.
#[derive(Parser)]
#[command(name = "pinfold", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Client(pinfold_client::commands::Command),
    /// Run the whole platform on this machine, on loopback
    Dev(dev::DevArgs),
    /// Run the API and the workflows
    Server(server::ServerArgs),
    /// Bring the database's schema up to date
    Migrate(server::DatabaseArgs),
    /// Run sandboxes for a server
    Worker(worker::WorkerArgs),
    /// Install the programs that Pinfold needs and this machine lacks
    Setup,
    /// Check whether this machine can run sandboxes
    Doctor(doctor::DoctorArgs),
    /// Build the base image, if this machine lacks it
    Prepare(worker::PrepareArgs),
    /// Measure a private installation beside bare gVisor
    Bench(bench::BenchArgs),
    /// Print the OpenAPI document
    Openapi,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    // A build of the whole workspace also has the agent's provider, and rustls does not choose between two.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = config::arguments(&Cli::command()).and_then(|arguments| {
        let (command, runtime) = (Cli::parse_from(arguments).command, tokio::runtime::Runtime::new()?);
        let outcome = runtime.block_on(run(command));
        // A thread may still be blocked reading stdin.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("pinfold: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    if !matches!(command, Command::Client(_)) {
        set_up_daemon();
    }
    let service = match command {
        Command::Dev(_) => "pinfold",
        Command::Server(_) => "pinfold-server",
        Command::Worker(_) => "pinfold-worker",
        _ => return dispatch(command).await,
    };
    let exporter = spawn_blocking(move || Exporter::start(service)).await??;
    let outcome = dispatch(command).await;
    spawn_blocking(move || exporter.map(Exporter::finish)).await?;
    outcome
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Client(command) => return Ok(command.run().await),
        Command::Doctor(args) => return doctor::run(args).await,
        Command::Setup => return setup::run().await,
        Command::Dev(args) => dev::run(args).await?,
        Command::Server(args) => server::run(args).await?,
        Command::Migrate(args) => server::migrate(args).await?,
        Command::Worker(args) => worker::run(args).await?,
        Command::Prepare(args) => worker::prepare(args).await?,
        Command::Bench(args) => bench::run(args).await?,
        Command::Openapi => {
            let document = pinfold_api::spec(pinfold_host::data_routes_spec()).to_pretty_json()?;
            print(format!("{document}\n").as_bytes())?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pinfold", &mut script);
            print(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &[u8]) -> io::Result<()> {
    io::stdout().write_all(text).or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

fn set_up_daemon() {
    // Temporal's SDK warns of things that are routine here, such as an activity that outlives its workflow.
    let default = "warn,pinfold=info,temporalio=error,yamux=error";
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();

    // Each sandbox takes a few descriptors, and the usual soft limit is 1,024.
    let raised =
        getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if let Err(error) = raised {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
}
