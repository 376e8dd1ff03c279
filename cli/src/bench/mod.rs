//! `pinfold bench`: measures the speed targets through the public API, beside baselines from the same run.
//!
//! A scenario is one file with a `run` that gives [`Row`]s, and one line in [`Scenario`]. Each gets a private stack of
//! its own, so that no figure depends on what ran before it.

mod bare;
mod batches;
mod budget;
mod calls;
mod create;
mod download;
mod exec;
mod files;
mod first_output;
mod idle;
mod interpreter;
mod process;
mod report;
mod request;
mod sealed;
mod snapshots;
mod stack;
mod stream;
mod upstream;
mod volumes;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use pinfold_client::{output, signals::Signals};

use self::{
    report::{Report, Row},
    stack::Stack,
    upstream::Upstream,
};

#[derive(Debug, clap::Args)]
pub struct BenchArgs {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Run only these scenarios
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<Scenario>,
    /// Take a few small samples: enough to see that it works, too few to judge a target. Leaves out the scenarios
    /// that install packages, unless --only names them
    #[arg(long)]
    quick: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Scenario {
    /// Claims from the warm pool while it refills, and cold creates
    Create,
    /// A command that does nothing, direct and relayed
    Exec,
    /// Shell commands and small file calls on one connection
    Calls,
    /// Create to first output, also by E2B's SDK, beside runc, bubblewrap and SWE-ReX; installs Python packages
    FirstOutput,
    /// The code interpreter's first result; installs Python packages
    Interpreter,
    /// Many small files in one call
    Files,
    /// Many small files each way, in batches
    Batches,
    /// A sealed sandbox's create and exec
    Sealed,
    /// The memory and CPU of frozen sandboxes
    Idle,
    /// The memory that a huge file or output stream takes
    Stream,
    /// What the proxy adds to a kept-alive HTTPS request
    Request,
    /// A large download through the proxy
    Download,
    /// Pause, resume and ten forks, with 64 MiB in use
    Snapshots,
    /// A create with a volume of many files
    Volumes,
    /// How far a busy sandbox passes its budget
    Budget,
}

impl Scenario {
    /// The least that the stack's warm pool holds.
    fn pool_size(self) -> u32 {
        match self {
            Self::Create | Self::Sealed | Self::FirstOutput => create::POOL_SIZE,
            _ => 1,
        }
    }

    fn installs_packages(self) -> bool {
        matches!(self, Self::FirstOutput | Self::Interpreter)
    }

    async fn run(self, stack: &Stack, upstream: &Upstream, scale: Scale) -> Result<Vec<Row>> {
        stack.wait_for_full_pool().await?;
        match self {
            Self::Create => create::run(stack, scale).await,
            Self::Exec => exec::run(stack, scale).await,
            Self::Calls => calls::run(stack, scale).await,
            Self::FirstOutput => first_output::run(stack, scale).await,
            Self::Interpreter => interpreter::run(stack, scale).await,
            Self::Files => files::run(stack, scale).await,
            Self::Batches => batches::run(stack, scale).await,
            Self::Sealed => sealed::run(stack, scale).await,
            Self::Idle => idle::run(stack, scale).await,
            Self::Stream => stream::run(stack, scale).await,
            Self::Snapshots => snapshots::run(stack, scale).await,
            Self::Volumes => volumes::run(stack, scale).await,
            Self::Budget => budget::run(stack, scale).await,
            Self::Request => request::run(stack, upstream, scale).await,
            Self::Download => download::run(stack, upstream, scale).await,
        }
    }

    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy)]
struct Scale {
    quick: bool,
}

impl Scale {
    fn pick<T>(self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

pub async fn run(args: BenchArgs) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "the benchmark starts sandboxes, which needs root; run it with sudo");
    if cfg!(debug_assertions) {
        output::notice("this is a debug build, and the targets are for a release build");
    }
    let mut signals = Signals::catch()?;
    let mut report = Report::new(args.quick);
    for &scenario in Scenario::value_variants() {
        let by_default = args.only.is_empty() && !(args.quick && scenario.installs_packages());
        if by_default || args.only.contains(&scenario) {
            output::notice(format_args!("measuring {}", scenario.name()));
            let rows = measure(scenario, Scale { quick: args.quick }, &mut signals).await;
            report.add(scenario, rows.with_context(|| format!("could not measure {}", scenario.name()))?);
        }
    }
    match if args.json { output::print_json(&report) } else { output::print(&report) } {
        Err(error) if !error.is_closed_pipe() => Err(error.into()),
        _ => Ok(()),
    }
}

async fn measure(scenario: Scenario, scale: Scale, signals: &mut Signals) -> Result<Vec<Row>> {
    let upstream = Upstream::start().await?;
    let mut dev = stack::Dev::spawn(scenario.pool_size(), scenario.installs_packages(), &upstream)?;
    let rows = signals.race(async { scenario.run(&dev.connect().await?, &upstream, scale).await }).await;
    let stopped = dev.stop().await;
    if let (Err(_) | Ok(Err(_)), Err(also)) = (&rows, &stopped) {
        output::notice(format_args!("{also:#}"));
    }
    let rows = rows??;
    stopped.map(|()| rows)
}
