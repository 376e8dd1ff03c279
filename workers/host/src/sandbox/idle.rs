//! Notices that a sandbox is idle: enough to be frozen, or only enough to be paused.

use std::{sync::Arc, time::Duration};

use pinfold_domain::Runtime;
use pinfold_protocol::guest::ActivityReply;
use tokio::time::{Instant, sleep, sleep_until};

use super::instance::Sandbox;
use crate::files::FileResult;

const IDLE_AFTER: Duration = Duration::from_secs(1);
/// Processes that use less than this part of one CPU between them are taken to be waiting.
const WORK_SHARE: u32 = 20;
/// Measuring many processes takes the agent a while, and may take this part of its time.
const MEASURING_SHARE: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// A time in which the agent saw no work.
#[derive(Clone, Copy)]
pub(super) struct Lull {
    pub since: Instant,
    pub seen_at: Instant,
}

impl Lull {
    pub fn starting_now() -> Self {
        let now = Instant::now();
        Self { since: now, seen_at: now }
    }
}

impl Sandbox {
    /// Whether a process keeps it from being frozen although nobody calls it.
    pub fn stays_awake(&self) -> bool {
        let usage = self.usage();
        let is_left_alone = usage.calls == 0 && usage.changed_at.elapsed() > 2 * IDLE_AFTER;
        is_left_alone && !self.is_frozen() && self.is_bound() && self.read(|record| record.runtime == Runtime::Gvisor)
    }

    /// How long it is known to have had no call, connection, running exec or real use of the CPU.
    pub fn idle_for(&self) -> Duration {
        let (usage, lull) = (self.usage(), *self.lull.lock());
        if usage.calls > 0 || !self.is_bound() || self.read(|record| record.suspended) {
            return Duration::ZERO;
        }
        let until = if self.is_frozen() { Instant::now() } else { lull.seen_at };
        until.saturating_duration_since(lull.since.max(usage.changed_at))
    }
}

/// Returns once the sandbox is frozen, or was called just as it was about to be.
pub(super) async fn freeze_when_idle(sandbox: &Arc<Sandbox>) -> FileResult {
    *sandbox.lull.lock() = Lull::starting_now();
    let mut last_cpu_ms = None;
    loop {
        let usage = sandbox.usage();
        sleep_until(usage.changed_at + IDLE_AFTER).await;
        let unused = || usage.calls == 0 && sandbox.usage() == usage;
        let asked_at = Instant::now();
        // One that is over its memory stays awake until that is settled.
        let activity = if unused()
            && sandbox.cgroup.held_memory_bytes()? <= sandbox.read(|record| record.memory_limit_bytes())
            && let Some(agent) = sandbox.connected().await
        {
            agent.activity().await.unwrap_or_default()
        } else {
            ActivityReply::default()
        };
        if activity.idle {
            // Its last process may have worked until a moment ago.
            *sandbox.lull.lock() = Lull::starting_now();
            return sandbox.freeze_if(unused).await;
        }
        note(&mut sandbox.lull.lock(), std::mem::replace(&mut last_cpu_ms, activity.cpu_ms), activity.cpu_ms);
        if sandbox.usage() == usage {
            let cost = activity.cpu_ms.map_or(Duration::ZERO, |_| asked_at.elapsed());
            sleep((cost * MEASURING_SHARE).clamp(IDLE_AFTER, LONGEST_PAUSE)).await;
        }
    }
}

/// The agent gives no CPU time while an exec runs.
fn note(lull: &mut Lull, cpu_ms_before: Option<u64>, cpu_ms: Option<u64>) {
    let used = cpu_ms_before.zip(cpu_ms).map(|(before, now)| Duration::from_millis(now.abs_diff(before)));
    if used.is_some_and(|used| used < lull.seen_at.elapsed() / WORK_SHARE) {
        lull.seen_at = Instant::now();
    } else {
        *lull = Lull::starting_now();
    }
}
