//! What a server has yet to hear of the sandboxes, and what follows once it has.

use std::{collections::BTreeSet, time::Duration};

use pinfold_contract::Chain;
use pinfold_protocol::worker::{Ended, Held};

use super::{Departure, Registry, instance::Sandbox};
use crate::{files::blocking, state::Still};

const REMOVAL_RETRY: Duration = Duration::from_secs(10);

/// The sandboxes' part of a sync.
pub(crate) struct Report {
    pub revision: u64,
    pub draining: bool,
    pub held: Vec<Held>,
    pub awake: usize,
    pub ended: Vec<Ended>,
    pub builds_in_use: BTreeSet<String>,
}

impl Registry {
    pub fn report(&self) -> Report {
        let table = self.table.lock();
        let ended = table.unreported.iter().map(|(id, (epoch, ending))| Ended {
            sandbox_id: id.to_string(),
            epoch: *epoch,
            reason: ending.reason.to_string(),
            detail: ending.detail.clone(),
        });
        let (ended, live) = (ended.collect(), table.live.values().cloned().collect::<Vec<_>>());
        let (revision, draining) = (*self.revision.borrow(), table.draining);
        // A record is locked while it is written, which must not hold up the table.
        drop(table);
        Report {
            revision,
            draining,
            held: live.iter().map(|sandbox| describe(sandbox)).collect(),
            awake: live.iter().filter(|sandbox| sandbox.stays_awake()).count(),
            ended,
            builds_in_use: live.iter().map(|sandbox| sandbox.read(|record| record.runtime_build.clone())).collect(),
        }
    }

    /// Drops the records of ends that a server has heard of.
    pub fn reported(&self, ended: &[Ended]) {
        for id in ended.iter().filter_map(|ended| ended.sandbox_id.parse().ok()) {
            let heard = self.table.lock().unreported.remove(&id);
            if let Some((epoch, ending)) = heard {
                let registry = self.clone();
                let remove = move || registry.destroy(id.clone(), epoch, Departure::Stopped(ending.reason));
                let mut removal = remove();
                // Nobody else will ask again, and what is left may hold a GPU.
                tokio::spawn(async move {
                    while removal.await.is_err() {
                        tokio::time::sleep(REMOVAL_RETRY).await;
                        removal = remove();
                    }
                });
            }
        }
        self.ends_reported.send_replace(());
    }

    /// `unnamed` answers `asked`. A sandbox in that report may have left a snapshot that the server did not yet know.
    pub async fn drop_builds(&self, mut unnamed: Vec<String>, asked: &Report) {
        unnamed.retain(|name| *name != self.host.builds.current && !asked.builds_in_use.contains(name));
        for name in unnamed {
            let host = self.host.clone();
            if !self.report().builds_in_use.contains(&name)
                && let Err(error) = blocking(move || host.builds.remove(&name)).await
            {
                tracing::warn!(error = %Chain(&error), "an unused build of runsc stays on the disk");
            }
        }
    }

    /// Resolves once a stopping sandbox is gone and a server knows of it.
    pub(super) async fn end_is_known(&self, sandbox: &Sandbox) {
        let mut reports = self.ends_reported.subscribe();
        sandbox.gone().await;
        while self.table.lock().unreported.contains_key(&sandbox.id) {
            let _ = reports.changed().await;
        }
    }
}

fn describe(sandbox: &Sandbox) -> Held {
    Held {
        sandbox_id: sandbox.id.to_string(),
        epoch: sandbox.epoch,
        idle_ms: sandbox.idle_for().as_millis() as u64,
        held_for: sandbox.read(|record| match &record.still {
            Some(Still::Held { snapshot, .. }) => Some(snapshot.clone()),
            Some(Still::Capturing) | None => None,
        }),
    }
}
