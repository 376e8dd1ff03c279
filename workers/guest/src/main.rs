//! The agent that is PID 1 of every sandbox: it runs commands, moves files and answers its worker.
//!
//! Everything runs on one thread, because waking another is dear inside gVisor, and no timer runs while the sandbox is
//! idle. Only file work that can be long goes to other threads.

mod boot;
mod control;
mod fault;
mod files;
mod layer;
mod local;
mod measure;
mod network;
mod options;
mod page;
mod ports;
mod processes;
mod seal;
mod serve;
mod setup;
mod stdio_relay;
mod sudo;
mod sys;
mod users;

use std::{env, error::Error, path::Path, process::ExitCode};

use crate::{
    options::{Mode, Options},
    processes::Table,
};

fn main() -> ExitCode {
    if env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("sudo")) {
        return sudo::client::main();
    }
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let causes = std::iter::successors(Some(&*error), |&error| error.source());
            eprintln!("pinfold agent: {}", causes.map(ToString::to_string).collect::<Vec<_>>().join(": "));
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    match Mode::parse(&env::args().skip(1).collect::<Vec<_>>())? {
        Mode::Serve(options) => run_as_init(&options),
        Mode::MeasureSpawn { count, program, arguments } => Ok(measure::spawn(count, &program, &arguments)?),
        Mode::RunSudo => sudo::runner::run(),
        Mode::Relay => Ok(stdio_relay::run()?),
        Mode::ReportEnv { file } => Ok(processes::report_env(&file)?),
    }
}

fn run_as_init(options: &Options) -> Result<(), Box<dyn Error>> {
    boot::prepare(options)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let table = Table::new(options)?;
        match serve::forever(table, options.native).await {}
    })
}
