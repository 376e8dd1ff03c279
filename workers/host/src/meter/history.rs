//! A sandbox's latest samples of CPU, memory and disk, for charts.

use std::{collections::VecDeque, os::unix::fs::MetadataExt, path::Path, time::Duration};

use chrono::Utc;
use pinfold_contract::stats::MetricSample;
use tokio::time::Instant;

const SPACING: Duration = Duration::from_secs(2);
/// Ten minutes of a sandbox that is awake.
const KEPT: usize = 300;

#[derive(Default)]
pub(super) struct History {
    samples: VecDeque<MetricSample>,
    /// When the last was taken, and the CPU time used until then.
    last: Option<(Instant, Duration)>,
}

impl History {
    pub fn record(&mut self, cpu_time: Duration, memory_bytes: u64, disk_file: Option<&Path>) {
        let cpus = match self.last {
            Some((at, _)) if at.elapsed() < SPACING => return,
            Some((at, before)) => cpu_time.saturating_sub(before).div_duration_f64(at.elapsed()),
            None => 0.0,
        };
        self.last = Some((Instant::now(), cpu_time));
        if self.samples.len() == KEPT {
            self.samples.pop_front();
        }
        let disk_bytes = disk_file.and_then(|file| file.metadata().ok()).map_or(0, |file| file.blocks() * 512);
        self.samples.push_back(MetricSample { time: Utc::now(), cpus, memory_bytes, disk_bytes });
    }

    pub fn samples(&self) -> Vec<MetricSample> {
        self.samples.iter().copied().collect()
    }
}
