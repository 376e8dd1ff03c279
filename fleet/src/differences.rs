//! Compares what a worker reports with what the database has placed on it.

use std::{collections::HashMap, time::Duration};

use chrono::{DateTime, Utc};
use pinfold_domain::{SandboxId, StopReason};
use pinfold_protocol::worker::{DestroyRequest, Held, ProceedRequest, SyncRequest};
use pinfold_store::{Placement, Stop};

use crate::dispatch::destroy_request;

/// What must change for worker and database to agree.
#[derive(Default)]
pub(crate) struct Differences {
    /// With the epoch of the placement that has ended.
    pub stop: Vec<(SandboxId, u64, Stop)>,
    /// The worker has removed these, and may exit before a workflow could ask it to.
    pub removed: Vec<SandboxId>,
    pub destroy: Vec<DestroyRequest>,
    /// Copies that belong to no placement on this worker.
    pub strays: Vec<Held>,
    pub proceed: Vec<ProceedRequest>,
    pub idle: Vec<SandboxId>,
}

/// Only `placements`, which are this worker's own, can be stopped: a worker has no say over another's sandboxes.
pub(crate) fn compare(report: &SyncRequest, placements: &[Placement], listed_after: DateTime<Utc>) -> Differences {
    let mut held: HashMap<_, _> =
        report.held.iter().map(|held| ((held.sandbox_id.as_str(), held.epoch), held)).collect();
    let ended: HashMap<_, _> = report.ended.iter().map(|end| ((end.sandbox_id.as_str(), end.epoch), end)).collect();
    let mut differences = Differences::default();
    for placement in placements {
        let (id, epoch) = (&placement.id, placement.epoch);
        let (copy, end) = (held.remove(&(id.as_str(), epoch)), ended.get(&(id.as_str(), epoch)));
        if end.is_some() {
            differences.removed.push(id.clone());
        }
        if let Some(reason) = placement.stop_reason {
            // The workflow does this too; this way a release takes effect even while Temporal is down.
            differences.destroy.extend(copy.map(|_| destroy_request(id.as_str(), epoch, Some(reason))));
        } else if let Some(end) = end {
            let reason = end.reason.parse().unwrap_or(StopReason::Failed);
            differences.stop.push((id.clone(), epoch, Stop::new(reason, &end.detail)));
        } else if let Some(Held { held_for: Some(snapshot), .. }) = copy {
            if placement.pausing_into.as_ref().is_none_or(|wanted| wanted.as_str() != snapshot) {
                differences.proceed.push(ProceedRequest { sandbox_id: id.to_string(), snapshot_id: snapshot.clone() });
            }
        } else if let Some(copy) = copy {
            if placement.idle_pause.is_some_and(|limit| Duration::from_millis(copy.idle_ms) >= limit) {
                differences.idle.push(id.clone());
            }
        } else if placement.launched_at.is_some_and(|at| at < listed_after) {
            differences.stop.push((
                id.clone(),
                epoch,
                Stop::new(StopReason::WorkerLost, "its worker no longer has it"),
            ));
        }
    }
    differences.strays = held.into_values().cloned().collect();
    differences
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;
    use pinfold_domain::SnapshotId;
    use pinfold_protocol::worker::Ended;

    use super::*;

    /// Compares one sandbox, and gives the reasons for which it is stopped and destroyed.
    fn verdict(
        placement: Option<(Option<StopReason>, Option<i64>)>,
        held_epoch: Option<u64>,
        ended: Option<&str>,
    ) -> (Option<StopReason>, Option<String>) {
        let (id, now) = (SandboxId::generate(), Utc::now());
        let placement = placement.map(|(stop_reason, launched)| Placement {
            id: id.clone(),
            epoch: 2,
            stop_reason,
            launched_at: launched.map(|seconds| now + TimeDelta::seconds(seconds)),
            pausing_into: None,
            idle_pause: None,
        });
        let ended = ended.map(|reason| Ended {
            sandbox_id: id.to_string(),
            epoch: 2,
            reason: reason.into(),
            detail: String::new(),
        });
        let report = SyncRequest {
            held: held_epoch
                .map(|epoch| Held { sandbox_id: id.to_string(), epoch, ..Held::default() })
                .into_iter()
                .collect(),
            ended: ended.into_iter().collect(),
            ..SyncRequest::default()
        };
        let mut differences = compare(&report, placement.as_slice(), now);
        let stray = differences.strays.pop().map(|_| "stray".to_owned());
        let destroyed = differences.destroy.pop().map(|destroy| destroy.reason).or(stray);
        (differences.stop.pop().map(|(_, _, stop)| stop.reason), destroyed)
    }

    #[test]
    fn a_hold_lasts_only_while_its_own_pause_does() {
        let (id, snapshot) = (SandboxId::generate(), SnapshotId::generate());
        let held =
            Held { sandbox_id: id.to_string(), epoch: 1, held_for: Some(snapshot.to_string()), ..Held::default() };
        let report = SyncRequest { held: vec![held], ..SyncRequest::default() };
        for (pausing_into, released) in [(Some(snapshot), 0), (Some(SnapshotId::generate()), 1), (None, 1)] {
            let placement = Placement {
                id: id.clone(),
                epoch: 1,
                stop_reason: None,
                launched_at: None,
                pausing_into,
                idle_pause: None,
            };
            assert_eq!(compare(&report, &[placement], Utc::now()).proceed.len(), released);
        }
    }

    #[test]
    fn a_sandbox_is_lost_only_if_the_list_must_have_held_it() {
        assert_eq!(verdict(Some((None, Some(-1))), Some(2), None), (None, None));
        assert_eq!(verdict(Some((None, None)), None, None), (None, None));
        assert_eq!(verdict(Some((None, Some(1))), None, None), (None, None));
        assert_eq!(verdict(Some((None, Some(-1))), None, None), (Some(StopReason::WorkerLost), None));
    }

    #[test]
    fn a_worker_ends_its_own_sandboxes_and_no_others() {
        assert_eq!(verdict(Some((None, Some(-1))), None, Some("disk_full")), (Some(StopReason::DiskFull), None));
        assert_eq!(verdict(None, None, Some("disk_full")), (None, None));
    }

    #[test]
    fn released_unknown_and_stale_copies_are_destroyed() {
        let expired = Some((Some(StopReason::Expired), Some(-1)));
        assert_eq!(verdict(expired, Some(2), None), (None, Some("expired".into())));
        assert_eq!(verdict(None, Some(2), None), (None, Some("stray".into())));
        assert_eq!(verdict(Some((None, None)), Some(1), None), (None, Some("stray".into())));
    }
}
