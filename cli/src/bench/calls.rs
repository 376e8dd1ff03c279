//! Small calls on one connection: shell commands, and files.

use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use pinfold_client::api::SandboxClient;
use pinfold_contract::exec::StartExec;

use super::{
    Scale,
    exec::{SAMPLES_PER_ROUND, time_spawns},
    report::{Figure, Row},
    stack::Stack,
};

const CONTENT: &[u8] = &[b'x'; 1024];

pub async fn run(stack: &Stack, scale: Scale) -> Result<Vec<Row>> {
    let sandbox = stack.client.data(&stack.quiet_sandbox().await?);
    Ok(vec![
        shell_commands(&sandbox, "shell command, a plain program", "sleep 0", scale).await?,
        shell_commands(&sandbox, "shell command that needs bash", "cd / && true", scale).await?,
        file_calls(&sandbox, scale).await?,
    ])
}

async fn shell_commands(sandbox: &SandboxClient, name: &'static str, command: &str, scale: Scale) -> Result<Row> {
    let request = StartExec { command: Some(command.to_owned()), ..StartExec::default() };
    let (mut sh, mut bash, mut commands) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..scale.pick(20, 1) {
        sh.extend(time_spawns(sandbox, &["/bin/sh", "-c", command]).await?);
        bash.extend(time_spawns(sandbox, &["/bin/bash", "-c", command]).await?);
        for _ in 0..SAMPLES_PER_ROUND {
            let began = Instant::now();
            let exec = sandbox.start_exec(&request).await?;
            commands.push(began.elapsed());
            ensure!(exec.exit_code == Some(0), "`{command}` failed in the sandbox: {}", exec.stderr.escape_debug());
        }
    }
    let figure = Figure::of_times(name, &commands)?;
    let (sh, bash) = (Figure::of_times("bare sh -c", &sh)?, Figure::of_times("bare bash -c", &bash)?);
    Ok(Row {
        target: "p50 at most 1.5 ms over sh -c",
        met: figure.p50 - sh.p50 <= 1.5,
        note: Some(format!("{:.2} ms over sh, {:.2} ms over bash", figure.p50 - sh.p50, figure.p50 - bash.p50)),
        figure,
        beside: vec![sh, bash],
    })
}

async fn file_calls(sandbox: &SandboxClient, scale: Scale) -> Result<Row> {
    let (mut writes, mut reads) = (Vec::new(), Vec::new());
    for index in 0..scale.pick(1000, 10) {
        let (path, began) = (format!("small-{}", index % 100), Instant::now());
        sandbox.write_file(&path, None, stream::iter([Ok(Bytes::from_static(CONTENT))]).boxed()).await?;
        let written = Instant::now();
        let read: Vec<Bytes> = sandbox.read_file(&path).await?.try_collect().await?;
        reads.push(written.elapsed());
        writes.push(written - began);
        ensure!(read.concat() == CONTENT, "a file came back changed");
    }
    let figure = Figure::of_times("small file call", &[&writes[..], &reads].concat())?;
    let rate = 1000.0 / figure.mean;
    Ok(Row {
        target: "1,000 a second on one connection",
        met: rate >= 1000.0,
        note: Some(format!("{rate:.0} a second, one after another")),
        figure,
        beside: vec![Figure::of_times("writes of 1 KiB", &writes)?, Figure::of_times("reads", &reads)?],
    })
}
