//! From a create to a command's output, natively and through E2B's SDK, beside other ways to run a command.

use std::{
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use pinfold_contract::sandbox::CreateSandbox;
use pinfold_domain::ApiKey;
use tokio::process::Command;

use super::{
    Scale,
    create::CLAIM_INTERVAL,
    exec::{output_of, time_spawns},
    report::{Figure, Row},
    stack::Stack,
};

const PEERS: &str = include_str!("peers.py");
const PACKAGES: [&str; 2] = ["e2b==2.68.0", "swe-rex==1.4.0"];
const ECHO: [&str; 2] = ["/bin/echo", "hello"];

pub async fn run(stack: &Stack, scale: Scale) -> Result<Vec<Row>> {
    let venv = stack.worker_dir.with_file_name("venv");
    install(&venv).await?;
    let (mut bare_runs, mut root) = (Vec::new(), Default::default());
    for _ in 0..scale.pick(20, 2) {
        let timings = stack.bare.sandbox(0).await?;
        bare_runs.push(timings.run);
        root = timings.root;
    }
    let peer = async |name, label| {
        time_peer(stack, &venv, name, &root, scale).await.and_then(|times| Figure::of_times(label, &times))
    };
    let (runc, bubblewrap) = (peer("runc", "runc run").await?, peer("bubblewrap", "bubblewrap").await?);
    let swe_rex = peer("swe-rex", "SWE-ReX, no sandbox").await?;

    let (mut times, mut spawns, mut ticks) = (Vec::new(), Vec::new(), tokio::time::interval(CLAIM_INTERVAL));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for _ in 0..scale.pick(60, 3) {
        stack.wait_for_full_pool().await?;
        ticks.tick().await;
        let began = Instant::now();
        let sandbox = stack.create(&CreateSandbox::default()).await?;
        let data = stack.client.data(&sandbox);
        let output = output_of(&data, &ECHO).await?;
        times.push(began.elapsed());
        ensure!(output == "hello\n", "`echo` printed {output:?}");
        spawns.extend(time_spawns(&data, &["/bin/true"]).await?);
        stack.client.release_sandbox(&sandbox.id).await?;
    }
    let (figure, spawn) =
        (Figure::of_times("create to first output", &times)?, Figure::of_times("the guest's own spawn", &spawns)?);
    let bare = Figure::of_times("bare runsc run", &bare_runs)?;
    let through_sdk = peer("e2b", "E2B SDK, create to first output").await?;
    let sdk_row = Row {
        target: "p50 under a bare runsc run",
        met: through_sdk.p50 < bare.p50,
        note: Some("its commands run in a login shell".to_owned()),
        figure: through_sdk,
        beside: vec![bare.clone()],
    };
    let native_row = Row {
        target: "p50 at most 7 ms over the spawn",
        met: figure.p50 - spawn.p50 <= 7.0,
        note: Some(format!("{:.2} ms over the spawn", figure.p50 - spawn.p50)),
        figure,
        beside: vec![spawn, bare, runc, bubblewrap, swe_rex],
    };
    Ok(vec![native_row, sdk_row])
}

async fn succeed(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

async fn install(venv: &Path) -> Result<()> {
    let made = succeed(Command::new("python3").args(["-m", "venv"]).arg(venv)).await;
    made.context("could not make a Python environment; run `apt-get install python3-venv`")?;
    let mut pip = Command::new(venv.join("bin/pip"));
    let installed = succeed(pip.args(["install", "--quiet", "--disable-pip-version-check"]).args(PACKAGES)).await;
    installed.map(drop).with_context(|| format!("could not install {}", PACKAGES.join(" and ")))
}

async fn time_peer(stack: &Stack, venv: &Path, name: &str, root: &Path, scale: Scale) -> Result<Vec<Duration>> {
    let (url, key) = stack.client.address();
    let mut python = Command::new(venv.join("bin/python"));
    python.args(["-c", PEERS, name, &scale.pick(50, 2).to_string()]).arg(root).env_clear();
    python.envs(["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"].map(|variable| (variable, &url)));
    python.env("E2B_API_KEY", ApiKey::parse(&key).context("the stack has no API key")?.expose_for_e2b());
    python
        .env("E2B_DOMAIN", "pinfold.invalid")
        .env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    let printed = succeed(&mut python).await.with_context(|| format!("could not time {name}"))?;
    printed.split_whitespace().map(|seconds| Ok(Duration::from_secs_f64(seconds.parse()?))).collect()
}
