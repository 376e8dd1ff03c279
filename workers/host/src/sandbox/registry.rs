//! The table of sandboxes: what is held, and what has ended.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use pinfold_domain::{Resources, Runtime, SandboxId, StopReason};
use pinfold_protocol::worker::{Attachments, ImageSource, Restore};
use tokio::sync::{OwnedMutexGuard, Semaphore, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Departure, LaunchError,
    instance::{Sandbox, Stop},
    tombstones::Tombstones,
};
use crate::{
    audit::Audit,
    egress::Egress,
    files::{FileResult, blocking, joined},
    host::Host,
    lease::Lease,
    manifests::Manifests,
    meter::Meters,
    snapshots::Shelf,
    state::Ending,
    storage::Storage,
};

/// Each has a checkpoint on the disk until it is uploaded.
const CONCURRENT_CAPTURES: usize = 4;
/// Or two for each core, if that is more. More at once finish no sooner, and starve the worker itself.
const CONCURRENT_STARTS: usize = 10;
const CONCURRENT_REFILLS: usize = 2;
/// Each removal occupies a thread while the kernel takes the sandbox apart.
const CONCURRENT_REMOVALS: usize = 16;

pub(crate) struct Launch {
    pub id: SandboxId,
    pub epoch: u64,
    pub runtime: Runtime,
    pub resources: Resources,
    /// Present if it has GPUs.
    pub gpu_type: Option<String>,
    pub max_processes: u32,
    pub refill: bool,
    /// Absent for `base`.
    pub image: Option<ImageSource>,
    pub restore: Option<Restore>,
    pub attachments: Option<Attachments>,
}

#[derive(Clone)]
pub(crate) struct Registry(Arc<Shared>);

pub(crate) struct Shared {
    pub host: Arc<Host>,
    pub lease: Lease,
    pub egress: Egress,
    pub audit: Audit,
    pub storage: Storage,
    pub meters: Meters,
    pub manifests: Manifests,
    pub shelf: Shelf,
    /// Goes up when a server should hear from the worker at once.
    pub revision: watch::Sender<u64>,
    pub(super) refills: Semaphore,
    pub(super) starts: Semaphore,
    pub(super) captures: Semaphore,
    pub(super) tasks: TaskTracker,
    pub(super) exiting: CancellationToken,
    removals: Semaphore,
    pub(super) ends_reported: watch::Sender<()>,
    pub(super) table: Mutex<Table>,
}

impl std::ops::Deref for Registry {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

#[derive(Default)]
pub(super) struct Table {
    pub live: HashMap<SandboxId, Arc<Sandbox>>,
    pub unreported: HashMap<SandboxId, (u64, Ending)>,
    pub draining: bool,
    tombstones: Tombstones,
    turns: HashMap<SandboxId, Weak<tokio::sync::Mutex<()>>>,
}

enum Admission {
    Launching(Arc<Sandbox>),
    /// This earlier placement must go first.
    After(Arc<Sandbox>, Box<Launch>),
}

impl Registry {
    pub fn new(
        host: Host,
        lease: Lease,
        audit: Audit,
        storage: Storage,
        manifests: Manifests,
        shelf: Shelf,
    ) -> FileResult<Self> {
        Ok(Self(Arc::new(Shared {
            meters: Meters::open(&host.state.meters_dir())?,
            egress: Egress::new(host.state.push_spool_dir()),
            host: Arc::new(host),
            lease,
            audit,
            storage,
            manifests,
            shelf,
            revision: watch::Sender::new(0),
            refills: Semaphore::new(CONCURRENT_REFILLS),
            starts: Semaphore::new(
                CONCURRENT_STARTS.max(2 * std::thread::available_parallelism().map_or(1, usize::from)),
            ),
            captures: Semaphore::new(CONCURRENT_CAPTURES),
            tasks: TaskTracker::new(),
            exiting: CancellationToken::new(),
            removals: Semaphore::new(CONCURRENT_REMOVALS),
            ends_reported: watch::Sender::new(()),
            table: Mutex::default(),
        })))
    }

    pub(super) fn get(&self, id: &SandboxId) -> Option<Arc<Sandbox>> {
        self.table.lock().live.get(id).cloned()
    }

    pub(super) fn insert(&self, sandbox: Arc<Sandbox>) {
        self.table.lock().live.insert(sandbox.id.clone(), sandbox);
    }

    pub(super) fn departure(&self, id: &SandboxId) -> Option<Departure> {
        let table = self.table.lock();
        match table.live.get(id) {
            Some(sandbox) => sandbox.stop().map(|stop| stop.departure()),
            None => table.tombstones.since(id, 0),
        }
    }

    pub(super) fn stop_reason(&self, id: &SandboxId) -> Option<StopReason> {
        self.departure(id)?.stop_reason()
    }

