//! Warm create, at two claims a second while the pool refills, and cold create.

use std::time::{Duration, Instant};

use anyhow::Result;
use pinfold_contract::sandbox::{CreateSandbox, SandboxResourceRequest};
use tokio::task::JoinSet;

use super::{
    Scale,
    report::{Figure, Row},
    stack::Stack,
};

pub const POOL_SIZE: u32 = 4;
pub const CLAIM_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(stack: &Stack, scale: Scale) -> Result<Vec<Row>> {
    // The baseline goes first, on a quiet machine.
    let (mut bare_runs, mut colds) = (Vec::new(), Vec::new());
    // No pool has this size.
    let resources = Some(SandboxResourceRequest { memory_mib: Some(1025), ..<_>::default() });
    let unpooled = CreateSandbox { resources, ..CreateSandbox::default() };
    for _ in 0..scale.pick(20, 2) {
        bare_runs.push(stack.bare.sandbox(0).await?.run);
        let began = Instant::now();
        let sandbox = stack.create(&unpooled).await?;
        colds.push(began.elapsed());
        stack.client.release_sandbox(&sandbox.id).await?;
    }

    let (creates, cold) = time_creates(stack, scale, &CreateSandbox::default()).await?;
    let figure = Figure::of_times("warm create", &creates)?;
    let bare = Figure::of_times("bare runsc run", &bare_runs)?;
    let colds = Figure::of_times("cold create", &colds)?;
    let cold_row = Row {
        target: "p50 at most 1.25 times runsc run",
        met: colds.p50 <= 1.25 * bare.p50,
        note: Some(format!("{:.2} times runsc run", colds.p50 / bare.p50)),
        figure: colds,
        beside: vec![bare.clone()],
    };
    let warm_row = Row {
        target: "p50 5 ms, p99 10 ms, a tenth of runsc run",
        met: figure.p50 <= 5.0 && figure.p99 <= 10.0 && figure.p50 * 10.0 <= bare.p50,
        note: Some(format!(
            "{cold} of {} were not warm; {:.0} times faster than runsc run",
            creates.len(),
            bare.p50 / figure.p50
        )),
        figure,
        beside: vec![bare],
    };
    Ok(vec![warm_row, cold_row])
}

/// Gives the times, and how many of the sandboxes were not warm.
pub async fn time_creates(stack: &Stack, scale: Scale, request: &CreateSandbox) -> Result<(Vec<Duration>, usize)> {
    let (mut creates, mut cold, mut releases) = (Vec::new(), 0, JoinSet::new());
    let mut ticks = tokio::time::interval(CLAIM_INTERVAL);
    for _ in 0..scale.pick(100, 3) {
        ticks.tick().await;
        let began = Instant::now();
        let sandbox = stack.create(request).await?;
        creates.push(began.elapsed());
        cold += usize::from(!sandbox.warm);
        // Teardowns compete with the claims, as they do in use, but do not hold up the next.
        let client = stack.client.clone();
        releases.spawn(async move { client.release_sandbox(&sandbox.id).await });
    }
    releases.join_all().await.into_iter().collect::<Result<(), _>>()?;
    Ok((creates, cold))
}
