//! A sealed sandbox: its create from the warm pool, and an exec of `/bin/true` under mutual TLS.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pinfold_client::api::{ClientKey, SealedClient};
use pinfold_contract::sandbox::CreateSandbox;
use pinfold_domain::ExecId;
use pinfold_protocol::guest::{AGENT_PATH, Description, StartRequest};

use super::{
    Scale, create,
    exec::SAMPLES_PER_ROUND,
    report::{Figure, Row},
    stack::Stack,
};

pub async fn run(stack: &Stack, scale: Scale) -> Result<Vec<Row>> {
    let key = ClientKey::generate()?;
    let request = CreateSandbox { client_public_key: Some(key.public_pem()), ..CreateSandbox::default() };
    let (creates, cold) = create::time_creates(stack, scale, &request).await?;

    let sandbox = stack.client.sealed(&stack.create(&request).await?, &key)?;
    stack.wait_for_full_pool().await?;
    let began = Instant::now();
    output_of(&sandbox, &["/bin/true"]).await?;
    let first = Figure::of_times("the first, with the handshake", &[began.elapsed()])?;
    let (mut spawns, mut execs) = (Vec::new(), Vec::new());
    for _ in 0..scale.pick(30, 1) {
        for line in output_of(&sandbox, &[AGENT_PATH, "measure-spawn", &SAMPLES_PER_ROUND.to_string(), "/bin/true"])
            .await?
            .lines()
        {
            spawns.push(Duration::from_micros(line.parse()?));
        }
        for _ in 0..SAMPLES_PER_ROUND {
            let began = Instant::now();
            output_of(&sandbox, &["/bin/true"]).await?;
            execs.push(began.elapsed());
        }
    }

    let (create, exec) = (Figure::of_times("sealed create", &creates)?, Figure::of_times("sealed exec", &execs)?);
    let spawn = Figure::of_times("the guest's own spawn", &spawns)?;
    Ok(vec![
        Row {
            target: "p99 under 21 ms",
            met: create.p99 < 21.0,
            note: Some(format!("{cold} of {} were not warm", creates.len())),
            figure: create,
            beside: Vec::new(),
        },
        Row {
            target: "p50 at most 1 ms over the spawn",
            met: exec.p50 - spawn.p50 <= 1.0,
            note: Some(format!("{:.2} ms over the spawn", exec.p50 - spawn.p50)),
            figure: exec,
            beside: vec![spawn, first],
        },
    ])
}

async fn output_of(sandbox: &SealedClient, argv: &[&str]) -> Result<String> {
    let description = Description { argv: argv.iter().map(|&word| word.to_owned()).collect(), ..<_>::default() };
    let request = StartRequest {
        id: ExecId::generate().to_string(),
        description: Some(description),
        wait: true,
        ..<_>::default()
    };
    let exec = sandbox.processes().start(request).await?.into_inner();
    ensure!(exec.exit_code == Some(0), "`{}` failed in the sandbox", argv.join(" "));
    Ok(String::from_utf8(exec.stdout.unwrap_or_default().head.into())?)
}