    /// Starts a sandbox, or joins its launch. It carries on if the caller goes away.
    pub async fn launch(&self, mut launch: Launch) -> Result<(), Arc<LaunchError>> {
        loop {
            match self.admit(launch)? {
                Admission::Launching(sandbox) => return sandbox.launched().await,
                Admission::After(earlier, again) => {
                    earlier.gone().await;
                    launch = *again;
                }
            }
        }
    }

    fn admit(&self, launch: Launch) -> Result<Admission, LaunchError> {
        let Launch { ref id, epoch, runtime, resources, max_processes, .. } = launch;
        let mut table = self.table.lock();
        if let Some(departure) = table.tombstones.since(id, epoch) {
            return Err(departure.stop_reason().map_or(LaunchError::Superseded, LaunchError::Stopped));
        }
        match table.live.get(id) {
            Some(sandbox) if sandbox.epoch == epoch => return Ok(Admission::Launching(sandbox.clone())),
            Some(sandbox) if sandbox.epoch > epoch => return Err(LaunchError::Superseded),
            _ if table.draining => return Err(LaunchError::Stopped(StopReason::Drained)),
            _ if self.exiting.is_cancelled() => return Err(LaunchError::Interrupted),
            Some(earlier) => {
                earlier.request_stop(Stop::ordered(Departure::Paused));
                return Ok(Admission::After(earlier.clone(), Box::new(launch)));
            }
            None => {}
        }
        let record = self.host.plan(id.clone(), epoch, runtime, resources, max_processes);
        let sandbox = Sandbox::new(record, self.host.state.clone(), false, self.exiting.child_token());
        table.live.insert(id.clone(), sandbox.clone());
        self.tasks.spawn(self.clone().launch_and_keep(sandbox.clone(), launch));
        Ok(Admission::Launching(sandbox))
    }

    /// Stops this placement or an earlier one before it returns, and removes it whether or not the returned future is
    /// awaited.
    pub fn destroy(&self, id: SandboxId, epoch: u64, how: Departure) -> impl Future<Output = FileResult> + use<> {
        let sandbox = {
            let mut table = self.table.lock();
            let sandbox = table.live.get(&id).filter(|sandbox| sandbox.epoch <= epoch).cloned();
            let stop = sandbox.as_ref().and_then(|sandbox| {
                sandbox.request_stop(Stop::ordered(how));
                sandbox.stop().filter(|stop| !stop.paused)
            });
            table.tombstones.add(&id, epoch, stop.map_or(how, |stop| stop.departure()));
            sandbox
        };
        let registry = self.clone();
        joined(self.tasks.spawn(async move {
            if let Some(sandbox) = sandbox {
                sandbox.gone().await;
            }
            let _turn = registry.turn_of(&id).await;
            if registry.get(&id).is_some() {
                return Ok(());
            }
            // This finds nothing, unless an earlier removal failed. Then it tries again, and the caller hears why.
            registry.remove(move |host| host.purge(&id)).await
        }))
    }

    /// Keeps the removal of one placement apart from the launch of the next, which has the same directories.
    pub(super) async fn turn_of(&self, id: &SandboxId) -> OwnedMutexGuard<()> {
        let turn = {
            let turns = &mut self.table.lock().turns;
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(id).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(id.clone(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    pub(super) async fn remove(&self, removal: impl FnOnce(&Host) -> FileResult + Send + 'static) -> FileResult {
        let _turn = self.removals.acquire().await;
        let host = self.host.clone();
        blocking(move || removal(&host)).await
    }

    /// Takes a sandbox out of the table. In one step it stops being held and, if need be, becomes news.
    pub(super) fn retire(&self, id: &SandboxId, epoch: u64, stop: Option<Stop>) {
        self.egress.grants.lock().forget(id);
        let mut table = self.table.lock();
        table.live.remove(id);
        let Some(stop) = stop else { return };
        table.tombstones.add(id, epoch, stop.departure());
        if stop.report {
            table.unreported.insert(id.clone(), (epoch, stop.ending));
            self.revision.send_modify(|revision| *revision += 1);
        }
    }

    /// Refuses launches from now on.
    pub fn begin_drain(&self) {
        let mut table = self.table.lock();
        table.draining = true;
        self.revision.send_modify(|revision| *revision += 1);
    }

    pub async fn drain(&self) {
        let all: Vec<_> = self.table.lock().live.values().cloned().collect();
        for sandbox in &all {
            let ending = Ending::new(StopReason::Drained, "its worker was shut down");
            sandbox.request_stop(Stop { ending, report: true, paused: false });
        }
        for sandbox in &all {
            sandbox.gone().await;
        }
    }

    /// Lets go of the launched sandboxes, which run on, and finishes removals that have begun.
    pub async fn close(&self) {
        self.exiting.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let registry = self.clone();
        blocking(move || {
            registry.shelf.close();
            registry.host.close();
        })
        .await;
    }
}
