//! Exec of `/bin/true`, direct and relayed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pinfold_client::api::SandboxClient;
use pinfold_contract::exec::StartExec;

use super::{
    Scale,
    report::{Figure, Row},
    stack::Stack,
};

/// The three kinds of sample take turns in short rounds, so that a noisy moment falls on all of them.
pub const SAMPLES_PER_ROUND: usize = 10;

pub async fn run(stack: &Stack, scale: Scale) -> Result<Vec<Row>> {
    let bare_execs = stack.bare.sandbox(scale.pick(50, 3)).await?.execs;
    let sandbox = stack.quiet_sandbox().await?;
    let (direct, relayed) = (stack.client.data(&sandbox), stack.client.relayed_data(&sandbox.id));
    for route in [&direct, &relayed] {
        // Opens the connection.
        output_of(route, &["/bin/true"]).await?;
    }

    let (mut spawns, mut direct_execs, mut relayed_execs) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..scale.pick(30, 1) {
        spawns.extend(time_spawns(&direct, &["/bin/true"]).await?);
        for (route, times) in [(&direct, &mut direct_execs), (&relayed, &mut relayed_execs)] {
            for _ in 0..SAMPLES_PER_ROUND {
                let began = Instant::now();
                output_of(route, &["/bin/true"]).await?;
                times.push(began.elapsed());
            }
        }
        ensure!(direct.is_direct(), "the worker could not be reached directly");
    }

    let (spawn, bare) =
        (Figure::of_times("the guest's own spawn", &spawns)?, Figure::of_times("runsc exec", &bare_execs)?);
    let row = |figure: Figure| Row {
        target: "p50 at most 1.5 ms over the spawn, a third of runsc exec",
        met: figure.p50 - spawn.p50 <= 1.5 && figure.p50 * 3.0 <= bare.p50,
        note: Some(format!(
            "{:.2} ms over the spawn; {:.2} of runsc exec",
            figure.p50 - spawn.p50,
            figure.p50 / bare.p50
        )),
        figure,
        beside: vec![spawn.clone(), bare.clone()],
    };
    Ok(vec![
        row(Figure::of_times("exec, direct", &direct_execs)?),
        row(Figure::of_times("exec, relayed", &relayed_execs)?),
    ])
}

/// One round of the guest's own spawns of a program.
pub async fn time_spawns(sandbox: &SandboxClient, argv: &[&str]) -> Result<Vec<Duration>> {
    let count = SAMPLES_PER_ROUND.to_string();
    let printed = output_of(sandbox, &[&["/.pinfold/bin/agent", "measure-spawn", &count], argv].concat()).await?;
    printed.lines().map(|line| Ok(Duration::from_micros(line.parse()?))).collect()
}

/// The stdout of a command that must succeed.
pub async fn output_of(sandbox: &SandboxClient, argv: &[&str]) -> Result<String> {
    let request = StartExec { argv: Some(argv.iter().map(|&word| word.to_owned()).collect()), ..StartExec::default() };
    let exec = sandbox.start_exec(&request).await?;
    ensure!(exec.exit_code == Some(0), "`{}` failed in the sandbox: {}", argv.join(" "), exec.stderr.escape_debug());
    Ok(exec.stdout)
}
